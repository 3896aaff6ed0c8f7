//! What bootseal assumes of Key Vault, checked on whichever vault it is given.

use std::sync::Arc;
use std::time::Duration;

use bootseal::azure::{self, Network, TokenCredential};
use bootseal::envelope::{Mode, Name};
use bootseal::publish::{Publisher, SweepOptions};
use bootseal::settings::{Login, Settings, Side};
use bootseal::ticket::VaultUrl;
use futures::TryStreamExt;
use reqwest::Method;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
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
    let roots = settings.ca_file.map(|file| std::fs::read_to_string(file).unwrap());
    let plain = client(&roots.unwrap_or_default());
    let plain = match std::env::var("BOOTSEAL_PROXY") {
        Ok(proxy) => plain.proxy(reqwest::Proxy::all(proxy).unwrap()),
        Err(_) => plain,
    };
    check(&network, &vault, login, plain).await;
}

#[tokio::test]
async fn the_emulator_passes_the_same_checks_over_tls() {
    let desk = crate::programs::Desk::new();
    desk.azure.configure(|config| config.transition_ms = 100);
    let (azure, vault) = (&desk.azure, desk.azure.vault());
    let plain = client(azure.ca_pem()).no_proxy().resolve(vault.host(), ([127, 0, 0, 1], 0).into());
    check(&azure.network(0), &vault, azure.credential("operator"), plain).await;
    assert!(desk.azure.snapshot().is_empty());
}

/// A client that trusts the system's roots, and those in `pem`.
fn client(pem: &str) -> reqwest::ClientBuilder {
    #[allow(deprecated, reason = "it is the provider that bootseal itself uses")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let roots = CertificateDer::pem_slice_iter(pem.as_bytes()).map(Result::unwrap);
    let roots = roots.map(|der| reqwest::Certificate::from_der(&der).unwrap());
    reqwest::Client::builder().tls_certs_merge(roots).redirect(reqwest::redirect::Policy::none())
}

/// Sends single requests, without bootseal's retries and interpretation.
struct Plain {
    wire: reqwest::Client,
    vault: VaultUrl,
    token: String,
}

impl Plain {
    async fn send(&self, method: Method, path: &str, body: Option<Value>) -> (u16, Value) {
        let url = format!("{}/{path}?api-version=2025-07-01", self.vault);
        let request = (self.wire.request(method, url).bearer_auth(&self.token))
            .header("content-type", "application/json")
            .body(body.map_or(String::new(), |body| body.to_string()));
        let response = request.send().await.unwrap();
        let status = response.status().as_u16();
        (status, serde_json::from_slice(&response.bytes().await.unwrap()).unwrap_or_default())
    }

    async fn is_not_found(&self, method: Method, path: &str) -> bool {
        let (status, body) = self.send(method, path, None).await;
        status == 404 && body["error"]["code"] == "SecretNotFound"
    }

    /// Repeats a request while a transition makes it conflict.
    async fn settled(&self, method: Method, path: &str, body: Option<Value>) -> u16 {
        for _ in 0..300 {
            match self.send(method.clone(), path, body.clone()).await.0 {
                409 => sleep(Duration::from_millis(200)).await,
                status => return status,
            }
        }
        409
    }
}

async fn check(
    network: &Network,
    vault: &VaultUrl,
    login: Arc<dyn TokenCredential>,
    plain: reqwest::ClientBuilder,
) {
    // This fails for a host that must not be shown a token.
    let publisher = Publisher::new(network, vault, login.clone()).unwrap();
    let scope = format!("https://{}/.default", vault.host().split_once('.').unwrap().1);
    let token = login.get_token(&[&scope], None).await.unwrap().token.secret().to_owned();
    let plain = Plain { wire: plain.build().unwrap(), vault: vault.clone(), token };
    let name = Name::random(&"bootseal-live-".parse().unwrap());
    let (secret, deleted) = (format!("secrets/{name}"), format!("deletedsecrets/{name}"));
    let value = |size| Some(json!({"value": "x".repeat(size)}));

    assert!(plain.is_not_found(Method::DELETE, &deleted).await, "purging an unknown name");
    assert_eq!(
        plain.send(Method::PUT, &secret, value(25_601)).await.0,
        400,
        "one character too many"
    );
    let (status, first) = plain.send(Method::PUT, &secret, value(25_600)).await;
    assert_eq!(status, 200, "a secret of the full size");
    let old_version =
        format!("{secret}/{}", first["id"].as_str().unwrap().rsplit('/').next().unwrap());

    assert_eq!(plain.send(Method::DELETE, &secret, None).await.0, 200);
    assert!(plain.is_not_found(Method::GET, &secret).await, "getting a deleted secret");
    assert_eq!(plain.send(Method::PUT, &secret, value(1)).await.0, 409, "writing a deleted secret");
    assert!(
        matches!(plain.send(Method::DELETE, &secret, None).await.0, 404 | 409),
        "deleting it again"
    );
    assert_eq!(plain.settled(Method::DELETE, &deleted, None).await, 204, "purging");
    assert_eq!(plain.settled(Method::PUT, &secret, value(1)).await, 200, "writing a purged name");
    assert!(plain.is_not_found(Method::GET, &old_version).await, "a version from before the purge");
    assert_eq!(plain.send(Method::DELETE, &secret, None).await.0, 200);
    assert_eq!(plain.settled(Method::DELETE, &deleted, None).await, 204);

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
