//! Signs with CA keys that stay in Key Vault. `docs/external-ca.md` is the manual.
//!
//! It runs apart from the controller, under an identity of its own, and never parses a payload.
//! `x509` and `profile` have no I/O.

mod authority;
mod cas;
mod checks;
mod issuer;
mod kubelets;
mod leaves;
mod profile;
mod secrets;
pub(crate) mod x509;

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::FutureExt;
use tokio::sync::{mpsc, watch};

use super::job::{Job, Key};
use super::note::{Note, Reason};
use super::queue::{self, Next};
use super::reconcile::Context;
use super::{Replica, lock};
use crate::azure::{self, vault::keys::Keys};
use crate::ticket::VaultUrl;

/// A failed attempt is repeated, and shows in the status meanwhile.
const DEADLINE: Duration = Duration::from_secs(20);

/// How a signer runs.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct SignerOptions {
    /// The longest life of a kubelet's client certificate.
    pub kubelet_life: Duration,
}

impl Default for SignerOptions {
    fn default() -> Self {
        Self { kubelet_life: profile::YEAR }
    }
}

struct Signer {
    cx: Context,
    options: SignerOptions,
    vaults: Mutex<HashMap<VaultUrl, Keys>>,
    /// By namespace and cluster.
    kubelets: Mutex<HashMap<(String, String), kubelets::Running>>,
    /// The last failure of each job, so that it is told once.
    failures: Mutex<HashMap<Key, Note>>,
}

/// Works until `stop` turns true and the work under way has ended.
pub(super) async fn run(
    replica: Arc<Replica>,
    options: SignerOptions,
    stop: watch::Receiver<bool>,
) {
    let (sender, jobs) = mpsc::unbounded_channel();
    let signer = Arc::new(Signer {
        cx: Context::new(Arc::clone(&replica), sender.clone()),
        options,
        vaults: Mutex::default(),
        kubelets: Mutex::default(),
        failures: Mutex::default(),
    });
    replica.cache.listen(Box::new(move |namespace, job| {
        if matches!(job, Job::Authority(_) | Job::Secret(_)) {
            drop(sender.send((namespace.into(), job)));
        }
    }));
    queue::run(jobs, stop, move |key| Arc::clone(&signer).work(key)).await;
}

impl Signer {
    async fn work(self: Arc<Self>, key: Key) -> Next {
        let outcome = match &key {
            (namespace, Job::Authority(cluster)) => self.tend(namespace, cluster).boxed().await,
            (namespace, Job::Secret(name)) => self.certify(namespace, name).boxed().await,
            _ => Ok(Next::OnChange),
        };
        match outcome {
            Ok(next) => {
                lock(&self.failures).remove(&key);
                next
            }
            Err(note) => {
                self.cx.metrics.failed(note.reason);
                if lock(&self.failures).insert(key.clone(), note.clone()).as_ref() != Some(&note) {
                    tracing::warn!("{}: {}: {note}", key.0, key.1);
                }
                Next::Retry
            }
        }
    }

    /// A client for a vault that the operator allows.
    fn keys(&self, vault: &str) -> Result<Keys, Note> {
        let (allow, mut all) = (&self.cx.cache.allow, lock(&self.vaults));
        let vault = allow.ca_vault(vault)?;
        if !all.contains_key(&vault) {
            let (login, deadline) = (&self.cx.options.credential, self.cx.options.deadline);
            let keys =
                Keys::open(&allow.network, &vault, Arc::clone(login), deadline.unwrap_or(DEADLINE));
            all.insert(vault.clone(), keys.map_err(of_keys)?);
        }
        Ok(all[&vault].clone())
    }
}

fn of_keys(error: azure::Error) -> Note {
    let remedy =
        "the signer keeps trying; its identity must be able to create, read and sign with keys";
    Note::new(Reason::AzureError, format!("{error}; {remedy}"))
}
