//! Why an Ignition config is refused.

use crate::guest::problem::{Flaw, Problem};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("it is not valid JSON")]
    Json,
    #[error("its version is not 2.3.0, or 3.0.0 to 3.6.0")]
    Version,
    #[error("it has an unknown field{0}, which would stay in the clear")]
    Unknown(String),
    #[error("`{0}` is written in another letter case")]
    Case(&'static str),
    #[error("`{0}` is given twice")]
    Twice(&'static str),
    #[error("it must be {0}")]
    Shape(&'static str),
    #[error("it brings in another config, which bootseal cannot seal")]
    Merged,
    #[error("HTTP headers would stay in the clear")]
    Headers,
    #[error("the URL has a login or a query, which would stay in the clear")]
    Url,
    #[error("an inline LUKS key would stay in the clear, since Ignition needs it")]
    LuksKey,
    #[error("the contents do not have the hash that `verification` gives")]
    Hash,
    #[error("an earlier entry has the same path")]
    Repeated,
    #[error("a mount hides this path once the machine has booted")]
    Hidden,
    #[error("its mount waits for the network, and so for the fill, which cannot then write to it")]
    Remote,
    #[error("bootseal's own file or unit has this name")]
    Reserved,
    #[error("{what} must stay in the clear, and holds {credential}")]
    Exposed { what: String, credential: String },
    #[error("{0} must stay in the clear, though its mode lets only its owner read it")]
    Private(String),
    #[error("what stays in the clear does not fit in Azure's 65,535 bytes of custom data")]
    TooLarge,
}

impl Refusal {
    /// `pointer` is a JSON pointer of known field names, so it quotes nothing.
    pub(super) fn at(self, pointer: &str) -> Problem {
        let place = match pointer.strip_prefix('/') {
            Some(inner) => format!(", at {}", inner.replace('/', ".")),
            None => String::new(),
        };
        Flaw::Ignition(place, Box::new(self)).into()
    }

    pub fn hint(&self) -> Option<&'static str> {
        Some(match self {
            Self::Version => "translate it again with a stable version of the specification",
            Self::Unknown(_) => "remove it, or upgrade bootseal if it is new in Ignition",
            Self::Merged => "merge the configs into one, and seal that",
            Self::Headers | Self::Url => {
                "put the contents inline, or have a service of the config download them"
            }
            Self::LuksKey => "bind the volume with `clevis`, or have a service set it up",
            Self::Remote => "write it elsewhere, and have a service of the config copy it there",
            Self::Hidden => "write it elsewhere, such as under /etc, /opt or /var",
            Self::Exposed { .. } | Self::Private(_) => {
                "put the secret in a file that only an ordinary service reads; that is sealed"
            }
            Self::TooLarge => "put many files in one archive, and have a service unpack it",
            _ => return None,
        })
    }
}
