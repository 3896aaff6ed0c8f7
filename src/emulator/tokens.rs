//! Entra ID's token endpoint and the metadata service, and the tokens that both give out.

use std::collections::HashMap;
use std::time::Duration;

use base64::prelude::*;
use serde::{Deserialize, Serialize};
use serde_json::json;
use sha2::{Digest, Sha256};
use uuid::Uuid;

use super::config::{CLIENT_SECRET, Config, TENANT, client_id, principal_id, resource_id};
use super::http::{Answer, Request, Window};
use crate::ticket::Identity;

const LIFE_SECONDS: u64 = 86_399;

#[derive(Serialize, Deserialize)]
pub struct Claims {
    pub aud: String,
    pub oid: Uuid,
    pub tid: String,
    pub appid: String,
    pub exp: u64,
}

pub struct Tokens {
    signing_key: [u8; 32],
    /// The limits are per machine and kind of path. A base URL's path names the machine.
    windows: HashMap<String, Window>,
}

impl Tokens {
    pub fn new() -> Self {
        Self { signing_key: crate::envelope::random(), windows: HashMap::new() }
    }

    /// Shaped as a JWT, since clients read its claims.
    pub fn issue(&self, name: &str, audience: &str, now: Duration) -> String {
        let claims = Claims {
            aud: audience.into(),
            oid: principal_id(name),
            tid: TENANT.into(),
            appid: client_id(name).to_string(),
            exp: now.as_secs() + LIFE_SECONDS,
        };
        let [header, claims] = [json!({"alg": "HS256", "typ": "JWT"}), json!(claims)]
            .map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string()));
        format!("{header}.{claims}.{}", self.sign(&claims))
    }

    fn sign(&self, claims: &str) -> String {
        BASE64_URL_SAFE_NO_PAD
            .encode(Sha256::new_with_prefix(self.signing_key).chain_update(claims).finalize())
    }

    /// The claims of a request's token, if this emulator issued it and it has not expired.
    pub fn verify(&self, request: &Request, now: Duration) -> Option<Claims> {
        let token = request.headers.get("authorization")?.strip_prefix("Bearer ")?;
        let [_, claims, signature] = token.split('.').collect::<Vec<_>>()[..] else { return None };
        let parsed: Claims =
            serde_json::from_slice(&BASE64_URL_SAFE_NO_PAD.decode(claims).ok()?).ok()?;
        (signature == self.sign(claims) && now.as_secs() < parsed.exp).then_some(parsed)
    }

    pub fn entra(&self, config: &Config, request: &Request, now: Duration) -> Answer {
        let refuse = |status, code, number: u32, text: &str| {
            let description = format!("AADSTS{number}: {text}");
            Answer::json(
                status,
                json!({"error": code, "error_description": description, "error_codes": [number]}),
            )
        };
        let form: HashMap<_, _> = url::form_urlencoded::parse(&request.body).collect();
        let field = |name: &str| form.get(name).map_or("", |value| value.trim());
        if request.segments().first() != Some(&TENANT) {
            return refuse(400, "invalid_request", 90002, "No such tenant.");
        }
        let asked = field("client_id").parse().ok();
        let Some(principal) = config.principals.iter().find(|p| Some(client_id(&p.name)) == asked)
        else {
            return refuse(
                400,
                "unauthorized_client",
                700016,
                "No such application in the tenant.",
            );
        };
        if field("client_secret") != CLIENT_SECRET && field("client_assertion") != CLIENT_SECRET {
            return refuse(401, "invalid_client", 7000215, "The secret or assertion is not valid.");
        }
        let Some(audience) = field("scope").strip_suffix("/.default") else {
            return refuse(400, "invalid_scope", 1002012, "The scope must end in /.default.");
        };
        Answer::json(
            200,
            json!({
                "token_type": "Bearer",
                "expires_in": LIFE_SECONDS,
                "ext_expires_in": LIFE_SECONDS,
                "access_token": self.issue(&principal.name, audience, now),
            }),
        )
    }

    pub fn metadata(&mut self, config: &Config, request: &Request, now: Duration) -> Answer {
        let invalid = |text| Answer::oauth_error(400, "invalid_request", text);
        let (machine, path) = request.url.path().split_once("/metadata/").unwrap_or_default();
        let is_token = path.trim_end_matches('/') == "identity/oauth2/token";
        let mut names: Vec<_> = request.url.query_pairs().map(|(name, _)| name).collect();
        names.sort();
        let window = self.windows.entry(format!("{machine} {is_token}")).or_default();

        if request.headers.get("metadata").is_none_or(|value| value != "true") {
            invalid("Required metadata header not specified")
        } else if request.headers.contains_key("x-forwarded-for") {
            invalid("The request came through a proxy")
        } else if request.query("api-version").is_none() || names.windows(2).any(|n| n[0] == n[1]) {
            invalid("api-version is missing, or a parameter is repeated")
        } else if config.throttling && !window.admits(now, if is_token { 20 } else { 5 }, 1) {
            Answer::oauth_error(429, "too_many_requests", "Temporarily throttled")
        } else if is_token {
            self.identity_token(config, request, now)
        } else if path == "instance/compute" {
            Answer::json(200, compute(config))
        } else {
            Answer::oauth_error(404, "not_found", "No such path")
        }
    }

    fn identity_token(&self, config: &Config, request: &Request, now: Duration) -> Answer {
        let invalid = |text| Answer::oauth_error(400, "invalid_request", text);
        let Some(resource) = request.query("resource").filter(|r| r.starts_with("https://")) else {
            return Answer::oauth_error(400, "invalid_resource", "The resource is not known");
        };
        let wanted = |parameter, id: Identity| {
            request.query(parameter).is_none_or(|text| text.eq_ignore_ascii_case(&id.to_string()))
        };
        let found: Vec<_> = (config.principals.iter())
            .filter(|p| p.attached && wanted("client_id", client_id(&p.name)))
            .filter(|p| wanted("msi_res_id", resource_id(&p.name)))
            .filter(|p| wanted("object_id", Identity::ClientId(principal_id(&p.name))))
            .collect();
        match found[..] {
            [] => invalid("Identity not found"),
            [principal] => Answer::json(
                200,
                json!({
                    "access_token": self.issue(&principal.name, &resource, now),
                    "client_id": client_id(&principal.name),
                    "expires_in": LIFE_SECONDS.to_string(),
                    "expires_on": (now.as_secs() + LIFE_SECONDS).to_string(),
                    "ext_expires_in": LIFE_SECONDS.to_string(),
                    "not_before": now.as_secs().to_string(),
                    "resource": resource,
                    "token_type": "Bearer",
                }),
            ),
            _ => invalid("Multiple user assigned identities exist; name one"),
        }
    }
}

