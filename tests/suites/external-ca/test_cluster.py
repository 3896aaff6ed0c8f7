"""One cluster's life under a company's root: real providers, cloud-init, kubeadm, kubelet and etcd.

The tests are its steps, in order.
"""

import base64
import contextlib
import json
import re
import subprocess
import time

import pytest
from ca.company import certificates, openssl, private_keys, public_key
from ca.real import RealCloud, RealCluster
from ca.signing import PAGE, VALUES, audit_lines, start_signer, stop_signer
from peers.management import Management
from rig.leaks import assert_no_leak
from rig.plane import STUB
from support.isolation import resolve_to_loopback
from support.judge import doctor

KUBELET_CLIENT = "kubernetes.io/kube-apiserver-client-kubelet"
CLIENT_CERTIFICATE = "/var/lib/kubelet/pki/kubelet-client-current.pem"


@contextlib.contextmanager
def management(folder, cloud):
    plane = Management(folder, cloud, ["--verbose", "--check-interval=5s"])
    plane.further_values = VALUES
    with plane:
        start_signer(plane)
        yield plane


@pytest.fixture(scope="module")
def cluster(azure, tmp_path_factory):
    folder = tmp_path_factory.mktemp
    with RealCloud(folder("cloud"), azure) as cloud, management(folder("plane"), cloud) as plane:
        cluster = RealCluster(plane, folder("cluster"), "prod")
        with cluster.workload:
            yield cluster


def text(cluster, secret, key):
    return base64.b64decode(cluster.get("Secret", f"prod-{secret}")["data"][key]).decode()


def conditions(thing):
    return {c["type"]: c["status"] for c in thing.get("status", {}).get("conditions", [])}


def await_healthy(cluster):
    wanted = {"EtcdClusterHealthy": "True", "ControlPlaneComponentsHealthy": "True"}
    cluster.wait_for(
        "a healthy control plane",
        lambda: (
            wanted.items()
            <= conditions(cluster.get("KubeadmControlPlane", cluster.control_plane)).items()
        ),
    )


def etcd_members(node):
    files = ["--cacert=ca.crt", "--cert=healthcheck-client.crt", "--key=healthcheck-client.key"]
    pki = node.path("/etc/kubernetes/pki/etcd")
    command = node.network.command("etcdctl", "--endpoints=https://127.0.0.1:2379", *files)
    listed = subprocess.check_output([*command, "member", "list", "-wjson"], cwd=pki)
    return {member.get("name") for member in json.loads(listed)["members"]}


def test_the_company_signs_the_request_and_the_first_control_plane_comes_up(
    cluster, company, tmp_path
):
    cluster.create()
    status = cluster.wait_for("the vault", lambda: cluster.get("SealPolicy", "prod").get("status"))
    resolve_to_loopback(re.search("//(.*):", status["vault"])[1])
    cluster.await_status("AwaitingCertificate")
    refused = "keeps the CA keys in Key Vault"
    cluster.wait_for(
        "the guard", lambda: refused in (cluster.plane.folder / "control-plane.log").read_text()
    )
    assert cluster.list("Machine") == [] and not cluster.get("Secret", "prod-ca")

    # The manual's two commands, with the company's part between them.
    get, supply = [b for b in re.findall(r"(?ms)^ *```sh\n(.*?)```", PAGE) if "sealauthority" in b]
    env = {
        **cluster.plane.azure.env,
        "HOME": tmp_path,
        "KUBECONFIG": cluster.plane.kubeconfig("user", "admin", "prod"),
    }
    subprocess.run(["bash", "-ec", get], cwd=tmp_path, env=env, check=True)
    (tmp_path / "cluster.crt").write_text(company.sign((tmp_path / "cluster.csr").read_text()))
    (tmp_path / "root.crt").write_text(company.root)
    subprocess.run(["bash", "-ec", supply], cwd=tmp_path, env=env, check=True)

    (name,) = cluster.await_nodes(1)
    await_healthy(cluster)
    node = cluster.compute.nodes[name]
    node.settle()
    assert (node.agent_status()["certificates"], node.cloud_init_status()) == ("written", "done")
    assert doctor(node)[0] == 0
    assert "DC = corp" in openssl(
        "x509", "-issuer", "-noout", input=node.read("/etc/kubernetes/pki/apiserver.crt")
    )
    assert len(certificates(node.read("/etc/kubernetes/pki/ca.crt"))) == 1
    published = cluster.workload.kubectl(
        "get", "configmap", "kube-root-ca.crt", "-ojsonpath={.data.ca\\.crt}"
    )
    assert certificates(published)[1] == company.root
    cluster.wait_for("both envelopes' deletion", cluster.plane.azure.is_empty)


