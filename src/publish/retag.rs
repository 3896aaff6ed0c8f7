//! Changing what is said of a seal, and neither its stub nor its payload.

use std::time::Duration;

use futures::future::try_join_all;

use super::tags::{Marked, check_text};
use super::{Error, Publisher};
use crate::envelope::{Head, Name};
use crate::net::retry::Call;

pub struct Retag {
    pub label: Option<String>,
    /// Whether the publisher's owner takes the seal over.
    pub takes_over: bool,
    /// A new life from now, which may be endless. Without it the expiry stays.
    pub ttl: Option<Option<Duration>>,
}

impl Publisher {
    /// It writes no value, so it cannot bring back a seal that its machine is deleting.
    pub(crate) async fn retag(&self, name: &Name, wanted: Retag) -> Result<(), Error> {
        check_text("the owner", &self.owner)?;
        wanted.label.iter().try_for_each(|label| check_text("a label", label))?;
        let budget = &self.budget();
        let head = self.vault.get(name.as_str(), None, Call::Probe, budget).await?;
        let names = Head::parse(&head.value)?.pin().secrets(name);
        let Marked { entry, mut tags, .. } = Marked::read(head.entry).ok_or(Error::NotOurs)?;
        tags.label = wanted.label;
        if wanted.takes_over {
            tags.owner.clone_from(&self.owner);
        }
        match wanted.ttl {
            Some(Some(ttl)) => tags.set_ttl(ttl, head.now),
            Some(None) => (tags.ttl, tags.expires) = (None, None),
            None => {}
        }
        let (of_head, of_chunks) = (tags.labels(true), tags.labels(false));
        let chunks =
            names[1..].iter().map(|chunk| self.vault.relabel(chunk, None, &of_chunks, budget));
        try_join_all(chunks).await?;
        Ok(self.vault.relabel(name.as_str(), Some(entry.version), &of_head, budget).await?)
    }
}
