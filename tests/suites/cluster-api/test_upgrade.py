"""From the last release's controller and chart, by the changelog's steps."""

import time

from rig.plane import CHART, STUB
from support.emulator import CACHE, PROGRAMS

RELEASED = CACHE / "released-controller"


def released(plane):
    plane.chart = RELEASED / "packaging/helm/bootseal"
    plane.program = [RELEASED / "bootseal-controller"]
    plane.arguments = ["--check-interval=3s", "--lease-duration=8s"]
    return plane.__enter__()


def upgrade(cluster):
    plane = cluster.plane
    plane.kubectl("apply", "--server-side", "--force-conflicts", "-f", CHART / "crds")
    time.sleep(60)
    old, values = plane.controller, plane.folder / "values.json"
    # The test has put a URL in place of the webhook's Service, and Helm would end with both.
    plane.api.delete("MutatingWebhookConfiguration", None, "bootseal")
    helm = plane.helm("upgrade", "bootseal", CHART, "-f", values)
    assert helm.wait(60) == 0, helm.stderr.read()
    plane.program = [PROGRAMS / "bootseal-controller"]
    plane.serve(plane.replica())
    old.kill()
    cluster.wait_for("a binding", lambda: cluster.list("SealBinding"))


def test_what_the_release_stored_keeps_working(new_cluster, other_plane):
    cluster = new_cluster(released(other_plane))
    cluster.create()
    cluster.await_nodes(2)
    cluster.await_status("Protecting", sealed=2, awaitingCleanup=0)
    stub, records = cluster.pool_data(), [cluster.list(kind) for kind in ["Seal", "SealVault"]]

    upgrade(cluster)
    cluster.outlive_token()
    assert cluster.scale_from_outside() == "joined"
    assert cluster.pool_data() == stub
    assert [cluster.list(kind) for kind in ["Seal", "SealVault"]] == records
    cluster.scale("MachineDeployment", cluster.workers, 1)
    cluster.await_nodes(4)
    cluster.await_status("Protecting", sealed=3)
    assert cluster.plaintexts() == []


def test_a_live_ignition_pool_stays_plain_until_it_has_an_agent(new_cluster, other_plane):
    cluster = new_cluster(released(other_plane))
    policy = cluster.objects["SealPolicy", cluster.name]["spec"]
    node, policy["rules"] = policy.pop("node"), {"sealed": "warn"}
    cluster.objects["KubeadmConfig", cluster.pool]["spec"]["format"] = "ignition"
    cluster.create()
    cluster.await_nodes(2)

    upgrade(cluster)
    cluster.outlive_token()
    cluster.scale("MachinePool", cluster.pool, 2)
    cluster.await_nodes(3)
    assert cluster.custom_data[-1].startswith(b'{"ignition"')
    findings = cluster.await_status("MachinesUnprotected", unprotected=1)
    assert "node.agentInImage" in findings[f"MachinePool/{cluster.pool}"]["message"]

    cluster.patch("SealPolicy", cluster.name, {"spec": {"node": node}})
    cluster.wait_for("a stub", lambda: (cluster.pool_data() or b"").startswith(STUB[1]))
    cluster.scale("MachinePool", cluster.pool, 3)
    cluster.await_nodes(4)
    stub = cluster.custom_data[-1]
    cluster.outlive_token()
    assert (cluster.scale_from_outside(), cluster.pool_data()) == ("joined", stub)
