//! Sealing a held payload, and publishing its stub.

use std::sync::Arc;
use std::time::Duration;

use kube::api::{DynamicObject, PostParams};
use kube::runtime::events::EventType::{Normal, Warning};
use kube::{Api, ResourceExt};
use serde_json::json;
use tokio::time::Instant;

use super::cleanup::delete_record;
use super::context::owner;
use super::pool::previous_tickets;
use super::record_of;
use super::secret::Case;
use crate::azure;
use crate::controller::api::{PAYLOAD, PREVIOUS, Seal, SealSpec, VALUE};
use crate::controller::job::Job;
use crate::controller::kind::Kind;
use crate::controller::metrics::Action;
use crate::controller::note::{Note, Reason};
use crate::controller::plan::SealRequest;
use crate::controller::view::{Bootstrap, data};
use crate::envelope::{Key, Mode, Name, Pin};
use crate::publish::{self, Publisher, SealOptions};
use crate::ticket::{Requirement, VaultUrl};
use crate::{Payload, Stub};

/// CAPZ leaves a live pool alone while it has no `value`, so this is all that its upload may take.
const LIVE_POOL_DEADLINE: Duration = Duration::from_secs(10);

/// An upload whose stub is known never to have been published.
#[derive(Clone)]
pub struct Unpublished {
    record: String,
    vault: VaultUrl,
    name: Name,
    pin: Pin,
}

