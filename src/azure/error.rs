//! A failed call, in the words of someone who has to mend it.

use std::fmt;
use std::time::Duration;

use crate::net::fault::{Fault, Kind};
use crate::net::retry::Side;
use crate::text::seconds;
use crate::{Exit, Explain};

/// What a call was addressed to.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Target {
    Metadata,
    Vault(crate::ticket::VaultUrl),
    #[cfg(feature = "publish")]
    ResourceManager,
    #[cfg(feature = "publish")]
    Storage,
}

/// A call to Azure that failed for good, or until its deadline.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error(pub(super) Box<Details>);

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Details {
    pub fault: Fault,
    pub target: Target,
    pub side: Side,
    pub waited: Duration,
    pub may_pass: bool,
}

impl Error {
    /// A failure that no retry can mend.
    pub(crate) fn permanent(target: Target, side: Side, fault: Fault) -> Self {
        Self(Box::new(Details { fault, target, side, waited: Duration::ZERO, may_pass: false }))
    }

    /// The cause.
    pub fn kind(&self) -> Kind {
        self.0.fault.kind
    }

    /// Whether the vault itself says that it does not have the secret.
    pub fn is_gone(&self) -> bool {
        match self.kind() {
            Kind::NotFound => matches!(self.0.target, Target::Vault(_)),
            Kind::SoftDeleted => true,
            Kind::BeingDeleted => !self.may_pass(),
            _ => false,
        }
    }

    /// Whether only the deadline ended it, so that the same call can succeed later.
    pub fn may_pass(&self) -> bool {
        self.0.may_pass
    }

    /// Whether it failed at the metadata or login service, before the vault was asked.
    #[cfg(feature = "node")]
    pub(crate) fn is_of_login(&self) -> bool {
        self.0.fault.source_name.is_some() || self.0.target == Target::Metadata
    }

    #[cfg(feature = "publish")]
    pub(crate) fn is_of_storage(&self) -> bool {
        self.0.target == Target::Storage
    }

    fn has_code(&self, code: &str) -> bool {
        self.0.fault.detail.split([' ', ':']).nth(1) == Some(code)
    }

    fn vault_name(&self) -> &str {
        match &self.0.target {
            Target::Vault(vault) => vault.name(),
            _ => "VAULT",
        }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Details { fault, target, waited, .. } = &*self.0;
        let it = match (fault.source_name, target) {
            (Some(name), _) => name.into(),
            (None, Target::Metadata) => super::imds::NAME.into(),
            (None, Target::Vault(vault)) if fault.kind == Kind::Dns => vault.host().into(),
            (None, Target::Vault(vault)) => format!("vault \"{}\"", vault.name()),
            #[cfg(feature = "publish")]
            (None, Target::ResourceManager) => "Azure Resource Manager".into(),
            #[cfg(feature = "publish")]
            (None, Target::Storage) => "the storage of the console log".into(),
        };
        let who =
            fault.identity.as_ref().map_or("this login".into(), |id| format!("identity {id}"));
        match fault.kind {
            Kind::Dns => write!(f, "cannot resolve {it}"),
            Kind::Connection => write!(f, "cannot reach {it}"),
            Kind::Proxy => write!(f, "the proxy does not connect to {it}"),
            Kind::Untrusted => write!(f, "the certificate of {it} is not trusted"),
            Kind::Clock => {
                write!(f, "the certificate of {it} is not valid by this machine's clock")
            }
            Kind::Timeout => write!(f, "{it} did not answer in time"),
            Kind::Garbled => write!(f, "{it} gave an answer that is not the service's"),
            Kind::Misdirected => write!(f, "will not send a token for {it} to an unknown host"),
            Kind::IdentityNotFound => write!(f, "{who} is not attached to this machine"),
            Kind::Login => write!(f, "cannot log in to Azure"),
            Kind::TokenRefused => write!(f, "{it} refused the token of {who}"),
            Kind::WrongTenant => write!(f, "{it} is in another tenant or cloud than {who}"),
            Kind::NoRole | Kind::NoAccessPolicy => write!(f, "{it} refused {who}"),
            Kind::Firewall => write!(f, "the firewall of {it} refused this machine's address"),
            Kind::PrivateOnly => write!(f, "{it} takes requests only through a private endpoint"),
            Kind::Disabled => write!(f, "the secret is disabled in {it}"),
            Kind::Forbidden => write!(f, "{it} forbids the request"),
            Kind::NotFound if self.has_code("KeyNotFound") => write!(f, "the key is not in {it}"),
            Kind::NotFound if matches!(target, Target::Vault(_)) => {
                write!(f, "the secret is not in {it}")
            }
            Kind::NotFound => write!(f, "{it} does not have the resource"),
            Kind::BeingDeleted | Kind::SoftDeleted => write!(f, "the secret was deleted from {it}"),
            Kind::Settling => write!(f, "{it} has not finished an earlier change"),
            Kind::Unregistered => {
                write!(f, "the subscription is not registered for a resource provider")
            }
            Kind::Throttled => write!(f, "{it} is throttling requests"),
            Kind::Unavailable => write!(f, "{it} is unavailable"),
            Kind::Conflict | Kind::Exists | Kind::NotSupported | Kind::Rejected => {
                write!(f, "{it} rejected the request")
            }
        }?;
        write!(f, " ({})", fault.detail)?;
        if waited.as_secs() > 0 {
            write!(f, " for {}", seconds(*waited))?;
        }
        Ok(())
    }
}

impl std::error::Error for Error {}

impl Explain for Error {
    fn exit(&self) -> Exit {
        if self.is_gone() {
            Exit::Gone
        } else if self.may_pass() {
            Exit::TryAgain
        } else {
            Exit::Setup
        }
    }

