"""Boots machines from stubs, and checks them and what Resource Manager says of them."""

import base64
import contextlib
import hashlib
import json
import re
import secrets
import tempfile
from pathlib import Path
from typing import Any

from cloud import Answer, Cloud, Failed, run, send, wait_for
from report import Report
from resources import Resources
from vault import Vault

PAYLOAD = """#cloud-config
write_files:
  - {{path: /root/canary, permissions: '0600', content: {canary}}}
runcmd:
  - echo ran >>/root/runs
"""
# It takes the canary from its file, because Azure's guest agent keeps a copy of this script.
LOOK = r"""
PATH=$PATH:/usr/local/bin:/opt/bin
. /etc/os-release
timeout 600 cloud-init status --wait --long | tail -c 1500
echo "trial image=$PRETTY_NAME, $(cloud-init --version 2>&1)"
echo "trial cloud-init=$(cloud-init status | sed -n 's/^status: //p')"
echo "trial canary=$(sha256sum </root/canary | cut -d' ' -f1)"
echo "trial runs=$(wc -l </root/runs)"
echo "trial copies=$(grep -rlsFf /root/canary /etc /run /tmp /var | tr '\n' ' ')"
echo "trial journal=$(journalctl --all | grep -cFf /root/canary)"
"""


class Machines:
    def __init__(self, cloud: Cloud, resources: Resources, report: Report) -> None:
        self._cloud, self._resources, self._report = cloud, resources, report
        self._canary = f"canary-{secrets.token_hex(16)}"
        self._stubs: dict[str, str] = {}
        self._ids: dict[str, str] = {}

    def make(self, agent_url: str, agent: bytes, image: str, size: str) -> None:
        resources = self._resources
        seal = ["seal", "-", "--base64", f"--agent-url={agent_url}"]
        seal += [f"--agent-sha256={hashlib.sha256(agent).hexdigest()}"]
        # The machines' roles are new, and can take this long.
        seal += ["--node-boot-deadline=10m"]
        for name, options in {
            "vmStub": [f"--identity={resources.node}"],
            "sharedStub": [f"--identity={resources.reader}", "--shared"],
        }.items():
            payload = PAYLOAD.format(canary=self._canary)
            self._stubs[name] = resources.bootseal(*seal, *options, stdin=payload).strip()
        with tempfile.TemporaryDirectory() as folder:
            run("ssh-keygen", "-q", "-t", "rsa", "-N", "", "-C", "trial", "-f", f"{folder}/key")
            key = Path(folder, "key.pub").read_text().strip()
        reference = dict(
            zip(["publisher", "offer", "sku", "version"], image.split(":"), strict=True)
        )
        resources.deploy("machines", image=reference, size=size, sshKey=key, **self._stubs)

    def check_status(self) -> None:
        report = self._report
        done = self._resources.try_bootseal("status", *self._resources.place, "--watch", "--json")
        rows = {
            row["name"]: row for row in map(json.loads, done.stdout.splitlines()) if "id" in row
        }
        seen = f"exit code {done.returncode}, {len(rows)} machines {done.stderr}"
        holds = (done.returncode, len(rows)) == (0, 3)
        report.check("`status` finds three machines, and succeeds", holds, seen)
        for name, row in sorted(rows.items()):
            self._ids[name] = row["id"]
            # A one-machine seal has left the vault by then, or is about to.
            is_current = row["currency"] == "current" or row["scale_set"] is None
            seen = " ".join([row["state"], *row["causes"], row["detail"] or ""])
            holds = row["verdict"] == "booted" and is_current
            report.check(f"{name} has booted from its stub", holds, seen)

    def check_vault(self, vault: Vault) -> None:
        report, stub = self._report, self._stubs["vmStub"]
        head = json.loads(self._resources.bootseal("inspect", "-", "--json", stdin=stub))["name"]

        def statuses() -> list[int]:
            return [
                vault.send("GET", f"{kind}/{head}").status for kind in ("secrets", "deletedsecrets")
            ]

        with contextlib.suppress(Failed):
            wait_for("the purge", lambda: self._secrets() == "purged", minutes=5)
        seen = f"it says {self._secrets()}; the vault answers {statuses()}"
        expected = "it says purged; the vault answers [404, 404]"
        report.expect("The VM deletes and purges its secrets", seen, expected)
        shared = self._resources.try_bootseal("verify", "-", stdin=self._stubs["sharedStub"])
        seen = f"`verify` exits with {shared.returncode}"
        report.expect("The shared seal stays", seen, "`verify` exits with 0")

    def _secrets(self) -> str:
        """What the VM's console says has become of them."""
        only = f"--vm={self._resources.vm.rsplit('/', 1)[1]}"
        done = self._resources.try_bootseal("status", *self._resources.place, only, "--json")
        return str(json.loads(done.stdout.splitlines()[0])["secrets"])

    def _console_url(self, id: str) -> Answer:
        signed = self._cloud.arm("POST", f"{id}/retrieveBootDiagnosticsData")
        return signed.expect_success("signing the console's URL")

    def keep_consoles(self) -> None:
        for name, id in self._ids.items():
            url = self._console_url(id).json["serialConsoleLogBlobUri"]
            self._report.evidence[name] = send("GET", url, {}).body.rstrip(b"\0")

    def check_inside(self, when: str) -> None:
        """Through Azure's guest agent, since nothing can connect to the machines."""
        invoke = ["vm", "run-command", "invoke", "--command-id=RunShellScript"]
        answer = self._vm(*invoke, f"--scripts={LOOK}")
        seen = dict(re.findall(r"(?m)^trial (\S+?)=(.*)$", answer["value"][0]["message"]))
        report = self._report
        report.evidence[f"inside {when}"] = answer["value"][0]["message"].encode()
        report.facts["Machines"] = seen["image"]
        report.expect(f"cloud-init is done {when}", seen["cloud-init"], "done")
        is_whole = seen["canary"] == hashlib.sha256(self._canary.encode()).hexdigest()
        applied = f"file {'whole' if is_whole else 'wrong'}, runcmd ran {seen['runs']} time"
        report.expect(
            f"The payload is applied once {when}", applied, "file whole, runcmd ran 1 time"
        )
        copies = seen["copies"].split() + ["the journal"] * (seen["journal"] != "0")
        report.expect(f"No copy of it is left {when}", ", ".join(copies) or "none", "none")

    def restart(self) -> None:
        self._vm("vm", "restart")

    def check_diagnostics(self) -> None:
        """It leaves the VM without boot diagnostics."""
        report, vm = self._report, self._resources.vm
        action = f"{vm}/retrieveBootDiagnosticsData"
        answer = self._console_url(vm)
        limits = re.findall(r"(?i)ratelimit-remaining-subscription-(\w+):", str(answer.headers))
        report.expect("Signing a console's URL counts as a write", " ".join(limits), "writes")
        url = answer.json["serialConsoleLogBlobUri"]
        part = send("GET", url, {"Range": "bytes=0-511"})
        seen = f"{part.status}, {len(part.body)} bytes"
        report.expect("That URL takes a range", seen, "206, 512 bytes")
        console = send("GET", url, {}).expect_success("reading the console").body
        ticket = re.findall(rb"(?m)^bootseal-ticket:(\S+)", base64.b64decode(self._stubs["vmStub"]))
        leaks = sum(secret in console for secret in (self._canary.encode(), ticket[0]))
        report.check("The console shows no payload or ticket", not leaks, f"{leaks} found")

        off = {"properties": {"diagnosticsProfile": {"bootDiagnostics": {"enabled": False}}}}
        self._cloud.arm("PATCH", vm, off).expect_success("turning boot diagnostics off")
        self._cloud.settled(vm, minutes=10)
        claim = "Without boot diagnostics, signing is a 409"
        report.expect(claim, self._cloud.arm("POST", action), "409 OperationNotAllowed")

    def _vm(self, *arguments: str) -> Any:
        name = self._resources.vm.rsplit("/", 1)[1]
        return self._cloud.az(*arguments, f"--resource-group={self._cloud.group}", f"--name={name}")
