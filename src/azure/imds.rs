//! The instance metadata service.
//!
//! The SDK's own credential is not used: its address is fixed, it obeys `HTTP_PROXY`, stray
//! variables change its mode, and it has retries of its own that never cover a late identity.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use azure_core::credentials::{AccessToken, Secret, TokenCredential, TokenRequestOptions};
use azure_core::http::{HttpClient, Method, Request};
use azure_core::time::OffsetDateTime;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use url::Url;

use super::fault::{Service, successful};
use crate::net::fault::{Fault, Kind};
use crate::net::http::exchange;
use crate::net::retry::attempt_timeout;
use crate::ticket::Identity;

pub const NAME: &str = "the metadata service";
const MAX_ANSWER: usize = 256 * 1024;

#[derive(Clone, Debug)]
pub struct Metadata {
    wire: Arc<dyn HttpClient>,
    endpoint: Url,
}

impl Metadata {
    pub(super) fn new(wire: Arc<dyn HttpClient>, endpoint: Url) -> Self {
        Self { wire, endpoint }
    }

    /// `None` takes the machine's default identity, which only the operator's side may do.
    pub fn credential(&self, identity: Option<Identity>) -> Arc<dyn TokenCredential> {
        Arc::new(ManagedIdentity { metadata: self.clone(), identity, failures: 0.into() })
    }

    /// Whether this is an Azure machine. The service refuses a bare request at once, while a
    /// real token can take seconds; elsewhere the address is silent, or is another cloud's.
    #[cfg(feature = "publish")]
    pub async fn is_there(&self) -> bool {
        let request = Request::new(self.url("identity/oauth2/token"), Method::Get);
        let answer = exchange(&*self.wire, &request, Duration::from_secs(1), MAX_ANSWER).await;
        answer.is_ok_and(|answer| matches!(*answer.status(), 400 | 410 | 429))
    }

    /// Why this machine may boot from the same custom data again, if it may.
    #[cfg(feature = "node")]
    pub async fn boots_again(
        &self,
        budget: &super::budget::Budget,
    ) -> Result<Option<&'static str>, super::Error> {
        let mut tries = budget.tries(crate::net::retry::Call::Read, super::error::Target::Metadata);
        let compute: serde_json::Value = loop {
            let query = [("api-version", "2021-02-01")];
            match self.get::<serde_json::Value>("instance/compute", &query, tries.timeout()).await {
                Ok(compute) if compute.get("vmScaleSetName").is_some() => break compute,
                Ok(_) => tries.after(Fault::new(Kind::Garbled, "no vmScaleSetName")).await?,
                Err(fault) => tries.after(fault).await?,
            }
        };
        let is_set = |pointer| compute.pointer(pointer).is_some_and(|value| value != "");
        Ok(if is_set("/vmScaleSetName") {
            Some("the machine is in a scale set")
        } else if is_set("/storageProfile/osDisk/diffDiskSettings/option") {
            Some("the machine has an ephemeral OS disk")
        } else {
            None
        })
    }

    fn url(&self, path: &str) -> Url {
        let mut url = self.endpoint.clone();
        url.set_path(&format!("{}/metadata/{path}", self.endpoint.path().trim_end_matches('/')));
        url
    }

    async fn get<T: DeserializeOwned>(
        &self,
        path: &str,
        query: &[(&str, &str)],
        timeout: Duration,
    ) -> Result<T, Fault> {
        let mut url = self.url(path);
        url.query_pairs_mut().extend_pairs(query);
        let mut request = Request::new(url, Method::Get);
        request.insert_header("metadata", "true");
        let answer = exchange(&*self.wire, &request, timeout, MAX_ANSWER).await;
        answer
            .and_then(|response| successful(Service::Metadata, response))
            .and_then(|ok| ok.body().json().map_err(|_| Fault::new(Kind::Garbled, "not its JSON")))
            .map_err(|fault| Fault { source_name: Some(NAME), ..fault })
    }
}

#[derive(Debug)]
struct ManagedIdentity {
    metadata: Metadata,
    identity: Option<Identity>,
    /// In a row. Each makes the next attempt longer.
    failures: AtomicU32,
}

#[derive(Deserialize)]
struct Token {
    access_token: Secret,
    /// The time that is left. `expires_on` would depend on a clock that may not be set yet.
    expires_in: String,
}

#[async_trait::async_trait]
impl TokenCredential for ManagedIdentity {
    async fn get_token(
        &self,
        scopes: &[&str],
        _: Option<TokenRequestOptions<'_>>,
    ) -> azure_core::Result<AccessToken> {
        let resource = scopes.first().map_or("", |scope| scope.trim_end_matches("/.default"));
        let id = self.identity.as_ref().map(Identity::to_string);
        let parameter = match self.identity {
            Some(Identity::ResourceId(_)) => "msi_res_id",
            _ => "client_id",
        };
        let mut query = vec![("api-version", "2018-02-01"), ("resource", resource)];
        query.extend(id.as_deref().map(|id| (parameter, id)));
        let timeout = attempt_timeout(self.failures.fetch_add(1, Relaxed));
        let token: Token = self.metadata.get("identity/oauth2/token", &query, timeout).await?;
        self.failures.store(0, Relaxed);
        let left = Duration::from_secs(token.expires_in.parse::<u32>().unwrap_or(0).into());
        Ok(AccessToken::new(token.access_token, OffsetDateTime::now_utc() + left))
    }
}
