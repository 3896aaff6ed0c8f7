"""The benchmark's parts. Start it with benches/run."""

import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from boot import boot
from common import cloud_config, median_ms, milliseconds, seconds_and_mib, table
from fetch import fetch
from hostile import hostile
from ignition import ignition
from support.emulator import TARGET, Emulator
from support.isolation import assert_isolated

from terraform import terraform


def memory(folder: Path) -> None:
    def rows(azure: Emulator) -> Iterator[list[object]]:
        noise = random.Random(0).randbytes(4_700_000)
        for payload in (cloud_config(15_000), noise + bytes((16 << 20) - len(noise))):
            before = len(azure.state()["secrets"])
            (folder / "stub").write_bytes(azure.seal(payload, "--raw"))
            command = ["bootseal-agent", "fetch", "--ticket", folder / "stub", "-o", folder / "out"]
            seconds, mib = seconds_and_mib(command, azure.env)
            yield [f"{len(payload):,}", len(azure.state()["secrets"]) - before, mib, seconds * 1000]

    with Emulator(latency_ms=20) as azure:
        table("The agent's peak memory", ["Payload bytes", "Chunks", "MiB", "ms"], rows(azure))


def fleet(folder: Path) -> None:
    (folder / "payload").write_bytes(cloud_config(15_000))
    with Emulator(latency_ms=20) as azure:
        identity, machines = azure.variables["BOOTSEAL_IDENTITY"], map(str, range(1000))
        example = TARGET / "release/examples/seal_fleet"
        seconds = (
            milliseconds([example, "emulator", identity, folder / "payload", *machines], azure.env)
            / 1000
        )
        assert len(azure.state()["secrets"]) == 1000
        # The last 100 can go out at the start of the fourth window.
        row = [seconds, 30.0, f"{seconds / 30:.2f}x", len(azure.requests(status=429))]
    table("Sealing 1,000 machines", ["Seconds", "The limit's floor", "Ratio", "Throttled"], [row])


def status(_: Path) -> None:
    """The emulator counts each signed URL as a write: 200 at once, and then 10 a second."""
    line = (
        f"bootseal: v1 seal=s-{'0' * 32} generation={'0' * 32} state=retired secrets=kept cause=-"
    )
    console = "[    1.000000] kernel: an ordinary line of a boot\n" * 2500 + line + "\n"

    def rows() -> Iterator[list[object]]:
        for count in (10, 1000):
            with Emulator(throttling=False) as azure:
                group = f"/subscriptions/{azure.variables['AZURE_SUBSCRIPTION_ID']}/resourceGroups"
                scale_set = (
                    f"{group}/example-rg/providers/Microsoft.Compute/virtualMachineScaleSets/a"
                )
                azure.arm("PUT", scale_set, {})
                for number in range(count):
                    azure.arm("PUT", f"{scale_set}/virtualMachines/{number}", {"console": console})
                # The bucket is full again by then.
                time.sleep(21)
                azure.configure(throttling=True, latency_ms=20)
                seconds, mib = seconds_and_mib(
                    ["bootseal", "status", "-g", "example-rg"], azure.env
                )
                floor = max(0, count - 200) / 10
                ratio = f"{seconds / floor:.2f}x" if floor else ""
                yield [count, f"{seconds:.2f}", floor, ratio, len(azure.requests(status=429)), mib]

    header = ["Instances", "Seconds", "The limit's floor", "Ratio", "Throttled", "Peak MiB"]
    table("`status`, with consoles of 125 KB", header, rows())


def vault(_: Path) -> None:
    def rows() -> Iterator[list[object]]:
        for count in (1000, 10_000):
            with Emulator(throttling=False, transition_ms=2000) as azure:
                ours = json.loads(azure.seal("#!/bin/sh\n", "--json"))["name"]
                head = azure.state()["secrets"][ours]
                tags = {
                    "bootseal-format": "1",
                    "bootseal-owner": "default",
                    "bootseal-mode": "one-machine",
                    "bootseal-generation": "0" * 32,
                    "bootseal-keep": "false",
                }
                body = {"value": head, "contentType": "application/vnd.bootseal.head"}
                names = (f"bootseal-{random.randbytes(16).hex()}" for _ in range(count - 1))
                azure.put_secrets(
                    ((name, body | {"tags": tags | {"bootseal-head": name}}) for name in names),
                )
                azure.configure(throttling=True, latency_ms=20)
                for command in (["list"], ["sweep"], ["sweep", "--older-than=0s"]):
                    before = len(azure.requests())
                    seconds, mib = seconds_and_mib(["bootseal", *command], azure.env)
                    yield [
                        f"`{' '.join(command)}`",
                        f"{count:,}",
                        len(azure.requests()) - before,
                        seconds,
                        mib,
                    ]
                assert azure.is_empty()

    header = ["Command", "Secrets", "Requests", "Seconds", "Peak MiB"]
    table("A full vault, at 20 ms a request and under its limits", header, rows())


