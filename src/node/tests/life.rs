//! Named lives of one machine.

use std::time::Duration;

use tokio::time::Instant;

use super::cloud_init::{CANARY, INSTANCE, SCRIPT, Script};
use super::machine::{Machine, seal};
use crate::emulator::{Action, Fault, Right, Service};
use crate::envelope::Mode;
use crate::node::doctor::Link;
use crate::node::store::Secrets;
use crate::node::{Cause, Error, Phase, disk};

const PURGED: &str = "state=retired secrets=purged cause=-";

async fn booted(script: Script) -> Machine {
    let mut machine = Machine::new(script).await;
    machine.pass(60.0).await;
    machine
}

fn assert_clean(machine: &Machine) {
    assert_eq!(machine.reports().last().unwrap(), PURGED, "{}", machine.status());
    assert!(machine.vault_is_empty());
    assert_eq!((machine.canaries(), machine.wrongs()), (vec![], vec![]));
}

fn assert_kept(machine: &Machine, cause: Cause) {
    let status = machine.status();
    assert_eq!((status.state, status.cause), (Phase::Incomplete, Some(cause)), "{status}");
    let report = format!("state=incomplete secrets=kept cause={cause}");
    assert!(machine.reports().last().unwrap().starts_with(&report));
    assert_eq!(machine.model.azure.snapshot().secrets.len(), 1);
    assert_eq!((machine.canaries(), machine.wrongs()), (vec![], vec![]));
}

async fn broken_link(machine: &Machine) -> (Link, u8, String) {
    let diagnosis = machine.agent.doctor(None).await;
    (diagnosis.checks.last().unwrap().link, diagnosis.exit, diagnosis.to_string())
}

#[tokio::test(start_paused = true)]
async fn each_change_of_state_prints_one_line_and_a_reboot_asks_nothing_of_azure() {
    let mut machine = booted(Script::default()).await;
    let states = ["pending", "applying", "applied", "retired"];
    let lines = states.map(|state| format!("state={state} secrets=pending cause=-"));
    assert_eq!(machine.reports(), [&lines[..], &[PURGED.into()]].concat());
    let claim = &machine.sealed.ticket.claim;
    let start =
        format!("bootseal: v1 seal={} generation={} ", claim.name, claim.pin.unwrap().generation);
    assert!(machine.model.world().console.iter().all(|line| line.starts_with(&start)));
    assert_clean(&machine);
    assert_eq!(broken_link(&machine).await.1, 0);

    let requests = machine.model.azure.snapshot().requests.len();
    machine.reboot().await;
    machine.pass(60.0).await;
    assert_eq!(machine.model.azure.snapshot().requests.len(), requests);
}

#[tokio::test(start_paused = true)]
async fn a_shared_seal_reports_the_generation_that_it_fetched_and_is_kept() {
    let mut machine = Machine::sealed(Script::default(), Mode::Shared).await;
    machine.pass(60.0).await;
    let generation = machine.status().generation.unwrap().to_string();
    assert!(machine.model.azure.snapshot().secrets.keys().any(|name| name.contains(&generation)));
    assert_eq!(machine.reports().last().unwrap(), "state=retired secrets=kept cause=-");
}

#[tokio::test(start_paused = true)]
async fn an_update_between_two_boots_of_one_payload_is_reported() {
    let script = Script { reboots_in: Some("packages"), ..Script::default() };
    let mut machine = Machine::sealed(script, Mode::Shared).await;
    machine.start();
    while machine.status().generation.is_none() {
        machine.pass(0.01).await;
    }
    // The model boots only the canary, which comes back as a new generation.
    for text in ["another", super::cloud_init::CANARY] {
        let payload = crate::Payload::raw(text).unwrap();
        machine.publisher.update(&machine.sealed.ticket, &payload).await.unwrap();
    }
    machine.pass(120.0).await;
    let status = machine.status();
    assert_eq!((status.state, status.cause), (Phase::Incomplete, Some(Cause::PartSkipped)));
}

#[tokio::test(start_paused = true)]
async fn a_failed_script_is_named_with_its_log_even_after_a_reboot() {
    let mut machine = booted(Script { fails: true, shuts_down: true, ..Script::default() }).await;
    machine.reboot().await;
    machine.pass(60.0).await;
    assert_kept(&machine, Cause::ScriptFailed);
    let (link, exit, said) = broken_link(&machine).await;
    assert_eq!((link, exit), (Link::Payload, 65));
    assert!(said.contains("the script runcmd failed") && said.contains("journalctl"), "{said}");
}

