"""The controller, its webhook or the vault fails, and no plaintext gets out."""

import base64
import math
import shutil
import signal
import ssl
import time

import pytest
from rig.api import Refused
from rig.plane import SYSTEM
from rig.providers import CLUSTER, CLUSTER_NAME, payload
from rig.server import certificate, succeeds
from rig.stubs import ticket
from support.isolation import wait_for

OUTAGE = {"service": "vault", "action": {"answer": {"status": 503}}}


def test_a_controller_killed_in_mid_upload_loses_and_leaves_nothing(tenant, plane, azure):
    tenant.policy()
    standby = plane.replica()
    payloads = {f"node-{number}": payload(filler=30_000) for number in range(5)}
    azure.configure(faults=[{"method": "PUT", "after_effect": True, "action": "stall"}])
    for name, data in payloads.items():
        tenant.machine(name)
        tenant.write(name, data)
    wait_for("half-done uploads", lambda: len(azure.state()["secrets"]) >= 5)
    assert (plane.controller.metric("leader"), standby.metric("leader")) == (1, 0)
    assert standby.metric('actions_total{action="seal"}') == 0
    plane.controller.kill()
    recorded = tuple(seal["spec"]["name"] for seal in tenant.list("Seal"))
    assert all(name.startswith(recorded) for name in azure.state()["secrets"])

    azure.configure(faults=[])
    plane.serve(standby)
    for name, data in payloads.items():
        assert tenant.fetch(tenant.stub(name)) == data
        tenant.join(name)
    wait_for("an empty vault", azure.is_empty)


def test_a_leader_that_was_frozen_steps_down_and_still_holds(tenant, plane):
    tenant.policy()
    frozen, standby = plane.controller, plane.replica()
    frozen.process.send_signal(signal.SIGSTOP)
    try:
        wait_for("a new leader", lambda: standby.metric("leader"))
    finally:
        frozen.process.send_signal(signal.SIGCONT)
    wait_for("the old one to notice", lambda: not frozen.metric("leader"), 5)
    tenant.sealed("node")
    tenant.await_event("node", "Sealed")
    assert standby.metric('actions_total{action="seal"}') == 1
    plane.serve(standby)
    frozen.kill()


def test_without_a_webhook_bootstrap_data_is_refused_and_the_rest_goes_on(tenant, plane, azure):
    tenant.policy()
    tenant.sealed("gone")
    tenant.machine("node")
    plane.controller.kill()
    with pytest.raises(Refused, match="allows no plain"):
        tenant.write("node", payload())
    metadata = {"name": "prod-kubeconfig", "labels": {CLUSTER_NAME: CLUSTER}}
    tenant.provider.create("Secret", tenant.namespace, metadata, data={"value": "eA=="})
    tenant.plain.add("prod-kubeconfig")
    tenant.patch("Secret", "gone", {"metadata": {"labels": {"a": "b"}}})
    tenant.delete("Machine", "gone")
    wait_for("the collector", lambda: not tenant.get("Secret", "gone"))

    plane.serve(plane.replica())
    wait_for("the deletion that was missed", azure.is_empty)
    tenant.write_until_admitted("node", payload())
    tenant.stub("node")


def test_the_guard_refuses_plaintext_when_the_webhook_is_switched_off(tenant, plane, azure):
    tenant.policy()
    stub = tenant.sealed("sealed")
    tenant.machine("node")
    plane.change_webhook({"objectSelector": {"matchLabels": {"matches": "nothing"}}})
    try:
        tenant.await_condition("AdmissionActive", "False", "WebhookInactive")
        for name in ["node", "sealed"]:
            with pytest.raises(Refused, match="403 .*allows no plain"):
                tenant.write(name, payload())
        plain = {"data": {"value": base64.b64encode(payload()).decode()}}
        with pytest.raises(Refused, match="allows no plain"):
            tenant.patch("Secret", "sealed", plain)
        tenant.write("node", stub)
    finally:
        plane.change_webhook({"objectSelector": {}})
    tenant.await_condition("Ready")


def test_status_shows_a_guard_that_is_not_in_force(tenant, plane):
    tenant.policy()
    binding = ("ValidatingAdmissionPolicyBinding", None, "bootseal")
    plane.api.patch(*binding, {"spec": {"validationActions": ["Audit"]}})
    try:
        tenant.await_condition("Ready", "False", "GuardInactive")
        assert "GuardInactive" in tenant.await_event("main", "NotReady")
    finally:
        plane.api.patch(*binding, {"spec": {"validationActions": ["Deny"]}})
    tenant.await_condition("Ready")


@pytest.mark.parametrize("level", ["enforce", "audit"])
def test_a_vault_outage_holds_machines_and_keeps_a_pools_stub(tenant, azure, level):
    tenant.policy(rules={"sealed": level})
    pool = tenant.sealed("pool", pool=True)
    azure.configure(faults=[OUTAGE])
    tenant.machine("node")
    tenant.write("node", data := payload())
    tenant.write("pool", rotated := payload())
    assert "unavailable" in tenant.await_event("node", "AzureError")
    assert "unavailable" in tenant.await_condition("VaultReachable", "False")["message"]
    tenant.await_counts(held=1, sealed=1)
    assert (tenant.value("node"), tenant.value("pool")) == (None, pool)

    azure.configure(faults=[])
    assert tenant.fetch(tenant.stub("node")) == data
    wait_for("the rotation", lambda: tenant.fetch(pool) == rotated)
    tenant.await_condition("Ready")
    assert len(tenant.list("Seal")) == 2


