"""One management cluster for all tests, and a namespace for each.

After every test: the stand-in for CAPZ saw no plaintext that the test did not expect, nothing
leaked, and deleting the cluster leaves the vault empty.
"""

import itertools

import pytest
from rig.leaks import assert_no_leak
from rig.plane import STUB, Plane
from rig.providers import CANARY, Tenant
from support.emulator import Emulator
from support.isolation import wait_for

QUICK = ["--verbose", "--deadline=3s", "--lease-duration=4s", "--drain=1s"]
QUICK += ["--check-interval=2s", "--sweep-interval=2s"]
# So that the audit log is the same on a busy machine.
QUICK += ["--admission-wait=1s"]
NUMBERS = itertools.count()


@pytest.fixture(scope="session")
def azure(loopback_only):
    with Emulator(throttling=False) as emulator:
        yield emulator


@pytest.fixture(scope="session")
def plane(azure, tmp_path_factory):
    with Plane(tmp_path_factory.mktemp("plane"), azure, arguments=QUICK) as plane:
        yield plane


@pytest.fixture
def other_plane(azure, tmp_path_factory):
    """Makes a further management cluster, for one test."""
    planes = []

    def make(contract):
        plane = Plane(tmp_path_factory.mktemp("plane"), azure, contract, QUICK)
        planes.append(plane.__enter__())
        return plane

    yield make
    for plane in planes:
        plane.close()


def finish(tenant):
    values = tenant.plane.watcher.values(tenant.namespace)
    stubs = {value for _, value in values if value.startswith(STUB)}
    assert {name for name, value in values if value not in stubs} == tenant.plain
    assert_no_leak(tenant.plane, tenant.namespace, stubs, [CANARY])


def dismantle(tenant):
    for kind in ["Machine", "MachinePool", "Cluster", "SealPolicy"]:
        tenant.api.send("DELETE", tenant.api.path(kind, tenant.namespace))
    wait_for("the records to go", lambda: not tenant.list("Seal") + tenant.list("SealVault"))


@pytest.fixture
def tenants(plane, azure, other_plane):
    made = []

    def make(namespace=None, on=plane, **options):
        made.append(Tenant(on, namespace or f"tenant-{next(NUMBERS)}", **options))
        return made[-1]

    yield make
    azure.configure(faults=[], latency_ms=0, read_only=False, firewall=False, clock_ahead_s=0)
    if not plane.controller.is_running():
        plane.serve(plane.replica())
    try:
        for tenant in made:
            finish(tenant)
    finally:
        for tenant in made:
            dismantle(tenant)
    assert azure.is_empty()


@pytest.fixture
def tenant(tenants):
    return tenants()
