//! The operator side's logins.

#[cfg(feature = "terraform")]
mod certificate;
mod oidc;
mod variables;

use std::sync::{Arc, OnceLock};

use azure_core::cloud::CustomConfiguration;
use azure_core::credentials::{AccessToken, TokenCredential, TokenRequestOptions};
use azure_core::http::{
    AsyncRawResponse, ClientOptions, HttpClient, Request, RetryOptions, Transport,
};
use azure_identity as sdk;

use self::oidc::Assertion;
use self::variables::Client;
pub(crate) use self::variables::Variables;
use super::endpoints::Login;
use super::imds::Metadata;
use super::{Cloud, Network};
use crate::net::fault::{Fault, Kind};
use crate::net::http::{exchange, fault_in};
use crate::net::retry::attempt_timeout;

const CERTIFICATES: [&str; 2] = ["ARM_CLIENT_CERTIFICATE", "ARM_CLIENT_CERTIFICATE_PATH"];

/// A credential of the chosen kind, set up from the usual `AZURE_*` or `ARM_*` variables.
///
/// Nothing is sent until the first token is needed. A failure then says what was tried and why
/// each failed.
pub fn login(network: &Network, choice: Login) -> Arc<dyn TokenCredential> {
    login_by(network, choice, &Variables::default())
}

pub(crate) fn login_by(
    network: &Network,
    choice: Login,
    set: &Variables,
) -> Arc<dyn TokenCredential> {
    use Login::*;
    let kinds = [WorkloadIdentity, ClientSecret, Oidc, ManagedIdentity, AzureCli];
    let kinds = kinds.into_iter().filter(|&kind| choice == Auto || choice == kind);
    let links = kinds.map(|kind| {
        let setup = match kind {
            WorkloadIdentity => workload_identity(network, set),
            ClientSecret => client_secret(network, set),
            Oidc => oidc(network, set, choice == Oidc),
            ManagedIdentity => managed_identity(network, set, choice == ManagedIdentity),
            AzureCli | Auto => azure_cli(set, choice == AzureCli),
        };
        (kind, setup.unwrap_or_else(Setup::Broken))
    });
    Arc::new(Chain {
        links: links.collect(),
        metadata: network.metadata(),
        chosen: OnceLock::new(),
    })
}

enum Setup {
    Ready(Arc<dyn TokenCredential>),
    /// It is at hand, but nothing says that it is meant, so its refusal is not the last word.
    Guessed(Arc<dyn TokenCredential>),
    /// The user has not chosen this login.
    Absent(&'static str),
    /// The user has, so going on would log in as someone else than was meant.
    Broken(String),
}

impl Setup {
    fn new<T: TokenCredential + 'static>(
        made: azure_core::Result<Arc<T>>,
        is_meant: bool,
    ) -> Result<Self, String> {
        let credential = made.map_err(|error| error.to_string())?;
        Ok(if is_meant { Self::Ready(credential) } else { Self::Guessed(credential) })
    }
}

fn workload_identity(network: &Network, set: &Variables) -> Result<Setup, String> {
    if set.get("AZURE_FEDERATED_TOKEN_FILE").is_none() {
        return Ok(Setup::Absent("AZURE_FEDERATED_TOKEN_FILE is not set"));
    }
    let client = set.need_client("AZURE")?;
    let options = sdk::WorkloadIdentityCredentialOptions {
        credential_options: sdk::ClientAssertionCredentialOptions {
            client_options: entra(network, set)?,
        },
        tenant_id: Some(client.tenant),
        client_id: Some(client.id),
        token_file_path: None,
    };
    Setup::new(sdk::WorkloadIdentityCredential::new(Some(options)), true)
}

fn client_secret(network: &Network, set: &Variables) -> Result<Setup, String> {
    #[cfg(feature = "terraform")]
    if set.is_azurerm() && set.any(&CERTIFICATES).is_some() {
        let Client { tenant, id } = set.need_client("ARM")?;
        let options =
            sdk::ClientAssertionCredentialOptions { client_options: entra(network, set)? };
        let audience = format!(
            "{}/{tenant}/oauth2/v2.0/token",
            authority(network, set)?.trim_end_matches('/')
        );
        let assertion = certificate::Assertion::read(set, id.clone(), audience)?;
        return Setup::new(
            sdk::ClientAssertionCredential::new(tenant, id, assertion, Some(options)),
            true,
        );
    }
    let (family, secret) = match set.get("AZURE_CLIENT_SECRET") {
        Some(secret) => ("AZURE", Some(secret)),
        None => ("ARM", set.value_or_file("ARM_CLIENT_SECRET")?),
    };
    let Some(secret) = secret else {
        return match set.any(&CERTIFICATES) {
            None => Ok(Setup::Absent("neither AZURE_CLIENT_SECRET nor ARM_CLIENT_SECRET is set")),
            Some(_) => {
                Err("ARM_CLIENT_CERTIFICATE is not supported: run `az login --certificate`, \
                            and pass --credential azure-cli"
                    .into())
            }
        };
    };
    let Client { tenant, id } = set.need_client(family)?;
    let options = sdk::ClientSecretCredentialOptions { client_options: entra(network, set)? };
    Setup::new(sdk::ClientSecretCredential::new(&tenant, id, secret.into(), Some(options)), true)
}

