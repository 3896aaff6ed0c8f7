//! The commands for pipelines and incidents, through the program.

use bootseal::emulator::{Action, Fault, Right, client_id, resource_id};
use serde_json::json as object;

use crate::payloads::utf16;
use crate::programs::{Desk, PAYLOAD, json, run};

const OTHER: &str = "#cloud-config\nruncmd: [echo another]\n";

impl Desk {
    fn writes(&self) -> usize {
        let requests = self.azure.snapshot().requests;
        requests.iter().filter(|request| matches!(&*request.method, "PUT" | "DELETE")).count()
    }

    async fn fetched(&self, stub: &str) -> String {
        self.ok(&format!("bootseal-agent fetch --ticket {stub} --output -")).await
    }

    async fn listed(&self, options: &str) -> Vec<serde_json::Value> {
        self.ok(&format!("bootseal list --json{options}")).await.lines().map(json).collect()
    }
}

#[tokio::test]
async fn apply_seals_then_does_nothing_and_then_updates() {
    let (desk, apply) =
        (Desk::new(), "bootseal apply payload --stub stub --shared --ttl 1d --label a");
    assert!(desk.ok(apply).await.starts_with("sealed: "));
    let (stub, writes) = (desk.read("stub"), desk.writes());
    desk.write("payload", PAYLOAD.replace('\n', "\r\n"));
    assert!(desk.ok(apply).await.starts_with("unchanged: "));
    assert_eq!(desk.writes(), writes);

    desk.write("payload", OTHER);
    assert_eq!(json(&desk.ok(&format!("{apply} --json")).await)["outcome"], "updated");
    assert_eq!((desk.fetched("stub").await, desk.read("stub")), (OTHER.into(), stub));
    assert!(desk.ok(&format!("{apply} --reseal")).await.starts_with("unchanged: "));
}

#[tokio::test]
async fn apply_names_each_option_that_the_stub_was_not_sealed_with() {
    let (desk, apply) = (Desk::new(), "bootseal apply payload --stub stub");
    desk.ok(&format!("{apply} --ttl 1h")).await;
    let stub = desk.read("stub");
    for (options, cause) in [
        ("--ttl 2h", "--ttl"),
        ("--verbose", "--ttl"),
        ("--ttl 1h --shared", "--shared"),
        ("--ttl 1h --keep", "--keep"),
        ("--ttl 1h --base64", "--base64"),
        ("--ttl 1h --label b", "another label"),
        ("--ttl 1h --owner b", "another owner"),
        ("--ttl 1h --prefix b-", "another prefix"),
        ("--ttl 1h --vault other", "another vault"),
        ("--ttl 1h --node-deadline 5m", "--node options"),
        (&format!("--ttl 1h --identity {}", client_id("reader")), "other identities"),
    ] {
        let ran = desk.run(&format!("{apply} {options}")).await;
        ran.fails(65, cause);
        ran.fails(65, "--reseal");
    }
    assert_eq!((desk.writes(), desk.read("stub")), (1, stub));
}

#[tokio::test]
async fn apply_never_passes_a_stub_that_will_not_boot_the_payload() {
    let (desk, apply) = (Desk::new(), "bootseal apply payload --stub stub --ttl 1h --deadline 0s");
    let reseal = async |cause| {
        let before = desk.writes();
        desk.run(apply).await.fails(65, cause);
        assert_eq!(desk.writes(), before);
        let done = json(&desk.ok(&format!("{apply} --reseal --json")).await);
        assert_eq!(
            (&done["outcome"], desk.fetched("stub").await),
            (&object!("sealed"), OTHER.into())
        );
        done
    };
    let first = json(&desk.ok(&format!("{apply} --json")).await);
    desk.write("payload", OTHER);
    assert_eq!(reseal("pins another payload").await["replaced"], first["name"]);
    desk.ok("bootseal revoke stub").await;
    let name = reseal("used, revoked or swept").await["name"].clone();
    desk.azure.tamper(name.as_str().unwrap(), Some("damaged"));
    reseal("opens nothing").await;
    desk.write("stub", "");
    reseal("holds no ticket").await;
    desk.azure.configure(|config| config.clock_ahead_s = 7200);
    desk.run(apply).await.fails(65, "has expired");

    // An outage is no reason to replace a stub.
    let stub = desk.read("stub");
    desk.azure.configure(|config| {
        config.faults = vec![Fault { path: Some("/secrets/".into()), ..Fault::default() }]
    });
    desk.run(&format!("{apply} --reseal")).await.fails(75, "cannot reach");
    assert_eq!(desk.read("stub"), stub);
}

