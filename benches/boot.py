"""What sealing adds to real boots, and what a machine asks of the vault in its whole life."""

import collections
import contextlib
import io
import operator
import os
import statistics
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from common import cloud_config, table
from support.emulator import Emulator
from support.machine import IMAGES, Machine
from support.payloads import KUBEADM

PAIRS = int(os.environ.get("BOOTSEAL_BENCH_PAIRS", "41"))
CHOSEN_IMAGES = os.environ.get("BOOTSEAL_BENCH_IMAGES", ",".join(IMAGES)).split(",")
# A kubeadm payload, with as many bytes of keys and certificates as a control plane's.
PAYLOAD = KUBEADM.replace(
    "write_files:\n",
    "write_files:\n"
    + "".join(f"  {line}\n" for line in cloud_config(14_000).decode().splitlines()[2:]),
)


class Spans(NamedTuple):
    """Milliseconds to the end of cloud-init's last stage, by the machine's own clock."""

    from_systemd: float
    # The stub first runs in the network stage. Starting there leaves out the noise of systemd's
    # start, DHCP and the datasource's crawl.
    from_network_stage: float


def spans(machine: Machine) -> Spans:
    def ms(moment: str, unit: str = "") -> float:
        return int(machine.run(f"systemctl show --value -p {moment}Monotonic {unit}")) / 1000

    renamed = machine.path("/usr/lib/systemd/system/cloud-init-network.service").exists()
    network_stage = ms("InactiveExitTimestamp", "cloud-init-network" if renamed else "cloud-init")
    end = ms("ActiveEnterTimestamp", "cloud-final")
    return Spans(end - ms("UserspaceTimestamp"), end - network_stage)


def timed_boot(machine: Machine) -> Spans:
    os.sync()
    machine.boot()
    assert machine.cloud_init_status() == "done"
    return spans(machine)


def two_boots(image: str, azure: Emulator | None) -> tuple[Spans, Spans]:
    with contextlib.redirect_stdout(io.StringIO()), Machine(image, azure, on_disk=True) as machine:
        machine.seed(azure.seal(PAYLOAD) if azure else PAYLOAD)
        first = timed_boot(machine)
        machine.shut_down()
        return first, timed_boot(machine)


def rows() -> Iterator[list[object]]:
    for image in CHOSEN_IMAGES:
        plain: list[tuple[Spans, Spans]] = []
        sealed: list[tuple[Spans, Spans]] = []
        with Emulator.for_machines(latency_ms=20) as azure:
            sides = [(plain, None), (sealed, azure)]
            for _ in range(PAIRS):
                for results, emulator in sides:
                    results.append(two_boots(image, emulator))
                # Whatever going first costs or saves, both sides get it equally.
                sides.reverse()
        for index, which in enumerate(["first boot", "reboot"]):
            for span, start in enumerate(["systemd", "network stage"]):
                before, after = ([run[index][span] for run in side] for side in (plain, sealed))
                low, middle, high = statistics.quantiles(
                    map(operator.sub, after, before, strict=True)
                )
                added = [f"{middle:+.0f}", f"{low:+.0f} to {high:+.0f}"]
                yield [image, which, start, statistics.median(before), *added]


def boot(_: Path) -> None:
    header = ["Image", "Boot", "From", "Plain", "Sealing adds", "Middle half"]
    title = f"Boots on the Azure datasource at 20 ms a request, median ms of {PAIRS} pairs"
    table(title, header, rows())

    with Emulator.for_machines(transition_ms=2000) as azure:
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
