//! `bootseal`, used rightly and wrongly.

use std::os::unix::fs::PermissionsExt;

use bootseal::emulator::{Action, Fault};

use crate::programs::{Desk, PAYLOAD, json, ran, run, signal};

#[tokio::test]
async fn the_demo_does_the_whole_job_on_one_screen_and_leaves_nothing() {
    let desk = Desk::new();
    let demo = async |line| {
        let mut command = desk.command(line);
        // Neither a proxy nor another emulator's variables may reach it.
        run(command.env("TMPDIR", desk.folder.path()).env("HTTPS_PROXY", "http://127.0.0.1:9"), b"")
            .await
    };
    let screen = demo("bootseal demo").await.ok();
    assert!(
        screen.lines().count() <= 22 && screen.lines().all(|line| line.len() <= 80),
        "{screen}"
    );
    let tour = json(&demo("bootseal demo --json").await.ok());
    assert_eq!(tour["payload"]["credentials"]["ca-key"], 3);
    assert_eq!([&tour["stub"]["credentials"], &tour["vault"]["credentials"]], [&json("{}"); 2]);
    assert_eq!((&tour["identical"], &tour["secrets_left"]), (&true.into(), &0.into()));
    assert_eq!(
        json(&demo("bootseal demo payload --json").await.ok())["payload"]["bytes"],
        PAYLOAD.len()
    );
    demo("bootseal demo ca.pem").await.fails(65, "does not start with `#cloud-config`");
    assert_eq!(
        (desk.folder.path().read_dir().unwrap().count(), desk.azure.snapshot().requests.len()),
        (2, 0)
    );
}

#[tokio::test]
async fn a_shared_stub_is_sealed_listed_updated_swept_and_revoked() {
    let desk = Desk::new();
    let sealed = json(
        &desk.ok("bootseal seal payload --shared --label pool --prefix Pool- -o stub --json").await,
    );
    let name = sealed["name"].as_str().unwrap();
    assert!(name.starts_with("pool-") && sealed.get("stub").is_none());
    assert_eq!(json(&desk.ok("bootseal inspect stub --json").await)["name"], name);
    assert_eq!(json(&desk.ok("bootseal list --json").await)["label"], "pool");
    assert_eq!(desk.ok("bootseal list --owner another").await, "");

    assert!(desk.ok("bootseal update stub payload").await.starts_with("unchanged"));
    assert!(
        run(&mut desk.command("bootseal update stub -"), b"#!/bin/new")
            .await
            .ok()
            .starts_with("updated")
    );
    assert_eq!(desk.ok("bootseal-agent fetch --ticket stub -o -").await, "#!/bin/new");

    desk.azure.configure(|config| config.clock_ahead_s = 4000);
    assert!(desk.ok("bootseal sweep --dry-run").await.starts_with(&format!("superseded  {name}-")));
    assert_eq!(desk.ok(&format!("bootseal revoke {name}")).await, "revoked: deleted 3 secrets\n");
    assert!(desk.ok("bootseal revoke stub").await.starts_with("nothing to delete"));
    assert!(desk.azure.snapshot().is_empty());
}

#[tokio::test]
async fn a_stub_file_is_private_and_never_replaced_by_accident() {
    let desk = Desk::new();
    assert_eq!(desk.ok("bootseal seal payload --output stub").await, "");
    assert_eq!(desk.path("stub").metadata().unwrap().permissions().mode() & 0o777, 0o600);
    let first = desk.read("stub");
    desk.run("bootseal seal payload --output stub").await.fails(74, "already exists");
    desk.run("bootseal seal payload --output payload --force").await.fails(2, "the input itself");
    let discarded =
        desk.command("bootseal seal payload").stdout(std::process::Stdio::null()).spawn();
    ran(discarded.unwrap()).await.fails(2, "standard output is closed");
    assert_eq!((desk.read("stub"), desk.azure.snapshot().secrets.len()), (first, 1));
}

#[tokio::test]
async fn a_closed_pipe_undoes_the_upload() {
    let desk = Desk::new();
    let mut child = desk.command("bootseal seal payload").spawn().unwrap();
    drop(child.stdout.take());
    ran(child).await.fails(74, "the upload was undone");
    assert!(desk.azure.snapshot().is_empty());
}

#[tokio::test]
async fn an_interrupted_seal_leaves_no_stub_and_says_what_to_do() {
    let desk = Desk::new();
    let stall = Fault { method: Some("PUT".into()), action: Action::Stall, ..Fault::default() };
    desk.azure.configure(|config| config.faults = vec![stall]);
    let child = desk.command("bootseal seal payload --output stub").spawn().unwrap();
    desk.wait_for_a_stalled_request().await;
    signal(&child, "INT");
    ran(child).await.fails(130, "interrupted");
    assert_eq!(desk.folder.path().read_dir().unwrap().count(), 2);
}

