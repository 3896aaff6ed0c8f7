"""What happens in the vault behind Terraform's back, and what a destroy leaves."""

import os
import signal
from pathlib import Path

import pytest
from support.emulator import NO_ROLE
from support.isolation import wait_for
from support.terraform import requiring

REJECTION = {"answer": {"status": 400, "body": {"error": {"code": "No"}}}}


def test_a_revoked_seal_is_announced_and_its_stub_never_works_again(project, azure):
    project.apply()
    leaked, name = project.stub(), project.state()["name"]
    azure.bootseal("revoke", name)
    writes = project.writes()
    assert "gets a new key and name" in project.run("plan", "-detailed-exitcode", code=2)
    assert project.writes() == writes
    project.apply()
    assert project.fetched() == project.save(1) and name not in azure.state()["secrets"]
    assert project.state()["name"] != name and azure.is_revoked(leaked)


def test_a_revoke_between_plan_and_apply_is_not_undone(project, azure):
    project.apply()
    project.save(2)
    project.run("plan", "-out=it.plan")
    azure.bootseal("revoke", project.state()["name"])
    assert "has gone since the plan" in project.run("apply", "it.plan", code=1)
    assert azure.is_empty()
    project.apply()
    assert project.fetched() == project.save(2)


@pytest.mark.parametrize("version", [None, "1"])
def test_a_seal_that_was_changed_or_damaged_is_put_back(project, azure, tmp_path, version):
    project.configure(payload_version=version)
    project.apply()
    stub, name = project.stub(), project.state()["name"]
    (tmp_path / "stub").write_bytes(stub)
    azure.bootseal("update", tmp_path / "stub", "-", stdin=b"#!/bin/sh\nforged\n")
    said = project.apply()
    assert '"changed" -> "current"' in said and ("This run's payload" in said) == bool(version)
    assert (project.stub(), project.fetched()) == (stub, project.save(1))

    azure.put_secrets([(f"{name}-{project.state()['generation']}-1", {"value": "AAAA"})])
    assert '"damaged" -> "current"' in project.apply()
    assert (project.stub(), project.fetched()) == (stub, project.save(1))

    azure.put_secrets([(name, {"value": "someone else's"})])
    assert "overwritten" in project.apply()
    assert project.stub() != stub and project.fetched() == project.save(1)
    assert "A secret is left" in project.run("destroy", "-auto-approve")


def test_an_expired_seal_is_renewed_until_a_sweep_has_taken_it(project, azure):
    project.configure(ttl='"1h"')
    project.apply()
    stub = project.stub()
    azure.configure(clock_ahead_s=4000)
    assert '"expired" -> "current"' in project.apply()
    azure.bootseal("sweep")
    assert project.stub() == stub and project.fetched()
    azure.configure(clock_ahead_s=8000)
    azure.bootseal("sweep")
    project.configure(ttl=None)
    assert "revoked or swept" in project.apply()
    assert project.stub() != stub


def test_only_the_vaults_own_answer_means_gone(project, azure):
    project.apply()
    project.env["BOOTSEAL_DEADLINE"] = "0s"
    for status, body in [
        (404, {}),
        (404, {"error": {"code": "NotFound"}}),
        (403, NO_ROLE["answer"]["body"]),
        (503, {}),
    ]:
        answer = {"answer": {"status": status, "body": body}}
        azure.configure(faults=[{"service": "vault", "action": answer}])
        assert f"({status}" in project.run("plan", code=1)
    azure.configure(faults=[])
    project.run("plan", "-detailed-exitcode")


def test_a_seal_that_its_machine_has_used_is_no_drift(project, azure):
    project.configure(shared="false")
    project.apply()
    vm = project.vm()
    assert azure.fetch(project.stub(), "--delete").returncode == 0
    project.run("plan", "-detailed-exitcode")
    project.configure(label='"web"')
    project.apply()
    assert azure.is_empty() and project.vm() == vm
    payload = project.save(2)
    project.apply()
    assert project.vm() != vm and (project.fetched(), project.state()["previous"]) == (payload, [])


