//! A policy's status, from what is known. Nothing here acts.

pub mod authority;
mod standing;
mod tally;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use k8s_openapi::jiff::Timestamp;
use kube::core::Selector;

use self::standing::Standing;
pub use self::standing::pending;
pub use self::tally::{Counts, Tally};
use super::api::{Finding, Forecast, PolicyStatus};
use super::kind::Kind;
use super::namespace::Namespace;
use super::note::{Note, Reason};
use super::policy::{ActivePolicy, Vault};
use super::verdict::overlap;
use crate::text::count;
use crate::ticket::Identity;

const MAX_FINDINGS: usize = 20;

/// The outcome of trying something; `None` until it has been tried.
pub type Check = Option<Result<(), Note>>;

/// Whether an identity may get secrets from a vault.
#[derive(Clone, Debug, PartialEq)]
pub enum Access {
    Granted,
    Missing,
    /// With why it cannot be checked.
    Unknown(String),
}

#[derive(Clone, Debug, Default)]
pub struct Checks {
    pub vault: Check,
    pub admission: Check,
    /// For each identity, in each of the policy's vaults; `None` until it has been checked.
    pub access: Vec<(Identity, Option<Access>)>,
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
        .or_else(|| {
            let held = || counts.first(Reason::PolicyMissing).cloned();
            policy.is_dry_run().then(|| held().unwrap_or(Note::new(Reason::DryRun, dry_run)))
        })
        .or_else(|| rival(known, policy, clusters))
        .or_else(|| counts.first(Reason::PoliciesOverlap).cloned());
    let passes = |problem: Option<Note>| Some(problem.map_or(Ok(()), Err));
    let checked = [checks.admission.clone(), vault.clone(), node_access(checks)];
    let signed: Vec<_> = clusters.iter().filter(|it| known.needs_signer(it)).cloned().collect();
    let ca = (!signed.is_empty()).then(|| authority::ready(known, &signed));
    let ready = all_of(
        [passes(mistake)]
            .into_iter()
            .chain(checked)
            .chain(ca.clone())
            .chain([passes(exposed(counts))]),
    );
    let of_ca = ca.into_iter().flat_map(|ca| {
        let fresh = authority::fresh(known, &signed, now);
        [
            ("CAReady", Note::new(Reason::Ready, ""), ca),
            ("CertificatesFresh", Note::new(Reason::Fresh, ""), fresh),
        ]
    });

    let all = [
        ("Ready", protecting(policy, checks), ready),
        ("VaultReachable", Note::new(Reason::Reachable, ""), vault),
        ("AdmissionActive", Note::new(Reason::Active, ""), checks.admission.clone()),
    ];
    let all = all.into_iter().chain(of_ca).map(|(name, fine, outcome)| {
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
    all.collect()
}

fn node_access(checks: &Checks) -> Check {
    all_of(checks.access.iter().map(|(identity, access)| match access.as_ref()? {
        Access::Missing => {
            let message = format!(
                "{identity} does not exist, or has no role that lets it get secrets from the \
                 vault; mend spec.identities, or give it such a role"
            );
            Some(Err(Note::new(Reason::NodeAccessMissing, message)))
        }
        Access::Granted | Access::Unknown(_) => Some(Ok(())),
    }))
}

/// What a true `Ready` says. In a vault that it made, the controller has granted the roles itself.
fn protecting(policy: &ActivePolicy, checks: &Checks) -> Note {
    let is_named = policy.spec.as_ref().is_ok_and(|spec| matches!(spec.vault, Vault::Existing(_)));
    let unchecked = checks.access.iter().find_map(|(identity, access)| match access {
        Some(Access::Unknown(why)) if is_named => Some(format!(
            "machines are sealed, but it is not known whether {identity} may get secrets: {why}"
        )),
        _ => None,
    });
    match unchecked {
        Some(message) => Note::new(Reason::NodeAccessNotChecked, message),
        None => Note::new(Reason::Protecting, ""),
    }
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
