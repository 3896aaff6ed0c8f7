//! The library's calls, from inside a process, against an emulator on loopback.

use std::time::{Duration, Instant};

use base64::prelude::*;
use bootseal::Payload;
use bootseal::emulator::{Config, Emulator, client_id};
use bootseal::envelope::Mode;
use bootseal::node::Fetcher;
use bootseal::publish::{Publisher, SealOptions};

const CALLS: [&str; 8] = [
    "Payload::new",
    "seal",
    "Fetcher::fetch",
    "update",
    "verify",
    "rekey",
    "revoke",
    "Fetcher::delete",
];
const RUNS: usize = 7;

type Outcome<T> = Result<T, Box<dyn std::error::Error>>;

fn cloud_config(size: usize) -> String {
    let mut text = String::from("#cloud-config\nwrite_files:\n");
    while text.len() < size {
        let content =
            BASE64_STANDARD.encode((0..1080).map(|_| fastrand::u8(..)).collect::<Vec<_>>());
        text += &format!("- {{path: /etc/file-{}, content: {content}}}\n", text.len());
    }
    text
}

/// Milliseconds for each of [`CALLS`].
async fn once(size: usize) -> Outcome<Vec<f64>> {
    let mut config = Config::default();
    (config.latency_ms, config.transition_ms) = (20, 0);
    let azure = Emulator::start(config)?;
    let publisher =
        Publisher::new(&azure.network(0), &azure.vault(), azure.credential("operator"))?;
    let mut options = SealOptions::new([client_id("node")]);
    options.mode = Mode::Shared;
    let (text, next) = (cloud_config(size), Payload::raw(cloud_config(size))?);
    let shared = publisher.seal(&Payload::raw(text.clone())?, &options).await?.ticket;
    options.mode = Mode::OneMachine;

    let mut laps = vec![Instant::now()];
    let payload = Payload::new(text)?;
    laps.push(Instant::now());
    let ticket = publisher.seal(&payload, &options).await?.ticket;
    laps.push(Instant::now());
    let machine = Fetcher::new(&azure.network(0), &ticket)?;
    machine.fetch(Duration::ZERO).await?;
    laps.push(Instant::now());
    publisher.update(&shared, &next).await?;
    laps.push(Instant::now());
    publisher.verify(&shared).await?;
    laps.push(Instant::now());
    let second = publisher.rekey(&shared, None, |_| Ok(())).await?.ticket;
    laps.push(Instant::now());
    publisher.revoke_ticket(&second).await?;
    laps.push(Instant::now());
    machine.delete(Duration::ZERO).await?;
    laps.push(Instant::now());
    Ok(laps.windows(2).map(|lap| (lap[1] - lap[0]).as_secs_f64() * 1000.0).collect())
}

#[tokio::main]
async fn main() -> Outcome<()> {
    let mut rows = CALLS.map(|call| format!("| `{call}` |"));
    for size in [15_000, 150_000, 1_500_000] {
        let mut runs = Vec::new();
        for _ in 0..RUNS {
            runs.push(once(size).await?);
        }
        for (index, row) in rows.iter_mut().enumerate() {
            runs.sort_by(|a, b| a[index].total_cmp(&b[index]));
            *row += &format!(" {:.1} |", runs[RUNS / 2][index]);
        }
    }
    println!("\n### Library calls at 20 ms a request, median ms\n");
    println!("| Call | 15 KB | 150 KB | 1.5 MB |\n|---|---|---|---|\n{}", rows.join("\n"));
    Ok(())
}
