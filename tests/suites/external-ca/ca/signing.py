"""The signer's identity, vault and chart values, as docs/external-ca.md sets them up."""

import contextlib
import json
import re
import uuid

from rig.providers import SUBSCRIPTION
from support.addresses import VAULT_DOMAIN
from support.emulator import REPOSITORY, Emulator
from support.isolation import resolve_to_loopback

CA_VAULT = "authority"
ENDPOINT = "api.cluster.test"
PAGE = (REPOSITORY / "docs/external-ca.md").read_text()
CLIENT, PRINCIPAL = (
    str(uuid.uuid5(uuid.NAMESPACE_OID, f"{k} signer")) for k in ["client", "principal"]
)
VALUES = {
    "allow": {
        "caVaults": [CA_VAULT],
        "certificateNames": [
            "{cluster}-*",
            "node-*",
            "*.cluster.test",
            "10.0.0.0/24",
            "192.168.200.0/24",
        ],
    },
    "signer": {"clientID": CLIENT, "principalID": PRINCIPAL},
}


@contextlib.contextmanager
def emulator():
    secrets = ["get", "list", "set", "delete", "purge"]
    rights = {"reader": ["get"], "nodes": [], "cloud-provider-user-identity": []}
    principals = [{"name": name, "attached": True, "rights": rights[name]} for name in rights]
    principals += [
        {"name": n, "attached": False, "rights": secrets} for n in ["operator", "signer"]
    ]
    with Emulator.for_machines(port=0, throttling=False, principals=principals) as azure:
        resolve_to_loopback(f"{CA_VAULT}.{VAULT_DOMAIN}", ENDPOINT)
        group = f"/subscriptions/{SUBSCRIPTION}/resourceGroups/example-rg"
        vault = f"{group}/providers/Microsoft.KeyVault/vaults/{CA_VAULT}"
        properties = {
            "tenantId": azure.variables["AZURE_TENANT_ID"],
            "enableRbacAuthorization": True,
        }
        properties["sku"] = {"family": "A", "name": "standard"}
        azure.arm("PUT", vault, {"location": "westus", "properties": properties})
        actions = re.findall(r"Microsoft.KeyVault/vaults/keys/[\w/]+", PAGE)
        role = {
            "roleName": "signer",
            "permissions": [{"dataActions": actions}],
            "assignableScopes": [group],
        }
        definition = f"{group}/providers/Microsoft.Authorization/roleDefinitions/{uuid.uuid4()}"
        azure.arm("PUT", definition, {"properties": role})
        assignment = f"{vault}/providers/Microsoft.Authorization/roleAssignments/{uuid.uuid4()}"
        grant = {"roleDefinitionId": definition, "principalId": PRINCIPAL}
        azure.arm("PUT", assignment, {"properties": grant})
        yield azure


def start_signer(plane, *arguments):
    quick = ["--check-interval=2s", "--lease-duration=8s", "--verbose"]
    plane.signer = plane.replica(*quick, *arguments, deployment="bootseal-signer")
    return plane.signer


def stop_signer(plane):
    plane.signer.process.terminate()
    plane.signer.process.wait()


def audit_lines(plane):
    logs = "".join(replica.log.read_text() for replica in plane.replicas)
    return [json.loads(line) for line in re.findall(r"(?m)^issued (\{.*)", logs)]
