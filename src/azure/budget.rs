//! The deadline that the retry table runs under.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::time::Instant;

use super::error::{Details, Error, Target};
use crate::Explain;
use crate::net::fault::{Fault, Kind};
use crate::net::retry::{Call, Patience, Side, attempt_timeout, patience, pause};

/// Hears what a command is waiting for.
pub type Listener = Arc<dyn Fn(&Error) + Send + Sync>;

/// One deadline, shared by all the requests of a command.
#[derive(Clone)]
pub struct Budget {
    side: Side,
    length: Duration,
    /// `None` gives each request the whole length.
    start: Option<Instant>,
    /// Whether the deadline cuts a slow login short too.
    bounds_login: bool,
    listener: Option<Listener>,
    last_notice: Arc<Mutex<Option<(Kind, Instant)>>>,
}

impl Budget {
    pub fn new(side: Side, length: Duration) -> Self {
        Self {
            side,
            length,
            start: Some(Instant::now()),
            bounds_login: true,
            listener: None,
            last_notice: Arc::default(),
        }
    }

    /// For work whose length depends on the vault's size.
    #[cfg(feature = "publish")]
    pub fn per_request(self) -> Self {
        Self { start: None, ..self }
    }

    /// For a deadline that is shorter than the Azure CLI may take.
    #[cfg(feature = "publish")]
    pub fn besides_login(self) -> Self {
        Self { bounds_login: false, ..self }
    }

    #[cfg(any(feature = "node", feature = "publish"))]
    pub fn telling(self, listener: Listener) -> Self {
        Self { listener: Some(listener), ..self }
    }

    pub fn side(&self) -> Side {
        self.side
    }

    pub fn tries(&self, call: Call, target: Target) -> Tries<'_> {
        let began = Instant::now();
        let end = self.start.unwrap_or(began) + self.length;
        Tries { budget: self, call, target, began, end, failures: 0, streak: None }
    }

    /// Parallel requests fail alike, so a cause is repeated only twice a minute.
    fn announce(&self, error: &Error) {
        let mut last = self.last_notice.lock().unwrap_or_else(|poisoned| poisoned.into_inner());
        if last.is_some_and(|(kind, at)| kind == error.kind() && at.elapsed().as_secs() < 30) {
            return;
        }
        let is_new =
            last.replace((error.kind(), Instant::now())).is_none_or(|l| l.0 != error.kind());
        if error.kind() == Kind::BeingDeleted {
            return tracing::debug!("waiting for the vault to finish a deletion");
        }
        let hint = error.hint().filter(|_| is_new);
        tracing::warn!(cause = ?error.kind(), hint, "waiting: {error}");
        if let Some(listener) = &self.listener {
            listener(error);
        }
    }
}

/// The attempts at one request. There is always a first one, even after the deadline.
pub struct Tries<'a> {
    budget: &'a Budget,
    call: Call,
    target: Target,
    began: Instant,
    end: Instant,
    failures: u32,
    /// The present kind of fault, and when it began.
    streak: Option<(Kind, Instant)>,
}

impl Tries<'_> {
    /// How long the next attempt may take.
    pub fn timeout(&self) -> Duration {
        self.within_deadline(attempt_timeout(self.failures))
    }

    /// `wanted`, cut to the deadline but never to less than a first attempt gets.
    pub fn within_deadline(&self, wanted: Duration) -> Duration {
        wanted.min(self.end.saturating_duration_since(Instant::now())).max(attempt_timeout(0))
    }

    pub fn for_login(&self, wanted: Duration) -> Duration {
        if self.budget.bounds_login { self.within_deadline(wanted) } else { wanted }
    }

    /// Forgets the failures so far, which were about something that has since been replaced.
    pub fn start_over(&mut self) {
        (self.failures, self.streak) = (0, None);
    }

    pub fn is_retried(&self, fault: &Fault) -> bool {
        patience(self.budget.side, self.call, fault.kind) != Patience::None
    }

    /// Sleeps until the next attempt is due, or gives up.
    pub async fn after(&mut self, fault: Fault) -> Result<(), Error> {
        let now = Instant::now();
        self.failures += 1;
        let since = self.streak.filter(|(kind, _)| *kind == fault.kind).map_or(now, |s| s.1);
        self.streak = Some((fault.kind, since));

        let patience = patience(self.budget.side, self.call, fault.kind);
        let end = match patience {
            Patience::None => now,
            Patience::For(length) => self.end.min(since + length),
            Patience::ToDeadline => self.end,
        };
        let jitter = f64::from(u8::from_ne_bytes(crate::envelope::random())) / 255.0;
        let wake = end.min(now + pause(&fault, self.failures, jitter));
        let error = Error(Box::new(Details {
            fault,
            target: self.target.clone(),
            side: self.budget.side,
            waited: now - self.began,
            may_pass: patience == Patience::ToDeadline,
        }));
        if now >= end {
            return Err(error);
        }
        self.budget.announce(&error);
        tokio::time::sleep_until(wake).await;
        Ok(())
    }
}