#[tokio::test]
async fn a_stub_in_base64_or_json_is_read_wherever_a_stub_is() {
    let desk = Desk::new();
    for form in ["--base64", "--json", "--base64 --json"] {
        let printed = desk.ok(&format!("bootseal seal payload --shared {form}")).await;
        assert!(!printed.starts_with("Content-Type"));
        // As PowerShell saves a command's output.
        desk.write("stub", utf16(&format!("{}\r\n", printed.trim_end()), u16::to_le_bytes));
        assert_eq!(desk.fetched("stub").await, PAYLOAD);
        assert_eq!(
            json(&desk.ok("bootseal inspect stub --json").await)["mode"],
            "shared",
            "{form}"
        );
        desk.run("bootseal seal stub").await.fails(65, "already sealed");
        for line in ["verify stub payload", "update stub payload", "revoke stub"] {
            desk.ok(&format!("bootseal {line}")).await;
        }
        assert!(desk.azure.snapshot().is_empty());
    }
    let report = desk.ok("bootseal seal payload --json --base64 --output filed").await;
    assert!(desk.read("filed").unwrap().starts_with(b"Q29udGVudC1UeXBl"));
    run(&mut desk.command("bootseal revoke -"), report.as_bytes()).await.fails(65, "--output");
}

#[tokio::test]
async fn verify_authenticates_compares_and_changes_nothing() {
    let desk = Desk::new();
    let name = json(&desk.ok("bootseal seal payload -o stub --json").await)["name"].clone();
    desk.write("saved", utf16(&PAYLOAD.replace('\n', "\r\n"), u16::to_le_bytes));
    desk.write("other", OTHER);
    assert!(desk.ok("bootseal verify stub").await.starts_with("authentic: "));
    assert_eq!(json(&desk.ok("bootseal verify stub saved --json").await)["equal"], true);
    let differs = desk.run("bootseal verify stub other").await;
    assert_eq!((differs.code, differs.out.contains("DIFFERENT from other")), (1, true));
    assert!(!differs.out.contains("canary") && desk.writes() == 1);

    let name = name.as_str().unwrap();
    let mut value = desk.azure.snapshot().secrets[name].clone();
    value.replace_range(200..204, if &value[200..204] == "AAAA" { "BBBB" } else { "AAAA" });
    desk.azure.tamper(name, Some(&value));
    assert_eq!(desk.run("bootseal verify stub payload").await.code, 65);
    desk.azure.tamper(name, None);
    desk.run("bootseal verify stub --deadline 0s").await.fails(66, "not in vault");
}

#[tokio::test]
async fn rekey_keeps_all_but_the_key_and_the_name() {
    let desk = Desk::new();
    desk.write("other", OTHER);
    desk.ok("bootseal seal payload -o old --shared --owner team --prefix a- --label web --ttl 1d --node-deadline 9m").await;
    desk.ok("bootseal update old other").await;
    desk.run("bootseal rekey old --output old --force").await.fails(2, "the input itself");
    desk.run("bootseal rekey old --output other").await.fails(74, "already exists");
    let reader = bootseal::emulator::client_id("reader");
    let rekeyed = desk.run(&format!("bootseal rekey old --output new --identity {reader}")).await;
    assert!(
        rekeyed.code == 0 && rekeyed.err.contains("keeps the old one's identities"),
        "{rekeyed:?}"
    );

    let described = async |stub| json(&desk.ok(&format!("bootseal inspect {stub} --json")).await);
    let (mut old, mut new) = (described("old").await, described("new").await);
    assert_ne!(old["name"].take(), new["name"].take());
    assert_eq!(old, new);
    let [one, other] = &desk.listed(" --owner team --prefix a-").await[..] else {
        panic!("not two")
    };
    assert_eq!((&one["label"], &one["expires"]), (&other["label"], &other["expires"]));
    assert_eq!(desk.fetched("old").await, OTHER);
    desk.ok("bootseal revoke old").await;
    assert_eq!(desk.fetched("new").await, OTHER);
}

