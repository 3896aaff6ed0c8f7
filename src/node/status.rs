//! Where this machine stands, for `status` and for the console.

use std::fmt;
use std::time::Duration;

use serde::Serialize;

use super::handoff::{Activity, Given};
use super::plan::{self, Scripts, Unit};
use super::sight::{Depth, Sight};
use super::store::{Certificates, End, Event, Problem, Removal, Secrets};
use super::{Agent, Cause, Error, Phase, disk};
use crate::envelope::{Generation, Name};
use crate::format::report::Report;
use crate::text::{printable, seconds};
use crate::{Exit, Failure};

/// How long cloud-init may show no progress before that is reported. A shorter `deadline` counts.
const STALL: [Duration; 2] = [Duration::from_secs(5), Duration::from_secs(600)];

/// State, timeline, what is wrong and what happens next. It holds no secret.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Status {
    /// How far the machine has come.
    pub state: Phase,
    /// The seal's name, as `bootseal revoke` takes it.
    pub name: Option<Name>,
    /// The generation that it has, or that its ticket pins.
    pub generation: Option<Generation>,
    /// What has become of the secrets.
    pub secrets: Option<Secrets>,
    /// For a control plane whose CA keys stay in Key Vault.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub certificates: Option<Certificates>,
    /// The kind of the first problem.
    pub cause: Option<Cause>,
    /// The first problem.
    pub last_error: Option<Failure>,
    /// All that is wrong, or is being waited out.
    pub problems: Vec<Problem>,
    /// Scripts that were written to the disk, since a unit, crontab or rc.local names them.
    pub scripts_on_disk: Vec<String>,
    /// What happens next, in words.
    pub next: String,
    /// Oldest first.
    pub timeline: Vec<Event>,
}

impl Status {
    fn report(&self) -> Report<'_> {
        let mut causes = Vec::new();
        for problem in &self.problems {
            causes.extend(Some(problem.cause).filter(|cause| !causes.contains(cause)));
        }
        let messages: Vec<_> = self.problems.iter().map(|p| p.failure.message.as_str()).collect();
        Report {
            seal: self.name.as_ref(),
            generation: self.generation,
            state: self.state,
            secrets: match &self.secrets {
                None | Some(Secrets::Pending) => "pending",
                Some(Secrets::Kept { .. }) => "kept",
                Some(Secrets::Deleted { not_purged: Some(_) }) => "deleted",
                Some(Secrets::Deleted { not_purged: None }) => "purged",
            },
            causes,
            detail: match &self.secrets {
                Some(Secrets::Kept { reason }) if messages.is_empty() => reason.clone(),
                Some(Secrets::Deleted { not_purged: Some(why) }) if messages.is_empty() => {
                    why.clone()
                }
                _ => messages.join("; "),
            },
        }
    }
}

fn problem(cause: Cause, exit: Exit, message: impl ToString, hint: impl Into<String>) -> Problem {
    Problem { cause, failure: Failure::new(exit, message, hint) }
}

impl Agent {
    /// Reads this machine's status. It changes nothing, and sends nothing.
    pub fn status(&self) -> Result<Status, Error> {
        Ok(self.describe(&self.look(Depth::Whole)?))
    }

    /// Prints the console line, if the state has changed since the last one of this boot.
    pub(super) fn announce(&self, sight: &Sight) {
        let status = self.describe(sight);
        let (report, last) = (status.report(), self.root.memory("announced"));
        let is_new = disk::text(&last).is_ok_and(|last| last != report.fields());
        if status.state != Phase::Unsealed
            && is_new
            && self.host.console(&report.to_string()).is_ok()
        {
            drop(disk::refresh(&last, &report.fields()));
        }
    }

    /// Makes a problem of this boot known, even if the disk is full.
    pub(super) fn show(&self, problem: &Problem) {
        let path = self.root.memory("problem.json");
        let shown = crate::files::write(&path, serde_json::json!(problem).to_string());
        match shown.map_err(Error::from).and_then(|()| self.look(Depth::Files)) {
            Ok(sight) => self.announce(&sight),
            Err(error) => tracing::debug!("{error}"),
        }
    }

