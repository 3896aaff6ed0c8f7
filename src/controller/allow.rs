//! What the operator lets a policy ask for.

use std::fmt::Display;

use kube::ResourceExt;
use uuid::Uuid;

use super::api::{Place, SealVault};
use super::names::NamePattern;
use super::note::{Note, Reason};
use crate::azure::Network;
use crate::publish::{Provision, vault_name};
use crate::ticket::VaultUrl;

/// An empty list allows nothing.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct AllowList {
    /// The way to Azure, which no policy can change.
    pub network: Network,
    /// The existing vaults that a policy may name.
    pub vaults: Vec<VaultUrl>,
    /// The subscriptions in which a policy may have a vault made.
    pub subscriptions: Vec<Uuid>,
    /// The URLs that a policy may have machines download the agent from.
    pub agent_urls: Vec<String>,
    /// The namespaces in which every machine is exempt.
    pub exempt_namespaces: Vec<String>,
    /// The vaults in which a policy may have CA keys made.
    pub ca_vaults: Vec<VaultUrl>,
    /// The names and addresses that may be in a control plane's certificates.
    pub certificate_names: Vec<NamePattern>,
    /// The principal ID of the signer's identity, which must write to a vault that is made.
    pub signer: Option<Uuid>,
}

pub fn invalid<E: Display>(field: &str) -> impl FnOnce(E) -> Note {
    move |error| Note::new(Reason::InvalidPolicy, format!("spec.{field}: {error}"))
}

pub fn not_allowed(what: impl Display, list: &str) -> Note {
    Note::new(Reason::NotAllowed, format!("{what} is not in the operator's allow.{list}"))
}

impl AllowList {
    /// A made vault's name is derived, never chosen: a policy could otherwise have its own
    /// identity granted access to someone else's vault, or have that vault deleted.
    pub(super) fn made(
        &self,
        place: &Place,
        namespace: &str,
        cluster: &str,
        policy: &str,
    ) -> Result<Provision, Note> {
        let subscription =
            place.subscription_id.parse().map_err(invalid("vault.create.subscriptionID"))?;
        if !self.subscriptions.contains(&subscription) {
            let what = format!("the subscription {subscription}");
            return Err(not_allowed(what, "subscriptions"));
        }
        let group = &place.resource_group;
        let name = vault_name(subscription, group, &format!("{cluster}/{policy}/{namespace}"));
        let mut wanted = Provision::new(subscription, group, name);
        wanted.location = place.location.clone();
        Ok(wanted)
    }

    /// The vault that a record stands for. Users can write records, so they are checked too.
    pub(super) fn recorded(&self, record: &SealVault) -> Result<Provision, Note> {
        let (spec, namespace) = (&record.spec, record.namespace().unwrap_or_default());
        let made = self.made(&spec.place, &namespace, &spec.cluster_name, &spec.policy_name)?;
        if made.vault != record.name_any() {
            return Err(Note::new(
                Reason::NotAllowed,
                "the record's name is not that of its vault",
            ));
        }
        Ok(made)
    }

    pub(super) fn ca_vault(&self, name_or_url: &str) -> Result<VaultUrl, Note> {
        let vault = self.network.vault(name_or_url).map_err(invalid("externalCA.vault"))?;
        match self.ca_vaults.contains(&vault) {
            true => Ok(vault),
            false => Err(not_allowed(format_args!("the vault {vault}"), "caVaults")),
        }
    }

    /// Checks a vault that a record or a stub names. `made` are its namespace's own.
    pub(super) fn admit<'a>(
        &self,
        vault: &str,
        made: impl IntoIterator<Item = &'a SealVault>,
    ) -> Result<VaultUrl, Note> {
        let vault: VaultUrl = vault.parse().map_err(invalid("vault"))?;
        let mut made = made.into_iter().filter_map(|record| self.recorded(record).ok());
        if self.vaults.contains(&vault)
            || made.any(|made| self.network.vault(&made.vault).as_ref() == Ok(&vault))
        {
            return Ok(vault);
        }
        Err(not_allowed(format_args!("the vault {vault}"), "vaults"))
    }
}
