"""Machines and pools whose bootstrap data is an Ignition config."""

import json

import pytest
from rig.api import Refused
from rig.plane import AGENT_URL
from rig.providers import CANARY
from rig.stubs import ticket
from support.isolation import wait_for

BUILT = {"spec": {"providerID": "azure:///scale-sets/pool"}}


def config(token, path="/etc/kubeadm.yml"):
    file = {"filesystem": "root", "path": path, "contents": {"source": f"data:,{CANARY}-{token}"}}
    return json.dumps({"ignition": {"version": "2.3.0"}, "storage": {"files": [file]}}).encode()


def await_token(tenant, stub, token):
    wait_for("the rotation", lambda: tenant.fetch(stub).endswith(f"{CANARY}-{token}".encode()), 30)


def test_a_machine_gets_a_stub_that_the_guard_takes_for_one(tenant, plane):
    tenant.policy()
    stub = tenant.sealed("node", config(1))
    assert json.loads(stub)["ignition"]["version"] == "2.3.0"
    assert ticket(stub)["requires"] == ["ignition"]
    await_token(tenant, stub, 1)
    tenant.await_counts(sealed=1)
    plane.controller.kill()
    with pytest.raises(Refused):
        tenant.write("node", config(2))


def test_a_pool_keeps_its_stub_until_its_clear_part_changes(tenant):
    tenant.policy()
    first = tenant.sealed("pool", config(1), pool=True)
    tenant.patch("AzureMachinePool", "pool", BUILT)
    tenant.write("pool", config(22))
    await_token(tenant, first, 22)
    assert tenant.stub("pool") == first

    tenant.write("pool", config(3, "/etc/moved"))
    second = wait_for("a new stub", lambda: (new := tenant.stub("pool")) != first and new, 30)
    assert b"/etc/moved" in second
    assert "whose token will expire" in tenant.await_event("pool", "StubDead")
    tenant.patch("SealPolicy", "main", {"spec": {"rules": {"sealed": "warn"}}})
    wait_for("the new generation", lambda: tenant.status()["observedGeneration"] == 2)
    tenant.write("pool", config(4, "/etc/moved"))
    await_token(tenant, second, 4)
    await_token(tenant, first, 22)


@pytest.mark.parametrize(
    ("level", "node"),
    [
        ("warn", {"agentInImage": True}),
        ("audit", {"agent": {"url": AGENT_URL, "sha256": "ab" * 32}}),
        ("enforce", {"agentInImage": True}),
    ],
)
def test_a_live_plain_pool_gets_no_stub_until_the_policy_provides_an_agent(tenant, level, node):
    tenant.machine("pool", pool=True)
    tenant.write("pool", config(1))
    tenant.patch("AzureMachinePool", "pool", BUILT)
    tenant.plain.add("pool")
    tenant.policy(until="AdmissionActive", rules={"sealed": level})
    tenant.await_counts(unprotected=1)
    assert "node.agentInImage" in "".join(tenant.write("pool", config(2))) or level == "audit"
    assert tenant.value("pool") == config(2)

    tenant.patch("SealPolicy", "main", {"spec": {"node": node}})
    wait_for("the new generation", lambda: tenant.status()["observedGeneration"] == 2)
    tenant.write("pool", config(3))
    await_token(tenant, tenant.stub("pool"), 3)
