//! Keeping a pool's present payload behind each stub that its scale set may have.

use std::collections::BTreeSet;

use base64::prelude::*;
use futures::future::{join, join_all, try_join_all};
use kube::ResourceExt;
use kube::api::{DeleteParams, DynamicObject};
use kube::runtime::events::EventType::{Normal, Warning};
use serde_json::json;
use sha2::{Digest, Sha256};

use super::secret::Case;
use crate::azure::arm::text;
use crate::controller::api::{PREVIOUS, VALUE};
use crate::controller::client::found;
use crate::controller::kind::Kind;
use crate::controller::metrics::Action;
use crate::controller::note::{Note, Reason};
use crate::controller::plan::{AWAITS_POLICY, SealRequest};
use crate::controller::queue::Next;
use crate::controller::status::pending;
use crate::controller::view::{Vm, data, tickets};
use crate::publish::Selection;
use crate::{Payload, Ticket, azure};

/// CAPZ tags a scale set with the SHA-256 of its custom data in base64, which Azure never shows.
const CUSTOM_DATA_HASH: &str = "/tags/capz-custom-data-hash";

/// What the key `PREVIOUS` is to hold beside a new stub, in base64.
pub fn previous_tickets<'a>(secrets: impl Iterator<Item = &'a DynamicObject>) -> Option<String> {
    let all = secrets.flat_map(|it| [PREVIOUS, VALUE].into_iter().flat_map(|key| tickets(it, key)));
    let mut seen = BTreeSet::new();
    let all = all.filter(|ticket| seen.insert(ticket.claim.name.clone()));
    // Trust roots would make each as large as a stub, and only a machine needs them.
    let bare = all.map(|ticket| Ticket { node: Default::default(), ..ticket });
    let lines: Vec<_> = bare.map(|ticket| ticket.expose().to_string()).collect();
    (!lines.is_empty()).then(|| BASE64_STANDARD.encode(lines.join("\n")))
}

