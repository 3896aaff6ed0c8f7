//! Splits a config into what stays in the clear, and what the agent fills in.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use regex::bytes::Regex;
use serde_json::{Value, json};

use super::early::{Early, Reason};
use super::entries::{self, Entry, is_under, items, text};
use super::exposure::Search;
use super::mounts::Mounts;
use super::refusal::Refusal;
use super::resource::{Bytes, Resource};
use super::{schema, stub};
use crate::format::fill::{Clear, Fill, Target};
use crate::format::payload::Payload;
use crate::guest::credentials::pattern;
use crate::guest::findings::Findings;
use crate::guest::problem::{Flaw, Problem};
use crate::text::printable;

/// They would start without their sealed configuration.
const ALWAYS_HELD: [&str; 6] = [
    "containerd.service",
    "crio.service",
    "docker.service",
    "kubeadm.service",
    "kubelet.service",
    "zincati.service",
];
/// What Ignition itself acts on, by the words in which `seal` lists it.
const FOR_IGNITION: [(&str, &str); 9] = [
    ("/passwd/users/0", "users' names, settings and SSH keys"),
    ("/storage/files/0", "files' paths, owners and modes"),
    ("/storage/disks/0", "disks and partitions"),
    ("/storage/filesystems/0", "file systems"),
    ("/storage/luks/0", "LUKS volumes' settings"),
    ("/kernelArguments/shouldExist/0", "kernel arguments"),
    ("/ignition/proxy/httpProxy", "Ignition's proxy"),
    ("/ignition/proxy/httpsProxy", "Ignition's proxy"),
    ("/ignition/security/tls/certificateAuthorities/0", "Ignition's trust roots"),
];

struct Split<'a> {
    original: &'a Value,
    findings: &'a mut Findings,
    /// It becomes the clear part's.
    config: Value,
    clear: Clear,
    search: Search,
    pieces: BTreeMap<Target, Bytes>,
}

pub fn split(text: &[u8], findings: &mut Findings) -> Result<Payload, Problem> {
    let original = schema::read(text)?;
    let entries = entries::read(&original, &mut findings.read)?;
    for entry in &entries {
        entry.inline().for_each(|(_, bytes)| findings.scanner.whole_file(&entry.path, bytes));
    }
    if findings.is_over_limit() {
        return Err(Flaw::TooMuchInside.into());
    }
    let mut split = Split {
        original: &original,
        findings,
        config: original.clone(),
        clear: Clear::default(),
        search: Search::default(),
        pieces: BTreeMap::new(),
    };
    split.check_ignitions_own()?;
    split.take_contents(&entries)?;
    split.take_passwords()?;

    let Split { config, mut clear, pieces, mut search, .. } = split;
    clear.config = config.as_object().cloned().unwrap_or_default();
    if !stub::has_room(&clear) {
        return Err(Refusal::TooLarge.at(""));
    }
    search.check_strings(&config, "")?;
    let pieces: Vec<_> = pieces.iter().map(|(to, bytes)| (to, &bytes[..])).collect();
    Fill::write(&clear, &pieces).map_err(|_| Flaw::TooLarge.into())
}