#[tokio::test]
async fn a_second_revoke_by_name_still_says_what_can_be_recovered() {
    let desk = Desk::new();
    desk.azure.configure(|config| config.purge_protection = true);
    let name = json(&desk.ok("bootseal seal payload -o stub --json").await)["name"].clone();
    desk.ok("bootseal revoke stub").await;
    let again = desk.run(&format!("bootseal revoke {}", name.as_str().unwrap())).await;
    again.fails(66, "can be recovered");
}

#[tokio::test]
async fn a_mistyped_name_is_not_revoked_in_silence() {
    let desk = Desk::new();
    let name = json(&desk.ok("bootseal seal payload -o stub --json").await)["name"].clone();
    let name = name.as_str().unwrap();
    desk.run(&format!("bootseal revoke x{name}")).await.fails(66, "has no seal");
    desk.ok(&format!("bootseal revoke {name}")).await;
    desk.ok("bootseal revoke stub").await;
}

#[tokio::test]
async fn an_expired_seal_is_updated_only_with_a_new_life() {
    let desk = Desk::new();
    desk.ok("bootseal seal payload -o stub --shared --ttl 1h").await;
    desk.azure.configure(|config| config.clock_ahead_s = 7200);
    desk.run("bootseal update stub payload").await.fails(65, "--ttl");
    desk.run("bootseal rekey stub -o new").await.fails(65, "has expired");
    desk.ok("bootseal update stub payload --ttl 1h").await;
    desk.ok("bootseal sweep").await;
    assert_eq!(desk.fetched("stub").await, PAYLOAD);
}

#[tokio::test]
async fn a_prefix_narrows_a_listing_and_a_sweep_and_a_kept_seal_stays() {
    let desk = Desk::new();
    for options in ["teama-", "teama-b-", "teamb-", "teama- --keep"] {
        desk.ok(&format!("bootseal seal payload --prefix {options}")).await;
    }
    assert_eq!((desk.listed(" --prefix teama-").await.len(), desk.listed("").await.len()), (2, 4));
    let swept = desk.run("bootseal sweep --prefix teama- --older-than 0s").await;
    assert!(swept.err.contains("left 1 old seal") && swept.ok().lines().count() == 1);
    assert_eq!(desk.listed("").await.len(), 3);
    desk.ok("bootseal sweep --prefix teama- --older-than 0s --kept-too").await;
    assert_eq!((desk.listed(" --prefix teama-").await.len(), desk.listed("").await.len()), (0, 2));
}

#[tokio::test]
async fn seal_says_what_it_does_not_protect() {
    let desk = Desk::new();
    desk.write(
        "payload",
        "#cloud-config\nbootcmd: [kubeadm join --token abcdef.0123456789abcdef]\n",
    );
    desk.run("bootseal seal payload").await.fails(65, "--allow-credentials-on-disk");
    desk.run("bootseal inspect payload").await.fails(65, "`bootcmd` stays");
    assert_eq!(desk.writes(), 0);
    let line = "bootseal seal payload -o stub --json --allow-credentials-on-disk --node-proxy http://u:hunter2@proxy";
    let ran = desk.run(line).await;
    assert!(
        ran.err.contains("warning: the proxy's password is in the stub")
            && !ran.err.contains("hunter2")
    );
    let report = json(&ran.ok());
    assert_eq!(report["stays_on_disk"], object!(["`bootcmd`"]));
    assert_eq!(report["exposed_in_stub"], object!(["the proxy's password"]));
    assert!(desk.ok("bootseal inspect stub").await.contains("the proxy's password"));
}

