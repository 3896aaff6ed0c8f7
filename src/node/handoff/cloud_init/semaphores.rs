//! cloud-init's record of what it has run, and the agent's marks among it.
//!
//! A *mark* is an empty file that the hand-off makes just before cloud-init gets the payload. It
//! lies beside the semaphores, so a power cut or `cloud-init clean` never leaves them without it.
//! With a mark, they stand for work that was done with the payload, and are never removed.

use std::collections::BTreeSet;
use std::fs;
use std::path::PathBuf;

use super::{CLOUD, CloudInit};
use crate::files::failed;
use crate::node::{Error, disk};

const MARK: &str = "bootseal.";
/// Without it, cloud-init calls the part handlers that run once per instance.
const CONSUME: &str = "consume_data";

impl CloudInit {
    pub(super) fn semaphore(&self, name: &str) -> PathBuf {
        self.instance("sem").join(name)
    }

    /// The boots that have a mark.
    pub fn remembered(&self) -> Result<BTreeSet<String>, Error> {
        let names = disk::names(&self.semaphore(""))?;
        Ok(names.iter().filter_map(|name| Some(name.strip_prefix(MARK)?.into())).collect())
    }

    pub fn mark(&self, boot: &str) -> Result<(), Error> {
        disk::make_folder(&self.semaphore(""))?;
        Ok(disk::refresh(&self.semaphore(&format!("{MARK}{boot}")), "")?)
    }

    pub fn scripts_started(&self) -> bool {
        self.semaphore("config_scripts_user").exists()
    }

    /// cloud-init marks its user data as consumed before it starts, and a fetch can take minutes.
    /// The hand-off puts this back.
    pub fn before_fetch(&self) -> Result<(), Error> {
        if self.remembered()?.is_empty() {
            disk::remove(&self.semaphore(CONSUME))?;
        }
        // If the fetch fails, a machine that needs its payload again must not go on without it.
        Ok(disk::remove(&self.store.path("order.json"))?)
    }

    /// Makes each module that ran before there was a payload or a hand-off run again with them.
    pub(super) fn clear_semaphores(&self) -> Result<(), Error> {
        let mut stale = disk::names(&self.semaphore(""))?;
        stale.retain(|name| !name.starts_with("config_held_"));
        // Only a machine that booted without a stub has run these. The image's own scripts must
        // not run twice; if it has none, the payload's may run.
        let cloud = self.root.at(CLOUD);
        let has_scripts =
            |kind| disk::names(&cloud.join("scripts").join(kind)).map(|n| !n.is_empty());
        if stale.iter().any(|name| name == "config_scripts_per_instance") {
            if has_scripts("per-instance")? {
                stale.retain(|name| name != "config_scripts_per_instance");
            }
            if !has_scripts("per-once")? {
                disk::remove(&cloud.join("sem/config_scripts_per_once.once"))?;
            }
        }
        stale.iter().try_for_each(|name| self.clear_semaphore(name))
    }

    pub(super) fn clear_semaphore(&self, name: &str) -> Result<(), Error> {
        let path = self.semaphore(name);
        if name != "config_ssh" {
            return Ok(disk::remove(&path)?);
        }
        // Under this name it tells the hand-off to keep the host keys, which someone may know.
        Ok(fs::rename(&path, self.semaphore("config_held_ssh")).map_err(failed("rename", &path))?)
    }
}
