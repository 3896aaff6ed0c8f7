//! The library against an emulator without sockets, for tests under a paused clock.

use std::time::Duration;

use bootseal::azure::ReadError;
use bootseal::emulator::{Action, Config, Emulator, Fault, Service, client_id};
use bootseal::envelope::Mode;
use bootseal::node::Fetcher;
use bootseal::publish::{Publisher, SealOptions};
use bootseal::{Payload, Ticket};
use serde_json::json;

pub const BOOT_DEADLINE: Duration = Duration::from_secs(180);

pub fn noise(seed: u64, size: usize) -> Vec<u8> {
    let mut bytes = vec![0; size];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}

pub fn raw(bytes: impl Into<Vec<u8>>) -> Payload {
    Payload::raw(bytes).unwrap()
}

pub fn options(mode: Mode) -> SealOptions {
    let mut options = SealOptions::new([client_id("node")]);
    options.mode = mode;
    options
}

/// An error in the shape of Key Vault's.
pub fn refusal(status: u16, code: &str, inner: &str) -> Action {
    let body = json!({"error": {"code": code, "message": "", "innererror": {"code": inner}}});
    Action::Answer { status, body, retry_after: None }
}

pub struct Cloud {
    pub azure: Emulator,
    pub publisher: Publisher,
}

impl Cloud {
    pub fn new() -> Self {
        Self::with(|_| {})
    }

    pub fn with(change: impl FnOnce(&mut Config)) -> Self {
        let mut config = Config::default();
        change(&mut config);
        let azure = Emulator::in_memory(config);
        let publisher =
            Publisher::new(&azure.network(0), &azure.vault(), azure.credential("operator"));
        Self { publisher: publisher.unwrap(), azure }
    }

    pub async fn seal(&self, bytes: impl Into<Vec<u8>>, mode: Mode) -> Ticket {
        self.publisher.seal(&raw(bytes), &options(mode)).await.unwrap().ticket
    }

    pub fn machine(&self, number: usize, ticket: &Ticket) -> Fetcher {
        Fetcher::new(&self.azure.network(number), ticket).unwrap()
    }

    pub async fn fetch(&self, number: usize, ticket: &Ticket) -> Result<Vec<u8>, ReadError> {
        Ok(self.machine(number, ticket).fetch(BOOT_DEADLINE).await?.expose().to_vec())
    }

    /// From now on, every request to `service` meets `action`.
    pub fn always(&self, service: Service, action: Action) {
        self.script(Fault { service: Some(service), action, ..Fault::default() });
    }

    pub fn script(&self, fault: Fault) {
        self.azure.configure(|config| config.faults = vec![fault]);
    }

    pub fn heal(&self) {
        self.azure.configure(|config| config.faults.clear());
    }

    pub fn count(&self, method: &str) -> usize {
        let requests = self.azure.snapshot().requests;
        requests.iter().filter(|r| r.service != Service::Metadata && r.method == method).count()
    }

    pub fn secrets(&self) -> Vec<String> {
        self.azure.snapshot().secrets.into_keys().collect()
    }
}
