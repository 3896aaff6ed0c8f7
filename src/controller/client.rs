//! Calls to the API server: bounded in number and time, with errors that quote no object.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::sync::Mutex;
use std::time::Duration;

use k8s_openapi::api::core::v1::{ObjectReference, Secret};
use kube::api::{
    ApiResource, DynamicObject, ListParams, ObjectMeta, Patch, PatchParams, PostParams,
};
use kube::core::NamespaceResourceScope;
use kube::runtime::events::{self, EventType, Recorder, Reporter};
use kube::{Api, Resource, ResourceExt};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tokio::sync::Semaphore;

use super::api::{
    FINALIZER, PAYLOAD, PREVIOUS, Seal, SealAuthority, SealBinding, SealPolicy, SealVault, VALUE,
    WRITER,
};
use super::kind::Kind;
use super::kubeadm::lacks_ca_keys;
use super::lock;
use super::note::{Note, Reason};
use super::view::{Given, data};
use crate::{Exit, Explain};

const PARALLEL: usize = 16;
const TIMEOUT: Duration = Duration::from_secs(30);
/// The API server refuses an Event with a longer note.
const MAX_NOTE: usize = 1024;

/// A failed call to Kubernetes, or a failure to start serving it.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    /// The HTTP status, if the API server answered.
    pub(super) code: Option<u16>,
    pub(super) message: String,
}

impl Error {
    pub(super) fn new(message: impl std::fmt::Display) -> Self {
        Self { code: None, message: message.to_string() }
    }
}

impl From<kube::Error> for Error {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) => Self { code: Some(status.code), message: status.message },
            // The parser's own words may quote a Secret.
            kube::Error::SerdeError(_) => Self::new("the API server's answer cannot be parsed"),
            other => Self::new(format_args!("cannot use the API server: {other}")),
        }
    }
}

impl From<Error> for Note {
    fn from(error: Error) -> Self {
        Self::new(Reason::KubernetesError, error)
    }
}

impl Explain for Error {
    fn exit(&self) -> Exit {
        Exit::Setup
    }

    fn hint(&self) -> Option<String> {
        Some("docs/cluster-api.md says what the controller needs".into())
    }
}

/// Takes a 404 for success.
pub fn found<T>(outcome: Result<T, Error>) -> Result<Option<T>, Error> {
    match outcome {
        Err(error) if error.code == Some(404) => Ok(None),
        outcome => outcome.map(Some),
    }
}

pub struct Client {
    pub raw: kube::Client,
    turns: Semaphore,
    recorder: Recorder,
    resources: Mutex<BTreeMap<Kind, ApiResource>>,
}

impl Client {
    /// Uses the kubeconfig, or else the pod's service account.
    pub async fn connect(instance: &str) -> Result<Self, Error> {
        // It fails only if the program has chosen a provider already.
        let _ = (*crate::net::tls::crypto()).clone().install_default();
        let raw = kube::Client::try_default().await?;
        let reporter = Reporter {
            controller: "capi.bootseal/controller".into(),
            instance: Some(instance.into()),
        };
        Ok(Self {
            recorder: Recorder::new(raw.clone(), reporter),
            raw,
            turns: Semaphore::new(PARALLEL),
            resources: Mutex::default(),
        })
    }

    pub async fn call<T>(&self, call: impl Future<Output = kube::Result<T>>) -> Result<T, Error> {
        let _turn = self.turns.acquire().await;
        let late = |_| Error::new("the API server did not answer in time");
        Ok(tokio::time::timeout(TIMEOUT, call).await.map_err(late)??)
    }

    /// Finds the version in which a kind is served. A 404 means that it is not installed.
    pub async fn resource(&self, kind: Kind) -> Result<ApiResource, Error> {
        let group = match kind {
            Kind::Secret => return Ok(ApiResource::erase::<Secret>(&())),
            Kind::SealBinding => return Ok(ApiResource::erase::<SealBinding>(&())),
            Kind::SealPolicy => return Ok(ApiResource::erase::<SealPolicy>(&())),
            Kind::Seal => return Ok(ApiResource::erase::<Seal>(&())),
            Kind::SealVault => return Ok(ApiResource::erase::<SealVault>(&())),
            Kind::SealAuthority => return Ok(ApiResource::erase::<SealAuthority>(&())),
            Kind::KubeadmConfig => "bootstrap.cluster.x-k8s.io",
            Kind::KubeadmControlPlane => "controlplane.cluster.x-k8s.io",
            Kind::Cluster | Kind::Machine | Kind::MachinePool => "cluster.x-k8s.io",
            Kind::AzureMachine | Kind::AzureMachinePool => "infrastructure.cluster.x-k8s.io",
        };
        if let Some(resource) = lock(&self.resources).get(&kind) {
            return Ok(resource.clone());
        }
        // The views are written for these. Other providers share the group, so its preferred
        // version need not have the kind.
        for version in ["v1beta2", "v1beta1"] {
            let api_version = format!("{group}/{version}");
            let served = found(self.call(self.raw.list_api_group_resources(&api_version)).await)?;
            let mut served = served.into_iter().flat_map(|list| list.resources);
            if let Some(entry) = served.find(|r| r.kind == kind.name() && !r.name.contains('/')) {
                let (group, version) = (group.into(), version.into());
                let resource = ApiResource {
                    group,
                    version,
                    api_version,
                    kind: entry.kind,
                    plural: entry.name,
                };
                lock(&self.resources).insert(kind, resource.clone());
                return Ok(resource);
            }
        }
        Err(Error { code: Some(404), message: format!("{kind:?} is not installed") })
    }

