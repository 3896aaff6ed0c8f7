//! `bootseal-agent fetch` and `doctor`. The commands that need a booting machine are in
//! `tests/system boot`.

use std::os::unix::fs::PermissionsExt;

use bootseal::Ticket;
use bootseal::emulator::{Action, Config, Fault, Service};

use crate::payloads::utf16;
use crate::programs::{Desk, PAYLOAD, json, ran, run};
use crate::support::noise;

const FETCH: &str = "bootseal-agent fetch --ticket stub --output out --delete";

#[tokio::test]
async fn payloads_of_every_size_round_trip_and_leave_the_vault_empty() {
    let desk = Desk::new();
    for size in [20, 15_000, 1 << 20] {
        desk.write("payload", noise(1, size));
        desk.ok("bootseal seal --raw payload --output stub --force").await;
        assert_eq!(desk.azure.snapshot().secrets.len(), size / 19_200 + 1);
        assert_eq!(desk.ok(FETCH).await, "");
        assert!(desk.read("out") == desk.read("payload") && desk.azure.snapshot().is_empty());
        assert_eq!(desk.path("out").metadata().unwrap().permissions().mode() & 0o777, 0o600);
    }
    desk.run(&format!("{FETCH} --deadline 0s")).await.fails(66, "the secret is not in vault");
}

#[tokio::test]
async fn any_change_to_any_chunk_leaves_no_file_and_deletes_nothing() {
    let desk = Desk::new();
    desk.write("payload", noise(2, 45_000));
    desk.ok("bootseal seal --raw payload --output stub").await;
    let stored = desk.azure.snapshot().secrets;
    for (index, (name, value)) in stored.iter().enumerate() {
        let flipped = format!(
            "{}{}{}",
            &value[..900],
            if &value[900..901] == "A" { 'B' } else { 'A' },
            &value[901..]
        );
        let other = stored.values().cycle().nth(index + 1).unwrap();
        for changed in [&flipped, &value[..value.len() - 4], &format!("{value}AAAA"), other, ""] {
            desk.azure.tamper(name, Some(changed));
            desk.run(FETCH)
                .await
                .fails(65, &if index == 0 { String::new() } else { format!("chunk {index} ") });
            assert_eq!(
                desk.folder.path().read_dir().unwrap().count(),
                3,
                "no output, and no temporary file"
            );
        }
        desk.azure.tamper(name, Some(value));
    }
    assert!(desk.azure.snapshot().requests.iter().all(|request| request.method != "DELETE"));
    desk.ok(FETCH).await;
}

#[tokio::test]
async fn nothing_is_deleted_unless_the_payload_was_delivered() {
    let desk = Desk::new();
    desk.ok("bootseal seal payload --output stub").await;
    let to =
        |output: &str| format!("bootseal-agent fetch --ticket stub --delete --output {output}");
    desk.run(&to("no/such/folder")).await.fails(74, "cannot write no/such/folder");
    desk.run(&to(".")).await.fails(74, "is a directory");
    assert_eq!(desk.run(&to("/dev/null")).await.code, 74);

    desk.run(&to("stub")).await.fails(2, "the input itself");
    let discarded = desk.command(&to("-")).stdout(std::process::Stdio::null()).spawn();
    ran(discarded.unwrap()).await.fails(2, "standard output is closed");

    let mut child = desk.command(&to("-")).spawn().unwrap();
    drop(child.stdout.take());
    assert_eq!(ran(child).await.code, 74);
    assert_eq!(desk.azure.snapshot().secrets.len(), 1);

    desk.ok("bootseal seal payload --shared --output stub --force").await;
    desk.run(FETCH).await.fails(2, "the ticket is shared");
}

#[tokio::test]
async fn a_stub_or_ticket_is_read_as_people_save_it() {
    let desk = Desk::new();
    let stub = desk.ok("bootseal seal payload").await;
    let ticket = Ticket::find(stub.as_bytes()).unwrap().expose().to_string();
    let crlf = stub.replace('\n', "\r\n");
    let mut fetch = desk.command("bootseal-agent fetch --ticket - --output -");
    for saved in [
        utf16(&crlf, u16::to_le_bytes),
        format!("\u{feff}{crlf}").into(),
        format!("  {ticket} ").into(),
    ] {
        assert_eq!(run(&mut fetch, &saved).await.ok(), PAYLOAD);
    }
    let another = desk.ok("bootseal seal payload").await;
    for (saved, cause) in [
        (&ticket[..100], "the ticket is damaged"),
        (PAYLOAD, "it holds no ticket"),
        (&format!("{stub}{another}"), "several different tickets"),
    ] {
        run(&mut fetch, saved.as_bytes()).await.fails(65, cause);
    }
    desk.run("bootseal-agent fetch --ticket /dev/zero --output -").await.fails(65, "over 256 KiB");
}

