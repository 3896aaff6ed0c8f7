//! Leader election on a Lease. Only this replica's own monotonic clock is trusted.

use std::time::Duration;

use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use k8s_openapi::jiff::Timestamp;
use kube::Api;
use kube::api::PostParams;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::client::Error;

pub struct Election {
    api: Api<Lease>,
    name: String,
    me: String,
    duration: Duration,
    /// The Lease's last version, and when it was first seen.
    seen: Option<(Option<String>, Instant)>,
    /// When the last successful claim began.
    claimed: Instant,
}

impl Election {
    /// It bypasses the client's queue, so that a burst of work cannot cost the lead.
    pub fn new(client: &kube::Client, name: &str, me: &str, duration: Duration) -> Self {
        let api = Api::default_namespaced(client.clone());
        Self {
            api,
            name: name.into(),
            me: me.into(),
            duration,
            seen: None,
            claimed: Instant::now(),
        }
    }

    fn period(&self) -> Duration {
        self.duration / 8
    }

    /// Returns once this replica leads.
    pub async fn win(&mut self) {
        loop {
            match timeout(self.duration / 2, self.claim()).await {
                Ok(Ok(true)) => return,
                Ok(Err(error)) if error.code != Some(409) => {
                    tracing::warn!("cannot take part in the election: {error}");
                }
                _ => {}
            }
            sleep(self.period()).await;
        }
    }

    /// Returns once this replica must stop, which is well before another may start.
    pub async fn keep(&mut self) {
        loop {
            sleep(self.period()).await;
            let end = self.claimed + self.duration * 2 / 3;
            if Instant::now() >= end {
                return;
            }
            if matches!(timeout_at(end, self.claim()).await, Err(_) | Ok(Ok(false))) {
                return;
            }
        }
    }

    /// Spares the next leader the wait.
    pub async fn resign(&self) -> Result<(), Error> {
        let mut lease = self.api.get(&self.name).await?;
        let holder = &mut lease.spec.get_or_insert_default().holder_identity;
        if holder.take_if(|holder| *holder == self.me).is_some() {
            self.api.replace(&self.name, &PostParams::default(), &lease).await?;
        }
        Ok(())
    }

    async fn claim(&mut self) -> Result<bool, Error> {
        let began = Instant::now();
        let mut lease = self.api.get_opt(&self.name).await?.unwrap_or_default();
        let version = lease.metadata.resource_version.clone();
        self.seen.take_if(|(seen, _)| *seen != version);
        let (_, since) = self.seen.get_or_insert((version.clone(), Instant::now()));

        let (spec, now) = (lease.spec.get_or_insert_default(), MicroTime(Timestamp::now()));
        if spec.holder_identity.as_ref() != Some(&self.me) {
            let term = spec.lease_duration_seconds.unwrap_or(0).unsigned_abs();
            let is_held = spec.holder_identity.as_ref().is_some_and(|holder| !holder.is_empty());
            if is_held && since.elapsed() < Duration::from_secs(term.into()) {
                return Ok(false);
            }
            spec.holder_identity = Some(self.me.clone());
            spec.acquire_time = Some(now.clone());
            spec.lease_transitions = Some(spec.lease_transitions.map_or(0, |n| n.wrapping_add(1)));
        }
        spec.lease_duration_seconds = Some(self.duration.as_secs_f64().ceil() as i32);
        spec.renew_time = Some(now);
        lease.metadata.name = Some(self.name.clone());
        match version {
            Some(_) => self.api.replace(&self.name, &PostParams::default(), &lease).await?,
            None => self.api.create(&PostParams::default(), &lease).await?,
        };
        self.claimed = began;
        Ok(true)
    }
}
