//! The two node roles, and who gets which role on the vault.

use serde_json::{Value, json};
use uuid::Uuid;

use super::{Error, Run, Verb, text};
use crate::azure::Kind;
use crate::azure::arm::Principal;
use crate::ticket::Identity;

const SECRETS_OFFICER: Uuid = uuid::uuid!("b86a8fe4-44ce-4948-aee5-eccb2c155cd7");
const AUTHORIZATION: &str = "providers/Microsoft.Authorization";

/// No built-in role fits a node: Secrets User can list, and Secrets Officer can write.
#[derive(Clone, Copy, PartialEq)]
enum Role {
    Node,
    Reader,
    Writer,
}

const CUSTOM: [(Role, &[&str]); 2] = [
    (Role::Node, &["getSecret/action", "delete", "purge/action"]),
    (Role::Reader, &["getSecret/action"]),
];

impl Role {
    fn name(self) -> &'static str {
        match self {
            Self::Node => "node",
            Self::Reader => "reader",
            Self::Writer => "writer",
        }
    }
}

pub(super) struct Grant {
    role: Role,
    principal: Uuid,
    /// With this, ARM does not refuse an identity that is too new to be replicated.
    kind: Option<&'static str>,
    holder: String,
}

/// The same inputs give the same name, which makes a PUT idempotent and shows what is ours.
fn guid(parts: &[&str]) -> Uuid {
    Uuid::new_v5(
        &Uuid::NAMESPACE_URL,
        format!("bootseal {}", parts.join(" ")).to_lowercase().as_bytes(),
    )
}

/// The role's GUID and the principal.
fn role_and_principal(assignment: &Value) -> [&str; 2] {
    let role = text(assignment, "/properties/roleDefinitionId").rsplit('/').next();
    [role.unwrap_or_default(), text(assignment, "/properties/principalId")]
}

impl Grant {
    pub(super) fn to_login(caller: &Principal) -> Self {
        let kind = Some(if caller.scopes.is_some() { "User" } else { "ServicePrincipal" });
        Self { role: Role::Writer, principal: caller.object_id, kind, holder: "this login".into() }
    }

    fn describe(&self) -> String {
        format!("{} role for {}", self.role.name(), self.holder)
    }
}

