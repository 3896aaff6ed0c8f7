//! The end of a bootstrap: the machine does without its payload, and the secrets go.

use std::fs::File;
use std::path::Path;
use std::time::Duration;

use serde::Deserialize;

use super::state::{Lock, Secrets, State};
use super::{Agent, Error, Fetcher, memory, paths, source, system, watched};
use crate::azure::budget::Budget;
use crate::envelope::{Mode, Name};
use crate::files::{self, failed};
use crate::settings::Side;
use crate::{Exit, Explain, Ticket};

const PURGE_DELAY: Duration = Duration::from_secs(3);
/// The next boot tries again, so a machine without a network is not kept starting for an hour.
const CLEAN_UP_DEADLINE: Duration = Duration::from_secs(180);

/// What the glue found when cloud-init last took the payload.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Receipt {
    /// Signs that a part of the payload was not applied, in words.
    doubts: Vec<String>,
    /// Accounts that a boot without the payload made, and that the payload does not ask for.
    unwanted_accounts: Vec<String>,
}

fn receipt() -> Result<Receipt, Error> {
    let json = paths::read_if_there(&paths::state("receipt"))?;
    json.map_or(Ok(Receipt::default()), |json| {
        serde_json::from_slice(&json).map_err(|_| Error::State)
    })
}

/// Why the payload may not have been applied whole, so that someone may still need it.
pub fn doubt() -> Result<Option<String>, Error> {
    Ok(if !system::cloud_init_succeeded()? {
        Some("cloud-init ended in error".into())
    } else {
        receipt()?.doubts.into_iter().next()
    })
}

/// Takes over the residue of an earlier instance on this disk that retired from the same seal.
///
/// A disk that is restored from a backup, or moved to another VM, is a new instance to cloud-init,
/// with the old custom data.
pub fn inherit(name: &Name) -> Result<bool, Error> {
    for instance in paths::files_in(&Path::new(paths::CLOUD).join("instances"))? {
        let old = instance.join("bootseal");
        if old.join("retired").exists() && State::load_from(&old)?.name.as_ref() == Some(name) {
            for file in ["handoff.py", "residue.yaml", "residue"] {
                let content =
                    std::fs::read(old.join(file)).map_err(failed("read", &old.join(file)))?;
                files::write(&paths::state(file), content)?;
            }
            return Ok(true);
        }
    }
    Ok(false)
}

/// From here on the machine boots on its residue.
pub fn retire(lock: &Lock, why: &str, keep: Option<String>) -> Result<(), Error> {
    for account in receipt()?.unwanted_accounts {
        if system::lock_account(&account)? {
            let what = format!("locked the account {account}, which only the failed boot made");
            tracing::warn!("{what}");
            lock.record(&what, |_| {})?;
        }
    }
    // What the payload wrote must last before the means to write it again go. A full `sync`
    // could hang on a network file system that the payload has mounted.
    for path in [Path::new("/"), Path::new("/etc"), Path::new(paths::INSTANCE)] {
        File::open(path)
            .and_then(|folder| Ok(nix::unistd::syncfs(folder)?))
            .map_err(failed("sync", path))?;
    }
    lock.record(&format!("retired: {why}"), |state| state.last_error = None)?;
    files::write(&paths::state("retired"), keep.unwrap_or_default())?;
    tracing::info!("retired: {why}");
    memory::wipe()
}

impl Agent {
    /// Deletes a retired machine's secrets, or decides to keep them. Once done, it does nothing.
    pub(super) async fn clean_up(&self) -> Result<(), Error> {
        let lock = Lock::take().await?;
        if State::load()?.secrets != Secrets::Pending {
            return Ok(());
        }
        memory::wipe()?;
        let secrets = match source::current()? {
            Some(ticket) => self.settle(&ticket).await?,
            None => Secrets::Kept { reason: "the ticket is gone".into() },
        };
        let what = secrets.to_string();
        lock.record(&format!("secrets: {what}"), |state| {
            (state.secrets, state.last_error) = (secrets, None)
        })?;
        paths::remove_if_there(&paths::memory("waiting"))?;
        system::forget_unit_failure()
    }

    async fn settle(&self, ticket: &Ticket) -> Result<Secrets, Error> {
        let keep = |reason: String| {
            tracing::warn!("keeping the secrets: {reason}");
            Ok(Secrets::Kept { reason })
        };
        if ticket.claim.mode() == Mode::Shared || ticket.node.keep {
            let reason = "they are for whoever sealed them to delete";
            tracing::info!("keeping the secrets: {reason}");
            return Ok(Secrets::Kept { reason: reason.into() });
        }
        let doubt = paths::read_if_there(&paths::state("retired"))?.unwrap_or_default();
        if !doubt.is_empty() {
            return keep(String::from_utf8_lossy(&doubt).into());
        }

        let (settings, network) = self.setup(ticket)?;
        let deadline =
            settings.deadline.map_or(CLEAN_UP_DEADLINE, |set| set.min(CLEAN_UP_DEADLINE));
        match network.metadata().boots_again(&Budget::new(Side::Node, deadline)).await {
            Ok(None) => {}
            Ok(Some(why)) => return keep(format!("{why}, so it may boot from this stub again")),
            Err(error) => return keep(format!("instance metadata is unreadable: {error}")),
        }
        let pause = settings.purge_delay.unwrap_or(PURGE_DELAY);
        match Fetcher::new(&network, ticket)?.delete_within(pause, &watched(deadline + pause)).await
        {
            Ok(removal) => Ok(Secrets::Deleted { not_purged: removal.not_purged }),
            Err(error) if error.exit() == Exit::TryAgain => Err(Error::NotDeleted(error)),
            Err(refusal) => keep(format!("the machine may not delete them: {refusal}")),
        }
    }
}
