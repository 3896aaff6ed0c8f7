//! The one retry table.

use std::time::Duration;

use super::fault::{Fault, Kind};

/// Which program is at work: it decides what settings there are, and what is worth a wait.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Side {
    /// `bootseal-agent`.
    Node,
    /// `bootseal` and the controller.
    Operator,
}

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
    /// The first write to a vault that was just made, whose name may not resolve yet.
    #[cfg(feature = "publish")]
    FirstWrite,
    /// A POST to Resource Manager, which changes nothing.
    #[cfg(feature = "publish")]
    Action,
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
        #[cfg(feature = "publish")]
        Dns if call == Call::FirstWrite => Patience::ToDeadline,
        Dns => seconds(3),
        // A role that is new reaches the vault's servers one by one. One that has allowed the
        // read, and still lacks the right to delete after that, is meant so.
        NoRole if call.removes() && side == Side::Node => seconds(10),
        NoRole | NoAccessPolicy if call.removes() => Patience::None,
        NoRole => Patience::ToDeadline,
        NoAccessPolicy | Firewall | PrivateOnly if side == Side::Node => Patience::ToDeadline,

        NotFound if call == Call::Read && side == Side::Node => seconds(30),
        NotFound if call == Call::Read => seconds(2),
        // A deleted secret takes a moment to show. A machine cannot tell how long ago it deleted
        // one: the answer may have been lost, or a shutdown have come between.
        NotFound if call == Call::Purge || purging && side == Side::Node => seconds(10),
        BeingDeleted if purging => Patience::ToDeadline,
        Conflict => seconds(30),

        Clock | IdentityNotFound | NoAccessPolicy | Firewall | PrivateOnly | NotFound
        | BeingDeleted | Untrusted | Misdirected | Login | WrongTenant | Disabled | Forbidden
        | SoftDeleted | Exists | NotSupported | Unregistered | Rejected => Patience::None,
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
