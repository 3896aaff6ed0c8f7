//! What bootseal assumes of Key Vault, checked on whichever vault it is given.

use std::sync::Arc;
use std::time::Duration;

use azure_core::http::{HttpClient, Method, Request};
use bootseal::azure::{self, Network, TokenCredential};
use bootseal::envelope::{Mode, Name};
use bootseal::publish::{Publisher, SweepOptions};
use bootseal::settings::{Login, Settings, Side};
use bootseal::ticket::VaultUrl;
use futures::TryStreamExt;
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::support::{noise, options, raw};

#[tokio::test]
#[ignore = "it needs a real vault: see docs/testing.md"]
async fn live_vault() {
    let vault = std::env::var("BOOTSEAL_LIVE_VAULT").expect("BOOTSEAL_LIVE_VAULT names no vault");
    let settings = Settings::from_env(Side::Operator).unwrap();
    let network = Network::new(Side::Operator, &settings).unwrap();
    let vault = network.vault(&vault).unwrap();
    let network = network.in_cloud_of(&vault);
    let login = azure::login(&network, settings.credential.unwrap_or(Login::Auto));
    check(&network, &vault, login).await;
}

#[tokio::test]
async fn the_emulator_passes_the_same_checks_over_tls() {
    let desk = crate::programs::Desk::new();
    desk.azure.configure(|config| config.transition_ms = 100);
    check(&desk.azure.network(0), &desk.azure.vault(), desk.azure.credential("operator")).await;
    assert!(desk.azure.snapshot().is_empty());
}

/// Sends single requests, without bootseal's retries and interpretation.
struct Plain {
    wire: Arc<dyn HttpClient>,
    vault: VaultUrl,
    token: String,
}

impl Plain {
    async fn send(&self, method: Method, path: &str, body: Option<Value>) -> (u16, Value) {
        let url = format!("{}/{path}?api-version=2025-07-01", self.vault);
        let mut request = Request::new(url.parse().unwrap(), method);
        request.insert_header("authorization", format!("Bearer {}", self.token));
        request.insert_header("content-type", "application/json");
        request.set_body(body.map_or(String::new(), |body| body.to_string()));
        let response = self.wire.execute_request(&request).await.unwrap();
        let response = response.try_into_raw_response().await.unwrap();
        (response.status().into(), response.body().json().unwrap_or_default())
    }

    async fn is_not_found(&self, method: Method, path: &str) -> bool {
        let (status, body) = self.send(method, path, None).await;
        status == 404 && body["error"]["code"] == "SecretNotFound"
    }

    /// Repeats a request while a transition makes it conflict.
    async fn settled(&self, method: Method, path: &str, body: Option<Value>) -> u16 {
        for _ in 0..300 {
            match self.send(method, path, body.clone()).await.0 {
                409 => sleep(Duration::from_millis(200)).await,
                status => return status,
            }
        }
        409
    }
}

async fn check(network: &Network, vault: &VaultUrl, login: Arc<dyn TokenCredential>) {
    // This fails for a host that must not be shown a token.
    let publisher = Publisher::new(network, vault, login.clone()).unwrap();
    let scope = format!("https://{}/.default", vault.host().split_once('.').unwrap().1);
    let token = login.get_token(&[&scope], None).await.unwrap().token.secret().to_owned();
    let plain = Plain { wire: network.client(vault), vault: vault.clone(), token };
    let name = Name::random(&"bootseal-live-".parse().unwrap());
    let (secret, deleted) = (format!("secrets/{name}"), format!("deletedsecrets/{name}"));
    let value = |size| Some(json!({"value": "x".repeat(size)}));

    assert!(plain.is_not_found(Method::Delete, &deleted).await, "purging an unknown name");
    assert_eq!(
        plain.send(Method::Put, &secret, value(25_601)).await.0,
        400,
        "one character too many"
    );
    let (status, first) = plain.send(Method::Put, &secret, value(25_600)).await;
    assert_eq!(status, 200, "a secret of the full size");
    let old_version =
        format!("{secret}/{}", first["id"].as_str().unwrap().rsplit('/').next().unwrap());

    assert_eq!(plain.send(Method::Delete, &secret, None).await.0, 200);
    assert!(plain.is_not_found(Method::Get, &secret).await, "getting a deleted secret");
    assert_eq!(plain.send(Method::Put, &secret, value(1)).await.0, 409, "writing a deleted secret");
    assert!(
        matches!(plain.send(Method::Delete, &secret, None).await.0, 404 | 409),
        "deleting it again"
    );
    assert_eq!(plain.settled(Method::Delete, &deleted, None).await, 204, "purging");
    assert_eq!(plain.settled(Method::Put, &secret, value(1)).await, 200, "writing a purged name");
    assert!(plain.is_not_found(Method::Get, &old_version).await, "a version from before the purge");
    assert_eq!(plain.send(Method::Delete, &secret, None).await.0, 200);
    assert_eq!(plain.settled(Method::Delete, &deleted, None).await, 204);

    let publisher = publisher.with_owner(name.as_str());
    let (before, after) = (raw(noise(1, 30_000)), raw(noise(2, 30_000)));
    let shared = publisher.seal(&before, &options(Mode::Shared)).await.unwrap().ticket;
    assert_eq!(publisher.update(&shared, &after).await.unwrap().written, 3);
    assert_eq!(publisher.update(&shared, &after).await.unwrap().written, 0, "reading it back");
    assert_eq!(publisher.revoke(&shared.claim.name).await.unwrap().deleted, 5);

    for _ in 0..30 {
        publisher.seal(&raw("one of more than a page"), &options(Mode::OneMachine)).await.unwrap();
    }
    let mut everything = SweepOptions::default();
    everything.older_than = Some(Duration::ZERO);
    let swept = publisher.sweep(&everything, |_| {}).await.unwrap();
    assert_eq!((swept.garbage, swept.not_purged), (30, None), "deleting while listing");
    assert_eq!(publisher.list().try_collect::<Vec<_>>().await.unwrap(), []);
}
