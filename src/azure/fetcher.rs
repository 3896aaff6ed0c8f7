//! A machine's dealings with the vault, apart from cloud-init.

use std::time::Duration;

use crate::azure::budget::Budget;
use crate::azure::caller::Account;
use crate::azure::vault::Vault;
use crate::azure::{self, Network, ReadError, Removal};
use crate::envelope::{Head, Mode, Pin};
use crate::net::retry::Side;
use crate::ticket::Identity;
use crate::{Payload, Ticket};

/// Reads one ticket's envelope as the machine that it was sealed for.
///
/// ```
/// # use bootseal::{emulator::*, publish::*, Payload};
/// use bootseal::node::Fetcher;
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let azure = Emulator::in_memory(Config::default());
/// # let publisher = Publisher::new(&azure.network(0), &azure.vault(), azure.credential("operator"))?;
/// # let ticket = publisher.seal(&Payload::raw("data")?, &SealOptions::new([client_id("node")])).await?.ticket;
/// let deadline = std::time::Duration::from_secs(180);
/// let fetcher = Fetcher::new(&azure.network(0), &ticket)?;
/// assert_eq!(fetcher.fetch(deadline).await?.expose(), b"data");
/// assert_eq!(fetcher.delete(deadline).await?.deleted, 1);
/// # Ok(()) }
/// ```
pub struct Fetcher {
    pub(crate) vault: Vault,
    ticket: Ticket,
}

impl Fetcher {
    /// Starts to connect to the vault, so it needs a tokio runtime.
    pub fn new(network: &Network, ticket: &Ticket) -> Result<Self, azure::Error> {
        let network = network.clone().trusting(ticket.node.roots.as_ref());
        let metadata = network.metadata();
        let account = |id: &Identity| {
            let mut account =
                Account::new(metadata.credential(Some(id.clone())), Some(id.to_string()));
            account.reads_only = ticket.claim.mode() == Mode::Shared || ticket.node.keep;
            account
        };
        let accounts = ticket.identities.iter().map(account).collect();
        let connections = ticket.claim.pin.map_or(1, |pin| pin.chunks);
        let vault = Vault::open(&network, Side::Node, &ticket.vault, accounts, connections)?;
        Ok(Self { vault, ticket: ticket.clone() })
    }

    /// Fetches, verifies and decrypts the payload. It never changes the vault.
    pub async fn fetch(&self, deadline: Duration) -> Result<Payload, ReadError> {
        Ok(self.fetch_within(&Budget::new(Side::Node, deadline)).await?.0)
    }

    pub(crate) async fn fetch_within(&self, budget: &Budget) -> Result<(Payload, Pin), ReadError> {
        let (began, Ticket { vault, claim, .. }) = (tokio::time::Instant::now(), &self.ticket);
        let (payload, head) = self.vault.read(claim, budget).await?;
        let milliseconds = began.elapsed().as_millis() as u64;
        tracing::info!(%vault, bytes = payload.len(), milliseconds, "fetched and verified the payload");
        Ok((payload, Head::parse(&head.value)?.pin()))
    }

    /// Deletes and purges a one-machine seal. A shared one is left alone.
    pub async fn delete(&self, deadline: Duration) -> Result<Removal, azure::Error> {
        self.delete_within(Duration::ZERO, &Budget::new(Side::Node, deadline)).await
    }

    pub(crate) async fn delete_within(
        &self,
        pause: Duration,
        budget: &Budget,
    ) -> Result<Removal, azure::Error> {
        let claim = &self.ticket.claim;
        let names = claim.pin.map(|pin| pin.secrets(&claim.name)).unwrap_or_default();
        let removal = self.vault.remove(&names, pause, budget).await?;
        match &removal.not_purged {
            Some(why) => tracing::warn!(
                secrets = removal.deleted,
                "deleted the secrets, but did not purge them: {why}"
            ),
            None if names.is_empty() => {}
            None => tracing::info!(secrets = removal.deleted, "deleted and purged the secrets"),
        }
        Ok(removal)
    }
}