impl Run<'_> {
    pub(super) async fn grants(&self) -> Result<Vec<Grant>, Error> {
        let mut grants = Vec::new();
        for &principal in &self.wanted.writers {
            grants.push(Grant {
                role: Role::Writer,
                principal,
                kind: None,
                holder: principal.to_string(),
            });
        }
        for (role, identities) in
            [(Role::Node, &self.wanted.nodes), (Role::Reader, &self.wanted.readers)]
        {
            for identity in identities {
                let found = self.identity(identity).await?;
                let principal = text(&found, "/properties/principalId").parse().unwrap_or_default();
                let holder = format!("identity {}", crate::text::printable(text(&found, "/name")));
                grants.push(Grant { role, principal, kind: Some("ServicePrincipal"), holder });
            }
        }
        Ok(grants)
    }

    async fn identity(&self, identity: &Identity) -> Result<Value, Error> {
        let id = identity.to_string();
        if matches!(identity, Identity::ResourceId(_)) {
            return Ok(self.arm.get(&id, &self.budget).await?);
        }
        let all = format!(
            "/subscriptions/{}/providers/Microsoft.ManagedIdentity/userAssignedIdentities",
            self.wanted.subscription
        );
        let all = self.arm.list(&all, &self.budget).await?;
        let by = |key| {
            all.iter().find(|known| text(&known["properties"], key).eq_ignore_ascii_case(&id))
        };
        match (by("/clientId"), by("/principalId")) {
            (Some(found), _) => Ok(found.clone()),
            (None, Some(found)) => Err(Error::Provision {
                problem: format!(
                    "{id} is an identity's principal ID, and a machine logs in by client ID"
                ),
                remedy: format!(
                    "use {}",
                    crate::text::printable(text(found, "/properties/clientId"))
                ),
            }),
            (None, None) => Err(Error::Provision {
                problem: format!(
                    "no user-assigned identity in the subscription has the client ID {id}"
                ),
                remedy: "see `az identity list -o table`, or give the identity's resource ID"
                    .into(),
            }),
        }
    }

    fn role_guid(&self, role: Role) -> Uuid {
        match role {
            Role::Writer => SECRETS_OFFICER,
            custom => guid(&[&self.wanted.vault_id(), custom.name()]),
        }
    }

    fn role_id(&self, role: Role) -> String {
        format!(
            "{}/{AUTHORIZATION}/roleDefinitions/{}",
            self.wanted.group_id(),
            self.role_guid(role)
        )
    }

    /// A role's name must be unique in the tenant, and a vault's name is.
    fn role_name(&self, role: Role) -> String {
        format!("bootseal {} ({})", role.name(), self.wanted.vault.to_ascii_lowercase())
    }

    /// Those made on the vault itself, not inherited.
    async fn assignments(&self, vault_exists: bool) -> Result<Vec<Value>, Error> {
        if !vault_exists {
            return Ok(Vec::new());
        }
        let vault = self.wanted.vault_id();
        let mut all = self
            .arm
            .list(&format!("{vault}/{AUTHORIZATION}/roleAssignments"), &self.budget)
            .await?;
        all.retain(|assignment| text(assignment, "/properties/scope").eq_ignore_ascii_case(&vault));
        Ok(all)
    }

    fn find<'a>(&self, assignments: &'a [Value], role: Role, principal: Uuid) -> Option<&'a Value> {
        let wanted = [self.role_guid(role), principal].map(|id| id.to_string());
        assignments.iter().find(|assignment| role_and_principal(assignment) == wanted)
    }

    async fn define(&self, role: Role, actions: &[&str]) -> Result<(), Error> {
        let name = self.role_name(role);
        let actions = actions.iter().map(|a| format!("Microsoft.KeyVault/vaults/secrets/{a}"));
        let definition = json!({"properties": {
            "roleName": name,
            "description": "Lets a machine fetch its sealed bootstrap data",
            "assignableScopes": [self.wanted.group_id()],
            "permissions": [{"actions": [], "dataActions": actions.collect::<Vec<_>>()}],
        }});
        match self.arm.put(&self.role_id(role), &definition, &self.budget).await {
            Err(error) if error.kind() == Kind::Exists => Err(Error::Provision {
                problem: format!(
                    "the role \"{name}\" is left from a vault in another resource group"
                ),
                remedy: format!("`az role definition delete --name '{name}' -g THAT_GROUP`"),
            }),
            outcome => Ok(outcome.map(drop)?),
        }
    }

    pub(super) async fn ensure_roles(
        &mut self,
        grants: &[Grant],
        vault_exists: bool,
    ) -> Result<(), Error> {
        let (vault, present) = (self.wanted.vault_id(), self.assignments(vault_exists).await?);
        // An identity that is only implied gets no more than a reader has, if it is one.
        let readers = grants.iter().filter(|grant| grant.role == Role::Reader);
        let readers: Vec<_> = readers.map(|grant| grant.principal).collect();
        let is_reader = |principal| {
            readers.contains(&principal) || self.find(&present, Role::Reader, principal).is_some()
        };
        let is_excess = |grant: &&Grant| {
            self.wanted.nodes_are_implied && grant.role == Role::Node && is_reader(grant.principal)
        };
        let grants: Vec<_> = grants.iter().filter(|grant| !is_excess(grant)).collect();

        for (role, actions) in CUSTOM {
            let name = self.role_name(role);
            let exists = self.arm.find(&self.role_id(role), &self.budget).await?.is_some();
            // Azure shows a deleted role for minutes more. Only an assignment proves it.
            let guid = self.role_guid(role).to_string();
            let is_doubtful = grants.iter().any(|grant| grant.role == role)
                && present.iter().all(|it| role_and_principal(it)[0] != guid);
            if self
                .change(if exists { Verb::Keep } else { Verb::Create }, format!("role \"{name}\""))
                || is_doubtful && !self.wanted.dry_run
            {
                match self.define(role, actions).await {
                    // A login may have the right to assign roles, and not to define them.
                    Err(Error::Azure(error)) if exists && error.kind() == Kind::Forbidden => {}
                    outcome => outcome?,
                }
            }
        }

        for grant in grants {
            let exists = self.find(&present, grant.role, grant.principal).is_some();
            if !self.change(if exists { Verb::Keep } else { Verb::Create }, grant.describe()) {
                continue;
            }
            let (role, principal) =
                (self.role_guid(grant.role).to_string(), grant.principal.to_string());
            let mut assignment = json!({"properties": {
                "roleDefinitionId":
                    format!("/subscriptions/{}/{AUTHORIZATION}/roleDefinitions/{role}", self.wanted.subscription),
                "principalId": principal,
            }});
            if let Some(kind) = grant.kind {
                assignment["properties"]["principalType"] = kind.into();
            }
            let id = format!(
                "{vault}/{AUTHORIZATION}/roleAssignments/{}",
                guid(&[&vault, &role, &principal])
            );
            match self.arm.put(&id, &assignment, &self.budget).await {
                Err(error) if error.kind() != Kind::Exists => return Err(error.into()),
                _ => {}
            }
        }
        Ok(())
    }

    /// A grant that is not there may be a typo, so nothing is changed unless all are.
    pub(super) async fn withdraw(&mut self, grants: &[Grant]) -> Result<(), Error> {
        let present = self.assignments(true).await?;
        let assignments = grants.iter().map(|grant| {
            self.find(&present, grant.role, grant.principal).ok_or_else(|| Error::Provision {
                problem: format!("vault {} has no {}", self.wanted.vault, grant.describe()),
                remedy: "name it as it was granted: with --identity, --reader or --writer".into(),
            })
        });
        for (grant, assignment) in grants.iter().zip(assignments.collect::<Result<Vec<_>, _>>()?) {
            if self.change(Verb::Delete, grant.describe()) {
                self.arm.delete(text(assignment, "/id"), &self.budget).await?;
            }
        }
        Ok(())
    }

    pub(super) async fn remove_roles(&mut self, vault_exists: bool) -> Result<(), Error> {
        let vault = self.wanted.vault_id();
        for assignment in self.assignments(vault_exists).await? {
            let [role, principal] = role_and_principal(&assignment);
            let ours = text(&assignment, "/name") == guid(&[&vault, role, principal]).to_string();
            if ours
                && self.change(Verb::Delete, format!("role assignment of principal {principal}"))
            {
                self.arm.delete(text(&assignment, "/id"), &self.budget).await?;
            }
        }
        for (role, _) in CUSTOM {
            let (id, what) = (self.role_id(role), format!("role \"{}\"", self.role_name(role)));
            if self.arm.find(&id, &self.budget).await?.is_none()
                || !self.change(Verb::Delete, what.clone())
            {
                continue;
            }
            match self.arm.delete(&id, &self.budget).await {
                Err(error) if error.kind() == Kind::Exists => {
                    self.changes.pop();
                    self.change(Verb::Keep, format!("{what}, which is still assigned"));
                }
                outcome => outcome?,
            }
        }
        Ok(())
    }
}
