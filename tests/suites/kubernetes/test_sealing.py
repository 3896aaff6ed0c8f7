"""Machines and pools, from the provider's Secret to an empty vault."""

import base64
import gzip
import time
from concurrent.futures import ThreadPoolExecutor

from rig.plane import AGENT_URL, STUB
from rig.providers import CLUSTER, CLUSTER_NAME, HELD, identity, owner, payload
from rig.stubs import ticket
from support.isolation import wait_for


def test_the_agent_fetches_the_original_bytes_and_a_node_ends_the_seal(tenant, azure):
    tenant.policy()
    data = payload(filler=60_000)
    stub = tenant.sealed("node", data)
    assert len(azure.state()["secrets"]) >= 3
    assert tenant.fetch(stub) == data
    assert tenant.audited("node") == {"enforce-policy": "sealed"}
    assert "emulator" in tenant.await_event("node", "Sealed")
    tenant.await_counts(sealed=1, awaitingCleanup=1)
    table = tenant.plane.kubectl("get", "sealpolicies", "-n", tenant.namespace).splitlines()
    assert " ".join(table[1].split()[:-1]) == "main prod True NodeAccessNotChecked 1 0 0 0 0 1"
    gauge = f'machines{{namespace="{tenant.namespace}",policy="main",state="sealed"}}'
    assert tenant.plane.controller.metric(gauge) == 1

    tenant.join("node")
    tenant.await_event("node", "CleanedUp")
    assert azure.is_empty()
    tenant.await_counts(sealed=1, awaitingCleanup=0)
    assert tenant.value("node") == stub


def test_two_hundred_machines_at_once(tenant, azure):
    tenant.policy()
    payloads = {f"node-{number}": payload() for number in range(200)}
    with ThreadPoolExecutor(8) as threads:
        list(threads.map(tenant.machine, payloads))
    # On a busy machine the API server may give up on the webhook, and a provider then tries again.
    with ThreadPoolExecutor(200) as threads:
        list(threads.map(tenant.write_until_admitted, payloads, payloads.values()))
    tenant.await_counts(sealed=200, awaitingCleanup=200)
    stubs = {name: tenant.stub(name) for name in payloads}
    assert {ticket(stub)["name"] for stub in stubs.values()} == set(azure.state()["secrets"])
    assert len(azure.state()["secrets"]) == 200
    for name in list(payloads)[::20]:
        assert tenant.fetch(stubs[name]) == payloads[name]
    for name in payloads:
        tenant.join(name)
    wait_for("an empty vault", azure.is_empty)


def test_a_pools_first_stub_gives_the_tenth_rotation(tenant, azure):
    tenant.policy()
    first = tenant.sealed("pool", pool=True)
    for _ in range(10):
        tenant.write("pool", data := payload())
        wait_for("the rotation", lambda data=data: tenant.fetch(first) == data)
    assert {value for _, value in tenant.plane.watcher.values(tenant.namespace)} == {first}
    tenant.await_counts(sealed=1, awaitingCleanup=0)

    assert len(azure.state()["secrets"]) == 12
    azure.configure(clock_ahead_s=4000)
    wait_for("the sweep", lambda: len(azure.state()["secrets"]) == 2)
    assert tenant.fetch(first) == data
    wait_for("the purge", lambda: not azure.state()["deleted"])


def test_rotations_faster_than_the_vault_end_on_the_last(tenant, azure):
    tenant.policy()
    tenant.machine("pool", pool=True)
    azure.configure(latency_ms=100)
    for _ in range(10):
        tenant.write("pool", data := payload())
        time.sleep(0.03)
    stub = tenant.stub("pool")
    wait_for("the last rotation", lambda: tenant.fetch(stub) == data)
    assert len(tenant.list("Seal")) == 1


def test_the_providers_second_write_neither_wipes_the_stub_nor_seals_again(tenant, azure):
    tenant.policy()
    stub = tenant.sealed("node", first := payload())
    tenant.write("node", payload())
    tenant.sealed("later")
    assert tenant.value("node") == stub
    assert tenant.fetch(stub) == first
    assert len(tenant.list("Seal")) == len(azure.state()["secrets"]) == 2


def test_a_write_during_the_upload_makes_the_stale_stub_lose(tenant, azure):
    tenant.policy()
    tenant.machine("node")
    slow = {"service": "vault", "method": "PUT", "times": 1, "action": {"delay_ms": 1500}}
    azure.configure(faults=[slow])
    tenant.write("node", payload())
    wait_for("the record", lambda: tenant.list("Seal"))
    tenant.write("node", second := payload())
    assert tenant.fetch(tenant.stub("node")) == second
    assert len(tenant.list("Seal")) == len(azure.state()["secrets"]) == 1


