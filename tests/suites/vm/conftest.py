"""Virtual machines, in place of the other suites' containers."""

import contextlib

import pytest
from vm.qemu import IMAGES, VirtualMachine


@pytest.fixture(params=IMAGES)
def image(request):
    return request.param


@pytest.fixture
def new_machine(image):
    """Makes machines with the given custom data, which last until the test ends."""
    with contextlib.ExitStack() as stack:

        def make(user_data, *arguments, **options):
            machine = stack.enter_context(VirtualMachine(image, *arguments, **options))
            machine.seed(user_data)
            return machine

        yield make
