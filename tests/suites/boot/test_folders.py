"""cloud-init's folders are the payload's to use, as the ordinary disk that they are."""

import pytest
from support.compare import canaries
from support.isolation import wait_for
from support.judge import (
    REBOOTS_FOR_PACKAGES,
    assert_clean,
    assert_kept,
    await_clean,
    beside_plain,
    fake_upgrade,
)
from support.payloads import CANARY, SMALL, mime

SCRIPTS = "/var/lib/cloud/instance/scripts"
DISABLE = "touch /etc/cloud/cloud-init.disabled"


def commands(*lines):
    return SMALL + "".join(f"  - {line!r}\n" for line in lines)


def script(*lines):
    return "\n".join(["#!/bin/sh", f"true {CANARY}", *lines, ""])


COPIES = {
    "moved under a bind mount": [
        "mkdir -p /var/cache/lib && cp -a /var/lib/. /var/cache/lib",
        "echo /var/cache/lib /var/lib none bind 0 0 >>/etc/fstab && mount /var/lib",
    ],
    "archived": ["tar -cf /var/cache/all.tar /var/lib /etc", "cp -r /var/lib/cloud /var/cache"],
}


@pytest.mark.parametrize("way", COPIES)
def test_a_copy_of_var_holds_no_payload(new_machine, azure, way):
    payload = commands(*COPIES[way], "echo copied $? >>/trace")
    machine = beside_plain(new_machine, azure, payload, count=1 + (way != "archived"))
    assert "copied 0" in machine.read("/trace")
    assert_clean(machine, azure)


REMOVALS = {
    "rm": "rm -rf /var/lib/cloud/instances/* /var/lib/cloud/instance",
    "rm all": "rm -rf /var/lib/cloud",
    "clean": "cloud-init clean --logs",
    "mount": "mount -t tmpfs none /var/lib",
    "rename": "mv /var/lib/cloud /var/cache/cloud",
}


@pytest.mark.parametrize("way", REMOVALS)
def test_removing_or_hiding_them_still_ends_with_nothing_left(new_machine, azure, way):
    payload = commands(DISABLE, f"{REMOVALS[way]}; echo exit $? >>/trace")
    machine = beside_plain(new_machine, azure, payload)
    assert "exit 0" in machine.read("/trace")
    assert_clean(machine, azure)


def test_a_clean_and_a_reboot_run_the_payload_again_as_they_do_plain(new_machine, azure):
    payload = commands("[ -e /again ] || { touch /again; cloud-init clean --reboot; sleep 30; }")
    machine = beside_plain(new_machine, azure, payload)
    assert machine.read("/trace").count("runcmd") == 2
    assert_clean(machine, azure)


def written(path, *lines):
    content = "\\n".join(["#!/bin/sh", *lines, ""])
    return f"write_files: [{{path: {path}, permissions: '0755', content: \"{content}\"}}]\n"


def test_a_script_that_it_writes_there_outlasts_a_reboot(new_machine, azure):
    payload = SMALL + REBOOTS_FOR_PACKAGES + written(f"{SCRIPTS}/50-own", "echo own >>/trace")
    machine = beside_plain(new_machine, azure, payload, fit=fake_upgrade)
    assert machine.read("/trace").endswith("own\nruncmd\n")
    assert_clean(machine, azure)


def test_another_user_can_run_things_from_there(new_machine, azure):
    itself = script(
        '[ "$1" ] && exec id -un',
        'chmod 755 "$0" && su debian -c "$0 again" >>/trace 2>&1',
        f"su debian -c {SCRIPTS}/lib/beside >>/trace 2>&1",
    )
    beside = "#cloud-config\n" + written(f"{SCRIPTS}/lib/beside", "id -un")
    machine = beside_plain(
        new_machine, azure, mime(("x-shellscript", itself), ("cloud-config", beside))
    )
    assert machine.read("/trace").endswith("debian\ndebian\n")
    assert_clean(machine, azure)