/// What GitHub Actions and Azure Pipelines give a job, which Entra ID then takes as an assertion.
pub fn pipeline_token(request: &Request) -> Answer {
    let has = |name: &str| request.query(name).is_some_and(|value| !value.is_empty());
    let audience = request.query("audience");
    if request.headers.get("authorization") != Some(&format!("Bearer {CLIENT_SECRET}")) {
        return Answer::json(401, json!({"message": "The job's token is not valid."}));
    }
    match (request.method.as_str(), request.segments()[1]) {
        ("GET", "github") if audience.as_deref() == Some("api://AzureADTokenExchange") => {
            Answer::json(200, json!({"value": CLIENT_SECRET}))
        }
        ("POST", "pipelines") if has("api-version") && has("serviceConnectionId") => {
            Answer::json(200, json!({"oidcToken": CLIENT_SECRET}))
        }
        _ => Answer::json(400, json!({"message": "The method or a parameter is wrong."})),
    }
}

fn compute(config: &Config) -> serde_json::Value {
    let option = if config.ephemeral_disk { "Local" } else { "" };
    json!({
        "azEnvironment": "AzurePublicCloud",
        "name": "machine",
        "osType": "Linux",
        "storageProfile": {"osDisk": {"diffDiskSettings": {"option": option}}},
        "vmScaleSetName": if config.scale_set { "pool" } else { "" },
    })
}
