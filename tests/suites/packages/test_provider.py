"""The provider's archive, installed as docs/terraform.md says."""

import json
import re
import subprocess

import pytest
from support.emulator import REPOSITORY, TARGET
from support.terraform import Project, requiring


@pytest.mark.parametrize("tool", ["terraform", "tofu"])
def test_the_archive_installs_and_seals(azure, tmp_path, tool):
    project = Project(tool, azure, tmp_path / "home", mirror=None)
    del project.env["TF_CLI_CONFIG_FILE"]
    (script,) = re.findall(
        r"(?ms)^```sh\n(.*?)^```", (REPOSITORY / "docs/terraform.md").read_text()
    )
    script = script.replace("target/", f"{TARGET}/")
    subprocess.run(["/bin/sh", "-ec", script], env={"HOME": str(project.folder)}, check=True)
    identities = [azure.variables["BOOTSEAL_IDENTITY"]]
    seal = {"payload": "#!/bin/sh\n", "vault": "emulator", "identities": identities}
    project.write("main.tf", requiring())
    project.write("seal.tf.json", json.dumps({"resource": {"bootseal_seal": {"boot": seal}}}))
    project.run("init")
    project.apply()
    assert project.fetched() == b"#!/bin/sh\n"
