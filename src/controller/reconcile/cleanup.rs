//! Deleting seals, and ending the records of seals and vaults.

use futures::FutureExt;
use k8s_openapi::api::core::v1::ObjectReference;
use k8s_openapi::jiff::Timestamp;
use kube::api::{DeleteParams, ObjectMeta};
use kube::runtime::events::EventType::{Normal, Warning};
use kube::{Resource, ResourceExt};

use super::context::Context;
use crate::controller::api::Seal;
use crate::controller::client::found;
use crate::controller::kind::Kind;
use crate::controller::metrics::Action;
use crate::controller::note::{Note, Reason};
use crate::controller::plan::{CleanupAction, awaits_successor, seal_cleanup};

/// Deletes those of a Secret's seals that no machine will read.
pub async fn clean_up(cx: &Context, namespace: &str, secret: &String) -> Result<(), Note> {
    let due: Vec<(Seal, Option<String>)> = cx.cache.read(namespace, |known| {
        let own = known.seals_of_secret(secret);
        let due = own.filter(|seal| seal_cleanup(known, seal) != CleanupAction::Keep);
        let vm = |seal| known.owner_of(seal).map(|owner| owner.infrastructure.name.clone());
        due.map(|seal| (seal.clone(), vm(seal).filter(|name| !name.is_empty()))).collect()
    });
    let mut outcome = Ok(());
    for (seal, vm) in &due {
        outcome = outcome.and(retire(cx, namespace, seal, vm.as_deref()).boxed().await);
    }
    outcome
}

async fn retire(
    cx: &Context,
    namespace: &str,
    cached: &Seal,
    vm: Option<&str>,
) -> Result<(), Note> {
    let (name, spec, kinds) = (cached.name_any(), &cached.spec, Kind::of_machine(cached.spec.pool));
    let owner = (kinds.0, spec.machine_name.as_str());
    let mut objects = vec![(Kind::Seal, name.as_str()), owner, (Kind::Cluster, &spec.cluster_name)];
    objects.extend(vm.map(|vm| (kinds.1, vm)));
    let known = cx.fresh(namespace, &objects, &[]).await?;
    let Some(seal) = known.seals.get(&name) else { return Ok(()) };
    let about = known.owner_of(seal).map_or(seal.object_ref(&()), |m| m.reference.clone());
    let removal = match seal_cleanup(&known, seal) {
        CleanupAction::Keep => return Ok(()),
        CleanupAction::Forget => None,
        CleanupAction::Remove => Some(revoke(cx, namespace, seal).await),
    };
    if cx.cache.read(namespace, |known| awaits_successor(known, cached)) {
        return removal.transpose().map(drop);
    }
    let second = spec.certificates.as_ref().map(|name| format!(", with {name},"));
    let what = format!("the seal {}{} in {}", spec.name, second.unwrap_or_default(), spec.vault);
    let record = (Kind::Seal, &seal.metadata, spec.cleanup_deadline_seconds);
    conclude(cx, record, &about, &what, removal).await
}

async fn revoke(cx: &Context, namespace: &str, seal: &Seal) -> Result<Note, Note> {
    let vault = cx.admit(namespace, &seal.spec.vault)?;
    let mut not_purged = None;
    // In this order: a signer that uploads meanwhile then finds the first gone, and undoes that.
    for name in [&seal.spec.name].into_iter().chain(&seal.spec.certificates) {
        let name = name.parse().map_err(|error| Note::new(Reason::BadRecord, error))?;
        not_purged = not_purged.or(cx.publisher(&vault)?.revoke(&name).await?.not_purged);
    }
    cx.metrics.acted(Action::Revoke);
    let rest = not_purged.map(|why| format!(", and can be recovered: {why}"));
    let message = format!("the bootstrap data is deleted from {vault}");
    Ok(Note::new(Reason::CleanedUp, message + &rest.unwrap_or_default()))
}

/// Ends a record, given how the removal from Azure went, if there was one. A failure keeps the
/// record for another try, until it has delayed a deletion for `deadline` seconds.
pub async fn conclude(
    cx: &Context,
    (kind, record, deadline): (Kind, &ObjectMeta, i64),
    about: &ObjectReference,
    what: &str,
    removal: Option<Result<Note, Note>>,
) -> Result<(), Note> {
    let waited = record.deletion_timestamp.as_ref();
    let waited = waited.map(|since| Timestamp::now().as_second() - since.0.as_second());
    let (type_, note) = match removal {
        Some(Ok(note)) => (Normal, note),
        Some(Err(note)) if waited.is_none_or(|waited| waited < deadline) => return Err(note),
        Some(Err(Note { message, .. })) => {
            cx.metrics.acted(Action::Abandon);
            (Warning, Note::new(Reason::CleanupAbandoned, format!("{what} stays: {message}")))
        }
        None => {
            let message = format!("{what} stays, since its cluster is paused or moved");
            (Warning, Note::new(Reason::CleanupSkipped, message))
        }
    };
    cx.client.tell(about, type_, &note).await;
    delete_record(cx, kind, record).await
}

pub async fn delete_record(cx: &Context, kind: Kind, record: &ObjectMeta) -> Result<(), Note> {
    cx.client.remove_finalizer(kind, record).await?;
    let [namespace, name] = [&record.namespace, &record.name].map(|s| s.as_deref().unwrap_or(""));
    let api = cx.client.api(kind, namespace).await?;
    found(cx.client.call(api.delete(name, &DeleteParams::default())).await)?;
    Ok(())
}
