//! The variables that set a login up: the Azure SDKs' `AZURE_*`, and azurerm's `ARM_*`.
//!
//! A secret is only ever sent with the client ID of its own family.

use std::collections::BTreeMap;

/// By default, the environment.
#[derive(Clone, Default)]
pub struct Variables {
    /// Set for one that logs in just as azurerm does. These rank over the environment.
    azurerm: Option<BTreeMap<String, String>>,
}

/// Whose login it is.
pub struct Client {
    pub tenant: String,
    pub id: String,
}

impl Variables {
    /// `given` has a provider block's arguments, each under the name of its variable.
    #[cfg(feature = "terraform")]
    pub fn of_azurerm(given: BTreeMap<String, String>) -> Self {
        Self { azurerm: Some(given) }
    }

    pub fn is_azurerm(&self) -> bool {
        self.azurerm.is_some()
    }

    pub fn get(&self, name: &str) -> Option<String> {
        let set = |value: &String| !value.is_empty();
        let inherited = || std::env::var(name).ok().filter(set);
        let Some(given) = &self.azurerm else { return inherited() };
        let is_on_aks = || self.switch("ARM_USE_AKS_WORKLOAD_IDENTITY") == Ok(Some(true));
        let value = || given.get(name).cloned().filter(set).or_else(inherited);
        match name {
            "AZURE_CLIENT_SECRET" => None,
            "AZURE_FEDERATED_TOKEN_FILE" | "AZURE_CLIENT_ID" | "AZURE_TENANT_ID" => {
                value().filter(|_| is_on_aks())
            }
            "ARM_USE_MSI" | "ARM_USE_OIDC" => value().or(Some("false".into())),
            _ => value(),
        }
    }

    /// The first of these that is set.
    pub fn any(&self, names: &[&str]) -> Option<String> {
        names.iter().find_map(|name| self.get(name))
    }

    /// One of azurerm's switches, such as `ARM_USE_OIDC`.
    pub fn switch(&self, name: &str) -> Result<Option<bool>, String> {
        let parse = |value: String| match value.trim().to_ascii_lowercase().as_str() {
            "true" | "t" | "1" => Ok(true),
            "false" | "f" | "0" => Ok(false),
            _ => Err(format!("{name} is neither true nor false")),
        };
        self.get(name).map(parse).transpose()
    }

    /// One of azurerm's, which may also be in the file that `NAME_FILE_PATH` names.
    pub fn value_or_file(&self, name: &str) -> Result<Option<String>, String> {
        let read = |path| std::fs::read(path).map_err(|error| format!("{name}_FILE_PATH: {error}"));
        let saved = self.get(&format!("{name}_FILE_PATH")).map(read).transpose()?;
        let saved = saved.map(|bytes| crate::text::decode(&bytes).trim().to_owned());
        match (self.get(name).map(|value| value.trim().to_owned()), saved) {
            (Some(given), Some(saved)) if given != saved => {
                Err(format!("{name} and {name}_FILE_PATH differ"))
            }
            (given, saved) => Ok(given.or(saved)),
        }
    }

    /// From the variables that start with `family`, if they name a client.
    pub fn client(&self, family: &str) -> Result<Option<Client>, String> {
        let name = format!("{family}_CLIENT_ID");
        let id = if family == "ARM" { self.value_or_file(&name)? } else { self.get(&name) };
        let Some(id) = id else { return Ok(None) };
        let name = format!("{family}_TENANT_ID");
        Ok(Some(Client { tenant: self.get(&name).ok_or(format!("{name} is not set"))?, id }))
    }

    pub fn need_client(&self, family: &str) -> Result<Client, String> {
        self.client(family)?.ok_or(format!("{family}_CLIENT_ID is not set"))
    }
}
