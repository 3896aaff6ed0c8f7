//! Version 6 of Terraform's plugin protocol, for a provider of one kind of resource.

mod calls;
mod messages;
mod tls;
mod value;

use std::io::Write;
use std::sync::Arc;

use hyper::server::conn::http2;
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::net::TcpListener;

use self::calls::Server;
pub use self::messages::Attribute;
pub use self::value::Value;
use crate::{Exit, Failure};

/// Terraform sets it, so that a plugin can tell that no person started it.
const COOKIE: [&str; 2] =
    ["TF_PLUGIN_MAGIC_COOKIE", "d602bf8f470bc67ca7faa0386276bbdd4330efaf76d1a219cb4d6991ca9872b2"];

/// Each is a summary and its detail.
pub type Warnings = Vec<(&'static str, String)>;

/// What Terraform asks of a provider. A state is [`Value::Null`] for a resource that does not exist.
#[async_trait::async_trait]
pub trait Provider: Send + Sync + 'static {
    /// The resource's type, and the version of its state.
    const RESOURCE: (&'static str, i64);

    /// The attributes of the provider's block, and of the resource's.
    fn schemas() -> [Vec<Attribute>; 2];
    /// Puts a remedy in the words of the configuration.
    fn reword(hint: &str) -> String;
    fn configure(&self, config: &Value) -> Result<(), Failure>;
    fn validate(&self, config: &Value) -> Result<(), Failure>;
    /// Takes over the state of another type of resource.
    fn adopt(&self, source_type: &str, source: &Value) -> Result<Value, Failure>;
    async fn refresh(&self, state: &mut Value, warnings: &mut Warnings) -> Result<(), Failure>;
    fn plan(
        &self,
        state: &Value,
        config: &Value,
        warnings: &mut Warnings,
    ) -> Result<Value, Failure>;
    /// Terraform stores `state` as it is left, also after a failure or an interruption.
    async fn apply(
        &self,
        state: &mut Value,
        planned: &Value,
        config: &Value,
        warnings: &mut Warnings,
    ) -> Result<(), Failure>;
}

fn system(error: impl std::fmt::Display) -> Failure {
    Failure::new(
        Exit::System,
        format!("cannot serve Terraform: {error}"),
        "check that loopback is up",
    )
}

/// Answers the Terraform that started this process, until it has done.
pub async fn serve(provider: impl Provider) -> Result<(), Failure> {
    if std::env::var(COOKIE[0]).as_deref() != Ok(COOKIE[1]) {
        let message = concat!(
            "this is version ",
            env!("CARGO_PKG_VERSION"),
            " of a plugin, which Terraform or OpenTofu starts"
        );
        return Err(Failure::new(Exit::Usage, message, "docs/terraform.md says where to put it"));
    }
    let client = std::env::var("PLUGIN_CLIENT_CERT").map_err(|_| {
        let message = "without TLS, any local user could act with this provider's login";
        Failure::new(Exit::Setup, message, "unset TF_DISABLE_PLUGIN_TLS")
    })?;
    let (acceptor, certificate) = tls::acceptor(&client).map_err(system)?;
    let listener = TcpListener::bind("127.0.0.1:0").await.map_err(system)?;
    let address = listener.local_addr().map_err(system)?;
    writeln!(std::io::stdout(), "1|6|tcp|{address}|grpc|{certificate}").map_err(system)?;

    let server = Arc::new(Server::new(provider));
    let mut orphaned = std::pin::pin!(orphaned());
    loop {
        let connection = tokio::select! {
            accepted = listener.accept() => accepted.map_err(system)?.0,
            // Terraform gets the same Ctrl-C, and says when to stop.
            _ = tokio::signal::ctrl_c() => continue,
            () = server.ended.notified() => return Ok(()),
            () = &mut orphaned => return Ok(()),
        };
        let (server, acceptor) = (Arc::clone(&server), acceptor.clone());
        let service =
            hyper::service::service_fn(move |request| Arc::clone(&server).answer(request));
        tokio::spawn(async move {
            connection.set_nodelay(true).ok()?;
            let stream = TokioIo::new(acceptor.accept(connection).await.ok()?);
            http2::Builder::new(TokioExecutor::new()).serve_connection(stream, service).await.ok()
        });
    }
}

/// A Terraform that was killed must not leave a process behind that is logged in.
#[cfg(unix)]
async fn orphaned() {
    let parent = std::os::unix::process::parent_id();
    while std::os::unix::process::parent_id() == parent {
        tokio::time::sleep(std::time::Duration::from_secs(1)).await;
    }
}

#[cfg(not(unix))]
async fn orphaned() {
    std::future::pending().await
}
