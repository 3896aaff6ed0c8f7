"""A control plane's two envelopes, from its payload to the machine."""

import json
import subprocess
import time

import pytest
from ca.company import certificates, private_keys, public_key, shown, verify
from ca.signing import ENDPOINT, audit_lines
from ca.tenant import JOIN, RAN, second_ticket
from rig.providers import CONTROL_PLANE, HELD
from support.addresses import GUEST
from support.emulator import NO_ROLE, PROGRAMS, RELEASED_AGENT
from support.isolation import wait_for
from support.judge import doctor, last_report
from support.machine import Machine


@pytest.fixture
def tenant(tenant):
    tenant.switch_on()
    return tenant


def test_neither_envelope_has_a_ca_key_and_both_are_deleted(tenant, azure, plane, tmp_path):
    tenant.control_plane(
        "node-1", {"clusterConfiguration": {"apiServer": {"certSANs": ["10.0.0.9"]}}}
    )
    tenant.control_plane("node-2", JOIN)
    stripped = tenant.fetch(tenant.stub("node-1"))
    assert not tenant.is_certified("node-1")
    tenant.give_address("node-1")
    tenant.give_address("node-2", "10.0.0.5")
    first, later = (tenant.leaves(name)["pairs"] for name in ["node-1", "node-2"])
    assert first.keys() - later.keys() == {"super-admin", "kubelet"}

    gate, etcd = certificates(tenant.text("etcd"))
    assert private_keys(tenant.value("node-1", HELD)) == {public_key(gate)}
    assert private_keys(stripped) == set() and b".key" not in stripped
    own = {public_key(pair["certificate"]) for pair in first.values()}
    assert len(own) == 12 and private_keys(json.dumps(first).encode()) == own
    cas = {"etcd": etcd, "front-proxy": tenant.text("proxy"), "": tenant.text("ca")}
    assert not own & set(map(public_key, cas.values()))
    audited = {line["serial"] for line in audit_lines(plane)}
    for name, pair in first.items():
        verify(tmp_path, pair["certificate"], next(ca for word, ca in cas.items() if word in name))
        assert shown(pair["certificate"], "-serial")[7:].strip().lower().lstrip("0") in audited
    names = shown(first["apiserver"]["certificate"], "-ext", "subjectAltName")
    assert all(name in names for name in ["node-1", "10.0.0.4", "10.0.0.9", "10.96.0.1", ENDPOINT])

    tenant.patch("AzureMachine", "node-1", {"spec": {"osDisk": {"diffDiskSettings": {}}}})
    tenant.join("node-1")
    tenant.delete("Machine", "node-2")
    wait_for("an empty vault", azure.is_empty)


@pytest.mark.parametrize(
    ("spec", "address", "name", "refused"),
    [
        (
            {"clusterConfiguration": {"apiServer": {"certSANs": ["sso.example.com"]}}},
            "10.0.0.4",
            None,
            "sso.example.com",
        ),
        ({}, "10.0.0.4", "intranet", "intranet"),
        ({}, "10.7.0.4", None, "10.7.0.4"),
    ],
)
def test_a_name_outside_allow_gets_no_certificate(tenant, plane, spec, address, name, refused):
    tenant.control_plane("node-1", spec)
    tenant.give_address("node-1", address, name)
    told = tenant.await_event("node-1", "CertificatesRefused")
    assert refused in told and "certificateNames" in told
    assert not tenant.is_certified("node-1")
    assert not [line for line in audit_lines(plane) if refused in line["names"]]


def test_an_outage_of_the_vault_only_delays_them(tenant, azure):
    tenant.control_plane("node-1")
    azure.configure(faults=[{"path": "/sign", "action": {"answer": {"status": 503}}}])
    tenant.give_address("node-1")
    assert "keeps trying" in tenant.await_event("node-1", "CertificatesRefused")
    azure.configure(faults=[])
    assert tenant.leaves("node-1")["address"] == "10.0.0.4"


def test_a_missing_role_on_the_secrets_is_put_down_to_the_signer(tenant, azure):
    tenant.control_plane("node-1")
    tenant.stub("node-1")
    azure.configure(faults=[{"method": "PUT", "action": NO_ROLE}])
    tenant.give_address("node-1")
    assert "the signer's identity" in tenant.await_event("node-1", "CertificatesRefused")
    azure.configure(faults=[])
    assert tenant.leaves("node-1")["node"] == "node-1"


def test_a_machine_that_waits_long_gets_new_ones_and_a_revoke_takes_both(tenant, azure):
    tenant.control_plane("node-1")
    tenant.give_address("node-1")
    before = tenant.leaves("node-1")
    (seal,) = wait_for(
        "the mark", lambda: [s for s in tenant.list("Seal") if "certified" in s["spec"]]
    )
    owner, period = seal["spec"]["certified"].rsplit(" ", 1)
    tenant.patch(
        "Seal", seal["metadata"]["name"], {"spec": {"certified": f"{owner} {int(period) - 1}"}}
    )
    wait_for("new ones", lambda: tenant.leaves("node-1") != before, 10)
    azure.bootseal("revoke", "-", stdin=tenant.stub("node-1"))
    assert azure.is_empty()


