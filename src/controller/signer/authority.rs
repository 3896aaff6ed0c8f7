//! One pass over a cluster: from the switch on its policy to the status of its record.

use std::collections::BTreeMap;
use std::sync::Arc;

use kube::Api;
use kube::api::{ObjectMeta, Patch, PatchParams};
use kube::runtime::events::EventType::{Normal, Warning};
use serde_json::json;

use super::Signer;
use crate::controller::api::{AuthorityStatus, SealAuthority, SealAuthoritySpec};
use crate::controller::client::found;
use crate::controller::lock;
use crate::controller::note::{Note, Reason};
use crate::controller::policy::ExternalCa;
use crate::controller::queue::Next;
use crate::controller::reconcile::record_of;
use crate::controller::view::Cluster;
use crate::format::leaves::Ca;

/// Causes that end without the user, and so are tried again soon.
const TRANSIENT: [Reason; 3] = [Reason::AzureError, Reason::KubernetesError, Reason::GuardInactive];

/// One cluster, as of one pass.
pub struct Case<'a> {
    pub signer: &'a Arc<Signer>,
    pub namespace: &'a str,
    pub name: &'a str,
    pub cluster: Cluster,
    pub record: SealAuthority,
    pub expiries: BTreeMap<String, i64>,
    /// It has a control plane, which trusts the CAs that it was made with and no others.
    pub is_running: bool,
    pub wanted: Option<ExternalCa>,
}

impl Signer {
    pub async fn tend(self: &Arc<Self>, namespace: &str, name: &str) -> Result<Next, Note> {
        let cx = &self.cx;
        let (cluster, cached, wanted) = cx.cache.read(namespace, |known| {
            (
                known.clusters.get(name).cloned(),
                known.authorities.get(name).cloned(),
                known.external_ca(name).map(|(_, wanted)| wanted.clone()),
            )
        });
        self.serve_kubelets(namespace, name, cluster.as_ref(), cached.as_ref());
        let Some(cluster) = cluster
            .filter(|it| !it.paused && !it.deleting && (cached.is_some() || wanted.is_some()))
        else {
            return Ok(Next::OnChange);
        };

        // The cache may not show the last pass's own write yet, and a key must not be made twice.
        let api = Api::<SealAuthority>::namespaced(cx.client.raw.clone(), namespace);
        let record = match (cx.client.call(api.get_opt(name)).await?, &wanted) {
            (Some(record), _) => record,
            (None, None) => return Ok(Next::OnChange),
            (None, Some(wanted)) => {
                let spec = SealAuthoritySpec {
                    cluster_name: name.into(),
                    vault: wanted.vault.to_string(),
                    cas: BTreeMap::new(),
                };
                let metadata =
                    ObjectMeta { finalizers: None, ..record_of(&cluster.reference, name, name) };
                cx.client
                    .call(api.create(
                        &Default::default(),
                        &SealAuthority { metadata, spec, status: None },
                    ))
                    .await?
            }
        };
        let before = record.status.clone().unwrap_or_default();
        let expiries = before.expiries.clone();
        let is_running = cx
            .cache
            .read(namespace, |known| known.control_planes_of(&name.into()).next().is_some());
        let mut case =
            Case { signer: self, namespace, name, cluster, record, expiries, is_running, wanted };
        if case.wanted.is_none() && (!case.record.has_keys() || case.has_own_ca().await?) {
            found(cx.client.call(api.delete(name, &Default::default())).await)?;
            return Ok(Next::OnChange);
        }
        let outcome = case.advance().await;

        let note = outcome.clone().unwrap_or_else(|note| note);
        let status = AuthorityStatus {
            reason: note.reason.to_string(),
            message: note.message.clone(),
            expiries: case.expiries,
        };
        if status != before {
            let patch = Patch::Merge(json!({"status": status}));
            cx.client.call(api.patch_status(name, &PatchParams::default(), &patch)).await?;
        }
        if status.reason != before.reason {
            cx.client
                .tell(
                    &case.cluster.reference,
                    if outcome.is_ok() { Normal } else { Warning },
                    &note,
                )
                .await;
        }
        match outcome {
            Err(note) if TRANSIENT.contains(&note.reason) => Err(note),
            // A user's remedy must not wait for a back-off.
            _ => Ok(Next::After(cx.options.check_interval)),
        }
    }

    fn serve_kubelets(
        self: &Arc<Self>,
        namespace: &str,
        name: &str,
        cluster: Option<&Cluster>,
        record: Option<&SealAuthority>,
    ) {
        let wanted = cluster
            .zip(record)
            .and_then(|(cluster, record)| Some((cluster, self.issuer(record, Ca::Cluster).ok()?)));
        let (key, mut all) = ((namespace.to_owned(), name.to_owned()), lock(&self.kubelets));
        let running = all.remove(&key);
        all.extend(
            wanted
                .and_then(|(cluster, issuer)| self.sign_kubelets(running, cluster, issuer))
                .map(|it| (key, it)),
        );
    }
}

impl Case<'_> {
    /// A cluster that runs is served even if its control plane's settings have gone wrong.
    async fn advance(&mut self) -> Result<Note, Note> {
        let secrets = self.read_secrets().await?;
        let shape = self.check_control_plane().await;
        if !self.record.has_keys() {
            let recovered = secrets.recovered()?;
            if recovered.is_empty() {
                self.must_be_new(&format!("Secret {}-ca", self.name))?;
                shape.as_ref().map_err(Note::clone)?;
                self.check_admission()?;
            }
            self.make_keys(recovered).await?;
        }
        let mut trouble = Ok(());
        for ca in Ca::ALL {
            trouble = trouble.and(self.certify(ca, shape.as_ref().ok()).await);
        }
        let issuers = Ca::ALL.into_iter().map(|ca| self.signer.issuer(&self.record, ca));
        let issuers: Vec<_> = issuers
            .collect::<Result<_, _>>()
            .map_err(|note| trouble.clone().err().unwrap_or(note))?;
        self.write_secrets(&secrets, &issuers).await?;
        trouble?;
        let shape = shape?;
        if !issuers[0].has_root() {
            let message = "add the certificates above it to spec.cas.cluster.certificate, up to the \
                           root, or pods that use OpenSSL will not trust the API server";
            return Err(Note::new(Reason::RootMissing, message));
        } else if !shape.publishes_chain && issuers[0].chain.len() > 1 {
            let message = "set the controller manager's root-ca-file to /etc/kubernetes/pki/ca-chain.crt, or \
                           pods that use OpenSSL will not trust the API server";
            return Err(Note::new(Reason::ChainNotUsed, message));
        }
        self.check_kubelets()?;
        Ok(Note::new(Reason::Ready, format!("the CA keys are in {}", self.record.spec.vault)))
    }
}
