//! The companion library: seal payloads into a vault, and look after what is there.
//!
//! With the login and the settings that `bootseal` would find in the environment:
//!
//! ```no_run
//! # use bootseal::{Payload, publish::{Publisher, SealOptions}};
//! # async fn first(identity: &str, text: &str) -> Result<(), Box<dyn std::error::Error>> {
//! let publisher = Publisher::for_vault("prod-boot")?;
//! let sealed = publisher.seal(&Payload::for_cloud_init(text)?, &SealOptions::new([identity.parse()?])).await?;
//! # Ok(()) }
//! ```
//!
//! With a network and a login of your own, here the emulator's:
//!
//! ```
//! use bootseal::emulator::{self, Config, Emulator};
//! use bootseal::publish::{Publisher, SealOptions};
//! use bootseal::Payload;
//!
//! # #[tokio::main(flavor = "current_thread", start_paused = true)]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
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

mod apply;
mod check;
mod error;
mod fleet;
mod list;
mod live;
mod provision;
#[cfg(feature = "terraform")]
mod retag;
mod revoke;
mod seal;
mod stub_file;
mod sweep;
mod tags;
mod update;

use std::sync::Arc;
use std::time::Duration;

pub use apply::{Applied, Outcome};
pub use check::{CheckOptions, Checked};
pub use error::Error;
pub use fleet::{Currency, Fleet, MachineStatus, Selection, Summary, Verdict};
pub use list::Listed;
pub use live::Live;
pub use provision::{Change, Provision, Provisioned, Provisioner, Verb, vault_name};
pub use seal::{SealOptions, Sealed};
pub use stub_file::StubFile;
pub use sweep::{Garbage, Reason, SweepOptions, Swept};
pub use update::{UpdateOptions, Updated};
#[cfg(feature = "terraform")]
pub(crate) use {apply::Difference, retag::Retag, revoke::Inventory};

use crate::azure::budget::{Budget, Listener};
use crate::azure::caller::Account;
use crate::azure::login::{Variables, login_by};
use crate::azure::vault::Vault;
use crate::azure::{Network, TokenCredential};
use crate::envelope::{Name, Prefix};
use crate::net::retry::{Call, Side};
use crate::policy::{Level, Policy};
use crate::settings::{Login, Settings};
use crate::text::Invalid;
use crate::ticket::{Ticket, VaultUrl};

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
    /// `None` takes in every prefix.
    prefix: Option<Prefix>,
    no_ca_keys: Level,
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
            prefix: None,
            no_ca_keys: Policy::default().no_ca_keys,
            deadline: Duration::from_secs(120),
            progress: None,
            listener: None,
            write: Call::Write,
        })
    }

    /// A client for a vault, by name or URL, with the variables and files that `bootseal` reads.
    pub fn for_vault(vault: &str) -> Result<Self, Error> {
        let settings = Settings::of_operator(None)?;
        Self::from_settings(&settings, &Network::new(Side::Operator, &settings)?.vault(vault)?)
    }

    /// A client with the network, login, owner, prefix and deadline of `settings`. If they
    /// enforce `no_ca_keys`, it writes no payload that has one.
    ///
    /// A stub names its vault, but never a proxy, a trust root or a domain to send tokens to.
    pub fn from_settings(settings: &Settings, vault: &VaultUrl) -> Result<Self, Error> {
        Self::logging_in_by(&Variables::default(), settings, vault)
    }

    pub(crate) fn logging_in_by(
        variables: &Variables,
        settings: &Settings,
        vault: &VaultUrl,
    ) -> Result<Self, Error> {
        let network = Network::new(Side::Operator, settings)?.in_cloud_of(vault);
        let login = login_by(&network, settings.credential.unwrap_or(Login::Auto), variables);
        let new = Self::new(&network, vault, login)?;
        Ok(Self {
            owner: settings.owner.clone().unwrap_or(new.owner),
            prefix: settings.prefix.clone(),
            no_ca_keys: settings.no_ca_keys.unwrap_or(new.no_ca_keys),
            deadline: settings.deadline.unwrap_or(new.deadline),
            ..new
        })
    }

    /// Makes [`list`](Self::list) and [`sweep`](Self::sweep) skip seals of any other prefix, and
    /// takes the default prefix's place in a new seal.
    #[must_use]
    pub fn with_prefix(self, prefix: Prefix) -> Self {
        Self { prefix: Some(prefix), ..self }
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

    fn check_vault(&self, ticket: &Ticket) -> Result<(), Invalid> {
        let other = || Invalid::new(format!("the stub belongs to {}", ticket.vault));
        (ticket.vault == *self.vault()).then_some(()).ok_or_else(other)
    }

    fn has_prefix(&self, name: &Name) -> bool {
        self.prefix.as_ref().is_none_or(|prefix| name.prefix() == *prefix)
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
