"""The deb and the rpm, and the ways into an image."""

import hashlib
import json
import os
import subprocess

from support import servers
from support.compare import canaries, describe
from support.emulator import REPOSITORY, TARGET
from support.payloads import KUBEADM, SMALL

DIST = TARGET / "dist"
(DEB,) = DIST.glob("*.deb")
(RPM,) = DIST.glob("*.rpm")
AGENT = (DIST / "bootseal-agent").read_bytes()
DIGEST = hashlib.sha256(AGENT).hexdigest()


def shell(script, folder="/"):
    return subprocess.check_output(
        ["bash", "-euo", "pipefail", "-c", script], cwd=folder, text=True
    )


def test_the_checksums_cover_everything():
    checked = shell("sha256sum --check SHA256SUMS", DIST)
    assert checked.count(": OK") == sum(path.is_file() for path in DIST.rglob("*")) - 1
    assert "man/bootseal-seal.1: OK" in checked and "completions/bootseal.bash: OK" in checked


def test_lintian_reports_no_error():
    subprocess.run(["lintian", "--allow-root", "--fail-on", "error", DEB], check=True)


def test_the_rpms_files_and_scripts_match_the_debs(tmp_path):
    shell(
        f"dpkg-deb --raw-extract {DEB} deb; mv deb/DEBIAN .; mkdir rpm; "
        f"rpm2cpio {RPM} | cpio -idD rpm",
        tmp_path,
    )
    listing = "find . -type f -printf '%m %P ' -exec sha256sum {} ';' | sort"
    assert "755 usr/bin/bootseal-agent " + DIGEST in shell(listing, tmp_path / "deb")
    assert shell(listing, tmp_path / "rpm") == shell(listing, tmp_path / "deb")
    for tag, script in [("POSTIN", "postinst"), ("PREUN", "prerm")]:
        assert (
            shell(f"rpm -qp --qf '%{{{tag}}}' {RPM}").strip()
            == (tmp_path / "DEBIAN" / script).read_text().strip()
        )
    assert shell(f"rpm -qpc {RPM}") == (tmp_path / "DEBIAN/conffiles").read_text()


def test_the_deb_installs_boots_and_goes_cleanly(new_machine, azure):
    machine = new_machine(azure.seal(KUBEADM), azure, agent=None)
    machine.write("/tmp/agent.deb", DEB.read_bytes())
    machine.offline("dpkg --install /tmp/agent.deb")
    machine.boot()
    assert (machine.cloud_init_status(), azure.is_empty(), canaries(machine)) == ("done", True, [])
    assert (
        machine.run("systemctl is-enabled bootseal-agent; systemctl is-active bootseal-agent")
        == "enabled\nactive\n"
    )

    machine.run("dpkg --purge bootseal-agent")
    assert machine.run("find /etc /usr -name '*bootseal*' -prune") == "/etc/bootseal\n"
    # The state stays, since cloud-init needs it on every boot. The settings are the test's own.
    assert set(machine.run("ls /etc/bootseal").split()) == {"state", "endpoint.toml", "test.toml"}
    machine.reboot()
    assert machine.cloud_init_status() == "done", "a retired machine does not need the agent"
    assert machine.read("/trace").count("bootcmd") == 2


def test_the_ansible_role_bakes_an_image(new_machine, azure, tmp_path):
    machine = new_machine("", azure, agent=None)
    machine.boot()
    variables = {
        "bootseal_agent_package": str(DEB),
        "bootseal_agent_settings": {"boot-deadline": "5m"},
    }
    (tmp_path / "play.yml").write_text(
        json.dumps(
            [{"hosts": "all", "become": True, "vars": variables, "roles": ["bootseal_agent"]}]
        )
    )
    play = [
        os.environ["BOOTSEAL_TEST_ANSIBLE"],
        "-i",
        f"127.0.0.1:{machine.fabric.ssh_port},",
        "-u",
        "debian",
        "--private-key",
        machine.key,
        "play.yml",
    ]
    settings = {
        "ANSIBLE_ROLES_PATH": str(REPOSITORY / "packaging/ansible/roles"),
        "ANSIBLE_SSH_ARGS": "-F none -o UserKnownHostsFile=/dev/null -o StrictHostKeyChecking=no",
        "HOME": str(tmp_path),
        "LC_ALL": "C.UTF-8",
        "PATH": os.environ["PATH"],
    }
    done = subprocess.run(
        play, cwd=tmp_path, env=settings, stdin=subprocess.DEVNULL, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert machine.read("/etc/bootseal/image.toml") == '"boot-deadline" = "5m"\n'

    machine.seed(azure.seal(SMALL), instance="i-2")
    machine.reboot()
    assert (machine.read("/trace").count("runcmd"), azure.is_empty()) == (1, True)


def stock_machine(new_machine, azure, server, payload, url, *options):
    """Has no agent, a stub that downloads one, and a way to the server."""
    stub = azure.seal(payload, "--agent-url", url, "--agent-sha256", DIGEST, *options)
    machine = new_machine(stub, azure, agent=None)
    machine.fabric.forward(server.server_port)
    return machine


def boot_to_the_end(machine, azure):
    """A downloaded agent works in the background, where `settle` sees no job to wait for."""
    machine.start()
    machine.wait_until("the deletion", azure.is_empty)
    machine.settle()


def test_a_stock_image_downloads_the_agent_through_the_proxy_and_ends_as_the_same_machine(
    new_machine, azure
):
    plain = new_machine(KUBEADM)
    plain.boot()
    first = describe(plain)
    plain.reboot()
    second = describe(plain)
    plain.cut_power()

    with servers.web(AGENT, failures=[503, "cut short"]) as proxy:
        url = "http://files.test/bootseal-agent?sig=a'b"
        stock = stock_machine(
            new_machine, azure, proxy, KUBEADM, url, "--node-proxy", proxy.guest_url
        )
        boot_to_the_end(stock, azure)
        assert (describe(stock), azure.is_empty(), canaries(stock)) == (first, True, [])
        stock.reboot()
        assert describe(stock) == second
        assert proxy.urls == [url.replace("'", "%27")] * 3


def test_a_downloaded_agent_heals_a_failed_boot_too(new_machine, azure):
    with servers.web(AGENT) as server:
        machine = stock_machine(
            new_machine, azure, server, SMALL, server.guest_url, "--node-boot-deadline=0s"
        )
        azure.configure(faults=[{"service": "vault", "times": 1, "action": "hang_up"}])
        boot_to_the_end(machine, azure)
    assert "bootstrap failed" in machine.console()
    assert (
        machine.cloud_init_status(),
        machine.read("/trace").count("runcmd"),
        azure.is_empty(),
    ) == ("done", 1, True)


def test_a_wrong_digest_is_a_loud_failure_and_nothing_runs(new_machine, azure):
    with servers.web(b"#!/bin/sh\ntouch /ran\n") as server:
        url = f"{server.guest_url}/agent?sig=signature"
        machine = stock_machine(new_machine, azure, server, SMALL, url)
        machine.boot()
    assert machine.cloud_init_status() == "error"
    assert (
        f"and the stub demands {DIGEST}" in machine.console()
        and "signature" not in machine.console()
    )
    assert machine.ssh("ls /ran /usr/local/bin").stdout == "/usr/local/bin:\n"
    assert len(azure.state()["secrets"]) == 1
