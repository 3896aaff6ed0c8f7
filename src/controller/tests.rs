//! The decisions, as tables. `tests/system kubernetes` tests the actions.

use base64::prelude::*;
use kube::api::DynamicObject;
use serde_json::{Value, json};

use super::admission::{Request, review};
use super::allow::AllowList;
use super::api::{PREVIOUS, PolicyStatus};
use super::inspector::Contents;
use super::job::Job;
use super::kind::Kind;
use super::namespace::Namespace;
use super::note::{Note, Reason};
use super::plan::{CleanupAction, Step, seal_cleanup, step, vault_cleanup};
use super::status::{Access, Checks, Tally, status};
use super::view::Bootstrap;
use crate::azure::Network;
use crate::envelope::{Claim, Key, Name, Prefix};
use crate::settings::{Settings, Side};
use crate::{Stub, Ticket};

const IDENTITY: &str = "/subscriptions/s/resourceGroups/g/providers/Microsoft.ManagedIdentity/\
                        userAssignedIdentities/nodes";
const PAYLOAD: &str = "#cloud-config\nhostname: a\n";
const IGNITION: &str = r#"{"ignition": {"version": "3.3.0"}}"#;
const NOW: &str = "2026-01-01T00:00:00Z";

/// Nothing here sends a request.
fn allow() -> AllowList {
    let imds_endpoint = "http://127.0.0.1:9".parse().ok();
    let settings = Settings { imds_endpoint, ..Settings::default() };
    let network = Network::new(Side::Operator, &settings).unwrap();
    AllowList {
        vaults: vec![network.vault("allowed").unwrap()],
        subscriptions: vec![uuid::Uuid::nil()],
        agent_urls: vec!["https://example.com/agent".into()],
        network,
        exempt_namespaces: Vec::new(),
        ca_vaults: Vec::new(),
        certificate_names: Vec::new(),
        signer: None,
    }
}

fn base64(text: &str) -> String {
    BASE64_STANDARD.encode(text)
}

fn stub() -> String {
    let claim = Claim { name: Name::random(&Prefix::default()), key: Key::random(), pin: None };
    let (vault, identities) = (allow().vaults.remove(0), vec![IDENTITY.parse().unwrap()]);
    let ticket = Ticket::new(vault, identities, claim);
    base64(Stub::new(&ticket).unwrap().expose())
}

/// A JSON merge patch.
fn merge(into: &mut Value, patch: &Value) {
    let (Some(into), Some(patch)) = (into.as_object_mut(), patch.as_object()) else {
        return *into = patch.clone();
    };
    for (key, value) in patch {
        match value {
            Value::Null => drop(into.remove(key)),
            _ => merge(into.entry(key).or_insert(Value::Null), value),
        }
    }
}

/// One object of each kind, all named `a`: a held Secret that can be sealed. The records are
/// frozen examples of what release 0.1 stores.
fn objects(pool: bool, changes: &Value) -> Value {
    let (machine, vm) = Kind::of_machine(pool);
    let spec = json!({
        "clusterName": "a",
        "bootstrap": {"configRef": {"kind": "KubeadmConfig", "name": "a"}},
        "infrastructureRef": {"kind": vm.name(), "name": "a"},
    });
    let owner = json!({
        "apiVersion": "bootstrap.cluster.x-k8s.io/v1beta2", "kind": "KubeadmConfig",
        "name": "a", "uid": "1",
    });
    let mut all = json!({
        "Cluster": {},
        "Machine": {"spec": if pool { json!({"clusterName": "a", "template": {"spec": spec}}) } else { spec }},
        "Vm": {"spec": {"identity": "UserAssigned", "userAssignedIdentities": [
            {"providerID": format!("azure://{}", IDENTITY.to_uppercase())},
        ]}},
        "Secret": {
            "metadata": {"ownerReferences": [owner], "labels": {"cluster.x-k8s.io/cluster-name": "a"}},
            "data": {"bootseal-payload": base64(PAYLOAD)},
        },
        "SealPolicy": {"spec": {"clusterName": "a", "vault": {"name": "allowed"}, "identities": [IDENTITY]}},
        "Seal": {"spec": {
            "clusterName": "a", "policyName": "a", "machineName": "a", "pool": pool,
            "secretName": "a", "vault": "https://allowed.vault.azure.net",
            "name": "bootseal-00000000000000000000000000000000", "cleanupDeadlineSeconds": 3600,
        }},
        "SealVault": {"spec": {
            "clusterName": "a", "policyName": "a", "granted": [], "cleanupDeadlineSeconds": 3600,
            "place": {"subscriptionID": uuid::Uuid::nil(), "resourceGroup": "g"},
        }},
    });
    merge(&mut all, changes);
    let named = all.as_object().unwrap().iter().map(|(kind, object)| {
        let kind = match kind.as_str() {
            "Machine" => machine.name(),
            "Vm" => vm.name(),
            _ => kind.clone(),
        };
        let metadata = json!({"name": "a", "namespace": "n"});
        let mut whole = json!({"apiVersion": "v1", "kind": kind, "metadata": metadata});
        merge(&mut whole, object);
        (kind, whole)
    });
    named.collect()
}

