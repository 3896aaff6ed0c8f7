"""A failed bootstrap is loud and reachable, loses nothing, and heals."""

import json
import subprocess

import pytest
from support.compare import canaries
from support.judge import ALL_RIGHTS, GIVE_UP, last_report
from support.payloads import CANARY, IMAGE_FILES, KUBEADM, SMALL, mime

ONE_BOOT = "image-per-boot\nimage-per-instance\nruncmd\n"


def host_key(machine):
    return machine.read("/etc/ssh/ssh_host_ed25519_key.pub")


def assert_loud_and_reachable(machine, cause):
    assert machine.cloud_init_status() == "error"
    (line,) = {
        line.strip()
        for line in machine.console().splitlines()
        if line.startswith("bootseal: bootstrap failed")
    }
    assert cause in line
    assert cause in machine.run("journalctl -t bootseal-agent -p err")
    assert machine.ssh("echo in").stdout == "in\n"
    assert machine.read("/trace") == ""


def assert_healed(machine, azure):
    assert machine.cloud_init_status() == "done"
    assert machine.read("/trace") == ONE_BOOT
    assert machine.agent_status()["state"] == "retired"
    assert azure.is_empty()
    assert canaries(machine) == []
    assert machine.run("systemctl list-units --failed --no-legend 'cloud*' 'bootseal*'") == ""


def refused(new_machine, azure, payload=SMALL, options=GIVE_UP):
    machine = new_machine(azure.seal(payload, *options), azure)
    azure.set_principal("node", rights=[])
    return machine


def test_a_grant_that_comes_later_heals_the_machine_with_no_reboot_and_no_human(new_machine, azure):
    machine = refused(new_machine, azure, options=["--node-boot-deadline=1s"])
    machine.start()
    machine.wait_until(
        "the unit", lambda: "waiting: " in machine.run("journalctl -u bootseal-agent", check=False)
    )
    assert_loud_and_reachable(machine, 'vault "emulator" refused identity')
    key = host_key(machine)

    status = machine.agent_status()
    assert (status["state"], status["last_error"]["exit"]) == ("failed", 75)
    assert "keeps trying" in status["next"]
    doctor = json.loads(machine.run("bootseal-agent doctor --json", check=False))
    assert [check["link"] for check in doctor["checks"] if check["verdict"] == "broken"] == [
        "rights"
    ]
    assert "bootseal provision -g" in doctor["checks"][-1]["remedy"]
    assert not azure.requests(method="DELETE")

    azure.set_principal("node", rights=ALL_RIGHTS)
    machine.settle()
    assert_healed(machine, azure)
    assert host_key(machine) == key
    assert machine.ssh("sudo bootseal-agent doctor").returncode == 0


def test_a_reboot_heals_it_even_after_two_failed_boots(new_machine, azure):
    machine = refused(new_machine, azure)
    machine.boot()
    key = host_key(machine)
    machine.reboot()
    assert_loud_and_reachable(machine, "403 ForbiddenByRbac")
    azure.set_principal("node", rights=ALL_RIGHTS)
    machine.reboot()
    assert_healed(machine, azure)
    assert host_key(machine) == key


def test_two_people_and_the_waiting_unit_apply_the_payload_once(new_machine, azure):
    machine = new_machine(azure.seal(SMALL, "--node-boot-deadline=0s"), azure)
    throttled = {"answer": {"status": 429, "retry_after": 100}}
    azure.configure(faults=[{"service": "vault", "times": 2, "action": throttled}])
    machine.start()
    machine.wait_until("the unit", lambda: "waiting: " in machine.console())
    people = [subprocess.Popen(machine.command("bootseal-agent run")) for _ in range(2)]
    assert [person.wait(60) for person in people] == [0, 0]
    machine.settle()
    assert_healed(machine, azure)


