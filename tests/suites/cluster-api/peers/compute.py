"""VMs and uniform scale sets. Each new VM boots from the custom data that Azure would give it."""

import base64
import copy
import dataclasses
import itertools
import threading

from rig.plane import STUB
from rig.stubs import ticket

OWNED = "sigs.k8s.io_cluster-api-provider-azure_cluster_"


@dataclasses.dataclass
class Vm:
    id: str
    name: str
    cluster: str
    custom_data: bytes = dataclasses.field(repr=False)
    identities: list
    # "joined", or why it has not; None while it boots.
    outcome: str = None


@dataclasses.dataclass
class ScaleSet:
    id: str
    model: dict = None
    custom_data: bytes = None
    instances: dict = dataclasses.field(default_factory=dict)
    numbers: itertools.count = dataclasses.field(default_factory=itertools.count)


def cluster_of(resource):
    (name,) = (tag.removeprefix(OWNED) for tag in resource["tags"] if tag.startswith(OWNED))
    return name


class Compute:
    def __init__(self, azure, lock):
        self.azure, self.lock = azure, lock
        self.vms, self.scale_sets = {}, {}
        # By cluster: the workload that its VMs join, and all custom data that it has sent.
        self.workloads, self.custom_data = {}, {}
        self.booted, self.crashes = [], []

    def take_custom_data(self, resource, profile):
        """Azure never gives it back."""
        data = base64.b64decode(profile["osProfile"].pop("customData"))
        self.custom_data[cluster_of(resource)].append(data)
        return data

    def vm(self, method, path, body):
        if method == "PUT":
            data = self.take_custom_data(body, body["properties"])
            body["properties"]["provisioningState"] = "Succeeded"
            self.vms[path] = body | {"id": path, "name": path.rsplit("/")[-1]}
            self.start(path, self.vms[path]["name"], body, data)
        if method == "DELETE":
            return self.vms.pop(path, None) and {}
        return self.vms.get(path)

    def scale_set(self, method, path, body):
        path, is_instances, number = path.partition("/virtualMachines")
        if method == "PUT":
            self.update(self.scale_sets.setdefault(path, ScaleSet(path)), body)
        if not (found := self.scale_sets.get(path)):
            return None
        if number and method == "DELETE":
            gone = found.instances.pop(number[1:], None)
            found.model["sku"]["capacity"] = len(found.instances)
            return gone and {}
        if is_instances:
            return (
                found.instances.get(number[1:])
                if number
                else {"value": [*found.instances.values()]}
            )
        if method == "DELETE":
            self.azure.arm("DELETE", self.scale_sets.pop(path).id)
            return {}
        return found.model

    def update(self, scale_set, body):
        """What a PUT leaves out of the VM profile stays as it was."""
        profile = body["properties"].get("virtualMachineProfile") or {}
        if profile:
            scale_set.custom_data = self.take_custom_data(body, profile)
        before = scale_set.model["properties"]["virtualMachineProfile"] if scale_set.model else {}
        body["properties"]["virtualMachineProfile"] = before | profile
        body["properties"]["provisioningState"] = "Succeeded"
        scale_set.model = body | {"id": scale_set.id, "name": scale_set.id.rsplit("/")[-1]}
        # bootseal's Resource Manager is the emulator.
        self.azure.arm("PUT", scale_set.id, scale_set.model | {"sku": {"capacity": 0}})
        while len(scale_set.instances) < body["sku"]["capacity"]:
            self.add_instance(scale_set)

    def add_instance(self, scale_set):
        model, number = scale_set.model, str(next(scale_set.numbers))
        name, path = f"{model['name']}{number:0>6}", f"{scale_set.id}/virtualMachines/{number}"
        storage = copy.deepcopy(model["properties"]["virtualMachineProfile"]["storageProfile"])
        properties = {"storageProfile": storage, "osProfile": {"computerName": name}}
        properties["provisioningState"] = "Succeeded"
        scale_set.instances[number] = {"id": path, "instanceId": number, "properties": properties}
        return self.start(path, name, model, scale_set.custom_data)

    def find(self, name):
        (found,) = (s for s in self.scale_sets.values() if s.model["name"] == name)
        return found

    def scale_out(self, name):
        """As an autoscaler does: one more instance of the model that is there."""
        with self.lock:
            self.find(name).model["sku"]["capacity"] += 1
            return self.add_instance(self.find(name))

    def start(self, path, name, resource, custom_data):
        attached = resource.get("identity", {}).get("userAssignedIdentities", {})
        vm = Vm(path, name, cluster_of(resource), custom_data, [id.lower() for id in attached])
        self.booted.append(vm)
        threading.Thread(target=self.boot, args=(vm,), daemon=True).start()
        return vm

    def boot(self, vm):
        try:
            vm.outcome = self.run_payload(vm)
        except Exception as error:
            self.crashes.append(error)

    def run_payload(self, vm):
        payload = vm.custom_data
        if payload.startswith(STUB):
            if not {id.lower() for id in ticket(payload)["identities"]} & {*vm.identities}:
                return "no identity"
            done = self.azure.fetch(payload)
            if done.returncode != 0:
                return f"the agent's exit code is {done.returncode}"
            payload = done.stdout
        return self.workloads[vm.cluster].run_kubeadm(vm, payload)
