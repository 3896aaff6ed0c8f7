//! All of the emulator's state, and the way of a request through it.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde::Serialize;
use serde_json::Value;
use tokio::time::Instant;

use super::arm::Resources;
use super::config::{Action, Config, Service, VAULT, principal_id};
use super::http::{Answer, Outcome, Request};
use super::secrets::Turn;
use super::tokens::{Tokens, pipeline_token};
use super::vault::Vault;

/// A request that the emulator received.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Logged {
    /// Who was asked.
    pub service: Service,
    /// The HTTP method.
    pub method: String,
    /// The URL's path.
    pub path: String,
    /// `None` while there is no answer, or if a fault took it.
    pub status: Option<u16>,
}

/// What all vaults hold, and what was asked so far.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Snapshot {
    /// Each live secret's newest value.
    pub secrets: BTreeMap<String, String>,
    /// The soft-deleted secrets.
    pub deleted: Vec<String>,
    /// Oldest first.
    pub requests: Vec<Logged>,
}

impl Snapshot {
    /// Whether nothing is left, not even something that could be recovered.
    pub fn is_empty(&self) -> bool {
        self.secrets.is_empty() && self.deleted.is_empty()
    }
}

pub struct State {
    pub config: Config,
    pub tokens: Tokens,
    vaults: HashMap<String, Vault>,
    resources: Resources,
    requests: Vec<Logged>,
    /// The clock runs on tokio's, so that a paused test moves it too.
    epoch: (Duration, Instant),
}

pub struct World {
    state: Mutex<State>,
    has_sockets: bool,
}

impl World {
    pub fn new(config: Config, has_sockets: bool) -> Self {
        let wall = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        let state = Mutex::new(State {
            config,
            tokens: Tokens::new(),
            vaults: HashMap::new(),
            resources: Resources::default(),
            requests: Vec::new(),
            epoch: (wall, Instant::now()),
        });
        Self { state, has_sockets }
    }

    pub fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(|poisoned| poisoned.into_inner())
    }

    /// tokio's timer is up to 2 ms late, which a benchmark would blame on the client. Without
    /// sockets the clock may be paused, and only that timer will do.
    pub async fn wait(&self, delay: Duration) {
        let end = std::time::Instant::now() + delay;
        let exact = delay.min(Duration::from_millis(if self.has_sockets { 2 } else { 0 }));
        if delay > exact {
            tokio::time::sleep(delay - exact).await;
        }
        if !exact.is_zero() {
            let rest = move || std::thread::sleep(end - std::time::Instant::now());
            drop(tokio::task::spawn_blocking(rest).await);
        }
    }

    pub async fn handle(&self, request: Request) -> Outcome {
        let service = match (request.url.scheme(), &request.segments()[..]) {
            ("http", ["emulator", path]) => {
                return Outcome::Whole(self.lock().control(path, &request));
            }
            ("http", _) => Service::Metadata,
            (_, ["subscriptions", ..]) => Service::ResourceManager,
            (_, [_, "oauth2", ..] | ["oidc", _]) => Service::Login,
            (_, ["bootdiagnostics", _]) => Service::Storage,
            _ => Service::Vault,
        };
        let (entry, latency, fault) = {
            let mut state = self.lock();
            let (method, path) = (request.method.clone(), request.url.path().to_owned());
            let mut faults = state.config.faults.iter_mut();
            let fault = faults.find_map(|f| f.strikes(service, &method, &path).then(|| f.clone()));
            state.requests.push(Logged { service, method, path, status: None });
            (state.requests.len() - 1, state.config.latency_ms, fault)
        };

        let (action, after_effect) =
            fault.map_or((Action::DelayMs(0), false), |f| (f.action, f.after_effect));
        let early = after_effect.then(|| self.lock().serve(service, &request));
        let delay = latency + if let Action::DelayMs(extra) = action { extra } else { 0 };
        self.wait(Duration::from_millis(delay)).await;
        let answer = match action {
            Action::DelayMs(_) => early.unwrap_or_else(|| self.lock().serve(service, &request)),
            Action::Stall => std::future::pending().await,
            Action::HangUp => None,
            Action::Endless => return Outcome::Endless,
            Action::NotJson => {
                Some(Answer { body: "<html>Sign in</html>".into(), ..Answer::empty(200) })
            }
            Action::Answer { status, body, retry_after } => {
                let mut answer = Answer::json(status, body);
                answer
                    .headers
                    .extend(retry_after.map(|seconds| ("retry-after", seconds.to_string())));
                Some(answer)
            }
        };
        let Some(answer) = answer else { return Outcome::HangUp };
        let mut state = self.lock();
        state.requests[entry].status = Some(answer.status);
        let date = azure_core::time::to_rfc7231(&(UNIX_EPOCH + state.now()).into());
        Outcome::Whole(answer.with("date", date))
    }
}

