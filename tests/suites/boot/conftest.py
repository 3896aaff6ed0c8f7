import contextlib

import pytest
from support.machine import IMAGES, Machine
from support.payloads import IMAGE_FILES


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
