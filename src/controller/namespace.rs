//! All that is known of one namespace, and how its objects find each other.
//!
//! A change to one machine looks only at indexes, so its cost does not grow with the fleet.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use kube::ResourceExt;
use kube::api::DynamicObject;

use super::allow::AllowList;
use super::api::{Seal, SealAuthority, SealBinding, SealVault};
use super::job::Job;
use super::kind::Kind;
use super::policy::{ActivePolicy, ExternalCa};
use super::view::{Bootstrap, Cluster, Link, Machine, SecretMeta, StubView, Vm};

/// The keys of the objects that have some value in a field.
#[derive(Clone, Debug)]
struct Index<K, V>(BTreeMap<K, BTreeSet<V>>);

impl<K, V> Default for Index<K, V> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<K: Ord + Clone, V: Ord + Clone> Index<K, V> {
    fn set(&mut self, key: &K, value: &V, is_present: bool) {
        let values = self.0.entry(key.clone()).or_default();
        if is_present {
            values.insert(value.clone());
        } else if values.remove(value) && values.is_empty() {
            self.0.remove(key);
        }
    }

    fn get(&self, key: &K) -> impl Iterator<Item = &V> + use<'_, K, V> {
        self.0.get(key).into_iter().flatten()
    }
}

#[derive(Clone, Debug, Default)]
struct Indexes {
    machines_by_cluster: Index<String, Link>,
    control_planes_by_cluster: Index<String, Link>,
    /// By their bootstrap config, and by their AzureMachine or AzureMachinePool.
    machines_by_reference: Index<Link, Link>,
    machines_by_secret: Index<String, Link>,
    secrets_by_config: Index<Link, String>,
    seals_by_cluster: Index<String, String>,
    seals_by_machine: Index<Link, String>,
    seals_by_secret: Index<String, String>,
    bindings_by_cluster: Index<String, String>,
}

/// Change it only through [`set`](Self::set), which keeps the indexes.
#[derive(Clone, Debug)]
pub struct Namespace {
    pub allow: Arc<AllowList>,
    pub clusters: BTreeMap<String, Cluster>,
    pub machines: BTreeMap<Link, Machine>,
    pub vms: BTreeMap<Link, Vm>,
    pub secrets: BTreeMap<String, SecretMeta>,
    /// The Secrets that the leader has read, each as of its last reading.
    pub bootstraps: BTreeMap<String, Bootstrap>,
    pub policies: BTreeMap<String, ActivePolicy>,
    pub bindings: BTreeMap<String, SealBinding>,
    pub seals: BTreeMap<String, Seal>,
    pub vaults: BTreeMap<String, SealVault>,
    /// By their cluster's name.
    pub authorities: BTreeMap<String, SealAuthority>,
    index: Indexes,
}

/// Stores or removes a view. If that changes it, gives the old with `false` and the new with `true`.
fn swap<K: Ord, V: Clone + PartialEq>(
    all: &mut BTreeMap<K, V>,
    key: K,
    new: Option<V>,
) -> Vec<(V, bool)> {
    let old = match new.clone() {
        Some(new) => all.insert(key, new),
        None => all.remove(&key),
    };
    if old == new {
        return Vec::new();
    }
    old.map(|old| (old, false)).into_iter().chain(new.map(|new| (new, true))).collect()
}

