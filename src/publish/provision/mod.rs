//! A vault, least-privilege roles and their assignments.

mod roles;
mod vault;

use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use uuid::Uuid;

pub use vault::vault_name;

use super::{Error, Publisher, SealOptions};
use crate::Payload;
use crate::azure::arm::{ResourceManager, text};
use crate::azure::budget::Budget;
use crate::azure::{Network, TokenCredential};
use crate::net::retry::{Call, Side};
use crate::text::{Invalid, words};
use crate::ticket::{Identity, VaultUrl, is_arm_name};

/// What should exist. Start from [`Provision::new`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Provision {
    /// The subscription.
    pub subscription: Uuid,
    /// A resource group that exists.
    pub resource_group: String,
    /// The vault's name; see [`vault_name`].
    pub vault: String,
    /// A new vault's region; by default the resource group's.
    pub location: Option<String>,
    /// Machines with one-machine stubs. They may get, delete and purge.
    pub nodes: Vec<Identity>,
    /// Nobody named `nodes` for this run: they are from the settings for sealing.
    pub(crate) nodes_are_implied: bool,
    /// Machines with shared stubs. They may only get.
    pub readers: Vec<Identity>,
    /// The principal IDs of those who seal, besides whoever is logged in.
    pub writers: Vec<Uuid>,
    /// Report the changes, but make none.
    pub dry_run: bool,
}

impl Provision {
    /// A vault that only the caller can use.
    pub fn new(
        subscription: Uuid,
        resource_group: impl Into<String>,
        vault: impl Into<String>,
    ) -> Self {
        Self {
            subscription,
            resource_group: resource_group.into(),
            vault: vault.into(),
            location: None,
            nodes: Vec::new(),
            nodes_are_implied: false,
            readers: Vec::new(),
            writers: Vec::new(),
            dry_run: false,
        }
    }

    fn group_id(&self) -> String {
        format!("/subscriptions/{}/resourceGroups/{}", self.subscription, self.resource_group)
    }

    fn vault_id(&self) -> String {
        format!("{}/providers/Microsoft.KeyVault/vaults/{}", self.group_id(), self.vault)
    }
}

words! {
    /// What happens to a resource.
    pub enum Verb {
        /// It is left as it is.
        Keep = "keep",
        /// It is made.
        Create = "create",
        /// It is brought back from soft delete.
        Recover = "recover",
        /// It is deleted.
        Delete = "delete",
    }
}

/// One resource, and what was done to it, or would be in a dry run.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Change {
    /// What was done.
    pub verb: Verb,
    /// To what, in words.
    pub resource: String,
}

/// The outcome of provisioning or its removal.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Provisioned {
    /// The vault.
    pub vault: VaultUrl,
    /// In the order in which they were made.
    pub changes: Vec<Change>,
}

/// A client for Azure Resource Manager.
///
/// ```
/// # use bootseal::{emulator::*, publish::*};
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let azure = Emulator::in_memory(Config::default());
/// let provisioner = Provisioner::new(&azure.network(0), azure.credential("operator"))?;
/// let subscription = SUBSCRIPTION.parse()?;
/// let name = vault_name(subscription, RESOURCE_GROUP, "prod");
/// let mut wanted = Provision::new(subscription, RESOURCE_GROUP, name);
/// wanted.nodes.push(resource_id("node"));
///
/// provisioner.provision(&wanted).await?;
/// let again = provisioner.provision(&wanted).await?;
/// assert!(again.changes.iter().all(|change| change.verb == Verb::Keep));
/// # Ok(()) }
/// ```
pub struct Provisioner {
    arm: ResourceManager,
    network: Network,
    credential: Arc<dyn TokenCredential>,
    deadline: Duration,
}

/// One run, with its deadline and what it has done.
struct Run<'a> {
    arm: &'a ResourceManager,
    wanted: &'a Provision,
    budget: Budget,
    changes: Vec<Change>,
}

impl Run<'_> {
    /// Records a change, and says whether to make it.
    fn change(&mut self, verb: Verb, resource: String) -> bool {
        let acts = verb != Verb::Keep && !self.wanted.dry_run;
        if acts {
            tracing::debug!("{verb} {resource}");
        }
        self.changes.push(Change { verb, resource });
        acts
    }
}

impl Provisioner {
    /// Sends nothing yet.
    pub fn new(network: &Network, credential: Arc<dyn TokenCredential>) -> Result<Self, Error> {
        Ok(Self {
            arm: ResourceManager::open(network, Arc::clone(&credential))?,
            network: network.clone(),
            credential,
            deadline: Duration::from_secs(15 * 60),
        })
    }

