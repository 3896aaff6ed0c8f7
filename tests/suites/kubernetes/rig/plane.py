"""A management cluster without nodes: etcd, an API server, the garbage collector and the chart."""

import base64
import contextlib
import http.client
import json
import os
import subprocess
import threading
import time
import urllib.request
from pathlib import Path

from rig.api import STAND_INS, plural
from rig.server import PORTS, Server, certificate, succeeds
from support.emulator import PROGRAMS, REPOSITORY
from support.isolation import wait_for

CHART = REPOSITORY / "packaging/helm/bootseal"
SYSTEM = "bootseal-system"
# A vault that policies may name, for a test to make.
PROVISIONED = "provisioned"
AGENT_URL = "https://downloads.example.com/bootseal-agent"
EXEMPT_NAMESPACE = "exempt-by-the-operator"
# How a stub starts, for each guest.
STUB = (
    b'Content-Type: multipart/mixed; boundary="bootseal-stub"\n',
    b'{"storage":{"files":[{"path":"/etc/bootseal/ignition/ticket"',
)


class Replica:
    """The chart's container as a process: its arguments and its account, with the emulator."""

    def __init__(self, plane, *arguments, deployment="bootseal"):
        self.webhook, self.health = next(PORTS), next(PORTS)
        self.log = plane.folder / f"controller-{self.health}.log"
        pod = plane.api.get("Deployment", SYSTEM, deployment)["spec"]["template"]["spec"]
        own = [f"--health-address=127.0.0.1:{self.health}", *arguments]
        if deployment == "bootseal":
            own.append(f"--certificates={plane.folder / 'webhook'}")
            own.append(f"--webhook-address=127.0.0.1:{self.webhook}")
        flags = {flag.split("=")[0] for flag in own}
        given = [flag for flag in pod["containers"][0]["args"] if flag.split("=")[0] not in flags]
        env = {**plane.azure.env, "KUBECONFIG": plane.account(pod["serviceAccountName"])}
        env |= {entry["name"]: entry["value"] for entry in pod["containers"][0].get("env", [])}
        env["AZURE_FEDERATED_TOKEN_FILE"] = str(plane.folder / "federated-token")
        (plane.folder / "federated-token").write_text(env.pop("AZURE_CLIENT_SECRET"))
        command = [*plane.program, *given, *own]
        self.process = plane.start(self.log.stem, command, env)
        wait_for("a ready replica", lambda: succeeds(lambda: self.get("/readyz")), 20)

    def get(self, path):
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(f"http://127.0.0.1:{self.health}{path}", timeout=10) as answer:
            return answer.read().decode()

    def metric(self, name):
        lines = [line.rsplit(" ", 1) for line in self.get("/metrics").splitlines()]
        return float(dict(lines)[f"bootseal_{name}"])

    def peak_mib(self):
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(status.split("VmHWM:")[1].split()[0]) / 1024

    def inspectors(self):
        threads = Path(f"/proc/{self.process.pid}/task").glob("*/children")
        return [int(child) for thread in threads for child in thread.read_text().split()]

    def is_running(self):
        return self.process.poll() is None

    def kill(self):
        self.process.kill()
        self.process.wait()


class Watcher(threading.Thread):
    """Stands in for CAPZ, which may read any version of a Secret's `value`."""

    def __init__(self, api):
        super().__init__(daemon=True)
        self.api, self.events, self.seen = api, api.watch("Secret"), []
        self.start()

    def run(self):
        with contextlib.suppress(OSError, http.client.HTTPException):
            for secret in self.events:
                meta, value = secret["metadata"], secret.get("data", {}).get("value")
                value = value and base64.b64decode(value)
                self.seen.append((meta["namespace"], meta["name"], value, time.monotonic()))

    def values(self, namespace):
        """Each name and `value` so far. A marker shows that the watch has caught up."""
        marker = self.api.create("Secret", "default", {"generateName": "marker-"})["metadata"]
        wait_for("the watcher", lambda: any(seen[1] == marker["name"] for seen in self.seen))
        return [(name, value) for at, name, value, _ in self.seen if at == namespace and value]


