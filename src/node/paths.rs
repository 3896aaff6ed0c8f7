//! Where things are on a machine. `docs/format.md` lists the files that last.

use std::fs::{self, DirBuilder};
use std::io::ErrorKind;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use crate::files::{self, failed};

pub const CONFIG: &str = "/etc/bootseal";
pub const CLOUD: &str = "/var/lib/cloud";
/// cloud-init points this link at a new folder for a new instance, so a captured image starts clean.
pub const INSTANCE: &str = "/var/lib/cloud/instance";
pub const MEMORY: &str = "/run/bootseal";

pub fn instance(name: &str) -> PathBuf {
    Path::new(INSTANCE).join(name)
}

/// A file of the agent's that lasts as long as the instance.
pub fn state(name: &str) -> PathBuf {
    instance("bootseal").join(name)
}

/// A file of the agent's that lasts for this boot.
pub fn memory(name: &str) -> PathBuf {
    Path::new(MEMORY).join(name)
}

/// Makes a folder for root alone, unless it exists. Its parent must: cloud-init owns those.
pub fn make_folder(path: &Path) -> Result<(), files::Error> {
    match DirBuilder::new().mode(0o700).create(path) {
        Err(error) if error.kind() != ErrorKind::AlreadyExists => {
            Err(failed("create", path)(error))
        }
        _ => Ok(()),
    }
}

pub fn read_if_there(path: &Path) -> Result<Option<Vec<u8>>, files::Error> {
    match fs::read(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        outcome => outcome.map(Some).map_err(failed("read", path)),
    }
}

pub fn remove_if_there(path: &Path) -> Result<(), files::Error> {
    match fs::remove_file(path) {
        Err(error) if error.kind() != ErrorKind::NotFound => Err(failed("remove", path)(error)),
        _ => Ok(()),
    }
}

/// A folder's files; none if it does not exist.
pub fn files_in(folder: &Path) -> Result<Vec<PathBuf>, files::Error> {
    match fs::read_dir(folder) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(Vec::new()),
        entries => entries
            .and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect())
            .map_err(failed("list", folder)),
    }
}

/// Makes `link` a symbolic link to `target` in one step, whatever it was.
pub fn relink(link: &Path, target: &str) -> Result<(), files::Error> {
    let new = link.with_extension("bootseal-new");
    remove_if_there(&new)?;
    std::os::unix::fs::symlink(target, &new)
        .and_then(|()| fs::rename(&new, link))
        .map_err(failed("link", link))
}
