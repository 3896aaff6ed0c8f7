//! A policy's status, from what is known. Nothing here acts.

mod standing;
mod tally;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use k8s_openapi::jiff::Timestamp;
use kube::core::Selector;

use self::standing::Standing;
pub use self::tally::{Counts, Tally};
use super::api::{Finding, Forecast, PolicyStatus};
use super::kind::Kind;
use super::namespace::Namespace;
use super::note::{Note, Reason};
use super::policy::{ActivePolicy, Vault};
use super::verdict::overlap;
use crate::text::count;

const MAX_FINDINGS: usize = 20;

/// The outcome of trying something; `None` until it has been tried.
pub type Check = Option<Result<(), Note>>;

#[derive(Clone, Debug, Default)]
pub struct Checks {
    pub vault: Check,
    pub admission: Check,
    pub broken_watch: Option<Kind>,
}

/// The first failure; or else success, once all have been tried.
pub fn all_of(checks: impl IntoIterator<Item = Check>) -> Check {
    let checks: Vec<_> = checks.into_iter().collect();
    let failure = checks.iter().flatten().find(|outcome| outcome.is_err()).cloned();
    failure.or((!checks.is_empty() && checks.iter().all(Option::is_some)).then_some(Ok(())))
}

/// `None` while a Secret is unread, when any count might be wrong.
pub fn status(
    known: &Namespace,
    policy: &ActivePolicy,
    (counts, checks): (&Counts, &Checks),
    now: Timestamp,
) -> Option<PolicyStatus> {
    if counts.of(Standing::Unread) > 0 {
        return None;
    }
    let (spec, clusters) = (&policy.object.spec, policy.clusters(known));
    let vault = match (policy.spec.as_ref().map(|spec| &spec.vault), &clusters[..]) {
        (Ok(Vault::Existing(vault)), _) => Some(vault.clone()),
        (_, [only]) => policy.vault(&known.allow, only).ok(),
        _ => None,
    };
    let findings = counts.findings.iter().take(MAX_FINDINGS).map(|((_, machine), note)| Finding {
        machine: machine.to_string(),
        reason: note.reason.to_string(),
        message: note.message.clone(),
    });
    let others = spec.cluster_selector.iter().flat_map(|_| known.clusters.keys());
    let real = |standing| if spec.dry_run { 0 } else { counts.of(standing) };
    Some(PolicyStatus {
        observed_generation: policy.object.metadata.generation.unwrap_or_default(),
        conditions: conditions(known, policy, &clusters, (counts, checks), now),
        vault: vault.map(|vault| vault.to_string()).unwrap_or_default(),
        held: real(Standing::Held),
        sealed: real(Standing::Sealed),
        refused: real(Standing::Refused),
        exempt: real(Standing::Exempt),
        unprotected: real(Standing::Unprotected),
        not_joined: counts.not_joined,
        awaiting_cleanup: counts.awaiting_cleanup,
        findings: findings.collect(),
        unselected_clusters: others
            .filter(|c| clusters.binary_search(c).is_err())
            .cloned()
            .collect(),
        dry_run: spec.dry_run.then(|| Forecast {
            held: counts.of(Standing::Held),
            sealed: counts.of(Standing::Sealed),
            refused: counts.of(Standing::Refused),
            exempt: counts.of(Standing::Exempt),
            unprotected: counts.of(Standing::Unprotected),
        }),
    })
}