def test_an_outage_delays_two_joins_and_then_the_first_control_plane_is_replaced(cluster):
    (first,), nodes = cluster.workload.nodes(), cluster.compute.nodes
    stop_signer(cluster.plane)
    now = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
    cluster.patch(
        "KubeadmControlPlane", cluster.control_plane, {"spec": {"rollout": {"after": now}}}
    )
    cluster.scale("MachineDeployment", cluster.workers, 1)
    cluster.wait_for("two more VMs", lambda: len(nodes) == 3)
    (second,) = [node for name, node in nodes.items() if "control-plane" in name and name != first]
    cluster.wait_for(
        "the wait", lambda: "certs    awaited" in second.run("bootseal-agent status", check=False)
    )
    assert doctor(second)[:2] == (75, "certificates")
    cluster.wait_for(
        "the worker's request",
        lambda: [r for r in cluster.workload.requests() if "certificate" not in r["status"]],
    )
    time.sleep(20)
    assert (
        cluster.workload.nodes() == {first}
        and not second.path("/etc/kubernetes/admin.conf").exists()
    )

    start_signer(cluster.plane, "--kubelet-certificate-life=150s")
    cluster.wait_for("a second member", lambda: etcd_members(nodes[first]) == {first, second.name})
    cluster.await_nodes(2, apart_from={first}, seconds=600)
    assert etcd_members(second) == {second.name} and first not in nodes
    await_healthy(cluster)
    cluster.await_status("Protecting", sealed=2, awaitingCleanup=0)
    assert cluster.plane.azure.is_empty()


def test_each_kubelet_rotates_its_certificate(cluster):
    stop_signer(cluster.plane)
    start_signer(cluster.plane)

    def has_a_year(node):
        current = node.run(f"cat {CLIENT_CERTIFICATE}").encode()
        command = ["openssl", "x509", "-checkend", str(360 * 86400)]
        return subprocess.run(command, input=current, capture_output=True).returncode == 0

    cluster.wait_for("the rotations", lambda: all(map(has_a_year, cluster.compute.nodes.values())))
    askers = [
        line["for"] for line in audit_lines(cluster.plane) if line["for"].startswith("request")
    ]
    for name in cluster.compute.nodes:
        assert any(asker.endswith(f"of system:node:{name}") for asker in askers)


def approved(cluster, name, subject, signer=KUBELET_CLIENT, options=()):
    key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-keyout", "/dev/null"]
    request = base64.b64encode(openssl("req", "-new", *key, "-subj", subject, *options).encode())
    spec = {
        "request": request.decode(),
        "signerName": signer,
        "usages": ["digital signature", "client auth"],
    }
    thing = {
        "apiVersion": "certificates.k8s.io/v1",
        "kind": "CertificateSigningRequest",
        "spec": spec,
    }
    assert cluster.workload.kubectl(
        "create", "-f-", input=json.dumps(thing | {"metadata": {"name": name}})
    )
    assert cluster.workload.kubectl("certificate", "approve", name)


def signed(cluster, name):
    (request,) = [r for r in cluster.workload.requests() if r["metadata"]["name"] == name]
    return base64.b64decode(request["status"].get("certificate", "")).decode()


