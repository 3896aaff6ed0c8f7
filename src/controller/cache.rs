//! Watches the API server, and keeps a view of each namespace. Every replica does.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::sync::Mutex;
use std::time::Duration;

use futures::TryStreamExt;
use futures::future::join_all;
use kube::api::{ApiResource, DynamicObject, TypeMeta};
use kube::runtime::watcher::{self, Event};
use kube::{Api, ResourceExt};
use tokio::sync::{mpsc, watch};

use super::api::{CLUSTER_NAME, REFUSED};
use super::client::{Client, Error};
use super::lock;
use super::namespace::{Job, Kind, Namespace};
use super::terms::Bounds;

/// A namespace, and work in it.
pub type Key = (String, Job);

pub struct Cache {
    pub bounds: Bounds,
    namespaces: Mutex<BTreeMap<String, Namespace>>,
    listed: watch::Sender<BTreeSet<Kind>>,
    listener: Mutex<Option<mpsc::UnboundedSender<Key>>>,
}

impl Cache {
    pub fn new(bounds: Bounds) -> Self {
        let listed = watch::Sender::default();
        Self { bounds, namespaces: Mutex::default(), listed, listener: Mutex::default() }
    }

    pub fn read<T>(&self, namespace: &str, read: impl FnOnce(&Namespace) -> T) -> T {
        read(lock(&self.namespaces).get(namespace).unwrap_or(&Namespace::default()))
    }

    pub fn each(&self, mut read: impl FnMut(&str, &Namespace)) {
        lock(&self.namespaces).iter().for_each(|(name, known)| read(name, known));
    }

    /// Until this is true, a policy may exist that the cache does not have.
    pub fn is_complete(&self) -> bool {
        self.listed.borrow().len() == Kind::ALL.len()
    }

    pub async fn complete(&self) {
        let _ = self.listed.subscribe().wait_for(|kinds| kinds.len() == Kind::ALL.len()).await;
    }

    /// All the work there is, and then each piece that a change calls for.
    pub fn jobs(&self) -> mpsc::UnboundedReceiver<Key> {
        let (sender, receiver) = mpsc::unbounded_channel();
        *lock(&self.listener) = Some(sender);
        self.each(|namespace, known| self.announce(namespace, known.all_jobs()));
        receiver
    }

    pub fn announce(&self, namespace: &str, jobs: impl IntoIterator<Item = Job>) {
        if let Some(listener) = &*lock(&self.listener) {
            // Nobody listens on a replica that has stopped leading.
            jobs.into_iter().for_each(|job| drop(listener.send((namespace.into(), job))));
        }
    }

    fn set(&self, kind: Kind, (namespace, name): &(String, String), new: Option<&DynamicObject>) {
        let mut all = lock(&self.namespaces);
        let known = all.entry(namespace.clone()).or_default();
        let jobs = known.set(&self.bounds, (kind, name), new);
        if known.is_empty() {
            all.remove(namespace);
        }
        self.announce(namespace, jobs);
    }

    /// Ends a listing: what it did not show is gone.
    fn keep_only(&self, kind: Kind, seen: &BTreeSet<(String, String)>) {
        let mut cached = Vec::new();
        self.each(|namespace, known| {
            cached.extend(known.names(kind).into_iter().map(|name| (namespace.to_owned(), name)));
        });
        cached.iter().filter(|id| !seen.contains(id)).for_each(|id| self.set(kind, id, None));
        self.listed.send_modify(|kinds| kinds.extend([kind]));
    }

    pub async fn fill(&self, client: &Client) -> Infallible {
        join_all(Kind::ALL.map(|kind| self.follow(client, kind))).await.remove(0)
    }

    async fn follow(&self, client: &Client, kind: Kind) -> Infallible {
        let mut last = String::new();
        loop {
            let (error, pause) = match client.resource(kind).await {
                Ok(resource) => (self.watch(client, kind, &resource).await, 2),
                // MachinePools are optional, and Cluster API may be installed later.
                Err(error) if error.code == Some(404) => {
                    self.keep_only(kind, &BTreeSet::new());
                    (error, 10)
                }
                Err(error) => (error, 2),
            };
            if error.message != last && error.code != Some(410) {
                tracing::warn!("cannot watch {kind:?} objects: {error}");
            }
            last = error.message;
            client.forget(kind);
            tokio::time::sleep(Duration::from_secs(pause)).await;
        }
    }

    async fn watch(&self, client: &Client, kind: Kind, resource: &ApiResource) -> Error {
        let config = match kind {
            Kind::Secret => watcher::Config::default().labels(CLUSTER_NAME),
            Kind::Event => watcher::Config::default().fields(&format!("reason={REFUSED}")),
            _ => watcher::Config::default(),
        };
        let api = Api::<DynamicObject>::all_with(client.raw.clone(), resource);
        let mut events = std::pin::pin!(watcher::watcher(api, config));
        let id =
            |object: &DynamicObject| (object.namespace().unwrap_or_default(), object.name_any());
        let mut seen = BTreeSet::new();
        loop {
            match events.try_next().await {
                Ok(Some(Event::Init)) => seen.clear(),
                Ok(Some(Event::InitApply(mut object))) => {
                    // The items of a built-in kind's list do not say what they are.
                    let (api_version, name) = (resource.api_version.clone(), resource.kind.clone());
                    object.types = Some(TypeMeta { api_version, kind: name });
                    self.set(kind, &id(&object), Some(&object));
                    seen.insert(id(&object));
                    tokio::task::yield_now().await;
                }
                Ok(Some(Event::InitDone)) => self.keep_only(kind, &std::mem::take(&mut seen)),
                Ok(Some(Event::Apply(object))) => self.set(kind, &id(&object), Some(&object)),
                Ok(Some(Event::Delete(object))) => self.set(kind, &id(&object), None),
                Err(
                    watcher::Error::InitialListFailed(error)
                    | watcher::Error::WatchStartFailed(error)
                    | watcher::Error::WatchFailed(error),
                ) => return error.into(),
                Err(watcher::Error::WatchError(status)) => return kube::Error::Api(status).into(),
                Ok(None) | Err(_) => return Error::new("the watch ended"),
            }
        }
    }
}