def test_run_over_ssh_takes_a_new_ticket_when_the_secret_is_gone(new_machine, azure):
    old = azure.seal("#!/bin/sh\necho old >>/trace\n", *GIVE_UP)
    azure.bootseal("revoke", "-", stdin=old)
    machine = new_machine(old, azure)
    machine.boot()
    assert_loud_and_reachable(machine, "the secret is not in vault")
    assert machine.ssh("sudo bootseal-agent run").returncode == 66
    assert machine.ssh("bootseal-agent run").stderr.startswith("error: this command needs root")

    done = machine.ssh("sudo bootseal-agent run --ticket -", stdin=azure.seal(SMALL).decode())
    assert (done.returncode, "restarting cloud-init" in done.stderr) == (0, True), done.stderr
    assert_healed(machine, azure)

    another = machine.ssh("sudo bootseal-agent run --ticket -", stdin=azure.seal(SMALL).decode())
    assert (another.returncode, "already applied" in another.stderr) == (78, True)
    machine.reboot()
    assert machine.cloud_init_status() == "done"


@pytest.mark.parametrize("cure", ["run", "reboot"])
def test_a_missing_agent_is_an_error_until_it_is_installed(new_machine, azure, cure):
    machine = new_machine(azure.seal(SMALL), azure, agent=None)
    machine.boot()
    assert_loud_and_reachable(machine, "bootseal-agent is not installed")
    assert last_report(machine) == ("failed", "pending", "no-agent")
    machine.install_agent()
    if cure == "run":
        assert machine.agent_status()["state"] == "failed"
        machine.run("bootseal-agent run")
    else:
        machine.reboot()
    assert_healed(machine, azure)


def test_the_guard_does_not_undo_a_payload_that_was_taken(new_machine, azure):
    machine = new_machine(azure.seal(SMALL), azure)
    machine.boot()
    machine.run('rm "$(command -v bootseal-agent)" /var/lib/cloud/instance/bootseal/handoff.py')
    machine.reboot()
    assert last_report(machine)[2] == "no-agent"
    # Without this semaphore, cloud-init calls each once-per-instance part handler again.
    assert "consume_data" in machine.run("ls /var/lib/cloud/instance/sem").split()
    machine.install_agent()
    machine.reboot()
    assert machine.cloud_init_status() == "done"
    assert machine.read("/trace").count("runcmd") == 1


def test_an_account_that_only_the_failed_boot_made_is_locked(new_machine, azure):
    machine = refused(new_machine, azure, SMALL + "users: [{name: capi}]\n")
    machine.boot()
    assert machine.ssh("sudo useradd by-hand").returncode == 0
    azure.set_principal("node", rights=ALL_RIGHTS)
    machine.run("bootseal-agent run")
    assert machine.ssh("true").returncode != 0
    expiry = {
        line.split(":")[0]: line.split(":")[7] for line in machine.read("/etc/shadow").splitlines()
    }
    assert (expiry["debian"], expiry["capi"], expiry["by-hand"]) == ("1", "", "")


def test_without_a_stub_the_unit_takes_the_images_ticket(new_machine, azure):
    machine = new_machine("", azure)
    machine.write("/etc/bootseal/ticket", azure.seal(KUBEADM), 0o600)
    for script in IMAGE_FILES:
        if "per-boot" in script:
            machine.path(script).unlink()
    machine.boot()
    assert machine.read("/trace") == "image-per-instance\nbootcmd\nwrite_files\nruncmd\n"
    assert (machine.cloud_init_status(), azure.is_empty(), canaries(machine)) == ("done", True, [])
    machine.reboot()
    assert machine.read("/trace").endswith("runcmd\nbootcmd\n")
    assert machine.run("cat /proc/sys/kernel/hostname") == "control-plane-0\n"


