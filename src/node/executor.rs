//! Carries out the plan's actions, for `boot`, `run` and `watch` alike.

use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};

use super::handoff::{Guest, Offer, leave_cause};
use super::host::SHUTDOWN;
use super::plan::{self, Action, Attempt, Fetch, Role, Stop};
use super::sight::{Depth, Sight};
use super::store::{Lock, Removal, Store};
use super::{Agent, Error, Fetcher, disk};
use crate::azure::ReadError;
use crate::envelope::Pin;
use crate::settings::Settings;
use crate::ticket::NodeOptions;
use crate::{Explain, Payload, Ticket};

/// The most that the agent adds to a shutdown.
const SHUTDOWN_DEADLINE: Duration = Duration::from_secs(30);
const POLL: Duration = Duration::from_millis(250);
/// The watcher looks seldom, so that it costs a boot nothing.
const WATCH_POLL: [Duration; 2] = [Duration::from_secs(2), Duration::from_secs(10)];
/// Between the watcher's tries at a deletion.
const RETRY_PAUSE: [Duration; 2] = [Duration::from_secs(5), Duration::from_secs(3600)];

impl Agent {
    /// Fetches the payload of the stub or ticket in `stub`, for the boot that is calling.
    pub async fn boot(&self, stub: &[u8]) -> Result<(), Error> {
        let mut executor = Executor::new(self, Role::Boot, None);
        let outcome = match executor.enter(stub).await {
            Ok(()) => executor.finish().await,
            Err(error) => Err(error),
        };
        executor.conclude(outcome).await
    }

    /// Finishes the bootstrap: applies the payload if the boot could not, then wipes it and
    /// deletes its secrets. `given` takes the place of the machine's own ticket.
    ///
    /// It can run twice, or beside another.
    pub async fn run(&self, given: Option<Ticket>) -> Result<(), Error> {
        let mut executor = Executor::new(self, Role::Run, given);
        let outcome = executor.finish().await;
        executor.conclude(outcome).await
    }

    /// Stays until the bootstrap has nothing left to do, or until `stop`. If the machine is then
    /// shutting down, it saves what the next boot needs, or else deletes the secrets.
    pub async fn watch(&self, stop: impl Future) -> Result<(), Error> {
        let mut executor = Executor::new(self, Role::Watch, None);
        let keep_going = async {
            sleep(WATCH_POLL[0]).await;
            let mut last = String::new();
            while let Err(error) = executor.finish().await {
                if std::mem::replace(&mut last, error.to_string()) != last {
                    tracing::warn!(hint = error.hint(), "{error}");
                }
                executor.attempt.fetch = Fetch::GivenUp;
                drop(executor.conclude(Err(error)).await);
                executor.pause().await;
            }
        };
        tokio::select! {
            () = keep_going => return Ok(()),
            _ = stop => {}
        }
        if self.host.jobs(&[SHUTDOWN])?.is_empty() {
            return Ok(());
        }
        executor.attempt.signalled = true;
        executor.next_removal = Some(Instant::now());
        let outcome = timeout(SHUTDOWN_DEADLINE, executor.finish()).await;
        executor.conclude(outcome.unwrap_or(Err(Error::ShutDown))).await
    }
}

type Fetched = Result<(Payload, Pin), ReadError>;

struct Executor<'a> {
    agent: &'a Agent,
    given: Option<Ticket>,
    attempt: Attempt,
    began: Instant,
    fetched: Option<(Ticket, Fetched)>,
    /// When it may try to delete; `None` for never again.
    next_removal: Option<Instant>,
    retry_pause: Duration,
    has_told_of_wait: bool,
    has_told_of_retry: bool,
}

