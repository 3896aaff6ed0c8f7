//! Where the state is kept, and the lock under which it changes.
//!
//! It is in `/etc`, because a payload may move, hide or remove anything under `/var`. Each
//! instance has a folder of its own, so a captured image starts clean.

mod state;

use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};

pub use state::{Certificates, Doubt, End, Event, Problem, Removal, Seal, Secrets, State, Task};

use super::Error;
use super::disk::{self, Root};
use crate::envelope::Name;
use crate::files::{self, failed};
use crate::ticket::Roots;

pub const CONFIG: &str = "/etc/bootseal";
pub const FOLDER: &str = "/etc/bootseal/state";
const VERSION: u32 = 2;

#[derive(Serialize, Deserialize)]
struct Stored<S> {
    version: u32,
    #[serde(flatten)]
    state: S,
}

/// The folder of one instance.
#[derive(Clone)]
pub struct Store {
    root: Root,
    pub instance: String,
}

/// The right to change the machine. The kernel drops it with the process.
pub struct Lock {
    _file: File,
}

impl Store {
    /// `instance` is unknown on a boot without the guest, and is then the last one that booted.
    pub fn open(root: &Root, instance: Option<String>) -> Result<Self, Error> {
        let last = || disk::text(&root.at(FOLDER).join("last-instance"));
        Ok(Self { root: root.clone(), instance: instance.map_or_else(last, Ok)? })
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.root.at(FOLDER).join(&self.instance).join(name)
    }

    pub fn make_folder(&self) -> Result<(), Error> {
        let config = self.root.at(CONFIG);
        fs::create_dir_all(&config).map_err(failed("create", &config))?;
        disk::make_folder(&self.root.at(FOLDER))?;
        Ok(disk::make_folder(&self.path(""))?)
    }

    pub fn load(&self) -> Result<Option<State>, Error> {
        load(&self.path(""))
    }

    /// It lasts through a power cut once this returns.
    pub fn save(&self, state: &State) -> Result<(), Error> {
        let stored = Stored { version: VERSION, state };
        let json = serde_json::to_vec_pretty(&stored).expect("the state is valid JSON");
        self.make_folder()?;
        disk::refresh(&self.root.at(FOLDER).join("last-instance"), &self.instance)?;
        Ok(files::write(&self.path("state.json"), json)?)
    }

    /// The system's trust roots as they were before the payload.
    pub fn roots(&self) -> Result<Option<Roots>, Error> {
        Ok(disk::json(&self.path("roots.json"))?)
    }

    pub fn keep_roots(&self, roots: &Roots) -> Result<(), Error> {
        self.make_folder()?;
        Ok(files::write(&self.path("roots.json"), serde_json::json!(roots).to_string())?)
    }

    pub fn forget_roots(&self) -> Result<(), Error> {
        Ok(disk::remove(&self.path("roots.json"))?)
    }

    /// Makes the state that of an earlier life of this instance, and leaves it with none.
    pub fn set_aside(&self) -> Result<(), Error> {
        let earlier = self.root.at(FOLDER).join(format!("{}.earlier", self.instance));
        disk::remove(&earlier)?;
        Ok(fs::rename(self.path(""), &earlier).map_err(failed("rename to", &earlier))?)
    }

    /// The folder of another instance, or of an earlier life, that retired from this seal.
    pub fn predecessor(&self, name: &Name) -> Result<Option<PathBuf>, Error> {
        let all = self.root.at(FOLDER);
        let others = disk::names(&all)?.into_iter().filter(|other| *other != self.instance);
        Ok(others.map(|other| all.join(other)).find(|folder| {
            load(folder).is_ok_and(|s| s.is_some_and(|s| s.retired && s.name() == Some(name)))
        }))
    }

    pub async fn lock(root: &Root) -> Result<Lock, Error> {
        disk::make_folder(&root.memory(""))?;
        let path = root.memory("lock");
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
        Ok(Lock { _file: file })
    }
}

fn load(folder: &Path) -> Result<Option<State>, Error> {
    let Some(json) = disk::read(&folder.join("state.json"))? else { return Ok(None) };
    match serde_json::from_slice(&json) {
        Ok(Stored { version: VERSION, state }) => Ok(Some(state)),
        _ => Err(Error::State),
    }
}
