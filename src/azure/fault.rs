//! What went wrong with one attempt, told from statuses and codes.

use std::time::Duration;

use serde_json::Value;

use crate::text::printable;

/// The cause of a failed request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Kind {
    /// The host's name does not resolve.
    Dns,
    /// The connection was refused, or broke.
    Connection,
    /// The proxy does not let the connection through.
    Proxy,
    /// The server's certificate is not trusted.
    Untrusted,
    /// The certificate is not valid at this time, as when the clock is not set yet.
    Clock,
    /// No whole answer came in time.
    Timeout,
    /// The answer is not the service's JSON, or has no end.
    Garbled,
    /// The host is not one that may be shown a token.
    Misdirected,
    /// The metadata service does not know the identity, or not yet.
    IdentityNotFound,
    /// No login gave a token.
    Login,
    /// A token that should be valid was refused.
    TokenRefused,
    /// The token is of another tenant, or for another audience.
    WrongTenant,
    /// No role allows the request, or not yet.
    NoRole,
    /// The vault uses access policies, and none allows the request.
    NoAccessPolicy,
    /// The vault's firewall does not admit the address.
    Firewall,
    /// The vault takes requests only through a private endpoint.
    PrivateOnly,
    /// The secret is disabled.
    Disabled,
    /// Purge protection, or an Azure Policy, forbids the request.
    Forbidden,
    /// There is no such secret or resource.
    NotFound,
    /// The secret is being deleted.
    BeingDeleted,
    /// The name belongs to a soft-deleted secret.
    SoftDeleted,
    /// Another change is under way, or a new object has not reached this server yet.
    Settling,
    /// Another change to the vault is under way, or a deleted vault holds its name.
    Conflict,
    /// The role assignment or vault name exists already.
    Exists,
    /// The vault has no soft delete, so there is nothing to purge.
    NotSupported,
    /// Too many requests.
    Throttled,
    /// The service is failing or being updated.
    Unavailable,
    /// The service rejects the request as it is.
    Rejected,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Service {
    Metadata,
    Vault,
    #[cfg(feature = "publish")]
    ResourceManager,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{detail}")]
pub struct Fault {
    pub kind: Kind,
    /// Such as `403 ForbiddenByRbac`. It is safe to print.
    pub detail: String,
    pub retry_after: Option<Duration>,
    /// Who failed, if not the service that the request was for.
    pub source_name: Option<&'static str>,
    /// Who was logged in, or trying to.
    pub identity: Option<String>,
}

impl Fault {
    pub fn new(kind: Kind, detail: impl AsRef<str>) -> Self {
        let words: Vec<_> = detail.as_ref().split_whitespace().collect();
        let detail = printable(&words.join(" ").chars().take(1000).collect::<String>());
        Self { kind, detail, retry_after: None, source_name: None, identity: None }
    }

    /// Classifies an answer that is not a success.
    pub fn from_answer(service: Service, status: u16, body: &[u8]) -> Self {
        let body: Value = serde_json::from_slice(body).unwrap_or_default();
        let field = |pointer| body.pointer(pointer).and_then(Value::as_str).unwrap_or_default();
        let (code, inner) = (field("/error/code"), field("/error/innererror/code"));
        let message = field("/error/message");

        let kind = match (service, status) {
            (_, 429) => Kind::Throttled,
            (_, 408 | 500..) | (Service::Metadata, 404 | 410) => Kind::Unavailable,
            (_, ..=399) => Kind::Rejected,
            // The description is the only sign of an identity that is still being attached.
            (Service::Metadata, _) if field("/error_description").contains("dentity not found") => {
                Kind::IdentityNotFound
            }
            (Service::Metadata, _) if !field("/error").is_empty() => Kind::Rejected,
            // Without a code, the answer is a gateway's. Its 404 must not pass for the vault's.
            _ if code.is_empty() => Kind::Garbled,
            (_, 401) if ["AKV10032", "AKV10022"].iter().any(|akv| message.starts_with(akv)) => {
                Kind::WrongTenant
            }
            (Service::Vault, _) => vault_kind(status, code, inner),
            _ => resource_manager_kind(status, code),
        };

        // A vault's messages change over time and could echo a request, so only codes are shown.
        let said = match service {
            Service::Metadata => field("/error_description").to_owned(),
            Service::Vault if kind == Kind::Firewall => {
                let address = message.lines().find_map(|l| l.strip_prefix("Client address: "));
                let address = address.and_then(|a| a.trim().parse::<std::net::IpAddr>().ok());
                address.map_or(inner.into(), |address| format!("{inner}, from {address}"))
            }
            Service::Vault => {
                (if inner.is_empty() { code } else { inner }).chars().take(64).collect()
            }
            #[cfg(feature = "publish")]
            Service::ResourceManager => format!("{code}: {message}"),
        };
        Self::new(kind, format!("{status} {said}"))
    }

    /// Whether another identity might fare better.
    pub fn is_about_identity(&self) -> bool {
        use Kind::*;
        matches!(self.kind, IdentityNotFound | TokenRefused | WrongTenant | NoRole | NoAccessPolicy)
    }
}

fn vault_kind(status: u16, code: &str, inner: &str) -> Kind {
    match (status, code, inner) {
        (401, ..) => Kind::TokenRefused,
        (403, _, "ForbiddenByRbac") => Kind::NoRole,
        (403, _, "ForbiddenByPolicy" | "AccessDenied") => Kind::NoAccessPolicy,
        (403, _, "ForbiddenByFirewall") => Kind::Firewall,
        (403, _, "ForbiddenByConnection") => Kind::PrivateOnly,
        (403, _, "SecretDisabled") => Kind::Disabled,
        (403, ..) => Kind::Forbidden,
        (404, "SecretNotFound", _) => Kind::NotFound,
        (409, _, "ObjectIsBeingDeleted") => Kind::BeingDeleted,
        (409, _, "ObjectIsDeletedButRecoverable") => Kind::SoftDeleted,
        (409, ..) => Kind::Settling,
        (400, "NotSupported", _) => Kind::NotSupported,
        _ => Kind::Rejected,
    }
}

fn resource_manager_kind(status: u16, code: &str) -> Kind {
    match (status, code) {
        (401, "InvalidAuthenticationTokenTenant" | "InvalidAuthenticationTokenAudience") => {
            Kind::WrongTenant
        }
        (401, _) => Kind::TokenRefused,
        // A role that is absent has this code with 404; one that is too new to assign, with 400.
        (404, _) => Kind::NotFound,
        (_, "PrincipalNotFound" | "RoleDefinitionDoesNotExist") => Kind::Settling,
        (_, "ConflictError") => Kind::Conflict,
        (_, "RoleAssignmentExists" | "VaultAlreadyExists" | "RoleDefinitionHasAssignments") => {
            Kind::Exists
        }
        (403, _) => Kind::Forbidden,
        _ => Kind::Rejected,
    }
}
