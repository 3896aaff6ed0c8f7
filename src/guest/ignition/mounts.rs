//! Whether the agent will find a file where Ignition put it.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::early::Reason;
use super::entries::{Entry, is_under, items, text};
use super::is_spec_2;
use super::refusal::Refusal;
use crate::format::fill::Clear;
use crate::guest::problem::Problem;

const HIDDEN: [&str; 6] = ["/dev", "/proc", "/run", "/sys", "/tmp", "/var/run"];

pub struct Mounts<'a> {
    /// Where Ignition mounts file systems while it writes.
    mount_points: Vec<&'a str>,
    /// The config's mount units by their mount points.
    units: BTreeMap<&'a str, MountUnit<'a>>,
}

struct MountUnit<'a> {
    name: &'a str,
    is_enabled: bool,
    /// Such a mount waits for the fill, which so cannot wait for it.
    needs_network: bool,
}

impl<'a> Mounts<'a> {
    pub fn new(config: &'a Value, entries: &'a [Entry], enabled: &BTreeSet<String>) -> Self {
        // Specification 2.3 has no mount points.
        let paths =
            items(config, "/storage/filesystems").filter(|_| !is_spec_2(&config["ignition"]));
        let paths = paths.map(|(_, it)| text(&it["path"]).trim_end_matches('/'));
        let units = entries.iter().filter_map(|entry| {
            let name = entry.unit()?.name;
            let point =
                entry.settings.values("Where").last().filter(|_| name.ends_with(".mount"))?;
            let mut options = entry.settings.values("Options").flat_map(|it| it.split(','));
            let needs_network = options.any(|option| option == "_netdev");
            let is_enabled = enabled.contains(name);
            Some((point.trim_end_matches('/'), MountUnit { name, is_enabled, needs_network }))
        });
        Self {
            mount_points: paths.filter(|path| !path.is_empty()).collect(),
            units: units.collect(),
        }
    }

    /// Why the entry must stay in the clear, if it must.
    pub fn place(&self, entry: &Entry, clear: &mut Clear) -> Result<Option<Reason>, Problem> {
        let unmounted = Reason { words: "no unit mounts its file system", may_be_private: false };
        let points = self.mount_points.iter().filter(|point| is_under(&entry.path, point));
        let point = points.max_by_key(|point| point.len());
        let covers = |(over, unit): (&&str, &MountUnit)| {
            unit.is_enabled
                && is_under(&entry.path, over)
                && over.len() > point.map_or(0, |p| p.len())
        };
        if entry.is_elsewhere {
            return Ok(Some(unmounted));
        } else if HIDDEN.iter().any(|it| is_under(&entry.path, it)) || self.units.iter().any(covers)
        {
            return Err(Refusal::Hidden.at(&entry.at));
        }
        Ok(match point.map(|point| self.units.get(point)) {
            Some(Some(unit)) if unit.needs_network => return Err(Refusal::Remote.at(&entry.at)),
            Some(Some(unit)) => {
                clear.after.insert(unit.name.into());
                None
            }
            Some(None) => Some(unmounted),
            None => None,
        })
    }
}
