"""From process start to a verified payload in a file: the agent and its peers, in turns.

The peers get the same payload in the same number of secrets, but unencrypted, since curl and
`az` have no way to decrypt it. That is less work than the agent does.
"""

import base64
import gzip
import hashlib
import os
import random
import statistics
import subprocess
from collections.abc import Iterator
from pathlib import Path

from common import Command, milliseconds, table
from support import azure_cli
from support.emulator import PROGRAMS, Emulator

PEERS = Path(__file__).with_name("peers")
SYSTEM_TRUST = Path("/etc/ssl/certs/ca-certificates.crt")
# Milliseconds for a request, a connection and a TLS handshake. TLS 1.2 takes two round trips.
DELAYS = [(0, 0, 0), (20, 0, 0), (20, 20, 20), (20, 20, 40)]
RUNS = {"bootseal-agent": 41, "curl": 15, "curl --parallel": 15, "Python SDK": 7, "Azure CLI": 2}


def fetch(folder: Path) -> None:
    # Only this mount namespace sees the change.
    (folder / "hosts").write_text("127.0.0.1 localhost emulator.vault.test\n")
    subprocess.run(["mount", "--bind", folder / "hosts", "/etc/hosts"], check=True)
    with Emulator(port=443, domain="vault.test", throttling=False) as azure:
        header = ["Chunks", "Request", "Connection", "TLS", "Floor", *RUNS, "Fastest peer / agent"]
        table("Start to verified payload, median ms", header, rows(azure, folder))


def rows(azure: Emulator, folder: Path) -> Iterator[list[object]]:
    (folder / "trust.pem").write_text(SYSTEM_TRUST.read_text() + azure.ca_file.read_text())
    env = azure.env | azure_cli.environment(azure, folder / "az", "node")
    env |= dict.fromkeys(["CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE"], str(folder / "trust.pem"))
    env = {name: value for name, value in env.items() if not name.startswith("AZURE_CLIENT")}

    for chunks, size in [(1, 12_000), (8, 145_000)]:
        payload = random.Random(chunks).randbytes(size)
        (folder / "stub").write_bytes(azure.seal(payload, "--raw"))
        text = base64.b64encode(gzip.compress(payload)).decode()
        plain = {
            f"p{chunks}-{at}": {"value": text[at : at + 25_600]}
            for at in range(0, len(text), 25_600)
        }
        assert len(plain) == chunks
        azure.put_secrets(plain.items())

        output = folder / "output"
        job = [str(output), hashlib.sha256(payload).hexdigest(), *plain]
        commands: dict[str, Command] = {
            "bootseal-agent": [
                PROGRAMS / "bootseal-agent",
                "fetch",
                "--ticket",
                folder / "stub",
                "-o",
                output,
            ],
            "curl": [PEERS / "curl.sh", "sequential", *job],
            "curl --parallel": [PEERS / "curl.sh", "parallel", *job],
            "Python SDK": [os.environ["BOOTSEAL_TEST_SDK_PYTHON"], PEERS / "sdk.py", *job],
            "Azure CLI": [PEERS / "az.sh", *job],
        }
        for request, connection, tls in DELAYS:
            azure.configure(latency_ms=request, connect_ms=connection, handshake_ms=tls)
            times: dict[str, list[float]] = {name: [] for name in RUNS}
            for turn in range(max(RUNS.values()) + 1):
                for name in (name for name, runs in RUNS.items() if turn <= runs):
                    output.unlink(missing_ok=True)
                    times[name].append(milliseconds(commands[name], env))
                    assert output.read_bytes() == payload
            # The first turn only warms the caches.
            ours, *peers = (statistics.median(runs[1:]) for runs in times.values())
            # The token's request and the vault's handshake can overlap, and nothing else can.
            floor = connection + max(request, tls) + request
            ratio = f"{min(peers) / ours:.1f}x"
            yield [chunks, request, connection, tls, floor, ours, *peers, ratio]
        azure.configure(latency_ms=0, connect_ms=0, handshake_ms=0)
