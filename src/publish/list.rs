//! What a vault holds, from names and tags.

use std::time::{Duration, SystemTime};

use futures::FutureExt;
use futures::stream::{self, BoxStream, StreamExt, TryStreamExt};

use super::revoke::Found;
use super::tags::Marked;
use super::{Error, Publisher};
use crate::azure::budget::Budget;
use crate::azure::caller::PARALLEL;
use crate::azure::vault::Page;
use crate::envelope::{Generation, Mode, Name};
use crate::net::retry::Side;

/// From sealing to the end of a first boot, with a role that takes its 10 minutes.
const NORMAL_BOOT: Duration = Duration::from_secs(30 * 60);

/// One seal, as its head's tags describe it. They are not authenticated.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Listed {
    /// What [`Publisher::revoke`] takes.
    pub name: Name,
    /// What it was sealed for.
    pub mode: Mode,
    /// When it was sealed or last updated.
    pub updated: Option<SystemTime>,
    /// The generation that a machine would get now, as its console line names it.
    pub generation: Option<Generation>,
    /// Whether it is for one machine that should long since have booted and deleted it.
    pub is_overdue: bool,
    /// When a sweep may delete it.
    pub expires: Option<SystemTime>,
    /// The user's label. Pass it through [`printable`](crate::text::printable) before showing it.
    pub label: Option<String>,
}

/// The secrets of one page that bootseal wrote, and the vault's clock.
pub(super) type MarkedPage = (Vec<Marked>, Option<SystemTime>);

impl Publisher {
    /// This owner's seals. Only one page is in memory at a time.
    ///
    /// ```
    /// # use bootseal::{emulator::*, publish::*, Payload};
    /// use futures::TryStreamExt;
    /// # #[tokio::main(flavor = "current_thread", start_paused = true)]
    /// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let azure = Emulator::in_memory(Config::default());
    /// # let publisher = Publisher::new(&azure.network(0), &azure.vault(), azure.credential("operator"))?;
    /// let sealed = publisher.seal(&Payload::raw("data")?, &SealOptions::new([client_id("node")])).await?;
    /// let seals: Vec<Listed> = publisher.list().try_collect().await?;
    /// assert_eq!(seals[0].name, sealed.ticket.claim.name);
    /// # Ok(()) }
    /// ```
    pub fn list(&self) -> BoxStream<'_, Result<Listed, Error>> {
        let pages = self.marked(self.vault.pages(self.budget().per_request()));
        let heads = pages.map_ok(move |(mut secrets, now)| {
            secrets.retain(|s| {
                s.generation.is_none()
                    && s.tags.owner == self.owner
                    && self.has_prefix(&s.tags.head)
            });
            stream::iter(secrets.into_iter().map(move |head| Ok(self.describe(head, now).map(Ok))))
        });
        heads.try_flatten().try_buffered(PARALLEL).boxed()
    }

    async fn describe(
        &self,
        Marked { entry, tags, .. }: Marked,
        now: Option<SystemTime>,
    ) -> Listed {
        let mut generation = tags.generation;
        // Release 0.1.0 has it only in the head. A login that may only list goes without it.
        if generation.is_none() {
            let once = Budget::new(Side::Operator, Duration::ZERO).per_request();
            if let Ok(Found::Head { pin, .. }) = self.head(&tags.head, &once).await {
                generation = Some(pin.generation);
            }
        }
        let is_old = entry.changed.is_some_and(|at| Some(at + NORMAL_BOOT) <= now);
        Listed {
            is_overdue: is_old && tags.mode == Mode::OneMachine && tags.keep != Some(true),
            name: tags.head,
            mode: tags.mode,
            updated: entry.changed,
            generation,
            expires: tags.expires,
            label: tags.label,
        }
    }

    pub(super) fn marked<'a>(
        &'a self,
        pages: BoxStream<'a, Result<Page, crate::azure::Error>>,
    ) -> BoxStream<'a, Result<MarkedPage, Error>> {
        let mut seen = 0;
        let read = move |page: Page| {
            seen += page.entries.len();
            self.report(seen, 0);
            (page.entries.into_iter().filter_map(Marked::read).collect(), page.now)
        };
        pages.map_ok(read).err_into().boxed()
    }
}