def commands(folder: Path) -> None:
    payload, other, stub = (folder / name for name in ("payload", "other", "stub"))

    def times(azure: Emulator, size: int) -> Iterator[tuple[str, float]]:
        def after_seal(*command: str | Path, shared: bool = False) -> float:
            runs = []
            for _ in range(5):
                stub.write_bytes(azure.seal(payload.read_bytes(), *["--shared"] * shared))
                runs.append(milliseconds(command, azure.env))
            return statistics.median(runs)

        payload.write_bytes(cloud_config(size, seed=1))
        other.write_bytes(cloud_config(size, seed=2))
        yield "revoke", after_seal("bootseal", "revoke", stub)
        yield "update", after_seal("bootseal", "update", stub, other, shared=True)
        yield "update, unchanged", after_seal("bootseal", "update", stub, payload, shared=True)
        yield "verify", after_seal("bootseal", "verify", stub, payload)
        yield "rekey", after_seal("bootseal", "rekey", stub, "-o", folder / "new", "--force")
        apply = ("bootseal", "apply", "--shared", "--stub", stub)
        yield "apply, unchanged", after_seal(*apply, payload, shared=True)
        yield "apply, changed", after_seal(*apply, other, shared=True)
        yield "doctor", after_seal("bootseal-agent", "doctor", "--ticket", stub)
        yield (
            "seal",
            median_ms(["bootseal", "seal", payload, "-o", stub, "--force"], azure.env, runs=5),
        )
        for command in ("inspect", "demo"):
            yield command, median_ms(["bootseal", command, payload], azure.env, runs=5)

    columns = []
    for size in (15_000, 150_000, 1_500_000):
        with Emulator(latency_ms=20, throttling=False) as azure:
            columns.append(dict(times(azure, size)))
    rows = ([name, *(column[name] for column in columns)] for name in columns[0])
    table("Commands at 20 ms a request, median ms", ["Command", "15 KB", "150 KB", "1.5 MB"], rows)


def provision(_: Path) -> None:
    def rows() -> Iterator[list[object]]:
        for count in (2, 20):
            with Emulator(latency_ms=20) as azure:
                group = f"/subscriptions/{azure.variables['AZURE_SUBSCRIPTION_ID']}/resourceGroups"
                kind = f"{group}/example-rg/providers/Microsoft.ManagedIdentity"
                names = [f"{kind}/userAssignedIdentities/node-{n}" for n in range(count)]
                for name in names:
                    azure.arm("PUT", name, {})
                command = ["bootseal", "provision", "-g", "example-rg", "--vault", "made"]
                command += [f"--identity={','.join(names)}"]
                steps = [command, command, [*command, "--delete", "--yes"]]
                yield [count, *(milliseconds(step, azure.env) for step in steps)]

    header = ["Identities", "First run", "Unchanged", "`--delete`"]
    table("`provision` at 20 ms a request, with roles that apply at once, ms", header, rows())


def library(_: Path) -> None:
    sys.stdout.flush()
    subprocess.run([os.environ["BOOTSEAL_BENCH_LIBRARY"]], env={}, check=True)


PARTS: list[Callable[[Path], None]] = [
    fetch,
    boot,
    ignition,
    memory,
    fleet,
    status,
    vault,
    commands,
    provision,
    hostile,
    library,
    terraform,
]

if __name__ == "__main__":
    assert_isolated()
    by_name = {part.__name__: part for part in PARTS}
    for name in sys.argv[1:] or by_name:
        with tempfile.TemporaryDirectory() as scratch:
            by_name[name](Path(scratch))
