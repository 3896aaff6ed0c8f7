//! Key Vault keys on the curve P-256, which can sign and cannot be exported. Nothing here deletes.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use azure_core::credentials::TokenCredential;
use azure_security_keyvault_keys::{KeyClient, KeyClientOptions, models as sdk};

use super::{Dispatch, call_options, own_error};
use crate::azure::budget::Budget;
use crate::azure::caller::Account;
use crate::azure::{Error, Network};
use crate::net::retry::{Call, Side};
use crate::ticket::VaultUrl;

/// A client for one vault's keys. Its clones share connections, tokens and rate limits.
#[derive(Clone)]
pub struct Keys {
    pub url: VaultUrl,
    client: Arc<KeyClient>,
    deadline: Duration,
}

/// One version of a key.
pub struct PublicKey {
    pub version: String,
    /// The uncompressed point. It is no valid one if the key is of another kind, or exportable.
    pub point: Vec<u8>,
    pub is_purgeable: bool,
}

impl From<sdk::Key> for PublicKey {
    fn from(found: sdk::Key) -> Self {
        let (key, attributes) =
            (found.key.unwrap_or_default(), found.attributes.unwrap_or_default());
        let is_fit = key.crv == Some(sdk::CurveName::P256) && attributes.exportable != Some(true);
        // A coordinate may come without its leading zeros.
        let padded = |digits: Option<Vec<u8>>| {
            let digits = digits.filter(|_| is_fit).unwrap_or_default();
            [vec![0; 32_usize.saturating_sub(digits.len())], digits].concat()
        };
        Self {
            version: key.kid.unwrap_or_default().rsplit('/').next().unwrap_or_default().into(),
            point: [vec![4], padded(key.x), padded(key.y)].concat(),
            is_purgeable: attributes
                .recovery_level
                .is_none_or(|level| level.as_ref().contains("Purgeable")),
        }
    }
}

impl Keys {
    pub fn open(
        network: &Network,
        url: &VaultUrl,
        credential: Arc<dyn TokenCredential>,
        deadline: Duration,
    ) -> Result<Self, Error> {
        let accounts = vec![Account::new(credential, None)];
        let (send, client_options) = Dispatch::open(network, Side::Operator, url, accounts, 0)?;
        let options = KeyClientOptions { client_options, ..Default::default() };
        let client = KeyClient::new(url.url().as_str(), send, Some(options));
        let client = Arc::new(client.map_err(|error| own_error(error, url, Side::Operator))?);
        Ok(Self { url: url.clone(), client, deadline })
    }

    fn call_options(&self, call: Call) -> azure_core::http::ClientMethodOptions<'static> {
        call_options(call, &Budget::new(Side::Operator, self.deadline))
    }

    async fn call<T>(&self, call: impl Future<Output = azure_core::Result<T>>) -> Result<T, Error> {
        call.await.map_err(|error| own_error(error, &self.url, Side::Operator))
    }

    /// A name that exists gets a further version.
    pub async fn create(
        &self,
        name: &str,
        tags: HashMap<String, String>,
    ) -> Result<PublicKey, Error> {
        let parameters = sdk::CreateKeyParameters {
            kty: Some(sdk::KeyType::Ec),
            curve: Some(sdk::CurveName::P256),
            key_ops: Some(vec![sdk::KeyOperation::Sign, sdk::KeyOperation::Verify]),
            key_attributes: Some(sdk::KeyAttributes {
                exportable: Some(false),
                ..Default::default()
            }),
            tags: Some(tags),
            ..Default::default()
        };
        let options =
            Some(sdk::KeyClientCreateKeyOptions { method_options: self.call_options(Call::Write) });
        let made = async {
            self.client.create_key(name, parameters.try_into()?, options).await?.into_model()
        };
        self.call(made).await.map(Into::into)
    }

    pub async fn get(&self, name: &str, version: &str) -> Result<PublicKey, Error> {
        let options = sdk::KeyClientGetKeyOptions {
            key_version: Some(version.into()),
            method_options: self.call_options(Call::Read),
        };
        self.call(async { self.client.get_key(name, Some(options)).await?.into_model() })
            .await
            .map(Into::into)
    }

    /// ES256 of a SHA-256 digest, as the two numbers side by side.
    pub async fn sign(&self, name: &str, version: &str, digest: &[u8]) -> Result<Vec<u8>, Error> {
        let parameters = sdk::SignParameters {
            algorithm: Some(sdk::SignatureAlgorithm::Es256),
            value: Some(digest.into()),
        };
        let options = sdk::KeyClientSignOptions {
            key_version: Some(version.into()),
            method_options: self.call_options(Call::Read),
        };
        let signed = async {
            self.client.sign(name, parameters.try_into()?, Some(options)).await?.into_model()
        };
        Ok(self.call(signed).await?.result.unwrap_or_default())
    }
}