def test_without_a_stub_it_refuses_to_run_other_user_data_twice(new_machine, azure):
    machine = new_machine("#!/bin/sh\necho other >>/trace\n", azure)
    machine.write("/etc/bootseal/ticket", azure.seal(SMALL), 0o600)
    machine.boot()
    assert "other user data but no stub" in machine.console()
    assert machine.read("/trace") == "image-per-boot\nimage-per-instance\nother\n"
    assert azure.requests(method="GET") == []


def test_a_machine_with_plain_user_data_is_left_alone(new_machine, azure):
    machine = new_machine(SMALL, azure)
    machine.boot()
    assert (machine.agent_status()["state"], machine.read("/trace")) == ("unsealed", ONE_BOOT)
    assert machine.run("systemctl is-active bootseal-agent") == "active\n"
    assert azure.requests() == []


def test_an_include_that_cannot_be_read_is_an_error_that_does_not_quote_it(new_machine, azure):
    machine = new_machine(azure.seal(f"#include\nfile:///srv/{CANARY}\n"), azure)
    machine.boot()
    report = machine.agent_status()
    # cloud-init either gives up on such a payload or warns; both must keep the secret.
    assert report["cause"] in ("hand-off", "part-skipped")
    assert len(azure.state()["secrets"]) == 1
    assert canaries(machine) == []
    assert machine.ssh("echo in").stdout == "in\n"


def test_a_cloud_config_after_the_stub_cannot_disarm_the_guard(new_machine, azure):
    other = mime(("cloud-config", "#cloud-config\nbootcmd: ['true']\n"))
    wrapped = other.replace(
        "--MIMEBOUNDARY", f"--MIMEBOUNDARY\n{azure.seal(SMALL).decode()}\n--MIMEBOUNDARY", 1
    )
    machine = new_machine(wrapped, azure, agent=None)
    machine.boot()
    assert_loud_and_reachable(machine, "bootseal-agent is not installed")


def test_a_failed_boot_leaves_the_disks_and_the_images_own_modules_alone(new_machine, azure):
    machine = refused(new_machine, azure)
    image = (
        "mounts: [[tmpfs, /mnt, tmpfs]]\nwrite_files: [{path: /once, append: true, content: x}]\n"
    )
    machine.write("/etc/cloud/cloud.cfg.d/50-image.cfg", image)
    machine.boot()
    assert "/mnt" not in machine.read("/etc/fstab")
    azure.set_principal("node", rights=ALL_RIGHTS)
    machine.run("bootseal-agent run")
    assert ("/mnt" in machine.read("/etc/fstab"), machine.read("/once")) == (True, "x")


def test_settings_that_a_failed_boot_kept_from_an_account_are_reported(new_machine, azure):
    machine = refused(new_machine, azure, SMALL + "users: [{name: debian, shell: /bin/sh}]\n")
    machine.boot()
    azure.set_principal("node", rights=ALL_RIGHTS)
    machine.run("bootseal-agent run")
    assert "the account debian without its settings" in machine.agent_status()["secrets"]["reason"]


def test_a_restored_disk_gains_no_default_user_that_the_payload_left_out(new_machine, azure):
    stub = azure.seal(SMALL + "users: [{name: ops}]\n", "--node-boot-deadline=0s")
    machine = new_machine(stub, azure)
    machine.boot()
    machine.seed(stub, instance="i-restored")
    machine.reboot()
    assert (last_report(machine)[0], "debian" in machine.read("/etc/passwd")) == ("retired", False)


def test_a_restored_disk_boots_on_its_residue(new_machine, azure):
    stub = azure.seal(KUBEADM, "--node-boot-deadline=0s")
    machine = new_machine(stub, azure)
    machine.boot()
    machine.seed(stub, instance="i-restored")
    machine.reboot()
    assert (machine.cloud_init_status(), machine.agent_status()["state"]) == ("done", "retired")
    assert (
        "/var/lib/etcddisk" in machine.read("/etc/fstab")
        and "it is not run again" in machine.console()
    )
    assert [machine.read("/trace").count(step) for step in ("bootcmd", "runcmd")] == [2, 1]