impl<'a> Executor<'a> {
    fn new(agent: &'a Agent, role: Role, given: Option<Ticket>) -> Self {
        let attempt = Attempt {
            role,
            replacing: false,
            fetch: Fetch::NotTried,
            restarted: false,
            tried_removal: false,
            signalled: false,
        };
        Self {
            agent,
            given,
            attempt,
            began: Instant::now(),
            fetched: None,
            next_removal: Some(Instant::now()),
            retry_pause: RETRY_PAUSE[0],
            has_told_of_wait: false,
            has_told_of_retry: false,
        }
    }

    /// What the stub needs at once, so that cloud-init can load the hand-off during the fetch.
    async fn enter(&self, stub: &[u8]) -> Result<(), Error> {
        let _lock = Store::lock(&self.agent.root).await?;
        if let Guest::CloudInit(guest) = Guest::find(&self.agent.root)? {
            guest.remember(stub)?;
            guest.install()?;
            self.agent.host.close_output();
        }
        Ok(())
    }

    fn look(&self) -> Result<Sight, Error> {
        self.agent.look(if self.attempt.role == Role::Boot { Depth::Files } else { Depth::Whole })
    }

    async fn finish(&mut self) -> Result<(), Error> {
        loop {
            let lock = Store::lock(&self.agent.root).await?;
            let mut sight = self.look()?;
            if let Some(guest) = sight.guest.cloud_init().filter(|_| sight.needs_migration)
                && !guest.is_run_by_v1_agent(sight.seen.activity)
            {
                guest.migrate(&*self.agent.host, &mut sight.state)?;
                continue;
            }
            let action = self.decide(&sight);
            // All that a look adds can be seen again in this boot, so neither the boot's haste
            // nor a full disk loses anything here.
            if self.attempt.role != Role::Boot && !sight.needs_migration {
                sight.save().unwrap_or_else(|error| tracing::debug!("{error}"));
            }
            self.agent.announce(&sight);
            if action == Action::Done {
                return Ok(());
            }
            self.act(action, sight, lock).await?;
        }
    }

    fn decide(&mut self, sight: &Sight) -> Action {
        let given = self.given.as_ref().map(|given| &given.claim.name);
        self.attempt.replacing = given.is_some() && given != sight.state.name();
        self.attempt.tried_removal = self.next_removal.is_none_or(|at| Instant::now() < at);
        match sight.needs_migration {
            true if self.attempt.role == Role::Boot || sight.seen.stopping => Action::Done,
            true => Action::Wait,
            false => plan::next(&sight.state, &sight.seen, self.attempt),
        }
    }

    async fn act(&mut self, action: Action, mut sight: Sight, lock: Lock) -> Result<(), Error> {
        let host = &*self.agent.host;
        match action {
            Action::Done => {}
            Action::Wait => {
                drop(lock);
                self.wait(&sight).await?;
            }
            Action::Fetch => self.fetch(sight, lock).await?,
            Action::Offer => {
                let Some((ticket, Ok((payload, pin)))) = &self.fetched else {
                    unreachable!("the plan offers only after a fetch has succeeded")
                };
                let (is_replacement, boot) = (self.attempt.replacing, &sight.seen.boot);
                let (generation, is_awaited) = (pin.generation, self.attempt.role == Role::Boot);
                let offer = Offer { ticket, is_replacement, payload, generation, boot, is_awaited };
                match sight.guest.offer(host, &sight.state, offer) {
                    Ok(()) => disk::remove(&self.agent.root.memory("problem.json"))?,
                    Err(error) => self.retry_offer(error, &sight, lock).await?,
                }
            }
            Action::Restart => {
                let [begins, done] = sight.guest.restart_words();
                tracing::info!("{begins}");
                sight.state.record(done);
                // Files that are filled must take effect, even if the disk is full now.
                sight
                    .save()
                    .or_else(|error| if sight.seen.is_durable { Ok(()) } else { Err(error) })?;
                self.attempt.restarted = true;
                self.agent.start_watcher();
                sight.guest.restart(host)?;
            }
            Action::Close => self.agent.close(&mut sight)?,
            Action::Retire(why) => self.agent.retire(&mut sight, why)?,
            Action::Wipe => sight.guest.wipe(&sight.state, &sight.seen.boot)?,
            Action::WipeScripts => self.agent.wipe_scripts(&mut sight)?,
            Action::Settle => {
                let outcome = self.agent.settle(&mut sight, self.attempt.signalled).await;
                let retries = self.attempt.role == Role::Watch && !self.attempt.signalled;
                self.next_removal = retries.then(|| Instant::now() + self.retry_pause);
                self.retry_pause = RETRY_PAUSE[1].min(self.retry_pause * 2);
                outcome?;
            }
            Action::StartOver => {
                let guest = sight.guest.name();
                tracing::info!("{guest} has forgotten this instance, so the agent starts over");
                sight.guest.store().set_aside()?;
                disk::remove(&self.agent.root.memory("order.json"))?;
                sight.guest.cloud_init().map_or(Ok(()), |guest| guest.install())?;
            }
            Action::Fail(stop) => return Err(self.error(stop, sight)?),
        }
        Ok(())
    }

