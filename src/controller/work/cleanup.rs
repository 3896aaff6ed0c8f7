//! Deleting seals, and ending the records of seals and vaults.

use k8s_openapi::api::core::v1::ObjectReference;
use k8s_openapi::jiff::Timestamp;
use kube::api::{DeleteParams, ObjectMeta};
use kube::runtime::events::EventType::{Normal, Warning};
use kube::{Resource, ResourceExt};

use super::Worker;
use crate::controller::api::Seal;
use crate::controller::client::found;
use crate::controller::metrics::Counter;
use crate::controller::namespace::Kind;
use crate::controller::note::Note;
use crate::controller::plan::{Fate, seal_fate};
use crate::ticket::VaultUrl;

impl Worker {
    /// A vault that a record or a stub names, if the operator allows it.
    pub(super) fn admit(&self, namespace: &str, vault: &str) -> Result<VaultUrl, Note> {
        let made: Vec<_> = self.cache.read(namespace, |k| k.vaults.values().cloned().collect());
        self.cache.bounds.admit(vault, &made)
    }

    /// Deletes those of a Secret's seals that no machine will read.
    pub(super) async fn clean_up(&self, namespace: &str, secret: &str) -> Result<(), Note> {
        let due: Vec<Seal> = self.cache.read(namespace, |known| {
            let own = known.seals.values().filter(|seal| seal.spec.secret_name == secret);
            own.filter(|seal| seal_fate(known, seal) != Fate::Keep).cloned().collect()
        });
        let mut outcome = Ok(());
        for seal in due {
            outcome = outcome.and(self.retire(namespace, &seal).await);
        }
        outcome
    }

    async fn retire(&self, namespace: &str, cached: &Seal) -> Result<(), Note> {
        let (name, spec) = (cached.name_any(), &cached.spec);
        let owner = (Kind::of_machine(spec.pool).0, spec.machine_name.as_str());
        let objects = [(Kind::Seal, name.as_str()), owner, (Kind::Cluster, &spec.cluster_name)];
        let known = self.fresh(namespace, &objects).await?;
        let Some(seal) = known.seals.get(&name) else { return Ok(()) };
        let about = known.owner_of(seal).map_or(seal.object_ref(&()), |m| m.reference.clone());
        let removal = match seal_fate(&known, seal) {
            Fate::Keep => return Ok(()),
            Fate::Forget => None,
            Fate::Remove => Some(self.revoke(seal).await),
        };
        let what = format!("the seal {} in {}", spec.name, spec.vault);
        let record = (Kind::Seal, &seal.metadata, spec.cleanup_deadline_seconds);
        self.conclude(record, &about, &what, removal).await
    }

    async fn revoke(&self, seal: &Seal) -> Result<Note, Note> {
        let (spec, namespace) = (&seal.spec, seal.namespace().unwrap_or_default());
        let name = spec.name.parse().map_err(|error| Note::new("BadRecord", error))?;
        let vault = self.admit(&namespace, &spec.vault)?;
        let removal = self.publisher(&vault, &namespace, &spec.cluster_name)?.revoke(&name).await?;
        self.metrics.count(Counter::Actions, "revoke");
        let rest = removal.not_purged.map(|why| format!(", and can be recovered: {why}"));
        let message = format!("the bootstrap data is deleted from {vault}");
        Ok(Note::new("CleanedUp", message + &rest.unwrap_or_default()))
    }

    /// Deletes a seal whose stub nobody has.
    pub(super) async fn discard(&self, seal: &Seal) -> Result<(), Note> {
        self.revoke(seal).await?;
        let namespace = seal.namespace().unwrap_or_default();
        match self.client.get(Kind::Seal, &namespace, &seal.name_any()).await? {
            Some(record) => self.delete(Kind::Seal, &record.metadata).await,
            None => Ok(()),
        }
    }

    /// Ends a record, given how the removal from Azure went, if there was one. A failure keeps
    /// the record for another try, until it has delayed a deletion for `deadline` seconds.
    pub(super) async fn conclude(
        &self,
        (kind, record, deadline): (Kind, &ObjectMeta, i64),
        about: &ObjectReference,
        what: &str,
        removal: Option<Result<Note, Note>>,
    ) -> Result<(), Note> {
        let waited = record.deletion_timestamp.as_ref();
        let waited = waited.map(|since| Timestamp::now().as_second() - since.0.as_second());
        let (type_, note) = match removal {
            Some(Ok(note)) => (Normal, note),
            Some(Err(note)) if waited.is_none_or(|waited| waited < deadline) => return Err(note),
            Some(Err(Note { message, .. })) => {
                self.metrics.count(Counter::Actions, "abandon");
                (Warning, Note::new("CleanupAbandoned", format!("{what} stays: {message}")))
            }
            None => {
                let message = format!("{what} stays, since its cluster is paused or moved");
                (Warning, Note::new("CleanupSkipped", message))
            }
        };
        self.client.tell(about, type_, &note).await;
        self.delete(kind, record).await
    }

    async fn delete(&self, kind: Kind, record: &ObjectMeta) -> Result<(), Note> {
        self.client.let_go(kind, record).await?;
        let [namespace, name] =
            [&record.namespace, &record.name].map(|s| s.as_deref().unwrap_or(""));
        let api = self.client.api(kind, namespace).await?;
        found(self.client.call(api.delete(name, &DeleteParams::default())).await)?;
        Ok(())
    }
}
