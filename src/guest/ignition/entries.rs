//! All that a config writes to a path, be it as a file, a unit or a drop-in.

use serde_json::Value;

use super::refusal::Refusal;
use super::resource::Resource;
use super::unit::{self, Settings, UnitFile};
use crate::format::fill;
use crate::guest::problem::Problem;
use crate::guest::work::Work;

pub struct Entry {
    /// The JSON pointer of its object.
    pub at: String,
    pub path: String,
    /// Each with its pointer, in the order in which Ignition writes them.
    pub sources: Vec<(String, Resource)>,
    /// It does not append to what the image has.
    pub replaces: bool,
    /// Its source is text, and not a resource.
    pub is_text: bool,
    /// Specification 2.3 puts it on another file system than the root.
    pub is_elsewhere: bool,
    pub mode: Option<u64>,
    /// Empty unless it is a unit's.
    pub settings: Settings,
}

impl Entry {
    pub fn inline(&self) -> impl Iterator<Item = (&str, &[u8])> {
        self.sources.iter().filter_map(|(at, source)| match source {
            Resource::Inline(bytes) => Some((&**at, &bytes[..])),
            Resource::Download => None,
        })
    }

    pub fn unit(&self) -> Option<UnitFile<'_>> {
        UnitFile::at(&self.path).filter(|_| !self.is_elsewhere)
    }
}

/// The items of the list at `pointer`, each with its own.
pub fn items<'a>(
    config: &'a Value,
    pointer: &str,
) -> impl Iterator<Item = (String, &'a Value)> + use<'a> {
    let (list, pointer) = (config.pointer(pointer).and_then(Value::as_array), pointer.to_owned());
    list.into_iter().flatten().enumerate().map(move |(n, item)| (format!("{pointer}/{n}"), item))
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub fn is_under(path: &str, folder: &str) -> bool {
    path.strip_prefix(folder).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

/// In the order in which Ignition writes them.
pub fn read(config: &Value, work: &mut Work) -> Result<Vec<Entry>, Problem> {
    let mut all = Vec::new();
    for (at, file) in items(config, "/storage/files") {
        all.push(read_file(config, at, file, work)?);
    }
    for (list, folder) in [("/systemd/units", UnitFile::FOLDER), ("/networkd/units", NETWORKD)] {
        for (at, unit) in items(config, list) {
            let name = text(&unit["name"]);
            if !unit::is_name(name) {
                return Err(Refusal::Shape("a unit's name").at(&format!("{at}/name")));
            } else if fill::UNITS.contains(&name) {
                return Err(Refusal::Reserved.at(&at));
            }
            for (at, dropin) in items(config, &format!("{at}/dropins")) {
                let path = format!("{folder}{name}.d/{}", text(&dropin["name"]));
                all.extend(read_unit(at, path, dropin));
            }
            all.extend(read_unit(at, format!("{folder}{name}"), unit));
        }
    }
    for entry in &mut all {
        check_path(entry)?;
        if entry.unit().is_some() {
            let parts: Vec<_> = entry.inline().map(|(_, bytes)| bytes).collect();
            work.spend(parts.iter().map(|part| part.len() * SETTING).sum())?;
            entry.settings = Settings::read(&zeroize::Zeroizing::new(parts.concat()));
        }
    }
    Ok(all)
}

/// What a byte of a unit counts as in work, since each setting is kept.
const SETTING: usize = 16;
const NETWORKD: &str = "/etc/systemd/network/";

fn read_file(config: &Value, at: String, file: &Value, work: &mut Work) -> Result<Entry, Problem> {
    let appended = items(config, &format!("{at}/append")).map(|(at, _)| at);
    let mut sources = Vec::new();
    for at in [format!("{at}/contents")].into_iter().chain(appended) {
        sources.extend(Resource::read(config, &at, work)?.map(|source| (at, source)));
    }
    let filesystem = file["filesystem"].as_str();
    Ok(Entry {
        at,
        path: text(&file["path"]).into(),
        sources,
        // Only specification 2.3 names a file system.
        replaces: match filesystem {
            Some(_) => file["append"] != true,
            None => file["contents"]["source"].is_string(),
        },
        is_text: false,
        is_elsewhere: filesystem.is_some_and(|name| name != "root"),
        mode: file["mode"].as_u64(),
        settings: Settings::read(b""),
    })
}

fn read_unit(at: String, path: String, unit: &Value) -> Option<Entry> {
    let contents = unit["contents"].as_str().filter(|contents| !contents.is_empty())?;
    Some(Entry {
        sources: vec![(format!("{at}/contents"), Resource::Inline(Vec::from(contents).into()))],
        at,
        path,
        replaces: true,
        is_text: true,
        is_elsewhere: false,
        mode: None,
        settings: Settings::read(b""),
    })
}

/// Every rule goes by the path, so each file must have only one spelling.
fn check_path(entry: &Entry) -> Result<(), Problem> {
    let is_plain = |name: &str| !matches!(name, "" | "." | "..") && !name.contains('\0');
    if entry.path.len() > 4095 {
        return Err(Refusal::Shape("at a path of under 4,096 bytes").at(&entry.at));
    }
    if !entry.path.strip_prefix('/').is_some_and(|rest| rest.split('/').all(is_plain)) {
        let shape = "at an absolute path without `.`, `..` or an empty name";
        return Err(Refusal::Shape(shape).at(&entry.at));
    }
    let is_our_unit = entry.unit().is_some_and(|it| it.is_body && fill::UNITS.contains(&it.name));
    match is_our_unit || is_under(&entry.path, fill::FOLDER) {
        true => Err(Refusal::Reserved.at(&entry.at)),
        false => Ok(()),
    }
}
