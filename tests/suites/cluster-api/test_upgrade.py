"""From the last release's controller and chart, by the changelog's steps."""

import time

from rig.plane import CHART
from support.emulator import CACHE, PROGRAMS

RELEASED = CACHE / "released-controller"


def test_what_the_release_stored_keeps_working(new_cluster, other_plane):
    plane = other_plane
    plane.chart = RELEASED / "packaging/helm/bootseal"
    plane.program = [RELEASED / "bootseal-controller"]
    plane.arguments = ["--check-interval=3s", "--lease-duration=8s"]
    cluster = new_cluster(plane.__enter__())
    cluster.create()
    cluster.await_nodes(2)
    cluster.await_status("Protecting", sealed=2, awaitingCleanup=0)
    stub, records = cluster.pool_data(), [cluster.list(kind) for kind in ["Seal", "SealVault"]]

    plane.kubectl("apply", "--server-side", "--force-conflicts", "-f", CHART / "crds")
    time.sleep(60)
    released, values = plane.controller, plane.folder / "values.json"
    # The test has put a URL in place of the webhook's Service, and Helm would end with both.
    plane.api.delete("MutatingWebhookConfiguration", None, "bootseal")
    upgrade = plane.helm("upgrade", "bootseal", CHART, "-f", values)
    assert upgrade.wait(60) == 0, upgrade.stderr.read()
    plane.program = [PROGRAMS / "bootseal-controller"]
    plane.serve(plane.replica())
    released.kill()

    cluster.wait_for("a binding", lambda: cluster.list("SealBinding"))
    cluster.outlive_token()
    assert cluster.scale_from_outside() == "joined"
    assert cluster.pool_data() == stub
    assert [cluster.list(kind) for kind in ["Seal", "SealVault"]] == records
    cluster.scale("MachineDeployment", cluster.workers, 1)
    cluster.await_nodes(4)
    cluster.await_status("Protecting", sealed=3)
    assert cluster.plaintexts() == []
