//! What a policy asks for, checked against what the operator allows.

use std::fmt::Display;
use std::time::Duration;

use kube::ResourceExt;
use kube::core::Selector;
use uuid::Uuid;

use super::api::{Node, Place, SealPolicy, SealVault};
use super::note::Note;
use crate::azure::Network;
use crate::payload::Format;
use crate::policy::Policy;
use crate::publish::{Provision, vault_name};
use crate::settings::duration;
use crate::ticket::{AgentDownload, Identity, NodeOptions, Roots, VaultUrl};

const CLEANUP_DEADLINE: Duration = Duration::from_secs(3600);

/// The operator's bounds on every policy. An empty list allows nothing.
#[derive(Clone, Debug)]
pub struct Bounds {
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
}

/// A policy that is valid and allowed.
#[derive(Clone, Debug, PartialEq)]
pub struct Terms {
    pub rules: Policy,
    pub vault: VaultUrl,
    pub create: Option<Place>,
    pub identities: Vec<Identity>,
    pub node: NodeOptions,
    pub cleanup_deadline: Duration,
}

fn invalid<E: Display>(field: &str) -> impl FnOnce(E) -> Note {
    move |error| Note::new("InvalidPolicy", format!("spec.{field}: {error}"))
}

fn not_allowed(what: impl Display, list: &str) -> Note {
    Note::new("NotAllowed", format!("{what} is not in the operator's allow.{list}"))
}

/// Parses a field that may be left out.
fn optional<T, E: Display>(
    field: &str,
    text: &Option<String>,
    parse: impl FnOnce(&str) -> Result<T, E>,
) -> Result<Option<T>, Note> {
    text.as_deref().map(parse).transpose().map_err(invalid(field))
}

pub fn selector(policy: &SealPolicy) -> Result<Selector, Note> {
    policy.spec.selector.clone().unwrap_or_default().try_into().map_err(invalid("selector"))
}

impl Bounds {
    pub(super) fn terms(&self, policy: &SealPolicy) -> Result<Terms, Note> {
        let spec = &policy.spec;
        selector(policy)?;
        let vault = match (&spec.vault.name, &spec.vault.create) {
            (Some(name), None) => {
                let vault = self.network.vault(name).map_err(invalid("vault.name"))?;
                self.admit(&vault.to_string(), &[])?
            }
            (None, Some(place)) => {
                let namespace = policy.namespace().unwrap_or_default();
                let made = self.made(place, &namespace, &spec.cluster_name, &policy.name_any())?;
                self.network.vault(&made.vault).map_err(invalid("vault.create"))?
            }
            _ => return Err(invalid("vault")("give either name or create")),
        };
        let identities = spec.identities.iter().map(|text| match text.parse() {
            Ok(Identity::ClientId(_)) => Err(invalid("identities")(
                "give resource IDs, since an AzureMachine does not show client IDs",
            )),
            parsed => parsed.map_err(invalid("identities")),
        });
        let deadline = optional("cleanupDeadline", &spec.cleanup_deadline, duration)?;
        Ok(Terms {
            rules: self.rules(policy)?,
            vault,
            create: spec.vault.create.clone(),
            identities: identities.collect::<Result<_, _>>()?,
            node: self.node(&spec.node.clone().unwrap_or_default())?,
            cleanup_deadline: deadline.unwrap_or(CLEANUP_DEADLINE),
        })
    }

    fn rules(&self, policy: &SealPolicy) -> Result<Policy, Note> {
        let levels = policy.spec.rules.clone().unwrap_or_default();
        let exempt = policy.spec.exemptions.clone().unwrap_or_default();
        for format in &exempt.formats {
            format.to_lowercase().parse::<Format>().map_err(invalid("exemptions.formats"))?;
        }
        let known = |os: &String| ["linux", "windows"].contains(&os.to_lowercase().as_str());
        if !exempt.operating_systems.iter().all(known) {
            return Err(invalid("exemptions.operatingSystems")("expected linux or windows"));
        }
        let default = Policy::default();
        Ok(Policy {
            sealed: optional("rules.sealed", &levels.sealed, str::parse)?.unwrap_or(default.sealed),
            no_ca_keys: optional("rules.noCAKeys", &levels.no_ca_keys, str::parse)?
                .unwrap_or(default.no_ca_keys),
            exempt_namespaces: self.exempt_namespaces.clone(),
            exempt_users: exempt.users,
            exempt_formats: exempt.formats,
            exempt_operating_systems: exempt.operating_systems,
            allow_opt_out: exempt.allow_opt_out,
        })
    }

    fn node(&self, node: &Node) -> Result<NodeOptions, Note> {
        let agent = node.agent.as_ref().map(|agent| {
            let download =
                AgentDownload::new(&agent.url, &agent.sha256).map_err(invalid("node.agent"))?;
            if self.agent_urls.contains(&agent.url) {
                return Ok(download);
            }
            Err(not_allowed(format_args!("the agent's URL {}", download.location()), "agentURLs"))
        });
        let roots = |pem: &str| Roots::from_pem(pem.as_bytes());
        Ok(NodeOptions {
            proxy: optional("node.proxy", &node.proxy, str::parse)?,
            roots: optional("node.trustRoots", &node.trust_roots, roots)?,
            boot_deadline: optional("node.bootDeadline", &node.boot_deadline, duration)?,
            deadline: optional("node.deadline", &node.deadline, duration)?,
            // The controller deletes, so that a node needs only the right to get.
            keep: true,
            agent: agent.transpose()?,
        })
    }

    /// A made vault's name is derived, never chosen: a policy could otherwise have its own
    /// identity granted access to someone else's vault, or have that vault deleted.
    fn made(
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
            return Err(Note::new("NotAllowed", "the record's name is not that of its vault"));
        }
        Ok(made)
    }

    /// Checks a vault that a record or a stub names. `made` are its namespace's own.
    pub(super) fn admit(&self, vault: &str, made: &[SealVault]) -> Result<VaultUrl, Note> {
        let vault: VaultUrl = vault.parse().map_err(invalid("vault"))?;
        let mut made = made.iter().filter_map(|record| self.recorded(record).ok());
        if self.vaults.contains(&vault)
            || made.any(|made| self.network.vault(&made.vault).as_ref() == Ok(&vault))
        {
            return Ok(vault);
        }
        Err(not_allowed(format_args!("the vault {vault}"), "vaults"))
    }
}
