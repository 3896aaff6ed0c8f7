//! Reading one bootstrap Secret, and taking its next step.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use futures::FutureExt;
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use kube::api::DynamicObject;
use kube::runtime::events::EventType::{self, Warning};
use serde_json::json;

use super::cleanup::clean_up;
use super::context::Context;
use super::seal::Unpublished;
use crate::controller::api::WAKE;
use crate::controller::kind::Kind;
use crate::controller::lock;
use crate::controller::namespace::Namespace;
use crate::controller::note::{Note, Reason};
use crate::controller::plan::{Step, step};
use crate::controller::queue::Next;
use crate::controller::turns::Turns;
use crate::controller::verdict::runs_plain;
use crate::controller::view::{Bootstrap, Given, Machine};

/// After this many seconds without a `value`, CAPZ's back-off is long enough to be worth ending.
const LONG_HOLD: i64 = 5;
const PARALLEL_READS: usize = 4;
/// The bytes of the Secrets that are on their way to one vault. Each is in memory several times.
const UPLOAD_BYTES: usize = 6 << 20;

#[derive(Default)]
pub struct Memory {
    /// The last thing said in an Event.
    said: Option<Note>,
    /// The version of the Secret that was last brought into Azure.
    pub synced: Option<String>,
    pub unpublished: Option<Box<Unpublished>>,
}

pub struct SecretReconciler {
    cx: Arc<Context>,
    /// By namespace, and by whether the machine has its node: a new leader reads every Secret,
    /// and a new machine must not wait for that.
    reads: Turns<(String, bool)>,
    uploads: Turns<String>,
    memories: Mutex<HashMap<(String, String), Memory>>,
}

/// One Secret and its machine, as the step was planned.
pub struct Case<'a> {
    reconciler: &'a SecretReconciler,
    pub cx: &'a Arc<Context>,
    pub namespace: &'a str,
    pub secret: Bootstrap,
    pub machine: Machine,
    pub runs_plain: bool,
}

/// Whether it has to be read, and if so whether that can wait. The Secrets of a cluster without a
/// policy are never read, unless one of them may still be held.
fn is_stale(known: &Namespace, name: &str) -> Option<bool> {
    let meta = known.secrets.get(name)?;
    let machine = known.machine_of(meta)?;
    let is_selected = |user| known.policies.values().any(|policy| policy.selects(known, user));
    let matters = meta.writer.is_some()
        || known.guards(&machine.cluster)
        || known.users_of(meta).any(is_selected);
    let is_read = known.bootstraps.get(name).is_some_and(|read| {
        read.meta.version == meta.version || read.written_over.as_ref() == Some(&meta.version)
    });
    (matters && !is_read).then_some(!machine.pool && machine.nodes > 0)
}

impl SecretReconciler {
    pub fn new(cx: &Arc<Context>) -> Self {
        Self {
            cx: Arc::clone(cx),
            reads: Turns::new(PARALLEL_READS),
            uploads: Turns::new(UPLOAD_BYTES),
            memories: Mutex::default(),
        }
    }

    pub async fn reconcile(&self, namespace: &str, name: &String) -> Result<Next, Note> {
        let cx = &self.cx;
        let mut object = None;
        if let Some(can_wait) = cx.cache.read(namespace, |known| is_stale(known, name)) {
            let _turn = self.reads.take((namespace.into(), can_wait), 1).await;
            object = self.read(namespace, name).boxed().await?;
        }
        let planned = cx.cache.read(namespace, |known| {
            let secret = known.bootstraps.get(name)?.clone();
            let machine = known.machine_of(&secret.meta)?.clone();
            let (step, runs_plain) =
                (step(known, &secret), runs_plain(known, &machine, secret.given));
            Some(Box::new((
                step,
                Case { reconciler: self, cx, namespace, secret, machine, runs_plain },
            )))
        });
        let advanced = match planned.as_deref() {
            Some((step, case)) => case.advance(step, object).boxed().await,
            None => Ok(Next::OnChange),
        };
        let cleaned = clean_up(cx, namespace, name).await;
        let outcome = advanced.and_then(|next| cleaned.map(|()| next));
        match (&outcome, planned.as_deref()) {
            (Err(note), Some((_, case))) => case.say(Warning, note).boxed().await,
            (_, None) => drop(lock(&self.memories).remove(&(namespace.into(), name.clone()))),
            _ => {}
        }
        outcome
    }

