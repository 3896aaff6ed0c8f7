//! Features that a ticket can demand of its reader.

use serde::{Deserialize, Serialize};

/// A feature without which a reader would apply the payload wrongly, and so must refuse it.
///
/// Version 1 of the ticket defines none.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Requirement {}

/// An entry of `requires` as it is stored. A name that this build lacks is kept for the refusal.
#[derive(Serialize, Deserialize)]
#[serde(untagged)]
pub(super) enum Named {
    Known(Requirement),
    Unknown(String),
}