def test_a_machine_without_the_identity_is_held_until_it_has_it(tenant, azure):
    tenant.policy(identities=[identity("node"), identity("reader")])
    tenant.machine("node", attached="stranger")
    (warning,) = tenant.write("node", data := payload())
    assert "IdentityNotAttached" in warning
    assert "AzureMachine/node" in tenant.await_event("node", "IdentityNotAttached")
    assert tenant.await_counts(held=1)["Machine/node"]["reason"] == "IdentityNotAttached"
    assert tenant.value("node") is None
    assert azure.is_empty()

    # Long enough for CAPZ to be backing off.
    time.sleep(6)
    tenant.patch("AzureMachine", "node", {"spec": tenant.attachment("reader")})
    stub = tenant.stub("node")
    assert ticket(stub)["identities"] == [identity("reader")]
    assert tenant.fetch(stub) == data
    wait_for("the wake-up", lambda: "annotations" in tenant.get("AzureMachine", "node")["metadata"])


def test_a_machine_that_is_being_deleted_loses_its_seal_before_it_is_gone(tenant, azure):
    tenant.policy()
    tenant.sealed("node", finalizers=["machine.cluster.x-k8s.io"])
    tenant.delete("Machine", "node")
    wait_for("an empty vault", azure.is_empty)
    tenant.patch("Machine", "node", {"metadata": {"finalizers": []}})


def test_deleting_the_record_or_the_policy_takes_nothing_from_a_booting_machine(tenant):
    tenant.policy()
    stub = tenant.sealed("node", data := payload())
    tenant.delete("Seal", tenant.list("Seal")[0]["metadata"]["name"])
    tenant.delete("SealPolicy", "main")
    time.sleep(1)
    assert tenant.fetch(tenant.value("node")) == data
    assert tenant.value("node") == stub


def test_a_stub_that_the_provider_brings_is_neither_sealed_nor_deleted(tenant, azure):
    tenant.policy()
    stub = azure.seal(data := payload())
    tenant.machine("node")
    tenant.write("node", stub)
    tenant.join("node")
    tenant.await_counts(sealed=1, awaitingCleanup=0)
    assert tenant.fetch(tenant.value("node")) == data
    azure.bootseal("revoke", "-", stdin=stub)


def test_a_gzipped_payload_arrives_as_it_was(tenant):
    tenant.policy()
    data = gzip.compress(payload())
    assert tenant.fetch(tenant.sealed("node", data)) == data


def test_a_dry_run_is_judged_and_leaves_no_event(tenant):
    tenant.policy()
    tenant.machine("windows", os="Windows")
    assert "Windows" in tenant.write("windows", payload(), query="?dryRun=All")[0]
    tenant.sealed("later")
    tenant.await_event("later", "Sealed")
    assert "BootstrapRefused" not in {event["reason"] for event in tenant.list("Event")}


def test_node_settings_travel_in_the_stub(tenant):
    agent = {"url": AGENT_URL, "sha256": "ab" * 32}
    node = {"agent": agent, "proxy": "http://proxy:3128", "bootDeadline": "5m", "deadline": "2h"}
    tenant.policy(node=node)
    assert ticket(tenant.sealed("node"))["node"] == {
        "agent": agent,
        "proxy": "http://proxy:3128/",
        "boot_deadline": 300,
        "deadline": 7200,
        "keep": True,
    }


def test_only_a_bootstrap_providers_secret_is_touched(tenant):
    tenant.policy()
    metadata = {"name": "prod-kubeconfig", "labels": {CLUSTER_NAME: CLUSTER}}
    metadata["ownerReferences"] = owner(tenant.cluster)
    data = {"value": base64.b64encode(b"kubeconfig").decode()}
    made = tenant.provider.create("Secret", tenant.namespace, metadata, data=data)
    assert made["data"] == data
    tenant.plain.add("prod-kubeconfig")

    tenant.machine("unlabelled")
    tenant.write("unlabelled", payload(), labels={})
    assert tenant.stub("unlabelled").startswith(STUB)


def test_a_secret_that_comes_before_its_machine_is_held_for_it(tenant):
    tenant.policy()
    tenant.machine("node", bootstrap={"configRef": {"kind": "KubeadmConfig", "name": "other"}})
    tenant.write("node", data := payload())
    assert tenant.audited("node") == {"enforce-policy": "deferred"}
    assert tenant.value("node", HELD) == data
    tenant.patch("Machine", "node", {"spec": {"bootstrap": {"configRef": {"name": "node"}}}})
    assert tenant.fetch(tenant.stub("node")) == data
