"""A cluster whose VMs are real nodes, on one network with a load balancer."""

import base64
import contextlib
import itertools
import json
import socket
import socketserver
import subprocess
import threading

from ca.node import BALANCER, ETCD_TAG, GATEWAY, REPOSITORY, Node
from ca.signing import CA_VAULT, ENDPOINT
from peers.cloud import Cloud
from peers.cluster import Cluster
from peers.compute import Compute
from rig.server import PORTS
from support.isolation import Namespace
from support.servers import running, splice

IGNORED_CHECKS = ["SystemVerification", "NumCPU", "Swap"]


class Nodes(Compute):
    """Each VM boots as a container."""

    def __init__(self, cloud):
        super().__init__(cloud.azure, cloud.lock)
        self.cloud, self.lan, self.nodes, self.keys_of_deleted = cloud, Namespace(), {}, set()
        # A machine makes namespaces and mounts, which others would take along.
        self.building = threading.Lock()
        addresses = (f"address add {address}/24 dev lan" for address in [GATEWAY, BALANCER])
        self.lan.ip("link add lan type bridge", *addresses, "link set lan up")

    def run_payload(self, vm):
        with self.cloud.lock:
            (card,) = self.vms[vm.id]["properties"]["networkProfile"]["networkInterfaces"]
            configs = self.cloud.others[card["id"].lower()]["properties"]["ipConfigurations"]
        with self.building:
            node = Node(self.azure, self.lan, vm, configs[0]["properties"]["privateIPAddress"])
            node.start()
            self.nodes[vm.name] = node

    def vm(self, method, path, body):
        if method == "DELETE" and (node := self.nodes.pop(path.rsplit("/")[-1], None)):
            with node:
                self.keys_of_deleted |= node.keys()
        return super().vm(method, path, body)

    def close(self):
        while self.nodes:
            self.nodes.popitem()[1].__exit__()
        self.lan.close()


class RealCloud(Cloud):
    def __init__(self, folder, azure):
        super().__init__(folder, azure)
        self.compute, self.numbers = Nodes(self), itertools.count(4)
        self.callback(self.compute.close)

    def resource(self, method, path, body):
        if method == "PUT" and "/networkInterfaces/" in path:
            config = body["properties"]["ipConfigurations"][0]["properties"]
            config["privateIPAddress"] = f"10.0.0.{next(self.numbers)}"
        return super().resource(method, path, body)


class Balancer(socketserver.BaseRequestHandler):
    def handle(self):
        compute = self.server.compute
        for node in [node for name, node in list(compute.nodes.items()) if "control-plane" in name]:
            with compute.lan.socket() as backend, contextlib.suppress(OSError):
                backend.settimeout(1)
                backend.connect((node.address, 6443))
                backend.settimeout(None)
                return splice(self.request, backend)


class RealWorkload(contextlib.ExitStack):
    """Its endpoint is the same name and port for the nodes and for the management cluster."""

    def __init__(self, cluster, folder):
        super().__init__()
        self.cluster, self.file, self.port = cluster, folder / "workload.kubeconfig", next(PORTS)
        for listener, host in [
            (socket.socket(), "127.0.0.1"),
            (cluster.compute.lan.socket(), BALANCER),
        ]:
            server = socketserver.ThreadingTCPServer((host, self.port), Balancer, False)
            server.socket, server.compute = listener, cluster.compute
            server.daemon_threads, server.block_on_close, server.request_queue_size = (
                True,
                False,
                128,
            )
            server.server_bind()
            server.server_activate()
            self.enter_context(running(server))

    def kubectl(self, *arguments, input=None):
        """With the kubeconfig that the signer made. None if it fails."""
        if not (secret := self.cluster.get("Secret", f"{self.cluster.name}-kubeconfig")):
            return None
        self.file.write_bytes(base64.b64decode(secret["data"]["value"]))
        flags = [
            f"--kubeconfig={self.file}",
            f"--cache-dir={self.file}.cache",
            "--request-timeout=10s",
        ]
        done = subprocess.run(
            ["kubectl", *flags, *arguments], input=input, capture_output=True, text=True
        )
        return done.stdout if done.returncode == 0 else None

    def list(self, path):
        return json.loads(self.kubectl("get", "--raw", path) or '{"items": []}')["items"]

    def nodes(self):
        return {node["metadata"]["name"] for node in self.list("/api/v1/nodes")}

    def requests(self):
        return self.list("/apis/certificates.k8s.io/v1/certificatesigningrequests")


class RealCluster(Cluster):
    def make_workload(self, folder):
        return RealWorkload(self, folder)

    def adapt(self, folder):
        """The manual's settings; then what goes without disks, add-ons and a cloud provider."""
        self.objects = {
            (kind, name): thing
            for (kind, name), thing in self.objects.items()
            if not name.startswith(self.pool)
        }
        policy = self.objects["SealPolicy", self.name]["spec"]
        policy["externalCA"] = {"vault": CA_VAULT, "intermediates": ["cluster"]}
        control_plane = self.objects["KubeadmControlPlane", self.control_plane]
        control_plane["spec"]["rolloutBefore"] = {"certificatesExpiryDays": 60}
        spec = control_plane["spec"]["kubeadmConfigSpec"]
        config = spec["clusterConfiguration"]
        config["controllerManager"]["extraArgs"]["root-ca-file"] = (
            "/etc/kubernetes/pki/ca-chain.crt"
        )

        infrastructure = self.objects["AzureCluster", self.name]
        infrastructure["metadata"]["annotations"] = {"cluster.x-k8s.io/managed-by": "test"}
        infrastructure["spec"]["controlPlaneEndpoint"] = {
            "host": ENDPOINT,
            "port": self.workload.port,
        }
        skipped = (f"controlplane.cluster.x-k8s.io/skip-{n}" for n in ["coredns", "kube-proxy"])
        control_plane["metadata"]["annotations"] = dict.fromkeys(skipped, "")
        config["imageRepository"], config["etcd"]["local"]["imageTag"] = REPOSITORY, ETCD_TAG
        del spec["diskSetup"], spec["mounts"]
        spec["verbosity"], spec["initConfiguration"]["skipPhases"] = 0, ["addon"]
        workers = self.objects["KubeadmConfigTemplate", self.workers]["spec"]["template"]["spec"]
        for step in [
            spec["initConfiguration"],
            spec["joinConfiguration"],
            workers["joinConfiguration"],
        ]:
            step["nodeRegistration"].pop("kubeletExtraArgs")
            step["nodeRegistration"] |= {
                "imagePullPolicy": "Never",
                "ignorePreflightErrors": IGNORED_CHECKS,
            }
        for thing in self.objects.values():
            thing["metadata"]["namespace"] = self.name
