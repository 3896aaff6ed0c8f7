"""What each rule, exemption and mistake causes, and where it shows."""

import json
import re

import pytest
import yaml
from rig.api import Refused
from rig.plane import EXEMPT_NAMESPACE
from rig.providers import CANARY, CONTROL_PLANE, CREATE, among, identity, payload
from rig.server import certificate
from rig.stubs import ticket
from support.emulator import REPOSITORY
from support.isolation import wait_for

FILES = {"files": [{"path": "/a", "contents": {"source": f"data:,{CANARY}"}}]}
IGNITION = json.dumps({"ignition": {"version": "3.3.0"}, "storage": FILES}).encode()
TALOS = f"version: v1alpha1\nmachine:\n  type: worker\n  token: {CANARY}\ncluster: {{}}\n".encode()
OPT_OUT = {"capi.bootseal/opt-out": "true"}


def test_without_a_policy_nothing_changes(tenant, azure):
    tenant.policy(until="AdmissionActive", clusterName="another")
    tenant.machine("node")
    tenant.write("node", data := payload())
    secret = tenant.get("Secret", "node")
    assert list(secret["data"]) == ["value"]
    assert "annotations" not in secret["metadata"]
    assert tenant.audited("node") == {}
    tenant.await_plain("node", data)


def test_a_machine_that_no_policy_selects_ends_as_it_was_written(tenant):
    tenant.policy(selector=among("Exists"))
    tenant.machine("worker")
    tenant.write("worker", data := payload())
    tenant.await_plain("worker", data)
    secret = tenant.get("Secret", "worker")
    assert list(secret["data"]) == ["value"]
    assert not secret["metadata"].get("annotations")
    tenant.await_counts()


def test_what_cannot_be_sealed_is_held_and_named(tenant):
    tenant.policy()
    guests = {"Windows": payload(), "Ignition": IGNITION.replace(b"path", b"Path"), "Talos": TALOS}
    for guest, data in guests.items():
        name = guest.lower()
        tenant.machine(name, os="Windows" if guest == "Windows" else "Linux")
        assert guest in tenant.write(name, data)[0]
        assert guest in tenant.audited(name)["audit-violations"]
        assert guest in tenant.await_event(name, "BootstrapRefused")
    findings = tenant.await_counts(refused=3)
    assert all(guest in findings[f"Machine/{guest.lower()}"]["message"] for guest in guests)
    tenant.await_condition("Ready", "False", "MachinesRefused")


def test_a_broken_payload_is_held_without_being_quoted(tenant):
    tenant.policy()
    tenant.machine("node")
    (warning,) = tenant.write("node", f"#cloud-config\nruncmd: [{CANARY}\n".encode())
    assert "invalid YAML" in warning
    assert CANARY not in warning


def test_each_exemption_is_recorded_by_name(tenant):
    exemptions = {"users": ["trusted"], "formats": ["ignition"], "operatingSystems": ["windows"]}
    tenant.policy(exemptions={**exemptions, "allowOptOut": True})
    cases = {
        "user": ({}, payload(), "trusted"),
        "format": ({}, IGNITION, None),
        "operating-system": ({"os": "Windows"}, payload(), None),
        "machine-opt-out": ({"annotations": OPT_OUT}, payload(), None),
    }
    for reason, (machine, data, user) in cases.items():
        tenant.machine(reason, **machine)
        tenant.write(reason, data, user)
        tenant.await_plain(reason, data)
        assert tenant.audited(reason) == {"enforce-policy": "sealed", "exempt": reason}
        assert tenant.await_event(reason, "Exempt") == reason
    findings = tenant.await_counts(exempt=4)
    assert {finding["message"] for finding in findings.values()} == set(cases)


def test_the_operator_can_exempt_a_namespace(tenants):
    tenant = tenants(EXEMPT_NAMESPACE)
    tenant.policy()
    tenant.machine("node")
    tenant.write("node", data := payload())
    tenant.await_plain("node", data)
    assert tenant.audited("node")["exempt"] == "namespace"


def test_opting_out_does_nothing_unless_the_policy_allows_it(tenant):
    tenant.policy()
    tenant.sealed("node", annotations=OPT_OUT)
    tenant.await_counts(sealed=1)


def test_an_exempt_pool_follows_its_rotations(tenant):
    tenant.policy(exemptions={"operatingSystems": ["Windows"]})
    tenant.machine("pool", pool=True, os="Windows")
    for _ in range(3):
        tenant.write("pool", data := payload())
        tenant.await_plain("pool", data)


@pytest.mark.parametrize(("level", "warnings"), [("warn", 1), ("audit", 0)])
def test_a_rule_that_is_not_enforced_lets_through_only_what_cannot_be_sealed(
    tenant, level, warnings
):
    tenant.policy(rules={"sealed": level})
    tenant.sealed("linux")
    tenant.machine("flatcar")
    told = tenant.write("flatcar", IGNITION)
    assert ["Ignition" in warning for warning in told] == [True] * warnings
    tenant.await_plain("flatcar", IGNITION)
    audited = tenant.audited("flatcar")
    assert audited["enforce-policy"] == "none"
    assert "Ignition" in audited["audit-violations"]
    assert "Ignition" in tenant.await_event("flatcar", "Unprotected")
    tenant.await_counts(sealed=1, unprotected=1)


