"""The Terraform module, with the real `terraform` against the emulator."""

import base64
import json
import subprocess

import pytest
from support.emulator import REPOSITORY

CANARY = "canary-5be1"
LABEL = "it's $(touch injected) `touch injected`"


class Project:
    def __init__(self, azure, folder, shared):
        self.azure, self.folder = azure, folder
        self.payload = folder / "-my payload's.yaml"
        module = {
            "source": str(REPOSITORY / "packaging/terraform"),
            "payload_file": self.payload.name,
            "vault": "emulator",
            "identities": [azure.variables["BOOTSEAL_IDENTITY"]],
            "shared": shared,
            "seal_options": {"label": LABEL, "keep": None, "no-ca-keys": "enforce"},
        }
        output = {"value": "${module.boot.custom_data}", "sensitive": True}
        (folder / "main.tf.json").write_text(
            json.dumps({"module": {"boot": module}, "output": {"data": output}})
        )
        self.write(1)
        self.terraform("init")

    def write(self, version):
        self.payload.write_text(f"#cloud-config\nruncmd: [echo {CANARY} {version}]\n")

    def terraform(self, *arguments, code=0):
        variables = {
            **self.azure.env,
            "CHECKPOINT_DISABLE": "1",
            "TF_CLI_ARGS": "-no-color",
            "HOME": str(self.folder),
        }
        done = subprocess.run(
            ["terraform", *arguments],
            cwd=self.folder,
            env=variables,
            capture_output=True,
            text=True,
        )
        assert done.returncode == code, done.stdout + done.stderr
        assert (
            "bootseal-ticket:" not in done.stdout + done.stderr
            and CANARY not in done.stdout + done.stderr
        )
        return done.stdout + done.stderr

    def apply(self):
        self.terraform("apply", "-auto-approve")
        self.terraform("plan", "-detailed-exitcode")
        return base64.b64decode(self.terraform("output", "-raw", "data"))

    def fetch(self, stub):
        fetch = ["bootseal-agent", "fetch", "--ticket=-", "--output=-", "--deadline=0s"]
        return subprocess.run(fetch, input=stub, env=self.azure.env, capture_output=True).stdout


@pytest.mark.parametrize("shared", [True, False])
def test_the_life_of_a_stub(azure, tmp_path, shared):
    project = Project(azure, tmp_path, shared)
    project.terraform("plan", "-out=plan")
    assert azure.requests() == []
    assert CANARY not in project.terraform("show", "-json", "plan")

    first = project.apply()
    assert project.fetch(first) == project.payload.read_bytes()
    assert json.loads(azure.bootseal("list", "--json"))["label"] == LABEL
    assert not (tmp_path / "injected").exists() and not list(tmp_path.glob(".terraform/bootseal-*"))

    project.write(2)
    second = project.apply()
    assert (second == first) == shared
    assert project.fetch(second) == project.payload.read_bytes()
    assert project.fetch(first), "an old instance may still boot from it"
    assert all(CANARY not in state.read_text() for state in tmp_path.glob("terraform.tfstate*"))

    main = tmp_path / "main.tf.json"
    main.write_text(main.read_text().replace('"keep": null', '"keep": null, "deadline": "9s"'))
    assert project.apply() == second

    unrelated = azure.seal("#!/bin/sh\n")
    project.terraform("destroy", "-auto-approve")
    assert project.fetch(unrelated) and len(azure.state()["secrets"]) == 1


def test_a_refused_payload_shows_its_cause_and_a_later_apply_recovers(azure, tmp_path):
    project = Project(azure, tmp_path, shared=True)
    for version in (1, 2):
        project.payload.write_text("runcmd: [no header]\n")
        assert "#cloud-config" in project.terraform("apply", "-auto-approve", code=1)
        project.write(version)
        assert project.fetch(project.apply()) == project.payload.read_bytes()


def test_the_module_is_formatted():
    subprocess.run(
        ["terraform", "fmt", "-check", "-diff", REPOSITORY / "packaging/terraform"], check=True
    )
