//! A policy's vault: making it, testing it, sweeping it, and removing it after the cluster.

use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use kube::api::PostParams;
use kube::runtime::events::EventType::Normal;
use kube::{Api, Resource, ResourceExt};
use serde_json::json;
use tokio::sync::Notify;
use tokio::time::Instant;

use super::{AWAITING_CLUSTER, Worker, is_due, record_of};
use crate::controller::api::{Place, SealPolicy, SealVault, SealVaultSpec};
use crate::controller::cache::Key;
use crate::controller::namespace::Kind;
use crate::controller::note::Note;
use crate::controller::plan::{Fate, is_provisioned, vault_fate};
use crate::controller::queue::Next;
use crate::controller::terms::Terms;
use crate::controller::view::Cluster;
use crate::publish::{Provisioner, Publisher, SweepOptions, Verb};

/// Shorter than an upload's, so that status shows an outage soon.
const PROBE_DEADLINE: Duration = Duration::from_secs(10);

impl Worker {
    pub(super) async fn vault(&self, key: &Key, policy: &str) -> Result<Next, Note> {
        let namespace = key.0.as_str();
        let (due, governor) = self.cache.read(namespace, |known| {
            let own = known.vaults.values().filter(|vault| vault.spec.policy_name == policy);
            let due: Vec<_> = own.filter(|v| vault_fate(known, v) != Fate::Keep).cloned().collect();
            (due, known.policies.get(policy).cloned())
        });
        for record in &due {
            self.remove_vault(namespace, record).await?;
        }
        let Some((policy, Ok(terms))) = governor.map(|g| (g.policy, g.terms)) else {
            return Ok(Next::OnChange);
        };
        let (cluster, provisioned) = self.cache.read(namespace, |known| {
            (known.clusters.get(&policy.spec.cluster_name).cloned(), is_provisioned(known, &terms))
        });
        let paused = cluster.as_ref().is_some_and(|cluster| cluster.paused);

        let version = Some(format!("{:?} {:?}", policy.uid(), policy.metadata.generation));
        let (synced, checked, swept) =
            self.remember(key, |memory| (memory.synced == version, memory.checked, memory.swept));
        if let Some(place) = &terms.create {
            match cluster.filter(|cluster| !cluster.paused && !cluster.deleting) {
                // Each leader does this once: after a move, its own login has no role yet.
                Some(cluster) if !(synced && provisioned) => {
                    self.provision(&policy, &terms, place, &cluster).await?;
                    self.remember(key, |memory| memory.synced = version.clone());
                }
                None if !provisioned => {
                    let why = "the vault is made once its Cluster exists and is not paused";
                    return Err(Note::new(AWAITING_CLUSTER, why));
                }
                _ => {}
            }
        }

        let publisher = self.publisher(&terms.vault, namespace, &policy.spec.cluster_name)?;
        let probed = match synced && !is_due(checked, self.options.check_interval) {
            true => Ok(checked),
            false => self.probe(&publisher).await.map(|()| Some(Instant::now())),
        };
        // A failure has the vault provisioned again, which mends a deleted vault or role.
        self.remember(key, |memory| match &probed {
            Ok(_) if paused && terms.create.is_some() => {}
            Ok(checked) => (memory.synced, memory.checked) = (version, *checked),
            Err(_) => memory.synced = None,
        });
        probed?;

        // The first sweep waits, so that it never delays a new policy's status.
        if swept.is_none() || is_due(swept, self.options.sweep_interval) {
            self.remember(key, |memory| memory.swept = Some(Instant::now()));
            if swept.is_some() && !paused {
                publisher.sweep(&SweepOptions::default(), |_| {}).await?;
            }
        }
        Ok(Next::After(self.options.check_interval.min(self.options.sweep_interval)))
    }

    /// Lists one page, which takes the network, the login and a role.
    async fn probe(&self, publisher: &Publisher) -> Result<(), Note> {
        let page = Arc::new(Notify::new());
        let heard = Arc::clone(&page);
        let deadline = self.options.deadline.unwrap_or(PROBE_DEADLINE).min(PROBE_DEADLINE);
        let publisher = publisher.clone().with_deadline(deadline);
        let publisher = publisher.with_progress(Arc::new(move |_, _| heard.notify_one()));
        let mut seals = publisher.list();
        tokio::select! {
            () = page.notified() => Ok(()),
            first = seals.next() => Ok(first.transpose().map(drop)?),
        }
    }

    fn provisioner(&self) -> Result<Provisioner, Note> {
        let credential = Arc::clone(&self.options.credential);
        // A role can take longer than this. The next attempt goes on, and status says why.
        let deadline = self.options.deadline.unwrap_or(Duration::from_secs(60));
        Ok(Provisioner::new(&self.cache.bounds.network, credential)?.with_deadline(deadline))
    }

    async fn provision(
        &self,
        policy: &SealPolicy,
        terms: &Terms,
        place: &Place,
        cluster: &Cluster,
    ) -> Result<(), Note> {
        let (name, namespace) = (terms.vault.name(), policy.namespace().unwrap_or_default());
        let record = SealVault {
            metadata: record_of(&cluster.reference, name, &policy.spec.cluster_name),
            spec: SealVaultSpec {
                cluster_name: policy.spec.cluster_name.clone(),
                policy_name: policy.name_any(),
                place: place.clone(),
                granted: Vec::new(),
                cleanup_deadline_seconds: terms.cleanup_deadline.as_secs() as i64,
            },
        };
        let api = Api::namespaced(self.client.raw.clone(), &namespace);
        match self.client.call(api.create(&PostParams::default(), &record)).await {
            Err(error) if error.code != Some(409) => return Err(error.into()),
            _ => {}
        }
        let mut wanted = self.cache.bounds.recorded(&record)?;
        wanted.readers = terms.identities.clone();
        let done = self.provisioner()?.provision(&wanted).await?;

        let deadline = record.spec.cleanup_deadline_seconds;
        let patch =
            json!({"spec": {"granted": terms.identities, "cleanupDeadlineSeconds": deadline}});
        self.client.patch(Kind::SealVault, (&namespace, name), patch).await?;
        if done.changes.iter().any(|change| change.verb != Verb::Keep) {
            let note = Note::new("Provisioned", format!("{} and its roles are ready", done.vault));
            self.client.tell(&policy.object_ref(&()), Normal, &note).await;
        }
        Ok(())
    }

    async fn remove_vault(&self, namespace: &str, cached: &SealVault) -> Result<(), Note> {
        let name = cached.name_any();
        let objects =
            [(Kind::SealVault, name.as_str()), (Kind::Cluster, &cached.spec.cluster_name)];
        let mut known = self.fresh(namespace, &objects).await?;
        for kind in [Kind::Machine, Kind::MachinePool, Kind::Seal] {
            self.add_all(&mut known, namespace, kind).await?;
        }
        let Some(record) = known.vaults.get(&name) else { return Ok(()) };
        let remove = async {
            self.provisioner()?.delete(&self.cache.bounds.recorded(record)?).await?;
            Ok(Note::new("Deprovisioned", format!("what was made for the vault {name} is deleted")))
        };
        let removal = match vault_fate(&known, record) {
            Fate::Keep => return Ok(()),
            Fate::Forget => None,
            Fate::Remove => Some(remove.await),
        };
        let subject = (Kind::SealVault, &record.metadata, record.spec.cleanup_deadline_seconds);
        self.conclude(subject, &record.object_ref(&()), &format!("the vault {name}"), removal).await
    }
}
