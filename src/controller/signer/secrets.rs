//! The four Secrets that Cluster API needs of a cluster's CAs.
//!
//! They are `Opaque`: KubeadmControlPlane adopts one of its own type, and then fails to renew it.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use futures::future::try_join_all;
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;
use kube::api::{DynamicObject, ObjectMeta};
use p256::ecdsa::signature::hazmat::PrehashSigner;
use serde_json::json;
use sha2::{Digest, Sha256};

use super::authority::Case;
use super::issuer::{Issuer, audit};
use super::profile::{self, DAY, MASTERS, host_and_port};
use super::x509::{self, Built, Public, bad, new_key, read_pem, to_pem};
use crate::controller::api::{CA_KEY, CaRecord, PLACEHOLDER, VALUE};
use crate::controller::kind::Kind;
use crate::controller::note::{Note, Reason};
use crate::controller::reconcile::record_of;
use crate::controller::status::authority::KUBECONFIG;
use crate::controller::verdict::HAS_OWN_CAS;
use crate::controller::view::data;
use crate::format::leaves::{Ca, kubeconfig};

const CRT: &str = "tls.crt";
const KEY: &str = "tls.key";
/// By [`Ca`], and then the kubeconfig.
const SUFFIXES: [&str; 4] = ["ca", "etcd", "proxy", KUBECONFIG];
/// On the kubeconfig: when it expires, and a digest of what it was made for.
const EXPIRES: &str = "capi.bootseal/expires";
const MADE_FOR: &str = "capi.bootseal/made-for";
const KUBECONFIG_DAYS: u32 = 30;

/// In the order of [`SUFFIXES`].
pub struct Secrets(Vec<Option<DynamicObject>>);

fn seconds(at: SystemTime) -> i64 {
    at.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs() as i64
}

fn text(secret: Option<&DynamicObject>, key: &str) -> String {
    String::from_utf8_lossy(&secret.and_then(|it| data(it, key)).unwrap_or_default()).into()
}

impl Secrets {
    /// What they say of a record that has been lost; nothing if the cluster is new.
    pub fn recovered(&self) -> Result<BTreeMap<String, CaRecord>, Note> {
        let entry = |(ca, secret): (Ca, &Option<DynamicObject>)| {
            let (_, der) = read_pem(&text(secret.as_ref(), CRT)).ok()?.pop()?;
            let key_version = secret.as_ref()?.annotations().get(CA_KEY)?.clone();
            let certificate = to_pem("CERTIFICATE", &der).ok();
            Some((ca.to_string(), CaRecord { key_version, certificate, ..CaRecord::default() }))
        };
        let found: BTreeMap<_, _> = Ca::ALL.into_iter().zip(&self.0).filter_map(entry).collect();
        match found.len() == Ca::ALL.len() || self.0.iter().all(Option::is_none) {
            true => Ok(found),
            false => Err(Note::new(
                Reason::BadRecord,
                "the SealAuthority is lost, and so is one of its Secrets; restore either",
            )),
        }
    }
}