impl Case<'_> {
    /// Its first failed attempt shows in the status, long before it gives up.
    pub fn publisher(&self, vault: &VaultUrl) -> Result<Publisher, Note> {
        let cx = Arc::clone(self.cx);
        let key = (self.namespace.to_owned(), Job::Secret(self.secret.meta.name.clone()));
        let listener = move |error: &azure::Error| {
            if error.kind() != azure::Kind::Throttled {
                cx.record(&key, Err(publish::Error::from(error.clone()).into()));
            }
        };
        let mut publisher = self.cx.publisher(vault)?.telling(Arc::new(listener));
        if self.runs_plain {
            let deadline = self.cx.options.deadline.unwrap_or(Duration::MAX);
            publisher = publisher.with_deadline(deadline.min(LIVE_POOL_DEADLINE));
        }
        Ok(publisher.with_owner(owner(self.namespace, &self.machine.cluster)))
    }

    pub async fn payload(&self, secret: &DynamicObject) -> Result<Payload, Note> {
        self.cx.inspector.prepare(self.namespace, data(secret, PAYLOAD).unwrap_or_default()).await
    }

    pub async fn seal(&self, secret: &DynamicObject, request: &SealRequest) -> Result<(), Note> {
        // A name is never used twice, so without this an outage would pile up records.
        self.discard_unpublished().await?;
        let (began, publisher) = (Instant::now(), self.publisher(&request.vault)?);
        let mut options = SealOptions::new(request.identities.clone());
        options.mode = if self.machine.pool { Mode::Shared } else { Mode::OneMachine };
        options.prefix = self.cx.options.prefix.clone();
        options.node = request.spec.node.clone();
        let requires = self.secret.needs_certificates().then_some(Requirement::ExternalCa);
        let payload = self.payload(secret).await?;
        let previous = previous_tickets(self.former_secrets().await?.iter().chain([secret]));
        let upload = publisher.prepare_under(
            Key::random(),
            requires.into_iter().collect(),
            &payload,
            &options,
        )?;
        let second = requires.map(|_| upload.sealed.ticket.claim.of_certificates().name);

        let (name, pin) = (upload.sealed.ticket.claim.name.clone(), upload.envelope.pin);
        let record = self.record(request, &name, second).await?.name_any();
        let unpublished = Box::new(Unpublished { record, vault: request.vault.clone(), name, pin });
        let unused = || self.remember(|memory| memory.unpublished = Some(unpublished.clone()));
        let sealed = publisher.send(upload).await.inspect_err(|_| unused())?;
        if !self.publish(secret, &sealed.stub, previous.as_deref()).await? {
            unused();
            return Err(Note::new(Reason::NotPublished, "the Secret changed, or refused its stub"));
        }

        if previous.is_some() {
            // The payload may be newer than what the earlier stubs have.
            self.remember(|memory| memory.synced = None);
        }
        self.cx.metrics.acted(Action::Seal);
        self.cx.metrics.seal_seconds.observe(began.elapsed().as_secs_f64());
        let SealRequest { vault, policy, .. } = request;
        let message = format!("the bootstrap data is in {vault}, by policy {policy}");
        self.say(Normal, &Note::new(Reason::Sealed, message)).await;
        if let Some(note) = &request.violations {
            self.say(Warning, note).await;
        }
        self.wake(secret).await;
        Ok(())
    }

    /// Deletes its secrets by name, so that a failed seal costs no listing.
    pub async fn discard_unpublished(&self) -> Result<(), Note> {
        let Some(left) = self.remember(|memory| memory.unpublished.clone()) else { return Ok(()) };
        self.publisher(&left.vault)?.revoke_pinned(&left.name, left.pin).await?;
        if let Some(record) = self.cx.client.get(Kind::Seal, self.namespace, &left.record).await? {
            delete_record(self.cx, Kind::Seal, &record.metadata).await?;
        }
        self.remember(|memory| memory.unpublished = None);
        Ok(())
    }

    async fn record(
        &self,
        request: &SealRequest,
        name: &Name,
        second: Option<Name>,
    ) -> Result<Seal, Note> {
        let (machine, whole) = (&self.machine, name.as_str());
        let stem = &machine.link.name[..machine.link.name.floor_char_boundary(200)];
        let title = format!("{}-{}", stem.trim_end_matches('.'), &whole[whole.len() - 8..]);
        let built_before = self.cx.cache.read(self.namespace, |known| {
            let vm = known.vms.get(&machine.infrastructure);
            let is_built = machine.pool && vm.is_some_and(|vm| vm.provider_id.is_some());
            let mut of_pool = known.seals_of(&machine.link).filter(|_| machine.pool);
            let former = || of_pool.find(|seal| seal.spec.secret_name != self.secret.meta.name);
            known
                .current_seal(&self.secret)
                .or_else(former)
                .map_or(is_built, |old| old.spec.built_before)
        });
        let record = Seal {
            metadata: record_of(&machine.reference, &title, &machine.cluster),
            spec: SealSpec {
                cluster_name: machine.cluster.clone(),
                policy_name: request.policy.clone(),
                machine_name: machine.link.name.clone(),
                pool: machine.pool,
                built_before,
                rekey: machine.rekey.clone(),
                secret_name: self.secret.meta.name.clone(),
                vault: request.vault.to_string(),
                name: whole.into(),
                certificates: second.map(|name| name.to_string()),
                certified: None,
                cleanup_deadline_seconds: request.spec.cleanup_deadline.as_secs() as i64,
            },
        };
        let api = Api::namespaced(self.cx.client.raw.clone(), self.namespace);
        Ok(self.cx.client.call(api.create(&PostParams::default(), &record)).await?)
    }

    /// Saves reading the Secret again, and a pool's payload is in the vault as of this version.
    fn keep_written(&self, written: &DynamicObject) {
        self.remember(|memory| memory.synced = written.resource_version());
        if let Some((secret, _)) = Bootstrap::read(written) {
            let contents = self.secret.contents.clone();
            let secret = Bootstrap {
                contents,
                written_over: Some(self.secret.meta.version.clone()),
                ..secret
            };
            self.cx.cache.update(self.namespace, |known| known.set_bootstrap(secret));
        }
    }

    /// Writes the stub, if the Secret still holds what was sealed.
    ///
    /// False means that it was not written and never will be. After an error it may have been,
    /// so the seal stays until its machine is done.
    async fn publish(
        &self,
        read: &DynamicObject,
        stub: &Stub,
        previous: Option<&str>,
    ) -> Result<bool, Note> {
        let (client, machine) = (&self.cx.client, &self.machine);
        // An upload can outlast the start of a move, which would miss the record.
        if self.cx.cache.read(self.namespace, |known| known.is_paused(&machine.cluster)) {
            return Ok(false);
        }
        let stub = json!(*stub.expose_base64());
        let (mut current, mut tries, mut uncertain) = (read.metadata.clone(), 0, false);
        loop {
            let patch = json!({"data": {VALUE: stub, PREVIOUS: previous}});
            let error = match client.amend(Kind::Secret, &current, patch).await {
                Ok(written) => {
                    self.keep_written(&written);
                    return Ok(true);
                }
                Err(error) => error,
            };
            tries += 1;
            uncertain |= !matches!(error.code, Some(400..500));
            match client.get(Kind::Secret, self.namespace, &self.secret.meta.name).await? {
                // Only the answer was lost.
                Some(now) if now.data["data"][VALUE] == stub => return Ok(true),
                Some(now) if now.data["data"] == read.data["data"] => current = now.metadata,
                _ if !uncertain => return Ok(false),
                _ => return Err(error.into()),
            }
            if tries == 5 && uncertain {
                return Err(error.into());
            } else if tries == 5 {
                tracing::warn!("cannot write the stub of {}: {error}", machine.link);
                return Ok(false);
            }
        }
    }
}
