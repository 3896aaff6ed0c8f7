"""The parts of Azure that the trial needs and the emulator lacks.

It stands before the emulator's Resource Manager. It carries out the trial's two deployments, and
boots a container without an agent for each machine. It is also the storage account.
"""

import base64
import contextlib
import http.client
import http.server
import json
import queue
import re
import ssl
import subprocess
import urllib.parse
from concurrent.futures import Future

from support.addresses import GATEWAY
from support.machine import IMAGES, Machine
from support.servers import running

NAME = "bootseal-trial"
MISSING = 404, {"error": {"code": "ResourceNotFound", "message": "It was not found."}}
ENDED = re.compile("state=retired secrets=(purged|kept)")
# The emulator has these.
EMULATED = re.compile(
    r"(?i)^/subscriptions(/[^/]+(/resourcegroups/[^/]+)?)?$|\.(keyvault|authorization)/"
)


class Handler(http.server.BaseHTTPRequestHandler):
    def answer(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        status, content, *headers = self.server.respond(self, body)
        content = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        for header in [*headers, ("Content-Type", "application/json")]:
            self.send_header(*header)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_PUT = do_POST = do_PATCH = do_DELETE = answer

    def log_message(self, *_):
        pass


class StandIn(contextlib.ExitStack):
    def __init__(self, azure, folder):
        super().__init__()
        self.azure, self.machines, self.blob, self._work = azure, {}, None, queue.Queue()
        self.group = (
            f"/subscriptions/{azure.variables['AZURE_SUBSCRIPTION_ID']}/resourceGroups/example-rg"
        )
        # What exists, by `Provider/type/name`.
        self.resources = set()
        self.deployments = {}
        names = ["Compute", "KeyVault", "ManagedIdentity", "Network", "Storage"]
        self.providers = dict.fromkeys(names, "Registered")
        # This many deletions are answered by a gateway's page.
        self.hiccups = 0
        # A deployment of this name makes no machine and fails, or makes all and never ends.
        self.fails = self.hangs = None

        key, certificate, self.roots = (folder / name for name in ("key", "certificate", "roots"))
        new = ["openssl", "req", "-x509", "-noenc", "-newkey", "rsa:2048", "-subj", "/CN=arm"]
        new += ["-addext", "subjectAltName=DNS:localhost", "-keyout", key, "-out", certificate]
        subprocess.run(new, check=True, capture_output=True)
        self.roots.write_text(certificate.read_text() + azure.ca_file.read_text())
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(certificate, key)
        manager = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        manager.socket = tls.wrap_socket(manager.socket, server_side=True)
        manager.respond, self.url = self._manager, f"https://localhost:{manager.server_port}"

        # The trial and the machines reach the blob at the same address.
        subprocess.run(["ip", "address", "replace", GATEWAY, "dev", "lo"], check=True)
        self.storage = http.server.ThreadingHTTPServer(("0.0.0.0", 0), Handler)
        self.storage.respond = self._storage
        for server in (manager, self.storage):
            self.enter_context(running(server))

    def serve_until(self, has_ended):
        """Machines belong to the test's thread, whose mount namespace has their roots."""
        while not has_ended():
            with contextlib.suppress(queue.Empty):
                work, outcome = self._work.get(timeout=0.05)
                try:
                    outcome.set_result(work())
                except BaseException as error:
                    outcome.set_exception(error)
                    raise

    def _on_test_thread(self, work):
        self._work.put((work, outcome := Future()))
        return outcome.result()

    def _storage(self, request, body):
        permission = {"PUT": "w", "GET": "r"}[request.command]
        if request.path != f"/agent/bootseal-agent?sp={permission}&sig=secret%2B":
            return 403, b""
        if request.command == "PUT":
            assert request.headers["x-ms-blob-type"] == "BlockBlob"
            self.blob = body
        return (201, b"") if request.command == "PUT" else (200, self.blob)

    def _manager(self, request, body):
        method, path = request.command, urllib.parse.urlsplit(request.path).path
        resource = path.partition("/providers/Microsoft.")[2]
        if path.endswith("/purge"):
            return 403, {"error": {"code": "AuthorizationFailed"}}
        if EMULATED.search(path) or path.endswith("/retrieveBootDiagnosticsData"):
            return self._forward(request, body)
        match method, resource.split("/"):
            case "GET", [""] if path.endswith("/providers"):
                states = self.providers.items()
                return 200, {
                    "value": [
                        {"namespace": f"Microsoft.{name}", "registrationState": state}
                        for name, state in states
                    ]
                }
            case "GET", [""]:
                names = [each.rsplit("/")[-1] for each in self.resources]
                vaults = self.azure.arm(
                    "GET",
                    f"{self.group.split('/resourceG')[0]}/providers/Microsoft.KeyVault/vaults",
                )
                names += [vault["name"] for vault in vaults["value"] if vault["name"] != "emulator"]
                return 200, {"value": [{"name": name} for name in names]}
            case _, ["Resources", "deployments", name, *action]:
                return self._deployment(request, body, name, action)
            case "POST", ["Storage", *_, "listServiceSas"]:
                permission = json.loads(body)["signedPermission"]
                return 200, {"serviceSasToken": f"sp={permission}&sig=secret%2B"}
            case "POST", ["Compute", _, name, action]:
                result = self._on_test_thread(lambda: self._act(self.machines[name], action, body))
                self._operation = {"status": "Succeeded", **result}
                url = f"{self.url}{self.group}/providers/Microsoft.Compute/operations/last"
                headers = {"Azure-AsyncOperation": url, "Location": url, "Retry-After": "0"}
                return 202, b"", *headers.items()
            case "GET", ["Compute", "operations", _]:
                return 200, self._operation
            case "PATCH", ["Compute", *_]:
                return 200, self.azure.arm("PUT", path, json.loads(body))
            case "DELETE", _ if self.hiccups:
                self.hiccups -= 1
                return 502, b"<html>"
            case "DELETE", _:
                return self._delete(resource)
            case "GET", _ if resource in self.resources:
                return 200, {"properties": {"provisioningState": "Succeeded"}}
        return MISSING

    def _forward(self, request, body):
        trust = ssl.create_default_context(cafile=self.azure.ca_file)
        connection = http.client.HTTPSConnection("localhost", self.azure.port, context=trust)
        with contextlib.closing(connection):
            login = {"Authorization": request.headers["Authorization"]}
            connection.request(request.command, request.path, body, login)
            answer = connection.getresponse()
            limits = [header for header in answer.getheaders() if "ratelimit" in header[0]]
            return answer.status, answer.read(), *limits

    def _delete(self, resource):
        """As in Azure, nothing goes while something else uses it."""
        order = [
            "Compute/virtual",
            "Network/networkI",
            "Network/virtualN",
            "Network/nat",
            "Network/public",
        ]
        rank = next((at for at, kind in enumerate(order) if resource.startswith(kind)), 0)
        if any(each.startswith(tuple(order[:rank])) for each in set(self.resources)):
            return 400, {"error": {"code": "InUse"}}
        self.resources.discard(resource)
        return 202, b""

    def _deployment(self, request, body, name, action):
        if request.command == "PUT":
            self.deployments[name] = self._carry_out(name, json.loads(body)["properties"])
        if name not in self.deployments:
            return MISSING
        state = self.deployments[name]
        if action == ["cancel"] and state["provisioningState"] == "Running":
            state["provisioningState"] = "Canceled"
        elif request.command == "DELETE" and state["provisioningState"] != "Running":
            del self.deployments[name]
        elif action or request.command == "DELETE":
            return 409, {"error": {"code": "Conflict"}}
        return 200, {"properties": state}

    def _carry_out(self, name, sent):
        values = {key: each["value"] for key, each in sent["parameters"].items()}
        assert values.keys() == sent["template"]["parameters"].keys()
        made = {}
        for each in sent["template"]["resources"]:
            # Such as `[format('{0}-vm', variables('name'))]`. A child goes with its parent.
            if each["type"].count("/") == 1:
                suffix = re.search(r"\{0\}(-\w+)|$", each["name"])[1] or ""
                own = values["storageName"] if "storageName" in each["name"] else NAME + suffix
                made[f"{each['type'].removeprefix('Microsoft.')}/{own}"] = each
        failed = "Compute/" if name == self.fails else ()
        self.resources.update(each for each in made if not each.startswith(failed))
        if name == self.hangs:
            return {"provisioningState": "Running"}
        if name == self.fails:
            cause = {
                "code": "QuotaExceeded",
                "message": f"No cores for 'a@b.example' in {self.group}",
            }
            error = {"code": "DeploymentFailed", "message": "See the details.", "details": [cause]}
            return {"provisioningState": "Failed", "error": error}

        for resource, template in made.items():
            id = f"{self.group}/providers/Microsoft.{resource}"
            if resource.startswith("ManagedIdentity/"):
                self.azure.arm("PUT", id, {})
                self.azure.set_principal(id.rsplit("/")[-1], attached=True)
            elif resource.startswith("Compute/"):
                self._make_machine(id, template, sent["template"]["variables"], values)
        endpoint = f"http://{GATEWAY}:{self.storage.server_port}/"
        return {"provisioningState": "Succeeded", "outputs": {"blobEndpoint": {"value": endpoint}}}

    def _make_machine(self, id, template, variables, values):
        properties = template["properties"]
        profile, body = properties.get("virtualMachineProfile", properties), {}
        if mode := properties.get("orchestrationMode"):
            self.azure.arm("PUT", id, {"properties": {"orchestrationMode": mode}})
            if mode == "Flexible":
                body = {"properties": {"virtualMachineScaleSet": {"id": id}}}
                id = id.replace("virtualMachineScaleSets", "virtualMachines") + "_1a2b"
            else:
                id += "/virtualMachines/0"
        assert profile["diagnosticsProfile"]["bootDiagnostics"]["enabled"]
        system = profile["osProfile"] if mode is None else variables["instance"]
        stub = values[re.fullmatch(r"\[parameters\('(\w+)'\)\]", system["customData"])[1]]

        def boot():
            image = IMAGES[len(self.machines) % len(IMAGES)]
            machine = self.enter_context(Machine(image, self.azure, agent=None))
            self.machines[id.rsplit("/")[-1]] = machine
            machine.fabric.forward(self.storage.server_port)
            machine.seed(base64.b64decode(stub))
            machine.start()
            machine.wait_until("the agent's end", lambda: ENDED.search(machine.console()))
            return machine.console()

        self.azure.arm("PUT", id, body | {"console": self._on_test_thread(boot)})

    def _act(self, machine, action, body):
        if action == "restart":
            machine.reboot()
            return {}
        assert action == "runCommand"
        output = machine.run("\n".join(json.loads(body)["script"]))
        return {"value": [{"message": f"Enable succeeded: \n[stdout]\n{output}\n[stderr]\n"}]}
