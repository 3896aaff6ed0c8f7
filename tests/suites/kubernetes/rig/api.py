"""A small client for the API server."""

import http.client
import json
import re
import ssl
import threading
import time

CAPI = "cluster.x-k8s.io"
INFRASTRUCTURE = "infrastructure.cluster.x-k8s.io"
BOOTSTRAP = "bootstrap.cluster.x-k8s.io"
STAND_INS = {
    "Cluster": CAPI,
    "Machine": CAPI,
    "MachinePool": CAPI,
    "AzureMachine": INFRASTRUCTURE,
    "AzureMachinePool": INFRASTRUCTURE,
    "KubeadmConfig": BOOTSTRAP,
    "KubeadmControlPlane": f"controlplane.{CAPI}",
}
BUILT_IN = {
    "Namespace": "v1",
    "Secret": "v1",
    "ServiceAccount": "v1",
    "Service": "v1",
    "Event": "events.k8s.io/v1",
    "Deployment": "apps/v1",
    "Job": "batch/v1",
    "Lease": "coordination.k8s.io/v1",
    "CustomResourceDefinition": "apiextensions.k8s.io/v1",
    "MutatingWebhookConfiguration": "admissionregistration.k8s.io/v1",
    "ValidatingAdmissionPolicyBinding": "admissionregistration.k8s.io/v1",
    "SealPolicy": "capi.bootseal/v1",
    "SealBinding": "capi.bootseal/v1",
    "ClusterRole": "rbac.authorization.k8s.io/v1",
    "SealAuthority": "capi.bootseal/v1",
    "Seal": "capi.bootseal/v1",
    "SealVault": "capi.bootseal/v1",
}


def plural(kind):
    return re.sub("y$", "ie", kind.lower()) + "s" if kind.startswith("Seal") else kind.lower() + "s"


class Refused(Exception):
    def __init__(self, code, message):
        super().__init__(f"{code} {message}")
        self.code = code


class Api:
    def __init__(self, port, ca_file, token, versions):
        self.port, self.token = port, token
        self.tls = ssl.create_default_context(cafile=ca_file)
        self.versions = BUILT_IN | versions
        self.local = threading.local()

    def connect(self):
        return http.client.HTTPSConnection("127.0.0.1", self.port, context=self.tls)

    def path(self, kind, namespace=None, name=None):
        version = self.versions[kind]
        parts = ["/api" if version == "v1" else "/apis", version]
        parts += ["namespaces", namespace] if namespace else []
        return "/".join([*parts, plural(kind), *([name] if name else [])])

    def send(self, method, path, body=None):
        """The answer's JSON. Its warnings are left in `local.warnings`."""
        # The API server closes a connection that has been idle for 90 s.
        is_open = time.monotonic() < getattr(self.local, "open_until", 0)
        connection = self.local.connection if is_open else self.connect()
        self.local.open_until = 0
        kind = "application/json"
        if method == "PATCH":
            kind = f"application/{'json' if isinstance(body, list) else 'merge'}-patch+json"
        headers = {"Authorization": f"Bearer {self.token}", "Content-Type": kind}
        connection.request(method, path, None if body is None else json.dumps(body), headers)
        answer = connection.getresponse()
        text = answer.read().decode()
        self.local.connection, self.local.open_until = connection, time.monotonic() + 60
        self.local.warnings = answer.headers.get_all("Warning") or []
        parsed = json.loads(text) if text.startswith("{") else {"message": text}
        if answer.status >= 400:
            raise Refused(answer.status, parsed.get("message"))
        return parsed

    def create(self, kind, namespace, metadata, query="", **fields):
        metadata = {"name": metadata} if isinstance(metadata, str) else metadata
        body = {**fields, "apiVersion": self.versions[kind], "kind": kind, "metadata": metadata}
        return self.send("POST", self.path(kind, namespace) + query, body)

    def get(self, kind, namespace, name):
        try:
            return self.send("GET", self.path(kind, namespace, name))
        except Refused as refusal:
            if refusal.code != 404:
                raise
            return None

    def list(self, kind, namespace=None):
        return self.send("GET", self.path(kind, namespace))["items"]

    def patch(self, kind, namespace, name, patch):
        return self.send("PATCH", self.path(kind, namespace, name), patch)

    def delete(self, kind, namespace, name):
        return self.send("DELETE", self.path(kind, namespace, name))

    def watch(self, kind):
        """Starts at once, and gives every version of every object from then on."""
        version = self.send("GET", self.path(kind) + "?limit=1")["metadata"]["resourceVersion"]
        connection = self.connect()
        path = f"{self.path(kind)}?watch=1&resourceVersion={version}"
        connection.request("GET", path, headers={"Authorization": f"Bearer {self.token}"})
        return (json.loads(line)["object"] for line in connection.getresponse())
