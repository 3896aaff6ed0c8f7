"""Timing, tables, and a direct way to fill the emulator's vault."""

import base64
import http.client
import json
import random
import ssl
import statistics
import subprocess
import tempfile
import time
import urllib.parse
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from support.emulator import Emulator

Command = Sequence[str | Path]


def milliseconds(command: Command, env: Mapping[str, str]) -> float:
    began = time.perf_counter()
    subprocess.run(
        command, env=env, check=True, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    return (time.perf_counter() - began) * 1000


def median_ms(command: Command, env: Mapping[str, str], runs: int = 11) -> float:
    return statistics.median(milliseconds(command, env) for _ in range(runs))


def seconds_and_mib(command: Command, env: Mapping[str, str]) -> tuple[float, float]:
    with tempfile.NamedTemporaryFile("r") as report:
        taken = milliseconds(["/usr/bin/time", "-f%M", "-o", report.name, *command], env)
        return taken / 1000, int(report.read()) / 1024


def table(title: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    print(f"\n### {title}\n\n| {' | '.join(header)} |\n|{'---|' * len(header)}")
    for row in rows:
        cells = [f"{cell:,.1f}" if isinstance(cell, float) else str(cell) for cell in row]
        print(f"| {' | '.join(cells)} |", flush=True)


def cloud_config(size: int, seed: int = 0) -> bytes:
    """Files of random base64, which compresses as badly as keys and certificates do."""
    noise, text = random.Random(seed), "#cloud-config\nwrite_files:\n"
    while len(text) < size:
        lines = base64.encodebytes(noise.randbytes(1080)).decode().splitlines()
        text += f"- path: /etc/file-{len(text)}\n  content: |\n" + "".join(
            f"    {line}\n" for line in lines
        )
    return text.encode()


def put_secrets(azure: Emulator, secrets: Iterable[tuple[str, Mapping[str, object]]]) -> None:
    trust = ssl.create_default_context(cafile=azure.ca_file)
    connection = http.client.HTTPSConnection("127.0.0.1", azure.port, context=trust)
    audience = azure.variables["BOOTSEAL_VAULT_SUFFIX"].split(":")[0]
    form = {
        "client_id": azure.variables["AZURE_CLIENT_ID"],
        "client_secret": azure.variables["AZURE_CLIENT_SECRET"],
        "scope": f"https://{audience}/.default",
    }
    login = f"/{azure.variables['AZURE_TENANT_ID']}/oauth2/v2.0/token"
    connection.request("POST", login, urllib.parse.urlencode(form))
    token = {"Authorization": f"Bearer {json.load(connection.getresponse())['access_token']}"}
    for name, body in secrets:
        connection.request("PUT", f"/secrets/{name}?api-version=7.5", json.dumps(body), token)
        response = connection.getresponse()
        assert response.status == 200, response.read()
        response.read()
