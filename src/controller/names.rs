//! The names and addresses that the operator lets a tenant put in a certificate.

use std::net::IpAddr;
use std::str::FromStr;

use ipnet::IpNet;
use regex::Regex;
use rustls::pki_types::ServerName;

use super::allow::not_allowed;
use super::note::{Note, Reason};
use crate::text::{Invalid, printable};

/// An address, a range such as `10.0.0.0/8`, or a DNS name. In a name, `*` stands for any part of
/// one label, and `{namespace}` and `{cluster}` for the tenant's own.
#[derive(Clone, Debug)]
pub struct NamePattern(Pattern);

#[derive(Clone, Debug)]
enum Pattern {
    Addresses(IpNet),
    Names(String),
}

impl FromStr for NamePattern {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let text = text.trim().to_ascii_lowercase();
        if let Some(range) = text.parse().ok().or(text.parse::<IpAddr>().ok().map(IpNet::from)) {
            return Ok(Self(Pattern::Addresses(range)));
        }
        let example = text.replace("{namespace}", "a").replace("{cluster}", "a").replace('*', "a");
        let is_name = matches!(ServerName::try_from(example), Ok(ServerName::DnsName(_)));
        is_name.then_some(Self(Pattern::Names(text))).ok_or(Invalid::new(
            "expected an address, a range, or a DNS name with *, {namespace} or {cluster}",
        ))
    }
}

/// A name or an address that is valid, and no wildcard.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum AltName {
    Dns(String),
    Address(IpAddr),
}

impl std::fmt::Display for AltName {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Dns(name) => name.fmt(f),
            Self::Address(address) => address.fmt(f),
        }
    }
}

impl AltName {
    pub fn parse(text: &str) -> Result<Self, Note> {
        match ServerName::try_from(text) {
            Ok(ServerName::IpAddress(address)) => Ok(Self::Address(address.into())),
            Ok(ServerName::DnsName(_)) => {
                Ok(Self::Dns(text.trim_end_matches('.').to_ascii_lowercase()))
            }
            _ => {
                let message = format!(
                    "\"{}\" is no address or DNS name; wildcards and templates are refused",
                    printable(text)
                );
                Err(Note::new(Reason::NotAllowed, message))
            }
        }
    }
}

/// What every cluster needs.
const ALWAYS: [&str; 8] = [
    "localhost",
    "127.0.0.1",
    "::1",
    "10.96.0.1",
    "kubernetes",
    "kubernetes.default",
    "kubernetes.default.svc",
    "kubernetes.default.svc.cluster.local",
];

/// Checks one name for one tenant's cluster.
pub fn admit(
    patterns: &[NamePattern],
    (namespace, cluster): (&str, &str),
    text: &str,
) -> Result<AltName, Note> {
    let name = AltName::parse(text)?;
    let matches = |NamePattern(pattern): &NamePattern| match (pattern, &name) {
        (Pattern::Addresses(range), AltName::Address(address)) => range.contains(address),
        (Pattern::Names(pattern), AltName::Dns(name)) => {
            let own = pattern.replace("{namespace}", namespace).replace("{cluster}", cluster);
            let source = regex::escape(&own).replace(r"\*", "[a-z0-9_-]*");
            Regex::new(&format!("^{source}$")).is_ok_and(|whole| whole.is_match(name))
        }
        _ => false,
    };
    match ALWAYS.contains(&&*name.to_string()) || patterns.iter().any(matches) {
        true => Ok(name),
        false => Err(not_allowed(format_args!("the name {name}"), "certificateNames")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tenant_gets_its_own_names_and_no_other() {
        let patterns =
            ["{cluster}-*", "*.{namespace}.example.com", "10.0.0.0/16"].map(|p| p.parse().unwrap());
        let is_admitted = |name| admit(&patterns, ("team", "prod"), name).is_ok();
        for name in ["prod-cp-1", "API.team.example.com.", "10.0.3.4", "kubernetes"] {
            assert!(is_admitted(name), "{name}");
        }
        for name in [
            "intranet",
            "prod-1.example.com",
            "a.other.example.com",
            "a.b.team.example.com",
            "*.team.example.com",
            "a.teamxexample.com",
            "10.1.0.1",
            "::ffff:10.0.0.1",
            "prod-1\n",
            "{{ host }}",
        ] {
            assert!(!is_admitted(name), "{name}");
        }
        assert!("{tenant}.example.com".parse::<NamePattern>().is_err());
    }
}
