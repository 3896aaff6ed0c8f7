"""Outages that outlast a join token, and a policy that comes late."""

import time

from peers.management import TOKEN_LIFE
from rig.plane import STUB
from rig.providers import CREATE, identity


def without_node(cluster):
    machines = cluster.list("Machine")
    return [m["metadata"]["name"] for m in machines if "nodeRef" not in m.get("status", {})]


def test_a_machine_that_is_held_for_longer_than_its_token_lives_still_joins(
    new_cluster, plane, azure
):
    cluster = new_cluster(plane)
    cluster.create()
    cluster.await_nodes(2)
    azure.configure(read_only=True)
    cluster.scale("MachineDeployment", cluster.workers, 1)
    cluster.await_status("AzureError", held=1)
    time.sleep(TOKEN_LIFE + 5)

    azure.configure(read_only=False)
    cluster.await_nodes(3)
    cluster.await_status("Protecting", sealed=3)
    assert cluster.scale_from_outside() == "joined"
    assert cluster.plaintexts() == []


def test_what_an_outage_of_the_webhook_strands_is_named_and_the_remedies_work(new_cluster, plane):
    cluster = new_cluster(plane)
    cluster.create()
    cluster.await_nodes(2)
    plane.controller.kill()
    cluster.scale("MachineDeployment", cluster.workers, 1)
    cluster.outlive_token()
    time.sleep(TOKEN_LIFE / 2)
    assert cluster.scale_from_outside() == "dead token"

    plane.serve(plane.replica())
    findings = cluster.await_status("MachinesNotJoined", notJoined=2)
    (machine,) = [name for name in findings if name.startswith("Machine/")]
    assert "delete the Machine" in findings[machine]["message"]
    cluster.delete(*machine.split("/"))

    token, before = "000000.0000000000000000", cluster.pool_data("bootseal-payload")
    assert (
        f"KubeadmConfig/{cluster.pool} to {token}"
        in findings[f"MachinePool/{cluster.pool}"]["message"]
    )
    join = {"discovery": {"bootstrapToken": {"token": token}}}
    cluster.patch("KubeadmConfig", cluster.pool, {"spec": {"joinConfiguration": join}})
    cluster.wait_for("a new token", lambda: cluster.pool_data("bootseal-payload") != before)
    for name in without_node(cluster):
        if name.startswith(cluster.pool):
            cluster.delete("Machine", name)
    cluster.await_nodes(4)
    assert cluster.scale_from_outside() == "joined"
    cluster.await_status("Protecting", sealed=3, notJoined=0)
    assert cluster.plaintexts() == []


def test_a_policy_on_a_live_cluster_stops_neither_a_pool_nor_a_move(
    new_cluster, plane, other_plane
):
    cluster = new_cluster(plane, component=False)
    cluster.create()
    cluster.await_nodes(2)
    spec = {"clusterName": cluster.name, "vault": CREATE, "identities": [identity("nodes")]}
    plane.api.create("SealPolicy", cluster.name, cluster.name, spec=spec)
    cluster.outlive_token()
    cluster.scale("MachinePool", cluster.pool, 2)
    cluster.await_nodes(3)
    cluster.await_status("MachinesUnprotected", unprotected=2)

    cluster.move(other_plane.__enter__())
    cluster.await_status("MachinesUnprotected", unprotected=2, held=0)

    # The remedy that the finding gives.
    attached = [{"providerID": f"azure://{identity('nodes')}"}]
    spec = {"identity": "UserAssigned", "userAssignedIdentities": attached}
    cluster.patch("AzureMachinePool", cluster.pool, {"spec": spec})
    cluster.wait_for("a stub", lambda: (cluster.pool_data() or b"").startswith(STUB))
    cluster.scale("MachinePool", cluster.pool, 3)
    cluster.await_nodes(4)
    assert cluster.custom_data[-1].startswith(STUB)


def test_a_pool_that_is_held_gets_no_scale_set_and_can_be_deleted(new_cluster, plane):
    cluster = new_cluster(plane)
    for field in ["identity", "userAssignedIdentities"]:
        del cluster.objects["AzureMachinePool", cluster.pool]["spec"][field]
    cluster.create()
    cluster.await_nodes(1)
    findings = cluster.await_status("MachinesHeld", held=1, sealed=1)
    assert findings[f"MachinePool/{cluster.pool}"]["reason"] == "IdentityNotAttached"
    cluster.delete("MachinePool", cluster.pool)
    cluster.wait_for("the pool's end", lambda: not cluster.list("AzureMachinePool"))
    cluster.await_status("Protecting", held=0)
    assert len(cluster.custom_data) == 1
