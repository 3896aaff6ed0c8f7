//! A control plane's wait for its second envelope, as the first command of its `runcmd`.

use std::fs;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use rustls::pki_types::{CertificateDer, UnixTime, pem::PemObject};
use tokio::time::{Instant, sleep};

use super::sight::Depth;
use super::store::{Certificates, State, Store};
use super::{Agent, Error, Fetcher, Phase, disk};
use crate::azure::budget::Budget;
use crate::envelope::Claim;
use crate::files::{self, failed};
use crate::format::leaves::{Ca, Leaf, Leaves, PKI, VERSION, kubeconfig};
use crate::net::retry::{Call, Side};
use crate::ticket::Requirement;
use crate::{Explain, Ticket};

/// The pause between two looks grows from the first to the second.
const POLL: [Duration; 2] = [Duration::from_millis(500), Duration::from_secs(10)];
/// CAPZ takes some of this to learn the machine's address, so a shorter wait is no problem.
const USUAL_WAIT: Duration = Duration::from_secs(60);
const ATTEMPT: Duration = Duration::from_secs(10);
/// A file that shows that the wait began in this boot.
const WAITING: &str = "awaits-certificates";

impl Agent {
    /// The stored step, unless it is a wait that is over.
    pub(super) fn certificates_step(&self, state: &State, phase: Phase) -> Option<Certificates> {
        let is_waiting = || phase == Phase::Applying && self.root.memory(WAITING).exists();
        match state.certificates? {
            Certificates::Awaited if !is_waiting() => Some(Certificates::Missed),
            step => Some(step),
        }
    }

    /// Waits for this control plane's certificates, checks them, and writes them for kubeadm.
    ///
    /// cloud-init runs `runcmd` only once, so nothing but a deadline that is given for this command
    /// ends the wait. Certificates that are refused are waited out too: the signer may mend them.
    pub async fn certificates(&self) -> Result<(), Error> {
        let (sight, began) = (self.look(Depth::Files)?, Instant::now());
        let ticket =
            sight.ticket?.filter(|ticket| ticket.requires.contains(&Requirement::ExternalCa));
        let ticket = ticket.ok_or(Error::NoCertificatesDue)?;
        let network = self.network(&self.settings(&ticket.node)?, sight.guest.store())?;
        let claim = ticket.claim.of_certificates();
        let fetcher = Fetcher::new(&network, &Ticket { claim: claim.clone(), ..ticket })?;
        let deadline = self.overrides.clone()?.deadline;
        files::write(&self.root.memory(WAITING), "")?;
        self.record_certificates(Certificates::Awaited).await?;

        let mut said = String::new();
        loop {
            let error = match self.fetch_leaves(&fetcher, &claim).await {
                Ok(leaves) => break self.write_leaves(&leaves)?,
                Err(error) => error,
            };
            let waited = began.elapsed();
            if deadline.is_some_and(|deadline| waited >= deadline) {
                return Err(error);
            }
            let is_usual = matches!(error, Error::NoCertificatesYet) && waited < USUAL_WAIT;
            if !is_usual && std::mem::replace(&mut said, error.to_string()) != said {
                tracing::warn!(hint = error.hint(), "waiting: {error}");
                self.show(&error.problem());
            }
            sleep((waited / 60).clamp(POLL[0], POLL[1])).await;
        }
        tracing::info!("wrote this control plane's certificates");
        disk::remove(&self.root.memory("problem.json"))?;
        self.record_certificates(Certificates::Written).await
    }

    async fn record_certificates(&self, now: Certificates) -> Result<(), Error> {
        let _lock = Store::lock(&self.root).await?;
        let mut sight = self.look(Depth::Files)?;
        if sight.state.certificates.replace(now) != Some(now) {
            sight.state.record(format!("certificates: {now}"));
        }
        sight.save()?;
        self.announce(&sight);
        Ok(())
    }

    async fn fetch_leaves(&self, fetcher: &Fetcher, claim: &Claim) -> Result<Leaves, Error> {
        let budget = Budget::new(Side::Node, ATTEMPT);
        // A read would take the absence for a fault, and say so.
        match fetcher.vault.get(claim.name.as_str(), None, Call::Probe, &budget).await {
            Err(error) if error.is_gone() => return Err(Error::NoCertificatesYet),
            outcome => outcome?,
        };
        let (payload, _) = fetcher.vault.read(claim, &budget).await?;
        let leaves = serde_json::from_slice(payload.expose()).ok();
        let leaves = leaves.filter(|leaves: &Leaves| leaves.version == VERSION);
        let leaves =
            leaves.ok_or(Error::WrongCertificates("this agent cannot read them".into()))?;
        let (name, addresses) = self.host.name_and_addresses()?;
        check_owner(&leaves, &name, &addresses).map_err(Error::WrongCertificates)?;

        let mut cas = Vec::new();
        for ca in Ca::ALL {
            let (certificate, key) = (ca.path("crt"), ca.path("key"));
            let pem = disk::text(&self.root.at(&certificate))?;
            let missing = |_| Error::WrongCertificates(format!("{certificate} is no certificate"));
            cas.push(CertificateDer::from_pem_slice(pem.as_bytes()).map_err(missing)?);
            if self.root.at(&key).exists() {
                return Err(Error::WrongCertificates(format!("kubeadm would sign with {key}")));
            }
        }
        leaves
            .verify(|ca| cas[ca as usize].clone(), UnixTime::now())
            .map_err(Error::WrongCertificates)?;
        Ok(leaves)
    }

    /// No path comes from the envelope.
    fn write_leaves(&self, leaves: &Leaves) -> Result<(), Error> {
        let write = |path: String, content: &str| files::write(&self.root.at(&path), content);
        let ca_file = self.root.at(&Ca::Cluster.path("crt"));
        let ca = fs::read_to_string(&ca_file).map_err(failed("read", &ca_file))?;
        let local = SocketAddr::new(leaves.address, leaves.port).to_string();
        for (leaf, pair) in &leaves.pairs {
            let server = match leaf {
                Leaf::Admin | Leaf::SuperAdmin => &leaves.endpoint,
                Leaf::ControllerManager | Leaf::Scheduler | Leaf::Kubelet => &local,
                _ => {
                    write(format!("{PKI}/{leaf}.key"), &pair.key)?;
                    write(format!("{PKI}/{leaf}.crt"), &pair.certificate)?;
                    continue;
                }
            };
            let config = kubeconfig("kubernetes", server, &ca, &leaf.to_string(), pair);
            write(format!("/etc/kubernetes/{leaf}.conf"), &config)?;
        }
        Ok(write(format!("{PKI}/ca-chain.crt"), &leaves.chain)?)
    }
}

/// kubeadm names a node by its host name, in lower case.
fn check_owner(leaves: &Leaves, name: &str, addresses: &[IpAddr]) -> Result<(), String> {
    let (Leaves { node, address, .. }, name) = (leaves, name.to_ascii_lowercase());
    if name != *node && name.split('.').next() != Some(node) {
        Err(format!("they are for {node}, and this machine is {name}"))
    } else if !addresses.contains(address) {
        Err(format!("they are for {address}, which is not an address of this machine"))
    } else {
        Ok(())
    }
}
