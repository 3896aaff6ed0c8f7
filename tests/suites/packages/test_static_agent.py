"""The static agent: small, the same each time, and at home anywhere."""

import os
import random
import shutil
import subprocess
from pathlib import Path

import pytest
from support import servers
from support.emulator import TARGET, Emulator
from support.isolation import wait_for
from support.machine import Machine

AGENT = TARGET / "dist/bootseal-agent"
ARM_AGENT = TARGET / "aarch64-unknown-linux-gnu/static/bootseal-agent"
OUTSIDE = Path(os.environ["BOOTSEAL_TEST_OUTSIDE"])
BUDGET = 5_000_000
PAYLOAD = random.Random(1).randbytes(140_000)


@pytest.fixture
def named():
    """An emulator whose vault has a name that, in another root, only DNS knows."""
    with Emulator.for_machines() as azure, servers.dns() as dns:
        yield azure, dns, azure.seal(PAYLOAD, "--raw")


@pytest.mark.parametrize("agent", [AGENT, ARM_AGENT])
def test_it_is_static_within_its_budget_and_has_no_other_half_in_it(agent):
    assert "NEEDED" not in subprocess.check_output(["readelf", "--dynamic", agent], text=True)
    assert agent.stat().st_size <= BUDGET
    content, command_line = agent.read_bytes(), (TARGET / "dist/bootseal").read_bytes()
    for foreign in [b"bootseal emulator CA", b"Microsoft.Authorization", b"AZURE_CLIENT_SECRET"]:
        assert foreign in command_line and foreign not in content
    assert b"cluster.x-k8s.io" not in content


def test_two_builds_give_the_same_bytes():
    assert (OUTSIDE / "second-agent").read_bytes() == AGENT.read_bytes()


def test_it_never_loads_an_nss_module_on_debian_13(named):
    azure, dns, stub = named
    with Machine("trixie", azure, agent=AGENT) as machine:
        machine.write("/stub", stub)
        # A machine that is not booted has the test's own network.
        machine.write("/etc/bootseal/endpoint.toml", f'imds-endpoint = "{azure.imds}"\n')
        machine.write("/etc/resolv.conf", "nameserver 127.0.0.1\n")
        machine.write(
            "/etc/nsswitch.conf", "hosts: myhostname resolve [!UNAVAIL=return] files dns\n"
        )
        machine.offline("for package in /srv/*.deb; do dpkg-deb --extract $package /; done")
        trace = "strace -f -e trace=%file -o"
        machine.offline(f"{trace} /others getent hosts a.vault.test")
        assert "libnss_resolve.so.2" in machine.read("/others")
        dns.questions.clear()

        machine.offline(f"{trace} /ours bootseal-agent fetch --ticket /stub --output /fetched")
        assert machine.path("/fetched").read_bytes() == PAYLOAD
        assert ".so" not in machine.read("/ours").replace("socket", "")
        assert 1 <= len(dns.questions) <= 2, "one look-up serves all eight chunks"


def in_an_empty_root(azure, root, stub):
    shutil.copy(AGENT, root)
    shutil.copy(azure.ca_file, root)
    variables = {**azure.env, "BOOTSEAL_CA_FILE": "/ca.pem"}
    fetch = ["chroot", root, "/bootseal-agent", "fetch", "--ticket=-", "--output=/fetched"]
    agent = subprocess.Popen(fetch, env=variables, stdin=subprocess.PIPE, stderr=subprocess.PIPE)
    agent.stdin.write(stub)
    agent.stdin.close()
    return agent


def test_it_fetches_in_an_empty_root_and_waits_for_late_dns(named, tmp_path):
    azure, dns, stub = named
    dns.late = True
    with in_an_empty_root(azure, tmp_path, stub) as agent:
        assert agent.stderr.readline().startswith(b"waiting: cannot resolve emulator.vault.test")
        dns.late = False
        wait_for("the agent", lambda: agent.poll() is not None)
    assert (agent.returncode, (tmp_path / "fetched").read_bytes()) == (0, PAYLOAD)


def test_a_typo_in_the_vault_is_named_to_an_operator(named):
    azure, dns, _ = named
    dns.late = True
    with Machine("bookworm") as machine:
        machine.write("/etc/resolv.conf", "nameserver 127.0.0.1\n")
        machine.write("/bootseal", (TARGET / "dist/bootseal").read_bytes(), 0o755)
        machine.write("/ca.pem", azure.ca_file.read_text())
        variables = " ".join(f"{name}={value}" for name, value in azure.variables.items())
        said = machine.offline(
            f"{variables} /bootseal list --ca-file /ca.pem --vault typo 2>&1 || echo $?"
        )
    assert (
        said.endswith("78\n")
        and "error: cannot resolve typo.vault.test" in said
        and "typo;" in said
    )


def test_the_arm_build_fetches_and_deletes_under_qemu(azure):
    fetch = ["qemu-aarch64", ARM_AGENT, "fetch", "--ticket=-", "--output=-", "--delete"]
    assert (
        subprocess.check_output(fetch, input=azure.seal(PAYLOAD, "--raw"), env=azure.env) == PAYLOAD
    )
    assert azure.is_empty()


def test_cargo_install_gives_a_demo_that_works_without_root(tmp_path):
    demo = [
        "setpriv",
        "--reuid=65534",
        "--regid=65534",
        "--clear-groups",
        OUTSIDE / "installed/bin/bootseal",
        "demo",
    ]
    screen = subprocess.check_output(demo, env={"PATH": os.environ["PATH"]}, cwd="/", text=True)
    assert "identical to the payload" in screen and "0 secrets, live or recoverable" in screen


def test_another_crate_seals_with_the_publishing_feature_alone(azure, tmp_path):
    (tmp_path / "payload").write_text("#!/bin/sh\n")
    arguments = ["emulator", azure.variables["BOOTSEAL_IDENTITY"], tmp_path / "payload", "machine"]
    assert b"bootseal-ticket:" in subprocess.check_output(
        [OUTSIDE / "target/debug/user", *arguments], env=azure.env
    )
    assert len(azure.state()["secrets"]) == 1
    assert 'name = "clap"' not in (OUTSIDE / "user/Cargo.lock").read_text()
