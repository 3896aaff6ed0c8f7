//! What a machine needs before the fill, or in order to be reached if the fill fails. That must
//! stay in the clear.

use std::collections::{BTreeSet, HashMap};
use std::sync::LazyLock;

use regex::bytes::Regex;
use serde_json::Value;

use super::entries::{Entry, is_under, items, text};
use super::exposure::MAX_CLEAR;
use super::unit::{UnitFile, stem};
use crate::guest::credentials::pattern;

/// By the reason that a user is given.
const PATHS: [(&str, &str); 6] = [
    (
        "the network needs it",
        "/etc/systemd/network /etc/NetworkManager /etc/sysconfig/network-scripts /etc/hostname \
         /etc/hosts /etc/resolv.conf /etc/nsswitch.conf /etc/nftables.conf \
         /etc/sysconfig/nftables.conf /var/lib/iptables /var/lib/ip6tables /var/lib/nftables",
    ),
    ("the agent needs it", "/etc/ssl/certs /etc/pki/ca-trust /etc/crypto-policies /etc/bootseal"),
    (
        "the early boot reads it",
        "/etc/sysctl.conf /etc/sysctl.d /etc/modules-load.d /etc/modprobe.d /etc/udev /etc/binfmt.d \
         /etc/tmpfiles.d /etc/sysusers.d /etc/extensions /var/lib/extensions /var/lib/confexts \
         /etc/fstab /etc/crypttab /etc/lvm /etc/mdadm.conf /etc/multipath.conf /etc/flatcar \
         /etc/selinux /etc/audit /etc/machine-id /etc/locale.conf /etc/vconsole.conf \
         /etc/passwd /etc/group /etc/shadow /etc/gshadow",
    ),
    ("SSH needs it", "/etc/ssh /etc/waagent.conf"),
    ("a login needs it", "/etc/sudoers /etc/sudoers.d /etc/pam.d /etc/security"),
    ("its partition is not writable in the boot", "/boot /oem /usr/share/oem"),
];
/// Services that bring up the network or SSH, or report to Azure.
const SERVICES: &str = "ssh sshd NetworkManager waagent afterburn coreos-metadata nftables iptables \
                        systemd-networkd systemd-resolved dbus dbus-broker";
/// How the names of an image's other early services start.
const IMAGE_SERVICES: &str = "systemd- NetworkManager- sshd afterburn- coreos- flatcar- ignition- \
                              bootseal- iptables- ip6tables- lvm2- multipathd iscsid auditd \
                              audit-rules getty \
                              serial-getty ensure-sysext update-ca-certificates update-ssh-keys";

/// Why an entry stays in the clear.
#[derive(Clone, Copy)]
pub struct Reason {
    pub words: &'static str,
    /// It holds settings, and a private mode is no sign of a secret.
    pub may_be_private: bool,
}

/// All three hold stems of services.
pub struct Early<'a> {
    /// Those whose body the config has.
    with_body: BTreeSet<&'a str>,
    /// Those that say that they are early.
    declared: BTreeSet<&'a str>,
    /// SSH, the network, and all that they require. To hold one of them would fail SSH.
    vital: BTreeSet<&'a str>,
}

impl<'a> Early<'a> {
    pub fn new(entries: &'a [Entry], enabled: &BTreeSet<String>) -> Self {
        let (mut with_body, mut declared) = (BTreeSet::new(), BTreeSet::new());
        let mut requires: HashMap<_, Vec<_>> = HashMap::new();
        for entry in entries {
            let Some(unit) = entry.unit().filter(|unit| unit.is_service()) else { continue };
            let own = stem(unit.name);
            with_body.extend(unit.is_body.then_some(own));
            declared.extend(entry.settings.is_early().then_some(own));
            let services = |key| {
                let names = entry.settings.values(key).flat_map(str::split_whitespace);
                names.filter(|name| name.ends_with(".service")).map(stem)
            };
            requires
                .entry(own)
                .or_default()
                .extend(services("Requires").chain(services("BindsTo")));
            let installed = services("RequiredBy").filter(|_| enabled.contains(unit.name));
            installed.for_each(|other| requires.entry(other).or_default().push(own));
        }
        let (mut vital, mut next) = (BTreeSet::new(), Vec::from_iter(SERVICES.split_whitespace()));
        while let Some(service) = next.pop() {
            vital.insert(service);
            next.extend(requires.remove(service).unwrap_or_default());
        }
        Self { with_body, declared, vital }
    }