    /// A fill can be repeated, and a full disk or a locked password file may pass.
    async fn retry_offer(&mut self, error: Error, sight: &Sight, lock: Lock) -> Result<(), Error> {
        let may_pass = matches!(error, Error::File(_) | Error::Program { .. });
        let retries = may_pass && sight.seen.is_durable && self.attempt.role == Role::Run;
        if !retries || self.time_left(&self.settings(sight)?).is_zero() {
            return Err(error);
        }
        if !std::mem::replace(&mut self.has_told_of_retry, true)
            || sight.problem != Some(error.problem())
        {
            tracing::warn!(hint = error.hint(), "waiting: {error}");
            self.agent.show(&error.problem());
        }
        drop(lock);
        sleep(RETRY_PAUSE[0]).await;
        Ok(())
    }

    fn settings(&self, sight: &Sight) -> Result<Settings, Error> {
        match &self.given {
            Some(given) => self.agent.settings(&given.node),
            None => sight.settings(self.agent),
        }
    }

    fn time_left(&self, settings: &Settings) -> Duration {
        match self.attempt.role {
            Role::Boot => settings.boot_deadline.unwrap_or(NodeOptions::BOOT_DEADLINE),
            Role::Run => settings
                .deadline
                .unwrap_or(NodeOptions::DEADLINE)
                .saturating_sub(self.began.elapsed()),
            Role::Watch => settings.deadline.unwrap_or(NodeOptions::DEADLINE),
        }
    }

    async fn wait(&mut self, sight: &Sight) -> Result<(), Error> {
        // The stages that it has itself restarted get as long as they would in a boot.
        if self.attempt.role == Role::Run && !self.attempt.restarted {
            if self.time_left(&self.settings(sight)?).is_zero() {
                return Err(sight.guest.unfinished());
            } else if !std::mem::replace(&mut self.has_told_of_wait, true) {
                tracing::info!("waiting for {} to finish", sight.guest.name());
                if sight.seen.is_durable {
                    self.agent.show(&Error::FirstBoot.problem());
                }
            }
        }
        self.pause().await;
        Ok(())
    }

    async fn pause(&self) {
        sleep(match self.attempt.role {
            Role::Watch => (self.began.elapsed() / 30).clamp(WATCH_POLL[0], WATCH_POLL[1]),
            _ => POLL,
        })
        .await
    }

