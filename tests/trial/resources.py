"""Makes what the trial needs, and removes it again."""

import hashlib
import json
import subprocess
import uuid
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

from cloud import Cloud, Failed, causes, run, send, wait_for
from report import Report

NAME = "bootseal-trial"
CRYPTO_OFFICER = "14b46e9e-c2b7-41b4-b07b-48a6ebf60603"
TEMPLATES = ["machines", "base"]


class Resources:
    """Every name follows from the group, so a later run can remove what a killed one left."""

    def __init__(self, cloud: Cloud, bootseal: Path) -> None:
        self.cloud, self._program = cloud, bootseal
        self.place = [f"--subscription={cloud.subscription}", f"--resource-group={cloud.group}"]
        self.node, self.reader = (
            cloud.id(f"ManagedIdentity/userAssignedIdentities/{NAME}-{role}")
            for role in ("node", "reader")
        )
        self.vm = cloud.id(f"Compute/virtualMachines/{NAME}-vm")
        digest = hashlib.sha256(cloud.group_id.lower().encode()).hexdigest()
        self._storage_name, self._vault_name = f"bootseal{digest[:16]}", f"trial-{digest[:16]}"
        self._storage = cloud.id(f"Storage/storageAccounts/{self._storage_name}")
        self._key_role = (
            cloud.id(f"KeyVault/vaults/{self._vault_name}/providers/Microsoft.Authorization")
            + f"/roleAssignments/{uuid.UUID(digest[:32])}"
        )

    def _command(self, *arguments: str) -> list[str | Path]:
        vault = f"--vault={self._vault_name}"
        return [self._program, *arguments, vault, "--credential=azure-cli"]

    def bootseal(self, *arguments: str, stdin: str = "") -> str:
        return run(*self._command(*arguments), stdin=stdin)

    def try_bootseal(self, *arguments: str, stdin: str = "") -> subprocess.CompletedProcess[str]:
        """For a command whose exit code is the answer."""
        command = self._command(*arguments)
        return subprocess.run(command, input=stdin, capture_output=True, text=True)

    def in_the_group(self) -> list[str]:
        listing = self.cloud.arm("GET", f"{self.cloud.group_id}/resources")
        return [item["name"] for item in listing.expect_success("listing the group").json["value"]]

    def deploy(self, name: str, **parameters: object) -> Any:
        """Returns its outputs. `az deployment` would put the stubs in a file, and hide the cause
        of a refusal in a traceback."""
        file = Path(__file__).with_name(f"{name}.bicep")
        wanted = {
            "mode": "Incremental",
            "template": json.loads(run("az", "bicep", "build", f"--file={file}", "--stdout")),
            "parameters": {key: {"value": value} for key, value in parameters.items()},
        }
        id = self.cloud.id(f"Resources/deployments/{NAME}-{name}")
        self.cloud.arm("PUT", id, {"properties": wanted}).expect_success("starting the deployment")
        ended = self.cloud.settled(id, minutes=40)
        if ended["provisioningState"] != "Succeeded":
            raise Failed(f"{ended['provisioningState']}: {causes(ended.get('error', {}))}")
        return ended.get("outputs")

    def make_base(self, agent: bytes) -> str:
        """Returns the URL from which the machines download the agent."""
        outputs = self.deploy("base", storageName=self._storage_name)
        url = f"{outputs['blobEndpoint']['value']}agent/bootseal-agent"

        def signed(permission: str) -> str:
            wanted = {
                "canonicalizedResource": f"/blob/{self._storage_name}/agent",
                "signedResource": "c",
                "signedPermission": permission,
                "signedExpiry": f"{datetime.now(UTC) + timedelta(hours=3):%Y-%m-%dT%H:%M:%SZ}",
            }
            answer = self.cloud.arm("POST", f"{self._storage}/listServiceSas", wanted)
            return f"{url}?{answer.expect_success('signing a URL').json['serviceSasToken']}"

        headers = {"x-ms-blob-type": "BlockBlob", "Content-Type": "application/octet-stream"}
        send("PUT", signed("w"), headers, agent).expect_success("uploading the agent")
        return signed("r")

    def make_vault(self) -> str:
        """Returns its URL."""
        roles = [f"--identity={self.node}", f"--reader={self.reader}"]
        made = json.loads(self.bootseal("provision", *self.place, *roles, "--json"))
        definitions = f"/subscriptions/{self.cloud.subscription}/providers/Microsoft.Authorization"
        role = {
            "roleDefinitionId": f"{definitions}/roleDefinitions/{CRYPTO_OFFICER}",
            "principalId": self.cloud.claim("oid"),
        }
        assigned = self.cloud.arm("PUT", self._key_role, {"properties": role})
        assigned.expect_success("giving you a role for keys")
        return str(made["vault"])

    def exists(self, id: str) -> bool:
        return self.cloud.arm("GET", id).status == 200

    def remove(self, report: Report) -> None:
        """Each stage waits for the one before, and is tried even if that failed."""
        cloud, name = self.cloud, NAME
        deployments = [cloud.id(f"Resources/deployments/{name}-{each}") for each in TEMPLATES]
        scale_sets = cloud.id(f"Compute/virtualMachineScaleSets/{name}")
        with report.step("Ending the deployments"):
            for deployment in deployments:
                # One that was interrupted here goes on in Azure. Any other refuses this.
                cloud.arm("POST", f"{deployment}/cancel")
            self._delete(*deployments)
        with report.step("Removing the machines"):
            self._delete(self.vm, f"{scale_sets}-uniform", f"{scale_sets}-flexible")
            self._delete(cloud.id(f"Compute/disks/{name}-vm"))
        with report.step("Removing the vault and its roles"):
            self._delete(self._key_role)
            self.bootseal("provision", *self.place, "--delete", "--yes")
            report.facts["The deleted vault"] = self._purge_vault()
        with report.step("Removing the storage account and the identities"):
            self._delete(self._storage, self.node, self.reader)
        with report.step("Removing the network"):
            self._delete(cloud.id(f"Network/networkInterfaces/{name}-vm"))
            self._delete(cloud.id(f"Network/virtualNetworks/{name}"))
        with report.step("Removing the NAT gateway and its address"):
            for kind in ("natGateways", "publicIPAddresses"):
                self._delete(cloud.id(f"Network/{kind}/{name}"))
        with report.step("Looking for what is left"):
            try:
                # The listing lags behind deletions.
                wait_for("an empty group", lambda: not self.in_the_group(), minutes=3)
            except Failed:
                raise Failed(f"these may still cost money: {self.in_the_group()}") from None
            report.check("The resource group is empty again", True, "no resource")

    def _delete(self, *ids: str) -> None:
        def delete(id: str) -> None:
            answers = []

            def is_gone() -> bool:
                if (found := self.cloud.arm("GET", id)).status == 404:
                    return True
                if b'"Deleting"' not in found.body:
                    # Azure refuses for a while what is busy, or was in use a moment ago.
                    answers.append(self.cloud.arm("DELETE", id))
                    if answers[-1].status in (401, 403):
                        raise Failed("it is not allowed")
                return False

            try:
                wait_for("its end", is_gone, minutes=15)
            except Failed as error:
                raise Failed(f"deleting {id}: {error} ({answers[-1] if answers else ''})") from None

        with ThreadPoolExecutor() as threads:
            list(threads.map(delete, ids))

    def _purge_vault(self) -> str:
        location = self.cloud.arm("GET", self.cloud.group_id).json["location"]
        deleted = (
            f"/subscriptions/{self.cloud.subscription}/providers/Microsoft.KeyVault"
            f"/locations/{location}/deletedVaults/{self._vault_name}"
        )
        # That takes a right on the subscription, which the group's Owner may lack.
        answer = self.cloud.arm("POST", f"{deleted}/purge")
        return "purged" if answer.status < 300 else f"not purged ({answer}); it costs nothing"
