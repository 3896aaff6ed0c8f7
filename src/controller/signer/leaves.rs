//! Publishing a control plane's certificates as its second envelope, once its VM has an address.

use std::time::Duration;

use futures::future::{try_join, try_join_all};
use kube::ResourceExt;
use kube::runtime::events::EventType::{Normal, Warning};
use rustls::pki_types::UnixTime;
use serde_json::json;

use super::Signer;
use super::profile::KubeadmSettings;
use super::x509::bad;
use crate::Payload;
use crate::azure::Kind::{NoAccessPolicy, NoRole};
use crate::controller::api::{Seal, SealAuthority, VALUE};
use crate::controller::job::Job;
use crate::controller::kind::Kind;
use crate::controller::lock;
use crate::controller::metrics::Action;
use crate::controller::names::{AltName, admit};
use crate::controller::namespace::Namespace;
use crate::controller::note::{Note, Reason};
use crate::controller::queue::Next;
use crate::controller::reconcile::owner;
use crate::controller::view::{Cluster, Machine, tickets};
use crate::envelope::Mode;
use crate::format::leaves::{Ca, Leaf, Leaves, VERSION};
use crate::publish::{self, SealOptions};

/// A machine that is still waiting gets new certificates this often, since super-admin.conf's
/// lives for a day.
const REPUBLISHED: Duration = Duration::from_secs(12 * 3600);

/// A control plane that is waiting.
struct Due {
    seals: Vec<Seal>,
    machine: Machine,
    cluster: Cluster,
    record: SealAuthority,
    name: String,
    address: String,
    period: u64,
}

impl Due {
    fn find(known: &Namespace, secret: &String) -> Option<Self> {
        let machine = known.machine_of(known.secrets.get(secret)?)?;
        let (name, address) = known.vms.get(&machine.infrastructure)?.address.clone()?;
        let cluster =
            known.clusters.get(&machine.cluster).filter(|it| !it.paused && !it.deleting)?;
        let live =
            known.seals_of_secret(secret).filter(|it| it.metadata.deletion_timestamp.is_none());
        let due = Self {
            seals: live.filter(|seal| seal.spec.certificates.is_some()).cloned().collect(),
            record: known.authorities.get(&machine.cluster)?.clone(),
            machine: machine.clone(),
            cluster: cluster.clone(),
            name,
            address,
            period: UnixTime::now().as_secs() / REPUBLISHED.as_secs(),
        };
        let is_waiting = machine.is_control_plane()
            && machine.nodes == 0
            && !machine.deleting
            && !machine.paused;
        (is_waiting && !due.seals.is_empty()).then_some(due)
    }

    fn mark(&self) -> String {
        format!("{} {} {}", self.name, self.address, self.period)
    }
}

impl Signer {
    pub async fn certify(&self, namespace: &str, secret: &String) -> Result<Next, Note> {
        let Some(due) = self.cx.cache.read(namespace, |known| Due::find(known, secret)) else {
            return Ok(Next::OnChange);
        };
        let later = Ok(Next::After(REPUBLISHED / 12));
        if due.seals.iter().any(|seal| seal.spec.certified == Some(due.mark())) {
            return later;
        }
        let Err(note) = self.publish(namespace, secret, &due).await else { return later };
        if lock(&self.failures).get(&(namespace.into(), Job::Secret(secret.clone()))) != Some(&note)
        {
            let told = Note::new(Reason::CertificatesRefused, &note);
            self.cx.client.tell(&due.machine.reference, Warning, &told).await;
        }
        Err(note)
    }

