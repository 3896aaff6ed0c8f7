//! Deleting one seal.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use futures::TryStreamExt;

use super::tags::{Marked, Tags};
use super::{Error, Publisher};
use crate::azure::budget::Budget;
use crate::azure::{Kind, Removal};
use crate::envelope::{Head, Mode, Name, Pin};
use crate::net::retry::Call;
use crate::ticket::Requirement;

pub type Inventory = BTreeMap<Name, Vec<String>>;

/// What is under a head's name.
pub(super) enum Found {
    /// Only the vault's own 404 means this.
    Nothing,
    Head {
        mode: Mode,
        pin: Pin,
        written: Option<SystemTime>,
        tags: Box<Tags>,
    },
    /// It is damaged or disabled.
    Unreadable,
    /// It is not marked as a head of this format version.
    Foreign,
}

impl Publisher {
    /// Deletes and purges a seal, with all its generations, so that its stub opens nothing.
    ///
    /// It succeeds if the seal is already gone, and finishes a revoke that was interrupted.
    /// Whoever has the name may revoke, whatever the owner.
    pub async fn revoke(&self, name: &Name) -> Result<Removal, Error> {
        let own = async {
            Ok(self.inventory(|head| head == name).await?.remove(name).unwrap_or_default())
        };
        self.revoke_with(name, own).await
    }

    /// `listed` gives the secrets that a listing shows of the seal. It is awaited only if needed.
    pub(crate) async fn revoke_with(
        &self,
        name: &Name,
        listed: impl Future<Output = Result<Vec<String>, Error>>,
    ) -> Result<Removal, Error> {
        let budget = self.budget().per_request();
        let (names, is_all) = match self.head(name, &budget).await? {
            Found::Foreign => return Err(Error::NotOurs),
            Found::Head { mode, pin, .. } => (pin.secrets(name), mode == Mode::OneMachine),
            Found::Unreadable | Found::Nothing => (vec![name.to_string()], false),
        };
        // The stub must be dead before a listing, which can be slow or be refused.
        let first = self.vault.remove(&names, Duration::ZERO, &budget).await?;
        if is_all {
            return Ok(first);
        }

        // Only a listing shows old generations, or the chunks of a head that is gone.
        let mut rest = listed.await?;
        rest.retain(|secret| !names.contains(secret));
        let rest = self.vault.remove(&rest, Duration::ZERO, &budget).await?;
        Ok(Removal {
            deleted: first.deleted + rest.deleted,
            not_purged: first.not_purged.or(rest.not_purged),
        })
    }

    /// The secrets of each wanted seal, live or deleted, whatever its owner.
    pub(crate) async fn inventory(
        &self,
        is_wanted: impl Fn(&Name) -> bool,
    ) -> Result<Inventory, Error> {
        let (budget, mut found) = (self.budget().per_request(), Inventory::new());
        for pages in [self.vault.pages(budget.clone()), self.vault.deleted_pages(budget)] {
            let mut pages = self.marked(pages);
            while let Some((secrets, _)) = pages.try_next().await? {
                for secret in secrets.into_iter().filter(|secret| is_wanted(&secret.tags.head)) {
                    found.entry(secret.tags.head).or_default().push(secret.entry.name);
                }
            }
        }
        Ok(found)
    }

    /// Revokes a one-machine seal by its ticket's pin, which needs no listing even if it is gone.
    /// A control plane's certificates, which the same ticket opens, go with it.
    pub async fn revoke_ticket(&self, ticket: &crate::Ticket) -> Result<Removal, Error> {
        let name = &ticket.claim.name;
        let mut removal = match ticket.claim.pin.filter(|_| ticket.vault == *self.vault()) {
            Some(pin) => self.revoke_pinned(name, pin).await?,
            None => self.revoke(name).await?,
        };
        if ticket.requires.contains(&Requirement::ExternalCa) {
            let second = self.revoke(&ticket.claim.of_certificates().name).await?;
            removal.deleted += second.deleted;
            removal.not_purged = removal.not_purged.or(second.not_purged);
        }
        Ok(removal)
    }

    /// Whether a one-machine seal is known to be gone, with nothing left that could be recovered.
    #[cfg(feature = "terraform")]
    pub(crate) async fn is_used_up(&self, ticket: &crate::Ticket) -> bool {
        let once = Budget::new(crate::net::retry::Side::Operator, Duration::ZERO);
        matches!(self.head(&ticket.claim.name, &once).await, Ok(Found::Nothing))
            && self.revoke_ticket(ticket).await.is_ok_and(|done| done.not_purged.is_none())
    }

    /// Deletes and purges one generation, by the names of its secrets.
    pub(crate) async fn revoke_pinned(&self, name: &Name, pin: Pin) -> Result<Removal, Error> {
        Ok(self.vault.remove(&pin.secrets(name), Duration::ZERO, &self.budget()).await?)
    }

    /// Whether the vault itself says that it has no such head.
    #[cfg(feature = "controller")]
    pub(crate) async fn lacks(&self, name: &Name) -> Result<bool, Error> {
        Ok(matches!(self.head(name, &self.budget()).await?, Found::Nothing))
    }

    /// Reads a head afresh.
    pub(super) async fn head(&self, name: &Name, budget: &Budget) -> Result<Found, Error> {
        match self.vault.get(name.as_str(), None, Call::Probe, budget).await {
            Ok(secret) => Ok(match (Marked::read(secret.entry), Head::parse(&secret.value)) {
                (None, _) => Found::Foreign,
                (Some(marked), Ok(head)) => Found::Head {
                    mode: head.mode(),
                    pin: head.pin(),
                    written: marked.entry.changed,
                    tags: Box::new(marked.tags),
                },
                (_, Err(_)) => Found::Unreadable,
            }),
            Err(error) if error.kind() == Kind::Disabled => Ok(Found::Unreadable),
            Err(error) if error.kind() == Kind::NotFound => Ok(Found::Nothing),
            Err(error) => Err(error.into()),
        }
    }
}