    pub(super) fn describe(&self, sight: &Sight) -> Status {
        let (phase, state) = (phase(sight, self.root.memory("cause").exists()), &sight.state);
        let problems = self.problems(sight, phase);
        Status {
            state: phase,
            name: state.name().cloned(),
            generation: state.seal.as_ref().and_then(|seal| seal.generation),
            secrets: (phase != Phase::Unsealed).then(|| state.secrets.clone()),
            certificates: self.certificates_step(state, phase),
            cause: problems.first().map(|problem| problem.cause),
            last_error: problems.first().map(|problem| problem.failure.clone()),
            problems,
            scripts_on_disk: state.scripts_on_disk.iter().cloned().collect(),
            next: self.next(sight, phase),
            timeline: state.timeline.clone(),
        }
    }

    /// What cloud-init is doing with the payload, and for how long.
    pub(super) fn progress(&self, sight: &Sight) -> (String, Duration) {
        let evidence = &sight.seen.evidence;
        let silent = self.host.uptime().saturating_sub(evidence.last_sign);
        let words = match &evidence.running {
            Some(what) => format!("{what} has been running for {}", seconds(silent)),
            None => format!("cloud-init has been between two modules for {}", seconds(silent)),
        };
        (words, silent)
    }

    /// What went wrong with the payload comes first.
    fn problems(&self, sight: &Sight, phase: Phase) -> Vec<Problem> {
        let Sight { state, seen, .. } = sight;
        let logs = sight.guest.logs(state);
        let mut problems: Vec<_> = (state.doubts.iter())
            .map(|doubt| {
                let hint = match doubt.cause {
                    Cause::UncleanEnd => "check its files, or replace the machine".into(),
                    Cause::RunsAgain => "the secrets stay until a boot on which it does not".into(),
                    _ => format!("see {logs}"),
                };
                problem(doubt.cause, Exit::BadData, &doubt.message, hint)
            })
            .collect();

        let is_taken = seen.evidence.given == Some(Given::Payload);
        let (progress, silent) = self.progress(sight);
        let patience = || sight.settings(self).ok().and_then(|settings| settings.deadline);
        if is_taken && phase == Phase::Failed {
            problems.push(Error::Unfinished.problem());
        } else if phase == Phase::Applying
            && !seen.is_durable
            && state.boots.get(&seen.boot) == Some(&End::Synced)
        {
            let message =
                "the machine shut down before cloud-init had finished, so the secrets stay";
            problems.push(problem(
                Cause::Unfinished,
                Exit::TryAgain,
                message,
                "the next boot goes on",
            ));
        } else if phase == Phase::Applying
            && self.certificates_step(state, phase) != Some(Certificates::Awaited)
            && (is_taken || !seen.is_durable)
            && silent >= STALL[0]
            && silent >= patience().map_or(STALL[1], |set| set.min(STALL[1]))
        {
            let hint =
                format!("see {logs}; the payload stays in memory and in the vault until it ends");
            problems.push(problem(Cause::Stalled, Exit::TryAgain, progress, hint));
        }

        let refusal = seen.evidence.refusal.as_ref().filter(|_| phase == Phase::Failed);
        let refusal = refusal.map(|why| Error::of_refusal(why.clone()).problem());
        // What an earlier boot failed on stands until this one has got further.
        let earlier = state
            .last_error
            .clone()
            .filter(|_| matches!(phase, Phase::Failed | Phase::Retired | Phase::Incomplete));
        let unreadable = sight.ticket.as_ref().err().filter(|_| state.boots.is_empty());
        problems.extend(
            sight.problem.clone().or(refusal).or(earlier).or(unreadable.map(Error::problem)),
        );

        if state.retired && seen.seal.as_ref().is_some_and(|seal| Some(&seal.name) != state.name())
        {
            problems.push(Error::AlreadyApplied.problem());
        }
        if state.exposed {
            problems.push(problem(
                Cause::UserData,
                Exit::Setup,
                "the stub is in Azure's user data, where any process can read it: use custom data",
                "any process here could open the payload until its secrets were deleted; rotate \
                 what it holds, and give new machines the stub as custom data",
            ));
        }
        problems
    }