#[tokio::test]
async fn the_remedy_for_a_machine_that_never_deletes_is_the_reader_role() {
    let desk = Desk::new();
    desk.azure.configure(|config| config.principal("node").rights = vec![Right::List]);
    for (options, flag) in [("", "--identity"), (" --shared", "--reader"), (" --keep", "--reader")]
    {
        desk.ok(&format!("bootseal seal payload -o stub --force{options}")).await;
        let said = desk.run("bootseal-agent doctor --ticket stub").await.out;
        assert!(said.contains(&format!("--vault emulator {flag} '")), "{said}");
    }
}

#[tokio::test]
async fn provision_withdraws_one_grant_and_no_other() {
    let (desk, provision) = (Desk::new(), "bootseal provision -g example-rg --vault boot");
    let [reader, stranger] = ["reader", "stranger"].map(resource_id);
    desk.ok(&format!("{provision} --reader {reader},{stranger}")).await;
    desk.run(&format!("{provision} --withdraw")).await.fails(2, "names no grant");
    let mistaken = format!("{provision} --withdraw --reader {reader} --identity {stranger}");
    desk.run(&mistaken).await.fails(78, "has no node role for identity stranger");
    desk.ok(&format!("{provision} --withdraw --reader {stranger}")).await;
    for (identity, code) in [(client_id("node"), 0), (reader, 0), (stranger, 75)] {
        desk.ok(&format!(
            "bootseal seal payload -o stub --force --vault boot --identity {identity}"
        ))
        .await;
        assert_eq!(
            desk.run("bootseal-agent fetch --ticket stub --output - --deadline 0s").await.code,
            code
        );
    }
}

#[tokio::test]
async fn provision_names_a_provider_that_is_not_registered() {
    let desk = Desk::new();
    let message = "The subscription is not registered to use namespace 'Microsoft.KeyVault'.";
    let body = object!({"error": {"code": "MissingSubscriptionRegistration", "message": message}});
    let action = Action::Answer { status: 409, body, retry_after: None };
    let fault = Fault { method: Some("PUT".into()), action, ..Fault::default() };
    desk.azure.configure(|config| config.faults = vec![fault]);
    let ran = desk.run("bootseal provision -g example-rg --vault boot").await;
    ran.fails(78, "az provider register --wait --namespace Microsoft.KeyVault");
}

#[tokio::test]
async fn a_reader_gets_no_more_for_being_the_identity_of_the_settings() {
    let (desk, reader) = (Desk::new(), resource_id("reader"));
    let provision = async |options: &str, identity: &str| {
        let line = format!("bootseal provision -g example-rg --vault boot{options}");
        let identity = bootseal::emulator::client_id(identity).to_string();
        run(desk.command(&line).env("BOOTSEAL_IDENTITY", identity), b"").await.ok()
    };
    let changes = provision(&format!(" --reader {reader}"), "reader").await;
    assert!(changes.contains("reader role for") && !changes.contains("node role for"), "{changes}");
    assert!(!provision("", "reader").await.contains("node role for"));
    assert!(provision("", "node").await.contains("node role for identity node"));
}

#[tokio::test]
async fn an_identity_in_the_same_group_names_the_subscription() {
    let desk = Desk::new();
    let line =
        format!("bootseal provision -g example-rg --vault boot --identity {}", resource_id("node"));
    run(desk.command(&line).env_remove("AZURE_SUBSCRIPTION_ID"), b"").await.ok();
    assert!(desk.azure.snapshot().requests.iter().all(|request| request.path != "/subscriptions"));
}

#[tokio::test]
async fn apply_judges_the_form_of_the_stub_inside_a_file() {
    let (desk, apply) = (Desk::new(), "bootseal apply payload --stub stub");
    for (form, other) in [("", " --base64"), (" --base64", "")] {
        desk.write("stub", desk.ok(&format!("bootseal seal payload --json{form}")).await);
        assert!(desk.ok(&format!("{apply}{form}")).await.starts_with("unchanged: "));
        desk.run(&format!("{apply}{other}")).await.fails(65, "--base64");
    }
}
