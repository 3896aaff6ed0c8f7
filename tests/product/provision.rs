//! Provisioning. The clock is paused.

use std::time::Duration;

use bootseal::Explain;
use bootseal::emulator::{self, Action, Fault, RESOURCE_GROUP, SUBSCRIPTION, Service};
use bootseal::envelope::Mode;
use bootseal::publish::{Error, Provision, Provisioned, Provisioner, Publisher, Verb};
use bootseal::ticket::Identity;
use serde_json::json;

use crate::support::{BOOT_DEADLINE, Cloud, options, raw, refusal};

fn provisioner(cloud: &Cloud) -> Provisioner {
    Provisioner::new(&cloud.azure.network(0), cloud.azure.credential("operator")).unwrap()
}

fn wanted() -> Provision {
    let mut wanted = Provision::new(SUBSCRIPTION.parse().unwrap(), RESOURCE_GROUP, "boot");
    wanted.nodes.push(emulator::client_id("node"));
    wanted.readers.push(emulator::resource_id("reader"));
    wanted
}

fn verbs(done: Result<Provisioned, Error>) -> Vec<Verb> {
    done.unwrap().changes.iter().map(|change| change.verb).collect()
}

fn changes_to_arm(cloud: &Cloud) -> usize {
    let requests = cloud.azure.snapshot().requests;
    requests.iter().filter(|r| r.service == Service::ResourceManager && r.method != "GET").count()
}

/// Makes the vault look like one that someone else made.
fn existing_vault(cloud: &Cloud, rbac: bool) {
    let body =
        json!({"id": "x", "tags": {"team": "a"}, "properties": {"enableRbacAuthorization": rbac}});
    let action = Action::Answer { status: 200, body, retry_after: None };
    cloud.script(Fault {
        path: Some("/vaults/boot".into()),
        times: Some(1),
        action,
        ..Fault::default()
    });
}

#[tokio::test(start_paused = true)]
async fn it_waits_until_a_write_works_and_gives_each_role_no_more_than_it_needs() {
    let cloud =
        Cloud::with(|config| (config.role_delay_ms, config.transition_ms) = (480_000, 28_000));
    let vault = provisioner(&cloud).provision(&wanted()).await.unwrap().vault;
    assert!(cloud.azure.snapshot().is_empty());

    let as_principal = |name| {
        let publisher =
            Publisher::new(&cloud.azure.network(0), &vault, cloud.azure.credential(name));
        publisher.unwrap().with_deadline(Duration::ZERO)
    };
    let mut options = options(Mode::OneMachine);
    for (name, may_delete) in [("node", true), ("reader", false)] {
        options.identities = vec![emulator::client_id(name)];
        let ticket = as_principal("operator").seal(&raw("data"), &options).await.unwrap().ticket;
        assert_eq!(cloud.fetch(0, &ticket).await.unwrap(), b"data");
        assert_eq!(cloud.machine(0, &ticket).delete(BOOT_DEADLINE).await.is_ok(), may_delete);
        assert!(as_principal(name).seal(&raw("data"), &options).await.is_err());
        assert!(futures::TryStreamExt::try_next(&mut as_principal(name).list()).await.is_err());
    }
}

#[tokio::test(start_paused = true)]
async fn a_dry_run_and_a_second_run_change_nothing() {
    let (cloud, mut dry) = (Cloud::new(), wanted());
    dry.dry_run = true;
    assert_eq!(verbs(provisioner(&cloud).provision(&dry).await), [Verb::Create; 6]);
    assert_eq!(cloud.count("PUT"), 0);
    assert_eq!(verbs(provisioner(&cloud).provision(&wanted()).await), [Verb::Create; 6]);
    assert_eq!(verbs(provisioner(&cloud).provision(&wanted()).await), [Verb::Keep; 6]);
    assert_eq!(verbs(provisioner(&cloud).delete(&dry).await), [Verb::Delete; 6]);
    assert_eq!(changes_to_arm(&cloud), 6);
}

#[tokio::test(start_paused = true)]
async fn a_deleted_vault_is_recovered_with_its_secrets() {
    let mut cloud = Cloud::new();
    let vault = provisioner(&cloud).provision(&wanted()).await.unwrap().vault;
    cloud.publisher =
        Publisher::new(&cloud.azure.network(0), &vault, cloud.azure.credential("operator"))
            .unwrap();
    let ticket = cloud.seal("data", Mode::OneMachine).await;

    assert_eq!(verbs(provisioner(&cloud).delete(&wanted()).await), [Verb::Delete; 6]);
    assert_eq!(verbs(provisioner(&cloud).delete(&wanted()).await), []);
    assert!(cloud.fetch(0, &ticket).await.is_err());
    assert_eq!(
        verbs(provisioner(&cloud).provision(&wanted()).await)[..2],
        [Verb::Recover, Verb::Create]
    );
    assert_eq!(cloud.fetch(0, &ticket).await.unwrap(), b"data");
}

