//! What every error owes the person who reads it: a remedy, and whether to try again.

use serde::{Deserialize, Serialize};

/// How a command ended. The numbers are the exit codes, after `sysexits.h`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Exit {
    /// The arguments make no sense.
    Usage = 2,
    /// A payload, ticket or envelope is damaged or unacceptable, and will never work.
    BadData = 65,
    /// The secret is not in the vault.
    Gone = 66,
    /// A local file or program failed.
    System = 74,
    /// The cause may pass: the same command can succeed later.
    TryAgain = 75,
    /// The policy forbids it.
    Policy = 77,
    /// It will never work until someone changes a setting, here or in Azure.
    Setup = 78,
}

/// An error that can say what to do next.
pub trait Explain: std::error::Error {
    /// Whether trying again can help, and if not, why.
    fn exit(&self) -> Exit;

    /// The next step, as one line.
    fn hint(&self) -> Option<String>;
}

/// An error as it is shown and stored.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Failure {
    /// The cause.
    pub message: String,
    /// The remedy.
    pub hint: Option<String>,
    /// The exit code.
    pub exit: u8,
}

impl Failure {
    #[cfg(any(feature = "node", feature = "cli", feature = "controller", feature = "terraform"))]
    pub(crate) fn new(exit: Exit, message: impl ToString, hint: impl Into<String>) -> Self {
        Self { message: message.to_string(), hint: Some(hint.into()), exit: exit as u8 }
    }

    pub(crate) fn of(error: &dyn Explain) -> Self {
        Self { message: error.to_string(), hint: error.hint(), exit: error.exit() as u8 }
    }
}

impl<E: Explain> From<E> for Failure {
    fn from(error: E) -> Self {
        Self::of(&error)
    }
}
