"""A sealed boot against the same payload as plain user data, on the first boot and the second."""

import pytest
from support.compare import but_for_account_order, canaries, describe, modules_run
from support.payloads import CANARY, KUBEADM, PAYLOADS, SCRIPT, SMALL, mime

SHORT_DEADLINE = "--node-boot-deadline=0s"


def two_boots(machine, between=lambda machine: None):
    machine.boot()
    first = describe(machine)
    between(machine)
    machine.reboot()
    second = describe(machine)
    machine.cut_power()
    return first, second


def assert_nothing_left(machine, azure):
    assert canaries(machine) == []
    assert azure.is_empty()


def late(machine, azure):
    """Refuses the first boot, and grants the role once the unit is waiting for it."""
    azure.set_principal("node", rights=[])
    machine.start()
    machine.wait_until("the unit", lambda: "waiting: " in machine.console())
    azure.set_principal("node", rights=["get", "delete", "purge"])
    machine.settle()


@pytest.mark.images
def test_kubeadm(new_machine, azure):
    plain = new_machine(KUBEADM)
    first, second = two_boots(plain)
    assert (
        first["/trace"][-1] == "bootcmd\nwrite_files\nimage-per-boot\nimage-per-instance\nruncmd\n"
    )
    assert "node-1" in first["/etc/kubernetes/kubeadm.yaml"][-1]
    assert (first["cloud-init status"], first["mounts"]) == (["done", "0"], "/var/lib/etcddisk\n")
    assert len(canaries(plain)) > 3, "the search must find what plain user data leaves"

    sealed = new_machine(azure.seal(KUBEADM), azure)
    sealed.boot()
    assert describe(sealed) == first
    assert_nothing_left(sealed, azure)
    assert [r["method"] for r in azure.requests(service="vault")] == [
        "PUT",
        "GET",
        "DELETE",
        "DELETE",
    ]
    assert sealed.agent_status()["secrets"] == {"state": "deleted", "not_purged": None}
    assert "BOOTSEAL_VAULT=https://" in sealed.run("journalctl -t bootseal-agent --output=export")

    requests = azure.requests()
    sealed.reboot()
    assert describe(sealed) == second
    assert azure.requests() == requests
    assert canaries(sealed) == []
    assert modules_run(sealed) == modules_run(plain)
    assert modules_run(sealed)["runcmd"] == 1


@pytest.mark.parametrize("name", ["kubeadm", *PAYLOADS])
def test_every_kind_of_payload_on_the_normal_path_and_the_late_one(new_machine, azure, name):
    payload = PAYLOADS.get(name, KUBEADM)
    first, second = two_boots(new_machine(payload))
    assert first["/trace"][-1].count("\n") >= 1

    if name != "kubeadm":
        on_time = new_machine(azure.seal(payload), azure)
        assert two_boots(on_time, lambda machine: assert_nothing_left(machine, azure)) == (
            first,
            second,
        )

    delayed = new_machine(azure.seal(payload, SHORT_DEADLINE), azure)
    late(delayed, azure)
    assert but_for_account_order(describe(delayed)) == but_for_account_order(first)
    assert_nothing_left(delayed, azure)
    delayed.reboot()
    assert but_for_account_order(describe(delayed)) == but_for_account_order(second)


def test_a_file_saved_on_windows_gives_the_machine_of_a_clean_one(new_machine, azure):
    clean = SMALL + "  - echo Zürich >>/trace\n"
    plain = new_machine(clean)
    plain.boot()
    expected = describe(plain)
    plain.cut_power()

    stub = azure.seal(clean.replace("\n", "\r\n").encode("utf-16"))
    sealed = new_machine(stub.replace(b"\n", b"\r\n"), azure)
    sealed.boot()
    assert describe(sealed) == expected


def test_a_stub_beside_other_parts_works_and_a_second_copy_does_not_run_twice(new_machine, azure):
    other = ("x-shellscript", "#!/bin/sh\necho other >>/trace\n")
    stub = azure.seal(SCRIPT).decode()
    wrapped = mime(other).replace(
        "--MIMEBOUNDARY--", f"--MIMEBOUNDARY\r\n{stub}\r\n" * 2 + "--MIMEBOUNDARY--"
    )
    machine = new_machine(wrapped, azure)
    machine.boot()
    assert machine.read("/trace") == "image-per-boot\nimage-per-instance\nother\nscript\n"
    assert machine.cloud_init_status() == "done"
    assert_nothing_left(machine, azure)


def test_the_etcd_mount_survives_a_fresh_resource_disk(new_machine, azure):
    def fresh_resource_disk(machine):
        # This is what Azure's datasource does when it finds one.
        machine.run("cd /var/lib/cloud/instance/sem && rm config_mounts && rm -f config_disk_setup")

    expected = two_boots(new_machine(KUBEADM), fresh_resource_disk)
    assert "/var/lib/etcddisk" in expected[1]["/etc/fstab"][-1]
    assert two_boots(new_machine(azure.seal(KUBEADM), azure), fresh_resource_disk) == expected

    delayed = new_machine(azure.seal(KUBEADM, SHORT_DEADLINE), azure)
    late(delayed, azure)
    fresh_resource_disk(delayed)
    delayed.reboot()
    assert but_for_account_order(describe(delayed)) == but_for_account_order(expected[1])


def test_an_image_captured_from_a_retired_machine_boots_from_its_own_stub(new_machine, azure):
    second_payload = "#cloud-config\nbootcmd: ['echo second-bootcmd >>/trace']\n"

    def capture(user_data):
        return lambda machine: machine.seed(user_data, instance="i-2")

    expected = two_boots(new_machine(KUBEADM), capture(second_payload))
    sealed = new_machine(azure.seal(KUBEADM), azure)
    assert two_boots(sealed, capture(azure.seal(second_payload))) == expected

    delayed = new_machine(azure.seal(KUBEADM), azure)
    delayed.boot()
    delayed.shut_down()
    capture(azure.seal(second_payload, SHORT_DEADLINE))(delayed)
    late(delayed, azure)
    assert but_for_account_order(describe(delayed)) == but_for_account_order(expected[1])
    assert azure.is_empty()


def test_a_templated_boothook_runs_on_every_boot_where_cloud_init_has_them(new_machine, azure):
    payload = "## template: jinja\n#cloud-boothook\n#!/bin/sh\necho {{ v1.instance_id }} >>/trace\n"
    assert two_boots(new_machine(azure.seal(payload), azure)) == two_boots(new_machine(payload))


def test_a_schema_error_is_not_quoted_in_any_log(new_machine, azure):
    wrong = f"unknown_key: {CANARY}\nca_certs: {{remove_defaults: [], x: {CANARY}}}\n"
    machine = new_machine(azure.seal(SMALL + wrong), azure)
    machine.boot()
    assert "schema" in machine.read("/var/log/cloud-init.log")
    assert canaries(machine) == []


def test_an_empty_part_is_no_reason_to_keep_the_secrets(new_machine, azure):
    payload = mime(("cloud-config", "#cloud-config\n# nothing yet\n"), ("cloud-config", SMALL))
    machine = new_machine(azure.seal(payload), azure)
    machine.boot()
    assert_nothing_left(machine, azure)
