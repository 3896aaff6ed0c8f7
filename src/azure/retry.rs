//! The one retry table, and the deadline that it runs under.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::time::Instant;

use super::error::{Details, Error, Target};
use super::fault::{Fault, Kind};
use crate::Explain;
use crate::settings::Side;

/// What a request is for, which decides what its failures mean.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Call {
    /// Something that should be there. A vault promises no read after write.
    Read,
    /// Something that may be absent.
    Probe,
    #[cfg(feature = "publish")]
    List,
    #[cfg(feature = "publish")]
    Write,
    Delete,
    /// Something that was deleted a moment ago.
    Purge,
    /// Something that may have been deleted, or purged, long ago.
    PurgeIfThere,
}

impl Call {
    pub fn removes(self) -> bool {
        matches!(self, Self::Delete | Self::Purge | Self::PurgeIfThere)
    }
}

/// For how long a fault is worth waiting out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Patience {
    None,
    For(Duration),
    ToDeadline,
}

/// The table. `docs/troubleshooting.md` shows it to users.
pub fn patience(side: Side, call: Call, kind: Kind) -> Patience {
    use Kind::*;
    let purging = matches!(call, Call::Purge | Call::PurgeIfThere);
    let seconds = |n| Patience::For(Duration::from_secs(n));
    match kind {
        Connection | Proxy | Timeout | Garbled | TokenRefused | Settling | Throttled
        | Unavailable => Patience::ToDeadline,

        // Nobody watches a machine, so it waits for what someone else can mend. An operator
        // is there to read the message, and has most likely made a typo.
        Dns | Clock | IdentityNotFound if side == Side::Node => Patience::ToDeadline,
        Dns => seconds(3),
        // The role that allowed the read is in place; one without the right to delete is meant so.
        NoRole | NoAccessPolicy if call.removes() => Patience::None,
        NoRole => Patience::ToDeadline,
        NoAccessPolicy | Firewall | PrivateOnly if side == Side::Node => Patience::ToDeadline,

        NotFound if call == Call::Read && side == Side::Node => seconds(30),
        NotFound if call == Call::Read => seconds(2),
        NotFound if call == Call::Purge => seconds(10),
        BeingDeleted if purging => Patience::ToDeadline,
        Conflict => seconds(30),

        Clock | IdentityNotFound | NoAccessPolicy | Firewall | PrivateOnly | NotFound
        | BeingDeleted | Untrusted | Misdirected | Login | WrongTenant | Disabled | Forbidden
        | SoftDeleted | Exists | NotSupported | Rejected => Patience::None,
    }
}

/// The pause after `failures` failures in a row. `jitter` is between 0 and 1.
pub fn pause(fault: &Fault, failures: u32, jitter: f64) -> Duration {
    // Azure asks for at least a second after these. The cap keeps a healed machine prompt.
    let (first, cap) = match fault.kind {
        Kind::Throttled => (1.0, 16.0),
        Kind::Unavailable | Kind::BeingDeleted => (1.0, 8.0),
        _ => (0.25, 8.0),
    };
    let backoff = f64::min(first * 2_f64.powi(failures.min(16) as i32 - 1), cap);
    let asked = fault.retry_after.unwrap_or_default().min(Duration::from_secs(120));
    Duration::from_secs_f64(backoff).max(asked).mul_f64(1.0 + jitter / 2.0)
}

/// A request that stalls mostly succeeds when sent again, but a slow link needs longer.
pub fn attempt_timeout(failures: u32) -> Duration {
    Duration::from_secs(5 * u64::from(failures.min(5) + 1))
}

/// Hears what a command is waiting for.
pub type Listener = Arc<dyn Fn(&Error) + Send + Sync>;

/// One deadline, shared by all the requests of a command.
#[derive(Clone)]
pub struct Budget {
    side: Side,
    length: Duration,
    /// `None` gives each request the whole length.
    start: Option<Instant>,
    listener: Option<Listener>,
    last_notice: Arc<Mutex<Option<(Kind, Instant)>>>,
}

impl Budget {
    pub fn new(side: Side, length: Duration) -> Self {
        Self {
            side,
            length,
            start: Some(Instant::now()),
            listener: None,
            last_notice: Arc::default(),
        }
    }

    /// For work whose length depends on the vault's size.
    #[cfg(feature = "publish")]
    pub fn per_request(self) -> Self {
        Self { start: None, ..self }
    }

    #[cfg(feature = "node")]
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

    /// Forgets the failures so far, which were about something that has since been replaced.
    pub fn start_over(&mut self) {
        (self.failures, self.streak) = (0, None);
    }

    pub fn can_heal(&self, fault: &Fault) -> bool {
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
            can_heal: patience == Patience::ToDeadline,
        }));
        if now >= end {
            return Err(error);
        }
        self.budget.announce(&error);
        tokio::time::sleep_until(wake).await;
        Ok(())
    }
}

#[cfg(all(test, feature = "publish"))]
mod tests;
