//! What a ticket tells the machine, besides where its payload is.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use rustls::pki_types::{CertificateDer, pem::PemObject};
use serde::{Deserialize, Serialize};
use url::Url;

use crate::text::{self, Invalid};

/// Settings for the machine. They travel in the stub, since the payload's own come too late.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct NodeOptions {
    /// The egress proxy for the vault and the agent's download.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub proxy: Option<Proxy>,
    /// Trust roots besides the system's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub roots: Option<Roots>,
    /// How long the boot may wait for the payload.
    #[serde(skip_serializing_if = "Option::is_none", with = "whole_seconds")]
    pub boot_deadline: Option<Duration>,
    /// How long the unit keeps trying after that.
    #[serde(skip_serializing_if = "Option::is_none", with = "whole_seconds")]
    pub deadline: Option<Duration>,
    /// Leave the secrets for someone else to delete.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub keep: bool,
    /// Where to get the agent if the image has none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub agent: Option<AgentDownload>,
}

impl NodeOptions {
    /// The defaults of the two deadlines.
    pub(crate) const BOOT_DEADLINE: Duration = Duration::from_secs(180);
    pub(crate) const DEADLINE: Duration = Duration::from_secs(3600);
}

mod whole_seconds {
    use super::*;

    pub fn serialize<S: serde::Serializer>(d: &Option<Duration>, to: S) -> Result<S::Ok, S::Error> {
        d.map(|d| u32::try_from(d.as_secs()).unwrap_or(u32::MAX)).serialize(to)
    }

    pub fn deserialize<'de, D: serde::Deserializer<'de>>(
        from: D,
    ) -> Result<Option<Duration>, D::Error> {
        Ok(Option::<u32>::deserialize(from)?.map(|seconds| Duration::from_secs(seconds.into())))
    }
}

/// A static `bootseal-agent` binary to download.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct AgentDownload {
    url: Url,
    #[serde(with = "hex")]
    sha256: [u8; 32],
}

impl AgentDownload {
    /// Checks an `http` or `https` URL and the binary's SHA-256 in hexadecimal.
    pub fn new(url: &str, sha256: &str) -> Result<Self, Invalid> {
        let url = web_url(url).filter(|url| url.username().is_empty() && url.password().is_none());
        Ok(Self {
            url: url.ok_or(Invalid::new("the agent's URL must be http(s), with no user name"))?,
            sha256: hex::FromHex::from_hex(sha256.trim())
                .map_err(|_| Invalid::new("the agent's SHA-256 must be 64 hexadecimal digits"))?,
        })
    }

    pub(crate) fn expose(&self) -> &Url {
        &self.url
    }

    pub(crate) fn sha256(&self) -> String {
        hex::encode(self.sha256)
    }

    /// The URL without its query, which may be a signature.
    pub fn location(&self) -> &str {
        &self.url[..url::Position::AfterPath]
    }
}

fn web_url(text: &str) -> Option<Url> {
    Url::parse(text.trim()).ok().filter(|url| matches!(url.scheme(), "http" | "https"))
}

/// An HTTP proxy. `Display` and `Debug` leave out its password.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Proxy(Url);

impl Proxy {
    pub(crate) fn expose(&self) -> &Url {
        &self.0
    }
}

impl FromStr for Proxy {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        web_url(text).map(Self).ok_or(Invalid::new("a proxy is a URL such as http://proxy:3128"))
    }
}

impl TryFrom<String> for Proxy {
    type Error = Invalid;

    fn try_from(text: String) -> Result<Self, Invalid> {
        text.parse()
    }
}

impl fmt::Display for Proxy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.origin().ascii_serialization())
    }
}

impl fmt::Debug for Proxy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// Certificates to trust. Only certificates are kept, so a key in the same file goes no further.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "Vec<String>", into = "Vec<String>")]
pub struct Roots(Vec<CertificateDer<'static>>);

impl Roots {
    /// Reads a PEM file's bytes.
    pub fn from_pem(bytes: &[u8]) -> Result<Self, Invalid> {
        let text = text::decode(bytes);
        let found = CertificateDer::pem_slice_iter(text.as_bytes()).collect::<Result<_, _>>();
        Self::checked(found.map_err(|_| Invalid::new("its PEM is damaged"))?)
    }

    /// Those of `certificates` that can serve as roots, if any can.
    #[cfg(feature = "node")]
    pub(crate) fn usable(certificates: &[CertificateDer<'static>]) -> Option<Self> {
        let is_usable =
            |der: &&CertificateDer| rustls::RootCertStore::empty().add((*der).clone()).is_ok();
        Self::checked(certificates.iter().filter(is_usable).cloned().collect()).ok()
    }

    fn checked(certificates: Vec<CertificateDer<'static>>) -> Result<Self, Invalid> {
        match rustls::RootCertStore::empty().add_parsable_certificates(certificates.clone()) {
            (1.., 0) => Ok(Self(certificates)),
            (_, 0) => Err(Invalid::new("it holds no `-----BEGIN CERTIFICATE-----` block")),
            _ => Err(Invalid::new("it holds a certificate that cannot be parsed")),
        }
    }

    /// The certificates, as DER.
    pub fn certificates(&self) -> &[CertificateDer<'static>] {
        &self.0
    }
}

impl TryFrom<Vec<String>> for Roots {
    type Error = Invalid;

    fn try_from(encoded: Vec<String>) -> Result<Self, Invalid> {
        use base64::prelude::*;
        let decoded = encoded.iter().map(|der| BASE64_STANDARD.decode(der).map(Into::into));
        let decoded = decoded.collect::<Result<_, _>>();
        Self::checked(decoded.map_err(|_| Invalid::new("a trust root is not base64"))?)
    }
}

impl From<Roots> for Vec<String> {
    fn from(roots: Roots) -> Self {
        use base64::prelude::*;
        roots.0.iter().map(|der| BASE64_STANDARD.encode(der)).collect()
    }
}

impl NodeOptions {
    /// The secrets of others that these settings put in a stub, and so in plain custom data.
    pub fn exposed_secrets(&self) -> Vec<&'static str> {
        let proxy = self.proxy.as_ref().is_some_and(|proxy| proxy.0.password().is_some());
        let signed = self.agent.as_ref().is_some_and(|agent| agent.url.query().is_some());
        [(proxy, "the proxy's password"), (signed, "the query of the agent's URL")]
            .into_iter()
            .filter_map(|(is_there, what)| is_there.then_some(what))
            .collect()
    }
}
