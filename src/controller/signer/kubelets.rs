//! Signing the client certificates of a workload cluster's kubelets, which its own controller
//! manager approves and has no key for.

use std::collections::HashSet;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use futures::{StreamExt, TryStreamExt};
use http_body_util::Limited;
use hyper::Response;
use k8s_openapi::ByteString;
use k8s_openapi::api::certificates::v1::CertificateSigningRequest as Request;
use k8s_openapi::api::core::v1::ObjectReference;
use kube::api::{Patch, PatchParams};
use kube::client::{ClientBuilder, DynBody};
use kube::config::Kubeconfig;
use kube::runtime::events::EventType::Warning;
use kube::runtime::watcher::{self, Event, watcher};
use kube::{Api, ResourceExt};
use rustls::pki_types::{CertificateSigningRequestDer, SubjectPublicKeyInfoDer, pem::PemObject};
use serde_json::json;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};
use tower::util::MapResponseLayer;
use x509_cert::der::oid::db::rfc4519;
use x509_cert::der::{Decode, Encode};
use x509_cert::ext::pkix::name::DirectoryString;
use x509_cert::request::CertReq;
use x509_cert::spki::SubjectPublicKeyInfoOwned as Spki;

use super::Signer;
use super::issuer::Issuer;
use super::profile::{self, DAY, MASTERS, host_and_port};
use crate::controller::client::Error;
use crate::controller::lock;
use crate::controller::metrics::Action;
use crate::controller::names::AltName;
use crate::controller::note::{Note, Reason};
use crate::controller::view::Cluster;
use crate::format::leaves::kubeconfig;
use crate::text::printable;

const KUBELET_CLIENT: &str = "kubernetes.io/kube-apiserver-client-kubelet";
const PAUSE: [Duration; 2] = [Duration::from_secs(1), Duration::from_secs(10)];
const CALL_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_REMEMBERED: usize = 10_000;
/// A tenant's API server must not exhaust the signer that all share. A watch that reaches the
/// limit is started again.
const PAGE: u32 = 16;
const MAX_ANSWER: usize = 32 << 20;

/// Since when a watch has been failing, and why at last.
type Failure = Arc<Mutex<Option<(Instant, Note)>>>;

/// One cluster's watch, which ends when this is dropped.
pub struct Running {
    /// Its endpoint, and the certificates of its CA.
    serves: (String, String),
    failure: Failure,
    _task: JoinSet<()>,
}

impl Running {
    pub fn failing_for(&self, time: Duration) -> Option<Note> {
        lock(&self.failure).clone().filter(|(since, _)| since.elapsed() >= time).map(|it| it.1)
    }
}

impl Signer {
    /// Keeps `running` if it is still the right one. The cluster's kubeconfig is never used, since
    /// a tenant can write it.
    pub fn sign_kubelets(
        self: &Arc<Self>,
        running: Option<Running>,
        cluster: &Cluster,
        issuer: Issuer,
    ) -> Option<Running> {
        let (host, port) = cluster.endpoint.as_ref()?;
        let tenant = (&*issuer.key.namespace, &*issuer.key.cluster);
        crate::controller::names::admit(&self.cx.cache.allow.certificate_names, tenant, host)
            .ok()?;
        let serves = (host_and_port(host, *port), issuer.chain_pem().ok()?);
        running.filter(|it| it.serves == serves).or_else(|| {
            let (signer, about, server) =
                (Arc::downgrade(self), cluster.reference.clone(), serves.0.clone());
            let (mut task, failure) = (JoinSet::new(), Failure::default());
            let (told, shared) = (HashSet::new(), Arc::clone(&failure));
            task.spawn(Watch { signer, issuer, about, server, told, failure: shared }.run());
            Some(Running { serves, failure, _task: task })
        })
    }
}

struct Watch {
    signer: Weak<Signer>,
    issuer: Issuer,
    about: ObjectReference,
    server: String,
    /// The requests that have had their Event.
    told: HashSet<Option<String>>,
    failure: Failure,
}

impl Watch {
    async fn run(mut self) {
        loop {
            match self.connect().await {
                // Its own certificate is renewed halfway.
                Ok(api) => drop(timeout(DAY / 2, self.follow(&api)).await),
                Err(note) => self.pause(note).await,
            }
        }
    }

    /// The pause grows with the outage.
    async fn pause(&mut self, note: Note) {
        let before = lock(&self.failure).clone();
        if before.as_ref().is_none_or(|(_, told)| *told != note) {
            let key = &self.issuer.key;
            let (namespace, cluster) = (&key.namespace, &key.cluster);
            tracing::warn!(
                "{namespace}: cannot sign for the kubelets of cluster {cluster}: {note}"
            );
        }
        let since = before.map_or_else(Instant::now, |(since, _)| since);
        *lock(&self.failure) = Some((since, note));
        sleep(since.elapsed().clamp(PAUSE[0], PAUSE[1])).await;
    }

    async fn connect(&self) -> Result<Api<Request>, Note> {
        let profile = profile::client("bootseal-signer", Some(MASTERS), DAY);
        let pair = self.issuer.issue_pair(&profile, "the signer's own access").await?;
        let text = kubeconfig("workload", &self.server, &self.issuer.pem()?, "signer", &pair);
        let unusable =
            |_| Note::new(Reason::KubernetesError, "the cluster's endpoint cannot be used");
        let config = Kubeconfig::from_yaml(&text).map_err(unusable)?;
        let config = kube::Config::from_custom_kubeconfig(config, &Default::default()).await;
        let limit = MapResponseLayer::new(|answer: Response<Box<DynBody>>| {
            answer.map(|body| Limited::new(body, MAX_ANSWER))
        });
        let client = ClientBuilder::try_from(config.map_err(unusable)?).map_err(Error::from)?;
        Ok(Api::all(client.with_layer(&limit).build()))
    }

