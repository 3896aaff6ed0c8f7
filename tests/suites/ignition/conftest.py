"""Ignition machines, and a vault that they can reach."""

import contextlib

import pytest
from support.emulator import Emulator
from support.ignition import IgnitionMachine


@pytest.fixture
def azure():
    with Emulator.for_machines() as emulator:
        yield emulator


@pytest.fixture
def new_machine():
    with contextlib.ExitStack() as stack:
        yield lambda *arguments, **options: stack.enter_context(
            IgnitionMachine(*arguments, **options)
        )
