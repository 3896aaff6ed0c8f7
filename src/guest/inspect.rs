//! Describes a payload without quoting it, whichever guest it is for.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::credentials::Credential;
use super::findings::Findings;
use super::input::Input;
use super::problem::{Flaw, Problem};
use super::{Format, Guest, Prepared};
use crate::format::fill::{Fill, Target};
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
    /// How a sealed boot will differ from a plain one.
    pub notes: BTreeSet<String>,
    /// What outlasts the first boot on the machine's disk, besides the stub.
    pub stays_on_disk: BTreeSet<String>,
    /// What of an Ignition config stays readable in the stub, and why.
    pub in_clear: BTreeSet<String>,
    /// The first reason why it cannot be sealed.
    pub problem: Option<Problem>,
    #[serde(skip)]
    payload: Option<Payload>,
    /// Those that follow `problem`.
    #[serde(skip)]
    further: Vec<Problem>,
}

impl Inspection {
    /// The payload to seal, unless there is a problem.
    pub fn into_payload(self) -> Result<Payload, Problem> {
        match (self.problem, self.payload) {
            (None, Some(payload)) => Ok(payload),
            (problem, _) => Err(problem.unwrap_or(Flaw::TooLarge.into())),
        }
    }

    /// The payload without its editor's encoding, whatever its problems.
    pub(crate) fn cleaned(&self) -> Option<&Payload> {
        self.payload.as_ref()
    }

    /// Accepts a credential in what stays on the disk. It becomes a note.
    pub fn allow_credentials_on_disk(&mut self) {
        let allowed = self.take_problems(Problem::is_credential_on_disk);
        self.notes.extend(allowed.iter().map(ToString::to_string));
    }

    /// Takes out the problems that leave the rest of the payload working, for a caller that has
    /// nobody to ask.
    #[cfg(feature = "controller")]
    pub(crate) fn tolerate(&mut self) -> Vec<Problem> {
        self.take_problems(Problem::is_tolerable)
    }

    fn take_problems(&mut self, is_wanted: fn(&Problem) -> bool) -> Vec<Problem> {
        let all = self.problem.take().into_iter().chain(self.further.drain(..));
        let (taken, rest): (_, Vec<_>) = all.partition(is_wanted);
        let mut rest = rest.into_iter();
        (self.problem, self.further) = (rest.next(), rest.collect());
        taken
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
                let Prepared { format, sealed, findings } = guest.prepare(input);
                (format, Some(sealed), findings)
            }
            Err((format, flaw)) => {
                let mut findings = Findings::refusing(flaw);
                findings.scanner.text(input.text());
                for piece in Fill::read(input.text()).into_iter().flat_map(|fill| fill.pieces) {
                    if let (Target::File(path) | Target::Append(path), content) = piece {
                        findings.scanner.whole_file(&path, content);
                    }
                }
                (format, Some(input.into_payload()), findings)
            }
        },
    };
    if findings.is_over_limit() {
        findings.refuse(Flaw::TooMuchInside.into());
    }
    findings.problems.sort_by_key(Problem::is_tolerable);
    let mut problems = findings.problems.into_iter();
    Inspection {
        format,
        size: payload.as_ref().map_or(bytes.len(), Payload::len),
        credentials: findings.scanner.finish(),
        notes: findings.notes,
        stays_on_disk: findings.residue.names(),
        in_clear: findings.in_clear,
        problem: problems.next(),
        further: problems.collect(),
        payload,
    }
}

impl Payload {
    /// Takes cloud-init's user data or an Ignition config as an editor saved it, and refuses what
    /// would be skipped or leaked.
    ///
    /// ```
    /// use bootseal::Payload;
    ///
    /// assert!(Payload::new(r#"{"ignition": {"version": "3.4.0"}}"#).is_ok());
    /// assert!(Payload::new("variant: flatcar\nversion: 1.1.0\n").is_err());
    /// ```
    pub fn new(bytes: impl AsRef<[u8]>) -> Result<Self, Problem> {
        inspect(bytes.as_ref()).into_payload()
    }

    /// The same, for a machine that is known to have cloud-init: it refuses an Ignition config.
    ///
    /// ```
    /// use bootseal::Payload;
    ///
    /// let payload = Payload::for_cloud_init("\u{feff}#cloud-config\r\nhostname: a\r\n").unwrap();
    /// assert_eq!(payload.expose(), b"#cloud-config\nhostname: a\n");
    /// assert!(Payload::for_cloud_init("hostname: a\n").is_err());
    /// ```
    pub fn for_cloud_init(bytes: impl AsRef<[u8]>) -> Result<Self, Problem> {
        let found = inspect(bytes.as_ref());
        if found.format == Format::Ignition {
            return Err(Flaw::NotCloudInit.into());
        }
        found.into_payload()
    }
}
