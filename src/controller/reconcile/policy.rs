//! Recording what a policy selects, and testing its admission.

use kube::api::{ObjectMeta, PostParams};
use kube::{Api, ResourceExt};
use serde_json::json;
use sha2::{Digest, Sha256};

use super::context::Context;
use super::record_of;
use crate::controller::api::{CLUSTER_NAME, PROBE, Seal, SealBinding, SealBindingSpec, SealSpec};
use crate::controller::job::Job;
use crate::controller::lock;
use crate::controller::namespace::Namespace;
use crate::controller::note::{Note, Reason};
use crate::controller::policy::ActivePolicy;
use crate::controller::queue::Next;

pub async fn reconcile(cx: &Context, namespace: &str, name: &str) -> Result<Next, Note> {
    let planned = cx.cache.read(namespace, |known| {
        let policy = known.policies.get(name).filter(|policy| !policy.is_dry_run())?;
        Some((
            missing_bindings(known, policy),
            policy.object.spec.cluster_name.clone(),
            policy.version(),
        ))
    });
    let key = (namespace.to_owned(), name.to_owned());
    let Some((bindings, cluster, version)) = planned else {
        lock(&cx.probed).remove(&key);
        return Ok(Next::OnChange);
    };
    for binding in &bindings {
        cx.client.create_if_absent(binding).await?;
    }
    // A policy that selects by label guards every cluster that it does not know.
    probe(cx, namespace, cluster.unwrap_or(PROBE.into())).await?;
    if lock(&cx.probed).insert(key, version.clone()) != Some(version) {
        cx.announce(namespace, Job::Status);
    }
    Ok(Next::After(cx.options.check_interval))
}

/// One for each cluster and selector, so that a narrower selector leaves the wider one's behind.
/// A broken selector takes every machine, and is not recorded: mending it would then strand them.
fn missing_bindings(known: &Namespace, policy: &ActivePolicy) -> Vec<SealBinding> {
    let selector = &policy.object.spec.selector;
    let digest = hex::encode(&Sha256::digest(json!(selector).to_string())[..4]);
    let clusters = policy.clusters(known).into_iter().filter(|_| policy.spec.is_ok());
    let missing = clusters.filter_map(|cluster_name| {
        let cluster = known.clusters.get(&cluster_name).filter(|c| !c.paused && !c.deleting)?;
        let name = format!("{cluster_name}-{digest}");
        let owned = record_of(&cluster.reference, &name, &cluster_name);
        (!known.bindings.contains_key(&name)).then(|| SealBinding {
            metadata: ObjectMeta { finalizers: None, ..owned },
            spec: SealBindingSpec {
                cluster_name,
                policy_name: policy.name(),
                selector: selector.clone(),
            },
        })
    });
    missing.collect()
}

/// A dry run that the webhook marks and the guard then refuses, saying whether it saw the mark.
/// That the admission objects exist would not show that they work.
async fn probe(cx: &Context, namespace: &str, cluster: String) -> Result<(), Note> {
    let mut probe = Seal::new(PROBE, SealSpec::default());
    probe.labels_mut().insert(CLUSTER_NAME.into(), cluster);
    let api = Api::namespaced(cx.client.raw.clone(), namespace);
    let params = PostParams { dry_run: true, ..Default::default() };
    match cx.client.call(api.create(&params, &probe)).await {
        Err(error) if error.message.ends_with("probe: held") => Ok(()),
        Err(error) if error.message.ends_with("probe: not held") => Err(Note::new(
            Reason::WebhookInactive,
            "the webhook does not answer for this cluster, so its bootstrap Secrets are refused; \
             check the controller's Service and certificate",
        )),
        Err(error) => Err(error.into()),
        Ok(_) => Err(Note::new(
            Reason::GuardInactive,
            "the ValidatingAdmissionPolicy is not in force in this namespace",
        )),
    }
}
