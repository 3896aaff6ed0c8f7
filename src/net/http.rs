//! One HTTP exchange, bounded in time and size.

use std::error::Error as _;
use std::sync::Arc;
use std::time::Duration;

use azure_core::error::ErrorKind;
use azure_core::http::headers::Headers;
use azure_core::http::{AsyncRawResponse, Body, HttpClient, RawResponse, Request};
use futures::{TryStreamExt, future::join_all};
use rustls::CertificateError;
use rustls::pki_types::CertificateDer;
use tokio::sync::OnceCell;
use url::Url;

use super::fault::{Fault, Kind};
use super::preconnect::{self, Preconnect};
use super::resolver::{Resolver, Unresolved};
use super::tls;
use crate::ticket::Proxy;

/// Sends one request, and reads at most `limit` bytes of its answer.
pub async fn exchange(
    wire: &dyn HttpClient,
    request: &Request,
    timeout: Duration,
    limit: usize,
) -> Result<RawResponse, Fault> {
    let whole = async {
        let response = wire.execute_request(request).await.map_err(|error| fault_in(&error))?;
        let (status, headers, mut stream) = response.deconstruct();
        let mut body = Vec::new();
        while let Some(bytes) = stream.try_next().await.map_err(|error| fault_in(&error))? {
            if body.len() + bytes.len() > limit {
                return Err(Fault::new(Kind::Garbled, format!("over {limit} bytes")));
            }
            body.extend_from_slice(&bytes);
        }
        Ok(RawResponse::from_bytes(status, headers, body))
    };
    let late = |_| Err(Fault::new(Kind::Timeout, format!("{}s", timeout.as_secs())));
    tokio::time::timeout(timeout, whole).await.unwrap_or_else(late)
}

/// Finds the cause in an SDK error, whose own message hides it.
pub fn fault_in(error: &azure_core::Error) -> Fault {
    if let Some(fault) = error.downcast_ref::<Fault>() {
        return fault.clone();
    }
    let inner = error.source().and_then(|source| source.downcast_ref::<azure_core::Error>());
    match (error.kind(), error.source().and_then(|source| source.downcast_ref::<Fault>()), inner) {
        (_, Some(fault), _) => fault.clone(),
        (.., Some(inner)) => fault_in(inner),
        (ErrorKind::Io | ErrorKind::Connection, ..) => {
            Fault::new(Kind::Connection, error.to_string())
        }
        (ErrorKind::HttpResponse { status, .. }, ..) if matches!(**status, 408 | 429 | 500..) => {
            Fault::new(Kind::Unavailable, status.to_string())
        }
        // The SDK's innermost error has the cause; the ones around it add only its own names.
        _ => Fault::new(Kind::Login, error.to_string()),
    }
}

impl From<Fault> for azure_core::Error {
    fn from(fault: Fault) -> Self {
        Self::new(ErrorKind::Other, fault)
    }
}

/// How requests leave the machine.
#[derive(Clone, Debug)]
pub enum Route {
    Direct,
    Through(Proxy),
    /// `HTTPS_PROXY` and `NO_PROXY`.
    Environment,
}

/// reqwest, without redirects, built on first use.
#[derive(Debug)]
pub struct Http {
    route: Route,
    /// Besides the system's; `None` for a client that needs no trust at all.
    roots: Option<Vec<CertificateDer<'static>>>,
    client: OnceCell<reqwest::Client>,
}

impl Http {
    pub fn new(route: Route, roots: Option<Vec<CertificateDer<'static>>>) -> Arc<Self> {
        Arc::new(Self { route, roots, client: OnceCell::new() })
    }

    /// Loads the trust roots and opens connections to `origin`, in the background.
    pub fn connect_ahead(self: Arc<Self>, origin: Url, connections: usize) {
        tokio::spawn(async move {
            if let Ok(client) = self.client().await {
                let requests = (0..connections).map(|_| client.head(origin.clone()).send());
                preconnect::ahead(join_all(requests)).await;
            }
        });
    }

    async fn client(&self) -> Result<&reqwest::Client, Fault> {
        let broken = |error: &dyn std::fmt::Display| Fault::new(Kind::Rejected, error.to_string());
        self.client
            .get_or_try_init(|| async {
                let tls = tls::client(self.roots.clone()).map_err(|error| broken(&error))?;
                let builder = reqwest::Client::builder()
                    .tls_backend_preconfigured(tls)
                    .redirect(reqwest::redirect::Policy::none())
                    .dns_resolver(Resolver::default())
                    .connector_layer(tower::layer::layer_fn(Preconnect::new));
                match &self.route {
                    Route::Direct => Ok(builder.no_proxy()),
                    Route::Through(proxy) => reqwest::Proxy::all(proxy.expose().clone())
                        .map(|proxy| builder.proxy(proxy)),
                    Route::Environment => Ok(builder),
                }
                .and_then(reqwest::ClientBuilder::build)
                .map_err(|error| broken(&error.without_url()))
            })
            .await
    }
}

#[async_trait::async_trait]
impl HttpClient for Http {
    async fn execute_request(&self, request: &Request) -> azure_core::Result<AsyncRawResponse> {
        let method = request.method().as_str().parse().unwrap_or_default();
        let mut outgoing = self.client().await?.request(method, request.url().clone());
        for (name, value) in request.headers().iter() {
            outgoing = outgoing.header(name.as_str(), value.as_str());
        }
        if let Body::Bytes(bytes) = request.body() {
            outgoing = outgoing.body(bytes.clone());
        }
        let proxied = matches!(self.route, Route::Through(_));
        let response = outgoing.send().await.map_err(|error| transport_fault(error, proxied))?;

        let mut headers = Headers::new();
        for (name, value) in response.headers() {
            headers.insert(name.as_str().to_owned(), value.to_str().unwrap_or_default().to_owned());
        }
        let status = response.status().as_u16().into();
        let body = futures::stream::try_unfold(response, |mut response| async {
            let chunk = response.chunk().await.map_err(|error| transport_fault(error, false))?;
            Ok(chunk.map(|bytes| (bytes, response)))
        });
        Ok(AsyncRawResponse::new(status, headers, Box::pin(body)))
    }
}

fn transport_fault(error: reqwest::Error, proxied: bool) -> Fault {
    let error = error.without_url();
    // An I/O error's `source` skips the error that it wraps.
    let chain = std::iter::successors(
        Some(&error as &(dyn std::error::Error + 'static)),
        |&link| match link.downcast_ref::<std::io::Error>().and_then(std::io::Error::get_ref) {
            Some(wrapped) => Some(wrapped),
            None => link.source(),
        },
    );
    let cause = chain.last().unwrap_or(&error);
    let kind = match cause.downcast_ref::<rustls::Error>() {
        Some(rustls::Error::InvalidCertificate(
            CertificateError::ExpiredContext { .. } | CertificateError::NotValidYetContext { .. },
        )) => Kind::Clock,
        Some(rustls::Error::InvalidCertificate(_)) => Kind::Untrusted,
        _ if proxied && error.is_connect() => Kind::Proxy,
        _ if cause.is::<Unresolved>() => Kind::Dns,
        _ => Kind::Connection,
    };
    Fault::new(kind, cause.to_string())
}
