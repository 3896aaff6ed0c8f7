//! A model of cloud-init with the hand-off in it: semaphores, stages, orders and notes.

use std::fs;
use std::os::unix::fs::symlink;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::sleep;

use super::host::{Model, SEMAPHORES};
use crate::node::handoff::Given;
use crate::node::handoff::cloud_init::Order;
use crate::node::handoff::cloud_init::evidence::{self, Note};
use crate::node::{Agent, disk};

pub const INSTANCE: &str = "/var/lib/cloud/instance";
pub const SCRIPT: &str = "/var/lib/cloud/instance/scripts/runcmd";
pub const DISABLED: &str = "/etc/cloud-init.disabled";
pub const CANARY: &str = "canary";

const STAGES: [(&str, &[&str]); 3] = [
    ("init", &["write_files"]),
    ("config", &["timezone"]),
    ("final", &["packages", "scripts_user", "power_state"]),
];

/// What the payload does besides writing.
#[derive(Clone, Debug, Default)]
pub struct Script {
    /// The module that asks for a reboot, and waits for it.
    pub reboots_in: Option<&'static str>,
    /// Its last module shuts the machine down once cloud-init has ended.
    pub shuts_down: bool,
    pub fails: bool,
    pub never_ends: bool,
    pub disables_cloud_init: bool,
    pub removes_the_folders: bool,
    /// A file that its script writes.
    pub writes: Option<(&'static str, String)>,
    /// The hand-off raises at the end of the first walk, before it has written the residue.
    pub breaks_the_hand_off: bool,
}

pub struct CloudInit {
    pub model: Arc<Model>,
    pub agent: Agent,
    pub instance: String,
    pub stub: String,
}

impl CloudInit {
    fn note(&self, note: Note) {
        let path = self.model.root.memory("evidence");
        evidence::append(&path, note, self.model.began.elapsed()).unwrap();
    }

    pub fn write(&self, path: &str, content: &str) {
        let path = self.model.root.at(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }

    /// False if the semaphore was there.
    fn acquire(&self, module: &str) -> bool {
        let path = format!("{SEMAPHORES}/config_{module}");
        let is_new = !self.model.root.at(&path).exists();
        self.write(&path, "");
        is_new
    }

    /// All three stages. True if the payload asks for a shutdown.
    pub async fn run(&self) -> bool {
        self.write("/run/cloud-init/.instance-id", &self.instance);
        self.write(&format!("{INSTANCE}/boothooks/bootseal-boothook"), &self.stub);
        self.write(&format!("{SEMAPHORES}/consume_data"), "");
        drop(self.agent.boot(self.stub.as_bytes()).await);
        let given = self.walk();

        let (script, mut shuts_down) = (self.model.world().script.clone(), false);
        for (stage, modules) in STAGES {
            for module in modules {
                sleep(Duration::from_secs(1)).await;
                // A held boot runs none of these. The residue leaves each with nothing to do.
                if given == Given::Nothing || !self.acquire(module) || given == Given::Residue {
                    continue;
                }
                self.note(Note::Started { module: module.to_string() });
                {
                    let truth = &mut self.model.world().truth;
                    *truth.runs.entry(module).or_default() += 1;
                    truth.lost.remove(module);
                    truth.cached.insert(module);
                    truth.unfinished.insert(module);
                }
                if *module == "scripts_user" {
                    self.run_script(&script).await;
                }
                if script.reboots_in == Some(module) && self.model.world().truth.runs[module] == 1 {
                    self.model.world().truth.unfinished.remove(module);
                    return true;
                }
                sleep(Duration::from_secs(1)).await;
                self.model.world().truth.unfinished.remove(module);
                shuts_down |= *module == "power_state" && script.shuts_down;
                self.note(match *module {
                    "scripts_user" if script.fails => {
                        self.model.world().truth.has_failed = true;
                        Note::Failed {
                            module: module.to_string(),
                            why: "the script runcmd failed".into(),
                        }
                    }
                    _ => Note::Ended { module: module.to_string() },
                });
            }
            if given == Given::Payload {
                self.note(Note::Stage { stage: stage.into() });
            }
        }
        shuts_down && self.model.world().truth.runs["power_state"] == 1
    }

    async fn run_script(&self, script: &Script) {
        assert_eq!(disk::text(&self.model.root.at(SCRIPT)).unwrap(), CANARY);
        self.note(Note::Script { name: "runcmd".into() });
        script.writes.iter().for_each(|(path, content)| self.write(path, content));
        if script.disables_cloud_init {
            self.write(DISABLED, "");
        }
        if script.removes_the_folders {
            let mut world = self.model.world();
            for name in disk::names(&self.model.root.at(SEMAPHORES)).unwrap() {
                *world.truth.forgotten.entry(name).or_default() += 1;
            }
            world.truth.durable_semaphores.clear();
            disk::remove(&self.model.root.at(INSTANCE)).unwrap();
        }
        if script.never_ends {
            std::future::pending().await
        }
    }

    fn walk(&self) -> Given {
        let (root, state) = (&self.model.root, format!("/etc/bootseal/state/{}", self.instance));
        let order: Option<Order> = disk::json(&root.memory("order.json")).unwrap();
        let given = order.as_ref().map_or(Given::Nothing, |order| order.give);
        self.note(Note::Pass { given, cause: None, message: None });
        let Some(order) = order.filter(|_| given == Given::Payload) else { return given };

        let payload = disk::text(&root.memory("payload")).unwrap();
        self.write(&format!("{SEMAPHORES}/bootseal.{}", order.boot), "");
        let merged = format!("{INSTANCE}/cloud-config.txt");
        for (link, file) in
            [(&*merged, "/run/bootseal/cloud-config.txt"), (SCRIPT, "/run/bootseal-scripts/runcmd")]
        {
            self.write(file, &payload);
            fs::create_dir_all(root.at(link).parent().unwrap()).unwrap();
            disk::remove(&root.at(link)).unwrap();
            symlink(root.at(file), root.at(link)).unwrap();
        }
        self.write("/run/bootseal/scripts", "runcmd\n");

        if std::mem::take(&mut self.model.world().script.breaks_the_hand_off) {
            return given;
        }
        let due = |module: &str, name: &str| {
            let has_run = root.at(&format!("{SEMAPHORES}/config_{module}")).exists();
            (!has_run).then(|| name.to_owned()).into_iter().collect()
        };
        let (modules, scripts) = (due("write_files", "write_files"), due("scripts_user", "runcmd"));
        let may_shut_down =
            self.model.world().script.reboots_in.map(Into::into).into_iter().collect();
        self.note(Note::Taken { modules, scripts, may_shut_down, output: None });
        for name in ["residue", "residue.yaml"] {
            self.write(&format!("{state}/{name}"), "#cloud-config\nhostname: a\n");
        }
        self.model.world().truth.is_residue_cached = true;
        given
    }
}
