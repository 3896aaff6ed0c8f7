"""Replays exchanges that were recorded from Azure, and holds the emulator's answers against them.

A recording is a JSON file with a `request` and a `response`; its name starts with its number.
Each scenario first brings the emulator into the state that the recording was made in.
"""

import http.client
import json
import os
import re
import ssl
import urllib.parse
from pathlib import Path

import pytest
from support.emulator import Emulator

FILES = {
    int(path.name[:2]): path for path in Path(os.environ["BOOTSEAL_RECORDINGS"]).glob("*.json")
}
AUTHORIZATION = "/providers/Microsoft.Authorization"

# These differ from one vault, moment or wording to the next, so only their types must agree.
VARIES = re.compile(
    r"message|(created|updated|lastModified)(On|At|By|ByType)?|.*[dD]ate|recoverableDays|recoveryLevel"
    r"|access_token|client_id|(ext_)?expires_.*|not_before|principalId|clientId|nextLink"
)
HEADERS = ["Content-Type", "WWW-Authenticate", "Retry-After"]


def recording(number):
    return json.loads(FILES[number].read_text())


def assert_like(found, recorded, where):
    assert type(found) is type(recorded), f"{where}: {found!r} is not like {recorded!r}"
    if isinstance(recorded, dict):
        assert sorted(found) == sorted(recorded), where
        for key in recorded:
            assert_like(found[key], recorded[key], f"{where}/{key}")
    elif isinstance(recorded, list):
        assert len(found) == len(recorded), where
        for pair in zip(found, recorded, strict=True):
            assert_like(*pair, where)
    elif not VARIES.fullmatch(where.rsplit("/", 1)[1]) and recorded != "REDACTED":
        found, recorded = (re.sub(r"/[0-9a-f]{32}$", "/VERSION", str(v)) for v in (found, recorded))
        assert found == recorded, where


class Azure:
    def __init__(self, emulator):
        self.emulator = emulator
        self.principal = "operator"

    def send(self, method, url, body=None, headers=None):
        """Sends the request to the emulator's loopback port, whichever host the URL names."""
        url = urllib.parse.urlsplit(url)
        headers = {"Authorization": ""} if headers is None else dict(headers)
        if url.scheme == "http":
            connection = http.client.HTTPConnection(self.emulator.imds.removeprefix("http://"))
        else:
            trust = ssl.create_default_context(cafile=self.emulator.ca_file)
            connection = http.client.HTTPSConnection("127.0.0.1", self.emulator.port, context=trust)
        if "Authorization" in headers:
            headers["Authorization"] = (
                f"Bearer {self.token(url.hostname.removeprefix('example-vault.'))}"
            )
        body = json.dumps(body) if isinstance(body, dict) else body
        connection.request(method, f"{url.path}?{url.query}", body, {**headers, "Host": url.netloc})
        response = connection.getresponse()
        answer = json.loads(response.read() or "null")
        connection.close()
        return response, answer

    def token(self, audience):
        variables = self.emulator.variables
        client = variables[
            "AZURE_CLIENT_ID" if self.principal == "operator" else "BOOTSEAL_IDENTITY"
        ]
        form = {
            "client_id": client,
            "client_secret": variables["AZURE_CLIENT_SECRET"],
            "scope": f"https://{audience}/.default",
        }
        url = f"https://localhost/{variables['AZURE_TENANT_ID']}/oauth2/v2.0/token"
        return self.send("POST", url, urllib.parse.urlencode(form), {})[1]["access_token"]

    def vault(self, method, path, body=None):
        url = f"https://example-vault.vault.azure.net/{path}?api-version=7.5"
        return self.send(method, url, body or ({"value": "v"} if method == "PUT" else None))[1]

    def manage(self, path, body):
        """Puts the vault, or a resource under it, through Resource Manager."""
        vault = recording(24)["request"]["url"].replace("vUaSHXas4KvnWtTE", "example-vault")
        response, answer = self.send("PUT", vault.replace("?", f"{path}?"), body)
        assert response.status in (200, 201), answer

    def grant(self, role):
        identity = recording(30)["request"]["url"].replace("resourceJIKpqO", "operator")
        principal = self.send("GET", identity)[1]["properties"]["principalId"]
        grant = {"roleDefinitionId": role, "principalId": principal}
        self.manage(f"{AUTHORIZATION}/roleAssignments/{role}", {"properties": grant})

    def replay(self, number, edits=(), default=("GET", "secrets/a"), ignore=()):
        """`edits` put this emulator's random IDs in place of the recorded ones. A partial
        recording does not show its request, so it gets the `default`."""
        text = FILES[number].read_text()
        for old, new in edits:
            text = text.replace(old, new)
        request, recorded = (json.loads(text)[half] for half in ("request", "response"))
        url = (
            request["url"] or f"https://example-vault.vault.azure.net/{default[1]}?api-version=7.5"
        )
        response, body = self.send(
            request["method"] or default[0], url, request["body"], request["headers"]
        )

        assert response.status == recorded["status"], f"{number}: {body}"
        for header in HEADERS if recorded["headers"] else []:
            assert response.getheader(header) == recorded["headers"].get(header), (
                f"{number}: {header}"
            )
        for key in ignore:
            recorded["body"][key] = body.setdefault(key)
        assert_like(body, recorded["body"], f"{number}/body")
        return body