    async fn read(&self, namespace: &str, name: &str) -> Result<Option<Box<DynamicObject>>, Note> {
        let object = self.cx.client.get(Kind::Secret, namespace, name).await?;
        let Some((mut secret, payload)) = object.as_ref().and_then(Bootstrap::read) else {
            return Ok(None);
        };
        if let Some(payload) = payload {
            secret.contents = Some(self.cx.inspector.contents(namespace, payload).await?);
        }
        self.cx.cache.update(namespace, |known| known.set_bootstrap(secret));
        Ok(object.map(Box::new))
    }
}

impl Case<'_> {
    /// `read` is the Secret, if it was read just now.
    async fn advance(&self, step: &Step, read: Option<Box<DynamicObject>>) -> Result<Next, Note> {
        let taken = self.take_step(step, read).await;
        // An earlier stub's trouble ends when the scale set no longer needs it.
        let next = match step {
            Step::Rotate(_) => self.await_scale_set().boxed().await,
            _ => Ok(Next::OnChange),
        };
        taken.and(next)
    }

    async fn take_step(&self, step: &Step, read: Option<Box<DynamicObject>>) -> Result<(), Note> {
        let version = Some(self.secret.meta.version.clone());
        let vault = match step {
            Step::Rest => {
                if self.secret.given == Given::Plain {
                    self.mark_plain().boxed().await?;
                }
                return self.discard_unpublished().boxed().await;
            }
            Step::Hold(note) if note.reason == Reason::Paused => return Ok(()),
            Step::Hold(note) => {
                self.say(Warning, note).boxed().await;
                return Ok(());
            }
            Step::Release(_) => String::new(),
            Step::Replace(request) => request.vault.to_string(),
            // This leader has sealed or rotated that version already.
            _ if self.remember(|memory| memory.synced == version) => return Ok(()),
            Step::Seal(request) | Step::Rotate(Some(request)) => request.vault.to_string(),
            Step::Rotate(None) => self.namespace.into(),
        };
        // A Secret that has to wait is read again, so that a queue of them costs no memory.
        let turn = || self.reconciler.uploads.take(vault.clone(), self.secret.size);
        let (_turn, object) = match (turn().now_or_never(), read) {
            (Some(turn), Some(read)) => (turn, Some(*read)),
            (taken, read) => {
                drop((taken, read));
                let (turn, name) = (turn().await, &self.secret.meta.name);
                (turn, self.cx.client.get(Kind::Secret, self.namespace, name).boxed().await?)
            }
        };
        // If it has changed since it was judged, the watch is about to say so.
        let Some(object) = object.filter(|object| object.resource_version() == version) else {
            return Ok(());
        };
        match step {
            Step::Seal(request) => match self.seal(&object, request).boxed().await {
                Err(note) if self.runs_plain => {
                    self.release(&object, Some(&note)).boxed().await.and(Err(note))
                }
                outcome => outcome,
            },
            Step::Replace(request) => self.seal(&object, request).boxed().await,
            Step::Rotate(request) => self.rotate(&object, request.as_deref()).boxed().await,
            _ => self.release(&object, None).boxed().await,
        }
    }

    pub fn remember<T>(&self, change: impl FnOnce(&mut Memory) -> T) -> T {
        let key = (self.namespace.to_owned(), self.secret.meta.name.clone());
        change(lock(&self.reconciler.memories).entry(key).or_default())
    }

    /// An Event on the machine, unless it would repeat the last.
    pub async fn say(&self, type_: EventType, note: &Note) {
        if self.remember(|memory| memory.said.replace(note.clone())).as_ref() != Some(note) {
            self.cx.client.tell(&self.machine.reference, type_, note).await;
        }
    }

    /// CAPZ does not watch Secrets. If this fails, its own back-off ends the wait.
    pub async fn wake(&self, secret: &DynamicObject) {
        let (machine, now) = (&self.machine, Timestamp::now());
        let age = secret.creation_timestamp().map_or(0, |at| now.as_second() - at.0.as_second());
        if age > LONG_HOLD && machine.is_on_azure() {
            let patch = json!({"metadata": {"annotations": {WAKE: now.to_string()}}});
            let vm = (self.namespace, machine.infrastructure.name.as_str());
            if let Err(error) =
                self.cx.client.patch(Kind::of_machine(machine.pool).1, vm, patch).await
            {
                tracing::warn!("cannot wake {}: {error}", machine.infrastructure);
            }
        }
    }
}
