//! Writing envelopes: a new seal, and a new payload for a shared one.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, SystemTime};

use futures::future::try_join_all;
use serde::Serialize;

use super::tags::{Marked, Tags, check_text};
use super::{Error, Publisher};
use crate::azure::budget::Budget;
use crate::azure::{Kind, ReadError};
use crate::envelope::{self, Claim, Envelope, Key, Mode, Name, Prefix};
use crate::net::retry::Call;
use crate::text::Invalid;
use crate::ticket::{Identity, NodeOptions, Ticket};
use crate::{Payload, Stub};

/// Well under the hour after which a sweep takes a chunk without a head for garbage.
const ABANDON_AFTER: Duration = Duration::from_secs(20 * 60);

/// How to seal. Start from [`SealOptions::new`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct SealOptions {
    /// The identities that the machine tries, in order.
    pub identities: Vec<Identity>,
    /// For one machine, unless changed.
    pub mode: Mode,
    /// After this long, a sweep deletes the seal. Without it nothing expires.
    pub ttl: Option<Duration>,
    /// Shown in listings, and to anyone who can list the vault.
    pub label: Option<String>,
    /// The start of the secrets' names.
    pub prefix: Prefix,
    /// For a caller that records the name before anything is uploaded. Never use one twice.
    pub name: Option<Name>,
    /// Settings for the machine.
    pub node: NodeOptions,
}

impl SealOptions {
    /// A seal for one machine that has one of these identities.
    pub fn new(identities: impl IntoIterator<Item = Identity>) -> Self {
        Self {
            identities: identities.into_iter().collect(),
            mode: Mode::OneMachine,
            ttl: None,
            label: None,
            prefix: Prefix::default(),
            name: None,
            node: NodeOptions::default(),
        }
    }
}

/// A payload that is in the vault. Its key exists only here.
#[non_exhaustive]
pub struct Sealed {
    /// The machine's custom data.
    pub stub: Stub,
    /// The ticket that is inside the stub.
    pub ticket: Ticket,
    /// How many secrets were written.
    pub chunks: usize,
}

/// A seal that is not in the vault yet.
pub(crate) struct Upload {
    pub sealed: Sealed,
    pub envelope: Envelope,
    tags: Tags,
}

/// The outcome of [`Publisher::update`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Updated {
    /// How many secrets were written; none if the payload was the same.
    pub written: usize,
}

impl Publisher {
    /// Uploads `payload`, and returns its stub.
    ///
    /// If this fails or is cancelled there is no stub, and [`sweep`](Self::sweep) finds what
    /// was uploaded.
    pub async fn seal(&self, payload: &Payload, options: &SealOptions) -> Result<Sealed, Error> {
        self.send(self.prepare(payload, options)?).await
    }

    /// Encrypts, and sends nothing.
    pub(crate) fn prepare(
        &self,
        payload: &Payload,
        options: &SealOptions,
    ) -> Result<Upload, Error> {
        if options.identities.is_empty() {
            return Err(Invalid::new("a seal needs at least one identity").into());
        }
        check_text("the owner", &self.owner)?;
        options.label.iter().try_for_each(|label| check_text("a label", label))?;

        let name = options.name.clone().unwrap_or_else(|| Name::random(&options.prefix));
        let key = Key::random();
        let envelope = envelope::seal(payload, &name, &key, options.mode)?;
        let tags = Tags {
            owner: self.owner.clone(),
            mode: options.mode,
            head: name.clone(),
            expires: options.ttl.and_then(|ttl| SystemTime::now().checked_add(ttl)),
            label: options.label.clone(),
        };
        let ticket = Ticket {
            vault: self.vault().clone(),
            identities: options.identities.clone(),
            claim: Claim {
                name,
                key,
                pin: (options.mode == Mode::OneMachine).then_some(envelope.pin),
            },
            node: options.node.clone(),
            requires: Default::default(),
        };
        let sealed = Sealed { stub: Stub::new(&ticket)?, ticket, chunks: envelope.pin.chunks };
        Ok(Upload { sealed, envelope, tags })
    }

    pub(crate) async fn send(&self, upload: Upload) -> Result<Sealed, Error> {
        self.upload(&upload.envelope, &upload.tags, &self.budget(), async { Ok(()) }).await?;
        Ok(upload.sealed)
    }

    /// Replaces the payload of a shared stub, which itself stays the same.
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
        let (claim, budget) = (&ticket.claim, self.budget());
        if claim.mode() != Mode::Shared {
            return Err(Error::NotShared);
        } else if ticket.vault != *self.vault() {
            return Err(Invalid::new(format!("the stub belongs to {}", ticket.vault)).into());
        }
        let name = claim.name.as_str();
        let head = match self.vault.read(claim, &budget).await {
            Ok((present, _)) if present == *payload => return Ok(Updated { written: 0 }),
            Ok((_, head)) => head,
            // The head is this ticket's and is not revoked. Only an update can mend its chunks.
            Err(ReadError::Envelope(
                envelope::Error::Missing(1..) | envelope::Error::Changed(1..),
            )) => self.vault.get(name, None, Call::Read, &budget).await?,
            Err(error) => return Err(error.into()),
        };
        let Marked { entry, tags, .. } = Marked::read(head.entry).ok_or(Error::NotOurs)?;
        let envelope = envelope::seal(payload, &claim.name, &claim.key, Mode::Shared)?;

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
            Ok(()) => Ok(Updated { written: envelope.pin.chunks }),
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

    /// The head goes last: until then the seal does not exist.
    async fn upload(
        &self,
        envelope: &Envelope,
        tags: &Tags,
        budget: &Budget,
        before_head: impl Future<Output = Result<(), crate::azure::Error>>,
    ) -> Result<(), Error> {
        let (names, done) = (envelope.pin.secrets(&tags.head), AtomicUsize::new(0));
        let write = |index: usize| {
            let (name, done) = (&names[index], &done);
            async move {
                self.vault
                    .set(
                        name,
                        &envelope.chunks[index],
                        &tags.labels(index == 0),
                        self.write,
                        budget,
                    )
                    .await?;
                self.report(done.fetch_add(1, Relaxed) + 1, envelope.pin.chunks);
                Ok::<_, Error>(())
            }
        };
        let began = SystemTime::now();
        let all = async {
            try_join_all((1..names.len()).map(write)).await?;
            before_head.await?;
            // The timeout's clock stands still while a laptop sleeps.
            if began.elapsed().is_ok_and(|taken| taken > ABANDON_AFTER) {
                return Err(Error::Abandoned);
            }
            write(0).await
        };
        tokio::time::timeout(ABANDON_AFTER, all).await.unwrap_or(Err(Error::Abandoned))
    }
}
