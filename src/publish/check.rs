//! What a payload must pass before it is sealed.

use std::collections::BTreeSet;

use super::{Error, Publisher};
use crate::Payload;
use crate::payload::{Inspection, inspect};
use crate::policy::{Decision, Level, Policy, Subject};

/// What to accept. The default is that of `bootseal seal`.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct CheckOptions {
    /// Takes any bytes as they are, for `bootseal-agent fetch`.
    pub raw: bool,
    /// What a CA's private key causes.
    pub no_ca_keys: Level,
    /// Accepts a credential in what stays on the machine's disk, such as `bootcmd`.
    pub allow_credentials_on_disk: bool,
}

impl Default for CheckOptions {
    fn default() -> Self {
        Self {
            raw: false,
            no_ca_keys: Policy::default().no_ca_keys,
            allow_credentials_on_disk: false,
        }
    }
}

/// A payload that may be sealed, and what its author should know.
#[non_exhaustive]
pub struct Checked {
    /// What to seal.
    pub payload: Payload,
    /// It has no enforced violation.
    pub decision: Decision,
    /// How a sealed boot will differ from a plain one.
    pub notes: BTreeSet<String>,
    /// What outlasts the first boot on the machine's disk, besides the stub.
    pub stays_on_disk: BTreeSet<String>,
    /// What of an Ignition config stays readable in the stub, and why.
    pub in_clear: BTreeSet<String>,
}

impl Checked {
    /// The three lists as lines for a person.
    pub fn remarks(&self) -> impl Iterator<Item = String> {
        let on_disk =
            self.stays_on_disk.iter().map(|it| format!("stays on the machine's disk: {it}"));
        let in_clear = self.in_clear.iter().map(|it| format!("stays in the clear: {it}"));
        self.notes.iter().cloned().chain(on_disk).chain(in_clear)
    }
}

impl CheckOptions {
    /// Describes a payload and applies the policy, and refuses nothing.
    pub fn inspect(&self, bytes: &[u8]) -> (Inspection, Decision) {
        let mut inspection = inspect(bytes);
        if self.allow_credentials_on_disk {
            inspection.allow_credentials_on_disk();
        }
        let decision = self.decide(inspection.ca_keys());
        (inspection, decision)
    }

    fn decide(&self, ca_keys: usize) -> Decision {
        let policy = Policy { no_ca_keys: self.no_ca_keys, ..Policy::default() };
        policy.decide(&Subject { ca_keys, ..Subject::default() })
    }

    /// Refuses what the machine would skip or leak, and what the policy forbids.
    ///
    /// ```
    /// use bootseal::publish::CheckOptions;
    ///
    /// let checked = CheckOptions::default().check(b"#cloud-config\nbootcmd: [date]\n")?;
    /// assert!(checked.stays_on_disk.contains("`bootcmd`"));
    /// # Ok::<_, bootseal::publish::Error>(())
    /// ```
    pub fn check(&self, bytes: &[u8]) -> Result<Checked, Error> {
        let checked = if self.raw {
            let payload = Payload::raw(bytes)?;
            let is_free = self.no_ca_keys == Level::Off;
            let decision = if is_free { self.decide(0) } else { self.inspect(bytes).1 };
            let [notes, stays_on_disk, in_clear] = Default::default();
            Checked { payload, decision, notes, stays_on_disk, in_clear }
        } else {
            let (found, decision) = self.inspect(bytes);
            let [notes, stays_on_disk, in_clear] =
                [&found.notes, &found.stays_on_disk, &found.in_clear].map(Clone::clone);
            Checked { payload: found.into_payload()?, decision, notes, stays_on_disk, in_clear }
        };
        checked.decision.refusal().cloned().map_or(Ok(checked), |violation| Err(violation.into()))
    }
}

impl Publisher {
    /// For a caller whose payloads have passed [`CheckOptions::check`], which is slow to repeat.
    #[cfg(any(feature = "cli", feature = "terraform"))]
    pub(crate) fn for_checked(self) -> Self {
        Self { no_ca_keys: Level::Off, ..self }
    }

    /// However a payload was made, it must pass an enforced policy.
    pub(super) fn enforce(&self, payload: &Payload) -> Result<(), Error> {
        if self.no_ca_keys == Level::Enforce {
            let options =
                CheckOptions { raw: true, no_ca_keys: Level::Enforce, ..Default::default() };
            options.check(payload.expose())?;
        }
        Ok(())
    }
}
