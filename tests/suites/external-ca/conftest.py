"""An emulator with a vault for CA keys, on which the signer alone has a role."""

import itertools

import pytest
from ca.company import Company
from ca.signing import VALUES, emulator, start_signer
from ca.tenant import SignedTenant
from rig.plane import Plane

NUMBERS = itertools.count()


@pytest.fixture(scope="session")
def azure(loopback_only):
    with emulator() as azure:
        yield azure


@pytest.fixture(scope="session")
def company(tmp_path_factory):
    return Company(tmp_path_factory.mktemp("company"))


@pytest.fixture(scope="module")
def plane(azure, tmp_path_factory):
    """A management cluster whose providers are replayed."""
    quick = ["--verbose", "--deadline=3s", "--check-interval=2s"]
    plane = Plane(tmp_path_factory.mktemp("plane"), azure, arguments=quick)
    plane.further_values = VALUES
    with plane:
        start_signer(plane, "--deadline=3s")
        yield plane


@pytest.fixture
def tenants(plane, azure):
    """Afterwards no payload was plain, nothing has leaked, and a deletion empties the vault."""
    made = []

    def make():
        made.append(SignedTenant(plane, f"tenant-{next(NUMBERS)}"))
        return made[-1]

    yield make
    azure.configure(faults=[])
    if not plane.signer.is_running():
        start_signer(plane, "--deadline=3s")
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
