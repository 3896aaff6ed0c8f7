"""Whether the nodes may read a policy's vault."""

import pytest
from rig.plane import PROVISIONED
from rig.providers import CREATE, SUBSCRIPTION, identity
from support.isolation import wait_for

GROUP = f"/subscriptions/{SUBSCRIPTION}/resourceGroups/example-rg"
FORBIDDEN = {"answer": {"status": 403, "body": {"error": {"code": "AuthorizationFailed"}}}}


def provision(azure, *options):
    azure.bootseal("provision", f"--vault={PROVISIONED}", "--resource-group=example-rg", *options)


@pytest.fixture
def vault(azure):
    provision(azure)
    return {"name": PROVISIONED}


def test_an_identity_without_a_role_ends_readiness_until_it_has_one(tenant, azure, vault):
    tenant.policy(until=None, vault=vault, identities=[identity("stranger")])
    assert "stranger" in tenant.await_condition("Ready", "False", "NodeAccessMissing")["message"]
    provision(azure, f"--reader={identity('stranger')}")
    tenant.await_condition("Ready", reason="Protecting")

    tenant.patch("SealPolicy", "main", {"spec": {"identities": [identity("mistyped")]}})
    assert "mistyped" in tenant.await_condition("Ready", "False", "NodeAccessMissing")["message"]


def test_what_cannot_be_checked_is_said_with_its_cause(tenants, azure, vault):
    unlisted, unreadable = tenants(), tenants()
    unlisted.policy()
    condition = unlisted.await_condition("Ready", reason="NodeAccessNotChecked")
    assert "in no subscription" in condition["message"]

    azure.configure(faults=[{"path": "/roleAssignments", "action": FORBIDDEN}])
    unreadable.policy(vault=vault, identities=[identity("node")])
    condition = unreadable.await_condition("Ready", reason="NodeAccessNotChecked")
    assert "may not read" in condition["message"]


def test_a_role_that_is_deleted_from_a_made_vault_comes_back(tenant, azure):
    tenant.policy(vault=CREATE)
    stub = tenant.sealed("node")
    (record,) = tenant.list("SealVault")
    scope = f"{GROUP}/providers/Microsoft.KeyVault/vaults/{record['metadata']['name']}"
    reader = azure.arm("GET", identity("reader"))["properties"]["principalId"]

    def roles():
        found = azure.arm("GET", f"{scope}/providers/Microsoft.Authorization/roleAssignments")
        return [
            role["id"] for role in found["value"] if role["properties"]["principalId"] == reader
        ]

    (role,) = roles()
    azure.arm("DELETE", role)
    wait_for("the role", roles, pause=1)
    assert tenant.fetch(stub)
