//! A policy that has been read and checked, and what it selects.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::ResourceExt;
use kube::core::{Selector, SelectorExt};

use super::allow::{AllowList, invalid, not_allowed};
use super::api::{self, Node, Place, SealPolicy};
use super::namespace::Namespace;
use super::note::{Note, Reason};
use super::view::Machine;
use crate::envelope::{Claim, Key, Name, Prefix};
use crate::format::leaves::Ca;
use crate::payload::Format;
use crate::policy::Policy;
use crate::settings::duration;
use crate::ticket::{AgentDownload, Identity, NodeOptions, Roots, VaultUrl};
use crate::{Stub, Ticket};

const CLEANUP_DEADLINE: Duration = Duration::from_secs(3600);
/// What a pin and a longer name can add to a stub.
const STUB_SLACK: usize = 512;

/// A policy's UID and generation, which change with its spec and when it is made again.
pub type Version = (Option<String>, Option<i64>);

#[derive(Clone, Debug, PartialEq)]
pub struct ActivePolicy {
    pub object: SealPolicy,
    pub spec: Result<Arc<PolicySpec>, Note>,
}

/// What a valid and allowed policy asks for.
#[derive(Clone, Debug, PartialEq)]
pub struct PolicySpec {
    pub rules: Policy,
    pub vault: Vault,
    pub identities: Vec<Identity>,
    pub node: NodeOptions,
    /// It names a download of the agent, or says that the images have it.
    pub provides_agent: bool,
    pub cleanup_deadline: Duration,
    pub external_ca: Option<ExternalCa>,
    /// The most bytes that one of its stubs for cloud-init has.
    pub stub_size: usize,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ExternalCa {
    pub vault: VaultUrl,
    pub intermediates: Vec<Ca>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Vault {
    Existing(VaultUrl),
    /// One for each cluster.
    Create(Place),
}

/// A broken selector takes everything, so that a typo holds machines and exposes none.
pub fn matches(selector: &Option<LabelSelector>, labels: &BTreeMap<String, String>) -> bool {
    selector.clone().and_then(|s| Selector::try_from(s).ok()).is_none_or(|s| s.matches(labels))
}

impl ActivePolicy {
    pub fn new(object: SealPolicy, allow: &AllowList) -> Self {
        Self { spec: PolicySpec::read(&object, allow).map(Arc::new), object }
    }

    pub fn name(&self) -> String {
        self.object.name_any()
    }

    pub fn version(&self) -> Version {
        (self.object.uid(), self.object.metadata.generation)
    }

    pub fn is_dry_run(&self) -> bool {
        self.object.spec.dry_run
    }

    /// Whether it selects a cluster of this name, or could with other labels.
    pub fn may_select(&self, cluster: &str) -> bool {
        self.object.spec.cluster_name.as_ref().is_none_or(|name| name == cluster)
    }

    /// A Cluster that is not known yet may have any labels.
    pub fn selects_cluster(&self, known: &Namespace, cluster: &str) -> bool {
        let selector = &self.object.spec.cluster_selector;
        self.may_select(cluster)
            && known.clusters.get(cluster).is_none_or(|found| matches(selector, &found.labels))
    }

    pub fn selects(&self, known: &Namespace, machine: &Machine) -> bool {
        self.selects_cluster(known, &machine.cluster)
            && matches(&self.object.spec.selector, &machine.labels)
    }

    /// The cluster that it names, which need not exist; or those that have its labels.
    pub fn clusters(&self, known: &Namespace) -> Vec<String> {
        let labelled = || known.clusters.keys().filter(|name| self.selects_cluster(known, name));
        let named = self.object.spec.cluster_name.clone();
        named.map_or_else(|| labelled().cloned().collect(), |name| vec![name])
    }

    /// The chart's guard cannot read a Cluster's labels, and goes by the status as this does.
    pub fn guards(&self, known: &Namespace, cluster: &String) -> bool {
        let is_unselected = || {
            self.object.status.as_ref().is_some_and(|status| {
                Some(status.observed_generation) == self.object.metadata.generation
                    && status.unselected_clusters.contains(cluster)
            })
        };
        self.may_select(cluster)
            && !self.is_dry_run()
            && (self.selects_cluster(known, cluster) || !is_unselected())
    }

    pub fn vault(&self, allow: &AllowList, cluster: &str) -> Result<VaultUrl, Note> {
        self.spec.as_ref().map_err(Note::clone)?.vault.url(allow, &self.object, cluster)
    }
}

impl Vault {
    fn url(&self, allow: &AllowList, policy: &SealPolicy, cluster: &str) -> Result<VaultUrl, Note> {
        match self {
            Self::Existing(vault) => Ok(vault.clone()),
            Self::Create(place) => {
                let namespace = policy.namespace().unwrap_or_default();
                let made = allow.made(place, &namespace, cluster, &policy.name_any())?;
                allow.network.vault(&made.vault).map_err(invalid("vault.create"))
            }
        }
    }
}

/// Parses a field that may be left out.
fn optional<T, E: Display>(
    field: &str,
    text: &Option<String>,
    parse: impl FnOnce(&str) -> Result<T, E>,
) -> Result<Option<T>, Note> {
    text.as_deref().map(parse).transpose().map_err(invalid(field))
}

impl PolicySpec {
    fn read(policy: &SealPolicy, allow: &AllowList) -> Result<Self, Note> {
        let spec = &policy.spec;
        for (field, selector) in
            [("selector", &spec.selector), ("clusterSelector", &spec.cluster_selector)]
        {
            Selector::try_from(selector.clone().unwrap_or_default()).map_err(invalid(field))?;
        }
        let vault = match (&spec.vault.name, &spec.vault.create) {
            (Some(name), None) => {
                let vault = allow.network.vault(name).map_err(invalid("vault.name"))?;
                Vault::Existing(allow.admit(&vault.to_string(), [])?)
            }
            (None, Some(place)) => Vault::Create(place.clone()),
            _ => return Err(invalid("vault")("give either name or create")),
        };
        let identities = spec.identities.iter().map(|text| match text.parse() {
            Ok(Identity::ClientId(_)) => Err(invalid("identities")(
                "give resource IDs, since an AzureMachine does not show client IDs",
            )),
            parsed => parsed.map_err(invalid("identities")),
        });
        let sample = Ticket {
            vault: vault.url(allow, policy, "any")?,
            identities: identities.collect::<Result<_, _>>()?,
            claim: Claim { name: Name::random(&Prefix::default()), key: Key::random(), pin: None },
            node: node(&spec.node.clone().unwrap_or_default(), allow)?,
            requires: Default::default(),
            clear: None,
        };
        let deadline = optional("cleanupDeadline", &spec.cleanup_deadline, duration)?;
        Ok(Self {
            stub_size: Stub::new(&sample).map_err(invalid("node"))?.expose().len() + STUB_SLACK,
            rules: rules(policy, allow)?,
            external_ca: spec
                .external_ca
                .as_ref()
                .map(|wanted| external_ca(wanted, &vault, allow))
                .transpose()?,
            vault,
            identities: sample.identities,
            provides_agent: spec
                .node
                .as_ref()
                .is_some_and(|it| it.agent.is_some() || it.agent_in_image),
            node: sample.node,
            cleanup_deadline: deadline.unwrap_or(CLEANUP_DEADLINE),
        })
    }
}

fn external_ca(
    wanted: &api::ExternalCa,
    of_seals: &Vault,
    allow: &AllowList,
) -> Result<ExternalCa, Note> {
    let vault = allow.ca_vault(&wanted.vault)?;
    match of_seals {
        Vault::Existing(same) if *same == vault => {
            return Err(invalid("externalCA.vault")(
                "it must be another than the one that nodes read",
            ));
        }
        Vault::Create(_) if allow.signer.is_none() => {
            let message = "the signer must write to the vault that is made; the operator has not set signer.principalID";
            return Err(Note::new(Reason::NotAllowed, message));
        }
        _ => {}
    }
    let intermediates = wanted.intermediates.iter().map(|name| name.parse());
    Ok(ExternalCa {
        vault,
        intermediates: intermediates
            .collect::<Result<_, _>>()
            .map_err(invalid("externalCA.intermediates"))?,
    })
}

fn rules(policy: &SealPolicy, allow: &AllowList) -> Result<Policy, Note> {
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
        exempt_namespaces: allow.exempt_namespaces.clone(),
        exempt_users: exempt.users,
        exempt_formats: exempt.formats,
        exempt_operating_systems: exempt.operating_systems,
        allow_opt_out: exempt.allow_opt_out,
    })
}

fn node(node: &Node, allow: &AllowList) -> Result<NodeOptions, Note> {
    let agent = node.agent.as_ref().map(|agent| {
        let download =
            AgentDownload::new(&agent.url, &agent.sha256).map_err(invalid("node.agent"))?;
        if allow.agent_urls.contains(&agent.url) {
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
