"""Neither a policy, an outage nor someone else's payload stops a cluster."""

import base64
import gzip
import os
import signal
import time

import pytest
from rig.api import Refused
from rig.providers import CLUSTER_NAME, HELD, SUBSCRIPTION, payload
from rig.server import succeeds
from rig.stubs import ticket
from support.isolation import wait_for

BUILT = {"spec": {"providerID": "azure:///scale-sets/pool"}}
IGNITION = b'{"ignition": {"version": "3.3.0", "timeouts": {"httpTotal": %d}}}'


def restart(plane, *arguments):
    plane.controller.kill()
    plane.serve(plane.replica(*arguments))


def test_a_cluster_that_no_policy_can_select_does_not_need_the_webhook(tenants, plane):
    governed, alone = tenants(), tenants()
    governed.policy()
    neighbour = governed.add_other_cluster("neighbour")
    plane.controller.kill()
    for tenant in [alone, neighbour]:
        tenant.machine("free")
        tenant.write("free", data := payload())
        tenant.await_plain("free", data)
    governed.machine("node")
    for labels in [None, {}]:
        with pytest.raises(Refused, match="allows no plain"):
            governed.write("node", payload(), labels=labels)


@pytest.mark.parametrize("obstacle", ["identity", "windows", "ignition"])
def test_a_new_policy_never_takes_the_value_from_a_live_pool(tenant, plane, obstacle):
    options = {"identity": {"attached": None}, "windows": {"os": "Windows"}}.get(obstacle, {})
    tokens = [IGNITION % n if obstacle == "ignition" else payload() for n in range(2)]
    tenant.machine("pool", pool=True, **options)
    tenant.write("pool", tokens[0])
    tenant.patch("AzureMachinePool", "pool", BUILT)
    tenant.plain.add("pool")
    tenant.policy(until="AdmissionActive")
    tenant.await_counts(unprotected=1)
    tenant.write("pool", tokens[1])
    assert tenant.value("pool") == tokens[1]
    assert all(value for at, _, value, _ in plane.watcher.seen if at == tenant.namespace)
    tenant.await_condition("Ready", "False", "MachinesUnprotected")


def test_a_live_plain_pool_keeps_its_token_while_the_vault_refuses_it(tenant, azure):
    tenant.machine("pool", pool=True)
    tenant.write("pool", payload())
    tenant.patch("AzureMachinePool", "pool", BUILT)
    tenant.policy(until="AdmissionActive")
    azure.configure(faults=[{"method": "PUT", "action": {"answer": {"status": 400}}}])
    tenant.write("pool", data := payload())
    tenant.await_plain("pool", data)
    tenant.await_counts(unprotected=1)


def test_a_pool_with_a_renamed_config_goes_on_rotating(tenant):
    tenant.policy()
    stub = tenant.sealed("pool", pool=True)
    bootstrap = {"configRef": {"name": "renamed"}, "dataSecretName": "pool"}
    tenant.patch("MachinePool", "pool", {"spec": {"template": {"spec": {"bootstrap": bootstrap}}}})
    time.sleep(0.5)
    tenant.write("pool", data := payload())
    wait_for("the rotation", lambda: tenant.fetch(stub) == data, 15)
    tenant.await_counts(sealed=1)


def test_a_machine_with_an_ephemeral_disk_keeps_its_seal_until_it_is_deleted(tenant, azure):
    tenant.policy()
    stub = tenant.sealed("node", data := payload())
    disk = {"osDisk": {"diffDiskSettings": {"option": "Local"}}}
    tenant.patch("AzureMachine", "node", {"spec": disk})
    tenant.join("node")
    tenant.await_counts(sealed=1, awaitingCleanup=0)
    time.sleep(1)
    assert tenant.fetch(stub) == data
    tenant.delete("Machine", "node")
    wait_for("an empty vault", azure.is_empty)


def test_an_immutable_secret_is_sealed_too(tenant):
    tenant.policy()
    tenant.machine("node")
    assert "mutable" in tenant.write("node", data := payload(), immutable=True)[0]
    assert tenant.fetch(tenant.stub("node")) == data


