"""`bootseal status`, on the consoles of machines that really booted."""

import json
import subprocess

import pytest
from support.emulator import Emulator
from support.judge import GIVE_UP
from support.machine import IMAGES, Machine
from support.payloads import SMALL

COMPUTE = "/subscriptions/{}/resourceGroups/example-rg/providers/Microsoft.Compute"


@pytest.fixture
def azure():
    with Emulator.for_machines() as emulator:
        yield emulator


def test_forty_instances_are_each_named_rightly(azure, tmp_path):
    expected = {}
    compute = COMPUTE.format(azure.variables["AZURE_SUBSCRIPTION_ID"])
    for name, mode in [("uniform", "Uniform"), ("flexible", "Flexible")]:
        body = {"properties": {"orchestrationMode": mode}}
        azure.arm("PUT", f"{compute}/virtualMachineScaleSets/{name}", body)

    def boot(count, stub, row, diagnostics=True):
        for number in range(len(expected), len(expected) + count):
            with Machine(IMAGES[number % len(IMAGES)], azure) as machine:
                machine.seed(stub)
                machine.boot()
                body = {"console": machine.console()} if diagnostics else {}
            name, path = (
                f"uniform_{number}",
                f"virtualMachineScaleSets/uniform/virtualMachines/{number}",
            )
            if number % 2:
                name, path = f"flexible_{number}", f"virtualMachines/flexible_{number}"
                scale_set = {"id": f"{compute}/virtualMachineScaleSets/flexible"}
                body["properties"] = {"virtualMachineScaleSet": scale_set}
            azure.arm("PUT", f"{compute}/{path}", body)
            expected[name] = row

    stub = azure.seal(SMALL, "--shared", *GIVE_UP)
    (tmp_path / "stub").write_bytes(stub)

    def update(payload):
        azure.bootseal("update", tmp_path / "stub", "-", stdin=payload.encode())

    boot(9, stub, ("booted", "retired", "old", []))
    update(SMALL + "  - exit 3\n")
    boot(1, stub, ("failed", "incomplete", "old", ["script-failed"]))
    update(SMALL + "  - date\n")
    boot(23, stub, ("booted", "retired", "current", []))
    boot(1, stub, ("unknown", "no-diagnostics", None, []), diagnostics=False)
    boot(1, azure.seal(SMALL), ("booted", "retired", "current", []))
    azure.set_principal("node", rights=[])
    boot(5, stub, ("failed", "failed", None, ["rights"]))

    def status(*options):
        command = ["bootseal", "status", "-g", "example-rg", *options]
        done = subprocess.run(command, env=azure.env, capture_output=True, text=True)
        assert done.returncode == 1, done.stderr
        return done.stdout.splitlines()

    *rows, summary = map(json.loads, status("--json"))
    fields = ["verdict", "state", "currency", "causes"]
    assert {row["name"]: tuple(row[field] for field in fields) for row in rows} == expected
    assert (len(rows), summary["summary"]["old"]) == (40, 10)
    table = status("--scale-set=flexible")
    (failed,) = [line for line in table if line.startswith("flexible_9 ")]
    assert "old" in failed and "script-failed: the script runcmd failed" in failed
    assert table[-1].startswith("20 machines: ")
