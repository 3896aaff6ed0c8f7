//! What the reconcilers share: clients, the queue, and each other's outcomes.

use std::collections::{BTreeMap, HashMap};
use std::ops::Deref;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use kube::ResourceExt;
use kube::api::ListParams;
use tokio::sync::mpsc;

use crate::azure::arm::ResourceManager;
use crate::azure::{self, budget::Budget};
use crate::controller::job::{Job, Key};
use crate::controller::kind::Kind;
use crate::controller::namespace::Namespace;
use crate::controller::note::Note;
use crate::controller::policy::Version;
use crate::controller::status::{Check, Tally};
use crate::controller::{Replica, lock};
use crate::net::retry::Side;
use crate::publish::Publisher;
use crate::ticket::VaultUrl;

const CHECK_DEADLINE: Duration = Duration::from_secs(10);

/// Its locks may be taken under the cache's, and never the other way round.
pub(in crate::controller) struct Context {
    replica: Arc<Replica>,
    queue: mpsc::UnboundedSender<Key>,
    publishers: Mutex<HashMap<VaultUrl, Publisher>>,
    arm: Result<ResourceManager, azure::Error>,
    pub tallies: Mutex<BTreeMap<String, Tally>>,
    /// The version of each policy, by namespace and name, whose admission was last found active.
    pub probed: Mutex<BTreeMap<(String, String), Version>>,
    /// The last outcome of each job but a Secret's, whose failures are in its tally.
    outcomes: Mutex<BTreeMap<Key, Result<(), Note>>>,
}

impl Deref for Context {
    type Target = Replica;

    fn deref(&self) -> &Replica {
        &self.replica
    }
}

/// Whose secrets a cluster's are, in a vault. It has no UID, so that it is the same after a move.
pub fn owner(namespace: &str, cluster: &str) -> String {
    format!("capi/{namespace}/{cluster}")
}

impl Context {
    pub fn new(replica: Arc<Replica>, queue: mpsc::UnboundedSender<Key>) -> Self {
        let (publishers, tallies, probed, outcomes) = Default::default();
        let credential = Arc::clone(&replica.options.credential);
        let arm = ResourceManager::open(&replica.cache.allow.network, credential);
        Self { replica, queue, publishers, arm, tallies, probed, outcomes }
    }

    pub fn announce(&self, namespace: &str, mut job: Job) {
        if let Job::Count(machine) = job {
            lock(&self.tallies).entry(namespace.into()).or_default().changed.insert(machine);
            job = Job::Status;
        }
        // The queue is closed during a shutdown.
        drop(self.queue.send((namespace.into(), job)));
    }

    pub fn announce_status_everywhere(&self) {
        self.cache.each(|namespace, _| self.announce(namespace, Job::Status));
    }

    pub fn outcome(&self, namespace: &str, job: Job) -> Check {
        lock(&self.outcomes).get(&(namespace.into(), job)).cloned()
    }

    /// Logs a new failure, and has the status show each change.
    pub fn record(&self, key: &Key, outcome: Result<(), Note>) {
        let (namespace, job) = key;
        let is_new = match job {
            Job::Secret(name) => self.record_secret(namespace, name, outcome.clone().err()),
            _ => self.record_check(key, &outcome),
        };
        if let (true, Err(note)) = (is_new, outcome) {
            let separator = if namespace.is_empty() { "" } else { ": " };
            tracing::warn!("{namespace}{separator}{job}: {note}");
        }
    }

    /// Says whether that is a change.
    fn record_secret(&self, namespace: &str, name: &str, failure: Option<Note>) -> bool {
        let old = {
            let mut tallies = lock(&self.tallies);
            match failure.clone() {
                None => tallies.get_mut(namespace).and_then(|tally| tally.failures.remove(name)),
                Some(note) => {
                    tallies.entry(namespace.into()).or_default().failures.insert(name.into(), note)
                }
            }
        };
        if old == failure {
            return false;
        }
        self.cache.read(namespace, |known| {
            for user in known.secrets.get(name).into_iter().flat_map(|s| known.users_of(s)) {
                self.announce(namespace, Job::Count(user.link.clone()));
            }
        });
        true
    }

    /// Says whether that is a change. A success is kept only if a status may ask for it.
    fn record_check(&self, key: &Key, outcome: &Result<(), Note>) -> bool {
        let (namespace, job) = key;
        let is_asked_for = match job {
            Job::Policy(policy) | Job::Provision { policy, .. } => {
                self.cache.read(namespace, |known| known.policies.contains_key(policy))
            }
            _ => matches!(job, Job::Probe(_)),
        };
        let old = match is_asked_for || outcome.is_err() {
            true => lock(&self.outcomes).insert(key.clone(), outcome.clone()),
            false => lock(&self.outcomes).remove(key).or(Some(Ok(()))),
        };
        if old.as_ref() == Some(outcome) {
            return false;
        }
        match job {
            Job::Probe(_) => self.announce_status_everywhere(),
            _ => self.announce(namespace, Job::Status),
        }
        true
    }

    /// For a check, and so with little patience: status is to show an outage soon.
    pub fn check_deadline(&self) -> Duration {
        self.options.deadline.unwrap_or(CHECK_DEADLINE).min(CHECK_DEADLINE)
    }

    /// The client, and the time for one check.
    pub fn resource_manager(&self) -> Result<(&ResourceManager, Budget), azure::Error> {
        let budget = Budget::new(Side::Operator, self.check_deadline());
        Ok((self.arm.as_ref().map_err(Clone::clone)?, budget))
    }

    /// All clusters share a vault's client, and so its rate limiter.
    pub fn publisher(&self, vault: &VaultUrl) -> Result<Publisher, Note> {
        let mut all = lock(&self.publishers);
        if !all.contains_key(vault) {
            let credential = Arc::clone(&self.options.credential);
            let mut new = Publisher::new(&self.cache.allow.network, vault, credential)?;
            if let Some(deadline) = self.options.deadline {
                new = new.with_deadline(deadline);
            }
            all.insert(vault.clone(), new);
        }
        Ok(all[vault].clone())
    }

    /// A vault that a record or a stub names, if the operator allows it.
    pub fn admit(&self, namespace: &str, vault: &str) -> Result<VaultUrl, Note> {
        self.cache.read(namespace, |known| known.allow.admit(vault, known.vaults.values()))
    }

    /// The named objects, and all of the `listed` kinds, as the API server has them now. What
    /// cannot be undone, a release of plaintext or a deletion, is planned again on this: one watch
    /// can lag behind another.
    pub async fn fresh(
        &self,
        namespace: &str,
        objects: &[(Kind, &str)],
        listed: &[Kind],
    ) -> Result<Namespace, Note> {
        let mut known = Namespace::new(&self.cache.allow);
        for &(kind, name) in objects {
            known.set((kind, name), self.client.get(kind, namespace, name).await?.as_ref());
        }
        for &kind in listed {
            for object in self.client.list(kind, Some(namespace), ListParams::default()).await? {
                known.set((kind, &object.name_any()), Some(&object));
            }
        }
        Ok(known)
    }
}
