"""What later boots get of a payload: all that they need, and nothing else."""

import pytest
from support.compare import canaries
from support.judge import ALL_RIGHTS, GIVE_UP, assert_clean, beside_plain
from support.payloads import APPENDING, CANARY, PART_HANDLER, SMALL, beside, mime


def test_a_template_that_has_a_boothooks_name_does_not_stay(new_machine, azure):
    payload = mime(
        ("cloud-boothook", "#!/bin/sh\necho boothook >>/trace\n"),
        ("jinja2", f"## template: jinja\n{SMALL}"),
    ).replace("Mime-Version", 'Content-Disposition: attachment; filename="a.txt"\r\nMime-Version')
    machine = new_machine(azure.seal(payload), azure)
    machine.boot()
    assert_clean(machine, azure)
    assert "text/jinja2" not in machine.run("cat /etc/bootseal/state/*/residue")


@pytest.mark.images
def test_the_images_modules_of_every_boot_outlast_a_failed_one(new_machine, azure):
    azure.set_principal("node", rights=[])
    machine = new_machine(azure.seal("#!/bin/sh\necho script >>/trace\n", *GIVE_UP), azure)
    always = "cloud_final_modules: [[scripts-user, always], final-message]\n"
    machine.write("/etc/cloud/cloud.cfg.d/99-always.cfg", always)
    machine.boot()
    azure.set_principal("node", rights=ALL_RIGHTS)
    machine.reboot()
    assert_clean(machine, azure)
    machine.reboot()
    assert machine.read("/trace").count("script\n") == 2


def test_a_config_after_the_stub_appends_once_on_every_boot(new_machine, azure):
    stub = azure.seal("#cloud-config\nbootcmd: ['echo A >>/trace']\n").decode()
    after = mime(("cloud-config", APPENDING + "bootcmd: ['echo B >>/trace']\n"))
    machine = new_machine(beside(stub, after.replace("MIMEBOUNDARY", "INNER")), azure)
    machine.boot()
    machine.reboot()
    assert [line for line in machine.read("/trace").split() if len(line) == 1] == list("ABAB")


def test_the_images_own_part_handler_gets_its_parts_on_every_boot(new_machine, azure):
    def fit(machine):
        machine.write("/var/lib/cloud/handlers/own.py", PART_HANDLER % ("always", "own"))
        return machine

    payload = mime(("x-own", "every boot"), ("cloud-config", SMALL))
    sealed = beside_plain(new_machine, azure, payload, 2, fit)
    assert sealed.read("/trace").count("text/x-own") == 2 and canaries(sealed) == []


def test_deferred_files_that_are_written_on_every_boot_are(new_machine, azure):
    payload = (
        "#cloud-config\ncloud_final_modules: [[write-files-deferred, always], final-message]\n"
        'write_files:\n- {path: /trace, append: true, defer: true, content: "deferred\\n"}\n'
        f"- {{path: /root/joined, content: {CANARY}}}\n"
    )
    sealed = beside_plain(new_machine, azure, payload, 2)
    assert sealed.read("/trace").count("deferred") == 2 and canaries(sealed) == []