    /// Each failure ends in a new listing, so that no request is forgotten.
    async fn follow(&mut self, api: &Api<Request>) {
        loop {
            let mut events =
                watcher(api.clone(), watcher::Config::default().page_size(PAGE)).boxed();
            let outcome = async {
                while let Some(event) = events.try_next().await.map_err(Error::new)? {
                    match event {
                        Event::Apply(it) | Event::InitApply(it) => self.answer(api, &it).await?,
                        Event::InitDone => *lock(&self.failure) = None,
                        Event::Init | Event::Delete(_) => {}
                    }
                }
                Ok(())
            };
            if let Err(note) = outcome.await {
                self.pause(note).await;
            }
        }
    }

    async fn answer(&mut self, api: &Api<Request>, request: &Request) -> Result<(), Note> {
        let Some(signer) = self.signer.upgrade().filter(|_| is_due(request)) else { return Ok(()) };
        let name = printable(&request.name_any());
        let (node, key) = match judge(request) {
            Ok(accepted) => accepted,
            Err(why) => {
                if self.told.len() >= MAX_REMEMBERED {
                    self.told.clear();
                }
                if self.told.insert(request.uid()) {
                    let message =
                        format!("CertificateSigningRequest {name} is left unsigned: {why}");
                    signer
                        .cx
                        .client
                        .tell(&self.about, Warning, &Note::new(Reason::RequestRefused, message))
                        .await;
                }
                return Ok(());
            }
        };
        let asked =
            request.spec.expiration_seconds.map(|it| Duration::from_secs(it.unsigned_abs().into()));
        let profile = profile::kubelet(
            &node,
            asked.into_iter().fold(signer.options.kubelet_life, Duration::min),
        );
        let by = request.spec.username.as_deref().unwrap_or_default();
        let certificate =
            self.issuer.issue(&profile, key, &format!("request {name} of {by}")).await?;
        let patch = Patch::Merge(json!({
            "metadata": {"resourceVersion": request.resource_version()},
            "status": {"certificate": ByteString(certificate.into())},
        }));
        let (name, params) = (request.name_any(), PatchParams::default());
        let patched = timeout(CALL_TIMEOUT, api.patch_status(&name, &params, &patch)).await;
        match patched.map_err(Error::new)?.map_err(Error::from) {
            // It has changed or gone, and the watch is about to say how.
            Err(error) if matches!(error.code, Some(404 | 409)) => {}
            outcome => outcome.map(|_| signer.cx.metrics.acted(Action::Issue))?,
        }
        Ok(())
    }
}

/// Whether it is approved and unsigned, and the controller manager would have signed it.
fn is_due(request: &Request) -> bool {
    let Some(status) = &request.status else { return false };
    let has = |kind: &str| {
        status.conditions.iter().flatten().any(|it| it.type_ == kind && it.status == "True")
    };
    request.spec.signer_name.starts_with("kubernetes.io/")
        && has("Approved")
        && !has("Denied")
        && !has("Failed")
        && status.certificate.is_none()
}

/// The node and its key. Nothing else of a request reaches the certificate.
fn judge(request: &Request) -> Result<(String, Spki), &'static str> {
    let usages: Vec<_> = request.spec.usages.iter().flatten().map(String::as_str).collect();
    if request.spec.signer_name != KUBELET_CLIENT {
        return Err("only the client certificates of kubelets are signed");
    } else if !usages.contains(&"client auth")
        || usages
            .iter()
            .any(|it| !["client auth", "digital signature", "key encipherment"].contains(it))
    {
        return Err("its usages are not a client's");
    }
    let der = CertificateSigningRequestDer::from_pem_slice(&request.spec.request.0).ok();
    let parsed = der.and_then(|der| CertReq::from_der(&der).ok()).ok_or("it cannot be parsed")?;
    let subject = parsed.info.subject.iter().map(|part| {
        let text = DirectoryString::from_der(&part.value.to_der().ok()?).ok()?;
        Some((part.oid, String::from(text)))
    });
    let node = match subject.collect::<Option<Vec<_>>>().as_deref() {
        Some(
            [(rfc4519::O, group), (rfc4519::CN, name)] | [(rfc4519::CN, name), (rfc4519::O, group)],
        ) if group == "system:nodes" => name.strip_prefix("system:node:").map(String::from),
        _ => None,
    };
    let node = node.filter(|node| AltName::parse(node).is_ok_and(|name| name.to_string() == *node));
    let node = node.ok_or("its subject is not exactly a node's")?;
    is_self_signed(&parsed).ok_or("it is not signed by its own key")?;
    Ok((node, parsed.info.public_key))
}

/// ring takes no RSA key under 2048 bits, so this refuses weak keys too.
fn is_self_signed(request: &CertReq) -> Option<()> {
    let key = SubjectPublicKeyInfoDer::from(request.info.public_key.to_der().ok()?);
    let (key, signed) =
        (webpki::RawPublicKeyEntity::try_from(&key).ok()?, request.info.to_der().ok()?);
    let mut algorithms = crate::net::tls::crypto().signature_verification_algorithms.all.iter();
    algorithms.find_map(|it| key.verify_signature(*it, &signed, request.signature.raw_bytes()).ok())
}
