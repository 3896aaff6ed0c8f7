"""What every suite gets: a network of its own, and an emulator in it."""

import pytest
from support.emulator import Emulator
from support.isolation import own_network


@pytest.fixture(scope="session", autouse=True)
def loopback_only():
    own_network()


@pytest.fixture
def azure():
    with Emulator() as emulator:
        yield emulator
