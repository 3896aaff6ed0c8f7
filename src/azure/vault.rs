//! Key Vault secrets, through the SDK's client and models.

use std::fmt;
use std::sync::Arc;

use azure_core::error::ErrorKind;
use azure_core::http::policies::{Policy, PolicyResult};
use azure_core::http::{
    AsyncRawResponse, ClientMethodOptions, ClientOptions, Context, Request, Transport,
};
use azure_security_keyvault_secrets::models as sdk;
use azure_security_keyvault_secrets::{SecretClient, SecretClientOptions};

use super::budget::Budget;
use super::caller::{Account, Caller, PARALLEL, Target};
use super::{Error, Network};
use crate::net::fault::{Fault, Kind};
use crate::net::retry::Call;
use crate::net::retry::Side;
use crate::ticket::VaultUrl;

#[cfg(feature = "controller")]
pub mod keys;
#[cfg(feature = "publish")]
mod manage;
#[cfg(feature = "publish")]
pub use manage::{Entry, Labels, Page};

/// A client for one vault. Its clones share connections, tokens and rate limits.
#[derive(Clone)]
pub struct Vault {
    url: VaultUrl,
    client: Arc<SecretClient>,
}

/// One version of a secret.
pub struct Secret {
    pub value: String,
    #[cfg(feature = "publish")]
    pub entry: Entry,
    /// The vault's clock.
    #[cfg(feature = "publish")]
    pub now: Option<std::time::SystemTime>,
}

/// What became of a secret that was to be deleted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Deletion {
    Purgeable,
    /// Purge protection keeps it until the vault's retention period ends.
    Protected,
    AlreadyGone,
}

impl Vault {
    /// `connections` are opened at once, while the first token is fetched.
    pub fn open(
        network: &Network,
        side: Side,
        url: &VaultUrl,
        accounts: Vec<Account>,
        connections: usize,
    ) -> Result<Self, Error> {
        let (send, client_options) = Dispatch::open(network, side, url, accounts, connections)?;
        let options = SecretClientOptions { client_options, ..Default::default() };
        let client = SecretClient::new(url.url().as_str(), send, Some(options));
        Ok(Self {
            url: url.clone(),
            client: Arc::new(client.map_err(|e| own_error(e, url, side))?),
        })
    }

    pub fn url(&self) -> &VaultUrl {
        &self.url
    }

    /// The newest version of a secret, or the given one.
    pub async fn get(
        &self,
        name: &str,
        version: Option<&str>,
        call: Call,
        budget: &Budget,
    ) -> Result<Secret, Error> {
        let options = sdk::SecretClientGetSecretOptions {
            method_options: call_options(call, budget),
            secret_version: version.map(Into::into),
            ..Default::default()
        };
        let response = self.client.get_secret(name, Some(options)).await;
        let response = response.map_err(|e| self.error(e, budget))?;
        #[cfg(feature = "publish")]
        let now = manage::clock(response.headers());
        let mut secret = response.into_model().map_err(|e| self.error(e, budget))?;
        Ok(Secret {
            value: secret.value.take().unwrap_or_default(),
            #[cfg(feature = "publish")]
            entry: secret.into(),
            #[cfg(feature = "publish")]
            now,
        })
    }

    pub async fn delete(&self, name: &str, budget: &Budget) -> Result<Deletion, Error> {
        let options = sdk::SecretClientDeleteSecretOptions {
            method_options: call_options(Call::Delete, budget),
        };
        let response = self.client.delete_secret(name, Some(options)).await;
        match response.and_then(|r| r.into_model()).map_err(|e| self.error(e, budget)) {
            Ok(deleted) if is_purgeable(deleted.attributes.as_ref()) => Ok(Deletion::Purgeable),
            Ok(_) => Ok(Deletion::Protected),
            Err(error) if matches!(error.kind(), Kind::NotFound | Kind::BeingDeleted) => {
                Ok(Deletion::AlreadyGone)
            }
            Err(error) => Err(error),
        }
    }

