//! Runs each key's work once at a time, again if it was asked for meanwhile, and with back-off.
//!
//! Keys do not wait for each other, so one vault's outage delays no other cluster. A change does
//! not cut a back-off short: failing work that writes a record would otherwise wake itself.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Notify, mpsc, watch};
use tokio::task::JoinSet;
use tokio::time::sleep;

const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

/// When a key's work is next due.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Next {
    OnChange,
    /// Or on a change, if that comes first.
    After(Duration),
    Retry,
}

/// Runs until `stop` turns true and the work under way has ended. Dropping it cancels that work.
pub async fn run<K, F>(
    mut keys: mpsc::UnboundedReceiver<K>,
    mut stop: watch::Receiver<bool>,
    work: impl Fn(K) -> F + Clone + Send + 'static,
) where
    K: Clone + Eq + Hash + Send + 'static,
    F: Future<Output = Next> + Send + 'static,
{
    let mut wakers = HashMap::<K, Arc<Notify>>::new();
    let (mut tasks, mut running) = (JoinSet::new(), HashMap::new());
    let theirs = stop.clone();
    loop {
        let (key, first_pause) = tokio::select! {
            biased;
            _ = stop.wait_for(|stop| *stop) => break,
            Some(ended) = tasks.join_next_with_id() => {
                let id = ended.as_ref().map_or_else(|error| error.id(), |(id, ())| *id);
                let Some(key): Option<K> = running.remove(&id) else { continue };
                let waker = wakers.remove(&key);
                let asked = waker.is_some_and(|waker| {
                    futures::FutureExt::now_or_never(waker.notified()).is_some()
                });
                match ended {
                    Ok(_) if asked => (key, Duration::ZERO),
                    Ok(_) => continue,
                    Err(_) => (key, LONGEST_PAUSE),
                }
            }
            Some(key) = keys.recv() => (key, Duration::ZERO),
        };
        if let Some(waker) = wakers.get(&key) {
            waker.notify_one();
            continue;
        }
        let waker = Arc::clone(wakers.entry(key.clone()).or_default());
        let (work, mine) = (work.clone(), key.clone());
        let task = repeat(move || work(mine.clone()), first_pause, waker, theirs.clone());
        running.insert(tasks.spawn(task).id(), key);
    }
    while tasks.join_next().await.is_some() {}
}

async fn repeat<F: Future<Output = Next>>(
    work: impl Fn() -> F,
    first_pause: Duration,
    waker: Arc<Notify>,
    mut stop: watch::Receiver<bool>,
) {
    let (mut pause, mut wakeable, mut backoff) = (first_pause, false, FIRST_PAUSE);
    loop {
        if !pause.is_zero() {
            tokio::select! {
                _ = stop.wait_for(|stop| *stop) => return,
                () = sleep(pause) => {}
                () = waker.notified(), if wakeable => {}
            }
        }
        (pause, wakeable, backoff) = match work().await {
            Next::OnChange => return,
            Next::After(pause) => (pause, true, FIRST_PAUSE),
            Next::Retry => (backoff, false, LONGEST_PAUSE.min(backoff * 2)),
        };
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Mutex;

    use tokio::time::Instant;

    use super::*;

    /// The milliseconds at which work of 100 ms starts, when it is asked for at `asks`.
    async fn starts(next: Next, asks: &[u64]) -> Vec<u128> {
        let (sender, keys) = mpsc::unbounded_channel();
        let (stop, began, log) = (watch::Sender::new(false), Instant::now(), Arc::default());
        let theirs: Arc<Mutex<Vec<u128>>> = Arc::clone(&log);
        let queue = tokio::spawn(run(keys, stop.subscribe(), move |()| {
            theirs.lock().unwrap().push(began.elapsed().as_millis());
            async move {
                sleep(Duration::from_millis(100)).await;
                next
            }
        }));
        for &at in asks {
            tokio::time::sleep_until(began + Duration::from_millis(at)).await;
            sender.send(()).unwrap();
        }
        tokio::time::sleep_until(began + Duration::from_millis(1500)).await;
        stop.send_replace(true);
        queue.await.unwrap();
        log.lock().unwrap().clone()
    }

    #[tokio::test(start_paused = true)]
    async fn changes_during_a_run_cause_exactly_one_more() {
        assert_eq!(starts(Next::OnChange, &[0, 10, 20, 700]).await, [0, 100, 700]);
    }

    #[tokio::test(start_paused = true)]
    async fn a_change_ends_a_rest_but_not_a_back_off() {
        assert_eq!(starts(Next::After(Duration::from_secs(1)), &[0, 200]).await, [0, 200, 1300]);
        assert_eq!(starts(Next::Retry, &[0, 200, 500]).await, [0, 350, 950]);
    }
}
