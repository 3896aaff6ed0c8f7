//! Stand-ins for Key Vault, the metadata service, Entra ID and Resource Manager.
//!
//! They listen on loopback only, and are as awkward as the real ones: see `docs/emulator.md`.

mod arm;
mod config;
mod http;
mod keys;
mod secrets;
mod server;
mod tokens;
mod vault;
mod world;

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use azure_core::credentials::{AccessToken, TokenCredential, TokenRequestOptions};
use azure_core::time::OffsetDateTime;
use tokio::task::JoinSet;

pub use config::{
    Action, CLIENT_SECRET, Config, Fault, Principal, RESOURCE_GROUP, Right, SUBSCRIPTION, Service,
    TENANT, client_id, principal_id, resource_id,
};
pub use world::{Logged, Snapshot};

use self::world::World;
use crate::azure::Network;
use crate::settings::{Settings, Side};
use crate::ticket::{Roots, VaultUrl};

/// A running emulator. It stops, and forgets everything, when it is dropped.
pub struct Emulator {
    world: Arc<World>,
    tls_port: u16,
    metadata_port: u16,
    /// `None` without sockets.
    ca_pem: Option<String>,
    _servers: JoinSet<()>,
}

impl Emulator {
    /// Listens on two free loopback ports: one with TLS, and one for the metadata service.
    pub fn start(config: Config) -> io::Result<Self> {
        Self::start_on(config, 0, 0)
    }

    /// Listens on the given loopback ports; 0 picks a free one. It needs a tokio runtime.
    pub fn start_on(config: Config, tls_port: u16, metadata_port: u16) -> io::Result<Self> {
        let (ca_pem, tls) = server::certificates(&config.domain).map_err(io::Error::other)?;
        let (secure, plain) = (server::listen(tls_port)?, server::listen(metadata_port)?);
        let (tls_port, metadata_port) = (secure.local_addr()?.port(), plain.local_addr()?.port());
        let world = Arc::new(World::new(config, true));
        let mut servers = JoinSet::new();
        servers.spawn(server::accept(Arc::clone(&world), secure, Some(tls)));
        servers.spawn(server::accept(Arc::clone(&world), plain, None));
        Ok(Self { world, tls_port, metadata_port, ca_pem: Some(ca_pem), _servers: servers })
    }

    /// Serves [`Emulator::network`] alone, without sockets, so it works under a paused clock.
    pub fn in_memory(config: Config) -> Self {
        let world = Arc::new(World::new(config, false));
        Self { world, tls_port: 443, metadata_port: 9, ca_pem: None, _servers: JoinSet::new() }
    }

    /// The vault that exists from the start.
    pub fn vault(&self) -> VaultUrl {
        let url = format!("https://{}.{}", config::VAULT, self.suffix());
        url.parse().expect("the domain is a host name")
    }

    fn suffix(&self) -> String {
        format!("{}:{}", self.world.lock().config.domain, self.tls_port)
    }

    /// The certificate that clients must trust, as PEM; empty without sockets.
    pub fn ca_pem(&self) -> &str {
        self.ca_pem.as_deref().unwrap_or_default()
    }

    /// The variables that point both programs here, once [`Emulator::ca_pem`] is in `ca_file`.
    pub fn variables(&self, ca_file: &Path) -> Vec<(&'static str, String)> {
        let mut variables = self.endpoints();
        variables.extend([
            ("BOOTSEAL_CA_FILE", ca_file.display().to_string()),
            ("BOOTSEAL_VAULT", self.vault().to_string()),
            ("BOOTSEAL_IDENTITY", client_id("node").to_string()),
            ("BOOTSEAL_CREDENTIAL", "client-secret".into()),
            ("AZURE_AUTHORITY_HOST", format!("https://localhost:{}", self.tls_port)),
            ("AZURE_TENANT_ID", TENANT.into()),
            ("AZURE_SUBSCRIPTION_ID", SUBSCRIPTION.into()),
            ("AZURE_CLIENT_ID", client_id("operator").to_string()),
            ("AZURE_CLIENT_SECRET", CLIENT_SECRET.into()),
        ]);
        variables
    }

    fn endpoints(&self) -> Vec<(&'static str, String)> {
        vec![
            ("BOOTSEAL_IMDS_ENDPOINT", format!("http://127.0.0.1:{}", self.metadata_port)),
            ("BOOTSEAL_VAULT_SUFFIX", self.suffix()),
            ("BOOTSEAL_ARM_ENDPOINT", format!("https://localhost:{}", self.tls_port)),
        ]
    }

    /// The way here, for code in this process. Each `machine` has its own metadata service limits.
    pub fn network(&self, machine: usize) -> Network {
        let endpoints = self.endpoints();
        let lookup = |key: &crate::settings::Key| {
            endpoints
                .iter()
                .find(|(name, _)| *name == key.variable())
                .map(|(_, value)| value.clone())
        };
        let mut settings = Settings::collect(Side::Operator, lookup, |key| key.name())
            .expect("the emulator's endpoints are valid");
        settings
            .imds_endpoint
            .iter_mut()
            .for_each(|url| url.set_path(&format!("machine-{machine}")));
        let network = Network::new(Side::Node, &settings).expect("no file is read");
        match &self.ca_pem {
            Some(pem) => network.trusting(Roots::from_pem(pem.as_bytes()).ok().as_ref()),
            None => network.over(self.transport()),
        }
    }

    /// Takes requests without a socket, for any client of the Azure SDK.
    pub fn transport(&self) -> Arc<dyn azure_core::http::HttpClient> {
        Arc::clone(&self.world) as _
    }

    /// A login as the principal of this name, such as `operator`.
    pub fn credential(&self, name: &str) -> Arc<dyn TokenCredential> {
        Arc::new(Credential { world: Arc::clone(&self.world), name: name.into() })
    }

    /// Changes the behaviour from now on.
    pub fn configure(&self, change: impl FnOnce(&mut Config)) {
        change(&mut self.world.lock().config);
    }

    /// What the vaults hold, and what was asked so far.
    pub fn snapshot(&self) -> Snapshot {
        self.world.lock().snapshot()
    }

    /// Makes or changes a VM, a scale set or an instance, at a path such as `virtualMachines/web-1`.
    /// Besides what Azure takes, `body` may have the machine's `console`, which turns boot
    /// diagnostics on.
    pub fn put_compute(&self, path: &str, body: serde_json::Value) {
        self.world.lock().put_compute(path, body);
    }

    /// Replaces a secret's value in place, or with `None` makes it vanish. False if there is none.
    pub fn tamper(&self, name: &str, value: Option<&str>) -> bool {
        self.world.lock().tamper(name, value)
    }
}

#[derive(Debug)]
struct Credential {
    world: Arc<World>,
    name: String,
}

#[async_trait::async_trait]
impl TokenCredential for Credential {
    async fn get_token(
        &self,
        scopes: &[&str],
        _: Option<TokenRequestOptions<'_>>,
    ) -> azure_core::Result<AccessToken> {
        let audience = scopes.first().map_or("", |scope| scope.trim_end_matches("/.default"));
        let state = self.world.lock();
        let token = state.tokens.issue(&self.name, audience, state.now());
        Ok(AccessToken::new(token, OffsetDateTime::now_utc() + Duration::from_secs(3600)))
    }
}
