"""From Secret created to stub published, as a watcher sees it. Run benches/kubernetes."""

import argparse
import base64
import collections
import math
import os
import statistics
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from ca import signing
from ca.tenant import SignedTenant
from rig.plane import STUB, Plane
from rig.providers import CLUSTER_NAME, Tenant, payload
from support.emulator import PROGRAMS, Emulator
from support.isolation import wait_for

# Key Vault takes this many writes in any window, and one client has this many under way.
WRITES, WINDOW, CONNECTIONS = 300, 10.0, 64
# The kubeadm provider's default number of workers.
WRITERS = 10
# Milliseconds a request at which the vault, and not the API server, sets the pace.
SLOW_VAULT = 2000
# Random bytes that make a control plane's payload, and one that takes two secrets.
ONE_SECRET, TWO_SECRETS = 8_000, 24_000


def published(tenant: Tenant, count: int) -> dict[str, float]:
    """Waits for `count` values, and gives the time at which each was first seen."""

    def seen() -> dict[str, float] | None:
        events = reversed(tenant.plane.watcher.seen)
        first = {
            name: at for where, name, value, at in events if where == tenant.namespace and value
        }
        return first if len(first) >= count else None

    return wait_for("the values", seen, 300)


def prepare(plane: Plane, name: str, count: int, sealed: bool = True) -> tuple[Tenant, list[str]]:
    tenant, names = Tenant(plane, name), [f"node-{number}" for number in range(count)]
    if sealed:
        tenant.policy()
    with ThreadPoolExecutor(WRITERS) as threads:
        list(threads.map(tenant.machine, names))
    # Earlier writes leave the vault's window.
    time.sleep(WINDOW + 1)
    return tenant, names


def one_by_one(plane: Plane, count: int) -> list[float]:
    """Each time starts before the Secret is sent, so it includes admission."""
    tenant, names = prepare(plane, "one-by-one", count)
    times = []
    for done, name in enumerate(names, 1):
        data = payload(ONE_SECRET)
        began = time.monotonic()
        tenant.write(name, data)
        times.append(published(tenant, done)[name] - began)
    return times


def paths(plane: Plane, count: int = 15) -> None:
    """A machine's seal and clean-up, and a pool's rotation, as the vault sees the last two."""

    def until_the_vault_has(method: str, more: int, change: Callable[[], object]) -> float:
        def done() -> int:
            requests = plane.azure.requests(service="vault", method=method)
            return sum(request["status"] in (200, 204) for request in requests)

        before, began = done(), time.monotonic()
        change()
        wait_for("the vault", lambda: done() >= before + more, pause=0.005)
        return time.monotonic() - began

    for filler in (ONE_SECRET, 10 * ONE_SECRET):
        tenant, names = prepare(plane, f"paths-{filler}", count)
        times = collections.defaultdict(list)
        for done, name in enumerate(names, 1):
            data, before = payload(filler), len(plane.azure.state()["secrets"])
            began = time.monotonic()
            tenant.write(name, data)
            times["seal"].append(published(tenant, done)[name] - began)
            chunks = len(plane.azure.state()["secrets"]) - before
            times["clean-up"].append(
                until_the_vault_has("DELETE", 2 * chunks, partial(tenant.join, name))
            )
        tenant.sealed("pool", payload(filler), pool=True)
        for _ in names:
            rotate = partial(tenant.write, "pool", payload(filler))
            times["rotation"].append(until_the_vault_has("PUT", chunks + 1, rotate))
        medians = (
            f"{path} {statistics.median(each) * 1000:.0f} ms" for path, each in times.items()
        )
        print(f"a payload of {len(data)} bytes: {', '.join(medians)}")


