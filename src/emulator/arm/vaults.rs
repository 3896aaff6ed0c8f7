//! Vaults as resources: making, deleting and recovering them.

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::{Value, json};

use super::{Reply, collection, found, missing, text, timestamp};
use crate::emulator::config::{self, Config};
use crate::emulator::http::Answer;
use crate::emulator::secrets::Turn;

/// Each with the time when it was made or deleted.
#[derive(Default)]
pub struct Vaults {
    live: BTreeMap<String, (Duration, Value)>,
    deleted: BTreeMap<String, (Duration, Value)>,
}

impl Vaults {
    pub fn serves(&self, vault: &str, config: &Config, now: Duration) -> bool {
        let ready = |made: Duration| now >= made + Duration::from_millis(config.transition_ms);
        self.live.get(vault).is_some_and(|(made, _)| ready(*made))
    }

    pub fn list(&self) -> Reply {
        collection(self.live.values().map(|(_, vault)| vault.clone()))
    }

    pub fn deleted(&self, location: &str, name: &str, turn: &Turn) -> Reply {
        let deleted = self.deleted.get(name).filter(|(_, v)| v["location"] == *location);
        found(deleted.map(|(at, vault)| {
            json!({
                "id": turn.request.url.path(),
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

    pub fn answer(&mut self, name: &str, turn: &Turn) -> Reply {
        match turn.request.method.as_str() {
            "PUT" => self.put(name, turn)?,
            "DELETE" => {
                let Some((_, vault)) = self.live.remove(name) else {
                    return Ok(Answer::empty(204));
                };
                self.deleted.insert(name.into(), (turn.now, vault));
                return Ok(Answer::empty(200));
            }
            _ => {}
        }
        let mut vault = self.live.get(name).ok_or_else(missing)?.1.clone();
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
    fn put(&mut self, name: &str, turn: &Turn) -> Result<(), Answer> {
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
            let (_, vault) = self.deleted.remove(name).ok_or_else(missing)?;
            self.live.insert(name.into(), (Duration::ZERO, vault));
            return Ok(());
        } else if self.deleted.contains_key(name) {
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
        let made = self.live.get(name).map_or(turn.now, |(made, _)| *made);
        self.live.insert(name.into(), (made, vault));
        Ok(())
    }
}
