"""Timing, tables, and a direct way to fill the emulator's vault."""

import base64
import random
import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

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