    async fn fetch(&mut self, mut sight: Sight, lock: Lock) -> Result<(), Error> {
        let own = sight.ticket.as_ref().ok().and_then(Option::as_ref);
        let ticket =
            self.given.as_ref().or(own).expect("the plan fetches only with a ticket").clone();
        let (agent, guest) = (self.agent.clone(), sight.guest.clone());
        guest.check(&ticket)?;
        let settings = agent.settings(&ticket.node)?;
        let network = agent.network(&settings, guest.store())?;
        let fetcher = Fetcher::new(&network, &ticket)?;
        let budget = agent.watched(self.time_left(&settings));
        guest.cloud_init().map_or(Ok(()), |guest| guest.before_fetch())?;

        // The slow writes happen while the requests are under way. Then the lock is free, so a
        // person need not wait for the unit.
        let chores = tokio::task::spawn_blocking(move || {
            let _lock = lock;
            agent.start_watcher();
            sight.save()?;
            match sight.state.boots.is_empty().then(|| agent.host.trusted_roots()).flatten() {
                Some(roots) => sight.guest.store().keep_roots(&roots),
                None => Ok(()),
            }
        });
        let overtaken = async {
            loop {
                sleep(POLL).await;
                if guest.is_served() {
                    break;
                }
            }
        };
        let fetched = tokio::select! {
            fetched = fetcher.fetch_within(&budget) => Some(fetched),
            () = overtaken => None,
        };
        chores.await.expect("the chores do not panic")?;
        self.attempt.fetch = match &fetched {
            None => Fetch::NotTried,
            Some(Ok(_)) => Fetch::Succeeded,
            Some(Err(error)) if error.is_gone() => Fetch::Gone,
            Some(Err(_)) => Fetch::Failed,
        };
        self.fetched = fetched.map(|outcome| (ticket, outcome));
        Ok(())
    }

    fn error(&mut self, stop: Stop, sight: Sight) -> Result<Error, Error> {
        Ok(match (stop, self.fetched.take()) {
            (Stop::Fetch, Some((_, Err(error)))) => error.into(),
            (Stop::NoTicket, _) => {
                sight.ticket.err().unwrap_or(Error::NotTaken("its stub is gone".into()))
            }
            (Stop::NoGuest, _) => Error::NoCloudInit,
            (Stop::Unfinished, _) => sight.guest.unfinished(),
            (Stop::AlreadyApplied, _) => Error::AlreadyApplied,
            (Stop::NotTaken | Stop::Fetch, _) => {
                let Some(guest) = sight.guest.cloud_init() else { return Ok(Error::NoReboot) };
                guest.withdraw(&*self.agent.host, &sight.state)?;
                let unknown = || Error::NotTaken("see /var/log/cloud-init.log".into());
                sight.seen.evidence.refusal.clone().map_or_else(unknown, Error::of_refusal)
            }
        })
    }

    /// Records a failure as far as the machine lets it, and leaves the rest to the watcher.
    async fn conclude(&self, outcome: Result<(), Error>) -> Result<(), Error> {
        // These two are about the command, and the machine shows its own state.
        let error = outcome.as_ref().err();
        let error = error.filter(|e| !matches!(e, Error::AlreadyApplied | Error::Unfinished));
        let recorded = async {
            let _lock = Store::lock(&self.agent.root).await?;
            if let Some(error) = error {
                leave_cause(&self.agent.root, &error.to_string())?;
                self.agent.show(&error.problem());
            }
            let mut sight = self.agent.look(Depth::Files)?;
            let has_work = match self.attempt.role {
                Role::Boot => sight.state.removal != Removal::Settled,
                Role::Run => plan::has_leftovers(&sight.state, &sight.seen),
                Role::Watch => false,
            };
            if sight.state.retired && has_work {
                self.agent.start_watcher();
            }
            let problem = error.map(Error::problem).filter(|_| !sight.needs_migration);
            if let Some(problem) =
                problem.filter(|new| sight.state.last_error.as_ref() != Some(new))
            {
                sight.state.record(format!("failed: {}", problem.failure.message));
                sight.state.last_error = Some(problem);
                sight.save()?;
            }
            Ok::<_, Error>(())
        };
        recorded
            .await
            .unwrap_or_else(|second| tracing::debug!("cannot record the outcome: {second}"));
        outcome
    }
}

impl Agent {
    /// Without it, a reboot counts as an unclean end, which only keeps the secrets.
    fn start_watcher(&self) {
        if let Err(error) = self.host.start_watcher() {
            tracing::warn!("cannot start the watcher: {error}");
        }
    }
}
