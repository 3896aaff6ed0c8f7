//! Making, adopting, recovering and deleting the vault.

use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::Instant;
use uuid::Uuid;

use super::{Error, Run, Verb, text};
use crate::azure::Kind;
use crate::text::{Invalid, printable};

/// Marks a vault that provisioning made, and so may delete.
const MADE_HERE: &str = "bootseal-created";

/// A valid vault name for a cluster: the same each time, and another one anywhere else in Azure.
pub fn vault_name(subscription: Uuid, resource_group: &str, cluster: &str) -> String {
    let place = format!("{resource_group}/{cluster}").to_lowercase();
    let unique = Uuid::new_v5(&subscription, place.as_bytes()).simple().to_string();
    let readable: String = cluster.chars().filter(char::is_ascii_alphanumeric).take(10).collect();
    format!("bs{}-{}", readable.to_ascii_lowercase(), &unique[..11])
}

impl Run<'_> {
    /// Says whether the vault exists afterwards, which in a dry run it may not.
    pub(super) async fn ensure_vault(&mut self, tenant: Uuid, end: Instant) -> Result<bool, Error> {
        let (id, name) = (self.wanted.vault_id(), &self.wanted.vault);
        let mut vault = match self.arm.find(&id, &self.budget).await? {
            Some(vault) => {
                self.change(Verb::Keep, format!("vault {name}"));
                vault
            }
            None => {
                let (verb, request) = self.vault_request(tenant).await?;
                if !self.change(verb, format!("vault {name}")) {
                    return Ok(false);
                }
                let made = match self.arm.put(&id, &request, &self.budget).await {
                    Err(error)
                        if matches!(error.kind(), Kind::Conflict | Kind::Exists)
                            && verb == Verb::Create =>
                    {
                        self.recover_unseen(request).await.ok_or(error)
                    }
                    outcome => outcome,
                };
                made.map_err(|error| match error.kind() {
                    Kind::Exists => Error::Provision {
                        problem: format!("the vault name {name} is taken elsewhere in Azure, or by a deleted vault"),
                        remedy: "if `az keyvault list-deleted` shows it, pass its region as --location; otherwise choose another name".into(),
                    },
                    _ => error.into(),
                })?
            }
        };
        if vault["properties"]["enableRbacAuthorization"] != true {
            return Err(Error::Provision {
                problem: format!(
                    "vault {name} uses access policies, so any Contributor could grant itself access"
                ),
                remedy: format!(
                    "use another vault, or switch it: `az keyvault update -n {name} \
                     --enable-rbac-authorization true`"
                ),
            });
        }
        // Creation has no polling header. If it never ends, the probe that follows says why.
        while vault["properties"]["provisioningState"] == "RegisteringDns"
            && !self.wanted.dry_run
            && Instant::now() < end
        {
            tokio::time::sleep(Duration::from_secs(1)).await;
            vault = self.arm.get(&id, &self.budget).await?;
        }
        Ok(true)
    }

    /// Recovers a deleted vault that this login may not look up, and that shows only by blocking
    /// its name. It sends no tags: the vault may not be one that provisioning made, or may delete.
    async fn recover_unseen(&mut self, mut creation: Value) -> Option<Value> {
        let (location, mut given) = (creation["location"].take(), creation["properties"].take());
        let request = json!({"location": location, "properties": {
            "tenantId": given["tenantId"].take(), "sku": given["sku"].take(), "createMode": "recover",
        }});
        let vault = self.arm.put(&self.wanted.vault_id(), &request, &self.budget).await.ok()?;
        self.changes.last_mut()?.verb = Verb::Recover;
        Some(vault)
    }

    async fn vault_request(&self, tenant: Uuid) -> Result<(Verb, Value), Error> {
        let wanted = self.wanted;
        let group = self.arm.get(&wanted.group_id(), &self.budget).await?;
        let location = wanted.location.as_deref().unwrap_or(text(&group, "/location"));
        let location = location.replace(' ', "").to_ascii_lowercase();
        if location.is_empty() || !location.bytes().all(|b| b.is_ascii_alphanumeric()) {
            return Err(Invalid::new("a location is a region's name, such as westeurope").into());
        }
        let deleted = format!(
            "/subscriptions/{}/providers/Microsoft.KeyVault/locations/{location}/deletedVaults/{}",
            wanted.subscription, wanted.vault
        );
        // enablePurgeProtection is left out, since ARM refuses `false`.
        let mut request = json!({
            "location": location,
            "properties": {"tenantId": tenant, "sku": {"family": "A", "name": "standard"}},
        });
        let deleted = match self.arm.find(&deleted, &self.budget).await {
            // An owner of the resource group alone may not look at the subscription's deleted vaults.
            Err(error) if error.kind() == Kind::Forbidden => None,
            outcome => outcome?,
        };
        let Some(deleted) = deleted else {
            request["tags"] = json!({MADE_HERE: "true"});
            let properties = &mut request["properties"];
            properties["accessPolicies"] = json!([]);
            properties["enableRbacAuthorization"] = true.into();
            properties["softDeleteRetentionInDays"] = 7.into();
            properties["publicNetworkAccess"] = "Enabled".into();
            properties["networkAcls"] = json!({"defaultAction": "Allow", "bypass": "None"});
            return Ok((Verb::Create, request));
        };
        let former = text(&deleted, "/properties/vaultId");
        if !former.eq_ignore_ascii_case(&wanted.vault_id()) {
            return Err(Error::Provision {
                problem: format!("the name belongs to the deleted vault {}", printable(former)),
                remedy: "provision in that resource group, or choose another name".into(),
            });
        }
        request["tags"] = deleted["properties"]["tags"].clone();
        request["properties"]["createMode"] = "recover".into();
        Ok((Verb::Recover, request))
    }

    pub(super) async fn remove_vault(&mut self, vault: &Value) -> Result<(), Error> {
        let name = &self.wanted.vault;
        if vault["tags"][MADE_HERE] != "true" {
            self.change(Verb::Keep, format!("vault {name}, which bootseal did not create"));
        } else if self.change(Verb::Delete, format!("vault {name}, with every secret in it")) {
            self.arm.delete(&self.wanted.vault_id(), &self.budget).await?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_cluster_gives_a_valid_name_of_its_own() {
        let clusters =
            ["prod", "9", "--", "東京", "a-very-long-cluster-name-1", "a-very-long-cluster-name-2"];
        let names = clusters.map(|cluster| vault_name(Uuid::nil(), "group", cluster));
        for name in &names {
            let words: Vec<_> = name.split('-').collect();
            assert!(name.len() <= 24 && words.len() == 2 && words[0].starts_with("bs"), "{name}");
        }
        assert_eq!(names.iter().collect::<std::collections::HashSet<_>>().len(), names.len());
        assert_eq!(names[0], vault_name(Uuid::nil(), "GROUP", "Prod"));
        assert_ne!(names[0], vault_name(Uuid::max(), "group", "prod"));
    }
}
