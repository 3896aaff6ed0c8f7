//! Checking that a policy's identities may get secrets from its vault. The controller cannot log
//! in as them, so it reads their roles.

use std::collections::{BTreeSet, HashMap};
use std::sync::Mutex;

use serde_json::Value;
use tokio::time::Instant;

use super::context::Context;
use super::provision::ProvisionReconciler;
use super::vault::{User, VaultReconciler};
use crate::azure::arm::{ResourceManager, text};
use crate::azure::budget::Budget;
use crate::azure::{self, Kind};
use crate::controller::lock;
use crate::controller::note::Note;
use crate::controller::queue::Next;
use crate::controller::status::Access;
use crate::ticket::{Identity, VaultUrl};

const GET_SECRET: &[u8] = b"Microsoft.KeyVault/vaults/secrets/getSecret/action";
const AUTHORIZATION: &str = "providers/Microsoft.Authorization";
/// Unless a role is missing, it is read again only after this many check intervals.
const INTERVALS: u32 = 20;

/// By a vault's URL and an identity.
#[derive(Default)]
pub struct AccessReconciler {
    found: Mutex<HashMap<(String, String), (Access, Instant)>>,
}

impl AccessReconciler {
    /// `None` until it has been checked.
    pub fn of(&self, vault: &VaultUrl, identity: &Identity) -> Option<Access> {
        let key = (vault.to_string(), identity.to_string());
        lock(&self.found).get(&key).map(|(access, _)| access.clone())
    }

    pub async fn reconcile(
        &self,
        cx: &Context,
        (vaults, provisions): (&VaultReconciler, &ProvisionReconciler),
        key: &str,
    ) -> Result<Next, Note> {
        let Some((url, users)) = vaults.users(cx, key) else {
            lock(&self.found).retain(|(vault, _), _| vault != key);
            return Ok(Next::OnChange);
        };
        let interval = cx.options.check_interval;
        let mut vault = None;
        for (identity, users) in by_identity(cx, &users) {
            let entry = (key.to_owned(), identity);
            let old = lock(&self.found).get(&entry).cloned();
            if old.as_ref().is_some_and(|(_, due)| Instant::now() < *due) {
                continue;
            }
            let old = old.map(|(access, _)| access);
            let (new, intervals) = match check(cx, &url, &mut vault, &entry.1).await {
                Ok(Access::Missing) => (Access::Missing, 1),
                Ok(access) => (access, INTERVALS),
                Err(error) if error.kind() == Kind::Forbidden => {
                    let why = "the controller may not read the identity, or the vault's roles";
                    (Access::Unknown(why.into()), INTERVALS)
                }
                // An outage says nothing new.
                Err(error) => (old.clone().unwrap_or(Access::Unknown(error.to_string())), 1),
            };
            // A deleted identity takes the right to read it along.
            if new == Access::Missing || old == Some(Access::Granted) && new != Access::Granted {
                users.iter().for_each(|user| provisions.repeat(cx, user));
            }
            let is_change = old.as_ref() != Some(&new);
            lock(&self.found).insert(entry, (new, Instant::now() + interval * intervals));
            if is_change {
                cx.announce_status_everywhere();
            }
        }
        Ok(Next::After(interval))
    }
}

fn by_identity<'a>(cx: &Context, users: &'a BTreeSet<User>) -> HashMap<String, Vec<&'a User>> {
    let mut all = HashMap::<_, Vec<_>>::new();
    for user in users {
        let spec = cx.cache.read(&user.0, |known| known.policies.get(&user.1)?.spec.clone().ok());
        for identity in spec.iter().flat_map(|spec| &spec.identities) {
            all.entry(identity.to_string()).or_default().push(user);
        }
    }
    all
}

/// `vault` keeps the vault's resource for the next identity.
async fn check(
    cx: &Context,
    url: &VaultUrl,
    vault: &mut Option<Option<Value>>,
    identity: &str,
) -> Result<Access, azure::Error> {
    let (arm, budget) = cx.resource_manager()?;
    if vault.is_none() {
        *vault = Some(find_vault(arm, url, &budget).await?);
    }
    let Some(Some(vault)) = vault else {
        return Ok(Access::Unknown(
            "the vault is in no subscription that the controller sees".into(),
        ));
    };
    if vault["properties"]["enableRbacAuthorization"] != true {
        return Ok(Access::Unknown("the vault uses access policies, and should use RBAC".into()));
    }
    let Some(identity) = arm.find(identity, &budget).await? else { return Ok(Access::Missing) };
    let scope = format!("{}/{AUTHORIZATION}", text(vault, "/id"));
    // This takes in the identity's groups, and leaves out roles on single secrets.
    let filter =
        format!("atScope() and assignedTo('{}')", text(&identity, "/properties/principalId"));
    let assignments = format!("{scope}/roleAssignments");
    let mut access = Access::Missing;
    for assignment in arm.list_where(&assignments, &[("$filter", &filter)], &budget).await? {
        let guid = text(&assignment, "/properties/roleDefinitionId").rsplit('/').next();
        let id = format!("{scope}/roleDefinitions/{}", guid.unwrap_or_default());
        if !may_get_secrets(&arm.get(&id, &budget).await?) {
            continue;
        } else if text(&assignment, "/properties/condition").is_empty() {
            return Ok(Access::Granted);
        }
        access = Access::Unknown("its role has a condition".into());
    }
    Ok(access)
}

/// A vault's URL does not say where it is.
async fn find_vault(
    arm: &ResourceManager,
    url: &VaultUrl,
    budget: &Budget,
) -> Result<Option<Value>, azure::Error> {
    for subscription in arm.list("/subscriptions", budget).await? {
        let all = format!("{}/providers/Microsoft.KeyVault/vaults", text(&subscription, "/id"));
        let all = match arm.list(&all, budget).await {
            Err(error) if error.kind() == Kind::Forbidden => continue,
            outcome => outcome?,
        };
        let is_it = |vault: &Value| text(vault, "/name").eq_ignore_ascii_case(url.name());
        if let Some(vault) = all.into_iter().find(is_it) {
            return Ok(Some(vault));
        }
    }
    Ok(None)
}

fn may_get_secrets(role: &Value) -> bool {
    let covers = |patterns: &Value| {
        let mut patterns = patterns.as_array().into_iter().flatten().filter_map(Value::as_str);
        patterns.any(|pattern| {
            let pattern = format!("(?i-u)^{}$", regex::escape(pattern).replace(r"\*", ".*"));
            regex::bytes::Regex::new(&pattern).is_ok_and(|pattern| pattern.is_match(GET_SECRET))
        })
    };
    let mut permissions = role["properties"]["permissions"].as_array().into_iter().flatten();
    permissions.any(|given| covers(&given["dataActions"]) && !covers(&given["notDataActions"]))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    #[test]
    fn a_role_counts_by_its_data_actions_less_their_exceptions() {
        for (given, taken, expected) in [
            ("microsoft.keyvault/vaults/secrets/getsecret/action", "", true),
            ("Microsoft.KeyVault/vaults/*", "Microsoft.KeyVault/vaults/keys/*", true),
            ("Microsoft.KeyVault/vaults/*/read", "", false),
            ("Microsoft.KeyVault/vaults/secrets/readMetadata/action", "", false),
            ("*", "Microsoft.KeyVault/*/getSecret/*", false),
        ] {
            let permission =
                json!({"actions": ["*"], "dataActions": [given], "notDataActions": [taken]});
            let role = json!({"properties": {"permissions": [permission]}});
            assert_eq!(super::may_get_secrets(&role), expected, "{given}");
        }
    }
}
