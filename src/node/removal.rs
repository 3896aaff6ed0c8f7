//! What becomes of a retired machine's secrets.

use std::time::Duration;

use super::error::cause_of;
use super::sight::Sight;
use super::store::{Removal, Seal, Secrets, State};
use super::{Agent, Cause, Error, Fetcher, disk};
use crate::Ticket;
use crate::envelope::Mode;

const PURGE_DELAY: Duration = Duration::from_secs(3);
/// The watcher tries again, so a machine without a network is not kept starting for an hour.
const DEADLINE: Duration = Duration::from_secs(180);

/// The ticket to delete with, or why the secrets stay whatever the vault says.
fn deletable(state: &State) -> Result<Ticket, String> {
    let ticket = state.seal.as_ref().and_then(Seal::keyless_ticket).ok_or("the ticket is gone")?;
    match state.doubts.first() {
        _ if ticket.claim.mode() == Mode::Shared => Err("the stub is shared".into()),
        _ if ticket.node.keep => Err("the stub was sealed with --keep".into()),
        Some(doubt) => Err(doubt.message.clone()),
        None => Ok(ticket),
    }
}

impl Agent {
    /// Deletes the secrets, or decides to keep them. After an error they are still due.
    pub(super) async fn settle(&self, sight: &mut Sight, is_stopping: bool) -> Result<(), Error> {
        let (secrets, removal) = match deletable(&sight.state) {
            Ok(ticket) => self.delete(sight, &ticket, is_stopping).await?,
            Err(reason) => (Secrets::Kept { reason }, Removal::Settled),
        };
        let state = &mut sight.state;
        if secrets != state.secrets {
            if let Secrets::Kept { reason } = &secrets {
                tracing::info!("keeping the secrets: {reason}");
            }
            state.record(format!("secrets: {secrets}"));
        }
        (state.secrets, state.removal, state.last_error) = (secrets, removal, None);
        sight.save()?;
        if sight.state.removal == Removal::Settled {
            sight.guest.store().forget_roots()?;
        }
        self.host.forget_unit_failure();
        Ok(disk::remove(&self.root.memory("problem.json"))?)
    }

    async fn delete(
        &self,
        sight: &Sight,
        ticket: &Ticket,
        is_stopping: bool,
    ) -> Result<(Secrets, Removal), Error> {
        let settings = self.settings(&ticket.node)?;
        let network = self.network(&settings, sight.guest.store())?;
        // A shutdown has a limit of its own, and is the last chance.
        let (deadline, pause) = match settings.deadline {
            _ if is_stopping => (DEADLINE, Duration::ZERO),
            set => {
                (set.unwrap_or(DEADLINE).min(DEADLINE), settings.purge_delay.unwrap_or(PURGE_DELAY))
            }
        };
        let boots_again = network.metadata().boots_again(&self.watched(deadline)).await;
        if let Some(why) = boots_again.map_err(Error::NotDeleted)? {
            let reason = format!("{why}, so it may boot from this stub again");
            return Ok((Secrets::Kept { reason }, Removal::Settled));
        }

        let refused = Removal::RefusedIn(sight.seen.boot.clone());
        let budget = self.watched(deadline + pause);
        match Fetcher::new(&network, ticket)?.delete_within(pause, &budget).await {
            Ok(done) => {
                let removal = if done.is_final() { Removal::Settled } else { refused };
                Ok((Secrets::Deleted { not_purged: done.not_purged }, removal))
            }
            Err(error) if cause_of(&error) != Cause::Rights => Err(Error::NotDeleted(error)),
            Err(_) if matches!(sight.state.secrets, Secrets::Deleted { .. }) => {
                Ok((sight.state.secrets.clone(), refused))
            }
            Err(refusal) => {
                let reason = format!("the machine may not delete them: {refusal}");
                Ok((Secrets::Kept { reason }, refused))
            }
        }
    }
}
