//! Resource Manager: vaults, identities, role definitions and role assignments.

use std::collections::BTreeMap;
use std::time::{Duration, UNIX_EPOCH};

use serde_json::{Value, json};
use uuid::Uuid;

use super::config::{self, Config, RESOURCE_GROUP, Right, SUBSCRIPTION, TENANT};
use super::http::Answer;
use super::secrets::Turn;

const LOCATION: &str = "westus";
const SECRETS_USER: &str = "4633458b-17de-408a-b874-0445c86b69e6";
const SECRETS_OFFICER: &str = "b86a8fe4-44ce-4948-aee5-eccb2c155cd7";
const READER: &str = "acdd72a7-3385-48ef-bd42-f606fba81ae7";

/// Each resource with the time when it was made. Keys are in lower case.
#[derive(Default)]
pub struct Resources {
    vaults: BTreeMap<String, (Duration, Value)>,
    deleted_vaults: BTreeMap<String, (Duration, Value)>,
    roles: BTreeMap<String, Value>,
    assignments: BTreeMap<String, (Duration, Value)>,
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
        let ready = |made: Duration| now >= made + Duration::from_millis(config.transition_ms);
        self.vaults.get(vault).is_some_and(|(made, _)| ready(*made))
    }

    /// Whether an assignment that has propagated gives `right` on the vault.
    pub fn grants(&self, vault: &str, principal: Uuid, right: Right, turn: &Turn) -> bool {
        let action = match right {
            Right::Get => "getSecret/action",
            Right::List => "readMetadata/action",
            Right::Set => "setSecret/action",
            Right::Delete => "delete",
            Right::Purge => "purge/action",
            Right::Recover => "recover/action",
        };
        let action = json!(format!("Microsoft.KeyVault/vaults/secrets/{action}"));
        let delay = Duration::from_millis(turn.config.role_delay_ms);
        self.assignments.values().any(|(made, assignment)| {
            let role = last_segment(text(assignment, "/properties/roleDefinitionId"));
            let custom = self
                .roles
                .get(&role)
                .and_then(|r| r["properties"]["permissions"][0]["dataActions"].as_array());
            turn.now >= *made + delay
                && text(assignment, "/properties/principalId") == principal.to_string()
                && last_segment(text(assignment, "/properties/scope")) == vault
                && (role == SECRETS_OFFICER
                    || role == SECRETS_USER && matches!(right, Right::Get | Right::List)
                    || custom.is_some_and(|actions| actions.contains(&action)))
        })
    }

    pub fn answer(&mut self, turn: &Turn) -> Reply {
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
            (_, [.., "microsoft.authorization", "roledefinitions", id]) => self.role(id, turn),
            (_, [.., "microsoft.authorization", "roleassignments", id]) => {
                self.assignment(id, turn)
            }
            ("GET", [.., "microsoft.authorization", "roleassignments"]) => {
                let here = self.assignments.values().filter(|(_, assignment)| {
                    let scope = text(assignment, "/properties/scope").to_ascii_lowercase();
                    path.starts_with(&format!("{scope}/"))
                });
                collection(here.map(|(_, assignment)| assignment.clone()))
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
                self.vault(name, turn)
            }
            (
                "GET",
                ["providers", "microsoft.keyvault", "locations", location, "deletedvaults", name],
            ) => {
                let deleted =
                    self.deleted_vaults.get(*name).filter(|(_, v)| v["location"] == *location);
                found(deleted.map(|(at, vault)| {
                    json!({
                        "id": request.url.path(),
                        "name": vault["name"],
                        "type": "Microsoft.KeyVault/deletedVaults",
                        "properties": {
                            "vaultId": vault["id"],
                            "location": location,
                            "tags": vault["tags"],
                            "deletionDate": timestamp(*at),
                            "scheduledPurgeDate": timestamp(*at + Duration::from_secs(7 * 86_400)),
                        },
                    })
                }))
            }
            _ => Err(missing()),
        }
    }

    fn vault(&mut self, name: &str, turn: &Turn) -> Reply {
        match turn.request.method.as_str() {
            "PUT" => self.put_vault(name, turn)?,
            "DELETE" => {
                let Some((_, vault)) = self.vaults.remove(name) else {
                    return Ok(Answer::empty(204));
                };
                self.deleted_vaults.insert(name.into(), (turn.now, vault));
                // Recovery does not bring these back.
                self.assignments
                    .retain(|_, (_, a)| last_segment(text(a, "/properties/scope")) != name);
                return Ok(Answer::empty(200));
            }
            _ => {}
        }
        let mut vault = self.vaults.get(name).ok_or_else(missing)?.1.clone();
        let port = turn.request.url.port().map_or(String::new(), |port| format!(":{port}"));
        let (state, uri) = match self.serves(name, turn.config, turn.now) {
            true => ("Succeeded", format!("https://{name}.{}{port}/", turn.config.domain)),
            false => (
                "RegisteringDns",
                format!("https://{}.{}{port}", text(&vault, "/name"), turn.config.domain),
            ),
        };
        vault["properties"]["provisioningState"] = state.into();
        vault["properties"]["vaultUri"] = uri.into();
        found(Some(vault))
    }

    /// As in Azure, a PUT on a vault that exists resets whatever it leaves out.
    fn put_vault(&mut self, name: &str, turn: &Turn) -> Result<(), Answer> {
        let body = turn.request.json();
        let Some(given) = body["properties"].as_object() else {
            return Err(Answer::error(400, "BadRequest", "There are no properties."));
        };
        if !(3..=24).contains(&name.len()) || name.contains("--") || name.ends_with('-') {
            return Err(Answer::error(400, "VaultNameNotValid", "The name is not valid."));
        } else if name == config::VAULT {
            return Err(Answer::error(409, "VaultAlreadyExists", "The name is in use elsewhere."));
        } else if body["properties"]["enablePurgeProtection"] == false {
            return Err(Answer::error(400, "BadRequest", "enablePurgeProtection cannot be false."));
        } else if body["properties"]["createMode"] == "recover" {
            let (_, vault) = self.deleted_vaults.remove(name).ok_or_else(missing)?;
            self.vaults.insert(name.into(), (Duration::ZERO, vault));
            return Ok(());
        } else if self.deleted_vaults.contains_key(name) {
            return Err(Answer::error(409, "ConflictError", "A deleted vault has this name."));
        }

        let mut properties = json!({
            "enabledForDeployment": false,
            "enabledForDiskEncryption": false,
            "enabledForTemplateDeployment": false,
            "enableSoftDelete": true,
            "enableRbacAuthorization": true,
            "softDeleteRetentionInDays": 90,
            "publicNetworkAccess": "Enabled",
        });
        for (key, value) in given.iter().filter(|(key, _)| *key != "createMode") {
            properties[key] = value.clone();
        }
        let (id, at) = (turn.request.url.path(), timestamp(turn.now));
        let vault = json!({
            "id": id,
            "name": id.rsplit('/').next(),
            "type": "Microsoft.KeyVault/vaults",
            "location": body["location"],
            "tags": body.get("tags").unwrap_or(&json!({})),
            "systemData": {
                "createdBy": "operator", "createdByType": "Application", "createdAt": at,
                "lastModifiedBy": "operator", "lastModifiedByType": "Application", "lastModifiedAt": at,
            },
            "properties": properties,
        });
        let made = self.vaults.get(name).map_or(turn.now, |(made, _)| *made);
        self.vaults.insert(name.into(), (made, vault));
        Ok(())
    }

    fn role(&mut self, id: &str, turn: &Turn) -> Reply {
        let is_used = |(_, a): &(Duration, Value)| {
            last_segment(text(a, "/properties/roleDefinitionId")) == id
        };
        match turn.request.method.as_str() {
            "PUT" => {
                let mut role = stamped("roleDefinitions", turn)?;
                let name = &role["properties"]["roleName"];
                if self
                    .roles
                    .iter()
                    .any(|(other, r)| other != id && r["properties"]["roleName"] == *name)
                {
                    return Err(Answer::error(
                        409,
                        "RoleDefinitionWithSameNameExists",
                        "It is taken.",
                    ));
                }
                role["properties"]["type"] = "CustomRole".into();
                for permission in
                    role["properties"]["permissions"].as_array_mut().into_iter().flatten()
                {
                    for key in ["actions", "notActions", "dataActions", "notDataActions"] {
                        if let Some(permission) = permission.as_object_mut() {
                            permission.entry(key).or_insert(json!([]));
                        }
                    }
                }
                self.roles.insert(id.into(), role.clone());
                Ok(Answer::json(201, role))
            }
            "DELETE" if self.assignments.values().any(is_used) => {
                Err(Answer::error(409, "RoleDefinitionHasAssignments", "The role is in use."))
            }
            "DELETE" => {
                Ok(self.roles.remove(id).map_or(Answer::empty(204), |r| Answer::json(200, r)))
            }
            _ => found(self.roles.get(id).cloned())
                .map_err(|_| Answer::error(404, "RoleDefinitionDoesNotExist", "No such role.")),
        }
    }

    fn assignment(&mut self, id: &str, turn: &Turn) -> Reply {
        match turn.request.method.as_str() {
            "PUT" => self.put_assignment(id, turn),
            "DELETE" => Ok(self
                .assignments
                .remove(id)
                .map_or(Answer::empty(204), |a| Answer::json(200, a.1))),
            _ => found(self.assignments.get(id).map(|(_, assignment)| assignment.clone())),
        }
    }

    fn put_assignment(&mut self, id: &str, turn: &Turn) -> Reply {
        let mut new = stamped("roleAssignments", turn)?;
        let path = turn.request.url.path();
        new["properties"]["scope"] = path.rsplitn(5, '/').last().into();
        for key in
            ["condition", "conditionVersion", "delegatedManagedIdentityResourceId", "description"]
        {
            new["properties"][key] = new["properties"][key].take();
        }
        let meaning = |assignment: &Value| {
            ["scope", "principalId", "roleDefinitionId"]
                .map(|key| text(&assignment["properties"], &format!("/{key}")).to_ascii_lowercase())
        };
        let [_, principal, role] = meaning(&new);
        let role = last_segment(&role);
        let is_known =
            |p: &config::Principal| config::principal_id(&p.name).to_string() == principal;

        if !self.roles.contains_key(&role)
            && ![SECRETS_USER, SECRETS_OFFICER, READER].contains(&&*role)
        {
            return Err(Answer::error(400, "RoleDefinitionDoesNotExist", "No such role."));
        } else if new["properties"]["principalType"].is_null()
            && !turn.config.principals.iter().any(is_known)
        {
            return Err(Answer::error(400, "PrincipalNotFound", "No such principal."));
        } else if self.assignments.get(id).is_some_and(|(_, old)| meaning(old) != meaning(&new)) {
            return Err(Answer::error(
                400,
                "RoleAssignmentUpdateNotPermitted",
                "It cannot change.",
            ));
        } else if self
            .assignments
            .iter()
            .any(|(other, (_, old))| other != id && meaning(old) == meaning(&new))
        {
            return Err(Answer::error(409, "RoleAssignmentExists", "It exists already."));
        }
        self.assignments.entry(id.into()).or_insert((turn.now, new.clone()));
        Ok(Answer::json(201, new))
    }
}

/// A request's properties, with what the authorization service adds to them.
fn stamped(kind: &str, turn: &Turn) -> Result<Value, Answer> {
    let mut properties =
        turn.request.json().get_mut("properties").map(Value::take).unwrap_or_default();
    if !properties.is_object() {
        return Err(Answer::error(400, "BadRequest", "There are no properties."));
    }
    properties["createdOn"] = timestamp(turn.now).into();
    properties["updatedOn"] = timestamp(turn.now).into();
    properties["createdBy"] = Value::Null;
    properties["updatedBy"] = json!(config::principal_id("operator"));
    let id = turn.request.url.path();
    let kind = format!("Microsoft.Authorization/{kind}");
    Ok(json!({"id": id, "name": last_segment(id), "type": kind, "properties": properties}))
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
