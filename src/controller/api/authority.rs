//! The record of a cluster whose CA keys stay in Key Vault.

use std::collections::BTreeMap;

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// It has its Cluster's name, and outlasts the policy: the cluster cannot do without its signer.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "capi.bootseal",
    version = "v1",
    kind = "SealAuthority",
    plural = "sealauthorities",
    doc = "The certificate authorities of a cluster, whose keys are in Key Vault. It holds no key.",
    namespaced,
    status = "AuthorityStatus",
    derive = "PartialEq",
    printcolumn = r#"{"name":"Vault","type":"string","jsonPath":".spec.vault"}"#,
    printcolumn = r#"{"name":"State","type":"string","jsonPath":".status.reason"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#
)]
#[serde(rename_all = "camelCase")]
pub struct SealAuthoritySpec {
    /// The Cluster.
    pub cluster_name: String,
    /// The URL of the vault with the keys.
    pub vault: String,
    /// By name: cluster, etcd and front-proxy. Empty until their keys are made.
    #[serde(default)]
    pub cas: BTreeMap<String, CaRecord>,
}

/// One certificate authority.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct CaRecord {
    /// The version of its key. The key's name follows from the namespace and the cluster.
    pub key_version: String,
    /// For an intermediate: the certificate request to have signed, in PEM.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub request: Option<String>,
    /// Yours to set for an intermediate: its certificate in PEM, and any that are above it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub certificate: Option<String>,
    /// The certificates that the signer has checked, and uses.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub accepted: Option<String>,
}

/// What the signer last saw.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct AuthorityStatus {
    /// Ready, or the cause in one word.
    pub reason: String,
    /// The cause, in full.
    pub message: String,
    /// When each CA and the kubeconfig expire, in seconds since 1970.
    pub expiries: BTreeMap<String, i64>,
}

impl SealAuthority {
    /// A cluster that was refused has a record too, for its status.
    pub fn has_keys(&self) -> bool {
        !self.spec.cas.is_empty()
    }
}
