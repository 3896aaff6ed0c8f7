//! One CA: its certificate, and its key in the vault. Every signature goes through here.

use std::time::SystemTime;

use rustls::pki_types::{CertificateDer, UnixTime};
use sha2::{Digest, Sha256};
use x509_cert::Certificate;
use x509_cert::builder::Builder;
use x509_cert::der::{Decode, Encode};
use x509_cert::spki::SubjectPublicKeyInfoOwned as Spki;

use super::of_keys;
use super::x509::{self, Profile, Public, Unsigned, bad, new_key, to_pem};
use crate::azure::vault::keys::Keys;
use crate::controller::note::Note;
use crate::format::leaves::{Ca, Pair, Usage, verify_chain};

/// One version of a cluster's key.
#[derive(Clone)]
pub struct VaultKey {
    pub keys: Keys,
    pub namespace: String,
    pub cluster: String,
    pub ca: Ca,
    pub version: String,
}

/// A key's name is derived, never chosen: a tenant could otherwise sign with another's.
pub fn key_name(namespace: &str, cluster: &str, ca: Ca) -> String {
    let digest = hex::encode(&Sha256::digest(format!("{namespace}/{cluster}"))[..16]);
    let readable = &cluster[..cluster.floor_char_boundary(63)];
    format!("bootseal-{}-{digest}-{ca}", readable.replace('.', "-"))
}

impl VaultKey {
    fn name(&self) -> Result<String, Note> {
        // Tenants can write the version, and it is part of a URL's path.
        match self.version.len() == 32
            && self.version.bytes().all(|digit| digit.is_ascii_hexdigit())
        {
            true => Ok(key_name(&self.namespace, &self.cluster, self.ca)),
            false => Err(bad(format_args!(
                "the key version of the {} CA is not 32 hexadecimal digits",
                self.ca
            ))),
        }
    }

    pub async fn public(&self) -> Result<Public, Note> {
        let found = self.keys.get(&self.name()?, &self.version).await.map_err(of_keys)?;
        let key = p256::ecdsa::VerifyingKey::from_sec1_bytes(&found.point);
        key.map(Public)
            .map_err(|_| bad("the vault's key is exportable, or is not on the curve P-256"))
    }

    pub async fn sign<B: Builder<Output: Encode>>(
        &self,
        unsigned: Unsigned<B>,
    ) -> Result<Vec<u8>, Note> {
        let signature = self.keys.sign(&self.name()?, &self.version, &unsigned.digest).await;
        unsigned.signed(&signature.map_err(of_keys)?).map_err(bad)
    }

    /// Signs a certificate, and writes its audit line.
    pub async fn sign_certificate<B: Builder<Output = Certificate>>(
        &self,
        unsigned: Unsigned<B>,
        profile: &Profile,
        purpose: &str,
    ) -> Result<Vec<u8>, Note> {
        let der = self.sign(unsigned).await?;
        let key = format!("{}/keys/{}/{}", self.keys.url, self.name()?, self.version);
        audit((&self.namespace, &self.cluster), &key, &der, profile, purpose)?;
        Ok(der)
    }
}

/// The line is JSON after its first word.
pub fn audit(
    (namespace, cluster): (&str, &str),
    key: &str,
    der: &[u8],
    profile: &Profile,
    purpose: &str,
) -> Result<(), Note> {
    let certificate = Certificate::from_der(der).map_err(bad)?;
    let signed = certificate.tbs_certificate();
    let serial = hex::encode(signed.serial_number().as_bytes());
    let line = serde_json::json!({
        "namespace": namespace, "cluster": cluster, "key": key, "for": purpose,
        "serial": serial.trim_start_matches('0'), "subject": signed.subject().to_string(),
        "names": Vec::from_iter(profile.names.iter().map(ToString::to_string)),
        "notAfter": signed.validity().not_after.to_string(), "sha256": hex::encode(Sha256::digest(der)),
    });
    tracing::info!("issued {line}");
    Ok(())
}

#[derive(Clone)]
pub struct Issuer {
    pub key: VaultKey,
    certificate: Certificate,
    /// From this CA upwards.
    pub chain: Vec<CertificateDer<'static>>,
    /// When the first of those expires.
    pub end: SystemTime,
}

impl Issuer {
    pub fn new(key: VaultKey, accepted: &str) -> Result<Self, Note> {
        let (parsed, chain): (Vec<_>, _) =
            x509::read_pem(accepted).map_err(bad)?.into_iter().unzip();
        let validities = || parsed.iter().map(|it| it.tbs_certificate().validity());
        let ends = validities().map(|it| it.not_after.to_system_time());
        let (end, certificate) =
            ends.min().zip(parsed.first().cloned()).ok_or(bad("there is no certificate"))?;
        if validities().any(|it| it.not_before.to_system_time() > SystemTime::now()) {
            return Err(bad(format_args!("the certificate of the {} CA is not valid yet", key.ca)));
        }
        Ok(Self { key, certificate, chain, end })
    }

    pub fn public(&self) -> Result<Public, Note> {
        Public::of(&self.certificate).map_err(bad)
    }

    pub fn subject(&self) -> &x509_cert::name::Name {
        self.certificate.tbs_certificate().subject()
    }

    pub fn has_root(&self) -> bool {
        let top = self.chain.last().and_then(|der| Certificate::from_der(der).ok());
        top.is_some_and(|it| it.tbs_certificate().subject() == it.tbs_certificate().issuer())
    }

    /// This CA alone. With its root, every client certificate of the company would log in.
    pub fn pem(&self) -> Result<String, Note> {
        to_pem("CERTIFICATE", &self.chain[0]).map_err(bad)
    }

    pub fn chain_pem(&self) -> Result<String, Note> {
        self.chain.iter().map(|der| to_pem("CERTIFICATE", der).map_err(bad)).collect()
    }

    /// Gives the certificate in PEM, once it verifies both under this CA and under its chain.
    pub async fn issue(&self, profile: &Profile, key: Spki, purpose: &str) -> Result<String, Note> {
        if self.end <= SystemTime::now() {
            return Err(bad(format_args!("the certificate of the {} CA has expired", self.key.ca)));
        }
        let signer = self.public()?;
        let unsigned =
            x509::certificate(profile, key, &signer, Some(&self.certificate), Some(self.end));
        let der = self.key.sign_certificate(unsigned.map_err(bad)?, profile, purpose).await?.into();
        let usage = profile.usage.unwrap_or(Usage::Client);
        for length in std::collections::BTreeSet::from([1, self.chain.len()]) {
            let verified = verify_chain(&der, &self.chain[..length], usage, UnixTime::now());
            verified.map_err(|why| {
                bad(format_args!(
                    "the {} CA cannot certify {}: {why}",
                    self.key.ca, profile.subject
                ))
            })?;
        }
        to_pem("CERTIFICATE", &der).map_err(bad)
    }

    /// The same, for a new key.
    pub async fn issue_pair(&self, profile: &Profile, purpose: &str) -> Result<Pair, Note> {
        let (own, key) = new_key().map_err(bad)?;
        let info = Public(*own.verifying_key()).info().map_err(bad)?;
        Ok(Pair { certificate: self.issue(profile, info, purpose).await?, key })
    }
}
