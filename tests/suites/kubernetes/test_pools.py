"""Pools that get another stub."""

import base64
import hashlib
import time

import pytest
from rig.providers import SUBSCRIPTION, identity, owner, payload
from rig.stubs import ticket
from support.isolation import wait_for

GROUP = f"/subscriptions/{SUBSCRIPTION}/resourceGroups/example-rg"
SCALE_SET = f"{GROUP}/providers/Microsoft.Compute/virtualMachineScaleSets/pool"


def send(tenant, stub):
    """What CAPZ does with a pool's custom data."""
    tags = {"capz-custom-data-hash": hashlib.sha256(base64.b64encode(stub)).hexdigest()}
    tenant.azure.arm(
        "PUT",
        SCALE_SET,
        {"id": SCALE_SET, "tags": tags, "properties": {"provisioningState": "Succeeded"}},
    )


def set_nodes(tenant, count):
    tenant.patch("MachinePool", "pool/status", {"status": {"nodeRefs": [{}] * count}})


@pytest.fixture
def first(tenant):
    """The stub of a pool that has its scale set and its node."""
    tenant.policy(identities=[identity("reader"), identity("node")])
    stub = tenant.sealed("pool", pool=True)
    send(tenant, stub)
    tenant.patch("AzureMachinePool", "pool", {"spec": {"providerID": f"azure://{SCALE_SET}"}})
    set_nodes(tenant, 1)
    return stub


def stub_after(tenant, old):
    return wait_for("a new stub", lambda: (new := tenant.stub("pool")) != old and new, 30)


def rekey(tenant, value):
    old = tenant.stub("pool")
    tenant.patch(
        "MachinePool", "pool", {"metadata": {"annotations": {"capi.bootseal/rekey": value}}}
    )
    return stub_after(tenant, old)


def assert_rotating(tenant, *stubs):
    tenant.write("pool", data := payload())
    wait_for("the rotation", lambda: all(tenant.fetch(stub) == data for stub in stubs), 30)


def await_revoked(tenant, stub):
    wait_for("the revocation", lambda: tenant.azure.is_revoked(stub), 30)


def await_finding(tenant, reason):
    wait_for(reason, lambda: [f["reason"] for f in tenant.status()["findings"]] == [reason], 30)


def test_a_pool_that_is_given_another_secret_keeps_its_scale_sets_stub_alive(tenant, first):
    bootstrap = {"configRef": {"name": "second"}, "dataSecretName": None}
    tenant.patch("MachinePool", "pool", {"spec": {"template": {"spec": {"bootstrap": bootstrap}}}})
    config = {"name": "second", "ownerReferences": owner(tenant.get("MachinePool", "pool"))}
    tenant.configs["second"] = tenant.provider.create("KubeadmConfig", tenant.namespace, config)
    tenant.write("second", data := payload())
    second = wait_for("its stub", lambda: tenant.stub("second"), 30)
    wait_for("the rotation", lambda: tenant.fetch(first) == tenant.fetch(second) == data, 30)
    await_finding(tenant, "StubPending")
    send(tenant, second)
    await_revoked(tenant, first)
    tenant.await_counts(sealed=1, unprotected=0, awaitingCleanup=0)


def test_earlier_stubs_rotate_until_the_scale_set_has_the_last(tenant, plane, first):
    second, third = rekey(tenant, "1"), rekey(tenant, "2")
    assert len({ticket(stub)["key"] for stub in [first, second, third]}) == 3
    await_finding(tenant, "StubPending")
    plane.controller.kill()
    plane.serve(plane.replica())
    assert_rotating(tenant, first, second, third)

    # An instance without a node may be booting from an earlier one.
    set_nodes(tenant, 0)
    send(tenant, third)
    time.sleep(3)
    assert_rotating(tenant, first, second, third)
    set_nodes(tenant, 1)
    tenant.await_event("pool", "StubDelivered")
    await_revoked(tenant, first)
    await_revoked(tenant, second)
    assert_rotating(tenant, third)
    assert sorted(tenant.get("Secret", "pool")["data"]) == ["bootseal-payload", "value"]
    assert tenant.await_counts(sealed=1, findings=[]) == {}


def test_an_earlier_stub_can_be_revoked_where_the_scale_set_cannot_be_read(tenant, azure, first):
    (record,) = tenant.list("Seal")
    forbidden = {"answer": {"status": 403, "body": {"error": {"code": "AuthorizationFailed"}}}}
    azure.configure(faults=[{"path": "virtualMachineScaleSets", "action": forbidden}])
    second = rekey(tenant, "1")
    note = tenant.await_event("pool", "StubPending")
    assert f"delete Seal {record['metadata']['name']}" in note
    assert "may read the scale set" in note
    tenant.delete("Seal", record["metadata"]["name"])
    await_revoked(tenant, first)
    assert_rotating(tenant, second)


@pytest.mark.parametrize("how", ["record", "vault"])
def test_a_revoked_stub_is_replaced_and_the_pool_is_not_ready_until_that_is_sent(
    tenant, azure, first, how
):
    if how == "record":
        tenant.delete("Seal", tenant.list("Seal")[0]["metadata"]["name"])
    else:
        azure.bootseal("revoke", "-", stdin=first)
        tenant.write("pool", payload())
    second = stub_after(tenant, first)
    await_revoked(tenant, first)
    tenant.await_condition("Ready", "False", "RotationFailing")
    await_finding(tenant, "StubDead")
    send(tenant, second)
    tenant.await_condition("Ready")
    assert_rotating(tenant, second)
    assert len(tenant.list("Seal")) == 1


def test_a_seal_that_is_deleted_between_two_policies_is_replaced_by_the_second(tenant, first):
    tenant.delete("SealPolicy", "main")
    tenant.delete("Seal", tenant.list("Seal")[0]["metadata"]["name"])
    await_revoked(tenant, first)
    tenant.await_event("pool", "SealLost")
    tenant.policy(until=None)
    send(tenant, second := stub_after(tenant, first))
    assert_rotating(tenant, second)
    assert tenant.await_counts(sealed=1, findings=[]) == {}


def test_a_further_key_does_not_hide_that_the_scale_sets_stub_is_dead(tenant, first):
    tenant.delete("Seal", tenant.list("Seal")[0]["metadata"]["name"])
    stub_after(tenant, first)
    assert_rotating(tenant, rekey(tenant, "1"))
    time.sleep(1)
    await_finding(tenant, "StubDead")


def test_with_ephemeral_disks_the_old_stub_stays_while_an_instance_has_it(tenant, azure, first):
    disk = {"osDisk": {"diffDiskSettings": {"option": "Local"}}}
    tenant.patch("AzureMachinePool", "pool", {"spec": {"template": disk}})
    instance = f"{SCALE_SET}/virtualMachines/0"
    azure.arm("PUT", instance, {"id": instance, "properties": {"latestModelApplied": False}})
    send(tenant, second := rekey(tenant, "1"))
    time.sleep(3)
    assert_rotating(tenant, first, second)
    azure.arm("DELETE", instance)
    await_revoked(tenant, first)


def test_a_pool_whose_identity_is_swapped_gets_a_new_stub_and_keeps_the_old(tenant, first):
    tenant.patch("AzureMachinePool", "pool", {"spec": tenant.attachment("node")})
    second = stub_after(tenant, first)
    assert ticket(second)["identities"] == [identity("node")]
    assert_rotating(tenant, first, second)
    await_finding(tenant, "StubDead")
