//! cloud-init's record of what it has run, from which a run without the payload must be struck.
//!
//! The *baseline* is that record as it stood when the payload last ran. It is on the disk from
//! the start of a boot until the glue takes the payload, so neither a failure nor a power cut in
//! between can pass for work that is done.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::{Error, paths};
use crate::files;

/// Without it, cloud-init calls the part handlers that run once per instance.
const CONSUME: &str = "consume_data";

/// Each semaphore's content, which is a process ID and a time: one that was made again differs.
type Record = BTreeMap<String, String>;

fn path(name: &str) -> PathBuf {
    paths::instance("sem").join(name)
}

fn present() -> Result<Record, Error> {
    let mut record = Record::new();
    for file in paths::files_in(&path(""))? {
        let content = paths::read_if_there(&file)?.unwrap_or_default();
        let name = file.file_name().unwrap_or_default().to_string_lossy();
        record.insert(name.into(), String::from_utf8_lossy(&content).into());
    }
    Ok(record)
}

/// Whether the payload has run as far as its own scripts.
pub fn payload_has_run() -> bool {
    paths::state("residue").exists() && path("config_scripts_user").exists()
}

/// Called by the boothook before it fetches. Returns what [`resume`] must put back.
pub fn suspend() -> Result<Option<Vec<u8>>, Error> {
    if paths::state("residue").exists() {
        let baseline = paths::state("baseline");
        if !baseline.exists() {
            files::write(&baseline, serde_json::json!(present()?).to_string())?;
        }
        return Ok(None);
    }
    // cloud-init marks the user data as consumed before it starts, and the fetch can take minutes.
    let consumed = paths::read_if_there(&path(CONSUME))?;
    paths::remove_if_there(&path(CONSUME))?;
    Ok(consumed)
}

pub fn resume(consumed: Option<Vec<u8>>) -> Result<(), Error> {
    let path = path(CONSUME);
    Ok(consumed.map_or(Ok(()), |content| {
        std::fs::write(&path, content).map_err(files::failed("write", &path))
    })?)
}

/// Makes every module that ran without the payload run again with it.
pub fn undo_run_without_payload() -> Result<(), Error> {
    let baseline: Record = match paths::read_if_there(&paths::state("baseline"))? {
        Some(json) => serde_json::from_slice(&json).map_err(|_| Error::State)?,
        None if paths::state("residue").exists() => return Ok(()),
        None => Record::new(),
    };
    let mut stale = present()?;
    stale.retain(|name, content| baseline.get(name) != Some(content));
    if stale.is_empty() {
        return Ok(());
    }
    if stale.contains_key("config_ssh") {
        files::write(&paths::state("keep-host-keys"), "")?;
    }
    // Only a machine that booted without a stub has run these. The image's own scripts must not
    // run twice; if it has none, the payload's may run.
    let has_scripts =
        |folder| paths::files_in(&Path::new(paths::CLOUD).join("scripts").join(folder));
    if stale.contains_key("config_scripts_per_instance") {
        if !has_scripts("per-instance")?.is_empty() {
            stale.remove("config_scripts_per_instance");
        }
        if has_scripts("per-once")?.is_empty() {
            paths::remove_if_there(
                &Path::new(paths::CLOUD).join("sem/config_scripts_per_once.once"),
            )?;
        }
    }
    // Each boot without the payload has reset the host name.
    let names = stale.keys().map(String::as_str).chain(["config_set_hostname"]);
    Ok(names.into_iter().try_for_each(|name| paths::remove_if_there(&path(name)))?)
}
