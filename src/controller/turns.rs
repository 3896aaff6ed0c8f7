//! A semaphore for each key, so that one tenant or vault uses up only its own share.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::{Arc, Mutex, Weak};

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::lock;

pub struct Turns<K> {
    permits: usize,
    in_use: Mutex<HashMap<K, Weak<Semaphore>>>,
}

impl<K: Eq + Hash> Turns<K> {
    pub fn new(permits: usize) -> Self {
        Self { permits, in_use: Mutex::default() }
    }

    /// To ask for more than there are takes them all.
    pub async fn take(&self, key: K, permits: usize) -> OwnedSemaphorePermit {
        let semaphore = {
            let mut all = lock(&self.in_use);
            all.get(&key).and_then(Weak::upgrade).unwrap_or_else(|| {
                all.retain(|_, semaphore| semaphore.strong_count() > 0);
                let new = Arc::new(Semaphore::new(self.permits));
                all.insert(key, Arc::downgrade(&new));
                new
            })
        };
        let permits = permits.min(self.permits) as u32;
        semaphore.acquire_many_owned(permits).await.expect("it is never closed")
    }
}
