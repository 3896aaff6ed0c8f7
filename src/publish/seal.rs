//! Writing a new seal.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, SystemTime};

use futures::future::try_join_all;

use super::tags::{Tags, check_text};
use super::{Error, Publisher};
use crate::azure::budget::Budget;
use crate::envelope::{self, Claim, Envelope, Key, Mode, Name, Prefix};
use crate::format::fill::Fill;
use crate::text::Invalid;
use crate::ticket::{Identity, NodeOptions, Requirement, Ticket};
use crate::{Failure, Payload, Stub};

/// Well under the hour after which a sweep takes a chunk without a head for garbage.
pub(super) const ABANDON_AFTER: Duration = Duration::from_secs(20 * 60);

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
    pub(super) tags: Tags,
}

impl Publisher {
    /// Uploads `payload`, and returns its stub.
    ///
    /// If this fails or is cancelled there is no stub, and [`sweep`](Self::sweep) finds what
    /// was uploaded.
    pub async fn seal(&self, payload: &Payload, options: &SealOptions) -> Result<Sealed, Error> {
        self.send(self.prepare(payload, options)?).await
    }

    /// Seals, and hands the result to `deliver`. If that fails nobody has the key, so the upload
    /// is undone.
    pub async fn seal_then(
        &self,
        payload: &Payload,
        options: &SealOptions,
        deliver: impl FnOnce(&Sealed) -> Result<(), Failure>,
    ) -> Result<Sealed, Error> {
        self.send_then(self.prepare(payload, options)?, deliver).await
    }

    pub(super) async fn send_then(
        &self,
        upload: Upload,
        deliver: impl FnOnce(&Sealed) -> Result<(), Failure>,
    ) -> Result<Sealed, Error> {
        let pin = upload.envelope.pin;
        let sealed = self.send(upload).await?;
        let Err(cause) = deliver(&sealed) else { return Ok(sealed) };
        let Ticket { vault, claim, .. } = sealed.ticket;
        let left =
            self.revoke_pinned(&claim.name, pin).await.err().map(|_| Box::new((claim.name, vault)));
        Err(Error::Undelivered { cause, left })
    }

    pub(super) fn prefix_for<'a>(&'a self, options: &'a SealOptions) -> &'a Prefix {
        let own = self.prefix.as_ref().filter(|_| options.prefix == Prefix::default());
        own.unwrap_or(&options.prefix)
    }

    /// Encrypts, and sends nothing.
    pub(crate) fn prepare(
        &self,
        payload: &Payload,
        options: &SealOptions,
    ) -> Result<Upload, Error> {
        self.prepare_under(Key::random(), BTreeSet::new(), payload, options)
    }

    pub(crate) fn prepare_under(
        &self,
        key: Key,
        mut requires: BTreeSet<Requirement>,
        payload: &Payload,
        options: &SealOptions,
    ) -> Result<Upload, Error> {
        if options.identities.is_empty() {
            return Err(Invalid::new("a seal needs at least one identity").into());
        }
        check_text("the owner", &self.owner)?;
        options.label.iter().try_for_each(|label| check_text("a label", label))?;
        self.enforce(payload)?;

        let name = options.name.clone().unwrap_or_else(|| Name::random(self.prefix_for(options)));
        let envelope = envelope::seal(payload, &name, &key, options.mode)?;
        let tags = Tags {
            owner: self.owner.clone(),
            mode: options.mode,
            head: name.clone(),
            expires: options.ttl.and_then(|ttl| SystemTime::now().checked_add(ttl)),
            ttl: options.ttl,
            label: options.label.clone(),
            generation: Some(envelope.pin.generation),
            keep: Some(options.node.keep),
            earlier: Vec::new(),
        };
        let clear = Fill::digest_of(payload);
        requires.extend(clear.map(|_| Requirement::Ignition));
        let ticket = Ticket {
            vault: self.vault().clone(),
            identities: options.identities.clone(),
            claim: Claim {
                name,
                key,
                pin: (options.mode == Mode::OneMachine).then_some(envelope.pin),
            },
            node: options.node.clone(),
            requires,
            clear,
        };
        let sealed = Sealed {
            stub: Stub::for_payload(&ticket, payload)?,
            ticket,
            chunks: envelope.pin.chunks,
        };
        Ok(Upload { sealed, envelope, tags })
    }

    pub(crate) async fn send(&self, upload: Upload) -> Result<Sealed, Error> {
        self.upload(&upload.envelope, &upload.tags, &self.budget(), async { Ok(()) }).await?;
        Ok(upload.sealed)
    }

    /// The head goes last: until then the seal does not exist.
    pub(super) async fn upload(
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
