"""A management cluster without nodes: etcd, an API server, the garbage collector and the chart."""

import base64
import contextlib
import http.client
import json
import os
import socket
import subprocess
import threading
import time
import urllib.request
from pathlib import Path

from rig.api import STAND_INS, Api, Refused, plural
from support.emulator import PROGRAMS, REPOSITORY
from support.isolation import assert_isolated, wait_for

CHART = REPOSITORY / "packaging/helm/bootseal"
SYSTEM = "bootseal-system"
USERS = ["admin", "provider", "mover", "trusted"]
AGENT_URL = "https://downloads.example.com/bootseal-agent"
EXEMPT_NAMESPACE = "exempt-by-the-operator"
STUB = b'Content-Type: multipart/mixed; boundary="bootseal-stub"\n'
# Below the range that the kernel gives to outgoing connections.
PORTS = iter(range(20000, 30000))


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, f"{command[0]}: {done.stderr}"
    return done.stdout


def certificate(folder):
    """Writes a self-signed tls.crt and tls.key, and returns the first."""
    folder.mkdir(exist_ok=True)
    run(
        *("openssl", "req", "-x509", "-nodes", "-days", "1"),
        *("-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"),
        *("-subj", "/CN=test", "-addext", "subjectAltName=IP:127.0.0.1"),
        *("-addext", "basicConstraints=critical,CA:FALSE"),
        *("-keyout", folder / "tls.key", "-out", folder / "tls.crt"),
    )
    return (folder / "tls.crt").read_text()


def succeeds(call):
    try:
        call()
    except (OSError, Refused):
        return False
    return True


class Replica:
    """The chart's container as a process: its arguments and its account, with the emulator."""

    def __init__(self, plane, *arguments):
        self.webhook, self.health = next(PORTS), next(PORTS)
        self.log = plane.folder / f"controller-{self.health}.log"
        pod = plane.api.get("Deployment", SYSTEM, "bootseal")["spec"]["template"]["spec"]
        own = [
            f"--certificates={plane.folder / 'webhook'}",
            f"--webhook-address=127.0.0.1:{self.webhook}",
            f"--health-address=127.0.0.1:{self.health}",
            *arguments,
        ]
        flags = {flag.split("=")[0] for flag in own}
        given = [flag for flag in pod["containers"][0]["args"] if flag.split("=")[0] not in flags]
        env = {**plane.azure.env, "KUBECONFIG": plane.account(pod["serviceAccountName"])}
        env["AZURE_FEDERATED_TOKEN_FILE"] = str(plane.folder / "federated-token")
        (plane.folder / "federated-token").write_text(env.pop("AZURE_CLIENT_SECRET"))
        command = [PROGRAMS / "bootseal-controller", *given, *own]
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


