"""Secrets go only on evidence that all of the payload was applied."""

import pytest
from support.compare import canaries
from support.judge import assert_clean, assert_kept, doctor, last_report
from support.payloads import CANARY, PART_HANDLER, SCRIPT, SMALL, behind_jinja, beside, mime

REBOOT = "  - systemctl reboot\n  - sleep 30\n"
FAILING_HANDLER = (
    PART_HANDLER % ("always", "own")
) + '    elif ctype == "__end__":\n        1 / 0\n'

NOT_APPLIED = {
    "an unknown type": (mime(("x-unknown", CANARY), ("cloud-config", SMALL)), "part-skipped"),
    "a handler that is never due": (
        mime(("part-handler", PART_HANDLER % ("once", "own")), ("x-own", CANARY)),
        "part-skipped",
    ),
    "a handler that fails at its end": (
        mime(("part-handler", FAILING_HANDLER), ("x-own", CANARY)),
        "part-skipped",
    ),
    "broken YAML": (behind_jinja(f"runcmd: [{CANARY}\n"), "part-skipped"),
    "a script after one that reboots": (
        mime(("x-shellscript", "#!/bin/sh\nsystemctl reboot; sleep 30"), ("x-shellscript", SCRIPT)),
        "part-skipped",
    ),
    "a list without the scripts' module": (
        SMALL + "cloud_final_modules: [final-message]\n",
        "part-skipped",
    ),
    "a file without a path": (
        behind_jinja(f"write_files: [{{content: {CANARY}}}]\n"),
        "file-skipped",
    ),
    "a file whose source is not there": (
        f"{SMALL}write_files: [{{path: /f, source: {{uri: 'file:///{CANARY}'}}}}]\n",
        "file-skipped",
    ),
    "a deferred file without its module": (
        f"{SMALL}write_files: [{{path: /f, defer: true, content: {CANARY}}}]\n"
        "cloud_final_modules: [scripts-user]\n",
        "file-skipped",
    ),
    "a command that is none": (behind_jinja(f"runcmd:\n  - echo {CANARY}: b\n"), "module-failed"),
    "a failure before a reboot": (
        SMALL + REBOOT + "write_files: [{path: /proc/no/such}]\n",
        "module-failed",
    ),
    "a failure in the stage that reboots, with the logs removed": (
        SMALL
        + "  - rm /var/log/cloud-init.log\n"
        + REBOOT
        + "write_files: [{path: /proc/no/such, defer: true}]\n",
        "module-failed",
    ),
}


@pytest.mark.parametrize("what", NOT_APPLIED)
def test_what_cloud_init_skipped_or_failed_on_keeps_the_secrets(new_machine, azure, what):
    payload, cause = NOT_APPLIED[what]
    machine = new_machine(azure.seal(payload), azure)
    machine.boot()
    assert_kept(machine, azure, cause)


def test_a_source_with_content_to_fall_back_on_is_applied(new_machine, azure):
    entry = "{path: /f, content: x, source: {uri: 'file:///no/such'}}"
    machine = new_machine(azure.seal(f"{SMALL}write_files: [{entry}]\n"), azure)
    machine.boot()
    assert_clean(machine, azure)


def test_a_power_cut_in_runcmd_that_empties_a_file_keeps_the_secrets(new_machine, azure):
    payload = SMALL + "  - sync -f /; echo key >/etc/ca.key; touch /cut-now; sleep 600\n"
    machine = new_machine(azure.seal(payload), azure, on_disk=True)
    machine.start()
    machine.wait_until("the cut", machine.path("/cut-now").exists)
    machine.cut_power()
    machine.boot()
    assert (machine.path("/etc/ca.key").read_text(), machine.read("/trace").count("runcmd")) == (
        "",
        1,
    )
    assert_kept(machine, azure, "unclean-end", "may be lost")


def test_a_forced_reboot_is_an_unclean_end_too(new_machine, azure):
    machine = new_machine(azure.seal(SMALL + "  - systemctl reboot -ff\n"), azure)
    machine.boot()
    assert_kept(machine, azure, "unclean-end")


@pytest.mark.images("bookworm")
def test_a_power_cut_at_the_deletion_loses_nothing(new_machine, azure):
    machine = new_machine(azure.seal(SMALL), azure, on_disk=True)
    azure.configure(faults=[{"method": "DELETE", "times": 1, "action": "stall"}])
    machine.start()
    machine.wait_until("the deletion", lambda: azure.requests(method="DELETE"))
    machine.cut_power()
    assert machine.read("/root/joined") == CANARY + "\n"
    machine.boot()
    assert_clean(machine, azure)


