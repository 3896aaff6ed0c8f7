"""What runs without the payload, what stays of it, and what is noted."""

import base64
import gzip
from pathlib import Path
from types import SimpleNamespace

import pytest
from handoff import checks, evidence, files, hold, modules, residue, stages

LISTS = {
    "cloud_init_modules": [
        "bootcmd",
        "write-files",
        "users-groups",
        ["cc_ssh", "always"],
        "mounts",
    ],
    "cloud_config_modules": [{"name": "set_passwords"}, {"name": "runcmd", "frequency": "always"}],
    "cloud_final_modules": ["scripts-user", "power-state-change"],
}


def test_a_module_has_one_name_however_it_is_listed():
    assert modules.always(LISTS) == {"ssh", "runcmd"}


def test_a_boot_without_the_payload_runs_what_a_login_still_needs(instance):
    Path(instance, "sem/config_users_groups").touch()
    assert hold.module_lists(LISTS, hold.stand_ins(instance, has_residue=False)) == {
        "cloud_init_modules": [["cc_ssh", "always"]],
        "cloud_config_modules": [{"name": "set_passwords"}],
        "cloud_final_modules": [],
    }


def part(kind, name, body):
    return residue.new_part("text/" + kind, name, body)


def test_only_parts_that_run_on_every_boot_last(instance):
    kinds = ["cloud-boothook", "x-shellscript", "cloud-config", "part-handler", "x-own"]
    parts = [part(kind, kind, b"x") for kind in kinds]
    for always, lasting in [(set(), [0, 3]), ({"scripts_user"}, [0, 1, 3])]:
        assert residue.lasting_parts(instance, parts, always, set()) == [parts[n] for n in lasting]


STUB = b"#cloud-boothook\r\nbootseal-ticket:abc\r\n"


@pytest.mark.parametrize(
    ("user_data", "is_exposed"),
    [
        (b"", False),
        (b"an application's own", False),
        (b"\x1f\x8b not gzip", False),
        (STUB.replace(b"abc", b"xyz"), False),
        (b"the custom data", True),
        (STUB, True),
        (gzip.compress(part("plain", "wrapped", STUB).as_bytes()), True),
    ],
)
def test_a_stub_is_found_in_azures_user_data(user_data, is_exposed):
    metadata = {"imds": {"compute": {"userData": base64.b64encode(user_data).decode()}}}
    source = SimpleNamespace(metadata=metadata, get_userdata_raw=lambda: b"the custom data")
    parts = [part("cloud-boothook", "bootseal-boothook", STUB)]
    assert checks.is_exposed(source, parts) == is_exposed


def test_a_part_that_no_handler_got_is_a_doubt_and_an_empty_one_is_not():
    parts = [part("x-own", "a", b"x"), part("x-own", "b", b"x"), part("x-own", "c", b"\n")]
    checks.check_handled(parts, {"a"})
    assert [doubt["message"] for doubt in evidence.noted("doubt")] == [
        "cloud-init did not handle part 2 of the payload"
    ]


def test_a_line_that_is_still_being_written_is_not_read():
    evidence.note("pass", given="payload")
    files.write(files.RUN + "evidence", '{"event": "pass", "giv', "a")
    assert [line["given"] for line in evidence.noted("pass")] == ["payload"]


def test_a_failed_modules_error_is_noted_and_stored_without_its_text(monkeypatch):
    def module():
        raise ValueError("hunter2")

    monkeypatch.setattr(stages, "latest", {"given": "payload"})
    run = stages.noting_modules(lambda _cloud, _name, functor: functor())
    with pytest.raises(ValueError) as raised:
        run(None, "config-apt-configure", module)
    assert "hunter2" not in repr(raised.value)
    (failed,) = evidence.noted("failed")
    assert (failed["module"], failed["why"]) == ("apt_configure", "ValueError")
    assert evidence.noted("ended") == []


@pytest.mark.parametrize(
    ("text", "modules"),
    [
        (b"runcmd: [systemctl reboot]", ["*"]),
        (b"/sbin/shutdown -r now", ["*"]),
        (b"runcmd:\n  - reboot", ["*"]),
        (b"runcmd: [[systemctl, --no-block, reboot]]", ["*"]),
        (b"- cloud-init-per once again reboot", ["*"]),
        (b"if test -e /a; then sudo poweroff; fi", ["*"]),
        (b"sh -c 'init 6'", ["*"]),
        (b"trap 'shutdown -h now' EXIT", ["*"]),
        (b"yes) $SUDO reboot ;;", ["*"]),
        (b"  - - reboot", ["*"]),
        (b"timeout 60 /sbin/reboot", ["*"]),
        (b"systemctl --no-block start reboot.target", ["*"]),
        (b"Conflicts=halt.target reboot.target", []),
        (b"Before=shutdown.target", []),
        (b"  # done; reboot later", []),
        (b"echo no reboot needed", []),
        (b"  shutdown-delay-duration: 5s", []),
        (b"test -e /var/run/reboot-required", []),
        (b'{"reboot": false}', []),
        (b'power_state: {mode: "reboot"}', []),
        (b"echo '@reboot root true' >/etc/cron.d/a", []),
        (b"power_state: {mode: poweroff}", []),
        (b"package_reboot_if_required: false", []),
    ],
)
def test_a_payload_may_end_the_boot_only_if_it_has_a_command_for_that(text, modules):
    assert checks.may_shut_down([part("cloud-config", "a", text)], {}) == modules
