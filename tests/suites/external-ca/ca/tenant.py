"""A cluster with an external CA, whose providers are replayed."""

import base64
import hmac
import json
import textwrap

from ca.signing import CA_VAULT, ENDPOINT
from rig.providers import CANARY, CLUSTER_NAME, CONTROL_PLANE, Tenant
from rig.stubs import ticket
from support.isolation import wait_for

PKI = "/etc/kubernetes/pki"
# Each CA's Secret, and its files.
STEMS = {"ca": "ca", "etcd": "etcd/ca", "proxy": "front-proxy-ca"}
JOIN = {"joinConfiguration": {"discovery": {"bootstrapToken": {}}, "controlPlane": {}}}
RAN = "/var/kubeadm-ran"


def second_ticket(stub):
    """The ticket of a control plane's certificates, as docs/format.md derives it."""
    first = ticket(stub)
    derived = hmac.digest(bytes.fromhex(first["key"]), b"bootseal certificates 1", "sha256")
    name, key = (hmac.digest(derived, word, "sha256").hex() for word in [b"name", b"key"])
    fields = {field: first[field] for field in ["version", "vault", "identities"]}
    fields |= {"mode": "shared", "name": first["name"][:-32] + name[:32], "key": key}
    return b"bootseal-ticket:" + base64.urlsafe_b64encode(json.dumps(fields).encode()).rstrip(b"=")


class SignedTenant(Tenant):
    def add_cluster(self):
        group = "controlplane.cluster.x-k8s.io"
        spec = {
            "controlPlaneEndpoint": {"host": ENDPOINT, "port": 9},
            "controlPlaneRef": {"apiGroup": group, "kind": "KubeadmControlPlane", "name": "cp"},
        }
        self.cluster = self.api.create("Cluster", self.namespace, self.name, spec=spec)
        chain = [{"name": "root-ca-file", "value": f"{PKI}/ca-chain.crt"}]
        config = {"clusterConfiguration": {"controllerManager": {"extraArgs": chain}}}
        spec = {"rollout": {"before": {"certificatesExpiryDays": 60}}, "kubeadmConfigSpec": config}
        self.api.create("KubeadmControlPlane", self.namespace, "cp", spec=spec)

    def assert_nothing_exposed(self):
        self.plain |= {f"{self.name}-kubeconfig"} & dict(
            self.plane.watcher.values(self.namespace)
        ).keys()
        super().assert_nothing_exposed()

    def switch_on(self, *intermediates, until="Ready", **spec):
        external = {"vault": CA_VAULT, "intermediates": intermediates}
        self.policy(until=until, externalCA=external, **spec)

    def authority(self, reason="Ready", words=""):
        """The record, once its status has this reason and these words."""

        def found():
            record = self.get("SealAuthority", self.name) or {}
            status = record.get("status", {})
            return status.get("reason") == reason and words in status["message"] and record

        try:
            return wait_for(f"{reason} {words}", found, 30)
        except AssertionError as error:
            raise AssertionError([it.get("status") for it in self.list("SealAuthority")]) from error

    def request(self, ca="cluster"):
        return self.authority("AwaitingCertificate")["spec"]["cas"][ca]["request"]

    def supply(self, text, ca="cluster"):
        self.patch("SealAuthority", self.name, {"spec": {"cas": {ca: {"certificate": text}}}})

    def text(self, suffix, key="tls.crt"):
        return self.value(f"{self.name}-{suffix}", key).decode()

    def theirs(self, suffix, **data):
        """Makes a CA's Secret as Cluster API does."""
        metadata = {"name": f"{self.name}-{suffix}", "labels": {CLUSTER_NAME: self.name}}
        fields = {"type": "cluster.x-k8s.io/secret", "stringData": data}
        return self.provider.create("Secret", self.namespace, metadata, **fields)

    def control_plane_payload(self):
        """In the kubeadm provider's layout, with all that the CAs' Secrets hold."""
        text = f"## template: jinja\n#cloud-config\n# {CANARY}\n\nwrite_files:\n"
        for suffix, stem in STEMS.items():
            for end in ["crt", "key"]:
                content = textwrap.indent(self.text(suffix, f"tls.{end}"), " " * 6)
                text += f"-   path: {PKI}/{stem}.{end}\n    content: |\n{content}      \n"
        return f"{text}runcmd:\n  - 'touch {RAN}'\n".encode()

    def control_plane(self, name, spec=None, **options):
        self.machine(name, labels={CONTROL_PLANE: ""}, **options)
        self.patch("KubeadmConfig", name, {"spec": spec or {}})
        self.write(name, self.control_plane_payload())

    def give_address(self, machine, address="10.0.0.4", name=None):
        kinds = {"InternalDNS": name or machine, "InternalIP": address}
        addresses = [{"type": kind, "address": value} for kind, value in kinds.items()]
        self.patch("AzureMachine", f"{machine}/status", {"status": {"addresses": addresses}})

    def is_certified(self, name):
        return not self.azure.is_revoked(second_ticket(self.stub(name)))

    def leaves(self, name):
        wait_for(f"the certificates of {name}", lambda: self.is_certified(name), 30)
        return json.loads(self.fetch(second_ticket(self.stub(name))))
