"""The logins of azurerm, from its variables and from its arguments."""

import base64
import hashlib
import http.client
import http.server
import json
import ssl
import subprocess
import time
import urllib.parse

import pytest
from support import azure_cli
from support.servers import running

pytestmark = pytest.mark.parametrize("tool", ["terraform"])


def block(**arguments):
    lines = "".join(f"{name} = {json.dumps(value)}\n" for name, value in arguments.items())
    return f'provider "bootseal" {{\n{lines}}}\n'


def test_arguments_rank_over_variables_and_those_of_the_sdks_are_ignored(project, azure):
    secret = project.env["ARM_CLIENT_SECRET"]
    project.write("token", secret)
    project.env |= {"ARM_CLIENT_SECRET": "wrong", "AZURE_CLIENT_SECRET": "wrong"}
    project.env["AZURE_FEDERATED_TOKEN_FILE"] = "absent"
    project.configure(block(client_secret=secret))
    project.apply()
    del project.env["ARM_CLIENT_SECRET"]
    project.configure(block(use_oidc=True, oidc_token_file_path="token"))
    project.run("plan", "-detailed-exitcode")

    azure.set_principal("operator", attached=True)
    project.configure()
    assert "ARM_USE_MSI is false" in project.run("plan", code=1)
    assert azure.requests(service="metadata") == []
    project.configure(block(use_msi=True))
    project.run("plan", "-detailed-exitcode")

    project.configure(block(use_aks_workload_identity=True))
    project.env |= {name: azure.variables[name] for name in ["AZURE_CLIENT_ID", "AZURE_TENANT_ID"]}
    project.env["AZURE_FEDERATED_TOKEN_FILE"] = "token"
    project.run("plan", "-detailed-exitcode")


def test_the_azure_cli_is_the_default(project, azure, tmp_path):
    project.env = {k: v for k, v in project.env.items() if not k.startswith("ARM_")}
    project.env |= azure_cli.environment(azure, tmp_path / "az", "operator")
    project.env["ARM_SUBSCRIPTION_ID"] = azure.variables["AZURE_SUBSCRIPTION_ID"]
    project.run("apply", "-auto-approve")
    assert project.fetched() == project.save(1)


def openssl(folder, line, **options):
    command = ["openssl", *line.split()]
    return subprocess.run(command, cwd=folder, check=True, capture_output=True, **options).stdout


def unpadded(text):
    return base64.urlsafe_b64decode(text + "==")


class Entra(http.server.BaseHTTPRequestHandler):
    """Checks a certificate's assertion with OpenSSL, and then asks the emulator for the token."""

    def do_POST(self):
        folder, azure = self.server.folder, self.server.azure
        form = dict(
            urllib.parse.parse_qsl(self.rfile.read(int(self.headers["Content-Length"])).decode())
        )
        signed, signature = form["client_assertion"].rsplit(".", 1)
        header, claims = (json.loads(unpadded(part)) for part in signed.split("."))
        (folder / "signature").write_bytes(unpadded(signature))
        openssl(folder, "dgst -sha256 -prverify key -signature signature", input=signed.encode())
        der = openssl(folder, "x509 -in crt -outform DER")
        assert unpadded(header["x5t"]) == hashlib.sha1(der).digest() and header["alg"] == "RS256"
        assert claims["aud"] == f"https://{self.headers['Host']}{self.path}"
        assert claims["iss"] == claims["sub"] == form["client_id"]
        assert claims["nbf"] <= time.time() < claims["exp"]

        form["client_assertion"] = azure.variables["AZURE_CLIENT_SECRET"]
        trust = ssl.create_default_context(cafile=azure.ca_file)
        emulator = http.client.HTTPSConnection("127.0.0.1", azure.port, context=trust)
        emulator.request("POST", self.path, urllib.parse.urlencode(form))
        token = emulator.getresponse().read()
        self.send_response(200)
        self.send_header("Content-Length", str(len(token)))
        self.end_headers()
        self.wfile.write(token)


@pytest.mark.parametrize("cipher", ["AES-256-CBC", "PBE-SHA1-3DES"])
def test_a_client_certificate_logs_in(project, azure, cipher):
    folder = project.folder
    request = "req -x509 -nodes -newkey rsa:2048 -subj /CN=test -keyout key -out crt"
    names = "-addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE"
    openssl(folder, f"{request} {names}")
    bundle = "pkcs12 -export -inkey key -in crt -out pfx -passout pass:word"
    openssl(folder, f"{bundle} -keypbe {cipher} -certpbe {cipher}")
    project.write("roots", (folder / "crt").read_text() + azure.ca_file.read_text())

    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(folder / "crt", folder / "key")
    server = http.server.HTTPServer(("127.0.0.1", 0), Entra)
    server.socket = tls.wrap_socket(server.socket, server_side=True)
    server.folder, server.azure = folder, azure
    project.env["AZURE_AUTHORITY_HOST"] = f"https://127.0.0.1:{server.server_port}"
    project.env |= {"ARM_CLIENT_CERTIFICATE_PATH": "pfx", "ARM_CLIENT_SECRET": "wrong"}
    project.configure(block(ca_file="roots", deadline="5s"))
    with running(server):
        assert "its password is wrong" in project.run("apply", "-auto-approve", code=1)
        project.env["ARM_CLIENT_CERTIFICATE_PASSWORD"] = "word"
        project.apply()
