//! The payload of an Ignition machine: the clear part of its config, and what was taken out of it.
//!
//! The agent carries this out as it stands, so it need not agree with the sealer on what is secret.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::envelope::Digest;
use super::payload::Payload;

/// Where the stub has Ignition write bootseal's own files.
pub const FOLDER: &str = "/etc/bootseal/ignition";
pub const TICKET: &str = "/etc/bootseal/ignition/ticket";
/// While it exists the sealed files are not whole, and the held services cannot start.
pub const PENDING: &str = "/etc/bootseal/ignition/pending";
/// The unit that holds the boot for the fill, and the one that finishes the work.
pub const UNITS: [&str; 2] = ["bootseal-fill.service", "bootseal-agent.service"];

const FIRST_LINE: &str = "bootseal-fill:1";

/// All that a stub is made of, besides its ticket.
#[derive(Default, Serialize, Deserialize)]
pub struct Clear {
    /// The user's config, without the sealed contents.
    pub config: Map<String, Value>,
    /// The services that must not start before the fill.
    pub held: BTreeSet<String>,
    /// The mount units that the fill needs.
    pub after: BTreeSet<String>,
    /// The path units, which would take the fill for a change, and the timers of generated services.
    pub before: BTreeSet<String>,
}

/// Where a sealed piece goes.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Target {
    /// It is all that this file holds.
    File(String),
    /// It follows what Ignition left in this file.
    Append(String),
    /// It is all of this unit or drop-in, which must never be found empty or half written.
    Unit(String),
    /// It is this user's password hash.
    User(String),
    Group(String),
}

pub struct Fill<'a> {
    pub clear: Clear,
    /// That of the clear part as it is stored, which a ticket pins.
    pub digest: Digest,
    pub pieces: Vec<(Target, &'a [u8])>,
}

impl<'a> Fill<'a> {
    /// `None` for any other payload.
    pub fn read(payload: &'a [u8]) -> Option<Self> {
        let rest = payload.strip_prefix(FIRST_LINE.as_bytes())?.strip_prefix(b"\n")?;
        let mut lines = rest.splitn(3, |&byte| byte == b'\n');
        let (clear, index, mut body) = (lines.next()?, lines.next()?, lines.next()?);
        let index: Vec<(Target, usize)> = serde_json::from_slice(index).ok()?;
        let pieces = index.into_iter().map(|(to, size)| Some((to, body.split_off(..size)?)));
        let pieces = pieces.collect::<Option<_>>().filter(|_| body.is_empty())?;
        let digest = Digest::of(&[clear]);
        Some(Self { clear: serde_json::from_slice(clear).ok()?, digest, pieces })
    }

    /// The same config gives the same bytes, however it was laid out.
    #[cfg(feature = "publish")]
    pub fn write(
        clear: &Clear,
        pieces: &[(&Target, &[u8])],
    ) -> Result<Payload, super::payload::TooLarge> {
        let mut clear = serde_json::json!(clear);
        clear.sort_all_objects();
        let index: Vec<_> = pieces.iter().map(|(to, bytes)| (to, bytes.len())).collect();
        let head = format!("{FIRST_LINE}\n{clear}\n{}\n", serde_json::json!(index));
        let all = [head.as_bytes()].into_iter().chain(pieces.iter().map(|(_, bytes)| *bytes));
        Payload::raw(all.collect::<Vec<_>>().concat())
    }

    /// What the ticket of this payload must have as its `clear`.
    pub fn digest_of(payload: &Payload) -> Option<Digest> {
        Fill::read(payload.expose()).map(|fill| fill.digest)
    }
}
