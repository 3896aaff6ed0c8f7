"""A plan finds what is wrong before anything is destroyed, and changes no stub without need."""

import json
import subprocess

import pytest
from support.isolation import wait_for
from support.payloads import CANARY

LATE = 'resource "terraform_data" "late" { triggers_replace = %d }\n'
WITH_LATE = '"${file("payload.yaml")}  - echo ${terraform_data.late.id}\\n"'
STRANGER = "33333333-3333-3333-3333-333333333333"


def test_what_seal_refuses_is_refused_with_its_line_and_the_vm_stays(project):
    project.configure(shared="false")
    project.apply()
    vm, writes = project.vm(), project.writes()
    key = subprocess.check_output(["openssl", "genpkey", "-algorithm", "ed25519"], text=True)
    policy = 'provider "bootseal" { no_ca_keys = "enforce" }'
    project.configure(policy)
    for payload, said in [
        (f"#cloud-config\nruncmd:\n\t- {CANARY}\n", "payload: line 3: invalid YAML"),
        (f"runcmd: [{CANARY}]\n", "set `raw`"),
        (f"#!/bin/sh\necho '{key}' >/etc/kubernetes/pki/ca.key\n", "1 CA private key"),
        (
            "#cloud-config\nbootcmd: [kubeadm join --token abcdef.0123456789abcdef]\n",
            "set `allow_credentials_on_disk`",
        ),
    ]:
        project.write("payload.yaml", payload)
        assert said in project.run("apply", "-auto-approve", code=1)
    assert (project.vm(), project.writes()) == (vm, writes)
    project.run("destroy", "-auto-approve", "-refresh=false")
    assert project.azure.is_empty()


def test_each_bad_argument_is_named_and_not_quoted(project):
    for changes, said in [
        ({"payload": f'"#cloud-config\\n\\t{CANARY}"'}, "line 2"),
        ({"payload": None}, "give either it or payload_base64"),
        ({"payload": None, "payload_base64": '"#cloud-config"'}, "it is not base64"),
        ({"identities": "[]"}, "identities: a seal needs at least one"),
        ({"identities": '["nodes"]'}, "identities: an identity is a client ID"),
        ({"vault": '"https://elsewhere.example.com"'}, "will not send a token"),
        ({"label": '"a\\nb"'}, "a label must have"),
        ({"ttl": '"7"'}, "ttl: expected a time"),
        ({"node_proxy": f'"ftp://me:{CANARY}@proxy"'}, "node_proxy: a proxy is a URL"),
        ({"agent_url": '"https://example.com/agent"'}, "give both"),
    ]:
        good = dict(project.arguments)
        project.configure(**changes)
        assert said in project.run("plan", code=1)
        project.arguments = good
    assert project.azure.requests() == []


@pytest.mark.parametrize("shared", ["true", "false"])
def test_what_is_not_in_the_ticket_changes_no_stub(project, azure, shared):
    project.configure(shared=shared, node_deadline='"600500ms"')
    project.apply()
    stub, vm, payload = project.stub(), project.vm(), project.save(1)
    windows = payload.replace(b"\n", b"\r\n")
    for saved in [windows, windows.replace(b"\r", b"", 1), b"\xef\xbb\xbf" + payload]:
        project.write("payload.yaml", saved)
        project.run("plan", "-detailed-exitcode")

    label = "it's $(touch injected) Zürich"
    project.configure(
        vault=f'"https://EMULATOR.{azure.variables["BOOTSEAL_VAULT_SUFFIX"]}/"',
        identities=json.dumps([azure.variables["BOOTSEAL_IDENTITY"].upper()]),
        label=json.dumps(label, ensure_ascii=False),
        owner='"team"',
        ttl='"30d"',
        node_deadline='"10m"',
        triggers="{}",
    )
    project.apply()
    assert (project.stub(), project.vm(), project.fetched()) == (stub, vm, payload)
    (seal,) = project.listed("--owner=team")
    assert seal["label"] == label and seal["expires"] and project.listed() == []
    project.configure(ttl=None, owner='"others"')
    project.apply()
    assert project.listed("--owner=others")[0]["expires"] is None
    project.run("destroy", "-auto-approve")
    assert azure.is_empty()


