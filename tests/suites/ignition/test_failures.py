"""Whatever goes wrong, the payload's services stay stopped, SSH works, and nothing is lost."""

import hashlib
import json

import pytest
from support import configs, servers
from support.emulator import RELEASED_AGENT
from support.guest import AGENT
from support.ignition import FLAG, describe, download_from
from support.judge import ALL_RIGHTS, last_report
from support.payloads import CANARY

IMPATIENT = "--node-boot-deadline=1s"
GIVE_UP = [IMPATIENT, "--node-deadline=1s"]
MOTD = {"path": "/etc/motd", "append": [configs.inline(CANARY)]}


def assert_held(machine, azure, cause):
    machine.wait_until(
        "the report", lambda: f"state=failed secrets=pending cause={cause}" in machine.console()
    )
    machine.wait_until("the check-in", lambda: machine.run("ls /run/checked-in", False))
    machine.wait_until("SSH", lambda: machine.ssh("sudo true", "core").returncode == 0)
    assert (machine.ran(), machine.read("/etc/app/key")) == ([], "")
    assert not azure.requests(method="DELETE")


def await_healed(machine, azure):
    machine.wait_until("the deletion", azure.is_empty)
    machine.settle()
    assert (machine.ran(), last_report(machine)) == (
        ["containerd", "kubeadm"],
        ("retired", "purged", "-"),
    )
    assert (machine.read("/etc/app/key"), machine.leaks()) == (f"{CANARY}\n", [])


def test_a_closed_vault_holds_the_services_until_a_late_grant(new_machine, azure):
    machine = new_machine(azure.seal(configs.small(), IMPATIENT), azure)
    azure.set_principal("node", rights=[])
    machine.start()
    assert_held(machine, azure, "rights")
    assert "refused identity" in machine.agent_status()["last_error"]["message"]
    doctor = json.loads(machine.agent("doctor --json", check=False))
    assert (doctor["exit"] != 0, doctor["checks"][-1]["link"]) == (True, "rights")
    machine.run("! systemctl start kubeadm && ! systemctl start containerd")
    azure.set_principal("node", rights=ALL_RIGHTS)
    await_healed(machine, azure)


def test_after_the_deadline_a_person_heals_it_with_a_new_ticket_for_the_same_config(
    new_machine, azure
):
    stub = azure.seal(configs.small(), *GIVE_UP)
    azure.bootseal("revoke", "-", stdin=stub)
    deletions = len(azure.requests(method="DELETE"))
    machine = new_machine(stub, azure)
    machine.boot()
    assert (last_report(machine), machine.ran()) == (("failed", "pending", "gone"), [])

    other = azure.seal(configs.small(configs.file("/etc/more", "")))
    machine.write("/root/stub", other)
    assert "another Ignition config" in machine.agent("run --ticket /root/stub 2>&1", check=False)
    assert len(azure.requests(method="DELETE")) == deletions
    azure.bootseal("revoke", "-", stdin=other)
    machine.write("/root/stub", azure.seal(configs.small()))
    machine.agent("run --ticket /root/stub", check=False)
    await_healed(machine, azure)


def test_a_wrong_agent_is_never_installed_and_the_right_one_heals_it(new_machine, azure):
    agent = AGENT.read_bytes()
    served = bytearray(agent)
    served[-1] ^= 1
    with servers.web(served) as server:
        download = download_from(server.guest_url)
        machine = new_machine(azure.seal(configs.small(), *download), azure, agent=None)
        machine.fabric.forward(server.server_port)
        machine.start()
        assert_held(machine, azure, "no-agent")
        assert hashlib.sha256(served).hexdigest() in machine.console()
        assert not machine.path("/opt/bin/bootseal-agent").exists()
        served[-1] ^= 1
        await_healed(machine, azure)


def test_an_image_without_an_agent_says_so(new_machine, azure):
    machine = new_machine(azure.seal(configs.small()), azure, agent=None)
    machine.start()
    assert_held(machine, azure, "no-agent")


def test_the_released_agent_refuses_the_ticket_by_name(new_machine, azure):
    machine = new_machine(azure.seal(configs.small()), azure, agent=RELEASED_AGENT)
    machine.boot()
    fetch = "fetch --ticket /etc/bootseal/ignition/ticket --output - 2>&1"
    assert 'requires "ignition"' in machine.agent(fetch, check=False)
    assert "bootseal: error" in machine.console()
    assert (machine.ran(), azure.is_empty()) == ([], False)


