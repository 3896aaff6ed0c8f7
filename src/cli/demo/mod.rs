//! The whole job against the emulator. Every figure in the tour is measured as it runs.

mod sample;

use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;
use std::time::{Duration, Instant};

use serde::Serialize;

pub use sample::control_plane;

use crate::azure::fetcher::Fetcher;
use crate::emulator::{Config, Emulator, Service, client_id};
use crate::payload::{self, Credential};
use crate::publish::{Publisher, SealOptions};
use crate::text::count;
use crate::{Exit, Failure, files};

const DEADLINE: Duration = Duration::from_secs(20);

/// What one party can see.
#[derive(Debug, Serialize)]
struct View {
    bytes: usize,
    credentials: BTreeMap<Credential, usize>,
}

impl View {
    fn of(bytes: &[u8]) -> Self {
        Self { bytes: bytes.len(), credentials: payload::inspect(bytes).credentials }
    }
}

/// What the demo saw.
#[derive(Debug, Serialize)]
pub struct Tour {
    payload: View,
    stub: View,
    vault: View,
    secrets: usize,
    fetch_ms: f64,
    fetch_requests: usize,
    identical: bool,
    secrets_left: usize,
    second_fetch: String,
}

fn cannot_set_up(error: impl fmt::Display) -> Failure {
    let message = format!("cannot set up the demo: {error}");
    Failure::new(Exit::System, message, "it needs to listen on 127.0.0.1")
}

/// Seals `own`, or a sample, and fetches it into `folder`. It touches nothing else.
pub async fn run(own: Option<&[u8]>, folder: &Path) -> Result<Tour, Failure> {
    let sample = own.is_none().then(control_plane).transpose().map_err(cannot_set_up)?;
    let inspection =
        payload::inspect(own.unwrap_or(sample.as_deref().unwrap_or_default().as_bytes()));
    let before = View { bytes: inspection.size, credentials: inspection.credentials.clone() };
    let payload = inspection.into_payload()?;

    let azure =
        Emulator::start(Config { transition_ms: 0, ..Config::default() }).map_err(cannot_set_up)?;
    let publisher =
        Publisher::new(&azure.network(0), &azure.vault(), azure.credential("operator"))?;
    let sealed = publisher.seal(&payload, &SealOptions::new([client_id("node")])).await?;
    let stored = azure.snapshot();

    let machine = async {
        let (stub_file, output) = (folder.join("custom-data"), folder.join("payload"));
        files::write(&stub_file, sealed.stub.expose())?;
        let began = Instant::now();
        let fetcher = Fetcher::new(&azure.network(0), &files::read_ticket(&stub_file)?)?;
        let fetched = fetcher.fetch(DEADLINE).await?;
        let (taken, requests) =
            (began.elapsed(), azure.snapshot().requests.split_off(stored.requests.len()));
        files::write(&output, fetched.expose())?;
        fetcher.delete(DEADLINE).await?;
        let identical = *files::read_up_to(&output, payload.len())? == payload.expose();
        Ok::<_, Failure>((taken, requests, identical, fetcher.fetch(Duration::ZERO).await.err()))
    };
    let (taken, requests, identical, refusal) = machine.await?;

    let left = azure.snapshot();
    Ok(Tour {
        payload: before,
        stub: View::of(sealed.stub.expose().as_bytes()),
        vault: View::of(stored.secrets.values().cloned().collect::<String>().as_bytes()),
        secrets: stored.secrets.len(),
        fetch_ms: taken.as_secs_f64() * 1000.0,
        fetch_requests: requests.iter().filter(|request| request.service == Service::Vault).count(),
        identical,
        secrets_left: left.secrets.len() + left.deleted.len(),
        second_fetch: refusal.map_or("it still opens".into(), |error| error.to_string()),
    })
}

impl fmt::Display for View {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let each = self.credentials.iter().map(|(kind, number)| {
            let noun = match kind {
                Credential::CaKey => "CA key",
                Credential::DummyCaKey => "dummy CA key",
                Credential::ServiceAccountKey => "service-account key",
                Credential::PrivateKey => "private key",
                Credential::JoinToken => "join token",
                Credential::ClientSecret => "client secret",
                Credential::MountPassword => "mount password",
            };
            count(*number, noun)
        });
        let found = each.collect::<Vec<_>>().join(", ");
        f.write_str(if found.is_empty() { "no credential" } else { &found })
    }
}

impl fmt::Display for Tour {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { payload, stub, vault, fetch_ms, second_fetch, .. } = self;
        writeln!(f, "Key Vault and the metadata service are emulated on loopback.\n")?;
        writeln!(f, "Without bootseal")?;
        writeln!(f, "  custom data  {} bytes in the clear, showing", payload.bytes)?;
        writeln!(f, "               {payload}\n")?;
        writeln!(f, "Sealed")?;
        writeln!(f, "  custom data  a stub of {} bytes with the key, showing {stub}", stub.bytes)?;
        writeln!(
            f,
            "  vault        {} of ciphertext, showing {vault}\n",
            count(self.secrets, "secret")
        )?;
        writeln!(f, "The agent, in a scratch folder")?;
        writeln!(
            f,
            "  fetched      with a token and {}, in {fetch_ms:.0} ms",
            count(self.fetch_requests, "read")
        )?;
        writeln!(
            f,
            "  verified     {}\n",
            if self.identical { "identical to the payload" } else { "DIFFERENT" }
        )?;
        writeln!(f, "Afterwards")?;
        writeln!(f, "  vault        {}, live or recoverable", count(self.secrets_left, "secret"))?;
        writeln!(f, "  the stub     {second_fetch}")
    }
}
