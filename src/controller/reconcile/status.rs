//! Writing the status of a namespace's policies.

use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use kube::api::{Patch, PatchParams};
use kube::runtime::events::EventType::{Normal, Warning};
use kube::{Api, Resource, ResourceExt};
use serde_json::json;

use super::access::AccessReconciler;
use super::context::Context;
use crate::controller::api::{PolicyStatus, SealPolicy};
use crate::controller::job::Job;
use crate::controller::lock;
use crate::controller::namespace::Namespace;
use crate::controller::note::{Note, Reason};
use crate::controller::policy::ActivePolicy;
use crate::controller::queue::Next;
use crate::controller::status::{Checks, Counts, all_of, status};

/// A burst of changes gives one write.
const GATHER: Duration = Duration::from_millis(250);

pub async fn reconcile(
    cx: &Context,
    access: &AccessReconciler,
    namespace: &str,
) -> Result<Next, Note> {
    tokio::time::sleep(GATHER).await;
    count(cx, namespace).await;
    let (changes, has_policies) = cx.cache.read(namespace, |known| {
        let mut tallies = lock(&cx.tallies);
        let (tally, none) = (tallies.get(namespace), Counts::default());
        let changes = known.policies.iter().filter_map(|(name, policy)| {
            let counts = tally.and_then(|tally| tally.policies.get(name)).unwrap_or(&none);
            let checks = checks(cx, access, (namespace, known), policy);
            let new = status(known, policy, (counts, &checks), Timestamp::now())?;
            (policy.object.status.as_ref() != Some(&new)).then(|| (policy.object.clone(), new))
        });
        let changes: Vec<_> = changes.collect();
        if known.is_empty() {
            tallies.remove(namespace);
        }
        (changes, !known.policies.is_empty())
    });
    for (policy, new) in changes {
        write(cx, &policy, new).await?;
    }
    // A machine becomes overdue, and a watch breaks, without any change to an object.
    Ok(if has_policies { Next::After(cx.options.check_interval) } else { Next::OnChange })
}

/// Takes the cache's lock for one machine at a time, so that admission never waits for a fleet.
async fn count(cx: &Context, namespace: &str) {
    let next = |known: &Namespace| {
        let news =
            lock(&cx.tallies).get_mut(namespace)?.count_next(known, cx.options.join_timeout)?;
        Some(news.map(|(link, note)| (known.machines[&link].reference.clone(), note)))
    };
    while let Some(news) = cx.cache.read(namespace, next) {
        match news {
            Some((machine, note)) => cx.client.tell(&machine, Warning, &note).await,
            None => tokio::task::consume_budget().await,
        }
    }
}

fn checks(
    cx: &Context,
    access: &AccessReconciler,
    (namespace, known): (&str, &Namespace),
    policy: &ActivePolicy,
) -> Checks {
    let broken_watch = cx.cache.broken_watch();
    if policy.is_dry_run() {
        return Checks { broken_watch, ..Checks::default() };
    }
    let vaults = policy.clusters(known).into_iter().map(|cluster| {
        let vault = policy.vault(&known.allow, &cluster).ok()?;
        match cx.outcome(namespace, Job::Provision { policy: policy.name(), cluster })? {
            Ok(()) => cx.outcome("", Job::Probe(vault.to_string())),
            failure => Some(failure),
        }
    });
    let admission = cx.outcome(namespace, Job::Policy(policy.name()));
    let probed = lock(&cx.probed).get(&(namespace.into(), policy.name())).cloned();
    let admission = admission.filter(|found| found.is_err() || probed == Some(policy.version()));
    let identities = policy.spec.iter().flat_map(|spec| &spec.identities);
    let urls = policy.clusters(known).into_iter().flat_map(|c| policy.vault(&known.allow, &c));
    let access = urls.flat_map(|url| {
        identities.clone().map(move |identity| (identity.clone(), access.of(&url, identity)))
    });
    Checks { vault: all_of(vaults), admission, access: access.collect(), broken_watch }
}

async fn write(cx: &Context, policy: &SealPolicy, new: PolicyStatus) -> Result<(), Note> {
    let namespace = policy.namespace().unwrap_or_default();
    let api = Api::<SealPolicy>::namespaced(cx.client.raw.clone(), &namespace);
    // The guard trusts this status, so it must not land on a policy that has replaced this one.
    let metadata = json!({"resourceVersion": policy.resource_version()});
    let (name, patch) =
        (policy.name_any(), Patch::Merge(json!({"metadata": metadata, "status": new})));
    match cx.client.call(api.patch_status(&name, &PatchParams::default(), &patch)).await {
        // The watch is about to bring the change.
        Err(error) if matches!(error.code, Some(404 | 409)) => return Ok(()),
        outcome => outcome?,
    };

    let ready = |status: &PolicyStatus| {
        status.conditions.first().map(|ready| (ready.status.clone(), ready.reason.clone()))
    };
    let Some(now) = new.conditions.first() else { return Ok(()) };
    let (type_, note) = match now.status.as_str() {
        _ if policy.status.as_ref().and_then(ready) == ready(&new) => return Ok(()),
        "True" => (Normal, Note::new(Reason::Ready, "new machines are protected")),
        "False" => {
            (Warning, Note::new(Reason::NotReady, format!("{}: {}", now.reason, now.message)))
        }
        _ => return Ok(()),
    };
    cx.client.tell(&policy.object_ref(&()), type_, &note).await;
    Ok(())
}
