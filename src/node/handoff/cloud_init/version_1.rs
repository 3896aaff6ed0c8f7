//! Migrates node state of version 1, which lay in cloud-init's folder for the instance.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde_json::Value;

use super::evidence::{self, Note, STAGES};
use super::{CLOUD, CloudInit, RESIDUE};
use crate::Failure;
use crate::envelope::Name;
use crate::files::{self, failed};
use crate::format::report::Cause;
use crate::node::handoff::{Activity, Given};
use crate::node::host::Host;
use crate::node::store::{Doubt, End, Event, Problem, Removal, Seal, Secrets, State};
use crate::node::{Error, disk};

/// Version 1 did not tell boots apart, nor record how one ended.
const EARLIER_BOOTS: &str = "version-1";

#[derive(Deserialize)]
struct Stored {
    version: u32,
    name: Option<Name>,
    secrets: Secrets,
    last_error: Option<Failure>,
    timeline: Vec<Event>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Receipt {
    doubts: Vec<String>,
    unwanted_accounts: Vec<String>,
}

fn read(folder: &Path, boot: &str) -> Result<Option<State>, Error> {
    let Some(json) = disk::read(&folder.join("state.json"))? else { return Ok(None) };
    let stored = serde_json::from_slice::<Stored>(&json).ok().filter(|old| old.version == 1);
    let Stored { name, secrets, last_error, timeline, .. } = stored.ok_or(Error::State)?;
    let receipt: Receipt = disk::json(&folder.join("receipt"))?.unwrap_or_default();
    let retired = folder.join("retired").exists();

    // Without a residue the payload may still have run: only a machine without a stub gets as
    // far as scripts by itself.
    let ran_scripts =
        folder.join("../sem/config_scripts_user").exists() && !folder.join("stub").exists();
    let was_taken = folder.join("residue").exists() || name.is_some() && ran_scripts;
    let end = if retired { End::Synced } else { End::Open };
    let doubts = if retired { vec![disk::text(&folder.join("retired"))?] } else { receipt.doubts };
    // These two reasons were final, though their causes can pass.
    let may_pass = ["instance metadata is unreadable", "the machine may not delete"];
    let secrets = match secrets {
        Secrets::Kept { reason } if may_pass.iter().any(|s| reason.starts_with(s)) => {
            Secrets::Pending
        }
        secrets => secrets,
    };
    Ok(Some(State {
        seal: name.map(|name| Seal { name, generation: None, place: None }),
        retired,
        boots: was_taken.then(|| (boot.into(), end)).into_iter().collect(),
        doubts: (doubts.into_iter().filter(|doubt| !doubt.is_empty()))
            .map(|doubt| Doubt::new(Cause::ModuleFailed, doubt))
            .collect(),
        unwanted_accounts: receipt.unwanted_accounts.into_iter().filter(|_| !retired).collect(),
        output: Some("/var/log/cloud-init-output.log".into()),
        removal: if secrets == Secrets::Pending { Removal::Due } else { Removal::Settled },
        secrets,
        last_error: last_error.map(|failure| Problem { cause: Cause::System, failure }),
        timeline,
        ..State::default()
    }))
}

impl CloudInit {
    fn v1_folder(&self) -> PathBuf {
        self.instance("bootseal")
    }

    /// Whether the agent was upgraded in the very boot in which cloud-init took the payload.
    fn is_live(&self) -> bool {
        self.root.memory("taken").exists()
    }

    /// The state as it will be migrated. This changes nothing.
    pub fn v1_state(&self, boot: &str) -> Result<Option<State>, Error> {
        read(&self.v1_folder(), if self.is_live() { boot } else { EARLIER_BOOTS })
    }

    pub(super) fn v1_predecessor(&self, name: &Name) -> Result<Option<PathBuf>, Error> {
        let instances = self.root.at(CLOUD).join("instances");
        let folders =
            disk::names(&instances)?.into_iter().map(|id| instances.join(id).join("bootseal"));
        Ok(folders.into_iter().find(|folder| {
            let state = read(folder, EARLIER_BOOTS);
            state.is_ok_and(|s| s.is_some_and(|s| s.retired && s.name() == Some(name)))
        }))
    }