fn oidc(network: &Network, set: &Variables, is_chosen: bool) -> Result<Setup, String> {
    let switched = set.switch("ARM_USE_OIDC")?;
    let is_meant = is_chosen || switched == Some(true);
    if !is_meant && (switched.is_some() || set.switch("ARM_USE_MSI")? == Some(true)) {
        return Ok(Setup::Absent("ARM_USE_OIDC is not true"));
    }
    let lacking =
        |what: &'static str| if is_meant { Err(what.to_owned()) } else { Ok(Setup::Absent(what)) };
    let Some(assertion) = Assertion::find(network, set)? else {
        return lacking(
            "this is no job with a token; GitHub Actions needs `id-token: write`, and Azure \
             Pipelines SYSTEM_ACCESSTOKEN",
        );
    };
    let mut clients =
        ["ARM", "AZURE", "AZURESUBSCRIPTION"].into_iter().map(|family| set.client(family));
    let Client { tenant, id } = match clients.find_map(Result::transpose) {
        Some(Ok(client)) => client,
        Some(Err(why)) if is_meant => return Err(why),
        _ => return lacking("ARM_CLIENT_ID and ARM_TENANT_ID, or their AZURE_ twins, are not set"),
    };
    let options = sdk::ClientAssertionCredentialOptions { client_options: entra(network, set)? };
    Setup::new(sdk::ClientAssertionCredential::new(tenant, id, assertion, Some(options)), is_meant)
}

fn managed_identity(network: &Network, set: &Variables, is_chosen: bool) -> Result<Setup, String> {
    let (name, id, is_meant) = match set.switch("ARM_USE_MSI")? {
        Some(false) if !is_chosen => return Ok(Setup::Absent("ARM_USE_MSI is false")),
        Some(true) if set.get("ARM_MSI_ENDPOINT").is_some() => {
            return Err(
                "ARM_MSI_ENDPOINT is not supported: unset it, and set BOOTSEAL_IMDS_ENDPOINT"
                    .into(),
            );
        }
        Some(true) => ("ARM_CLIENT_ID", set.value_or_file("ARM_CLIENT_ID")?, true),
        _ => ("AZURE_CLIENT_ID", set.get("AZURE_CLIENT_ID"), is_chosen),
    };
    let identity = id.map(|id| id.parse()).transpose().map_err(|why| format!("{name}: {why}"))?;
    let credential = network.metadata().credential(identity);
    Ok(if is_meant { Setup::Ready(credential) } else { Setup::Guessed(credential) })
}

fn azure_cli(set: &Variables, is_chosen: bool) -> Result<Setup, String> {
    if !is_chosen && set.switch("ARM_USE_CLI")? == Some(false) {
        return Ok(Setup::Absent("ARM_USE_CLI is false"));
    }
    let tenant_id = set.any(&["AZURE_TENANT_ID", "ARM_TENANT_ID"]);
    // `az` takes one or the other.
    let subscription =
        set.get("ARM_SUBSCRIPTION_ID").filter(|_| set.is_azurerm() && tenant_id.is_none());
    let options = sdk::AzureCliCredentialOptions { tenant_id, subscription, ..Default::default() };
    Setup::new(sdk::AzureCliCredential::new(Some(options)), true)
}

fn authority(network: &Network, set: &Variables) -> Result<String, String> {
    Ok(match (set.get("AZURE_AUTHORITY_HOST"), network.cloud) {
        (Some(host), _) if host.contains("://") => host,
        (Some(host), _) => format!("https://{host}"),
        (None, None) if network.private_suffix.is_some() => {
            return Err("a private cloud needs AZURE_AUTHORITY_HOST".into());
        }
        (None, known) => known.unwrap_or(Cloud::Public).authority().into(),
    })
}

/// The SDK's way to Entra ID: the vault's own cloud, our transport, and no retries of its own.
fn entra(network: &Network, set: &Variables) -> Result<ClientOptions, String> {
    let mut cloud = CustomConfiguration::default();
    cloud.authority_host = authority(network, set)?;
    let origin = cloud.authority_host.parse().map_err(|_| "AZURE_AUTHORITY_HOST is not a URL")?;
    Ok(ClientOptions {
        transport: Some(Transport::new(Arc::new(LoginTransport(network.wire(&origin, 0))))),
        retry: RetryOptions::none(),
        cloud: Some(Arc::new(cloud.into())),
        ..Default::default()
    })
}

#[derive(Debug)]
struct LoginTransport(Arc<dyn HttpClient>);

#[async_trait::async_trait]
impl HttpClient for LoginTransport {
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
            let guessing = matches!(setup, Setup::Guessed(_));
            let (why, last) = match setup {
                Setup::Absent(why) => ((*why).into(), false),
                Setup::Broken(why) => (why.clone(), true),
                Setup::Guessed(_)
                    if *kind == Login::ManagedIdentity && !self.metadata.is_there().await =>
                {
                    ("the metadata service does not answer".into(), false)
                }
                Setup::Ready(credential) | Setup::Guessed(credential) => {
                    match credential.get_token(scopes, None).await {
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
                    }
                }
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
