//! Whether the agent will find a file where Ignition put it.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::early::Reason;
use super::entries::{Entry, is_under, items, text};
use super::refusal::Refusal;
use crate::format::fill::Clear;
use crate::guest::problem::Problem;

const HIDDEN: [&str; 6] = ["/dev", "/proc", "/run", "/sys", "/tmp", "/var/run"];

pub struct Mounts<'a> {
    /// Where Ignition mounts file systems while it writes.
    ignitions: Vec<&'a str>,
    /// The config's mount units by their mount points, and whether each is enabled.
    units: BTreeMap<&'a str, (&'a str, bool)>,
}

impl<'a> Mounts<'a> {
    pub fn new(config: &'a Value, entries: &'a [Entry], enabled: &BTreeSet<String>) -> Self {
        let paths = items(config, "/storage/filesystems").filter(|(_, it)| it["name"].is_null());
        let paths = paths.map(|(_, it)| text(&it["path"]).trim_end_matches('/'));
        let units = entries.iter().filter_map(|entry| {
            let name = entry.unit()?.name;
            let point =
                entry.settings.values("Where").last().filter(|_| name.ends_with(".mount"))?;
            Some((point.trim_end_matches('/'), (name, enabled.contains(name))))
        });
        Self { ignitions: paths.filter(|path| !path.is_empty()).collect(), units: units.collect() }
    }

    /// Why the entry must stay in the clear, if it must.
    pub fn place(&self, entry: &Entry, clear: &mut Clear) -> Result<Option<Reason>, Problem> {
        let unmounted = Reason { words: "no unit mounts its file system", is_customary: false };
        let points = self.ignitions.iter().filter(|point| is_under(&entry.path, point));
        let point = points.max_by_key(|point| point.len());
        let covers = |(over, (_, is_enabled)): (&&str, &(&str, bool))| {
            *is_enabled && is_under(&entry.path, over) && over.len() > point.map_or(0, |p| p.len())
        };
        if entry.is_elsewhere {
            return Ok(Some(unmounted));
        } else if HIDDEN.iter().any(|it| is_under(&entry.path, it)) || self.units.iter().any(covers)
        {
            return Err(Refusal::Hidden.at(&entry.at));
        }
        Ok(match point.map(|point| self.units.get(point)) {
            Some(Some((name, _))) => {
                clear.after.insert((*name).into());
                None
            }
            Some(None) => Some(unmounted),
            None => None,
        })
    }
}
