"""The calls that Cluster API's controllers make, replayed, for orders and faults that the real
ones cannot be made to show at will. The suite cluster-api runs those."""

import base64
import copy
import secrets
import textwrap

from rig.api import BOOTSTRAP, INFRASTRUCTURE, Refused
from rig.leaks import assert_no_leak
from rig.plane import STUB
from rig.server import succeeds
from support.isolation import wait_for

CLUSTER = "prod"
CLUSTER_NAME = "cluster.x-k8s.io/cluster-name"
CONTROL_PLANE = "cluster.x-k8s.io/control-plane"
SUBSCRIPTION = "00000000-0000-0000-0000-000000000000"
CREATE = {"create": {"subscriptionID": SUBSCRIPTION, "resourceGroup": "example-rg"}}
HELD = "bootseal-payload"
# In every payload, so that one search finds a leak of any.
CANARY = f"canary{secrets.token_hex(8)}"


def among(operator):
    return {"matchExpressions": [{"key": CONTROL_PLANE, "operator": operator}]}


def identity(name):
    group = f"/subscriptions/{SUBSCRIPTION}/resourceGroups/example-rg"
    return f"{group}/providers/Microsoft.ManagedIdentity/userAssignedIdentities/{name}"


def payload(filler=0, files=()):
    """As the kubeadm provider writes it, with a new token and `filler` random bytes."""
    token = f"{secrets.token_hex(3)}.{secrets.token_hex(8)}"
    join = f"token: {token}\nname: '{{{{ ds.meta_data[\"local_hostname\"] }}}}'\nid: {CANARY}"
    noise = base64.encodebytes(secrets.token_bytes(filler)).decode()
    text = "## template: jinja\n#cloud-config\nwrite_files:\n"
    for path, content in [("/run/kubeadm/join.yaml", join), ("/etc/noise", noise), *files]:
        text += f"- path: {path}\n  content: |\n{textwrap.indent(content, '    ')}\n"
    return f"{text}runcmd:\n- kubeadm join --config /run/kubeadm/join.yaml\n".encode()


def owner(thing):
    meta = thing["metadata"]
    reference = {"apiVersion": thing["apiVersion"], "kind": thing["kind"], "controller": True}
    return [{**reference, "name": meta["name"], "uid": meta["uid"]}]