#[tokio::test]
async fn each_mistake_is_named_before_anything_is_uploaded() {
    let desk = Desk::new();
    desk.write("bad", "#cloud-config\nruncmd:\n- a: b\n");
    for (line, code, cause) in [
        ("seal bad", 65, "bad: line 3: a runcmd item"),
        ("seal absent", 74, "cannot read absent"),
        ("seal /dev/zero", 65, "over the limit of 16 MiB"),
        ("seal payload --identity nodes", 2, "an identity is a client ID"),
        ("seal payload --vault my_vault", 2, "3 to 24 letters"),
        ("seal payload --vault https://vault.example.com", 78, "unknown host"),
        ("seal payload --ttl 5", 2, "a time with its unit"),
        ("seal payload --ttl 5M", 2, "a time with its unit"),
        ("seal payload --label a\x1b[2J", 2, "no control character"),
        ("seal payload --node-proxy user:password@proxy", 2, "a proxy is a URL"),
        ("seal payload --node-ca-file payload", 78, "no `-----BEGIN CERTIFICATE-----`"),
        ("seal payload --agent-url https://example.com --agent-sha256 abc", 2, "64 hexadecimal"),
        ("update payload payload", 65, "it holds no ticket"),
        ("revoke absent", 74, "cannot read absent"),
        ("provision -g example-rg --cluster a --vault boot", 2, "either a cluster or a vault"),
    ] {
        let ran = desk.run(&format!("bootseal {line}")).await;
        ran.fails(code, cause);
        assert!(ran.out.is_empty() && !ran.err.contains("password"), "{ran:?}");
    }
    assert_eq!(desk.azure.snapshot().requests.len(), 0);
}

#[tokio::test]
async fn no_ca_keys_can_be_enforced_on_seal_update_and_inspect() {
    let desk = Desk::new();
    desk.ok("bootseal seal payload --shared -o stub --no-ca-keys enforce").await;
    desk.write("plane", bootseal::cli::demo::control_plane().unwrap());
    for line in ["seal plane", "seal --raw plane", "update stub plane", "inspect plane"] {
        desk.run(&format!("bootseal {line} --no-ca-keys enforce"))
            .await
            .fails(77, "carries 3 CA private keys");
    }
    assert_eq!(desk.azure.snapshot().secrets.len(), 2);

    let warned = desk.run("bootseal seal plane --no-ca-keys warn").await;
    assert!(warned.code == 0 && warned.err.contains("warning: no-ca-keys"));
    let audited = desk.run("bootseal seal plane --no-ca-keys audit --json").await;
    assert!(
        !audited.err.contains("warning")
            && json(&audited.out)["policy"]["audit-violations"].is_string()
    );
    assert_eq!(json(&desk.ok("bootseal inspect plane --json").await)["chunks"], 1);
}

#[tokio::test]
async fn a_label_from_the_vault_cannot_reach_the_terminal_raw() {
    let desk = Desk::new();
    let name = format!("bootseal-{}", "0".repeat(32));
    let body = serde_json::json!({"value": [{
        "id": format!("{}/secrets/{name}", desk.azure.vault()),
        "contentType": "application/vnd.bootseal.head",
        "attributes": {"updated": -5},
        "tags": {
            "bootseal-format": "1", "bootseal-owner": "default", "bootseal-mode": "shared",
            "bootseal-head": name, "bootseal-label": "a\u{1b}[2J\nforged\u{9b}\u{202e}",
        },
    }]});
    let action = Action::Answer { status: 200, body, retry_after: None };
    desk.azure.configure(|c| {
        c.faults = vec![Fault { method: Some("GET".into()), action, ..Fault::default() }]
    });
    for line in ["bootseal list", "bootseal list --json"] {
        let out = desk.ok(line).await;
        assert!(
            out.contains("forged") && out.trim_end().chars().all(|c| (' '..='~').contains(&c)),
            "{out:?}"
        );
    }
    let listed = json(&desk.ok("bootseal list --json").await);
    assert_eq!(listed["label"], "a\u{1b}[2J\nforged\u{9b}\u{202e}");
}

#[tokio::test]
async fn provisioning_is_deleted_only_when_confirmed() {
    let desk = Desk::new();
    let provision = |more: &str| format!("bootseal provision -g example-rg --cluster prod {more}");
    let made = json(&desk.ok(&provision("--json")).await);
    desk.ok(&format!("bootseal seal payload --vault {}", made["vault"].as_str().unwrap())).await;
    desk.run(&provision("--delete")).await.fails(2, "needs a confirmation");
    assert!(desk.ok(&provision("--delete --dry-run")).await.contains("delete   vault bsprod-"));
    assert!(!desk.ok(&provision("--dry-run")).await.contains("create"));
    desk.ok(&provision("--delete --yes")).await;
    assert!(desk.ok(&provision("--dry-run")).await.contains("recover  vault bsprod-"));
}
