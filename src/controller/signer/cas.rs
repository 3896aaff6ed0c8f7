//! Making a cluster's three keys, and bringing each to an accepted certificate.

use std::collections::BTreeMap;

use futures::future::try_join_all;
use kube::ResourceExt;
use kube::runtime::events::EventType::Warning;
use serde_json::json;

use super::authority::Case;
use super::issuer::{Issuer, VaultKey, key_name};
use super::profile::{self, KubeadmSettings};
use super::x509::{self, bad, to_pem};
use super::{Signer, of_keys};
use crate::controller::api::{CaRecord, SealAuthority};
use crate::controller::kind::Kind;
use crate::controller::note::{Note, Reason};
use crate::format::leaves::Ca;

impl Signer {
    /// The issuer of a CA whose certificate has been accepted.
    pub fn issuer(&self, record: &SealAuthority, ca: Ca) -> Result<Issuer, Note> {
        let awaited = || {
            Note::new(Reason::AwaitingCertificate, format!("the {ca} CA has no certificate yet"))
        };
        let entry = record.spec.cas.get(&ca.to_string()).ok_or_else(awaited)?;
        Issuer::new(self.key(record, ca, entry)?, entry.accepted.as_ref().ok_or_else(awaited)?)
    }

    fn key(&self, record: &SealAuthority, ca: Ca, entry: &CaRecord) -> Result<VaultKey, Note> {
        let (namespace, cluster) = (record.namespace().unwrap_or_default(), record.name_any());
        Ok(VaultKey {
            keys: self.keys(&record.spec.vault)?,
            namespace,
            cluster,
            ca,
            version: entry.key_version.clone(),
        })
    }
}

impl Case<'_> {
    /// Each key gets a new version, so a new cluster of an old name trusts nothing of the old one.
    pub async fn make_keys(&mut self, recovered: BTreeMap<String, CaRecord>) -> Result<(), Note> {
        let vault =
            self.wanted.as_ref().map_or(self.record.spec.vault.clone(), |it| it.vault.to_string());
        let keys = self.signer.keys(&vault)?;
        let mut cas = recovered;
        if cas.is_empty() {
            let uid = self.cluster.reference.uid.as_deref().unwrap_or_default();
            let tags = [
                ("bootseal-namespace", self.namespace),
                ("bootseal-cluster", self.name),
                ("bootseal-cluster-uid", uid),
            ];
            let tags = std::collections::HashMap::from(
                tags.map(|(key, value)| (key.into(), value.into())),
            );
            let names = Ca::ALL.map(|ca| key_name(self.namespace, self.name, ca));
            let made = try_join_all(names.iter().map(|name| keys.create(name, tags.clone())))
                .await
                .map_err(of_keys)?;
            if made.iter().any(|key| key.is_purgeable) {
                let message = format!(
                    "{vault} has no purge protection, so one mistake can destroy these CA keys"
                );
                self.signer
                    .cx
                    .client
                    .tell(&self.cluster.reference, Warning, &Note::new(Reason::Purgeable, message))
                    .await;
            }
            let entry = |(ca, key): (Ca, crate::azure::vault::keys::PublicKey)| {
                (ca.to_string(), CaRecord { key_version: key.version, ..CaRecord::default() })
            };
            cas = Ca::ALL.into_iter().zip(made).map(entry).collect();
        }
        self.amend(json!({"vault": vault, "cas": cas})).await
    }

    async fn amend(&mut self, spec: serde_json::Value) -> Result<(), Note> {
        let written = self
            .signer
            .cx
            .client
            .amend(Kind::SealAuthority, &self.record.metadata, json!({"spec": spec}))
            .await?;
        self.record = written.try_parse().map_err(|error| Note::new(Reason::BadRecord, error))?;
        Ok(())
    }

    /// Brings one CA to an accepted certificate. One that it has stays until another is accepted.
    pub async fn certify(&mut self, ca: Ca, shape: Option<&KubeadmSettings>) -> Result<(), Note> {
        let name = ca.to_string();
        let entry = self.record.spec.cas.get(&name).cloned();
        let entry =
            entry.ok_or(Note::new(Reason::BadRecord, format!("spec.cas.{name} is missing")))?;
        let key = self.signer.key(&self.record, ca, &entry)?;
        let old =
            entry.accepted.as_ref().and_then(|accepted| Issuer::new(key.clone(), accepted).ok());
        let public = match &old {
            Some(old) => old.public()?,
            None => key.public().await?,
        };
        let profile = profile::authority((self.namespace, self.name), Some(ca));
        let is_wanted = self.wanted.as_ref().is_some_and(|it| it.intermediates.contains(&ca));

        let supplied = match entry.certificate {
            Some(text) => text,
            None if is_wanted || entry.request.is_some() => {
                if entry.request.is_none() {
                    let der =
                        key.sign(x509::request(&profile.subject, &public).map_err(bad)?).await?;
                    let request = to_pem("CERTIFICATE REQUEST", &der).map_err(bad)?;
                    self.amend(json!({"cas": {&name: {"request": request}}})).await?;
                }
                let message = format!(
                    "have spec.cas.{name}.request of the SealAuthority signed, and set spec.cas.{name}.certificate"
                );
                return Err(Note::new(Reason::AwaitingCertificate, message));
            }
            None => {
                let unsigned = public
                    .info()
                    .and_then(|info| x509::certificate(&profile, info, &public, None, None));
                let der =
                    key.sign_certificate(unsigned.map_err(bad)?, &profile, "the CA itself").await?;
                let own = to_pem("CERTIFICATE", &der).map_err(bad)?;
                self.amend(json!({"cas": {&name: {"certificate": own}}})).await?;
                own
            }
        };
        let refuse =
            |why: &dyn std::fmt::Display| bad(format_args!("spec.cas.{name}.certificate: {why}"));
        let chain = x509::order_chain(&supplied, &public).map_err(|why| refuse(&why))?;
        if Some(&chain) == entry.accepted.as_ref() {
            return Ok(());
        }
        let new = Issuer::new(key, &chain).map_err(|note| refuse(&note.message))?;
        if old.is_some_and(|old| old.subject() != new.subject()) {
            return Err(refuse(&"its subject is not the one that the cluster's certificates name"));
        }
        let trial = profile::trial(ca, self.name, shape);
        new.issue_pair(&trial, "a trial of the CA; its key is thrown away").await?;
        self.amend(json!({"cas": {&name: {"accepted": chain}}})).await
    }
}
