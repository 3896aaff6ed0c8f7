"""The provider as it ships, beside the module of release 0.1.0."""

import json
import os
import statistics
import time
from collections.abc import Iterator
from pathlib import Path

from common import cloud_config, table
from support.emulator import PROGRAMS, Emulator
from support.terraform import HOST, RELEASED, Project, requiring

STEPS = ["apply", "plan, unchanged", "apply, changed", "destroy"]


def configuration(project: Project, count: int, is_module: bool) -> None:
    identities = [project.azure.variables["BOOTSEAL_IDENTITY"]]
    each = {"count": count, "vault": "emulator", "identities": identities}
    if is_module:
        each |= {"source": str(RELEASED / "packaging/terraform"), "payload_file": "payload"}
        project.write("main.tf.json", json.dumps({"module": {"boot": each}}))
        # Today's optimised `bootseal`, since the released one is built without optimisation here.
        project.env["PATH"] = f"{PROGRAMS}:{os.environ['PATH']}"
    else:
        each["payload"] = '${file("payload")}'
        project.write("main.tf.json", json.dumps({"resource": {"bootseal_seal": {"boot": each}}}))
        project.write("versions.tf", requiring())


def life(project: Project, count: int, size: int) -> Iterator[float]:
    def timed(*arguments: str) -> float:
        began = time.perf_counter()
        project.run(*arguments)
        return time.perf_counter() - began

    project.run("init")
    project.write("payload", cloud_config(size, seed=1))
    yield timed("apply", "-auto-approve")
    assert len(project.azure.bootseal("list").splitlines()) == count
    yield timed("plan", "-detailed-exitcode")
    project.write("payload", cloud_config(size, seed=2))
    yield timed("apply", "-auto-approve")
    yield timed("destroy", "-auto-approve")
    assert project.azure.is_empty()


def terraform(folder: Path) -> None:
    mirror = folder / "mirror"
    (mirror / HOST / "bootseal/bootseal").mkdir(parents=True)
    (archive,) = PROGRAMS.glob("terraform-provider-*.zip")
    (mirror / HOST / "bootseal/bootseal" / archive.name).write_bytes(archive.read_bytes())
    runs = int(os.environ.get("BOOTSEAL_BENCH_RUNS", 3))

    def measure(count: int, size: int, is_module: bool, run: int) -> list[float]:
        with Emulator(latency_ms=20, throttling=False) as azure:
            project = Project(
                "terraform", azure, folder / f"{count}-{size}-{is_module}-{run}", mirror
            )
            configuration(project, count, is_module)
            return list(life(project, count, size))

    def rows() -> Iterator[list[object]]:
        for count, size in [(1, 15_000), (1, 1_500_000), (10, 15_000), (100, 15_000)]:
            for name in ["module", "provider"]:
                lives = [measure(count, size, name == "module", run) for run in range(runs)]
                medians = (f"{statistics.median(step):.2f}" for step in zip(*lives, strict=True))
                yield [count, f"{size // 1000:,} KB", name, *medians]

    table(
        "Shared seals at 20 ms a request, median seconds",
        ["Seals", "Payload", "By", *STEPS],
        rows(),
    )