impl Split<'_> {
    fn set(&mut self, pointer: &str, value: Value) {
        *self.config.pointer_mut(pointer).expect("it was read from there") = value;
    }

    fn check_ignitions_own(&mut self) -> Result<(), Problem> {
        let (config, work) = (self.original, &mut self.findings.read);
        let lists = ["/ignition/config/merge", "/ignition/config/append"];
        let others = lists.iter().flat_map(|list| items(config, list)).map(|(at, _)| at);
        for at in others.chain(["/ignition/config/replace".into()]) {
            let source = &config.pointer(&at).unwrap_or_default()["source"];
            if !text(source).is_empty() {
                return Err(Refusal::Merged.at(&at));
            }
            Resource::read(config, &at, work)?;
        }
        for (at, _) in items(config, "/ignition/security/tls/certificateAuthorities") {
            if let Some(Resource::Inline(roots)) = Resource::read(config, &at, work)? {
                self.search.check(&roots, &at, "it")?;
            }
        }
        for at in items(config, "/storage/luks").map(|(at, _)| at + "/keyFile") {
            if let Some(Resource::Inline(_)) = Resource::read(config, &at, work)? {
                return Err(Refusal::LuksKey.at(&at));
            }
        }
        let is_set = |at| config.pointer(at).is_some_and(|value| !value.is_null());
        let listed = FOR_IGNITION.iter().filter(|(at, _)| is_set(at));
        self.findings.in_clear.extend(listed.map(|(_, words)| words.to_string()));
        Ok(())
    }

    /// Specification 2.3 can repeat a unit.
    fn units_with(&self, flags: &[&str]) -> BTreeSet<String> {
        let units = items(self.original, "/systemd/units").map(|(_, unit)| unit);
        let units = units.filter(|unit| flags.iter().any(|flag| unit[flag] == true));
        units.map(|unit| text(&unit["name"]).into()).collect()
    }

    fn take_contents(&mut self, entries: &[Entry]) -> Result<(), Problem> {
        let (enabled, masked) =
            (self.units_with(&["enable", "enabled"]), self.units_with(&["mask"]));
        let early = Early::new(entries, &enabled);
        let mounts = Mounts::new(self.original, entries, &enabled);
        let may_repeat = super::is_spec_2(&self.original["ignition"]);
        let mut written = BTreeSet::new();
        for (entry, reason) in entries.iter().zip(early.reasons(self.original, entries)) {
            let is_repeat = !entry.is_elsewhere && !written.insert(&entry.path);
            if is_repeat && !(may_repeat && entry.replaces) {
                return Err(Refusal::Repeated.at(&entry.at));
            } else if is_repeat {
                for to in [Target::File, Target::Append, Target::Unit] {
                    self.pieces.remove(&to(entry.path.clone()));
                }
            }
            let reason = match reason {
                None if entry.inline().next().is_some() => mounts.place(entry, &mut self.clear)?,
                known => known,
            };
            self.take(entry, reason)?;
            self.note(entry, reason.is_none());
            // Ignition puts a link in the place of a masked unit.
            if entry.unit().is_some_and(|unit| unit.is_body && masked.contains(unit.name)) {
                self.pieces.remove(&Target::Unit(entry.path.clone()));
            }
        }

        let units = entries.iter().filter_map(|entry| Some((entry.unit()?.name, &entry.settings)));
        let watchers = units.clone().filter(|(name, it)| name.ends_with(".path") && !it.is_early());
        self.clear.before = watchers.map(|(name, _)| name.into()).collect();
        // Podman makes services of these files, and systemd fails a timer whose service is missing.
        let generated = entries.iter().filter(|it| is_under(&it.path, "/etc/containers/systemd"));
        let stems = generated.filter_map(|it| it.path.rsplit('/').next()?.rsplit_once('.'));
        let timers: BTreeSet<_> = stems.map(|(stem, _)| format!("{stem}.timer")).collect();
        let timers = units.clone().filter(|(name, it)| timers.contains(*name) && !it.is_early());
        self.clear.before.extend(timers.map(|(name, _)| name.into()));
        let services = units.map(|(name, _)| name).chain(enabled.iter().map(|name| &**name));
        let is_held = |name: &&str| {
            name.ends_with(".service") && !early.is_early_service(name) && !masked.contains(*name)
        };
        self.clear.held = services.chain(ALWAYS_HELD).filter(is_held).map(Into::into).collect();
        for name in early.own_services() {
            self.findings.note(format!(
                "{name}.service can start before the fill, so a sealed file that it does not name by \
                 its full path is still empty"
            ));
        }
        Ok(())
    }

    /// The agent can only add to the end of a file, so what comes before a download stays.
    fn take(&mut self, entry: &Entry, reason: Option<Reason>) -> Result<(), Problem> {
        let shown = printable(&entry.path);
        let download = entry.sources.iter().rposition(|(_, it)| matches!(it, Resource::Download));
        let staying = reason.map_or(download.map_or(0, |last| last + 1), |_| entry.sources.len());
        let reason =
            reason.unwrap_or(Reason { words: "a download follows it", may_be_private: false });
        let (is_whole, mut sealed) = (entry.replaces && download.is_none(), Vec::new());
        for (index, (at, source)) in entry.sources.iter().enumerate() {
            match source {
                Resource::Download => {
                    self.findings.in_clear.insert(format!("the URL of {shown}"));
                }
                Resource::Inline(bytes) if index < staying => {
                    let what = format!("{shown} ({})", reason.words);
                    self.search.check(bytes, at, &what)?;
                    if !reason.may_be_private && entry.mode.is_some_and(|mode| mode & 0o104 == 0) {
                        return Err(Refusal::Private(what).at(at));
                    }
                    self.findings.in_clear.insert(what);
                }
                Resource::Inline(bytes) => {
                    let unit = entry.unit().filter(|_| is_whole && sealed.is_empty());
                    let left = unit.map(|unit| entry.settings.stand_in(unit.is_body));
                    left.iter()
                        .try_for_each(|it| self.search.check(it.as_bytes(), at, "[Install]"))?;
                    self.set(
                        at,
                        match left {
                            left if entry.is_text => json!(left.unwrap_or("# Sealed.\n".into())),
                            Some(left) => json!({"source": stub::data_url(&left)}),
                            None => json!({"source": "data:,"}),
                        },
                    );
                    sealed.push(&bytes[..]);
                }
            }
        }
        if !sealed.is_empty() {
            let to = match entry.unit() {
                _ if !is_whole => Target::Append,
                Some(_) => Target::Unit,
                None => Target::File,
            };
            self.pieces.insert(to(entry.path.clone()), sealed.concat().into());
        }
        Ok(())
    }

    fn note(&mut self, entry: &Entry, is_sealed: bool) {
        let Some(unit) = entry.unit() else { return };
        let name = unit.name;
        if entry.settings.values("ConditionFirstBoot").next().is_some() {
            self.findings.note(format!(
                "{name} has ConditionFirstBoot, and may not run if the agent has to reboot, as it \
                 does on Fedora CoreOS"
            ));
        }
        let mut later = entry.settings.values("Before").flat_map(str::split_whitespace);
        let networks = ["network-pre.target", "systemd-networkd.service", "NetworkManager.service"];
        if is_sealed && later.any(|unit| networks.contains(&unit)) {
            self.findings
                .note(format!("{name} is sealed, so at first the network starts before it"));
        }
    }

    fn take_passwords(&mut self) -> Result<(), Problem> {
        static HASH: LazyLock<Regex> =
            LazyLock::new(|| pattern(r"^!*(?:\$[\w./$=,+-]+|[./0-9A-Za-z]{13})$"));
        let kinds = [("users", Target::User as fn(_) -> _), ("groups", Target::Group)];
        for (list, to) in kinds {
            for (at, account) in items(self.original, &format!("/passwd/{list}")) {
                let (name, hash) = (text(&account["name"]), text(&account["passwordHash"]));
                // Such a "hash" only locks the account. Of a repeated account, the last counts.
                if hash.bytes().all(|byte| b"!*x".contains(&byte)) {
                    if !hash.is_empty() {
                        self.pieces.remove(&to(name.into()));
                    }
                    continue;
                } else if !HASH.is_match(hash.as_bytes()) {
                    return Err(
                        Refusal::Shape("a hash, as `mkpasswd` prints").at(&(at + "/passwordHash"))
                    );
                } else if name.is_empty() || name.contains(|c: char| c == ':' || c.is_control()) {
                    return Err(Refusal::Shape("an account's name").at(&(at + "/name")));
                }
                self.set(&(at + "/passwordHash"), json!("*"));
                if account["shouldExist"] != false {
                    self.pieces.insert(to(name.into()), Vec::from(hash).into());
                }
            }
        }
        Ok(())
    }
}
