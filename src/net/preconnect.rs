//! Opens connections before their requests exist, so that DNS and TLS overlap the login.
//!
//! reqwest connects only for a request. So a request is started under [`ahead`]; this layer
//! begins its connection, keeps it, and fails the request before a byte of it is sent. The next
//! real request gets that connection. The layer cannot see a connection's host, so a client
//! that connects ahead must serve one origin.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll};
use std::time::Duration;

use futures::future::{BoxFuture, FutureExt, ready};
use tokio::task::JoinHandle;
use tokio::time::Instant;
use tower::{BoxError, Service};

/// A server may close an idle connection, which would cost the request an attempt.
const MAX_IDLE: Duration = Duration::from_secs(10);

tokio::task_local! {
    static AHEAD: ();
}

/// Runs requests for the sake of their connections alone.
pub async fn ahead(requests: impl Future) {
    AHEAD.scope((), requests).await;
}

type Waiting<C> = VecDeque<(Instant, JoinHandle<Result<C, BoxError>>)>;

pub struct Preconnect<S, C> {
    inner: S,
    waiting: Arc<Mutex<Waiting<C>>>,
}

impl<S, C> Preconnect<S, C> {
    pub fn new(inner: S) -> Self {
        Self { inner, waiting: Arc::default() }
    }
}

impl<S: Clone, C> Clone for Preconnect<S, C> {
    fn clone(&self) -> Self {
        Self { inner: self.inner.clone(), waiting: Arc::clone(&self.waiting) }
    }
}

impl<S, C, R> Service<R> for Preconnect<S, C>
where
    S: Service<R, Response = C, Error = BoxError, Future: Send + 'static>,
    C: Send + 'static,
{
    type Response = C;
    type Error = BoxError;
    type Future = BoxFuture<'static, Result<C, BoxError>>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        self.inner.poll_ready(context)
    }

    fn call(&mut self, destination: R) -> Self::Future {
        let mut waiting = self.waiting.lock().unwrap_or_else(|poisoned| poisoned.into_inner());
        if AHEAD.try_with(|()| ()).is_ok() {
            waiting.push_back((Instant::now(), tokio::spawn(self.inner.call(destination))));
            return ready(Err("connecting ahead".into())).boxed();
        }
        waiting.retain(|(since, _)| since.elapsed() < MAX_IDLE);
        match waiting.pop_front() {
            Some((_, connection)) => async { connection.await? }.boxed(),
            None => self.inner.call(destination).boxed(),
        }
    }
}
