"""Stands in for the Compute and Network calls that CAPZ makes, and for its login.

CAPZ takes no address but Azure's, so those names resolve to this server on loopback.
"""

import contextlib
import http.server
import json
import re
import ssl
import threading
import urllib.parse

from peers.compute import Compute
from rig.server import certificate
from support.isolation import assert_isolated, resolve_to_loopback
from support.servers import running

LOGIN, MANAGEMENT = "login.microsoftonline.com", "management.azure.com"
LOCATION, SIZE = "westus", "Standard_D2s_v3"
SKU = {
    "resourceType": "virtualMachines",
    "name": SIZE,
    "locations": [LOCATION],
    "locationInfo": [{"location": LOCATION, "zones": []}],
    "capabilities": [
        {"name": "vCPUs", "value": "2"},
        {"name": "MemoryGB", "value": "8"},
        {"name": "CpuArchitectureType", "value": "x64"},
    ],
}
AVAILABILITY_SETS = {
    "resourceType": "availabilitySets",
    "name": "Aligned",
    "capabilities": [{"name": "MaximumPlatformFaultDomainCount", "value": "3"}],
}


class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def answer(self):
        cloud, path = self.server.cloud, urllib.parse.urlsplit(self.path).path
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.headers["Host"] == LOGIN:
            found = login(path)
        else:
            with cloud.lock:
                found = cloud.resource(self.command, path, json.loads(body or "null"))
                text = json.dumps(found)
            found = json.loads(text)
        missing = {"error": {"code": "ResourceNotFound", "message": path}}
        text = json.dumps(missing if found is None else found).encode()
        self.send_response(404 if found is None else 200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(text)))
        self.end_headers()
        self.wfile.write(text)

    do_GET = do_PUT = do_POST = do_DELETE = answer

    def log_message(self, *_):
        pass


def login(path):
    base = f"https://{LOGIN}/{path.split('/')[1]}"
    if path.endswith("/openid-configuration"):
        endpoints = {
            "authorization_endpoint": f"{base}/oauth2/v2.0/authorize",
            "token_endpoint": f"{base}/oauth2/v2.0/token",
        }
        return {"issuer": f"{base}/v2.0", **endpoints}
    return {"token_type": "Bearer", "access_token": "capz", "expires_in": 86400}


class Cloud(contextlib.ExitStack):
    def __init__(self, folder, azure):
        super().__init__()
        assert_isolated()
        resolve_to_loopback(LOGIN, MANAGEMENT)
        certificate(folder, f"DNS:{LOGIN},DNS:{MANAGEMENT}")
        (folder / "token").write_text("federated")
        self.env = {
            "SSL_CERT_FILE": str(folder / "tls.crt"),
            "AZURE_FEDERATED_TOKEN_FILE": str(folder / "token"),
        }
        self.azure, self.lock, self.others = azure, threading.RLock(), {}
        self.compute = Compute(azure, self.lock)

        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(folder / "tls.crt", folder / "tls.key")
        server = http.server.ThreadingHTTPServer(("127.0.0.1", 443), Handler)
        server.socket, server.cloud = tls.wrap_socket(server.socket, server_side=True), self
        server.block_on_close = False
        self.enter_context(running(server))

    def resource(self, method, path, body):
        """The answer, or None for a 404. A resource that boots nothing is only stored."""
        if path.endswith("/Microsoft.Compute/skus"):
            return {"value": [SKU, AVAILABILITY_SETS]}
        if path.endswith("/Microsoft.Resources/tags/default"):
            return {"properties": {"tags": {}}}
        if path.endswith("/inboundNatRules"):
            return {"value": [v for k, v in self.others.items() if k.startswith(path.lower())]}
        if "/userAssignedIdentities/" in path:
            return self.azure.arm("GET", path)
        if re.search(r"/Microsoft.Compute/virtualMachines/[^/]+$", path):
            return self.compute.vm(method, path, body)
        if "/virtualMachineScaleSets/" in path:
            return self.compute.scale_set(method, path, body)
        if method == "PUT":
            body.setdefault("properties", {})["provisioningState"] = "Succeeded"
            self.others[path.lower()] = {**body, "id": path, "name": path.rsplit("/")[-1]}
        if method == "DELETE":
            return self.others.pop(path.lower(), None) and {}
        return self.others.get(path.lower())
