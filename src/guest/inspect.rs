//! Describes a payload without quoting it, whichever guest it is for.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::credentials::Credential;
use super::findings::Findings;
use super::input::Input;
use super::problem::{Flaw, Problem};
use super::{Format, Guest, Prepared};
use crate::format::payload::Payload;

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

/// Describes `bytes`, which need not be a valid payload.
pub fn inspect(bytes: &[u8]) -> Inspection {
    let (format, payload, mut findings) = match Input::read(bytes) {
        Err(flaw) => (Format::Unknown, None, Findings::refusing(flaw)),
        Ok(input) => match Guest::detect(input.text()) {
            Ok(guest) => {
                let Prepared { format, sealed, findings, .. } = guest.prepare(input);
                (format, Some(sealed), findings)
            }
            Err((format, flaw)) => {
                let mut findings = Findings::refusing(flaw);
                findings.scanner.text(input.text());
                (format, Some(input.into_payload()), findings)
            }
        },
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

impl Payload {
    /// Takes user data as an editor saved it, and refuses what cloud-init would skip or leak.
    ///
    /// ```
    /// use bootseal::Payload;
    ///
    /// let payload = Payload::for_cloud_init("\u{feff}#cloud-config\r\nhostname: a\r\n").unwrap();
    /// assert_eq!(payload.expose(), b"#cloud-config\nhostname: a\n");
    /// assert!(Payload::for_cloud_init("hostname: a\n").is_err());
    /// ```
    pub fn for_cloud_init(bytes: impl AsRef<[u8]>) -> Result<Self, Problem> {
        inspect(bytes.as_ref()).into_payload()
    }
}
