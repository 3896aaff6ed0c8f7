"""The vault's copy may go only once the disks have the payload's files."""

from support.payloads import CANARY
from vm import drives
from vm.payloads import JOINED, KEY, NO_DISKS, WITH_ETCD_DISK

# Syncing one file commits the journal: the other files' names are then safe, but not their data.
WAITS_FOR_THE_CUT = f"""\
{NO_DISKS}\
  - echo >/committed; sync /committed
  - echo ready-for-the-cut >/dev/console; sleep 3600
"""


def on_disk(machine, drive, path):
    with drives.mounted(machine.drives[drive]) as files:
        return (files / path.lstrip("/")).read_text()


def test_a_cut_in_runcmd_keeps_the_secrets_and_says_so(new_machine, azure):
    # Partitioning a disk would sync all file systems.
    machine = new_machine(azure.seal(WAITS_FOR_THE_CUT), azure, extra_disks=False)
    machine.start()
    machine.wait_until("runcmd", lambda: "ready-for-the-cut" in machine.console())
    machine.cut_power()
    assert on_disk(machine, "os", JOINED) == "", "the cut must lose data"

    machine.boot()
    assert (len(azure.state()["secrets"]), azure.requests(method="DELETE")) == (1, [])
    status = machine.agent_status()
    assert (status["state"], status["cause"]) == ("incomplete", "unclean-end")
    assert status["secrets"]["state"] == "kept"
    lines = [line for line in machine.console().splitlines() if "bootseal: v1 seal=" in line]
    assert "state=incomplete" in lines[-1]


def test_a_cut_at_the_deletion_finds_every_file_whole(new_machine, azure):
    machine = new_machine(azure.seal(WITH_ETCD_DISK), azure)
    azure.configure(faults=[{"method": "DELETE", "action": "stall", "after_effect": True}])
    machine.start()
    machine.wait_until("the deletion", lambda: azure.requests(method="DELETE"))
    machine.cut_power()
    assert not azure.state()["secrets"]
    for drive, path in [("os", KEY), ("os", JOINED), ("data", "/member")]:
        assert on_disk(machine, drive, path) == f"{CANARY}\n", path

    azure.configure(faults=[])
    machine.boot()
    assert (machine.read("/trace"), machine.cloud_init_status()) == ("runcmd\n", "done")
    assert (machine.agent_status()["state"], azure.is_empty()) == ("retired", True)