/// A machine that has its nodes has no console worth reading. One that gets them is noticed at the
/// next look.
fn recount(machine: &Machine) -> impl Iterator<Item = Job> + use<> {
    let console = (machine.nodes < machine.replicas).then(|| Job::Console(machine.link.clone()));
    console.into_iter().chain([Job::Count(machine.link.clone())])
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
    pub fn new(allow: &Arc<AllowList>) -> Self {
        Self {
            allow: Arc::clone(allow),
            clusters: BTreeMap::new(),
            machines: BTreeMap::new(),
            vms: BTreeMap::new(),
            secrets: BTreeMap::new(),
            bootstraps: BTreeMap::new(),
            policies: BTreeMap::new(),
            bindings: BTreeMap::new(),
            seals: BTreeMap::new(),
            vaults: BTreeMap::new(),
            authorities: BTreeMap::new(),
            index: Indexes::default(),
        }
    }

    /// Takes in an object, or with `None` its absence. Returns the work that this calls for.
    pub fn set(&mut self, (kind, name): (Kind, &str), object: Option<&DynamicObject>) -> Vec<Job> {
        let (link, key) = (Link::new(&kind.name(), name), name.to_owned());
        let mut jobs = Vec::new();
        match kind {
            Kind::Machine | Kind::MachinePool => {
                let new = object.and_then(Machine::read);
                for (machine, is_new) in swap(&mut self.machines, link, new) {
                    let (index, link) = (&mut self.index, &machine.link);
                    index.machines_by_cluster.set(&machine.cluster, link, is_new);
                    if machine.is_control_plane() {
                        index.control_planes_by_cluster.set(&machine.cluster, link, is_new);
                    }
                    for reference in machine.config.iter().chain([&machine.infrastructure]) {
                        index.machines_by_reference.set(reference, link, is_new);
                    }
                    if let Some(secret) = &machine.secret_name {
                        index.machines_by_secret.set(secret, link, is_new);
                    }
                    jobs.extend(self.machine_jobs(&machine));
                    jobs.extend(self.removal_jobs(&machine.cluster));
                }
            }
            Kind::AzureMachine | Kind::AzureMachinePool => {
                if !swap(&mut self.vms, link.clone(), object.and_then(Vm::read)).is_empty() {
                    let users = self.index.machines_by_reference.get(&link);
                    jobs.extend(users.flat_map(|user| self.machine_jobs(&self.machines[user])));
                }
            }
            Kind::Secret => {
                let new = object.and_then(SecretMeta::read);
                if new.is_none() {
                    self.bootstraps.remove(name);
                }
                for (secret, is_new) in swap(&mut self.secrets, key, new) {
                    self.index.secrets_by_config.set(&secret.config, &secret.name, is_new);
                    jobs.extend(self.users_of(&secret).map(|user| Job::Count(user.link.clone())));
                    jobs.push(Job::Secret(secret.name));
                }
            }
            Kind::Seal => {
                for (seal, is_new) in swap(&mut self.seals, key.clone(), object.and_then(typed)) {
                    let (index, spec) = (&mut self.index, &seal.spec);
                    let owner = Link::machine(spec.pool, &spec.machine_name);
                    index.seals_by_cluster.set(&spec.cluster_name, &key, is_new);
                    index.seals_by_machine.set(&owner, &key, is_new);
                    index.seals_by_secret.set(&spec.secret_name, &key, is_new);
                    jobs.extend([Job::Secret(spec.secret_name.clone()), Job::Count(owner)]);
                    jobs.extend(self.removal_jobs(&spec.cluster_name));
                }
            }
            Kind::Cluster => {
                if !swap(&mut self.clusters, key.clone(), object.and_then(Cluster::read)).is_empty()
                {
                    jobs = self.cluster_jobs(&key);
                }
            }
            Kind::SealVault => {
                for (vault, _) in swap(&mut self.vaults, key, object.and_then(typed)) {
                    jobs.extend(self.cluster_jobs(&vault.spec.cluster_name));
                }
            }
            Kind::SealAuthority => {
                let new = object
                    .and_then(typed)
                    .filter(|new: &SealAuthority| new.spec.cluster_name == name);
                match &swap(&mut self.authorities, key.clone(), new)[..] {
                    [] => {}
                    [old, new] if old.0.spec == new.0.spec => jobs.push(Job::Status),
                    _ => jobs = self.cluster_jobs(&key),
                }
            }
            Kind::KubeadmConfig | Kind::KubeadmControlPlane => {}
            Kind::SealBinding => {
                let new = object.and_then(typed);
                for (binding, is_new) in swap(&mut self.bindings, key.clone(), new) {
                    self.index.bindings_by_cluster.set(&binding.spec.cluster_name, &key, is_new);
                    jobs.extend(self.cluster_jobs(&binding.spec.cluster_name));
                }
            }
            Kind::SealPolicy => {
                let new = object.and_then(typed).map(|new| ActivePolicy::new(new, &self.allow));
                let changes = swap(&mut self.policies, key.clone(), new);
                let is_same =
                    matches!(&changes[..], [old, new] if old.0.version() == new.0.version());
                for (policy, _) in changes.iter().filter(|_| !is_same) {
                    jobs.push(Job::Policy(key.clone()));
                    for cluster in policy.clusters(self) {
                        jobs.extend(self.cluster_jobs(&cluster));
                        jobs.push(Job::Provision { policy: key.clone(), cluster });
                    }
                }
                jobs.extend(changes.first().map(|_| Job::Status));
            }
        }
        jobs
    }

    /// Keeps what the leader has read of a Secret, and returns the work that this calls for.
    pub fn set_bootstrap(&mut self, secret: Bootstrap) -> Vec<Job> {
        let jobs = self.users_of(&secret.meta).flat_map(recount).collect();
        if self.secrets.contains_key(&secret.meta.name) {
            self.bootstraps.insert(secret.meta.name.clone(), secret);
        }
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
            Kind::SealPolicy => self.policies.keys().cloned().collect(),
            Kind::SealBinding => self.bindings.keys().cloned().collect(),
            Kind::Seal => self.seals.keys().cloned().collect(),
            Kind::SealVault => self.vaults.keys().cloned().collect(),
            Kind::SealAuthority => self.authorities.keys().cloned().collect(),
            Kind::KubeadmConfig | Kind::KubeadmControlPlane => Vec::new(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.clusters.is_empty()
            && self.machines.is_empty()
            && self.vms.is_empty()
            && self.secrets.is_empty()
            && self.policies.is_empty()
            && self.bindings.is_empty()
            && self.seals.is_empty()
            && self.vaults.is_empty()
            && self.authorities.is_empty()
    }

    pub fn all_jobs(&self) -> BTreeSet<Job> {
        let named = self.policies.values().flat_map(|policy| policy.clusters(self));
        let recorded = self.vaults.values().map(|vault| vault.spec.cluster_name.clone());
        let used = self.index.machines_by_cluster.0.keys().cloned();
        let sealed = self.index.seals_by_cluster.0.keys().cloned();
        let clusters: BTreeSet<_> = named
            .chain(recorded)
            .chain(self.authorities.keys().cloned())
            .chain(used)
            .chain(sealed)
            .collect();
        let jobs = clusters.iter().flat_map(|cluster| self.cluster_jobs(cluster));
        jobs.chain(self.policies.keys().cloned().map(Job::Policy)).chain([Job::Status]).collect()
    }

    fn cluster_jobs(&self, cluster: &String) -> Vec<Job> {
        let mut jobs = vec![Job::Status, Job::Authority(cluster.clone())];
        for machine in self.index.machines_by_cluster.get(cluster) {
            jobs.extend(self.machine_jobs(&self.machines[machine]));
        }
        for seal in self.index.seals_by_cluster.get(cluster).map(|name| &self.seals[name].spec) {
            let owner = Link::machine(seal.pool, &seal.machine_name);
            jobs.extend([Job::Secret(seal.secret_name.clone()), Job::Count(owner)]);
        }
        for (name, _) in self.policies.iter().filter(|(_, policy)| policy.may_select(cluster)) {
            jobs.push(Job::Policy(name.clone()));
            jobs.push(Job::Provision { policy: name.clone(), cluster: cluster.clone() });
        }
        jobs.extend(self.removal_jobs(cluster));
        jobs
    }

    fn machine_jobs(&self, machine: &Machine) -> Vec<Job> {
        let owned = machine.config.iter().flat_map(|c| self.index.secrets_by_config.get(c));
        let sealed = self.seals_of(&machine.link).map(|seal| &seal.spec.secret_name);
        let secrets = owned.chain(&machine.secret_name).chain(sealed).cloned().map(Job::Secret);
        secrets.chain(recount(machine)).collect()
    }

    /// A vault that is to go waits for its cluster's last machine and last seal.
    fn removal_jobs(&self, cluster: &String) -> Vec<Job> {
        if self.clusters.get(cluster).is_some_and(|cluster| !cluster.deleting) {
            return Vec::new();
        }
        let own = self.vaults.values().filter(|vault| vault.spec.cluster_name == *cluster);
        own.map(|v| Job::Provision { policy: v.spec.policy_name.clone(), cluster: cluster.clone() })
            .collect()
    }

    /// The machine whose config owns it comes first. CAPZ goes by `dataSecretName`, which stays
    /// when a pool is given another config.
    pub fn users_of(&self, secret: &SecretMeta) -> impl Iterator<Item = &Machine> + use<'_> {
        let owners = self.index.machines_by_reference.get(&secret.config);
        let readers = self.index.machines_by_secret.get(&secret.name);
        owners.chain(readers).map(|link| &self.machines[link])
    }

    pub fn machine_of(&self, secret: &SecretMeta) -> Option<&Machine> {
        self.users_of(secret).next()
    }

    pub fn secret_of(&self, machine: &Machine) -> Option<&SecretMeta> {
        let owned = || self.index.secrets_by_config.get(machine.config.as_ref()?).next();
        self.secrets.get(machine.secret_name.as_ref().or_else(owned)?)
    }

    pub fn seals_of(&self, machine: &Link) -> impl Iterator<Item = &Seal> + use<'_> {
        self.index.seals_by_machine.get(machine).map(|name| &self.seals[name])
    }

    pub fn seals_of_secret(&self, secret: &String) -> impl Iterator<Item = &Seal> + use<'_> {
        self.index.seals_by_secret.get(secret).map(|name| &self.seals[name])
    }

    /// The record of one of a Secret's stubs. A pool's earlier stub may be from another Secret.
    pub fn seal_of(&self, secret: &Bootstrap, stub: &StubView) -> Option<&Seal> {
        let pool = self.machine_of(&secret.meta).filter(|machine| machine.pool);
        let of_pool = pool.into_iter().flat_map(|pool| self.seals_of(&pool.link));
        self.seals_of_secret(&secret.meta.name).chain(of_pool).find(|it| it.spec.name == stub.seal)
    }

    /// The record of the stub that it has now.
    pub fn current_seal(&self, secret: &Bootstrap) -> Option<&Seal> {
        self.seal_of(secret, secret.stub.as_ref()?)
    }

    pub fn bindings_of(&self, cluster: &String) -> impl Iterator<Item = &SealBinding> + use<'_> {
        self.index.bindings_by_cluster.get(cluster).map(|name| &self.bindings[name])
    }

    pub fn owner_of(&self, seal: &Seal) -> Option<&Machine> {
        self.machines.get(&Link::machine(seal.spec.pool, &seal.spec.machine_name))
    }

    /// Whether the guard refuses plaintext in this cluster, or is about to.
    pub fn guards(&self, cluster: &String) -> bool {
        self.bindings_of(cluster).next().is_some()
            || self.authorities.contains_key(cluster)
            || self.policies.values().any(|policy| policy.guards(self, cluster))
    }

    pub fn control_planes_of(&self, cluster: &String) -> impl Iterator<Item = &Machine> + use<'_> {
        self.index.control_planes_by_cluster.get(cluster).map(|link| &self.machines[link])
    }

    /// What the first valid policy that has the switch on asks for this cluster.
    pub fn external_ca(&self, cluster: &str) -> Option<(&ActivePolicy, &ExternalCa)> {
        let active = self.policies.values().filter(|policy| !policy.is_dry_run());
        let mut selecting = active.filter(|policy| policy.selects_cluster(self, cluster));
        selecting
            .find_map(|policy| Some((policy, policy.spec.as_ref().ok()?.external_ca.as_ref()?)))
    }

    /// A cluster that has keys in a vault depends on the signer, whatever its policies now say.
    pub fn needs_signer(&self, cluster: &str) -> bool {
        self.external_ca(cluster).is_some()
            || self.authorities.get(cluster).is_some_and(SealAuthority::has_keys)
    }

    pub fn has_machines_or_seals(&self, cluster: &String) -> bool {
        self.index.machines_by_cluster.get(cluster).next().is_some()
            || self.index.seals_by_cluster.get(cluster).next().is_some()
    }

    pub fn is_paused(&self, cluster: &str) -> bool {
        self.clusters.get(cluster).is_some_and(|cluster| cluster.paused)
    }
}
