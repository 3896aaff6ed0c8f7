//! Where this machine stands.

use std::fmt;

use serde::Serialize;

use super::state::{Event, Failure, Secrets, State};
use super::{Error, is_retired, memory, paths, source, system};
use crate::envelope::Name;
use crate::text::{printable, words};

words! {
    /// How far a machine has come.
    pub enum Phase {
        /// It has no ticket.
        Unsealed = "unsealed",
        /// The payload is being fetched.
        Pending = "pending",
        /// cloud-init went on without the payload.
        Failed = "failed",
        /// cloud-init has the payload.
        Applied = "applied",
        /// The payload is wiped, and the machine boots on its residue.
        Retired = "retired",
    }
}

/// State, timeline, last error and what happens next. It holds no secret.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Status {
    /// How far the machine has come.
    pub state: Phase,
    /// The seal's name, as `bootseal revoke` takes it.
    pub name: Option<Name>,
    /// What has become of the secrets.
    pub secrets: Option<Secrets>,
    /// What the agent is waiting for, or else failed on.
    pub last_error: Option<Failure>,
    /// What happens next, in words.
    pub next: String,
    /// Oldest first.
    pub timeline: Vec<Event>,
}

impl Status {
    /// Reads this machine's status. It changes nothing, and sends nothing.
    pub fn read() -> Result<Self, Error> {
        let State { name, secrets, last_error, timeline, .. } = State::load()?;
        let ticket = source::current();
        let waiting = paths::read_if_there(&paths::memory("waiting"))?;
        let last_error = (waiting.and_then(|json| serde_json::from_slice(&json).ok()))
            .or(last_error)
            .or(ticket.as_ref().err().map(|error| Failure::of(error)));
        // The guard writes this file, also when there was no agent to record a failure.
        let guard_ran = paths::state("accounts").exists() && !memory::holds_payload();

        let state = if is_retired() {
            Phase::Retired
        } else if paths::memory("taken").exists() {
            Phase::Applied
        } else if matches!(ticket, Ok(None)) {
            Phase::Unsealed
        } else if paths::memory("cause").exists() || guard_ran || ticket.is_err() {
            Phase::Failed
        } else {
            Phase::Pending
        };
        let next = match state {
            Phase::Unsealed => "nothing",
            Phase::Retired if secrets == Secrets::Pending => {
                "the unit deletes the secrets, now or on the next boot"
            }
            Phase::Retired if matches!(secrets, Secrets::Kept { .. }) => {
                "nothing; `bootseal revoke` deletes the secrets once no machine needs them"
            }
            Phase::Retired => "nothing",
            Phase::Applied => {
                "when cloud-init has finished, the unit wipes the payload and deletes the secrets"
            }
            _ if system::unit_is_running() => {
                "the agent keeps trying; `bootseal-agent run` tries at once"
            }
            _ => {
                "nothing until `bootseal-agent run` or a reboot; `bootseal-agent doctor` finds the cause"
            }
        };
        Ok(Self {
            state,
            name: name.or(ticket.ok().flatten().map(|ticket| ticket.claim.name)),
            secrets: (state != Phase::Unsealed).then_some(secrets),
            last_error,
            next: next.into(),
            timeline,
        })
    }
}

impl fmt::Display for Secrets {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Pending => write!(f, "not deleted yet"),
            Self::Kept { reason } => write!(f, "kept: {reason}"),
            Self::Deleted { not_purged: None } => write!(f, "deleted and purged"),
            Self::Deleted { not_purged: Some(why) } => write!(f, "deleted, but not purged: {why}"),
        }
    }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let lines = [
            ("state", Some(self.state.to_string())),
            ("seal", self.name.as_ref().map(Name::to_string)),
            ("secrets", self.secrets.as_ref().map(Secrets::to_string)),
            ("error", self.last_error.as_ref().map(|error| error.message.clone())),
            ("hint", self.last_error.as_ref().and_then(|error| error.hint.clone())),
            ("next", Some(self.next.clone())),
        ];
        for (label, value) in lines {
            value.map_or(Ok(()), |value| writeln!(f, "{label:<8} {}", printable(&value)))?;
        }
        self.timeline
            .iter()
            .try_for_each(|event| writeln!(f, "  {}  {}", event.at, printable(&event.what)))
    }
}
