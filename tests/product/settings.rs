//! Flags, variables and files.

use crate::payloads::utf16;
use crate::programs::{Desk, json, run};

async fn prefix(desk: &Desk, flags: &str, variable: Option<&str>) -> String {
    let mut command = desk.command(format!("bootseal seal payload --json {flags}").trim());
    command
        .env("XDG_CONFIG_HOME", desk.folder.path())
        .envs(variable.map(|value| ("BOOTSEAL_PREFIX", value)));
    let sealed = json(&run(&mut command, b"").await.ok());
    sealed["name"].as_str().unwrap().split('-').next().unwrap().into()
}

#[tokio::test]
async fn a_flag_ranks_over_a_variable_and_that_over_a_file() {
    let desk = Desk::new();
    assert_eq!(prefix(&desk, "", None).await, "bootseal");
    std::fs::create_dir(desk.path("bootseal")).unwrap();
    desk.write("bootseal/a.toml", "prefix = 'early-'");
    desk.write("bootseal/b.toml", utf16("# Notepad\r\nprefix = \"file-\"\r\n", u16::to_le_bytes));
    assert_eq!(prefix(&desk, "", None).await, "file");
    assert_eq!(prefix(&desk, "--config bootseal/a.toml", None).await, "early");
    assert_eq!(prefix(&desk, "", Some("variable-")).await, "variable");
    assert_eq!(prefix(&desk, "--prefix flag-", Some("variable-")).await, "flag");
}

#[tokio::test]
async fn a_bad_setting_is_named_with_its_source_and_never_falls_back() {
    let desk = Desk::new();
    for (content, cause) in [
        ("\ndeadline = 90", "c.toml: line 2: expected `key = \"value\"`"),
        ("deadline = '90'", "c.toml: deadline: expected a time with its unit"),
        ("ca_file = 'a'", "unknown key `ca_file`"),
        ("proxy = http://user:hunter2@proxy", "c.toml: line 1"),
    ] {
        desk.write("c.toml", content);
        let ran = desk.run("bootseal list --config c.toml").await;
        ran.fails(78, cause);
        assert!(!ran.err.contains("hunter2"));
    }
    let empty = run(desk.command("bootseal list").env("BOOTSEAL_ARM_ENDPOINT", ""), b"").await;
    empty.fails(78, "BOOTSEAL_ARM_ENDPOINT: it is empty");
    assert_eq!(desk.azure.snapshot().requests.len(), 0);
}

#[tokio::test]
async fn a_variable_ranks_over_the_ticket() {
    let desk = Desk::new();
    desk.ok("bootseal seal payload -o stub --node-deadline 0s").await;
    let mut fetch = desk.command("bootseal-agent fetch --ticket stub -o -");
    let hiccup = bootseal::emulator::Fault { times: Some(1), ..Default::default() };
    desk.azure.configure(|config| config.faults = vec![hiccup.clone()]);
    run(&mut fetch, b"").await.fails(75, "cannot reach the metadata service");
    desk.azure.configure(|config| config.faults = vec![hiccup]);
    let patient = run(fetch.env("BOOTSEAL_DEADLINE", "30s"), b"").await;
    assert!(patient.code == 0 && patient.err.starts_with("waiting: cannot reach"), "{patient:?}");
}