    fn hint(&self) -> Option<String> {
        let Details { fault, target, side, .. } = &*self.0;
        let on_node = *side == Side::Node;
        let vault = self.vault_name();
        // Neither an identity nor a vault's name can hold a quote.
        let identity = fault.identity.as_deref().unwrap_or("ID");
        Some(match fault.kind {
            Kind::Connection | Kind::Timeout | Kind::Garbled
                if fault.source_name == Some(super::imds::NAME) || *target == Target::Metadata =>
            {
                "this works only on an Azure VM; check that no firewall rule blocks the service"
                    .into()
            }
            Kind::Dns if on_node => "check the vault's name, and this network's DNS servers".into(),
            Kind::Dns => {
                "check the name for a typo; `az keyvault list -o table` shows your vaults".into()
            }
            Kind::Connection | Kind::Timeout | Kind::Garbled if on_node => {
                "allow outbound port 443 to the vault, or seal with --node-proxy".into()
            }
            Kind::Connection | Kind::Timeout | Kind::Garbled => {
                "check the vault's name and the network, and set --proxy if it needs one".into()
            }
            Kind::Proxy => "check the proxy's address and password, and what it allows".into(),
            Kind::Untrusted if on_node => {
                "install ca-certificates; if a proxy inspects TLS, seal with --node-ca-file".into()
            }
            Kind::Untrusted => "if a proxy inspects TLS, give its CA with --ca-file".into(),
            Kind::Clock => "set the clock; see `timedatectl`".into(),
            Kind::Misdirected => {
                "check the URL; for a private cloud set BOOTSEAL_VAULT_SUFFIX".into()
            }
            Kind::IdentityNotFound => format!(
                "it must be the client ID, not the principal ID; to attach it: \
                 `az vm identity assign -g GROUP -n VM --identities '{}'`",
                if identity.starts_with('/') { identity } else { "RESOURCE_ID" }
            ),
            Kind::Login => "mend the login that you meant: `az login`, or its AZURE_* or ARM_* variables; --credential chooses one".into(),
            Kind::TokenRefused | Kind::WrongTenant if on_node => {
                "the identity and the vault must be in one tenant".into()
            }
            Kind::TokenRefused | Kind::WrongTenant => {
                "log in to the vault's tenant: `az login --tenant TENANT`".into()
            }
            // No built-in role fits a node: even Secrets User may list every name.
            Kind::NoRole if on_node => format!(
                "a new role assignment can take 10 minutes; if there is none, run \
                 `bootseal provision -g \"$(az keyvault show -n {vault} --query resourceGroup -o tsv)\" \
                 --vault {vault} {} '{identity}'`",
                if fault.reads_only { "--reader" } else { "--identity" }
            ),
            Kind::NoRole => format!(
                "a new role assignment can take 10 minutes; if there is none, run \
                 `bootseal provision`, or `az role assignment create --assignee YOU --role \
                 'Key Vault Secrets Officer' --scope \"$(az keyvault show -n {vault} --query id -o tsv)\"`"
            ),
            Kind::NoAccessPolicy => format!(
                "the vault uses access policies: `az keyvault set-policy -n {vault} \
                 --object-id PRINCIPAL_ID --secret-permissions get{}{}`",
                if fault.reads_only { "" } else { " delete purge" },
                if on_node { "" } else { " set list" }
            ),
            Kind::Firewall => format!(
                "admit it: `az keyvault network-rule add -n {vault} {}`",
                if on_node { "--subnet SUBNET_ID" } else { "--ip-address ADDRESS" }
            ),
            Kind::PrivateOnly => "link the vault's privatelink DNS zone to this network".into(),
            Kind::Disabled => format!(
                "`az keyvault secret set-attributes --vault-name {vault} -n NAME --enabled true`"
            ),
            Kind::Forbidden if matches!(target, Target::Vault(_)) => {
                "purge protection or an Azure Policy applies; a policy may want --ttl".into()
            }
            Kind::Forbidden if self.has_code("RequestDisallowedByPolicy") => {
                "make a vault that the policy allows, and adopt it with --vault".into()
            }
            Kind::Forbidden if fault.detail.contains("Microsoft.Compute") => {
                "`status` needs a role such as Virtual Machine Contributor on the machines".into()
            }
            Kind::NotFound if self.has_code("KeyNotFound") => {
                format!("if it was deleted: `az keyvault key recover --vault-name {vault} -n NAME`")
            }
            Kind::Forbidden => {
                "provisioning needs Owner, or Contributor and User Access Administrator".into()
            }
            Kind::NotFound if on_node => {
                "an earlier fetch deleted it, or it was revoked or swept; seal the payload again, \
                 and give the new stub with --ticket"
                    .into()
            }
            Kind::NotFound | Kind::SoftDeleted if matches!(target, Target::Vault(_)) => {
                "it was used, revoked or swept; seal the payload again for a new stub".into()
            }
            Kind::NotFound => "check the subscription, the resource group and the names".into(),
            Kind::Throttled | Kind::Unavailable | Kind::Settling | Kind::BeingDeleted => {
                "try again later, or with a longer --deadline".into()
            }
            Kind::Unregistered => format!(
                "someone with rights on the subscription must run `az provider register --wait \
                 --namespace {}`",
                ["Microsoft.Compute", "Microsoft.ManagedIdentity"]
                    .into_iter()
                    .find(|provider| fault.detail.contains(provider))
                    .unwrap_or("Microsoft.KeyVault")
            ),
            Kind::Conflict => {
                "if `az keyvault list-deleted` shows the name, run `az keyvault recover -n NAME`"
                    .into()
            }
            Kind::SoftDeleted | Kind::Exists | Kind::NotSupported | Kind::Rejected => return None,
        })
    }
}
