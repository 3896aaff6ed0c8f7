//! All that the agent remembers of one instance and its seal.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use crate::envelope::{Claim, Generation, Key, Name, Pin};
use crate::format::report::Cause;
use crate::text::words;
use crate::ticket::{Identity, NodeOptions, VaultUrl};
use crate::{Failure, Ticket};

const MAX_EVENTS: usize = 50;

/// `state.json`, without its version.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct State {
    pub seal: Option<Seal>,
    /// The machine does without its payload from here on.
    pub retired: bool,
    /// Each boot in which the guest took the payload, and whether its writes reached the disk.
    pub boots: BTreeMap<String, End>,
    /// It has got as far as its own scripts.
    pub reached_scripts: bool,
    /// What the payload asks for, and has not been seen to happen.
    pub unmet: BTreeSet<Task>,
    /// Signs that it was not applied whole. Any of them keeps the secrets.
    pub doubts: Vec<Doubt>,
    /// Made by a boot without the payload, which does not ask for them.
    pub unwanted_accounts: BTreeSet<String>,
    /// The file that gets its scripts' output, if the journal alone does not.
    pub output: Option<String>,
    /// The stub was given as Azure user data.
    pub exposed: bool,
    /// Scripts that were written to the disk, since a unit, crontab or rc.local names them.
    pub scripts_on_disk: BTreeSet<String>,
    /// Only for a control plane whose CA keys stay in Key Vault.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub certificates: Option<Certificates>,
    pub secrets: Secrets,
    pub removal: Removal,
    pub last_error: Option<Problem>,
    pub timeline: Vec<Event>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Seal {
    pub name: Name,
    pub generation: Option<Generation>,
    /// Kept here since the payload may remove the stub. Absent in a migrated state.
    pub place: Option<Place>,
}

/// A ticket without its key, which is enough to delete.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Place {
    vault: VaultUrl,
    identities: Vec<Identity>,
    pin: Option<Pin>,
    node: NodeOptions,
}

impl Seal {
    pub fn of(ticket: &Ticket) -> Self {
        let Ticket { vault, identities, claim, node, .. } = ticket.clone();
        Self {
            name: claim.name,
            generation: claim.pin.map(|pin| pin.generation),
            place: Some(Place { vault, identities, pin: claim.pin, node }),
        }
    }

    /// A ticket that finds the secrets, and cannot open them.
    pub fn keyless_ticket(&self) -> Option<Ticket> {
        let Place { vault, identities, pin, node } = self.place.clone()?;
        let claim = Claim { name: self.name.clone(), key: Key::random(), pin };
        Some(Ticket { node, ..Ticket::new(vault, identities, claim) })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum End {
    /// On any later boot this means a power cut or a crash.
    Open,
    Synced,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Task {
    Module(String),
    Script(String),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Doubt {
    pub cause: Cause,
    pub message: String,
}

impl Doubt {
    pub fn new(cause: Cause, message: impl Into<String>) -> Self {
        Self { cause, message: message.into() }
    }
}

words! {
    /// How far a control plane is with the certificates of its second envelope.
    pub enum Certificates {
        /// They have not come, or were refused.
        Awaited = "awaited",
        /// They are checked, and where kubeadm reads them.
        Written = "written",
        /// A reboot or a failure ended the wait, and cloud-init does not run `runcmd` again.
        Missed = "missed",
    }
}

/// What has become of the secrets in the vault.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "state", rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Secrets {
    /// They are still needed, or still to be deleted.
    #[default]
    Pending,
    /// They are left in the vault on purpose, or the machine may not delete them.
    Kept {
        /// Why.
        reason: String,
    },
    /// They are deleted.
    Deleted {
        /// Why they may still be recovered, unless they are known to be purged.
        not_purged: Option<String>,
    },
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

/// Whether a retired machine has anything left to do in the vault.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Removal {
    /// It has not been tried, or failed for a cause that may pass.
    #[default]
    Due,
    /// The vault refused in this boot. A role may have changed by the next.
    RefusedIn(String),
    Settled,
}

/// Something that is wrong.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Problem {
    /// Its kind.
    pub cause: Cause,
    /// Its words, remedy and exit code.
    #[serde(flatten)]
    pub failure: Failure,
}

/// One line of the timeline.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Event {
    /// When, in RFC 3339.
    pub at: String,
    /// What happened.
    pub what: String,
}

impl State {
    pub fn name(&self) -> Option<&Name> {
        self.seal.as_ref().map(|seal| &seal.name)
    }

    pub fn record(&mut self, what: impl Into<String>) {
        let at = humantime::format_rfc3339_seconds(SystemTime::now()).to_string();
        self.timeline.push(Event { at, what: what.into() });
        self.timeline.drain(..self.timeline.len().saturating_sub(MAX_EVENTS));
    }

    pub fn doubt(&mut self, doubt: Doubt) {
        if !self.doubts.contains(&doubt) && self.doubts.len() < MAX_EVENTS {
            self.record(&doubt.message);
            self.doubts.push(doubt);
        }
    }
}