impl State {
    pub fn now(&self) -> Duration {
        self.epoch.0 + self.epoch.1.elapsed() + Duration::from_secs(self.config.clock_ahead_s)
    }

    /// `None` for a vault that does not exist.
    fn serve(&mut self, service: Service, request: &Request) -> Option<Answer> {
        let now = self.now();
        let Self { config, tokens, vaults, resources, .. } = self;
        let claims = tokens.verify(request, now);
        let is_operator =
            claims.as_ref().is_some_and(|claims| claims.oid == principal_id("operator"));
        if let ("PUT", [.., "userAssignedIdentities", name]) =
            (&*request.method, &request.segments()[..])
            && is_operator
        {
            config.principal(&name.to_ascii_lowercase());
        }
        let turn = Turn { config, request, now };
        let reply = match service {
            Service::Metadata => Ok(tokens.metadata(config, request, now)),
            Service::Login if request.segments()[0] == "oidc" => Ok(pipeline_token(request)),
            Service::Login => Ok(tokens.entra(config, request, now)),
            Service::Storage => Ok(resources.compute.blob(request, now)),
            Service::ResourceManager => match claims {
                Some(claims) if claims.aud.contains(&config.domain) => Err(Answer::error(
                    401,
                    "InvalidAuthenticationTokenAudience",
                    "It is a vault's.",
                )),
                Some(claims)
                    if request.method == "GET" || claims.oid == principal_id("operator") =>
                {
                    Ok(resources.answer(claims.oid, &turn))
                }
                Some(_) => Err(Answer::error(403, "AuthorizationFailed", "Only `operator` may.")),
                None => Err(Answer::error(401, "InvalidAuthenticationToken", "It is not valid.")),
            },
            Service::Vault => {
                let host = request.url.host_str().unwrap_or_default();
                let name =
                    host.strip_suffix(&config.domain).and_then(|name| name.strip_suffix('.'));
                let name = name.unwrap_or(VAULT);
                if name != VAULT && !resources.serves(name, config, now) {
                    return None;
                }
                vaults.entry(name.into()).or_default().answer(&turn, claims, |claims, right| {
                    let mut principals = config.principals.iter().filter(|_| name == VAULT);
                    principals
                        .any(|p| principal_id(&p.name) == claims.oid && p.rights.contains(&right))
                        || resources.grants(name, claims.oid, right, &turn)
                })
            }
        };
        Some(reply.unwrap_or_else(|refusal| refusal))
    }

    pub fn snapshot(&self) -> Snapshot {
        let mut snapshot = Snapshot { requests: self.requests.clone(), ..Snapshot::default() };
        for vault in self.vaults.values() {
            let (live, deleted) = vault.secrets.contents(&self.config, self.now());
            snapshot.secrets.extend(live);
            snapshot.deleted.extend(deleted);
        }
        snapshot
    }

    pub fn put_compute(&mut self, path: &str, body: Value) {
        let now = self.now();
        self.resources.compute.put(path, body, now);
    }

    pub fn tamper(&mut self, name: &str, value: Option<&str>) -> bool {
        self.vaults.values_mut().any(|vault| vault.secrets.tamper(name, value))
    }

    /// What a test in another process uses in place of the emulator's methods.
    fn control(&mut self, path: &str, request: &Request) -> Answer {
        let mut config = serde_json::json!(self.config);
        match (request.method.as_str(), path, request.json()) {
            ("GET", "state", _) => Answer::json(200, serde_json::json!(self.snapshot())),
            ("GET", "config", _) => Answer::json(200, config),
            ("PATCH", "config", Value::Object(changes)) => {
                changes.into_iter().for_each(|(key, value)| config[key] = value);
                match serde_json::from_value(config) {
                    Ok(changed) => {
                        self.config = changed;
                        Answer::empty(204)
                    }
                    Err(error) => Answer::error(400, "BadConfig", &error.to_string()),
                }
            }
            _ => Answer::error(404, "NotFound", "There are GET state, and GET and PATCH config."),
        }
    }
}
