//! Keeps the payload, and the copies that cloud-init makes of it, off the disk.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Read};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use nix::mount::{MntFlags, MsFlags, mount, umount2};

use super::{Error, paths};
use crate::Payload;
use crate::files::{self, failed};

const HANDOFF: &str = include_str!("../../cloud-init/handoff.py");

/// Where cloud-init writes scripts, and the merged cloud-config. A link into /run would not do:
/// /run may be noexec, and a link that dangles after a reboot crashes cloud-init.
fn folders() -> [PathBuf; 2] {
    [paths::instance("scripts"), paths::state("live")]
}

fn is_mounted(folder: &Path) -> bool {
    let device = |path: &Path| fs::metadata(path).map(|metadata| metadata.dev()).ok();
    device(folder) != device(&folder.join(".."))
}

pub fn holds_payload() -> bool {
    paths::memory("payload").exists()
}

/// Puts the payload where the glue looks for it. That is the last step, so it is all or nothing.
pub fn hand_over(payload: &Payload) -> Result<(), Error> {
    let handoff = paths::state("handoff.py");
    if paths::read_if_there(&handoff)?.is_none_or(|old| old != HANDOFF.as_bytes()) {
        files::write(&handoff, HANDOFF)?;
    }
    let live = paths::state("live");
    paths::make_folder(&live)?;
    if !is_mounted(&live) {
        // This shows once the mount is gone, so the early stage of a later boot reads the residue.
        paths::relink(&live.join("cloud-config.txt"), "../residue.yaml")?;
    }
    folders().iter().filter(|folder| !is_mounted(folder)).try_for_each(|folder| cover(folder))?;
    paths::relink(&paths::instance("cloud-config.txt"), "bootseal/live/cloud-config.txt")?;
    paths::remove_if_there(&paths::memory("cause"))?;
    Ok(files::write(&paths::memory("payload"), payload.expose())?)
}

/// Mounts a tmpfs on a folder. Scripts from user data that came before the stub move along.
fn cover(folder: &Path) -> Result<(), files::Error> {
    let mut scripts = paths::files_in(folder)?;
    scripts.retain(|path| path.is_file() && !path.is_symlink());
    let open = |path: PathBuf| Ok((File::open(&path).map_err(failed("read", &path))?, path));
    let scripts = scripts.into_iter().map(open).collect::<Result<Vec<_>, files::Error>>()?;

    let flags = MsFlags::MS_NOSUID | MsFlags::MS_NODEV;
    mount(Some("bootseal"), folder, Some("tmpfs"), flags, Some("mode=0700"))
        .map_err(failed("mount a tmpfs on", folder))?;
    scripts.into_iter().try_for_each(|(mut script, path)| {
        let copy = OpenOptions::new().write(true).create_new(true).mode(0o700).open(&path);
        copy.and_then(|mut copy| io::copy(&mut script, &mut copy))
            .map(drop)
            .map_err(failed("write", &path))
    })
}

/// Leaves cloud-init with the residue alone.
pub fn wipe() -> Result<(), Error> {
    let merged = paths::instance("cloud-config.txt");
    if merged.is_symlink() {
        let residue = paths::read_if_there(&paths::state("residue.yaml"))?.unwrap_or_default();
        files::write(&merged, residue)?;
    }
    let combined = Path::new("/run/cloud-init/combined-cloud-config.json");
    let live = paths::state("live");
    let in_memory = is_mounted(&live).then(|| live.join("cloud-config.txt"));
    for copy in [paths::memory("payload"), combined.into()].into_iter().chain(in_memory) {
        zero(&copy).map_err(failed("wipe", &copy))?;
        paths::remove_if_there(&copy)?;
    }
    // Lazily, and without zeroing: a script may have left a shell running that still reads it.
    for folder in folders().iter().filter(|folder| folder.exists() && is_mounted(folder)) {
        umount2(folder, MntFlags::MNT_DETACH).map_err(failed("unmount", folder))?;
    }
    Ok(["cause", "waiting"]
        .into_iter()
        .try_for_each(|name| paths::remove_if_there(&paths::memory(name)))?)
}

/// The kernel does not clear the pages of a file that is removed.
fn zero(path: &Path) -> io::Result<()> {
    match OpenOptions::new().write(true).open(path) {
        Ok(mut file) => {
            io::copy(&mut io::repeat(0).take(file.metadata()?.len()), &mut file).map(drop)
        }
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        Err(error) => Err(error),
    }
}
