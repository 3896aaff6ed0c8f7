//! Between the agent and the guest: what it is given, and what it is seen to do.

pub mod cloud_init;

use std::collections::BTreeSet;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::store::{Doubt, Task};
use crate::envelope::Generation;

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
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Activity {
    /// It is disabled, or found no datasource.
    Absent,
    /// A stage is running, or still to run.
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
