//! `list`, `revoke` and `sweep`. The clock is paused.

use std::time::Duration;

use bootseal::azure::Kind;
use bootseal::emulator::{Action, Fault, Right};
use bootseal::envelope::Mode;
use bootseal::publish::{Error, Listed, Reason, SweepOptions};
use futures::TryStreamExt;
use serde_json::json;
use tokio::time::{sleep, timeout};

use crate::support::{Cloud, noise, options, raw, refusal};

const MINUTE: Duration = Duration::from_secs(60);

async fn sweep(cloud: &Cloud, change: impl FnOnce(&mut SweepOptions)) -> Vec<Reason> {
    let (mut options, mut reasons) = (SweepOptions::default(), Vec::new());
    change(&mut options);
    cloud.publisher.sweep(&options, |garbage| reasons.push(garbage.reason)).await.unwrap();
    reasons
}

async fn list(cloud: &Cloud) -> Result<Vec<Listed>, Error> {
    cloud.publisher.list().try_collect().await
}

#[tokio::test(start_paused = true)]
async fn nothing_expires_unless_asked() {
    let cloud = Cloud::new();
    cloud.seal(noise(1, 30_000), Mode::OneMachine).await;
    cloud.seal("pool", Mode::Shared).await;
    cloud.azure.configure(|config| config.clock_ahead_s = 10 * 365 * 86_400);
    assert_eq!((sweep(&cloud, |_| {}).await, cloud.count("DELETE")), (vec![], 0));
}

#[tokio::test(start_paused = true)]
async fn a_time_to_live_and_an_age_take_whole_seals_and_a_dry_run_takes_nothing() {
    let cloud = Cloud::new();
    let mut brief = options(Mode::OneMachine);
    brief.ttl = Some(10 * MINUTE);
    cloud.publisher.seal(&raw(noise(1, 50_000)), &brief).await.unwrap();
    cloud.seal(noise(2, 30_000), Mode::OneMachine).await;
    cloud.seal("pool", Mode::Shared).await;
    assert_eq!(sweep(&cloud, |_| {}).await, []);

    sleep(11 * MINUTE).await;
    let young = cloud.seal("young", Mode::OneMachine).await;
    assert_eq!(sweep(&cloud, |o| o.dry_run = true).await, [Reason::Expired; 3]);
    assert_eq!(cloud.count("DELETE"), 0);
    assert_eq!(sweep(&cloud, |_| {}).await, [Reason::Expired; 3]);
    assert_eq!(sweep(&cloud, |o| o.older_than = Some(5 * MINUTE)).await, [Reason::Old; 2]);
    let shared_too = |o: &mut SweepOptions| (o.older_than, o.shared_too) = (Some(5 * MINUTE), true);
    assert_eq!(sweep(&cloud, shared_too).await, [Reason::Old; 2]);
    assert_eq!(
        (cloud.secrets(), cloud.azure.snapshot().deleted),
        (vec![young.claim.name.to_string()], vec![])
    );
}

#[tokio::test(start_paused = true)]
async fn a_sweep_finds_what_a_seal_left_that_was_killed_at_any_write() {
    for (mode, writes) in [(Mode::OneMachine, 3), (Mode::Shared, 4)] {
        for skip in 0..writes {
            let cloud = Cloud::new();
            cloud.script(Fault {
                skip,
                after_effect: true,
                action: Action::Stall,
                ..Fault::default()
            });
            let (payload, options) = (raw(noise(1, 50_000)), options(mode));
            assert!(
                timeout(Duration::from_secs(1), cloud.publisher.seal(&payload, &options))
                    .await
                    .is_err()
            );
            cloud.heal();
            assert_eq!(list(&cloud).await.unwrap().len(), usize::from(skip == writes - 1));

            sleep(59 * MINUTE).await;
            assert_eq!(sweep(&cloud, |_| {}).await, [], "a writer could still be at work");
            sleep(2 * MINUTE).await;
            assert!(
                !sweep(&cloud, |o| (o.older_than, o.shared_too) = (Some(60 * MINUTE), true))
                    .await
                    .is_empty()
            );
            assert!(cloud.azure.snapshot().is_empty());
        }
    }
}

