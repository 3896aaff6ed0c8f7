//! The boothook's call.

use std::path::Path;

use super::state::{Lock, Secrets, State};
use super::{Agent, BOOT_DEADLINE, Error, Fetcher, is_retired, record_failure, watched};
use super::{memory, retire, semaphores, source, system};
use crate::{Exit, Explain, Payload, Ticket};

impl Agent {
    /// Fetches the payload of the ticket on standard input, and hands it to the cloud-init that
    /// is calling.
    pub async fn boot(&self) -> Result<(), Error> {
        // The late path calls this again while it holds the lock.
        if memory::holds_payload() || is_retired() && State::load()?.secrets != Secrets::Pending {
            return Ok(());
        }
        let outcome = if is_retired() { Ok(()) } else { self.fetch_for_boot().await };
        if let Err(error) = &outcome {
            record_failure(error).await;
        }
        outcome.and(system::arrange_run())
    }

    async fn fetch_for_boot(&self) -> Result<(), Error> {
        let lock = Lock::take().await?;
        let consumed = semaphores::suspend()?;
        let ticket = source::replacement()?
            .map_or_else(|| Ok::<_, Error>(super::read_ticket(Path::new("-"))?), Ok)?;
        let (settings, network) = self.setup(&ticket)?;
        let budget = watched(settings.boot_deadline.unwrap_or(BOOT_DEADLINE));
        match Fetcher::new(&network, &ticket)?.fetch_within(&budget).await {
            Ok(payload) => {
                hand_over(&lock, &ticket, &payload)?;
                semaphores::resume(consumed)
            }
            Err(error) if error.exit() == Exit::Gone && semaphores::payload_has_run() => {
                retire::retire(&lock, "the payload has run, and its secret is gone", None)
            }
            Err(error) if error.exit() == Exit::Gone && retire::inherit(&ticket.claim.name)? => {
                let why = "this disk ran the payload as another instance, and its secret is gone";
                tracing::warn!("{why}; it is not run again");
                lock.record("took over the residue", |state| {
                    state.name = Some(ticket.claim.name.clone())
                })?;
                retire::retire(&lock, why, None)
            }
            Err(error) => Err(error.into()),
        }
    }
}

/// All that comes before cloud-init takes a payload, on the normal path and the late one.
pub(super) fn hand_over(lock: &Lock, ticket: &Ticket, payload: &Payload) -> Result<(), Error> {
    semaphores::undo_run_without_payload()?;
    lock.record("fetched and verified the payload", |state| {
        state.name = Some(ticket.claim.name.clone());
        state.last_error = None;
    })?;
    super::paths::remove_if_there(&super::paths::memory("waiting"))?;
    memory::hand_over(payload)
}
