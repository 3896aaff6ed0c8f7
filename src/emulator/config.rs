//! How the emulated services behave. All of it can be changed while they run.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::text::words;
use crate::ticket::Identity;

/// The tenant of every principal and vault.
pub const TENANT: &str = "11111111-1111-1111-1111-111111111111";
/// The only subscription.
pub const SUBSCRIPTION: &str = "00000000-0000-0000-0000-000000000000";
/// The resource group that exists from the start, and holds the identities.
pub const RESOURCE_GROUP: &str = "example-rg";
/// The secret, and the federated token, that every principal can log in with.
pub const CLIENT_SECRET: &str = "emulator-secret";
/// The vault that exists from the start.
pub const VAULT: &str = "emulator";

/// The emulator's behaviour. The default is as awkward as Azure, without faults.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Config {
    /// The vaults' domain. The certificate is made for the value at the start.
    pub domain: String,
    /// Milliseconds added to every request.
    pub latency_ms: u64,
    /// Milliseconds before a new connection is served, as TCP's handshake takes on a network.
    pub connect_ms: u64,
    /// Milliseconds added to every TLS handshake.
    pub handshake_ms: u64,
    /// How long a delete, purge, recovery or vault creation goes on after it reported success.
    pub transition_ms: u64,
    /// How long a new role assignment takes to have an effect.
    pub role_delay_ms: u64,
    /// Seconds that the services' clock is ahead.
    pub clock_ahead_s: u64,
    /// Whether the request limits of Key Vault, the metadata service and Resource Manager apply.
    pub throttling: bool,
    /// Whether vaults refuse to purge.
    pub purge_protection: bool,
    /// Whether vaults refuse every change, as after a regional failover.
    pub read_only: bool,
    /// Whether the vaults' firewall refuses everyone.
    pub firewall: bool,
    /// Whether instance metadata shows a scale set.
    pub scale_set: bool,
    /// Whether instance metadata shows an ephemeral OS disk.
    pub ephemeral_disk: bool,
    /// Who can log in.
    pub principals: Vec<Principal>,
    /// Scripted faults; the first that applies to a request acts.
    pub faults: Vec<Fault>,
}

impl Default for Config {
    fn default() -> Self {
        use Right::*;
        Self {
            domain: "vault.localhost".into(),
            latency_ms: 0,
            connect_ms: 0,
            handshake_ms: 0,
            transition_ms: 2000,
            role_delay_ms: 2000,
            clock_ahead_s: 0,
            throttling: true,
            purge_protection: false,
            read_only: false,
            firewall: false,
            scale_set: false,
            ephemeral_disk: false,
            principals: vec![
                Principal::new("node", true, &[Get, Delete, Purge]),
                Principal::new("reader", true, &[Get]),
                Principal::new("stranger", true, &[]),
                Principal::new(
                    "operator",
                    false,
                    &[Get, List, Set, Delete, Purge, Recover, CreateKey, ReadKey, Sign],
                ),
            ],
            faults: Vec::new(),
        }
    }
}

impl Config {
    /// How long a client waits before its first request on a connection can arrive.
    pub(super) fn connection_delay(&self, has_tls: bool) -> Duration {
        Duration::from_millis(self.connect_ms + if has_tls { self.handshake_ms } else { 0 })
    }

    /// The principal of this name; a new one is detached and has no rights.
    pub fn principal(&mut self, name: &str) -> &mut Principal {
        let known = self.principals.iter().position(|principal| principal.name == name);
        let index = known.unwrap_or_else(|| {
            self.principals.push(Principal::new(name, false, &[]));
            self.principals.len() - 1
        });
        &mut self.principals[index]
    }
}

words! {
    /// What may be done in a vault.
    pub enum Right {
        /// Read a value.
        Get = "get",
        /// List names and tags.
        List = "list",
        /// Write.
        Set = "set",
        /// Soft-delete.
        Delete = "delete",
        /// Destroy what is soft-deleted.
        Purge = "purge",
        /// Undo a soft delete.
        Recover = "recover",
        /// Make a key.
        CreateKey = "create-key",
        /// Read a key's public half.
        ReadKey = "read-key",
        /// Sign with a key.
        Sign = "sign",
    }
}