def burst(plane: Plane, name: str, count: int, filler: int, sealed: bool) -> tuple[float, int]:
    """The time from the first Secret to the last value, and the writes that the vault took."""
    tenant, names = prepare(plane, name, count, sealed)
    payloads = [payload(filler) for _ in names]
    before = len(plane.azure.requests(service="vault", method="PUT", status=200))
    began = time.monotonic()
    with ThreadPoolExecutor(WRITERS) as threads:
        list(threads.map(tenant.write, names, payloads))
    taken = max(published(tenant, count).values()) - began
    assert all(value.startswith(STUB) == sealed for _, value in plane.watcher.values(name))
    return taken, len(plane.azure.requests(service="vault", method="PUT", status=200)) - before


def processor_time(plane: Plane) -> float:
    """The seconds that the controller and its inspectors have used so far."""
    processes = [plane.controller.process.pid, *plane.controller.inspectors()]
    stats = [Path(f"/proc/{pid}/stat").read_text().rsplit(")")[1].split() for pid in processes]
    return sum(int(fields[11]) + int(fields[12]) for fields in stats) / os.sysconf("SC_CLK_TCK")


def fleet(plane: Plane, sizes: list[int], more: int = 100) -> None:
    """The controller's cost for one more machine, from its objects to its clean-up, as a namespace
    grows; and its memory through a restart."""
    tenant, count = Tenant(plane, "fleet"), 0
    tenant.policy()
    # The fleet's machines have joined, so each has a stub and no seal.
    stub = plane.azure.seal(payload())

    def add_joined(name: str) -> None:
        tenant.machine(name)
        tenant.join(name)
        tenant.write(name, stub)

    def settled() -> None:
        wanted = {"sealed": count, "awaitingCleanup": 0}
        wait_for("the status", lambda: wanted.items() <= tenant.status().items(), 300)

    for size in sizes:
        with ThreadPoolExecutor(4) as threads:
            list(threads.map(add_joined, (f"old-{number}" for number in range(count, size))))
        count = size
        settled()
        used = processor_time(plane)
        for number in range(more):
            tenant.sealed(f"new-{size}-{number}", payload(ONE_SECRET))
            tenant.join(f"new-{size}-{number}")
        count += more
        settled()
        cost = (processor_time(plane) - used) / more * 1000
        print(f"one more machine among {size}: {cost:.1f} ms of a core")

    large = {"other": base64.b64encode(os.urandom(1_000_000)).decode()}
    for number in range(200):
        metadata = {"name": f"large-{number}", "labels": {CLUSTER_NAME: "other"}}
        tenant.api.create("Secret", tenant.namespace, metadata, data=large)
    plane.controller.kill()
    plane.serve(plane.replica())
    wait_for("the lead", lambda: plane.controller.metric("leader"))
    tenant.sealed("last")
    tenant.join("last")
    count += 1
    settled()
    print(f"a restart beside 200 Secrets of 1 MB: {plane.controller.peak_mib():.0f} MiB at most")


def admission(plane: Plane, count: int) -> None:
    """The time to an answer during a burst, by the controller's histogram and the API server's."""

    def buckets(metrics: str, name: str, label: str = "") -> collections.Counter[float]:
        found: collections.Counter[float] = collections.Counter()
        for line in metrics.splitlines():
            if line.startswith(f"{name}_seconds_bucket") and label in line:
                found[float(line.split('le="')[1].split('"')[0])] += int(float(line.split()[-1]))
        return found

    def both() -> dict[str, collections.Counter[float]]:
        theirs = plane.api.send("GET", "/metrics")["message"]
        name = "apiserver_admission_webhook_admission_duration"
        return {
            "the controller": buckets(plane.controller.get("/metrics"), "bootseal_admission"),
            "the API server": buckets(theirs, name, "hold.capi.bootseal"),
        }

    before = both()
    burst(plane, "admission", count, ONE_SECRET, sealed=True)
    for witness, after in both().items():
        calls = after - before[witness]
        limits = sorted(limit for limit in after if 0.025 <= limit <= 0.1)
        shares = (
            f"{calls[limit] / calls[math.inf]:.1%} in {limit * 1000:.0f} ms" for limit in limits
        )
        print(f"admission in a burst of {count}, by {witness}: {', '.join(shares)}")


