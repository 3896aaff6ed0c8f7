//! What the agent asks of the machine besides files: systemd, mounts, accounts and the console.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{File, OpenOptions};
use std::io::{self, Write};
use std::net::IpAddr;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::process::{Command, ExitStatus, Stdio};
use std::time::Duration;

use nix::fcntl::OFlag;
use nix::mount::{MntFlags, MsFlags, mount, umount2};
use nix::sys::statvfs::{FsFlags, statvfs};

use super::{Error, disk};
use crate::azure::Network;
use crate::files::failed;
use crate::settings::{self, Settings, Side};
use crate::ticket::Roots;

pub const UNIT: &str = "bootseal-agent.service";
/// It has a job while the machine shuts down. Before systemd 246, `is-system-running` does not
/// show a shutdown that interrupts the boot.
pub const SHUTDOWN: &str = "shutdown.target";
const WATCHER: &str = "bootseal-watch.service";

/// The tests stand a model of a machine in its place.
pub trait Host: Send + Sync {
    fn network(&self, settings: &Settings) -> Result<Network, settings::Error>;
    fn trusted_roots(&self) -> Option<Roots>;
    fn name_and_addresses(&self) -> Result<(String, Vec<IpAddr>), Error>;
    /// On the clock that Python calls monotonic.
    fn uptime(&self) -> Duration;
    /// Those of `units` that are starting or stopping, or waiting to.
    fn jobs(&self, units: &[&str]) -> Result<Vec<String>, Error>;
    /// Starts `bootseal-agent watch` in a unit, unless it is running.
    fn start_watcher(&self) -> Result<(), Error>;
    /// Starts a unit that runs each command, even if the one before it failed. It does not wait.
    fn start_commands(&self, unit: &str, commands: &[String]) -> Result<(), Error>;
    /// After someone else has finished what the agent's unit gave up on.
    fn forget_unit_failure(&self);
    fn lock_account(&self, name: &str) -> Result<bool, Error>;
    /// Pipes `name:hash` lines to `chpasswd` or `chgpasswd`.
    fn set_hashes(&self, program: &'static str, lines: &[u8]) -> Result<(), Error>;
    /// Has systemd read its units again, and start these services as they now stand.
    fn reload(&self, services: &BTreeSet<String>) -> Result<(), Error>;
    /// It does not wait.
    fn reboot(&self) -> Result<(), Error>;
    /// Mounts a tmpfs, on which programs may run if they may in the folder `like`.
    fn mount_memory(&self, folder: &Path, like: &Path) -> Result<(), Error>;
    /// Files that are open stay readable.
    fn unmount(&self, folder: &Path) -> Result<(), Error>;
    /// Returns when all that was written to local disks would outlast a power cut.
    fn sync(&self) -> Result<(), Error>;
    fn console(&self, line: &str) -> io::Result<()>;
    /// Tells the stub's glue, which reads the agent's output, that it can load the hand-off.
    fn close_output(&self);
}

/// The machine that this runs on.
pub struct System;

fn command(program: &str, arguments: &[&str]) -> Command {
    let mut command = Command::new(program);
    command
        .args(arguments)
        .env("PATH", "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin");
    command
}

/// Runs a program to its end, and returns what it printed.
pub(super) fn output(
    program: &'static str,
    arguments: &[&str],
) -> Result<(ExitStatus, String), Error> {
    let done = command(program, arguments)
        .stdin(Stdio::null())
        .output()
        .map_err(|e| Error::Program { program, why: e.to_string() })?;
    Ok((done.status, String::from_utf8_lossy(&[done.stdout, done.stderr].concat()).trim().into()))
}

pub fn run(program: &'static str, arguments: &[&str]) -> Result<String, Error> {
    match output(program, arguments)? {
        (status, printed) if status.success() => Ok(printed),
        (_, why) => Err(Error::Program { program, why }),
    }
}

/// Without `--no-block`, a call from a boothook would wait for the very stage that it is in.
fn start_unit(unit: &str, properties: &[&str], command: &[&str]) -> Result<(), Error> {
    let mut arguments = vec!["--quiet", "--collect", "--no-block", "--unit", unit];
    arguments.extend(properties.iter().flat_map(|property| ["--property", property]));
    run("systemd-run", &[&arguments, command].concat()).map(drop)
}

impl Host for System {
    fn network(&self, settings: &Settings) -> Result<Network, settings::Error> {
        Network::new(Side::Node, settings)
    }

