"""With real drives, a sealed machine is the plain one, less the copies of its payload."""

import pytest
from support.compare import canaries, describe
from support.payloads import CANARY
from vm.payloads import ETCD, ONLY_WHERE_THE_PAYLOAD_PUT_IT, WITH_ETCD_DISK


def boot_and_look(machine):
    """Returns the machine's description, its stray canaries, and what its raw disks hold."""
    machine.boot()
    machine.collect_changes()
    description, strays = describe(machine), canaries(machine)
    description["disks"] = sorted(machine.run("lsblk -nro LABEL,FSTYPE,MOUNTPOINT").splitlines())
    description["failed units"] = machine.run("systemctl --failed --plain --no-legend")
    machine.shut_down()
    return description, strays, machine.raw_disk_holders(CANARY.encode())


def assert_provisioned(machine, description):
    assert machine.fabric.reports == ["Ready"]
    assert description["cloud-init status"][0] == "done"
    assert description["/trace"][-1] == "runcmd\n"
    assert {f"etcd_disk ext4 {ETCD}", "ephemeral0 ext4 /mnt"} <= set(description["disks"])


def test_an_etcd_node_before_and_after_a_redeploy(new_machine, azure):
    plain = new_machine(WITH_ETCD_DISK)
    first, _, holders = boot_and_look(plain)
    assert_provisioned(plain, first)
    assert "/var/lib/waagent/ovf-env.xml" in holders["os"], "the scan must see through base64"
    assert len(holders["os"]) > 5, "the scan must find what plain custom data leaves"
    plain.redeploy()
    second, _, _ = boot_and_look(plain)
    assert_provisioned(plain, second)

    sealed = new_machine(azure.seal(WITH_ETCD_DISK), azure)
    assert boot_and_look(sealed) == (first, [], ONLY_WHERE_THE_PAYLOAD_PUT_IT)
    assert azure.is_empty()
    requests = azure.requests()
    sealed.redeploy()
    assert boot_and_look(sealed) == (second, [], ONLY_WHERE_THE_PAYLOAD_PUT_IT)
    assert azure.requests() == requests


# Stands for an upgrade that brings a new kernel.
APT_GET = '#!/bin/sh\ncase "$*" in *upgrade*) touch /run/reboot-required ;; esac\n'
REBOOTS_FIRST = WITH_ETCD_DISK + "package_upgrade: true\npackage_reboot_if_required: true\n"


# Up to cloud-init 24.1 a mount requires cloud-init.service, and so fails with it.
@pytest.mark.parametrize("image", ["bookworm"])
def test_runcmd_finds_the_etcd_disk_after_a_reboot_with_the_vault_away(new_machine, azure):
    machine = new_machine(azure.seal(REBOOTS_FIRST, "--node-boot-deadline=20s"), azure)
    machine.write("/usr/local/bin/apt-get", APT_GET, 0o755)
    machine.start()
    assert machine.wait_for_exit(), "the upgrade must reboot the machine"

    machine.fabric.vault_away = True
    machine.start()
    # Asking without a pause would take half of the machine's processor.
    last_stage = "sleep 5; systemctl show --value -p ActiveState cloud-final"
    machine.wait_until("cloud-init", lambda: machine.run(last_stage) in ("active\n", "failed\n"))
    assert (machine.read("/trace"), len(azure.state()["secrets"])) == ("", 1)

    machine.fabric.vault_away = False
    machine.settle()
    assert machine.read("/trace") == "runcmd\n"
    assert machine.run(f"findmnt -no LABEL {ETCD}", check=False) == "etcd_disk\n"
    assert (machine.cloud_init_status(), azure.is_empty()) == ("done", True)
    machine.shut_down()
    assert machine.raw_disk_holders(CANARY.encode()) == ONLY_WHERE_THE_PAYLOAD_PUT_IT