def test_a_payload_that_leaves_no_room_for_its_stub_is_never_uploaded(tenant, azure):
    tenant.policy()
    tenant.machine("node")
    before = azure.requests(service="vault", method="PUT")
    tenant.write("node", payload().ljust(1_047_000, b"\n"))
    assert "no room for a stub" in tenant.await_counts(refused=1)["Machine/node"]["message"]
    assert azure.requests(service="vault", method="PUT") == before


def test_the_bytes_that_are_sealed_are_those_that_were_judged(tenant):
    tenant.policy()
    clean = payload()
    saved = "\ufeff".encode() + clean.replace(b"\n", b"\r\n")
    assert tenant.fetch(tenant.sealed("node", saved)) == clean


def test_an_inspection_that_hangs_and_then_dies_delays_nobody_else(tenants, plane):
    slow, other = tenants(), tenants()
    restart(plane)
    slow.policy()
    other.policy()
    slow.sealed("first")
    (inspector,) = plane.controller.inspectors()
    os.kill(inspector, signal.SIGSTOP)
    slow.machine("node")
    slow.write("node", data := payload())
    assert slow.value("node", HELD) == data

    other.sealed("node")
    assert plane.controller.get("/readyz") == "ok\n"
    # As a panic ends it.
    os.kill(inspector, signal.SIGABRT)
    os.kill(inspector, signal.SIGCONT)
    assert "inspecting it failed" in slow.await_event("node", "BootstrapRefused")
    slow.sealed("later")


def test_a_small_payload_that_unpacks_again_and_again_delays_nobody_else(tenants, plane):
    bomb = base64.b64encode(gzip.compress(bytes(17 << 20))).decode()
    entry = f"- &a {{path: /ca.key, encoding: gz+b64, content: {bomb}}}\n"
    data = f"#cloud-config\nwrite_files:\n{entry}".encode() + b"- *a\n" * 1500
    assert len(data) < 32_000
    ungoverned, governed, neighbour = tenants(), tenants(), tenants()
    governed.policy()
    neighbour.policy()
    ungoverned.plain.add("bomb")
    for tenant in (ungoverned, governed):
        tenant.machine("bomb")
        tenant.write("bomb", data)
    neighbour.sealed("node")
    governed.await_counts(refused=1)
    assert plane.controller.metric("leader") == 1


def test_an_inspector_that_someone_kills_is_not_held_against_the_payload(tenant, plane):
    restart(plane)
    tenant.policy(rules={"sealed": "warn"})
    tenant.sealed("first")
    (inspector,) = plane.controller.inspectors()
    os.kill(inspector, signal.SIGSTOP)
    tenant.machine("node")
    tenant.write("node", data := payload())
    os.kill(inspector, signal.SIGKILL)
    assert tenant.fetch(tenant.stub("node")) == data


def test_other_peoples_secrets_are_neither_read_nor_inspected(tenant, plane):
    tenant.machine("node")
    large = {"value": base64.b64encode(os.urandom(1_000_000)).decode()}
    for number in range(60):
        metadata = {"name": f"large-{number}", "labels": {CLUSTER_NAME: "other"}}
        tenant.api.create("Secret", tenant.namespace, metadata, data={"other": large["value"]})
    restart(plane)
    tenant.write("node", data := payload())
    tenant.await_plain("node", data)
    assert plane.controller.peak_mib() < 60
    assert plane.controller.inspectors() == []
    tenant.api.send("DELETE", tenant.api.path("Secret", tenant.namespace))


def test_what_stays_without_a_node_is_named_with_its_remedy(tenant, plane):
    restart(plane, "--join-timeout=1s")
    tenant.policy()
    tenant.sealed("node")
    tenant.sealed("pool", pool=True)
    assert "delete the Machine" in tenant.await_event("node", "NotJoined")
    assert "KubeadmConfig/pool" in tenant.await_event("pool", "NotJoined")
    tenant.await_counts(sealed=2, notJoined=2)

    restart(plane)
    wait_for("the new leader", lambda: plane.controller.metric("leader"))
    tenant.join("node")
    tenant.await_counts(sealed=2, notJoined=1)
    tenant.await_condition("Ready", "False", "MachinesNotJoined")
    tenant.patch("MachinePool", "pool/status", {"status": {"nodeRefs": [{"name": "a"}]}})
    tenant.await_condition("Ready")


