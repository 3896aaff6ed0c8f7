//! Keeps one client's requests under a vault's limits.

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
