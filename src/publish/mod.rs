//! The companion library: seal payloads into a vault, and look after what is there.
//!
//! ```
//! use bootseal::emulator::{self, Config, Emulator};
//! use bootseal::publish::{Publisher, SealOptions};
//! use bootseal::Payload;
//!
//! # #[tokio::main(flavor = "current_thread", start_paused = true)]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! // For Azure: `Network::new`, `network.vault("name")` and any `TokenCredential`.
//! let azure = Emulator::in_memory(Config::default());
//! let publisher = Publisher::new(&azure.network(0), &azure.vault(), azure.credential("operator"))?;
//!
//! let payload = Payload::for_cloud_init("#cloud-config\nruncmd: [kubeadm join]\n")?;
//! let sealed = publisher.seal(&payload, &SealOptions::new([emulator::client_id("node")])).await?;
//! assert!(sealed.stub.expose().len() < 4096); // the VM's custom data
//!
//! publisher.revoke(&sealed.ticket.claim.name).await?;
//! assert!(azure.snapshot().is_empty());
//! # Ok(()) }
//! ```

mod error;
mod list;
mod provision;
mod revoke;
mod seal;
mod sweep;
mod tags;

use std::sync::Arc;
use std::time::Duration;

pub use error::Error;
pub use list::Listed;
pub use provision::{Change, Provision, Provisioned, Provisioner, Verb, vault_name};
pub use seal::{SealOptions, Sealed, Updated};
pub use sweep::{Garbage, Reason, SweepOptions, Swept};

use crate::azure::budget::{Budget, Listener};
use crate::azure::caller::Account;
use crate::azure::vault::Vault;
use crate::azure::{Network, TokenCredential};
use crate::net::retry::{Call, Side};
use crate::ticket::VaultUrl;

/// Hears how many secrets of how many are done; the total is 0 while it is unknown.
pub type Progress = Arc<dyn Fn(usize, usize) + Send + Sync>;

/// A client for one vault.
///
/// Make one for each vault and clone it: the clones share a token, connections and the rate
/// limiter that keeps concurrent seals under the vault's 300 writes in 10 seconds.
#[derive(Clone)]
pub struct Publisher {
    vault: Vault,
    owner: String,
    deadline: Duration,
    progress: Option<Progress>,
    listener: Option<Listener>,
    /// What a failed write means to the retry table.
    write: Call,
}

impl Publisher {
    /// Sends nothing yet. It fails if the vault's host is not one that may be shown a token.
    pub fn new(
        network: &Network,
        vault: &VaultUrl,
        credential: Arc<dyn TokenCredential>,
    ) -> Result<Self, Error> {
        let accounts = vec![Account::new(credential, None)];
        Ok(Self {
            vault: Vault::open(network, Side::Operator, vault, accounts, 0)?,
            owner: "default".into(),
            deadline: Duration::from_secs(120),
            progress: None,
            listener: None,
            write: Call::Write,
        })
    }

    /// Whose secrets these are. [`list`](Self::list) and [`sweep`](Self::sweep) skip others'.
    #[must_use]
    pub fn with_owner(self, owner: impl Into<String>) -> Self {
        Self { owner: owner.into(), ..self }
    }

    /// How long an operation may keep trying; 2 minutes by default. In a listing or a sweep,
    /// each request has this long.
    #[must_use]
    pub fn with_deadline(self, deadline: Duration) -> Self {
        Self { deadline, ..self }
    }

    /// Reports the progress of uploads and listings.
    #[must_use]
    pub fn with_progress(self, progress: Progress) -> Self {
        Self { progress: Some(progress), ..self }
    }

    /// Reports each cause that an operation waits for.
    #[cfg(feature = "controller")]
    pub(crate) fn telling(self, listener: Listener) -> Self {
        Self { listener: Some(listener), ..self }
    }

    /// The vault.
    pub fn vault(&self) -> &VaultUrl {
        self.vault.url()
    }

    fn budget(&self) -> Budget {
        let budget = Budget::new(Side::Operator, self.deadline);
        self.listener.clone().into_iter().fold(budget, Budget::telling)
    }

    fn report(&self, done: usize, total: usize) {
        if let Some(progress) = &self.progress {
            progress(done, total);
        }
    }
}
