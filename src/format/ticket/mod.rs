//! All that the agent needs to fetch a payload, as one line of text.
//!
//! `docs/format.md` is the specification.

mod identity;
mod node_options;
mod requirement;
mod vault_url;
mod wrapping;

use std::collections::BTreeSet;

use base64::prelude::*;
use serde::{Deserialize, Serialize};
use zeroize::Zeroizing;

pub use identity::Identity;
#[cfg(feature = "publish")]
pub(crate) use identity::is_arm_name;
pub use node_options::{AgentDownload, NodeOptions, Proxy, Roots};
pub use requirement::Requirement;
pub use vault_url::VaultUrl;

use self::requirement::Named;
use crate::envelope::{Claim, Digest, Key, MAX_CHUNKS, Mode, Name, Pin};
use crate::format::fill::Fill;
use crate::text::{self, printable};
use crate::{Exit, Explain, Payload};

/// The ticket format that this build writes and reads.
pub const VERSION: u64 = 1;
/// The largest file that is searched for a ticket: a full stub in base64, saved as UTF-16.
pub const MAX_FILE: usize = 256 * 1024;
const MARKER: &str = "bootseal-ticket:";

/// Vault, identities, secret name, key, pinned digest and node settings.
///
/// It holds the key, so it has no `Debug`.
#[derive(Clone)]
#[non_exhaustive]
pub struct Ticket {
    /// Where the envelope is.
    pub vault: VaultUrl,
    /// Whom the machine logs in as; each is tried in order.
    pub identities: Vec<Identity>,
    /// Which envelope, and its key.
    pub claim: Claim,
    /// Settings for the machine.
    pub node: NodeOptions,
    /// What a reader must be able to do, beyond this version of the format.
    pub requires: BTreeSet<Requirement>,
    /// For Ignition: the digest of the config's clear part, which is in the stub. A payload with
    /// another does not belong to this ticket.
    pub clear: Option<Digest>,
}

/// Read first, since a later version may change everything else.
#[derive(Serialize, Deserialize)]
struct Preamble {
    version: u64,
    #[serde(default)]
    requires: Vec<Named>,
}

#[derive(Serialize, Deserialize)]
struct Fields {
    #[serde(flatten)]
    preamble: Preamble,
    mode: Mode,
    vault: VaultUrl,
    identities: Vec<Identity>,
    name: Name,
    key: Zeroizing<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pin: Option<Pin>,
    #[serde(skip_serializing_if = "Option::is_none")]
    clear: Option<Digest>,
    #[serde(default)]
    node: NodeOptions,
}

impl Ticket {
    /// One without settings for the machine.
    pub fn new(vault: VaultUrl, identities: Vec<Identity>, claim: Claim) -> Self {
        let (node, requires) = Default::default();
        Self { vault, identities, claim, node, requires, clear: None }
    }

    /// Whether its stub can stand for this payload: the guest is the same, and so is what stays in
    /// the clear.
    pub fn fits(&self, payload: &Payload) -> bool {
        self.clear == Fill::digest_of(payload)
    }

    /// The ticket as one line, without a line end. It contains the key.
    pub fn expose(&self) -> Zeroizing<String> {
        let fields = Fields {
            preamble: Preamble {
                version: VERSION,
                requires: self.requires.iter().copied().map(Named::Known).collect(),
            },
            mode: self.claim.mode(),
            vault: self.vault.clone(),
            identities: self.identities.clone(),
            name: self.claim.name.clone(),
            key: hex::encode(self.claim.key.expose()).into(),
            pin: self.claim.pin,
            clear: self.clear,
            node: self.node.clone(),
        };
        let json = Zeroizing::new(serde_json::to_vec(&fields).expect("a ticket is valid JSON"));
        let mut line = Zeroizing::new(String::with_capacity(MARKER.len() + json.len() * 2));
        line.push_str(MARKER);
        BASE64_URL_SAFE_NO_PAD.encode_string(&*json, &mut line);
        line
    }

