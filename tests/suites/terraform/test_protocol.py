"""The wire, against HashiCorp's definition; and who may use it."""

import base64
import re
import socket
import ssl
import subprocess

import pytest
from support.emulator import CACHE, PROGRAMS, REPOSITORY
from support.terraform import PROVIDER

SOURCE = REPOSITORY / "src/terraform/protocol"
DEFINITION = CACHE / "terraform-protocol/source/tfprotov6/internal/tfplugin6/tfplugin6.proto"
SCALARS = {"bytes", "string", "bool", "int64"}


def defined_fields():
    """By message and name: the tag, and the kind in prost's words."""
    fields, scopes = {}, []
    for line in re.sub(r"//.*", "", DEFINITION.read_text()).splitlines():
        if field := re.match(r"\s*(repeated )?(map<.*>|\S+) (\w+) = (\d+)", line):
            repeated, kind, name, tag = field.groups()
            if kind.startswith("map<"):
                kind = 'btree_map = "string, message"'
            elif kind not in SCALARS:
                kind = "int32" if kind == "Severity" else "message"
            fields[".".join(scopes), name] = (tag, kind + ", repeated" * bool(repeated))
        scopes += re.findall(r"(\w+)\s*\{", line)
        del scopes[len(scopes) - line.count("}") :]
    return fields


def test_every_field_and_call_is_as_hashicorp_defines_it():
    defined, checked = defined_fields(), 0
    text = (SOURCE / "messages.rs").read_text()
    for names, body in re.findall(r"(?s)/// (`.*?`)\n.*?\{(.*?)\n\}", text):
        for kind, tag, field in re.findall(
            r'prost\((.*), tag = "(\d+)"\)\]\s+pub (?:r#)?(\w+)', body
        ):
            for name in re.findall(r"`(.*?)`", names):
                assert defined[name, field] == (tag, kind), (name, field)
            checked += 1
    assert checked == text.count("tag = ") > 40
    calls = re.findall(r'"([A-Z]\w+)" (?:\||=>)', (SOURCE / "calls.rs").read_text())
    assert len(calls) > 10 and set(calls) <= set(re.findall(r"rpc (\w+)", DEFINITION.read_text()))


def certificate(folder, name):
    options = "req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-521 -subj /CN=localhost"
    files = [folder / f"{name}.crt", folder / f"{name}.key"]
    command = ["openssl", *options.split(), "-out", files[0], "-keyout", files[1]]
    subprocess.run(command, check=True, capture_output=True)
    return files


def test_only_the_terraform_that_started_it_is_answered(tmp_path):
    cookie = re.search(r'"([0-9a-f]{64})"', (SOURCE / "mod.rs").read_text())[1]
    own, other = certificate(tmp_path, "own"), certificate(tmp_path, "other")
    env = {"TF_PLUGIN_MAGIC_COOKIE": cookie}
    for variables, said in [({}, "Terraform or OpenTofu starts"), (env, "without TLS")]:
        done = subprocess.run([PROGRAMS / PROVIDER], env=variables, capture_output=True, text=True)
        assert done.returncode and said in done.stderr and not done.stdout

    env["PLUGIN_CLIENT_CERT"] = own[0].read_text()
    with subprocess.Popen([PROGRAMS / PROVIDER], env=env, stdout=subprocess.PIPE) as provider:

        def greet(files):
            tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
            tls.load_verify_locations(cadata=base64.b64decode(server + "=="))
            if files:
                tls.load_cert_chain(*files)
            plain = socket.create_connection(("127.0.0.1", int(address.split(":")[1])), 10)
            with tls.wrap_socket(plain, server_hostname="localhost") as connection:
                return connection.recv(9)

        try:
            *_, address, _, server = provider.stdout.readline().decode().strip().split("|")
            assert greet(own)[3] == 4, "HTTP/2 starts with its settings"
            for files in [other, None]:
                with pytest.raises(ssl.SSLError):
                    greet(files)
        finally:
            provider.kill()