impl Case<'_> {
    /// The Secrets that a pool had before it was given another config, and that nothing uses now.
    /// Its scale set may have a stub of theirs.
    pub async fn former_secrets(&self) -> Result<Vec<DynamicObject>, Note> {
        let names: BTreeSet<_> = self.cx.cache.read(self.namespace, |known| {
            let seals = known.seals_of(&self.machine.link);
            let live = seals.filter(|seal| self.machine.pool && !seal.is_revoked());
            let secrets = live.filter_map(|seal| known.secrets.get(&seal.spec.secret_name));
            secrets.filter(|it| known.machine_of(it).is_none()).map(|it| it.name.clone()).collect()
        });
        let reads = names.iter().map(|name| self.cx.client.get(Kind::Secret, self.namespace, name));
        Ok(try_join_all(reads).await?.into_iter().flatten().collect())
    }

    pub async fn rotate(
        &self,
        secret: &DynamicObject,
        request: Option<&SealRequest>,
    ) -> Result<(), Note> {
        let ticket = Ticket::find(&data(secret, VALUE).unwrap_or_default())
            .map_err(|error| Note::new(Reason::BadStub, error))?;
        let payload = self.payload(secret).await?;
        let (present, earlier) =
            join(self.update(&ticket, &payload), self.update_earlier(secret, &payload)).await;
        if present? {
            earlier?;
            self.remember(|memory| memory.synced = secret.resource_version());
            return Ok(());
        }
        let request = request.ok_or(Note::new(Reason::SealLost, AWAITS_POLICY))?;
        let message = "the pool's seal is gone from the vault, so it gets a new stub";
        self.say(Warning, &Note::new(Reason::SealLost, message)).await;
        self.seal(secret, request).await
    }

    /// One seal's trouble does not stop the others. One that is gone loses its record.
    async fn update_earlier(&self, secret: &DynamicObject, payload: &Payload) -> Result<(), Note> {
        let live: Vec<String> = self.cx.cache.read(self.namespace, |known| {
            let seals = known.seals_of(&self.machine.link);
            seals.filter(|seal| !seal.is_revoked()).map(|seal| seal.spec.name.clone()).collect()
        });
        let mut earlier = tickets(secret, PREVIOUS);
        // One that shows another Ignition config keeps the last payload that went with it.
        earlier.retain(|it| live.contains(&it.claim.name.to_string()) && it.fits(payload));
        let updates = earlier.iter().map(|ticket| async {
            match self.update(ticket, payload).await? {
                true => Ok(()),
                false => self.delete_records(|name| name == ticket.claim.name.as_str()).await,
            }
        });
        join_all(updates).await.into_iter().collect()
    }

    /// False if the seal is gone.
    async fn update(&self, ticket: &Ticket, payload: &Payload) -> Result<bool, Note> {
        let vault = self.cx.admit(self.namespace, &ticket.vault.to_string())?;
        match self.publisher(&vault)?.update(ticket, payload).await {
            Ok(updated) if updated.written > 0 => {
                self.cx.metrics.acted(Action::Rotate);
                tracing::debug!("{}: {} has a new payload", self.namespace, self.machine.link);
                Ok(true)
            }
            Ok(_) => Ok(true),
            Err(error) if error.is_gone() => Ok(false),
            Err(error) => Err(error.into()),
        }
    }

    /// Picks them by their names in the vault. Their finalizer then has the seals revoked.
    async fn delete_records(&self, is_wanted: impl Fn(&str) -> bool) -> Result<(), Note> {
        let (client, params) = (&self.cx.client, DeleteParams::default());
        let names: Vec<String> = self.cx.cache.read(self.namespace, |known| {
            let seals = known.seals_of(&self.machine.link);
            seals.filter(|seal| is_wanted(&seal.spec.name)).map(ResourceExt::name_any).collect()
        });
        let api = client.api(Kind::Seal, self.namespace).await?;
        for name in names {
            found(client.call(api.delete(&name, &params)).await)?;
        }
        Ok(())
    }

    /// Revokes the earlier stubs once the scale set has the present one. Nothing in Kubernetes
    /// shows that, so it looks again and again.
    pub async fn await_scale_set(&self) -> Result<Next, Note> {
        let (cx, pool) = (self.cx, &self.machine);
        let waiting = cx.cache.read(self.namespace, |known| {
            Some((
                pending(known, pool, &self.secret)?,
                known.vms.get(&pool.infrastructure)?.clone(),
            ))
        });
        let Some((note, vm)) = waiting else { return Ok(Next::OnChange) };
        let later = Ok(Next::After(cx.options.check_interval));
        let secret = cx.client.get(Kind::Secret, self.namespace, &self.secret.meta.name).await?;
        let version = Some(self.secret.meta.version.clone());
        let Some(secret) = secret.filter(|secret| secret.resource_version() == version) else {
            return later;
        };
        // An instance that has no node yet may be booting from an earlier stub.
        let is_in_use = note.reason == Reason::StubPending && pool.nodes < pool.replicas;
        match self.is_delivered(&vm, text(&secret.data["data"], "/value")).await {
            Ok(true) if !is_in_use => {}
            Ok(_) => {
                let type_ = if note.reason == Reason::StubDead { Warning } else { Normal };
                self.say(type_, &note).await;
                return later;
            }
            Err(error) => {
                let unseen = "the controller will not notice that until it may read the scale set";
                let message = format!("{}; {unseen}: {error}", note.message);
                self.say(Warning, &Note::new(note.reason, message)).await;
                return later;
            }
        }

        // The Secret is changed last, so that a new leader repeats the rest.
        let earlier = &self.secret.previous;
        self.delete_records(|name| earlier.iter().any(|stub| stub.seal == name)).await?;
        cx.client.amend(Kind::Secret, &secret.metadata, json!({"data": {PREVIOUS: null}})).await?;
        let message = "the scale set has the new stub, so the earlier ones are revoked";
        self.say(Normal, &Note::new(Reason::StubDelivered, message)).await;
        Ok(Next::OnChange)
    }

    /// Whether every boot in the scale set from now on gets this custom data.
    async fn is_delivered(&self, vm: &Vm, custom_data: &str) -> Result<bool, azure::Error> {
        let id = vm.provider_id.as_deref().unwrap_or_default().trim_start_matches("azure://");
        if Selection::of_resource(id).is_none_or(|named| named.scale_sets.is_empty()) {
            return Ok(false);
        }
        let (arm, budget) = self.cx.resource_manager()?;
        let scale_set = arm.get(id, &budget).await?;
        let is_in_model = text(&scale_set, "/properties/provisioningState") == "Succeeded"
            && text(&scale_set, CUSTOM_DATA_HASH) == hex::encode(Sha256::digest(custom_data));
        // An instance with an ephemeral disk boots again from the custom data that it was made with.
        if !is_in_model || !vm.has_ephemeral_disk {
            return Ok(is_in_model);
        }
        let instances = arm.list(&format!("{id}/virtualMachines"), &budget).await?;
        Ok(instances.iter().all(|instance| instance["properties"]["latestModelApplied"] == true))
    }
}
