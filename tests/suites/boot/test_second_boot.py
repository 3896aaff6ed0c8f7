"""A payload that reboots needs the vault again, and that boot must not undo the first."""

import pytest
from support.compare import describe
from support.judge import (
    APT_GET,
    GIVE_UP,
    REBOOTS_FOR_PACKAGES,
    assert_clean,
    assert_kept,
    beside_plain,
    fake_upgrade,
    last_report,
)
from support.payloads import KUBEADM, SMALL, mime

# The mount has cloud-init's default options, but for those that a container needs. Nothing orders
# a `nofail` mount before runcmd, on a plain machine either, so runcmd gives it a moment.
ON_A_DATA_DISK = f"""\
#cloud-config
hostname: etcd-0
{REBOOTS_FOR_PACKAGES}
bootcmd: [echo bootcmd >>/trace]
mounts:
  - [tmpfs, /var/lib/etcddisk, tmpfs, "nofail,x-systemd.requires=%s,_netdev"]
runcmd:
  - timeout 5 sh -c 'until mountpoint -q /var/lib/etcddisk; do sleep 0.1; done'
  - findmnt -no FSTYPE -T /var/lib/etcddisk >>/trace
"""


def second_boot_without_the_vault(machine, azure):
    azure.configure(faults=[{"service": "vault", "method": "GET", "skip": 1, "action": "hang_up"}])
    machine.boot()
    assert (machine.cloud_init_status(), last_report(machine)[0]) == ("error", "failed")
    azure.configure(faults=[])


@pytest.mark.parametrize("cure", ["run", "reboot"])
@pytest.mark.images("bookworm")
def test_with_the_vault_away_the_disks_and_bootcmd_are_as_before(new_machine, azure, image, cure):
    unit = "cloud-init.service" if image == "bookworm" else "cloud-init-network.service"
    payload = mime(
        ("cloud-config", ON_A_DATA_DISK % unit), ("cloud-boothook", "#!/bin/sh\necho hook >>/trace")
    )
    plain = fake_upgrade(new_machine(payload))
    plain.boot()
    expected = describe(plain)
    plain.cut_power()
    assert expected["/trace"][-1].endswith("tmpfs\n")

    machine = fake_upgrade(new_machine(azure.seal(payload, *GIVE_UP), azure))
    second_boot_without_the_vault(machine, azure)
    assert machine.run("hostname; findmnt -no FSTYPE /var/lib/etcddisk") == "etcd-0\ntmpfs\n"
    assert machine.read("/trace") == "hook\nbootcmd\n" * 2
    if cure == "run":
        machine.run("bootseal-agent run")
        assert describe(machine) == expected
    else:
        machine.reboot()
        assert machine.read("/trace") == "hook\nbootcmd\n" + expected["/trace"][-1]
    assert_clean(machine, azure)


@pytest.mark.parametrize("reboots", [True, False])
def test_a_payload_that_replaces_the_trust_roots_does_not_lock_itself_out(
    new_machine, azure, reboots
):
    stranger = (new_machine("").image / "usr/share/ca-certificates/test/vault.crt").read_text()
    payload = f"{SMALL}ca_certs: {{remove_defaults: true, trusted: [{stranger!r}]}}\n".replace(
        "'", '"'
    )
    payload = payload + REBOOTS_FOR_PACKAGES * reboots
    machine = fake_upgrade(new_machine(azure.seal(payload), azure))
    machine.boot()
    assert machine.vault_root not in machine.read("/etc/ssl/certs/ca-certificates.crt")
    assert machine.read("/trace").count("runcmd") == 1
    assert_clean(machine, azure)
    assert machine.run("find /etc/bootseal -name 'roots*'") == ""


def test_the_late_path_goes_on_with_the_residue_when_the_secret_is_gone(new_machine, azure):
    stub = azure.seal(KUBEADM + "  - systemctl reboot\n  - sleep 30\n", *GIVE_UP)
    machine = new_machine(stub, azure)
    second_boot_without_the_vault(machine, azure)
    azure.bootseal("revoke", "-", stdin=stub)
    machine.run("bootseal-agent run")
    steps = ("bootcmd", "image-per-boot", "runcmd")
    assert [machine.read("/trace").split().count(step) for step in steps] == [2, 2, 1]
    assert machine.cloud_init_status() == "done"
    assert_clean(machine, azure)


def test_a_secret_that_is_gone_before_the_scripts_have_run_is_a_failure(new_machine, azure):
    stub = azure.seal(SMALL + REBOOTS_FOR_PACKAGES, *GIVE_UP)
    machine = fake_upgrade(new_machine(stub, azure))
    second_boot_without_the_vault(machine, azure)
    azure.bootseal("revoke", "-", stdin=stub)
    assert machine.ssh("sudo bootseal-agent run").returncode == 66
    assert last_report(machine) == ("failed", "pending", "gone")
    machine.ssh("sudo bootseal-agent run --ticket -", stdin=azure.seal(SMALL).decode())
    assert machine.read("/trace").count("runcmd") == 1
    # Nothing shows that the modules which had run would have done the same with this payload.
    assert_kept(machine, azure, "part-skipped", "another seal's payload")


def test_a_boot_without_cloud_init_does_not_end_the_payload(new_machine, azure):
    machine = new_machine(azure.seal(SMALL + REBOOTS_FOR_PACKAGES), azure)
    machine.write(
        "/usr/local/sbin/apt-get", APT_GET + "touch /etc/cloud/cloud-init.disabled\n", 0o755
    )
    machine.boot()
    assert last_report(machine) == ("failed", "pending", "no-cloud-init")
    machine.run("rm /etc/cloud/cloud-init.disabled")
    machine.reboot()
    assert machine.read("/trace").count("runcmd") == 1
    assert_clean(machine, azure)


REBOOTS = {
    "in bootcmd": SMALL + "bootcmd: ['[ -e /once ] || { touch /once; reboot; sleep 30; }']\n",
    "after naming the host": SMALL + "  - hostname own; echo own >/etc/hostname; reboot; sleep 30\n"
    "hostname: first\n",
}


@pytest.mark.parametrize("when", REBOOTS)
def test_a_reboot_at_any_point_gives_the_plain_machine(new_machine, azure, when):
    assert_clean(beside_plain(new_machine, azure, REBOOTS[when]), azure)