#[tokio::test(start_paused = true)]
async fn an_adopted_vault_is_neither_rewritten_nor_deleted() {
    let cloud = Cloud::new();
    provisioner(&cloud).provision(&wanted()).await.unwrap();
    existing_vault(&cloud, true);
    assert_eq!(verbs(provisioner(&cloud).provision(&wanted()).await)[0], Verb::Keep);
    existing_vault(&cloud, true);
    assert_eq!(verbs(provisioner(&cloud).delete(&wanted()).await).last(), Some(&Verb::Keep));
    let requests = cloud.azure.snapshot().requests;
    assert_eq!(
        requests.iter().filter(|r| r.path.ends_with("/vaults/boot") && r.method != "GET").count(),
        1
    );
}

#[tokio::test(start_paused = true)]
async fn a_mistake_is_named_before_anything_is_made() {
    let cloud = Cloud::new();
    let failure = async |change: &dyn Fn(&mut Provision)| {
        let mut wanted = wanted();
        change(&mut wanted);
        let error = provisioner(&cloud).provision(&wanted).await.unwrap_err();
        format!("{error}: {}", error.hint().unwrap_or_default())
    };
    let principal = Identity::ClientId(emulator::principal_id("node"));
    let said = failure(&|wanted| wanted.nodes = vec![principal.clone()]).await;
    assert!(
        said.contains("principal ID") && said.contains(&emulator::client_id("node").to_string()),
        "{said}"
    );
    assert!(
        failure(&|w| w.nodes = vec![emulator::client_id("nobody")])
            .await
            .contains("no user-assigned identity")
    );
    assert!(failure(&|w| w.resource_group = "typo".into()).await.contains("resourceGroups/typo"));
    assert!(
        failure(&|w| w.resource_group = "a/../b".into()).await.contains("not a resource group")
    );
    assert!(failure(&|w| w.vault = "no--good".into()).await.contains("single hyphens"));
    existing_vault(&cloud, false);
    assert!(failure(&|_| {}).await.contains("access policies"));
    assert_eq!(changes_to_arm(&cloud), 0);
    assert!(failure(&|w| w.vault = "emulator".into()).await.contains("taken elsewhere"));
}

#[tokio::test(start_paused = true)]
async fn replication_lag_and_lost_answers_are_waited_out() {
    let lag =
        [refusal(400, "PrincipalNotFound", ""), refusal(400, "RoleDefinitionDoesNotExist", "")];
    for (action, after_effect) in
        lag.map(|lag| (lag, false)).into_iter().chain([(Action::HangUp, true)])
    {
        let cloud = Cloud::new();
        let (method, path) = (Some("PUT".into()), Some("roleAssignments".into()));
        cloud.script(Fault {
            method,
            path,
            times: Some(5),
            after_effect,
            action,
            ..Fault::default()
        });
        assert_eq!(verbs(provisioner(&cloud).provision(&wanted()).await), [Verb::Create; 6]);
        assert_eq!(changes_to_arm(&cloud), 11);
    }
}

#[tokio::test(start_paused = true)]
async fn rights_on_the_resource_group_alone_recover_a_deleted_vault() {
    let cloud = Cloud::with(|_| {});
    provisioner(&cloud).provision(&wanted()).await.unwrap();
    provisioner(&cloud).delete(&wanted()).await.unwrap();
    let body = json!({"error": {"code": "AuthorizationFailed", "message": "No."}});
    let action = Action::Answer { status: 403, body, retry_after: None };
    cloud.script(Fault { path: Some("/deletedVaults/".into()), action, ..Fault::default() });
    assert_eq!(verbs(provisioner(&cloud).provision(&wanted()).await)[0], Verb::Recover);
}

#[tokio::test(start_paused = true)]
async fn a_deleted_role_that_azure_still_shows_is_made_again() {
    let cloud = Cloud::new();
    let action = Action::Answer { status: 200, body: json!({"id": "stale"}), retry_after: None };
    let (method, path) = (Some("GET".into()), Some("roleDefinitions".into()));
    cloud.script(Fault { method, path, action, ..Fault::default() });
    provisioner(&cloud).provision(&wanted()).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_refusal_by_resource_manager_gets_the_remedy_of_its_cause() {
    for (path, status, code, remedy) in [
        ("/vaults/", 403, "RequestDisallowedByPolicy", "adopt it with --vault"),
        ("/vaults/", 403, "AuthorizationFailed", "User Access Administrator"),
        ("/vaults/", 409, "VaultAlreadyExists", "list-deleted"),
        ("roleDefinitions", 409, "RoleDefinitionWithSameNameExists", "az role definition delete"),
    ] {
        let cloud = Cloud::new();
        let (method, action) = (Some("PUT".into()), refusal(status, code, ""));
        cloud.script(Fault { method, path: Some(path.into()), action, ..Fault::default() });
        let hint = provisioner(&cloud).provision(&wanted()).await.unwrap_err().hint();
        assert!(hint.as_ref().is_some_and(|hint| hint.contains(remedy)), "{code}: {hint:?}");
    }
}
