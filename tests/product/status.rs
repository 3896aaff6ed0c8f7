//! Reading a fleet's state from its consoles.

use std::time::Duration;

use bootseal::emulator::{Action, Emulator, Fault, RESOURCE_GROUP, SUBSCRIPTION, Service};
use bootseal::publish::{Currency, Fleet, MachineStatus, Publisher, Selection, Summary, Verdict};
use serde_json::json;
use tokio::time::{Instant, sleep};

use crate::programs::{Desk, json as parse};
use crate::support::Cloud;

const SEAL: &str = "bootseal-00000000000000000000000000000001";
const BOOTED: &str = "state=retired secrets=purged cause=-";

fn line(rest: &str) -> String {
    format!("[ 4.2] eth0: up bootseal: v1 seal={SEAL} generation={} {rest}\r\n", "a".repeat(32))
}

fn vm(azure: &Emulator, name: &str, console: impl AsRef<str>) {
    azure.put_compute(&format!("virtualMachines/{name}"), json!({"console": console.as_ref()}));
}

fn group() -> Selection {
    Selection::group(SUBSCRIPTION.parse().unwrap(), RESOURCE_GROUP)
}

fn fleet(cloud: &Cloud, login: &str) -> Fleet {
    Fleet::new(&cloud.azure.network(0), cloud.azure.credential(login)).unwrap()
}

async fn look(cloud: &Cloud) -> Vec<MachineStatus> {
    fleet(cloud, "operator").status(&group()).await.unwrap()
}

