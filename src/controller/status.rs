//! A policy's status, from what is known. Nothing here acts.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use k8s_openapi::jiff::Timestamp;

use super::api::{Finding, PolicyStatus, REFUSED, Seal};
use super::namespace::{Governor, Namespace};
use super::note::{AZURE, Note};
use super::plan::{Step, step};
use super::terms::selector;
use super::verdict::{Outcome, judge, overlap};
use super::view::{Bootstrap, Given, Machine};

const MAX_FINDINGS: usize = 20;

/// What the leader has found by trying. A check that is `None` has not run yet.
#[derive(Clone, Debug, Default)]
pub struct Checks {
    pub vault: Option<Result<(), Note>>,
    pub admission: Option<Result<(), Note>>,
    /// The last failure for each Secret, by its name.
    pub failures: BTreeMap<String, Note>,
}

/// Where a machine stands, the most urgent first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Standing {
    Refused,
    Held,
    Unprotected,
    Sealed,
    Exempt,
}

/// `None` for a machine that has no bootstrap data yet, or needs none.
fn standing(
    known: &Namespace,
    machine: &Machine,
    secret: Option<&Bootstrap>,
) -> Option<(Standing, Option<Note>)> {
    let unprotected = |why: &str| Some(Note::new("Unprotected", why));
    let Some(secret) = secret else {
        let mut refusals = known.refusals.values().rev();
        return match refusals.find(|refusal| refusal.machine_uid == machine.reference.uid) {
            // Cluster API deletes the Secret before the machine.
            _ if machine.deleting => None,
            _ if machine.secret_name.is_some() => {
                let why = unprotected("its Secret is missing, or not a bootstrap provider's");
                Some(match judge(known, machine, &Bootstrap::default()).outcome {
                    Outcome::Pass(Some(note)) if note.reason == "Exempt" => {
                        (Standing::Exempt, Some(note))
                    }
                    _ => (Standing::Unprotected, why),
                })
            }
            refusal => Some((Standing::Refused, Some(Note::new(REFUSED, &refusal?.message)))),
        };
    };
    let verdict = judge(known, machine, secret);
    // CAPZ sends new custom data only with a scale-up or a new image, and never to old instances.
    let is_late = |seal: &Seal| seal.spec.built_before && seal.spec.secret_name == secret.name;
    Some(match (secret.given, step(known, secret), &verdict.outcome) {
        (Given::Stub, ..) if known.seals.values().any(is_late) => (
            Standing::Unprotected,
            unprotected("its scale set was built before this stub; replace the pool"),
        ),
        (Given::Stub, Step::Hold(note), _) => (Standing::Sealed, Some(note)),
        (Given::Stub, ..) => (Standing::Sealed, verdict.violations()),
        (Given::Nothing, Step::Hold(note), Outcome::Refuse(_)) => (Standing::Refused, Some(note)),
        (Given::Nothing, Step::Hold(note), _) => (Standing::Held, Some(note)),
        (Given::Nothing, ..) => (Standing::Held, None),
        (Given::Plain, _, Outcome::Pass(Some(note))) if note.reason == "Exempt" => {
            (Standing::Exempt, Some(note.clone()))
        }
        (Given::Plain, _, Outcome::Pass(note)) => (Standing::Unprotected, note.clone()),
        (Given::Plain, ..) => {
            (Standing::Unprotected, unprotected("its Secret was written before the policy applied"))
        }
    })
}

/// Selectors that could meet on some machine are not enough: most pairs could.
fn rival(known: &Namespace, governor: &Governor) -> Option<Note> {
    let cluster = &governor.policy.spec.cluster_name;
    let others = known.policies.values().filter(|other| other.name() != governor.name());
    others.filter(|other| other.policy.spec.cluster_name == *cluster).find_map(|other| {
        let both = |machine: &&Machine| governor.selects(machine) && other.selects(machine);
        if let Some(machine) = known.machines.values().find(both) {
            return Some(overlap(governor, other, &machine.link));
        }
        let (ours, theirs) = (selector(&governor.policy).ok()?, selector(&other.policy).ok()?);
        (ours == theirs || ours.selects_all() || theirs.selects_all())
            .then(|| overlap(governor, other, format_args!("machines of cluster {cluster}")))
    })
}

