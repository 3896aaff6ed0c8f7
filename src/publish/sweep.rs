//! Deleting what no machine will read.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, SystemTime};

use futures::future::try_join_all;
use futures::stream::{StreamExt, TryStreamExt};
use serde::Serialize;

use super::list::MarkedPage;
use super::revoke::Found;
use super::seal::ABANDON_AFTER;
use super::tags::{Marked, Tags};
use super::{Error, Publisher};
use crate::azure::budget::Budget;
use crate::envelope::{Mode, Name};
use crate::net::retry::Call;
use crate::text::words;

/// Three times as long as a writer keeps at one generation.
pub(super) const GRACE: Duration = Duration::from_secs(3600);
/// Enough to reach the vault's request limit although each purge waits for its delete.
const PAGES_AT_ONCE: usize = 32;
/// A sweep deletes much at once, and an early purge would only use up the request limit.
const PURGE_PAUSE: Duration = Duration::from_secs(2);

/// What to sweep, besides expired seals and chunks that no head names.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct SweepOptions {
    /// Report, but delete nothing.
    pub dry_run: bool,
    /// Also one-machine seals of at least this age.
    pub older_than: Option<Duration>,
    /// Let `older_than` take shared seals too. Age alone does not show that one is unused.
    pub shared_too: bool,
    /// Let `older_than` take one-machine seals that were sealed to be kept, and those of release
    /// 0.1.0, which did not record that.
    pub kept_too: bool,
}

words! {
    /// Why a secret is garbage.
    pub enum Reason {
        /// Its seal's time to live is over.
        Expired = "expired",
        /// Its seal is older than was asked.
        Old = "old",
        /// An update replaced its generation.
        Superseded = "superseded",
        /// Its head is gone, or was never written.
        Orphaned = "orphaned",
        /// It was deleted over an hour ago, and never purged.
        Unpurged = "unpurged",
    }
}

/// One secret that a sweep removes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Garbage {
    /// The secret's name.
    pub name: String,
    /// Why it goes.
    pub reason: Reason,
}

/// The outcome of [`Publisher::sweep`].
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Swept {
    /// How many secrets were garbage.
    pub garbage: usize,
    /// How many seals were old enough, and stay since they may have been sealed to be kept.
    pub kept: usize,
    /// Why deleted secrets can still be recovered, if they can.
    pub not_purged: Option<String>,
}

impl Publisher {
    /// Deletes and purges this owner's garbage, and tells `each` of every secret.
    ///
    /// Ages go by the vault's clock. A secret that is not marked as this owner's, in this
    /// format version, is never touched.
    ///
    /// ```
    /// # use bootseal::{emulator::*, publish::*, Payload};
    /// # use std::time::Duration;
    /// # #[tokio::main(flavor = "current_thread", start_paused = true)]
    /// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let azure = Emulator::in_memory(Config::default());
    /// # let publisher = Publisher::new(&azure.network(0), &azure.vault(), azure.credential("operator"))?;
    /// let mut options = SealOptions::new([client_id("node")]);
    /// options.ttl = Some(Duration::from_secs(600));
    /// publisher.seal(&Payload::raw("for a VM that never came")?, &options).await?;
    ///
    /// azure.configure(|config| config.clock_ahead_s = 700);
    /// let swept = publisher.sweep(&SweepOptions::default(), |secret| println!("{secret:?}")).await?;
    /// assert_eq!(swept.garbage, 1);
    /// # Ok(()) }
    /// ```
    pub async fn sweep(
        &self,
        options: &SweepOptions,
        each: impl FnMut(&Garbage),
    ) -> Result<Swept, Error> {
        self.sweep_of(&[self.owner.clone()].into(), options, each).await
    }

    /// Sweeps for several owners with one listing.
    pub(crate) async fn sweep_of(
        &self,
        owners: &BTreeSet<String>,
        options: &SweepOptions,
        mut each: impl FnMut(&Garbage),
    ) -> Result<Swept, Error> {
        let budget = &self.budget().per_request();
        let live = self.marked(self.vault.pages(budget.clone())).map_ok(|page| (page, false));
        let deleted =
            self.marked(self.vault.deleted_pages(budget.clone())).map_ok(|page| (page, true));
        let (kept, all) = (AtomicUsize::new(0), SweepOptions { kept_too: true, ..options.clone() });
        let mut outcomes = (deleted.chain(live))
            .map_ok(|(mut page, deleted)| {
                page.0.retain(|s| owners.contains(&s.tags.owner) && self.has_prefix(&s.tags.head));
                let heads = page.0.iter().filter(|secret| !deleted && secret.generation.is_none());
                let is_due =
                    |head: &Marked, by| due(&head.tags, head.entry.changed, page.1, by).is_some();
                kept.fetch_add(
                    heads.filter(|h| is_due(h, &all) && !is_due(h, options)).count(),
                    Relaxed,
                );
                self.sweep_page(page, deleted, options, budget)
            })
            .try_buffer_unordered(PAGES_AT_ONCE)
            .boxed();

        let mut swept = Swept::default();
        while let Some((found, not_purged)) = outcomes.try_next().await? {
            found.iter().for_each(&mut each);
            swept.garbage += found.len();
            swept.not_purged = swept.not_purged.or(not_purged);
        }
        Ok(Swept { kept: kept.load(Relaxed), ..swept })
    }

