"""Any payload that Terraform can make is sealed, and is found nowhere else."""

import base64
import gzip
import json
import random
import re
import shutil
from pathlib import Path

from support.emulator import NO_ROLE
from support.isolation import wait_for
from support.payloads import CANARY
from support.terraform import PROVIDER, Project

GENERATED = """
ephemeral "random_password" "it" {
  length  = 32
  special = false
}
resource "terraform_data" "database" {}
"""
TEMPLATE = f"#cloud-config\nruncmd:\n  - echo {CANARY} ${{password}} ${{address}}\n"
RENDERED = """templatefile("payload.yaml", {
  password = ephemeral.random_password.it.result, address = terraform_data.database.id })"""


def with_a_password(project, **arguments):
    project.write("payload.yaml", TEMPLATE)
    project.configure(GENERATED, ["random"], payload=RENDERED, **arguments)
    project.run("init")


def key_of(stub):
    line = re.search(rb"bootseal-ticket:(\S+)", stub)[1]
    return line, json.loads(base64.urlsafe_b64decode(line + b"=="))["key"].encode()


def encodings(secret):
    """As it is, and in base64 at each of the three offsets."""
    return [secret] + [base64.b64encode(b"." * pad + secret)[4:-4] for pad in range(3)]


def test_an_ephemeral_password_and_a_late_value_reach_only_the_machine(project):
    with_a_password(project, payload_version="1")
    project.env |= {"TF_LOG": "trace", "TF_LOG_PATH": str(project.folder / "trace.log")}
    project.run("plan", "-out=first.plan")
    assert project.azure.requests() == []
    project.run("apply", "first.plan")
    project.run("plan", "-detailed-exitcode", "-out=second.plan")
    first, address = project.fetched(), project.state("terraform_data.database")["id"]
    password = first.split()[-2]
    expected = TEMPLATE.replace("${password}", password.decode()).replace("${address}", address)
    assert (first, len(password)) == (expected.encode(), 32)

    stub, vm = project.stub(), project.vm()
    project.configure(GENERATED, ["random"], payload_version="2")
    project.run("plan", "-out=third.plan")
    project.apply()
    second = project.fetched()
    assert second != first and (project.stub(), project.vm()) == (stub, vm)
    assert project.state()["payload_digest"] is None

    stored, log = project.stored(), (project.folder / "trace.log").read_bytes()
    assert b"logged in with client-secret" in log, "the search must cover the provider's own log"
    assert address.encode() in stored, "the search must be able to find something"
    for secret in [CANARY.encode(), password, second.split()[-2]]:
        assert not any(form in stored + project.said.encode() for form in encodings(secret))
    for secret in [*key_of(stub), project.env["ARM_CLIENT_SECRET"].encode()]:
        assert not any(form in log + project.said.encode() for form in encodings(secret))


def test_under_one_version_neither_a_label_nor_a_new_stub_changes_the_password(project):
    with_a_password(project, payload_version="1")
    project.apply()
    stub, payload = project.stub(), project.fetched()
    project.configure(GENERATED, ["random"], label='"web"', ttl='"30d"')
    project.apply()
    assert (project.stub(), project.fetched()) == (stub, payload)
    project.configure(GENERATED, ["random"], triggers="{ rotation = 2 }")
    project.apply()
    assert project.stub() != stub and project.fetched() == payload


def test_a_payload_that_cannot_be_carried_over_stops_the_apply_and_names_the_way_on(project):
    with_a_password(project, payload_version="1")
    project.apply()
    stub, payload = project.stub(), project.fetched()
    project.env["BOOTSEAL_DEADLINE"] = "0s"
    project.configure(GENERATED, ["random"], triggers="{ rotation = 2 }")
    project.run("plan", "-out=it.plan")
    project.azure.configure(faults=[{"service": "vault", "method": "GET", "action": NO_ROLE}])
    assert "raise payload_version" in project.run("apply", "it.plan", code=1)
    project.azure.configure(faults=[])
    assert (project.stub(), project.fetched()) == (stub, payload)


def test_without_a_version_a_password_that_differs_between_plan_and_apply_works(project):
    with_a_password(project)
    for _ in range(2):
        project.run("plan", "-out=it.plan", "-detailed-exitcode", code=2)
        project.run("apply", "it.plan")
    assert CANARY.encode() in project.fetched() and len(project.listed()) == 1


def test_no_process_has_the_payload_or_the_key_in_its_arguments_or_environment(project):
    project.apply()
    secrets = [CANARY.encode(), *key_of(project.stub())]
    project.save(2)
    project.azure.configure(faults=[{"method": "PUT", "action": {"delay_ms": 1500}, "times": 1}])
    before, terraform = len(project.writes()), project.start("apply", "-auto-approve")
    wait_for("the upload", lambda: len(project.writes()) > before)
    tasks = Path(f"/proc/{terraform.pid}/task").glob("*/children")
    children = [child for task in tasks for child in task.read_text().split()]
    shown = b"".join(
        Path(f"/proc/{pid}/{name}").read_bytes()
        for pid in children
        for name in ["cmdline", "environ"]
    )
    terraform.communicate()
    assert terraform.returncode == 0 and PROVIDER.encode() in shown
    assert not any(form in shown for secret in secrets for form in encodings(secret))


def test_a_plan_from_one_machine_is_applied_on_another(project, tool, tmp_path, mirror):
    for version in (1, 2):
        payload = project.save(version)
        project.run("plan", "-out=it.plan")
        other = Project(tool, project.azure, tmp_path / f"other-{version}", mirror)
        ignored = shutil.ignore_patterns(".terraform")
        shutil.copytree(project.folder, other.folder, ignore=ignored, dirs_exist_ok=True)
        other.run("init")
        other.run("apply", "it.plan")
        shutil.copy(other.folder / "terraform.tfstate", project.folder)
        project.run("plan", "-detailed-exitcode")
        assert project.fetched() == payload and CANARY.encode() not in other.stored()


def test_cloudinit_config_is_sealed_as_it_is_and_a_crlf_checkout_changes_nothing(project):
    parts = """
    data "cloudinit_config" "it" {
      part {
        content_type = "text/cloud-config"
        content      = templatefile("payload.yaml", { key = "line 1\\n    line 2" })
      }
      part {
        content_type = "text/x-shellscript"
        content      = file("script")
      }
    }"""
    files = {
        "payload.yaml": "#cloud-config\nruncmd:\n  - |\n    ${key}\n",
        "script": "#!/bin/sh\ntrue\n",
    }
    for name, text in files.items():
        project.write(name, text)
    rendered = "data.cloudinit_config.it.rendered"
    project.configure(parts, ["cloudinit"], payload=None, payload_base64=rendered, shared="false")
    project.run("init")
    project.apply()
    given = base64.b64decode(project.state("cloudinit_config.it")["rendered"])
    assert project.fetched() == given and b"line 2" in gzip.decompress(given)
    for name, text in files.items():
        project.write(name, text.replace("\n", "\r\n"))
    project.run("plan", "-detailed-exitcode")


def test_raw_bytes_of_megabytes_arrive_exactly(project):
    noise = random.Random(1).randbytes(3_000_000)
    project.write("blob", noise)
    project.configure(payload=None, payload_base64='filebase64("blob")', raw="true")
    project.apply()
    assert project.fetched() == noise
    project.write("blob", noise + random.Random(2).randbytes(3_000_000))
    assert "over the limit of 256 chunks" in project.run("plan", code=1)
