//! Gives every bootstrap Secret back to its providers. It needs neither Azure nor a live replica.

use std::collections::BTreeSet;
use std::time::Duration;

use k8s_openapi::api::admissionregistration::v1::{
    MutatingWebhookConfiguration, ValidatingAdmissionPolicyBinding,
};
use kube::api::{DeleteParams, ListParams};
use kube::{Api, ResourceExt};
use serde::Serialize;

use super::api::{CA_KEY, CLUSTER_NAME, PAYLOAD};
use super::client::{Client, Error, found};
use super::kind::Kind;

/// Longer than an API server takes to notice that admission objects are gone.
const SETTLE: Duration = Duration::from_secs(2);
/// The chart's guards, after the release's name.
const GUARDS: [&str; 7] = [
    "",
    "-unlabelled",
    "-binding",
    "-binding-unlabelled",
    "-authority",
    "-authority-unlabelled",
    "-cas",
];
const MAX_PASSES: usize = 30;

/// The outcome of [`uninstall`].
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Uninstalled {
    /// The Secrets whose `value` is the payload again, as `namespace/name`.
    pub restored: BTreeSet<String>,
    /// The vault and name of each seal that stays, since a VM may yet boot from its stub.
    pub seals: BTreeSet<(String, String)>,
    /// The vaults that the controller made, which stay for the same reason.
    pub vaults: BTreeSet<String>,
}

/// Deletes the webhook and the guards' bindings of this name, restores every `value`, and takes
/// the finalizers off the records. It is safe to run again. It refuses while a cluster has an
/// external CA.
pub async fn uninstall(admission: &str) -> Result<Uninstalled, Error> {
    let client = Client::connect("uninstall").await?;
    let secrets =
        client.list(Kind::Secret, None, ListParams::default().labels(CLUSTER_NAME)).await?;
    if let Some(secret) = secrets.into_iter().find(|it| it.annotations().contains_key(CA_KEY)) {
        return Err(Error::new(format_args!(
            "nothing was changed: the CA keys of cluster {}/{} are in Key Vault, so no node can join \
             it without bootseal; delete or move that cluster first",
            secret.namespace().unwrap_or_default(),
            secret.labels()[CLUSTER_NAME]
        )));
    }
    let params = DeleteParams::default();
    let guards = Api::<ValidatingAdmissionPolicyBinding>::all(client.raw.clone());
    for suffix in GUARDS {
        found(client.call(guards.delete(&format!("{admission}{suffix}"), &params)).await)?;
    }
    let webhooks = Api::<MutatingWebhookConfiguration>::all(client.raw.clone());
    found(client.call(webhooks.delete(admission, &params)).await)?;

    let (mut outcome, mut trouble) = (Uninstalled::default(), None);
    for _ in 0..MAX_PASSES {
        tokio::time::sleep(SETTLE).await;
        match pass(&client, &mut outcome).await {
            Ok(false) => return Ok(outcome),
            Ok(true) => trouble = None,
            Err(error) if error.code == Some(401) => return Err(error),
            Err(error) => trouble = Some(error),
        }
    }
    let again = format!("Secrets are still being held; is \"{admission}\" the webhook's name?");
    Err(trouble.unwrap_or(Error::new(again)))
}

/// Says whether there was anything to do. One object's trouble does not stop the others.
async fn pass(client: &Client, outcome: &mut Uninstalled) -> Result<bool, Error> {
    let mut changes = Vec::new();
    let labelled = ListParams::default().labels(CLUSTER_NAME);
    for secret in client.list(Kind::Secret, None, labelled).await? {
        if secret.data["data"][PAYLOAD].is_string() {
            changes.push(found(client.restore(&secret, false).await).map(|_| true));
            let namespace = secret.namespace().unwrap_or_default();
            outcome.restored.insert(format!("{namespace}/{}", secret.name_any()));
        }
    }
    for kind in [Kind::Seal, Kind::SealVault] {
        let records = found(client.list(kind, None, ListParams::default()).await)?;
        for record in records.unwrap_or_default() {
            changes.push(client.remove_finalizer(kind, &record.metadata).await);
            let field = |name: &str| record.data["spec"][name].as_str().unwrap_or("").to_owned();
            let second = Some(field("certificates")).filter(|name| !name.is_empty());
            outcome.seals.extend(second.map(|name| (field("vault"), name)));
            match kind {
                Kind::Seal => outcome.seals.insert((field("vault"), field("name"))),
                _ => outcome.vaults.insert(record.name_any()),
            };
        }
    }
    changes.into_iter().try_fold(false, |any, changed| Ok(any | changed?))
}
