//! What Azure's refusals mean, told from statuses and codes.

use std::time::Duration;

use azure_core::http::RawResponse;
use azure_core::http::headers::RETRY_AFTER;
use serde_json::Value;

use crate::net::fault::{Fault, Kind};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Service {
    Metadata,
    Vault,
    #[cfg(feature = "publish")]
    ResourceManager,
}

/// Passes a success through, and classifies anything else.
pub fn successful(service: Service, response: RawResponse) -> Result<RawResponse, Fault> {
    if response.status().is_success() {
        return Ok(response);
    }
    let asked = response.headers().get_optional_str(&RETRY_AFTER).and_then(|s| s.parse().ok());
    Err(Fault {
        retry_after: asked.map(Duration::from_secs),
        ..Fault::from_answer(service, response.status().into(), response.body())
    })
}

impl Fault {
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
        (404, "SecretNotFound" | "KeyNotFound", _) => Kind::NotFound,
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
        (_, "MissingSubscriptionRegistration" | "SubscriptionNotRegistered") => Kind::Unregistered,
        (409, "OperationNotAllowed") => Kind::NotSupported,
        // A role that is absent has this code with 404; one that is too new to assign, with 400.
        (404, _) => Kind::NotFound,
        (_, "PrincipalNotFound" | "RoleDefinitionDoesNotExist") => Kind::Settling,
        (_, "ConflictError") => Kind::Conflict,
        (_, "RoleAssignmentExists" | "VaultAlreadyExists" | "RoleDefinitionHasAssignments") => {
            Kind::Exists
        }
        (_, "RoleDefinitionWithSameNameExists") => Kind::Exists,
        (403, _) => Kind::Forbidden,
        _ => Kind::Rejected,
    }
}

#[cfg(all(test, feature = "publish"))]
mod tests;
