"""Runs the examples of docs/pipelines.md and docs/fleet.md as they are written."""

import base64
import hashlib
import os
import re
import subprocess
import tarfile
import textwrap
from pathlib import Path

import pytest
import yaml
from support import azure_cli
from support.emulator import PROGRAMS, REPOSITORY

PAYLOAD = "#cloud-config\nruncmd:\n  - kubeadm join --token {}\n"
FIRST, SECOND = "abcdef.0123456789abcdef", "ghijkl.9876543210ghijkl"


def blocks(page, heading, language):
    text = (REPOSITORY / "docs" / page).read_text()
    section = text.split(f"\n## {heading}\n")[1].split("\n## ")[0]
    found = re.findall(rf"(?ms)^ *```{language}\n(.*?)^ *```", section)
    assert found, heading
    return [textwrap.dedent(block) for block in found]


class Desk:
    """A folder, and the variables of a user whose only Azure is the emulator."""

    def __init__(self, azure, folder):
        self.azure, self.folder = azure, folder
        subscription = azure.variables["AZURE_SUBSCRIPTION_ID"]
        self.group = f"/subscriptions/{subscription}/resourceGroups/example-rg/providers"
        self.pool = f"{self.group}/Microsoft.Compute/virtualMachineScaleSets/pool"
        self.env = azure.endpoints()
        self.env |= {
            "PATH": azure.env["PATH"],
            "HOME": str(folder),
            "LC_ALL": "C.UTF-8",
            "GROUP": "example-rg",
            "VAULT": "emulator",
            "IDENTITY": f"{self.group}/Microsoft.ManagedIdentity/userAssignedIdentities/reader",
        }
        (folder / "payload.yaml").write_text(PAYLOAD.format(FIRST))

    def run(self, script, fails=False, **env):
        done = subprocess.run(
            ["bash", "-euo", "pipefail", "-c", script],
            cwd=self.folder,
            env=self.env | env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
        output = done.stdout + done.stderr
        assert bool(done.returncode) == fails, output
        assert FIRST not in output and SECOND not in output
        return output

    def opens(self, custom_data):
        """What a machine gets. Azure decodes custom data once."""
        return self.azure.fetch(base64.b64decode(custom_data), "--deadline=0s").stdout.decode()

    def deployed(self):
        path = f"{self.group}/Microsoft.Resources/deployments/pool"
        deployment = self.azure.arm("GET", path)["properties"]
        template = deployment["template"]
        assert template["parameters"]["stub"]["type"].lower() == "securestring"
        profile = template["resources"][0]["properties"]["virtualMachineProfile"]
        assert profile["osProfile"]["customData"] == "[parameters('stub')]"
        return deployment["parameters"]["stub"]["value"]


@pytest.fixture
def desk(azure, tmp_path):
    return Desk(azure, tmp_path)


def test_bicep_deploys_a_pool_and_the_runbook_replaces_its_leaked_stub(desk):
    desk.env |= azure_cli.environment(desk.azure, desk.folder / "az", "operator") | azure_cli.BICEP
    desk.env |= {
        "IMAGE": "image",
        "SUBNET": "subnet",
        "SSH_KEY": "ssh-ed25519 AAAA",
    }
    (desk.folder / "pool.bicep").write_text(*blocks("pipelines.md", "Bicep", "bicep"))
    # The emulator keeps a deployment without carrying it out.
    line = "bootseal: v1 seal=- generation=- state=retired secrets=kept cause=-\n"
    desk.azure.arm("PUT", desk.pool, {})
    desk.azure.arm("PUT", f"{desk.pool}/virtualMachines/0", {"console": line})

    output = desk.run(*blocks("pipelines.md", "Bicep", "sh"))
    assert "pool_0" in output and "warning" not in output.lower(), output
    leaked = desk.deployed()
    assert desk.opens(leaked) == PAYLOAD.format(FIRST)

    (desk.folder / "rotated.yaml").write_text(PAYLOAD.format(SECOND))
    desk.run("".join(blocks("fleet.md", "If a stub has leaked", "sh")))
    assert desk.azure.is_revoked(base64.b64decode(leaked))
    assert desk.opens(desk.deployed()) == PAYLOAD.format(SECOND)


def test_ansible_reports_a_change_only_when_there_is_one(desk):
    desk.env |= {name: value for name, value in desk.azure.variables.items() if "AZURE_" in name}
    desk.env["PATH"] += f":{Path(os.environ['BOOTSEAL_TEST_ANSIBLE']).parent}"
    (desk.folder / "seal.yml").write_text(*blocks("pipelines.md", "Ansible", "yaml"))
    (desk.folder / "payload.yaml.j2").write_text(PAYLOAD.format("{{ token }}"))
    (command,) = blocks("pipelines.md", "Ansible", "sh")

    stubs = set()
    for token, changed in [(FIRST, 1), (FIRST, 0), (SECOND, 1)]:
        (desk.folder / "secrets.yml").write_text(f"token: {token}\n")
        assert f"changed={changed}" in desk.run(command, ANSIBLE_VERBOSITY="3")
        stubs.add((desk.folder / "stub").read_text())
        assert desk.opens(*stubs) == PAYLOAD.format(token)

    desk.run("bootseal revoke stub")
    assert "--reseal" in desk.run(command, fails=True)


def test_github_actions_logs_in_by_oidc_and_updates_the_payload(desk):
    (text,) = blocks("pipelines.md", "GitHub Actions", "yaml")
    subprocess.run(["actionlint", "-"], input=text, text=True, check=True)
    given, temporary = desk.azure.variables, desk.folder / "runner"
    temporary.mkdir()
    release = desk.folder / "release.tar"
    with tarfile.open(release, "w", dereference=True) as archive:
        archive.add(PROGRAMS / "bootseal", "bootseal")
    seal = ["bootseal", "seal", "-", "--shared", "--base64", "--identity", desk.env["IDENTITY"]]
    stub = subprocess.check_output(seal, input="#!/bin/sh\n", text=True, env=desk.azure.env)
    contexts = {
        "vars.CLIENT_ID": given["AZURE_CLIENT_ID"],
        "vars.TENANT_ID": given["AZURE_TENANT_ID"],
        "vars.VAULT": desk.env["VAULT"],
        "vars.IDENTITY": desk.env["IDENTITY"],
        "vars.BOOTSEAL_URL": release.as_uri(),
        "vars.BOOTSEAL_SHA256": hashlib.sha256(release.read_bytes()).hexdigest(),
        "secrets.STUB": stub.strip(),
    }
    # What a runner gives a job with `id-token: write`. It has no other login, and no bootseal.
    workflow = yaml.safe_load(text)
    assert workflow["permissions"]["id-token"] == "write"
    (added := temporary / "path").touch()
    desk.env |= {
        "AZURE_AUTHORITY_HOST": given["AZURE_AUTHORITY_HOST"],
        "ACTIONS_ID_TOKEN_REQUEST_URL": f"{given['AZURE_AUTHORITY_HOST'].rstrip('/')}"
        "/oidc/github?api-version=2.0",
        "ACTIONS_ID_TOKEN_REQUEST_TOKEN": given["AZURE_CLIENT_SECRET"],
        "RUNNER_TEMP": str(temporary),
        "GITHUB_PATH": str(added),
    }

    (job,) = workflow["jobs"].values()
    for step in (step for step in job["steps"] if "run" in step):
        env = {
            name: re.sub(r"\$\{\{ (\S+) \}\}", lambda found: contexts[found[1]], value)
            for name, value in (job["env"] | step["env"]).items()
        }
        output = desk.run(
            step["run"], PATH=":".join([*added.read_text().split(), "/usr/bin:/bin"]), **env
        )
    assert "updated" in output
    assert desk.opens(stub) == PAYLOAD.format(FIRST)