#[tokio::test(start_paused = true)]
async fn each_console_gets_its_verdict() {
    let noise = "kernel: audit\n".repeat(100_000);
    let failed = line(r#"state=failed secrets=pending cause=rights detail="vault refused""#);
    for (console, verdict, state, cause) in [
        (line("state=pending secrets=pending cause=-") + &line(BOOTED), "booted", "retired", ""),
        (line(BOOTED) + &failed, "failed", "failed", "rights: vault refused"),
        (line("state=applying secrets=pending cause=stalled"), "waiting", "applying", "stalled"),
        (line("state=retired secrets=purged cause=user-data"), "failed", "retired", "user-data"),
        (line("state=dancing secrets=kept cause=a,b new=1"), "unknown", "dancing", "a,b"),
        // A line that is still being written, and one that another has cut into.
        (failed.clone() + line(BOOTED).trim_end(), "failed", "failed", "rights"),
        (failed.clone() + &line("state=reti[ 5.0] usb"), "failed", "failed", "rights"),
        (failed.clone() + &noise, "failed", "failed", "rights"),
        (format!("{failed}{noise}{}{noise}", line(BOOTED)), "booted", "retired", ""),
        (line(BOOTED) + &noise.repeat(13), "unknown", "no-report", "16 MiB"),
        (String::new(), "waiting", "no-report", "not got as far"),
        ("Cloud-init v. 25.1 finished at noon\n".into(), "unknown", "no-report", "no stub"),
    ] {
        let cloud = Cloud::new();
        vm(&cloud.azure, "a", console);
        let [found] = &look(&cloud).await[..] else { panic!("not one") };
        assert_eq!((found.verdict.to_string(), found.state.as_str()), (verdict.into(), state));
        assert!(found.cause().contains(cause), "{found:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_line_is_found_wherever_the_reads_cut_the_log() {
    let whole = line(BOOTED);
    for into_line in [1, 40, whole.len() - 1] {
        let cloud = Cloud::new();
        let after = "x".repeat((512 << 10) - whole.len() + into_line);
        let before = "y".repeat((2 << 20) - into_line - 1) + "\n";
        vm(&cloud.azure, "a", format!("{before}{whole}{after}"));
        assert_eq!(look(&cloud).await[0].verdict, Verdict::Booted);
    }
}

#[tokio::test(start_paused = true)]
async fn both_kinds_of_scale_set_are_read_page_by_page() {
    let cloud = Cloud::new();
    let flexible = format!(
        "/subscriptions/{SUBSCRIPTION}/resourceGroups/{RESOURCE_GROUP}/providers/Microsoft.Compute/virtualMachineScaleSets/flex"
    );
    for (name, mode) in [("even", "Uniform"), ("flex", "Flexible")] {
        let properties = json!({"properties": {"orchestrationMode": mode}});
        cloud.azure.put_compute(&format!("virtualMachineScaleSets/{name}"), properties);
    }
    for number in 0..70 {
        let mut body = json!({"console": line(BOOTED)});
        cloud.azure.put_compute(
            &format!("virtualMachineScaleSets/even/virtualMachines/{number}"),
            body.clone(),
        );
        body["properties"] = json!({"virtualMachineScaleSet": {"id": flexible}});
        cloud.azure.put_compute(&format!("virtualMachines/flex_{number}"), body);
    }
    vm(&cloud.azure, "alone", line(BOOTED));
    assert_eq!(Summary::of(&look(&cloud).await).booted, 141);
    for name in ["even", "flex"] {
        let mut one = group();
        one.scale_sets.push(name.into());
        let found = fleet(&cloud, "operator").status(&one).await.unwrap();
        let names = Vec::from_iter(found.iter().map(|machine| machine.name.clone()));
        assert_eq!(names, Vec::from_iter((0..70).map(|number| format!("{name}_{number}"))));
        assert!(found.iter().all(|machine| machine.scale_set.as_deref() == Some(name)));
    }
}

#[tokio::test(start_paused = true)]
async fn a_large_fleet_stays_under_the_limits_and_a_second_look_costs_no_write() {
    let cloud = Cloud::new();
    (0..1000).for_each(|number| vm(&cloud.azure, &number.to_string(), line(BOOTED)));
    let fleet = fleet(&cloud, "operator");
    for _ in 0..2 {
        assert_eq!(Summary::of(&fleet.status(&group()).await.unwrap()).booted, 1000);
    }
    assert!(cloud.azure.snapshot().requests.iter().all(|request| request.status < Some(300)));
    assert_eq!(cloud.count("POST"), 1000);
    // The signatures have run out by then.
    sleep(Duration::from_secs(3 * 3600)).await;
    assert_eq!(Summary::of(&fleet.status(&group()).await.unwrap()).booted, 1000);
}

#[tokio::test(start_paused = true)]
async fn what_hides_a_console_is_named_with_its_remedy() {
    let cloud = Cloud::new();
    vm(&cloud.azure, "a", line(BOOTED));
    cloud.azure.put_compute("virtualMachines/b", json!({}));
    cloud
        .azure
        .put_compute("virtualMachines/c", json!({"properties": {"diagnosticsProfile": null}}));
    let remedy = |machine: &MachineStatus| (machine.verdict, machine.remedy.clone().unwrap());
    for off in &look(&cloud).await[1..] {
        assert!(off.state == "no-diagnostics" && remedy(off).1.contains("boot-diagnostics enable"));
    }
    let (verdict, said) = remedy(&fleet(&cloud, "reader").status(&group()).await.unwrap()[0]);
    assert!(verdict == Verdict::Unknown && said.contains("retrieveBootDiagnosticsData"));
    cloud.always(
        Service::Storage,
        Action::Answer { status: 403, body: json!({}), retry_after: None },
    );
    assert!(remedy(&look(&cloud).await[0]).1.contains("firewall"));
    cloud.script(Fault { service: Some(Service::Storage), times: Some(2), ..Fault::default() });
    assert_eq!(look(&cloud).await[0].verdict, Verdict::Booted);
}

#[tokio::test(start_paused = true)]
async fn a_watch_waits_for_machines_and_ends_when_none_is_at_work() {
    let (cloud, began, minute) = (Cloud::new(), Instant::now(), Duration::from_secs(60));
    let fleet = fleet(&cloud, "operator");
    let boot = async {
        for console in [String::new(), line("state=applying secrets=pending cause=-"), line(BOOTED)]
        {
            sleep(minute - Duration::from_secs(1)).await;
            vm(&cloud.azure, "a", console);
        }
    };
    let selection = group();
    let (last, ()) = tokio::join!(fleet.watch(&selection, (minute, minute * 30), |_| {}), boot);
    assert_eq!((last.unwrap()[0].verdict, began.elapsed().as_secs()), (Verdict::Booted, 180));
    vm(&cloud.azure, "b", "");
    let last = fleet.watch(&selection, (minute, minute * 5), |_| {}).await.unwrap();
    assert_eq!((Summary::of(&last).waiting, began.elapsed().as_secs()), (1, 480));
}

#[tokio::test]
async fn the_exit_code_is_that_of_the_worst_machine() {
    let (desk, status) = (Desk::new(), "bootseal status -g example-rg");
    desk.run(status).await.fails(66, "no machine");
    desk.run(&format!("{status} --vm typo")).await.fails(78, "virtualMachines/typo");
    desk.run(&format!("{status} --vm ../x")).await.fails(2, "not a name");
    for (console, code) in [
        (line(BOOTED), 0),
        ("Cloud-init v. 25.1 finished at noon\n".into(), 69),
        (line("state=pending secrets=pending cause=-"), 75),
        (line("state=incomplete secrets=kept cause=script-failed"), 1),
    ] {
        vm(&desk.azure, &format!("vm{code}"), console);
        assert_eq!(desk.run(status).await.code, code);
    }
    assert_eq!(desk.ok(&format!("{status} --vm vm0 --watch")).await.lines().count(), 3);
    let summary = parse(desk.run(&format!("{status} --json")).await.out.lines().last().unwrap());
    assert_eq!(
        (&summary["summary"]["machines"], &summary["summary"]["failed"]),
        (&json!(4), &json!(1))
    );
    let others = desk.run(&format!("{status} --prefix other-")).await;
    assert!(others.out.contains("1 machine: 0 booted"), "{others:?}");
}

#[tokio::test]
async fn a_console_cannot_reach_the_terminal_and_its_url_is_never_shown() {
    let desk = Desk::new();
    vm(
        &desk.azure,
        "a",
        line(r#"state=failed secrets=kept cause=dns detail="\u001b[2J\nvm9 \u202eok""#),
    );
    vm(&desk.azure, "b", line("state=\x1b[2Jretired secrets=purged cause=-"));
    for options in ["", " --json"] {
        let ran = desk.run(&format!("bootseal status -g example-rg --verbose{options}")).await;
        assert!(
            ran.out.is_ascii() && !ran.out.contains('\x1b') && ran.out.lines().count() <= 4,
            "{ran:?}"
        );
        assert!(ran.code == 1 && !format!("{ran:?}").contains("sig="));
    }
    let expired = Fault { service: Some(Service::Storage), ..Fault::default() };
    desk.azure.configure(|config| config.faults = vec![expired]);
    let ran = desk.run("bootseal status -g example-rg --verbose --deadline 0s").await;
    assert!(ran.out.contains("unreadable") && !format!("{ran:?}").contains("sig="), "{ran:?}");
}

#[tokio::test]
async fn a_vault_that_is_down_costs_only_the_generations() {
    let desk = Desk::new();
    vm(&desk.azure, "a", line("state=retired secrets=kept cause=-"));
    assert!(desk.ok("bootseal status -g example-rg").await.contains("aaaaaaaa gone"));
    desk.azure.configure(|config| config.firewall = true);
    let ran = desk.run("bootseal status -g example-rg").await;
    assert!(
        ran.err.contains("cannot tell which generations")
            && ran.ok().contains("aaaaaaaa    retired")
    );
}

#[tokio::test(start_paused = true)]
async fn a_slow_login_does_not_use_up_the_short_wait_for_the_vault() {
    use bootseal::azure::TokenCredential;
    #[derive(Debug)]
    struct Slow(std::sync::Arc<dyn TokenCredential>);
    #[async_trait::async_trait]
    impl TokenCredential for Slow {
        async fn get_token(
            &self,
            scopes: &[&str],
            _: Option<azure_core::credentials::TokenRequestOptions<'_>>,
        ) -> azure_core::Result<azure_core::credentials::AccessToken> {
            sleep(Duration::from_secs(8)).await;
            self.0.get_token(scopes, None).await
        }
    }
    let cloud = Cloud::new();
    vm(&cloud.azure, "a", line("state=retired secrets=kept cause=-"));
    let login = std::sync::Arc::new(Slow(cloud.azure.credential("operator")));
    let vault = Publisher::new(&cloud.azure.network(0), &cloud.azure.vault(), login).unwrap();
    let machines = fleet(&cloud, "operator").with_vault(vault).status(&group()).await.unwrap();
    assert_eq!(machines[0].currency, Some(Currency::Gone));
}
