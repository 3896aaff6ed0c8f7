//! The two ways into the emulator: loopback sockets, and a transport without any.

use std::io;
use std::net::Ipv4Addr;
use std::sync::Arc;

use azure_core::error::ErrorKind;
use azure_core::http::{AsyncRawResponse, Body, HttpClient, headers::Headers};
use futures::stream;
use http_body_util::combinators::BoxBody;
use http_body_util::{BodyExt, Full, Limited, StreamBody};
use hyper::body::{Bytes, Frame, Incoming};
use hyper_util::rt::TokioIo;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::pki_types::PrivateKeyDer;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpSocket};
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;

use super::http::{Outcome, Request};
use super::world::World;

const MAX_REQUEST: usize = 1 << 20;
static FILLER: Bytes = Bytes::from_static(&[b' '; 16 * 1024]);

/// A throwaway CA as PEM, and a server certificate from it. The CA's key is dropped here.
pub fn certificates(
    domain: &str,
) -> Result<(String, TlsAcceptor), Box<dyn std::error::Error + Send + Sync>> {
    // The default, P-384, would add 2 ms to each connection.
    let new_key = || KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256);
    let mut authority = CertificateParams::default();
    authority.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    authority.key_usages = vec![rcgen::KeyUsagePurpose::KeyCertSign];
    authority.distinguished_name.push(DnType::CommonName, "bootseal emulator CA");
    let authority = CertifiedIssuer::self_signed(authority, new_key()?)?;

    let names = [format!("*.{domain}"), domain.into(), "localhost".into(), "127.0.0.1".into()];
    let (mut server, key) = (CertificateParams::new(names)?, new_key()?);
    server.use_authority_key_identifier_extension = true;
    let chain = vec![server.signed_by(&key, &authority)?.into()];
    let config = rustls::ServerConfig::builder_with_provider(crate::net::tls::crypto())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(chain, PrivateKeyDer::Pkcs8(key.serialize_der().into()))?;
    Ok((authority.pem(), Arc::new(config).into()))
}

pub fn listen(port: u16) -> io::Result<TcpListener> {
    let socket = TcpSocket::new_v4()?;
    socket.set_reuseaddr(true)?;
    socket.bind((Ipv4Addr::LOCALHOST, port).into())?;
    socket.listen(4096)
}

/// Serves until it is dropped, and its connections with it.
pub async fn accept(world: Arc<World>, listener: TcpListener, tls: Option<TlsAcceptor>) {
    let mut connections = JoinSet::new();
    loop {
        while connections.try_join_next().is_some() {}
        let Ok((socket, _)) = listener.accept().await else {
            // Out of file descriptors, until a connection ends.
            connections.join_next().await;
            continue;
        };
        let (world, tls) = (Arc::clone(&world), tls.clone());
        connections.spawn(async move {
            socket.set_nodelay(true)?;
            let delay = world.lock().config.connection_delay(tls.is_some());
            world.wait(delay).await;
            match tls {
                Some(tls) => serve(&world, tls.accept(socket).await?, "https").await,
                None => serve(&world, socket, "http").await,
            }
        });
    }
}

async fn serve(
    world: &World,
    io: impl AsyncRead + AsyncWrite + Unpin,
    scheme: &str,
) -> io::Result<()> {
    let service = hyper::service::service_fn(|request| respond(world, request, scheme));
    let connection =
        hyper::server::conn::http1::Builder::new().serve_connection(TokioIo::new(io), service);
    connection.await.map_err(io::Error::other)
}

async fn respond(
    world: &World,
    request: hyper::Request<Incoming>,
    scheme: &str,
) -> io::Result<hyper::Response<BoxBody<Bytes, std::convert::Infallible>>> {
    let (head, body) = request.into_parts();
    let headers: std::collections::HashMap<_, _> = (head.headers.iter())
        .map(|(name, value)| (name.to_string(), value.to_str().unwrap_or_default().to_owned()))
        .collect();
    let host = headers.get("host").map_or("localhost", String::as_str);
    let request = Request {
        method: head.method.to_string(),
        url: format!("{scheme}://{host}{}", head.uri).parse().map_err(io::Error::other)?,
        body: Limited::new(body, MAX_REQUEST)
            .collect()
            .await
            .map_err(io::Error::other)?
            .to_bytes()
            .into(),
        headers,
    };
    let response = hyper::Response::builder();
    match world.handle(request).await {
        Outcome::HangUp => return Err(io::ErrorKind::ConnectionAborted.into()),
        Outcome::Endless => {
            let frames = stream::repeat_with(|| Ok(Frame::data(FILLER.clone())));
            response.body(BodyExt::boxed(StreamBody::new(frames)))
        }
        Outcome::Whole(answer) => (answer.headers.into_iter())
            .fold(response.status(answer.status), |response, (name, value)| {
                response.header(name, value)
            })
            .body(Full::from(answer.body).boxed()),
    }
    .map_err(io::Error::other)
}

/// Without sockets a test can pause the clock, and no request can leave the process.
#[async_trait::async_trait]
impl HttpClient for World {
    async fn execute_request(
        &self,
        request: &azure_core::http::Request,
    ) -> azure_core::Result<AsyncRawResponse> {
        let headers = request.headers().iter();
        let request = Request {
            method: request.method().as_str().into(),
            url: request.url().clone(),
            headers: headers
                .map(|(name, value)| (name.as_str().into(), value.as_str().into()))
                .collect(),
            body: if let Body::Bytes(bytes) = request.body() { bytes.to_vec() } else { Vec::new() },
        };
        let mut headers = Headers::new();
        match self.handle(request).await {
            Outcome::HangUp => {
                Err(azure_core::Error::with_message(ErrorKind::Io, "connection closed"))
            }
            Outcome::Endless => {
                let body = stream::repeat_with(|| Ok(FILLER.clone()));
                Ok(AsyncRawResponse::new(200.into(), headers, Box::pin(body)))
            }
            Outcome::Whole(answer) => {
                answer.headers.into_iter().for_each(|(name, value)| headers.insert(name, value));
                Ok(AsyncRawResponse::from_bytes(answer.status.into(), headers, answer.body))
            }
        }
    }
}

impl std::fmt::Debug for World {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Emulator")
    }
}
