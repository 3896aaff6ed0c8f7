"""The first release's stubs, agent and disks, beside today's."""

import re

import pytest
from support.compare import canaries
from support.emulator import RELEASED_AGENT, REPOSITORY
from support.judge import ALL_RIGHTS, GIVE_UP, assert_clean, assert_kept, last_report
from support.payloads import KUBEADM, SMALL
from support.released_disks import STATES, leave, restore

TICKET = re.compile(r"(?m)^bootseal-ticket:.*$")


def released_stub(stub):
    frozen = (REPOSITORY / "tests/vectors/stub-1.txt").read_text()
    return TICKET.sub(TICKET.search(stub.decode())[0], frozen)


def counts(machine, *steps):
    return [machine.read("/trace").split().count(step) for step in steps]


def test_a_released_stub_boots_on_a_fresh_disk_and_on_a_captured_image(new_machine, azure):
    machine = new_machine(released_stub(azure.seal(KUBEADM)), azure)
    machine.boot()
    machine.reboot()
    assert (counts(machine, "runcmd", "bootcmd"), machine.cloud_init_status()) == ([1, 2], "done")
    machine.seed(released_stub(azure.seal(SMALL)), instance="i-2")
    machine.reboot()
    assert counts(machine, "runcmd", "bootcmd") == [2, 2]
    assert_clean(machine, azure)


@pytest.mark.parametrize("as_restored", [False, True])
def test_an_image_that_the_released_agent_has_booted_on(new_machine, azure, as_restored):
    stub = released_stub(azure.seal(KUBEADM, *GIVE_UP))
    machine = new_machine(stub, azure, agent=RELEASED_AGENT)
    machine.boot()
    machine.shut_down()
    machine.install_agent()
    machine.seed(stub if as_restored else released_stub(azure.seal(SMALL)), instance="i-2")
    machine.boot()
    assert counts(machine, "runcmd", "bootcmd") == ([1, 2] if as_restored else [2, 1])
    assert_clean(machine, azure)


@pytest.mark.parametrize("path", ["normal", "late"])
def test_the_released_agent_boots_a_new_stub(new_machine, azure, path):
    machine = new_machine(azure.seal(KUBEADM, *GIVE_UP), azure, agent=RELEASED_AGENT)
    if path == "late":
        azure.configure(faults=[{"service": "vault", "times": 1, "action": "hang_up"}])
    machine.boot()
    machine.reboot()
    assert (counts(machine, "runcmd", "bootcmd"), machine.cloud_init_status()) == ([1, 2], "done")
    assert (azure.is_empty(), canaries(machine)) == (True, [])


def assert_goes_on(machine, azure, state):
    before = counts(machine, "bootcmd")[0]
    machine.boot()
    if state == "applied":
        # Version 1 kept no record of how a boot ended.
        assert_kept(machine, azure, "unclean-end")
    else:
        assert_clean(machine, azure)
    machine.reboot()
    assert counts(machine, "write_files", "runcmd", "bootcmd") == [1, 1, before + 2]
    assert (
        machine.run("hostname; findmnt -no FSTYPE /var/lib/etcddisk") == "control-plane-0\ntmpfs\n"
    )
    assert machine.cloud_init_status() == "done"


@pytest.mark.parametrize("state", STATES)
@pytest.mark.images("bookworm")
def test_a_disk_that_the_released_agent_left_goes_on(new_machine, azure, image, state):
    """The frozen disks are Debian 12's. On the others the released agent makes one afresh."""
    if image == "bookworm":
        machine = new_machine("", azure)
        restore(machine, azure, state)
    else:
        machine = leave(new_machine, azure, state)
        machine.install_agent()
    assert_goes_on(machine, azure, state)


def test_an_upgrade_heals_a_machine_on_which_the_released_agent_has_failed(new_machine, azure):
    machine = new_machine(azure.seal(KUBEADM, *GIVE_UP), azure, agent=RELEASED_AGENT)
    azure.set_principal("node", rights=[])
    machine.boot()
    machine.install_agent()
    assert machine.agent_status()["state"] == "failed"
    azure.set_principal("node", rights=ALL_RIGHTS)
    machine.run("bootseal-agent run")
    assert counts(machine, "runcmd", "bootcmd") == [1, 1]
    assert_clean(machine, azure)


@pytest.mark.parametrize("fails", [False, True])
def test_a_payload_that_upgrades_the_agent_is_finished_by_the_new_one(new_machine, azure, fails):
    payload = f"{KUBEADM}  - mv /srv/agent /usr/bin/bootseal-agent; exit {int(fails)}\n"
    machine = new_machine(azure.seal(payload), azure)
    machine.path("/usr/bin/bootseal-agent").rename(machine.path("/srv/agent"))
    machine.install_agent(RELEASED_AGENT)
    machine.boot()
    assert last_report(machine)[:2] == (("incomplete", "kept") if fails else ("retired", "purged"))
    assert (canaries(machine), machine.run("findmnt -nS bootseal || true")) == ([], "")
    machine.reboot()
    assert counts(machine, "runcmd", "bootcmd") == [1, 2]
