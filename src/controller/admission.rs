//! The hold: the answer to one admission request. It reads the cache, and calls nobody.
//!
//! It holds what it does not like and does not refuse it, since the kubeadm provider lets the token
//! of a refused Secret die. The leader then decides.

use std::collections::BTreeMap;

use base64::prelude::*;
use kube::ResourceExt;
use kube::api::DynamicObject;
use serde::Deserialize;
use serde_json::{Value, json};

use super::api::{CLUSTER_NAME, PAYLOAD, PREVIOUS, PROBE_MARK, VALUE, WRITER};
use super::namespace::Namespace;
use super::note::Reason;
use super::plan::{Step, step};
use super::verdict::{Outcome, judge, too_large};
use super::view::{Bootstrap, Given, MAX_SECRET, SecretMeta};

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
    pub refusal: Option<String>,
    pub holds: bool,
    pub patch: Vec<Value>,
    pub annotations: BTreeMap<&'static str, String>,
    pub warnings: Vec<String>,
    /// The machine is not known yet, so the rules are left to the controller.
    pub deferred: bool,
}

impl Request {
    fn is_probe(&self) -> bool {
        self.object.types.as_ref().is_some_and(|types| types.kind == "Seal")
    }

    /// Its cluster, if it is a guarded one. Nothing else is worth a look at its data.
    pub fn guarded_cluster(&self, known: &Namespace) -> Option<String> {
        let labelled = self.object.labels().get(CLUSTER_NAME).cloned();
        if self.is_probe() {
            return labelled.filter(|cluster| known.guards(cluster));
        }
        let meta = SecretMeta::read(&self.object)?;
        match labelled {
            Some(cluster) => known.guards(&cluster).then_some(cluster),
            // The guard cannot tell whose an unlabelled Secret is, and refuses it for any policy.
            None => (!known.bindings.is_empty()
                || known.policies.values().any(|p| !p.is_dry_run()))
            .then(|| known.machine_of(&meta).map(|machine| machine.cluster.clone()))?,
        }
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

/// For a request that has a [`guarded_cluster`](Request::guarded_cluster).
pub fn review(
    known: &Namespace,
    request: &Request,
    cluster: &str,
    secret: Option<&Bootstrap>,
) -> Answer {
    let (object, mut answer) = (&request.object, Answer::default());
    let Some(secret) = secret else {
        answer.patch.push(request.mark("annotations", PROBE_MARK, "active"));
        return answer;
    };
    let old = request.old_object.as_ref();
    let (old_value, was) = (old.map(|old| &old.data["data"][VALUE]), old.map(Given::by));
    let is_plain = secret.given == Given::Plain;
    // What is there already has been read already.
    if is_plain && old_value == Some(&object.data["data"][VALUE]) {
        return answer;
    }

    // The Secret as the leader will find it.
    let old_stub = old_value.filter(|_| was == Some(Given::Stub) && secret.given != Given::Stub);
    let has_stub = old_stub.is_some() || secret.given == Given::Stub;
    let given = if has_stub { Given::Stub } else { Given::Nothing };
    let mut held = Bootstrap { given, holds: secret.holds || is_plain, ..secret.clone() };
    if is_plain {
        held.meta.writer = Some(request.user_info.username.clone());
    }
    let is_judged = judge_early(known, &held, &mut answer);

    // A stub's only copy must not be dropped to make room, and the API server would refuse both.
    let old_tickets = old_stub.and(old).and_then(|old| old.data["data"].get(PREVIOUS));
    let kept = [(VALUE, old_stub), (PREVIOUS, old_tickets)];
    let kept: Vec<_> =
        kept.iter().filter_map(|(key, old)| Some((key, (*old)?.as_str()?))).collect();
    let stub_size: usize = kept.iter().map(|(_, text)| text.len() * 3 / 4).sum();
    if stub_size > 0 && secret.size + stub_size > MAX_SECRET {
        answer.refusal = Some(too_large(secret));
        return answer;
    }
    // The guard lets plaintext follow plaintext, so a pool that stays plain never lacks a `value`.
    let stays_plain =
        was == Some(Given::Plain) && is_judged && matches!(step(known, &held), Step::Release(_));
    // Other exempt payloads are held too: the guard cannot see machines, so it lets only the
    // controller put plaintext in `value`. A `move` keeps the payload out of the patch, which
    // the API server may log.
    let value = format!("/data/{VALUE}");
    if is_plain && !stays_plain {
        answer.patch.push(json!({"op": "move", "from": value, "path": format!("/data/{PAYLOAD}")}));
        answer.holds = true;
    }
    if is_plain {
        answer.patch.push(request.mark("annotations", WRITER, &request.user_info.username));
    }
    for (key, text) in kept {
        answer.patch.push(json!({"op": "add", "path": format!("/data/{key}"), "value": text}));
    }
    if answer.holds && object.data["immutable"] == true {
        answer.patch.push(json!({"op": "remove", "path": "/immutable"}));
        answer.warnings.push("the Secret is made mutable, so that it can be given its stub".into());
    }
    // The controller watches only Secrets that have this label.
    if secret.meta.cluster.is_none() {
        answer.patch.push(request.mark("labels", CLUSTER_NAME, cluster));
    }
    answer
}

/// Tells the audit log and the writer what the leader will decide, if that can be known yet.
fn judge_early(known: &Namespace, held: &Bootstrap, answer: &mut Answer) -> bool {
    answer.annotations.insert(ENFORCED, "deferred".into());
    let machine = known.machine_of(&held.meta);
    answer.deferred = machine.is_none();
    let Some(machine) = machine.filter(|_| !held.holds || held.contents.is_some()) else {
        return false;
    };
    let verdict = judge(known, machine, held);
    if let Some((_, _, decision)) = &verdict.decided {
        answer.annotations = decision.annotations();
        answer.warnings = decision.warnings().map(ToString::to_string).collect();
    }
    match verdict.outcome {
        Outcome::Wait(note) | Outcome::Refuse(note) if held.given != Given::Stub => {
            answer.deferred = note.reason == Reason::InfrastructureNotFound;
            answer.warnings.push(format!("held: {note}"));
        }
        Outcome::Pass(None) => drop(answer.annotations.insert(ENFORCED, "none".into())),
        _ => {}
    }
    true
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
        if let Some(why) = &self.refusal {
            response["status"] = json!({"code": 403, "reason": "Forbidden", "message": why});
        } else if !self.patch.is_empty() {
            response["patchType"] = "JSONPatch".into();
            response["patch"] = BASE64_STANDARD.encode(json!(self.patch).to_string()).into();
        }
        json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response})
    }
}
