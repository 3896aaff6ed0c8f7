"""Microsoft's Python SDK against the emulator. It runs in the SDK's own interpreter."""

import json
import os
import sys
from pathlib import Path

from azure.core.exceptions import HttpResponseError, ResourceExistsError, ResourceNotFoundError
from azure.identity import ManagedIdentityCredential
from azure.keyvault.keys import KeyClient
from azure.keyvault.keys.crypto import CryptographyClient, SignatureAlgorithm
from azure.keyvault.secrets import SecretClient
from second_reader import Refused, open_envelope, parse_ticket, secret_names

assert os.environ["AZURE_POD_IDENTITY_AUTHORITY_HOST"].startswith("http://127.0.0.1:")


def client(client_id, kind=SecretClient):
    login = ManagedIdentityCredential(client_id=client_id)
    # The SDK's check of the challenge cannot allow for a port.
    return kind(os.environ["VAULT"], login, verify_challenge_resource=False)


def refusal(call, *arguments, kind=HttpResponseError):
    try:
        call(*arguments)
    except kind as error:
        return error.status_code
    raise AssertionError(f"{call.__name__} was not refused")


def lifecycle():
    vault, node = client(os.environ["AZURE_CLIENT_ID"]), client(os.environ["BOOTSEAL_IDENTITY"])
    first = vault.set_secret("Name", "x" * 25_600, tags={"a": "b"}, content_type="text/plain")
    vault.set_secret("name", "second")
    assert node.get_secret("NAME").value == "second"
    assert vault.get_secret("name", first.properties.version).properties.tags == {"a": "b"}
    assert len(list(vault.list_properties_of_secret_versions("name"))) == 2
    assert refusal(vault.set_secret, "large", "x" * 25_601) == 400
    assert refusal(node.set_secret, "name", "forged") == 403

    for number in range(60):
        vault.set_secret(f"many-{number}", "v")
    assert len({secret.name for secret in vault.list_properties_of_secrets()}) == 61

    vault.begin_delete_secret("name", _polling_interval=0.1).wait()
    assert refusal(vault.get_secret, "name", kind=ResourceNotFoundError) == 404
    assert refusal(vault.set_secret, "name", "again", kind=ResourceExistsError) == 409
    assert [secret.name for secret in vault.list_deleted_secrets()] == ["Name"]
    vault.begin_recover_deleted_secret("name", _polling_interval=0.1).wait()
    assert vault.get_secret("name").value == "second"
    vault.begin_delete_secret("name", _polling_interval=0.1).wait()
    node.purge_deleted_secret("name")
    assert list(vault.list_deleted_secrets()) == []


def keys():
    vault = client(os.environ["AZURE_CLIENT_ID"], KeyClient)
    old, new = (vault.create_ec_key("ca", curve="P-256", tags={"a": "b"}) for _ in range(2))
    assert vault.get_key("ca").id == new.id != old.id
    read = vault.get_key("ca", old.properties.version)
    assert (read.key.x, read.key.d) == (old.key.x, None)
    assert (read.properties.tags, read.properties.exportable) == ({"a": "b"}, False)
    assert refusal(vault.get_key, "ca", "0" * 32, kind=ResourceNotFoundError) == 404

    def sign(keys):
        return keys.get_cryptography_client("ca", key_version=old.properties.version).sign

    # The SDK verifies by itself, with the public half.
    es256, digest = SignatureAlgorithm.es256, os.urandom(32)
    signature = sign(vault)(es256, digest).signature
    checkers = [CryptographyClient.from_jwk(key.key) for key in (old, new)]
    assert [it.verify(es256, digest, signature).is_valid for it in checkers] == [True, False]
    node = client(os.environ["BOOTSEAL_IDENTITY"], KeyClient)
    assert refusal(sign(node), es256, digest) == 403


def fetch():
    ticket = parse_ticket(sys.stdin.read())
    vault = client(ticket["identities"][0])
    head = vault.get_secret(ticket["name"]).value
    chunks = [vault.get_secret(name).value for name in secret_names(ticket, head)]
    sys.stdout.buffer.write(open_envelope(ticket, chunks))


def vectors():
    def outcome(vector):
        try:
            return open_envelope(parse_ticket(vector["ticket"]), vector["chunks"]).hex()
        except Refused as refused:
            return str(refused)

    json.dump([outcome(vector) for vector in json.loads(Path(sys.argv[2]).read_text())], sys.stdout)


{"lifecycle": lifecycle, "keys": keys, "fetch": fetch, "vectors": vectors}[sys.argv[1]]()
