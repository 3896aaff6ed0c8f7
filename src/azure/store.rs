//! Whole envelopes in a vault: reading and removing, for the agent and the library alike.

use std::time::Duration;

use futures::future::{join_all, try_join_all};
use serde::{Deserialize, Serialize};

use super::Error;
use super::budget::Budget;
use super::caller::Target;
use super::vault::{Deletion, Secret, Vault};
use crate::envelope::{self, Claim, Head};
use crate::format::payload::Payload;
use crate::net::fault::{Fault, Kind};
use crate::net::retry::Call;
use crate::{Exit, Explain};

/// Why an envelope could not be read.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ReadError {
    /// Its secrets could not be fetched.
    #[error(transparent)]
    Azure(#[from] Error),
    /// They were fetched, and are not what the ticket says.
    #[error(transparent)]
    Envelope(#[from] envelope::Error),
}

impl ReadError {
    /// Whether the vault itself says that it does not have the seal.
    pub fn is_gone(&self) -> bool {
        matches!(self, Self::Azure(error) if error.is_gone())
    }
}

impl Explain for ReadError {
    fn exit(&self) -> Exit {
        match self {
            Self::Azure(error) => error.exit(),
            Self::Envelope(error) => error.exit(),
        }
    }

    fn hint(&self) -> Option<String> {
        match self {
            Self::Azure(error) => error.hint(),
            Self::Envelope(error) => error.hint(),
        }
    }
}

/// What became of the secrets that were to be removed.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Removal {
    /// How many were there, and are now deleted.
    pub deleted: usize,
    /// Why deleted secrets can still be recovered, if they can.
    pub not_purged: Option<String>,
}

const PROTECTED: &str = "the vault has purge protection";
const UNCONFIRMED: &str =
    "the vault did not show the deleted secret, so the purge is not confirmed";

impl Removal {
    /// Whether trying again could not remove any more.
    #[cfg(feature = "node")]
    pub(crate) fn is_final(&self) -> bool {
        self.not_purged.as_ref().is_none_or(|why| why == PROTECTED)
    }
}

impl Vault {
    /// Fetches and opens an envelope. The secret is its head.
    pub async fn read(
        &self,
        claim: &Claim,
        budget: &Budget,
    ) -> Result<(Payload, Secret), ReadError> {
        let mut secrets = match claim.pin {
            Some(pin) => self.read_pinned(pin.secrets(&claim.name), budget).await?,
            None => self.read_shared(claim, budget).await?,
        };
        let values: Vec<_> = secrets.iter().map(|secret| &secret.value).collect();
        Ok((envelope::open(claim, &values)?, secrets.swap_remove(0)))
    }

    async fn read_pinned(
        &self,
        names: Vec<String>,
        budget: &Budget,
    ) -> Result<Vec<Secret>, ReadError> {
        let reads =
            names.iter().map(async |name| match self.get(name, None, Call::Read, budget).await {
                Err(error) if error.kind() != Kind::NotFound => Err(error),
                found_or_not => Ok(found_or_not),
            });
        // In order, since a missing head means that the seal is gone, and not that it is damaged.
        let in_order = try_join_all(reads).await?.into_iter().enumerate();
        in_order
            .map(|(index, outcome)| match outcome {
                Err(_) if index > 0 => Err(envelope::Error::Missing(index).into()),
                outcome => Ok(outcome?),
            })
            .collect()
    }

    /// A chunk can vanish when an update and a sweep come between it and its head.
    async fn read_shared(&self, claim: &Claim, budget: &Budget) -> Result<Vec<Secret>, ReadError> {
        let mut tries = budget.tries(Call::Read, Target::Vault(self.url().clone()));
        let mut seen = None;
        loop {
            let head = self.get(claim.name.as_str(), None, Call::Read, budget).await?;
            let pin = Head::parse_for(claim, &head.value)?.pin();
            if seen.replace(pin) != Some(pin) {
                tries.start_over();
            }
            let names = pin.secrets(&claim.name);
            let reads = names.iter().enumerate().skip(1).map(async |(index, name)| {
                self.get(name, None, Call::Probe, budget).await.map_err(|error| (index, error))
            });
            match try_join_all(reads).await {
                Ok(chunks) => return Ok(std::iter::once(head).chain(chunks).collect()),
                Err((index, error)) if error.kind() == Kind::NotFound => {
                    let waited =
                        tries.after(Fault::new(Kind::NotFound, format!("chunk {index}"))).await;
                    waited.map_err(|_| envelope::Error::Missing(index))?;
                }
                Err((_, error)) => return Err(error.into()),
            }
        }
    }

    /// Deletes and purges secrets. The first goes first: without its head a seal does not exist.
    ///
    /// The vault refuses a purge for a moment after the delete, so `pause` saves requests.
    pub async fn remove(
        &self,
        names: &[String],
        pause: Duration,
        budget: &Budget,
    ) -> Result<Removal, Error> {
        let Some((head, chunks)) = names.split_first() else { return Ok(Removal::default()) };
        let mut deletions = vec![self.delete(head, budget).await?];
        deletions.extend(try_join_all(chunks.iter().map(|name| self.delete(name, budget))).await?);

        let deleted = deletions.iter().filter(|&&outcome| outcome != Deletion::AlreadyGone).count();
        if deletions.contains(&Deletion::Protected) {
            return Ok(Removal { deleted, not_purged: Some(PROTECTED.into()) });
        }
        if deleted > 0 {
            tokio::time::sleep(pause).await;
        }
        let calls = deletions.into_iter().map(|deletion| match deletion {
            Deletion::Purgeable => Call::Purge,
            _ => Call::PurgeIfThere,
        });
        let not_purged = self.purge_all(names.iter().zip(calls), budget).await?;
        Ok(Removal { deleted, not_purged })
    }

    /// A refusal is no error, since the secrets are deleted all the same. It is returned, in words.
    pub async fn purge_all(
        &self,
        secrets: impl Iterator<Item = (&String, Call)>,
        budget: &Budget,
    ) -> Result<Option<String>, Error> {
        let purges: Vec<_> = secrets.map(|(name, call)| self.purge(name, call, budget)).collect();
        match join_all(purges).await.into_iter().find_map(Result::err) {
            Some(error) if error.may_pass() => Err(error),
            Some(error) if error.kind() == Kind::Forbidden => Ok(Some(PROTECTED.into())),
            Some(error) if error.kind() == Kind::NotFound => Ok(Some(UNCONFIRMED.into())),
            refusal => Ok(refusal.map(|error| error.to_string())),
        }
    }
}
