//! Why a payload is refused. A message gives the line's number, never the line.

use std::fmt;

use super::Credential;
use super::ignition::refusal::Refusal;
use crate::{Exit, Explain};

/// PyYAML runs out of Python's stack a little deeper than this.
pub const MAX_DEPTH: usize = 256;
pub const MAX_NODES: usize = 1_000_000;
pub const MAX_NESTING: usize = 8;
const CORRECT_IT: &str = "correct it and try again; nothing was uploaded";

/// Something that the machine would silently skip, or that would leak.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Problem {
    flaw: Flaw,
    part: Option<usize>,
    line: Option<usize>,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub(super) enum Flaw {
    #[error("the payload is empty")]
    Empty,
    #[error("the payload is over the limit of 16 MiB")]
    TooLarge,
    #[error("what the payload holds unpacks to more than the limit of 64 MiB")]
    TooMuchInside,
    #[error("over 100000 lines start as a MIME boundary does")]
    TooManyParts,
    #[error("parts are nested more than {MAX_NESTING} deep")]
    TooNested,
    #[error("it starts as gzip does, but does not decompress")]
    Gzip,
    #[error("it is marked as gzip, but is not")]
    NotGzip,
    #[error("it is not UTF-8, so cloud-init would drop it")]
    NotUtf8,
    #[error("it looks like UTF-16 without a byte order mark")]
    UnmarkedUtf16,
    #[error("it starts with a byte order mark, so cloud-init would not see its header")]
    ByteOrderMark,
    #[error("it does not start with `#cloud-config`, `#!` or another header of cloud-init's")]
    NoHeader,
    #[error("the header is not the first line, so cloud-init would ignore everything")]
    LateHeader,
    #[error("it is base64 of a payload, which the machine would not decode")]
    Base64,
    #[error("it is a payload that was encoded in base64 twice")]
    DoubleBase64,
    #[error("it is a Windows script, and cloudbase-init cannot run a stub")]
    Windows,
    #[error("a `write_files` entry has no `path`, so cloud-init would skip it")]
    NoPath,
    #[error("{0} stays on the machine's disk, and holds a {1}")]
    OnDisk(String, Credential),
    #[error("it is a bootseal stub or ticket, so it is already sealed")]
    Sealed,
    #[error("the Ignition config{0}: {1}")]
    Ignition(String, Box<Refusal>),
    #[error("it is an Ignition config, and not for cloud-init")]
    NotCloudInit,
    #[error("it is what bootseal made of an Ignition config, and not the config")]
    Split,
    #[error("it is a Butane config, which Ignition cannot read")]
    Butane,
    #[error("it is a Container Linux Config, which Ignition cannot read")]
    ContainerLinux,
    #[error("it is a Talos machine config, and Talos cannot run an agent")]
    Talos,
    #[error("`MIME-Version:` in its first 4 KB makes cloud-init read it as MIME, and {0}")]
    FalseMime(&'static str),
    #[error("no part starts with the boundary that a multipart `Content-Type` must name")]
    NoBoundary,
    #[error("the MIME headers have ended before this one, so cloud-init would see no parts")]
    LateMimeHeader,
    #[error("cloud-init would take its first keys for MIME headers")]
    KeyAsHeader,
    #[error("its base64 does not decode")]
    BadBase64,
    #[error("cloud-init garbles text that is not ASCII in a MIME part that is gzip, or not base64")]
    RawUnicode,
    #[error("invalid YAML: {0}")]
    Yaml(&'static str),
    #[error("the YAML is nested more than {MAX_DEPTH} deep")]
    YamlDepth,
    #[error("the YAML has more than {MAX_NODES} values, with its aliases expanded")]
    YamlSize,
    #[error("{0} must be {1}")]
    Shape(&'static str, &'static str),
    #[error("a {0} item parses as {1}, not as a command; cloud-init would log every command")]
    Command(&'static str, &'static str),
    #[error("invalid jinja: {0}")]
    Jinja(&'static str),
}

impl Flaw {
    pub fn at(self, line: usize) -> Problem {
        Problem { flaw: self, part: None, line: Some(line) }
    }
}

impl From<Flaw> for Problem {
    fn from(flaw: Flaw) -> Self {
        Self { flaw, part: None, line: None }
    }
}

impl Problem {
    /// The line, counted from 1 within the part.
    pub fn line(&self) -> Option<usize> {
        self.line
    }

    /// Whether the rest of the payload works all the same.
    pub(super) fn is_tolerable(&self) -> bool {
        self.flaw == Flaw::NoPath || self.is_credential_on_disk()
    }

    pub(super) fn is_credential_on_disk(&self) -> bool {
        matches!(self.flaw, Flaw::OnDisk(..))
    }

    pub(super) fn is_like(&self, other: &Self) -> bool {
        self.is_tolerable() == other.is_tolerable()
            && self.is_credential_on_disk() == other.is_credential_on_disk()
    }

    pub(super) fn in_part(self, part: Option<usize>) -> Self {
        Self { part, ..self }
    }

    pub(super) fn on_line(self, line: usize) -> Self {
        Self { line: Some(line), ..self }
    }

    pub(super) fn lines_down(self, lines: usize) -> Self {
        Self { line: self.line.map(|line| line + lines), ..self }
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.part, self.line) {
            (Some(part), Some(line)) => write!(f, "part {part}, line {line}: ")?,
            (Some(part), None) => write!(f, "part {part}: ")?,
            (None, Some(line)) => write!(f, "line {line}: ")?,
            (None, None) => {}
        }
        self.flaw.fmt(f)
    }
}

impl std::error::Error for Problem {}

impl serde::Serialize for Problem {
    fn serialize<S: serde::Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.collect_str(self)
    }
}

impl Explain for Problem {
    fn exit(&self) -> Exit {
        Exit::BadData
    }

    fn hint(&self) -> Option<String> {
        Some(String::from(match self.flaw {
            Flaw::Empty => "check the command that wrote it",
            Flaw::TooLarge | Flaw::TooMuchInside => return crate::format::payload::TooLarge.hint(),
            Flaw::NotUtf8 => "save it as UTF-8, with any binary data in base64",
            Flaw::UnmarkedUtf16 => "save it as UTF-8",
            Flaw::ByteOrderMark => "save that part's file as UTF-8 without a byte order mark",
            Flaw::NoHeader => "add the header; to seal other data for `fetch`, pass --raw",
            Flaw::LateHeader => "move that line to the top",
            Flaw::Base64 => "decode it with `base64 -d`; only the stub is encoded for Azure",
            Flaw::DoubleBase64 => {
                "decode it with `base64 -d`, twice; `az` and CAPZ encode by themselves"
            }
            Flaw::Windows => "to seal it for a program of your own that fetches it, pass --raw",
            Flaw::OnDisk(..) => {
                "move it to `write_files` or `runcmd`, which are wiped after the first boot; for a \
                 mount, write a file and name it in `credentials=`. Or pass --allow-credentials-on-disk"
            }
            Flaw::Sealed => "use it as custom data as it is, or seal the original payload",
            Flaw::Talos => "bootseal works on images that boot with cloud-init or Ignition",
            Flaw::Ignition(_, ref refusal) => refusal.hint().unwrap_or(CORRECT_IT),
            Flaw::NotCloudInit => "call `Payload::new`, which takes both",
            Flaw::Split => "seal the original config",
            Flaw::Butane => "translate it first: `butane --strict FILE | bootseal seal -`",
            Flaw::ContainerLinux => {
                "translate it first: `ct --platform azure --in-file FILE | bootseal seal -`"
            }
            Flaw::FalseMime(_) => {
                "encode the text that holds `MIME-Version:`, or move it past 4 KB"
            }
            Flaw::LateMimeHeader => "remove the blank line or other text above it",
            Flaw::KeyAsHeader => "put a blank line after the part's headers",
            Flaw::RawUnicode => {
                "encode the part with `Content-Transfer-Encoding: base64`, and no gzip"
            }
            Flaw::Command(..) => "put the whole command in quotes, or in a `|` block",
            Flaw::Jinja(_) => "put text that is not jinja between {% raw %} and {% endraw %}",
            _ => CORRECT_IT,
        }))
    }
}