class Tenant:
    """A namespace with one Cluster. A machine's objects all have the machine's name."""

    def __init__(self, plane, namespace, cluster=True):
        self.plane, self.azure, self.api, self.namespace = plane, plane.azure, plane.api, namespace
        self.provider = plane.user("provider")
        self.name, self.configs = CLUSTER, {}
        # The Secrets that a test expects to see plaintext in.
        self.plain = set()
        self.api.create("Namespace", None, namespace)
        if cluster:
            self.add_cluster()

    def add_cluster(self):
        self.cluster = self.api.create("Cluster", self.namespace, CLUSTER, spec={})

    def get(self, kind, name):
        return self.api.get(kind, self.namespace, name)

    def list(self, kind):
        return self.api.list(kind, self.namespace)

    def patch(self, kind, name, patch):
        return self.api.patch(kind, self.namespace, name, patch)

    def delete(self, kind, name):
        return self.api.delete(kind, self.namespace, name)

    def pause(self, paused=True):
        self.patch("Cluster", CLUSTER, {"spec": {"paused": paused}})

    def policy(self, name="main", until="Ready", **spec):
        default = {"vault": {"name": "emulator"}, "identities": [identity("reader")]}
        spec = {"clusterName": CLUSTER, **default, **spec}
        self.api.create("SealPolicy", self.namespace, name, spec=spec)
        if until:
            self.await_condition(until, policy=name)

    def add_other_cluster(self, name, **labels):
        """Another Cluster in this namespace, with a view of it like this one."""
        other = copy.copy(self)
        other.name, metadata = name, {"name": name, "labels": labels}
        other.cluster = self.api.create("Cluster", self.namespace, metadata, spec={})
        return other

    def status(self, policy="main"):
        return self.get("SealPolicy", policy).get("status", {})

    def await_condition(self, kind, status="True", reason=None, policy="main"):
        def found():
            for condition in self.status(policy).get("conditions", []):
                if (condition["type"], condition["status"]) == (kind, status):
                    return reason in (None, condition["reason"]) and condition

        return wait_for(f"{kind}={status} {reason or ''} on {policy}", found, 30)

    def await_counts(self, policy="main", **counts):
        wanted = dict.fromkeys(["held", "sealed", "refused", "exempt", "unprotected"], 0) | counts
        wait_for(f"{wanted}", lambda: wanted.items() <= self.status(policy).items(), 30)
        return {finding["machine"]: finding for finding in self.status(policy)["findings"]}

    def await_event(self, name, reason):
        def notes():
            about = [e for e in self.list("Event") if e["regarding"]["name"] == name]
            return [event["note"] for event in about if event["reason"] == reason]

        return wait_for(f"the Event {reason} on {name}", notes, 30)[0]

    def machine(self, name, pool=False, attached="reader", os="Linux", bootstrap=None, **metadata):
        kind = "MachinePool" if pool else "Machine"
        labels = {CLUSTER_NAME: self.name, **metadata.pop("labels", {})}

        def reference(kind, group):
            if self.plane.contract == "v1beta1":
                return {"apiVersion": f"{group}/v1beta1", "kind": kind, "name": name}
            return {"apiGroup": group, "kind": kind, "name": name}

        spec = {
            "clusterName": self.name,
            "bootstrap": bootstrap or {"configRef": reference("KubeadmConfig", BOOTSTRAP)},
            "infrastructureRef": reference(f"Azure{kind}", INFRASTRUCTURE),
        }
        spec = {"clusterName": self.name, "template": {"spec": spec}} if pool else spec
        metadata |= {"name": name, "labels": labels, "ownerReferences": owner(self.cluster)}
        machine = self.provider.create(kind, self.namespace, metadata, spec=spec)

        owned = {"name": name, "labels": labels, "ownerReferences": owner(machine)}
        disk = {"osDisk": {"osType": os}}
        vm = ({"template": disk} if pool else disk) | self.attachment(attached)
        self.provider.create(f"Azure{kind}", self.namespace, owned, spec=vm)
        self.configs[name] = self.provider.create("KubeadmConfig", self.namespace, owned)

    @staticmethod
    def attachment(name):
        listed = [{"providerID": f"azure://{identity(name)}"}]
        return {"identity": "UserAssigned", "userAssignedIdentities": listed} if name else {}

    def write(self, name, data, user=None, query="", labels=None, **fields):
        """Create, and on AlreadyExists an Update of the whole object. Returns the warnings."""
        api = self.plane.user(user) if user else self.provider
        labels = {CLUSTER_NAME: self.name} if labels is None else labels
        metadata = {"name": name, "labels": labels, "ownerReferences": owner(self.configs[name])}
        secret = {"data": {"value": base64.b64encode(data).decode()}, **fields}
        try:
            api.create("Secret", self.namespace, metadata, query, **secret)
        except Refused as refusal:
            if refusal.code != 409:
                raise
            path = api.path("Secret", self.namespace, name)
            api.send("PUT", path + query, {"metadata": metadata, **secret})
        return api.local.warnings

    def write_until_admitted(self, name, data):
        wait_for("admission", lambda: succeeds(lambda: self.write(name, data)), 30)

    def value(self, name, key="value"):
        encoded = self.get("Secret", name)["data"].get(key)
        return encoded and base64.b64decode(encoded)

    def stub(self, name):
        value = wait_for(f"the value of {name}", lambda: self.value(name), 60)
        assert value.startswith(STUB)
        return value

    def sealed(self, name, data=None, **options):
        self.machine(name, **options)
        self.write(name, data or payload())
        return self.stub(name)

    def await_plain(self, name, data):
        self.plain.add(name)
        wait_for(f"the plain value of {name}", lambda: self.value(name) == data, 30)

    def join(self, name):
        self.patch("Machine", f"{name}/status", {"status": {"nodeRef": {"name": name}}})

    def fetch(self, stub):
        done = self.azure.fetch(stub)
        assert done.returncode == 0, done.stderr.decode()
        return done.stdout

    def audited(self, name):
        """Our annotations in the audit log's entry for the last write of a Secret by its author."""
        prefix = "hold.capi.bootseal/"

        def entries():
            return [
                {k.removeprefix(prefix): v for k, v in e["annotations"].items() if prefix in k}
                for e in self.plane.audit()
                if e["verb"] in ("create", "update")
                and (e["objectRef"].get("namespace"), e["objectRef"].get("name"))
                == (self.namespace, name)
            ]

        return wait_for("the audit log", entries, 10)[-1]

    def assert_nothing_exposed(self):
        values = self.plane.watcher.values(self.namespace)
        stubs = {value for _, value in values if value.startswith(STUB)}
        assert {name for name, value in values if value not in stubs} == self.plain
        assert_no_leak(self.plane, self.namespace, stubs, [CANARY])

    def dismantle(self):
        for kind in ["Machine", "MachinePool", "Cluster", "SealPolicy"]:
            self.api.send("DELETE", self.api.path(kind, self.namespace))
        records = ["Seal", "SealVault", "SealAuthority"]
        wait_for("the records to go", lambda: not any(map(self.list, records)))
