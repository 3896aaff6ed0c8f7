//! Where Azure is, and how to get there.

use std::sync::Arc;

use azure_core::http::HttpClient;
use rustls::pki_types::CertificateDer;
use url::{Host, Url};

use super::cloud::{Cloud, Suffix};
use super::endpoints::Endpoints;
use super::imds::Metadata;
use crate::net::http::{Http, Route};
use crate::net::resolver::is_localhost;
use crate::net::retry::Side;
use crate::text::Invalid;
use crate::ticket::{Roots, VaultUrl};

const AZURE_METADATA: &str = "http://169.254.169.254";

/// Endpoints, proxy and trust roots.
#[derive(Clone, Debug)]
pub struct Network {
    metadata: Url,
    pub(super) cloud: Option<Cloud>,
    pub(super) private_suffix: Option<Suffix>,
    #[cfg(feature = "publish")]
    pub(super) arm_endpoint: Option<Url>,
    route: Route,
    roots: Vec<CertificateDer<'static>>,
    transport: Option<Arc<dyn HttpClient>>,
}

impl Network {
    pub(crate) fn to(side: Side, endpoints: Endpoints) -> Self {
        let default = || AZURE_METADATA.parse().expect("it is a URL");
        Self {
            metadata: endpoints.metadata.unwrap_or_else(default),
            cloud: endpoints.cloud,
            private_suffix: endpoints.vault_suffix,
            #[cfg(feature = "publish")]
            arm_endpoint: endpoints.resource_manager,
            route: match (endpoints.proxy, side) {
                (Some(proxy), _) => Route::Through(proxy),
                (None, Side::Node) => Route::Direct,
                (None, Side::Operator) => Route::Environment,
            },
            roots: Vec::new(),
            transport: None,
        }
    }

    /// Trusts `roots` as well.
    #[must_use]
    pub fn trusting(mut self, roots: Option<&Roots>) -> Self {
        self.roots.extend(roots.iter().flat_map(|roots| roots.certificates()).cloned());
        self
    }

    /// Sends every request through `transport` instead of a socket.
    #[must_use]
    pub fn over(self, transport: Arc<dyn HttpClient>) -> Self {
        Self { transport: Some(transport), ..self }
    }

    /// Takes a vault's name or URL.
    pub fn vault(&self, name_or_url: &str) -> Result<VaultUrl, Invalid> {
        let text = name_or_url.trim();
        if text.contains("://") {
            return text.parse();
        }
        let as_host =
            format!("https://{text}").parse().ok().filter(|url| self.suffix_of(url).is_some());
        let default = || self.cloud.unwrap_or(Cloud::Public).vault_suffix();
        as_host.map_or_else(|| self.private_suffix.clone().unwrap_or_else(default).vault(text), Ok)
    }

    /// Takes the cloud from a vault's URL, so that the login and ARM are that cloud's.
    #[must_use]
    pub fn in_cloud_of(self, vault: &VaultUrl) -> Self {
        let cloud = Cloud::ALL.into_iter().find(|cloud| cloud.vault_suffix().covers(vault));
        Self { cloud: cloud.or(self.cloud), ..self }
    }

    /// `None` for a host that must not be shown a token.
    pub(super) fn suffix_of(&self, vault: &VaultUrl) -> Option<Suffix> {
        let known =
            self.private_suffix.clone().into_iter().chain(Cloud::ALL.map(Cloud::vault_suffix));
        known.into_iter().find(|suffix| suffix.covers(vault))
    }

    /// The metadata service. It is never reached through a proxy, which would see the token.
    pub(crate) fn metadata(&self) -> Metadata {
        let roots = (self.metadata.scheme() == "https").then(|| self.roots.clone());
        let wire = self.transport.clone().unwrap_or_else(|| Http::new(Route::Direct, roots));
        Metadata::new(wire, self.metadata.clone())
    }

    /// A client for one origin, with `connections` to it opened in the background.
    pub(super) fn wire(&self, origin: &Url, connections: usize) -> Arc<dyn HttpClient> {
        if let Some(transport) = &self.transport {
            return Arc::clone(transport);
        }
        let is_local = match origin.host() {
            Some(Host::Domain(host)) => is_localhost(host),
            Some(Host::Ipv4(address)) => address.is_loopback(),
            Some(Host::Ipv6(address)) => address.is_loopback(),
            None => false,
        };
        let route = match &self.route {
            Route::Environment if is_local => Route::Direct,
            route => route.clone(),
        };
        let http = Http::new(route, Some(self.roots.clone()));
        if connections > 0 {
            Arc::clone(&http).connect_ahead(origin.clone(), connections);
        }
        http
    }

    /// Whether the vault's name is resolved here, and not by a proxy or a transport.
    #[cfg(feature = "node")]
    pub(crate) fn resolves_names(&self) -> bool {
        self.transport.is_none() && matches!(self.route, Route::Direct)
    }
}
