//! A control plane's certificates and keys: the payload of its second envelope.
//!
//! `docs/format.md` is the specification.

use std::collections::BTreeMap;
use std::net::IpAddr;

use base64::prelude::*;
use ring::signature::{ECDSA_P256_SHA256_ASN1_SIGNING, EcdsaKeyPair, KeyPair};
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer, ServerName, UnixTime, pem::PemObject};
use serde::{Deserialize, Serialize};
use webpki::{EndEntityCert, KeyUsage};
use zeroize::Zeroizing;

use crate::text::words;

pub const VERSION: u32 = 1;
pub const PKI: &str = "/etc/kubernetes/pki";

words! {
    /// One of a cluster's three certificate authorities.
    pub enum Ca {
        Cluster = "cluster",
        Etcd = "etcd",
        FrontProxy = "front-proxy",
    }
}

impl Ca {
    pub const ALL: [Self; 3] = [Self::Cluster, Self::Etcd, Self::FrontProxy];

    /// Where kubeadm expects its certificate (`crt`) or its key (`key`).
    pub fn path(self, ending: &str) -> String {
        let stem = match self {
            Self::Cluster => "ca",
            Self::Etcd => "etcd/ca",
            Self::FrontProxy => "front-proxy-ca",
        };
        format!("{PKI}/{stem}.{ending}")
    }
}

