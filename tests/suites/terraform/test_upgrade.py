"""From the module of release 0.1.0, run with that release's `bootseal`."""

import json
import os
import re

import pytest
from support.emulator import REPOSITORY
from support.terraform import RELEASED

MODULE = """
module "boot" {
  source       = "%s"
  payload_file = "payload.yaml"
  vault        = "emulator"
  identities   = %s
  shared       = %s
  replace_with = %d
  seal_options = { label = "web", owner = "%s", node-deadline = "20m" }
}
resource "terraform_data" "vm" { triggers_replace = sha256(module.boot.custom_data) }
"""
(MOVED,) = re.findall(r"(?s)moved \{.*?\}", (REPOSITORY / "CHANGELOG.md").read_text())


def apply_module(project, shared, turn, owner):
    """Gives its stub."""
    values = (
        RELEASED / "packaging/terraform",
        project.arguments["identities"],
        shared,
        turn,
        owner,
    )
    project.write("main.tf", MODULE % values)
    own = project.env
    project.env = own | {"PATH": f"{RELEASED}:{os.environ['PATH']}"}
    project.env |= {
        k: v for k, v in project.azure.variables.items() if k.startswith(("AZURE", "BOOTSEAL_CRED"))
    }
    project.run("init")
    project.run("apply", "-auto-approve")
    project.env = own
    return project.state("terraform_data.stub")["triggers_replace"]["value"]["stub"].encode()


def upgrade(project, shared):
    arguments = {"label": '"web"', "owner": '"team"', "node_deadline": '"20m"'}
    project.configure(MOVED, shared=shared, triggers="{ turn = 2 }", **arguments)
    project.run("init")


@pytest.mark.parametrize("kind", ["shared", "unused", "used"])
def test_the_stub_and_the_vm_stay_and_a_destroy_finds_the_earlier_seals(project, azure, kind):
    shared = json.dumps(kind == "shared")
    earlier = apply_module(project, shared, 1, "former")
    stub, vm = apply_module(project, shared, 2, "team"), project.vm()
    if kind == "used":
        assert azure.fetch(stub, "--delete").returncode == 0
    secrets = azure.state()["secrets"]

    upgrade(project, shared)
    assert ("cannot be compared" in project.apply()) == (kind == "used")
    assert (project.stub(), project.vm(), azure.state()["secrets"]) == (stub, vm, secrets)
    assert len(project.state()["previous"]) == 1 and project.fetched(earlier)

    payload = project.save(2)
    project.apply()
    assert (project.stub() == stub) == (kind == "shared") and project.fetched() == payload
    azure.seal("#!/bin/sh\n", "--owner=team")
    project.run("destroy", "-auto-approve")
    assert (len(azure.state()["secrets"]), azure.state()["deleted"]) == (1, [])


def test_a_move_from_another_of_its_resources_is_refused(project):
    stub = apply_module(project, "true", 1, "team")
    project.configure(MOVED.replace(".stub", ".seal"))
    project.run("init")
    assert "that resource holds no stub" in project.run("apply", "-auto-approve", code=1)
    assert project.fetched(stub)


def test_a_state_of_version_1_opens_and_its_digest_still_matches(project):
    """The seal is for one machine, so the plan asks no vault."""
    frozen = json.loads((REPOSITORY / "tests/vectors/terraform-1.json").read_text())
    project.write("terraform.tfstate", json.dumps(frozen))
    stored = frozen["resources"][0]["instances"][0]["attributes"]
    project.configure(shared="false", identities=json.dumps(stored["identities"]))
    project.env["BOOTSEAL_VAULT_SUFFIX"] = "vault.localhost:1"
    project.run("plan", "-detailed-exitcode", "-target=bootseal_seal.boot")
    project.save(2)
    assert "pins its payload" in project.run("plan", "-target=bootseal_seal.boot")