def test_a_hand_off_that_raises_runs_nothing_twice(new_machine, azure):
    # A folder in the residue's place makes the hand-off's last steps fail, on the first boot.
    obstacle = (
        "#!/bin/sh\n[ -e /once ] || mkdir /once /etc/bootseal/state/$INSTANCE_ID/residue.new\n"
    )
    payload = mime(
        ("cloud-boothook", obstacle), ("cloud-config", SMALL + "bootcmd: [echo b >>/trace]")
    )
    machine = new_machine(azure.seal(payload), azure)
    machine.boot()
    assert_kept(machine, azure, "hand-off")
    machine.run("bootseal-agent run; rmdir /etc/bootseal/state/*/residue.new")
    for _ in range(2):
        machine.reboot()
    assert [machine.read("/trace").split().count(step) for step in ("runcmd", "b")] == [1, 3]
    assert len(azure.requests(service="vault", method="GET")) == 2


@pytest.mark.parametrize("second", ["beside it", "included"])
def test_two_different_stubs_fail_loudly_and_neither_is_deleted(new_machine, azure, second):
    other = azure.seal(SCRIPT).decode()
    if second == "included":
        user_data = azure.seal("#include\nfile:///srv/other\n")
    else:
        user_data = beside(azure.seal(SMALL).decode(), other)
    machine = new_machine(user_data, azure)
    machine.write("/srv/other", other)
    machine.boot()
    assert (machine.cloud_init_status(), machine.read("/trace")) == ("error", "")
    assert last_report(machine) == ("failed", "pending", "several-stubs")
    assert doctor(machine)[:2] == (65, "hand-off")
    assert (len(azure.state()["secrets"]), canaries(machine)) == (2, [])

    done = machine.ssh("sudo bootseal-agent run --ticket -", stdin=azure.seal(SMALL).decode())
    assert done.returncode == 0, done.stderr
    machine.reboot()
    assert (machine.cloud_init_status(), machine.read("/trace").count("runcmd")) == ("done", 1)
    assert len(azure.state()["secrets"]) == 2


def test_a_shutdown_that_the_payload_did_not_ask_for_keeps_the_secrets(new_machine, azure):
    machine = new_machine(azure.seal(SMALL + "  - sleep 600\n"), azure)
    machine.start()
    machine.wait_until("runcmd", lambda: "runcmd" in machine.read("/trace"))
    machine.reboot()
    assert_kept(machine, azure, "unfinished", "did not ask for cut short runcmd")


GO_ON = {
    "bootcmd": SMALL + "bootcmd: ['[ -e /once ] || { touch /once; reboot; }']\n",
    "a script": mime(("x-shellscript", "#!/bin/sh\nreboot\n"), ("cloud-config", SMALL)),
}


@pytest.mark.images
@pytest.mark.parametrize("what", GO_ON)
def test_what_cloud_init_still_does_during_a_shutdown_counts(new_machine, azure, what):
    """How far it gets is a race, also plain. The verdict must agree with what happened."""
    machine = new_machine(azure.seal(GO_ON[what]), azure)
    machine.start()
    machine.wait_until("the reboot", lambda: machine.console().count("running 'init-local'") == 2)
    machine.settle()
    if machine.path("/root/joined").exists():
        assert_clean(machine, azure)
    else:
        assert not azure.is_empty() or "runcmd" in machine.read("/trace")


def test_a_script_that_removes_itself_has_still_run(new_machine, azure):
    machine = new_machine(azure.seal(SCRIPT + 'rm -f "$(readlink -f "$0")"\n'), azure)
    machine.boot()
    assert_clean(machine, azure)


def test_a_payload_that_has_its_scripts_run_again_gets_them_again(new_machine, azure):
    again = "[ -e /once ] || { touch /once; rm /var/lib/cloud/instance/sem/config_scripts_user; }"
    machine = new_machine(azure.seal(f"{SMALL}  - '{again}'\n"), azure)
    machine.boot()
    assert_kept(machine, azure, "runs-again")
    machine.reboot()
    assert machine.read("/trace").count("runcmd") == 2
    assert_clean(machine, azure)


def test_a_disk_that_cannot_be_formatted_is_not_applied(new_machine, azure):
    payload = SMALL + "fs_setup: [{device: /dev/no-such, filesystem: ext4}]\n"
    machine = new_machine(azure.seal(payload), azure)
    machine.boot()
    assert_kept(machine, azure, "module-failed", "disk_setup")