def test_a_broken_watch_ends_readiness_until_it_is_mended(tenants, other_plane):
    plane = other_plane("v1beta2")
    tenant, role = tenants(on=plane), ("ClusterRole", None, "bootseal")
    tenant.policy()
    rules = plane.api.get(*role)["rules"]
    # A changed definition ends its watches, and the next one is then refused.
    name = "azuremachinepools.infrastructure.cluster.x-k8s.io"
    definition = plane.api.get("CustomResourceDefinition", None, name)
    blind = [r | {"verbs": ["get"]} if "azuremachinepools" in r["resources"] else r for r in rules]
    plane.api.patch(*role, {"rules": blind})
    (version,) = definition["spec"]["versions"]
    version["schema"]["openAPIV3Schema"]["description"] = "changed"
    plane.api.patch("CustomResourceDefinition", None, name, {"spec": {"versions": [version]}})
    wait_for("unreadiness", lambda: not succeeds(lambda: plane.controller.get("/readyz")), 30)
    tenant.await_condition("Ready", "Unknown", "WatchBroken")
    plane.api.patch(*role, {"rules": rules})
    tenant.await_condition("Ready")
    assert plane.controller.get("/readyz") == "ok\n"
    # The refusals were meant, and must not fail the check of the chart's rights.
    log = plane.controller.log
    log.write_text(log.read_text().replace("is forbidden: User", ""))


def test_the_cause_on_a_console_becomes_an_event_on_a_machine_that_does_not_join(
    tenant, plane, azure
):
    plane.controller.kill()
    plane.serve(plane.replica("--join-timeout=5s"))
    tenant.policy()
    stubs = {name: tenant.sealed(name, pool=name == "pool") for name in ["node", "pool", "nosy"]}
    compute = f"/subscriptions/{SUBSCRIPTION}/resourceGroups/example-rg/providers/Microsoft.Compute"
    vm, scale_set = f"{compute}/virtualMachines/node", f"{compute}/virtualMachineScaleSets/pool"
    azure.arm("PUT", scale_set, {})
    for name, path in [("node", vm), ("pool", f"{scale_set}/virtualMachines/7")]:
        line = f"bootseal: v1 seal={ticket(stubs[name])['name']} generation=- state=failed"
        azure.arm("PUT", path, {"console": f'{line} secrets=pending cause=rights detail="403"\n'})
    for kind, name, path in [("", "nosy", vm), ("", "node", vm), ("Pool", "pool", scale_set)]:
        tenant.patch(f"AzureMachine{kind}", name, {"spec": {"providerID": f"azure://{path}"}})

    assert "node is failed, by rights: 403" in tenant.await_event("node", "BootFailing")
    assert "pool_7 is failed, by rights: 403" in tenant.await_event("pool", "BootFailing")
    time.sleep(2)
    told = [e["regarding"]["name"] for e in tenant.list("Event") if e["reason"] == "BootFailing"]
    for path in [vm, f"{scale_set}/virtualMachines/7", scale_set]:
        azure.arm("DELETE", path)
    assert sorted(told) == ["node", "pool"]
    plane.controller.kill()


def test_what_the_command_line_would_ask_about_is_reported_and_sealed(tenant):
    tenant.policy()
    data = payload().replace(b"runcmd:", b"- content: lost\nruncmd:")
    data += b"bootcmd:\n- kubeadm join --token abcdef.0123456789abcdef\n"
    assert tenant.fetch(tenant.sealed("node", data)) == data
    note = tenant.await_event("node", "PayloadWarning")
    assert "`bootcmd` stays on the machine's disk" in note and "has no `path`" in note
    assert "abcdef" not in note and "--" not in note
    assert tenant.await_counts(sealed=1)["Machine/node"]["reason"] == "PayloadWarning"
