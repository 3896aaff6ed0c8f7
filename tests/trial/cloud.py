"""Azure as the Azure CLI's login sees it, in single requests that bootseal has no part in."""

import base64
import contextlib
import http.client
import json
import re
import subprocess
import threading
import time
import urllib.error
import urllib.request
from collections.abc import Callable
from dataclasses import dataclass
from email.message import Message
from functools import cache
from pathlib import Path
from typing import Any

# By the provider that a resource ID names last. Disks have versions of their own.
API_VERSIONS = {
    "Authorization": "2022-04-01",
    "Compute": "2024-11-01",
    "KeyVault": "2026-02-01",
    "ManagedIdentity": "2024-11-30",
    "Network": "2023-04-01",
    "Resources": "2021-04-01",
    "Storage": "2023-01-01",
    "disks": "2024-03-02",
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
    request = urllib.request.Request(url, body, headers, method=method)
    try:
        try:
            response = urllib.request.urlopen(request, timeout=120)
        except urllib.error.HTTPError as refusal:
            response = refusal
        with response:
            return Answer(response.status, response.headers, response.read())
    except http.client.HTTPException as error:
        raise ConnectionError(repr(error)) from error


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
        self._token, self._asking = cache(self._new_token), threading.Lock()

    def az(self, *arguments: str) -> Any:
        output = run("az", *arguments, f"--subscription={self.subscription}", "--output=json")
        return json.loads(output or "null")

    def _new_token(self, audience: str, _period: float) -> str:
        return str(self.az("account", "get-access-token", f"--resource={audience}")["accessToken"])

    def token(self, audience: str) -> str:
        # The CLI's tokens last at least five minutes more.
        with self._asking:
            return self._token(audience, time.monotonic() // 240)

    def claim(self, name: str) -> str:
        """Of the login's token: `oid` is its principal, and `tid` its tenant."""
        claims = base64.urlsafe_b64decode(self.token(self._audience).split(".")[1] + "==")
        return str(json.loads(claims)[name])

    def call(self, method: str, url: str, audience: str, body: object) -> Answer:
        login = {"Authorization": f"Bearer {self.token(audience)}"}
        data = None if body is None else json.dumps(body).encode()
        return send(method, url, login | {"Content-Type": "application/json"}, data)

    def id(self, path: str) -> str:
        """The ID of a resource in the group, from a path such as `Compute/disks/NAME`."""
        return f"{self.group_id}/providers/Microsoft.{path}"

    def arm(self, method: str, id: str, body: object = None) -> Answer:
        provider = ["Resources", *re.findall(r"/providers/Microsoft\.(\w+)", id)][-1]
        version = API_VERSIONS["disks" if "/disks/" in id else provider]
        url = f"{self._manager}{id}?api-version={version}"
        # Every request here can be repeated.
        for pause in (1, 2, 4, 8, 16, 32):
            with contextlib.suppress(OSError):
                answer = self.call(method, url, self._audience, body)
                if answer.status != 429 and answer.status < 500:
                    return answer
            time.sleep(pause)
        return self.call(method, url, self._audience, body)

    def unregistered_providers(self) -> list[str]:
        """Those that a login with rights on the group alone could not register either."""
        needed = ["Compute", "KeyVault", "ManagedIdentity", "Network", "Storage"]
        path = f"/subscriptions/{self.subscription}/providers"
        listed = self.arm("GET", path).expect_success("listing the providers").json["value"]
        states = {each["namespace"].lower(): each["registrationState"] for each in listed}
        names = [f"Microsoft.{name}" for name in needed]
        return [name for name in names if states.get(name.lower()) != "Registered"]

    def settled(self, id: str, minutes: int) -> Any:
        """A resource's properties, once Azure has finished its change."""
        found: dict[str, Any] = {}

        def has_ended() -> bool:
            found.update(self.arm("GET", id).expect_success(f"reading {id}").json["properties"])
            return found.get("provisioningState") in ("Succeeded", "Failed", "Canceled")

        wait_for(id, has_ended, minutes)
        return found