#[tokio::test(start_paused = true)]
async fn a_script_that_never_ends_fails_doctor_at_once_and_reaches_the_console_later() {
    let mut machine = Machine::new(Script { never_ends: true, ..Script::default() }).await;
    machine.pass(30.0).await;
    let (link, exit, said) = broken_link(&machine).await;
    assert_eq!((link, exit, machine.status().cause), (Link::Payload, 75, None));
    assert!(said.contains("runcmd or a script of the payload has been running for 2"), "{said}");
    machine.pass(600.0).await;
    assert_eq!(machine.reports()[2..], ["state=applying secrets=pending cause=stalled"]);
}

#[tokio::test(start_paused = true)]
async fn a_power_cut_in_the_script_keeps_the_secrets() {
    let mut machine = Machine::new(Script { never_ends: true, ..Script::default() }).await;
    machine.pass(30.0).await;
    machine.cut_power().await;
    machine.pass(60.0).await;
    assert_kept(&machine, Cause::UncleanEnd);
}

#[tokio::test(start_paused = true)]
async fn a_hand_off_that_raises_runs_nothing_twice_and_gets_its_residue_on_the_next_boot() {
    let mut machine = booted(Script { breaks_the_hand_off: true, ..Script::default() }).await;
    for _ in 0..3 {
        assert_kept(&machine, Cause::HandOff);
        machine.reboot().await;
        machine.pass(60.0).await;
    }
    let reads = machine.model.azure.snapshot().requests;
    assert_eq!(
        reads.iter().filter(|r| r.service == Service::Vault && r.method == "GET").count(),
        2
    );
}

#[tokio::test(start_paused = true)]
async fn a_poweroff_waits_for_the_purge_but_no_longer_than_30_seconds() {
    for (outage, last) in
        [(None, PURGED), (Some(Service::Vault), "state=retired secrets=pending cause=vault")]
    {
        let mut machine = Machine::new(Script { shuts_down: true, ..Script::default() }).await;
        let began = Instant::now();
        machine.pass(5.0).await;
        machine.outage(outage);
        machine.run_until(began + Duration::from_secs(600)).await;
        // The model's cloud-init takes ten seconds.
        assert!(!machine.is_on() && began.elapsed() < Duration::from_secs(41));
        assert_eq!(machine.reports().last().unwrap(), last);
        assert_eq!(machine.vault_is_empty(), outage.is_none());
    }
}

#[tokio::test(start_paused = true)]
async fn a_deletion_that_meets_an_outage_is_retried_in_this_boot_and_on_later_ones() {
    for (service, reboots) in
        [(Service::Metadata, false), (Service::Metadata, true), (Service::Vault, false)]
    {
        let mut machine = Machine::new(Script::default()).await;
        machine.pass(5.0).await;
        machine.outage(Some(service));
        machine.pass(600.0).await;
        assert_eq!(machine.status().secrets, Some(Secrets::Pending));
        assert_eq!(broken_link(&machine).await.0, Link::Secrets);
        if reboots {
            machine.reboot().await;
        }
        machine.outage(None);
        machine.pass(600.0).await;
        assert_clean(&machine);
    }
}

#[tokio::test(start_paused = true)]
async fn a_right_that_comes_later_is_used_on_the_next_boot() {
    for rights in [vec![Right::Get], vec![Right::Get, Right::Delete]] {
        let mut machine = Machine::new(Script::default()).await;
        machine.model.azure.configure(|config| config.principal("node").rights = rights);
        machine.pass(600.0).await;
        assert!(!machine.vault_is_empty() && machine.reports().last().unwrap() != PURGED);
        let all = vec![Right::Get, Right::Delete, Right::Purge];
        machine.model.azure.configure(|config| config.principal("node").rights = all);
        machine.reboot().await;
        machine.pass(60.0).await;
        assert_clean(&machine);
    }
}

#[tokio::test(start_paused = true)]
async fn a_purge_that_the_vault_never_confirmed_is_not_called_one() {
    let mut machine = Machine::new(Script::default()).await;
    let body = serde_json::json!({"error": {"code": "SecretNotFound"}});
    let action = Action::Answer { status: 404, body, retry_after: None };
    let fault = Fault { path: Some("/deletedsecrets/".into()), action, ..Fault::default() };
    machine.model.azure.configure(|config| config.faults = vec![fault]);
    machine.pass(60.0).await;
    assert_eq!(machine.reports().last().unwrap(), "state=retired secrets=deleted cause=-");
    machine.outage(None);
    machine.reboot().await;
    machine.pass(60.0).await;
    assert_clean(&machine);
}

#[tokio::test(start_paused = true)]
async fn a_payload_that_removes_cloud_inits_folders_still_ends_clean() {
    for reboots_in in [None, Some("scripts_user")] {
        let script = Script {
            removes_the_folders: true,
            disables_cloud_init: true,
            reboots_in,
            ..Script::default()
        };
        assert_clean(&booted(script).await);
    }
}

