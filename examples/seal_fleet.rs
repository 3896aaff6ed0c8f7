//! Seals one payload for each of several machines, at once, and prints their stubs as JSON lines.
//!
//! ```sh
//! cargo run --example seal_fleet -- VAULT IDENTITY cloud-config.yaml web-1 web-2 web-3
//! ```

use std::time::Duration;

use bootseal::Payload;
use bootseal::publish::{Publisher, SealOptions};
use bootseal::ticket::Identity;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [vault, identity, file, machines @ ..] = &arguments[..] else {
        return Err("usage: seal_fleet VAULT IDENTITY PAYLOAD MACHINE...".into());
    };
    let publisher = Publisher::for_vault(vault)?;
    let payload = Payload::for_cloud_init(std::fs::read(file)?)?;

    let mut seals = tokio::task::JoinSet::new();
    for machine in machines {
        let mut options = SealOptions::new(Identity::parse_list(identity)?);
        options.label = Some(machine.clone());
        options.ttl = Some(Duration::from_secs(24 * 3600));
        // Clones share one rate limiter, however many machines there are.
        let (publisher, payload) = (publisher.clone(), payload.clone());
        seals.spawn(async move { (publisher.seal(&payload, &options).await, options.label) });
    }
    while let Some(joined) = seals.join_next().await {
        let (sealed, machine) = joined?;
        println!("{}", serde_json::json!({"machine": machine, "stub": sealed?.stub.expose()}));
    }
    Ok(())
}
