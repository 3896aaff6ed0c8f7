//! The little that the controller needs of other people's objects, in either API version.
//!
//! A view holds no payload and no key, and compares equal until something that matters changes.

mod secret;

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::ObjectReference;
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use kube::api::{DynamicObject, ObjectMeta};
use serde_json::Value;

pub use self::secret::{Bootstrap, Given, MAX_SECRET, SecretMeta, StubView, data, tickets};
use super::api::{CONTROL_PLANE, OPT_OUT, REKEY};
use crate::ticket::Identity;

const PAUSED: &str = "cluster.x-k8s.io/paused";
const DELETE_FOR_MOVE: &str = "clusterctl.cluster.x-k8s.io/delete-for-move";

/// An object in the same namespace.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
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

pub fn text(value: &Value) -> Option<String> {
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
    pub labels: BTreeMap<String, String>,
    /// Paused, or being moved.
    pub paused: bool,
    pub deleting: bool,
    /// Its API server's host and port, once the infrastructure has one.
    pub endpoint: Option<(String, u16)>,
    pub control_plane: Option<Link>,
    pub service_range: Option<String>,
    pub service_domain: Option<String>,
}

impl Cluster {
    pub fn read(object: &DynamicObject) -> Option<Self> {
        let (meta, spec) = (&object.metadata, &object.data["spec"]);
        let (endpoint, network) = (&spec["controlPlaneEndpoint"], &spec["clusterNetwork"]);
        let port = endpoint["port"].as_u64().and_then(|port| port.try_into().ok());
        Some(Self {
            endpoint: text(&endpoint["host"]).zip(port.filter(|&port| port > 0)),
            control_plane: Link::read(&spec["controlPlaneRef"]),
            service_range: text(&network["services"]["cidrBlocks"][0]),
            service_domain: text(&network["serviceDomain"]),
            reference: reference(object),
            labels: object.labels().clone(),
            paused: spec["paused"] == true || has(meta, PAUSED) || is_moving(meta),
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
    pub rekey: Option<String>,
    /// Paused, or being moved.
    pub paused: bool,
    pub deleting: bool,
    pub has_provider_id: bool,
    /// How many nodes it has, and how many it should have.
    pub nodes: usize,
    pub replicas: usize,
    pub version: Option<String>,
    /// Of a control plane's certificates, in seconds since 1970.
    pub expiry: Option<i64>,
}

impl Machine {
    pub fn read(object: &DynamicObject) -> Option<Self> {
        let (meta, outer) = (&object.metadata, &object.data["spec"]);
        let pool = object.types.as_ref()?.kind == "MachinePool";
        // Such a Machine only stands for an instance of a pool, and has no bootstrap data.
        if object.owner_references().iter().any(|owner| owner.kind == "MachinePool") {
            return None;
        }
        let template = &outer["template"];
        let spec = if pool { &template["spec"] } else { outer };
        let mut labels: BTreeMap<_, _> =
            serde_json::from_value(template["metadata"]["labels"].clone()).unwrap_or_default();
        labels.extend(object.labels().clone());
        let status = &object.data["status"];
        let nodes = match pool {
            true => status["nodeRefs"].as_array().map_or(0, Vec::len),
            false => text(&status["nodeRef"]["name"]).is_some().into(),
        };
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
            rekey: object.annotations().get(REKEY).filter(|_| pool).cloned(),
            paused: has(meta, PAUSED) || is_moving(meta),
            deleting: meta.deletion_timestamp.is_some(),
            has_provider_id: text(&outer["providerID"]).is_some(),
            nodes,
            version: text(&spec["version"]),
            expiry: text(&status["certificatesExpiryDate"])
                .and_then(|at| at.parse().ok())
                .map(|at: Timestamp| at.as_second()),
            replicas: outer["replicas"].as_u64().unwrap_or(1) as usize,
        })
    }

    pub fn is_control_plane(&self) -> bool {
        !self.pool && self.labels.contains_key(CONTROL_PLANE)
    }

    pub fn is_on_azure(&self) -> bool {
        self.infrastructure.kind == if self.pool { "AzureMachinePool" } else { "AzureMachine" }
    }
}

/// An AzureMachine or an AzureMachinePool.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Vm {
    pub operating_system: Option<String>,
    pub identities: Vec<Identity>,
    pub has_ephemeral_disk: bool,
    /// CAPZ never builds a VM for an AzureMachine that has one.
    pub provider_id: Option<String>,
    /// The VM's name and its first private address, once CAPZ has seen it.
    pub address: Option<(String, String)>,
}

impl Vm {
    pub fn read(object: &DynamicObject) -> Option<Self> {
        let spec = &object.data["spec"];
        let disk = spec.get("osDisk").unwrap_or(&spec["template"]["osDisk"]);
        // CAPZ ignores the list under any other kind of identity.
        let listed = spec["userAssignedIdentities"].as_array().into_iter().flatten();
        let attached = listed.filter(|_| spec["identity"] == "UserAssigned");
        let address = |kind: &str| {
            let mut all = object.data["status"]["addresses"].as_array()?.iter();
            text(&all.find(|entry| entry["type"] == kind)?["address"])
        };
        Some(Self {
            address: address("InternalDNS").zip(address("InternalIP")),
            provider_id: text(&spec["providerID"]).filter(|id| is_own(object, id)),
            has_ephemeral_disk: disk["diffDiskSettings"].is_object(),
            operating_system: text(&disk["osType"]),
            identities: attached.filter_map(|id| id["providerID"].as_str()?.parse().ok()).collect(),
        })
    }
}

/// A pool that was copied from another has its ID, and CAPZ still builds it a scale set.
fn is_own(vm: &DynamicObject, provider_id: &str) -> bool {
    let (name, built) = (vm.name_any(), provider_id.rsplit('/').next().unwrap_or_default());
    // CAPZ shortens a Windows pool's name to this prefix and its last five letters.
    let is_shortened = built.strip_prefix("win-").is_some_and(|end| name.ends_with(end));
    vm.types.as_ref().is_none_or(|types| types.kind != "AzureMachinePool")
        || built == name
        || is_shortened && vm.data["spec"]["template"]["osDisk"]["osType"] == "Windows"
}
