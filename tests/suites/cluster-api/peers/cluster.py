"""A cluster as a user makes it: CAPZ's own templates, bootseal's component, and clusterctl."""

import base64
import os
import shutil

import yaml
from peers.cloud import LOCATION, SIZE
from peers.management import CLUSTERCTL, clusterctl_env, substitute
from peers.workload import VERSION, Workload
from rig.plane import AGENT_URL, STUB
from rig.providers import CLUSTER_NAME
from rig.server import certificate
from support.emulator import CACHE, REPOSITORY
from support.isolation import wait_for

TEMPLATES = CACHE / "capz/source/templates"
GROUP = "example-rg"
# Cluster API reaches a control plane's etcd and certificate through the kubelet, and there is none.
ETCD = {
    "endpoints": ["https://127.0.0.1:1"],
    "caFile": "/ca",
    "certFile": "/crt",
    "keyFile": "/key",
}
EXPIRY = {"machine.cluster.x-k8s.io/certificates-expiry": "2099-01-01T00:00:00Z"}


def render(plane, folder, template, component, variables):
    """The manual's steps."""
    folder.mkdir()
    shutil.copy(TEMPLATES / template, folder)
    components = [os.path.relpath(REPOSITORY / "packaging/kustomize", folder)] * component
    kustomization = {"resources": [template], "components": components}
    (folder / "kustomization.yaml").write_text(yaml.safe_dump(kustomization))
    text = plane.kubectl("kustomize", folder)
    text = substitute(folder, text, variables)
    return {(t["kind"], t["metadata"]["name"]): t for t in yaml.safe_load_all(text)}


