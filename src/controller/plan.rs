//! The next step for a Secret, a seal and a vault. Nothing here acts.

use kube::api::ObjectMeta;

use super::api::{Seal, SealVault};
use super::namespace::Namespace;
use super::note::Note;
use super::terms::Terms;
use super::verdict::{Outcome, judge};
use super::view::{Bootstrap, Given, is_moving};
use crate::ticket::Identity;

/// All that a new seal needs.
#[derive(Clone, Debug, PartialEq)]
pub struct Order {
    pub policy: String,
    pub terms: Terms,
    pub identities: Vec<Identity>,
    /// Rules that are broken, and not enforced.
    pub violations: Option<Note>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    Rest,
    /// Withhold the payload, and say why.
    Hold(Note),
    /// Upload, and publish a stub.
    Seal(Box<Order>),
    /// Put a pool's present payload behind its stub. With an order, a lost seal is replaced.
    Rotate(Option<Box<Order>>),
    /// Put the payload back in `value`.
    Release(Option<Note>),
}

pub fn step(known: &Namespace, secret: &Bootstrap) -> Step {
    if !secret.holds || secret.given == Given::Plain || secret.moving {
        return Step::Rest;
    }
    let has_stub = secret.given == Given::Stub;
    let hold = |reason, message: String| match has_stub {
        true => Step::Rest,
        false => Step::Hold(Note::new(reason, message)),
    };
    let Some(machine) = known.machine_of(secret) else {
        return hold("MachineNotFound", format!("no machine uses {} yet", secret.config));
    };
    // A VM may be booting from a machine's stub at this moment, so that is never replaced.
    if has_stub && !machine.pool {
        return Step::Rest;
    }
    match known.clusters.get(&machine.cluster) {
        None => return hold("ClusterNotFound", format!("no Cluster {}", machine.cluster)),
        Some(cluster) if cluster.paused || machine.paused => {
            return hold(PAUSED, "the cluster or the machine is paused".into());
        }
        Some(_) => {}
    }

    let verdict = judge(known, machine, secret);
    let violations = verdict.violations();
    match (verdict.outcome, verdict.decided) {
        // A policy that is deleted and made again must not expose a pool. If it stays away, the
        // provider's next rotation is not held, and replaces the stub.
        (Outcome::Pass(None), _) if has_stub && !known.governs(&machine.cluster) => Step::Rest,
        (Outcome::Pass(note), _) => Step::Release(note),
        _ if machine.deleting => Step::Rest,
        (Outcome::Seal(identities), Some((policy, terms, _))) => {
            let ready = is_provisioned(known, &terms);
            let order = Box::new(Order { policy, terms, identities, violations });
            match (has_stub, ready) {
                (true, _) => Step::Rotate(ready.then_some(order)),
                (false, true) => Step::Seal(order),
                (false, false) => {
                    hold("VaultNotReady", format!("{} is being made", order.terms.vault))
                }
            }
        }
        // A pool's instances need a live token, even while its policy is being mended.
        (Outcome::Wait(_), _) | (Outcome::Refuse(_), None) if has_stub => Step::Rotate(None),
        (Outcome::Wait(note) | Outcome::Refuse(note), _) => Step::Hold(note),
        (Outcome::Seal(_), None) => Step::Rest,
    }
}

/// The reason for a hold that the controller keeps quiet about.
pub const PAUSED: &str = "Paused";

/// Whether the vault is there, and the policy's identities have been let in.
pub fn is_provisioned(known: &Namespace, terms: &Terms) -> bool {
    let granted = |record: &SealVault| {
        let all: Vec<Identity> = record.spec.granted.iter().flat_map(|id| id.parse()).collect();
        terms.identities.iter().all(|identity| all.contains(identity))
    };
    terms.create.is_none() || known.vaults.get(terms.vault.name()).is_some_and(granted)
}

/// What becomes of a record, and of what it names in Azure.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    Keep,
    /// Delete both.
    Remove,
    /// Let the record go, and leave Azure alone: another management cluster may carry on.
    Forget,
}

/// Absence alone proves nothing, since it is all that a move leaves behind. With the record's
/// own deletion it shows that the garbage collector saw the owner go.
fn fate(record: &ObjectMeta, paused: bool, owner_is_done: Option<bool>) -> Fate {
    let (deleting, paused) = (record.deletion_timestamp.is_some(), paused || is_moving(record));
    match (owner_is_done, deleting, paused) {
        (Some(true), _, false) | (None, true, false) => Fate::Remove,
        (None, true, true) => Fate::Forget,
        _ => Fate::Keep,
    }
}

pub fn seal_fate(known: &Namespace, seal: &Seal) -> Fate {
    let owner = known.owner_of(seal);
    let paused = known.is_paused(&seal.spec.cluster_name) || owner.is_some_and(|m| m.paused);
    fate(&seal.metadata, paused, owner.map(|machine| machine.is_done()))
}

pub fn vault_fate(known: &Namespace, vault: &SealVault) -> Fate {
    let name = &vault.spec.cluster_name;
    let in_use = known.machines.values().any(|machine| machine.cluster == *name)
        || known.seals.values().any(|seal| seal.spec.cluster_name == *name);
    let deleting = known.clusters.get(name).map(|cluster| cluster.deleting);
    match fate(&vault.metadata, known.is_paused(name), deleting) {
        Fate::Remove if in_use => Fate::Keep,
        fate => fate,
    }
}
