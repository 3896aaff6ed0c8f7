//! All that is known of one namespace, and how its objects find each other.

use std::collections::BTreeMap;

use kube::ResourceExt;
use kube::api::DynamicObject;
use kube::core::SelectorExt;

use super::api::{Seal, SealPolicy, SealVault};
use super::note::Note;
use super::terms::{self, Bounds, Terms};
use super::view::{Bootstrap, Cluster, Link, Machine, Refusal, Vm};

/// A kind of object that the controller watches.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Cluster,
    Machine,
    MachinePool,
    AzureMachine,
    AzureMachinePool,
    Secret,
    Event,
    SealPolicy,
    Seal,
    SealVault,
}

impl Kind {
    pub const ALL: [Self; 10] = [
        Self::Cluster,
        Self::Machine,
        Self::MachinePool,
        Self::AzureMachine,
        Self::AzureMachinePool,
        Self::Secret,
        Self::Event,
        Self::SealPolicy,
        Self::Seal,
        Self::SealVault,
    ];

    /// The kind of a machine, and of its VM.
    pub fn of_machine(pool: bool) -> (Self, Self) {
        match pool {
            true => (Self::MachinePool, Self::AzureMachinePool),
            false => (Self::Machine, Self::AzureMachine),
        }
    }

    pub fn name(self) -> String {
        format!("{self:?}")
    }
}

/// A piece of work in one namespace. No two with the same key run at once.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Job {
    /// A bootstrap Secret and its seals, by the Secret's name.
    Secret(String),
    /// Making, testing, sweeping and removing a policy's vault.
    Vault(String),
    /// Testing that a policy's hold and guard are in force.
    Admission(String),
    /// Writing a policy's status.
    Status(String),
}

impl std::fmt::Display for Job {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Secret(name) => write!(f, "Secret {name}"),
            Self::Vault(name) => write!(f, "the vault of policy {name}"),
            Self::Admission(name) => write!(f, "the admission of policy {name}"),
            Self::Status(name) => write!(f, "the status of policy {name}"),
        }
    }
}

/// A policy, read and checked.
#[derive(Clone, Debug, PartialEq)]
pub struct Governor {
    pub policy: SealPolicy,
    pub terms: Result<Terms, Note>,
}

impl Governor {
    pub fn name(&self) -> String {
        self.policy.name_any()
    }

    /// A broken selector takes every machine, so that a typo holds them and exposes none.
    pub fn selects(&self, machine: &Machine) -> bool {
        self.policy.spec.cluster_name == machine.cluster
            && terms::selector(&self.policy).ok().is_none_or(|s| s.matches(&machine.labels))
    }
}

#[derive(Clone, Debug, Default)]
pub struct Namespace {
    pub clusters: BTreeMap<String, Cluster>,
    pub machines: BTreeMap<Link, Machine>,
    pub vms: BTreeMap<Link, Vm>,
    pub secrets: BTreeMap<String, Bootstrap>,
    pub refusals: BTreeMap<String, Refusal>,
    pub policies: BTreeMap<String, Governor>,
    pub seals: BTreeMap<String, Seal>,
    pub vaults: BTreeMap<String, SealVault>,
}

/// Stores or removes a view, and returns the old and the new if they differ.
fn swap<K: Ord, V: Clone + PartialEq>(all: &mut BTreeMap<K, V>, key: K, new: Option<V>) -> Vec<V> {
    let old = match new.clone() {
        Some(new) => all.insert(key, new),
        None => all.remove(&key),
    };
    if old == new { Vec::new() } else { old.into_iter().chain(new).collect() }
}

fn typed<K>(object: &DynamicObject) -> Option<K>
where
    K: kube::Resource + serde::de::DeserializeOwned,
{
    let mut object = object.clone();
    object.metadata.managed_fields = None;
    let name = object.name_any();
    object.try_parse().inspect_err(|_| tracing::warn!("{name} does not fit its schema")).ok()
}

