//! A machine's side. [`Fetcher`] is its public part, and the rest is the agent's work, which
//! `docs/architecture.md` follows a payload through.
//!
//! Each command looks at the machine (`sight`), asks the `plan` what to do, and has the `executor`
//! do it, until nothing is left. The `store` keeps the state, and `handoff` speaks to the guest.

mod certificates;
mod disk;
mod doctor;
mod error;
mod executor;
mod handoff;
pub(crate) mod host;
mod plan;
mod reload;
mod removal;
mod retirement;
mod sight;
mod status;
mod store;
#[cfg(all(test, feature = "emulator", feature = "publish"))]
mod tests;

use std::sync::Arc;
use std::time::Duration;

pub use crate::azure::fetcher::Fetcher;
pub(crate) use error::Error;

use self::disk::Root;
use self::host::{Host, System};
use self::store::Problem;
pub(crate) use crate::Failure;
use crate::azure::Network;
use crate::azure::budget::Budget;
use crate::envelope::Mode;
pub(crate) use crate::files::read_ticket;
pub(crate) use crate::format::report::{Cause, Phase};
use crate::settings::{self, Settings, Side};
use crate::ticket::NodeOptions;
use crate::{Payload, Ticket, files};

/// The agent on this machine.
#[derive(Clone)]
pub(crate) struct Agent {
    /// Flags and variables. An error waits until there is somewhere to record it.
    overrides: Result<Settings, settings::Error>,
    root: Root,
    host: Arc<dyn Host>,
}

impl Agent {
    /// `flags` rank over the `BOOTSEAL_*` variables, the ticket and `/etc/bootseal/*.toml`.
    pub fn new(flags: Settings) -> Self {
        let overrides = Settings::from_env(Side::Node).map(|variables| flags.or(variables));
        // A deadline that is given for one command applies to it, whichever it is.
        let overrides =
            overrides.map(|s| Settings { boot_deadline: s.boot_deadline.or(s.deadline), ..s });
        Self { overrides, root: Root("/".into()), host: Arc::new(System) }
    }

    /// Fetches a payload and gives it to `deliver`. Only if that succeeds, and `delete` is set,
    /// are the secrets deleted.
    pub async fn fetch(
        &self,
        ticket: &Ticket,
        delete: bool,
        deliver: impl FnOnce(&Payload) -> Result<(), files::Error>,
    ) -> Result<(), Error> {
        if delete && ticket.claim.mode() == Mode::Shared {
            return Err(Error::Shared);
        }
        let settings = self.settings(&ticket.node)?;
        let deadline = settings.deadline.unwrap_or(NodeOptions::BOOT_DEADLINE);
        let fetcher = Fetcher::new(&self.host.network(&settings)?, ticket)?;
        deliver(&fetcher.fetch(deadline).await?)?;
        if delete {
            fetcher.delete(deadline).await.map_err(Error::NotDeleted)?;
        }
        Ok(())
    }

    fn settings(&self, node: &NodeOptions) -> Result<Settings, Error> {
        let sealed = Settings {
            proxy: node.proxy.clone(),
            boot_deadline: node.boot_deadline,
            deadline: node.deadline,
            ..Settings::default()
        };
        let files = Settings::from_folder(Side::Node, &self.root.at(store::CONFIG))?;
        Ok(self.overrides.clone()?.or(sealed).or(files))
    }

    /// The way to the vault for a machine that has state.
    ///
    /// It also trusts the roots that the system had before the payload, which may replace them.
    fn network(&self, settings: &Settings, store: &store::Store) -> Result<Network, Error> {
        Ok(self.host.network(settings)?.trusting(store.roots()?.as_ref()))
    }

    /// A budget whose waits show in `status` and on the console.
    fn watched(&self, deadline: Duration) -> Budget {
        let agent = self.clone();
        Budget::new(Side::Node, deadline).telling(Arc::new(move |error| {
            agent.show(&Problem { cause: error::cause_of(error), failure: Failure::of(error) })
        }))
    }
}
