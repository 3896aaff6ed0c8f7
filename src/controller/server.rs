//! The two listeners: the webhook over TLS, and health and metrics without.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use http_body_util::{BodyExt, Full, Limited};
use hyper::body::{Bytes, Incoming};
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use kube::runtime::events::EventType;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpSocket};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};
use tokio_rustls::TlsAcceptor;
use zeroize::Zeroizing;

use super::admission::{self, review};
use super::api::REFUSED;
use super::client::Error;
use super::metrics::Counter;
use super::{Note, Replica};

/// A review holds a Secret of 1 MiB twice, in base64.
const MAX_REVIEW: usize = 8 << 20;
const PATIENCE: Duration = Duration::from_secs(30);
/// How long a review waits for the cache to show a machine that was made a moment ago.
const CACHE_LAG: Duration = Duration::from_secs(1);

pub fn listen(address: SocketAddr) -> Result<TcpListener, Error> {
    let bind = || {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        socket.listen(1024)
    };
    bind().map_err(|error| Error::new(format_args!("cannot listen on {address}: {error}")))
}

/// `tls.crt` and `tls.key` of a folder, read again for each connection.
pub struct Certificate {
    folder: PathBuf,
    chain: Vec<u8>,
    acceptor: TlsAcceptor,
    complaint: String,
}

impl Certificate {
    pub fn load(folder: PathBuf) -> Result<Self, Error> {
        let bad = |file: &str, why: &dyn std::fmt::Display| {
            Error::new(format_args!("{}: {why}", folder.join(file).display()))
        };
        let read = |file| std::fs::read(folder.join(file)).map_err(|error| bad(file, &error));
        let (chain, key) = (read("tls.crt")?, Zeroizing::new(read("tls.key")?));
        let certificates = CertificateDer::pem_slice_iter(&chain).collect::<Result<Vec<_>, _>>();
        let certificates = (certificates.ok().filter(|all| !all.is_empty()))
            .ok_or_else(|| bad("tls.crt", &"it is not a certificate in PEM"))?;
        let key = PrivateKeyDer::from_pem_slice(&key)
            .map_err(|_| bad("tls.key", &"it is not a private key in PEM"))?;
        let config = rustls::ServerConfig::builder_with_provider(crate::net::tls::crypto())
            .with_safe_default_protocol_versions()
            .and_then(|config| config.with_no_client_auth().with_single_cert(certificates, key))
            .map_err(|error| bad("tls.key", &error))?;
        Ok(Self { folder, chain, acceptor: Arc::new(config).into(), complaint: String::new() })
    }

    /// A pair that is half written, or broken, leaves the last good one in use.
    fn current(&mut self) -> TlsAcceptor {
        if std::fs::read(self.folder.join("tls.crt")).ok().as_ref() != Some(&self.chain) {
            match Self::load(self.folder.clone()) {
                Ok(renewed) => {
                    tracing::info!("serving a new certificate");
                    *self = renewed;
                }
                Err(error) if error.message != self.complaint => {
                    tracing::warn!("keeping the old certificate: {error}");
                    self.complaint = error.message;
                }
                Err(_) => {}
            }
        }
        self.acceptor.clone()
    }
}

/// With a certificate it serves the webhook, and without one health and metrics.
pub async fn serve(
    replica: Arc<Replica>,
    listener: TcpListener,
    mut certificate: Option<Certificate>,
) -> Infallible {
    let mut connections = JoinSet::new();
    loop {
        while connections.try_join_next().is_some() {}
        let Ok((socket, _)) = listener.accept().await else {
            // Out of file descriptors, until a connection ends.
            sleep(Duration::from_millis(100)).await;
            continue;
        };
        let (replica, tls) = (Arc::clone(&replica), certificate.as_mut().map(Certificate::current));
        connections.spawn(async move {
            let _ = socket.set_nodelay(true);
            match tls {
                None => converse(&replica, socket, false).await,
                Some(tls) => {
                    if let Ok(Ok(stream)) = timeout(PATIENCE, tls.accept(socket)).await {
                        converse(&replica, stream, true).await;
                    }
                }
            }
        });
    }
}