    fn trusted_roots(&self) -> Option<Roots> {
        Roots::usable(crate::net::tls::system_roots())
    }

    fn name_and_addresses(&self) -> Result<(String, Vec<IpAddr>), Error> {
        let fail = || failed("read", "the host's name and addresses".as_ref());
        let addresses = nix::ifaddrs::getifaddrs().map_err(fail())?.filter_map(|interface| {
            let address = interface.address?;
            let v4 = address.as_sockaddr_in().map(|v4| v4.ip().into());
            v4.or(address.as_sockaddr_in6().map(|v6| v6.ip().into()))
        });
        Ok((
            nix::unistd::gethostname().map_err(fail())?.to_string_lossy().into(),
            addresses.collect(),
        ))
    }

    fn uptime(&self) -> Duration {
        nix::time::ClockId::CLOCK_MONOTONIC.now().map(Into::into).unwrap_or_default()
    }

    fn jobs(&self, units: &[&str]) -> Result<Vec<String>, Error> {
        let list = || run("systemctl", &[&["list-jobs", "--no-legend", "--full"], units].concat());
        // systemd does not answer while a package upgrade re-executes it.
        let jobs = (0..5).fold(list(), |listed, _| {
            listed.or_else(|_| {
                std::thread::sleep(Duration::from_secs(1));
                list()
            })
        })?;
        Ok(jobs.split_whitespace().filter(|word| units.contains(word)).map(Into::into).collect())
    }

    fn start_watcher(&self) -> Result<(), Error> {
        let agent = std::env::current_exe().map_err(failed("find", Path::new("the agent")))?;
        // It starts at once, since even `bootcmd` may reboot. systemd stops units in the reverse
        // order: this one after cloud-init's, and before the network and the disks.
        let properties = [
            "Description=Watch the bootseal bootstrap",
            "DefaultDependencies=no",
            "Conflicts=shutdown.target",
            "Before=shutdown.target cloud-config.service cloud-final.service",
            "After=network.target systemd-resolved.service local-fs.target",
            "IgnoreOnIsolate=yes",
            // Or the signal would also reach the first programs that it runs in answer.
            "KillMode=mixed",
            "LimitCORE=0",
        ];
        match start_unit(WATCHER, &properties, &[&agent.to_string_lossy(), "watch"]) {
            Err(_) if run("systemctl", &["cat", WATCHER]).is_ok() => Ok(()),
            outcome => outcome,
        }
    }

    fn start_commands(&self, unit: &str, commands: &[String]) -> Result<(), Error> {
        let steps = commands.iter().map(|command| format!("ExecStartPre=-/usr/bin/env {command}"));
        let steps: Vec<_> = steps.collect();
        let mut properties = vec![
            "Type=oneshot",
            "KillMode=process",
            "TasksMax=infinity",
            "StandardOutput=journal+console",
            "After=bootseal-watch.service",
        ];
        properties.extend(steps.iter().map(String::as_str));
        start_unit(unit, &properties, &["/bin/true"])
    }

    fn forget_unit_failure(&self) {
        drop(output("systemctl", &["reset-failed", UNIT]));
    }

    /// A locked password alone would leave the account's SSH keys working.
    fn lock_account(&self, name: &str) -> Result<bool, Error> {
        let accounts = disk::text(Path::new("/etc/passwd"))?;
        let exists = accounts.lines().any(|line| line.split(':').next() == Some(name));
        if exists {
            run("usermod", &["--lock", "--expiredate", "1", "--", name])?;
        }
        Ok(exists)
    }

