//! The payload's scripts: files in a tmpfs of the agent's, behind links in cloud-init's folder.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Path, PathBuf};

use super::CloudInit;
use crate::files::{self, failed};
use crate::node::host::{self, Host};
use crate::node::plan::Scripts;
use crate::node::{Error, disk};

/// Not in `/run/bootseal`, which is closed to other users: a payload may open a script to them.
const TMPFS: &str = "/run/bootseal-scripts";

/// What can start a script on a later boot. In `~` stands each home folder.
const STARTERS: [&str; 17] = [
    "/etc/systemd/system",
    "/etc/systemd/user",
    "/usr/lib/systemd/system",
    "/usr/local/lib/systemd/system",
    "/lib/systemd/system",
    "~/.config/systemd/user",
    "/etc/crontab",
    "/etc/anacrontab",
    "/etc/cron.d",
    "/etc/cron.hourly",
    "/etc/cron.daily",
    "/etc/cron.weekly",
    "/etc/cron.monthly",
    "/etc/cron.yearly",
    "/var/spool/cron",
    "/etc/rc.local",
    "/etc/rc.d/rc.local",
];

impl CloudInit {
    pub(super) fn tmpfs(&self) -> PathBuf {
        self.root.at(TMPFS)
    }

    fn is_mounted(&self) -> bool {
        self.tmpfs().symlink_metadata().is_ok_and(|found| found.is_dir())
    }

    pub(super) fn mount_scripts(&self, host: &dyn Host) -> Result<(), Error> {
        if self.is_mounted() {
            return Ok(());
        }
        disk::remove(&self.tmpfs())?;
        disk::make_folder(&self.tmpfs())?;
        // A folder without its mount would pass for one on the next try.
        let mounted = host.mount_memory(&self.tmpfs(), &self.instance(""));
        mounted.inspect_err(|_| drop(disk::remove(&self.tmpfs())))
    }

    /// All in the tmpfs but the links that lead back to the files beside the scripts.
    fn in_memory(&self) -> Result<Vec<String>, Error> {
        let mut names = if self.is_mounted() { disk::names(&self.tmpfs())? } else { Vec::new() };
        names.retain(|name| !self.tmpfs().join(name).is_symlink());
        Ok(names)
    }

    /// Moves to the disk what the payload needs there, and updates the list of such scripts.
    ///
    /// That is each script that something starts later, and whatever a script has itself written
    /// beside its resolved path.
    pub(super) fn keep_scripts(
        &self,
        scripts: &BTreeSet<String>,
        on_disk: &mut BTreeSet<String>,
    ) -> Result<(), Error> {
        let (tmpfs, folder) = (self.tmpfs(), self.instance("scripts"));
        for name in self.in_memory()?.iter().filter(|name| !scripts.contains(*name)) {
            let (from, to) = (tmpfs.join(name), folder.join(name));
            if folder.is_dir() && to.symlink_metadata().is_err() {
                host::run("mv", &["-T", "--", &from.to_string_lossy(), &to.to_string_lossy()])?;
                symlink(&to, &from).map_err(failed("link", &from))?;
            }
        }
        for path in if self.is_mounted() { self.named_paths() } else { BTreeSet::new() } {
            let Some((link, script)) = self.last_link(path) else { continue };
            let Some(found) = script.metadata().ok().filter(|s| s.is_file() && s.len() > 0) else {
                continue;
            };
            files::write(&link, &*files::read_up_to(&script, found.len() as usize)?)?;
            std::os::unix::fs::chown(&link, Some(found.uid()), Some(found.gid()))
                .and_then(|()| fs::set_permissions(&link, found.permissions()))
                .map_err(failed("write", &link))?;
            on_disk.insert(self.root.shown(&link));
        }
        on_disk.retain(|path| self.root.at(path).symlink_metadata().is_ok_and(|f| f.is_file()));
        Ok(())
    }

    /// Every absolute path in a unit, a crontab or rc.local, and each such file that is a link.
    fn named_paths(&self) -> BTreeSet<PathBuf> {
        let accounts = disk::text(&self.root.at("/etc/passwd")).unwrap_or_default();
        let homes: BTreeSet<_> = accounts.lines().filter_map(|l| l.split(':').nth(5)).collect();
        let mut queue: Vec<_> = (STARTERS.iter())
            .flat_map(|place| match place.strip_prefix('~') {
                Some(rest) => homes.iter().map(|home| format!("{home}{rest}")).collect(),
                None => vec![place.to_string()],
            })
            .map(|place| self.root.at(&place))
            .collect();
        let mut named = BTreeSet::new();
        while let Some(path) = queue.pop() {
            let Ok(found) = path.symlink_metadata() else { continue };
            if found.is_dir() {
                queue.extend(disk::names(&path).unwrap_or_default().iter().map(|n| path.join(n)));
            } else if self.last_link(path.clone()).is_some() {
                named.insert(path);
            } else if path.metadata().is_ok_and(|file| file.is_file() && file.len() < 1 << 20) {
                let text = disk::text(&path).unwrap_or_default();
                named.extend(paths_in(&text).map(|path| self.root.at(path)));
            }
        }
        named
    }

