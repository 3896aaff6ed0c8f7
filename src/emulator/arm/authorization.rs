//! Role definitions and role assignments.

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::{Value, json};
use uuid::Uuid;

use super::{Reply, collection, found, last_segment, text, timestamp};
use crate::emulator::config::{self, Right};
use crate::emulator::http::Answer;
use crate::emulator::secrets::Turn;

const VAULTS: &str = "Microsoft.KeyVault/vaults/";
/// The GUID, name and data actions of each built-in role that it knows.
const BUILT_IN: [(&str, &str, &[&str]); 4] = [
    (
        "4633458b-17de-408a-b874-0445c86b69e6",
        "Key Vault Secrets User",
        &["secrets/getSecret/action", "secrets/readMetadata/action"],
    ),
    ("b86a8fe4-44ce-4948-aee5-eccb2c155cd7", "Key Vault Secrets Officer", &["secrets/*"]),
    ("14b46e9e-c2b7-41b4-b07b-48a6ebf60603", "Key Vault Crypto Officer", &["keys/*"]),
    ("acdd72a7-3385-48ef-bd42-f606fba81ae7", "Reader", &[]),
];

#[derive(Default)]
pub struct Authorization {
    roles: BTreeMap<String, Value>,
    /// Each with the time when it was made.
    assignments: BTreeMap<String, (Duration, Value)>,
}

impl Authorization {
    fn definition(&self, id: &str) -> Option<Value> {
        let Some((_, name, actions)) = BUILT_IN.iter().find(|role| role.0 == id) else {
            return self.roles.get(id).cloned();
        };
        let actions: Vec<_> = actions.iter().map(|action| format!("{VAULTS}{action}")).collect();
        let permissions = json!([{"dataActions": actions, "notDataActions": []}]);
        Some(json!({"name": id, "properties": {
            "roleName": name, "type": "BuiltInRole", "permissions": permissions,
        }}))
    }

    pub fn grants(&self, vault: &str, principal: Uuid, right: Right, turn: &Turn) -> bool {
        let action = match right {
            Right::Get => "secrets/getSecret/action",
            Right::List => "secrets/readMetadata/action",
            Right::Set => "secrets/setSecret/action",
            Right::Delete => "secrets/delete",
            Right::Purge => "secrets/purge/action",
            Right::Recover => "secrets/recover/action",
            Right::CreateKey => "keys/create/action",
            Right::ReadKey => "keys/read",
            Right::Sign => "keys/sign/action",
        };
        let any = format!("{}/*", action.split('/').next().unwrap_or_default());
        let wanted = [action, &any].map(|action| json!(format!("{VAULTS}{action}")));
        let delay = Duration::from_millis(turn.config.role_delay_ms);
        self.assignments.values().any(|(made, assignment)| {
            let allows = |role: Value| {
                let actions = role["properties"]["permissions"][0]["dataActions"].as_array();
                actions.into_iter().flatten().any(|action| wanted.contains(action))
            };
            turn.now >= *made + delay
                && text(assignment, "/properties/principalId") == principal.to_string()
                && last_segment(text(assignment, "/properties/scope")) == vault
                && self
                    .definition(&last_segment(text(assignment, "/properties/roleDefinitionId")))
                    .is_some_and(allows)
        })
    }

    pub fn remove_scope(&mut self, vault: &str) {
        self.assignments.retain(|_, (_, a)| last_segment(text(a, "/properties/scope")) != vault);
    }

    /// Those at or above the scope in `path`. It knows the filter `assignedTo`, and no groups.
    pub fn assignments(&self, path: &str, turn: &Turn) -> Reply {
        let filter = turn.request.query("$filter");
        let here = self.assignments.values().filter(|(_, assignment)| {
            let scope = text(assignment, "/properties/scope").to_ascii_lowercase();
            let assigned = format!("assignedTo('{}')", text(assignment, "/properties/principalId"));
            path.starts_with(&format!("{scope}/"))
                && filter.as_ref().is_none_or(|filter| filter.contains(&assigned))
        });
        collection(here.map(|(_, assignment)| assignment.clone()))
    }

    pub fn role(&mut self, id: &str, turn: &Turn) -> Reply {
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
            _ => found(self.definition(id))
                .map_err(|_| Answer::error(404, "RoleDefinitionDoesNotExist", "No such role.")),
        }
    }

    pub fn assignment(&mut self, id: &str, turn: &Turn) -> Reply {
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

        if self.definition(&role).is_none() {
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