class Cluster:
    """It has a namespace of its name, a MachineDeployment and a MachinePool."""

    def __init__(self, plane, folder, name, control_planes=1, workers=0, pool=1, component=True):
        self.plane, self.name, self.compute = plane, name, plane.cloud.compute
        self.control_plane, self.workers, self.pool = (
            f"{name}-{part}" for part in ["control-plane", "md-0", "mp-0"]
        )
        self.workload = self.compute.workloads[name] = self.make_workload(folder)
        self.custom_data = self.compute.custom_data[name] = []
        variables = {
            **{k: plane.azure.variables[k] for k in ["AZURE_SUBSCRIPTION_ID", "AZURE_TENANT_ID"]},
            **dict.fromkeys(["AZURE_RESOURCE_GROUP", "CI_RG", "BOOTSEAL_RESOURCE_GROUP"], GROUP),
            **dict.fromkeys(["AZURE_CONTROL_PLANE_MACHINE_TYPE", "AZURE_NODE_MACHINE_TYPE"], SIZE),
            "AZURE_CLIENT_ID_USER_ASSIGNED_IDENTITY": "capz",
            "AZURE_LOCATION": LOCATION,
            "BOOTSEAL_AGENT_URL": AGENT_URL,
            "BOOTSEAL_AGENT_SHA256": "ab" * 32,
            "CLUSTER_NAME": name,
            "CLUSTER_IDENTITY_NAME": name,
            "CONTROL_PLANE_MACHINE_COUNT": str(control_planes),
            "KUBERNETES_VERSION": VERSION,
        }
        self.objects = {}
        for template, count in [("", workers), ("-machinepool", pool)]:
            variables["WORKER_MACHINE_COUNT"] = str(count)
            file = f"cluster-template{template}.yaml"
            self.objects |= render(plane, folder / f"from-{file}", file, component, variables)
        self.adapt(folder)

    def make_workload(self, folder):
        return Workload(folder)

    def adapt(self, folder):
        """What the templates need, where there is neither a network to make nor a kubelet."""
        infrastructure = self.objects["AzureCluster", self.name]
        infrastructure["metadata"]["annotations"] = {"cluster.x-k8s.io/managed-by": "test"}
        endpoint = {"host": "127.0.0.1", "port": self.workload.port}
        infrastructure["spec"]["controlPlaneEndpoint"] = endpoint
        spec = self.objects["KubeadmControlPlane", self.control_plane]["spec"]
        spec["kubeadmConfigSpec"]["clusterConfiguration"]["etcd"] = {"external": ETCD}
        spec["machineTemplate"]["metadata"] = {"annotations": EXPIRY}
        certificate(folder / "etcd-client")
        files = (folder / "etcd-client").iterdir()
        data = {file.name: base64.b64encode(file.read_bytes()).decode() for file in files}
        for purpose, keys in [
            ("etcd", {"tls.crt": data["tls.crt"]}),
            ("apiserver-etcd-client", data),
        ]:
            name = f"{self.name}-{purpose}"
            metadata = {"name": name, "labels": {CLUSTER_NAME: self.name}}
            secret = {"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": keys}
            self.objects["Secret", name] = secret
        for thing in self.objects.values():
            thing["metadata"]["namespace"] = self.name

    def create(self):
        self.plane.api.create("Namespace", None, self.name)
        self.apply(*self.objects.values())
        self.provide_network()

    def apply(self, *objects):
        self.plane.kubectl("apply", "-f-", input=yaml.safe_dump_all(objects))

    def provide_network(self):
        """The job of whoever manages an AzureCluster in CAPZ's place."""
        self.patch("AzureCluster", f"{self.name}/status", {"status": {"ready": True}})

    def get(self, kind, name):
        return self.plane.api.get(kind, self.name, name)

    def list(self, kind):
        return self.plane.api.list(kind, self.name)

    def patch(self, kind, name, patch):
        return self.plane.api.patch(kind, self.name, name, patch)

    def delete(self, kind, name):
        return self.plane.api.delete(kind, self.name, name)

    def scale(self, kind, name, replicas):
        self.patch(kind, name, {"spec": {"replicas": replicas}})

    def annotate_pool(self, key, value):
        self.patch("MachinePool", self.pool, {"metadata": {"annotations": {key: value}}})

    def pool_data(self, key="value"):
        encoded = self.get("Secret", self.pool)["data"].get(key)
        return encoded and base64.b64decode(encoded)

    def pool_token(self):
        spec = self.get("KubeadmConfig", self.pool)["spec"]
        return spec["joinConfiguration"]["discovery"]["bootstrapToken"]

    def outlive_token(self):
        """Waits until the token that the pool has now is dead."""
        token = self.pool_token()
        self.wait_for("the token's death", lambda: not self.workload.admits(token))

    def scale_from_outside(self):
        """Adds an instance as the cluster autoscaler's Azure provider does. Gives its outcome."""
        self.annotate_pool("cluster.x-k8s.io/replicas-managed-by", "autoscaler")
        vm = self.compute.scale_out(self.pool)
        # CAPZ cannot delete a pool while one of its instances still lacks a Machine.
        name = f"{self.pool}-{vm.id.rsplit('/')[-1]}"
        self.wait_for("the instance's Machine", lambda: self.get("Machine", name))
        return self.wait_for("the instance's boot", lambda: vm.outcome)

    def outcomes(self):
        return [vm.outcome for vm in self.compute.booted if vm.cluster == self.name]

    def plaintexts(self):
        return [data for data in self.custom_data if not data.startswith(STUB)]

    def wait_for(self, what, condition, seconds=240):
        def met():
            while self.compute.crashes:
                raise self.compute.crashes.pop()
            return condition()

        try:
            return wait_for(what, met, seconds, pause=0.5)
        except AssertionError:
            kinds = "kubeadmcontrolplanes,machinepools,machines,sealpolicies,seals"
            print(self.plane.kubectl("get", "-n", self.name, kinds), *self.outcomes(), sep="\n")
            print([policy.get("status") for policy in self.list("SealPolicy")])
            raise

    def await_nodes(self, count, apart_from=frozenset(), seconds=240):
        """Until Cluster API has just so many Machines, each with a node. Gives the nodes' names."""

        def settled():
            machines = self.list("Machine")
            names = {m.get("status", {}).get("nodeRef", {}).get("name") for m in machines}
            is_whole = len(machines) == len(names) == count and names == self.workload.nodes()
            return is_whole and not names & apart_from and names

        return self.wait_for(f"{count} nodes", settled, seconds)

    def await_status(self, ready, **counts):
        """`ready` is the reason of the policy's condition Ready. Gives the findings by machine."""

        def matches():
            status = self.get("SealPolicy", self.name).get("status", {})
            reasons = [c["reason"] for c in status.get("conditions", []) if c["type"] == "Ready"]
            return reasons == [ready] and counts.items() <= status.items() and status

        status = self.wait_for(f"{ready} with {counts}", matches)
        return {finding["machine"]: finding for finding in status["findings"]}

    def start_move(self, target):
        places = [f"--kubeconfig={self.plane.admin}", f"--to-kubeconfig={target.admin}"]
        command = [CLUSTERCTL, "move", f"--namespace={self.name}", *places]
        return self.plane.start("move", command, clusterctl_env(self.plane.folder))

    def move(self, target):
        assert self.start_move(target).wait(300) == 0, (self.plane.folder / "move.log").read_text()
        self.plane = target
        self.provide_network()

    def destroy(self):
        self.delete("Cluster", self.name)
        kinds = ["Cluster", "Machine", "Seal", "SealVault", "SealBinding"]
        self.wait_for("the cluster's end", lambda: not any(self.list(kind) for kind in kinds))