fn add(known: &mut Namespace, kind: Kind, object: &Value) -> Vec<Job> {
    let object: DynamicObject = serde_json::from_value(object.clone()).unwrap();
    let jobs = known.set((kind, object.metadata.name.as_ref().unwrap()), Some(&object));
    read(&object).map(|secret| known.set_bootstrap(secret));
    jobs
}

/// As the leader reads a Secret, but with the inspection in this process.
fn read(object: &DynamicObject) -> Option<Bootstrap> {
    let (secret, payload) = Bootstrap::read(object)?;
    let contents = payload.map(|payload| Contents::of(&payload).0);
    Some(Bootstrap { contents, ..secret })
}

fn world(pool: bool, changes: &Value) -> Namespace {
    let (all, mut known) = (objects(pool, changes), Namespace::new(&allow().into()));
    for kind in Kind::WATCHED.into_iter().filter(|kind| all.get(kind.name()).is_some()) {
        add(&mut known, kind, &all[kind.name()]);
    }
    known
}

fn next(pool: bool, changes: &Value) -> String {
    let known = world(pool, changes);
    match step(&known, &known.bootstraps["a"]) {
        Step::Rest => "rest".into(),
        Step::Seal(_) => "seal".into(),
        Step::Rotate(_) => "rotate".into(),
        Step::Release(None) => "release".into(),
        Step::Replace(_) => "replace".into(),
        Step::Hold(note) => note.reason.to_string(),
        Step::Release(Some(note)) => format!("release as {}", note.reason),
    }
}

fn policy(spec: Value) -> Value {
    json!({"SealPolicy": {"spec": spec}})
}

fn binding() -> Value {
    json!({"spec": {"clusterName": "a", "policyName": "a"}})
}

fn both(mut one: Value, other: &Value) -> Value {
    for (kind, object) in other.as_object().unwrap() {
        one[kind] = object.clone();
    }
    one
}

#[test]
fn a_held_secret_is_sealed_withheld_or_released() {
    let ignition = json!({"Secret": {"data": {"bootseal-payload": base64(IGNITION)}}});
    let detached = json!({"Vm": {"spec": {"identity": "SystemAssigned"}}});
    let warn = || policy(json!({"rules": {"sealed": "warn"}}));
    let place = json!({"subscriptionID": uuid::Uuid::nil(), "resourceGroup": "g"});
    let paused = json!({"metadata": {"annotations": {"cluster.x-k8s.io/paused": ""}}});
    for (changes, expected) in [
        (json!({}), "seal"),
        (warn(), "seal"),
        (json!({"SealPolicy": null}), "release"),
        (json!({"SealPolicy": null, "SealBinding": binding()}), "PolicyMissing"),
        (json!({"SealPolicy": null, "Cluster": {"metadata": {"deletionTimestamp": NOW}}}), "rest"),
        (policy(json!({"dryRun": true})), "release"),
        (json!({"SealPolicy": null, "Cluster": null}), "ClusterNotFound"),
        (json!({"Machine": null}), "MachineNotFound"),
        (json!({"Vm": null}), "InfrastructureNotFound"),
        (json!({"Cluster": {"spec": {"paused": true}}}), "Paused"),
        (json!({"Machine": paused}), "Paused"),
        (json!({"Machine": {"metadata": {"deletionTimestamp": NOW}}}), "rest"),
        (json!({"Machine": {"spec": {"providerID": "azure:///vm"}}}), "seal"),
        (json!({"Vm": {"spec": {"providerID": "azure:///vm"}}}), "release as Unprotected"),
        (json!({"Machine": {"spec": {"infrastructureRef": {"kind": "X"}}}}), "BootstrapRefused"),
        (json!({"Vm": {"spec": {"osDisk": {"osType": "Windows"}}}}), "BootstrapRefused"),
        (json!({"Secret": {"data": {"value": stub()}}}), "rest"),
        (json!({"Secret": {"data": {"value": stub()}}, "SealPolicy": null}), "rest"),
        (detached.clone(), "IdentityNotAttached"),
        (both(warn(), &detached), "release as Unprotected"),
        (ignition.clone(), "seal"),
        (both(warn(), &ignition), "release as Unprotected"),
        (both(policy(json!({"rules": {"sealed": "off"}})), &ignition), "release as Unprotected"),
        (
            both(
                policy(json!({"rules": {"sealed": "warn"}, "node": {"agentInImage": true}})),
                &ignition,
            ),
            "seal",
        ),
        (
            both(policy(json!({"exemptions": {"formats": ["Ignition"]}})), &ignition),
            "release as Exempt",
        ),
        (policy(json!({"selector": {"matchLabels": {"a": "b"}}})), "release"),
        (policy(json!({"vault": {"name": null, "create": place}})), "VaultNotReady"),
    ] {
        assert_eq!(next(false, &changes), expected, "{changes}");
    }
}

