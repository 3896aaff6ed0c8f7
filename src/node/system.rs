//! systemd, cloud-init and the account database: what the agent asks of them and tells them.

use std::path::Path;
use std::process::{Command, Stdio};

use serde_json::Value;

use super::step::CloudInit;
use super::{Error, paths};

const UNIT: &str = "bootseal-agent.service";
/// Stands in for the unit on an image that has only the binary.
const STAND_IN: &str = "bootseal-finish.service";
const RESTART: &str = "bootseal-cloud-init.service";

/// `systemctl restart` runs the stage units out of order, and their names differ between
/// versions. The script is a unit of its own, so that it ends even if the agent does not, and
/// the payload inherits nothing from an SSH session or the agent's unit.
const RESTART_SCRIPT: &str = "\
    rm -f /var/lib/cloud/data/status.json /var/lib/cloud/data/result.json
    cloud-init init
    systemctl try-reload-or-restart ssh.service sshd.service 2>/dev/null
    cloud-init modules --mode=config
    cloud-init modules --mode=final
    systemctl reset-failed 'cloud-*'
    exit 0";

/// Runs a program to its end, and returns what it printed.
fn output(program: &'static str, arguments: &[&str]) -> Result<(bool, String), Error> {
    let mut command = Command::new(program);
    command
        .args(arguments)
        .env("PATH", "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin");
    let done = command
        .stdin(Stdio::null())
        .output()
        .map_err(|e| Error::Program { program, why: e.to_string() })?;
    Ok((
        done.status.success(),
        String::from_utf8_lossy(&[done.stdout, done.stderr].concat()).trim().into(),
    ))
}

fn run(program: &'static str, arguments: &[&str]) -> Result<String, Error> {
    match output(program, arguments)? {
        (true, printed) => Ok(printed),
        (false, why) => Err(Error::Program { program, why }),
    }
}

pub fn is_stopping() -> Result<bool, Error> {
    Ok(output("systemctl", &["is-system-running"])?.1 == "stopping")
}

/// A stage's unit has a job from the start of the boot until the stage ends.
pub fn cloud_init() -> Result<CloudInit, Error> {
    let stages = ["cloud-init*.service", "cloud-config.service", "cloud-final.service", RESTART];
    let jobs = run("systemctl", &[&["list-jobs", "--no-legend"][..], &stages].concat())?;
    let has = |name| Path::new("/run/cloud-init").join(name).exists();
    Ok(if jobs.contains(".service") {
        CloudInit::Busy
    } else if !has("status.json") || !Path::new(paths::INSTANCE).exists() {
        CloudInit::Absent
    } else if has("result.json") {
        CloudInit::Ended
    } else {
        CloudInit::Broken
    })
}

/// Whether no stage of the last run had an error. `result.json` would not do: there is none if
/// the payload disabled cloud-init and rebooted.
pub fn cloud_init_succeeded() -> Result<bool, Error> {
    let status = paths::read_if_there(&Path::new(paths::CLOUD).join("data/status.json"))?;
    let status: Value = serde_json::from_slice(&status.unwrap_or_default()).unwrap_or_default();
    let failed =
        |stage: &Value| stage["errors"].as_array().is_some_and(|errors| !errors.is_empty());
    Ok(status["v1"].as_object().is_some_and(|stages| !stages.values().any(failed)))
}

pub fn cloud_init_version() -> Result<String, Error> {
    Ok(run("cloud-init", &["--version"])?.rsplit(' ').next().unwrap_or_default().into())
}

/// Returns when the last stage has ended.
pub fn restart_cloud_init() -> Result<(), Error> {
    let properties =
        ["Type=oneshot", "KillMode=process", "TasksMax=infinity", "StandardOutput=journal+console"];
    let mut arguments = vec!["--quiet", "--collect", "--unit", RESTART];
    arguments.extend(properties.into_iter().flat_map(|property| ["--property", property]));
    arguments.extend(["/bin/sh", "-c", RESTART_SCRIPT]);
    run("systemd-run", &arguments).map(drop)
}

pub fn unit_is_enabled() -> bool {
    let wanted =
        |root| Path::new(root).join("systemd/system/multi-user.target.wants").join(UNIT).exists();
    ["/etc", "/usr/lib", "/lib"].into_iter().any(wanted)
}

pub fn unit_is_running() -> bool {
    let jobs = run("systemctl", &["list-jobs", "--no-legend", UNIT, STAND_IN]);
    jobs.is_ok_and(|jobs| jobs.contains(".service"))
}

/// Makes sure that `run` follows cloud-init in this boot.
pub fn arrange_run() -> Result<(), Error> {
    if unit_is_enabled() || unit_is_running() {
        return Ok(());
    }
    let agent =
        std::env::current_exe().map_err(crate::files::failed("find", Path::new("the agent")))?;
    // Without --no-block this would wait for the very stage that it is called from.
    let options = ["--quiet", "--collect", "--no-block", "--unit", STAND_IN];
    let properties = ["--property=Type=oneshot", "--property=After=cloud-final.service"];
    run("systemd-run", &[&options[..], &properties, &[&agent.to_string_lossy(), "run"]].concat())
        .map(drop)
}

/// After a person has finished what the unit gave up on.
pub fn forget_unit_failure() -> Result<(), Error> {
    output("systemctl", &["reset-failed", UNIT]).map(drop)
}

/// A locked password alone would leave the account's SSH keys working.
pub fn lock_account(name: &str) -> Result<bool, Error> {
    let accounts = paths::read_if_there(Path::new("/etc/passwd"))?.unwrap_or_default();
    let exists =
        String::from_utf8_lossy(&accounts).lines().any(|line| line.split(':').next() == Some(name));
    if exists {
        run("usermod", &["--lock", "--expiredate", "1", "--", name])?;
    }
    Ok(exists)
}
