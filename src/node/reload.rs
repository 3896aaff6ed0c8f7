//! Has a boot that is under way start services as if their files had been there from its start.

use std::collections::BTreeSet;

use super::Error;
use super::host::{output, run};

/// What `systemctl` exits with for a unit that only a dependency may start.
const NOT_BY_HAND: i32 = 4;
const WANTED: [&str; 5] =
    ["show", "--value", "--property=Wants", "default.target", "multi-user.target"];

/// systemd planned its jobs from the stand-ins. A job runs the new commands after a reload, but
/// only a new request brings in what the unit now wants.
pub fn reload(services: &BTreeSet<String>) -> Result<(), Error> {
    let before = run("systemctl", &WANTED)?;
    run("systemctl", &["daemon-reload"])?;
    let names = services.iter().filter(|name| !name.ends_with("@.service")).map(|name| &**name);
    let show = ["show", "--property=Id,AssertResult,AssertTimestampMonotonic", "--"];
    // Side by side, since the boot is waiting.
    let [now, jobs, shown] = std::thread::scope(|threads| {
        let show = Vec::from_iter(show.into_iter().chain(names));
        [WANTED.to_vec(), vec!["list-jobs", "--no-legend", "--full"], show]
            .map(|arguments| threads.spawn(move || run("systemctl", &arguments)))
            .map(|asked| asked.join().expect("running a program does not panic"))
    });
    let (now, jobs, shown) = (now?, jobs?, shown?);
    // A generator, such as Podman's, makes units of files that were empty at first.
    let before = BTreeSet::from_iter(before.split_whitespace());
    let generated = now.split_whitespace().filter(|unit| !before.contains(unit));
    let queued = queued(&jobs, services);

    let start =
        |units: &[&str]| output("systemctl", &[&["start", "--no-block", "--"], units].concat());
    let all: Vec<_> =
        queued.iter().map(|(_, unit)| *unit).chain(turned_away(&shown)).chain(generated).collect();
    if all.is_empty() || start(&all)?.0.success() {
        return Ok(());
    }
    // On the plain machine, a unit that requires a missing one gets no job.
    for (job, unit) in queued {
        if !matches!(start(&[unit])?.0.code(), Some(0 | NOT_BY_HAND)) {
            tracing::warn!("systemd cannot start {unit}; see `systemctl status {unit}`");
            output("systemctl", &["cancel", job])?;
        }
    }
    Ok(())
}

/// The number and unit of each waiting job that starts one of `services`, or an instance of one.
fn queued<'a>(jobs: &'a str, services: &BTreeSet<String>) -> Vec<(&'a str, &'a str)> {
    let is_listed = |unit: &str| {
        let template = unit.split_once('@').map(|(stem, _)| format!("{stem}@.service"));
        let is_instance = template.is_some_and(|it| services.contains(&it));
        services.contains(unit) || is_instance && unit.ends_with(".service")
    };
    let rows =
        jobs.lines().filter_map(|line| match line.split_whitespace().collect::<Vec<_>>()[..] {
            [job, unit, "start", "waiting"] if is_listed(unit) => Some((job, unit)),
            _ => None,
        });
    rows.collect()
}

/// The units whose assertions were checked, and failed. An image's own early service may have met
/// its gate before the fill.
fn turned_away(shown: &str) -> impl Iterator<Item = &str> {
    shown.split("\n\n").filter_map(|unit| {
        let has = |wanted| unit.lines().any(|line| line == wanted);
        let name = unit.lines().find_map(|line| line.strip_prefix("Id="));
        name.filter(|_| has("AssertResult=no") && !has("AssertTimestampMonotonic=0"))
    })
}
