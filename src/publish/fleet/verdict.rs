//! What a machine's console means. Nothing here acts.

use std::time::{Duration, SystemTime};

use serde::Serialize;

use super::console::Console;
use super::machines::Machine;
use crate::Explain;
use crate::azure::{self, Kind};
use crate::envelope::{Generation, Name};
use crate::format::report::{Cause, Line, Phase};
use crate::text::{count, words};

/// A machine that has printed nothing by then is not going to.
const LONGEST_SILENCE: Duration = Duration::from_secs(3600);

words! {
    /// How a machine's boot stands, the worst first.
    pub enum Verdict {
        /// It went on without its payload, or some of the payload failed. A machine that could
        /// not fetch keeps trying, and can still boot.
        Failed = "failed",
        /// It is still at work.
        Waiting = "waiting",
        /// Its console cannot be read, or says nothing of bootseal.
        Unknown = "unknown",
        /// It has applied its payload.
        Booted = "booted",
    }
}

words! {
    /// How a machine's generation compares with the vault's.
    pub enum Currency {
        /// It is what a new machine would get.
        Current = "current",
        /// The seal has been updated since.
        Old = "old",
        /// The seal is not in the vault.
        Gone = "gone",
    }
}

/// One machine. Its text is safe to print, but a machine can put anything on its own console.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct MachineStatus {
    /// The VM's or the instance's name.
    pub name: String,
    /// Its resource ID.
    pub id: String,
    /// Its scale set's name.
    pub scale_set: Option<String>,
    /// Seconds since Azure made it.
    pub age_seconds: Option<u64>,
    /// What its state comes to.
    pub verdict: Verdict,
    /// The agent's word; or `no-report`, `no-diagnostics` or `unreadable`.
    pub state: String,
    /// The seal that it boots from.
    pub seal: Option<Name>,
    /// The generation that it got.
    pub generation: Option<Generation>,
    /// `None` without a generation, or without a vault that can be read.
    pub currency: Option<Currency>,
    /// What became of its secrets, in the agent's word.
    pub secrets: Option<String>,
    /// The agent's words for what is wrong. Failures of the payload come first.
    pub causes: Vec<String>,
    /// The cause in full.
    pub detail: Option<String>,
    /// What to do, where the cause is not on the machine.
    pub remedy: Option<String>,
}

impl MachineStatus {
    pub(super) fn new(machine: Machine, console: Result<Console, azure::Error>) -> Self {
        use Verdict::{Failed, Unknown, Waiting};
        let age =
            machine.created.map(|at| SystemTime::now().duration_since(at).unwrap_or_default());
        let silent = |verdict, why: &str| (verdict, "no-report", why.to_owned(), None);
        let (verdict, state, detail, remedy) = match &console {
            Ok(Console::Reported(line)) => {
                (judge(line), line.state.as_str(), line.detail.clone().unwrap_or_default(), None)
            }
            Ok(Console::DiagnosticsOff) => (
                Unknown,
                "no-diagnostics",
                "boot diagnostics are off".into(),
                Some(enable(&machine)),
            ),
            Ok(_) if machine.is_windows => silent(Unknown, "it runs Windows"),
            Ok(Console::Finished) => silent(
                Unknown,
                "cloud-init finished, and no agent spoke: it got no stub, or has agent 0.1.0",
            ),
            Ok(Console::TooLong) => silent(Unknown, "the last 16 MiB of its console have no line"),
            Ok(Console::Silent) if machine.failed_to_provision => {
                silent(Failed, "Azure failed to provision it")
            }
            Ok(Console::Silent) if age > Some(LONGEST_SILENCE) => {
                silent(Unknown, "its console has no line of the agent's")
            }
            Ok(Console::Silent) => silent(Waiting, "it has not got as far as the agent"),
            Err(error) => {
                let verdict = if error.may_pass() { Waiting } else { Unknown };
                (verdict, "unreadable", error.to_string(), remedy(error))
            }
        };
        let line = if let Ok(Console::Reported(line)) = &console { Some(line) } else { None };
        Self {
            age_seconds: age.map(|age| age.as_secs()),
            verdict,
            state: state.into(),
            seal: line.and_then(|line| line.seal.clone()),
            generation: line.and_then(|line| line.generation),
            currency: None,
            secrets: line.map(|line| line.secrets.clone()),
            causes: line.map(|line| line.causes.clone()).unwrap_or_default(),
            detail: Some(detail).filter(|detail| !detail.is_empty()),
            remedy,
            name: machine.name,
            id: machine.id,
            scale_set: machine.scale_set,
        }
    }

    /// The causes and their detail, as one phrase.
    pub fn cause(&self) -> String {
        let causes = Some(self.causes.join(",")).filter(|causes| !causes.is_empty());
        causes.into_iter().chain(self.detail.clone()).collect::<Vec<_>>().join(": ")
    }
}

fn judge(line: &Line) -> Verdict {
    // Any process on the machine can read user data, and so the key.
    let has_leaked = line.causes.contains(&Cause::UserData.to_string());
    match line.state.parse() {
        _ if has_leaked => Verdict::Failed,
        Ok(Phase::Retired) => Verdict::Booted,
        Ok(Phase::Pending | Phase::Applying | Phase::Applied) => Verdict::Waiting,
        Ok(Phase::Failed | Phase::Incomplete) => Verdict::Failed,
        Ok(Phase::Unsealed) | Err(_) => Verdict::Unknown,
    }
}

fn enable(machine: &Machine) -> String {
    match machine.scale_set {
        None => "turn them on with `az vm boot-diagnostics enable`; the agent repeats its line at the next boot",
        Some(_) => {
            "turn them on with `az vmss update --set virtualMachineProfile.diagnosticsProfile.bootDiagnostics.enabled=true`, \
             and update or replace the instances"
        }
    }
    .into()
}

fn remedy(error: &azure::Error) -> Option<String> {
    match error.kind() {
        Kind::Forbidden if error.is_of_storage() => Some("admit this address to the storage account's firewall, or use managed boot diagnostics".into()),
        Kind::Forbidden => Some(
            "this login needs the action retrieveBootDiagnosticsData, which Virtual Machine Contributor has and Reader lacks".into(),
        ),
        _ => error.hint(),
    }
}

/// How many machines have each verdict.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Summary {
    /// All of them.
    pub machines: usize,
    /// [`Verdict::Booted`]
    pub booted: usize,
    /// [`Verdict::Waiting`]
    pub waiting: usize,
    /// [`Verdict::Failed`]
    pub failed: usize,
    /// [`Verdict::Unknown`]
    pub unknown: usize,
    /// Those that have an old generation, whatever their verdict.
    pub old: usize,
}

impl Summary {
    /// Counts them.
    pub fn of(all: &[MachineStatus]) -> Self {
        let with = |verdict| all.iter().filter(|machine| machine.verdict == verdict).count();
        Self {
            machines: all.len(),
            booted: with(Verdict::Booted),
            waiting: with(Verdict::Waiting),
            failed: with(Verdict::Failed),
            unknown: with(Verdict::Unknown),
            old: all.iter().filter(|machine| machine.currency == Some(Currency::Old)).count(),
        }
    }
}

impl std::fmt::Display for Summary {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { booted, waiting, failed, unknown, old, .. } = self;
        let all = count(self.machines, "machine");
        write!(f, "{all}: {booted} booted, {waiting} waiting, {failed} failed, {unknown} unknown")?;
        if *old > 0 { write!(f, "; {old} on an old generation") } else { Ok(()) }
    }
}
