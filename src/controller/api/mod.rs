//! What the controller stores in Kubernetes. Every later release must read all of it.
//!
//! So a field is never removed or given another meaning, a new one is optional, and words are
//! kept as strings: an older controller then refuses one policy, and not the whole list.

mod authority;
mod policy;
mod records;

use kube::CustomResourceExt;

pub use self::{authority::*, policy::*, records::*};

/// The key of a bootstrap Secret that the infrastructure provider reads.
pub const VALUE: &str = "value";
/// The key that the payload is moved to.
pub const PAYLOAD: &str = "bootseal-payload";
/// The key with the tickets of a pool's earlier stubs, one a line, while its scale set may have one.
pub const PREVIOUS: &str = "bootseal-previous";
/// On a MachinePool: each new value asks for a new stub.
pub const REKEY: &str = "capi.bootseal/rekey";
/// On a Secret: the user who wrote its payload.
pub const WRITER: &str = "capi.bootseal/writer";
/// On a Machine or MachinePool: `true` asks for an exemption.
pub const OPT_OUT: &str = "capi.bootseal/opt-out";
/// On an AzureMachine or AzureMachinePool: changed to end its controller's back-off.
pub const WAKE: &str = "capi.bootseal/released-at";
/// On a `Seal` or `SealVault`, until Azure no longer holds what it names.
pub const FINALIZER: &str = "capi.bootseal/cleanup";
/// The name of the `Seal` whose dry run tests admission. The chart has it too.
pub const PROBE: &str = "admission-probe";
/// What the webhook adds to that `Seal`.
pub const PROBE_MARK: &str = "capi.bootseal/hold";
/// Cluster API's label for all that belongs to a cluster.
pub const CLUSTER_NAME: &str = "cluster.x-k8s.io/cluster-name";

/// Cluster API's label on the Machines of a control plane.
pub const CONTROL_PLANE: &str = "cluster.x-k8s.io/control-plane";
/// On a Secret that the signer made: the version of the key in Key Vault that it stands for.
pub const CA_KEY: &str = "capi.bootseal/ca-key-version";
/// What Cluster API gets for a CA's key. It has nothing that a bootstrap format would escape.
pub const PLACEHOLDER: &str = "bootseal-keeps-this-key-in-azure-key-vault";

/// The CustomResourceDefinitions, as the chart's `crds/bootseal.yaml` has them.
pub fn definitions() -> String {
    let mut text = String::from("# Written by `bootseal-controller crds`. Do not edit.\n");
    for mut definition in
        [SealPolicy::crd(), SealBinding::crd(), Seal::crd(), SealVault::crd(), SealAuthority::crd()]
    {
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
        let chart = include_str!("../../../packaging/helm/bootseal/crds/bootseal.yaml");
        assert!(chart == super::definitions(), "write it again with `bootseal-controller crds`");
    }
}