def test_what_is_in_the_ticket_gives_a_new_stub_in_place_and_the_old_ones_work(project, azure):
    project.apply()
    stubs, payload = [project.stub()], project.fetched()
    own = azure.variables["BOOTSEAL_IDENTITY"]
    for name, value, said in [
        ("identities", json.dumps([own, STRANGER]), "`identities` has changed"),
        ("node_boot_deadline", '"5m"', "a `node_` argument has changed"),
        ("prefix", '"web-app-"', "`prefix` has changed"),
        ("prefix", '"web-"', "`prefix` has changed"),
        ("shared", "false", "`shared` has changed"),
    ]:
        project.configure(**{name: value})
        output = project.apply()
        assert said in output and "bootseal_seal.boot will be updated in-place" in output
        stubs.append(project.stub())
    assert len(set(stubs)) == 6 and all(project.fetched(stub) == payload for stub in stubs)
    assert project.state()["name"].startswith("web-") and len(project.state()["previous"]) == 5

    project.configure(revoke_previous="true")
    project.apply()
    assert (project.stub(), project.state()["previous"]) == (stubs[-1], [])
    assert list(azure.state()["secrets"]) == [project.state()["name"]]


def test_an_unknown_payload_leaves_a_shared_stub_known(project):
    project.configure(LATE % 1, payload=WITH_LATE)
    assert "unchecked" not in project.apply()
    stub, vm = project.stub(), project.vm()
    project.configure(LATE % 2)
    assert "vm must be replaced" not in project.apply()
    assert (project.stub(), project.vm()) == (stub, vm)
    assert project.state("terraform_data.late")["id"].encode() in project.fetched()


def test_an_unknown_payload_for_one_machine_is_warned_of(project):
    project.configure(LATE % 1, payload=WITH_LATE, shared="false")
    assert "The payload is unchecked" in project.run("plan")
    project.apply()
    project.configure(LATE % 2)
    said = project.run("plan")
    assert "The payload is unchecked" in said and "may get a used stub" in said


def test_raw_alone_changes_no_stub(project):
    project.configure(
        shared="false", payload=None, payload_base64='base64gzip(file("payload.yaml"))'
    )
    project.apply()
    stub = project.stub()
    project.configure(raw="true")
    project.apply()
    assert project.stub() == stub


def test_a_vault_an_identity_and_a_login_that_are_made_in_the_same_apply(project, azure):
    values = {"vault": "emulator", "identity": azure.variables["BOOTSEAL_IDENTITY"]}
    values["client"] = project.env.pop("ARM_CLIENT_ID")
    late = f'resource "terraform_data" "late" {{ input = {json.dumps(values)} }}\n'
    late += 'provider "bootseal" { client_id = terraform_data.late.output.client }'
    output = "terraform_data.late.output"
    project.configure(late, vault=f"{output}.vault", identities=f"[{output}.identity]")
    rights = ["get", "list", "set", "delete", "purge"]
    azure.set_principal("operator", rights=[])
    terraform = project.start("apply", "-auto-approve")
    wait_for("a refusal", lambda: azure.requests(status=403))
    azure.set_principal("operator", rights=rights)
    said, _ = terraform.communicate()
    assert terraform.returncode == 0, said
    assert project.fetched() == project.save(1)


def test_a_version_that_is_added_later_keeps_a_one_machine_stub_when_the_payload_changes(project):
    project.configure(shared="false")
    project.apply()
    stub = project.stub()
    project.configure(payload_version="1")
    project.apply()
    project.save(2)
    project.run("plan", "-detailed-exitcode")
    assert project.stub() == stub