async fn converse(replica: &Arc<Replica>, io: impl AsyncRead + AsyncWrite + Unpin, secure: bool) {
    let service = hyper::service::service_fn(|request| async move {
        let (status, kind, body) = match route(replica, request, secure).await {
            Ok((kind, body)) => (StatusCode::OK, kind, body),
            Err((status, why)) => (status, TEXT, format!("{why}\n")),
        };
        let mut response = Response::builder().status(status).header("content-type", kind);
        // The API server then connects anew, to a replica that is staying.
        if replica.stopping.load(Relaxed) {
            response = response.header("connection", "close");
        }
        response.body(Full::new(Bytes::from(body)))
    });
    let mut http = hyper::server::conn::http1::Builder::new();
    // Longer than the API server keeps an idle connection, so that it never finds one closed.
    http.timer(TokioTimer::new()).header_read_timeout(Duration::from_secs(120));
    let _ = http.serve_connection(TokioIo::new(io), service).await;
}

const TEXT: &str = "text/plain; version=0.0.4; charset=utf-8";
type Reply = Result<(&'static str, String), (StatusCode, &'static str)>;

async fn route(replica: &Arc<Replica>, request: Request<Incoming>, secure: bool) -> Reply {
    let unavailable = |why| Err((StatusCode::SERVICE_UNAVAILABLE, why));
    match (secure, request.method(), request.uri().path()) {
        (true, &Method::POST, "/hold") | (false, &Method::GET, "/readyz")
            if !replica.cache.is_complete() =>
        {
            unavailable("the policies and machines are not all read yet")
        }
        (true, &Method::POST, "/hold") => hold(replica, request.into_body()).await,
        (false, &Method::GET, "/readyz") if replica.stopping.load(Relaxed) => {
            unavailable("shutting down")
        }
        (false, &Method::GET, "/healthz" | "/readyz") => Ok((TEXT, "ok\n".into())),
        (false, &Method::GET, "/metrics") => Ok((TEXT, replica.metrics.render(&replica.cache))),
        _ => Err((StatusCode::NOT_FOUND, "no such path")),
    }
}

async fn hold(replica: &Arc<Replica>, body: Incoming) -> Reply {
    #[derive(serde::Deserialize)]
    struct Review {
        request: admission::Request,
    }
    let body = timeout(PATIENCE, Limited::new(body, MAX_REVIEW).collect()).await;
    let Ok(Ok(body)) = body else {
        return Err((StatusCode::BAD_REQUEST, "the body is over 8 MiB, or did not arrive"));
    };
    // The parser's own words may quote the Secret.
    let Ok(Review { request }) = serde_json::from_slice(&body.to_bytes()) else {
        return Err((StatusCode::BAD_REQUEST, "the body is not an AdmissionReview"));
    };

    let (secret, began) = (request.secret(), Instant::now());
    let answer = loop {
        let ask = |known: &_| review(known, &request, secret.as_ref());
        match replica.cache.read(&request.namespace, ask) {
            answer if answer.deferred && began.elapsed() < CACHE_LAG => sleep(CACHE_LAG / 50).await,
            answer => break answer,
        }
    };
    if secret.is_some() && !request.dry_run {
        let outcome = match (&answer.refusal, answer.patch.is_empty()) {
            (Some(_), _) => "refused",
            (None, false) => "held",
            (None, true) => "unchanged",
        };
        replica.metrics.count(Counter::Admissions, outcome);
        if let (Some(note), Some(machine)) = (&answer.refusal, answer.machine.clone()) {
            let (replica, note) = (Arc::clone(replica), Note::new(REFUSED, &note.message));
            // The answer does not wait for it.
            tokio::spawn(
                async move { replica.client.tell(&machine, EventType::Warning, &note).await },
            );
        }
    }
    Ok(("application/json", answer.to_review(&request.uid).to_string()))
}