#[test]
fn a_pool_with_a_stub_keeps_its_token_live_while_its_policy_is_broken() {
    for (changes, expected) in [
        (json!({}), "rotate"),
        (policy(json!({"identities": ["typo"]})), "rotate"),
        (json!({"Vm": {"spec": {"identity": "None"}}}), "rotate"),
        (json!({"Cluster": {"spec": {"paused": true}}}), "rest"),
        (json!({"SealPolicy": null}), "release"),
        (json!({"SealPolicy": null, "SealBinding": binding()}), "rotate"),
        (json!({"Vm": {"spec": {"providerID": "azure:///sets/a"}}}), "rotate"),
        (policy(json!({"selector": {"matchLabels": {"a": "b"}}})), "release"),
    ] {
        let changes = both(json!({"Secret": {"data": {"value": stub()}}}), &changes);
        assert_eq!(next(true, &changes), expected, "{}", changes["SealPolicy"]);
    }
}

#[test]
fn a_policy_that_is_invalid_or_out_of_bounds_holds_and_names_the_field() {
    let agent = |url| json!({"node": {"agent": {"url": url, "sha256": "ab".repeat(32)}}});
    let place = json!({"subscriptionID": uuid::Uuid::max(), "resourceGroup": "g"});
    let selector = json!({"matchExpressions": [{"key": "a", "operator": "Typo"}]});
    for (spec, cause) in [
        (json!({"vault": {"name": "allowed2"}}), "allow.vaults"),
        (json!({"vault": {"name": "https://allowed.vault.azure.net:8443"}}), "allow.vaults"),
        (json!({"vault": {"name": null, "create": place}}), "allow.subscriptions"),
        (agent("https://example.com/agent/../other"), "allow.agentURLs"),
        (json!({"identities": [uuid::Uuid::nil()]}), "give resource IDs"),
        (json!({"selector": selector}), "spec.selector"),
        (json!({"rules": {"sealed": "later"}}), "spec.rules.sealed"),
        (json!({"exemptions": {"formats": ["flatcar"]}}), "spec.exemptions.formats"),
        (json!({"node": {"deadline": "5"}}), "spec.node.deadline"),
        (json!({"node": {"trustRoots": "x"}}), "spec.node.trustRoots"),
    ] {
        let known = world(false, &policy(spec));
        let Step::Hold(note) = step(&known, &known.bootstraps["a"]) else { panic!("{cause}") };
        assert!(note.message.contains(cause), "{note}");
    }
    assert_eq!(next(false, &policy(agent("https://example.com/agent"))), "seal");
}

#[test]
fn a_record_cannot_point_the_controller_at_another_vault() {
    let made = [world(false, &json!({})).vaults.remove("a").unwrap()];
    assert!(allow().recorded(&made[0]).is_err());
    assert!(allow().admit("https://a.vault.azure.net", &made).is_err());
    assert!(allow().admit("https://allowed.vault.azure.net", &made).is_ok());
}

