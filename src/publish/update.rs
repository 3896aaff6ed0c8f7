//! Replacing the payload behind a shared stub.

use std::time::Duration;

use serde::Serialize;

use super::sweep::GRACE;
use super::tags::Marked;
use super::{Error, Publisher};
use crate::azure::{Kind, ReadError};
use crate::envelope::{self, Generation, Head, Mode};
use crate::net::retry::Call;
use crate::{Payload, Ticket};

/// How to update. The default changes nothing but the payload.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct UpdateOptions {
    /// Lets the seal live for this long from now. Without it an expired seal is refused, since the
    /// next sweep would delete it.
    pub ttl: Option<Duration>,
}

/// The outcome of [`Publisher::update`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Updated {
    /// How many secrets were written; none if nothing changed.
    pub written: usize,
}

impl Publisher {
    /// Replaces the payload of a shared stub, which itself stays the same. Machines that
    /// have booted do not get it.
    ///
    /// Of concurrent updates the last wins. The old generation stays for machines that are
    /// reading it, until a [`sweep`](Self::sweep).
    ///
    /// ```
    /// # use bootseal::{emulator::*, envelope::Mode, publish::*, Payload};
    /// # #[tokio::main(flavor = "current_thread", start_paused = true)]
    /// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let azure = Emulator::in_memory(Config::default());
    /// # let publisher = Publisher::new(&azure.network(0), &azure.vault(), azure.credential("operator"))?;
    /// let mut options = SealOptions::new([client_id("reader")]);
    /// options.mode = Mode::Shared;
    /// let pool = publisher.seal(&Payload::raw("token 1")?, &options).await?;
    ///
    /// let rotated = Payload::raw("token 2")?;
    /// assert_eq!(publisher.update(&pool.ticket, &rotated).await?.written, 2);
    /// assert_eq!(publisher.update(&pool.ticket, &rotated).await?.written, 0);
    /// # Ok(()) }
    /// ```
    pub async fn update(&self, ticket: &Ticket, payload: &Payload) -> Result<Updated, Error> {
        self.update_with(ticket, payload, &UpdateOptions::default()).await
    }

    /// The same, with options.
    pub async fn update_with(
        &self,
        ticket: &Ticket,
        payload: &Payload,
        options: &UpdateOptions,
    ) -> Result<Updated, Error> {
        Ok(self.replace(ticket, payload, options).await?.0)
    }

    /// Also gives the generation that has the payload.
    pub(crate) async fn replace(
        &self,
        ticket: &Ticket,
        payload: &Payload,
        options: &UpdateOptions,
    ) -> Result<(Updated, Generation), Error> {
        let (claim, budget) = (&ticket.claim, self.budget());
        if claim.mode() != Mode::Shared {
            return Err(Error::NotShared);
        }
        if !ticket.fits(payload) {
            return Err(Error::OtherClearPart);
        }
        self.check_vault(ticket)?;
        self.enforce(payload)?;
        let name = claim.name.as_str();
        let (is_same, head) = match self.vault.read(claim, &budget).await {
            Ok((present, head)) => (present == *payload, head),
            // The head is this ticket's and is not revoked. Only an update can mend its chunks.
            Err(ReadError::Envelope(
                envelope::Error::Missing(1..) | envelope::Error::Changed(1..),
            )) => (false, self.vault.get(name, None, Call::Read, &budget).await?),
            Err(error) => return Err(error.into()),
        };
        let Marked { entry, mut tags, .. } = Marked::read(head.entry).ok_or(Error::NotOurs)?;
        match options.ttl {
            Some(ttl) => tags.set_ttl(ttl, head.now),
            None if tags.is_expired(head.now) => return Err(Error::Expired),
            None if is_same => {
                return Ok((Updated { written: 0 }, Head::parse(&head.value)?.pin().generation));
            }
            None => {}
        }
        let envelope = envelope::seal(payload, &claim.name, &claim.key, Mode::Shared)?;
        (tags.generation, tags.keep) = (Some(envelope.pin.generation), Some(ticket.node.keep));
        // The times of earlier heads are kept an hour apart, so that one is always old enough for
        // a sweep to go by.
        let last = tags.earlier.last().copied();
        if let Some(written) =
            entry.changed.filter(|&at| last.is_none_or(|last| at >= last + GRACE))
        {
            tags.earlier = last.into_iter().chain([written]).collect();
        }

        // A vault has no conditional write, so a revoke can come between the read and the write.
        // While it deletes, the write is refused. After its purge the write makes a new secret,
        // which shows in that the version that was read is gone. That is checked before the head
        // is written, and again after it for the moment in between.
        let still_there = || async {
            self.vault.get(name, Some(&entry.version), Call::Read, &self.budget()).await.map(drop)
        };
        let outcome = async {
            self.upload(&envelope, &tags, &budget, still_there()).await?;
            still_there().await.map_err(|error| match error.kind() {
                Kind::NotFound => error.into(),
                _ => Error::Unconfirmed(error),
            })
        };
        match outcome.await {
            Ok(()) => Ok((Updated { written: envelope.pin.chunks }, envelope.pin.generation)),
            Err(Error::Azure(error))
                if matches!(
                    error.kind(),
                    Kind::NotFound | Kind::SoftDeleted | Kind::BeingDeleted
                ) =>
            {
                let names = envelope.pin.secrets(&claim.name);
                self.vault.remove(&names, Duration::ZERO, &self.budget()).await?;
                Err(Error::Revoked)
            }
            Err(error) => Err(error),
        }
    }
}