def test_ca_keys_are_refused_or_reported_as_the_policy_says(tenant, tmp_path):
    certificate(tmp_path)
    data = payload(files=[("/etc/kubernetes/pki/ca.key", (tmp_path / "tls.key").read_text())])
    tenant.policy(rules={"noCAKeys": "enforce"})
    tenant.machine("node")
    assert "no-ca-keys: the payload carries 1 CA private key" in tenant.write("node", data)[0]
    tenant.await_counts(refused=1)
    assert tenant.audited("node")["enforce-policy"] == "sealed,no-ca-keys"

    tenant.patch("SealPolicy", "main", {"spec": {"rules": {"noCAKeys": "warn"}}})
    wait_for("the new generation", lambda: tenant.status()["observedGeneration"] == 2)
    assert "no-ca-keys" in tenant.write("node", data)[0]
    assert tenant.fetch(tenant.stub("node")) == data
    assert "no-ca-keys" in tenant.await_event("node", "RuleBroken")
    assert tenant.await_counts(sealed=1)["Machine/node"]["reason"] == "RuleBroken"


def test_older_and_hand_made_secrets_are_reported_and_left_alone(tenant):
    tenant.machine("old")
    tenant.write("old", data := payload())
    tenant.machine("old-pool", pool=True)
    tenant.write("old-pool", payload())
    tenant.plain.add("old-pool")
    tenant.machine("by-hand", bootstrap={"dataSecretName": "mine"})
    tenant.policy(until="AdmissionActive")
    findings = tenant.await_counts(unprotected=3)
    tenant.await_condition("Ready", "False", "MachinesUnprotected")
    assert "before the policy" in findings["Machine/old"]["message"]
    assert "not a bootstrap provider's" in findings["Machine/by-hand"]["message"]

    tenant.patch("Secret", "old", {"metadata": {"labels": {"a": "b"}}, "data": {"format": "eA=="}})
    assert tenant.value("old") == data
    tenant.plain.add("old")
    tenant.write("old-pool", rotated := payload())
    assert tenant.fetch(tenant.stub("old-pool")) == rotated


def test_overlapping_policies_are_an_error_that_names_both(tenant):
    tenant.policy("east", selector={"matchLabels": {"zone": "east"}})
    tenant.policy("large", selector={"matchLabels": {"size": "large"}})
    tenant.machine("node", labels={"zone": "east", "size": "large"})
    assert "east and large both select Machine/node" in tenant.write("node", payload())[0]
    for name in ["east", "large"]:
        ready = tenant.await_condition("Ready", "False", "PoliciesOverlap", name)
        assert "east and large" in ready["message"]


def test_a_policy_beyond_the_allow_list_holds_its_machines_and_calls_nobody(tenant, azure):
    tenant.policy(vault={"name": "elsewhere"}, until="AdmissionActive")
    assert "allow.vaults" in tenant.await_condition("Ready", "False", "NotAllowed")["message"]
    tenant.machine("node")
    tenant.write("node", data := payload())
    assert tenant.await_counts(held=1)["Machine/node"]["reason"] == "NotAllowed"
    assert tenant.list("Seal") == []

    tenant.patch("SealPolicy", "main", {"spec": {"vault": {"name": "emulator"}}})
    assert tenant.fetch(tenant.stub("node")) == data


def test_the_schema_refuses_a_malformed_policy(tenant):
    for spec, cause in [
        ({"vault": {}}, "either name or create"),
        ({"vault": {"name": "emulator", **CREATE}}, "either name or create"),
        ({"clusterSelector": {}}, "either clusterName or clusterSelector"),
        ({"identities": []}, "spec.identities"),
        ({"rules": {"sealed": "maybe"}}, "spec.rules.sealed"),
    ]:
        with pytest.raises(Refused, match=f"422 .*{cause}"):
            tenant.policy(**spec)


def test_the_manuals_policies_fit_the_schema(tenant):
    manual = (REPOSITORY / "docs/cluster-api.md").read_text()
    blocks = [b for b in re.findall(r"```yaml\n(.*?)```", manual, re.S) if "SealPolicy" in b]
    assert blocks
    for block in blocks:
        apply = ["create", "-n", tenant.namespace, "--dry-run=server", "-f", "-"]
        assert yaml.safe_load(block)["metadata"]["name"] in tenant.plane.kubectl(
            *apply, input=block
        )


def vault_deletions(azure, vault):
    deletions = azure.requests(service="arm", method="DELETE")
    return [request for request in deletions if request["path"].endswith(f"/vaults/{vault}")]


def test_a_made_vault_serves_its_own_machines_and_goes_after_the_last(tenants, azure):
    tenant = tenants(cluster=False)
    own = {"vault": CREATE, "identities": [identity("stranger")], "selector": among("Exists")}
    tenant.policy("control-plane", until=None, **own)
    tenant.await_condition("VaultReachable", "False", "AwaitingCluster", "control-plane")
    tenant.add_cluster()
    tenant.policy("workers", selector=among("DoesNotExist"))
    tenant.await_condition("Ready", policy="control-plane")

    options = {"labels": {CONTROL_PLANE: ""}, "attached": "stranger", "finalizers": ["a.b/c"]}
    stub = tenant.sealed("leader", data := payload(), **options)
    (vault,) = [record["metadata"]["name"] for record in tenant.list("SealVault")]
    assert ticket(stub)["vault"].startswith(f"https://{vault}.")
    assert tenant.fetch(stub) == data
    assert ticket(tenant.sealed("worker"))["vault"].startswith("https://emulator.")

    tenant.delete("Cluster", "prod")
    wait_for("the seals to go", lambda: not tenant.list("Seal"))
    tenant.await_counts("workers")
    assert vault_deletions(azure, vault) == []
    tenant.patch("Machine", "leader", {"metadata": {"finalizers": []}})
    wait_for("the record to go", lambda: not tenant.list("SealVault"))
    assert len(vault_deletions(azure, vault)) == 1
    assert vault_deletions(azure, "emulator") == []