fn conditions(
    known: &Namespace,
    policy: &ActivePolicy,
    clusters: &[String],
    (counts, checks): (&Counts, &Checks),
    now: Timestamp,
) -> Vec<Condition> {
    let invalid = policy.spec.as_ref().err().cloned();
    let failure = invalid.clone().or(counts.first(Reason::AzureError).cloned());
    let vault = failure.map(Err).or(checks.vault.clone());
    let dry_run = "nothing is protected; status.dryRun and status.findings say what would happen";
    let mistake = invalid
        .or_else(|| no_cluster(known, policy, clusters))
        .or_else(|| policy.is_dry_run().then(|| Note::new(Reason::DryRun, dry_run)))
        .or_else(|| rival(known, policy, clusters))
        .or_else(|| counts.first(Reason::PoliciesOverlap).cloned());
    let passes = |problem: Option<Note>| Some(problem.map_or(Ok(()), Err));
    let ready =
        all_of([passes(mistake), checks.admission.clone(), vault.clone(), passes(exposed(counts))]);

    let protecting = match policy.spec.as_ref().map(|spec| &spec.vault) {
        Ok(Vault::Existing(_)) => Note::new(
            Reason::NodeAccessNotChecked,
            "machines are sealed, but the controller has not checked that the policy's identities \
             may get secrets from a vault that it did not make",
        ),
        _ => Note::new(Reason::Protecting, ""),
    };
    let all = [
        ("Ready", protecting, ready),
        ("VaultReachable", Note::new(Reason::Reachable, ""), vault),
        ("AdmissionActive", Note::new(Reason::Active, ""), checks.admission.clone()),
    ];
    let all = all.map(|(name, fine, outcome)| {
        let (status, note) = match (outcome, checks.broken_watch.filter(|_| name == "Ready")) {
            (Some(Err(note)), _) => ("False", note),
            (_, Some(kind)) => (
                "Unknown",
                Note::new(Reason::WatchBroken, format!("cannot watch {kind:?} objects")),
            ),
            (Some(Ok(())), _) => ("True", fine),
            (None, _) if policy.is_dry_run() => ("Unknown", Note::new(Reason::DryRun, "")),
            (None, _) => ("Unknown", Note::new(Reason::Checking, "")),
        };
        let mut before = policy.object.status.iter().flat_map(|status| &status.conditions);
        let unchanged = before.find(|old| old.type_ == name && old.status == status);
        Condition {
            type_: name.into(),
            status: status.into(),
            reason: note.reason.to_string(),
            message: note.message,
            observed_generation: policy.object.metadata.generation,
            last_transition_time: unchanged.map_or(Time(now), |c| c.last_transition_time.clone()),
        }
    });
    all.into()
}

fn no_cluster(known: &Namespace, policy: &ActivePolicy, clusters: &[String]) -> Option<Note> {
    if clusters.iter().any(|name| known.clusters.contains_key(name)) {
        return None;
    }
    let message = match &policy.object.spec.cluster_name {
        Some(name) => format!("this namespace has no Cluster {name}; check spec.clusterName"),
        None => "no Cluster in this namespace has the labels of spec.clusterSelector".into(),
    };
    Some(Note::new(Reason::ClusterNotFound, message))
}

/// Another policy that is sure to select the same machines. Selectors that could meet on some
/// machine are not enough: most pairs could.
fn rival(known: &Namespace, policy: &ActivePolicy, clusters: &[String]) -> Option<Note> {
    let selector = |policy: &ActivePolicy| {
        Selector::try_from(policy.object.spec.selector.clone().unwrap_or_default()).ok()
    };
    let others = known.policies.values().filter(|other| !std::ptr::eq(*other, policy));
    others.filter(|other| !other.is_dry_run()).find_map(|other| {
        let cluster = clusters.iter().find(|cluster| other.selects_cluster(known, cluster))?;
        let both = [selector(policy)?, selector(other)?];
        (both[0] == both[1] || both.iter().any(Selector::selects_all))
            .then(|| overlap(policy, other, format_args!("machines of cluster {cluster}")))
    })
}

/// The machines that are not both protected and on their way to a node.
fn exposed(counts: &Counts) -> Option<Note> {
    let all = [
        (Reason::MachinesRefused, counts.of(Standing::Refused), "refused"),
        (Reason::MachinesHeld, counts.of(Standing::Held), "held"),
        (Reason::RotationFailing, counts.rotation_failing, "without a new token"),
        (Reason::MachinesNotJoined, counts.not_joined, "long without a node"),
        (Reason::MachinesUnprotected, counts.of(Standing::Unprotected), "unprotected"),
    ];
    let (reason, machines, what) = all.into_iter().find(|(_, machines, _)| *machines > 0)?;
    let machines = count(machines as usize, "machine");
    Some(Note::new(reason, format!("{machines} {what}; see status.findings")))
}
