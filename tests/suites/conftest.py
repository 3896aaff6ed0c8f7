"""What every suite gets: a network of its own, an emulator in it, and machines to boot."""

import contextlib

import pytest
from support.emulator import Emulator
from support.isolation import own_network
from support.machine import IMAGES, Machine
from support.payloads import IMAGE_FILES


@pytest.fixture(scope="session", autouse=True)
def loopback_only():
    own_network()


@pytest.fixture
def azure(request):
    start = Emulator.for_machines if "image" in request.fixturenames else Emulator
    with start() as emulator:
        yield emulator


@pytest.fixture(params=IMAGES)
def image(request):
    return request.param


@pytest.fixture
def new_machine(image):
    """Makes machines with the given custom data, which last until the test ends."""
    with contextlib.ExitStack() as stack:

        def make(user_data, *arguments, **options):
            machine = stack.enter_context(Machine(image, *arguments, **options))
            for path, content in IMAGE_FILES.items():
                machine.write(path, content, 0o755)
            machine.seed(user_data)
            return machine

        yield make
