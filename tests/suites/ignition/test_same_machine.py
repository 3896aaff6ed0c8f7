"""The plain config is the oracle."""

import json

import pytest
from support import configs, servers
from support.guest import AGENT
from support.ignition import describe, download_from, peer, readable
from support.judge import last_report, reports
from support.payloads import CANARY

PURGED = ("retired", "purged", "-")


def two_boots(machine):
    machine.boot()
    first = describe(machine)
    machine.reboot()
    return [first, describe(machine)]


@pytest.mark.parametrize("spec", ["3.3", "2.3"])
def test_a_stock_image_ends_as_the_same_machine_on_two_boots(new_machine, azure, spec):
    config = configs.rich() if spec == "3.3" else peer("kubeadm", CANARY)
    assert json.loads(config)["ignition"]["version"].startswith(spec)
    expected = two_boots(new_machine(config))
    wanted = {"app", "wanted", "many-a", "drop-in", "once", "timed", "from-file", "early"}
    wanted.add("generated")
    wanted = wanted if spec == "3.3" else {"kubeadm init", "after-kubeadm"}
    assert set(expected[0]["ran"]) == wanted | {"containerd"}

    agent = AGENT.read_bytes()
    with servers.web(agent, [503]) as server:
        url = f"{server.guest_url}/agent?sig=a[1]"
        stub = azure.seal(config, *download_from(url))
        assert stub.isascii() and CANARY not in readable(stub) and "PRIVATE" not in readable(stub)
        machine = new_machine(stub, azure, agent=None)
        machine.fabric.forward(server.server_port)
        assert two_boots(machine) == expected
        assert server.urls == ["/agent?sig=a[1]"] * 2
    assert machine.run("findmnt -no OPTIONS /usr").startswith("ro")
    assert (last_report(machine), azure.is_empty(), machine.leaks()) == (PURGED, True, [])
    assert json.loads(machine.agent("doctor --json"))["exit"] == 0


def test_fedora_coreos_fills_late_and_reboots_once(new_machine, azure):
    plain = new_machine(configs.small(), coreos=True)
    plain.boot()
    agent = AGENT.read_bytes()
    with servers.web(agent) as server:
        download = download_from(server.guest_url)
        machine = new_machine(
            azure.seal(configs.small(), *download), azure, coreos=True, agent=None
        )
        machine.fabric.forward(server.server_port)
        machine.start()
        machine.wait_until("the deletion", azure.is_empty)
    machine.settle()
    assert machine.path("/usr/local/bin/bootseal-agent").exists()
    assert describe(machine) == describe(plain)
    assert machine.run("journalctl --list-boots --quiet").count("\n") == 2
    assert (last_report(machine), machine.leaks()) == (PURGED, [])


def test_what_ignition_downloads_comes_before_a_sealed_append(new_machine, azure):
    with servers.web(b"downloaded\n") as server:
        pieces = [{"source": f"{server.url}/part"}, configs.inline(CANARY)]
        config = configs.small(configs.file("/etc/app/mixed", "first\n", append=pieces))
        machine = new_machine(azure.seal(config), azure)
        machine.boot()
    assert machine.read("/etc/app/mixed") == f"first\ndownloaded\n{CANARY}"


def test_a_pool_keeps_its_stub_and_its_secrets_as_its_token_rotates(new_machine, azure, tmp_path):
    stub = tmp_path / "stub"
    stub.write_bytes(azure.seal(configs.small(configs.file("/etc/token", "old")), "--shared"))
    azure.bootseal("update", stub, "-", stdin=configs.small(configs.file("/etc/token", "newer")))
    machine = new_machine(stub.read_bytes(), azure)
    machine.boot()
    assert (machine.read("/etc/token"), last_report(machine)) == ("newer", ("retired", "kept", "-"))


def test_a_captured_image_starts_clean_with_another_stub(new_machine, azure):
    machine = new_machine(azure.seal(configs.small()), azure)
    machine.boot()
    machine.shut_down()
    machine.config = azure.seal(configs.small(configs.file("/etc/second", CANARY)))
    machine.ignite()
    earlier = len(reports(machine))
    machine.boot()
    assert (reports(machine)[earlier]["state"], reports(machine)[earlier]["secrets"]) == (
        "pending",
    ) * 2
    assert (machine.read("/etc/second"), machine.ran().count("kubeadm")) == (CANARY, 2)
    assert (last_report(machine), azure.is_empty()) == (PURGED, True)


def test_an_early_service_of_the_image_that_the_config_enables_still_runs(new_machine, azure):
    machine = new_machine(azure.seal(configs.small(units=[configs.unit("wall.service")])), azure)
    early = configs.service("echo wall >>/var/ran", unit="DefaultDependencies=no")
    machine.write("/usr/lib/systemd/system/wall.service", early)
    machine.boot()
    assert machine.ran() == ["containerd", "kubeadm", "wall"]
