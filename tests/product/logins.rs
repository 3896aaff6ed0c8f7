//! The operator side's logins.

use std::os::unix::fs::PermissionsExt;

use bootseal::emulator::{Action, CLIENT_SECRET, Fault, Service, TENANT, client_id};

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
        "client-secret: neither AZURE_CLIENT_SECRET nor ARM_CLIENT_SECRET is set",
        "oidc: this is no job with a token",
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

/// As `list`, with the client named as azurerm names it, and a stranger in the SDKs' variables.
async fn list_as_terraform(desk: &Desk, variables: &[(&str, &str)]) -> Ran {
    let [operator, stranger] = ["operator", "stranger"].map(|name| client_id(name).to_string());
    let client =
        [("ARM_CLIENT_ID", &*operator), ("ARM_TENANT_ID", TENANT), ("AZURE_CLIENT_ID", &stranger)];
    list(desk, &[&client[..], variables].concat()).await
}

fn token_url(desk: &Desk, path: &str) -> String {
    let variables = desk.azure.variables("".as_ref());
    let (_, host) = variables.iter().find(|(name, _)| *name == "AZURE_AUTHORITY_HOST").unwrap();
    format!("{host}/oidc/{path}")
}

#[tokio::test]
async fn azurerms_variables_log_in() {
    let desk = Desk::new();
    desk.write("saved", format!("\u{feff}{CLIENT_SECRET}\r\n"));
    for variables in [
        &[("ARM_CLIENT_SECRET", CLIENT_SECRET)][..],
        &[("ARM_CLIENT_SECRET_FILE_PATH", "saved")],
        &[("ARM_USE_OIDC", "true"), ("ARM_OIDC_TOKEN", CLIENT_SECRET)],
        &[("ARM_USE_OIDC", "1"), ("ARM_OIDC_TOKEN_FILE_PATH", "saved")],
    ] {
        list_as_terraform(&desk, variables).await.ok();
    }
    assert_eq!(asked(&desk, Service::Metadata), 0);
    desk.azure.configure(|config| config.principal("operator").attached = true);
    list_as_terraform(&desk, &[("ARM_USE_MSI", "True")]).await.ok();
}

#[tokio::test]
async fn what_azurerm_would_do_and_bootseal_cannot_is_refused_and_never_replaced() {
    let desk = Desk::new();
    desk.write("other", "other-secret");
    for (variables, cause) in [
        (
            &[("ARM_CLIENT_CERTIFICATE_PATH", "a.pfx")][..],
            "ARM_CLIENT_CERTIFICATE is not supported",
        ),
        (
            &[("ARM_USE_MSI", "true"), ("ARM_MSI_ENDPOINT", "http://127.0.0.1:9")],
            "ARM_MSI_ENDPOINT",
        ),
        (&[("ARM_USE_OIDC", "true")], "`id-token: write`"),
        (&[("ARM_USE_OIDC", "yes")], "neither true nor false"),
        (&[("ARM_CLIENT_SECRET", "a"), ("ARM_CLIENT_SECRET_FILE_PATH", "other")], "differ"),
        (&[("ARM_CLIENT_SECRET", "a"), ("ARM_TENANT_ID", "")], "ARM_TENANT_ID is not set"),
    ] {
        list_as_terraform(&desk, variables).await.fails(78, cause);
    }
    assert_eq!(desk.azure.snapshot().requests.len(), 0);
}

#[tokio::test]
async fn a_job_of_github_actions_or_azure_pipelines_logs_in_by_oidc() {
    let desk = Desk::new();
    let [github, pipelines] = ["github?api-version=2.0", "pipelines"].map(|p| token_url(&desk, p));
    let on_github = |token| {
        [("ACTIONS_ID_TOKEN_REQUEST_URL", &*github), ("ACTIONS_ID_TOKEN_REQUEST_TOKEN", token)]
    };
    list(&desk, &on_github(CLIENT_SECRET)).await.ok();
    let operator = client_id("operator").to_string();
    let task = [
        ("SYSTEM_OIDCREQUESTURI", &*pipelines),
        ("SYSTEM_ACCESSTOKEN", CLIENT_SECRET),
        ("AZURESUBSCRIPTION_SERVICE_CONNECTION_ID", "connection"),
        ("AZURESUBSCRIPTION_CLIENT_ID", &operator),
        ("AZURESUBSCRIPTION_TENANT_ID", TENANT),
        ("AZURE_CLIENT_ID", ""),
    ];
    list(&desk, &task).await.ok();
    assert_eq!(asked(&desk, Service::Metadata), 0);

    let meant = [&on_github("stale-job-token")[..], &[("BOOTSEAL_CREDENTIAL", "oidc")]].concat();
    let ran = list(&desk, &meant).await;
    ran.fails(78, "the pipeline gave no token for the job (401");
    assert!(!ran.err.contains("stale-job-token"));
    // A job may have a token for another purpose, and its runner an identity.
    desk.azure.configure(|config| config.principal("operator").attached = true);
    list(&desk, &on_github("stale-job-token")).await.ok();
}
