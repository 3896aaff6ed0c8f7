"""What sealing adds to real boots, and what a machine asks of the vault in its whole life."""

import collections
import contextlib
import io
import os
import statistics
from collections.abc import Iterator
from pathlib import Path

from common import cloud_config, table
from support.emulator import Emulator
from support.machine import IMAGES, Machine
from support.payloads import KUBEADM

PAIRS = 21
# A kubeadm payload, with as many bytes of keys and certificates as a control plane's.
PAYLOAD = KUBEADM.replace(
    "write_files:\n",
    "write_files:\n"
    + "".join(f"  {line}\n" for line in cloud_config(14_000).decode().splitlines()[2:]),
)


def cloud_init_ms(machine: Machine) -> float:
    """From systemd's start to the end of cloud-init's last stage, by the machine's own clock."""
    start = machine.run("systemctl show --value -p UserspaceTimestampMonotonic")
    end = machine.run("systemctl show --value -p ActiveEnterTimestampMonotonic cloud-final")
    return (int(end) - int(start)) / 1000


def two_boots(image: str, azure: Emulator | None) -> tuple[float, float]:
    with contextlib.redirect_stdout(io.StringIO()), Machine(image, azure, on_disk=True) as machine:
        machine.seed(azure.seal(PAYLOAD) if azure else PAYLOAD)
        os.sync()
        machine.boot()
        first = cloud_init_ms(machine)
        assert machine.cloud_init_status() == "done"
        os.sync()
        machine.reboot()
        return first, cloud_init_ms(machine)


def rows() -> Iterator[list[object]]:
    for image in IMAGES:
        with Emulator(latency_ms=20) as azure:
            pairs = [(two_boots(image, None), two_boots(image, azure)) for _ in range(PAIRS)]
        for index, which in enumerate(["first boot", "reboot"]):
            low, middle, high = statistics.quantiles(
                sealed[index] - plain[index] for plain, sealed in pairs
            )
            plain_ms = statistics.median(plain[index] for plain, _ in pairs)
            yield [image, which, plain_ms, f"{middle:+.0f}", f"{low:+.0f} to {high:+.0f}"]


def boot(_: Path) -> None:
    header = ["Image", "Boot", "Plain", "Sealing adds", "Middle half"]
    table(f"Real boots at 20 ms a request, median ms of {PAIRS} pairs", header, rows())

    with Emulator(transition_ms=2000) as azure:
        with contextlib.redirect_stdout(io.StringIO()), Machine(IMAGES[0], azure) as machine:
            settings = machine.read("/etc/bootseal/test.toml")
            machine.write("/etc/bootseal/test.toml", settings.replace('purge-delay = "0s"\n', ""))
            machine.seed(azure.seal(PAYLOAD))
            machine.boot()
            machine.reboot()
            status = machine.run(
                "s=$(date +%s%N); for i in $(seq 50); do bootseal-agent status >/dev/null; done; "
                "echo $(($(date +%s%N) - s))"
            )
        asked = collections.Counter(
            f"{r['method']} /{r['path'].split('/')[1]}" for r in azure.requests(service="vault")
        )
    table("Vault requests in a machine's life", ["Request", "Count"], asked.items())
    table(
        "On the machine, mean ms",
        ["Command", "Time"],
        [["bootseal-agent status", int(status) / 50e6]],
    )