def test_removing_the_block_removes_its_seals_in_every_vault_and_no_other(project, azure):
    project.apply()
    project.save(2)
    project.apply()
    azure.bootseal("provision", "-g", "example-rg", "--vault=second", "--location=westus")
    project.configure(vault='"second"')
    project.apply()
    assert b"echo" in project.fetched() and len(project.state()["previous"]) == 1
    before = set(azure.state()["secrets"])
    azure.seal("#!/bin/sh\n", "--shared")
    unrelated = set(azure.state()["secrets"]) - before
    project.write("main.tf", requiring())
    project.apply()
    assert (set(azure.state()["secrets"]), azure.state()["deleted"]) == (unrelated, [])


def test_a_failure_at_any_write_loses_no_seal(project, azure):
    project.apply()
    stub = project.stub()
    project.configure(triggers="{ rotation = 2 }", revoke_previous="true")
    azure.configure(faults=[{"method": "PUT", "action": REJECTION}])
    project.run("apply", "-auto-approve", code=1)
    assert project.stub() == stub and project.fetched()
    azure.configure(faults=[{"method": "DELETE", "action": REJECTION}])
    assert "cannot revoke" in project.run("apply", "-auto-approve", code=1)
    new = project.stub()
    assert new != stub and len(project.state()["previous"]) == 1
    project.run("destroy", "-auto-approve", code=1)
    assert project.stub() == new
    azure.configure(faults=[])
    project.run("destroy", "-auto-approve")
    assert azure.is_empty()


def test_ctrl_c_ends_a_wait_and_a_killed_terraform_leaves_no_provider(project, azure):
    azure.configure(faults=[{"method": "PUT", "action": "stall"}])

    def stalled_apply():
        before, terraform = len(project.writes()), project.start("apply", "-auto-approve")
        wait_for("the upload", lambda: len(project.writes()) > before)
        return terraform

    terraform = stalled_apply()
    os.killpg(terraform.pid, signal.SIGINT)
    assert "Error: interrupted" in terraform.communicate(timeout=30)[0]

    terraform = stalled_apply()
    tasks = Path(f"/proc/{terraform.pid}/task").glob("*/children")
    (provider,) = [Path(f"/proc/{pid}/exe") for task in tasks for pid in task.read_text().split()]
    terraform.kill()
    terraform.communicate()
    wait_for("the provider's end", lambda: not provider.exists(), 15)


def test_a_rotation_never_takes_over_a_payload_that_someone_else_wrote(project, azure, tmp_path):
    project.configure(payload_version="1")
    project.apply()
    (tmp_path / "stub").write_bytes(project.stub())
    azure.bootseal("update", tmp_path / "stub", "-", stdin=b"#!/bin/sh\nforged\n")
    project.configure(triggers="{ rotation = 2 }")
    project.apply("-refresh=false")
    assert project.fetched() == project.save(1)


def test_one_seal_that_cannot_be_revoked_does_not_keep_the_others_alive(project, azure):
    for rotation in range(3):
        project.configure(triggers=f"{{ rotation = {rotation} }}")
        project.apply()
    stuck = project.state()["previous"][0].rsplit("/")[-1]
    azure.configure(faults=[{"method": "DELETE", "path": stuck, "action": REJECTION}])
    project.run("destroy", "-auto-approve", code=1)
    assert [seal["name"] for seal in project.listed()] == [stuck]
    assert len(project.state()["previous"]) == 1


def test_an_upload_whose_answer_is_lost_is_undone(project, azure):
    azure.configure(
        faults=[{"method": "PUT", "skip": 1, "after_effect": True, "action": REJECTION}]
    )
    project.run("apply", "-auto-approve", code=1)
    assert azure.is_empty() and len(azure.requests(method="PUT")) == 2


def test_a_destroy_of_many_seals_lists_the_vault_once(project, azure):
    many = """resource "bootseal_seal" "more" {
      count      = 12
      payload    = file("payload.yaml")
      vault      = "emulator"
      identities = bootseal_seal.boot.identities
    }"""
    project.configure(many)
    project.apply()
    project.save(2)
    project.apply()
    project.run("destroy", "-auto-approve")
    assert azure.is_empty() and len(azure.requests(path="/secrets")) in (1, 2)