pub fn status(
    known: &Namespace,
    governor: &Governor,
    checks: &Checks,
    now: Timestamp,
) -> PolicyStatus {
    let mut status = PolicyStatus {
        observed_generation: governor.policy.metadata.generation.unwrap_or_default(),
        vault: governor.terms.as_ref().map(|terms| terms.vault.to_string()).unwrap_or_default(),
        ..Default::default()
    };
    let secrets: BTreeMap<_, _> = known.secrets.values().map(|s| (&s.config, s)).collect();
    let (mut findings, mut vault_failure) = (Vec::new(), None);
    for machine in known.machines.values().filter(|machine| governor.selects(machine)) {
        let secret = machine.config.as_ref().and_then(|config| secrets.get(config).copied());
        let Some((standing, note)) = standing(known, machine, secret) else { continue };
        *match standing {
            Standing::Refused => &mut status.refused,
            Standing::Held => &mut status.held,
            Standing::Unprotected => &mut status.unprotected,
            Standing::Sealed => &mut status.sealed,
            Standing::Exempt => &mut status.exempt,
        } += 1;
        let failure = secret.and_then(|secret| checks.failures.get(&secret.name));
        vault_failure = vault_failure.or(failure.filter(|note| note.reason == AZURE));
        let urgency = if failure.is_some() { standing.min(Standing::Held) } else { standing };
        findings.extend(failure.cloned().or(note).map(|note| (urgency, &machine.link, note)));
    }
    findings.sort_by_key(|(urgency, ..)| *urgency);
    status.findings = (findings.into_iter().take(MAX_FINDINGS))
        .map(|(_, machine, Note { reason, message })| Finding {
            machine: machine.to_string(),
            reason: reason.into(),
            message,
        })
        .collect();
    let seals = known.seals.values().filter(|seal| seal.spec.policy_name == governor.name());
    status.awaiting_cleanup = seals
        .filter(|seal| !seal.spec.pool || known.owner_of(seal).is_none_or(|pool| pool.deleting))
        .count() as u32;

    let invalid = governor.terms.as_ref().err().cloned();
    let vault = invalid.clone().or(vault_failure.cloned()).map(Err).or(checks.vault.clone());
    let ready = match (invalid.or(rival(known, governor)), &checks.admission, &vault) {
        (Some(note), ..) => Some(Err(note)),
        (_, Some(Err(note)), _) | (.., Some(Err(note))) => Some(Err(note.clone())),
        (_, admission, vault) => admission.clone().and(vault.clone()),
    };
    let all = [
        ("Ready", "Protecting", ready),
        ("VaultReachable", "Reachable", vault),
        ("AdmissionActive", "Active", checks.admission.clone()),
    ];
    status.conditions =
        all.map(|(name, reason, outcome)| condition(governor, name, reason, outcome, now)).into();
    status
}

fn condition(
    governor: &Governor,
    name: &str,
    fine: &'static str,
    outcome: Option<Result<(), Note>>,
    now: Timestamp,
) -> Condition {
    let (status, note) = match outcome {
        Some(Ok(())) => ("True", Note::new(fine, "")),
        Some(Err(note)) => ("False", note),
        None => ("Unknown", Note::new("Checking", "")),
    };
    let mut before = governor.policy.status.iter().flat_map(|status| &status.conditions);
    let unchanged = before.find(|old| old.type_ == name && old.status == status);
    Condition {
        type_: name.into(),
        status: status.into(),
        reason: note.reason.into(),
        message: note.message,
        observed_generation: governor.policy.metadata.generation,
        last_transition_time: unchanged.map_or(Time(now), |old| old.last_transition_time.clone()),
    }
}
