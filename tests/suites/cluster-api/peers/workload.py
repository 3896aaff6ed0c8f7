"""A workload cluster: a real API server under the payload's CA, so its join tokens are real.

What kubeadm and the kubelet would add to it is written here.
"""

import hashlib
import io
import json
import subprocess
import time
import urllib.parse

import yaml
from rig.api import Refused
from rig.server import Server, certificate, run

VERSION = "v1.34.3"
CONTROL_PLANE = "node-role.kubernetes.io/control-plane"
READY = [{"type": "Ready", "status": "True"}]


def files_of(payload):
    """Of a fill, an Ignition config or a cloud-config."""
    if payload.startswith(b"bootseal-fill:1\n"):
        *_, index, rest = payload.split(b"\n", 3)
        pieces = io.BytesIO(rest)
        return {to.get("file", ""): pieces.read(size).decode() for to, size in json.loads(index)}
    if payload.startswith(b"{"):
        sources = {
            f["path"]: f["contents"]["source"] for f in json.loads(payload)["storage"]["files"]
        }
        return {path: urllib.parse.unquote(url.split(",", 1)[1]) for path, url in sources.items()}
    return {f["path"]: f["content"] for f in yaml.safe_load(payload)["write_files"]}


class Workload(Server):
    def __init__(self, folder):
        super().__init__(folder, dict.fromkeys(["Node", "Pod", "ConfigMap"], "v1"))
        self.ca_file = folder / "ca.crt"
        # Each CA key and token that a payload has had, for the search for leaks.
        self.secrets = set()

    def run_kubeadm(self, vm, payload):
        files = files_of(payload)
        places = ("/run/kubeadm/", "/etc/kubeadm.yml")
        (config,) = [text for path, text in files.items() if path.startswith(places)]
        config = {document["kind"]: document for document in yaml.safe_load_all(config) if document}
        if key := files.get("/etc/kubernetes/pki/ca.key"):
            self.secrets.add(key.splitlines()[1])
        if "InitConfiguration" in config:
            self.initialise(files, config["ClusterConfiguration"])
        elif not self.admits(config["JoinConfiguration"]["discovery"]["bootstrapToken"]):
            return "dead token"
        self.register(vm, is_control_plane=bool(key))
        return "joined"

    def initialise(self, files, config):
        api, key = self.folder / "api", self.folder / "ca.key"
        self.ca_file.write_text(files["/etc/kubernetes/pki/ca.crt"])
        key.write_text(files["/etc/kubernetes/pki/ca.key"])
        certificate(api, issuer=("-CA", self.ca_file, "-CAkey", key))
        self.start_servers(
            {
                "client-ca-file": self.ca_file,
                "enable-bootstrap-token-auth": "true",
                "disable-admission-plugins": "ServiceAccount,TaintNodesByCondition",
            }
        )
        self.start_controllers("tokencleaner", "podgc")
        data = {"ClusterConfiguration": yaml.safe_dump(config)}
        self.api.create("ConfigMap", "kube-system", "kubeadm-config", data=data)

    def admits(self, discovery):
        self.secrets.add(discovery["token"])
        public = run("openssl", "x509", "-pubkey", "-noout", "-in", self.ca_file).encode()
        to_der = ["openssl", "pkey", "-pubin", "-outform", "DER"]
        der = subprocess.run(to_der, input=public, capture_output=True, check=True).stdout
        assert discovery["caCertHashes"] == [f"sha256:{hashlib.sha256(der).hexdigest()}"]
        try:
            self.user(discovery["token"]).send("GET", "/api")
        except Refused as refusal:
            assert refusal.code == 401
            return False
        return True

    def register(self, vm, is_control_plane):
        taints = [{"key": CONTROL_PLANE, "effect": "NoSchedule"}] if is_control_plane else []
        now = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
        ready = [{**condition, "lastTransitionTime": now} for condition in READY]
        calm = ["MemoryPressure", "DiskPressure", "PIDPressure"]
        conditions = ready + [{"type": kind, "status": "False"} for kind in calm]
        self.api.create(
            "Node",
            None,
            {"name": vm.name, "labels": {taint["key"]: "" for taint in taints}},
            spec={"providerID": f"azure://{vm.id}", "taints": taints},
            status={"conditions": conditions, "nodeInfo": {"kubeletVersion": VERSION}},
        )
        for component in ["kube-apiserver", "kube-controller-manager", "kube-scheduler"] * len(
            taints
        ):
            name = f"{component}-{vm.name}"
            metadata = {"name": name, "labels": {"tier": "control-plane", "component": component}}
            metadata["annotations"] = {"kubernetes.io/config.mirror": ""}
            spec = {"nodeName": vm.name, "containers": [{"name": component, "image": component}]}
            self.api.create("Pod", "kube-system", metadata, spec=spec)
            status = {"phase": "Running", "conditions": ready}
            self.api.patch("Pod", "kube-system", f"{name}/status", {"status": status})

    def nodes(self):
        if not hasattr(self, "admin"):
            return set()
        return {node["metadata"]["name"] for node in self.api.list("Node")}
