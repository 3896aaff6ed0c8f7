//! What is to become of a machine's bootstrap data. Admission, sealing and status all ask here.

use std::sync::Arc;

use kube::ResourceExt;

use super::api::CLUSTER_NAME;
use super::namespace::Namespace;
use super::note::{Note, Reason};
use super::policy::{ActivePolicy, PolicySpec, matches};
use super::view::{Bootstrap, Given, MAX_SECRET, Machine};
use crate::policy::{Decision, Level, Rule, Subject};
use crate::stub::MAX_STUB;
use crate::ticket::Identity;

pub const HAS_OWN_CAS: &str = "the cluster has CAs of its own, which cannot move to Key Vault; take externalCA off \
                               its policy, or make a new cluster";

#[derive(Clone, Debug, PartialEq)]
pub enum Outcome {
    /// Seal it for these identities, which the machine has.
    Seal(Vec<Identity>),
    /// Let it through as it is. There is a note unless no policy applies.
    Pass(Option<Note>),
    /// Withhold it until something else changes.
    Wait(Note),
    /// Withhold it: it breaks an enforced rule, or two policies claim it.
    Refuse(Note),
}

#[derive(Clone, Debug)]
pub struct Verdict {
    pub outcome: Outcome,
    /// The policy's name and spec, and what its rules say, if it came to that.
    pub decided: Option<(String, Arc<PolicySpec>, Decision)>,
}

impl From<Outcome> for Verdict {
    fn from(outcome: Outcome) -> Self {
        Self { outcome, decided: None }
    }
}

impl Verdict {
    /// The broken rules, in the words of the audit log, and what is amiss in the payload.
    pub fn violations(&self, secret: &Bootstrap) -> Option<Note> {
        let (_, _, decision) = self.decided.as_ref()?;
        let broken = decision.annotations().remove("audit-violations");
        let reason = if broken.is_some() { Reason::RuleBroken } else { Reason::PayloadWarning };
        let warned = secret.contents.as_ref().filter(|c| !c.warnings.is_empty()).map(|contents| {
            let remedy =
                "change the bootstrap config; files and preKubeadmCommands are safe for secrets";
            format!("{}; {remedy}", contents.warnings.join("; "))
        });
        let all = Vec::from_iter(broken.into_iter().chain(warned));
        (!all.is_empty()).then(|| Note::new(reason, all.join("; ")))
    }
}

pub fn overlap(one: &ActivePolicy, other: &ActivePolicy, what: impl std::fmt::Display) -> Note {
    let mut names = [one.name(), other.name()];
    names.sort();
    let [first, second] = names;
    Note::new(
        Reason::PoliciesOverlap,
        format!("the policies {first} and {second} both select {what}"),
    )
}

/// Whether its VM or scale set exists, and was given plain custom data.
///
/// To withhold its payload would protect nothing, and without a `value` CAPZ stops looking after
/// it. A pool's rotation and `clusterctl move` both write such Secrets again.
pub fn runs_plain(known: &Namespace, machine: &Machine, given: Given) -> bool {
    let vm = known.vms.get(&machine.infrastructure);
    given != Given::Stub
        && vm.map_or(machine.has_provider_id, |vm| vm.provider_id.is_some())
        && (!machine.pool || known.seals_of(&machine.link).all(|seal| seal.spec.built_before))
}

/// Lets the payload of a machine that [`runs_plain`] through, where another's would be withheld.
pub fn unprotected(cause: &Note) -> Note {
    Note::new(Reason::Unprotected, format!("it keeps plain bootstrap data: {}", cause.message))
}

pub fn judge(known: &Namespace, machine: &Machine, secret: &Bootstrap) -> Verdict {
    let is_plain = runs_plain(known, machine, secret.given);
    let mut policies = known
        .policies
        .values()
        .filter(|policy| !policy.is_dry_run() && policy.selects(known, machine));
    let mut verdict = match (policies.next(), policies.next()) {
        (None, _) => without_policy(known, machine).into(),
        (Some(one), Some(other)) => Outcome::Refuse(overlap(one, other, &machine.link)).into(),
        (Some(policy), None) => judge_by(policy, known, machine, secret, is_plain),
    };
    if let (Outcome::Wait(cause) | Outcome::Refuse(cause), true) = (&verdict.outcome, is_plain) {
        verdict.outcome = Outcome::Pass(Some(unprotected(cause)));
    }
    if let (Outcome::Pass(note), true) = (&verdict.outcome, secret.needs_certificates()) {
        let why = note.as_ref().map_or("no policy selects it".into(), ToString::to_string);
        let message = format!(
            "a control plane with an external CA boots only from a stub, and gets none ({why})"
        );
        verdict.outcome = Outcome::Refuse(Note::new(Reason::BootstrapRefused, message));
    }
    verdict
}

/// A policy that is being replaced looks like one that is gone, so only the user can tell.
fn without_policy(known: &Namespace, machine: &Machine) -> Outcome {
    let mut bindings = known.bindings_of(&machine.cluster);
    let Some(binding) = bindings.find(|binding| matches(&binding.spec.selector, &machine.labels))
    else {
        return Outcome::Pass(None);
    };
    let message = format!(
        "policy {} no longer selects it, or is a dry run; make a policy that does, or go back to plain bootstrap \
         data by deleting the SealBindings labelled {CLUSTER_NAME}={}",
        binding.spec.policy_name, machine.cluster
    );
    Outcome::Wait(Note::new(Reason::PolicyMissing, message))
}