    /// Each step can be done again, until the new state is saved.
    pub fn migrate(&self, host: &dyn Host, state: &mut State) -> Result<(), Error> {
        let old = self.v1_folder();
        self.take_residue_from(&old)?;
        if let Some(stub) = disk::read(&old.join("stub"))? {
            files::write(&self.replacement(), stub)?;
        }
        if self.adopter().exists() {
            self.install_adopter()?;
        }
        // The semaphores as they stood before a boot that did not get the payload again.
        if let Some(baseline) = disk::json::<BTreeMap<String, String>>(&old.join("baseline"))? {
            for name in disk::names(&self.semaphore(""))? {
                let content = disk::text(&self.semaphore(&name))?;
                if baseline.get(&name).is_none_or(|before| before.trim() != content) {
                    self.clear_semaphore(&name)?;
                }
            }
            self.clear_semaphore("config_set_hostname")?;
        }
        if old.join("keep-host-keys").exists() {
            disk::refresh(&self.semaphore("config_held_ssh"), "")?;
        }
        state.boots.keys().try_for_each(|boot| self.mark(boot))?;
        self.migrate_memory(host, state)?;
        self.install()?;
        self.leave_on_disk(state, true)?;
        // The new state must not outlast the marks, or the instance would seem forgotten.
        host.sync()?;
        state.record("migrated the state of version 1");
        self.store.save(state)?;

        let files = ["state.json", "receipt", "baseline", "keep-host-keys", "stub", "live"];
        Ok(files.iter().chain(&RESIDUE).try_for_each(|name| disk::remove(&old.join(name)))?)
    }

    /// Version 1 mounted a tmpfs on the scripts folder, and another for the merged cloud-config.
    fn migrate_memory(&self, host: &dyn Host, state: &State) -> Result<(), Error> {
        if !self.holds_payload() {
            return Ok(());
        }
        let (folder, mut names) = (self.instance("scripts"), Vec::new());
        self.mount_scripts(host)?;
        for name in disk::names(&folder)? {
            let (from, to) = (folder.join(&name), self.tmpfs().join(&name));
            if from.symlink_metadata().is_ok_and(|script| script.is_file()) {
                fs::copy(&from, &to).map_err(failed("write", &to))?;
                names.push(name);
            }
        }
        files::write(&self.root.memory("scripts"), names.join("\n"))?;
        host.unmount(&folder)?;
        host.unmount(&self.v1_folder().join("live"))?;
        for name in names.iter().filter(|name| !folder.join(name).exists()) {
            let link = folder.join(name);
            symlink(self.tmpfs().join(name), &link).map_err(failed("link", &link))?;
        }
        if self.is_live() && !state.retired { self.note_outcome(host) } else { Ok(()) }
    }

    /// The evidence that cloud-init's own result gives, since no hand-off has noted any.
    fn note_outcome(&self, host: &dyn Host) -> Result<(), Error> {
        let output = Some("/var/log/cloud-init-output.log".into());
        let mut notes = vec![
            Note::Pass { given: Given::Payload, cause: None, message: None },
            Note::Taken {
                modules: Vec::new(),
                scripts: Vec::new(),
                may_shut_down: Vec::new(),
                output,
            },
        ];
        if let Some(result) = disk::json::<Value>(&self.root.at("/run/cloud-init/result.json"))? {
            if result["v1"]["errors"].as_array().is_none_or(|errors| !errors.is_empty()) {
                let message = "cloud-init ended in error".into();
                notes.push(Note::Doubt { cause: Cause::ModuleFailed, message });
            }
            notes.extend(STAGES.map(|stage| Note::Stage { stage: stage.into() }));
        }
        let path = self.root.memory("evidence");
        Ok(notes.into_iter().try_for_each(|note| evidence::append(&path, note, host.uptime()))?)
    }

    /// Whether a migration must wait: cloud-init is still using what version 1 has mounted.
    pub fn is_run_by_v1_agent(&self, activity: Activity) -> bool {
        self.holds_payload() && activity == Activity::Busy
    }
}
