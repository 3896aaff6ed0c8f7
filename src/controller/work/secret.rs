//! Sealing, rotating and releasing one bootstrap Secret.

use base64::prelude::*;
use k8s_openapi::jiff::Timestamp;
use kube::api::{DynamicObject, PostParams};
use kube::runtime::events::EventType::{self, Normal, Warning};
use kube::{Api, ResourceExt};
use serde_json::json;
use tokio::time::Instant;

use super::{Worker, record_of};
use crate::controller::api::{PAYLOAD, Seal, SealSpec, VALUE, WAKE};
use crate::controller::cache::Key;
use crate::controller::metrics::Counter;
use crate::controller::namespace::{Kind, Namespace};
use crate::controller::note::Note;
use crate::controller::plan::{Order, PAUSED, Step, step};
use crate::controller::queue::Next;
use crate::controller::view::{Bootstrap, Machine, data};
use crate::envelope::{Mode, Name};
use crate::publish::SealOptions;
use crate::{Payload, Stub, Ticket};

/// After this many seconds without a `value`, CAPZ's back-off is long enough to be worth ending.
const LONG_HOLD: i64 = 5;

/// One Secret and its machine, as the step was planned.
struct Case<'a> {
    key: &'a Key,
    namespace: &'a str,
    view: Bootstrap,
    machine: Machine,
}

fn payload(secret: &DynamicObject) -> Result<Payload, Note> {
    let bytes = data(secret, PAYLOAD).ok_or(Note::new("BadPayload", "the Secret holds none"))?;
    Payload::raw(&bytes[..]).map_err(|error| Note::new("BadPayload", error))
}

impl Worker {
    pub(super) async fn secret(&self, key: &Key, name: &str) -> Result<Next, Note> {
        let namespace = key.0.as_str();
        let planned = self.cache.read(namespace, |known| {
            let view = known.secrets.get(name)?;
            let machine = known.machine_of(view)?.clone();
            Some((step(known, view), Case { key, namespace, view: view.clone(), machine }))
        });
        let advanced = match &planned {
            Some((step, case)) => self.advance(case, step).await,
            None => Ok(()),
        };
        let outcome = advanced.and(self.clean_up(namespace, name).await);
        if let (Err(note), Some((_, case))) = (&outcome, &planned) {
            self.say(case, Warning, note).await;
        }
        outcome.map(|()| Next::OnChange)
    }

    async fn advance(&self, case: &Case<'_>, step: &Step) -> Result<(), Note> {
        let synced = self.remember(case.key, |memory| memory.synced.clone());
        match step {
            Step::Rest => Ok(()),
            Step::Hold(note) if note.reason == PAUSED => Ok(()),
            Step::Hold(note) => {
                self.say(case, Warning, note).await;
                Ok(())
            }
            // The version is that of a Secret which this leader has sealed or rotated already.
            Step::Seal(_) | Step::Rotate(_) if synced.as_ref() == Some(&case.view.version) => {
                Ok(())
            }
            Step::Seal(_) | Step::Rotate(_) | Step::Release(_) => {
                let secret = self.client.get(Kind::Secret, case.namespace, &case.view.name).await?;
                // If it has changed, the watch is about to say so.
                let planned = Some(&case.view.version);
                match (secret.filter(|s| s.metadata.resource_version.as_ref() == planned), step) {
                    (None, _) => Ok(()),
                    (Some(secret), Step::Seal(order)) => self.seal(case, secret, order).await,
                    (Some(secret), Step::Rotate(order)) => {
                        self.rotate(case, secret, order.as_deref()).await
                    }
                    (Some(secret), _) => self.release(case, &secret).await,
                }
            }
        }
    }

    /// An Event on the machine, unless it would repeat the last.
    async fn say(&self, case: &Case<'_>, type_: EventType, note: &Note) {
        if self.remember(case.key, |memory| memory.said.replace(note.clone())).as_ref()
            != Some(note)
        {
            self.client.tell(&case.machine.reference, type_, note).await;
        }
    }

