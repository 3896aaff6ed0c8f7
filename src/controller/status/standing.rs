//! Where one machine stands under a policy.

use kube::ResourceExt;

use crate::controller::namespace::Namespace;
use crate::controller::note::{Note, Reason};
use crate::controller::plan::{Step, step};
use crate::controller::policy::ActivePolicy;
use crate::controller::verdict::{Outcome, judge, judge_by, runs_plain};
use crate::controller::view::{Bootstrap, Given, Machine};

/// The most urgent first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Standing {
    Refused,
    Held,
    Unprotected,
    Sealed,
    Exempt,
    /// The leader has yet to read its Secret.
    Unread,
}

fn unprotected(why: &str) -> (Standing, Option<Note>) {
    (Standing::Unprotected, Some(Note::new(Reason::Unprotected, why)))
}

fn passed(note: Option<Note>) -> (Standing, Option<Note>) {
    let is_exempt = note.as_ref().is_some_and(|note| note.reason == Reason::Exempt);
    (if is_exempt { Standing::Exempt } else { Standing::Unprotected }, note)
}

/// `None` for a machine that has no bootstrap data yet, or needs none any more.
pub fn standing(
    known: &Namespace,
    policy: &ActivePolicy,
    machine: &Machine,
) -> Option<(Standing, Option<Note>)> {
    let Some(meta) = known.secret_of(machine) else {
        // Cluster API deletes the Secret before the machine.
        machine.secret_name.as_ref().filter(|_| !machine.deleting)?;
        return Some(
            match judge_by(policy, known, machine, &Bootstrap::default(), false).outcome {
                Outcome::Pass(Some(note)) if note.reason == Reason::Exempt => passed(Some(note)),
                _ => unprotected("its Secret is missing, or not a bootstrap provider's"),
            },
        );
    };
    let Some(secret) = known.bootstraps.get(&meta.name) else {
        return Some((Standing::Unread, None));
    };
    if policy.is_dry_run() {
        // A policy that was in force has left its binding, which goes on holding new machines.
        return Some(match step(known, secret) {
            Step::Hold(note) if note.reason == Reason::PolicyMissing => {
                (Standing::Held, Some(note))
            }
            _ => forecast(known, policy, machine, secret),
        });
    }
    let verdict = judge(known, machine, secret);
    // CAPZ sends new custom data only with a scale-up or a new image, and never to old instances.
    let is_late = known.seals_of_secret(&meta.name).any(|seal| seal.spec.built_before);
    Some(match (secret.given, step(known, secret), &verdict.outcome) {
        (Given::Stub, Step::Hold(note), _) => (Standing::Refused, Some(note)),
        (Given::Stub, ..) if is_late => {
            let (standing, note) =
                unprotected("its scale set was built before this stub; replace the pool");
            (
                standing,
                pending(known, machine, secret).filter(|it| it.reason == Reason::StubDead).or(note),
            )
        }
        (Given::Stub, ..) => {
            (Standing::Sealed, pending(known, machine, secret).or(verdict.violations(secret)))
        }
        (Given::Nothing, ..) if machine.deleting => return None,
        (Given::Nothing, Step::Hold(note), Outcome::Refuse(_)) => (Standing::Refused, Some(note)),
        (Given::Nothing, Step::Hold(note), _) => (Standing::Held, Some(note)),
        (Given::Nothing, ..) => (Standing::Held, None),
        (Given::Plain, _, Outcome::Pass(note)) => passed(note.clone()),
        (Given::Plain, ..) => unprotected(match machine.pool {
            true => "its Secret was written before the policy applied; replace the pool",
            false => "its Secret was written before the policy applied; replace the machine",
        }),
    })
}

/// For a pool whose scale set may still have an earlier stub.
pub fn pending(known: &Namespace, pool: &Machine, secret: &Bootstrap) -> Option<Note> {
    secret.previous.first()?;
    let attached = known.vms.get(&pool.infrastructure).map_or(&[][..], |vm| &vm.identities);
    let records = secret.previous.iter().map(|stub| {
        let seal = known.seal_of(secret, stub).filter(|seal| !seal.is_revoked())?;
        stub.is_for_any(attached).then(|| seal.name_any())
    });
    let remedy = "CAPZ sends the new stub with the next new image or rise in spec.replicas";
    Some(match records.collect::<Option<Vec<_>>>() {
        None => Note::new(
            Reason::StubDead,
            format!("its scale set may have a stub that new instances cannot open; {remedy}"),
        ),
        Some(_)
            if secret
                .previous
                .iter()
                .any(|old| Some(old.clear) != secret.stub.as_ref().map(|it| it.clear)) =>
        {
            Note::new(
                Reason::StubDead,
                format!(
                    "its scale set may have the stub of another Ignition config, whose token will expire; {remedy}"
                ),
            )
        }
        Some(names) => Note::new(
            Reason::StubPending,
            format!(
                "its old stub works until the scale set has the new one, or you delete Seal {}; \
                 {remedy}",
                names.join(" and ")
            ),
        ),
    })
}

/// What the policy would do with a pool's next token, or with a Machine's replacement.
fn forecast(
    known: &Namespace,
    policy: &ActivePolicy,
    machine: &Machine,
    secret: &Bootstrap,
) -> (Standing, Option<Note>) {
    let is_plain = machine.pool && runs_plain(known, machine, secret.given);
    let verdict = judge_by(policy, known, machine, secret, is_plain);
    match verdict.outcome.clone() {
        Outcome::Seal(_) => (Standing::Sealed, verdict.violations(secret)),
        Outcome::Pass(note) => passed(note),
        Outcome::Wait(note) => (Standing::Held, Some(note)),
        Outcome::Refuse(note) => (Standing::Refused, Some(note)),
    }
}

/// Names a machine that has long had its bootstrap data and still lacks a node. The kubeadm
/// provider lets a token die while its Secret is refused, and does not mend that by itself.
pub fn not_joined(machine: &Machine, secret: &Bootstrap) -> Note {
    let message = match machine.pool {
        false if secret.needs_certificates() => "it has bootstrap data, but no node; without a \
                  CertificatesIssued Event it is waiting for the signer, so check those pods"
            .into(),
        false => "it has bootstrap data, but no node; if its token died while the webhook was \
                  down, delete the Machine to get a new one"
            .into(),
        true => format!(
            "it has fewer nodes than replicas; if a rotation was refused while the webhook was \
             down, set spec.joinConfiguration.discovery.bootstrapToken.token of {} to \
             000000.0000000000000000 for a new token, and delete the pool's Machines that have \
             no node",
            secret.meta.config
        ),
    };
    Note::new(Reason::NotJoined, message)
}
