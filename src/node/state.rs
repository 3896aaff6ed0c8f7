//! What the agent remembers across boots, and the lock under which it changes.

use std::fs::{File, TryLockError};
use std::path::Path;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use super::{Error, paths};
pub use crate::Failure;
use crate::envelope::Name;
use crate::files::{self, failed};

const VERSION: u32 = 1;
const MAX_EVENTS: usize = 50;

/// `state.json`. The phase is not here: the glue reads it too, from files that are there or not.
#[derive(Serialize, Deserialize)]
pub struct State {
    version: u32,
    pub name: Option<Name>,
    pub secrets: Secrets,
    pub last_error: Option<Failure>,
    pub timeline: Vec<Event>,
}

/// What has become of the secrets in the vault.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "state", rename_all = "kebab-case")]
pub enum Secrets {
    /// They are still needed, or still to be deleted.
    Pending,
    /// They are left in the vault on purpose, or the machine may not delete them.
    Kept {
        /// Why.
        reason: String,
    },
    /// They are deleted.
    Deleted {
        /// Why they can still be recovered, if they can.
        not_purged: Option<String>,
    },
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
    pub fn load() -> Result<Self, Error> {
        Self::load_from(&paths::state(""))
    }

    pub fn load_from(folder: &Path) -> Result<Self, Error> {
        let Some(bytes) = paths::read_if_there(&folder.join("state.json"))? else {
            let secrets = Secrets::Pending;
            return Ok(Self {
                version: VERSION,
                name: None,
                secrets,
                last_error: None,
                timeline: Vec::new(),
            });
        };
        Self::parse(&bytes)
    }

    fn parse(bytes: &[u8]) -> Result<Self, Error> {
        let state = serde_json::from_slice::<Self>(bytes).ok();
        state.filter(|state| state.version == VERSION).ok_or(Error::State)
    }
}

/// The right to change the machine. The kernel drops it with the process.
pub struct Lock {
    _file: File,
}

impl Lock {
    pub async fn take() -> Result<Self, Error> {
        paths::make_folder(Path::new(paths::MEMORY))?;
        let path = paths::memory("lock");
        let file = File::create(&path).map_err(failed("open", &path))?;
        for attempt in 0_u64.. {
            match file.try_lock() {
                Ok(()) => break,
                Err(TryLockError::WouldBlock) if attempt == 20 => {
                    tracing::info!("waiting for another agent")
                }
                Err(TryLockError::WouldBlock) => {}
                Err(error) => return Err(failed("lock", &path)(error).into()),
            }
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
        paths::make_folder(&paths::state(""))?;
        Ok(Self { _file: file })
    }

    /// Adds an event to the timeline, together with a change of the state.
    pub fn record(&self, what: &str, change: impl FnOnce(&mut State)) -> Result<(), Error> {
        let mut state = State::load()?;
        change(&mut state);
        let at = humantime::format_rfc3339_seconds(SystemTime::now()).to_string();
        state.timeline.push(Event { at, what: what.into() });
        state.timeline.drain(..state.timeline.len().saturating_sub(MAX_EVENTS));
        let json = serde_json::to_vec_pretty(&state).expect("the state is valid JSON");
        Ok(files::write(&paths::state("state.json"), json)?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const STORED: &str = include_str!("../../tests/vectors/state-1.json");

    #[test]
    fn a_state_file_of_version_1_opens_whole() {
        let state = State::parse(STORED.as_bytes()).unwrap();
        assert_eq!(serde_json::json!(state), STORED.parse::<serde_json::Value>().unwrap());
    }

    #[test]
    fn a_later_version_is_refused() {
        let later = STORED.replace("\"version\": 1", "\"version\": 2");
        assert!(matches!(State::parse(later.as_bytes()), Err(Error::State)));
    }
}