    /// What the program says is dropped, since it can quote a hash.
    fn set_hashes(&self, program: &'static str, lines: &[u8]) -> Result<(), Error> {
        let mut command = command(program, &["--encrypted"]);
        let ended =
            command.stdin(Stdio::piped()).stderr(Stdio::null()).spawn().and_then(|mut child| {
                let written = child.stdin.take().expect("it is piped").write_all(lines);
                child.wait().and_then(|status| {
                    if status.success() {
                        written
                    } else {
                        Err(io::Error::other(status.to_string()))
                    }
                })
            });
        ended.map_err(|error| Error::Program { program, why: error.to_string() })
    }

    fn reload(&self, services: &BTreeSet<String>) -> Result<(), Error> {
        super::reload::reload(services)
    }

    fn reboot(&self) -> Result<(), Error> {
        // `systemctl reboot` asks logind, and returns before there is a job to be seen.
        let arguments = ["start", "--no-block", "--job-mode=replace-irreversibly", "reboot.target"];
        run("systemctl", &arguments).map(drop)
    }

    fn mount_memory(&self, folder: &Path, like: &Path) -> Result<(), Error> {
        let mut flags = MsFlags::MS_NOSUID | MsFlags::MS_NODEV;
        let model = statvfs(like).map_err(failed("read", like))?;
        flags.set(MsFlags::MS_NOEXEC, model.flags().contains(FsFlags::ST_NOEXEC));
        let mounted = mount(Some("bootseal"), folder, Some("tmpfs"), flags, Some("mode=0755"));
        Ok(mounted.map_err(failed("mount a tmpfs on", folder))?)
    }

    fn unmount(&self, folder: &Path) -> Result<(), Error> {
        match umount2(folder, MntFlags::MNT_DETACH) {
            Err(nix::Error::EINVAL | nix::Error::ENOENT) => Ok(()),
            outcome => Ok(outcome.map_err(failed("unmount", folder))?),
        }
    }

    /// A plain `sync` reports no error, and could hang on a network file system.
    fn sync(&self) -> Result<(), Error> {
        let mounts = disk::text(Path::new("/proc/self/mounts"))?;
        for path in ["/".into(), "/etc".into()].into_iter().chain(local_disks(&mounts)) {
            let path = Path::new::<String>(&path);
            match File::open(path) {
                // A later mount hides it, or it has gone since the list was read.
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                opened => opened
                    .and_then(|folder| Ok(nix::unistd::syncfs(folder)?))
                    .map_err(failed("sync", path))?,
            }
        }
        Ok(())
    }

    /// A stuck serial line must not stop the boot.
    fn console(&self, line: &str) -> io::Result<()> {
        let flags = OFlag::O_NOCTTY | OFlag::O_NONBLOCK;
        let console =
            OpenOptions::new().append(true).custom_flags(flags.bits()).open("/dev/console");
        console?.write_all(format!("{line}\n").as_bytes())
    }

    fn close_output(&self) {
        if let Ok(nowhere) = OpenOptions::new().write(true).open("/dev/null") {
            let _ = nix::unistd::dup2_stdout(nowhere);
        }
    }
}

/// One mount point of each writable file system on a block device.
fn local_disks(mounts: &str) -> impl Iterator<Item = String> {
    let mut disks = BTreeMap::new();
    for line in mounts.lines() {
        if let [source, path, kind, options, ..] = line.split(' ').collect::<Vec<_>>()[..]
            && (source.starts_with("/dev/") || kind == "zfs")
            && options.starts_with("rw")
        {
            disks.entry(source).or_insert(path.replace("\\040", " "));
        }
    }
    disks.into_values()
}

#[cfg(test)]
mod tests {
    #[test]
    fn data_disks_are_synced_once_each_and_network_shares_never() {
        let mounts = "/dev/sda1 / ext4 rw,relatime 0 0\n\
                      /dev/sdc1 /var/lib/etcd\\040disk xfs rw 0 0\n\
                      /dev/sdc1 /var/lib/bound xfs rw 0 0\n\
                      /dev/sr0 /media udf ro 0 0\n\
                      //host/share /mnt/share cifs rw 0 0\n\
                      host:/export /mnt/nfs nfs4 rw 0 0\n";
        assert_eq!(super::local_disks(mounts).collect::<Vec<_>>(), ["/", "/var/lib/etcd disk"]);
    }
}