    fn next(&self, sight: &Sight, phase: Phase) -> String {
        let Sight { state, seen, .. } = sight;
        let revoke = "`bootseal revoke` deletes the secrets";
        match phase {
            Phase::Unsealed => "nothing".into(),
            Phase::Applying if self.certificates_step(state, phase) == Some(Certificates::Awaited) => {
                "kubeadm runs once the signer has published this machine's certificates".into()
            }
            Phase::Applying if seen.is_durable && seen.holds_payload => {
                "the agent reboots, which starts the payload's services".into()
            }
            Phase::Applying => format!(
                "wait for {}: {}; see {}",
                sight.guest.name(),
                self.progress(sight).0,
                sight.guest.logs(state)
            ),
            Phase::Applied if seen.is_durable => "the agent deletes the secrets once the boot has ended".into(),
            Phase::Applied => "the agent syncs, wipes the payload and deletes the secrets".into(),
            Phase::Incomplete if state.doubts.iter().any(|d| d.cause == Cause::RunsAgain) => {
                "the next boot fetches the payload again".into()
            }
            Phase::Incomplete => {
                format!("the payload is not run again: mend or replace the machine, and then {revoke}")
            }
            Phase::Retired => match (&state.removal, &state.secrets) {
                (Removal::Due, _) => "the agent keeps trying to delete, on later boots too".into(),
                (Removal::RefusedIn(_), _) => format!("the next boot tries again; or {revoke}"),
                _ if seen.scripts == Scripts::InUse => {
                    "a script stays in memory until the background job that names it ends".into()
                }
                (_, Secrets::Kept { .. }) => format!("nothing; {revoke} once no machine needs them"),
                _ => "nothing".into(),
            },
            _ if seen.unit == Unit::Due || seen.activity == Activity::Busy => {
                "the agent keeps trying; `bootseal-agent run` tries at once".into()
            }
            _ if seen.unit == Unit::Missing && sight.problem.is_some() => {
                "`bootseal-agent run` tries at once; `bootseal-agent doctor` finds the cause".into()
            }
            _ => "nothing until `bootseal-agent run` or a reboot; `bootseal-agent doctor` finds the cause"
                .into(),
        }
    }
}

/// `has_cause` if the boot has gone on without the payload, or is about to.
fn phase(sight: &Sight, has_cause: bool) -> Phase {
    let Sight { state, seen, .. } = sight;
    let (evidence, is_busy) = (&seen.evidence, seen.activity == Activity::Busy || seen.stopping);
    let has_failed = has_cause || sight.guest.cloud_init().is_some_and(|it| it.lacked_agent());
    let is_whole = state.doubts.is_empty();
    if plan::has_retired(state, seen) || sight.needs_migration && state.retired {
        if is_whole { Phase::Retired } else { Phase::Incomplete }
    } else if evidence.given == Some(Given::Payload) {
        match evidence.finished {
            true if is_whole && state.unmet.is_empty() => Phase::Applied,
            false if !is_busy => Phase::Failed,
            _ => Phase::Applying,
        }
    } else if seen.holds_payload
        && evidence.refusal.is_none()
        && (is_busy || evidence.given.is_some() || seen.is_durable && !has_failed)
    {
        Phase::Applying
    } else if state.seal.is_none() && sight.ticket.is_ok() {
        Phase::Unsealed
    } else if evidence.given.is_some() || has_failed || sight.ticket.is_err() {
        Phase::Failed
    } else {
        Phase::Pending
    }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut line = |label, value: &str| writeln!(f, "{label:<8} {}", printable(value));
        line("state", &self.state.to_string())?;
        self.name.iter().try_for_each(|name| line("seal", name.as_str()))?;
        self.secrets.iter().try_for_each(|secrets| line("secrets", &secrets.to_string()))?;
        self.certificates.iter().try_for_each(|state| line("certs", &state.to_string()))?;
        for Problem { failure, .. } in &self.problems {
            line("error", &failure.message)?;
            failure.hint.iter().try_for_each(|hint| line("hint", hint))?;
        }
        for script in &self.scripts_on_disk {
            line("on disk", &format!("{script}, since a unit, crontab or rc.local names it"))?;
        }
        line("next", &self.next)?;
        self.timeline
            .iter()
            .try_for_each(|event| writeln!(f, "  {}  {}", event.at, printable(&event.what)))
    }
}
