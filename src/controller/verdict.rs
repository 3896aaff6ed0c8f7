//! What is to become of a machine's bootstrap data. Admission, sealing and status all ask here.

use kube::ResourceExt;

use super::api::REFUSED;
use super::namespace::{Governor, Namespace};
use super::note::Note;
use super::terms::Terms;
use super::view::{Bootstrap, Given, Machine};
use crate::policy::{Decision, Level, Rule, Subject};
use crate::ticket::Identity;

pub const OVERLAP: &str = "PoliciesOverlap";

#[derive(Clone, Debug, PartialEq)]
pub enum Outcome {
    /// Seal it for these identities, which the machine has.
    Seal(Vec<Identity>),
    /// Let it through as it is. There is a note unless no policy applies.
    Pass(Option<Note>),
    /// Withhold it until something changes.
    Wait(Note),
    /// It breaks an enforced rule, or two policies claim it.
    Refuse(Note),
}

#[derive(Clone, Debug)]
pub struct Verdict {
    pub outcome: Outcome,
    /// The policy's name and terms, and what its rules say, if it came to that.
    pub decided: Option<(String, Terms, Decision)>,
}

impl From<Outcome> for Verdict {
    fn from(outcome: Outcome) -> Self {
        Self { outcome, decided: None }
    }
}

impl Verdict {
    /// The broken rules, in the words of the audit log.
    pub fn violations(&self) -> Option<Note> {
        let (_, _, decision) = self.decided.as_ref()?;
        Some(Note::new("RuleBroken", decision.annotations().remove("audit-violations")?))
    }
}

pub fn overlap(one: &Governor, other: &Governor, what: impl std::fmt::Display) -> Note {
    let mut names = [one.name(), other.name()];
    names.sort();
    Note::new(OVERLAP, format!("the policies {} and {} both select {what}", names[0], names[1]))
}

pub fn judge(known: &Namespace, machine: &Machine, secret: &Bootstrap) -> Verdict {
    let mut governors = known.policies.values().filter(|governor| governor.selects(machine));
    let governor = match (governors.next(), governors.next()) {
        (None, _) => return Outcome::Pass(None).into(),
        (Some(one), Some(other)) => {
            return Outcome::Refuse(overlap(one, other, &machine.link)).into();
        }
        (Some(governor), None) => governor,
    };
    let terms = match &governor.terms {
        Ok(terms) => terms,
        Err(note) => {
            let message = format!("policy {}: {}", governor.name(), note.message);
            return Outcome::Wait(Note::new(note.reason, message)).into();
        }
    };
    let vm = known.vms.get(&machine.infrastructure);
    if machine.is_on_azure() && vm.is_none() {
        let message = format!("{} does not exist yet", machine.infrastructure);
        return Outcome::Wait(Note::new("InfrastructureNotFound", message)).into();
    }

    let operating_system = vm.and_then(|vm| vm.operating_system.as_deref());
    let obstacle = if !machine.is_on_azure() {
        Some(format!("{} is not a VM of the Azure provider", machine.infrastructure))
    } else if operating_system.is_some_and(|os| os.eq_ignore_ascii_case("windows")) {
        Some("it is a Windows machine, and cloudbase-init cannot run a stub".into())
    } else {
        secret.contents.as_ref().and_then(|contents| contents.problem.clone())
    };
    let mut identities = terms.identities.clone();
    identities.retain(|identity| vm.is_some_and(|vm| vm.identities.contains(identity)));
    let detached = (obstacle.is_none() && identities.is_empty()).then(|| {
        format!(
            "{} has none of the identities of policy {}; set its spec.identity to UserAssigned, \
             and list one in spec.userAssignedIdentities",
            machine.infrastructure,
            governor.name()
        )
    });
    // A move writes the plain Secrets of machines that are older than the policy once more.
    // Their custom data is set for good, and without a `value` CAPZ stops looking after them.
    let has_vm = !machine.pool && vm.map_or(machine.has_provider_id, |vm| vm.has_provider_id);
    let too_late = (has_vm && secret.given != Given::Stub)
        .then(|| String::from("its VM was built from plain bootstrap data"));

    let (format, namespace) =
        (secret.contents.as_ref().map(|c| c.format.to_string()), governor.policy.namespace());
    let mut rules = terms.rules.clone();
    if too_late.is_some() {
        rules.sealed = rules.sealed.min(Level::Warn);
        rules.no_ca_keys = rules.no_ca_keys.min(Level::Warn);
    }
    let unsealed = too_late.or(obstacle).or(detached.clone());
    let decision = rules.decide(&Subject {
        namespace: namespace.as_deref(),
        user: secret.writer.as_deref(),
        format: format.as_deref(),
        operating_system,
        opts_out: machine.opts_out,
        unsealed: unsealed.clone(),
        ca_keys: secret.contents.as_ref().map_or(0, |contents| contents.ca_keys),
    });

    let outcome = match (decision.exempt, decision.refusal(), detached, unsealed) {
        (Some(exemption), ..) => Outcome::Pass(Some(Note::new("Exempt", exemption))),
        // The payload is sound, so the provider is not made to write it again and again.
        (_, Some(refusal), Some(why), _) if refusal.rule == Rule::Sealed => {
            Outcome::Wait(Note::new("IdentityNotAttached", why))
        }
        (_, Some(refusal), ..) => Outcome::Refuse(Note::new(REFUSED, refusal)),
        (.., Some(why)) => Outcome::Pass(Some(Note::new("Unprotected", why))),
        _ => Outcome::Seal(identities),
    };
    Verdict { outcome, decided: Some((governor.name(), terms.clone(), decision)) }
}
