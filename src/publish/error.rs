//! Why an operation of the library failed.

use crate::azure::{self, ReadError};
use crate::envelope::{self, Name};
use crate::policy::Violation;
use crate::text::Invalid;
use crate::ticket::VaultUrl;
use crate::{Exit, Explain, Failure, payload, settings, stub};

/// Why an operation failed. No variant holds a key, a token or a byte of a payload.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A call to Azure failed for good, or until the deadline.
    #[error(transparent)]
    Azure(#[from] azure::Error),
    /// The payload is too large, or what the vault holds is not what the ticket says.
    #[error(transparent)]
    Envelope(#[from] envelope::Error),
    /// The stub would not fit in custom data.
    #[error(transparent)]
    Stub(#[from] stub::TooLarge),
    /// An argument cannot be used.
    #[error(transparent)]
    Invalid(#[from] Invalid),
    /// The payload would be skipped by the machine, or would leak.
    #[error(transparent)]
    Payload(#[from] payload::Problem),
    /// The payload is over the limit.
    #[error(transparent)]
    TooLarge(#[from] payload::TooLarge),
    /// The policy forbids the payload.
    #[error(transparent)]
    Policy(#[from] Violation),
    /// A setting cannot be used.
    #[error(transparent)]
    Settings(#[from] settings::Error),
    /// A stub's file cannot be read or written. Nothing was uploaded.
    #[error("{}", .0.message)]
    File(Failure),
    /// The stub could not be handed over.
    #[error("{}", .cause.message)]
    Undelivered {
        /// Why not.
        cause: Failure,
        /// The seal and its vault, if the upload could not be undone.
        left: Option<Box<(Name, VaultUrl)>>,
    },
    /// Only a new stub can stand for the payload and the options.
    #[error("the stub {0}")]
    Stale(String),
    /// The seal's time to live is over.
    #[error("the seal has expired, so the next sweep deletes it")]
    Expired,
    /// Only a shared stub's payload can be replaced.
    #[error("this stub is for one machine, and pins its payload")]
    NotShared,
    /// An update can change only what is sealed, and cannot change the guest.
    #[error("the stub is for another guest, or shows another clear part of the Ignition config")]
    OtherClearPart,
    /// The seal was revoked while it was being updated.
    #[error("the stub was revoked during the update")]
    Revoked,
    /// The update was written, but the check that no revoke came just before it failed.
    #[error(
        "the payload is updated, but it is not certain that the stub was not being revoked: {0}"
    )]
    Unconfirmed(azure::Error),
    /// The upload took so long that a sweep could soon take its chunks for garbage.
    #[error("the upload took over 20 minutes, and was abandoned")]
    Abandoned,
    /// The name belongs to a secret that this bootseal did not write.
    #[error("the secret is not a seal of a format that this bootseal knows")]
    NotOurs,
    /// Provisioning found something that it will not change.
    #[error("{problem}")]
    Provision {
        /// What it found.
        problem: String,
        /// What to do about it.
        remedy: String,
    },
}

impl From<ReadError> for Error {
    fn from(error: ReadError) -> Self {
        match error {
            ReadError::Azure(error) => error.into(),
            ReadError::Envelope(error) => error.into(),
        }
    }
}

impl Error {
    /// Whether the seal does not exist, so that its stub opens nothing.
    pub fn is_gone(&self) -> bool {
        match self {
            Self::Azure(error) => error.is_gone(),
            _ => *self == Self::Revoked,
        }
    }
}

impl Explain for Error {
    fn exit(&self) -> Exit {
        match self {
            Self::Azure(error) | Self::Unconfirmed(error) => error.exit(),
            Self::Invalid(_) => Exit::Usage,
            Self::Envelope(_) | Self::Stub(_) | Self::NotShared | Self::NotOurs => Exit::BadData,
            Self::Payload(_) | Self::TooLarge(_) | Self::Stale(_) | Self::Expired => Exit::BadData,
            Self::OtherClearPart => Exit::BadData,
            Self::Policy(_) => Exit::Policy,
            Self::Settings(_) => Exit::Setup,
            Self::File(_) | Self::Undelivered { .. } => Exit::System,
            Self::Revoked => Exit::Gone,
            Self::Abandoned => Exit::TryAgain,
            Self::Provision { .. } => Exit::Setup,
        }
    }

    fn hint(&self) -> Option<String> {
        match self {
            Self::Azure(error) => error.hint(),
            Self::Envelope(error) => error.hint(),
            Self::Stub(error) => error.hint(),
            Self::Invalid(_) => None,
            Self::Payload(error) => error.hint(),
            Self::TooLarge(error) => error.hint(),
            Self::Policy(error) => error.hint(),
            Self::Settings(error) => error.hint(),
            Self::File(failure) => failure.hint.clone(),
            Self::Undelivered { left, .. } => Some(match left.as_deref() {
                None => "the upload was undone; seal again".into(),
                Some((name, vault)) => {
                    format!("seal again, and run `bootseal revoke {name} --vault {vault}`")
                }
            }),
            Self::Stale(_) => {
                Some("pass --reseal to seal anew and replace the file; the old seal stays".into())
            }
            Self::Expired => Some("give it a new life with --ttl".into()),
            Self::NotShared => {
                Some("seal the new payload; --shared makes a stub that can be updated".into())
            }
            Self::OtherClearPart => {
                Some("only sealed contents can be updated; seal it again for a new stub".into())
            }
            Self::Revoked => Some("seal the payload again for a new stub".into()),
            Self::Unconfirmed(_) => Some("if someone revoked it just now, revoke it again".into()),
            Self::Abandoned => Some("try again; `bootseal sweep` removes what was uploaded".into()),
            Self::NotOurs => {
                Some("nothing was deleted; check the name, or upgrade bootseal".into())
            }
            Self::Provision { remedy, .. } => Some(remedy.clone()),
        }
    }
}
