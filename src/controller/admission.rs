//! The hold: the answer to one admission request. It reads the cache, and calls nobody.

use std::collections::BTreeMap;

use base64::prelude::*;
use k8s_openapi::api::core::v1::ObjectReference;
use kube::ResourceExt;
use kube::api::DynamicObject;
use serde::Deserialize;
use serde_json::{Value, json};

use super::api::{CLUSTER_NAME, PAYLOAD, PROBE_MARK, REFUSED, VALUE, WRITER};
use super::namespace::Namespace;
use super::note::Note;
use super::verdict::{Outcome, judge};
use super::view::{Bootstrap, Given, data};
use crate::Stub;

/// The fields of an AdmissionRequest that matter. It holds a payload, so it has no `Debug`.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Request {
    pub uid: String,
    #[serde(default)]
    pub namespace: String,
    pub user_info: User,
    pub object: DynamicObject,
    pub old_object: Option<DynamicObject>,
    #[serde(default)]
    pub dry_run: bool,
}

#[derive(Deserialize)]
pub struct User {
    #[serde(default)]
    pub username: String,
}

#[derive(Default)]
pub struct Answer {
    pub refusal: Option<Note>,
    /// The machine, for an Event about the refusal.
    pub machine: Option<ObjectReference>,
    pub patch: Vec<Value>,
    pub annotations: BTreeMap<&'static str, String>,
    pub warnings: Vec<String>,
    /// The machine is not known yet, so the rules are left to the controller.
    pub deferred: bool,
}

impl Request {
    /// The Secret as it will be judged, if it is a bootstrap provider's.
    pub fn secret(&self) -> Option<Bootstrap> {
        let mut secret = Bootstrap::read(&self.object)?;
        if secret.given == Given::Plain {
            secret.writer = Some(self.user_info.username.clone());
        }
        Some(secret)
    }

    fn old_stub(&self) -> Option<&Value> {
        let old = self.old_object.as_ref()?;
        Stub::recognise(&data(old, VALUE)?).then(|| &old.data["data"][VALUE])
    }

    /// Sets one label or annotation.
    fn mark(&self, map: &str, key: &str, value: &str) -> Value {
        let meta = &self.object.metadata;
        let present = if map == "labels" { &meta.labels } else { &meta.annotations };
        let mut all = present.clone().unwrap_or_default();
        all.insert(key.into(), value.into());
        json!({"op": "add", "path": format!("/metadata/{map}"), "value": all})
    }
}

pub fn review(known: &Namespace, request: &Request, secret: Option<&Bootstrap>) -> Answer {
    let (object, mut answer) = (&request.object, Answer::default());
    if object.types.as_ref().is_some_and(|types| types.kind == "Seal") {
        let governed = object.labels().get(CLUSTER_NAME).is_some_and(|name| known.governs(name));
        answer.patch.extend(governed.then(|| request.mark("annotations", PROBE_MARK, "active")));
        return answer;
    }
    let Some(secret) = secret else { return answer };
    let machine = known.machine_of(secret);
    let cluster = secret.cluster.as_ref().or(machine.map(|machine| &machine.cluster));
    let Some(cluster) = cluster.filter(|cluster| known.governs(cluster)) else { return answer };
    // What is there already has been read already.
    let old_value = request.old_object.as_ref().map(|old| &old.data["data"][VALUE]);
    if secret.given == Given::Plain && old_value == Some(&object.data["data"][VALUE]) {
        return answer;
    }

    let old_stub = request.old_stub();
    let given = if old_stub.is_some() { Given::Stub } else { secret.given };
    match machine.map(|machine| judge(known, machine, &Bootstrap { given, ..secret.clone() })) {
        None => answer.deferred = true,
        Some(verdict) => {
            if let Some((_, _, decision)) = &verdict.decided {
                answer.annotations = decision.annotations();
                answer.warnings = decision.warnings().map(ToString::to_string).collect();
            }
            match verdict.outcome {
                // A stub exposes nothing, and to refuse one would break a move.
                Outcome::Refuse(note) if secret.given == Given::Plain => {
                    answer.refusal = Some(note);
                }
                Outcome::Wait(note) if given != Given::Stub => {
                    answer.deferred = note.reason == "InfrastructureNotFound";
                    answer.warnings.push(format!("held: {note}"));
                }
                Outcome::Pass(None) => drop(answer.annotations.insert(ENFORCED, "none".into())),
                _ => {}
            }
        }
    }
    answer.annotations.entry(ENFORCED).or_insert("deferred".into());
    if object.data["immutable"] == true && secret.given != Given::Stub {
        let why = "an immutable Secret could never be given its stub";
        answer.refusal.get_or_insert(Note::new(REFUSED, why));
    }
    if answer.refusal.is_some() {
        answer.machine = machine.map(|machine| machine.reference.clone());
        return answer;
    }

    // Exempt payloads are held too: the guard cannot see machines, so it lets only the
    // controller put plaintext in `value`. A `move` keeps the payload out of the patch, which
    // the API server may log.
    let value = format!("/data/{VALUE}");
    if secret.given == Given::Plain {
        answer.patch.push(json!({"op": "move", "from": value, "path": format!("/data/{PAYLOAD}")}));
        answer.patch.push(request.mark("annotations", WRITER, &request.user_info.username));
    }
    if let Some(stub) = old_stub.filter(|_| secret.given != Given::Stub) {
        answer.patch.push(json!({"op": "add", "path": value, "value": stub}));
    }
    // The controller watches only Secrets that have this label.
    if secret.cluster.is_none() {
        answer.patch.push(request.mark("labels", CLUSTER_NAME, cluster));
    }
    answer
}

const ENFORCED: &str = "enforce-policy";

impl Answer {
    /// The AdmissionReview to send back.
    pub fn to_review(&self, uid: &str) -> Value {
        let mut response = json!({
            "uid": uid,
            "allowed": self.refusal.is_none(),
            "auditAnnotations": self.annotations,
            "warnings": self.warnings,
        });
        if let Some(note) = &self.refusal {
            response["status"] =
                json!({"code": 403, "reason": "Forbidden", "message": note.message});
        } else if !self.patch.is_empty() {
            response["patchType"] = "JSONPatch".into();
            response["patch"] = BASE64_STANDARD.encode(json!(self.patch).to_string()).into();
        }
        json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response})
    }
}
