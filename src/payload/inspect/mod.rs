//! Reads a payload as cloud-init will, and describes it without quoting it.

mod cloud_config;
mod credentials;
mod jinja;
mod parts;
mod problem;
mod yaml;

use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;

use serde::Serialize;
use zeroize::Zeroizing;

pub use credentials::Credential;
pub use problem::Problem;

use self::credentials::Scanner;
use self::problem::Flaw;
use super::{MAX_PAYLOAD, Payload};
use crate::text::{self, words};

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

/// What a payload is and carries. It serializes without any of the payload's text.
#[derive(Serialize)]
#[non_exhaustive]
pub struct Inspection {
    /// The outermost format, under any gzip.
    pub format: Format,
    /// The size in bytes, once the editor's encoding is undone.
    pub size: usize,
    /// How many of each kind of credential it carries.
    pub credentials: BTreeMap<Credential, usize>,
    /// How a sealed boot will differ from a plain one, and what stays on the disk.
    pub notes: BTreeSet<String>,
    /// The first reason why it cannot be sealed for cloud-init.
    pub problem: Option<Problem>,
    #[serde(skip)]
    payload: Option<Payload>,
}

impl Inspection {
    /// The payload to seal, unless there is a problem.
    pub fn into_payload(self) -> Result<Payload, Problem> {
        match (self.problem, self.payload) {
            (None, Some(payload)) => Ok(payload),
            (problem, _) => Err(problem.unwrap_or(Flaw::TooLarge.into())),
        }
    }

    /// How many real CA private keys it carries.
    pub fn ca_keys(&self) -> usize {
        self.credentials.get(&Credential::CaKey).copied().unwrap_or(0)
    }
}

/// What the readers of each format add to.
#[derive(Default)]
struct Findings {
    scanner: Scanner,
    notes: BTreeSet<String>,
    problem: Option<Problem>,
    /// Bytes read so far in all parts, which gzip and YAML aliases could multiply.
    visited: usize,
}

impl Findings {
    /// Reading goes on after a problem, so that the credentials are still all counted.
    fn refuse(&mut self, problem: Problem) {
        self.problem.get_or_insert(problem);
    }

    fn note(&mut self, note: impl Into<String>) {
        self.notes.insert(note.into());
    }
}

/// Describes `bytes`, which need not be a valid payload.
pub fn inspect(bytes: &[u8]) -> Inspection {
    let mut findings = Findings::default();
    let (format, payload) = match read(bytes, &mut findings) {
        Ok((format, payload)) => (format, Some(payload)),
        Err(flaw) => {
            findings.refuse(flaw.into());
            (Format::Unknown, None)
        }
    };
    let credentials = findings.scanner.finish().unwrap_or_else(|partial| {
        findings.problem.get_or_insert(Flaw::TooMuchInside.into());
        partial
    });
    Inspection {
        format,
        size: payload.as_ref().map_or(bytes.len(), Payload::len),
        credentials,
        notes: findings.notes,
        problem: findings.problem,
        payload,
    }
}

fn read(bytes: &[u8], findings: &mut Findings) -> Result<(Format, Payload), Flaw> {
    if bytes.len() > MAX_PAYLOAD {
        return Err(Flaw::TooLarge);
    }
    let unpacked = bytes.starts_with(GZIP).then(|| gunzip(bytes)).transpose()?;
    let saved = unpacked.as_ref().map_or(bytes, |unpacked| unpacked);
    let cleaned = clean(saved);
    let payload = cleaned.as_ref().map_or(bytes, |text| text.as_bytes());
    let payload = Payload::raw(payload).map_err(|_| Flaw::TooLarge)?;
    let data = cleaned.as_ref().map_or(saved, |text| text.as_bytes());
    Ok((parts::read(data, findings), payload))
}

/// Undoes a byte order mark, UTF-16 and CRLF; `None` if there is nothing to undo.
///
/// Mixed line ends are left alone: they are a MIME message's, or a script's binary tail.
fn clean(saved: &[u8]) -> Option<Zeroizing<String>> {
    let marked = encoding_rs::Encoding::for_bom(saved).is_some();
    let (text, _, lossy) = encoding_rs::UTF_8.decode(saved);
    let line_ends = text.matches('\n').count();
    if lossy {
        None
    } else if line_ends > 0 && text.matches("\r\n").count() == line_ends {
        Some(text.replace("\r\n", "\n").into())
    } else {
        marked.then(|| text.into_owned().into())
    }
}

const GZIP: &[u8] = &[0x1f, 0x8b];

fn gunzip(bytes: &[u8]) -> Result<Zeroizing<Vec<u8>>, Flaw> {
    let mut plain = Zeroizing::new(Vec::new());
    let mut gzip = flate2::bufread::MultiGzDecoder::new(bytes).take(MAX_PAYLOAD as u64 + 1);
    gzip.read_to_end(&mut plain).map_err(|_| Flaw::Gzip)?;
    if plain.len() > MAX_PAYLOAD { Err(Flaw::TooLarge) } else { Ok(plain) }
}

/// Base64 as people paste it: wrapped, and perhaps without padding.
fn unbase64(text: &[u8]) -> Option<Zeroizing<Vec<u8>>> {
    use base64::prelude::*;
    let digits = text.iter().copied().filter(|b| !b.is_ascii_whitespace() && *b != b'=');
    let digits = Zeroizing::new(digits.collect::<Vec<u8>>());
    BASE64_STANDARD_NO_PAD.decode(&*digits).ok().map(Zeroizing::new)
}

/// The 1-based line that holds byte `offset`.
fn line_at(data: &[u8], offset: usize) -> usize {
    1 + data.iter().take(offset).filter(|&&b| b == b'\n').count()
}

/// The format that a part's first line announces. As in cloud-init, the longest header wins,
/// and case and leading white space do not matter.
fn announced(data: &[u8]) -> Option<Format> {
    let start = data.trim_ascii_start();
    [
        ("#cloud-config-archive", Format::Archive),
        ("#cloud-config-jsonp", Format::JsonPatch),
        ("## template: jinja", Format::Jinja),
        ("#cloud-boothook", Format::Boothook),
        ("#cloud-config", Format::CloudConfig),
        ("#part-handler", Format::PartHandler),
        ("#include", Format::Include),
        ("#!", Format::Script),
    ]
    .into_iter()
    .find(|(header, _)| {
        start.get(..header.len()).is_some_and(|s| s.eq_ignore_ascii_case(header.as_bytes()))
    })
    .map(|(_, format)| format)
}

fn is_mime(data: &[u8]) -> bool {
    text::decode(&data[..data.len().min(4096)]).to_ascii_lowercase().contains("mime-version:")
}
