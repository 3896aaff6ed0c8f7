"""`bootseal emulate` as a child process, and the programs pointed at it."""

import contextlib
import http.client
import json
import os
import ssl
import subprocess
import urllib.parse
import urllib.request
from pathlib import Path

from support.addresses import VAULT_DOMAIN
from support.isolation import assert_isolated, name_the_vault

REPOSITORY = Path(__file__).resolve().parents[3]
TARGET = Path(os.environ.get("CARGO_TARGET_DIR", REPOSITORY / "target"))
CACHE = Path(os.environ["BOOTSEAL_TEST_CACHE"])
PROGRAMS = Path(os.environ.get("BOOTSEAL_TEST_PROGRAMS", TARGET / "debug"))
# `need_released`, in install.sh, builds it.
RELEASED_AGENT = CACHE / "released-agent/bootseal-agent"
# A fault's action: Key Vault's answer to a login that lacks the role.
NO_ROLE = {
    "answer": {
        "status": 403,
        "body": {"error": {"code": "Forbidden", "innererror": {"code": "ForbiddenByRbac"}}},
    }
}


class Emulator:
    def __init__(self, port=0, **config):
        assert_isolated()
        self.process = subprocess.Popen(
            [PROGRAMS / "bootseal", "emulate", "--json", "--script=-", f"--port={port}"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            text=True,
        )
        with self.process.stdin:
            json.dump({"transition_ms": 0, "role_delay_ms": 0, **config}, self.process.stdin)
        self.variables = json.loads(self.process.stdout.readline())
        self.env = {"PATH": f"{PROGRAMS}:{os.environ['PATH']}", **self.variables}
        self.ca_file = Path(self.variables["BOOTSEAL_CA_FILE"])
        self.imds = self.variables["BOOTSEAL_IMDS_ENDPOINT"]
        self.port = int(self.variables["BOOTSEAL_VAULT_SUFFIX"].rsplit(":", 1)[1])

    @classmethod
    def for_machines(cls, port=443, **config):
        """Its vault has a name that DNS must resolve: to a machine, `.localhost` is itself."""
        name_the_vault()
        return cls(port, domain=VAULT_DOMAIN, **config)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.terminate()
        self.process.wait()
        self.process.stdout.close()

    def endpoints(self):
        """The variables that lead here, without those of a login, a vault or an identity."""
        names = ["IMDS_ENDPOINT", "VAULT_SUFFIX", "ARM_ENDPOINT", "CA_FILE"]
        return {f"BOOTSEAL_{name}": self.variables[f"BOOTSEAL_{name}"] for name in names}

    def _control(self, method, path, body=None):
        request = urllib.request.Request(f"{self.imds}/emulator/{path}", body, method=method)
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as answer:
            return json.loads(answer.read() or "null")

    def configure(self, **changes):
        self._control("PATCH", "config", json.dumps(changes).encode())

    def set_principal(self, name, **changes):
        principals = self._control("GET", "config")["principals"]
        self.configure(
            principals=[{**p, **changes} if p["name"] == name else p for p in principals]
        )

    def state(self):
        return self._control("GET", "state")

    def requests(self, **wanted):
        return [r for r in self.state()["requests"] if wanted.items() <= r.items()]

    def _as_operator(self, audience):
        """A connection, and the headers that log it in."""
        trust = ssl.create_default_context(cafile=self.ca_file)
        connection = http.client.HTTPSConnection("127.0.0.1", self.port, context=trust)
        form = {
            "client_id": self.variables["AZURE_CLIENT_ID"],
            "client_secret": self.variables["AZURE_CLIENT_SECRET"],
            "scope": f"https://{audience}/.default",
        }
        login = f"/{self.variables['AZURE_TENANT_ID']}/oauth2/v2.0/token"
        connection.request("POST", login, urllib.parse.urlencode(form))
        token = json.load(connection.getresponse())["access_token"]
        return connection, {"Authorization": f"Bearer {token}"}

    def put_secrets(self, secrets):
        """Fills the vault directly, from pairs of a name and a request's body."""
        connection, token = self._as_operator(self.variables["BOOTSEAL_VAULT_SUFFIX"].split(":")[0])
        for name, body in secrets:
            connection.request("PUT", f"/secrets/{name}?api-version=7.5", json.dumps(body), token)
            response = connection.getresponse()
            assert response.status == 200, response.read()
            response.read()

    def arm(self, method, path, body=None):
        """One call to Resource Manager, which must succeed."""
        connection, token = self._as_operator("management.localhost")
        with contextlib.closing(connection):
            connection.request(method, f"{path}?api-version=2026-02-01", json.dumps(body), token)
            response = connection.getresponse()
            assert response.status < 300, response.read()
            return json.loads(response.read() or "null")

    def fetch(self, stub, *options):
        """Runs the real agent on a stub, with nothing but a node's identity."""
        names = ["BOOTSEAL_IMDS_ENDPOINT", "BOOTSEAL_VAULT_SUFFIX", "BOOTSEAL_CA_FILE"]
        env = {name: self.variables[name] for name in names}
        command = [PROGRAMS / "bootseal-agent", "fetch", "--ticket=-", "--output=-", *options]
        return subprocess.run(command, input=stub, env=env, capture_output=True)

    def is_revoked(self, stub):
        return self.fetch(stub, "--deadline=0s").returncode == 66

    def is_empty(self):
        state = self.state()
        return not state["secrets"] and not state["deleted"]

    def bootseal(self, *arguments, stdin=b""):
        done = subprocess.run(
            ["bootseal", *arguments], input=stdin, env=self.env, capture_output=True
        )
        assert done.returncode == 0, done.stderr.decode()
        return done.stdout

    def seal(self, payload, *options):
        payload = payload.encode() if isinstance(payload, str) else payload
        return self.bootseal("seal", "-", *options, stdin=payload)
