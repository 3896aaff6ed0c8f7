//! The leader's work: carrying out what `plan` says, and reporting it. Each job has a reconciler.

mod access;
mod cleanup;
mod console;
mod context;
mod policy;
mod pool;
mod provision;
mod release;
mod seal;
mod secret;
mod status;
mod vault;

use std::sync::Arc;

use futures::FutureExt;
use k8s_openapi::api::core::v1::ObjectReference;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::api::ObjectMeta;
use tokio::sync::{mpsc, watch};

pub(super) use self::context::{Context, owner};
use super::Replica;
use super::api::{CLUSTER_NAME, FINALIZER};
use super::job::{Job, Key};
use super::note::Reason;
use super::queue::{self, Next};

/// What one term as leader remembers is in these. Losing it costs a repeat, never a payload.
struct Reconcilers {
    context: Arc<Context>,
    secrets: secret::SecretReconciler,
    provisions: provision::ProvisionReconciler,
    vaults: vault::VaultReconciler,
    access: access::AccessReconciler,
    consoles: console::ConsoleReconciler,
}

/// Works until `stop` turns true and the work under way has ended.
pub async fn run(replica: Arc<Replica>, stop: watch::Receiver<bool>) {
    let (sender, jobs) = mpsc::unbounded_channel();
    let context = Arc::new(Context::new(Arc::clone(&replica), sender));
    let weak = Arc::downgrade(&context);
    replica.cache.listen(Box::new(move |namespace, job| {
        // It is gone once this replica has stopped leading.
        weak.upgrade().inspect(|context| context.announce(namespace, job));
    }));
    let all = Arc::new(Reconcilers {
        secrets: secret::SecretReconciler::new(&context),
        provisions: provision::ProvisionReconciler::default(),
        vaults: vault::VaultReconciler::default(),
        access: access::AccessReconciler::default(),
        consoles: console::ConsoleReconciler::default(),
        context,
    });
    queue::run(jobs, stop, move |key| Arc::clone(&all).work(key)).await;
}

impl Reconcilers {
    async fn work(self: Arc<Self>, key: Key) -> Next {
        let (cx, namespace) = (&*self.context, key.0.as_str());
        // Boxed, or each of thousands of waiting jobs would be as large as the largest.
        let outcome = match &key.1 {
            Job::Secret(name) => self.secrets.reconcile(namespace, name).boxed(),
            Job::Policy(name) => policy::reconcile(cx, namespace, name).boxed(),
            Job::Provision { policy, cluster } => {
                let user = (namespace.into(), policy.clone(), cluster.clone());
                self.provisions.reconcile(cx, &self.vaults, user).boxed()
            }
            Job::Authority(_) => return Next::OnChange,
            Job::Probe(vault) => self.vaults.probe(cx, &self.provisions, vault).boxed(),
            Job::Access(vault) => {
                self.access.reconcile(cx, (&self.vaults, &self.provisions), vault).boxed()
            }
            Job::Sweep(vault) => self.vaults.sweep(cx, vault).boxed(),
            Job::Console(machine) => self.consoles.reconcile(cx, namespace, machine).boxed(),
            Job::Count(_) | Job::Status => status::reconcile(cx, &self.access, namespace).boxed(),
        };
        let outcome = outcome.await;
        cx.record(&key, outcome.clone().map(drop));
        match outcome {
            Ok(next) => next,
            // This is no failure, and only a change can end it.
            Err(note) if note.reason == Reason::AwaitingCluster => Next::OnChange,
            Err(note) => {
                cx.metrics.failed(note.reason);
                Next::Retry
            }
        }
    }
}

/// A record follows its owner through a move, and is deleted after it. It never delays the owner.
pub(super) fn record_of(owner: &ObjectReference, name: &str, cluster: &str) -> ObjectMeta {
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
