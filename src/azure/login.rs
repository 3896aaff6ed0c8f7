//! The operator side's logins.

use std::sync::{Arc, OnceLock};

use azure_core::cloud::CustomConfiguration;
use azure_core::credentials::{AccessToken, TokenCredential, TokenRequestOptions};
use azure_core::http::{
    AsyncRawResponse, ClientOptions, HttpClient, Request, RetryOptions, Transport,
};
use azure_identity as sdk;

use super::endpoints::Login;
use super::imds::Metadata;
use super::{Cloud, Network};
use crate::net::fault::{Fault, Kind};
use crate::net::http::{exchange, fault_in};
use crate::net::retry::attempt_timeout;

/// A credential of the chosen kind, set up from the usual `AZURE_*` variables.
///
/// Nothing is sent until the first token is needed. A failure then says what was tried and why
/// each failed.
pub fn login(network: &Network, choice: Login) -> Arc<dyn TokenCredential> {
    use Login::*;
    let kinds = [WorkloadIdentity, ClientSecret, ManagedIdentity, AzureCli];
    let kinds = kinds.into_iter().filter(|&kind| choice == Auto || choice == kind);
    let links = kinds.map(|kind| (kind, build(network, kind))).collect();
    Arc::new(Chain { links, metadata: network.metadata(), chosen: OnceLock::new() })
}

enum Setup {
    Ready(Arc<dyn TokenCredential>),
    /// The user has not chosen this login.
    Absent(&'static str),
    /// The user has, so going on would log in as someone else than was meant.
    Broken(String),
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

fn build(network: &Network, kind: Login) -> Setup {
    let need = |name| variable(name).ok_or(format!("{name} is not set"));
    let ready = || -> Result<Setup, String> {
        let credential: azure_core::Result<Arc<dyn TokenCredential>> = match kind {
            Login::WorkloadIdentity if variable("AZURE_FEDERATED_TOKEN_FILE").is_none() => {
                return Ok(Setup::Absent("AZURE_FEDERATED_TOKEN_FILE is not set"));
            }
            Login::WorkloadIdentity => {
                let client_options = entra(network)?;
                sdk::WorkloadIdentityCredential::new(Some(sdk::WorkloadIdentityCredentialOptions {
                    credential_options: sdk::ClientAssertionCredentialOptions { client_options },
                    tenant_id: Some(need("AZURE_TENANT_ID")?),
                    client_id: Some(need("AZURE_CLIENT_ID")?),
                    token_file_path: None,
                }))
                .map(|credential| credential as _)
            }
            Login::ClientSecret => {
                let Some(secret) = variable("AZURE_CLIENT_SECRET") else {
                    return Ok(Setup::Absent("AZURE_CLIENT_SECRET is not set"));
                };
                let options =
                    sdk::ClientSecretCredentialOptions { client_options: entra(network)? };
                let (tenant, client) = (need("AZURE_TENANT_ID")?, need("AZURE_CLIENT_ID")?);
                sdk::ClientSecretCredential::new(&tenant, client, secret.into(), Some(options))
                    .map(|credential| credential as _)
            }
            Login::ManagedIdentity => {
                let identity = variable("AZURE_CLIENT_ID").map(|id| id.parse()).transpose();
                Ok(network
                    .metadata()
                    .credential(identity.map_err(|e| format!("AZURE_CLIENT_ID: {e}"))?))
            }
            Login::AzureCli | Login::Auto => {
                let tenant_id = variable("AZURE_TENANT_ID");
                let options = sdk::AzureCliCredentialOptions { tenant_id, ..Default::default() };
                sdk::AzureCliCredential::new(Some(options)).map(|credential| credential as _)
            }
        };
        credential.map(Setup::Ready).map_err(|error| error.to_string())
    };
    ready().unwrap_or_else(Setup::Broken)
}

/// The SDK's way to Entra ID: the vault's own cloud, our transport, and no retries of its own.
fn entra(network: &Network) -> Result<ClientOptions, String> {
    let mut cloud = CustomConfiguration::default();
    cloud.authority_host = match (variable("AZURE_AUTHORITY_HOST"), network.cloud) {
        (Some(host), _) if host.contains("://") => host,
        (Some(host), _) => format!("https://{host}"),
        (None, None) if network.private_suffix.is_some() => {
            return Err("a private cloud needs AZURE_AUTHORITY_HOST".into());
        }
        (None, known) => known.unwrap_or(Cloud::Public).authority().into(),
    };
    let origin = cloud.authority_host.parse().map_err(|_| "AZURE_AUTHORITY_HOST is not a URL")?;
    Ok(ClientOptions {
        transport: Some(Transport::new(Arc::new(Bounded(network.wire(&origin, 0))))),
        retry: RetryOptions::none(),
        cloud: Some(Arc::new(cloud.into())),
        ..Default::default()
    })
}

#[derive(Debug)]
struct Bounded(Arc<dyn HttpClient>);

#[async_trait::async_trait]
impl HttpClient for Bounded {
    async fn execute_request(&self, request: &Request) -> azure_core::Result<AsyncRawResponse> {
        let answer = exchange(&*self.0, request, attempt_timeout(2), 256 * 1024).await?;
        let (status, headers, body) = answer.deconstruct();
        if matches!(*status, 408 | 429 | 500..) {
            return Err(Fault::new(Kind::Unavailable, status.to_string()).into());
        }
        Ok(AsyncRawResponse::from_bytes(status, headers, body))
    }
}

struct Chain {
    links: Vec<(Login, Setup)>,
    metadata: Metadata,
    /// Once one login has worked, no other is tried.
    chosen: OnceLock<Arc<dyn TokenCredential>>,
}

#[async_trait::async_trait]
impl TokenCredential for Chain {
    async fn get_token(
        &self,
        scopes: &[&str],
        options: Option<TokenRequestOptions<'_>>,
    ) -> azure_core::Result<AccessToken> {
        if let Some(credential) = self.chosen.get() {
            return credential.get_token(scopes, options).await;
        }
        let mut tried = Vec::new();
        for (kind, setup) in &self.links {
            let guessing = self.links.len() > 1 && *kind == Login::ManagedIdentity;
            let (why, last) = match setup {
                Setup::Absent(why) => ((*why).into(), false),
                Setup::Broken(why) => (why.clone(), true),
                Setup::Ready(_) if guessing && !self.metadata.is_there().await => {
                    ("the metadata service does not answer".into(), false)
                }
                Setup::Ready(credential) => match credential.get_token(scopes, None).await {
                    Ok(token) => {
                        tracing::debug!("logged in with {kind}");
                        self.chosen.get_or_init(|| Arc::clone(credential));
                        return Ok(token);
                    }
                    // A passing fault is for the retry table, and no reason to become someone else.
                    Err(error) => match fault_in(&error) {
                        fault if is_refusal(&fault) => (fault.detail, !guessing),
                        fault => return Err(fault.into()),
                    },
                },
            };
            tried.push(format!("{kind}: {why}"));
            if last {
                break;
            }
        }
        Err(Fault::new(Kind::Login, tried.join("; ")).into())
    }
}

fn is_refusal(fault: &Fault) -> bool {
    matches!(fault.kind, Kind::Login | Kind::IdentityNotFound | Kind::Rejected)
}

impl std::fmt::Debug for Chain {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_list().entries(self.links.iter().map(|(kind, _)| kind)).finish()
    }
}