#[tokio::test(start_paused = true)]
async fn only_the_vaults_own_404_makes_a_chunk_an_orphan() {
    for action in
        [refusal(403, "Forbidden", "SecretDisabled"), refusal(404, "", ""), Action::HangUp]
    {
        let cloud = Cloud::new();
        let ticket = cloud.seal("pool", Mode::Shared).await;
        sleep(120 * MINUTE).await;
        cloud.script(Fault {
            path: Some(ticket.claim.name.to_string()),
            action,
            ..Fault::default()
        });
        let outcome = cloud.publisher.sweep(&SweepOptions::default(), |_| {}).await;
        assert_eq!((outcome.map_or(0, |swept| swept.garbage), cloud.count("DELETE")), (0, 0));
    }
}

#[tokio::test(start_paused = true)]
async fn secrets_that_are_not_ours_are_neither_listed_nor_touched() {
    let cloud = Cloud::new();
    let head = format!("bootseal-{}", "0".repeat(32));
    let entry = |name: &str, kind: &str, format: &str, owner: &str| {
        let tags = json!({
            "bootseal-format": format, "bootseal-owner": owner, "bootseal-mode": "one-machine",
            "bootseal-head": head, "bootseal-expires": "1",
        });
        let id = format!("{}/secrets/{name}", cloud.azure.vault());
        json!({"id": id, "contentType": kind, "tags": tags, "attributes": {"updated": 1}, "deletedDate": 1})
    };
    let ours = "application/vnd.bootseal.head";
    let page = |entries| {
        let action =
            Action::Answer { status: 200, body: json!({"value": entries}), retry_after: None };
        cloud.script(Fault {
            method: Some("GET".into()),
            times: Some(2),
            action,
            ..Fault::default()
        });
    };
    let foreign = vec![
        json!({"id": format!("{}/secrets/{head}", cloud.azure.vault()), "attributes": {"updated": 1}}),
        entry(&head, ours, "1", "another-team"),
        entry(&head, ours, "2", "default"),
        entry(&head, "text/plain", "1", "default"),
        entry("database-password", ours, "1", "default"),
        entry("database-password", "application/vnd.bootseal.chunk", "1", "default"),
    ];
    page(foreign.clone());
    assert_eq!(list(&cloud).await.unwrap(), []);
    page(foreign);
    assert_eq!(sweep(&cloud, |o| o.older_than = Some(Duration::ZERO)).await, []);
    assert_eq!(cloud.count("DELETE"), 0);

    page(vec![entry(&head, ours, "1", "default")]);
    assert_eq!(list(&cloud).await.unwrap().len(), 1, "the same entry is ours with the right marks");
}

#[tokio::test(start_paused = true)]
async fn a_listing_goes_on_through_empty_pages_and_a_sweep_purges_what_was_only_deleted() {
    let cloud = Cloud::new();
    let mut names = Vec::new();
    for _ in 0..80 {
        names.push(cloud.seal("data", Mode::OneMachine).await.claim.name);
    }
    names.sort();
    cloud.azure.configure(|config| config.purge_protection = true);
    for name in &names[..60] {
        assert!(cloud.publisher.revoke(name).await.unwrap().not_purged.is_some());
    }
    let listed: Vec<_> = list(&cloud).await.unwrap().into_iter().map(|seal| seal.name).collect();
    assert_eq!(listed, names[60..]);

    sleep(61 * MINUTE).await;
    assert_eq!(sweep(&cloud, |_| {}).await, []);
    cloud.azure.configure(|config| config.purge_protection = false);
    assert_eq!(sweep(&cloud, |_| {}).await, [Reason::Unpurged; 60]);
    assert_eq!((cloud.secrets().len(), cloud.azure.snapshot().deleted.len()), (20, 0));
}

#[tokio::test(start_paused = true)]
async fn a_next_link_to_another_host_gets_no_token() {
    for link in [
        "https://emulator.vault.localhost:444/secrets",
        "https://other.vault.localhost/secrets",
        "https://[",
    ] {
        let cloud = Cloud::new();
        let action = Action::Answer {
            status: 200,
            body: json!({"value": [], "nextLink": link}),
            retry_after: None,
        };
        cloud.script(Fault { action, ..Fault::default() });
        let Err(Error::Azure(error)) = list(&cloud).await else { panic!("{link} was followed") };
        assert!(matches!(error.kind(), Kind::Misdirected | Kind::Garbled));
        assert_eq!(cloud.count("GET"), 1);
    }
}