    /// Succeeds if there is nothing to purge, unless the secret was deleted a moment ago.
    pub async fn purge(&self, name: &str, call: Call, budget: &Budget) -> Result<(), Error> {
        let options = sdk::SecretClientPurgeDeletedSecretOptions {
            method_options: call_options(call, budget),
        };
        let response = self.client.purge_deleted_secret(name, Some(options)).await;
        match response.map_err(|e| self.error(e, budget)) {
            Err(error) if error.kind() == Kind::NotSupported => Ok(()),
            Err(error) if error.kind() == Kind::NotFound && call != Call::Purge => Ok(()),
            outcome => outcome.map(drop),
        }
    }

    fn error(&self, error: azure_core::Error, budget: &Budget) -> Error {
        own_error(error, &self.url, budget.side())
    }
}

/// Anything but our own error is the SDK failing to read an answer, in words that may quote it.
fn own_error(error: azure_core::Error, vault: &VaultUrl, side: Side) -> Error {
    error.into_downcast().unwrap_or_else(|_| {
        let fault = Fault::new(Kind::Garbled, "JSON of another shape");
        Error::permanent(Target::Vault(vault.clone()), side, fault)
    })
}

/// The level says so directly; a refused purge is a bare 403.
fn is_purgeable(attributes: Option<&sdk::SecretAttributes>) -> bool {
    let level = attributes.and_then(|attributes| attributes.recovery_level.as_ref());
    level.is_none_or(|level| level.as_ref().contains("Purgeable"))
}

fn call_options(call: Call, budget: &Budget) -> ClientMethodOptions<'static> {
    ClientMethodOptions { context: Context::new().with_value((call, budget.clone())) }
}

/// Ends the SDK's pipeline before its own retries and login, which are wrong for a booting machine.
struct Dispatch(Caller);

impl Dispatch {
    /// What an SDK client takes: its credential and its options.
    fn open(
        network: &Network,
        side: Side,
        url: &VaultUrl,
        accounts: Vec<Account>,
        connections: usize,
    ) -> Result<(Arc<Self>, ClientOptions), Error> {
        let target = Target::Vault(url.clone());
        let misdirected =
            || Error::permanent(target.clone(), side, Fault::new(Kind::Misdirected, url.host()));
        let suffix = network.suffix_of(url).ok_or_else(misdirected)?;
        let wire = network.wire(url.url(), connections.min(PARALLEL));
        let send =
            Arc::new(Self(Caller::new(wire, url.url().clone(), target, suffix.scope(), accounts)));
        let options = ClientOptions {
            per_call_policies: vec![send.clone()],
            transport: Some(Transport::with_policy(send.clone())),
            ..Default::default()
        };
        Ok((send, options))
    }
}

#[async_trait::async_trait]
impl Policy for Dispatch {
    async fn send(
        &self,
        context: &Context,
        request: &mut Request,
        _: &[Arc<dyn Policy>],
    ) -> PolicyResult {
        let (call, budget) =
            context.value::<(Call, Budget)>().ok_or(ErrorKind::Other.into_error())?;
        let outcome = self.0.send(request, *call, budget).await;
        let response = outcome.map_err(|error| azure_core::Error::new(ErrorKind::Other, error))?;
        let (status, headers, body) = response.deconstruct();
        Ok(AsyncRawResponse::from_bytes(status, headers, body))
    }
}

/// The client demands a credential, though the pipeline ends before it would be asked.
#[async_trait::async_trait]
impl azure_core::credentials::TokenCredential for Dispatch {
    async fn get_token(
        &self,
        _: &[&str],
        _: Option<azure_core::credentials::TokenRequestOptions<'_>>,
    ) -> azure_core::Result<azure_core::credentials::AccessToken> {
        Err(ErrorKind::Credential.into_error())
    }
}

impl fmt::Debug for Dispatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Dispatch")
    }
}
