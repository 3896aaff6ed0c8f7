"""The real providers on one management cluster, and a cluster for each test.

After every test the cluster is deleted. Nothing may have leaked, and the vault must be empty.
"""

import contextlib
import itertools

import pytest
from peers.cloud import Cloud
from peers.cluster import Cluster
from peers.management import TOKEN_LIFE, Management
from rig.leaks import assert_no_leak
from rig.plane import STUB
from support.emulator import Emulator

ARGUMENTS = ["--verbose", "--check-interval=3s", "--sweep-interval=10s", "--lease-duration=8s"]
ARGUMENTS += [f"--join-timeout={TOKEN_LIFE}s"]
IDENTITIES = ["cloud-provider-user-identity", "nodes"]
NUMBERS = itertools.count()


@pytest.fixture(scope="session")
def azure(loopback_only):
    principals = [{"name": name, "attached": True, "rights": []} for name in IDENTITIES]
    principals.append({"name": "operator", "attached": False, "rights": []})
    with Emulator(throttling=False, principals=principals) as emulator:
        yield emulator


@pytest.fixture(scope="session")
def cloud(azure, tmp_path_factory):
    with Cloud(tmp_path_factory.mktemp("cloud"), azure) as cloud:
        yield cloud


@pytest.fixture(scope="session")
def plane(cloud, tmp_path_factory):
    with Management(tmp_path_factory.mktemp("management"), cloud, ARGUMENTS) as plane:
        yield plane


@pytest.fixture
def other_plane(cloud, tmp_path_factory):
    """A further management cluster, for one test, which starts it."""
    with contextlib.closing(
        Management(tmp_path_factory.mktemp("other"), cloud, ARGUMENTS)
    ) as plane:
        yield plane


@pytest.fixture
def new_cluster(azure, other_plane, tmp_path):
    made = []

    def make(plane, **options):
        made.append(Cluster(plane, tmp_path, f"cluster-{next(NUMBERS)}", **options))
        return made[0]

    yield make
    azure.configure(faults=[], read_only=False)
    for cluster in made:
        with cluster.workload:
            if not cluster.plane.controller.is_running():
                cluster.plane.serve(cluster.plane.replica())
            stubs = {data for data in cluster.custom_data if data.startswith(STUB)}
            try:
                assert_no_leak(cluster.plane, cluster.name, stubs, cluster.workload.secrets)
            finally:
                cluster.destroy()
        assert not cluster.compute.vms and not cluster.compute.scale_sets
    assert azure.is_empty()