#[test]
fn a_seal_goes_on_a_node_or_an_observed_deletion_and_never_on_absence() {
    let deleting = json!({"metadata": {"deletionTimestamp": NOW}});
    let joined = json!({"status": {"nodeRef": {"name": "a"}}});
    let paused = json!({"spec": {"paused": true}});
    let ephemeral = json!({"spec": {"osDisk": {"diffDiskSettings": {"option": "Local"}}}});
    let mut moving = deleting.clone();
    moving["metadata"]["annotations"] = json!({"clusterctl.cluster.x-k8s.io/delete-for-move": ""});
    for (pool, changes, expected) in [
        (false, json!({}), CleanupAction::Keep),
        (false, json!({"Machine": joined}), CleanupAction::Remove),
        (false, json!({"Machine": joined, "Vm": ephemeral}), CleanupAction::Keep),
        (false, json!({"Machine": deleting, "Vm": ephemeral}), CleanupAction::Remove),
        (true, json!({"Machine": joined}), CleanupAction::Keep),
        (true, json!({"Machine": deleting}), CleanupAction::Remove),
        (false, json!({"Machine": joined, "Cluster": paused}), CleanupAction::Keep),
        (false, json!({"Machine": moving}), CleanupAction::Keep),
        (false, json!({"Machine": null, "Cluster": null, "Secret": null}), CleanupAction::Keep),
        (false, json!({"Seal": deleting}), CleanupAction::Keep),
        (false, json!({"Seal": deleting, "Machine": null}), CleanupAction::Remove),
        (
            false,
            json!({"Seal": deleting, "Machine": null, "Cluster": paused}),
            CleanupAction::Forget,
        ),
        (false, json!({"Seal": moving, "Machine": null, "Cluster": null}), CleanupAction::Forget),
    ] {
        let known = world(pool, &changes);
        assert_eq!(seal_cleanup(&known, &known.seals["a"]), expected, "{changes}");
    }
}

#[test]
fn a_vault_goes_only_after_its_cluster_machines_and_seals() {
    let deleting = json!({"metadata": {"deletionTimestamp": NOW}});
    let empty = |changes| both(json!({"Machine": null, "Seal": null}), &changes);
    for (changes, expected) in [
        (empty(json!({"SealPolicy": null})), CleanupAction::Keep),
        (empty(json!({"Cluster": null})), CleanupAction::Keep),
        (empty(json!({"SealVault": deleting})), CleanupAction::Keep),
        (empty(json!({"Cluster": deleting})), CleanupAction::Remove),
        (empty(json!({"Cluster": null, "SealVault": deleting})), CleanupAction::Remove),
        (json!({"Cluster": deleting, "Seal": null}), CleanupAction::Keep),
        (json!({"Cluster": deleting, "Machine": null}), CleanupAction::Keep),
    ] {
        let known = world(false, &changes);
        assert_eq!(vault_cleanup(&known, &known.vaults["a"]), expected, "{changes}");
    }
}

#[test]
fn admission_moves_plaintext_and_keeps_only_an_old_stub() {
    let (stub, plain, other) = (stub(), base64(PAYLOAD), base64("#!/bin/sh\n"));
    let mention = base64("#cloud-config\n# boundary=\"bootseal-stub\"\nhostname: a\n");
    for (old, new, expected) in [
        (None, &plain, "move /data/bootseal-payload, add /metadata/annotations"),
        (None, &mention, "move /data/bootseal-payload, add /metadata/annotations"),
        (Some(&other), &plain, "move /data/bootseal-payload, add /metadata/annotations"),
        (
            Some(&stub),
            &plain,
            "move /data/bootseal-payload, add /metadata/annotations, add /data/value",
        ),
        (Some(&plain), &plain, ""),
        (None, &stub, ""),
        (Some(&stub), &stub, ""),
    ] {
        let secret = |value| objects(false, &json!({"Secret": {"data": {"value": value}}}));
        let request = json!({
            "uid": "1", "userInfo": {"username": "u"},
            "object": secret(new)["Secret"], "oldObject": old.map(|old| secret(old)["Secret"].take()),
        });
        let request: Request = serde_json::from_value(request).unwrap();
        let answer =
            review(&world(false, &json!({})), &request, "a", read(&request.object).as_ref());
        let steps = answer.patch.iter().map(|op| format!("{} {}", op["op"], op["path"]));
        assert_eq!(steps.collect::<Vec<_>>().join(", ").replace('"', ""), expected);
        assert!(answer.refusal.is_none() && !json!(answer.patch).to_string().contains(&plain));
    }
}

#[test]
fn policies_overlap_on_a_machine_or_by_selecting_everything() {
    for (ours, theirs, expected) in [
        (json!({}), json!({"x": "1"}), "PoliciesOverlap"),
        (json!({"x": "1"}), json!({"x": "1"}), "PoliciesOverlap"),
        (json!({"x": "1"}), json!({"y": "1"}), "Checking"),
    ] {
        let selecting = |labels| policy(json!({"selector": {"matchLabels": labels}}));
        let mut known = world(false, &selecting(ours));
        let mut other = objects(false, &selecting(theirs))["SealPolicy"].take();
        other["metadata"]["name"] = "b".into();
        add(&mut known, Kind::SealPolicy, &other);
        assert_eq!(ready(&known, &mut Tally::default(), Checks::default()), expected);
    }
}