#[tokio::test]
async fn the_fullest_log_holds_no_key_token_or_payload() {
    let desk = Desk::new();
    let mut log = desk.run("bootseal seal payload --output stub --verbose").await.err;
    desk.azure.configure(|c| {
        c.faults = vec![Fault { service: Some(Service::Vault), times: Some(1), ..Fault::default() }]
    });
    for line in [
        "bootseal-agent doctor --ticket stub",
        "bootseal inspect stub",
        "bootseal inspect payload",
        FETCH,
    ] {
        let ran =
            run(desk.command(&format!("{line} --verbose")).env("RUST_LOG", "trace"), b"").await;
        log += &(ran.out + &ran.err);
    }
    assert!(log.contains("debug: ") && log.contains("deleted and purged"), "{log}");

    let line = Ticket::find(&desk.read("stub").unwrap()).unwrap().expose();
    let fields =
        base64::Engine::decode(&base64::prelude::BASE64_URL_SAFE_NO_PAD, &line[16..]).unwrap();
    let fields = json(str::from_utf8(&fields).unwrap());
    for secret in ["canary", "eyJ", "emulator-secret", fields["key"].as_str().unwrap()] {
        assert!(!log.contains(secret), "{secret} is in {log}");
    }
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_crash_makes_no_core_dump() {
    use std::os::unix::process::ExitStatusExt;
    let desk = Desk::new();
    desk.ok("bootseal seal payload --output stub").await;
    desk.azure.configure(|config| {
        config.faults = vec![Fault { action: Action::Stall, ..Fault::default() }]
    });
    let mut agent = tokio::process::Command::new("/bin/sh");
    let script = "ulimit -c $(ulimit -Hc); exec \"$0\" fetch --ticket stub --output -";
    agent.args(["-c", script, env!("CARGO_BIN_EXE_bootseal-agent")]).current_dir(&desk.folder);
    let mut agent =
        agent.env_clear().envs(desk.azure.variables(&desk.path("ca.pem"))).spawn().unwrap();
    desk.wait_for_a_stalled_request().await;
    crate::programs::signal(&agent, "ABRT");
    let status = agent.wait().await.unwrap();
    assert_eq!((status.signal(), status.core_dumped()), (Some(6), false));
}

#[tokio::test]
async fn doctor_stops_at_the_broken_link_and_changes_nothing() {
    let desk = Desk::new();
    desk.write("payload", noise(3, 45_000));
    desk.ok("bootseal seal --raw payload --output stub").await;
    let broken_link = async |extra: &str| {
        let ran = desk.run(&format!("bootseal-agent doctor --json --ticket {extra}")).await;
        let last = json(&ran.out)["checks"].as_array().unwrap().last().unwrap().clone();
        assert_eq!(last["verdict"] == "broken", last["remedy"].is_string(), "{last}");
        (
            format!("{} {}", last["link"].as_str().unwrap(), last["verdict"].as_str().unwrap()),
            ran.code,
        )
    };
    assert_eq!(broken_link("stub").await, ("chunks ok".into(), 0));
    assert_eq!(broken_link("payload").await, ("ticket broken".into(), 65));

    let hang_up = |service| vec![Fault { service: Some(service), ..Fault::default() }];
    type Breakage<'a> = &'a dyn Fn(&mut Config);
    let breakages: [(&str, Breakage); 5] = [
        ("metadata", &|config| config.faults = hang_up(Service::Metadata)),
        ("identity", &|config| config.principal("node").attached = false),
        ("tls", &|config| config.faults = hang_up(Service::Vault)),
        ("rights", &|config| config.principal("node").rights.clear()),
        ("rights", &|config| config.firewall = true),
    ];
    for (link, breakage) in breakages {
        desk.azure.configure(breakage);
        assert_eq!(broken_link("stub").await, (format!("{link} broken"), 75));
        desk.azure.configure(|config| *config = Config::default());
    }
    desk.write("other.pem", Desk::new().azure.ca_pem());
    assert_eq!(broken_link("stub --ca-file other.pem").await, ("tls broken".into(), 78));
    desk.azure.tamper(desk.azure.snapshot().secrets.keys().last().unwrap(), Some("AAAA"));
    assert_eq!(broken_link("stub").await, ("chunks broken".into(), 65));
    assert!(desk.azure.snapshot().requests.iter().all(|request| request.method != "DELETE"));
}
