//! The user-assigned identities that a machine may log in with.

use std::fmt;
use std::str::FromStr;

use uuid::Uuid;

use crate::text::{Invalid, serde_as_text};

/// One user-assigned managed identity.
#[derive(Clone, Debug, Eq)]
#[non_exhaustive]
pub enum Identity {
    /// Named by its client ID.
    ClientId(Uuid),
    /// Named by its ARM resource ID.
    ResourceId(String),
}

impl Identity {
    /// Reads one identity, or several with commas between them.
    pub fn parse_list(text: &str) -> Result<Vec<Self>, Invalid> {
        text.split(',').map(str::parse).collect()
    }
}

impl FromStr for Identity {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let text = text.trim();
        if let Ok(client_id) = Uuid::try_parse(text) {
            return Ok(Self::ClientId(client_id));
        }
        let path = match text.split_at_checked("azure://".len()) {
            Some((scheme, path)) if scheme.eq_ignore_ascii_case("azure://") => path,
            _ => text,
        };
        let path = path.trim_matches('/');
        let lower = path.to_ascii_lowercase();
        match lower.split('/').collect::<Vec<_>>()[..] {
            [
                "subscriptions",
                subscription,
                "resourcegroups",
                group,
                "providers",
                "microsoft.managedidentity",
                "userassignedidentities",
                name,
            ] if [subscription, group, name].into_iter().all(is_arm_name) => {
                Ok(Self::ResourceId(format!("/{path}")))
            }
            _ => Err(Invalid::new(
                "an identity is a client ID, or a resource ID such as /subscriptions/…/\
                 resourceGroups/…/providers/Microsoft.ManagedIdentity/userAssignedIdentities/NAME",
            )),
        }
    }
}

/// Whether `name` can be one segment of an ARM path.
pub(crate) fn is_arm_name(name: &str) -> bool {
    (1..=128).contains(&name.chars().count())
        && !name.ends_with('.')
        && name.chars().all(|c| c.is_alphanumeric() || "-_.()".contains(c))
}

/// ARM ignores letter case, and its own answers vary in it.
impl PartialEq for Identity {
    fn eq(&self, other: &Self) -> bool {
        self.to_string().eq_ignore_ascii_case(&other.to_string())
    }
}

impl fmt::Display for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::ClientId(id) => id.fmt(f),
            Self::ResourceId(id) => f.write_str(id),
        }
    }
}

serde_as_text!(Identity);

#[cfg(test)]
mod tests {
    use super::*;

    const ID: &str = "/subscriptions/s/resourceGroups/G/providers/Microsoft.ManagedIdentity/\
                      userAssignedIdentities/nodes";

    #[test]
    fn every_spelling_of_a_resource_id_is_the_same_identity() {
        let plain: Identity = ID.parse().unwrap();
        for spelling in
            [format!("azure://{ID}"), format!("AZURE:/{ID}"), ID.to_uppercase(), format!(" {ID}/")]
        {
            assert_eq!(spelling.parse::<Identity>().unwrap(), plain, "{spelling}");
        }
    }

    #[test]
    fn a_list_keeps_its_order_and_has_no_empty_entry() {
        let client = "33333333-3333-3333-3333-333333333333";
        let list = Identity::parse_list(&format!("{ID}, {client}")).unwrap();
        assert_eq!(list.iter().map(Identity::to_string).collect::<Vec<_>>(), [ID, client]);
        for bad in ["", "nodes", &format!("{client},"), &format!("{ID}$(id)")] {
            assert!(Identity::parse_list(bad).is_err(), "{bad}");
        }
    }
}