    /// Finds the ticket in a file that is a ticket or a whole stub. The stub may be in base64, and
    /// in the JSON that `bootseal seal --json` prints.
    pub fn find(file: &[u8]) -> Result<Self, Error> {
        if file.len() > MAX_FILE {
            return Err(Error::TooLarge);
        }
        let text = wrapping::unwrap(&text::decode(file))?;
        let mut lines = text.split(['\n', '\r']).filter_map(|l| l.trim().strip_prefix(MARKER));
        let line = lines.next().ok_or(Error::Absent)?;
        if lines.any(|other| other != line) {
            return Err(Error::Several);
        }
        let json = BASE64_URL_SAFE_NO_PAD.decode(line).map_err(|_| Error::Damaged("encoding"))?;
        Self::from_json(&Zeroizing::new(json))
    }

    /// serde's messages can quote a value, which might be the key, so none is passed on.
    fn from_json(json: &[u8]) -> Result<Self, Error> {
        let preamble: Preamble =
            serde_json::from_slice(json).map_err(|_| Error::Damaged("JSON"))?;
        if preamble.version != VERSION {
            return Err(Error::UnknownVersion(preamble.version));
        }
        let requires = preamble.requires.into_iter().map(|named| match named {
            Named::Known(requirement) => Ok(requirement),
            Named::Unknown(name) => Err(Error::UnknownRequirement(printable(&name))),
        });
        let requires: BTreeSet<_> = requires.collect::<Result<_, _>>()?;
        let fields: Fields = serde_json::from_slice(json).map_err(|_| Error::Damaged("fields"))?;
        let key = Zeroizing::new(hex::decode(&*fields.key).unwrap_or_default());
        let key = Key::from_bytes(&key).ok_or(Error::Damaged("key"))?;
        let claim = Claim { name: fields.name, key, pin: fields.pin };
        let countable = claim.pin.is_none_or(|pin| (1..=MAX_CHUNKS).contains(&pin.chunks));
        if claim.mode() != fields.mode || !countable {
            return Err(Error::Damaged("pin"));
        }
        if fields.identities.is_empty() {
            return Err(Error::Damaged("identities"));
        }
        if requires.contains(&Requirement::Ignition) != fields.clear.is_some() {
            return Err(Error::Damaged("clear part"));
        }
        Ok(Self {
            vault: fields.vault,
            identities: fields.identities,
            claim,
            node: fields.node,
            requires,
            clear: fields.clear,
        })
    }
}

/// Why a file does not give a ticket.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// No line starts with the ticket's marker.
    #[error("it holds no ticket: no line starts with `{MARKER}`")]
    Absent,
    /// The file is a report of `--json` on a stub that went elsewhere.
    #[error("it is the report of a seal, and the stub itself went to the file of --output")]
    ReportOnly,
    /// It is ambiguous which ticket is meant.
    #[error("it holds several different tickets")]
    Several,
    /// The file is over [`MAX_FILE`].
    #[error("it is over 256 KiB, too large for a ticket or a stub")]
    TooLarge,
    /// The ticket cannot be parsed.
    #[error("the ticket is damaged (bad {0})")]
    Damaged(&'static str),
    /// A newer bootseal wrote the ticket.
    #[error("the ticket has version {0}, and this bootseal reads version {VERSION}")]
    UnknownVersion(u64),
    /// The ticket depends on a feature that this build lacks.
    #[error("the ticket requires \"{0}\", which this bootseal does not have")]
    UnknownRequirement(String),
}

impl Explain for Error {
    fn exit(&self) -> Exit {
        Exit::BadData
    }

    fn hint(&self) -> Option<String> {
        Some(String::from(match self {
            Self::UnknownVersion(_) | Self::UnknownRequirement(_) => {
                "upgrade bootseal, or seal with the version in the image"
            }
            Self::Damaged(_) => "copy the stub again; its ticket is one long line, never wrapped",
            _ => "give the stub of one `bootseal seal`, exactly as it was written",
        }))
    }
}