    async fn publish(&self, namespace: &str, secret: &str, due: &Due) -> Result<(), Note> {
        let (cx, machine) = (&self.cx, &due.machine);
        let missing = |what| Note::new(Reason::MachineNotFound, format!("it has no {what}"));
        let config = machine.config.as_ref().filter(|it| it.kind == Kind::KubeadmConfig.name());
        let config = cx.client.get(
            Kind::KubeadmConfig,
            namespace,
            &config.ok_or(missing("KubeadmConfig"))?.name,
        );
        let (secret, config) =
            try_join(cx.client.get(Kind::Secret, namespace, secret), config).await?;
        // A Seal is recorded before its stub is written, and that write brings this job back.
        let Some(ticket) = secret.and_then(|secret| tickets(&secret, VALUE).pop()) else {
            return Ok(());
        };
        let claim = ticket.claim.of_certificates();
        let is_recorded = |seal: &&Seal| {
            seal.spec.certificates.as_deref() == Some(claim.name.as_str())
                && seal.spec.vault == ticket.vault.to_string()
        };
        let seal = due.seals.iter().find(is_recorded).ok_or(missing("Seal for its stub"))?;
        // The cache may not show the last pass's own write yet.
        let fresh = cx.client.get(Kind::Seal, namespace, &seal.name_any()).await?;
        if fresh.is_none_or(|fresh| fresh.data["spec"]["certified"] == due.mark()) {
            return Ok(());
        }
        let publisher = cx
            .publisher(&cx.admit(namespace, &seal.spec.vault)?)?
            .with_owner(owner(namespace, &machine.cluster));

        let tenant = (namespace, machine.cluster.as_str());
        let shape = KubeadmSettings::read(
            &cx.cache.allow,
            tenant,
            &due.cluster,
            &config.ok_or(missing("KubeadmConfig"))?.data["spec"],
        )?;
        let leaves = self.issue_leaves(tenant, due, &shape).await?;
        let payload = Payload::raw(serde_json::to_vec(&leaves).map_err(bad)?).map_err(bad)?;
        let mut options = SealOptions::new(ticket.identities);
        (options.mode, options.name, options.node.keep) =
            (Mode::Shared, Some(claim.name.clone()), true);
        // So a sweep ends an upload that a crash has left without its Seal.
        options.ttl = Some(REPUBLISHED * 4);
        let sent = publisher
            .send(publisher.prepare_under(claim.key, Default::default(), &payload, &options)?)
            .await;
        // The controller may have deleted both envelopes while this one was on its way.
        if publisher.lacks(&ticket.claim.name).await.map_err(of_secrets)? {
            publisher.revoke(&claim.name).await?;
        } else {
            sent.map_err(of_secrets)?;
            cx.metrics.acted(Action::Certify);
            let message = format!(
                "its certificates are published, for {} at {}",
                leaves.node, leaves.address
            );
            cx.client
                .tell(&machine.reference, Normal, &Note::new(Reason::CertificatesIssued, message))
                .await;
        }
        let patch = json!({"spec": {"certified": due.mark()}});
        crate::controller::client::found(
            cx.client.patch(Kind::Seal, (namespace, &seal.name_any()), patch).await,
        )?;
        Ok(())
    }

    async fn issue_leaves(
        &self,
        tenant: (&str, &str),
        due: &Due,
        shape: &KubeadmSettings,
    ) -> Result<Leaves, Note> {
        let admitted = |name| admit(&self.cx.cache.allow.certificate_names, tenant, name);
        let own =
            [admitted(&due.name)?, admitted(shape.advertised.as_ref().unwrap_or(&due.address))?];
        let [AltName::Dns(node), AltName::Address(address)] = own.clone() else {
            return Err(bad("the AzureMachine's addresses are not a name and an IP address"));
        };
        let endpoint = shape
            .endpoint
            .clone()
            .ok_or(Note::new(Reason::NotReady, "the cluster has no endpoint"))?;
        let issuers = Ca::ALL.into_iter().map(|ca| self.issuer(&due.record, ca));
        let mut issuers: Vec<_> = issuers.collect::<Result<_, _>>()?;
        // KubeadmControlPlane reads only the API server's expiry, so no other may come sooner.
        let end = issuers.iter().fold(issuers[0].end, |end, issuer| end.min(issuer.end));
        issuers.iter_mut().for_each(|issuer| issuer.end = end);

        let issue = async |&leaf: &Leaf| {
            let profile = shape.profile(leaf, &own, due.machine.version.as_deref());
            let pair = issuers[leaf.ca() as usize]
                .issue_pair(&profile, &format!("{leaf} of {}", due.machine.link))
                .await?;
            Ok::<_, Note>((leaf, pair))
        };
        let all: Vec<_> = Leaf::all(shape.is_first).iter().map(issue).collect();
        let pairs = try_join_all(all).await?.into_iter().collect();
        let leaves = Leaves {
            version: VERSION,
            node,
            address,
            port: shape.port,
            endpoint,
            chain: issuers[0].chain_pem()?,
            pairs,
        };
        leaves.verify(|ca| issuers[ca as usize].chain[0].clone(), UnixTime::now()).map_err(bad)?;
        Ok(leaves)
    }
}

/// The usual remedy for a missing role names the controller's identity, which has its own.
fn of_secrets(error: publish::Error) -> Note {
    match &error {
        publish::Error::Azure(cause) if matches!(cause.kind(), NoRole | NoAccessPolicy) => {
            let remedy = "make the signer's identity a Key Vault Secrets Officer on that vault";
            Note::new(Reason::AzureError, format!("{error}; {remedy}"))
        }
        _ => error.into(),
    }
}
