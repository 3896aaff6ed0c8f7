//! Every fault that can heal does, and every other fails at once. The clock is paused.

use std::time::Duration;

use bootseal::azure::{Kind, ReadError};
use bootseal::emulator::{
    Action, Config, Fault, Right, Service, client_id, principal_id, resource_id,
};
use bootseal::envelope::{self, Mode};
use bootseal::ticket::Identity;
use bootseal::{Exit, Explain};
use serde_json::json;
use tokio::time::{Instant, sleep};

use crate::support::{BOOT_DEADLINE, Cloud, noise, options, raw, refusal};

fn answer(status: u16, retry_after: Option<u32>) -> Action {
    Action::Answer { status, body: json!({}), retry_after }
}

fn healing(service: Service) -> Vec<Action> {
    let mut actions = vec![
        Action::HangUp,
        Action::Stall,
        Action::NotJson,
        Action::Endless,
        Action::DelayMs(60_000),
    ];
    actions.extend([408, 429, 500, 502, 503, 504].map(|status| answer(status, None)));
    actions.extend([answer(429, Some(7)), answer(404, None), answer(200, None)]);
    let late_identity =
        json!({"error": "invalid_request", "error_description": "Identity not found"});
    actions.extend(match service {
        Service::Metadata => {
            vec![
                answer(410, None),
                Action::Answer { status: 400, body: late_identity, retry_after: None },
            ]
        }
        _ => vec![refusal(401, "Unauthorized", "")],
    });
    actions
}

