//! The agent's work. `docs/architecture.md` follows a payload through it.

mod boot;
mod doctor;
mod error;
mod fetch;
mod memory;
mod paths;
mod retire;
mod run;
mod semaphores;
mod source;
mod state;
mod status;
mod step;
mod system;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

pub use crate::files::read_ticket;
pub use doctor::{Check, Diagnosis, Link, Verdict};
pub use error::Error;
pub use fetch::Fetcher;
pub use state::{Event, Failure, Secrets};
pub use status::{Phase, Status};

use crate::azure::Network;
use crate::azure::budget::Budget;
use crate::envelope::Mode;
use crate::settings::{self, Settings, Side};
use crate::{Payload, Ticket, files};

const BOOT_DEADLINE: Duration = Duration::from_secs(180);
const RUN_DEADLINE: Duration = Duration::from_secs(3600);

/// The agent on this machine.
pub struct Agent {
    /// Flags and variables. An error waits until there is somewhere to record it.
    overrides: Result<Settings, settings::Error>,
}

impl Agent {
    /// `flags` rank over the `BOOTSEAL_*` variables, the ticket and `/etc/bootseal/*.toml`.
    pub fn new(flags: Settings) -> Self {
        let overrides = Settings::from_env(Side::Node).map(|variables| flags.or(variables));
        // A deadline that is given for one command applies to it, whichever it is.
        let overrides =
            overrides.map(|s| Settings { boot_deadline: s.boot_deadline.or(s.deadline), ..s });
        Self { overrides }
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
        let (settings, network) = self.setup(ticket)?;
        let deadline = settings.deadline.unwrap_or(BOOT_DEADLINE);
        let fetcher = Fetcher::new(&network, ticket)?;
        deliver(&fetcher.fetch(deadline).await?)?;
        if delete {
            fetcher.delete(deadline).await.map_err(Error::NotDeleted)?;
        }
        Ok(())
    }

    fn setup(&self, ticket: &Ticket) -> Result<(Settings, Network), Error> {
        let sealed = Settings {
            proxy: ticket.node.proxy.clone(),
            boot_deadline: ticket.node.boot_deadline,
            deadline: ticket.node.deadline,
            ..Settings::default()
        };
        let files = Settings::from_folder(Side::Node, Path::new(paths::CONFIG))?;
        let settings = self.overrides.clone()?.or(sealed).or(files);
        let network = Network::new(Side::Node, &settings)?;
        Ok((settings, network))
    }
}

/// A budget whose waits show in `status`.
fn watched(deadline: Duration) -> Budget {
    Budget::new(Side::Node, deadline).telling(Arc::new(|error| {
        let failure = serde_json::json!(Failure::of(error)).to_string();
        if let Err(error) = files::write(&paths::memory("waiting"), failure) {
            tracing::debug!("{error}");
        }
    }))
}

fn is_retired() -> bool {
    paths::state("retired").exists()
}

/// Leaves the cause for the guard and for `status`, as far as the machine lets it.
async fn record_failure(error: &Error) {
    let recorded = async {
        let lock = state::Lock::take().await?;
        if !is_retired() {
            files::write(&paths::memory("cause"), error.to_string())?;
        }
        paths::remove_if_there(&paths::memory("waiting"))?;
        lock.record(&format!("failed: {error}"), |state| {
            state.last_error = Some(Failure::of(error))
        })
    };
    if let Err(second) = recorded.await {
        tracing::debug!("cannot record the failure: {second}");
    }
}