/// The policy's status, after counting every machine again.
fn counted(known: &Namespace, tally: &mut Tally, checks: Checks) -> PolicyStatus {
    tally.changed.extend(known.machines.keys().cloned());
    while tally.count_next(known, std::time::Duration::ZERO).is_some() {}
    let counts = tally.policies.entry("a".into()).or_default();
    status(known, &known.policies["a"], (counts, &checks), NOW.parse().unwrap()).unwrap()
}

/// The reason of the condition `Ready`.
fn ready(known: &Namespace, tally: &mut Tally, checks: Checks) -> String {
    counted(known, tally, checks).conditions.remove(0).reason
}

#[test]
fn ready_is_true_only_while_every_machine_is_protected_and_joins() {
    let access = vec![(crate::emulator::client_id("node"), Some(Access::Granted))];
    let passed =
        Checks { vault: Some(Ok(())), admission: Some(Ok(())), access, broken_watch: None };
    let joined = json!({"status": {"nodeRef": {"name": "a"}}});
    let with = |value: String| json!({"Secret": {"data": {"value": value}}, "Machine": joined});
    // One tally for all, so that a count which is not taken back shows in the next case.
    let mut tally = Tally::default();
    for (changes, expected) in [
        (policy(json!({"clusterName": "typo"})), "ClusterNotFound"),
        (json!({}), "MachinesHeld"),
        (json!({"Vm": {"spec": {"osDisk": {"osType": "Windows"}}}}), "MachinesRefused"),
        (with(base64(PAYLOAD)), "MachinesUnprotected"),
        (json!({"Secret": {"data": {"value": stub()}}}), "MachinesNotJoined"),
        (policy(json!({"dryRun": true})), "DryRun"),
        (with(stub()), "Protecting"),
    ] {
        assert_eq!(ready(&world(false, &changes), &mut tally, passed.clone()), expected);
    }
    let mut narrowed = policy(json!({"selector": {"matchLabels": {"a": "b"}}}));
    narrowed["SealBinding"] = binding();
    assert_eq!(ready(&world(false, &narrowed), &mut tally, passed.clone()), "MachinesHeld");
    let paused = both(policy(json!({"dryRun": true})), &json!({"SealBinding": binding()}));
    assert_eq!(
        ready(&world(false, &paused), &mut Tally::default(), passed.clone()),
        "PolicyMissing"
    );
    let mut failing = Tally::default();
    failing.failures.insert("a".into(), Note::new(Reason::NotAllowed, ""));
    assert_eq!(ready(&world(true, &with(stub())), &mut failing, passed.clone()), "RotationFailing");
    let broken = Checks { broken_watch: Some(Kind::Machine), ..passed };
    assert_eq!(ready(&world(false, &with(stub())), &mut tally, broken), "WatchBroken");
}

#[test]
fn a_dead_stub_is_named_even_of_a_pool_that_was_built_before_its_first() {
    let reason = |previous: Value| {
        let changes = json!({
            "Secret": {"data": {"value": stub(), PREVIOUS: previous}},
            "Seal": {"spec": {"builtBefore": true}},
            "Machine": {"status": {"nodeRefs": [{"name": "a"}]}},
        });
        let mut status = counted(&world(true, &changes), &mut Tally::default(), Checks::default());
        status.findings.remove(0).reason
    };
    assert_eq!(reason(Value::Null), "Unprotected");
    assert_eq!(reason(stub().into()), "StubDead");
}

#[test]
fn a_live_plain_pool_is_never_withheld_and_a_sealed_one_never_released() {
    let windows = json!({"template": {"osDisk": {"osType": "Windows"}}});
    let cases =
        [(json!({"identity": "None"}), "IdentityNotAttached"), (windows, "BootstrapRefused")];
    for (vm, held) in cases {
        let mut changes = json!({"Vm": {"spec": vm}});
        changes["Vm"]["spec"]["providerID"] = "azure:///sets/a".into();
        assert_eq!(next(true, &changes), held, "its Seal shows that it had a stub");
        changes["Seal"] = Value::Null;
        assert_eq!(next(true, &changes), "release as Unprotected");
        changes["Vm"]["spec"]["providerID"] = "azure:///sets/another".into();
        assert_eq!(next(true, &changes), held, "a copy has no scale set yet");
    }
}

#[test]
fn a_change_that_does_not_matter_calls_for_no_work() {
    let mut known = world(false, &json!({}));
    let mut machine = objects(false, &json!({}))["Machine"].take();
    machine["status"] = json!({"phase": "Provisioning"});
    assert_eq!(add(&mut known, Kind::Machine, &machine), []);
    machine["status"] = json!({"nodeRef": {"name": "a"}});
    assert!(add(&mut known, Kind::Machine, &machine).contains(&Job::Secret("a".into())));
}
