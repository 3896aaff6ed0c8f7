//! The one kind that users write.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, LabelSelector};
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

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
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "has(self.clusterName) != has(self.clusterSelector)",
    "message": "give either clusterName or clusterSelector",
}]))]
pub struct SealPolicySpec {
    /// The Cluster, in this namespace. It need not exist yet.
    #[schemars(length(min = 1, max = 63))]
    pub cluster_name: Option<String>,
    /// The labels of the Clusters in this namespace that it applies to, in place of a name.
    pub cluster_selector: Option<LabelSelector>,
    /// Report what the policy would do, and change nothing.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub dry_run: bool,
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
    /// Keeps the keys of a new cluster's three CAs in Key Vault.
    #[serde(rename = "externalCA")]
    pub external_ca: Option<ExternalCa>,
    /// How long a failing clean-up may delay a deletion, such as 30m; by default 1h.
    pub cleanup_deadline: Option<String>,
}

/// Where a cluster's CA keys are.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ExternalCa {
    /// The name or URL of a vault in the operator's allow.caVaults.
    pub vault: String,
    /// The CAs whose certificates you supply: cluster, etcd or front-proxy. The others sign their own.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub intermediates: Vec<String>,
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
    /// The Ignition images have the agent. Unless rules.sealed is enforce, Ignition machines are sealed only with this or agent.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub agent_in_image: bool,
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
    /// Ready, VaultReachable and AdmissionActive; with externalCA, CAReady and CertificatesFresh too.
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
    /// Machines that have long had their bootstrap data, and still lack a node.
    pub not_joined: u32,
    /// Seals that are still in the vault, and are to be deleted now or once a node has joined.
    pub awaiting_cleanup: u32,
    /// Up to 20 machines that there is something to say about, the most urgent first.
    pub findings: Vec<Finding>,
    /// The Clusters that clusterSelector does not select. The guard covers all others.
    pub unselected_clusters: Vec<String>,
    /// In a dry run: the counts that there would be, once every Machine had been replaced.
    pub dry_run: Option<Forecast>,
}

/// The counts of a dry run.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Forecast {
    /// Machines that would wait for something else to change.
    pub held: u32,
    /// Machines that would get a stub.
    pub sealed: u32,
    /// Machines that would break an enforced rule.
    pub refused: u32,
    /// Machines that would be exempt.
    pub exempt: u32,
    /// Machines that would get plain bootstrap data without an exemption.
    pub unprotected: u32,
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
