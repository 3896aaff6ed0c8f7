"""etcd and a real API server, as processes on loopback."""

import contextlib
import json
import socket
import subprocess

from rig.api import Api, Refused
from support.isolation import assert_isolated, wait_for

USERS = ["admin", "provider", "trusted"]
# Below the range that the kernel gives to outgoing connections.
PORTS = iter(range(20000, 30000))


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, f"{command[0]}: {done.stderr}"
    return done.stdout


def certificate(folder, names="IP:127.0.0.1", issuer=()):
    """Writes tls.crt and tls.key, and returns the first. By default it is self-signed."""
    folder.mkdir(exist_ok=True)
    run(
        *("openssl", "req", "-x509", "-nodes", "-days", "1", *issuer),
        *("-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"),
        *("-subj", "/CN=test", "-addext", f"subjectAltName={names}"),
        *("-addext", "basicConstraints=critical,CA:FALSE"),
        *("-keyout", folder / "tls.key", "-out", folder / "tls.crt"),
    )
    return (folder / "tls.crt").read_text()


def succeeds(call):
    try:
        call()
    except OSError, Refused:
        return False
    return True


class Server(contextlib.ExitStack):
    """All that it starts ends with it. `versions` gives the API version of each further kind."""

    def __init__(self, folder, versions):
        super().__init__()
        assert_isolated()
        self.folder, self.versions, self.port = folder, versions, next(PORTS)
        self.ca_file = folder / "api/tls.crt"

    def start(self, name, command, env=None):
        log = self.enter_context((self.folder / f"{name}.log").open("w"))
        process = subprocess.Popen(command, env=env, stdout=log, stderr=log)
        self.callback(process.wait)
        self.callback(process.kill)
        return process

    def start_servers(self, further_flags):
        """The API server takes the certificate in the folder `api`."""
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
        (folder / "users").write_text("".join(f"{u},{u},{u},system:masters\n" for u in USERS))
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
        } | further_flags
        self.start("api", ["kube-apiserver", *(f"--{k}={v}" for k, v in flags.items())])
        self.api = self.user("admin")
        wait_for("the API server", lambda: succeeds(lambda: self.api.send("GET", "/readyz")))
        self.admin = self.kubeconfig("admin", "admin")

    def start_controllers(self, *names):
        """Those of Kubernetes itself."""
        self.start(
            "kube-controller-manager",
            ["kube-controller-manager", f"--kubeconfig={self.admin}", "--leader-elect=false"]
            + [f"--controllers={','.join(names)}", "--secure-port=0", "--kube-api-qps=500"],
        )

    def kubectl(self, *arguments, **options):
        flags = [f"--kubeconfig={self.admin}", f"--cache-dir={self.folder}/cache"]
        return run("kubectl", *flags, *arguments, **options)

    def user(self, token):
        return Api(self.port, self.ca_file, token, self.versions)

    def kubeconfig(self, name, token, namespace="default"):
        server = f"https://127.0.0.1:{self.port}"
        cluster = {"server": server, "certificate-authority": str(self.ca_file)}
        context = {"cluster": "it", "user": "it", "namespace": namespace}
        config = {
            "clusters": [{"name": "it", "cluster": cluster}],
            "users": [{"name": "it", "user": {"token": token}}],
            "contexts": [{"name": "it", "context": context}],
            "current-context": "it",
        }
        path = self.folder / f"{name}.kubeconfig"
        path.write_text(json.dumps(config))
        return str(path)
