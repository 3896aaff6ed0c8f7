//! The operator side's logins.

use std::os::unix::fs::PermissionsExt;

use bootseal::emulator::{Action, CLIENT_SECRET, Fault, Service};

use crate::programs::{Desk, Ran, run};

/// Lists the vault with `auto`, no client secret, and the given variables.
async fn list(desk: &Desk, variables: &[(&str, &str)]) -> Ran {
    let mut command = desk.command("bootseal list");
    command.env_remove("BOOTSEAL_CREDENTIAL").env_remove("AZURE_CLIENT_SECRET");
    run(command.envs(variables.iter().copied()), b"").await
}

fn asked(desk: &Desk, service: Service) -> usize {
    desk.azure.snapshot().requests.iter().filter(|request| request.service == service).count()
}

#[tokio::test]
async fn workload_identity_and_a_client_secret_log_in_and_outlast_a_hiccup() {
    let desk = Desk::new();
    desk.write("token", CLIENT_SECRET);
    list(&desk, &[("AZURE_FEDERATED_TOKEN_FILE", "token")]).await.ok();
    desk.azure
        .configure(|config| config.faults = vec![Fault { times: Some(1), ..Fault::default() }]);
    list(&desk, &[("AZURE_CLIENT_SECRET", CLIENT_SECRET)]).await.ok();
    assert_eq!((asked(&desk, Service::Login), asked(&desk, Service::Metadata)), (3, 0));
}

#[tokio::test]
async fn a_managed_identity_logs_in() {
    let desk = Desk::new();
    desk.azure.configure(|config| config.principal("operator").attached = true);
    list(&desk, &[("BOOTSEAL_CREDENTIAL", "managed-identity")]).await.ok();
    assert_eq!(asked(&desk, Service::Metadata), 1);
    // After the probe, neither a slow token nor a hiccup makes `auto` go on to the next login.
    for action in [Action::DelayMs(1200), Action::HangUp] {
        let fault = Fault { skip: 1, times: Some(1), action, ..Fault::default() };
        desk.azure.configure(|config| config.faults = vec![fault]);
        list(&desk, &[]).await.ok();
    }
}

#[tokio::test]
async fn the_azure_cli_logs_in() {
    let desk = Desk::new();
    let login = desk.azure.credential("operator");
    let token = login.get_token(&["https://vault.localhost/.default"], None).await.unwrap();
    let answer = serde_json::json!({
        "accessToken": token.token.secret(), "expires_on": token.expires_on.unix_timestamp(), "tokenType": "Bearer",
    });
    desk.write("az", format!("#!/bin/sh\necho '{answer}'\n"));
    std::fs::set_permissions(desk.path("az"), PermissionsExt::from_mode(0o755)).unwrap();
    list(&desk, &[]).await.ok();
}

#[tokio::test]
async fn a_failed_login_says_which_were_tried_and_why_each_failed() {
    let ran = list(&Desk::new(), &[]).await;
    for why in [
        "workload-identity: AZURE_FEDERATED_TOKEN_FILE is not set",
        "client-secret: AZURE_CLIENT_SECRET is not set",
        "managed-identity: 400 Identity not found",
        "azure-cli: az not found on PATH",
    ] {
        ran.fails(78, why);
    }
}

#[tokio::test]
async fn a_login_that_is_set_up_and_refused_does_not_fall_through_to_another() {
    let desk = Desk::new();
    desk.azure.configure(|config| config.principal("operator").attached = true);
    let ran = list(&desk, &[("AZURE_CLIENT_SECRET", "wrong-secret")]).await;
    ran.fails(78, "client-secret: AADSTS7000215");
    assert!(!ran.err.contains("wrong-secret"));
    list(&desk, &[("AZURE_FEDERATED_TOKEN_FILE", "absent")]).await.fails(78, "workload-identity: ");
    let no_authority = [("AZURE_CLIENT_SECRET", CLIENT_SECRET), ("AZURE_AUTHORITY_HOST", "")];
    list(&desk, &no_authority).await.fails(78, "needs AZURE_AUTHORITY_HOST");
    assert_eq!(asked(&desk, Service::Metadata), 0);
}
