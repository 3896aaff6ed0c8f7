//! The next step for a Secret, a seal and a vault. Nothing here acts.

use std::sync::Arc;

use kube::api::ObjectMeta;

use super::api::{Seal, SealVault};
use super::namespace::Namespace;
use super::note::{Note, Reason};
use super::policy::{PolicySpec, Vault};
use super::verdict::{Outcome, judge, runs_plain, unprotected};
use super::view::{Bootstrap, Given, Machine, is_moving};
use crate::ticket::{Identity, VaultUrl};

/// All that a new seal needs.
#[derive(Clone, Debug, PartialEq)]
pub struct SealRequest {
    pub policy: String,
    pub spec: Arc<PolicySpec>,
    pub vault: VaultUrl,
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
    Seal(Box<SealRequest>),
    /// Give a pool another stub. The old one's seal goes on rotating, unless it is being deleted.
    Replace(Box<SealRequest>),
    /// Put a pool's present payload behind its stub. With a request, a lost seal is replaced.
    Rotate(Option<Box<SealRequest>>),
    /// Put the payload back in `value`.
    Release(Option<Note>),
}

pub const AWAITS_POLICY: &str = "its stub opens nothing; it gets a new one once a valid policy selects it and its vault is ready";
const OUTGROWN: &str = "its Ignition config needs a new stub, which it gets once a valid policy selects it and its vault is ready";

pub fn step(known: &Namespace, secret: &Bootstrap) -> Step {
    if !secret.holds || secret.given == Given::Plain || secret.meta.moving {
        return Step::Rest;
    }
    let has_stub = secret.given == Given::Stub;
    let hold = |reason, message: String| match has_stub {
        true => Step::Rest,
        false => Step::Hold(Note::new(reason, message)),
    };
    let Some(machine) = known.machine_of(&secret.meta) else {
        let message = format!("no machine uses {} yet", secret.meta.config);
        return hold(Reason::MachineNotFound, message);
    };
    // A VM may be booting from a machine's stub at this moment, so that is never replaced.
    if has_stub && !machine.pool {
        return Step::Rest;
    }
    let is_plain = runs_plain(known, machine, secret.given);
    match known.clusters.get(&machine.cluster) {
        None => return hold(Reason::ClusterNotFound, format!("no Cluster {}", machine.cluster)),
        Some(cluster) if cluster.paused || machine.paused => {
            return hold(Reason::Paused, "the cluster or the machine is paused".into());
        }
        // Its policy and its bindings may be the first to go.
        Some(cluster) if cluster.deleting || machine.deleting => {
            return if is_plain && !secret.needs_certificates() {
                Step::Release(None)
            } else {
                Step::Rest
            };
        }
        Some(_) => {}
    }

    let rotate = |request| match known.current_seal(secret).is_some_and(Seal::is_revoked) {
        true => Step::Hold(Note::new(Reason::SealLost, AWAITS_POLICY)),
        false if has_outgrown_stub(secret) => Step::Hold(Note::new(Reason::StubDead, OUTGROWN)),
        false => Step::Rotate(request),
    };
    let verdict = judge(known, machine, secret);
    let violations = verdict.violations(secret);
    let is_sound = secret.contents.as_ref().is_none_or(|contents| contents.problem.is_none());
    match (verdict.outcome, verdict.decided) {
        (Outcome::Pass(note), _) => Step::Release(note),
        (Outcome::Seal(identities), Some((policy, spec, _))) => {
            let vault = ready_vault(known, &policy, &spec, machine);
            let request = vault
                .map(|vault| Box::new(SealRequest { policy, spec, vault, identities, violations }));
            match request {
                Ok(request) if needs_new_stub(known, machine, secret, &request) => {
                    Step::Replace(request)
                }
                _ if has_stub => rotate(request.ok()),
                Ok(request) => Step::Seal(request),
                Err(note) if is_plain => Step::Release(Some(unprotected(&note))),
                Err(note) => Step::Hold(note),
            }
        }
        // A pool's instances need a live token, even while its policy is being mended.
        (Outcome::Wait(_), _) | (Outcome::Refuse(_), None) if has_stub && is_sound => rotate(None),
        (Outcome::Wait(note) | Outcome::Refuse(note), _) => Step::Hold(note),
        (Outcome::Seal(_), None) => Step::Rest,
    }
}

