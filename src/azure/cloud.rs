//! Which hosts belong to Azure, and so may be shown a token.

use std::fmt;
use std::str::FromStr;

use crate::text::{Invalid, words};
use crate::ticket::VaultUrl;

words! {
    /// One of Azure's public clouds.
    pub enum Cloud {
        /// Global Azure.
        Public = "public",
        /// Azure Government.
        UsGovernment = "usgov",
        /// Azure in China.
        China = "china",
    }
}

impl Cloud {
    pub(super) const ALL: [Self; 3] = [Self::Public, Self::UsGovernment, Self::China];

    pub(super) fn vault_suffix(self) -> Suffix {
        let domain = match self {
            Self::Public => "vault.azure.net",
            Self::UsGovernment => "vault.usgovcloudapi.net",
            Self::China => "vault.azure.cn",
        };
        Suffix { domain: domain.into(), port: None }
    }

    #[cfg(feature = "publish")]
    pub(super) fn resource_manager(self) -> &'static str {
        match self {
            Self::Public => "https://management.azure.com/",
            Self::UsGovernment => "https://management.usgovcloudapi.net/",
            Self::China => "https://management.chinacloudapi.cn/",
        }
    }

    #[cfg(feature = "publish")]
    pub(super) fn authority(self) -> &'static str {
        match self {
            Self::Public => "https://login.microsoftonline.com",
            Self::UsGovernment => "https://login.microsoftonline.us",
            Self::China => "https://login.chinacloudapi.cn",
        }
    }
}

/// The domain under which a cloud's vaults are, with a port if it is not 443.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Suffix {
    domain: String,
    port: Option<u16>,
}

impl Suffix {
    /// Whether the vault's host is this domain, or ends in it at a dot.
    pub(super) fn covers(&self, vault: &VaultUrl) -> bool {
        let name = vault.host().strip_suffix(&self.domain);
        name.is_some_and(|name| name.is_empty() || name.ends_with('.'))
    }

    /// The scope of a token for the vaults under this domain.
    pub(super) fn scope(&self) -> String {
        format!("https://{}/.default", self.domain)
    }

    pub(super) fn vault(&self, name: &str) -> Result<VaultUrl, Invalid> {
        let valid = (3..=24).contains(&name.len())
            && name.starts_with(|c: char| c.is_ascii_alphabetic())
            && name
                .split('-')
                .all(|word| !word.is_empty() && word.bytes().all(|b| b.is_ascii_alphanumeric()));
        if !valid {
            return Err(Invalid::new(
                "a vault is an https URL, or a name: 3 to 24 letters, digits and single hyphens, \
                 starting with a letter",
            ));
        }
        format!("https://{name}.{self}").parse()
    }
}

impl FromStr for Suffix {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let url: VaultUrl = format!("https://{}", text.trim_start_matches('.'))
            .parse()
            .map_err(|_| Invalid::new("expected a domain, such as vault.example.com"))?;
        Ok(Self { domain: url.host().into(), port: url.url().port() })
    }
}

impl fmt::Display for Suffix {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.domain)?;
        self.port.map_or(Ok(()), |port| write!(f, ":{port}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_suffix_covers_only_hosts_that_end_in_it_at_a_dot() {
        let covers = |url: &str| Cloud::Public.vault_suffix().covers(&url.parse().unwrap());
        assert!(covers("https://Prod.Vault.Azure.Net:443/"));
        assert!(!covers("https://prodvault.azure.net"));
        assert!(!covers("https://prod.vault.azure.net.example.com"));
        assert!("https://prod.vault.azure.net@example.com".parse::<VaultUrl>().is_err());
    }

    #[test]
    fn a_name_must_be_one_that_azure_allows() {
        let suffix = Cloud::China.vault_suffix();
        assert_eq!(suffix.vault("Prod-1").unwrap().to_string(), "https://prod-1.vault.azure.cn");
        for name in ["ab", "1abc", "a--b", "abc-", "a.b.c", "evil.com/", &"a".repeat(25)] {
            assert!(suffix.vault(name).is_err(), "{name}");
        }
    }
}
