//! Many machines: shared stubs, updates, and the vault's limits. The clock is paused.

use std::cell::RefCell;
use std::time::Duration;

use bootseal::emulator::{Action, Fault, RESOURCE_GROUP, SUBSCRIPTION, resource_id};
use bootseal::envelope::Mode;
use bootseal::publish::{Error, Provision, Provisioner, Publisher, SweepOptions};
use bootseal::{Exit, Explain};
use futures::future::join_all;
use tokio::time::{Instant, sleep};

use crate::support::{Cloud, noise, options, raw, refusal};

const HOUR: Duration = Duration::from_secs(3601);

async fn sweep(cloud: &Cloud) -> usize {
    cloud.publisher.sweep(&SweepOptions::default(), |_| {}).await.unwrap().garbage
}

#[tokio::test(start_paused = true)]
async fn the_life_of_a_scale_set() {
    let mut cloud = Cloud::with(|config| config.latency_ms = 20);
    let (network, login) = (cloud.azure.network(0), cloud.azure.credential("operator"));
    let mut wanted = Provision::new(SUBSCRIPTION.parse().unwrap(), RESOURCE_GROUP, "pool-vault");
    wanted.readers.push(resource_id("stranger"));
    let made = Provisioner::new(&network, login.clone()).unwrap().provision(&wanted).await.unwrap();
    cloud.publisher = Publisher::new(&network, &made.vault, login).unwrap();

    let versions: Vec<_> = (0..=10).map(|version| noise(version, 30_000)).collect();
    let mut options = options(Mode::Shared);
    options.identities = wanted.readers;
    let stub = cloud.publisher.seal(&raw(versions[0].clone()), &options).await.unwrap().stub;
    let ticket = bootseal::Ticket::find(stub.expose().as_bytes()).unwrap();

    let booted = join_all((0..100).map(|machine| cloud.fetch(machine, &ticket))).await;
    assert!(booted.into_iter().all(|payload| payload.unwrap() == versions[0]));

    let updates = async {
        for version in &versions[1..] {
            assert_eq!(
                cloud.publisher.update(&ticket, &raw(version.clone())).await.unwrap().written,
                3
            );
        }
    };
    let more = join_all((0..100).map(async |n| {
        sleep(Duration::from_millis(n as u64 * 11)).await;
        let payload = cloud.fetch(100 + n, &ticket).await.unwrap();
        versions.iter().position(|version| *version == payload).expect("one whole payload")
    }));
    let ((), mut seen) = tokio::join!(updates, more);
    seen.dedup();
    assert!(seen.len() >= 10 && seen.is_sorted(), "{seen:?}");

    assert_eq!(sweep(&cloud).await, 0);
    sleep(HOUR).await;
    assert_eq!((sweep(&cloud).await, cloud.secrets().len()), (20, 3));
    assert!(cloud.fetch(0, &ticket).await.unwrap() == versions[10]);

    cloud.publisher.revoke(&ticket.claim.name).await.unwrap();
    assert!(cloud.azure.snapshot().is_empty());
    assert_eq!(cloud.fetch(0, &ticket).await.unwrap_err().exit(), Exit::Gone);
}

#[tokio::test(start_paused = true)]
async fn a_thousand_machines_seal_and_fetch_under_the_vaults_limits() {
    let cloud = Cloud::with(|config| config.latency_ms = 20);
    let began = Instant::now();
    let machines = (0..1000).map(async |machine| {
        let payload = noise(machine as u64, 2000);
        let ticket = cloud.seal(payload.clone(), Mode::OneMachine).await;
        cloud.fetch(machine, &ticket).await.unwrap() == payload
    });
    assert!(join_all(machines).await.into_iter().all(|same| same));
    assert!(cloud.azure.snapshot().requests.iter().all(|request| request.status == Some(200)));
    assert_eq!((cloud.count("PUT"), began.elapsed().as_secs()), (1000, 30));
}

