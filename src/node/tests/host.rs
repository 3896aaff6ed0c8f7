//! The model's systemd, disk cache and console, and its way to the emulator.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use azure_core::http::{AsyncRawResponse, HttpClient, Method, Request};
use tokio::sync::Notify;
use tokio::time::Instant;

use super::cloud_init::Script;
use crate::azure::Network;
use crate::emulator::Emulator;
use crate::node::Error;
use crate::node::disk::{self, Root};
use crate::node::host::{Host, SHUTDOWN};
use crate::settings::{self, Settings};
use crate::ticket::Roots;

pub const SEMAPHORES: &str = "/var/lib/cloud/instance/sem";

/// What is true of the machine, whatever the agent believes.
#[derive(Clone, Default)]
pub struct Truth {
    /// How often each module has run with the payload.
    pub runs: BTreeMap<&'static str, usize>,
    /// How often the plain machine would have run it again: each time that its semaphore went.
    pub forgotten: BTreeMap<String, usize>,
    /// The modules whose writes are in the disk's cache, on the disk, and lost.
    pub cached: BTreeSet<&'static str>,
    pub durable: BTreeSet<&'static str>,
    pub lost: BTreeSet<&'static str>,
    /// The modules that are running, or that someone else's shutdown cut short.
    pub unfinished: BTreeSet<&'static str>,
    pub has_failed: bool,
    pub durable_semaphores: Vec<String>,
    pub is_residue_cached: bool,
}

#[derive(Default)]
pub struct World {
    pub truth: Truth,
    pub script: Script,
    pub jobs: BTreeSet<String>,
    pub wants_watcher: bool,
    pub wants_restart: bool,
    pub console: Vec<String>,
    /// The power fails at this many more calls of the host, which is between any two of the
    /// agent's steps.
    pub fuse: Option<usize>,
    /// The truth at the moment of a cut. Whatever happens after it is thrown away.
    pub cut: Option<Truth>,
    pub wrongs: Vec<String>,
}

pub struct Model {
    pub root: Root,
    pub azure: Emulator,
    pub began: Instant,
    pub changed: Notify,
    world: Mutex<World>,
}

impl Model {
    pub fn new(root: Root, azure: Emulator) -> Arc<Self> {
        let (began, changed, world) = (Instant::now(), Notify::new(), Mutex::default());
        Arc::new(Self { root, azure, began, changed, world })
    }

    pub fn world(&self) -> MutexGuard<'_, World> {
        self.world.lock().unwrap()
    }

    pub fn write_back(&self) {
        let truth = &mut self.world().truth;
        truth.durable.append(&mut truth.cached);
        truth.durable_semaphores = disk::names(&self.root.at(SEMAPHORES)).unwrap();
        truth.is_residue_cached = false;
    }

    /// Sets the disk aside as it is now.
    pub fn cut(&self) {
        let mut world = self.world();
        if world.cut.is_none() {
            for folder in ["etc", "var"] {
                copy(&self.root.at(folder), &self.root.at("cut").join(folder));
            }
            world.cut = Some(world.truth.clone());
            self.changed.notify_one();
        }
    }

    fn tick(&self) {
        let fuse = self.world().fuse.take();
        match fuse {
            Some(0) => self.cut(),
            left => self.world().fuse = left.map(|left| left - 1),
        }
    }
}

fn copy(from: &Path, to: &Path) {
    if let Ok(target) = fs::read_link(from) {
        std::os::unix::fs::symlink(target, to).unwrap();
    } else if from.is_dir() {
        fs::create_dir_all(to).unwrap();
        disk::names(from).unwrap().iter().for_each(|name| copy(&from.join(name), &to.join(name)));
    } else {
        fs::copy(from, to).unwrap();
    }
}

/// The model as a [`Host`], and as the wire on which each deletion is judged.
#[derive(Clone)]
pub struct Shared(pub Arc<Model>);

impl std::fmt::Debug for Shared {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Model")
    }
}

#[async_trait::async_trait]
impl HttpClient for Shared {
    async fn execute_request(&self, request: &Request) -> azure_core::Result<AsyncRawResponse> {
        self.0.tick();
        if self.0.world().cut.is_some() {
            std::future::pending::<()>().await;
        }
        let is_there = !self.0.azure.snapshot().secrets.is_empty();
        if request.method() == Method::Delete && is_there {
            let mut world = self.0.world();
            let Truth { durable, lost, unfinished, has_failed, .. } = &world.truth;
            let is_safe = ["write_files", "scripts_user"].iter().all(|m| durable.contains(m));
            if !is_safe || !unfinished.is_empty() || !lost.is_empty() || *has_failed {
                let wrong = format!(
                    "deleted with {durable:?} synced, {lost:?} lost, {unfinished:?} unfinished, failed: {has_failed}"
                );
                world.wrongs.push(wrong);
            }
        }
        self.0.azure.transport().execute_request(request).await
    }
}

impl Host for Shared {
    fn network(&self, _: &Settings) -> Result<Network, settings::Error> {
        Ok(self.0.azure.network(0).over(Arc::new(self.clone())))
    }

    fn trusted_roots(&self) -> Option<Roots> {
        None
    }

    fn name_and_addresses(&self) -> Result<(String, Vec<std::net::IpAddr>), Error> {
        Ok(("node-1".into(), vec![[192, 0, 2, 4].into()]))
    }

    fn uptime(&self) -> Duration {
        self.0.tick();
        self.0.began.elapsed()
    }

    fn jobs(&self, units: &[&str]) -> Result<Vec<String>, Error> {
        Ok(self
            .0
            .world()
            .jobs
            .iter()
            .filter(|job| units.contains(&job.as_str()))
            .cloned()
            .collect())
    }

    fn start_watcher(&self) -> Result<(), Error> {
        self.0.world().wants_watcher = true;
        self.0.changed.notify_one();
        Ok(())
    }

    fn start_commands(&self, unit: &str, _: &[String]) -> Result<(), Error> {
        let mut world = self.0.world();
        if !world.jobs.insert(unit.into()) {
            world.wrongs.push("cloud-init was restarted over itself".into());
        }
        world.wants_restart = true;
        self.0.changed.notify_one();
        Ok(())
    }

    fn forget_unit_failure(&self) {}

    fn lock_account(&self, _: &str) -> Result<bool, Error> {
        Ok(true)
    }

    fn set_hashes(&self, _: &'static str, _: &[u8]) -> Result<(), Error> {
        self.0.tick();
        Ok(())
    }

    fn reload(&self, _: &BTreeSet<String>) -> Result<(), Error> {
        self.0.tick();
        Ok(())
    }

    fn reboot(&self) -> Result<(), Error> {
        self.0.tick();
        self.0.world().jobs.insert(SHUTDOWN.into());
        Ok(())
    }

    fn mount_memory(&self, _: &Path, _: &Path) -> Result<(), Error> {
        self.0.tick();
        Ok(())
    }

    fn unmount(&self, _: &Path) -> Result<(), Error> {
        self.0.tick();
        Ok(())
    }

    fn sync(&self) -> Result<(), Error> {
        self.0.tick();
        self.0.write_back();
        self.0.tick();
        Ok(())
    }

    fn console(&self, line: &str) -> std::io::Result<()> {
        let mut world = self.0.world();
        if world.cut.is_none() {
            world.console.push(line.into());
        }
        Ok(())
    }

    fn close_output(&self) {}
}
