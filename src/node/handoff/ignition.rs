//! The hand-off on an Ignition machine. Ignition has made the sealed files empty, with their owners,
//! modes and labels, so the agent writes into them in place.
//!
//! Removing `pending` is the one commit. Until then the payload's services cannot start, and the
//! fill can be repeated from its start.

use std::collections::BTreeMap;
use std::fs::{self, File, OpenOptions};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt, fchown};
use std::path::PathBuf;

use nix::fcntl::OFlag;
use serde::{Deserialize, Serialize};
use zeroize::Zeroizing;

use super::{Activity, Evidence, Given, Offer};
use crate::Ticket;
use crate::envelope::{Generation, Name};
use crate::files::{self, failed, read_ticket};
use crate::format::fill::{FOLDER, Fill, PENDING, TICKET, Target, UNITS};
use crate::node::Error;
use crate::node::disk::{self, Root};
use crate::node::host::Host;
use crate::node::plan::Seen;
use crate::node::store::{State, Store};

/// The unit that holds the boot for the fill.
pub const HOLD: &str = UNITS[0];
/// While one of these exists, the next boot runs Ignition again, which empties the files.
const FIRST_BOOT: [&str; 3] =
    ["/boot/ignition.firstboot", "/boot/flatcar/first_boot", "/boot/coreos/first_boot"];
/// In memory: systemd has read the filled units in this boot, before it started any.
const RELEASED: &str = "released";

/// Written when the files are whole and synced.
#[derive(Serialize, Deserialize)]
struct Receipt {
    name: Name,
    generation: Generation,
    boot: String,
}

#[derive(Clone)]
pub struct Ignition {
    root: Root,
    pub store: Store,
}

impl Ignition {
    /// `None` unless Ignition has applied a stub on this machine.
    pub fn find(root: &Root) -> Result<Option<Self>, Error> {
        let store = Store::open(root, Some("ignition".into()))?;
        Ok(root.at(FOLDER).exists().then(|| Self { root: root.clone(), store }))
    }

    pub fn ticket(&self) -> Result<Ticket, Error> {
        Ok(read_ticket(&self.root.at(TICKET))?)
    }

    fn receipt_file(&self) -> PathBuf {
        self.root.at(FOLDER).join("filled")
    }

    /// `None` until the files are committed. A captured image may have another seal's.
    fn receipt(&self) -> Result<Option<Receipt>, Error> {
        let receipt = disk::json::<Receipt>(&self.receipt_file())?;
        let is_another =
            |receipt: &Receipt| self.ticket().is_ok_and(|it| it.claim.name != receipt.name);
        Ok(receipt.filter(|receipt| !self.is_pending() && !is_another(receipt)))
    }

    fn is_pending(&self) -> bool {
        self.root.at(PENDING).exists()
    }

    /// A state that is from before Ignition last ran, as on a captured image, counts for nothing.
    pub fn state(&self) -> Result<Option<State>, Error> {
        Ok(self.store.load()?.filter(|state| state.boots.is_empty() || !self.is_pending()))
    }

    pub fn has_filled(&self) -> bool {
        self.receipt().is_ok_and(|receipt| receipt.is_some())
    }

    fn may_run_again(&self) -> bool {
        // Flatcar's boot loader says `detected` for the flag. Someone's own argument may stay.
        let arguments = disk::text(&self.root.at("/proc/cmdline")).unwrap_or_default();
        let is_forced =
            |argument| matches!(argument, "flatcar.first_boot=1" | "coreos.first_boot=1");
        FIRST_BOOT.iter().any(|flag| self.root.at(flag).exists())
            || arguments.split(' ').any(is_forced)
    }

    pub fn activity(&self, jobs: &[String]) -> Activity {
        let is_busy = jobs.iter().any(|job| job == HOLD) || self.may_run_again();
        if is_busy { Activity::Busy } else { Activity::Idle }
    }

    pub fn observe(&self, stored: &State, seen: Seen) -> Result<Seen, Error> {
        let seen = Seen { has_residue: true, is_durable: true, ..seen };
        let Some(Receipt { generation, boot, .. }) = self.receipt()? else { return Ok(seen) };
        // A boot that went on without the files has not started their services.
        let is_in_effect = boot != seen.boot || self.root.memory(RELEASED).exists();
        let order = Some(if stored.retired { Given::Residue } else { Given::Payload });
        let is_first_boot = self.may_run_again();
        let evidence = Evidence {
            given: order.filter(|_| is_in_effect),
            generation: Some(generation),
            finished: !is_first_boot,
            running: is_first_boot.then(|| "its first boot".into()),
            ..Evidence::default()
        };
        Ok(Seen {
            evidence,
            order,
            remembered: [boot].into(),
            holds_payload: !is_in_effect,
            ..seen
        })
    }

    /// A given ticket must be for the files that Ignition has made here.
    pub fn check(&self, ticket: &Ticket) -> Result<(), Error> {
        match self.ticket() {
            Ok(own) if own.clear != ticket.clear => Err(Error::OtherGuest),
            _ => Ok(()),
        }
    }

