//! Features that a ticket can demand of its reader.

use serde::{Deserialize, Serialize};

/// A feature without which a reader would apply the payload wrongly, and so must refuse it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Requirement {
    /// The payload has no CA keys, and the machine's certificates come in a second envelope.
    ExternalCa,
    /// The payload is what was taken out of an Ignition config.
    Ignition,
}

/// An entry of `requires` as it is stored. A name that this build lacks is kept for the refusal.
#[derive(Serialize, Deserialize)]
#[serde(untagged)]
pub(super) enum Named {
    Known(Requirement),
    Unknown(String),
}
