//! The kinds of bootstrap data, and how those of other systems are told.

use std::sync::LazyLock;

use regex::bytes::Regex;

use super::credentials::pattern;
use super::problem::Flaw;
use crate::format::ticket::Ticket;
use crate::text::words;

words! {
    /// What kind of bootstrap data something is.
    pub enum Format {
        /// `#cloud-config`
        CloudConfig = "cloud-config",
        /// `#cloud-config-archive`
        Archive = "cloud-config-archive",
        /// `#cloud-config-jsonp`
        JsonPatch = "cloud-config-jsonp",
        /// `#!`
        Script = "script",
        /// `#cloud-boothook`
        Boothook = "boothook",
        /// `#include` or `#include-once`
        Include = "include",
        /// `#part-handler`
        PartHandler = "part-handler",
        /// `## template: jinja`
        Jinja = "jinja",
        /// A MIME message.
        Mime = "mime",
        /// The JSON that Flatcar and Fedora CoreOS boot from.
        Ignition = "ignition",
        /// YAML that `butane` translates to Ignition.
        Butane = "butane",
        /// YAML that `ct` translates to Ignition.
        ContainerLinux = "container-linux-config",
        /// A Talos machine config. Talos cannot run an agent.
        Talos = "talos",
        /// Already sealed.
        Stub = "stub",
        /// Nothing that cloud-init knows.
        Unknown = "unknown",
    }
}

/// Names data that has no header of cloud-init's.
pub fn foreign(data: &[u8]) -> Format {
    // Ignition's own reader says what is wrong with JSON that only looks like a config.
    static IGNITION: LazyLock<Regex> = LazyLock::new(|| {
        pattern(r#"(?is)^\s*(?:(?://|/\*|#|```)[^\n]*\n\s*)*\{(?:\s*|.*,\s*)"ignition"\s*:"#)
    });
    static SECTION: LazyLock<Regex> =
        LazyLock::new(|| pattern(r"(?m)^(?:storage|systemd|networkd|passwd):\s"));
    let has_line = |start: &[u8]| data.split(|&b| b == b'\n').any(|line| line.starts_with(start));
    if IGNITION.is_match(data) {
        if Ticket::find(data).is_ok() { Format::Stub } else { Format::Ignition }
    } else if has_line(b"version: v1alpha1") && has_line(b"machine:") {
        Format::Talos
    } else if has_line(b"variant:") && has_line(b"version:") {
        Format::Butane
    } else if SECTION.is_match(data) {
        Format::ContainerLinux
    } else if Ticket::find(data).is_ok() {
        Format::Stub
    } else {
        Format::Unknown
    }
}

impl Format {
    /// Why data of this kind is never sealed, if it is not.
    pub(super) fn refusal(self) -> Option<Flaw> {
        match self {
            Self::Butane => Some(Flaw::Butane),
            Self::ContainerLinux => Some(Flaw::ContainerLinux),
            Self::Talos => Some(Flaw::Talos),
            Self::Stub => Some(Flaw::Sealed),
            _ => None,
        }
    }
}
