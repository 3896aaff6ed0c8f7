//! Reading what is behind a stub now, and sealing that again under a new key.

use std::time::{Duration, SystemTime};

use super::tags::{Marked, Tags};
use super::{Error, Publisher, SealOptions, Sealed};
use crate::envelope::{Generation, Head, Name};
use crate::payload::inspect;
use crate::text::Invalid;
use crate::ticket::Requirement;
use crate::{Failure, Payload, Ticket};

/// What a machine would get from a stub now. The payload and its generation are authenticated.
#[non_exhaustive]
pub struct Live {
    /// The payload.
    pub payload: Payload,
    /// It changes with each update.
    pub generation: Generation,
    /// How many secrets hold it.
    pub chunks: usize,
    /// When it was sealed or last updated.
    pub updated: Option<SystemTime>,
    /// When a sweep may delete it.
    pub expires: Option<SystemTime>,
    /// Whether that time has come, by the vault's clock.
    pub is_expired: bool,
    pub(crate) tags: Tags,
}

impl Live {
    /// Whether it is this file, as it is or as sealing would clean it.
    pub fn equals(&self, file: &[u8]) -> bool {
        self.payload.expose() == file
            || inspect(file).cleaned().is_some_and(|cleaned| *cleaned == self.payload)
    }
}

impl Publisher {
    /// Reads and authenticates a stub's seal, with this login. It changes nothing.
    ///
    /// ```
    /// # use bootseal::{emulator::*, publish::*, Payload};
    /// # #[tokio::main(flavor = "current_thread", start_paused = true)]
    /// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let azure = Emulator::in_memory(Config::default());
    /// # let publisher = Publisher::new(&azure.network(0), &azure.vault(), azure.credential("operator"))?;
    /// let sealed = publisher.seal(&Payload::raw("data")?, &SealOptions::new([client_id("node")])).await?;
    /// assert!(publisher.verify(&sealed.ticket).await?.equals(b"data"));
    /// # Ok(()) }
    /// ```
    pub async fn verify(&self, ticket: &Ticket) -> Result<Live, Error> {
        self.check_vault(ticket)?;
        let (payload, head) = self.vault.read(&ticket.claim, &self.budget()).await?;
        let pin = Head::parse(&head.value)?.pin();
        let Marked { entry, tags, .. } = Marked::read(head.entry).ok_or(Error::NotOurs)?;
        Ok(Live {
            payload,
            generation: pin.generation,
            chunks: pin.chunks,
            updated: entry.changed,
            expires: tags.expires,
            is_expired: tags.is_expired(head.now),
            tags,
        })
    }

    /// Seals a stub's live payload under a new key and name, as [`seal_then`](Self::seal_then)
    /// does. All else stays the same, and so does the expiry unless there is a `ttl`.
    ///
    /// The old stub works until it is revoked.
    pub async fn rekey(
        &self,
        ticket: &Ticket,
        ttl: Option<Duration>,
        deliver: impl FnOnce(&Sealed) -> Result<(), Failure>,
    ) -> Result<Sealed, Error> {
        if ticket.requires.contains(&Requirement::ExternalCa) {
            return Err(Invalid::new(
                "a second envelope hangs on this stub's key; replace its machine instead",
            )
            .into());
        }
        let live = self.verify(ticket).await?;
        if live.is_expired && ttl.is_none() {
            return Err(Error::Expired);
        }
        let mut options = SealOptions::new(ticket.identities.clone());
        options.mode = ticket.claim.mode();
        options.name = Some(Name::random(&ticket.claim.name.prefix()));
        (options.ttl, options.label, options.node) = (ttl, live.tags.label, ticket.node.clone());
        let mut upload =
            self.clone().with_owner(live.tags.owner).prepare(&live.payload, &options)?;
        if ttl.is_none() {
            (upload.tags.ttl, upload.tags.expires) = (live.tags.ttl, live.expires);
        }
        self.send_then(upload, deliver).await
    }
}