/// A user-assigned identity. Its IDs follow from its name.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Principal {
    /// The identity's resource name.
    pub name: String,
    /// Whether the metadata service gives out its tokens.
    pub attached: bool,
    /// Its rights on the vault that exists from the start. Role assignments add to them.
    pub rights: Vec<Right>,
}

impl Principal {
    fn new(name: &str, attached: bool, rights: &[Right]) -> Self {
        Self { name: name.into(), attached, rights: rights.to_vec() }
    }
}

/// The client ID of the principal of this name.
pub fn client_id(name: &str) -> Identity {
    Identity::ClientId(Uuid::new_v5(&Uuid::NAMESPACE_OID, format!("client {name}").as_bytes()))
}

/// The principal ID, which role assignments name.
pub fn principal_id(name: &str) -> Uuid {
    Uuid::new_v5(&Uuid::NAMESPACE_OID, format!("principal {name}").as_bytes())
}

/// The ARM resource ID.
pub fn resource_id(name: &str) -> Identity {
    Identity::ResourceId(format!(
        "/subscriptions/{SUBSCRIPTION}/resourceGroups/{RESOURCE_GROUP}/providers/\
         Microsoft.ManagedIdentity/userAssignedIdentities/{name}"
    ))
}

words! {
    /// One of the emulated services.
    pub enum Service {
        /// Key Vault's data plane.
        Vault = "vault",
        /// The instance metadata service.
        Metadata = "metadata",
        /// Entra ID's token endpoint.
        Login = "login",
        /// Azure Resource Manager.
        ResourceManager = "arm",
        /// The blobs of boot diagnostics.
        Storage = "storage",
    }
}

/// A scripted fault. End it with `..Fault::default()`: a condition that is left out matches every
/// request, and there may be more of them later.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[expect(clippy::exhaustive_structs, reason = "it is written with `..Fault::default()`")]
pub struct Fault {
    /// The service that is asked.
    pub service: Option<Service>,
    /// The HTTP method.
    pub method: Option<String>,
    /// Text in the path.
    pub path: Option<String>,
    /// How many matching requests pass first.
    pub skip: u32,
    /// How many requests it then acts on.
    pub times: Option<u32>,
    /// Whether the request takes effect all the same, so that only its answer is lost.
    pub after_effect: bool,
    /// What happens.
    pub action: Action,
}

/// What a fault does to a request.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
#[non_exhaustive]
pub enum Action {
    /// The connection closes without an answer.
    #[default]
    HangUp,
    /// No answer ever comes.
    Stall,
    /// The true answer comes this many milliseconds late.
    DelayMs(u64),
    /// A 200 with a web page.
    NotJson,
    /// A 200 whose body has no end.
    Endless,
    /// Any answer.
    Answer {
        /// The HTTP status.
        status: u16,
        /// The JSON body.
        #[serde(default)]
        body: serde_json::Value,
        /// The `Retry-After` header, in seconds.
        #[serde(default)]
        retry_after: Option<u32>,
    },
}

impl Fault {
    /// Counts a request against this fault, and says whether it acts.
    pub(super) fn strikes(&mut self, service: Service, method: &str, path: &str) -> bool {
        let matches = self.service.is_none_or(|wanted| wanted == service)
            && self.method.as_ref().is_none_or(|wanted| wanted.eq_ignore_ascii_case(method))
            && self.path.as_ref().is_none_or(|wanted| path.contains(wanted))
            && self.times != Some(0);
        if matches && self.skip > 0 {
            self.skip -= 1;
            return false;
        }
        if let Some(times) = self.times.as_mut().filter(|_| matches) {
            *times -= 1;
        }
        matches
    }
}
