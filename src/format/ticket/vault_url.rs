//! A vault's address.

use std::fmt;
use std::str::FromStr;

use url::Url;

use crate::text::{Invalid, serde_as_text};

/// `https://host[:port]`, and nothing more.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct VaultUrl(Url);

impl VaultUrl {
    /// The host name, in lower case.
    pub fn host(&self) -> &str {
        self.0.host_str().unwrap_or_default()
    }

    /// The vault's name, which is the first label of its host.
    pub fn name(&self) -> &str {
        self.host().split('.').next().unwrap_or_default()
    }

    pub(crate) fn url(&self) -> &Url {
        &self.0
    }
}

impl FromStr for VaultUrl {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let plain_host =
            |host: &str| host.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'-' || b == b'.');
        match Url::parse(text.trim()) {
            Ok(url)
                if url.scheme() == "https"
                    && url.host_str().is_some_and(plain_host)
                    && url.as_str() == format!("{}/", url.origin().ascii_serialization()) =>
            {
                Ok(Self(url))
            }
            _ => Err(Invalid::new(
                "a vault's URL is https://NAME.vault.azure.net or the like, with no path",
            )),
        }
    }
}

impl fmt::Display for VaultUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0.as_str().trim_end_matches('/'))
    }
}

serde_as_text!(VaultUrl);
