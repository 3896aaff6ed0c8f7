"""Azure as the Azure CLI's login sees it, in single requests that bootseal has no part in."""

import base64
import json
import re
import subprocess
import time
import urllib.error
import urllib.request
from collections.abc import Callable
from dataclasses import dataclass
from email.message import Message
from functools import cache
from pathlib import Path
from typing import Any

# By the provider that a resource ID names last.
API_VERSIONS = {
    "Authorization": "2022-04-01",
    "Compute": "2024-11-01",
    "KeyVault": "2026-02-01",
    "ManagedIdentity": "2024-11-30",
    "Network": "2023-04-01",
    "Resources": "2021-04-01",
    "Storage": "2023-01-01",
}


class Failed(Exception):
    """A step could not be done. The message says why."""


@dataclass
class Answer:
    status: int
    headers: Message
    body: bytes

    @property
    def json(self) -> Any:
        return json.loads(self.body or "{}")

    def __str__(self) -> str:
        """The status and the error's code, such as `404 SecretNotFound`."""
        code = re.search(rb'"code"\s*:\s*"(\w+)"', self.body) if self.status >= 400 else None
        return f"{self.status} {code[1].decode()}" if code else str(self.status)

    def expect_success(self, doing: str) -> Answer:
        if self.status >= 300:
            is_azures = re.match(rb'\s*{\s*"error"\s*:\s*{', self.body)
            why = causes(self.json["error"]) if is_azures else self.body.decode(errors="replace")
            raise Failed(f"{doing}: {self.status} {why}")
        return self


def causes(error: Any) -> str:
    """The innermost errors, since those around them say only that something failed."""
    inner = "; ".join(map(causes, error.get("details") or []))
    return inner or f"{error.get('code')}: {error.get('message')}"


def send(method: str, url: str, headers: dict[str, str], body: bytes | None = None) -> Answer:
    try:
        request = urllib.request.Request(url, body, headers, method=method)
        response = urllib.request.urlopen(request, timeout=120)
    except urllib.error.HTTPError as refusal:
        response = refusal
    with response:
        return Answer(response.status, response.headers, response.read())


def run(*command: str | Path, stdin: str = "") -> str:
    done = subprocess.run(command, input=stdin, capture_output=True, text=True)
    if done.returncode:
        raise Failed(f"{Path(command[0]).name} {command[1]}: {done.stderr.strip()}")
    return done.stdout


def wait_for(what: str, condition: Callable[[], object], minutes: int) -> None:
    end, pause = time.monotonic() + minutes * 60, 0.2
    while not condition():
        if time.monotonic() > end:
            raise Failed(f"gave up after {minutes} min waiting for {what}")
        time.sleep(pause)
        pause = min(pause * 2, 10)


class Cloud:
    def __init__(self, subscription: str, group: str) -> None:
        self.subscription, self.group = subscription, group
        self.group_id = f"/subscriptions/{subscription}/resourceGroups/{group}"
        endpoints = json.loads(run("az", "cloud", "show", "--output=json"))["endpoints"]
        self._manager = endpoints["resourceManager"].rstrip("/")
        self._audience = endpoints["activeDirectoryResourceId"]
        self._token = cache(self._new_token)

    def az(self, *arguments: str) -> Any:
        output = run("az", *arguments, f"--subscription={self.subscription}", "--output=json")
        return json.loads(output or "null")

    def _new_token(self, audience: str, _period: float) -> str:
        return str(self.az("account", "get-access-token", f"--resource={audience}")["accessToken"])

    def token(self, audience: str) -> str:
        # The CLI's tokens last at least five minutes more.
        return self._token(audience, time.monotonic() // 240)

    def principal(self) -> str:
        claims = base64.urlsafe_b64decode(self.token(self._audience).split(".")[1] + "==")
        return str(json.loads(claims)["oid"])

    def call(self, method: str, url: str, audience: str, body: object) -> Answer:
        login = {"Authorization": f"Bearer {self.token(audience)}"}
        data = None if body is None else json.dumps(body).encode()
        return send(method, url, login | {"Content-Type": "application/json"}, data)

    def id(self, path: str) -> str:
        """The ID of a resource in the group, from a path such as `Compute/disks/NAME`."""
        return f"{self.group_id}/providers/Microsoft.{path}"

    def arm(self, method: str, id: str, body: object = None) -> Answer:
        provider = ["Resources", *re.findall(r"/providers/Microsoft\.(\w+)", id)][-1]
        url = f"{self._manager}{id}?api-version={API_VERSIONS[provider]}"
        return self.call(method, url, self._audience, body)

    def settled(self, id: str, minutes: int) -> Any:
        """A resource's properties, once Azure has finished its change."""
        found: dict[str, Any] = {}

        def has_ended() -> bool:
            answer = self.arm("GET", id)
            if answer.status != 429 and answer.status < 500:
                found.update(answer.expect_success(f"reading {id}").json["properties"])
            return found.get("provisioningState") in ("Succeeded", "Failed", "Canceled")

        wait_for(id, has_ended, minutes)
        return found
