"""When the secrets go and when they stay. A cause that can pass is never final."""

import time

import pytest
from support.compare import canaries
from support.isolation import wait_for
from support.judge import assert_clean, await_clean, doctor, last_report
from support.payloads import SMALL

POWEROFF = "power_state: {mode: poweroff, delay: now}\n"


@pytest.mark.parametrize("reason", ["scale set", "ephemeral OS disk", "may not delete"])
def test_the_secrets_are_kept_on_purpose_and_the_machine_retires(new_machine, azure, reason):
    machine = new_machine(azure.seal(SMALL), azure)
    azure.configure(scale_set=reason == "scale set", ephemeral_disk="disk" in reason)
    if reason == "may not delete":
        azure.set_principal("node", rights=["get"])
    machine.boot()
    assert (last_report(machine), doctor(machine)[0]) == (("retired", "kept", "-"), 0)
    assert reason in machine.agent_status()["secrets"]["reason"]
    assert (len(azure.state()["secrets"]), canaries(machine)) == (1, [])


OUTAGES = {
    "metadata": {"faults": [{"path": "/instance/", "action": "not_json"}]},
    "vault": {"read_only": True},
}


@pytest.mark.parametrize(("cause", "reboots"), [("metadata", False), ("vault", True)])
def test_a_deletion_is_tried_again_in_this_boot_and_the_next(new_machine, azure, cause, reboots):
    machine = new_machine(azure.seal(SMALL, "--node-deadline=1s"), azure)
    azure.configure(**OUTAGES[cause])
    machine.boot()
    assert (last_report(machine), doctor(machine)[:2]) == (
        ("retired", "pending", cause),
        (75, "secrets"),
    )
    assert (machine.cloud_init_status(), canaries(machine)) == ("done", [])
    if reboots:
        machine.cut_power()
    azure.configure(faults=[], read_only=False)
    if reboots:
        machine.boot()
    await_clean(machine, azure)
    assert machine.run("systemctl list-units --failed --no-legend 'bootseal*'") == ""


def test_a_certificate_that_is_refused_once_is_no_reason_to_keep_them(new_machine, azure):
    lose_trust = "  - mv /etc/ssl/certs /etc/ssl/away; rm /etc/bootseal/state/*/roots.json\n"
    machine = new_machine(azure.seal(SMALL + lose_trust), azure)
    machine.boot()
    assert last_report(machine) == ("retired", "pending", "untrusted")
    machine.run("mv /etc/ssl/away /etc/ssl/certs")
    machine.reboot()
    assert_clean(machine, azure)


@pytest.mark.images
def test_a_poweroff_waits_for_the_purge(new_machine, azure):
    machine = new_machine(azure.seal(SMALL + POWEROFF), azure)
    settings = machine.read("/etc/bootseal/test.toml").replace('purge-delay = "0s"\n', "")
    machine.write("/etc/bootseal/test.toml", settings)
    azure.configure(transition_ms=2000)
    machine.start()
    machine.wait_for_poweroff()
    assert last_report(machine) == ("retired", "purged", "-")
    wait_for("the vault to finish", azure.is_empty, 5)


def test_a_poweroff_after_a_failure_keeps_the_secrets_and_says_so(new_machine, azure):
    machine = new_machine(azure.seal(SMALL + "  - exit 3\n" + POWEROFF), azure)
    machine.start()
    machine.wait_for_poweroff()
    assert last_report(machine) == ("incomplete", "kept", "script-failed")
    assert len(azure.state()["secrets"]) == 1


def test_a_poweroff_from_runcmd_keeps_the_secrets_until_the_next_boot(new_machine, azure):
    machine = new_machine(azure.seal(SMALL + "  - poweroff\n  - sleep 30\n"), azure)
    machine.start()
    machine.wait_for_poweroff()
    assert last_report(machine) == ("applying", "pending", "unfinished")
    machine.boot()
    assert_clean(machine, azure)


def test_a_poweroff_with_the_vault_away_goes_ahead(new_machine, azure):
    machine = new_machine(azure.seal(SMALL + POWEROFF), azure)
    azure.configure(faults=[{"method": "DELETE", "action": "stall"}])
    machine.start()
    began = time.monotonic()
    machine.wait_for_poweroff()
    # Long before the deletion's own 3 minutes, or the 90 s after which systemd would kill it.
    assert time.monotonic() - began < 80
    assert last_report(machine) == ("retired", "pending", "vault")


def test_a_payloads_own_unit_is_not_cloud_init(new_machine, azure):
    unit = "systemd-run --no-block -u cloud-init-post -p Type=oneshot sleep 600"
    machine = new_machine(azure.seal(f"{SMALL}  - {unit}\n"), azure)
    machine.start()
    machine.wait_until("the deletion", azure.is_empty)
    await_clean(machine, azure)
    assert "cloud-init-post" in machine.run("systemctl list-jobs")


FILL = "cat /dev/zero >/filler; for n in $(seq 300); do echo >/filler-$n; done 2>/dev/null; true"


@pytest.mark.parametrize("when", ["before the fetch", "before the deletion"])
def test_after_a_full_disk_is_freed_run_works(new_machine, azure, when):
    machine = new_machine(azure.seal(SMALL), azure, on_disk=True)
    if when == "before the fetch":
        wrapper = f'#!/bin/sh\n[ "$1" = boot ] && ! [ -e /run/freed ] && {{ {FILL}; }}\n'
        machine.write(
            "/usr/local/bin/bootseal-agent", wrapper + 'exec /usr/bin/${0##*/} "$@"', 0o755
        )
    else:
        machine.write("/usr/local/bin/fill", f"#!/bin/sh\n{FILL}\n", 0o755)
        hook = "[Service]\nExecStartPre=/usr/local/bin/fill\n"
        machine.write("/etc/systemd/system/bootseal-agent.service.d/fill.conf", hook)
    machine.boot()
    assert last_report(machine)[1:] == ("pending", "system")
    machine.run("touch /run/freed; rm /filler*; /usr/bin/bootseal-agent run")
    assert machine.read("/trace").count("runcmd") == 1
    assert_clean(machine, azure)
