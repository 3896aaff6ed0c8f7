"""Nobody is left in the dark: the console, `status`, `doctor` and `cloud-init status` say why."""

import json

import pytest
from support.judge import GIVE_UP, assert_kept, await_clean, doctor, last_report, reports
from support.payloads import CANARY, SMALL, mime


def test_each_change_of_state_is_one_line_with_the_seal_and_its_generation(new_machine, azure):
    sealed = json.loads(azure.seal(SMALL, "--json"))
    machine = new_machine(sealed["stub"], azure)
    machine.boot()
    lines, status = reports(machine), machine.agent_status()
    assert [(line["state"], line["secrets"]) for line in lines] == [
        ("pending", "pending"),
        ("applying", "pending"),
        ("applied", "pending"),
        ("retired", "pending"),
        ("retired", "purged"),
    ]
    named = {(line["seal"], line["generation"], line["cause"]) for line in lines}
    assert named == {(sealed["name"], status["generation"], "-")}


FAILURES = {
    "runcmd": (SMALL + "  - exit 3\n", "script-failed", "the script runcmd failed"),
    "a second script": (
        mime(("x-shellscript", "#!/bin/sh\n"), ("x-shellscript", f"#!/bin/sh\nfalse {CANARY}\n")),
        "script-failed",
        "the script part-002 failed",
    ),
    "a script that is killed": (SMALL + "  - kill -9 $$\n", "script-failed", "runcmd failed"),
    "bootcmd": (
        SMALL + "bootcmd: [exit 4]\n",
        "module-failed",
        "bootcmd failed: a program exited with 4",
    ),
    "a time zone": (f"{SMALL}timezone: {CANARY}\n", "module-failed", "module timezone failed"),
}


@pytest.mark.parametrize("what", FAILURES)
def test_a_failure_is_named_with_its_log(new_machine, azure, what):
    payload, cause, words = FAILURES[what]
    machine = new_machine(azure.seal(payload), azure)
    machine.boot()
    assert_kept(machine, azure, cause, words)
    said = machine.run("bootseal-agent status")
    assert words in said and "/var/log/cloud-init-output.log" in said
    assert words in reports(machine)[-1]["detail"]


def test_on_an_image_that_logs_to_the_journal_the_named_command_shows_the_output(
    new_machine, azure
):
    machine = new_machine(azure.seal(SMALL + "  - echo no such cluster; exit 1\n"), azure)
    logging = machine.read("/etc/cloud/cloud.cfg.d/05_logging.cfg")
    machine.write("/etc/cloud/cloud.cfg.d/05_logging.cfg", logging[: logging.rindex("\noutput:")])
    machine.boot()
    command = machine.agent_status()["last_error"]["hint"].split("`")[1]
    assert "no such cluster" in machine.run(command)


def test_a_runcmd_that_never_ends_is_reported_and_finished_if_it_does(new_machine, azure):
    payload = SMALL + "  - sleep infinity; true\n"
    machine = new_machine(azure.seal(payload, "--node-deadline=8s"), azure)
    machine.start()
    machine.wait_until("runcmd", lambda: "runcmd" in machine.read("/trace"))
    code, link, said = doctor(machine)
    assert (code, link) == (75, "payload") and "runcmd" in said and "-output.log" in said
    machine.wait_until("the report", lambda: last_report(machine)[2] == "stalled")
    status = machine.agent_status()
    assert (status["state"], status["cause"]) == ("applying", "stalled")
    assert "runcmd" in status["last_error"]["message"] and ".log" in status["last_error"]["hint"]
    machine.run("pkill -fx 'sleep infinity'")
    machine.settle()
    await_clean(machine, azure)


def test_a_cloud_init_that_is_killed_is_reported(new_machine, azure):
    # From 24.3 the stage's unit is a netcat, which may wait for ever for its answer.
    machine = new_machine(azure.seal(SMALL + "  - kill -9 $PPID; pkill -x nc\n"), azure)
    machine.boot()
    assert last_report(machine) == ("failed", "pending", "unfinished")
    assert (doctor(machine)[:2], len(azure.state()["secrets"])) == ((75, "payload"), 1)


@pytest.mark.images
def test_cloud_init_status_shows_why_the_fetch_failed(new_machine, azure):
    machine = new_machine(azure.seal(SMALL, *GIVE_UP), azure)
    azure.configure(firewall=True)
    machine.boot()
    assert 'the firewall of vault "emulator"' in machine.run(
        "cloud-init status --long", check=False
    )
    assert last_report(machine) == ("failed", "pending", "firewall")