    async fn seal(
        &self,
        case: &Case<'_>,
        secret: DynamicObject,
        order: &Order,
    ) -> Result<(), Note> {
        let (Case { namespace, machine, .. }, terms) = (case, &order.terms);
        // A name is never used twice, so without this an outage would pile up records.
        if let Some(unused) = self.remember(case.key, |memory| memory.unused.clone()) {
            self.discard(&unused).await?;
            self.remember(case.key, |memory| memory.unused = None);
        }
        let (began, payload) = (Instant::now(), payload(&secret)?);
        let publisher = self.publisher(&terms.vault, namespace, &machine.cluster)?;
        let name = Name::random(&self.options.prefix);
        let record = self.record(case, order, &name).await?;

        let mut options = SealOptions::new(order.identities.clone());
        options.mode = if machine.pool { Mode::Shared } else { Mode::OneMachine };
        options.name = Some(name);
        options.node = terms.node.clone();
        let unused = || self.remember(case.key, |memory| memory.unused = Some(record.clone()));
        let sealed = publisher.seal(&payload, &options).await.inspect_err(|_| unused())?;
        let held_since = secret.creation_timestamp();
        if !self.publish(case, secret, &sealed.stub).await? {
            unused();
            return Err(Note::new("NotPublished", "the Secret changed, or refused its stub"));
        }

        self.metrics.count(Counter::Actions, "seal");
        self.metrics.sealed_in(began.elapsed());
        let message =
            format!("the bootstrap data is in {}, by policy {}", terms.vault, order.policy);
        self.say(case, Normal, &Note::new("Sealed", message)).await;
        if let Some(note) = &order.violations {
            self.say(case, Warning, note).await;
        }
        self.wake(case, held_since.map(|time| time.0)).await;
        Ok(())
    }

    async fn record(&self, case: &Case<'_>, order: &Order, name: &Name) -> Result<Seal, Note> {
        let (machine, whole) = (&case.machine, name.as_str());
        let stem = &machine.link.name[..machine.link.name.floor_char_boundary(200)];
        let title = format!("{}-{}", stem.trim_end_matches('.'), &whole[whole.len() - 8..]);
        let is_built = |known: &Namespace| {
            known.vms.get(&machine.infrastructure).is_some_and(|vm| vm.has_provider_id)
        };
        let record = Seal {
            metadata: record_of(&machine.reference, &title, &machine.cluster),
            spec: SealSpec {
                cluster_name: machine.cluster.clone(),
                policy_name: order.policy.clone(),
                machine_name: machine.link.name.clone(),
                pool: machine.pool,
                built_before: machine.pool && self.cache.read(case.namespace, is_built),
                secret_name: case.view.name.clone(),
                vault: order.terms.vault.to_string(),
                name: whole.into(),
                cleanup_deadline_seconds: order.terms.cleanup_deadline.as_secs() as i64,
            },
        };
        let api = Api::namespaced(self.client.raw.clone(), case.namespace);
        Ok(self.client.call(api.create(&PostParams::default(), &record)).await?)
    }

    /// Writes the stub, if the Secret still holds what was sealed.
    ///
    /// False means that it was not written and never will be. After an error it may have been,
    /// so the seal stays until its machine is done.
    async fn publish(
        &self,
        case: &Case<'_>,
        read: DynamicObject,
        stub: &Stub,
    ) -> Result<bool, Note> {
        // An upload can outlast the start of a move, which would miss the record.
        if self.cache.read(case.namespace, |known| known.is_paused(&case.machine.cluster)) {
            return Ok(false);
        }
        let stub = json!(BASE64_STANDARD.encode(stub.expose()));
        let (mut current, mut tries, mut uncertain) = (read.metadata.clone(), 0, false);
        loop {
            let patch = json!({"data": {VALUE: stub}});
            let error = match self.client.amend(Kind::Secret, &current, patch).await {
                Ok(written) => {
                    // A pool's payload is in the vault as of this version. For a machine, the
                    // version that was read must not be sealed again while the cache lags.
                    let synced = if case.machine.pool { &written } else { &read };
                    self.remember(case.key, |memory| memory.synced = synced.resource_version());
                    return Ok(true);
                }
                Err(error) => error,
            };
            tries += 1;
            uncertain |= !matches!(error.code, Some(400..500));
            match self.client.get(Kind::Secret, case.namespace, &case.view.name).await? {
                // Only the answer was lost.
                Some(now) if now.data["data"][VALUE] == stub => return Ok(true),
                Some(now) if now.data["data"] == read.data["data"] => current = now.metadata,
                _ if !uncertain => return Ok(false),
                _ => return Err(error.into()),
            }
            if tries == 5 && uncertain {
                return Err(error.into());
            } else if tries == 5 {
                tracing::warn!("cannot write the stub of {}: {error}", case.machine.link);
                return Ok(false);
            }
        }
    }

