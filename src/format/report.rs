//! The line that a machine prints on its serial console at each change of state.
//!
//! `docs/format.md` is the specification.

use std::fmt;

use crate::envelope::{Generation, Name};
use crate::text::words;

/// Keeps a line within what a serial driver buffers.
const MAX_DETAIL: usize = 600;

words! {
    /// How far a machine has come.
    pub enum Phase {
        /// It has no ticket.
        Unsealed = "unsealed",
        /// The payload is being fetched.
        Pending = "pending",
        /// cloud-init went on without the payload, or stopped before its end.
        Failed = "failed",
        /// cloud-init has the payload, and is still at work.
        Applying = "applying",
        /// cloud-init has applied all of it, and it is still in memory.
        Applied = "applied",
        /// It is applied, synced and wiped, and the machine boots on its residue.
        Retired = "retired",
        /// As retired, but something of the payload failed or may be lost.
        Incomplete = "incomplete",
    }
}

words! {
    /// What is wrong, as a word that stays the same from release to release.
    pub enum Cause {
        /// The ticket cannot be read, or is not this machine's.
        Ticket = "ticket",
        /// A setting cannot be used.
        Settings = "settings",
        /// The metadata service gives no answer that can be used.
        Metadata = "metadata",
        /// The identity is not attached, or is of another tenant.
        Identity = "identity",
        /// The vault's name does not resolve.
        Dns = "dns",
        /// The vault cannot be reached.
        Network = "network",
        /// The vault's certificate is not trusted.
        Untrusted = "untrusted",
        /// The identity lacks a right.
        Rights = "rights",
        /// The vault's firewall or private endpoint is in the way.
        Firewall = "firewall",
        /// The vault is throttling, failing or refusing.
        Vault = "vault",
        /// The secret is not in the vault.
        Gone = "gone",
        /// The secrets are not what the ticket says.
        Damaged = "damaged",
        /// A local file or program failed.
        System = "system",
        /// cloud-init is disabled, or found no datasource.
        NoCloudInit = "no-cloud-init",
        /// The payload could not be handed to cloud-init, or its residue kept.
        HandOff = "hand-off",
        /// The user data has several different stubs.
        SeveralStubs = "several-stubs",
        /// A control plane's certificates have not come, or are not this machine's.
        Certificates = "certificates",
        /// A module or script has been running for a long time.
        Stalled = "stalled",
        /// cloud-init stopped before the end of a module, or of its last stage.
        Unfinished = "unfinished",
        /// The payload has made cloud-init run its scripts on the next boot too.
        RunsAgain = "runs-again",
        /// A script, such as `runcmd`, failed.
        ScriptFailed = "script-failed",
        /// Another module failed.
        ModuleFailed = "module-failed",
        /// cloud-init did not handle a part, or run a script.
        PartSkipped = "part-skipped",
        /// cloud-init did not write a file as it was asked to.
        FileSkipped = "file-skipped",
        /// An account that a failed boot made lacks the payload's settings.
        Account = "account",
        /// A boot with the payload ended without a shutdown.
        UncleanEnd = "unclean-end",
        /// The stub was given as Azure user data, which every process can read.
        UserData = "user-data",
    }
}

/// One line. It holds no secret.
pub struct Report<'a> {
    pub seal: Option<&'a Name>,
    pub generation: Option<Generation>,
    pub state: Phase,
    pub secrets: &'static str,
    pub causes: Vec<Cause>,
    pub detail: String,
}

/// The fields that name the seal, with which every line starts.
pub fn start(seal: Option<&Name>, generation: Option<Generation>) -> String {
    let generation = generation.map_or("-".into(), |known| known.to_string());
    format!("bootseal: v1 seal={} generation={generation}", seal.map_or("-", Name::as_str))
}

impl Report<'_> {
    /// The line without its detail, which may change while the state does not.
    pub fn fields(&self) -> String {
        let causes: Vec<_> = self.causes.iter().map(Cause::to_string).collect();
        format!(
            "{} state={} secrets={} cause={}",
            start(self.seal, self.generation),
            self.state,
            self.secrets,
            if causes.is_empty() { "-".into() } else { causes.join(",") }
        )
    }
}

impl fmt::Display for Report<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.fields())?;
        let ascii = self.detail.chars().map(|c| if matches!(c, ' '..='~') { c } else { '?' });
        match ascii.take(MAX_DETAIL).collect::<String>() {
            detail if detail.is_empty() => Ok(()),
            detail => write!(f, " detail={}", serde_json::json!(detail)),
        }
    }
}

/// A line as read from a console, which anything on the machine can write to. A later release may
/// add words, so they are kept as text.
#[cfg(feature = "publish")]
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Line {
    pub seal: Option<Name>,
    pub generation: Option<Generation>,
    pub state: String,
    pub secrets: String,
    pub causes: Vec<String>,
    /// It is safe to print.
    pub detail: Option<String>,
}

#[cfg(feature = "publish")]
impl Line {
    /// The last whole line in a log.
    pub fn last_in(log: &str) -> Option<Self> {
        let whole = log.rsplit_once('\n')?.0;
        whole.rsplit('\n').find_map(|line| Self::parse(line.split_once("bootseal: v1 ")?.1))
    }

    fn parse(line: &str) -> Option<Self> {
        let (fields, detail) = line.split_once(" detail=").unwrap_or((line, ""));
        let field = |name: &str| {
            fields.split_whitespace().find_map(|field| field.strip_prefix(name)?.strip_prefix('='))
        };
        let word = |word: &str| {
            let is_word = word.bytes().all(|b| b.is_ascii_lowercase() || b == b'-');
            (is_word && (1..=32).contains(&word.len())).then(|| word.to_owned())
        };
        let known = |name| Some(Some(field(name)?).filter(|value| *value != "-"));
        let causes = known("cause")?.into_iter().flat_map(|all| all.split(',').take(16));
        // Other output can follow it on the same line.
        let detail = serde_json::Deserializer::from_str(detail).into_iter::<String>().next();
        let detail = detail
            .and_then(Result::ok)
            .map(|text| text.chars().take(MAX_DETAIL).collect::<String>());
        Some(Self {
            seal: known("seal")?.map(str::parse).transpose().ok()?,
            generation: known("generation")?.map(str::parse).transpose().ok()?,
            state: word(field("state")?)?,
            secrets: word(field("secrets")?)?,
            causes: causes.map(word).collect::<Option<_>>()?,
            detail: detail.as_deref().map(crate::text::printable),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_detail_cannot_forge_a_line_or_reach_a_terminal() {
        let seal = format!("s-{}", "0".repeat(32)).parse().unwrap();
        let report = Report {
            seal: Some(&seal),
            generation: None,
            state: Phase::Incomplete,
            secrets: "kept",
            causes: vec![Cause::ScriptFailed, Cause::UserData],
            detail: "a \"b\"\nbootseal: v1 \x1b[2J é".into(),
        };
        assert_eq!(
            report.to_string(),
            format!(
                r#"bootseal: v1 seal={seal} generation=- state=incomplete secrets=kept cause=script-failed,user-data detail="a \"b\"?bootseal: v1 ?[2J ?""#
            )
        );
    }
}
