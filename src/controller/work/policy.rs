//! Testing a policy's admission, and writing its status.

use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use kube::api::{Patch, PatchParams, PostParams};
use kube::runtime::events::EventType::{Normal, Warning};
use kube::{Api, Resource, ResourceExt};
use serde_json::json;

use super::Worker;
use crate::controller::api::{CLUSTER_NAME, PROBE, PolicyStatus, Seal, SealPolicy, SealSpec};
use crate::controller::client::found;
use crate::controller::lock;
use crate::controller::namespace::Job;
use crate::controller::note::Note;
use crate::controller::queue::Next;
use crate::controller::status::{Checks, status};

/// A burst of changes gives one write.
const GATHER: Duration = Duration::from_millis(250);

impl Worker {
    /// A dry run that the webhook marks and the guard then refuses, saying whether it saw the
    /// mark. That the admission objects exist would not show that they work.
    pub(super) async fn admission(&self, namespace: &str, policy: &str) -> Result<Next, Note> {
        let cluster = self.cache.read(namespace, |known| {
            known.policies.get(policy).map(|governor| governor.policy.spec.cluster_name.clone())
        });
        let Some(cluster) = cluster else { return Ok(Next::OnChange) };
        let mut probe = Seal::new(PROBE, SealSpec::default());
        probe.labels_mut().insert(CLUSTER_NAME.into(), cluster);
        let api = Api::namespaced(self.client.raw.clone(), namespace);
        let params = PostParams { dry_run: true, ..Default::default() };
        match self.client.call(api.create(&params, &probe)).await {
            Err(error) if error.message.ends_with("probe: held") => {
                Ok(Next::After(self.options.check_interval))
            }
            Err(error) if error.message.ends_with("probe: not held") => Err(Note::new(
                "WebhookInactive",
                "the webhook does not hold this cluster's Secrets",
            )),
            Err(error) => Err(Note::new("WebhookUnreachable", error)),
            Ok(_) => Err(Note::new(
                "GuardInactive",
                "the ValidatingAdmissionPolicy is not in force in this namespace",
            )),
        }
    }

    fn checks(&self, namespace: &str, policy: &str) -> Checks {
        let mut checks = Checks::default();
        let memories = lock(&self.memories);
        for ((_, job), memory) in memories.iter().filter(|(key, _)| key.0 == namespace) {
            match (job, &memory.outcome) {
                (Job::Vault(name), outcome) if name == policy => checks.vault = outcome.clone(),
                (Job::Admission(name), outcome) if name == policy => {
                    checks.admission = outcome.clone();
                }
                (Job::Secret(name), Some(Err(note))) => {
                    checks.failures.insert(name.clone(), note.clone());
                }
                _ => {}
            }
        }
        checks
    }

    pub(super) async fn status(&self, namespace: &str, name: &str) -> Result<Next, Note> {
        tokio::time::sleep(GATHER).await;
        let checks = self.checks(namespace, name);
        let change = self.cache.read(namespace, |known| {
            let governor = known.policies.get(name)?;
            let new = status(known, governor, &checks, Timestamp::now());
            (governor.policy.status.as_ref() != Some(&new)).then(|| (governor.policy.clone(), new))
        });
        let Some((policy, new)) = change else { return Ok(Next::OnChange) };
        let api = Api::<SealPolicy>::namespaced(self.client.raw.clone(), namespace);
        let (params, patch) = (PatchParams::default(), Patch::Merge(json!({"status": new})));
        found(self.client.call(api.patch_status(name, &params, &patch)).await)?;

        let ready = |status: &PolicyStatus| {
            status.conditions.first().map(|c| (c.status.clone(), c.reason.clone()))
        };
        if let Some(condition) = new.conditions.first()
            && policy.status.as_ref().and_then(ready) != ready(&new)
        {
            let (type_, note) = match condition.status.as_str() {
                "True" => (Normal, Note::new("Ready", "new machines are protected")),
                "False" => {
                    let why = format!("{}: {}", condition.reason, condition.message);
                    (Warning, Note::new("NotReady", why))
                }
                _ => return Ok(Next::OnChange),
            };
            self.client.tell(&policy.object_ref(&()), type_, &note).await;
        }
        Ok(Next::OnChange)
    }
}
