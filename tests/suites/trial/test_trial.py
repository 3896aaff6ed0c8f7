"""`tests/trial/run` with the real Azure CLI and Bicep, the emulator, and containers as machines."""

import hashlib
import os
import pty
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from support import azure_cli
from support.addresses import VAULT_DOMAIN
from support.emulator import PROGRAMS, REPOSITORY, Emulator
from support.isolation import resolve_to_loopback
from trial.stand_in import NAME, StandIn


class Trial:
    def __init__(self, azure, cloud, folder):
        self.azure, self.cloud, self.folder, self.process = azure, cloud, folder, None
        digest = hashlib.sha256(cloud.group.lower().encode()).hexdigest()
        resolve_to_loopback(f"trial-{digest[:16]}.{VAULT_DOMAIN}")
        self.env = azure_cli.environment(azure, folder / "az", "operator", cloud.url, cloud.roots)
        self.env |= azure.endpoints()
        self.env |= azure_cli.BICEP | {"SSL_CERT_FILE": str(cloud.roots), "TMPDIR": str(folder)}
        self.env["PATH"] = f"{Path(sys.executable).parent}:{self.env['PATH']}"

    def start(self, *options, stdin=subprocess.DEVNULL):
        place = [self.azure.variables["AZURE_SUBSCRIPTION_ID"], "example-rg"]
        command = [REPOSITORY / "tests/trial/run", *place, f"--programs={PROGRAMS}", *options]
        with open(self.folder / "out", "w") as out, open(self.folder / "log", "w") as log:
            self.process = subprocess.Popen(
                command, env=self.env, stdin=stdin, stdout=out, stderr=log, start_new_session=True
            )

    def end(self):
        self.cloud.serve_until(lambda: self.process.poll() is not None)
        self.table, self.log = ((self.folder / name).read_text() for name in ("out", "log"))
        print(self.log, self.table)
        return self.process.returncode

    def run(self, *options, **more):
        self.start(*options, **more)
        return self.end()

    def rows(self, result):
        cells = [line.strip("| ").split(" | ") for line in self.table.splitlines()]
        return {row[0]: row[2] for row in cells if row[1:2] == [result]}

    def left_nothing(self):
        return not (self.cloud.resources or self.cloud.deployments)


@pytest.fixture
def trial(tmp_path):
    with Emulator.for_machines(transition_ms=300) as azure, StandIn(azure, tmp_path) as cloud:
        yield (trial := Trial(azure, cloud, tmp_path))
        if trial.process:
            trial.process.kill()


def typed(text):
    keyboard, terminal = pty.openpty()
    os.write(keyboard, text.encode())
    return terminal


def test_bicep_finds_nothing_wrong_with_the_templates(trial):
    for template in (REPOSITORY / "tests/trial").glob("*.bicep"):
        done = subprocess.run(["bicep", "lint", template], env=trial.env, capture_output=True)
        assert (done.returncode, done.stdout + done.stderr) == (0, b"")


def test_three_stock_machines_boot_and_every_assumption_holds(trial):
    assert trial.run(stdin=typed("example-rg\n")) == 0
    assert len(trial.rows("holds")) == 28 and len(trial.rows("not checked")) == 3
    assert len(trial.cloud.machines) == 3 and trial.left_nothing()
    assert "bootseal-ticket" not in trial.log + trial.table


def test_nothing_is_made_without_agreement_or_in_a_group_that_is_in_use(trial):
    assert trial.run() == 2 and "pass --yes" in trial.log
    assert trial.run(stdin=typed("yes\n")) == 2 and "Azure bills you" in trial.log
    trial.cloud.providers["KeyVault"] = "NotRegistered"
    assert trial.run("--yes") == 2 and "--namespace Microsoft.KeyVault" in trial.log
    assert trial.left_nothing()
    trial.cloud.resources.add("Compute/virtualMachines/theirs")
    assert trial.run("--yes") == 2 and "theirs" in trial.log
    assert trial.cloud.resources == {"Compute/virtualMachines/theirs"}


def test_a_failed_deployment_and_a_false_assumption_are_rows_and_all_is_removed(trial):
    trial.cloud.fails, trial.cloud.hiccups = f"{NAME}-machines", 2
    refusal = {"status": 409, "body": {"error": {"code": "Conflict"}}}
    fault = {"method": "DELETE", "path": "/deletedsecrets/life-", "times": 1}
    trial.azure.configure(faults=[fault | {"action": {"answer": refusal}}], throttling=False)

    assert trial.run("--yes") == 1
    assert trial.rows("DIFFERS") == {"Purging an unknown name is a 404": "409 Conflict"}
    ((step, why),) = trial.rows("FAILED").items()
    assert step == "Making the machines" and "No cores for 'USER' in /subscriptions/ID/" in why
    (errors,) = trial.folder.glob("bootseal-trial-*/errors.log")
    assert "a@b.example" in errors.read_text()
    assert "Writes pass again while the overload lasts" in trial.rows("not checked")
    assert trial.left_nothing()


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_run_cleans_up_and_a_killed_one_can_be_cleaned_up(trial, ending):
    trial.cloud.hangs = f"{NAME}-machines"
    trial.start("--yes")
    trial.cloud.serve_until(
        lambda: trial.cloud.hangs in trial.cloud.deployments or trial.process.poll() is not None
    )
    os.killpg(trial.process.pid, ending)
    if ending == signal.SIGKILL:
        assert trial.end() == -ending and not trial.left_nothing()
        assert trial.run("--clean-up") == 0
    else:
        trial.cloud.serve_until(lambda: "Ending the" in (trial.folder / "log").read_text())
        os.killpg(trial.process.pid, ending)
        assert trial.end() == 1 and trial.rows("FAILED") == {"The remaining checks": "interrupted"}
    assert "The resource group is empty again" in trial.rows("holds") and trial.left_nothing()
