//! The machine's files, under a root that tests can move.

use std::fs::{self, DirBuilder};
use std::io::ErrorKind;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;

use crate::files::{Error, failed};

/// `/` on a real machine.
#[derive(Clone)]
pub struct Root(pub PathBuf);

impl Root {
    /// Where the machine's absolute `path` is.
    pub fn at(&self, path: &str) -> PathBuf {
        self.0.join(path.trim_start_matches('/'))
    }

    /// The machine's own name for a path under the root.
    pub fn shown(&self, path: &Path) -> String {
        Path::new("/").join(path.strip_prefix(&self.0).unwrap_or(path)).display().to_string()
    }

    /// A file of the agent's that lasts for this boot.
    pub fn memory(&self, name: &str) -> PathBuf {
        self.at("/run/bootseal").join(name)
    }
}

/// Makes a folder for root alone, unless it exists. Its parent must.
pub fn make_folder(path: &Path) -> Result<(), Error> {
    match DirBuilder::new().mode(0o700).create(path) {
        Err(error) if error.kind() != ErrorKind::AlreadyExists => {
            Err(failed("create", path)(error))
        }
        _ => Ok(()),
    }
}

pub fn read(path: &Path) -> Result<Option<Vec<u8>>, Error> {
    match fs::read(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        outcome => outcome.map(Some).map_err(failed("read", path)),
    }
}

/// A file's text without white space round it; empty if it is not there.
pub fn text(path: &Path) -> Result<String, Error> {
    Ok(String::from_utf8_lossy(&read(path)?.unwrap_or_default()).trim().into())
}

/// `None` also for a file that a power cut has left empty or cut short.
pub fn json<T: DeserializeOwned>(path: &Path) -> Result<Option<T>, Error> {
    Ok(read(path)?.and_then(|json| serde_json::from_slice(&json).ok()))
}

/// Writes a file that is checked and mended on each boot, and so need not wait for the disk.
pub fn refresh(path: &Path, content: &str) -> Result<(), Error> {
    if read(path)?.is_some_and(|old| old == content.as_bytes()) {
        return Ok(());
    }
    fs::write(path, content).map_err(failed("write", path))
}

pub fn remove(path: &Path) -> Result<(), Error> {
    let is_folder = path.symlink_metadata().is_ok_and(|found| found.is_dir());
    match if is_folder { fs::remove_dir_all(path) } else { fs::remove_file(path) } {
        Err(error) if error.kind() != ErrorKind::NotFound => Err(failed("remove", path)(error)),
        _ => Ok(()),
    }
}

/// The names in a folder, in order; none if it does not exist.
pub fn names(folder: &Path) -> Result<Vec<String>, Error> {
    let listed: Result<Vec<String>, _> = match fs::read_dir(folder) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(Vec::new()),
        entries => entries.and_then(|entries| {
            entries.map(|entry| Ok(entry?.file_name().to_string_lossy().into())).collect()
        }),
    };
    let mut names = listed.map_err(failed("list", folder))?;
    names.sort();
    Ok(names)
}
