"""Follows docs/getting-started.md word for word, with the real Azure CLI, up to making the VM."""

import json
import re
import subprocess

from support import azure_cli
from support.emulator import PROGRAMS, REPOSITORY

# Stands in for the VM: attaches the identity, and fetches what its custom data points to.
FOR_THE_VM = """
python3 - <<'END'
import json, os, urllib.request
url = os.environ["BOOTSEAL_IMDS_ENDPOINT"] + "/emulator/config"
principals = json.load(urllib.request.urlopen(url))["principals"]
next(p for p in principals if p["name"] == "nodes")["attached"] = True
change = json.dumps({"principals": principals}).encode()
urllib.request.urlopen(urllib.request.Request(url, change, method="PATCH"))
END
bootseal-agent fetch --ticket stub --output booted --deadline 5s --delete
"""


def test_from_an_empty_resource_group_to_a_vms_payload(azure, tmp_path):
    page = (REPOSITORY / "docs/getting-started.md").read_text()
    blocks = re.findall(r"(?ms)^```sh\n(.*?)^```", page)
    assert sum("az vm create" in block for block in blocks) == 1
    script = "".join(FOR_THE_VM if "az vm create" in block else block for block in blocks)

    variables = azure_cli.environment(azure, tmp_path / "az", "operator")
    variables |= azure.endpoints()
    done = subprocess.run(
        ["bash", "-euo", "pipefail", "-c", script],
        cwd=tmp_path,
        env=variables,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert (tmp_path / "booted").read_text() == (tmp_path / "payload.yaml").read_text()
    assert "delete   vault" in done.stdout and azure.is_empty()


def test_the_librarys_example_seals_a_fleet(azure, tmp_path):
    (tmp_path / "payload").write_text("#!/bin/sh\n")
    arguments = ["emulator", azure.variables["BOOTSEAL_IDENTITY"], tmp_path / "payload", "a", "b"]
    lines = subprocess.check_output([PROGRAMS / "examples/seal_fleet", *arguments], env=azure.env)
    stubs = {machine["machine"]: machine["stub"] for machine in map(json.loads, lines.splitlines())}
    fetch = ["bootseal-agent", "fetch", "--ticket=-", "--output=-"]
    assert (
        subprocess.check_output(fetch, input=stubs["b"].encode(), env=azure.env) == b"#!/bin/sh\n"
    )
    assert len(azure.state()["secrets"]) == 2


def test_the_library_obeys_the_settings_that_the_command_line_would(azure, tmp_path):
    settings, payload = tmp_path / "settings.toml", tmp_path / "payload"
    settings.write_text('prefix = "teama-"\nno-ca-keys = "enforce"\n')
    arguments = ["emulator", azure.variables["BOOTSEAL_IDENTITY"], payload, "a"]

    def seal(script):
        payload.write_text(f"#!/bin/sh\n{script}\n")
        env = azure.env | {"BOOTSEAL_CONFIG": str(settings)}
        command = [PROGRAMS / "examples/seal_fleet", *arguments]
        return subprocess.run(command, env=env, capture_output=True).returncode

    key = subprocess.check_output(["openssl", "genpkey", "-algorithm", "ed25519"], text=True)
    assert seal(f"echo '{key}' >/etc/kubernetes/pki/ca.key") != 0 and azure.is_empty()
    assert seal("true") == 0
    listed = subprocess.check_output(["bootseal", "list", "--json"], env=azure.env)
    assert json.loads(listed)["name"].startswith("teama-")
