//! Boots the model, shuts it down, and cuts its power.

use std::fs;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use tempfile::TempDir;
use tokio::sync::oneshot;
use tokio::task::{JoinHandle, JoinSet};
use tokio::time::{Instant, sleep_until};

use super::cloud_init::{CANARY, CloudInit, DISABLED, Script};
use super::host::{Model, SEMAPHORES, Shared};
use crate::Payload;
use crate::emulator::{Config, Emulator, Fault, Service, client_id};
use crate::envelope::Mode;
use crate::node::Agent;
use crate::node::disk::{self, Root};
use crate::node::handoff::cloud_init::RESTART;
use crate::node::host::{SHUTDOWN, UNIT};
use crate::node::status::Status;
use crate::publish::{Publisher, SealOptions, Sealed};
use crate::settings::Settings;

const LAST_STAGE: &str = "cloud-final.service";

pub struct Machine {
    _folder: TempDir,
    pub model: Arc<Model>,
    pub agent: Agent,
    pub publisher: Publisher,
    pub sealed: Sealed,
    pub instance: String,
    pub has_unit: bool,
    /// What a power cut keeps: the names of files that were never synced, or not even those.
    pub cuts_keep_names: bool,
    pub cuts: usize,
    boots: usize,
    is_on: bool,
    cloud_init: JoinSet<bool>,
    runs: JoinSet<()>,
    watcher: Option<(JoinHandle<()>, oneshot::Sender<()>)>,
}

impl Machine {
    pub async fn new(script: Script) -> Self {
        Self::sealed(script, Mode::OneMachine).await
    }

    pub async fn sealed(script: Script, mode: Mode) -> Self {
        // In memory, where the agent's many fsyncs cost nothing.
        let folder = tempfile::tempdir_in("/dev/shm").unwrap();
        let root = Root(folder.path().into());
        for name in ["etc", "var"] {
            fs::create_dir(root.at(name)).unwrap();
        }
        let azure = Emulator::in_memory(Config { latency_ms: 20, ..Config::default() });
        let publisher =
            Publisher::new(&azure.network(0), &azure.vault(), azure.credential("operator"))
                .unwrap();
        let model = Model::new(root.clone(), azure);
        model.world().script = script;
        let host = Arc::new(Shared(Arc::clone(&model)));
        Self {
            _folder: folder,
            model,
            agent: Agent { overrides: Ok(Settings::default()), root, host },
            sealed: seal(&publisher, mode).await,
            publisher,
            instance: "i-1".into(),
            has_unit: true,
            cuts_keep_names: true,
            cuts: 0,
            boots: 0,
            is_on: false,
            cloud_init: JoinSet::new(),
            runs: JoinSet::new(),
            watcher: None,
        }
    }

    pub fn guest(&self) -> CloudInit {
        CloudInit {
            model: Arc::clone(&self.model),
            agent: self.agent.clone(),
            instance: self.instance.clone(),
            stub: self.sealed.stub.expose().into(),
        }
    }

    pub fn start(&mut self) {
        assert!(!std::mem::replace(&mut self.is_on, true));
        self.boots += 1;
        let (guest, root) = (self.guest(), &self.model.root);
        guest.write("/proc/sys/kernel/random/boot_id", &format!("boot-{}", self.boots));
        fs::create_dir(root.at("run")).unwrap();
        let mut world = self.model.world();
        if self.has_unit {
            guest.write(&format!("/etc/systemd/system/multi-user.target.wants/{UNIT}"), "");
            world.jobs.insert(UNIT.into());
        }
        world.jobs.insert(LAST_STAGE.into());
        let is_enabled = !root.at(DISABLED).exists();
        self.cloud_init.spawn(async move { is_enabled && guest.run().await });
    }

    /// As a person does over SSH.
    pub fn spawn_run(&mut self) {
        let agent = self.agent.clone();
        self.runs.spawn(async move { drop(agent.run(None).await) });
    }

    /// Lets the machine run, through any reboot or cut, and turns it on if it is off.
    pub async fn pass(&mut self, seconds: f64) {
        let end = Instant::now() + Duration::from_secs_f64(seconds);
        while Instant::now() < end {
            if !self.is_on {
                self.start();
            }
            self.run_until(end).await;
        }
    }

    /// Returns early if the machine goes off.
    pub async fn run_until(&mut self, end: Instant) {
        while self.is_on && Instant::now() < end {
            let model = Arc::clone(&self.model);
            tokio::select! {
                biased;
                () = model.changed.notified() => self.obey(),
                Some(ended) = self.cloud_init.join_next() => match ended.unwrap() {
                    true => self.shut_down().await,
                    false => self.after_cloud_init(),
                },
                Some(ended) = self.runs.join_next() => ended.unwrap(),
                () = sleep_until(end) => {}
            }
            if model.world().cut.is_some() {
                self.cut_power().await;
            }
        }
    }

    fn obey(&mut self) {
        let (wants_watcher, wants_restart) = {
            let mut world = self.model.world();
            (std::mem::take(&mut world.wants_watcher), std::mem::take(&mut world.wants_restart))
        };
        if wants_watcher && self.watcher.as_ref().is_none_or(|(task, _)| task.is_finished()) {
            let (agent, (signal, stop)) = (self.agent.clone(), oneshot::channel());
            self.watcher =
                Some((tokio::spawn(async move { drop(agent.watch(stop).await) }), signal));
        }
        if wants_restart {
            let guest = self.guest();
            self.cloud_init.spawn(async move { guest.run().await });
        }
    }