impl Case<'_> {
    /// Whether Cluster API has made the cluster's CA.
    pub async fn has_own_ca(&self) -> Result<bool, Note> {
        let name = format!("{}-ca", self.name);
        let secret = self.signer.cx.client.get(Kind::Secret, self.namespace, &name).await?;
        Ok(secret.is_some_and(|it| !it.annotations().contains_key(CA_KEY)))
    }

    pub async fn read_secrets(&self) -> Result<Secrets, Note> {
        let names = SUFFIXES.map(|suffix| format!("{}-{suffix}", self.name));
        let client = &self.signer.cx.client;
        let all =
            try_join_all(names.iter().map(|name| client.get(Kind::Secret, self.namespace, name)))
                .await?;
        match all.iter().flatten().find(|secret| !secret.annotations().contains_key(CA_KEY)) {
            Some(other) => Err(Note::new(
                Reason::HasOwnCas,
                format!("Secret {}: {HAS_OWN_CAS}", other.name_any()),
            )),
            None => Ok(Secrets(all)),
        }
    }

    /// `issuers` are in the order of [`Ca`].
    pub async fn write_secrets(
        &mut self,
        Secrets(old): &Secrets,
        issuers: &[Issuer],
    ) -> Result<(), Note> {
        self.expiries
            .extend(issuers.iter().map(|it| (format!("{}-ca", it.key.ca), seconds(it.end))));
        // First, so that KubeadmControlPlane does not try to make it with the placeholder.
        let renewal = self.renew_kubeconfig(old[3].as_ref(), &issuers[0]).await;
        for ((issuer, old), suffix) in issuers.iter().zip(old).zip(SUFFIXES) {
            let (mut certificate, old) = (issuer.pem()?, old.as_ref());
            let mut key = zeroize::Zeroizing::new(format!("{PLACEHOLDER}\n"));
            if issuer.key.ca == Ca::Etcd {
                // KubeadmControlPlane signs its client with the first certificate and this key.
                let kept = read_pem(&text(old, CRT)).ok().filter(|all| all.len() == 2);
                let gate;
                (gate, key) = match kept {
                    Some(all) => (all[0].1.to_vec(), text(old, KEY).into()),
                    None => self.make_gate()?,
                };
                let gate = to_pem("CERTIFICATE", &gate).map_err(bad)?;
                let end = Issuer::new(issuer.key.clone(), &gate)?.end;
                self.expiries.insert("etcd-gate".into(), seconds(end));
                certificate.insert_str(0, &gate);
            }
            if text(old, CRT) != certificate || text(old, KEY) != *key {
                self.write(suffix, old, issuer, &[(CRT, &certificate), (KEY, &key)], &[]).await?;
            }
        }
        renewal
    }

    fn make_gate(&self) -> Result<(Vec<u8>, zeroize::Zeroizing<String>), Note> {
        self.must_be_new(&format!("the gate to etcd in Secret {}-etcd", self.name))?;
        let (tenant, profile) =
            ((self.namespace, self.name), profile::authority((self.namespace, self.name), None));
        let make = || -> Built<_> {
            let (key, text) = new_key()?;
            let public = Public(*key.verifying_key());
            let unsigned = x509::certificate(&profile, public.info()?, &public, None, None)?;
            let signature: p256::ecdsa::Signature = key.sign_prehash(&unsigned.digest)?;
            Ok((unsigned.signed(&signature.to_bytes())?, text))
        };
        let (der, key) = make().map_err(bad)?;
        audit(tenant, "its own", &der, &profile, "the gate to etcd")?;
        Ok((der, key))
    }

    /// Halfway through its life, and when the endpoint or the CA's certificate has changed.
    async fn renew_kubeconfig(
        &mut self,
        old: Option<&DynamicObject>,
        issuer: &Issuer,
    ) -> Result<(), Note> {
        let Some((host, port)) = &self.cluster.endpoint else { return Ok(()) };
        let (server, ca, life) = (host_and_port(host, *port), issuer.pem()?, DAY * KUBECONFIG_DAYS);
        let made_for = hex::encode(Sha256::digest(format!("{server} {ca}")));
        let annotation = |key| old.and_then(|it| it.annotations().get(key));
        let stored = annotation(EXPIRES)
            .and_then(|it| it.parse().ok())
            .filter(|_| annotation(MADE_FOR) == Some(&made_for));
        let after = |time: Duration| seconds(issuer.end.min(SystemTime::now() + time));
        let expires = match stored.filter(|&at| at >= after(life / 2)) {
            Some(at) => at,
            None => {
                let (expires, user) = (after(life), format!("{}-admin", self.name));
                let pair = issuer
                    .issue_pair(
                        &profile::client("kubernetes-admin", Some(MASTERS), life),
                        "the kubeconfig",
                    )
                    .await?;
                let config = kubeconfig(self.name, &server, &ca, &user, &pair);
                let annotations = [(EXPIRES, &*expires.to_string()), (MADE_FOR, &made_for)];
                self.write(KUBECONFIG, old, issuer, &[(VALUE, &config)], &annotations).await?;
                expires
            }
        };
        self.expiries.insert(KUBECONFIG.into(), expires);
        Ok(())
    }

    async fn write(
        &self,
        suffix: &str,
        old: Option<&DynamicObject>,
        issuer: &Issuer,
        data: &[(&str, &str)],
        annotations: &[(&str, &str)],
    ) -> Result<(), Note> {
        let annotations = annotations.iter().copied().chain([(CA_KEY, &*issuer.key.version)]);
        let annotations =
            Some(annotations.map(|(key, value)| (key.into(), value.into())).collect());
        let data =
            Some(data.iter().map(|&(key, text)| (key.into(), ByteString(text.into()))).collect());
        let client = &self.signer.cx.client;
        if let Some(old) = old {
            let patch = json!({"metadata": {"annotations": annotations}, "data": data});
            return Ok(client.amend(Kind::Secret, &old.metadata, patch).await.map(drop)?);
        }
        let owned =
            record_of(&self.cluster.reference, &format!("{}-{suffix}", self.name), self.name);
        let secret = Secret {
            metadata: ObjectMeta { finalizers: None, annotations, ..owned },
            data,
            ..Secret::default()
        };
        Ok(client.create_if_absent(&secret).await?)
    }
}
