"""A sealed machine against a plain one, with Debian's SELinux policy enforced."""

import subprocess

import pytest
from support.compare import describe
from support.payloads import CANARY
from vm.payloads import ONLY_WHERE_THE_PAYLOAD_PUT_IT, WITH_ETCD_DISK


def let_cloud_init_run(machine):
    """The policy has no rules for cloud-init, and a plain machine needs these two changes."""
    # Its generator may not write to /run, and so never enables it.
    target = "/usr/lib/systemd/system/cloud-init.target"
    machine.link("/etc/systemd/system/multi-user.target.wants/cloud-init.target", target)
    # It may not mount the ISO in /run/cloud-init, and so never gets the custom data.
    machine.write("/srv/iso.cil", "(allow mount_t initrc_runtime_t (dir (mounton)))\n")
    install = ["semodule", "--noreload", "--install=/srv/iso.cil"]
    subprocess.run(["chroot", machine.root, *install], check=True)
    return machine


def boot_and_look(machine):
    machine.boot()
    assert machine.run("getenforce") == "Enforcing\n"
    machine.collect_changes()
    description = describe(machine)
    files = " ".join(sorted(name for name in description if name.startswith("/")))
    description["labels"] = machine.run(f"stat -c '%n %C' {files}").splitlines()
    description["failed units"] = machine.run("systemctl --failed --plain --no-legend")
    # There are always some, the generator's among them.
    denials = machine.run("dmesg | grep 'avc:  denied'").splitlines()
    assert [line for line in denials if "bootseal" in line] == []
    return description


@pytest.mark.parametrize("image", ["trixie"])
def test_an_etcd_node_is_the_plain_one_and_survives_a_reboot(new_machine, azure):
    plain = let_cloud_init_run(new_machine(WITH_ETCD_DISK, selinux=True))
    first = boot_and_look(plain)
    assert (first["/trace"][-1], first["cloud-init status"][0]) == ("runcmd\n", "done")
    plain.cut_power()

    sealed = let_cloud_init_run(new_machine(azure.seal(WITH_ETCD_DISK), azure, selinux=True))
    assert boot_and_look(sealed) == first
    assert (sealed.agent_status()["state"], azure.is_empty()) == ("retired", True)
    assert sealed.run(f"grep -rlsD skip {CANARY} /run /dev/shm /tmp", check=False) == ""
    sealed.shut_down()
    second = boot_and_look(sealed)
    assert (second["/trace"], second["mounts"]) == (first["/trace"], first["mounts"])
    assert second["cloud-init status"][0] == "done"
    sealed.shut_down()
    assert sealed.raw_disk_holders(CANARY.encode()) == ONLY_WHERE_THE_PAYLOAD_PUT_IT