    async fn sweep_page(
        &self,
        (mut secrets, now): MarkedPage,
        deleted: bool,
        options: &SweepOptions,
        budget: &Budget,
    ) -> Result<(Vec<Garbage>, Option<String>), Error> {
        let age = |secret: &Marked| now?.duration_since(secret.entry.changed?).ok();

        if deleted {
            secrets.retain(|secret| secret.entry.purgeable && age(secret) >= Some(GRACE));
            let doomed = secrets.iter().filter(|_| !options.dry_run);
            let doomed: Vec<_> =
                doomed.map(|secret| (&secret.entry.name, Call::PurgeIfThere)).collect();
            let not_purged = self.vault.purge_all(doomed.into_iter(), budget).await?;
            secrets.retain(|_| not_purged.is_none());
            let found = secrets
                .into_iter()
                .map(|s| Garbage { name: s.entry.name, reason: Reason::Unpurged });
            return Ok((found.collect(), not_purged));
        }

        // Each head is read after its chunks were listed, so it is at least as new as they are.
        secrets.retain(|secret| match secret.generation {
            Some(_) => age(secret) >= Some(GRACE),
            None => due(&secret.tags, secret.entry.changed, now, options).is_some(),
        });
        let mut seals = BTreeMap::<Name, Vec<Marked>>::new();
        for secret in secrets {
            seals.entry(secret.tags.head.clone()).or_default().push(secret);
        }
        let sweeps = seals.iter().map(|(name, suspects)| async move {
            let found = garbage(name, self.head(name, budget).await?, suspects, now, options);
            let names: Vec<_> =
                found.iter().filter(|_| !options.dry_run).map(|g| g.name.clone()).collect();
            Ok::<_, Error>((found, self.vault.remove(&names, PURGE_PAUSE, budget).await?))
        });
        let (mut found, mut not_purged) = (Vec::new(), None);
        for (secrets, removed) in try_join_all(sweeps).await? {
            found.extend(secrets);
            not_purged = not_purged.or(removed.not_purged);
        }
        Ok((found, not_purged))
    }
}

/// Whether a seal's time is up, given when its head was written.
fn due(
    tags: &Tags,
    written: Option<SystemTime>,
    now: Option<SystemTime>,
    options: &SweepOptions,
) -> Option<Reason> {
    let age = now?.duration_since(written?).unwrap_or_default();
    let by_age = match tags.mode {
        Mode::OneMachine => tags.keep == Some(false) || options.kept_too,
        Mode::Shared => options.shared_too,
    };
    if tags.is_expired(now) {
        Some(Reason::Expired)
    } else {
        options.older_than.is_some_and(|limit| by_age && age >= limit).then_some(Reason::Old)
    }
}

/// One seal's garbage, head first. The suspects are its head if that looked due, and its chunks
/// that are over an hour old.
fn garbage(
    name: &Name,
    head: Found,
    suspects: &[Marked],
    now: Option<SystemTime>,
    options: &SweepOptions,
) -> Vec<Garbage> {
    let listed_head = suspects.iter().find(|secret| secret.generation.is_none());
    let chunks = suspects.iter().filter(|secret| secret.generation.is_some());
    let mark = |name: &String, reason| Garbage { name: name.clone(), reason };
    match head {
        // A head that is due takes its chunks with it, however young they are.
        Found::Head { pin, written, tags, .. } => {
            // An update may have given it a new life since the listing.
            let reason = listed_head.and_then(|_| due(&tags, written, now, options));
            let whole = reason.into_iter().flat_map(|reason| {
                pin.secrets(name).into_iter().map(move |name| Garbage { name, reason })
            });
            let is_long_ago = |at: SystemTime| Some(at + GRACE) <= now;
            // A chunk's own head is written within `ABANDON_AFTER`, so any later head replaced it.
            let was_replaced_long_ago = |chunk: &Marked| {
                let latest = chunk.entry.changed.map(|at| at + ABANDON_AFTER);
                written.is_some_and(is_long_ago)
                    || tags
                        .earlier
                        .iter()
                        .any(|&at| is_long_ago(at) && latest.is_some_and(|l| l < at))
            };
            let old = chunks.filter(|chunk| chunk.generation != Some(pin.generation));
            let old = old.filter(|chunk| reason.is_some() || was_replaced_long_ago(chunk));
            whole.chain(old.map(|chunk| mark(&chunk.entry.name, Reason::Superseded))).collect()
        }
        Found::Nothing => chunks.map(|chunk| mark(&chunk.entry.name, Reason::Orphaned)).collect(),
        Found::Unreadable => {
            let head = listed_head.and_then(|head| {
                Some(mark(&head.entry.name, due(&head.tags, head.entry.changed, now, options)?))
            });
            head.into_iter().collect()
        }
        Found::Foreign => Vec::new(),
    }
}
