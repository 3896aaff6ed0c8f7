//! The unit's call, and recovery by hand: whatever is left to do.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::state::{Lock, State};
use super::step::{self, Seen, Step};
use super::{Agent, Error, Fetcher, RUN_DEADLINE, is_retired, record_failure, watched};
use super::{boot, paths, retire, source, system};
use crate::Ticket;

const POLL: Duration = Duration::from_millis(250);

impl Agent {
    /// Finishes the bootstrap: applies the payload if the boot could not, then wipes it and
    /// deletes its secrets. `given` takes the place of the machine's own ticket.
    ///
    /// It can run twice, or beside another.
    pub async fn run(&self, given: Option<Ticket>) -> Result<(), Error> {
        let applied = is_retired() || paths::memory("taken").exists();
        if let Some(given) = given.as_ref().filter(|_| applied)
            && State::load()?.name.as_ref() != Some(&given.claim.name)
        {
            return Err(Error::AlreadyApplied);
        }
        let outcome = self.finish(given).await;
        if let Err(error) = &outcome {
            record_failure(error).await;
        }
        outcome
    }

    async fn finish(&self, given: Option<Ticket>) -> Result<(), Error> {
        let (began, mut restarted, mut told) = (Instant::now(), false, false);
        while !is_retired() {
            let ticket = given.clone().map_or_else(source::current, |given| Ok(Some(given)))?;
            let Some(ticket) = ticket else {
                tracing::info!("this machine has no ticket, so there is nothing to do");
                return Ok(());
            };
            let (settings, network) = self.setup(&ticket)?;
            let left = settings.deadline.unwrap_or(RUN_DEADLINE).saturating_sub(began.elapsed());
            match step::next(see(restarted)?) {
                Step::Leave => {
                    tracing::info!("the machine is shutting down; the next boot goes on from here");
                    return Ok(());
                }
                Step::Wait if !left.is_zero() => {
                    if !std::mem::replace(&mut told, true) {
                        tracing::info!("waiting for cloud-init to finish");
                    }
                    sleep(POLL).await;
                }
                Step::Apply => {
                    source::check_adoptable()?;
                    restarted = apply(&Fetcher::new(&network, &ticket)?, &ticket, left).await?;
                }
                Step::Retire => {
                    let lock = Lock::take().await?;
                    if !is_retired() && step::next(see(restarted)?) == Step::Retire {
                        retire::retire(
                            &lock,
                            "cloud-init has applied the payload",
                            retire::doubt()?,
                        )?;
                    }
                }
                Step::Wait | Step::FailUnfinished => return Err(Error::Unfinished),
                Step::FailNoCloudInit => return Err(Error::NoCloudInit),
                Step::FailNotTaken => {
                    let cause = paths::read_if_there(&paths::memory("cause"))?;
                    let cause = cause.map(|text| String::from_utf8_lossy(&text).into());
                    return Err(Error::NotTaken(
                        cause.unwrap_or("see /var/log/cloud-init.log".into()),
                    ));
                }
            }
        }
        self.clean_up().await
    }
}

pub(super) fn see(restarted: bool) -> Result<Seen, Error> {
    // In this order: a stage that a shutdown has cut short must be seen with that shutdown.
    let cloud_init = system::cloud_init()?;
    Ok(Seen {
        cloud_init,
        stopping: system::is_stopping()?,
        taken: paths::memory("taken").exists(),
        has_residue: paths::state("residue").exists(),
        restarted,
    })
}

/// The late path. Says whether this run restarted cloud-init, and not another before it.
async fn apply(fetcher: &Fetcher, ticket: &Ticket, left: Duration) -> Result<bool, Error> {
    // The fetch holds no lock, so a person need not wait for the unit.
    drop(Lock::take().await?);
    let budget = watched(left);
    let overtaken = async {
        while !paths::memory("taken").exists() && !is_retired() {
            sleep(POLL).await;
        }
    };
    let fetched = tokio::select! {
        fetched = fetcher.fetch_within(&budget) => fetched,
        () = overtaken => return Ok(false),
    };

    let lock = Lock::take().await?;
    if is_retired() || step::next(see(false)?) != Step::Apply {
        return Ok(false);
    }
    let payload = fetched?;
    source::adopt(ticket)?;
    boot::hand_over(&lock, ticket, &payload)?;
    tracing::info!("restarting cloud-init with the payload");
    lock.record("restarted cloud-init", |_| {})?;
    system::restart_cloud_init()?;
    Ok(true)
}