    /// How long to keep trying; 15 minutes by default, since a role can take 10 to propagate.
    #[must_use]
    pub fn with_deadline(self, deadline: Duration) -> Self {
        Self { deadline, ..self }
    }

    /// The subscription, if the login sees exactly one.
    pub async fn only_subscription(&self) -> Result<Uuid, Error> {
        only_subscription(&self.arm, &Budget::new(Side::Operator, self.deadline)).await
    }

    /// Makes what is missing, and waits until a write to the vault works.
    ///
    /// It never changes the settings of a vault that exists.
    pub async fn provision(&self, wanted: &Provision) -> Result<Provisioned, Error> {
        let (mut run, vault) = self.start(wanted)?;
        let end = tokio::time::Instant::now() + self.deadline;
        let caller = self.arm.principal(&run.budget).await?;
        // A mistyped identity must stop the run before anything is made.
        let mut grants = run.grants().await?;
        grants.insert(0, roles::Grant::to_login(&caller));
        let exists = run.ensure_vault(caller.tenant, end).await?;
        run.ensure_roles(&grants, exists).await?;
        if !wanted.dry_run {
            self.wait_for_a_write(&vault, end).await?;
        }
        Ok(Provisioned { vault, changes: run.changes })
    }

    /// Removes what [`provision`](Self::provision) made, and nothing else. An adopted vault
    /// stays; one that it made is soft-deleted, and can be provisioned again.
    pub async fn delete(&self, wanted: &Provision) -> Result<Provisioned, Error> {
        let (mut run, vault) = self.start(wanted)?;
        let found = self.arm.find(&wanted.vault_id(), &run.budget).await?;
        run.remove_roles(found.is_some()).await?;
        if let Some(found) = found {
            run.remove_vault(&found).await?;
        }
        Ok(Provisioned { vault, changes: run.changes })
    }

    /// Takes the roles that [`provision`](Self::provision) would give to `nodes`, `readers` and
    /// `writers` away from them. All else stays, the login's own role too.
    pub async fn withdraw(&self, wanted: &Provision) -> Result<Provisioned, Error> {
        let (mut run, vault) = self.start(wanted)?;
        let grants = run.grants().await?;
        run.withdraw(&grants).await?;
        Ok(Provisioned { vault, changes: run.changes })
    }

    fn start<'a>(&'a self, wanted: &'a Provision) -> Result<(Run<'a>, VaultUrl), Error> {
        let vault = self.network.vault(&wanted.vault)?;
        if !vault.name().eq_ignore_ascii_case(&wanted.vault) {
            return Err(Invalid::new("provisioning takes a vault's name, not its URL").into());
        } else if !is_arm_name(&wanted.resource_group) {
            return Err(Invalid::new("that is not a resource group's name").into());
        }
        let budget = Budget::new(Side::Operator, self.deadline);
        Ok((Run { arm: &self.arm, wanted, budget, changes: Vec::new() }, vault))
    }

    /// The probe is a seal that expires at once, so a sweep finds it if this is interrupted.
    async fn wait_for_a_write(
        &self,
        vault: &VaultUrl,
        end: tokio::time::Instant,
    ) -> Result<(), Error> {
        let publisher = Publisher::new(&self.network, vault, Arc::clone(&self.credential))?;
        let mut options = SealOptions::new([Identity::ClientId(Uuid::nil())]);
        options.ttl = Some(Duration::from_secs(60));
        options.label = Some("provisioning probe".into());
        let payload = Payload::raw("probe").expect("it is small");
        let left = end.saturating_duration_since(tokio::time::Instant::now());
        let patient =
            Publisher { write: Call::FirstWrite, ..publisher.clone().with_deadline(left) };
        let probe = patient.seal(&payload, &options).await?;
        // One front end may have the role before the next does.
        if let Err(error) = publisher.revoke_ticket(&probe.ticket).await {
            tracing::warn!("the probe stays until a sweep: {error}");
        }
        Ok(())
    }
}

pub(super) async fn only_subscription(
    arm: &ResourceManager,
    budget: &Budget,
) -> Result<Uuid, Error> {
    let seen = arm.list("/subscriptions", budget).await?;
    let only = if let [one] = &seen[..] { text(one, "/subscriptionId").parse().ok() } else { None };
    only.ok_or(Error::Provision {
        problem: format!("this login sees {}", crate::text::count(seen.len(), "subscription")),
        remedy: "name one with --subscription or AZURE_SUBSCRIPTION_ID".into(),
    })
}
