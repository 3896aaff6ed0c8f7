//! What went wrong with one attempt.

use std::time::Duration;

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
    /// A vault, role or assignment of this name exists already, or the role is still assigned.
    Exists,
    /// The vault has no soft delete, or the VM no boot diagnostics.
    NotSupported,
    /// The subscription is not registered for the resource's provider.
    Unregistered,
    /// Too many requests.
    Throttled,
    /// The service is failing or being updated.
    Unavailable,
    /// The service rejects the request as it is.
    Rejected,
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
    /// Whether that identity never deletes, and so should not be given the right.
    pub reads_only: bool,
}

impl Fault {
    pub fn new(kind: Kind, detail: impl AsRef<str>) -> Self {
        let words: Vec<_> = detail.as_ref().split_whitespace().collect();
        let detail = printable(&words.join(" ").chars().take(1000).collect::<String>());
        Self {
            kind,
            detail,
            retry_after: None,
            source_name: None,
            identity: None,
            reads_only: false,
        }
    }
}
