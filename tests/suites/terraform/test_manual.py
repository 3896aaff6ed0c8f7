"""docs/terraform.md, against the provider's schema and the real azurerm's."""

import json
import re

from support.emulator import REPOSITORY
from support.terraform import HOST

PAGE = (REPOSITORY / "docs/terraform.md").read_text()


def test_its_examples_together_are_a_valid_configuration(project):
    text = "\n".join(re.findall(r"(?ms)^```hcl\n(.*?)^```", PAGE))
    project.write("main.tf", text.replace('"hashicorp/', f'"{HOST}/hashicorp/'))
    project.write("cloud-config.yaml", "#cloud-config\n")
    project.run("init")
    assert "The configuration is valid." in project.run("validate")


def test_it_names_every_attribute(project):
    schemas = json.loads(project.run("providers", "schema", "-json"))["provider_schemas"]
    own = schemas[f"{HOST}/bootseal/bootseal"]
    blocks = [own["provider"], own["resource_schemas"]["bootseal_seal"]]
    names = [name for schema in blocks for name in schema["block"]["attributes"]]
    assert len(names) > 40 and [name for name in names if f"`{name}`" not in PAGE] == []