/// The user has asked for one, has revoked the present one, has detached its identities, or has
/// changed what the stub shows of an Ignition config.
fn needs_new_stub(
    known: &Namespace,
    pool: &Machine,
    secret: &Bootstrap,
    request: &SealRequest,
) -> bool {
    let is_asked_for =
        |seal: &Seal| seal.is_revoked() || pool.rekey.is_some() && pool.rekey != seal.spec.rekey;
    known.current_seal(secret).is_some_and(is_asked_for)
        || secret.stub.as_ref().is_some_and(|stub| !stub.is_for_any(&request.identities))
        || has_outgrown_stub(secret)
}

/// Its payload is for another guest than its stub, or has another clear part.
fn has_outgrown_stub(secret: &Bootstrap) -> bool {
    let both = secret.stub.as_ref().zip(secret.contents.as_ref());
    both.is_some_and(|(stub, contents)| stub.clear != contents.clear)
}

fn ready_vault(
    known: &Namespace,
    policy: &str,
    spec: &PolicySpec,
    machine: &Machine,
) -> Result<VaultUrl, Note> {
    let vault = known.policies[policy].vault(&known.allow, &machine.cluster)?;
    match is_provisioned(known, spec, &vault) {
        true => Ok(vault),
        false => Err(Note::new(Reason::VaultNotReady, format!("{vault} is being made"))),
    }
}

/// Whether the vault is there, and the policy's identities have been let in.
pub fn is_provisioned(known: &Namespace, spec: &PolicySpec, vault: &VaultUrl) -> bool {
    let granted = |record: &SealVault| {
        let all: Vec<Identity> = record.spec.granted.iter().flat_map(|id| id.parse()).collect();
        spec.identities.iter().all(|identity| all.contains(identity))
    };
    matches!(spec.vault, Vault::Existing(_)) || known.vaults.get(vault.name()).is_some_and(granted)
}

/// What becomes of a record, and of what it names in Azure.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CleanupAction {
    Keep,
    /// Delete both.
    Remove,
    /// Delete the record, and leave Azure alone: another management cluster may carry on.
    Forget,
}

/// A missing owner may only have been moved by clusterctl, so wait until the record itself is
/// deleted. That shows that the garbage collector saw the owner go.
fn cleanup(record: &ObjectMeta, paused: bool, owner_is_done: Option<bool>) -> CleanupAction {
    let (deleting, paused) = (record.deletion_timestamp.is_some(), paused || is_moving(record));
    match (owner_is_done, deleting, paused) {
        (Some(true), _, false) | (None, true, false) => CleanupAction::Remove,
        (None, true, true) => CleanupAction::Forget,
        _ => CleanupAction::Keep,
    }
}

/// A pool can build another VM at any time. An ephemeral OS disk is wiped when Azure moves its VM,
/// which then boots from its stub again.
pub fn boots_again(known: &Namespace, machine: &Machine) -> bool {
    machine.pool || known.vms.get(&machine.infrastructure).is_some_and(|vm| vm.has_ephemeral_disk)
}

pub fn seal_cleanup(known: &Namespace, seal: &Seal) -> CleanupAction {
    // A control plane cannot come back from a wiped disk, so its certificates' keys need not stay.
    let stays = |user: &Machine| boots_again(known, user) && seal.spec.certificates.is_none();
    let is_done = |user: &Machine| user.deleting || user.nodes > 0 && !stays(user);
    let owner = known.owner_of(seal);
    let paused = known.is_paused(&seal.spec.cluster_name) || owner.is_some_and(|m| m.paused);
    // Other Machines may name the same Secret.
    let secret = known.secrets.get(&seal.spec.secret_name);
    let all_are_done = secret.into_iter().flat_map(|secret| known.users_of(secret)).all(is_done);
    let owner_is_done = owner.map(|owner| seal.is_revoked() || is_done(owner) && all_are_done);
    cleanup(&seal.metadata, paused, owner_is_done)
}

/// The record of a pool's stub stays, even once it is revoked, until the next has taken over what
/// it knows.
pub fn awaits_successor(known: &Namespace, seal: &Seal) -> bool {
    let secret = known.bootstraps.get(&seal.spec.secret_name);
    let in_use = secret.filter(|secret| known.machine_of(&secret.meta).is_some());
    let current = in_use.and_then(|secret| known.current_seal(secret));
    current == Some(seal) && known.owner_of(seal).is_some_and(|owner| owner.pool && !owner.deleting)
}

pub fn vault_cleanup(known: &Namespace, vault: &SealVault) -> CleanupAction {
    let name = &vault.spec.cluster_name;
    let deleting = known.clusters.get(name).map(|cluster| cluster.deleting);
    match cleanup(&vault.metadata, known.is_paused(name), deleting) {
        CleanupAction::Remove if known.has_machines_or_seals(name) => CleanupAction::Keep,
        action => action,
    }
}