    /// For when an upgrade may have retired the version in use.
    pub fn forget(&self, kind: Kind) {
        lock(&self.resources).remove(&kind);
    }

    pub async fn api(&self, kind: Kind, namespace: &str) -> Result<Api<DynamicObject>, Error> {
        Ok(Api::namespaced_with(self.raw.clone(), namespace, &self.resource(kind).await?))
    }

    pub async fn get(
        &self,
        kind: Kind,
        namespace: &str,
        name: &str,
    ) -> Result<Option<DynamicObject>, Error> {
        let Some(api) = found(self.api(kind, namespace).await)? else { return Ok(None) };
        self.call(api.get_opt(name)).await
    }

    /// Lists one namespace, or all.
    pub async fn list(
        &self,
        kind: Kind,
        namespace: Option<&str>,
        mut params: ListParams,
    ) -> Result<Vec<DynamicObject>, Error> {
        let Some(resource) = found(self.resource(kind).await)? else { return Ok(Vec::new()) };
        let api = match namespace {
            Some(namespace) => Api::namespaced_with(self.raw.clone(), namespace, &resource),
            None => Api::all_with(self.raw.clone(), &resource),
        };
        let mut all = Vec::new();
        params.limit = Some(500);
        loop {
            let page = self.call(api.list(&params)).await?;
            all.extend(page.items);
            params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
            if params.continue_token.is_none() {
                return Ok(all);
            }
        }
    }

    pub async fn patch(
        &self,
        kind: Kind,
        (namespace, name): (&str, &str),
        patch: Value,
    ) -> Result<DynamicObject, Error> {
        let params = PatchParams { field_manager: Some("bootseal".into()), ..Default::default() };
        self.call(self.api(kind, namespace).await?.patch(name, &params, &Patch::Merge(patch))).await
    }

    /// Makes a record, unless one of its name is there.
    pub async fn create_if_absent<K>(&self, record: &K) -> Result<(), Error>
    where
        K: Resource<DynamicType = (), Scope = NamespaceResourceScope>,
        K: Clone + Debug + Serialize + DeserializeOwned,
    {
        let api = Api::<K>::namespaced(self.raw.clone(), &record.namespace().unwrap_or_default());
        match self.call(api.create(&PostParams::default(), record)).await {
            Err(error) if error.code != Some(409) => Err(error),
            _ => Ok(()),
        }
    }

    /// Changes an object only if it is still as it was read; otherwise the answer is 409.
    pub async fn amend(
        &self,
        kind: Kind,
        read: &ObjectMeta,
        mut patch: Value,
    ) -> Result<DynamicObject, Error> {
        patch["metadata"]["resourceVersion"] = json!(read.resource_version);
        let [namespace, name] = [&read.namespace, &read.name].map(|s| s.as_deref().unwrap_or(""));
        self.patch(kind, (namespace, name), patch).await
    }

    /// Puts a Secret's payload back in `value`. The writer is kept to explain an exemption.
    pub async fn restore(&self, secret: &DynamicObject, keep_writer: bool) -> Result<(), Error> {
        let writer = secret.annotations().get(WRITER).filter(|_| keep_writer);
        // Plaintext in `value` was written without a hold, and so after the payload that was held.
        let is_plain = Given::by(secret) == Given::Plain;
        let key = if is_plain { VALUE } else { PAYLOAD };
        if data(secret, key).is_some_and(|payload| lacks_ca_keys(&payload)) {
            let name = secret.name_any();
            return Err(Error::new(format_args!(
                "Secret {name} is for an external CA, and is never released"
            )));
        }
        let newest = &secret.data["data"][key];
        let patch = json!({
            "metadata": {"annotations": {WRITER: writer}},
            "data": {VALUE: newest, PAYLOAD: null, PREVIOUS: null},
        });
        self.amend(Kind::Secret, &secret.metadata, patch).await.map(drop)
    }

    /// Takes our finalizer off a record, and says whether it was there.
    pub async fn remove_finalizer(&self, kind: Kind, record: &ObjectMeta) -> Result<bool, Error> {
        let (ours, others): (Vec<_>, Vec<_>) =
            record.finalizers.iter().flatten().partition(|name| *name == FINALIZER);
        if !ours.is_empty() {
            found(self.amend(kind, record, json!({"metadata": {"finalizers": others}})).await)?;
        }
        Ok(!ours.is_empty())
    }

    /// Logs a note, and records it as an Event. A lost Event stops nothing.
    pub async fn tell(&self, about: &ObjectReference, type_: EventType, note: &Note) {
        let [kind, namespace, name] =
            [&about.kind, &about.namespace, &about.name].map(|s| s.as_deref().unwrap_or(""));
        match type_ {
            EventType::Normal => tracing::info!("{kind} {namespace}/{name}: {note}"),
            EventType::Warning => tracing::warn!("{kind} {namespace}/{name}: {note}"),
        }
        let event = events::Event {
            type_,
            reason: note.reason.to_string(),
            note: Some(note.message[..note.message.floor_char_boundary(MAX_NOTE)].into()),
            // Events that differ only in their note would be counted as the first one again.
            action: format!("Protect-{}", hex::encode(&Sha256::digest(&note.message)[..4])),
            secondary: None,
        };
        if let Err(error) = self.call(self.recorder.publish(&event, about)).await {
            tracing::debug!("an Event was lost: {error}");
        }
    }
}