impl Namespace {
    /// Takes in an object, or with `None` its absence. Returns the work that this calls for.
    pub fn set(
        &mut self,
        bounds: &Bounds,
        (kind, name): (Kind, &str),
        object: Option<&DynamicObject>,
    ) -> Vec<Job> {
        let (link, key) = (Link::new(&kind.name(), name), name.to_owned());
        let mut jobs = Vec::new();
        let changes = match kind {
            Kind::Machine | Kind::MachinePool => {
                let changes = swap(&mut self.machines, link, object.and_then(Machine::read));
                jobs.extend(changes.iter().flat_map(|machine| self.jobs_of(machine)));
                changes.len()
            }
            Kind::AzureMachine | Kind::AzureMachinePool => {
                let changes = swap(&mut self.vms, link.clone(), object.and_then(Vm::read));
                let users = self.machines.values().filter(|m| m.infrastructure == link);
                jobs.extend(users.flat_map(|machine| self.jobs_of(machine)));
                changes.len()
            }
            Kind::Secret => {
                jobs.push(Job::Secret(key.clone()));
                swap(&mut self.secrets, key, object.and_then(Bootstrap::read)).len()
            }
            Kind::Seal => {
                let changes = swap(&mut self.seals, key, object.and_then(typed));
                jobs.extend(changes.iter().map(|seal| Job::Secret(seal.spec.secret_name.clone())));
                changes.len()
            }
            Kind::Event => swap(&mut self.refusals, key, object.and_then(Refusal::read)).len(),
            Kind::Cluster => {
                jobs = self.all_jobs();
                swap(&mut self.clusters, key, object.and_then(Cluster::read)).len()
            }
            Kind::SealVault => {
                let changes = swap(&mut self.vaults, key, object.and_then(typed));
                jobs = self.all_jobs();
                changes.len()
            }
            Kind::SealPolicy => {
                let new = object.and_then(typed);
                let new = new.map(|policy| Governor { terms: bounds.terms(&policy), policy });
                let changes = swap(&mut self.policies, key, new);
                let version = |g: &Governor| (g.policy.uid(), g.policy.metadata.generation);
                if !matches!(&changes[..], [old, new] if version(old) == version(new)) {
                    jobs = self.all_jobs();
                }
                changes.len()
            }
        };
        if changes == 0 {
            return Vec::new();
        }
        // A vault that is to go waits for the last machine and the last seal.
        if object.is_none() {
            jobs.extend(self.vaults.values().map(|v| Job::Vault(v.spec.policy_name.clone())));
        }
        jobs.extend(self.policies.keys().cloned().map(Job::Status));
        jobs
    }

    /// The names of the objects of one kind.
    pub fn names(&self, kind: Kind) -> Vec<String> {
        let of_kind = |link: &Link| (link.kind == kind.name()).then(|| link.name.clone());
        match kind {
            Kind::Machine | Kind::MachinePool => self.machines.keys().filter_map(of_kind).collect(),
            Kind::AzureMachine | Kind::AzureMachinePool => {
                self.vms.keys().filter_map(of_kind).collect()
            }
            Kind::Cluster => self.clusters.keys().cloned().collect(),
            Kind::Secret => self.secrets.keys().cloned().collect(),
            Kind::Event => self.refusals.keys().cloned().collect(),
            Kind::SealPolicy => self.policies.keys().cloned().collect(),
            Kind::Seal => self.seals.keys().cloned().collect(),
            Kind::SealVault => self.vaults.keys().cloned().collect(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.clusters.is_empty()
            && self.machines.is_empty()
            && self.vms.is_empty()
            && self.secrets.is_empty()
            && self.refusals.is_empty()
            && self.policies.is_empty()
            && self.seals.is_empty()
            && self.vaults.is_empty()
    }

    pub fn all_jobs(&self) -> Vec<Job> {
        let sealed = self.seals.values().map(|seal| &seal.spec.secret_name);
        let secrets = self.secrets.keys().chain(sealed).cloned().map(Job::Secret);
        let vaults = self.vaults.values().map(|vault| Job::Vault(vault.spec.policy_name.clone()));
        let policies = (self.policies.keys())
            .flat_map(|name| [Job::Vault, Job::Admission, Job::Status].map(|j| j(name.clone())));
        secrets.chain(vaults).chain(policies).collect()
    }

    fn jobs_of(&self, machine: &Machine) -> Vec<Job> {
        let secrets = self.secrets.values().filter(|s| machine.config.as_ref() == Some(&s.config));
        let seals = self.seals.values().filter(|s| s.spec.machine_name == machine.link.name);
        let names = secrets.map(|s| &s.name).chain(seals.map(|seal| &seal.spec.secret_name));
        names.cloned().map(Job::Secret).collect()
    }

    pub fn machine_of(&self, secret: &Bootstrap) -> Option<&Machine> {
        self.machines.values().find(|machine| machine.config.as_ref() == Some(&secret.config))
    }

    pub fn owner_of(&self, seal: &Seal) -> Option<&Machine> {
        self.machines.get(&Link::machine(seal.spec.pool, &seal.spec.machine_name))
    }

    pub fn governs(&self, cluster: &str) -> bool {
        self.policies.values().any(|governor| governor.policy.spec.cluster_name == cluster)
    }

    pub fn is_paused(&self, cluster: &str) -> bool {
        self.clusters.get(cluster).is_some_and(|cluster| cluster.paused)
    }
}
