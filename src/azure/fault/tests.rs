use serde_json::json;

use super::*;
use crate::net::retry::Patience::{For, None as Fail, ToDeadline as Wait};
use crate::net::retry::{Call, Patience, Side, patience, pause};

fn answer(service: Service, status: u16, code: &str, inner: &str, message: &str) -> Fault {
    let body = match service {
        Service::Metadata => json!({"error": code, "error_description": message}),
        _ => json!({"error": {"code": code, "message": message, "innererror": {"code": inner}}}),
    };
    Fault::from_answer(service, status, body.to_string().as_bytes())
}

fn seconds(n: u64) -> Patience {
    For(Duration::from_secs(n))
}

#[test]
fn every_known_vault_answer_has_its_verdict() {
    use Call::*;
    // status, code, inner code, message, call → on a node, for an operator
    let table = [
        (401, "Unauthorized", "", "AKV10000: no token", Read, Wait, Wait),
        (401, "Unauthorized", "", "AKV10046: now and then", Read, Wait, Wait),
        (401, "Unauthorized", "", "AKV10032: issuer", Read, Fail, Fail),
        (401, "Unauthorized", "", "AKV10022: audience", Read, Fail, Fail),
        (404, "SecretNotFound", "", "", Read, seconds(30), seconds(2)),
        (404, "SecretNotFound", "", "", Probe, Fail, Fail),
        (404, "SecretNotFound", "", "", Delete, Fail, Fail),
        (404, "SecretNotFound", "", "", Purge, seconds(10), seconds(10)),
        (404, "SecretNotFound", "", "", PurgeIfThere, seconds(10), Fail),
        (403, "Forbidden", "SecretDisabled", "", Read, Fail, Fail),
        (403, "Forbidden", "ForbiddenByRbac", "", Read, Wait, Wait),
        (403, "Forbidden", "ForbiddenByRbac", "", Write, Wait, Wait),
        (403, "Forbidden", "ForbiddenByRbac", "", Delete, seconds(10), Fail),
        (403, "Forbidden", "ForbiddenByPolicy", "", Read, Wait, Fail),
        (403, "Forbidden", "ForbiddenByFirewall", "", Read, Wait, Fail),
        (403, "Forbidden", "ForbiddenByConnection", "", Read, Wait, Fail),
        (403, "Forbidden", "", "purge protection", Purge, Fail, Fail),
        (409, "Conflict", "ObjectIsBeingDeleted", "", Purge, Wait, Wait),
        (409, "Conflict", "ObjectIsBeingDeleted", "", Write, Fail, Fail),
        (409, "Conflict", "ObjectIsDeletedButRecoverable", "", Write, Fail, Fail),
        (409, "Conflict", "ObjectIsBeingRecovered", "", Write, Wait, Wait),
        (400, "NotSupported", "", "", Purge, Fail, Fail),
        (400, "BadParameter", "SecretTooLarge", "", Write, Fail, Fail),
        (400, "BadParameter", "", "invalid name", Write, Fail, Fail),
        (405, "MethodNotAllowed", "", "", Write, Fail, Fail),
        (429, "Throttled", "", "", Write, Wait, Wait),
        (408, "", "", "", Read, Wait, Wait),
        (500, "InternalError", "", "", Read, Wait, Wait),
        (503, "ServiceUnavailable", "", "", Delete, Wait, Wait),
        (302, "", "", "", Read, Fail, Fail),
    ];
    for (status, code, inner, message, call, node, operator) in table {
        let kind = answer(Service::Vault, status, code, inner, message).kind;
        let verdicts = [Side::Node, Side::Operator].map(|side| patience(side, call, kind));
        assert_eq!(verdicts, [node, operator], "{status} {code} {inner} {message} on {call:?}");
    }
}

#[test]
fn every_known_metadata_answer_has_its_verdict() {
    for (status, code, description, verdict) in [
        (400, "invalid_request", "Required metadata header not specified", Fail),
        (400, "invalid_request", "Identity not found", Wait),
        (400, "invalid_request", "Multiple user assigned identities exist", Fail),
        (400, "invalid_resource", "", Fail),
        (404, "", "", Wait),
        (410, "", "", Wait),
        (429, "", "", Wait),
        (500, "unknown", "", Wait),
    ] {
        let kind = answer(Service::Metadata, status, code, "", description).kind;
        assert_eq!(patience(Side::Node, Call::Read, kind), verdict, "{status} {description}");
    }
}

#[test]
fn every_known_resource_manager_answer_has_its_verdict() {
    for (status, code, verdict) in [
        (400, "PrincipalNotFound", Wait),
        (400, "RoleDefinitionDoesNotExist", Wait),
        (409, "ConflictError", seconds(30)),
        (404, "RoleDefinitionDoesNotExist", Fail),
        (429, "TooManyRequests", Wait),
        (409, "RoleAssignmentExists", Fail),
        (400, "RoleAssignmentUpdateNotPermitted", Fail),
        (400, "RoleAssignmentLimitExceeded", Fail),
        (409, "RoleDefinitionHasAssignments", Fail),
        (400, "VaultNameNotValid", Fail),
        (409, "VaultAlreadyExists", Fail),
        (400, "BadRequest", Fail),
        (403, "AuthorizationFailed", Fail),
    ] {
        let kind = answer(Service::ResourceManager, status, code, "", "").kind;
        assert_eq!(patience(Side::Operator, Call::Write, kind), verdict, "{code}");
    }
}

#[test]
fn a_gateways_404_does_not_mean_that_the_secret_is_gone() {
    assert_eq!(Fault::from_answer(Service::Vault, 404, b"<html>").kind, Kind::Garbled);
}

#[test]
fn pauses_double_to_a_cap_and_honour_retry_after() {
    let mut throttled = Fault::new(Kind::Throttled, "");
    let pauses: Vec<_> = (1..=7).map(|n| pause(&throttled, n, 0.0).as_secs()).collect();
    assert_eq!(pauses, [1, 2, 4, 8, 16, 16, 16]);
    assert_eq!(pause(&throttled, 2, 1.0).as_secs(), 3);
    throttled.retry_after = Some(Duration::from_secs(40));
    assert_eq!(pause(&throttled, 1, 0.0).as_secs(), 40);
}
