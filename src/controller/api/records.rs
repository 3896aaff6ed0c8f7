//! The kinds that the controller writes.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Place;

/// The record that a policy has selected these machines. It outlasts the policy, so that they go
/// back to plain bootstrap data only when someone deletes it.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "capi.bootseal",
    version = "v1",
    kind = "SealBinding",
    doc = "Keeps a cluster's machines from plain bootstrap data after their policy has gone.",
    namespaced,
    derive = "PartialEq",
    printcolumn = r#"{"name":"Cluster","type":"string","jsonPath":".spec.clusterName"}"#,
    printcolumn = r#"{"name":"Policy","type":"string","jsonPath":".spec.policyName"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#
)]
#[serde(rename_all = "camelCase")]
pub struct SealBindingSpec {
    /// The Cluster.
    pub cluster_name: String,
    /// The SealPolicy that first selected them.
    pub policy_name: String,
    /// The labels of the Machines and MachinePools; by default, all.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub selector: Option<LabelSelector>,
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
    /// The pool's annotation capi.bootseal/rekey at the time.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rekey: Option<String>,
    /// The bootstrap Secret.
    pub secret_name: String,
    /// The vault's URL.
    pub vault: String,
    /// The seal's name in the vault.
    pub name: String,
    /// The name of a control plane's second envelope, which has its certificates.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub certificates: Option<String>,
    /// The node, the address and the half day for which the signer has published them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub certified: Option<String>,
    /// How long a failing clean-up may delay this record's deletion.
    pub cleanup_deadline_seconds: i64,
}

impl Seal {
    /// A pool is never done with its seal, so deleting the record is how a user revokes it.
    pub fn is_revoked(&self) -> bool {
        self.spec.pool && self.metadata.deletion_timestamp.is_some()
    }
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
