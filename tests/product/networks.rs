//! Proxies, trust roots and other clouds.

use std::sync::{Arc, Mutex};

use bootseal::azure::Kind;
use bootseal::emulator::{Emulator, client_id};
use bootseal::envelope::Mode;
use bootseal::node::Fetcher;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, copy_bidirectional};
use tokio::net::{TcpListener, TcpStream};

use crate::programs::{Desk, PAYLOAD, run};
use crate::support::{BOOT_DEADLINE, Cloud};

const FETCH: &str = "bootseal-agent fetch --ticket stub --output -";

/// A proxy that tunnels everything to the emulator. Returns its address, and what it was sent.
async fn proxy(azure: &Emulator) -> (String, Arc<Mutex<String>>) {
    let vault = format!("127.0.0.1:{}", azure.vault().to_string().rsplit(':').next().unwrap());
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (address, seen) =
        (listener.local_addr().unwrap().to_string(), Arc::new(Mutex::new(String::new())));
    let log = Arc::clone(&seen);
    tokio::spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            let (mut client, mut head) = (BufReader::new(client), String::new());
            while client.read_line(&mut head).await.unwrap() > 2 {}
            log.lock().unwrap().push_str(&head);
            client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await.unwrap();
            let mut upstream = TcpStream::connect(&vault).await.unwrap();
            tokio::spawn(async move { copy_bidirectional(&mut client, &mut upstream).await });
        }
    });
    (address, seen)
}

#[tokio::test]
async fn the_tickets_proxy_and_roots_serve_the_vault_but_not_the_token_or_the_operator() {
    let desk = Desk::new();
    let (address, seen) = proxy(&desk.azure).await;
    let node = format!("--node-proxy http://user:hunter2@{address} --node-ca-file ca.pem");
    desk.ok(&format!("bootseal seal payload -o stub {node}")).await;
    assert_eq!(run(desk.command(FETCH).env_remove("BOOTSEAL_CA_FILE"), b"").await.ok(), PAYLOAD);
    assert!(!desk.ok("bootseal inspect stub").await.contains("hunter2"));

    run(desk.command("bootseal revoke stub").env_remove("BOOTSEAL_CA_FILE"), b"")
        .await
        .fails(78, "not trusted");
    desk.ok("bootseal revoke stub").await;
    let seen = seen.lock().unwrap().to_lowercase();
    assert!(
        seen.starts_with("connect emulator.vault.localhost:")
            && seen.contains("proxy-authorization: basic")
    );
    assert_eq!(seen.matches(" http/1.1").count(), 1, "{seen}");
}

#[tokio::test]
async fn nothing_in_the_environment_changes_the_agents_route_or_identity() {
    let desk = Desk::new();
    let (address, seen) = proxy(&desk.azure).await;
    desk.ok("bootseal seal payload -o stub").await;
    let mut fetch = desk.command(&format!("{FETCH} --deadline 0s"));
    for name in [
        "HTTP_PROXY",
        "http_proxy",
        "HTTPS_PROXY",
        "ALL_PROXY",
        "IDENTITY_ENDPOINT",
        "MSI_ENDPOINT",
        "IMDS_ENDPOINT",
    ] {
        fetch.env(name, format!("http://{address}"));
    }
    for name in ["AZURE_CLIENT_ID", "BOOTSEAL_IDENTITY", "IDENTITY_HEADER"] {
        fetch.env(name, client_id("stranger").to_string());
    }
    assert_eq!(run(&mut fetch, b"").await.ok(), PAYLOAD);
    assert_eq!(*seen.lock().unwrap(), "");
}

#[tokio::test]
async fn a_dead_proxy_an_untrusted_vault_and_an_unknown_host_each_have_their_message() {
    let desk = Desk::new();
    desk.ok("bootseal seal payload -o stub").await;
    desk.run(&format!("{FETCH} --proxy http://127.0.0.1:9 --deadline 0s"))
        .await
        .fails(75, "the proxy does not connect");
    run(desk.command(FETCH).env_remove("BOOTSEAL_CA_FILE"), b"").await.fails(78, "is not trusted");
    let before = desk.azure.snapshot().requests.len();
    run(desk.command(FETCH).env_remove("BOOTSEAL_VAULT_SUFFIX"), b"")
        .await
        .fails(78, "unknown host");
    assert_eq!(desk.azure.snapshot().requests.len(), before, "not even a token was asked for");
}

#[tokio::test(start_paused = true)]
async fn the_national_clouds_work_from_the_vaults_url_alone() {
    for domain in ["vault.azure.net", "vault.usgovcloudapi.net", "vault.azure.cn"] {
        let cloud = Cloud::with(|config| config.domain = domain.into());
        let ticket = cloud.seal("data", Mode::OneMachine).await;
        // This network knows no private suffix, and its transport never opens a socket.
        let mut settings = bootseal::settings::Settings::default();
        settings.imds_endpoint = "http://127.0.0.1:9".parse().ok();

        let network =
            bootseal::azure::Network::new(bootseal::settings::Side::Node, &settings).unwrap();
        let network = network.over(cloud.azure.transport());
        assert_eq!(
            Fetcher::new(&network, &ticket).unwrap().fetch(BOOT_DEADLINE).await.unwrap().expose(),
            b"data"
        );

        let mut elsewhere = ticket.clone();
        elsewhere.vault = format!("https://{domain}.example.com").parse().unwrap();
        assert_eq!(Fetcher::new(&network, &elsewhere).err().unwrap().kind(), Kind::Misdirected);
    }
}

#[tokio::test]
async fn a_trusted_certificate_for_another_name_is_refused() {
    let desk = Desk::new();
    let suffix = desk.azure.vault().to_string().replace("https://emulator.vault", "other");
    let mut list = desk.command("bootseal list --vault emulator --deadline 0s");
    let ran = crate::programs::run(list.env("BOOTSEAL_VAULT_SUFFIX", suffix), b"").await;
    ran.fails(78, "is not trusted (invalid peer certificate: certificate not valid for name");
}

/// Only a lower bound, which no load on the machine can break.
#[tokio::test]
async fn the_emulator_delays_a_connection_and_its_handshake() {
    let desk = Desk::new();
    desk.ok("bootseal seal payload --output stub").await;
    desk.azure.configure(|config| (config.connect_ms, config.handshake_ms) = (300, 400));
    let began = std::time::Instant::now();
    desk.ok("bootseal-agent fetch --ticket stub --output -").await;
    assert!(began.elapsed().as_millis() >= 700);
}
