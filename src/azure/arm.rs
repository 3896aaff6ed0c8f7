//! Azure Resource Manager, as plain REST: it has no maintained Rust crate.

use std::sync::Arc;

use azure_core::credentials::TokenCredential;
use azure_core::http::{Method, Request};
use base64::prelude::*;
use serde::Deserialize;
use serde_json::Value;
use url::Url;
use uuid::Uuid;

use super::budget::Budget;
use super::caller::{Account, Caller, Target};
use super::{Cloud, Error, Network};
use crate::net::fault::{Fault, Kind};
use crate::net::limiter::Bucket;
use crate::net::retry::Call;
use crate::net::retry::Side;

pub struct ResourceManager {
    caller: Caller,
    endpoint: Url,
    /// Azure allows a login 250 reads at once and 25 a second, and 200 and 10 of the others.
    /// A few are left for requests that overtake each other.
    reads: Bucket,
    writes: Bucket,
}

/// Who is logged in.
#[derive(Deserialize)]
pub struct Principal {
    #[serde(rename = "oid")]
    pub object_id: Uuid,
    #[serde(rename = "tid")]
    pub tenant: Uuid,
    /// Only a user's token has scopes.
    #[serde(rename = "scp")]
    pub scopes: Option<String>,
}

/// Every Key Vault version before this one retires in February 2027.
const API_VERSIONS: [(&str, &str); 4] = [
    ("/providers/microsoft.authorization/", "2022-04-01"),
    ("/providers/microsoft.compute/", "2024-11-01"),
    ("/providers/microsoft.keyvault/", "2026-02-01"),
    ("/providers/microsoft.managedidentity/", "2024-11-30"),
];
const RESOURCE_GROUPS_VERSION: &str = "2021-04-01";

impl ResourceManager {
    pub fn open(network: &Network, credential: Arc<dyn TokenCredential>) -> Result<Self, Error> {
        let endpoint = match (&network.arm_endpoint, network.cloud) {
            (Some(endpoint), _) => endpoint.clone(),
            (None, None) if network.private_suffix.is_some() => {
                return Err(refused(Kind::Rejected, "a private cloud needs BOOTSEAL_ARM_ENDPOINT"));
            }
            (None, known) => {
                known.unwrap_or(Cloud::Public).resource_manager().parse().expect("a URL")
            }
        };
        if endpoint.scheme() != "https" {
            return Err(refused(Kind::Misdirected, "its endpoint must be https"));
        }
        let scope = format!("https://{}/.default", endpoint.host_str().unwrap_or_default());
        let (wire, accounts) = (network.wire(&endpoint, 0), vec![Account::new(credential, None)]);
        let caller = Caller::new(wire, endpoint.clone(), Target::ResourceManager, scope, accounts);
        Ok(Self { caller, endpoint, reads: Bucket::new(240, 25), writes: Bucket::new(190, 10) })
    }

    /// Reads the token's claims. The token is our own, so its signature is not checked.
    pub async fn principal(&self, budget: &Budget) -> Result<Principal, Error> {
        let token = self.caller.token(budget).await?;
        let claims =
            token.secret().split('.').nth(1).and_then(|c| BASE64_URL_SAFE_NO_PAD.decode(c).ok());
        let principal = claims.and_then(|claims| serde_json::from_slice(&claims).ok());
        principal.ok_or_else(|| refused(Kind::Login, "the token does not say whose it is"))
    }

    /// A resource that must exist.
    pub async fn get(&self, id: &str, budget: &Budget) -> Result<Value, Error> {
        match self.send(Request::new(self.url(id), Method::Get), Call::Probe, budget).await {
            Err(error) if error.kind() == Kind::NotFound => Err(refused(Kind::NotFound, id)),
            outcome => outcome,
        }
    }

    /// A resource that may not exist.
    pub async fn find(&self, id: &str, budget: &Budget) -> Result<Option<Value>, Error> {
        match self.get(id, budget).await {
            Err(error) if error.kind() == Kind::NotFound => Ok(None),
            outcome => outcome.map(Some),
        }
    }

    /// Every item of a collection.
    pub async fn list(&self, id: &str, budget: &Budget) -> Result<Vec<Value>, Error> {
        self.list_where(id, &[], budget).await
    }

    /// The same, with further parameters such as `$filter`.
    pub async fn list_where(
        &self,
        id: &str,
        parameters: &[(&str, &str)],
        budget: &Budget,
    ) -> Result<Vec<Value>, Error> {
        let mut first = self.url(id);
        first.query_pairs_mut().extend_pairs(parameters);
        let (mut items, mut next) = (Vec::new(), Some(first));
        while let Some(url) = next {
            let mut page = self.send(Request::new(url, Method::Get), Call::List, budget).await?;
            items.append(page["value"].as_array_mut().unwrap_or(&mut Vec::new()));
            next = page["nextLink"].as_str().and_then(|link| link.parse().ok());
        }
        Ok(items)
    }

    pub async fn put(&self, id: &str, body: &Value, budget: &Budget) -> Result<Value, Error> {
        let mut request = Request::new(self.url(id), Method::Put);
        request.insert_header("content-type", "application/json");
        request.set_body(body.to_string());
        self.send(request, Call::Write, budget).await
    }

    /// An action without a body.
    pub async fn post(&self, id: &str, budget: &Budget) -> Result<Value, Error> {
        let mut request = Request::new(self.url(id), Method::Post);
        request.insert_header("content-length", "0");
        self.send(request, Call::Action, budget).await
    }

    pub fn endpoint(&self) -> &Url {
        &self.endpoint
    }

    pub async fn delete(&self, id: &str, budget: &Budget) -> Result<(), Error> {
        match self.send(Request::new(self.url(id), Method::Delete), Call::Delete, budget).await {
            Err(error) if error.kind() != Kind::NotFound => Err(error),
            _ => Ok(()),
        }
    }

    fn url(&self, id: &str) -> Url {
        let lower = id.to_ascii_lowercase();
        let version = API_VERSIONS.iter().find(|(provider, _)| lower.contains(provider));
        let mut url = self.endpoint.clone();
        url.set_path(id);
        url.query_pairs_mut()
            .append_pair("api-version", version.map_or(RESOURCE_GROUPS_VERSION, |v| v.1));
        url
    }

    async fn send(&self, request: Request, call: Call, budget: &Budget) -> Result<Value, Error> {
        if request.method() == Method::Get { &self.reads } else { &self.writes }.take().await;
        Ok(self.caller.send(&request, call, budget).await?.body().json().unwrap_or_default())
    }
}

/// The text at a JSON pointer in a resource, or else none.
pub fn text<'a>(resource: &'a Value, pointer: &str) -> &'a str {
    resource.pointer(pointer).and_then(Value::as_str).unwrap_or_default()
}

fn refused(kind: Kind, why: &str) -> Error {
    Error::permanent(Target::ResourceManager, Side::Operator, Fault::new(kind, why))
}
