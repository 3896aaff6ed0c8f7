//! The variables that set a login up: the Azure SDKs' `AZURE_*`, and azurerm's `ARM_*`.
//!
//! A secret is only ever sent with the client ID of its own family.

pub fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

/// The first of these that is set.
pub fn any(names: &[&str]) -> Option<String> {
    names.iter().find_map(|name| variable(name))
}

/// One of azurerm's switches, such as `ARM_USE_OIDC`.
pub fn switch(name: &str) -> Result<Option<bool>, String> {
    let parse = |value: String| match value.trim().to_ascii_lowercase().as_str() {
        "true" | "t" | "1" => Ok(true),
        "false" | "f" | "0" => Ok(false),
        _ => Err(format!("{name} is neither true nor false")),
    };
    variable(name).map(parse).transpose()
}

/// One of azurerm's, which may also be in the file that `NAME_FILE_PATH` names.
pub fn value_or_file(name: &str) -> Result<Option<String>, String> {
    let read = |path| std::fs::read(path).map_err(|error| format!("{name}_FILE_PATH: {error}"));
    let saved = variable(&format!("{name}_FILE_PATH")).map(read).transpose()?;
    let saved = saved.map(|bytes| crate::text::decode(&bytes).trim().to_owned());
    match (variable(name).map(|value| value.trim().to_owned()), saved) {
        (Some(given), Some(saved)) if given != saved => {
            Err(format!("{name} and {name}_FILE_PATH differ"))
        }
        (given, saved) => Ok(given.or(saved)),
    }
}

/// Whose login it is.
pub struct Client {
    pub tenant: String,
    pub id: String,
}

impl Client {
    /// From the variables that start with `family`, if they name a client.
    pub fn find(family: &str) -> Result<Option<Self>, String> {
        let name = format!("{family}_CLIENT_ID");
        let id = if family == "ARM" { value_or_file(&name)? } else { variable(&name) };
        let Some(id) = id else { return Ok(None) };
        let name = format!("{family}_TENANT_ID");
        Ok(Some(Self { tenant: variable(&name).ok_or(format!("{name} is not set"))?, id }))
    }

    pub fn need(family: &str) -> Result<Self, String> {
        Self::find(family)?.ok_or(format!("{family}_CLIENT_ID is not set"))
    }
}
