"""Disks in each state that the first release's agent can leave.

Those in tests/vectors/disks-1 are frozen: this made them, on Debian 12, and they never change.
Each has the vault's secrets beside it. The key in its stub opens only the test payload.
"""

import json

from support.emulator import RELEASED_AGENT, REPOSITORY
from support.judge import ALL_RIGHTS, GIVE_UP
from support.payloads import KUBEADM

FOLDER = REPOSITORY / "tests/vectors/disks-1"
STATES = ["pending", "applied", "failed", "retired", "retired-undeleted"]


def restore(machine, azure, state):
    machine.import_disk(FOLDER / f"{state}.tar.xz")
    secrets = json.loads((FOLDER / f"{state}.json").read_text())
    azure.put_secrets((name, {"value": value}) for name, value in secrets.items())


def leave(new_machine, azure, state):
    """A machine that is off, and a vault that works again."""
    payload = KUBEADM + "  - poweroff\n  - sleep 30\n" * (state == "applied")
    options = ["--node-deadline=0s"] if state == "pending" else GIVE_UP
    machine = new_machine(azure.seal(payload, *options), azure, agent=RELEASED_AGENT)
    if state == "pending":
        azure.configure(faults=[{"service": "vault", "action": "stall"}])
    elif state == "failed":
        azure.set_principal("node", rights=[])
    elif state == "retired-undeleted":
        azure.configure(faults=[{"path": "/instance/", "action": "not_json"}])

    machine.start()
    if state == "pending":
        machine.wait_until("the request", lambda: azure.requests(service="vault", method="GET"))
        machine.cut_power()
    elif state == "applied":
        machine.wait_for_poweroff()
    else:
        machine.settle()
        assert machine.agent_status()["state"] == state.split("-")[0]
        machine.shut_down()
    azure.configure(faults=[])
    azure.set_principal("node", rights=ALL_RIGHTS)
    return machine
