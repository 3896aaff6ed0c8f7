"""Sealing an Ignition config, and what its fill adds to a boot."""

import contextlib
import io
import random
import statistics
from collections.abc import Iterator
from pathlib import Path

from common import median_ms, table
from support import configs
from support.emulator import Emulator
from support.ignition import IgnitionMachine

PAIRS = 9
# How many files a config has, and the bytes in each.
SIZES = [(10, 1_500), (100, 1_500), (500, 3_000), (1, 3_000_000)]


def spans(config: bytes, azure: Emulator | None) -> list[float]:
    """Milliseconds of the fill's unit, and from systemd's start to `multi-user.target`."""
    data = azure.seal(config) if azure else config
    quiet = contextlib.redirect_stdout(io.StringIO())
    with quiet, IgnitionMachine(data, azure, on_disk=True) as it:
        it.boot()
        assert it.ran() == ["containerd", "kubeadm"]

        def ms(moment: str, unit: str = "") -> float:
            return int(it.run(f"systemctl show --value -p {moment}Monotonic {unit}")) / 1000

        fill = [ms(f"{at}Timestamp", "bootseal-fill") for at in ("ActiveEnter", "InactiveExit")]
        end = ms("ActiveEnterTimestamp", "multi-user.target")
        return [fill[0] - fill[1], end - ms("UserspaceTimestamp")]


def ignition(folder: Path) -> None:
    def rows(azure: Emulator) -> Iterator[list[object]]:
        for count, size in SIZES:
            texts = (random.Random(n).randbytes(size // 2).hex() for n in range(count))
            config = configs.small(*(configs.file(f"/etc/a/{n}", t) for n, t in enumerate(texts)))
            (folder / "config").write_bytes(config)
            commands = [["inspect"], ["seal", "--force", "--output", folder / "stub"]]
            times = [median_ms(["bootseal", *it, folder / "config"], azure.env) for it in commands]
            pairs = [(spans(config, None), spans(config, azure)) for _ in range(PAIRS)]
            fill = statistics.median(sealed[0] for _, sealed in pairs)
            added = statistics.median(sealed[1] - plain[1] for plain, sealed in pairs)
            yield [count, f"{count * size:,}", *times, fill, added]

    header = ["Files", "Bytes", "inspect", "seal", "The fill", "Added to the boot"]
    with Emulator.for_machines(latency_ms=20, throttling=False) as azure:
        table("Ignition at 20 ms a request, median ms", header, rows(azure))
