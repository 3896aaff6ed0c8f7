//! Seals the bootstrap data of Cluster API machines, with the providers unmodified.
//!
//! A webhook *holds* each payload by moving it out of the Secret's `value`. The leader *seals* it
//! and writes the stub there. An admission policy of the chart *guards* `value` against plaintext,
//! webhook or no webhook. `docs/cluster-api.md` is the manual.
//!
//! `view`, `namespace`, `policy`, `verdict`, `admission`, `plan` and `status` decide, without I/O.
//! `reconcile` acts on what they say. `signer` is a program of its own, for external CAs.

mod admission;
mod allow;
mod api;
mod cache;
mod certificate;
mod client;
mod inspector;
mod job;
mod kind;
pub(crate) mod kubeadm;
mod leader;
mod metrics;
mod names;
mod namespace;
mod note;
mod plan;
mod policy;
mod queue;
mod reconcile;
mod server;
pub(crate) mod signer;
mod status;
#[cfg(test)]
mod tests;
mod turns;
mod uninstall;
mod verdict;
mod view;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use futures::FutureExt;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

pub use allow::AllowList;
pub use api::definitions;
pub use client::Error;
pub use inspector::serve_inspections;
pub use names::NamePattern;
pub use signer::SignerOptions;
pub use uninstall::uninstall;

use self::cache::Cache;
use self::certificate::Certificate;
use self::client::Client;
use self::inspector::Inspector;
use self::leader::Election;
use self::metrics::Metrics;
use crate::azure::TokenCredential;
use crate::envelope::Prefix;

/// How long work that is under way may go on after a stop. All of it can be resumed.
const GRACE: Duration = Duration::from_secs(15);

/// How a replica runs.
#[derive(Clone)]
#[non_exhaustive]
pub struct Options {
    /// The controller's own login to Azure.
    pub credential: Arc<dyn TokenCredential>,
    /// How long one attempt at Azure may take; by default as long as the library allows.
    pub deadline: Option<Duration>,
    /// The start of each secret's name.
    pub prefix: Prefix,
    /// Where the webhook listens.
    pub webhook_address: SocketAddr,
    /// The folder of `tls.crt` and `tls.key`.
    pub certificate_folder: PathBuf,
    /// Where health and metrics are served.
    pub health_address: SocketAddr,
    /// The Lease, in the controller's own namespace.
    pub lease: String,
    /// How long a silent leader keeps the lead.
    pub lease_duration: Duration,
    /// How often each policy's vault and admission are tested.
    pub check_interval: Duration,
    /// How often the superseded payloads of pools are deleted.
    pub sweep_interval: Duration,
    /// How long a machine may have its bootstrap data and no node, before it is named.
    pub join_timeout: Duration,
    /// How long the webhook waits to judge a payload, before it leaves that to the leader.
    pub admission_wait: Duration,
    /// A program whose command `inspect` calls [`serve_inspections`].
    pub inspector: PathBuf,
    /// How long the webhook goes on after a stop, while its Service forgets it.
    pub drain: Duration,
    /// With this the replica is a signer, which has no webhook and reads no payload.
    pub signer: Option<SignerOptions>,
}

impl Options {
    /// The defaults of `bootseal-controller run`.
    pub fn new(
        credential: Arc<dyn TokenCredential>,
        certificate_folder: PathBuf,
        inspector: PathBuf,
    ) -> Self {
        Self {
            credential,
            certificate_folder,
            inspector,
            deadline: None,
            signer: None,
            prefix: Prefix::default(),
            webhook_address: ([0; 4], 9443).into(),
            health_address: ([0; 4], 8080).into(),
            lease: "bootseal".into(),
            lease_duration: Duration::from_secs(15),
            check_interval: Duration::from_secs(30),
            sweep_interval: Duration::from_secs(30 * 60),
            join_timeout: Duration::from_secs(15 * 60),
            admission_wait: Duration::from_millis(25),
            drain: Duration::from_secs(5),
        }
    }
}

/// What the listeners and the leader's work share.
struct Replica {
    options: Options,
    client: Client,
    cache: Cache,
    metrics: Metrics,
    inspector: Arc<Inspector>,
    stopping: AtomicBool,
}

/// No state here is left half-changed by a panic.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(|poisoned| poisoned.into_inner())
}

/// Runs one replica until `stop` ends.
pub async fn run(
    allow: AllowList,
    options: Options,
    stop: impl Future<Output = ()>,
) -> Result<(), Error> {
    let folder = options.signer.is_none().then(|| options.certificate_folder.clone());
    let certificate = folder.map(Certificate::load).transpose()?;
    // A restarted pod has the same name, and must not take its former self's lead for its own.
    let host = std::env::var("HOSTNAME").unwrap_or("bootseal".into());
    let me = format!("{host}_{}", hex::encode(crate::envelope::random::<4>()));
    let replica = Arc::new(Replica {
        client: Client::connect(&me).await?,
        cache: Cache::new(allow),
        metrics: Metrics::new(),
        inspector: Inspector::new(options.inspector.clone()),
        stopping: AtomicBool::new(false),
        options,
    });
    let _serving = server::start(&replica, certificate).await?;
    tracing::info!("replica {me} has started");

    let stopped = watch::Sender::new(false);
    let drain = async {
        stop.await;
        tracing::info!("shutting down");
        replica.stopping.store(true, Relaxed);
        stopped.send_replace(true);
        sleep(replica.options.drain).await;
    };
    tokio::select! {
        _ = futures::future::join(drain, lead(&replica, &me, stopped.subscribe())) => Ok(()),
        never = replica.cache.fill(&replica.client) => match never {},
    }
}

/// Works whenever this replica leads. One that loses the lead goes on serving the webhook.
async fn lead(replica: &Arc<Replica>, me: &str, mut stop: watch::Receiver<bool>) {
    let Options { lease, lease_duration, .. } = &replica.options;
    let mut election = Election::new(&replica.client.raw, lease, me, *lease_duration);
    while !*stop.borrow() {
        let win = async {
            replica.cache.complete().await;
            election.win().await;
        };
        tokio::select! {
            _ = stop.wait_for(|stop| *stop) => break,
            () = win => tracing::info!("leading"),
        }
        replica.metrics.leader.set(1);
        let work = match replica.options.signer.clone() {
            Some(options) => signer::run(Arc::clone(replica), options, stop.clone()).boxed(),
            None => reconcile::run(Arc::clone(replica), stop.clone()).boxed(),
        };
        let grace = async {
            let _ = stop.wait_for(|stop| *stop).await;
            sleep(GRACE).await;
        };
        tokio::select! {
            () = work => {}
            () = grace => {}
            () = election.keep() => tracing::warn!("lost the lead"),
        }
        replica.metrics.leader.set(0);
    }
    if let Ok(Err(error)) = timeout(Duration::from_secs(2), election.resign()).await {
        tracing::debug!("the lease is left to expire: {error}");
    }
}