    /// If `path` leads to a script in memory: the link that points straight at it, and the script.
    fn last_link(&self, mut path: PathBuf) -> Option<(PathBuf, PathBuf)> {
        let tmpfs = self.tmpfs();
        if path.parent() == Some(&tmpfs) {
            path = self.instance("scripts").join(path.file_name()?);
        }
        // The kernel's own limit on a chain of links.
        for _ in 0..40 {
            let target = path.parent()?.join(fs::read_link(&path).ok()?);
            if target.parent() == Some(&tmpfs) {
                return Some((path, target));
            }
            path = target;
        }
        None
    }

    /// The scripts in memory that a process, or a unit of this boot alone, may read again.
    fn in_use(&self, mut names: Vec<String>) -> Result<Vec<String>, Error> {
        let read = |path: PathBuf| disk::text(&path).unwrap_or_default();
        let mut mentions = String::new();
        for folder in ["/run/systemd/transient", "/run/systemd/system"].map(|f| self.root.at(f)) {
            disk::names(&folder)?.iter().for_each(|unit| mentions += &read(folder.join(unit)));
        }
        let processes = self.root.at("/proc");
        for id in disk::names(&processes)?.iter().filter(|name| name.parse::<u32>().is_ok()) {
            let process = processes.join(id);
            let arguments = read(process.join("cmdline"));
            let folder = fs::read_link(process.join("cwd")).unwrap_or_default();
            for word in arguments.split(['\0', ' ']) {
                mentions += &format!("{}\n", folder.join(word.trim_start_matches("./")).display());
            }
            mentions += &read(process.join("environ"));
        }
        names.retain(|name| mentions.contains(&format!("scripts/{name}")));
        Ok(names)
    }

    pub fn scripts(&self) -> Result<Scripts, Error> {
        if !self.is_mounted() {
            return Ok(Scripts::None);
        }
        let all = self.in_memory()?;
        let all_in_use = !all.is_empty() && self.in_use(all.clone())? == all;
        Ok(if all_in_use { Scripts::InUse } else { Scripts::Unused })
    }

    /// Removes the scripts that nothing uses, and the tmpfs with the last. They are not zeroed:
    /// a shell may still be reading one through a descriptor.
    pub fn wipe_scripts(&self, host: &dyn Host, any_on_disk: bool) -> Result<(), Error> {
        let all = self.in_memory()?;
        let in_use = self.in_use(all.clone())?;
        for name in all.iter().filter(|name| !in_use.contains(name)) {
            disk::remove(&self.tmpfs().join(name))?;
        }
        if in_use.is_empty() {
            host.unmount(&self.tmpfs())?;
            disk::remove(&self.tmpfs())?;
        }
        self.tidy_links(any_on_disk)
    }

    /// Removes links to scripts that are gone. A unit that names a script by its resolved path
    /// then finds it on the disk.
    pub(super) fn tidy_links(&self, any_on_disk: bool) -> Result<(), Error> {
        let folder = self.instance("scripts");
        for link in disk::names(&folder)?.iter().map(|name| folder.join(name)) {
            let is_ours = fs::read_link(&link).is_ok_and(|to| to.parent() == Some(&self.tmpfs()));
            if is_ours && !link.exists() {
                disk::remove(&link)?;
            }
        }
        if any_on_disk && self.tmpfs().symlink_metadata().is_err() {
            symlink(&folder, self.tmpfs()).map_err(failed("link", Path::new(TMPFS)))?;
        }
        Ok(())
    }
}

/// The absolute paths in a file's lines, but for its comments.
fn paths_in(text: &str) -> impl Iterator<Item = &str> {
    let lines = text.lines().filter(|line| !line.trim_start().starts_with(['#', ';']));
    let words = lines
        .flat_map(|line| line.split(|c: char| c.is_whitespace() || "\"'`=;&|<>()".contains(c)));
    // systemd allows these before a command.
    words
        .map(|word| word.trim_start_matches(['-', '@', '+', '!', ':']))
        .filter(|word| word.starts_with('/'))
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_path_is_found_as_units_crontabs_and_shells_write_it() {
        let text = "# /commented\nExecStart=-/a/b x\n@reboot root sh -c '/c;/d' >/e\n(\"/f\")&\n";
        assert_eq!(super::paths_in(text).collect::<Vec<_>>(), ["/a/b", "/c", "/d", "/e", "/f"]);
    }
}
