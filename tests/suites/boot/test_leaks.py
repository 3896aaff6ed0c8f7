"""No log quotes the payload, and a stub that every process can read is reported."""

import gzip
from dataclasses import replace

import pytest
from support.compare import canaries
from support.judge import assert_clean, beside_plain, doctor, last_report, reports
from support.payloads import CANARY, SMALL, beside

ANSIBLE = f"""\
{SMALL}
cloud_final_modules: [ansible, scripts-user]
ansible:
  install_method: distro
  package_name: ansible-core
  pull: {{url: "http://deploy:{CANARY}@127.0.0.1:9/site.git", playbook_name: site.yml}}
"""
SLOW = '#!/bin/sh\nsleep 0.1\n[ "$1" = --version ] && exec echo "ansible-pull [core 2.14.1]"\n'
OWN_LOG = r"""logcfg: "[loggers]\nkeys=root,c\n[handlers]\nkeys=f\n[formatters]\nkeys=\n
  [logger_c]\nqualname=cloudinit\nhandlers=\n
  [logger_root]\nlevel=DEBUG\nhandlers=f\n[handler_f]\nclass=FileHandler\nargs=('/var/log/own',)"
""".replace("\n  ", "")
APT = f"apt: {{preserve_sources_list: true, unused_by_apt: {CANARY}}}\n"

# The payload, and the programs that the image has for it.
TALKATIVE = {
    "a slow command": (ANSIBLE, {"ansible-pull": SLOW + "exit 0\n", "ansible": SLOW}),
    "a command that fails": (ANSIBLE, {"ansible-pull": SLOW + "exit 1\n", "ansible": SLOW}),
    "a module's settings": (SMALL + APT, {}),
    "a log of the payload's own": (SMALL + APT + OWN_LOG, {}),
    "a webhook": (
        f"{SMALL}reporting: {{r: {{type: webhook, endpoint: 'http://127.0.0.1:9/{CANARY}'}}}}\n",
        {},
    ),
    "a warning": (f"{SMALL}write_files: [{{path: /f, encoding: {CANARY}, content: x}}]\n", {}),
    "a file's name": (f"{SMALL}write_files: [{{path: /tmp/{CANARY}}}]\n", {}),
    "an exception": (f"{SMALL}write_files: [{{path: /f, owner: {CANARY}}}]\n", {}),
}


@pytest.mark.parametrize("what", TALKATIVE)
def test_what_a_plain_boot_logs_a_sealed_one_withholds(new_machine, azure, what):
    payload, programs = TALKATIVE[what]

    def logs_with_it(machine):
        for name, script in programs.items():
            machine.write(f"/usr/local/bin/{name}", script, 0o755)
        machine.boot()
        found = canaries(machine)
        machine.cut_power()
        return found

    assert any(path.startswith("/var/log/") for path in logs_with_it(new_machine(payload)))
    sealed = new_machine(azure.seal(payload), azure)
    assert logs_with_it(sealed) == []
    assert last_report(sealed)[0] in ("retired", "incomplete")


def test_a_second_first_stage_does_not_cache_the_payload(new_machine, azure):
    machine = new_machine(azure.seal(SMALL + "  - cloud-init init >/dev/null 2>&1\n"), azure)
    machine.boot()
    assert_clean(machine, azure)


@pytest.mark.images
def test_a_password_hash_is_in_the_shadow_file_alone(new_machine, azure):
    # As long as a real hash, of characters that one can have.
    secret = CANARY.replace("-", "").ljust(43, "a")
    users = [f"{{name: ops, passwd: '$5$salt${secret}', lock_passwd: false}}"]
    users += [f"{{name: typo, passwd: 'no/hash&{secret}'}}"]
    payload = f"{SMALL}users: [{', '.join(users)}]\n"
    machine = beside_plain(new_machine, azure, payload)
    assert secret in machine.read("/etc/shadow")
    assert secret not in machine.run("journalctl --all --output=export; cat /var/log/cloud-init*")


def test_the_log_still_shows_what_ran(new_machine, azure):
    machine = new_machine(azure.seal(SMALL), azure)
    machine.boot()
    assert "modules-final/config-scripts" in machine.run("cloud-init analyze blame")
    assert "Running command [withheld] with allowed" in machine.read("/var/log/cloud-init.log")


@pytest.mark.parametrize("form", ["as it is", "in gzip", "beside the same custom data"])
def test_a_stub_in_azures_user_data_is_applied_deleted_and_reported(new_machine, azure, form):
    stub = azure.seal(SMALL)
    machine = new_machine(stub, azure)
    if form == "beside the same custom data":
        public = gzip.compress(beside(stub.decode()).encode())
        machine.fabric.instance = replace(machine.fabric.instance, user_data=public)
    else:
        machine.seed(gzip.compress(stub) if form == "in gzip" else stub, as_user_data=True)
    machine.boot()
    assert (machine.read("/trace").count("runcmd"), azure.is_empty()) == (1, True)
    assert last_report(machine) == ("retired", "purged", "user-data")
    assert "use custom data" in reports(machine)[-1]["detail"]
    assert "use custom data" in machine.run("bootseal-agent status")
    assert doctor(machine)[:2] == (78, "custom-data")


def test_other_user_data_beside_the_stub_is_no_exposure(new_machine, azure):
    machine = new_machine(azure.seal(SMALL), azure)
    machine.fabric.instance = replace(machine.fabric.instance, user_data=b"\x1f\x8b an app's own")
    machine.boot()
    assert_clean(machine, azure)
