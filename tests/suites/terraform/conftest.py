"""A project for each test and each of the two tools."""

import json

import pytest
from support.payloads import CANARY
from support.terraform import Project, make_mirror, requiring

# As with azurerm, new custom data replaces the VM. This resource logs its values, hence the hash.
VM = """resource "terraform_data" "vm" {
  triggers_replace = sha256(bootseal_seal.boot.custom_data)
}
"""


class OneSeal(Project):
    def configure(self, more="", providers=(), **changes):
        """Each argument is an expression, and stays until it is set to None."""
        self.arguments |= changes
        lines = [f"{name} = {value}\n" for name, value in self.arguments.items() if value]
        seal = f'resource "bootseal_seal" "boot" {{\n{"".join(lines)}}}\n'
        self.write("main.tf", requiring(*providers) + seal + VM + more)

    def save(self, version):
        """Writes a payload, and gives it."""
        payload = f"#cloud-config\nruncmd:\n  - echo {CANARY} {version}\n".encode()
        self.write("payload.yaml", payload)
        return payload

    def vm(self):
        return self.state("terraform_data.vm")["id"]

    def listed(self, *options):
        lines = self.azure.bootseal("list", "--json", *options).splitlines()
        return [json.loads(line) for line in lines]

    def writes(self):
        return [r for r in self.azure.requests(service="vault") if r["method"] != "GET"]


@pytest.fixture(scope="session")
def mirror(tmp_path_factory):
    return make_mirror(tmp_path_factory.mktemp("mirror"))


@pytest.fixture(params=["terraform", "tofu"])
def tool(request):
    return request.param


@pytest.fixture
def project(tool, azure, tmp_path, mirror):
    project = OneSeal(tool, azure, tmp_path / "project", mirror)
    project.arguments = {
        "payload": 'file("payload.yaml")',
        "vault": '"emulator"',
        "identities": json.dumps([azure.variables["BOOTSEAL_IDENTITY"]]),
    }
    project.configure()
    project.save(1)
    project.run("init")
    yield project
    assert CANARY not in project.said