#[tokio::test(start_paused = true)]
async fn each_request_of_a_bootstrap_can_fail_in_each_way_that_heals() {
    let payload = noise(1, 40_000);
    let only_for_reads =
        ["ForbiddenByRbac", "ForbiddenByPolicy", "ForbiddenByFirewall", "ForbiddenByConnection"];
    let only_for_reads = only_for_reads.map(|inner| refusal(403, "Forbidden", inner));
    let reads =
        [healing(Service::Vault), only_for_reads.into(), vec![refusal(404, "SecretNotFound", "")]]
            .concat();
    let requests = [
        (Mode::OneMachine, Service::Metadata, "GET", 1, healing(Service::Metadata)),
        (Mode::OneMachine, Service::Vault, "GET", 3, reads.clone()),
        (Mode::Shared, Service::Vault, "GET", 4, reads),
        (Mode::OneMachine, Service::Vault, "DELETE", 6, healing(Service::Vault)),
    ];
    for (mode, service, method, count, actions) in requests {
        for (skip, after_effect) in (0..count).flat_map(|skip| [(skip, false), (skip, true)]) {
            for action in &actions {
                let cloud = Cloud::with(|config| config.transition_ms = 0);
                let ticket = cloud.seal(payload.clone(), mode).await;
                let (service, method, action) =
                    (Some(service), Some(method.into()), action.clone());
                let fault = Fault {
                    service,
                    method,
                    skip,
                    times: Some(1),
                    after_effect,
                    action,
                    path: None,
                };
                let case = format!("{mode} {fault:?}");
                cloud.script(fault);

                let machine = cloud.machine(0, &ticket);
                assert!(
                    machine.fetch(BOOT_DEADLINE).await.expect(&case).expose() == payload,
                    "{case}"
                );
                assert_eq!(cloud.count("DELETE"), 0, "{case}");
                machine.delete(BOOT_DEADLINE).await.expect(&case);
                assert_eq!(cloud.azure.snapshot().is_empty(), mode == Mode::OneMachine, "{case}");
                cloud
                    .azure
                    .configure(|config| assert_eq!(config.faults[0].times, Some(0), "{case}"));
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn each_write_of_a_seal_can_fail_in_each_way_that_heals() {
    let payload = noise(2, 40_000);
    for (skip, after_effect) in (0..3).flat_map(|skip| [(skip, false), (skip, true)]) {
        for action in healing(Service::Vault) {
            let cloud = Cloud::new();
            cloud.script(Fault { skip, times: Some(1), after_effect, action, ..Fault::default() });
            let ticket = cloud.seal(payload.clone(), Mode::OneMachine).await;
            assert_eq!((cloud.count("PUT"), cloud.secrets().len()), (4, 3));
            assert!(cloud.fetch(0, &ticket).await.unwrap() == payload);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn long_outages_heal_promptly_once_they_end() {
    let gone =
        Fault { service: Some(Service::Metadata), action: answer(410, None), ..Fault::default() };
    type Outage<'a> = &'a dyn Fn(&mut Config);
    let outages: [(u64, Outage); 4] = [
        (70, &|config| config.faults = vec![gone.clone()]),
        (150, &|config| config.principal("node").attached = false),
        (600, &|config| config.principal("node").rights.clear()),
        (1800, &|config| config.firewall = true),
    ];
    for (seconds, outage) in outages {
        let cloud = Cloud::new();
        let ticket = cloud.seal(noise(3, 200_000), Mode::OneMachine).await;
        cloud.azure.configure(outage);
        let (began, machine) = (Instant::now(), cloud.machine(0, &ticket));
        let mend = async {
            sleep(Duration::from_secs(seconds)).await;
            cloud.azure.configure(|config| *config = Config::default());
        };
        tokio::join!(machine.fetch(Duration::from_secs(3600)), mend).0.unwrap();
        assert!(
            (seconds..seconds + 13).contains(&began.elapsed().as_secs()),
            "{:?}",
            began.elapsed()
        );
        let requests = cloud.azure.snapshot().requests;
        assert!(
            requests.iter().all(|request| request.status != Some(429)),
            "it stays under the limits"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn the_deadline_ends_a_wait_and_the_message_names_its_cause() {
    for (action, words, hint) in [
        (refusal(403, "Forbidden", "ForbiddenByRbac"), "refused identity", "bootseal provision"),
        (
            refusal(403, "Forbidden", "ForbiddenByFirewall"),
            "the firewall of vault",
            "network-rule add",
        ),
        (refusal(403, "Forbidden", "ForbiddenByConnection"), "private endpoint", "privatelink"),
        (Action::Stall, "did not answer in time", "port 443"),
        (Action::Endless, "not the service's", "port 443"),
    ] {
        let cloud = Cloud::new();
        let ticket = cloud.seal("data", Mode::OneMachine).await;
        cloud.always(Service::Vault, action);
        let began = Instant::now();
        let error = cloud.fetch(0, &ticket).await.unwrap_err();
        assert!((180..=185).contains(&began.elapsed().as_secs()), "{:?}", began.elapsed());
        assert!(
            error.to_string().contains(words) && error.to_string().contains("for 3m"),
            "{error}"
        );
        assert!(error.hint().unwrap().contains(hint));
        assert_eq!((error.exit(), cloud.count("DELETE")), (Exit::TryAgain, 0));
    }
}

#[tokio::test(start_paused = true)]
async fn what_cannot_heal_fails_at_once() {
    let oauth = |code: &str| Action::Answer {
        status: 400,
        body: json!({"error": code}),
        retry_after: None,
    };
    let tenant = json!({"error": {"code": "Unauthorized", "message": "AKV10032: Invalid issuer."}});
    for (service, action) in [
        (Service::Metadata, oauth("invalid_resource")),
        (Service::Vault, Action::Answer { status: 401, body: tenant, retry_after: None }),
        (Service::Vault, refusal(403, "Forbidden", "SecretDisabled")),
        (Service::Vault, refusal(400, "BadParameter", "")),
        (Service::Vault, answer(307, None)),
    ] {
        let cloud = Cloud::new();
        let ticket = cloud.seal("data", Mode::OneMachine).await;
        cloud.always(service, action);
        let began = Instant::now();
        assert_eq!(cloud.fetch(0, &ticket).await.unwrap_err().exit(), Exit::Setup);
        assert_eq!((began.elapsed(), cloud.count("DELETE")), (Duration::ZERO, 0));
    }
}

#[tokio::test(start_paused = true)]
async fn retry_after_is_honoured() {
    let cloud = Cloud::new();
    let ticket = cloud.seal("data", Mode::OneMachine).await;
    cloud.script(Fault {
        service: Some(Service::Vault),
        times: Some(1),
        action: answer(429, Some(40)),
        ..Fault::default()
    });
    let began = Instant::now();
    cloud.fetch(0, &ticket).await.unwrap();
    assert!((40..=60).contains(&began.elapsed().as_secs()));
}

#[tokio::test(start_paused = true)]
async fn a_missing_head_is_gone_and_a_missing_chunk_is_damage() {
    for mode in [Mode::OneMachine, Mode::Shared] {
        let cloud = Cloud::new();
        let ticket = cloud.seal(noise(4, 50_000), mode).await;
        let names = cloud.secrets();
        cloud.azure.tamper(&names[2], None);
        assert_eq!(cloud.fetch(0, &ticket).await.unwrap_err(), envelope::Error::Missing(2).into());
        cloud.azure.tamper(&names[0], None);
        assert_eq!(cloud.fetch(0, &ticket).await.unwrap_err().exit(), Exit::Gone);
    }
}

#[tokio::test(start_paused = true)]
async fn each_round_tries_every_identity_in_order_and_never_another() {
    let cloud = Cloud::new();
    let fetch_as = async |identities: Vec<Identity>| {
        let mut options = options(Mode::OneMachine);
        options.identities = identities;
        cloud.fetch(0, &cloud.publisher.seal(&raw("data"), &options).await.unwrap().ticket).await
    };
    let began = Instant::now();
    let shouted = format!("azure://{}", resource_id("node")).to_uppercase().parse().unwrap();
    fetch_as(vec![client_id("operator"), client_id("stranger"), shouted]).await.unwrap();
    assert_eq!(began.elapsed(), Duration::ZERO);

    let error = fetch_as(vec![client_id("operator"), client_id("stranger")]).await.unwrap_err();
    assert!(
        error.to_string().contains(&format!("refused identity {}", client_id("stranger"))),
        "{error}"
    );
    let error = fetch_as(vec![Identity::ClientId(principal_id("node"))]).await.unwrap_err();
    assert!(error.hint().unwrap().contains("not the principal ID"));
}

#[tokio::test(start_paused = true)]
async fn a_refused_purge_is_reported_and_a_refused_delete_is_an_error() {
    let delete_with = async |change: &dyn Fn(&mut Config)| {
        let cloud = Cloud::new();
        let ticket = cloud.seal("data", Mode::OneMachine).await;
        cloud.azure.configure(change);
        (cloud.machine(0, &ticket).delete(BOOT_DEADLINE).await, cloud.count("DELETE"))
    };
    let (removal, requests) = delete_with(&|config| config.purge_protection = true).await;
    assert_eq!(
        (removal.unwrap().not_purged.unwrap().as_str(), requests),
        ("the vault has purge protection", 1)
    );
    let (removal, _) =
        delete_with(&|config| config.principal("node").rights = vec![Right::Delete]).await;
    assert!(removal.unwrap().not_purged.unwrap().contains("ForbiddenByRbac"));
    let (removal, _) = delete_with(&|config| config.transition_ms = 45_000).await;
    assert_eq!(removal.unwrap().not_purged, None);

    let (removal, _) = delete_with(&|config| config.principal("node").rights.clear()).await;
    assert!(removal.is_err_and(|error| error.kind() == Kind::NoRole && !error.may_pass()));
    let (removal, _) = delete_with(&|config| config.read_only = true).await;
    assert_eq!(removal.unwrap_err().exit(), Exit::TryAgain);
}

#[tokio::test(start_paused = true)]
async fn the_head_is_written_last_and_deleted_first() {
    let cloud = Cloud::with(|config| config.transition_ms = 0);
    let ticket = cloud.seal(noise(5, 100_000), Mode::OneMachine).await;
    cloud.machine(0, &ticket).delete(BOOT_DEADLINE).await.unwrap();
    let mut requests = cloud.azure.snapshot().requests;
    requests.retain(|request| request.service == Service::Vault);
    let head = format!("/secrets/{}", ticket.claim.name);
    assert_eq!((&requests[5].path, &*requests[5].method), (&head, "PUT"));
    assert_eq!((&requests[6].path, &*requests[6].method), (&head, "DELETE"));
}

#[tokio::test(start_paused = true)]
async fn a_fetch_takes_two_request_latencies_however_many_chunks() {
    let cloud = Cloud::with(|config| config.latency_ms = 100);
    let ticket = cloud.seal(noise(6, 1 << 20), Mode::OneMachine).await;
    let began = Instant::now();
    let outcome: Result<_, ReadError> = cloud.fetch(0, &ticket).await;
    assert_eq!((outcome.unwrap().len(), began.elapsed().as_millis() / 100), (1 << 20, 2));
}

/// Azure promises its metadata service's answer only within 10 s.
#[tokio::test(start_paused = true)]
async fn a_metadata_service_that_is_always_slow_gets_longer_attempts() {
    let cloud = Cloud::new();
    let ticket = cloud.seal("data", Mode::OneMachine).await;
    cloud.always(Service::Metadata, Action::DelayMs(12_000));
    assert_eq!(cloud.fetch(0, &ticket).await.unwrap(), b"data");
}

#[tokio::test(start_paused = true)]
async fn a_role_that_has_reached_only_some_of_the_vaults_servers_still_deletes() {
    let cloud = Cloud::new();
    let ticket = cloud.seal("data", Mode::OneMachine).await;
    let (method, action) = (Some("DELETE".into()), refusal(403, "Forbidden", "ForbiddenByRbac"));
    cloud.script(Fault { method, times: Some(3), action, ..Fault::default() });
    cloud.machine(0, &ticket).delete(BOOT_DEADLINE).await.unwrap();
    assert!(cloud.azure.snapshot().is_empty());
}
