//! Between the agent and the guest: what it is given, and what it is seen to do.

pub mod cloud_init;
mod guest;
pub mod ignition;

use std::collections::BTreeSet;
use std::time::Duration;

use serde::{Deserialize, Serialize};

pub use self::guest::{Guest, leave_cause};
use super::store::{Doubt, Task};
use crate::envelope::Generation;
use crate::{Payload, Ticket};

/// What the guest gets in place of its stub.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Given {
    Payload,
    Residue,
    /// It boots as far as a login, and ends in error.
    Nothing,
}

/// Where the guest stands in this boot.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Activity {
    /// It is disabled, or found no datasource.
    Absent,
    /// A stage is running, or still to run.
    #[default]
    Busy,
    Idle,
}

/// What the guest has done in this boot.
#[derive(Clone, Debug, Default)]
pub struct Evidence {
    /// What it got when it last read its user data.
    pub given: Option<Given>,
    /// Why it got nothing, though the payload may have been there.
    pub refusal: Option<Doubt>,
    /// The generation that was fetched for it.
    pub generation: Option<Generation>,
    /// Its last stage has run to the end with the payload.
    pub finished: bool,
    pub expected: BTreeSet<Task>,
    pub met: BTreeSet<Task>,
    pub doubts: Vec<Doubt>,
    pub unwanted_accounts: BTreeSet<String>,
    pub output: Option<String>,
    pub exposed: bool,
    /// What has started and not ended, in words.
    pub running: Option<String>,
    /// The payload itself may end the boot from what is running.
    pub may_shut_down: bool,
    pub reached_scripts: bool,
    /// The uptime at which it last did anything.
    pub last_sign: Duration,
}

/// A payload that has been fetched.
pub struct Offer<'a> {
    pub ticket: &'a Ticket,
    /// The ticket is not the machine's own.
    pub is_replacement: bool,
    pub payload: &'a Payload,
    pub generation: Generation,
    pub boot: &'a str,
    /// The boot is waiting for it, and has not gone on without it.
    pub is_awaited: bool,
}
