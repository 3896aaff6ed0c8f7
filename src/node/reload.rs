//! Has a boot that is under way start services as if their files had been there from its start.

use std::collections::BTreeSet;

use super::Error;
use super::host::{output, run};

/// What `systemctl` exits with for a unit that only a dependency may start.
const NOT_BY_HAND: i32 = 4;

/// systemd planned its jobs from the stand-ins. A job runs the new commands after a reload, but
/// only a new request brings in what the unit now wants.
pub fn reload(services: &BTreeSet<String>) -> Result<(), Error> {
    let wanted = || {
        run(
            "systemctl",
            &["show", "--value", "--property=Wants", "default.target", "multi-user.target"],
        )
    };
    let before = wanted()?;
    run("systemctl", &["daemon-reload"])?;
    // A generator, such as Podman's, makes units of files that were empty at first.
    let (before, now) = (BTreeSet::from_iter(before.split_whitespace()), wanted()?);
    let generated = now.split_whitespace().filter(|unit| !before.contains(unit));
    let jobs = run("systemctl", &["list-jobs", "--no-legend", "--full"])?;
    let queued = queued(&jobs, services);

    // An image's own early service may have met its gate already.
    let names = services.iter().filter(|name| !name.ends_with("@.service")).map(|name| &**name);
    let show = ["show", "--property=Id,AssertResult,AssertTimestampMonotonic", "--"];
    let shown = run("systemctl", &Vec::from_iter(show.into_iter().chain(names)))?;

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

/// The units whose assertions were checked, and failed.
fn turned_away(shown: &str) -> impl Iterator<Item = &str> {
    shown.split("\n\n").filter_map(|unit| {
        let has = |wanted| unit.lines().any(|line| line == wanted);
        let name = unit.lines().find_map(|line| line.strip_prefix("Id="));
        name.filter(|_| has("AssertResult=no") && !has("AssertTimestampMonotonic=0"))
    })
}