class Plane(Server):
    """Cluster API's kinds are defined by stand-ins, in the API version `contract`."""

    FLAGS = {"enable-admission-plugins": "OwnerReferencesPermissionEnforcement"}

    def __init__(self, folder, azure, contract="v1beta2", arguments=()):
        super().__init__(folder, {k: f"{group}/{contract}" for k, group in STAND_INS.items()})
        self.azure, self.contract, self.arguments, self.replicas = azure, contract, arguments, []
        self.further_values = {}
        self.chart, self.program = CHART, [PROGRAMS / "bootseal-controller"]

    def __enter__(self):
        try:
            certificate(self.folder / "api")
            self.start_servers(self.FLAGS | self.audit_flags())
            self.install_providers()
            self.install_chart()
            self.start_controllers("garbagecollector", "clusterrole-aggregation")
            self.watcher = Watcher(self.api)
            self.serve(self.replica())
        except BaseException:
            self.close()
            raise
        return self

    def audit_flags(self):
        rule = {"level": "Metadata", "resources": [{"resources": ["secrets"]}]}
        audit = {"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "rules": [rule]}
        policy = self.folder / "audit.json"
        policy.write_text(json.dumps({**audit, "omitStages": ["RequestReceived"]}))
        return {"audit-policy-file": policy, "audit-log-path": self.folder / "audit.log"}

    def install_providers(self):
        for kind, group in STAND_INS.items():
            schema = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
            version = {"name": self.contract, "served": True, "storage": True}
            version |= {"schema": {"openAPIV3Schema": schema}, "subresources": {"status": {}}}
            names = {"kind": kind, "plural": plural(kind)}
            spec = {"group": group, "names": names, "scope": "Namespaced", "versions": [version]}
            self.api.create("CustomResourceDefinition", None, f"{plural(kind)}.{group}", spec=spec)

    def install_chart(self):
        labels = {"pod-security.kubernetes.io/warn": "restricted"}
        self.api.create("Namespace", None, {"name": SYSTEM, "labels": labels})
        values = {
            "image": {"repository": "example.com/bootseal-controller"},
            "allow": {
                "vaults": ["emulator", PROVISIONED],
                "subscriptions": [self.azure.variables["AZURE_SUBSCRIPTION_ID"]],
                "agentURLs": [AGENT_URL],
            },
            "exemptNamespaces": [EXEMPT_NAMESPACE],
            "admission": {
                "existingSecret": "tls",
                "caBundle": certificate(self.folder / "webhook"),
            },
            "extraArgs": list(self.arguments),
        }
        for name, further in self.further_values.items():
            values[name] = values.get(name, {}) | further
        (self.folder / "values.json").write_text(json.dumps(values))
        install = self.helm("install", "bootseal", self.chart, "-f", self.folder / "values.json")
        _, self.helm_warnings = install.communicate()
        assert install.returncode == 0, self.helm_warnings

    def helm(self, *arguments):
        env = {"PATH": os.environ["PATH"], "HOME": str(self.folder), "KUBECONFIG": self.admin}
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        process = subprocess.Popen(["helm", "-n", SYSTEM, *arguments], env=env, **pipes)
        self.callback(process.kill)
        return process

    def token(self, account, namespace=SYSTEM):
        path = self.api.path("ServiceAccount", namespace, account) + "/token"
        return self.api.send("POST", path, {"spec": {}})["status"]["token"]

    def account(self, name, namespace=SYSTEM):
        return self.kubeconfig(name, self.token(name, namespace), namespace)

    def replica(self, *arguments, **options):
        self.replicas.append(Replica(self, *arguments, **options))
        return self.replicas[-1]

    def serve(self, replica):
        """Does the Service's job: sends the webhook's requests to this replica."""
        self.controller = replica
        url = f"https://127.0.0.1:{replica.webhook}/hold"
        self.change_webhook({"clientConfig": {"service": None, "url": url}})

    def change_webhook(self, changes):
        kind = "MutatingWebhookConfiguration"
        (hook,) = self.api.get(kind, None, "bootseal")["webhooks"]
        config = hook["clientConfig"] | changes.get("clientConfig", {})
        hook |= changes | {"clientConfig": config}
        self.api.patch(kind, None, "bootseal", {"webhooks": [hook]})
        # The API server learns of it by a watch, and does not say when.
        time.sleep(1)

    def audit(self):
        lines = (self.folder / "audit.log").read_text().splitlines(keepends=True)
        return [json.loads(line) for line in lines if line.endswith("\n")]
