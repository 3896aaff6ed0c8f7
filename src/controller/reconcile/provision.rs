//! Making a policy's vault for a cluster, and removing it after the cluster.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use kube::runtime::events::EventType::Normal;
use kube::{Resource, ResourceExt};
use serde_json::json;

use super::cleanup::conclude;
use super::context::Context;
use super::record_of;
use super::vault::{User, VaultReconciler, vault_of};
use crate::controller::api::{SealVault, SealVaultSpec};
use crate::controller::job::Job;
use crate::controller::kind::Kind;
use crate::controller::lock;
use crate::controller::note::{Note, Reason};
use crate::controller::plan::{CleanupAction, is_provisioned, vault_cleanup};
use crate::controller::policy::{ActivePolicy, Vault, Version};
use crate::controller::queue::Next;
use crate::publish::{Provisioner, Verb};
use crate::ticket::Identity;

#[derive(Default)]
pub struct ProvisionReconciler {
    /// The version of the policy that this leader has provisioned for. Each leader does it once:
    /// after a move, its own login has no role yet. Beside it is whether the signer has one.
    done: Mutex<HashMap<User, (Version, bool)>>,
}

impl ProvisionReconciler {
    /// Provisioning again mends a vault or a role that was deleted.
    pub fn repeat(&self, cx: &Context, user: &User) {
        if lock(&self.done).remove(user).is_some() {
            let (namespace, policy, cluster) = user.clone();
            cx.announce(&namespace, Job::Provision { policy, cluster });
        }
    }

    pub async fn reconcile(
        &self,
        cx: &Context,
        vaults: &VaultReconciler,
        user: User,
    ) -> Result<Next, Note> {
        let (namespace, name, cluster_name) = &user;
        let (due, wanted) = cx.cache.read(namespace, |known| {
            let mut due: Vec<_> = known.vaults.values().collect();
            due.retain(|v| (&v.spec.policy_name, &v.spec.cluster_name) == (name, cluster_name));
            due.retain(|vault| vault_cleanup(known, vault) != CleanupAction::Keep);
            let wanted = vault_of(known, &user).and_then(|vault| {
                let policy = known.policies[name].clone();
                let spec = policy.spec.clone().ok()?;
                let (cluster, ready) = (
                    known.clusters.get(cluster_name).cloned(),
                    is_provisioned(known, &spec, &vault),
                );
                Some((policy, spec, vault, cluster, ready))
            });
            (due.into_iter().cloned().collect::<Vec<_>>(), wanted)
        });
        for record in &due {
            remove(cx, namespace, record).await?;
        }
        let Some((policy, spec, vault, cluster, is_ready)) = wanted else {
            lock(&self.done).remove(&user);
            return Ok(Next::OnChange);
        };
        if let Vault::Create(place) = &spec.vault {
            let needs_signer = cx.cache.read(namespace, |known| known.needs_signer(cluster_name));
            let wish = (policy.version(), needs_signer);
            let is_done = is_ready && lock(&self.done).get(&user) == Some(&wish);
            match cluster.filter(|cluster| !cluster.paused && !cluster.deleting) {
                Some(cluster) if !is_done => {
                    let record = SealVault {
                        metadata: record_of(&cluster.reference, vault.name(), cluster_name),
                        spec: SealVaultSpec {
                            cluster_name: cluster_name.clone(),
                            policy_name: name.clone(),
                            place: place.clone(),
                            granted: Vec::new(),
                            cleanup_deadline_seconds: spec.cleanup_deadline.as_secs() as i64,
                        },
                    };
                    provision(cx, &policy, &record, &spec.identities, needs_signer).await?;
                    lock(&self.done).insert(user.clone(), wish);
                }
                None if !is_ready => {
                    let why = "the vault is made once its Cluster exists and is not paused";
                    return Err(Note::new(Reason::AwaitingCluster, why));
                }
                _ => {}
            }
        }
        vaults.add_user(cx, &vault, user);
        Ok(Next::OnChange)
    }
}

fn provisioner(cx: &Context) -> Result<Provisioner, Note> {
    let credential = Arc::clone(&cx.options.credential);
    // A role can take longer than this. The next attempt goes on, and status says why.
    let deadline = cx.options.deadline.unwrap_or(Duration::from_secs(60));
    Ok(Provisioner::new(&cx.cache.allow.network, credential)?.with_deadline(deadline))
}

async fn provision(
    cx: &Context,
    policy: &ActivePolicy,
    record: &SealVault,
    identities: &[Identity],
    needs_signer: bool,
) -> Result<(), Note> {
    let (name, namespace) = (record.name_any(), record.namespace().unwrap_or_default());
    cx.client.create_if_absent(record).await?;
    let mut wanted = cx.cache.allow.recorded(record)?;
    wanted.readers = identities.into();
    wanted.writers.extend(cx.cache.allow.signer.filter(|_| needs_signer));
    let done = provisioner(cx)?.provision(&wanted).await?;

    let deadline = record.spec.cleanup_deadline_seconds;
    let patch = json!({"spec": {"granted": identities, "cleanupDeadlineSeconds": deadline}});
    cx.client.patch(Kind::SealVault, (&namespace, &name), patch).await?;
    if done.changes.iter().any(|change| change.verb != Verb::Keep) {
        let note =
            Note::new(Reason::Provisioned, format!("{} and its roles are ready", done.vault));
        cx.client.tell(&policy.object.object_ref(&()), Normal, &note).await;
    }
    Ok(())
}

async fn remove(cx: &Context, namespace: &str, cached: &SealVault) -> Result<(), Note> {
    let name = cached.name_any();
    let objects = [(Kind::SealVault, name.as_str()), (Kind::Cluster, &cached.spec.cluster_name)];
    let listed = [Kind::Machine, Kind::MachinePool, Kind::Seal];
    let known = cx.fresh(namespace, &objects, &listed).await?;
    let Some(record) = known.vaults.get(&name) else { return Ok(()) };
    let remove = async {
        provisioner(cx)?.delete(&cx.cache.allow.recorded(record)?).await?;
        let message = format!("what was made for the vault {name} is deleted");
        Ok(Note::new(Reason::Deprovisioned, message))
    };
    let removal = match vault_cleanup(&known, record) {
        CleanupAction::Keep => return Ok(()),
        CleanupAction::Forget => None,
        CleanupAction::Remove => Some(remove.await),
    };
    let subject = (Kind::SealVault, &record.metadata, record.spec.cleanup_deadline_seconds);
    conclude(cx, subject, &record.object_ref(&()), &format!("the vault {name}"), removal).await
}
