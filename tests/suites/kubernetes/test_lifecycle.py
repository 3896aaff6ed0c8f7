"""Pausing and uninstalling, and the chart itself."""

import base64
import subprocess
import time

import pytest
import yaml
from rig.api import Refused
from rig.plane import CHART, SYSTEM
from rig.providers import HELD, payload
from rig.server import run
from rig.stubs import ticket
from support.emulator import PROGRAMS
from support.isolation import wait_for

CONTROLLER = PROGRAMS / "bootseal-controller"


def changes(azure):
    return [r for r in azure.requests(service="vault") if r["method"] != "GET"]


def test_a_paused_cluster_is_left_alone(tenant, azure):
    tenant.policy()
    tenant.sealed("joined")
    pool = tenant.sealed("pool", pool=True)
    tenant.pause()
    tenant.machine("new")
    tenant.write("new", data := payload())
    assert tenant.await_counts(sealed=2, held=1)["Machine/new"]["reason"] == "Paused"
    before = changes(azure)
    tenant.join("joined")
    tenant.write("pool", rotated := payload())
    time.sleep(2.5)
    assert changes(azure) == before
    assert (tenant.value("new"), len(tenant.list("Seal"))) == (None, 2)

    tenant.pause(False)
    assert tenant.fetch(tenant.stub("new")) == data
    wait_for("the rotation", lambda: tenant.fetch(pool) == rotated)
    tenant.await_event("joined", "CleanedUp")


def test_a_record_that_a_move_missed_goes_without_its_seal(tenant, azure):
    tenant.policy()
    stub = tenant.sealed("node", data := payload())
    (record,) = tenant.list("Seal")
    tenant.pause()
    tenant.delete("Machine", "node")
    tenant.await_event(record["metadata"]["name"], "CleanupSkipped")
    assert tenant.fetch(stub) == data
    azure.bootseal("revoke", "-", stdin=stub)


def test_uninstalling_restores_every_value_on_the_older_api(tenants, other_plane, azure):
    plane = other_plane("v1beta1")
    tenant = tenants(on=plane)
    tenant.policy()
    payloads = {"node": payload(), "pool": payload(), "held": payload()}
    stubs = {n: tenant.sealed(n, payloads[n], pool=n == "pool") for n in ["node", "pool"]}
    tenant.machine("held", attached=None)
    tenant.write("held", payloads["held"])
    tenant.await_counts(sealed=2, held=1)

    # There is no kubelet, so the test runs the hook's Job, under the Job's own account.
    helm = plane.helm("uninstall", "bootseal")
    job = wait_for("the hook", lambda: plane.api.get("Job", SYSTEM, "bootseal-uninstall"))
    pod = job["spec"]["template"]["spec"]
    env = {"KUBECONFIG": plane.account(pod["serviceAccountName"])}
    report = run(CONTROLLER, *pod["containers"][0]["args"], env=env)
    now = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
    conditions = [{"type": kind, "status": "True"} for kind in ["SuccessCriteriaMet", "Complete"]]
    status = {"startTime": now, "completionTime": now, "succeeded": 1, "conditions": conditions}
    plane.controller.kill()
    plane.api.patch("Job", SYSTEM, "bootseal-uninstall/status", {"status": status})
    assert helm.wait(60) == 0, helm.stderr.read()

    assert "restored 3 Secrets" in report
    for name, data in payloads.items():
        tenant.await_plain(name, data)
        assert list(tenant.get("Secret", name)["data"]) == ["value"]
    tenant.write("pool", rotated := payload())
    assert tenant.value("pool") == rotated
    assert [seal["metadata"].get("finalizers") for seal in tenant.list("Seal")] == [None, None]
    stale = {"data": {HELD: base64.b64encode(payloads["pool"]).decode()}}
    tenant.patch("Secret", "pool", stale)
    assert "restored 1 Secret" in run(CONTROLLER, "uninstall", env={"KUBECONFIG": plane.admin})
    assert (tenant.value("pool"), tenant.value("pool", HELD)) == (rotated, None)
    assert "restored 0 Secrets" in run(CONTROLLER, "uninstall", env={"KUBECONFIG": plane.admin})
    for name, stub in stubs.items():
        assert tenant.fetch(stub) == payloads[name]
        (line,) = [line for line in report.splitlines() if ticket(stub)["name"] in line]
        azure.bootseal(*line.split()[1:])


