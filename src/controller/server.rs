//! The two listeners: the webhook over TLS, and health and metrics without.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures::future::OptionFuture;
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::{Body, Bytes, Incoming};
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpSocket};
use tokio::sync::{Semaphore, oneshot};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::Replica;
use super::admission::{self, Answer, review};
use super::certificate::Certificate;
use super::client::Error;
use super::metrics::Admission;
use super::view::Bootstrap;

/// A review holds a Secret of 1 MiB twice, in base64.
const MAX_REVIEW: usize = 8 << 20;
const PATIENCE: Duration = Duration::from_secs(30);
/// Reviews over this size take turns, which bounds the memory of a burst.
const LARGE_REVIEW: u64 = 256 << 10;
static LARGE_REVIEWS: Semaphore = Semaphore::const_new(4);
const CACHE_POLL: Duration = Duration::from_millis(5);

/// Serves on a thread of its own, which no other work can delay, until the result is dropped.
/// Without a certificate there is no webhook.
pub async fn start(
    replica: &Arc<Replica>,
    certificate: Option<Certificate>,
) -> Result<oneshot::Sender<()>, Error> {
    let (replica, (keep, dropped)) = (Arc::clone(replica), oneshot::channel::<()>());
    let (report, started) = oneshot::channel();
    let listeners = async move {
        let secure = certificate.as_ref().map(|_| listen(replica.options.webhook_address));
        let (secure, plain) = match (secure.transpose(), listen(replica.options.health_address)) {
            (Ok(secure), Ok(plain)) => (secure, plain),
            (Err(error), _) | (_, Err(error)) => return drop(report.send(Err(error))),
        };
        let webhook =
            OptionFuture::from(secure.map(|it| serve(Arc::clone(&replica), it, certificate)));
        drop(report.send(Ok(())));
        tokio::select! {
            _ = dropped => {}
            Some(never) = webhook => match never {},
            never = serve(replica, plain, None) => match never {},
        }
    };
    std::thread::spawn(|| {
        tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()
            .map(|r| r.block_on(listeners))
    });
    started.await.map_err(|_| Error::new("cannot start the webhook's thread"))?.map(|()| keep)
}

fn listen(address: SocketAddr) -> Result<TcpListener, Error> {
    let bind = || {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        socket.listen(1024)
    };
    bind().map_err(|error| Error::new(format_args!("cannot listen on {address}: {error}")))
}

/// With a certificate it serves the webhook, and without one health and metrics.
async fn serve(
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

const TEXT: &str = "text/plain; charset=utf-8";
const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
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
        (false, &Method::GET, "/readyz") if replica.cache.broken_watch().is_some() => {
            unavailable("a watch is broken; see the log")
        }
        (false, &Method::GET, "/healthz" | "/readyz") => Ok((TEXT, "ok\n".into())),
        (false, &Method::GET, "/metrics") => Ok((
            OPEN_METRICS,
            replica.metrics.render(&replica.cache, replica.options.signer.is_some()),
        )),
        _ => Err((StatusCode::NOT_FOUND, "no such path")),
    }
}

async fn hold(replica: &Replica, body: Incoming) -> Reply {
    #[derive(serde::Deserialize)]
    struct Review {
        request: admission::Request,
    }
    let began = Instant::now();
    let is_small = body.size_hint().exact().is_some_and(|size| size <= LARGE_REVIEW);
    let _turn = if is_small { None } else { LARGE_REVIEWS.acquire().await.ok() };
    let body = timeout(PATIENCE, Limited::new(body, MAX_REVIEW).collect()).await;
    let Ok(Ok(body)) = body else {
        return Err((StatusCode::BAD_REQUEST, "the body is over 8 MiB, or did not arrive"));
    };
    // The parser's own words may quote the Secret.
    let Ok(Review { request }) = serde_json::from_slice(&body.to_bytes()) else {
        return Err((StatusCode::BAD_REQUEST, "the body is not an AdmissionReview"));
    };

    let answer = answer(replica, &request).await;
    if !request.dry_run {
        replica.metrics.admission_seconds.observe(began.elapsed().as_secs_f64());
        replica.metrics.admitted(match answer {
            Answer { refusal: Some(_), .. } => Admission::Refused,
            Answer { holds: true, .. } => Admission::Held,
            _ => Admission::Unchanged,
        });
    }
    Ok(("application/json", answer.to_review(&request.uid).to_string()))
}

/// Waits a moment for the inspector, and for a machine that was just made. Without them the
/// payload is held all the same, and only the audit log says less.
async fn answer(replica: &Replica, request: &admission::Request) -> Answer {
    let (namespace, end) = (&request.namespace, Instant::now() + replica.options.admission_wait);
    let Some(cluster) = replica.cache.read(namespace, |known| request.guarded_cluster(known))
    else {
        return Answer::default();
    };
    let (mut secret, payload) = Bootstrap::read(&request.object).unzip();
    if let (Some(secret), Some(Some(payload))) = (&mut secret, payload) {
        let contents = timeout_at(end, replica.inspector.contents(namespace, payload)).await;
        secret.contents = contents.ok().and_then(Result::ok);
    }
    loop {
        let ask = |known: &_| review(known, request, &cluster, secret.as_ref());
        match replica.cache.read(namespace, ask) {
            answer if answer.deferred && Instant::now() + CACHE_POLL < end => {
                sleep(CACHE_POLL).await
            }
            answer => return answer,
        }
    }
}