    fn after_cloud_init(&mut self) {
        let mut world = self.model.world();
        world.jobs.remove(RESTART);
        if world.jobs.remove(LAST_STAGE) && self.has_unit {
            let (agent, model) = (self.agent.clone(), Arc::clone(&self.model));
            self.runs.spawn(async move {
                drop(agent.run(None).await);
                model.world().jobs.remove(UNIT);
            });
        }
    }

    /// In systemd's order: the watcher after the others, and then the disks.
    pub async fn shut_down(&mut self) {
        self.obey();
        self.cloud_init.shutdown().await;
        self.runs.shutdown().await;
        self.model.world().jobs = [SHUTDOWN.into()].into();
        if let Some((mut task, signal)) = self.watcher.take() {
            let _ = signal.send(());
            let is_cut = async {
                while self.model.world().cut.is_none() {
                    self.model.changed.notified().await;
                }
            };
            tokio::select! {
                ended = &mut task => ended.unwrap(),
                () = is_cut => self.watcher = Some((task, oneshot::channel().0)),
            }
        }
        if self.model.world().cut.is_some() {
            return self.cut_power().await;
        }
        self.model.write_back();
        self.turn_off();
    }

    pub async fn cut_power(&mut self) {
        self.model.cut();
        self.cloud_init.shutdown().await;
        self.runs.shutdown().await;
        if let Some((task, _signal)) = self.watcher.take() {
            task.abort();
            drop(task.await);
        }
        // The clock stands still until any thread that the agent started has ended.
        tokio::time::sleep(Duration::from_millis(1)).await;

        let (root, mut truth) = (&self.model.root, self.model.world().cut.take().unwrap());
        for folder in ["etc", "var"] {
            disk::remove(&root.at(folder)).unwrap();
            fs::rename(root.at("cut").join(folder), root.at(folder)).unwrap();
        }
        truth.lost.append(&mut truth.cached);
        for name in disk::names(&root.at(SEMAPHORES)).unwrap() {
            if !self.cuts_keep_names && !truth.durable_semaphores.contains(&name) {
                disk::remove(&root.at(SEMAPHORES).join(&name)).unwrap();
                truth.lost.retain(|module| name != format!("config_{module}"));
                truth.unfinished.retain(|module| name != format!("config_{module}"));
                truth.has_failed &= name != "config_scripts_user";
                *truth.forgotten.entry(name).or_default() += 1;
            }
        }
        let residue = root.at(&format!("/etc/bootseal/state/{}/residue", self.instance));
        if std::mem::take(&mut truth.is_residue_cached) && residue.exists() {
            fs::write(residue, "").unwrap();
        }
        self.model.world().truth = truth;
        self.model.write_back();
        self.cuts += 1;
        self.turn_off();
    }

    fn turn_off(&mut self) {
        disk::remove(&self.model.root.at("run")).unwrap();
        let mut world = self.model.world();
        (world.wants_watcher, world.wants_restart) = (false, false);
        world.jobs.clear();
        self.is_on = false;
    }

    pub fn is_on(&self) -> bool {
        self.is_on
    }

    pub async fn reboot(&mut self) {
        if self.is_on {
            self.shut_down().await;
        }
        self.start();
    }

    /// `None` ends the outage.
    pub fn outage(&self, service: Option<Service>) {
        let fault = service.map(|service| Fault { service: Some(service), ..Fault::default() });
        self.model.azure.configure(|config| config.faults = fault.into_iter().collect());
    }

    pub fn status(&self) -> Status {
        self.agent.status().unwrap()
    }

    pub fn vault_is_empty(&self) -> bool {
        self.model.azure.snapshot().is_empty()
    }

    /// The files that hold the payload, by their paths on the machine.
    pub fn canaries(&self) -> Vec<String> {
        fn search(root: &Root, path: &Path) -> Vec<String> {
            if path.is_symlink() {
                Vec::new()
            } else if path.is_dir() {
                disk::names(path)
                    .unwrap()
                    .iter()
                    .flat_map(|n| search(root, &path.join(n)))
                    .collect()
            } else {
                let has_it = disk::text(path).unwrap().contains(CANARY);
                has_it.then(|| root.shown(path)).into_iter().collect()
            }
        }
        search(&self.model.root, &self.model.root.0)
    }

    /// The console's lines, from their state up to their detail.
    pub fn reports(&self) -> Vec<String> {
        let part = |line: &String| {
            line[line.find("state=").unwrap()..].split(" detail=").next().unwrap().to_owned()
        };
        self.model.world().console.iter().map(part).collect()
    }

    /// Nothing ran more often than it would have plain, and no secret went too early.
    pub fn wrongs(&self) -> Vec<String> {
        let world = self.model.world();
        let repeats = world.truth.runs.iter().filter(|(module, runs)| {
            **runs > 1 + world.truth.forgotten.get(&format!("config_{module}")).unwrap_or(&0)
        });
        let repeats = repeats.map(|(module, runs)| format!("{module} ran {runs} times"));
        repeats.chain(world.wrongs.iter().cloned()).collect()
    }
}

pub async fn seal(publisher: &Publisher, mode: Mode) -> Sealed {
    let mut options = SealOptions::new([client_id("node")]);
    options.mode = mode;
    options.node.boot_deadline = Some(Duration::from_secs(5));
    options.node.deadline = Some(Duration::from_secs(60));
    publisher.seal(&Payload::raw(CANARY).unwrap(), &options).await.unwrap()
}
