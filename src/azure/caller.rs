//! A request to one Azure service: with a token, within its limits, and retried by the table.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use azure_core::credentials::{Secret, TokenCredential};
use azure_core::http::{HttpClient, RawResponse, Request};
use azure_core::time::OffsetDateTime;
use serde::de::IgnoredAny;
use tokio::sync::{Mutex, Semaphore};
use tokio::time::Instant;
use url::Url;

use super::budget::{Budget, Tries};
use super::error::Error;
pub use super::error::Target;
use super::fault::{Service, successful};
use crate::net::fault::{Fault, Kind};
use crate::net::http::{exchange, fault_in};
use crate::net::limiter::Limiter;
use crate::net::retry::Call;

/// The most requests, and so connections, that one client has under way.
pub const PARALLEL: usize = 64;
/// A secret of 25,600 characters, each escaped, with its tags.
const MAX_SECRET_ANSWER: usize = 256 * 1024;
#[cfg(feature = "publish")]
const MAX_PAGE_ANSWER: usize = 4 << 20;
/// The Azure CLI can take this long.
const LOGIN_TIMEOUT: Duration = Duration::from_secs(60);
/// Parallel requests share a failed login for this long: the metadata service has a low limit.
const SHARED_FAILURE: Duration = Duration::from_millis(200);
const TOKEN_MARGIN: Duration = Duration::from_secs(120);

/// One way to log in, and its token.
pub struct Account {
    credential: Arc<dyn TokenCredential>,
    identity: Option<String>,
    /// Whether it never deletes.
    pub reads_only: bool,
    cached: Mutex<Option<(Instant, Result<Secret, Fault>)>>,
}

impl Account {
    pub fn new(credential: Arc<dyn TokenCredential>, identity: Option<String>) -> Self {
        Self { credential, identity, reads_only: false, cached: Mutex::new(None) }
    }

    async fn token(&self, scope: &str, timeout: Duration) -> Result<Secret, Fault> {
        let mut cached = self.cached.lock().await;
        if let Some((_, outcome)) = cached.as_ref().filter(|(until, _)| Instant::now() < *until) {
            return outcome.clone();
        }
        let asked = tokio::time::timeout(timeout, self.credential.get_token(&[scope], None)).await;
        let (good_for, outcome) = match asked {
            Ok(Ok(token)) => {
                let left = Duration::try_from(token.expires_on - OffsetDateTime::now_utc());
                (left.unwrap_or_default().saturating_sub(TOKEN_MARGIN), Ok(token.token))
            }
            Ok(Err(error)) => (Duration::ZERO, Err(fault_in(&error))),
            Err(_) => (Duration::ZERO, Err(Fault::new(Kind::Timeout, "no token"))),
        };
        let source = if self.identity.is_some() { super::imds::NAME } else { "the login service" };
        let outcome =
            outcome.map_err(|f| Fault { source_name: f.source_name.or(Some(source)), ..f });
        *cached = Some((Instant::now() + good_for.max(SHARED_FAILURE), outcome.clone()));
        outcome
    }

    async fn forget(&self, refused: &Secret) {
        self.cached.lock().await.take_if(|(_, token)| token.as_ref() == Ok(refused));
    }
}

pub struct Caller {
    wire: Arc<dyn HttpClient>,
    origin: Url,
    target: Target,
    scope: String,
    accounts: Vec<Account>,
    /// The account that worked last. A round starts with it, and goes on in order.
    preferred: AtomicUsize,
    connections: Semaphore,
    /// A vault allows 300 and 4,000. The rest is left for other clients.
    #[cfg(feature = "publish")]
    writes: Limiter,
    others: Limiter,
}

impl Caller {
    pub fn new(
        wire: Arc<dyn HttpClient>,
        origin: Url,
        target: Target,
        scope: String,
        accounts: Vec<Account>,
    ) -> Self {
        Self {
            wire,
            origin,
            target,
            scope,
            accounts,
            preferred: AtomicUsize::new(0),
            connections: Semaphore::new(PARALLEL),
            #[cfg(feature = "publish")]
            writes: Limiter::new(290),
            others: Limiter::new(3800),
        }
    }

    /// Sends `request` until it succeeds, or the table or the deadline says to stop.
    pub async fn send(
        &self,
        request: &Request,
        call: Call,
        budget: &Budget,
    ) -> Result<RawResponse, Error> {
        // A page's `nextLink` could name any host.
        if request.url().origin() != self.origin.origin() {
            let fault = Fault::new(Kind::Misdirected, request.url().origin().ascii_serialization());
            return Err(Error::permanent(self.target.clone(), budget.side(), fault));
        }
        let mut tries = budget.tries(call, self.target.clone());
        loop {
            match self.round(request, call, &tries).await {
                Ok(response) => return Ok(response),
                Err(fault) => tries.after(fault).await?,
            }
        }
    }