#[tokio::test(start_paused = true)]
async fn only_a_script_that_something_starts_later_is_written_to_the_disk() {
    for (file, line, is_kept) in [
        ("/etc/systemd/system/resume.service", format!("ExecStart=-{SCRIPT} resume"), true),
        ("/var/spool/cron/crontabs/root", format!("@reboot sh '{SCRIPT}'"), true),
        ("/etc/rc.local", "/run/bootseal-scripts/runcmd &".into(), true),
        ("/etc/rc.local", format!("# {SCRIPT}"), false),
        ("/etc/cron.d/other", format!("@reboot root {SCRIPT}-2"), false),
        ("/etc/motd", SCRIPT.into(), false),
    ] {
        let machine =
            booted(Script { writes: Some((file, line.clone())), ..Script::default() }).await;
        let kept = if is_kept { vec![SCRIPT] } else { vec![] };
        assert_eq!(machine.canaries(), kept, "{line}");
        assert_eq!(machine.status().scripts_on_disk, kept);
        assert!(machine.vault_is_empty());
    }
}

#[tokio::test(start_paused = true)]
async fn a_script_stays_in_memory_until_the_job_that_names_it_ends() {
    let job = Some(("/proc/77/cmdline", format!("/bin/sh\0{SCRIPT}\0")));
    let mut machine = booted(Script { writes: job, ..Script::default() }).await;
    assert_eq!(disk::text(&machine.model.root.at(SCRIPT)).unwrap(), CANARY);
    assert_eq!(machine.canaries(), ["/run/bootseal-scripts/runcmd"]);
    assert!(machine.vault_is_empty());
    disk::remove(&machine.model.root.at("/proc/77")).unwrap();
    machine.pass(20.0).await;
    assert_clean(&machine);
}

#[tokio::test(start_paused = true)]
async fn the_late_path_retires_a_machine_that_has_run_its_scripts_when_the_secret_is_gone() {
    let mut machine =
        Machine::new(Script { reboots_in: Some("scripts_user"), ..Script::default() }).await;
    machine.pass(5.0).await;
    machine.publisher.revoke_ticket(&machine.sealed.ticket).await.unwrap();
    machine.outage(Some(Service::Vault));
    machine.pass(25.0).await;
    assert_eq!(machine.status().state, Phase::Failed);
    machine.outage(None);
    machine.pass(120.0).await;
    assert_clean(&machine);
    assert!(machine.status().timeline.iter().any(|event| event.what == "restarted cloud-init"));
}

#[tokio::test(start_paused = true)]
async fn a_captured_image_starts_clean_and_a_restored_disk_runs_nothing_again() {
    for is_captured in [true, false] {
        let mut machine = booted(Script::default()).await;
        machine.shut_down().await;
        disk::remove(&machine.model.root.at(INSTANCE)).unwrap();
        machine.instance = "i-2".into();
        if is_captured {
            machine.sealed = seal(&machine.publisher, Mode::OneMachine).await;
        }
        machine.pass(120.0).await;
        assert_eq!(machine.model.world().truth.runs["scripts_user"], 1 + usize::from(is_captured));
        assert_eq!(machine.reports().last().unwrap(), PURGED);
    }
}

#[tokio::test(start_paused = true)]
async fn another_stub_on_a_retired_instance_is_neither_applied_nor_deleted() {
    let mut machine = booted(Script::default()).await;
    machine.sealed = seal(&machine.publisher, Mode::OneMachine).await;
    let given = machine.agent.run(Some(machine.sealed.ticket.clone())).await;
    assert!(matches!(given, Err(Error::AlreadyApplied)));
    machine.reboot().await;
    machine.pass(60.0).await;
    assert_eq!((machine.status().cause, machine.wrongs()), (Some(Cause::Ticket), vec![]));
    assert_eq!(machine.model.azure.snapshot().secrets.len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_ticket_that_is_given_by_hand_takes_the_place_of_a_dead_stub() {
    let mut machine = Machine::new(Script::default()).await;
    machine.publisher.revoke_ticket(&machine.sealed.ticket).await.unwrap();
    machine.pass(120.0).await;
    assert_eq!(machine.reports().last().unwrap(), "state=failed secrets=pending cause=gone");
    let (agent, new) = (machine.agent.clone(), seal(&machine.publisher, Mode::OneMachine).await);
    let (outcome, ()) = tokio::join!(agent.run(Some(new.ticket.clone())), machine.pass(60.0));
    outcome.unwrap();
    machine.reboot().await;
    machine.pass(60.0).await;
    assert_clean(&machine);
    assert_eq!(
        (machine.status().name, machine.status().cause),
        (Some(new.ticket.claim.name), None)
    );
}
