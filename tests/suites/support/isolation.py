"""Makes sure that nothing can reach a real metadata service."""

import ctypes
import os
import socket
import subprocess
import time

CLONE_NEWNET = 0x40000000


def own_network():
    """Moves this thread, and all that it starts, into a new namespace with loopback alone."""
    if ctypes.CDLL(None, use_errno=True).unshare(CLONE_NEWNET) != 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    assert_isolated()


def assert_isolated():
    interfaces = [name for _, name in socket.if_nameindex()]
    assert interfaces == ["lo"], f"refusing to run with the interfaces {interfaces}"


def wait_for(what, condition, seconds=60):
    """Returns the condition's first true value."""
    end = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < end, f"gave up after {seconds} s waiting for {what}"
        time.sleep(0.05)
    return value