    async fn rotate(
        &self,
        case: &Case<'_>,
        secret: DynamicObject,
        order: Option<&Order>,
    ) -> Result<(), Note> {
        let ticket = Ticket::find(&data(&secret, VALUE).unwrap_or_default())
            .map_err(|error| Note::new("BadStub", error))?;
        // The old seal stays, for the instances that have its identity.
        if let Some(order) =
            order.filter(|o| !ticket.identities.iter().any(|id| o.identities.contains(id)))
        {
            return self.seal(case, secret, order).await;
        }
        let vault = self.admit(case.namespace, &ticket.vault.to_string())?;
        let publisher = self.publisher(&vault, case.namespace, &case.machine.cluster)?;
        match (publisher.update(&ticket, &payload(&secret)?).await, order) {
            (Ok(updated), _) => {
                if updated.written > 0 {
                    self.metrics.count(Counter::Actions, "rotate");
                    tracing::debug!("{}: {} has a new payload", case.namespace, case.machine.link);
                }
                self.remember(case.key, |memory| memory.synced = secret.resource_version());
                Ok(())
            }
            // The stub opens nothing, so a new one takes nothing from any instance.
            (Err(error), Some(order)) if error.is_gone() => {
                let note = Note::new(
                    "SealLost",
                    "the pool's seal is gone, so it gets a new stub; replace the pool, or raise its replicas",
                );
                self.say(case, Warning, &note).await;
                self.seal(case, secret, order).await
            }
            (Err(error), _) => Err(error.into()),
        }
    }

    async fn release(&self, case: &Case<'_>, secret: &DynamicObject) -> Result<(), Note> {
        let (Case { namespace, machine, .. }, kinds) = (case, Kind::of_machine(case.machine.pool));
        let mut objects = vec![(Kind::Cluster, &*machine.cluster), (kinds.0, &machine.link.name)];
        objects.extend(machine.is_on_azure().then_some((kinds.1, &*machine.infrastructure.name)));
        let mut known = self.fresh(namespace, &objects).await?;
        self.add_all(&mut known, namespace, Kind::SealPolicy).await?;
        let Step::Release(note) = step(&known, &case.view) else { return Ok(()) };

        match self.client.restore(secret, note.is_some()).await {
            Err(error) if matches!(error.code, Some(404 | 409)) => return Ok(()),
            outcome => outcome?,
        }
        self.metrics.count(Counter::Actions, "release");
        if let Some(note) = &note {
            self.say(case, if note.reason == "Exempt" { Normal } else { Warning }, note).await;
        }
        // A pool's Secret is released at each rotation, and its age says nothing of the wait.
        self.wake(case, secret.creation_timestamp().filter(|_| !machine.pool).map(|t| t.0)).await;
        Ok(())
    }

    /// CAPZ does not watch Secrets. If this fails, its own back-off ends the wait.
    async fn wake(&self, case: &Case<'_>, held_since: Option<Timestamp>) {
        let (machine, now) = (&case.machine, Timestamp::now());
        let is_long = held_since.is_some_and(|at| now.as_second() - at.as_second() > LONG_HOLD);
        if is_long && machine.is_on_azure() {
            let patch = json!({"metadata": {"annotations": {WAKE: now.to_string()}}});
            let vm = (case.namespace, machine.infrastructure.name.as_str());
            if let Err(error) = self.client.patch(Kind::of_machine(machine.pool).1, vm, patch).await
            {
                tracing::warn!("cannot wake {}: {error}", machine.infrastructure);
            }
        }
    }
}
