//! The leader's work: carrying out what `plan` says, and reporting it.

mod cleanup;
mod policy;
mod secret;
mod vault;

use std::collections::{BTreeMap, HashMap};
use std::ops::Deref;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use k8s_openapi::api::core::v1::ObjectReference;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::ResourceExt;
use kube::api::{ListParams, ObjectMeta};
use tokio::time::Instant;

use super::Replica;
use super::api::{CLUSTER_NAME, FINALIZER};
use super::cache::Key;
use super::lock;
use super::metrics::Counter;
use super::namespace::{Job, Kind, Namespace};
use super::note::Note;
use super::queue::Next;
use crate::publish::Publisher;
use crate::ticket::VaultUrl;

/// The one reason for not being ready that is no failure, and that only a change can end.
const AWAITING_CLUSTER: &str = "AwaitingCluster";

/// What one term as leader remembers of a job. Losing it costs a repeat, never a payload.
#[derive(Default)]
struct Memory {
    /// The outcome of the last attempt.
    outcome: Option<Result<(), Note>>,
    /// The last thing said in an Event.
    said: Option<Note>,
    /// The version of the object that was last brought into Azure.
    synced: Option<String>,
    /// A record whose stub is known never to have been published.
    unused: Option<super::api::Seal>,
    checked: Option<Instant>,
    swept: Option<Instant>,
}

pub(super) struct Worker {
    replica: Arc<Replica>,
    publishers: Mutex<HashMap<VaultUrl, Publisher>>,
    memories: Mutex<BTreeMap<Key, Memory>>,
}

impl Deref for Worker {
    type Target = Replica;

    fn deref(&self) -> &Replica {
        &self.replica
    }
}

impl Worker {
    pub fn new(replica: Arc<Replica>) -> Self {
        Self { replica, publishers: Mutex::default(), memories: Mutex::default() }
    }

    pub async fn work(self: Arc<Self>, key: Key) -> Next {
        let (namespace, job) = &key;
        let outcome = match job {
            Job::Secret(name) => self.secret(&key, name).await,
            Job::Vault(name) => self.vault(&key, name).await,
            Job::Admission(name) => self.admission(namespace, name).await,
            Job::Status(name) => self.status(namespace, name).await,
        };
        let result = outcome.clone().map(drop);
        if self.remember(&key, |memory| memory.outcome.replace(result.clone())) != Some(result) {
            if let Err(note) = &outcome
                && self.remember(&key, |memory| memory.said.as_ref() != Some(note))
            {
                tracing::warn!("{namespace}: {job}: {note}");
            }
            if !matches!(job, Job::Status(_)) {
                let policies = self.cache.read(namespace, |known| known.names(Kind::SealPolicy));
                self.cache.announce(namespace, policies.into_iter().map(Job::Status));
            }
        }
        let exists = self.cache.read(namespace, |known| match job {
            Job::Secret(name) => known.secrets.contains_key(name),
            Job::Vault(name) | Job::Admission(name) | Job::Status(name) => {
                known.policies.contains_key(name)
            }
        });
        if !exists && outcome.is_ok() {
            lock(&self.memories).remove(&key);
        }
        outcome.unwrap_or_else(|note| {
            if note.reason == AWAITING_CLUSTER {
                return Next::OnChange;
            }
            self.metrics.count(Counter::Failures, note.reason);
            Next::Retry
        })
    }

    fn remember<T>(&self, key: &Key, change: impl FnOnce(&mut Memory) -> T) -> T {
        change(lock(&self.memories).entry(key.clone()).or_default())
    }

    /// All clusters share a vault's client, and so its rate limiter. The owner has no UID in it,
    /// so that it is the same after a move.
    fn publisher(
        &self,
        vault: &VaultUrl,
        namespace: &str,
        cluster: &str,
    ) -> Result<Publisher, Note> {
        let mut all = lock(&self.publishers);
        if !all.contains_key(vault) {
            let credential = Arc::clone(&self.options.credential);
            let mut new = Publisher::new(&self.cache.bounds.network, vault, credential)?;
            if let Some(deadline) = self.options.deadline {
                new = new.with_deadline(deadline);
            }
            all.insert(vault.clone(), new);
        }
        Ok(all[vault].clone().with_owner(format!("capi/{namespace}/{cluster}")))
    }

    /// The named objects as the API server has them now. What cannot be undone, a release of
    /// plaintext or a deletion, is planned again on this: one watch can lag behind another.
    async fn fresh(&self, namespace: &str, objects: &[(Kind, &str)]) -> Result<Namespace, Note> {
        let mut known = Namespace::default();
        for &(kind, name) in objects {
            let object = self.client.get(kind, namespace, name).await?;
            known.set(&self.cache.bounds, (kind, name), object.as_ref());
        }
        Ok(known)
    }

    /// Adds every object of a kind to what [`fresh`](Self::fresh) gave.
    async fn add_all(
        &self,
        known: &mut Namespace,
        namespace: &str,
        kind: Kind,
    ) -> Result<(), Note> {
        for object in self.client.list(kind, Some(namespace), ListParams::default()).await? {
            known.set(&self.cache.bounds, (kind, &object.name_any()), Some(&object));
        }
        Ok(())
    }
}

/// A record follows its owner through a move, and is deleted after it. It never delays the owner.
fn record_of(owner: &ObjectReference, name: &str, cluster: &str) -> ObjectMeta {
    let field = |value: &Option<String>| value.clone().unwrap_or_default();
    ObjectMeta {
        name: Some(name.into()),
        namespace: owner.namespace.clone(),
        labels: Some([(CLUSTER_NAME.into(), cluster.into())].into()),
        finalizers: Some(vec![FINALIZER.into()]),
        owner_references: Some(vec![OwnerReference {
            api_version: field(&owner.api_version),
            kind: field(&owner.kind),
            name: field(&owner.name),
            uid: field(&owner.uid),
            ..Default::default()
        }]),
        ..Default::default()
    }
}

fn is_due(last: Option<Instant>, interval: Duration) -> bool {
    last.is_none_or(|last| last.elapsed() >= interval)
}