    pub fn offer(&self, host: &dyn Host, offer: Offer) -> Result<(), Error> {
        let fill = Fill::read(offer.payload.expose());
        let fill = fill.filter(|fill| Some(fill.digest) == offer.ticket.clear);
        let fill = fill.ok_or(Error::OtherGuest)?;
        if offer.is_replacement {
            files::write(&self.root.at(TICKET), offer.ticket.expose().as_bytes())?;
        }
        self.write_files(&fill)?;
        self.replace_units(host, &fill)?;
        set_passwords(host, &fill)?;
        host.sync()?;

        let (name, boot) = (offer.ticket.claim.name.clone(), offer.boot.into());
        let receipt = Receipt { name, generation: offer.generation, boot };
        files::write(&self.receipt_file(), serde_json::json!(receipt).to_string())?;
        disk::remove(&self.root.at(PENDING))?;
        // Or a power cut could have the fill undo what the services have changed since.
        let folder = self.root.at(FOLDER);
        File::open(&folder).and_then(|it| it.sync_all()).map_err(failed("sync", &folder))?;
        disk::remove(&self.root.memory("cause"))?;

        if offer.is_awaited {
            host.reload(&fill.clear.held)?;
            disk::refresh(&self.root.memory(RELEASED), "")?;
        }
        Ok(())
    }

    fn write_files(&self, fill: &Fill) -> Result<(), Error> {
        // Where each append starts, kept so that a second fill adds nothing twice.
        let pending = self.root.at(PENDING);
        let mut starts: BTreeMap<String, u64> = disk::json(&pending)?.unwrap_or_default();
        let known = starts.len();
        for (to, _) in &fill.pieces {
            if let Target::Append(path) = to {
                let file = self.root.at(path);
                let length = file.metadata().map_err(failed("fill", &file))?.len();
                starts.entry(path.clone()).or_insert(length);
            }
        }
        if starts.len() > known {
            // The lengths must not outlast the bytes that Ignition wrote.
            for file in starts.keys().map(|path| self.root.at(path)) {
                File::open(&file).and_then(|it| it.sync_all()).map_err(failed("sync", &file))?;
            }
            files::write(&pending, serde_json::json!(starts).to_string())?;
        }

        for (to, content) in &fill.pieces {
            let (file, start) = match to {
                Target::File(path) => (self.root.at(path), 0),
                Target::Append(path) => (self.root.at(path), starts[path]),
                _ => continue,
            };
            // Ignition made a regular file. A link or a pipe in its place is someone else's doing.
            let flags = OFlag::O_NOFOLLOW | OFlag::O_NONBLOCK;
            let opened = OpenOptions::new().write(true).custom_flags(flags.bits()).open(&file);
            let written = opened.and_then(|opened| {
                opened.set_len(start)?;
                opened.write_all_at(content, start)
            });
            written.map_err(failed("fill", &file))?;
        }
        Ok(())
    }

    /// systemd takes an empty unit for a masked one. If a power cut left one so, the next boot
    /// would neither enable nor start it. So these are written aside, and renamed once synced.
    fn replace_units(&self, host: &dyn Host, fill: &Fill) -> Result<(), Error> {
        let mut written = Vec::new();
        for (to, content) in &fill.pieces {
            let Target::Unit(path) = to else { continue };
            // The name is always the same, so a second fill leaves no copy behind.
            let file = self.root.at(path);
            let aside = file.with_added_extension("bootseal");
            disk::remove(&aside)?;
            let write = || {
                let old = file.metadata()?;
                let new =
                    OpenOptions::new().write(true).create_new(true).mode(0o600).open(&aside)?;
                new.write_all_at(content, 0)?;
                fchown(&new, Some(old.uid()), Some(old.gid()))?;
                new.set_permissions(old.permissions())
            };
            write().map_err(failed("fill", &file))?;
            written.push((aside, file));
        }
        if !written.is_empty() {
            host.sync()?;
        }
        for (aside, file) in written {
            fs::rename(aside, &file).map_err(failed("fill", &file))?;
        }
        Ok(())
    }
}

fn set_passwords(host: &dyn Host, fill: &Fill) -> Result<(), Error> {
    let [mut users, mut groups] = [(); 2].map(|()| Zeroizing::new(Vec::new()));
    for (to, hash) in &fill.pieces {
        let (lines, name) = match to {
            Target::User(name) => (&mut users, name),
            Target::Group(name) => (&mut groups, name),
            _ => continue,
        };
        lines.extend([name.as_bytes(), b":", hash, b"\n"].into_iter().flatten());
    }
    let mut all = [("chpasswd", users), ("chgpasswd", groups)].into_iter();
    all.try_for_each(|(program, lines)| match lines.is_empty() {
        true => Ok(()),
        false => host.set_hashes(program, &lines),
    })
}