def test_a_vault_that_refuses_writes_is_neither_hammered_nor_piled_with_records(tenant, azure):
    tenant.policy()
    before, began = len(azure.requests(service="vault", method="PUT")), time.monotonic()
    azure.configure(faults=[{"method": "PUT", "action": {"answer": {"status": 400}}}])
    tenant.machine("node")
    tenant.write("node", payload())
    tenant.await_condition("VaultReachable", "False", "AzureError")
    time.sleep(2)
    # The pauses double from a quarter of a second.
    writes, taken = len(azure.requests(service="vault", method="PUT")), time.monotonic() - began
    assert 2 <= writes - before <= 2 + math.log2(1 + 4 * taken)
    assert len(tenant.list("Seal")) <= 1


def test_a_failing_clean_up_delays_a_deletion_only_until_the_deadline(tenant, azure):
    tenant.policy(cleanupDeadline="2s")
    stub = tenant.sealed("node")
    azure.configure(firewall=True)
    tenant.delete("Machine", "node")
    assert tenant.get("Machine", "node") is None
    (record,) = tenant.list("Seal")
    note = tenant.await_event(record["metadata"]["name"], "CleanupAbandoned")
    wait_for("the record to go", lambda: not tenant.list("Seal"))
    assert ticket(stub)["name"] in note
    assert "firewall" in note
    azure.configure(firewall=False)
    azure.bootseal("revoke", ticket(stub)["name"])


def test_a_record_that_names_another_vault_is_not_followed(tenant, azure):
    stub = azure.seal(data := payload())
    spec = {"clusterName": CLUSTER, "policyName": "", "machineName": "none", "pool": False}
    spec |= {"secretName": "none", "name": ticket(stub)["name"], "cleanupDeadlineSeconds": 0}
    # The emulator answers under its bare domain too, which the allow-list does not have.
    spec["vault"] = ticket(stub)["vault"].replace("emulator.", "")
    metadata = {"name": "mine", "finalizers": ["capi.bootseal/cleanup"]}
    tenant.api.create("Seal", tenant.namespace, metadata, spec=spec)
    tenant.delete("Seal", "mine")
    assert "allow.vaults" in tenant.await_event("mine", "CleanupAbandoned")
    assert tenant.fetch(stub) == data
    azure.bootseal("revoke", "-", stdin=stub)


def test_a_renewed_certificate_is_served_without_a_restart(tenant, plane, tmp_path):
    def served():
        return ssl.get_server_certificate(("127.0.0.1", plane.controller.webhook))

    old, new = served(), certificate(tmp_path)
    shutil.copy(tmp_path / "tls.crt", plane.folder / "webhook")
    assert served() == old, "the key is still the old one"
    shutil.copy(tmp_path / "tls.key", plane.folder / "webhook")
    assert served() == new
    plane.change_webhook({"clientConfig": {"caBundle": base64.b64encode(new.encode()).decode()}})
    tenant.policy()
    tenant.sealed("node")


def test_sigterm_finishes_the_upload_and_gives_up_the_lease(tenant, plane, azure):
    tenant.policy()
    tenant.machine("node")
    azure.configure(faults=[{"method": "PUT", "action": {"delay_ms": 2000}}])
    tenant.write("node", data := payload())
    wait_for("the record", lambda: tenant.list("Seal"))
    plane.controller.process.terminate()
    wait_for("unreadiness", lambda: not succeeds(lambda: plane.controller.get("/readyz")))
    assert plane.controller.get("/healthz") == "ok\n"
    assert plane.controller.process.wait(20) == 0
    assert tenant.fetch(tenant.value("node")) == data
    assert "holderIdentity" not in plane.api.get("Lease", SYSTEM, "bootseal")["spec"]


def test_a_failed_seal_is_undone_by_name_and_costs_no_listing(tenant, plane, azure):
    plane.controller.kill()
    plane.serve(plane.replica("--check-interval=1h", "--sweep-interval=1h"))
    tenant.policy()

    def listings():
        return [r for r in azure.requests(service="vault") if r["path"].endswith("secrets")]

    before = listings()
    assert before
    refusal = {"service": "vault", "method": "PUT", "times": 3}
    azure.configure(faults=[{**refusal, "action": {"answer": {"status": 400}}}])
    tenant.sealed("node")
    assert listings() == before
    assert len(azure.state()["secrets"]) == 1
    plane.controller.kill()


def test_the_first_failed_attempt_shows_long_before_the_upload_gives_up(tenant, plane, azure):
    plane.controller.kill()
    plane.serve(plane.replica("--check-interval=1h", "--deadline=5m"))
    tenant.policy()
    azure.configure(faults=[OUTAGE])
    tenant.machine("node")
    tenant.write("node", payload())
    tenant.await_condition("VaultReachable", "False")
    azure.configure(faults=[])
    tenant.stub("node")
    plane.controller.kill()
