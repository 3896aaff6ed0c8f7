//! Watches the API server, and keeps a view of each namespace. Every replica does.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::future::join_all;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use k8s_openapi::api::core::v1::Secret;
use kube::api::{ApiResource, DynamicObject, PartialObjectMeta, TypeMeta};
use kube::runtime::watcher::{self, DefaultBackoff, Event, watcher};
use kube::{Api, ResourceExt};
use tokio::sync::watch;
use tokio::time::Instant;

use super::allow::AllowList;
use super::api::CLUSTER_NAME;
use super::client::{Client, Error};
use super::job::Job;
use super::kind::Kind;
use super::lock;
use super::namespace::Namespace;

/// Small, since an object's annotations alone can have 256 KiB.
const PAGE: u32 = 50;
/// A listing can succeed and its watch still fail, so a mended watch must last this long.
const PROBATION: Duration = Duration::from_secs(2);
/// Between looks for a kind that is not installed.
const DISCOVERY_PAUSE: Duration = Duration::from_secs(10);

type Listener = Box<dyn Fn(&str, Job) + Send>;

pub struct Cache {
    pub allow: Arc<AllowList>,
    namespaces: Mutex<BTreeMap<String, Namespace>>,
    listed: watch::Sender<BTreeSet<Kind>>,
    /// The watches that have failed, and when each was last mended.
    broken: Mutex<BTreeMap<Kind, Option<Instant>>>,
    listener: Mutex<Option<Listener>>,
}

impl Cache {
    pub fn new(allow: AllowList) -> Self {
        Self {
            allow: Arc::new(allow),
            namespaces: Mutex::default(),
            listed: watch::Sender::default(),
            broken: Mutex::default(),
            listener: Mutex::default(),
        }
    }

    pub fn read<T>(&self, namespace: &str, read: impl FnOnce(&Namespace) -> T) -> T {
        read(lock(&self.namespaces).get(namespace).unwrap_or(&Namespace::new(&self.allow)))
    }

    pub fn each(&self, mut read: impl FnMut(&str, &Namespace)) {
        lock(&self.namespaces).iter().for_each(|(name, known)| read(name, known));
    }

    /// Changes a namespace, and announces the work that `change` returns.
    pub fn update(&self, namespace: &str, change: impl FnOnce(&mut Namespace) -> Vec<Job>) {
        let mut all = lock(&self.namespaces);
        let known = all.entry(namespace.into()).or_insert_with(|| Namespace::new(&self.allow));
        let jobs = change(known);
        if known.is_empty() {
            all.remove(namespace);
        }
        if let Some(listener) = &*lock(&self.listener) {
            jobs.into_iter().for_each(|job| listener(namespace, job));
        }
    }

    /// Tells `listener` of all the work there is, and then of each piece that a change calls for.
    pub fn listen(&self, listener: Listener) {
        let all = lock(&self.namespaces);
        for (namespace, known) in &*all {
            known.all_jobs().into_iter().for_each(|job| listener(namespace, job));
        }
        *lock(&self.listener) = Some(listener);
    }

    /// Until this is true, a policy may exist that the cache does not have.
    pub fn is_complete(&self) -> bool {
        self.listed.borrow().len() == Kind::WATCHED.len()
    }

    pub async fn complete(&self) {
        let _ = self.listed.subscribe().wait_for(|kinds| kinds.len() == Kind::WATCHED.len()).await;
    }

    /// A kind whose changes the cache is missing.
    pub fn broken_watch(&self) -> Option<Kind> {
        let mut broken = lock(&self.broken);
        broken.retain(|_, mended| mended.is_none_or(|at| at.elapsed() < PROBATION));
        broken.keys().next().copied()
    }

    fn set(&self, kind: Kind, (namespace, name): &(String, String), new: Option<&DynamicObject>) {
        self.update(namespace, |known| known.set((kind, name), new));
    }

    /// Ends a listing: what it did not show is gone.
    fn keep_only(&self, kind: Kind, seen: &BTreeSet<(String, String)>) {
        let mut cached = Vec::new();
        self.each(|namespace, known| {
            cached.extend(known.names(kind).into_iter().map(|name| (namespace.to_owned(), name)));
        });
        cached.iter().filter(|id| !seen.contains(id)).for_each(|id| self.set(kind, id, None));
        if let Some(mended) = lock(&self.broken).get_mut(&kind) {
            mended.get_or_insert_with(Instant::now);
        }
        self.listed.send_modify(|kinds| kinds.extend([kind]));
    }

    pub async fn fill(&self, client: &Client) -> Infallible {
        join_all(Kind::WATCHED.map(|kind| self.follow(client, kind))).await.remove(0)
    }

    /// A watch that resumes says nothing until the next change, so each failure ends in a listing.
    async fn follow(&self, client: &Client, kind: Kind) -> Infallible {
        let (mut last, mut backoff) = (String::new(), DefaultBackoff::default());
        loop {
            let (error, is_installed) = match client.resource(kind).await {
                Ok(resource) => (self.watch(client, kind, &resource).await, true),
                Err(error) => (error.clone(), error.code != Some(404)),
            };
            if !is_installed {
                // MachinePools are optional, and Cluster API may be installed later.
                self.keep_only(kind, &BTreeSet::new());
            } else if error.code != Some(410) {
                lock(&self.broken).insert(kind, None);
            }
            if error.message != last && error.code != Some(410) {
                tracing::warn!("cannot watch {kind:?} objects: {error}");
            }
            last = error.message;
            client.forget(kind);
            let pause = backoff.next().filter(|_| is_installed);
            tokio::time::sleep(pause.unwrap_or(DISCOVERY_PAUSE)).await;
        }
    }

    async fn watch(&self, client: &Client, kind: Kind, resource: &ApiResource) -> Error {
        let mut events = events(client, kind, resource);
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

/// Of Secrets it takes only the metadata, so that other people's cost no memory.
fn events(
    client: &Client,
    kind: Kind,
    resource: &ApiResource,
) -> BoxStream<'static, watcher::Result<Event<DynamicObject>>> {
    let (client, config) = (client.raw.clone(), watcher::Config::default().page_size(PAGE));
    if kind != Kind::Secret {
        return watcher(Api::all_with(client, resource), config).boxed();
    }
    let bare = |secret: PartialObjectMeta<Secret>| DynamicObject {
        types: None,
        metadata: secret.metadata,
        data: serde_json::Value::Null,
    };
    let events = watcher(Api::all(client), config.labels(CLUSTER_NAME));
    let events = events.map_ok(move |event| match event {
        Event::Init => Event::Init,
        Event::InitApply(secret) => Event::InitApply(bare(secret)),
        Event::InitDone => Event::InitDone,
        Event::Apply(secret) => Event::Apply(bare(secret)),
        Event::Delete(secret) => Event::Delete(bare(secret)),
    });
    events.boxed()
}
