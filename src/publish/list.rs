//! What a vault holds, from names and tags alone.

use std::time::SystemTime;

use futures::stream::{self, BoxStream, StreamExt, TryStreamExt};

use super::tags::Marked;
use super::{Error, Publisher};
use crate::azure::vault::Page;
use crate::envelope::{Mode, Name};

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
        pages
            .map_ok(|(secrets, _)| {
                let heads = secrets
                    .into_iter()
                    .filter(|s| s.generation.is_none() && s.tags.owner == self.owner);
                stream::iter(heads.map(|Marked { entry, tags, .. }| {
                    Ok(Listed {
                        name: tags.head,
                        mode: tags.mode,
                        updated: entry.changed,
                        expires: tags.expires,
                        label: tags.label,
                    })
                }))
            })
            .try_flatten()
            .boxed()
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
