//! Making a stub's file stand for a payload, however often that is asked.

use std::io::ErrorKind;

use serde::Serialize;

use super::{Error, Publisher, SealOptions, StubFile};
use crate::envelope::{Mode, Name};
use crate::files::{self, NoTicket};
use crate::text::words;
use crate::ticket::{MAX_FILE, VaultUrl};
use crate::{Payload, Stub, Ticket};

words! {
    /// What [`Publisher::apply`] did.
    pub enum Outcome {
        /// It made a seal, and wrote the file.
        Sealed = "sealed",
        /// It replaced a shared seal's payload. The file is the same.
        Updated = "updated",
        /// It wrote nothing: the live seal has the payload and the options.
        Unchanged = "unchanged",
    }
}

/// The outcome of [`Publisher::apply`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Applied {
    /// What it did.
    pub outcome: Outcome,
    /// The seal that the file stands for now.
    pub name: Name,
    /// The seal that the file stood for before, if that was another. It has not been revoked.
    pub replaced: Option<Name>,
}

/// What keeps a ticket from being one that some options give.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Difference {
    Vault,
    Identities,
    Mode,
    Keep,
    Agent,
    Node,
}

impl SealOptions {
    pub(crate) fn difference(&self, vault: &VaultUrl, ticket: &Ticket) -> Option<Difference> {
        // A ticket has its deadlines in whole seconds.
        let stored = |node| serde_json::json!(node);
        let all = [
            (ticket.vault == *vault, Difference::Vault),
            (ticket.identities == self.identities, Difference::Identities),
            (ticket.claim.mode() == self.mode, Difference::Mode),
            (ticket.node.keep == self.node.keep, Difference::Keep),
            (ticket.node.agent == self.node.agent, Difference::Agent),
            (stored(&ticket.node) == stored(&self.node), Difference::Node),
        ];
        all.into_iter().find(|(is_same, _)| !is_same).map(|(_, difference)| difference)
    }
}

/// The words of the first thing that is not the same.
fn first_difference<const N: usize>(all: [(bool, &str); N]) -> Result<(), Error> {
    let differs = all.into_iter().find(|(is_same, _)| !is_same);
    differs.map_or(Ok(()), |(_, what)| Err(Error::Stale(format!("was sealed with {what}"))))
}

impl Publisher {
    /// Seals if the file is missing, and updates a shared seal whose payload has changed.
    ///
    /// Whatever else differs takes a new stub. That is [`Error::Stale`], unless the file may be
    /// [replaced](StubFile::replace).
    pub async fn apply(
        &self,
        payload: &Payload,
        options: &SealOptions,
        file: &StubFile,
    ) -> Result<Applied, Error> {
        let saved = match files::read_up_to(&file.path, MAX_FILE) {
            Err(error) if error.kind() == ErrorKind::NotFound => None,
            outcome => Some(outcome.map_err(|error| Error::File(error.into()))?),
        };
        let mut replaced = None;
        if let Some(saved) = saved {
            let outcome = match Ticket::find(&saved) {
                Ok(ticket) => {
                    replaced = Some(ticket.claim.name.clone());
                    let name = ticket.claim.name.clone();
                    let outcome =
                        self.converge(&ticket, is_in_form(&saved, file), payload, options);
                    outcome.await.map(|outcome| Applied { outcome, name, replaced: None })
                }
                Err(source) => {
                    let why = NoTicket::Unusable { path: file.path.clone(), source };
                    Err(Error::Stale(format!("cannot be read ({why})")))
                }
            };
            if !(file.replace && matches!(outcome, Err(Error::Stale(_)))) {
                return outcome;
            }
        }
        let sealed = self.seal_then(payload, options, file.open()?).await?;
        Ok(Applied { outcome: Outcome::Sealed, name: sealed.ticket.claim.name, replaced })
    }

    async fn converge(
        &self,
        ticket: &Ticket,
        is_in_form: bool,
        payload: &Payload,
        options: &SealOptions,
    ) -> Result<Outcome, Error> {
        let difference = options.difference(self.vault(), ticket).map(|found| match found {
            Difference::Vault => "another vault",
            Difference::Identities => "other identities",
            Difference::Mode => "another choice of --shared",
            Difference::Keep => "another choice of --keep",
            Difference::Agent => "another agent download",
            Difference::Node => "other --node options",
        });
        first_difference([
            (is_in_form, "another choice of --base64"),
            (difference.is_none(), difference.unwrap_or_default()),
            (ticket.claim.name.prefix() == *self.prefix_for(options), "another prefix"),
            (ticket.fits(payload), "another guest, or another clear part of its Ignition config"),
        ])?;
        let live = match self.verify(ticket).await {
            Err(error) if error.is_gone() => {
                return Err(Error::Stale("opens nothing: it was used, revoked or swept".into()));
            }
            Err(Error::Envelope(why)) => return Err(Error::Stale(format!("opens nothing: {why}"))),
            outcome => outcome?,
        };
        let ttl = options.ttl.map(|ttl| ttl.as_secs());
        first_difference([
            (live.tags.owner == self.owner, "another owner"),
            (live.tags.label == options.label, "another label"),
            (live.expires.is_some() == ttl.is_some(), "another choice of --ttl"),
            (live.tags.ttl.map(|ttl| ttl.as_secs()) == ttl, "another or an unrecorded --ttl"),
        ])?;
        if live.is_expired {
            Err(Error::Stale("has expired, so a sweep may delete its seal".into()))
        } else if live.payload == *payload {
            Ok(Outcome::Unchanged)
        } else if options.mode == Mode::Shared {
            self.update(ticket, payload).await.map(|_| Outcome::Updated)
        } else {
            Err(Error::Stale("is for one machine, and pins another payload".into()))
        }
    }
}

/// Whether the file has the form that its user will give to Azure.
fn is_in_form(saved: &[u8], file: &StubFile) -> bool {
    let text = crate::text::decode(saved);
    let json: serde_json::Value = serde_json::from_str(&text).unwrap_or_default();
    let stub = json["stub"].as_str().unwrap_or(&text);
    // It has a ticket, and base64 has no colon.
    if file.base64 { !stub.contains(':') } else { Stub::recognise(stub.as_bytes()) }
}