class Plane(contextlib.ExitStack):
    def __init__(self, folder, azure, contract="v1beta2", arguments=()):
        super().__init__()
        assert_isolated()
        self.folder, self.azure, self.contract, self.arguments = folder, azure, contract, arguments
        self.port, self.replicas = next(PORTS), []

    def __enter__(self):
        try:
            self.start_servers()
            self.install()
            self.watcher = Watcher(self.api)
            self.serve(self.replica())
        except BaseException:
            self.close()
            raise
        return self

    def start(self, name, command, env=None):
        log = self.enter_context((self.folder / f"{name}.log").open("w"))
        process = subprocess.Popen(command, env=env, stdout=log, stderr=log)
        self.callback(process.wait)
        self.callback(process.kill)
        return process

    def start_servers(self):
        folder, etcd = self.folder, next(PORTS)
        client, peer = f"http://127.0.0.1:{etcd}", f"http://127.0.0.1:{next(PORTS)}"
        # In memory, so that a busy disk does not decide the outcome. The mount is this test's own.
        (folder / "etcd").mkdir()
        run("mount", "-t", "tmpfs", "tmpfs", folder / "etcd")
        self.callback(run, "umount", folder / "etcd")
        self.start(
            "etcd",
            ["etcd", f"--data-dir={folder}/etcd/data", f"--initial-cluster=default={peer}"]
            + [f"--listen-client-urls={client}", f"--advertise-client-urls={client}"]
            + [f"--listen-peer-urls={peer}", f"--initial-advertise-peer-urls={peer}"],
        )
        wait_for("etcd", lambda: succeeds(lambda: socket.create_connection(("127.0.0.1", etcd))))
        certificate(folder / "api")
        (folder / "users").write_text("".join(f"{u},{u},{u},system:masters\n" for u in USERS))
        rule = {"level": "Metadata", "resources": [{"resources": ["secrets"]}]}
        audit = {"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "rules": [rule]}
        (folder / "audit.json").write_text(json.dumps({**audit, "omitStages": ["RequestReceived"]}))
        flags = {
            "etcd-servers": client,
            "bind-address": "127.0.0.1",
            "advertise-address": "127.0.0.1",
            "secure-port": self.port,
            "endpoint-reconciler-type": "none",
            "service-cluster-ip-range": "192.0.2.0/24",
            "tls-cert-file": folder / "api/tls.crt",
            "tls-private-key-file": folder / "api/tls.key",
            "service-account-issuer": "https://127.0.0.1",
            "service-account-key-file": folder / "api/tls.crt",
            "service-account-signing-key-file": folder / "api/tls.key",
            "token-auth-file": folder / "users",
            "authorization-mode": "RBAC",
            "enable-admission-plugins": "OwnerReferencesPermissionEnforcement",
            "audit-policy-file": folder / "audit.json",
            "audit-log-path": folder / "audit.log",
        }
        self.start("api", ["kube-apiserver", *(f"--{k}={v}" for k, v in flags.items())])
        self.api = self.user("admin")
        wait_for("the API server", lambda: succeeds(lambda: self.api.send("GET", "/readyz")))
        self.admin = self.kubeconfig("admin", "admin")

    def install(self):
        for kind, group in STAND_INS.items():
            schema = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
            version = {"name": self.contract, "served": True, "storage": True}
            version |= {"schema": {"openAPIV3Schema": schema}, "subresources": {"status": {}}}
            names = {"kind": kind, "plural": plural(kind)}
            spec = {"group": group, "names": names, "scope": "Namespaced", "versions": [version]}
            self.api.create("CustomResourceDefinition", None, f"{plural(kind)}.{group}", spec=spec)
        labels = {"pod-security.kubernetes.io/warn": "restricted"}
        self.api.create("Namespace", None, {"name": SYSTEM, "labels": labels})
        values = {
            "image": {"repository": "example.com/bootseal-controller"},
            "allow": {
                "vaults": ["emulator"],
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
        (self.folder / "values.json").write_text(json.dumps(values))
        install = self.helm("install", "bootseal", CHART, "-f", self.folder / "values.json")
        _, self.helm_warnings = install.communicate()
        assert install.returncode == 0, self.helm_warnings
        self.start(
            "collector",
            ["kube-controller-manager", f"--kubeconfig={self.admin}", "--leader-elect=false"]
            + ["--controllers=garbagecollector", "--secure-port=0", "--kube-api-qps=500"],
        )

    def helm(self, *arguments):
        env = {"PATH": os.environ["PATH"], "HOME": str(self.folder), "KUBECONFIG": self.admin}
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        process = subprocess.Popen(["helm", "-n", SYSTEM, *arguments], env=env, **pipes)
        self.callback(process.kill)
        return process

    def kubectl(self, *arguments, **options):
        flags = [f"--kubeconfig={self.admin}", f"--cache-dir={self.folder}/cache"]
        return run("kubectl", *flags, *arguments, **options)

    def user(self, token):
        return Api(self.port, self.folder / "api/tls.crt", token, self.contract)

    def kubeconfig(self, name, token):
        server = f"https://127.0.0.1:{self.port}"
        cluster = {"server": server, "certificate-authority": str(self.folder / "api/tls.crt")}
        context = {"cluster": "it", "user": "it", "namespace": SYSTEM}
        config = {
            "clusters": [{"name": "it", "cluster": cluster}],
            "users": [{"name": "it", "user": {"token": token}}],
            "contexts": [{"name": "it", "context": context}],
            "current-context": "it",
        }
        path = self.folder / f"{name}.kubeconfig"
        path.write_text(json.dumps(config))
        path.chmod(0o600)
        return str(path)

    def token(self, account):
        path = self.api.path("ServiceAccount", SYSTEM, account) + "/token"
        return self.api.send("POST", path, {"spec": {}})["status"]["token"]

    def account(self, name):
        return self.kubeconfig(name, self.token(name))

    def replica(self, *arguments):
        self.replicas.append(Replica(self, *arguments))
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

    def audit(self):
        lines = (self.folder / "audit.log").read_text().splitlines(keepends=True)
        return [json.loads(line) for line in lines if line.endswith("\n")]