#[tokio::test(start_paused = true)]
async fn any_interleaving_gives_each_reader_one_whole_payload_or_says_that_it_is_gone() {
    let (mut restarts, mut refusals) = (0, 0);
    for seed in 0..150 {
        let random = RefCell::new(fastrand::Rng::with_seed(seed));
        let some_time = |limit| Duration::from_millis(random.borrow_mut().u64(..limit));
        let cloud = Cloud::with(|config| config.transition_ms = random.borrow_mut().u64(..300));
        let versions: Vec<_> =
            (0..4).map(|version| noise(version, 31_000 - version as usize * 7000)).collect();
        let ticket = cloud.seal(versions[0].clone(), Mode::Shared).await;
        let first_chunks = cloud.secrets().split_off(1);
        sleep(HOUR).await;
        cloud.azure.configure(|config| {
            let delay = || Action::DelayMs(some_time(3000).as_millis() as u64);
            let one = |skip| Fault { skip, times: Some(1), action: delay(), ..Fault::default() };
            config.faults = (0..40).map(|n| one(n % 3)).collect();
        });

        let revokes = seed % 2 == 0;
        let writers = join_all(versions[1..].iter().map(async |version| {
            sleep(some_time(4000)).await;
            let outcome = cloud.publisher.update(&ticket, &raw(version.clone())).await;
            assert!(
                outcome.as_ref().err().is_none_or(|e| revokes && e.exit() == Exit::Gone),
                "{seed}: {outcome:?}"
            );
            // A sweep of release 0.1.0 takes an old chunk the moment that it is replaced.
            first_chunks.iter().for_each(|name| _ = cloud.azure.tamper(name, None));
        }));
        let sweepers = join_all((0..4).map(async |_| {
            sleep(some_time(8000)).await;
            sweep(&cloud).await
        }));
        let readers = join_all((0..10).map(async |machine| {
            sleep(some_time(8000)).await;
            match cloud.fetch(machine, &ticket).await {
                Ok(payload) => assert!(versions.contains(&payload), "{seed}"),
                Err(error) => assert!(revokes && error.exit() == Exit::Gone, "{seed}: {error}"),
            }
        }));
        let revoker = async {
            sleep(some_time(8000)).await;
            if revokes {
                cloud.publisher.revoke(&ticket.claim.name).await.unwrap();
            }
        };
        tokio::join!(writers, sweepers, readers, revoker);

        let requests = cloud.azure.snapshot().requests;
        restarts += requests
            .iter()
            .filter(|r| !revokes && r.method == "GET" && r.status == Some(404))
            .count();
        refusals += requests.iter().filter(|r| r.method == "PUT" && r.status == Some(409)).count();
        cloud.heal();
        for _ in 0..2 {
            sleep(HOUR).await;
            sweep(&cloud).await;
        }
        if revokes {
            assert!(cloud.azure.snapshot().is_empty(), "{seed}: a revoked name came back");
        } else {
            assert!(versions[1..].contains(&cloud.fetch(0, &ticket).await.unwrap()), "{seed}");
        }
    }
    assert!(restarts > 0 && refusals > 0, "the seeds must reach the races: {restarts}, {refusals}");
}

#[tokio::test(start_paused = true)]
async fn an_update_that_a_whole_revoke_overtakes_does_not_revive_the_name() {
    let cloud = Cloud::with(|config| config.transition_ms = 0);
    let ticket = cloud.seal("old", Mode::Shared).await;
    let slow_head = Action::DelayMs(3000);
    cloud.script(Fault {
        method: Some("PUT".into()),
        skip: 1,
        action: slow_head,
        ..Fault::default()
    });
    let (new, revoke) = (raw("new"), async {
        sleep(Duration::from_secs(1)).await;
        cloud.publisher.revoke(&ticket.claim.name).await.unwrap()
    });
    assert_eq!(tokio::join!(cloud.publisher.update(&ticket, &new), revoke).0, Err(Error::Revoked));
    assert!(cloud.azure.snapshot().is_empty());
}

