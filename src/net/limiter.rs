//! Keeps one client's requests under a service's limits.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

const WINDOW: Duration = Duration::from_secs(10);

/// Allows a number of requests in any 10 seconds, first come, first served.
#[derive(Debug)]
pub struct Limiter(Arc<Semaphore>);

impl Limiter {
    pub fn new(per_window: usize) -> Self {
        Self(Arc::new(Semaphore::new(per_window)))
    }

    /// Waits for a turn, to be held until the answer has come.
    pub async fn turn(&self) -> Turn {
        Turn(Arc::clone(&self.0).acquire_owned().await.ok())
    }
}

pub struct Turn(Option<OwnedSemaphorePermit>);

/// The vault counted the request at some time before its answer, so the window starts there.
impl Drop for Turn {
    fn drop(&mut self) {
        let permit = self.0.take();
        if let Ok(runtime) = tokio::runtime::Handle::try_current() {
            runtime.spawn(async move {
                tokio::time::sleep(WINDOW).await;
                drop(permit);
            });
        }
    }
}

/// A token bucket: so many requests at once, and then so many a second.
#[cfg(feature = "publish")]
pub struct Bucket {
    interval: Duration,
    burst: Duration,
    /// When it will be full again.
    full: std::sync::Mutex<tokio::time::Instant>,
}

#[cfg(feature = "publish")]
impl Bucket {
    pub fn new(size: u32, per_second: u32) -> Self {
        let interval = Duration::from_secs(1) / per_second;
        Self { interval, burst: interval * size, full: tokio::time::Instant::now().into() }
    }

    pub async fn take(&self) {
        let now = tokio::time::Instant::now();
        let ahead = {
            let mut full = self.full.lock().unwrap_or_else(|poisoned| poisoned.into_inner());
            *full = (*full).max(now) + self.interval;
            *full - now
        };
        if let Some(pause) = ahead.checked_sub(self.burst) {
            tokio::time::sleep(pause).await;
        }
    }
}
