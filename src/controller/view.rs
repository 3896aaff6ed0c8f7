//! The little that the controller needs of other people's objects, in either API version.
//!
//! A view holds no payload and no key, and compares equal until something that matters changes.

use std::collections::BTreeMap;
use std::sync::Mutex;

use base64::prelude::*;
use k8s_openapi::api::core::v1::ObjectReference;
use kube::ResourceExt;
use kube::api::{DynamicObject, ObjectMeta};
use serde_json::Value;
use sha2::{Digest, Sha256};
use zeroize::Zeroizing;

use super::api::{CLUSTER_NAME, OPT_OUT, PAYLOAD, VALUE, WRITER};
use super::lock;
use crate::Stub;
use crate::payload::{Format, inspect};
use crate::ticket::Identity;

const BOOTSTRAP_GROUP: &str = "bootstrap.cluster.x-k8s.io/";
const PAUSED: &str = "cluster.x-k8s.io/paused";
const DELETE_FOR_MOVE: &str = "clusterctl.cluster.x-k8s.io/delete-for-move";

/// An object in the same namespace.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Link {
    pub kind: String,
    pub name: String,
}

impl Link {
    pub fn new(kind: &str, name: &str) -> Self {
        Self { kind: kind.into(), name: name.into() }
    }

    pub fn machine(pool: bool, name: &str) -> Self {
        Self::new(if pool { "MachinePool" } else { "Machine" }, name)
    }

    fn read(reference: &Value) -> Option<Self> {
        Some(Self::new(reference["kind"].as_str()?, reference["name"].as_str()?))
    }
}

impl std::fmt::Display for Link {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}/{}", self.kind, self.name)
    }
}

fn text(value: &Value) -> Option<String> {
    value.as_str().filter(|text| !text.is_empty()).map(String::from)
}

fn has(meta: &ObjectMeta, annotation: &str) -> bool {
    meta.annotations.as_ref().is_some_and(|all| all.contains_key(annotation))
}

/// Whether `clusterctl move` is deleting this copy, while another lives on.
pub fn is_moving(meta: &ObjectMeta) -> bool {
    has(meta, DELETE_FOR_MOVE)
}

fn reference(object: &DynamicObject) -> ObjectReference {
    ObjectReference {
        api_version: object.types.as_ref().map(|types| types.api_version.clone()),
        kind: object.types.as_ref().map(|types| types.kind.clone()),
        namespace: object.namespace(),
        name: object.metadata.name.clone(),
        uid: object.uid(),
        ..Default::default()
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Cluster {
    pub reference: ObjectReference,
    /// Paused, or being moved.
    pub paused: bool,
    pub deleting: bool,
}

impl Cluster {
    pub fn read(object: &DynamicObject) -> Option<Self> {
        let meta = &object.metadata;
        Some(Self {
            reference: reference(object),
            paused: object.data["spec"]["paused"] == true || has(meta, PAUSED) || is_moving(meta),
            deleting: meta.deletion_timestamp.is_some(),
        })
    }
}

/// A Machine or a MachinePool.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Machine {
    pub reference: ObjectReference,
    pub link: Link,
    pub pool: bool,
    pub cluster: String,
    pub labels: BTreeMap<String, String>,
    pub config: Option<Link>,
    pub secret_name: Option<String>,
    pub infrastructure: Link,
    pub opts_out: bool,
    /// Paused, or being moved.
    pub paused: bool,
    pub deleting: bool,
    pub has_provider_id: bool,
    /// Never true of a pool, which can build another VM at any time.
    pub has_node: bool,
}

impl Machine {
    pub fn read(object: &DynamicObject) -> Option<Self> {
        let (meta, outer) = (&object.metadata, &object.data["spec"]);
        let pool = object.types.as_ref()?.kind == "MachinePool";
        let template = &outer["template"];
        let spec = if pool { &template["spec"] } else { outer };
        let mut labels: BTreeMap<_, _> =
            serde_json::from_value(template["metadata"]["labels"].clone()).unwrap_or_default();
        labels.extend(object.labels().clone());
        let has_node = !pool && text(&object.data["status"]["nodeRef"]["name"]).is_some();
        Some(Self {
            reference: reference(object),
            link: Link::machine(pool, &object.name_any()),
            pool,
            cluster: text(&outer["clusterName"])?,
            labels,
            config: Link::read(&spec["bootstrap"]["configRef"]),
            secret_name: text(&spec["bootstrap"]["dataSecretName"]),
            infrastructure: Link::read(&spec["infrastructureRef"]).unwrap_or_default(),
            opts_out: object.annotations().get(OPT_OUT).is_some_and(|value| value == "true")
                || template["metadata"]["annotations"][OPT_OUT] == "true",
            paused: has(meta, PAUSED) || is_moving(meta),
            deleting: meta.deletion_timestamp.is_some(),
            has_provider_id: text(&outer["providerID"]).is_some(),
            has_node,
        })
    }

    pub fn is_on_azure(&self) -> bool {
        self.infrastructure.kind == if self.pool { "AzureMachinePool" } else { "AzureMachine" }
    }

    /// Whether nothing will boot from its bootstrap data any more.
    pub fn is_done(&self) -> bool {
        self.has_node || self.deleting
    }
}

/// An AzureMachine or an AzureMachinePool.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Vm {
    pub operating_system: Option<String>,
    pub identities: Vec<Identity>,
    /// CAPZ never builds a VM for an AzureMachine that has one.
    pub has_provider_id: bool,
}

