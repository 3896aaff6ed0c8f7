//! Resource Manager: routes each request to its provider, and serves groups, identities and
//! deployments.

mod authorization;
mod compute;
mod vaults;

use std::collections::HashMap;
use std::time::{Duration, UNIX_EPOCH};

use serde_json::{Value, json};
use uuid::Uuid;

use self::{authorization::Authorization, compute::Compute, vaults::Vaults};
use super::config::{self, Config, RESOURCE_GROUP, Right, SUBSCRIPTION, TENANT};
use super::http::Answer;
use super::secrets::Turn;

const LOCATION: &str = "westus";

/// Their keys are in lower case.
#[derive(Default)]
pub struct Resources {
    vaults: Vaults,
    authorization: Authorization,
    pub compute: Compute,
    /// Kept as they were sent, and never carried out.
    deployments: HashMap<String, Value>,
    /// When each principal's bucket of reads, writes or deletes will be full again.
    buckets: HashMap<(Uuid, &'static str), Duration>,
}

type Reply = Result<Answer, Answer>;

fn text<'a>(value: &'a Value, pointer: &str) -> &'a str {
    value.pointer(pointer).and_then(Value::as_str).unwrap_or_default()
}

fn last_segment(id: &str) -> String {
    id.rsplit('/').next().unwrap_or_default().to_ascii_lowercase()
}

fn missing() -> Answer {
    Answer::error(404, "ResourceNotFound", "The resource was not found.")
}

fn timestamp(at: Duration) -> String {
    humantime::format_rfc3339_seconds(UNIX_EPOCH + at).to_string()
}

fn found(resource: Option<Value>) -> Reply {
    resource.map(|body| Answer::json(200, body)).ok_or_else(missing)
}

fn collection(items: impl Iterator<Item = Value>) -> Reply {
    found(Some(json!({"value": items.collect::<Vec<_>>()})))
}

impl Resources {
    /// Whether the vault's name resolves yet.
    pub fn serves(&self, vault: &str, config: &Config, now: Duration) -> bool {
        self.vaults.serves(vault, config, now)
    }

    /// Whether an assignment that has propagated gives `right` on the vault.
    pub fn grants(&self, vault: &str, principal: Uuid, right: Right, turn: &Turn) -> bool {
        self.authorization.grants(vault, principal, right, turn)
    }

    /// Answers within Azure's token buckets. A refused request takes nothing from them.
    pub fn answer(&mut self, principal: Uuid, turn: &Turn) -> Answer {
        let (header, size, per_second) = match turn.request.method.as_str() {
            "GET" => ("x-ms-ratelimit-remaining-subscription-reads", 250, 25),
            "DELETE" => ("x-ms-ratelimit-remaining-subscription-deletes", 200, 10),
            _ => ("x-ms-ratelimit-remaining-subscription-writes", 200, 10),
        };
        let interval = Duration::from_secs(1) / per_second;
        let full = self.buckets.entry((principal, header)).or_default();
        let (after, when_empty) = (turn.now.max(*full) + interval, turn.now + interval * size);
        if after > when_empty && turn.config.throttling {
            let refusal = Answer::error(429, "SubscriptionRequestsThrottled", "Too many requests.");
            return refusal.with("retry-after", "1");
        }
        *full = after.min(when_empty);
        let remaining = (when_empty - *full).as_millis() / interval.as_millis();
        self.route(turn).unwrap_or_else(|refusal| refusal).with(header, remaining.to_string())
    }