    /// The config's own services that do not wait for the fill.
    pub fn own_services(&self) -> BTreeSet<&'a str> {
        self.vital.intersection(&self.with_body).chain(&self.declared).copied().collect()
    }

    pub fn is_early_service(&self, name: &str) -> bool {
        let stem = stem(name);
        let is_images = !self.with_body.contains(stem) && stem != "systemd-sysupdate";
        self.declared.contains(stem)
            || self.vital.contains(stem)
            || is_images && IMAGE_SERVICES.split_whitespace().any(|start| stem.starts_with(start))
    }

    fn by_path(&self, path: &str) -> Option<&'static str> {
        let listed = |(_, all): &&(_, &str)| all.split_whitespace().any(|it| is_under(path, it));
        match UnitFile::at(path) {
            Some(unit) if unit.name == "service" => Some("it applies to early services too"),
            Some(unit) if !unit.is_service() => Some("it is no service, so it starts early"),
            Some(unit) => self.is_early_service(unit.name).then_some("the service starts early"),
            None if path.contains("/.ssh/authorized_keys") => Some("SSH needs it"),
            None if path.starts_with(UnitFile::FOLDER) || is_under(path, "/etc/systemd/user") => {
                None
            }
            None => {
                (PATHS.iter().find(listed).map(|(why, _)| *why))
                    .or(is_under(path, "/etc/systemd").then_some("systemd reads it"))
            }
        }
    }

    /// For each entry, why it stays in the clear, if it does.
    pub fn reasons(&self, config: &Value, entries: &[Entry]) -> Vec<Option<Reason>> {
        // Any other private file in these folders is likely a key.
        static SETTINGS: LazyLock<Regex> = LazyLock::new(|| {
            pattern(concat!(
                r"^/etc/[^/]+$|\.(?:conf|rules|network|netdev|link|nmconnection|pem|crt|pub|toml)$|",
                r"/(?:sudoers\.d|pam\.d|ip6?tables|nftables|authorized_keys|sshd?_config|ifcfg-)"
            ))
        });
        let reason = |entry: &Entry| {
            let may_be_private = entry.unit().is_some() || SETTINGS.is_match(entry.path.as_bytes());
            self.by_path(&entry.path).map(|words| Reason { words, may_be_private })
        };
        let mut reasons: Vec<_> = entries.iter().map(reason).collect();
        let mut unnamed: HashMap<&str, Vec<usize>> = HashMap::new();
        let (mut named, mut seen) = (Vec::new(), 0);
        for (index, entry) in entries.iter().enumerate() {
            match reasons[index] {
                Some(_) => named.extend(paths_in(entry, &mut seen)),
                None if entry.unit().is_some() => {}
                None => unnamed.entry(&entry.path).or_default().push(index),
            }
        }
        let mut links: HashMap<&str, String> = HashMap::new();
        for (_, link) in items(config, "/storage/links") {
            let path = text(&link["path"]);
            // systemd would take an empty unit file for a masked one.
            if self.by_path(path).is_some() || path.starts_with(UnitFile::FOLDER) {
                named.push(path.into());
            }
            links.insert(path, resolve(path, text(&link["target"])));
        }
        while let Some(path) = named.pop() {
            named.extend(links.remove(&*path));
            for index in unnamed.remove(&*path).unwrap_or_default() {
                let words = "something that starts early names it";
                reasons[index] = Some(Reason { words, may_be_private: false });
                named.extend(paths_in(&entries[index], &mut seen));
            }
        }
        reasons
    }
}

/// The absolute paths whose contents an entry has the early boot read.
///
/// `seen` counts the bytes of all clear entries. Past its limit, the config is refused anyway.
fn paths_in(entry: &Entry, seen: &mut usize) -> BTreeSet<String> {
    // These name a file to watch it, or to use it after a login.
    static LATER: LazyLock<Regex> = LazyLock::new(|| {
        pattern(r"^/etc/(?:audit/|pam\.d/|security/|sudoers)|/\.ssh/authorized_keys|\.path$")
    });
    let reads = |line: &&str| match is_under(&entry.path, "/etc/tmpfiles.d") {
        true => line.starts_with('C'),
        false => !["#", "ConditionPathExists=", "AssertPathExists="]
            .iter()
            .any(|it| line.starts_with(it)),
    };
    let mut paths = BTreeSet::new();
    *seen += entry.inline().map(|(_, bytes)| bytes.len()).sum::<usize>();
    let is_searched = *seen <= MAX_CLEAR && !LATER.is_match(entry.path.as_bytes());
    for (_, bytes) in entry.inline().filter(|_| is_searched) {
        // A network mount waits for the fill.
        let text = crate::text::decode(bytes).replace("credentials=/", "");
        let lines = text.lines().map(str::trim).filter(reads);
        let words = lines.flat_map(|line| line.split(|c| " \t\"'`=,;:<>()|&".contains(c)));
        let words = words.map(|word| word.trim_start_matches(['-', '@', '+', '!']));
        paths.extend(words.filter(|word| word.starts_with('/')).map(Into::into));
    }
    paths
}

/// These are the machine's paths, so `Path`, which is the sealer's, will not do.
fn resolve(link: &str, target: &str) -> String {
    let whole = if target.starts_with('/') { target.into() } else { format!("{link}/../{target}") };
    let mut names = Vec::new();
    for name in whole.split('/').filter(|name| !matches!(*name, "" | ".")) {
        if name == ".." { _ = names.pop() } else { names.push(name) }
    }
    format!("/{}", names.join("/"))
}
