//! What the controller has to say about a machine or a policy, errors included.

use std::fmt::Display;

use crate::{Explain, publish};

/// The reason of every failed call to a vault or to Resource Manager.
pub const AZURE: &str = "AzureError";

/// A cause, for logs, Events and status. It never holds a key, a token or a byte of a payload.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{reason}: {message}")]
pub struct Note {
    /// One word that a program can match.
    pub reason: &'static str,
    /// The cause in full, and the remedy if there is one.
    pub message: String,
}

impl Note {
    pub(super) fn new(reason: &'static str, message: impl Display) -> Self {
        Self { reason, message: message.to_string() }
    }
}

impl From<publish::Error> for Note {
    fn from(error: publish::Error) -> Self {
        let hint = error.hint().map(|hint| format!("; {hint}")).unwrap_or_default();
        Self::new(AZURE, format!("{error}{hint}"))
    }
}
