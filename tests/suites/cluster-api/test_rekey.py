"""A new key for a pool."""


def test_the_old_stub_works_until_capz_has_sent_the_new_one(new_cluster, plane, azure):
    cluster = new_cluster(plane)
    cluster.create()
    cluster.await_nodes(2)
    old, pool = cluster.pool_data(), f"MachinePool/{cluster.pool}"
    cluster.annotate_pool("capi.bootseal/rekey", "1")
    cluster.wait_for("a new stub", lambda: cluster.pool_data() != old)
    cluster.outlive_token()
    assert cluster.await_status("Protecting")[pool]["reason"] == "StubPending"
    assert cluster.scale_from_outside() == "joined"
    assert cluster.compute.booted[-1].custom_data == old
    cluster.await_nodes(3)

    cluster.annotate_pool("cluster.x-k8s.io/replicas-managed-by", None)
    cluster.scale("MachinePool", cluster.pool, 3)
    cluster.await_nodes(4)
    cluster.wait_for("the old seal's end", lambda: azure.is_revoked(old))
    cluster.wait_for("no findings", lambda: not cluster.await_status("Protecting"))
    assert cluster.scale_from_outside() == "joined"
    assert cluster.plaintexts() == []


def test_deleting_the_seal_revokes_at_once_and_the_status_says_what_is_left(
    new_cluster, plane, azure
):
    cluster = new_cluster(plane)
    cluster.create()
    cluster.await_nodes(2)
    cluster.await_status("Protecting", awaitingCleanup=0)
    plane.kubectl("delete", "seals", "--all", "--timeout=60s", "-n", cluster.name)
    findings = cluster.await_status("RotationFailing")
    assert findings[f"MachinePool/{cluster.pool}"]["reason"] == "StubDead"
    assert azure.is_revoked(cluster.compute.find(cluster.pool).custom_data)

    cluster.scale("MachinePool", cluster.pool, 2)
    cluster.await_nodes(3)
    assert cluster.await_status("Protecting", sealed=2) == {}
    assert cluster.scale_from_outside() == "joined"