#[tokio::test(start_paused = true)]
async fn an_update_writes_nothing_unless_it_must_and_may() {
    let cloud = Cloud::new();
    let (pinned, shared) =
        (cloud.seal("a", Mode::OneMachine).await, cloud.seal("a", Mode::Shared).await);
    let (writes, mut forged) = (cloud.count("PUT"), shared.clone());
    forged.claim.key = pinned.claim.key.clone();

    assert_eq!(cloud.publisher.update(&shared, &raw("a")).await.unwrap().written, 0);
    assert_eq!(cloud.publisher.update(&pinned, &raw("b")).await, Err(Error::NotShared));
    assert_eq!(cloud.publisher.update(&forged, &raw("b")).await.unwrap_err().exit(), Exit::BadData);
    cloud.publisher.revoke(&shared.claim.name).await.unwrap();
    assert_eq!(cloud.publisher.update(&shared, &raw("b")).await.unwrap_err().exit(), Exit::Gone);
    assert_eq!(cloud.count("PUT"), writes);
}

#[tokio::test(start_paused = true)]
async fn an_update_mends_a_shared_seal_that_lost_a_chunk() {
    let cloud = Cloud::new();
    let ticket = cloud.seal("a", Mode::Shared).await;
    cloud.azure.tamper(&cloud.secrets()[1], None);
    cloud.publisher.update(&ticket, &raw("a")).await.unwrap();
    assert_eq!(cloud.fetch(0, &ticket).await.unwrap(), b"a");
}

#[tokio::test(start_paused = true)]
async fn a_writer_abandons_a_generation_after_twenty_minutes() {
    let cloud = Cloud::new();
    let ticket = cloud.seal("old", Mode::Shared).await;
    cloud.script(Fault {
        method: Some("PUT".into()),
        skip: 1,
        action: Action::Stall,
        ..Fault::default()
    });
    let (began, patient) = (Instant::now(), cloud.publisher.clone().with_deadline(2 * HOUR));
    assert_eq!(patient.update(&ticket, &raw("new")).await, Err(Error::Abandoned));
    assert_eq!(began.elapsed().as_secs(), 20 * 60);
    assert_eq!(cloud.fetch(0, &ticket).await.unwrap(), b"old");
}

#[test]
fn every_operation_can_run_on_another_thread() {
    fn is_send(_: impl Future + Send) {}
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
    runtime.unwrap().block_on(async {
        let cloud = Cloud::new();
        let (publisher, ticket) = (cloud.publisher.clone(), cloud.seal("a", Mode::Shared).await);
        is_send(publisher.sweep(&SweepOptions::default(), |_| {}));
        is_send(cloud.machine(0, &ticket).fetch(HOUR));
        let provisioner =
            Provisioner::new(&cloud.azure.network(0), cloud.azure.credential("operator"));
        is_send(provisioner.unwrap().provision(&Provision::new(Default::default(), "g", "vault")));
        let spawned = tokio::spawn(async move {
            publisher.seal(&raw("b"), &options(Mode::Shared)).await?;
            publisher.update(&ticket, &raw("b")).await?;
            publisher.revoke_ticket(&ticket).await
        });
        assert_eq!(spawned.await.unwrap().unwrap().deleted, 3);
    });
}

#[tokio::test(start_paused = true)]
async fn an_update_never_writes_a_head_once_it_can_see_a_revoke_and_one_404_is_not_a_revoke() {
    let cloud = Cloud::with(|config| config.transition_ms = 0);
    let ticket = cloud.seal("old", Mode::Shared).await;
    let (version, action) = (format!("{}/", ticket.claim.name), refusal(404, "SecretNotFound", ""));
    cloud.script(Fault {
        path: Some(version),
        skip: 2,
        times: Some(1),
        action,
        ..Fault::default()
    });
    cloud.publisher.update(&ticket, &raw("new")).await.unwrap();
    cloud.azure.configure(|config| assert_eq!(config.faults[0].times, Some(0)));

    let (writes, slow_chunk) = (cloud.count("PUT"), Action::DelayMs(3000));
    cloud.script(Fault { method: Some("PUT".into()), action: slow_chunk, ..Fault::default() });
    let (newer, revoke) = (raw("newer"), async {
        sleep(Duration::from_secs(1)).await;
        cloud.publisher.revoke(&ticket.claim.name).await.unwrap()
    });
    assert_eq!(
        tokio::join!(cloud.publisher.update(&ticket, &newer), revoke).0,
        Err(Error::Revoked)
    );
    assert_eq!((cloud.count("PUT"), cloud.azure.snapshot().is_empty()), (writes + 1, true));
}
