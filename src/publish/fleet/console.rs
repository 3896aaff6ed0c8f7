//! Finding the agent's last line in a machine's serial console log.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::Duration;

use tokio::time::Instant;
use url::Url;

use crate::azure::arm::{ResourceManager, text};
use crate::azure::blob::Blobs;
use crate::azure::budget::Budget;
use crate::azure::{self, Kind, Network};
use crate::format::report::Line;

/// A usual log fits in one window. A longer one is read from its end, where it may have padding.
const WINDOW: usize = 512 << 10;
const MAX_WINDOWS: usize = 32;
/// Longer than a line, so that each is whole in one of two windows.
const OVERLAP: usize = 8 << 10;
/// Azure signs a URL for two hours.
const URL_LIFE: Duration = Duration::from_secs(3600);

pub enum Console {
    Reported(Line),
    /// No line so far.
    Silent,
    /// cloud-init has come to its end without one.
    Finished,
    /// None in as much as is read.
    TooLong,
    DiagnosticsOff,
}

pub struct Consoles {
    blobs: Blobs,
    /// Resource Manager counts each as a write, so a second look costs none.
    urls: Mutex<HashMap<String, (Instant, Url)>>,
}

impl Consoles {
    pub fn new(network: &Network, arm: &ResourceManager) -> Self {
        Self { blobs: Blobs::new(network, arm.endpoint()), urls: Mutex::default() }
    }

    /// `key` tells a machine from an earlier one with the same ID.
    pub async fn read(
        &self,
        arm: &ResourceManager,
        (id, key): (&str, String),
        budget: &Budget,
    ) -> Result<Console, azure::Error> {
        let urls = || self.urls.lock().unwrap_or_else(|poisoned| poisoned.into_inner());
        let known = urls().remove(&key).filter(|(signed, _)| signed.elapsed() < URL_LIFE);
        let (signed, url) = match known {
            Some(known) => known,
            None => match arm.post(&format!("{id}/retrieveBootDiagnosticsData"), budget).await {
                Err(error) if error.kind() == Kind::NotSupported => {
                    return Ok(Console::DiagnosticsOff);
                }
                answer => match Url::parse(text(&answer?, "/serialConsoleLogBlobUri")) {
                    Ok(url) if url.scheme() == "https" => (Instant::now(), url),
                    _ => return Ok(Console::Silent),
                },
            },
        };
        let found = self.search(&url, budget).await?;
        urls().insert(key, (signed, url));
        Ok(found)
    }

    pub fn forget_expired(&self) {
        let mut urls = self.urls.lock().unwrap_or_else(|poisoned| poisoned.into_inner());
        urls.retain(|_, (signed, _)| signed.elapsed() < URL_LIFE);
    }

    async fn search(&self, url: &Url, budget: &Budget) -> Result<Console, azure::Error> {
        let first = self.blobs.read(url, 0..WINDOW, budget).await?;
        let (mut end, mut has_finished) = (first.total, false);
        for _ in 0..MAX_WINDOWS {
            let is_first = end <= first.bytes.len();
            let start = end.saturating_sub(WINDOW);
            let later = match is_first {
                true => None,
                false => Some(self.blobs.read(url, start..end, budget).await?),
            };
            let log = String::from_utf8_lossy(&later.as_ref().unwrap_or(&first).bytes);
            if let Some(line) = Line::last_in(&log) {
                return Ok(Console::Reported(line));
            }
            has_finished |=
                log.lines().any(|l| l.contains("Cloud-init v. ") && l.contains(" finished at "));
            if is_first {
                return Ok(if has_finished { Console::Finished } else { Console::Silent });
            }
            end = start + OVERLAP;
        }
        Ok(Console::TooLong)
    }
}
