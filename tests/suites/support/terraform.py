"""A Terraform project that can reach the emulator and a mirror of providers, and nothing else."""

import base64
import json
import shutil
import subprocess
import zipfile

from support.emulator import CACHE, PROGRAMS
from support.isolation import assert_isolated

PROVIDER = "terraform-provider-bootseal"
HOST = "mirror.invalid"
RELEASED = CACHE / "released-cli"
ENDPOINTS = ["BOOTSEAL_IMDS_ENDPOINT", "BOOTSEAL_VAULT_SUFFIX", "BOOTSEAL_CA_FILE"]
ENDPOINTS += ["AZURE_AUTHORITY_HOST"]


def make_mirror(folder):
    """All providers under one host, since the two tools have different defaults."""
    own = folder / HOST / "bootseal/bootseal/0.1.0/linux_amd64"
    own.mkdir(parents=True)
    shutil.copy(PROGRAMS / PROVIDER, own)
    (others,) = (CACHE / "terraform/plugins").glob("*/hashicorp")
    for version in others.glob("*/*"):
        target = folder / HOST / version.relative_to(others.parent)
        target.mkdir(parents=True)
        (target / "linux_amd64").symlink_to(version / "linux_amd64")
    return folder


def requiring(*others):
    sources = {"bootseal": "bootseal"} | dict.fromkeys(others, "hashicorp")
    lines = [f'{name} = {{ source = "{HOST}/{by}/{name}" }}\n' for name, by in sources.items()]
    return f"terraform {{\nrequired_providers {{\n{''.join(lines)}}}\n}}\n"


class Project:
    def __init__(self, tool, azure, folder, mirror):
        assert_isolated()
        self.tool, self.azure, self.folder = CACHE / "terraform/bin" / tool, azure, folder
        self.said = ""
        folder.mkdir(exist_ok=True)
        settings = folder.with_suffix(".tfrc")
        settings.write_text(
            f'provider_installation {{\nfilesystem_mirror {{ path = "{mirror}" }}\n}}'
        )
        login = ["CLIENT_ID", "CLIENT_SECRET", "TENANT_ID"]
        self.env = {
            **{name: azure.variables[name] for name in ENDPOINTS},
            **{f"ARM_{name}": azure.variables[f"AZURE_{name}"] for name in login},
            "TF_CLI_CONFIG_FILE": str(settings),
            "TF_CLI_ARGS": "-no-color",
            "TF_INPUT": "0",
            "CHECKPOINT_DISABLE": "1",
            "HOME": str(folder),
            # Not even a shell.
            "PATH": "/nowhere",
        }

    def write(self, name, content):
        (self.folder / name).write_bytes(content.encode() if isinstance(content, str) else content)

    def start(self, *arguments):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        command = [self.tool, *arguments]
        return subprocess.Popen(
            command, cwd=self.folder, env=self.env, start_new_session=True, **pipes
        )

    def run(self, *arguments, code=0):
        """Gives what it printed, with its wrapped lines joined."""
        process = self.start(*arguments)
        output, _ = process.communicate()
        assert process.returncode == code, output
        self.said += output
        return " ".join(output.split())

    def apply(self, *arguments):
        """Also demands that the next plan is empty."""
        output = self.run("apply", "-auto-approve", *arguments)
        self.run("plan", "-detailed-exitcode")
        return output

    def state(self, address="bootseal_seal.boot"):
        resources = json.loads((self.folder / "terraform.tfstate").read_text())["resources"]
        (found,) = (r for r in resources if f"{r['type']}.{r['name']}" == address)
        return found["instances"][0]["attributes"]

    def stub(self):
        return base64.b64decode(self.state()["custom_data"])

    def fetched(self, stub=None):
        done = self.azure.fetch(stub or self.stub(), "--deadline=0s")
        assert done.returncode == 0, done.stderr
        return done.stdout

    def stored(self):
        """All that Terraform has saved: states, logs, and what is in each plan."""
        saved = [path.read_bytes() for path in self.folder.glob("terraform.tfstate*")]
        saved += [path.read_bytes() for path in self.folder.glob("*.log")]
        for path in self.folder.glob("*.plan"):
            with zipfile.ZipFile(path) as plan:
                saved += map(plan.read, plan.namelist())
        return b"\n".join(saved)