def test_a_link_in_a_files_place_is_not_followed_and_the_fill_is_tried_again(new_machine, azure):
    machine = new_machine(azure.seal(configs.small()), azure)
    machine.ignite()
    machine.path(FLAG).unlink()
    machine.write("/srv/public", "")
    machine.link("/etc/app/key", "../../srv/public")
    machine.start()
    assert_held(machine, azure, "system")
    machine.wait_until(
        "the retry", lambda: "waiting: cannot fill /etc/app/key" in machine.console()
    )
    machine.run("rm /etc/app/key && touch /etc/app/key", check=False)
    await_healed(machine, azure)
    assert machine.read("/srv/public") == ""


def test_the_secrets_stay_while_ignition_can_run_again(new_machine, azure):
    machine = new_machine(azure.seal(configs.small(), "--node-deadline=2s"), azure)
    machine.ignite()
    machine.link("/etc/systemd/system/firstboot-complete.service", "/dev/null")
    machine.path(FLAG).rename(machine.path("/boot/kept"))
    machine.write("/boot/flatcar/first_boot", "")
    machine.boot()
    assert "Ignition will run again" in machine.console() and not azure.is_empty()
    machine.shut_down()

    machine.ignite()
    assert machine.read("/etc/app/key") == ""
    machine.path("/boot/flatcar/first_boot").unlink()
    machine.boot()
    assert (machine.read("/etc/app/key"), azure.is_empty()) == (f"{CANARY}\n", True)


PENDING = "-P /etc/bootseal/ignition/pending"
# The agent's command, and the system call after which it stops.
STEPS = {
    "fetching": ("boot", "", "connect:when=2"),
    "emptied": ("boot", "", "ftruncate"),
    "half-filled": ("boot", "", "pwrite64:when=2"),
    "appended": ("boot", "-P /etc/motd", "pwrite64"),
    "unit-written": ("boot", "", "fchown"),
    "unit-renamed": ("boot", "-P /etc/systemd/system/kubeadm.service.bootseal", "/^rename"),
    "synced": ("boot", "", "syncfs:when=2"),
    "committed": ("boot", PENDING, "unlink"),
    "released": ("boot", "-P /run/bootseal/released", "write,close"),
    "retiring": ("run", "", "syncfs"),
    "deleting": ("run", "", "connect:when=2"),
}
STOPPING = """#!/bin/sh
[ "$1" != {} ] || [ ! -e /var/armed ] ||
    exec strace -o /run/trace {} -e inject={}:signal=STOP /usr/lib/agent "$1"
exec /usr/lib/agent "$@"
"""


@pytest.mark.parametrize("keep_names", [True, False], ids=["names-kept", "names-lost"])
@pytest.mark.parametrize("step", STEPS)
def test_a_power_cut_loses_nothing(new_machine, azure, step, keep_names):
    first = configs.unit("once.service", configs.notes("once", unit="ConditionFirstBoot=yes"))
    config = configs.small(MOTD, configs.file("/etc/z", CANARY), units=[first])
    plain = new_machine(config)
    plain.boot()
    expected = describe(plain)

    machine = new_machine(azure.seal(config), azure, on_disk=True)
    machine.path("/usr/bin/bootseal-agent").rename(machine.path("/usr/lib/agent"))
    machine.write("/usr/bin/bootseal-agent", STOPPING.format(*STEPS[step]), 0o755)
    machine.write("/var/armed", "")
    machine.start()
    machine.wait_until(step, lambda: "stopped by SIGSTOP" in machine.run("cat /run/trace", False))
    machine.cut_power(keep_names)
    assert not azure.is_empty()
    machine.path("/var/armed").unlink()
    machine.write("/var/ran", "")
    machine.boot()

    found = describe(machine)
    del found["/usr/lib/agent"]
    assert not list(machine.disk.rglob("*.bootseal"))
    # By then the first boot has ended, as it would have on the plain machine.
    if STEPS[step][0] == "run":
        expected["ran"].remove("once")
        found["ran"] = [name for name in found["ran"] if name != "once"]
    assert found == expected
    assert (last_report(machine), azure.is_empty()) == (("retired", "purged", "-"), True)
