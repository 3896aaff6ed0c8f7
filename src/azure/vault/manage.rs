//! What only the operator's side does to a vault: write and list.

use std::collections::HashMap;
use std::time::SystemTime;

use azure_core::http::headers::{HeaderName, Headers};
use azure_core::http::pager::PagerOptions;
use azure_security_keyvault_secrets::models as sdk;
use futures::stream::{self, BoxStream, StreamExt, TryStreamExt};

use super::{Vault, call_options, is_purgeable};
use crate::azure::Error;
use crate::azure::budget::Budget;
use crate::net::retry::Call;

/// What is stored beside a secret's value, and shown to anyone who can list.
#[derive(Clone, Debug, Default)]
pub struct Labels {
    pub content_type: String,
    pub tags: HashMap<String, String>,
    pub expires: Option<SystemTime>,
}

impl Labels {
    fn attributes(&self) -> Option<sdk::SecretAttributes> {
        let expires = Some(self.expires?.into());
        Some(sdk::SecretAttributes { expires, ..Default::default() })
    }
}

/// A secret without its value.
#[derive(Clone, Debug)]
pub struct Entry {
    pub name: String,
    /// Empty in a listing.
    pub version: String,
    pub labels: Labels,
    /// When it was last written, or deleted; by the vault's clock.
    pub changed: Option<SystemTime>,
    pub purgeable: bool,
}

pub struct Page {
    pub entries: Vec<Entry>,
    /// The vault's clock, so that a wrong one here cannot make a secret look old.
    pub now: Option<SystemTime>,
}

impl Entry {
    fn new(
        id: Option<String>,
        content_type: Option<String>,
        tags: Option<HashMap<String, String>>,
        attributes: Option<sdk::SecretAttributes>,
    ) -> Self {
        let id = id.unwrap_or_default().to_ascii_lowercase();
        let mut path = id.split('/').skip(4).map(String::from);
        Self {
            name: path.next().unwrap_or_default(),
            version: path.next().unwrap_or_default(),
            changed: attributes.as_ref().and_then(|a| a.updated).map(Into::into),
            purgeable: is_purgeable(attributes.as_ref()),
            labels: Labels {
                content_type: content_type.unwrap_or_default(),
                tags: tags.unwrap_or_default(),
                expires: attributes.and_then(|a| a.expires).map(Into::into),
            },
        }
    }
}

impl From<sdk::Secret> for Entry {
    fn from(secret: sdk::Secret) -> Self {
        Self::new(secret.id, secret.content_type, secret.tags, secret.attributes)
    }
}

impl Vault {
    /// A retry sends the same bytes, so a second version of the secret is harmless.
    pub async fn set(
        &self,
        name: &str,
        value: &str,
        labels: &Labels,
        call: Call,
        budget: &Budget,
    ) -> Result<(), Error> {
        let parameters = sdk::SetSecretParameters {
            value: Some(value.into()),
            content_type: Some(labels.content_type.clone()),
            tags: Some(labels.tags.clone()),
            secret_attributes: labels.attributes(),
        };
        let options =
            sdk::SecretClientSetSecretOptions { method_options: call_options(call, budget) };
        let sent =
            async { self.client.set_secret(name, parameters.try_into()?, Some(options)).await };
        sent.await.map(drop).map_err(|error| self.error(error, budget))
    }

    /// Replaces the tags of the newest version, or the given one. An expiry cannot be taken away.
    #[cfg(feature = "terraform")]
    pub async fn relabel(
        &self,
        name: &str,
        secret_version: Option<String>,
        labels: &Labels,
        budget: &Budget,
    ) -> Result<(), Error> {
        let parameters = sdk::UpdateSecretPropertiesParameters {
            content_type: None,
            tags: Some(labels.tags.clone()),
            secret_attributes: labels.attributes(),
        };
        let method_options = call_options(Call::Write, budget);
        let options =
            Some(sdk::SecretClientUpdateSecretPropertiesOptions { method_options, secret_version });
        let sent = async {
            self.client.update_secret_properties(name, parameters.try_into()?, options).await
        };
        sent.await.map(drop).map_err(|error| self.error(error, budget))
    }

    /// The live secrets, a page at a time. A page can be empty without being the last.
    pub fn pages(&self, budget: Budget) -> BoxStream<'_, Result<Page, Error>> {
        let options = sdk::SecretClientListSecretPropertiesOptions {
            method_options: paged(&budget),
            maxresults: None,
        };
        stream::iter([self.client.list_secret_properties(Some(options))])
            .map_ok(|pager| pager.into_pages())
            .try_flatten()
            .and_then(async |response| {
                let now = clock(response.headers());
                let listed = response.into_model()?.value.into_iter();
                let entries =
                    listed.map(|s| Entry::new(s.id, s.content_type, s.tags, s.attributes));
                Ok(Page { entries: entries.collect(), now })
            })
            .map_err(move |error| self.error(error, &budget))
            .boxed()
    }

    /// The soft-deleted secrets.
    pub fn deleted_pages(&self, budget: Budget) -> BoxStream<'_, Result<Page, Error>> {
        let options = sdk::SecretClientListDeletedSecretPropertiesOptions {
            method_options: paged(&budget),
            maxresults: None,
        };
        stream::iter([self.client.list_deleted_secret_properties(Some(options))])
            .map_ok(|pager| pager.into_pages())
            .try_flatten()
            .and_then(async |response| {
                let now = clock(response.headers());
                let entries = response.into_model()?.value.into_iter().map(|s| Entry {
                    changed: s.deleted_date.map(Into::into),
                    ..Entry::new(s.id, s.content_type, s.tags, s.attributes)
                });
                Ok(Page { entries: entries.collect(), now })
            })
            .map_err(move |error| self.error(error, &budget))
            .boxed()
    }
}

fn paged(budget: &Budget) -> PagerOptions<'static> {
    PagerOptions { context: call_options(Call::List, budget).context, continuation: None }
}

pub fn clock(headers: &Headers) -> Option<SystemTime> {
    let date = headers.get_optional_str(&HeaderName::from_static("date"))?;
    azure_core::time::parse_rfc7231(date).ok().map(Into::into)
}
