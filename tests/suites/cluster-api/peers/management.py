"""A management cluster with the real providers: their definitions, webhooks, roles and programs."""

import base64
import json
import urllib.request

import yaml
from rig.api import BOOTSTRAP, CAPI, INFRASTRUCTURE
from rig.plane import Plane
from rig.server import PORTS, certificate, run, succeeds
from support.emulator import CACHE
from support.isolation import wait_for

# The life of a join token, in seconds. Cluster API's default is 15 minutes.
TOKEN_LIFE = 45
CLUSTERCTL = CACHE / "capi/bin/clusterctl"
VERSIONS = {
    **dict.fromkeys(["Cluster", "Machine", "MachineDeployment", "MachinePool"], f"{CAPI}/v1beta2"),
    **dict.fromkeys(
        ["AzureCluster", "AzureMachine", "AzureMachinePool"], f"{INFRASTRUCTURE}/v1beta1"
    ),
    "KubeadmConfig": f"{BOOTSTRAP}/v1beta2",
    "KubeadmControlPlane": f"controlplane.{CAPI}/v1beta2",
}
# Each program's module, manifests and further arguments. These only shorten waits.
PROVIDERS = {
    "core": ("capi", "core/config/default", []),
    "bootstrap": (
        "capi",
        "bootstrap/kubeadm/config/default",
        [f"--bootstrap-token-ttl={TOKEN_LIFE}s"],
    ),
    "control-plane": ("capi", "controlplane/kubeadm/config/default", []),
    "azure": (
        "capz",
        "config/capz",
        ["--debouncing-timer=1s", "--reconciler-requeue=2s", "--sync-period=10s"],
    ),
}
# CAPZ needs Azure Service Operator only for AKS, and for the network of a cluster that it manages.
VARIABLES = {"EXP_ASO_API": "false", "EXP_KUBEADM_BOOTSTRAP_FORMAT_IGNITION": "true"}


def clusterctl_env(home):
    return {"HOME": str(home), "CLUSTERCTL_DISABLE_VERSIONCHECK": "true"}


def substitute(folder, text, variables):
    return run(CLUSTERCTL, "generate", "yaml", input=text, env=clusterctl_env(folder) | variables)


def client_configs(thing):
    """The places in an object that say where a webhook is."""
    hooks = thing.get("webhooks") or [thing.get("spec", {}).get("conversion", {}).get("webhook")]
    return [hook["clientConfig"] for hook in hooks if hook]


class Management(Plane):
    # CAPZ's role lacks what OwnerReferencesPermissionEnforcement asks for.
    FLAGS = {}

    def __init__(self, folder, cloud, arguments):
        super().__init__(folder, cloud.azure, arguments=arguments)
        self.versions, self.cloud, self.providers = VERSIONS, cloud, {}

    def __enter__(self):
        super().__enter__()
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            for name, (pod, namespace, webhook) in self.providers.items():
                url = (
                    f"http://127.0.0.1:{self.start_provider(name, pod, namespace, webhook)}/readyz"
                )
                wait_for(name, lambda url=url: succeeds(lambda: opener.open(url).close()))
        except BaseException:
            self.close()
            raise
        return self

    def install_providers(self):
        """As `clusterctl init` does, with processes for pods and no cert-manager."""
        bundle = base64.b64encode(certificate(self.folder / "providers").encode()).decode()
        objects = []
        for name, (module, manifests, _) in PROVIDERS.items():
            text = self.kubectl("kustomize", CACHE / module / "source" / manifests)
            text, port = substitute(self.folder, text, VARIABLES), next(PORTS)
            for thing in yaml.load_all(text, yaml.CSafeLoader):
                thing["metadata"].setdefault("labels", {})["clusterctl.cluster.x-k8s.io"] = ""
                for config in client_configs(thing):
                    url = f"https://127.0.0.1:{port}{config.pop('service')['path']}"
                    config |= {"url": url, "caBundle": bundle}
                if thing["kind"] == "Deployment":
                    pod = thing["spec"]["template"]["spec"]
                    self.providers[name] = (pod, thing["metadata"]["namespace"], port)
                elif not thing["apiVersion"].startswith("cert-manager.io"):
                    objects.append(thing)
        everything = {"apiVersion": "v1", "kind": "List", "items": objects}
        self.kubectl("create", "--validate=false", "-f-", input=json.dumps(everything, default=str))

    def start_provider(self, name, pod, namespace, webhook):
        """Under its own account. Returns the port of its health check."""
        module, _, further = PROVIDERS[name]
        health = next(PORTS)
        arguments = [
            *pod["containers"][0]["args"],
            *further,
            "--leader-elect=false",
            "--diagnostics-address=0",
            f"--health-addr=127.0.0.1:{health}",
            f"--webhook-port={webhook}",
            f"--webhook-cert-dir={self.folder / 'providers'}",
        ]
        env = {"KUBECONFIG": self.account(pod["serviceAccountName"], namespace), **self.cloud.env}
        self.start(name, [CACHE / module / "bin" / name, *arguments], env)
        return health