#[tokio::test(start_paused = true)]
async fn a_revoke_that_was_interrupted_at_any_request_is_finished_by_the_next() {
    for (mode, skip) in
        [Mode::OneMachine, Mode::Shared].into_iter().flat_map(|m| (0..6).map(move |s| (m, s)))
    {
        let cloud = Cloud::with(|config| config.transition_ms = 0);
        let name = cloud.seal(noise(1, 50_000), mode).await.claim.name;
        cloud.script(Fault {
            method: Some("DELETE".into()),
            skip,
            action: Action::Stall,
            ..Fault::default()
        });
        assert!(timeout(Duration::from_secs(1), cloud.publisher.revoke(&name)).await.is_err());
        cloud.heal();
        cloud.publisher.revoke(&name).await.unwrap();
        assert!(cloud.azure.snapshot().is_empty(), "{mode} at {skip}");
    }
}

#[tokio::test(start_paused = true)]
async fn without_the_right_to_purge_or_to_list_the_rest_is_still_done() {
    let cloud = Cloud::new();
    let without =
        |right| cloud.azure.configure(|c| c.principal("operator").rights.retain(|r| *r != right));
    without(Right::Purge);
    for _ in 0..2 {
        cloud.seal("data", Mode::OneMachine).await;
        sleep(61 * MINUTE).await;
        assert_eq!(sweep(&cloud, |o| o.older_than = Some(MINUTE)).await, [Reason::Old]);
    }
    without(Right::List);
    let shared = cloud.seal("pool", Mode::Shared).await;
    assert!(cloud.publisher.revoke(&shared.claim.name).await.is_err());
    assert_eq!(cloud.secrets(), [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn an_old_generation_stays_for_an_hour_after_it_was_replaced() {
    let cloud = Cloud::new();
    let ticket = cloud.seal(noise(0, 30_000), Mode::Shared).await;
    sleep(600 * MINUTE).await;
    // Like a pool's, this head is never an hour old.
    let mut replaced = Vec::new();
    for round in 1..40 {
        let before = cloud.secrets();
        replaced.extend(
            before
                .into_iter()
                .skip(1)
                .filter(|name| !replaced.iter().any(|(old, _)| old == name))
                .map(|name| (name, round))
                .collect::<Vec<_>>(),
        );
        cloud.publisher.update(&ticket, &raw(noise(round, 30_000))).await.unwrap();
        sweep(&cloud, |_| {}).await;
        for (name, when) in &replaced {
            let (minutes, is_there) = ((round - when) * 7, cloud.secrets().contains(name));
            assert!(
                if is_there { minutes < 160 } else { minutes >= 60 },
                "{when}, after {minutes} min"
            );
        }
        sleep(7 * MINUTE).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_seal_for_one_machine_is_overdue_after_a_normal_boot_unless_it_is_kept() {
    let cloud = Cloud::new();
    let mut kept = options(Mode::OneMachine);
    kept.node.keep = true;
    cloud.publisher.seal(&raw("kept"), &kept).await.unwrap();
    cloud.seal("pool", Mode::Shared).await;
    let waiting = cloud.seal("one", Mode::OneMachine).await.claim;
    let overdue = async || {
        Vec::from_iter(list(&cloud).await.unwrap().into_iter().filter(|seal| seal.is_overdue))
    };
    sleep(29 * MINUTE).await;
    assert_eq!(overdue().await, []);
    sleep(2 * MINUTE).await;
    let [seal] = &overdue().await[..] else { panic!("not one") };
    assert_eq!(
        (&seal.name, seal.generation),
        (&waiting.name, Some(waiting.pin.unwrap().generation))
    );
}

#[tokio::test(start_paused = true)]
async fn a_seal_that_gets_a_new_life_during_a_sweep_stays() {
    let cloud = Cloud::new();
    let mut brief = options(Mode::Shared);
    brief.ttl = Some(MINUTE);
    let ticket = cloud.publisher.seal(&raw("pool"), &brief).await.unwrap().ticket;
    sleep(2 * MINUTE).await;
    // The sweep has listed the head as expired, and has to ask for it a second time.
    cloud.script(Fault {
        method: Some("GET".into()),
        path: Some(ticket.claim.name.to_string()),
        times: Some(1),
        action: Action::Answer { status: 429, body: Default::default(), retry_after: Some(20) },
        ..Fault::default()
    });
    let extend = async {
        sleep(MINUTE / 12).await;
        let mut longer = bootseal::publish::UpdateOptions::default();
        longer.ttl = Some(600 * MINUTE);
        cloud.publisher.update_with(&ticket, &raw("pool"), &longer).await.unwrap();
    };
    assert_eq!(tokio::join!(sweep(&cloud, |_| {}), extend).0, []);
    assert_eq!(cloud.fetch(0, &ticket).await.unwrap(), b"pool");
}