words! {
    /// A certificate that kubeadm would have made, by the name of its file.
    pub enum Leaf {
        ApiServer = "apiserver",
        KubeletClient = "apiserver-kubelet-client",
        FrontProxyClient = "front-proxy-client",
        EtcdClient = "apiserver-etcd-client",
        EtcdHealth = "etcd/healthcheck-client",
        EtcdServer = "etcd/server",
        EtcdPeer = "etcd/peer",
        Admin = "admin",
        ControllerManager = "controller-manager",
        Scheduler = "scheduler",
        SuperAdmin = "super-admin",
        Kubelet = "kubelet",
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Usage {
    Client,
    Server,
    Both,
}

impl Leaf {
    /// Only the first control plane has the last two. A later one's kubelet joins with a token.
    pub fn all(is_first: bool) -> &'static [Self] {
        use Leaf::*;
        const ALL: &[Leaf] = &[
            ApiServer,
            KubeletClient,
            FrontProxyClient,
            EtcdClient,
            EtcdHealth,
            EtcdServer,
            EtcdPeer,
            Admin,
            ControllerManager,
            Scheduler,
            SuperAdmin,
            Kubelet,
        ];
        if is_first { ALL } else { &ALL[..ALL.len() - 2] }
    }

    pub fn ca(self) -> Ca {
        match self {
            Self::FrontProxyClient => Ca::FrontProxy,
            Self::EtcdClient | Self::EtcdHealth | Self::EtcdServer | Self::EtcdPeer => Ca::Etcd,
            _ => Ca::Cluster,
        }
    }

    pub fn usage(self) -> Usage {
        match self {
            Self::ApiServer => Usage::Server,
            Self::EtcdServer | Self::EtcdPeer => Usage::Both,
            _ => Usage::Client,
        }
    }
}

/// Both in PEM.
#[derive(Clone, Serialize, Deserialize)]
pub struct Pair {
    pub certificate: String,
    pub key: Zeroizing<String>,
}

/// It holds keys, so it has no `Debug`.
#[derive(Clone, Serialize, Deserialize)]
pub struct Leaves {
    pub version: u32,
    pub node: String,
    pub address: IpAddr,
    /// Of this node's API server.
    pub port: u16,
    /// The cluster's, as `host:port`.
    pub endpoint: String,
    /// The cluster's CA, and any above it, in PEM.
    pub chain: String,
    pub pairs: BTreeMap<Leaf, Pair>,
}

impl Leaves {
    /// Whether each pair is whole, is from its CA, and is for the node that these say.
    pub fn verify(
        &self,
        ca: impl Fn(Ca) -> CertificateDer<'static>,
        now: UnixTime,
    ) -> Result<(), String> {
        if !self.pairs.keys().eq(Leaf::all(self.pairs.contains_key(&Leaf::Kubelet))) {
            return Err("some are missing".into());
        }
        // By subject and key, since the CA may have been renewed after the payload was written.
        let identity = |der: CertificateDer| {
            let anchor = webpki::anchor_from_trusted_cert(&der).ok()?;
            Some((anchor.subject.to_vec(), anchor.subject_public_key_info.to_vec()))
        };
        let first = CertificateDer::from_pem_slice(self.chain.as_bytes()).ok();
        if first.and_then(identity) != identity(ca(Ca::Cluster)) {
            return Err("they are for another cluster's CA".into());
        }
        self.pairs.iter().try_for_each(|(&leaf, pair)| {
            self.verify_pair(leaf, pair, &ca(leaf.ca()), now)
                .map_err(|why| format!("{leaf}: {why}"))
        })
    }

    fn verify_pair(
        &self,
        leaf: Leaf,
        pair: &Pair,
        ca: &CertificateDer,
        now: UnixTime,
    ) -> Result<(), String> {
        let der = CertificateDer::from_pem_slice(pair.certificate.as_bytes())
            .map_err(|_| "it is not PEM")?;
        let certificate = verify_chain(&der, std::slice::from_ref(ca), leaf.usage(), now)?;
        let key = PrivatePkcs8KeyDer::from_pem_slice(pair.key.as_bytes()).ok().and_then(|key| {
            let random = ring::rand::SystemRandom::new();
            EcdsaKeyPair::from_pkcs8(
                &ECDSA_P256_SHA256_ASN1_SIGNING,
                key.secret_pkcs8_der(),
                &random,
            )
            .ok()
        });
        if !key.is_some_and(|key| {
            certificate.subject_public_key_info().ends_with(key.public_key().as_ref())
        }) {
            return Err("its key is not the certificate's".into());
        }
        let has = |name: &ServerName| certificate.verify_is_valid_for_subject_name(name).is_ok();
        let is_this_nodes = match (leaf, leaf.usage()) {
            (Leaf::Kubelet, _) => {
                certificate.subject().ends_with(format!("system:node:{}", self.node).as_bytes())
            }
            (_, Usage::Client) => true,
            _ => {
                ServerName::try_from(&*self.node).is_ok_and(|name| has(&name))
                    && has(&self.address.into())
            }
        };
        is_this_nodes
            .then_some(())
            .ok_or(format!("it is not for {} at {}", self.node, self.address))
    }
}

/// Verifies a certificate up to the last of `issuers`, which is trusted.
pub fn verify_chain<'a>(
    certificate: &'a CertificateDer<'a>,
    issuers: &[CertificateDer],
    usage: Usage,
    now: UnixTime,
) -> Result<EndEntityCert<'a>, String> {
    let (top, between) = issuers.split_last().ok_or("it has no CA")?;
    let verify = || {
        let (parsed, anchors) =
            (EndEntityCert::try_from(certificate)?, [webpki::anchor_from_trusted_cert(top)?]);
        // Only its list of signature algorithms is used.
        #[allow(deprecated)]
        let algorithms =
            rustls::crypto::ring::default_provider().signature_verification_algorithms.all;
        for (other, wanted) in
            [(Usage::Server, KeyUsage::client_auth()), (Usage::Client, KeyUsage::server_auth())]
        {
            if usage != other {
                parsed.verify_for_usage(algorithms, &anchors, between, now, wanted, None, None)?;
            }
        }
        Ok::<_, webpki::Error>(parsed)
    };
    verify().map_err(|error| format!("it does not verify under its CA ({error})"))
}

/// `server` is `host:port`, and `ca` PEM.
pub fn kubeconfig(
    cluster: &str,
    server: &str,
    ca: &str,
    user: &str,
    pair: &Pair,
) -> Zeroizing<String> {
    let [ca, certificate, key] =
        [ca, &pair.certificate, &pair.key].map(|pem| BASE64_STANDARD.encode(pem));
    let context = format!("{user}@{cluster}");
    let config = serde_json::json!({
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": cluster, "cluster": {"server": format!("https://{server}"), "certificate-authority-data": ca}}],
        "users": [{"name": user, "user": {"client-certificate-data": certificate, "client-key-data": key}}],
        "contexts": [{"name": context, "context": {"cluster": cluster, "user": user}}],
        "current-context": context,
    });
    Zeroizing::new(format!("{config:#}\n"))
}