impl Vm {
    pub fn read(object: &DynamicObject) -> Option<Self> {
        let spec = &object.data["spec"];
        // CAPZ ignores the list under any other kind of identity.
        let listed = spec["userAssignedIdentities"].as_array().into_iter().flatten();
        let attached = listed.filter(|_| spec["identity"] == "UserAssigned");
        Some(Self {
            has_provider_id: text(&spec["providerID"]).is_some(),
            operating_system: text(&spec["osDisk"]["osType"])
                .or(text(&spec["template"]["osDisk"]["osType"])),
            identities: attached.filter_map(|id| id["providerID"].as_str()?.parse().ok()).collect(),
        })
    }
}

/// What a Secret gives the infrastructure provider.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Given {
    #[default]
    Nothing,
    Stub,
    Plain,
}

/// What the rules ask about a payload.
#[derive(Clone, Debug, PartialEq)]
pub struct Contents {
    pub format: Format,
    pub problem: Option<String>,
    pub ca_keys: usize,
}

impl Contents {
    /// A payload comes by in admission and in each later version of its Secret, and inspecting
    /// it costs more than sealing it. So recent answers are kept, in memory only.
    fn of(payload: &[u8]) -> Self {
        const KEPT: usize = 4096;
        static RECENT: Mutex<BTreeMap<[u8; 32], Contents>> = Mutex::new(BTreeMap::new());
        let mut recent = lock(&RECENT);
        if recent.len() >= KEPT {
            recent.clear();
        }
        let contents = recent.entry(Sha256::digest(payload).into()).or_insert_with(|| {
            let found = inspect(payload);
            let problem = found.problem.as_ref().map(ToString::to_string);
            Self { format: found.format, problem, ca_keys: found.ca_keys() }
        });
        contents.clone()
    }
}

/// A bootstrap provider's Secret.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Bootstrap {
    pub name: String,
    pub version: String,
    pub cluster: Option<String>,
    pub config: Link,
    pub writer: Option<String>,
    pub given: Given,
    /// Whether there is a payload under our own key.
    pub holds: bool,
    /// `None` for a stub that came without its payload.
    pub contents: Option<Contents>,
    pub moving: bool,
}

/// One key of a Secret.
pub fn data(secret: &DynamicObject, key: &str) -> Option<Zeroizing<Vec<u8>>> {
    BASE64_STANDARD.decode(secret.data["data"][key].as_str()?).ok().map(Zeroizing::new)
}

impl Bootstrap {
    /// The owner decides: a kubeconfig Secret has a `value` too, and not every provider sets a
    /// `type` or a `format`.
    pub fn read(secret: &DynamicObject) -> Option<Self> {
        let mut owners = secret.owner_references().iter();
        let owner = owners.find(|owner| owner.api_version.starts_with(BOOTSTRAP_GROUP))?;
        let (value, held) = (data(secret, VALUE), data(secret, PAYLOAD));
        let given = match &value {
            None if held.is_none() => return None,
            None => Given::Nothing,
            Some(value) if Stub::recognise(value) => Given::Stub,
            Some(_) => Given::Plain,
        };
        let payload = if given == Given::Plain { &value } else { &held };
        Some(Self {
            name: secret.name_any(),
            version: secret.resource_version().unwrap_or_default(),
            cluster: secret.labels().get(CLUSTER_NAME).cloned(),
            config: Link::new(&owner.kind, &owner.name),
            writer: secret.annotations().get(WRITER).cloned(),
            given,
            holds: held.is_some(),
            contents: payload.as_ref().map(|payload| Contents::of(payload)),
            moving: is_moving(&secret.metadata),
        })
    }
}

/// An Event that admission refused a machine's Secret. It is all that a refusal leaves behind.
#[derive(Clone, Debug, PartialEq)]
pub struct Refusal {
    pub machine_uid: Option<String>,
    pub message: String,
}

impl Refusal {
    pub fn read(event: &DynamicObject) -> Option<Self> {
        let machine_uid = text(&event.data["regarding"]["uid"]);
        Some(Self { machine_uid, message: text(&event.data["note"])? })
    }
}
