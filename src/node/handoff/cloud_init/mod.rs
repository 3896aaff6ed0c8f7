//! The hand-off to cloud-init. Its other half, `cloud-init/handoff/`, runs inside cloud-init.
//!
//! The agent leaves an *order* that says what cloud-init is to get. The Python half carries it out,
//! and notes what cloud-init does.

pub(in crate::node) mod evidence;
mod scripts;
mod semaphores;
mod ticket;
mod version_1;

use std::collections::BTreeSet;
use std::fs::OpenOptions;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use self::evidence::Note;
use super::{Activity, Evidence, Given, Offer};
use crate::envelope::Name;
use crate::files::{self, failed};
use crate::node::Error;
use crate::node::disk::{self, Root};
use crate::node::host::Host;
use crate::node::plan::{Scripts, Seen};
use crate::node::store::{self, State, Store};

const CLOUD: &str = "/var/lib/cloud";
/// The datasource, with the stub in it.
const CACHE: &str = "obj.pkl";
const MERGED: &str = "cloud-config.txt";
const RESIDUE: [&str; 2] = ["residue.yaml", "residue"];
pub const RESTART: &str = "bootseal-cloud-init.service";
/// By their exact names: a payload's own units may start with `cloud-` too.
const STAGE_UNITS: [&str; 5] = [
    "cloud-init-local.service",
    "cloud-init.service",
    "cloud-init-network.service",
    "cloud-config.service",
    "cloud-final.service",
];

const LOADER: &str = include_str!("../../../../cloud-init/load.py");
macro_rules! package {
    ($($name:literal),+) => {
        [$(($name, include_str!(concat!("../../../../cloud-init/handoff/", $name)))),+]
    };
}
const PACKAGE: [(&str, &str); 13] = package![
    "__init__.py",
    "ahead.py",
    "checks.py",
    "evidence.py",
    "files.py",
    "hold.py",
    "links.py",
    "logs.py",
    "modules.py",
    "residue-keys.txt",
    "residue.py",
    "stages.py",
    "walk.py"
];

#[derive(Serialize, Deserialize)]
pub struct Order {
    pub give: Given,
    /// For the mark.
    pub boot: String,
    /// A given ticket stands for all the stubs in the user data.
    replaced: bool,
    /// The names of the scripts that are to stay files.
    on_disk: Vec<String>,
}

/// cloud-init on one instance.
#[derive(Clone)]
pub struct CloudInit {
    root: Root,
    pub store: Store,
}

impl CloudInit {
    pub fn find(root: &Root) -> Result<Self, Error> {
        // cloud-init names the instance's folder in the same way.
        let id = disk::text(&root.at("/run/cloud-init/.instance-id"))?.replace('/', "_");
        let store = Store::open(root, Some(id).filter(|id| !id.is_empty()))?;
        Ok(Self { root: root.clone(), store })
    }

    fn instance(&self, name: &str) -> PathBuf {
        self.root.at(CLOUD).join("instance").join(name)
    }

