//! What the controller stores in Kubernetes. Every later release must read all of it.
//!
//! So a field is never removed or given another meaning, a new one is optional, and words are
//! kept as strings: an older controller then refuses one policy, and not the whole list.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, LabelSelector};
use kube::{CustomResource, CustomResourceExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The key of a bootstrap Secret that the infrastructure provider reads.
pub const VALUE: &str = "value";
/// The key that the payload is moved to.
pub const PAYLOAD: &str = "bootseal-payload";
/// On a Secret: the user who wrote its payload.
pub const WRITER: &str = "capi.bootseal/writer";
/// On a Machine or MachinePool: `true` asks for an exemption.
pub const OPT_OUT: &str = "capi.bootseal/opt-out";
/// On an AzureMachine or AzureMachinePool: changed to end its controller's back-off.
pub const WAKE: &str = "capi.bootseal/released-at";
/// On the records below, until Azure no longer holds what they name.
pub const FINALIZER: &str = "capi.bootseal/cleanup";
/// The name of the `Seal` whose dry run tests admission. The chart has it too.
pub const PROBE: &str = "admission-probe";
/// What the webhook adds to that `Seal`.
pub const PROBE_MARK: &str = "capi.bootseal/hold";
/// The reason of the Event about a Secret that admission refused.
pub const REFUSED: &str = "BootstrapRefused";
/// Cluster API's label for all that belongs to a cluster.
pub const CLUSTER_NAME: &str = "cluster.x-k8s.io/cluster-name";

/// Which machines of a cluster have their bootstrap data sealed, and how.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "capi.bootseal",
    version = "v1",
    kind = "SealPolicy",
    doc = "Which machines of a cluster have their bootstrap data sealed, and how.",
    namespaced,
    status = "PolicyStatus",
    derive = "PartialEq",
    category = "cluster-api",
    printcolumn = r#"{"name":"Cluster","type":"string","jsonPath":".spec.clusterName"}"#,
    printcolumn = r#"{"name":"Ready","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].status"}"#,
    printcolumn = r#"{"name":"Reason","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].reason"}"#,
    printcolumn = r#"{"name":"Sealed","type":"integer","jsonPath":".status.sealed"}"#,
    printcolumn = r#"{"name":"Held","type":"integer","jsonPath":".status.held"}"#,
    printcolumn = r#"{"name":"Refused","type":"integer","jsonPath":".status.refused"}"#,
    printcolumn = r#"{"name":"Exempt","type":"integer","jsonPath":".status.exempt"}"#,
    printcolumn = r#"{"name":"Unprotected","type":"integer","jsonPath":".status.unprotected"}"#,
    printcolumn = r#"{"name":"Cleanup","type":"integer","jsonPath":".status.awaitingCleanup"}"#,
    printcolumn = r#"{"name":"Vault","type":"string","priority":1,"jsonPath":".status.vault"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#
)]
#[serde(rename_all = "camelCase")]
pub struct PolicySpec {
    /// The Cluster, in this namespace. It need not exist yet.
    #[schemars(length(min = 1, max = 63))]
    pub cluster_name: String,
    /// The labels of the Machines and MachinePools that it applies to; by default, all.
    pub selector: Option<LabelSelector>,
    /// Where the ciphertext goes.
    pub vault: VaultChoice,
    /// Resource IDs of user-assigned identities. A machine must have one of them attached.
    #[schemars(length(min = 1, max = 16))]
    pub identities: Vec<String>,
    /// What a broken rule causes.
    pub rules: Option<Rules>,
    /// Machines whose bootstrap data stays as it is.
    pub exemptions: Option<Exemptions>,
    /// Settings that travel to the machine in its stub.
    pub node: Option<Node>,
    /// How long a failing clean-up may delay a deletion, such as 30m; by default 1h.
    pub cleanup_deadline: Option<String>,
}

/// An existing vault, or one to create.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "has(self.name) != has(self.create)",
    "message": "give either name or create",
}]))]
pub struct VaultChoice {
    /// The name or URL of an existing vault on the operator's allow-list.
    pub name: Option<String>,
    /// Makes a vault for this policy, and lets its identities get secrets.
    pub create: Option<Place>,
}

/// Where a vault is made.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Place {
    /// A subscription on the operator's allow-list.
    #[serde(rename = "subscriptionID")]
    pub subscription_id: String,
    /// A resource group that exists, or that Cluster API will make.
    pub resource_group: String,
    /// The region; by default the resource group's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub location: Option<String>,
}

/// The level of each rule.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Rules {
    /// For bootstrap data that cannot be sealed; by default enforce.
    #[schemars(extend("enum" = ["enforce", "warn", "audit", "off"]))]
    pub sealed: Option<String>,
    /// For bootstrap data with a CA's private key; by default off.
    #[serde(rename = "noCAKeys")]
    #[schemars(extend("enum" = ["enforce", "warn", "audit", "off"]))]
    pub no_ca_keys: Option<String>,
}

/// The named exemptions.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Exemptions {
    /// Kubernetes users who write bootstrap Secrets.
    pub users: Vec<String>,
    /// Formats, such as ignition or talos.
    pub formats: Vec<String>,
    /// Operating systems, such as windows.
    pub operating_systems: Vec<String>,
    /// Whether the annotation capi.bootseal/opt-out: "true" exempts a machine.
    pub allow_opt_out: bool,
}

