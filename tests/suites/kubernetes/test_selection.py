"""Which clusters a policy governs, and what happens when it stops."""

import time

import pytest
from rig.api import Refused
from rig.providers import CREATE, among, payload
from rig.stubs import ticket
from support.isolation import wait_for

BY_LABEL = {"clusterName": None, "clusterSelector": {"matchLabels": {"sealed": "yes"}}}


def test_a_gap_between_policies_exposes_nothing(tenant, plane):
    tenant.policy()
    stub = tenant.sealed("pool", pool=True)
    tenant.machine("held", attached="node")
    tenant.write("held", payload())
    tenant.delete("SealPolicy", "main")
    time.sleep(1)
    tenant.write("pool", data := payload())
    assert tenant.value("pool") == stub
    wait_for("the rotation", lambda: tenant.fetch(stub) == data)
    tenant.machine("new")
    tenant.write("new", data := payload())
    for name in ["held", "new"]:
        assert "deleting the SealBindings" in tenant.await_event(name, "PolicyMissing")

    plane.controller.kill()
    with pytest.raises(Refused, match="SealBinding .* allows no plain"):
        tenant.write("pool", payload())
    plane.serve(plane.replica())
    tenant.policy(until="AdmissionActive")
    assert tenant.fetch(tenant.stub("new")) == data


def test_the_machines_of_one_of_two_policies_go_plain_only_when_its_binding_is_deleted(tenant):
    tenant.policy("control-plane", selector=among("Exists"))
    tenant.policy("workers", selector=among("DoesNotExist"))
    stub = tenant.sealed("pool", data := payload(), pool=True)
    tenant.delete("SealPolicy", "workers")
    time.sleep(1)
    assert tenant.value("pool") == stub

    tenant.plane.kubectl("delete", "sealbindings", "--all", "-n", tenant.namespace)
    tenant.await_plain("pool", data)
    wait_for("the mark", lambda: tenant.list("Seal")[0]["spec"].get("builtBefore"))
    (binding,) = wait_for("the other's binding", lambda: tenant.list("SealBinding"))
    assert binding["spec"]["policyName"] == "control-plane"


def test_a_mistyped_cluster_name_is_not_ready(tenant):
    tenant.policy(until="AdmissionActive", clusterName="prdo")
    assert "prdo" in tenant.await_condition("Ready", "False", "ClusterNotFound")["message"]


def test_one_policy_serves_every_cluster_with_its_labels_and_makes_each_a_vault(tenant):
    east, west = (tenant.add_other_cluster(name, sealed="yes") for name in ["east", "west"])
    tenant.policy(vault=CREATE, **BY_LABEL)
    tenant.await_condition("Ready", reason="Protecting")
    stubs = [east.sealed("east"), west.sealed("west")]
    assert len({ticket(stub)["vault"] for stub in stubs}) == 2
    tenant.machine("node")
    tenant.write("node", data := payload())
    tenant.await_plain("node", data)
    tenant.await_counts(sealed=2, unselectedClusters=["prod"])


def test_while_the_controller_is_down_only_a_cluster_recorded_as_unselected_is_free(tenant, plane):
    tenant.add_other_cluster("east", sealed="yes")
    tenant.policy(**BY_LABEL)
    tenant.await_counts(unselectedClusters=["prod"])
    plane.controller.kill()
    tenant.machine("free")
    tenant.write("free", data := payload())
    tenant.await_plain("free", data)
    new = tenant.add_other_cluster("new", sealed="yes")
    new.machine("node")
    with pytest.raises(Refused, match="allows no plain"):
        new.write("node", payload())

    plane.serve(plane.replica())
    new.write_until_admitted("node", data := payload())
    assert new.fetch(new.stub("node")) == data


def test_a_dry_run_says_what_would_happen_and_changes_nothing(tenant, azure):
    before = len(azure.requests(service="arm"))
    tenant.policy(until=None, dryRun=True, vault=CREATE)
    tenant.await_condition("Ready", "False", "DryRun")
    for name, options in {"fine": {}, "bare": {"attached": None}, "win": {"os": "Windows"}}.items():
        tenant.machine(name, **options)
        tenant.write(name, data := payload())
        assert tenant.value(name) == data
        tenant.plain.add(name)
    forecast = {"sealed": 1, "held": 1, "refused": 1, "exempt": 0, "unprotected": 0}
    findings = tenant.await_counts(dryRun=forecast)
    assert "new AzureMachineTemplate" in findings["Machine/bare"]["message"]
    assert tenant.list("SealBinding") + tenant.list("SealVault") + tenant.list("Seal") == []
    assert len(azure.requests(service="arm")) == before

    tenant.patch("SealPolicy", "main", {"spec": {"dryRun": False}})
    tenant.await_counts(unprotected=3)
    assert "dryRun" not in tenant.status()


def test_policies_that_share_a_vault_share_its_test_and_its_sweep(tenants, azure):
    for _ in range(6):
        tenants().policy()

    def sweeps():
        return len(azure.requests(service="vault", method="GET", path="/deletedsecrets"))

    before, began = sweeps(), time.monotonic()
    wait_for("three sweeps", lambda: sweeps() >= before + 3)
    # At one in two seconds. Six policies with a sweep each would get there at once.
    assert time.monotonic() - began > 3.5


def test_an_event_gives_no_remedy_for_the_command_line(tenant, azure):
    tenant.policy()
    azure.configure(faults=[{"service": "vault", "action": {"answer": {"status": 503}}}])
    tenant.machine("node")
    tenant.write("node", payload())
    assert "--" not in tenant.await_event("node", "AzureError")


def test_a_dry_run_counts_a_machine_that_shares_an_unselected_ones_secret(tenant):
    tenant.machine("owner")
    tenant.write("owner", payload())
    tenant.plain.add("owner")
    tenant.machine("sharer", bootstrap={"dataSecretName": "owner"}, labels={"chosen": "yes"})
    tenant.policy(until=None, dryRun=True, selector={"matchLabels": {"chosen": "yes"}})
    wait_for("the forecast", lambda: tenant.status().get("dryRun", {}).get("sealed") == 1, 30)
