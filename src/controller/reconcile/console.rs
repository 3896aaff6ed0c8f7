//! Putting the cause that a machine's console shows in an Event, while the machine has no node.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, OnceLock};

use k8s_openapi::api::core::v1::ObjectReference;
use kube::runtime::events::EventType::Warning;
use tokio::time::Instant;

use super::context::Context;
use crate::controller::lock;
use crate::controller::namespace::Namespace;
use crate::controller::note::{Note, Reason};
use crate::controller::queue::Next;
use crate::controller::view::{Given, Link};
use crate::publish::{self, Fleet, MachineStatus, Selection, Verdict};
use crate::text::count;

/// Looks in one join timeout. The first is then well before a health check replaces the machine.
const LOOKS: u32 = 5;
const MAX_NAMED: usize = 3;

#[derive(Default)]
pub struct ConsoleReconciler {
    fleet: OnceLock<Result<Fleet, publish::Error>>,
    awaited: Mutex<HashMap<(String, Link), Awaited>>,
}

/// When the next look is due, and what was last said.
type Awaited = (Instant, Option<Note>);

/// Its VM or scale set, if that has a stub and lacks a node.
fn awaited(known: &Namespace, link: &Link) -> Option<(ObjectReference, Selection)> {
    let machine = known.machines.get(link).filter(|m| m.nodes < m.replicas && !m.deleting)?;
    let secret = known.bootstraps.get(&known.secret_of(machine)?.name)?;
    let id = known.vms.get(&machine.infrastructure)?.provider_id.as_ref()?;
    let is_ours = secret.given == Given::Stub && !known.is_paused(&machine.cluster);
    Some((machine.reference.clone(), Selection::of_resource(id).filter(|_| is_ours)?))
}

impl ConsoleReconciler {
    pub async fn reconcile(
        &self,
        cx: &Context,
        namespace: &str,
        link: &Link,
    ) -> Result<Next, Note> {
        let (key, pause) = ((namespace.to_owned(), link.clone()), cx.options.join_timeout / LOOKS);
        let Some((machine, vms)) = cx.cache.read(namespace, |known| awaited(known, link)) else {
            lock(&self.awaited).remove(&key);
            return Ok(Next::OnChange);
        };
        let now = Instant::now();
        let (due, said) =
            lock(&self.awaited).entry(key.clone()).or_insert((now + pause, None)).clone();
        if now < due {
            return Ok(Next::After(due - now));
        }

        let fleet = self.fleet.get_or_init(|| {
            let fleet = Fleet::new(&cx.cache.allow.network, Arc::clone(&cx.options.credential))?;
            Ok(fleet.with_deadline(cx.check_deadline()))
        });
        // Reading consoles takes a right that the controller need not have.
        let note = match async { fleet.as_ref().map_err(Clone::clone)?.status(&vms).await }.await {
            // A tenant can write any provider ID, and learns nothing of another's machines by it.
            Ok(all) => cx.cache.read(namespace, |known| describe(known, link, &all)),
            Err(error) => {
                tracing::debug!("{namespace}: cannot read the console of {link}: {error}");
                None
            }
        };
        if let Some(note) = note.as_ref().filter(|&note| Some(note) != said.as_ref()) {
            cx.client.tell(&machine, Warning, note).await;
        }
        lock(&self.awaited).insert(key, (Instant::now() + pause, note.or(said)));
        Ok(Next::After(pause))
    }
}

/// Only lines that name one of the machine's own seals count.
fn describe(known: &Namespace, link: &Link, all: &[MachineStatus]) -> Option<Note> {
    let secret = known.bootstraps.get(&known.secret_of(known.machines.get(link)?)?.name)?;
    let is_own =
        |seal: &str| secret.stub.iter().chain(&secret.previous).any(|stub| stub.seal == seal);
    let troubled = all.iter().filter(|vm| vm.verdict != Verdict::Booted && !vm.causes.is_empty());
    let troubled: Vec<_> =
        troubled.filter(|vm| vm.seal.as_ref().is_some_and(|seal| is_own(seal.as_str()))).collect();
    let named = troubled
        .iter()
        .take(MAX_NAMED)
        .map(|vm| format!("{} is {}, by {}", vm.name, vm.state, vm.cause()));
    let mut message = format!("the console says that {}", named.collect::<Vec<_>>().join("; "));
    if let more @ 1.. = troubled.len().saturating_sub(MAX_NAMED) {
        message += &format!("; and so on for {}", count(more, "more instance"));
    }
    (!troubled.is_empty()).then(|| Note::new(Reason::BootFailing, message))
}