pub fn judge_by(
    policy: &ActivePolicy,
    known: &Namespace,
    machine: &Machine,
    secret: &Bootstrap,
    runs_plain: bool,
) -> Verdict {
    let spec = match &policy.spec {
        Ok(spec) => spec,
        Err(note) => {
            let message = format!("policy {}: {}", policy.name(), note.message);
            return Outcome::Wait(Note::new(note.reason, message)).into();
        }
    };
    let vm = known.vms.get(&machine.infrastructure);
    if machine.is_on_azure() && vm.is_none() {
        let message = format!("{} does not exist yet", machine.infrastructure);
        return Outcome::Wait(Note::new(Reason::InfrastructureNotFound, message)).into();
    }

    let operating_system = vm.and_then(|vm| vm.operating_system.as_deref());
    let mut rules = spec.rules.clone();
    if runs_plain {
        rules.sealed = rules.sealed.min(Level::Warn);
        rules.no_ca_keys = rules.no_ca_keys.min(Level::Warn);
    }
    let is_ignition = secret.contents.as_ref().is_some_and(|contents| contents.clear.is_some());
    // Where such a machine may boot plain, it has done so, and perhaps on an image with no agent.
    let may_lack_agent = !spec.provides_agent
        && rules.sealed < Level::Enforce
        && (secret.given != Given::Stub
            || secret.stub.as_ref().is_some_and(|it| it.clear.is_none()));
    let has_external_ca = machine.is_control_plane()
        && (spec.external_ca.is_some() || known.external_ca(&machine.cluster).is_some());
    let stub_size = if is_ignition { MAX_STUB } else { spec.stub_size };
    let obstacle = if runs_plain && !machine.pool {
        Some("its VM was built from plain bootstrap data; replace the machine".into())
    } else if !machine.is_on_azure() {
        Some(format!("{} is not a VM of the Azure provider", machine.infrastructure))
    } else if operating_system.is_some_and(|os| os.eq_ignore_ascii_case("windows")) {
        Some("it is a Windows machine, and cloudbase-init cannot run a stub".into())
    } else if secret.given != Given::Stub && secret.size + stub_size > MAX_SECRET {
        Some(too_large(secret))
    } else if is_ignition && has_external_ca {
        Some(
            "it is an Ignition config, and a control plane with an external CA needs cloud-init"
                .into(),
        )
    } else if is_ignition && may_lack_agent {
        Some("it is an Ignition config, and the policy sets neither node.agent nor node.agentInImage".into())
    } else {
        secret.contents.as_ref().and_then(|contents| contents.problem.clone())
    };
    let mut identities = spec.identities.clone();
    identities.retain(|identity| vm.is_some_and(|vm| vm.identities.contains(identity)));
    let detached = (obstacle.is_none() && identities.is_empty()).then(|| detached(policy, machine));

    let (unsealed, namespace) = (obstacle.or(detached.clone()), policy.object.namespace());
    let decision = rules.decide(&Subject {
        namespace: namespace.as_deref(),
        user: secret.meta.writer.as_deref(),
        format: secret.contents.as_ref().map(|contents| contents.format.as_str()),
        operating_system,
        opts_out: machine.opts_out,
        unsealed: unsealed.clone(),
        ca_keys: secret.contents.as_ref().map_or(0, |contents| contents.ca_keys),
    });

    let has_own_cas =
        has_external_ca && secret.contents.as_ref().is_some_and(|it| !it.needs_certificates);
    let outcome = match (decision.exempt, decision.refusal(), detached, unsealed) {
        (Some(exemption), ..) => Outcome::Pass(Some(Note::new(Reason::Exempt, exemption))),
        (_, Some(refusal), Some(why), _) if refusal.rule == Rule::Sealed => {
            Outcome::Wait(Note::new(Reason::IdentityNotAttached, why))
        }
        (_, Some(refusal), ..) => Outcome::Refuse(Note::new(Reason::BootstrapRefused, refusal)),
        (.., Some(why)) => Outcome::Pass(Some(Note::new(Reason::Unprotected, why))),
        _ if has_own_cas => Outcome::Refuse(Note::new(Reason::HasOwnCas, HAS_OWN_CAS)),
        _ => Outcome::Seal(identities),
    };
    Verdict { outcome, decided: Some((policy.name(), Arc::clone(spec), decision)) }
}

pub fn too_large(secret: &Bootstrap) -> String {
    format!(
        "its Secret has {} bytes, which leaves no room for a stub in the 1 MiB that Kubernetes \
         stores; make the payload smaller",
        secret.size
    )
}

/// CAPZ lets a pool's identities change, but neither an AzureMachine's nor a template's.
fn detached(policy: &ActivePolicy, machine: &Machine) -> String {
    let remedy = match machine.pool {
        true => {
            "set its spec.identity to UserAssigned, and list one in spec.userAssignedIdentities"
        }
        false => {
            "make a new AzureMachineTemplate that lists one in userAssignedIdentities, have the \
             MachineDeployment or control plane use it, and delete this Machine"
        }
    };
    let (vm, policy) = (&machine.infrastructure, policy.name());
    format!("{vm} has none of the identities of policy {policy}; {remedy}")
}