    fn route(&mut self, turn: &Turn) -> Reply {
        let Turn { config, request, .. } = *turn;
        let version = request.query("api-version");
        let version =
            version.ok_or(Answer::error(400, "MissingApiVersionParameter", "It is required."))?;
        let path = request.url.path().to_ascii_lowercase();
        let segments: Vec<_> = path.split('/').filter(|segment| !segment.is_empty()).collect();
        let rest = match &segments[..] {
            ["subscriptions"] => return collection(std::iter::once(subscription())),
            ["subscriptions", SUBSCRIPTION, rest @ ..] => rest,
            _ => return Err(Answer::error(404, "SubscriptionNotFound", "No such subscription.")),
        };
        if matches!(rest, ["resourcegroups", group, ..] if *group != RESOURCE_GROUP) {
            return Err(Answer::error(404, "ResourceGroupNotFound", "No such resource group."));
        }
        let identities = config.principals.iter().map(|principal| identity(&principal.name));

        match (request.method.as_str(), rest) {
            ("GET", ["resourcegroups", _]) => found(Some(json!({
                "id": request.url.path(), "name": RESOURCE_GROUP, "location": LOCATION,
            }))),
            (_, [.., "microsoft.authorization", "roledefinitions", id]) => {
                self.authorization.role(id, turn)
            }
            (_, [.., "microsoft.authorization", "roleassignments", id]) => {
                self.authorization.assignment(id, turn)
            }
            ("GET", [.., "microsoft.authorization", "roleassignments"]) => {
                self.authorization.assignments(&path, turn)
            }
            (_, ["resourcegroups", _, "providers", "microsoft.compute", rest @ ..]) => {
                self.compute.answer(rest, turn)
            }
            ("POST", [.., "microsoft.resources", "deployments", _, "validate"]) => {
                found(Some(json!({"properties": {"provisioningState": "Succeeded"}})))
            }
            (method @ ("GET" | "PUT"), [.., "microsoft.resources", "deployments", name]) => {
                // The Azure CLI leaves this key without quotes.
                let body = String::from_utf8_lossy(&request.body);
                let body = body.replacen(", template:", r#", "template":"#, 1);
                let mut body: Value = serde_json::from_str(&body).unwrap_or_default();
                if let ("PUT", Some(Value::Object(sent))) = (method, body.get_mut("properties")) {
                    sent.insert("provisioningState".into(), "Succeeded".into());
                    self.deployments.insert((*name).into(), json!({"properties": sent}));
                }
                found(self.deployments.get(*name).cloned())
            }
            ("GET", [.., "microsoft.managedidentity", "userassignedidentities"]) => {
                collection(identities)
            }
            ("GET" | "PUT", [.., "microsoft.managedidentity", "userassignedidentities", name]) => {
                found(identities.into_iter().find(|known| known["name"] == *name))
            }
            (_, [.., "microsoft.keyvault", _, _] | [.., "deletedvaults", _])
                if *version < *"2026-02-01" =>
            {
                Err(Answer::error(400, "InvalidApiVersionParameter", "This version is retired."))
            }
            (_, ["resourcegroups", _, "providers", "microsoft.keyvault", "vaults", name]) => {
                if request.method == "DELETE" {
                    // Recovery does not bring these back.
                    self.authorization.remove_scope(name);
                }
                self.vaults.answer(name, turn)
            }
            ("GET", ["providers", "microsoft.keyvault", "vaults"]) => self.vaults.list(),
            (
                "GET",
                ["providers", "microsoft.keyvault", "locations", location, "deletedvaults", name],
            ) => self.vaults.deleted(location, name, turn),
            _ => Err(missing()),
        }
    }
}

fn subscription() -> Value {
    json!({
        "id": format!("/subscriptions/{SUBSCRIPTION}"),
        "subscriptionId": SUBSCRIPTION,
        "tenantId": TENANT,
        "displayName": "emulator",
        "state": "Enabled",
    })
}

fn identity(name: &str) -> Value {
    json!({
        "id": config::resource_id(name),
        "name": name,
        "type": "Microsoft.ManagedIdentity/userAssignedIdentities",
        "location": LOCATION,
        "tags": {},
        "properties": {
            "isolationScope": "None",
            "tenantId": TENANT,
            "principalId": config::principal_id(name),
            "clientId": config::client_id(name),
        },
    })
}