    /// The units whose jobs show that cloud-init is at work. Each has one from the start of the
    /// boot until its stage ends.
    pub fn units() -> impl Iterator<Item = &'static str> {
        STAGE_UNITS.into_iter().chain([RESTART])
    }

    pub fn activity(&self, jobs: &[String]) -> Activity {
        if Self::units().any(|unit| jobs.iter().any(|job| job == unit)) {
            Activity::Busy
        } else if self.root.at("/run/cloud-init/.instance-id").exists()
            && self.instance("").exists()
        {
            Activity::Idle
        } else {
            Activity::Absent
        }
    }

    pub fn observe(&self, stored: &State, seen: Seen) -> Result<Seen, Error> {
        Ok(Seen {
            evidence: self.evidence()?,
            earlier: self.earlier_evidence()?,
            remembered: self.remembered()?,
            scripts_started: self.scripts_started(),
            order: self.order()?,
            has_residue: self.has_residue(),
            has_predecessor: match &seen.seal {
                Some(seal) if stored.boots.is_empty() => self.predecessor(&seal.name)?.is_some(),
                _ => false,
            },
            holds_payload: self.holds_payload(),
            scripts: if stored.retired { self.scripts()? } else { Scripts::None },
            ..seen
        })
    }

    pub fn evidence(&self) -> Result<Evidence, Error> {
        Ok(evidence::parse(&disk::text(&self.root.memory("evidence"))?))
    }

    /// That of the last boot that a shutdown cut short, to its very end.
    pub fn earlier_evidence(&self) -> Result<Option<Evidence>, Error> {
        let is_this_boots = self.root.memory("evidence").is_symlink();
        let notes = disk::read(&self.store.path("evidence"))?.filter(|_| !is_this_boots);
        Ok(notes.map(|notes| evidence::parse(&String::from_utf8_lossy(&notes))))
    }

    pub fn keep_evidence(&self) -> Result<(), Error> {
        let path = self.root.memory("evidence");
        if !path.is_symlink() {
            evidence::divert(&path, &self.store.path("evidence"))?;
        }
        Ok(())
    }

    pub fn order(&self) -> Result<Option<Given>, Error> {
        Ok(disk::json::<Order>(&self.root.memory("order.json"))?.map(|order| order.give))
    }

    /// A power cut can leave it empty.
    pub fn has_residue(&self) -> bool {
        self.store.path("residue").metadata().is_ok_and(|residue| residue.len() > 0)
    }

    fn copies(&self) -> [PathBuf; 3] {
        let combined = self.root.at("/run/cloud-init/combined-cloud-config.json");
        [self.root.memory(MERGED), combined, self.root.memory("payload")]
    }

    pub fn holds_payload(&self) -> bool {
        self.root.memory("payload").exists()
    }

    /// The folder of an earlier instance on this disk that retired from the same seal.
    ///
    /// A disk that is restored from a backup, or moved to another VM, is a new instance to
    /// cloud-init, with the old custom data.
    pub fn predecessor(&self, name: &Name) -> Result<Option<PathBuf>, Error> {
        self.store.predecessor(name)?.map_or_else(|| self.v1_predecessor(name), |p| Ok(Some(p)))
    }

    /// For a machine whose secret is gone: it goes on with what residue can be had.
    pub fn do_without_payload(&self, inherited: Option<&Name>, boot: &str) -> Result<(), Error> {
        let folder = inherited.map(|name| self.predecessor(name)).transpose()?.flatten();
        folder.map_or(Ok(()), |folder| self.take_residue_from(&folder))?;
        self.install()?;
        self.mark(boot)?;
        if !self.has_residue() {
            // It leaves cloud-init to its defaults.
            files::write(&self.store.path("residue"), "#cloud-config\n{}\n")?;
        }
        Ok(())
    }

    fn take_residue_from(&self, folder: &Path) -> Result<(), Error> {
        self.store.make_folder()?;
        for name in RESIDUE {
            if let Some(content) = disk::read(&folder.join(name))? {
                files::write(&self.store.path(name), content)?;
            }
        }
        Ok(())
    }

    /// Puts the Python half in place, and its loader where the stub's glue looks for it.
    pub fn install(&self) -> Result<(), Error> {
        self.store.make_folder()?;
        let package = self.root.at(store::FOLDER).join("bootseal_handoff");
        disk::make_folder(&package)?;
        PACKAGE.iter().try_for_each(|(name, source)| disk::refresh(&package.join(name), source))?;
        disk::refresh(&self.root.at(store::FOLDER).join("load.py"), LOADER)?;
        disk::make_folder(&self.instance("bootseal"))?;
        Ok(disk::refresh(&self.instance("bootseal/handoff.py"), LOADER)?)
    }

    fn order_for(&self, give: Given, state: &State, boot: &str) -> String {
        let on_disk = state.scripts_on_disk.iter().filter_map(|path| path.rsplit('/').next());
        let on_disk = on_disk.map(Into::into).collect();
        let replaced = self.replacement().exists();
        serde_json::json!(Order { give, boot: boot.into(), replaced, on_disk }).to_string()
    }

    /// Leaves the payload for cloud-init's next pass. The order goes last, so it is all or nothing.
    pub fn offer(&self, host: &dyn Host, state: &State, offer: Offer) -> Result<(), Error> {
        // A boot has installed it before the fetch.
        if !offer.is_awaited {
            self.install()?;
        }
        self.adopt(offer.ticket, offer.is_replacement)?;
        if self.remembered()?.is_empty() {
            self.clear_semaphores()?;
        }
        self.mount_scripts(host)?;
        let note = Note::Fetched { generation: offer.generation };
        evidence::append(&self.root.memory("evidence"), note, host.uptime())?;
        disk::remove(&self.root.memory("cause"))?;
        files::write(&self.root.memory("payload"), offer.payload.expose())?;
        let order = self.order_for(Given::Payload, state, offer.boot);
        Ok(files::write(&self.root.memory("order.json"), order)?)
    }

    /// Takes back a payload that cloud-init did not take.
    pub fn withdraw(&self, host: &dyn Host, state: &State) -> Result<(), Error> {
        if self.holds_payload() {
            disk::remove(&self.root.memory("order.json"))?;
            self.zero_copies()?;
        }
        self.wipe_scripts(host, !state.scripts_on_disk.is_empty())
    }

    /// Whether the stub's guard has run, with no agent to leave a cause. It writes this list.
    pub fn lacked_agent(&self) -> bool {
        self.instance("bootseal/accounts").exists() && !self.root.memory("ticket").exists()
    }

    /// `systemctl restart` runs the stage units out of order, and their names differ between
    /// versions. These run in a unit of their own, so that they end even if the agent does not,
    /// and the payload inherits nothing from an SSH session or the agent's unit.
    pub fn restart(&self, host: &dyn Host) -> Result<(), Error> {
        if let Some(cache) = disk::read(&self.root.memory(CACHE))?.filter(|kept| !kept.is_empty()) {
            files::write(&self.instance(CACHE), cache)?;
        }
        let commands = [
            format!("rm -f {CLOUD}/data/status.json {CLOUD}/data/result.json"),
            // As patterns, since a name that this version lacks would be an error.
            format!(
                "systemctl reset-failed cloud-init-main.servic[e] {}",
                STAGE_UNITS.join(" ").replace(".service", ".servic[e]")
            ),
            "cloud-init init".into(),
            // Up to cloud-init 24.1 its mounts require its first unit, which a stub's guard fails.
            "mount --all".into(),
            "systemctl --quiet try-reload-or-restart ssh.service sshd.service".into(),
            "cloud-init modules --mode=config".into(),
            "cloud-init modules --mode=final".into(),
        ];
        host.start_commands(RESTART, &commands)
    }

    /// Makes the disk fit for a boot that does not have this one's memory. The caller syncs.
    ///
    /// `has_config` is false while a stage may still be about to read the merged cloud-config.
    pub fn leave_on_disk(&self, state: &mut State, has_config: bool) -> Result<(), Error> {
        let scripts: BTreeSet<_> =
            disk::text(&self.root.memory("scripts"))?.lines().map(Into::into).collect();
        self.keep_scripts(&scripts, &mut state.scripts_on_disk)?;
        // The first stage of a boot reads this before any part handler runs. A link that a power
        // cut has left dangling is the hand-off's to mend, with the host name that it has cost.
        let merged = self.instance(MERGED);
        if has_config && merged.is_symlink() && merged.exists() {
            files::write(&merged, disk::read(&self.store.path(RESIDUE[0]))?.unwrap_or_default())?;
        }
        Ok(())
    }

    /// From here on cloud-init gets the residue: in this boot, and later even without the agent.
    pub fn wipe(&self, state: &State, boot: &str) -> Result<(), Error> {
        let order = self.order_for(Given::Residue, state, boot);
        if self.has_residue() && !self.store.path("order.json").exists() {
            files::write(&self.store.path("order.json"), &order)?;
            // A stub that downloads the agent looks for this, to know that it need not.
            if self.instance("bootseal").is_dir() {
                disk::refresh(&self.instance("bootseal/retired"), "")?;
            }
        }
        if self.holds_payload() {
            self.zero_copies()?;
        }
        if !self.root.memory("evidence").is_symlink() {
            disk::remove(&self.store.path("evidence"))?;
        }
        self.tidy_links(!state.scripts_on_disk.is_empty())?;
        ["cause", "ticket", CACHE]
            .iter()
            .try_for_each(|name| disk::remove(&self.root.memory(name)))?;
        Ok(files::write(&self.root.memory("order.json"), order)?)
    }

    /// The kernel does not clear the pages of a file that is removed.
    fn zero_copies(&self) -> Result<(), Error> {
        for copy in self.copies().iter().filter(|copy| copy.exists()) {
            let zeroed = OpenOptions::new().write(true).open(copy).and_then(|mut file| {
                io::copy(&mut io::repeat(0).take(file.metadata()?.len()), &mut file)
            });
            zeroed.map_err(failed("wipe", copy))?;
            disk::remove(copy)?;
        }
        Ok(())
    }

    /// Where someone finds out why a script or module failed.
    pub fn logs(state: &State) -> String {
        match &state.output {
            Some(file) => format!("{file} and /var/log/cloud-init.log"),
            None => format!(
                "the journal: `journalctl -u cloud-final -u cloud-config -u 'cloud-init*' -u {}`",
                RESTART.trim_end_matches(".service")
            ),
        }
    }
}