/// Settings for the machine.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Node {
    /// Where to get the agent if the image has none.
    pub agent: Option<Agent>,
    /// The egress proxy's URL.
    pub proxy: Option<String>,
    /// Trust roots besides the system's, as PEM.
    pub trust_roots: Option<String>,
    /// How long the boot waits for its payload; by default 3m.
    pub boot_deadline: Option<String>,
    /// How long the agent keeps trying after that; by default 1h.
    pub deadline: Option<String>,
}

/// A static bootseal-agent binary.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Agent {
    /// A URL on the operator's allow-list.
    pub url: String,
    /// The binary's SHA-256, in hexadecimal.
    pub sha256: String,
}

/// What the controller last saw. A MachinePool counts as one machine.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(transform = without_defaults)]
pub struct PolicyStatus {
    /// The generation of the spec that this describes.
    pub observed_generation: i64,
    /// Ready, VaultReachable and AdmissionActive.
    pub conditions: Vec<Condition>,
    /// The vault's URL.
    pub vault: String,
    /// Machines whose bootstrap data is withheld, so that no VM is built yet.
    pub held: u32,
    /// Machines that were given a stub.
    pub sealed: u32,
    /// Machines whose bootstrap data broke an enforced rule.
    pub refused: u32,
    /// Machines with an exemption.
    pub exempt: u32,
    /// Machines that were given plain bootstrap data without an exemption.
    pub unprotected: u32,
    /// Seals that are still in the vault, and are to be deleted now or once a node has joined.
    pub awaiting_cleanup: u32,
    /// Up to 20 machines that there is something to say about, the most urgent first.
    pub findings: Vec<Finding>,
}

/// A default in the schema would show a count of 0 that nobody has counted.
fn without_defaults(schema: &mut schemars::Schema) {
    let properties = schema.get_mut("properties").and_then(|all| all.as_object_mut());
    for property in properties.into_iter().flat_map(|all| all.values_mut()) {
        property.as_object_mut().map(|fields| fields.remove("default"));
    }
}

/// Why one machine is not simply sealed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Finding {
    /// Its kind and name.
    pub machine: String,
    /// The cause, in one word.
    pub reason: String,
    /// The cause, in full.
    pub message: String,
}

/// The record of one upload, written before it starts. It holds no key.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "capi.bootseal",
    version = "v1",
    kind = "Seal",
    doc = "The controller's record of one upload to a vault. It holds no key.",
    namespaced,
    derive = "PartialEq",
    printcolumn = r#"{"name":"Cluster","type":"string","jsonPath":".spec.clusterName"}"#,
    printcolumn = r#"{"name":"Machine","type":"string","jsonPath":".spec.machineName"}"#,
    printcolumn = r#"{"name":"Pool","type":"boolean","jsonPath":".spec.pool"}"#,
    printcolumn = r#"{"name":"Vault","type":"string","jsonPath":".spec.vault"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#
)]
#[serde(rename_all = "camelCase")]
pub struct SealSpec {
    /// The Cluster.
    pub cluster_name: String,
    /// The SealPolicy that asked for it.
    pub policy_name: String,
    /// The Machine or MachinePool.
    pub machine_name: String,
    /// Whether it is a MachinePool.
    pub pool: bool,
    /// Whether the pool's scale set existed already, with other custom data.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub built_before: bool,
    /// The bootstrap Secret.
    pub secret_name: String,
    /// The vault's URL.
    pub vault: String,
    /// The seal's name in the vault.
    pub name: String,
    /// How long a failing clean-up may delay this record's deletion.
    pub cleanup_deadline_seconds: i64,
}

/// The record of a vault that the controller makes, written before it starts.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "capi.bootseal",
    version = "v1",
    kind = "SealVault",
    doc = "The controller's record of a vault that it made, and deletes with the cluster.",
    namespaced,
    derive = "PartialEq",
    printcolumn = r#"{"name":"Cluster","type":"string","jsonPath":".spec.clusterName"}"#,
    printcolumn = r#"{"name":"Policy","type":"string","jsonPath":".spec.policyName"}"#,
    printcolumn = r#"{"name":"Group","type":"string","jsonPath":".spec.place.resourceGroup"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#
)]
#[serde(rename_all = "camelCase")]
pub struct SealVaultSpec {
    /// The Cluster.
    pub cluster_name: String,
    /// The SealPolicy that asked for it.
    pub policy_name: String,
    /// Where it is. Its name is this record's.
    pub place: Place,
    /// The identities that have been given the right to get secrets.
    #[serde(default)]
    pub granted: Vec<String>,
    /// How long a failing clean-up may delay this record's deletion.
    pub cleanup_deadline_seconds: i64,
}

/// The CustomResourceDefinitions, as the chart's `crds/bootseal.yaml` has them.
pub fn definitions() -> String {
    let mut text = String::from("# Written by `bootseal-controller crds`. Do not edit.\n");
    for mut definition in [SealPolicy::crd(), Seal::crd(), SealVault::crd()] {
        // clusterctl moves only kinds with the first label. A record follows its owner. A policy
        // has none, so that it outlives its Cluster and still protects the next of that name.
        let labels = definition.metadata.labels.get_or_insert_default();
        labels.insert("clusterctl.cluster.x-k8s.io".into(), String::new());
        if definition.spec.names.kind == "SealPolicy" {
            labels.insert("clusterctl.cluster.x-k8s.io/move".into(), String::new());
        }
        let mut json = serde_json::json!(definition);
        json.sort_all_objects();
        text += &format!("---\n{json:#}\n");
    }
    text
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_chart_has_the_definitions_of_these_types() {
        let chart = include_str!("../../packaging/helm/bootseal/crds/bootseal.yaml");
        assert!(chart == super::definitions(), "write it again with `bootseal-controller crds`");
    }
}