@pytest.fixture
def azure():
    with Emulator(domain="vault.azure.net") as emulator:
        azure = Azure(emulator)
        # The recordings' vault has this name, and its caller is a Secrets Officer.
        azure.manage("", recording(24)["request"]["body"])
        azure.grant("b86a8fe4-44ce-4948-aee5-eccb2c155cd7")
        yield azure


def test_every_recording_has_a_scenario():
    replayed = {int(n) for n in re.findall(r"\.replay\(\s*(\d+)", Path(__file__).read_text())}
    assert replayed == set(FILES)


def test_the_challenge(azure):
    azure.replay(1)


def test_set_get_and_update(azure):
    version = azure.replay(2)["id"][-32:]
    azure.replay(3)
    azure.replay(4, [("3b3e478064334eae81b8e3036db8eba2", version)])


def test_a_disabled_secret(azure):
    azure.vault(
        "PUT",
        "secrets/CRUDSecretName-cantgetadisabledsecret-",
        {"value": "", "attributes": {"enabled": False}},
    )
    azure.replay(6)


def test_listing(azure):
    for item in recording(7)["response"]["body"]["value"]:
        azure.vault("PUT", "secrets/" + item["id"].rsplit("/", 1)[1])
    azure.replay(7)
    for _ in range(3):
        azure.vault("PUT", "secrets/listsecretversions2628844972")
    azure.replay(9)


def test_an_empty_page_that_is_not_the_last(azure):
    for number in range(60):
        azure.vault("PUT", f"secrets/s{number:02}")
        azure.vault("DELETE", f"secrets/s{number:02}")
    token = azure.vault("GET", "secrets")["nextLink"].split("$skiptoken=")[1]
    link = azure.replay(8, [("OPAQUE1", token)])["nextLink"]
    assert link.startswith(recording(8)["response"]["body"]["nextLink"].removesuffix("OPAQUE2"))


def test_delete_and_purge(azure):
    azure.vault("PUT", "secrets/purge-secret")
    hold_transitions(azure, lambda: (azure.replay(10), azure.replay(11)))
    azure.replay(12)


def test_delete_and_recover(azure):
    azure.vault("PUT", "secrets/secret422508987")
    hold_transitions(
        azure, lambda: (azure.vault("DELETE", "secrets/secret422508987"), azure.replay(13))
    )
    azure.replay(14)
    hold_transitions(azure, lambda: (azure.replay(15), azure.replay(5)), at=2)
    assert azure.vault("GET", "secrets/secret422508987")["value"] == "v"


def hold_transitions(azure, steps, at=1):
    """Runs the steps while a transition lasts a minute, and then lets that minute pass."""
    azure.emulator.configure(transition_ms=60_000, clock_ahead_s=at * 200)
    steps()
    azure.emulator.configure(clock_ahead_s=at * 200 + 100)


def test_refusals(azure):
    azure.emulator.configure(purge_protection=True)
    azure.replay(19, default=("DELETE", "deletedsecrets/a"))
    azure.principal = "node"
    azure.replay(17)
    azure.emulator.configure(firewall=True)
    azure.replay(18)


def test_throttling(azure):
    token = {"authorization": f"Bearer {azure.token('vault.azure.net')}"}
    for _ in range(300):
        url = "https://example-vault.vault.azure.net/secrets/a?api-version=7.5"
        assert azure.send("PUT", url, {"value": "v"}, token)[0].status == 200
    azure.replay(16, default=("PUT", "secrets/a"))


def test_a_signature_under_the_role_that_the_manual_gives_the_signer(azure):
    create = ("POST", "keys/sign-verify/create", {"kty": "EC", "crv": "P-256"})
    assert azure.vault(*create)["error"]["code"] == "Forbidden"
    manual = (Path(__file__).parents[3] / "docs/external-ca.md").read_text()
    actions = re.findall(r"Microsoft.KeyVault/vaults/[a-z/]+", manual)
    role = {"roleName": "signer", "permissions": [{"dataActions": actions}]}
    azure.manage(f"{AUTHORIZATION}/roleDefinitions/signer", {"properties": role})
    azure.grant("signer")

    key = azure.vault(*create)["key"]
    version = recording(20)["response"]["body"]["kid"][-32:]
    signed = azure.replay(20, [(version, key["kid"][-32:])], ignore=["value"])
    assert len(signed["value"]) == len(recording(20)["response"]["body"]["value"])


def test_the_metadata_service(azure):
    azure.replay(
        21,
        [("33333333-3333-3333-3333-333333333333", azure.emulator.variables["BOOTSEAL_IDENTITY"])],
    )
    azure.replay(22)
    azure.emulator.configure(principals=[])
    azure.replay(23)


def test_the_life_of_a_vault(azure):
    hold_transitions(azure, lambda: azure.replay(24))
    azure.replay(25)
    azure.send("DELETE", recording(25)["request"]["url"])
    azure.replay(26)
    azure.replay(27)


def test_roles_and_identities(azure):
    azure.replay(28)
    azure.replay(29)
    azure.replay(30, [("resourceJIKpqO", "node")], ignore=["location", "tags"])