def test_with_no_replica_an_administrator_frees_the_cluster_and_helm_protects_it_again(
    tenants, other_plane
):
    plane = other_plane("v1beta2")
    tenant = tenants(on=plane)
    tenant.policy()
    tenant.machine("held", attached=None)
    tenant.write("held", held := payload())
    plane.controller.kill()

    assert "restored 1 Secret" in run(CONTROLLER, "uninstall", env={"KUBECONFIG": plane.admin})
    tenant.await_plain("held", held)
    tenant.machine("rescue")
    tenant.write("rescue", data := payload())
    tenant.await_plain("rescue", data)

    upgrade = plane.helm("upgrade", "bootseal", CHART, "--reuse-values")
    assert upgrade.wait(60) == 0, upgrade.stderr.read()
    plane.serve(plane.replica())
    tenant.policy("probe", "AdmissionActive", clusterName="another")
    tenant.sealed("later")


def test_the_charts_definitions_are_those_of_the_program():
    assert run(CONTROLLER, "crds") == (CHART / "crds/bootseal.yaml").read_text()


def test_the_default_chart_is_restricted_and_takes_its_values(plane):
    assert "PodSecurity" not in plane.helm_warnings
    values = ["--set=image.repository=example.com/mine", "--set=nodeSelector.pool=system"]
    assert plane.helm("lint", "--strict", CHART, *values).wait() == 0
    assert plane.helm("template", CHART, *values, "--set=allow.vault={typo}").wait() != 0
    assert "set image.repository" in plane.helm("template", CHART).communicate()[1]
    rendered, _ = plane.helm("template", "bootseal", CHART, *values).communicate()
    objects = {thing["kind"]: thing for thing in yaml.safe_load_all(rendered) if thing}
    for kind in ["Deployment", "Job"]:
        pod = objects[kind]["spec"]["template"]["spec"]
        assert pod["containers"][0]["image"].startswith("example.com/mine:")
        assert pod["nodeSelector"]["pool"] == "system"
    assert "namespaceSelector" not in rendered
    assert "azure.workload.identity" not in rendered
    pod = objects["Deployment"]["spec"]["template"]["spec"]
    (volume,) = [volume for volume in pod["volumes"] if "projected" in volume]
    (mount,) = [m for m in pod["containers"][0]["volumeMounts"] if m["name"] == volume["name"]]
    token = volume["projected"]["sources"][0]["serviceAccountToken"]
    assert token["audience"] == "api://AzureADTokenExchange"
    file = {"name": "AZURE_FEDERATED_TOKEN_FILE", "value": f"{mount['mountPath']}/{token['path']}"}
    assert file in pod["containers"][0]["env"]
    (hook,) = objects["MutatingWebhookConfiguration"]["webhooks"]
    service = {"name": objects["Service"]["metadata"]["name"], "namespace": SYSTEM, "path": "/hold"}
    assert hook["clientConfig"]["service"] == service
    assert objects["Certificate"]["spec"]["dnsNames"] == [f"{service['name']}.{SYSTEM}.svc"]


def test_the_controllers_account_can_do_no_more_than_its_job(tenant, plane):
    tenant.policy()
    api, namespace = plane.user(plane.token("bootseal")), tenant.namespace
    for call in [
        lambda: api.create("Secret", namespace, "mine"),
        lambda: api.delete("Secret", namespace, "any"),
        lambda: api.delete("SealBinding", namespace, "any"),
        lambda: api.delete("Machine", namespace, "any"),
        lambda: api.patch("SealPolicy", namespace, "main", {"spec": {"clusterName": "other"}}),
        lambda: api.delete("ValidatingAdmissionPolicyBinding", None, "bootseal"),
        lambda: api.patch("MutatingWebhookConfiguration", None, "bootseal", {}),
    ]:
        with pytest.raises(Refused, match="403"):
            call()


def test_bad_arguments_are_named(azure, tmp_path):
    for argument, cause in [
        ("--allow-vault=prod-*", "--allow-vault prod-*"),
        ("--vault=emulator", "each SealPolicy has its own"),
        ("--lease-duration=0s", "at least 1s"),
        ("--verbose", "tls.crt"),
    ]:
        command = [CONTROLLER, "run", f"--certificates={tmp_path}", argument]
        done = subprocess.run(command, env=azure.env, capture_output=True, text=True)
        assert done.returncode in (2, 78)
        assert cause in done.stderr
