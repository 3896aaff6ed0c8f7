"""What the emulator assumes of Key Vault, checked on a real one."""

import base64
import secrets
import time
from concurrent.futures import ThreadPoolExecutor

from cloud import Answer, Cloud, wait_for
from report import Report
from resources import Resources

NOT_FOUND = "404 SecretNotFound"


class Vault:
    def __init__(self, cloud: Cloud, url: str) -> None:
        self._cloud, self._url = cloud, url.rstrip("/")
        self._audience = f"https://{self._url.split('.', 1)[1].split(':')[0]}"

    def send(self, method: str, path: str, body: object = None) -> Answer:
        url = f"{self._url}/{path}?api-version=2025-07-01"
        return self._cloud.call(method, url, self._audience, body)

    def past(self, status: int, method: str, path: str, body: object = None) -> Answer:
        """Repeats a request while it gets `status`, as it does in a transition."""
        answers = []

        def has_passed() -> bool:
            answers.append(self.send(method, path, body))
            return answers[-1].status != status

        wait_for(f"the end of {status} answers to {method} {path}", has_passed, minutes=10)
        return answers[-1]


def a_secrets_life(vault: Vault, report: Report) -> None:
    name = f"life-{secrets.token_hex(8)}"
    secret, deleted, small = f"secrets/{name}", f"deletedsecrets/{name}", {"value": "x"}
    report.expect("Purging an unknown name is a 404", vault.send("DELETE", deleted), NOT_FOUND)
    too_long = vault.send("PUT", secret, {"value": "x" * 25_601})
    report.check("A secret of 25,601 characters is a 400", too_long.status == 400, too_long)
    first = vault.send("PUT", secret, {"value": "x" * 25_600})
    report.expect("A secret of 25,600 characters fits", first, "200")
    if first.status != 200:
        first = vault.send("PUT", secret, small).expect_success("writing a secret")

    vault.send("DELETE", secret).expect_success("deleting a secret")
    report.expect("Getting a deleted secret is a 404", vault.send("GET", secret), NOT_FOUND)
    written = vault.send("PUT", secret, small)
    report.check("Writing a deleted secret is a 409", written.status == 409, written)
    again = vault.past(409, "DELETE", secret)
    report.expect("Deleting a deleted secret is a 404", again, NOT_FOUND)
    vault.past(409, "DELETE", deleted).expect_success("purging a secret")
    vault.past(409, "PUT", secret, small).expect_success("writing a purged name")
    old = vault.send("GET", f"{secret}/{first.json['id'].rsplit('/', 1)[1]}")
    report.expect("A version is gone after a purge and a new write", old, NOT_FOUND)


def a_listing(resources: Resources, report: Report) -> None:
    owner, identity = f"--owner=listing-{secrets.token_hex(4)}", f"--identity={resources.node}"

    def seal(_: int) -> None:
        resources.bootseal("seal", "-", owner, identity, stdin="#!/bin/sh\n")

    # A page has at most 25.
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(seal, range(30)))
    swept = len(resources.bootseal("sweep", "--older-than=0s", owner, "--json").splitlines())
    left = len(resources.bootseal("list", owner, "--json").splitlines())
    holds, seen = (swept, left) == (30, 0), f"`sweep` deleted {swept} of 30, and left {left}"
    report.check("A listing goes on while its secrets are deleted", holds, seen)


def a_key(vault: Vault, report: Report) -> None:
    def size(text: str) -> int:
        return len(base64.urlsafe_b64decode(text + "=="))

    # The role for keys may still be on its way.
    made = vault.past(403, "POST", "keys/trial/create", {"kty": "EC", "crv": "P-256"})
    version = made.expect_success("making a key").json["key"]["kid"].rsplit("/", 1)[1]
    key = vault.past(403, "GET", "keys/trial").expect_success("reading a key").json["key"]
    digest = {"alg": "ES256", "value": "A" * 43}
    signed = vault.past(403, "POST", f"keys/trial/{version}/sign", digest)
    signature = signed.expect_success("signing").json["value"]
    seen = f"{key['kty']} {key['crv']}, {size(key['x'])}+{size(key['y'])} bytes"
    report.expect("A key is made and read as the SDK says", seen, "EC P-256, 32+32 bytes")
    report.expect("Its signature is r and s, not DER", f"{size(signature)} bytes", "64 bytes")


def throttling(vault: Vault, report: Report) -> None:
    """Writes far above the limit for two of its windows. If refusals counted in a sliding
    window, none would pass after the first."""
    claim, path = (
        "Writes pass again while the overload lasts",
        f"secrets/limit-{secrets.token_hex(8)}",
    )
    began = time.monotonic()

    def press(number: int) -> list[tuple[float, int]]:
        answers = []
        while time.monotonic() < began + 22:
            status = vault.send("PUT", f"{path}-{number}", {"value": "x"}).status
            answers.append((time.monotonic(), status))
            time.sleep(0.2)
        return answers

    with ThreadPoolExecutor(32) as threads:
        answers = sorted(each for batch in threads.map(press, range(32)) for each in batch)
    refusals = [at for at, status in answers if status == 429]
    if not refusals:
        return report.leave(claim, f"{len(answers)} writes in 22 s were not throttled")
    passed = [at for at, status in answers if status == 200]
    before, after = (
        sum(at < refusals[0] for at in passed),
        sum(at > refusals[0] + 2 for at in passed),
    )
    seen = f"{before} writes passed before the first of {len(refusals)} refusals, and {after} later"
    report.check(claim, after, seen)
