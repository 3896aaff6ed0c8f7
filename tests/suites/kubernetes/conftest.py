"""One management cluster for all tests, and a namespace for each.

After every test: the stand-in for CAPZ saw no plaintext that the test did not expect, nothing
leaked, and deleting the cluster leaves the vault empty.
"""

import itertools

import pytest
from rig.plane import Plane
from rig.providers import Tenant
from support.emulator import Emulator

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
            tenant.assert_nothing_exposed()
    finally:
        for tenant in made:
            tenant.dismantle()
    assert azure.is_empty()


@pytest.fixture
def tenant(tenants):
    return tenants()