def test_only_a_nodes_own_subject_is_signed_and_no_extension_is_copied(cluster):
    node = "/O=system:nodes/CN=system:node:a"
    refused = {
        "masters": ("/O=system:masters/CN=system:node:a", KUBELET_CLIENT),
        "both": ("/O=system:nodes/O=system:masters/CN=system:node:a", KUBELET_CLIENT),
        "admin": ("/O=system:nodes/CN=kubernetes-admin", KUBELET_CLIENT),
        "comma": (f"{node},O=system:masters".replace(",O=", ",O\\="), KUBELET_CLIENT),
        "user": (node, "kubernetes.io/kube-apiserver-client"),
        "serving": (node, "kubernetes.io/kubelet-serving"),
    }
    for name, (subject, signer) in refused.items():
        approved(cluster, name, subject, signer)
    extensions = [
        "-addext",
        "basicConstraints=CA:TRUE",
        "-addext",
        "subjectAltName=DNS:example.com",
    ]
    approved(cluster, "last", node, options=extensions)
    shown = openssl("x509", "-text", input=cluster.wait_for("it", lambda: signed(cluster, "last")))
    assert "CA:FALSE" in shown and "example.com" not in shown
    notes = [e["note"] for e in cluster.list("Event") if e["reason"] == "RequestRefused"]
    for name in refused:
        assert signed(cluster, name) == "" and any(f"Request {name} is left" in n for n in notes), (
            notes
        )


def test_no_key_of_the_three_cas_is_anywhere(cluster):
    gate, etcd = certificates(text(cluster, "etcd", "tls.crt"))
    cas = {
        public_key(it)
        for it in [etcd, text(cluster, "ca", "tls.crt"), text(cluster, "proxy", "tls.crt")]
    }
    on_nodes = cluster.compute.keys_of_deleted.union(
        *(n.keys() for n in cluster.compute.nodes.values())
    )
    secrets = cluster.plane.api.list("Secret") + cluster.workload.list("/api/v1/secrets")
    in_secrets = private_keys(json.dumps(secrets).encode())
    # The vault is empty by now. test_leaves.py opens both envelopes, and searches those.
    in_custom_data = set().union(*map(private_keys, cluster.custom_data))
    assert len(cas) == 3 and not cas & (on_nodes | in_secrets) and not in_custom_data
    assert len(on_nodes) > 22 and public_key(gate) in in_secrets - on_nodes, (
        "the search must find the others"
    )
    assert all(data.startswith(STUB) for data in cluster.custom_data)

    audited = {line["serial"] for line in audit_lines(cluster.plane)}
    (node,) = [node for name, node in cluster.compute.nodes.items() if "control-plane" in name]
    files = list(node.path("/etc/kubernetes/pki").rglob("*.crt"))
    serials = {
        openssl("x509", "-serial", "-noout", "-in", f)[7:].strip().lower().lstrip("0")
        for f in files
    }
    assert len(files) == 11 and len(serials - audited) == 1, "all but the company's own"
    assert_no_leak(cluster.plane, "prod", set(cluster.custom_data), [])


def test_after_a_move_the_other_signer_serves_and_a_deletion_leaves_the_keys(
    cluster, azure, tmp_path
):
    before, keys = cluster.plane, len(azure.requests(method="POST", service="vault"))
    ca, record = text(cluster, "ca", "tls.crt"), cluster.get("SealAuthority", "prod")["spec"]
    with management(tmp_path, before.cloud) as target:
        cluster.move(target)
        stop_signer(before)
        cluster.await_status("Protecting", sealed=2)
        assert (text(cluster, "ca", "tls.crt"), cluster.get("SealAuthority", "prod")["spec"]) == (
            ca,
            record,
        )
        approved(cluster, "moved", "/O=system:nodes/CN=system:node:b")
        cluster.wait_for("a signature", lambda: signed(cluster, "moved"))
        await_healthy(cluster)
        cluster.destroy()
        cluster.wait_for("the record's end", lambda: not cluster.list("SealAuthority"))
    later = azure.requests(method="POST", service="vault")[keys:]
    assert later and all(request["path"].endswith("/sign") for request in later)
    assert not [
        r
        for r in azure.requests(method="DELETE")
        if "keys" in r["path"] or "authority" in r["path"]
    ]
