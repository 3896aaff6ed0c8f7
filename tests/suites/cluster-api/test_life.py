"""A cluster's whole life."""

import time

from peers.management import TOKEN_LIFE

NEW_IMAGE = {"computeGallery": {"gallery": "images", "name": "node", "version": "2.0.0"}}


def roll(cluster):
    rollout = {"after": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())}
    cluster.patch("KubeadmControlPlane", cluster.control_plane, {"spec": {"rollout": rollout}})
    cluster.patch("MachineDeployment", cluster.workers, {"spec": {"rollout": rollout}})
    cluster.patch("AzureMachinePool", cluster.pool, {"spec": {"template": {"image": NEW_IMAGE}}})


def interrupt_a_move(cluster, target):
    """It gets stuck late and is ended, so that the next one finds copies to update."""
    kind, name = "CustomResourceDefinition", "kubeadmconfigs.bootstrap.cluster.x-k8s.io"
    rules = "/spec/versions/1/schema/openAPIV3Schema/x-kubernetes-validations"
    no_workers = [{"rule": "!self.metadata.name.contains('-md-')"}]
    target.api.patch(kind, None, name, [{"op": "add", "path": rules, "value": no_workers}])
    move = cluster.start_move(target)
    cluster.wait_for("a copy", lambda: target.api.get("Secret", cluster.name, cluster.pool))
    time.sleep(5)
    move.terminate()
    assert move.wait() != 0
    target.api.patch(kind, None, name, [{"op": "remove", "path": rules}])
    cluster.patch("Cluster", cluster.name, {"spec": {"paused": False}})


def test_it_comes_up_rolls_scales_from_outside_moves_and_goes_without_any_plaintext(
    new_cluster, plane, other_plane, azure
):
    cluster = new_cluster(plane, control_planes=3, workers=2, pool=2)
    cluster.create()
    first = cluster.await_nodes(7)
    cluster.await_status("Protecting", sealed=6, awaitingCleanup=0)
    stub = cluster.pool_data()

    roll(cluster)
    cluster.await_nodes(7, apart_from=first, seconds=600)
    cluster.outlive_token()
    assert cluster.scale_from_outside() == "joined"
    cluster.await_nodes(8)
    cluster.await_status("Protecting", sealed=6, awaitingCleanup=0)

    deletions = azure.requests(service="arm", method="DELETE")
    interrupt_a_move(cluster, other_plane.__enter__())
    cluster.move(other_plane)
    assert [plane.api.list(kind, cluster.name) for kind in ["Seal", "SealVault"]] == [[], []]
    cluster.await_status("Protecting", sealed=6, awaitingCleanup=0)
    cluster.outlive_token()
    assert cluster.scale_from_outside() == "joined"
    assert other_plane.controller.metric('actions_total{action="seal"}') == 0
    assert azure.requests(service="arm", method="DELETE") == deletions
    cluster.scale("MachineDeployment", cluster.workers, 3)
    cluster.await_nodes(10)
    cluster.await_status("Protecting", sealed=7, awaitingCleanup=0)

    assert cluster.pool_data() == stub
    assert cluster.outcomes() == ["joined"] * 17
    assert cluster.plaintexts() == []


def test_without_bootseal_the_judge_sees_plaintext_and_a_dead_token(new_cluster, plane):
    cluster = new_cluster(plane, component=False)
    cluster.create()
    cluster.await_nodes(2)
    assert b"PRIVATE KEY" in cluster.plaintexts()[0]
    time.sleep(TOKEN_LIFE)
    assert cluster.scale_from_outside() == "dead token"