    /// The first account's token, which says who is logged in.
    #[cfg(feature = "publish")]
    pub async fn token(&self, budget: &Budget) -> Result<Secret, Error> {
        let mut tries = budget.tries(Call::Read, self.target.clone());
        loop {
            match self.accounts[0].token(&self.scope, LOGIN_TIMEOUT).await {
                Ok(token) => return Ok(token),
                Err(fault) => tries.after(fault).await?,
            }
        }
    }

    async fn round(
        &self,
        request: &Request,
        call: Call,
        tries: &Tries<'_>,
    ) -> Result<RawResponse, Fault> {
        let first = self.preferred.load(Relaxed);
        let mut faults = Vec::new();
        for index in (first..self.accounts.len()).chain(0..first) {
            let account = &self.accounts[index];
            match self.attempt(account, request, call, tries).await {
                Ok(response) => {
                    self.preferred.store(index, Relaxed);
                    return Ok(response);
                }
                Err(fault) if fault.is_about_identity() => {
                    let (identity, reads_only) = (account.identity.clone(), account.reads_only);
                    faults.push(Fault { identity, reads_only, ..fault });
                }
                Err(fault) => return Err(fault),
            }
        }
        // Report the identity that got furthest among those that can still come right.
        faults.sort_by_key(|f| {
            (!tries.is_retried(f) && !call.removes(), f.kind == Kind::IdentityNotFound)
        });
        Err(faults.into_iter().next().unwrap_or(Fault::new(Kind::Login, "no identity is named")))
    }

    async fn attempt(
        &self,
        account: &Account,
        request: &Request,
        call: Call,
        tries: &Tries<'_>,
    ) -> Result<RawResponse, Fault> {
        let (service, limiter, limit) = match (&self.target, call) {
            #[cfg(feature = "publish")]
            (Target::ResourceManager, _) => {
                (Service::ResourceManager, &self.others, MAX_PAGE_ANSWER)
            }
            #[cfg(feature = "publish")]
            (_, Call::List) => (Service::Vault, &self.others, MAX_PAGE_ANSWER),
            #[cfg(feature = "publish")]
            (_, Call::Write | Call::FirstWrite) => {
                (Service::Vault, &self.writes, MAX_SECRET_ANSWER)
            }
            _ => (Service::Vault, &self.others, MAX_SECRET_ANSWER),
        };
        // Attached up front: that saves the SDK's round trip for a challenge, and its race
        // between parallel first requests.
        let token = account.token(&self.scope, tries.for_login(LOGIN_TIMEOUT)).await?;
        let mut request = request.clone();
        request.insert_header("authorization", format!("Bearer {}", token.secret()));
        // Resource Manager answers a write only when it is done.
        let timeout = match service {
            Service::Vault => tries.timeout(),
            _ => tries.within_deadline(Duration::from_secs(90)),
        };

        let answer = {
            let _turn = limiter.turn().await;
            let _connection = self.connections.acquire().await;
            exchange(&*self.wire, &request, timeout, limit).await?
        };
        tracing::debug!(
            method = request.method().as_str(),
            status = u16::from(answer.status()),
            "{} answered",
            self.origin.host_str().unwrap_or_default()
        );
        let outcome = successful(service, answer).and_then(|response| well_formed(response, call));
        if outcome.as_ref().is_err_and(|fault| fault.kind == Kind::TokenRefused) {
            account.forget(&token).await;
        }
        outcome
    }
}

/// A gateway or a captive portal can answer 200 too.
fn well_formed(response: RawResponse, call: Call) -> Result<RawResponse, Fault> {
    #[derive(serde::Deserialize)]
    struct Shape {
        id: Option<IgnoredAny>,
        key: Option<IgnoredAny>,
        value: Option<IgnoredAny>,
    }
    let shape = response.body().json::<Shape>();
    #[cfg(feature = "publish")]
    if call == Call::Action && shape.is_ok() {
        return Ok(response);
    }
    if shape.is_ok_and(|s| s.id.is_some() || s.key.is_some() || s.value.is_some())
        || call.removes() && response.body().is_empty()
    {
        Ok(response)
    } else {
        Err(Fault::new(Kind::Garbled, format!("{}, not its JSON", u16::from(response.status()))))
    }
}