def certificates(latency: int, count: int = 30) -> None:
    """From the write of an AzureMachine's addresses until its Seal says that the leaves are out."""
    with tempfile.TemporaryDirectory() as folder, signing.emulator() as azure:
        plane = Plane(Path(folder), azure)
        plane.further_values = signing.VALUES
        with plane:
            plane.replica(deployment="bootseal-signer")
            tenant = SignedTenant(plane, "certificates")
            tenant.switch_on()
            azure.configure(latency_ms=latency)
            seals, times = plane.api.watch("Seal"), []
            for number in range(count):
                tenant.control_plane(name := f"node-{number}")
                tenant.stub(name)
                began = time.monotonic()
                tenant.give_address(name)
                next(seal for seal in seals if seal["spec"].get("certified", "").startswith(name))
                times.append(time.monotonic() - began)
                assert len(tenant.leaves(name)["pairs"]) == 12
    median = statistics.median(times)
    print(
        f"addresses to published leaves: median {median * 1000:.0f} ms, "
        f"worst {max(times) * 1000:.0f} ms; 250 ms is {'met' if median < 0.25 else 'MISSED'}"
    )


def floor(writes: int, latency: float) -> float:
    """The least time that the vault's limit, or its latency, leaves for these writes."""
    windows, rest = divmod(writes - 1, WRITES)
    by_limit = windows * WINDOW + math.ceil((rest + 1) / CONNECTIONS) * latency
    return max(by_limit, math.ceil(writes / CONNECTIONS) * latency)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--latency", type=int, default=50, help="of each vault request, in ms")
    parser.add_argument("--machines", type=int, default=200)
    parser.add_argument("--fleet", type=int, nargs="+", help="time one more machine at these sizes")
    parser.add_argument("--certificates", action="store_true", help="time the signer")
    parser.add_argument("--paths", action="store_true", help="time each path at two sizes")
    options = parser.parse_args()
    count = options.machines
    print(f"{PROGRAMS}, against the emulator with {options.latency} ms a request")
    if options.certificates:
        return certificates(options.latency)
    with (
        tempfile.TemporaryDirectory() as folder,
        Emulator(latency_ms=options.latency) as azure,
        Plane(Path(folder), azure) as plane,
    ):
        if options.fleet:
            return fleet(plane, options.fleet)
        if options.paths:
            return paths(plane)
        times = sorted(one_by_one(plane, 50))
        median = statistics.median(times)
        print(
            f"one machine: median {median * 1000:.0f} ms, worst {times[-1] * 1000:.0f} ms; "
            f"250 ms is {'met' if median < 0.25 else 'MISSED'}"
        )
        admission(plane, count)
        plain, _ = burst(plane, "plain", count, ONE_SECRET, sealed=False)
        print(f"{count} machines without a policy: {plain:.2f} s")
        for name, filler, latency in [
            ("usual", ONE_SECRET, options.latency),
            ("over-the-limit", TWO_SECRETS, options.latency),
            ("slow-vault", ONE_SECRET, SLOW_VAULT),
        ]:
            azure.configure(latency_ms=latency)
            used = processor_time(plane)
            taken, writes = burst(plane, name, count, filler, sealed=True)
            # A write that was sent again is not one that the vault imposes.
            least = floor(writes // count * count, latency / 1000)
            print(
                f"{count} machines, {name}: {writes} writes of {latency} ms in {taken:.2f} s, "
                f"{taken / least:.2f}x the vault's {least:.2f} s; "
                f"1.2x is {'met' if taken <= 1.2 * least else 'MISSED'}; "
                f"the controller used {processor_time(plane) - used:.2f} s of a core"
            )
        print(f"throttled requests: {len(azure.requests(status=429))}")


if __name__ == "__main__":
    main()