def test_an_address_may_come_before_the_stub(tenant, azure):
    azure.configure(faults=[{"method": "PUT", "times": 1, "action": {"delay_ms": 1500}}])
    tenant.control_plane("node-1")
    tenant.give_address("node-1")
    assert tenant.leaves("node-1")["node"] == "node-1"
    assert "CertificatesRefused" not in {event["reason"] for event in tenant.list("Event")}


def test_an_upload_that_ends_after_its_machine_is_undone(tenant, azure):
    tenant.control_plane("node-1")
    stub, before = tenant.stub("node-1"), len(azure.requests())
    azure.configure(faults=[{"path": "/sign", "action": {"delay_ms": 1500}}])
    tenant.give_address("node-1")
    wait_for("the signer", lambda: any("/sign" in r["path"] for r in azure.requests()[before:]))
    tenant.delete("Machine", "node-1")
    wait_for("the clean-up", lambda: not tenant.list("Seal"))
    time.sleep(3)
    assert azure.is_revoked(second_ticket(stub)) and azure.is_empty()


def test_the_payload_is_never_released(tenant, plane):
    tenant.patch(
        "SealPolicy",
        "main",
        {"spec": {"rules": {"sealed": "warn"}, "exemptions": {"allowOptOut": True}}},
    )
    tenant.control_plane("node-1", annotations={"capi.bootseal/opt-out": "true"})
    tenant.control_plane("node-2", attached=None)
    for name in ["node-1", "node-2"]:
        assert "boots only from a stub" in tenant.await_event(name, "BootstrapRefused")

    tenant.delete("SealPolicy", "main")
    tenant.api.send("DELETE", tenant.api.path("SealBinding", tenant.namespace))
    tenant.control_plane("node-3")
    assert "no policy selects it" in tenant.await_event("node-3", "BootstrapRefused")
    command = [PROGRAMS / "bootseal-controller", "uninstall"]
    done = subprocess.run(command, env={"KUBECONFIG": plane.admin}, capture_output=True, text=True)
    assert done.returncode and f"{tenant.namespace}/prod" in done.stderr
    assert plane.api.get("MutatingWebhookConfiguration", None, "bootseal")
    assert [tenant.value(f"node-{number}") for number in "123"] == [None] * 3


def test_a_payload_in_another_layout_is_held(tenant):
    tenant.machine("node-1", labels={CONTROL_PLANE: ""})
    tenant.write(
        "node-1", tenant.control_plane_payload().replace(b"/pki/etcd/ca.key", b"/gate.key")
    )
    assert "its three key files" in tenant.await_event("node-1", "BootstrapRefused")


def test_the_released_agent_refuses_the_stub_by_name(tenant, azure):
    tenant.control_plane("node-1")
    command = [RELEASED_AGENT, "fetch", "--ticket=-", "--output=-"]
    done = subprocess.run(command, input=tenant.stub("node-1"), env=azure.env, capture_output=True)
    assert done.returncode and not done.stdout and b"external-ca" in done.stderr


@pytest.mark.parametrize(
    ("address", "name", "words"),
    [(GUEST, "node-2", "they are for node-2"), ("10.0.0.4", None, "they are for 10.0.0.4")],
)
def test_a_machine_refuses_another_nodes_leaves_and_then_takes_its_own(
    tenant, azure, address, name, words
):
    tenant.control_plane("node-1")
    # The payload has the CA's certificate from before a renewal.
    before = tenant.text("ca")
    tenant.supply(None)
    wait_for("the renewal", lambda: tenant.text("ca") != before)
    tenant.give_address("node-1", address, name)
    with Machine("bookworm" if name else "forky", azure) as machine:
        machine.seed(tenant.stub("node-1"), host_name="node-1")
        machine.start()
        machine.wait_until("the refusal", lambda: "cause=certificates" in machine.console())
        code, link, said = doctor(machine)
        assert (code, link) == (65, "certificates") and words in said
        assert (
            not machine.path(RAN).exists()
            and not machine.path("/etc/kubernetes/admin.conf").exists()
        )

        tenant.give_address("node-1", GUEST)
        machine.settle()
        wait_for("the end", lambda: last_report(machine)[0] == "retired")
        assert machine.path(RAN).exists() and doctor(machine)[0] == 0
        files = list(machine.path("/etc/kubernetes").rglob("*.key"))
        assert len(files) == 7 and {file.stat().st_mode & 0o777 for file in files} == {0o600}


def test_a_reboot_ends_the_wait_and_the_machine_says_so(tenant, azure):
    tenant.control_plane("node-1")
    with Machine("trixie", azure) as machine:
        machine.seed(tenant.stub("node-1"), host_name="node-1")
        machine.start()
        machine.wait_until(
            "the wait", lambda: "awaited" in machine.run("bootseal-agent status", check=False)
        )
        machine.reboot()
        status = machine.agent_status()
        assert (status["state"], status["certificates"]) == ("incomplete", "missed")
        code, link, said = doctor(machine)
        assert (code, link) == (65, "certificates") and "delete the Machine" in said
        assert not machine.path(RAN).exists()
