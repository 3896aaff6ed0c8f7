"""The verdicts that the boot tests share."""

import json
import re

from support.compare import canaries, describe
from support.isolation import wait_for

GIVE_UP = ("--node-boot-deadline=0s", "--node-deadline=0s")
ALL_RIGHTS = ["get", "delete", "purge"]
REPORT = re.compile(
    r"bootseal: v1 seal=(?P<seal>\S+) generation=(?P<generation>\S+) state=(?P<state>\S+) "
    r'secrets=(?P<secrets>\S+) cause=(?P<cause>\S+)(?: detail=(?P<detail>".*"))?'
)

# The upgrade asks for a reboot, as one of the kernel does.
APT_GET = '#!/bin/sh\ncase "$*" in *upgrade*) touch /run/reboot-required ;; esac\n'
REBOOTS_FOR_PACKAGES = "package_upgrade: true\npackage_reboot_if_required: true\n"


def fake_upgrade(machine):
    machine.write("/usr/local/sbin/apt-get", APT_GET, 0o755)
    return machine


def reports(machine):
    """The console's state lines, each as its fields."""
    return [line.groupdict() for line in REPORT.finditer(machine.console())]


def last_report(machine):
    line = reports(machine)[-1]
    return line["state"], line["secrets"], line["cause"]


def doctor(machine):
    """Its exit code, its last link, and all that it says of that link."""
    found = json.loads(machine.run("bootseal-agent doctor --json", check=False))
    last = found["checks"][-1]
    return found["exit"], last["link"], f"{last['detail']}; {last['remedy']}"


def assert_clean(machine, azure):
    assert last_report(machine) == ("retired", "purged", "-"), machine.run("bootseal-agent status")
    assert (azure.is_empty(), canaries(machine)) == (True, [])


def await_clean(machine, azure):
    """For the work that the watcher does after the boot."""
    wait_for("the purge", lambda: last_report(machine)[1] == "purged")
    wait_for("the wipe", lambda: not canaries(machine), 20)
    assert_clean(machine, azure)


def assert_kept(machine, azure, cause, words=""):
    """The secrets stay, and the console, `status` and `doctor` all say why."""
    status = machine.agent_status()
    assert (status["state"], status["cause"]) == ("incomplete", cause), status
    state, secrets, causes = last_report(machine)
    assert (state, secrets, causes.split(",")[0]) == ("incomplete", "kept", cause)
    code, link, said = doctor(machine)
    assert (code, link) == (65, "payload") and words in said, said
    assert (len(azure.state()["secrets"]), canaries(machine)) == (1, [])


def boots(machine, count):
    """What the machine is like after each of its first boots. It stays on."""
    machine.boot()
    seen = [describe(machine)]
    for _ in range(count - 1):
        machine.reboot()
        seen.append(describe(machine))
    return seen


def beside_plain(new_machine, azure, payload, count=1, fit=lambda machine: machine, **options):
    """Boots the payload plain and sealed, demands the same machine, and returns the sealed one."""
    plain = fit(new_machine(payload, **options))
    expected = boots(plain, count)
    plain.cut_power()
    sealed = fit(new_machine(azure.seal(payload), azure, **options))
    for found, wanted in zip(boots(sealed, count), expected, strict=True):
        assert found == wanted
    return sealed
