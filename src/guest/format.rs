//! The kinds of bootstrap data, and how those of other systems are told.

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
        /// Flatcar's and CoreOS's format, which runs before any agent can.
        Ignition = "ignition",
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
    #[derive(serde::Deserialize)]
    struct Ignition {
        #[serde(rename = "ignition")]
        _ignition: serde::de::IgnoredAny,
    }
    let has_line = |start: &[u8]| data.split(|&b| b == b'\n').any(|line| line.starts_with(start));
    if data.trim_ascii_start().starts_with(b"{") && serde_json::from_slice::<Ignition>(data).is_ok()
    {
        Format::Ignition
    } else if has_line(b"version: v1alpha1") && has_line(b"machine:") {
        Format::Talos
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
            Self::Ignition => Some(Flaw::Ignition),
            Self::Talos => Some(Flaw::Talos),
            Self::Stub => Some(Flaw::Sealed),
            _ => None,
        }
    }
}