def test_a_script_that_resolves_its_path_finds_and_keeps_the_files_beside_it(new_machine, azure):
    resolving = script('cd "$(dirname "$(readlink -f "$0")")"', "lib/beside", "echo kept >made")
    beside = "#cloud-config\n" + written(f"{SCRIPTS}/lib/beside", "echo beside >>/trace")
    payload = mime(("x-shellscript", resolving), ("cloud-config", beside))
    machine = beside_plain(new_machine, azure, payload)
    assert machine.read("/trace").endswith("beside\n")
    assert machine.run(f"cat {SCRIPTS}/made") == "kept\n"
    assert_clean(machine, azure)


def resuming(path, *more):
    unit = "[Service]\\nType=oneshot\\nExecStart=%s resume\\n[Install]\\nWantedBy=multi-user.target"
    return script(
        '[ "$1" ] && { echo phase-2 $(cat ' + SCRIPTS + "/work/state) >>/trace; exit; }",
        f'printf "{unit}\\n" "{path}" >/etc/systemd/system/resume.service',
        "systemctl enable resume.service",
        'cd "$(dirname "$0")" && mkdir work && echo saved >work/state',
        *more,
    )


RESUMING = {
    "by its path": resuming("$0"),
    "by its resolved path": resuming('$(readlink -f "$0")'),
    "after its own reboot": resuming("$0", "systemctl reboot", "sleep 30"),
}


@pytest.mark.parametrize("way", RESUMING)
def test_a_script_that_a_unit_names_is_on_the_disk_and_no_other(new_machine, azure, way):
    payload = mime(("cloud-config", "#cloud-config\n"), ("x-shellscript", RESUMING[way]))
    payload = payload.replace("#cloud-config\n", f"#cloud-config\nx-token: {CANARY}\n")
    machine = new_machine(azure.seal(payload), azure)
    machine.boot()
    if "reboot" not in way:
        machine.reboot()
    assert machine.read("/trace").count("phase-2 saved") == 1
    assert machine.agent_status()["scripts_on_disk"] == [f"{SCRIPTS}/part-002"]
    assert [path.rsplit("/", 2)[1:] for path in canaries(machine)] == [["scripts", "part-002"]]
    assert azure.is_empty()


JOBS = {
    "a subshell": '(while [ ! -e /run/go ]; do sleep 0.2; done; sh "$0" again) >/dev/null 2>&1 &',
    "a transient unit": 'systemd-run --path-property=PathExists=/run/go -r "$0" again',
}


@pytest.mark.parametrize("job", JOBS)
def test_a_background_job_can_read_its_script_again(new_machine, azure, job):
    payload = script('[ "$1" ] && { echo again >>/trace; exit; }', JOBS[job])
    machine = new_machine(azure.seal(payload), azure)
    machine.boot()
    assert (azure.is_empty(), canaries(machine)) == (True, ["/run/bootseal-scripts/part-001"])
    machine.run("touch /run/go")
    wait_for("the job", lambda: "again" in machine.read("/trace"))
    machine.run("rm /run/go; systemctl stop 'run-*.path' 'run-*.service'")
    await_clean(machine, azure)


def test_a_daemon_that_does_not_name_its_script_keeps_nothing_in_memory(new_machine, azure):
    machine = new_machine(azure.seal(commands("sleep 1000 >/dev/null 2>&1 &")), azure)
    machine.boot()
    assert_clean(machine, azure)


@pytest.mark.images("bookworm", "trixie")
def test_with_var_noexec_it_boots_as_plain_with_no_stray_account(new_machine, azure):
    payload = "#cloud-config\nusers: [{name: ops}]\n" + written("/etc/kubernetes/ca.key", CANARY)
    machine = beside_plain(new_machine, azure, payload, count=2, noexec_var=True)
    assert "debian" not in machine.read("/etc/passwd")
    assert_clean(machine, azure)


def test_with_var_noexec_runcmd_does_not_run_as_plain_and_the_secrets_stay(new_machine, azure):
    machine = beside_plain(new_machine, azure, SMALL, noexec_var=True)
    assert_kept(machine, azure, "part-skipped", "never ran the script runcmd")
