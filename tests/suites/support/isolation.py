"""Makes sure that nothing can reach a real metadata service."""

import concurrent.futures
import ctypes
import functools
import os
import socket
import subprocess
import tempfile
import time
from pathlib import Path

from support.addresses import VAULT_DOMAIN

OWN_HOSTS = "# Mounted by a test.\n"
CLONE_NEWNS = 0x20000
CLONE_NEWNET = 0x40000000


def _libc(function, *arguments):
    if getattr(ctypes.CDLL(None, use_errno=True), function)(*arguments) != 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def _in_a_thread(function):
    with concurrent.futures.ThreadPoolExecutor(1) as thread:
        return thread.submit(function).result()


def own_network():
    """Moves this thread, and all that it starts, into a new namespace with loopback alone."""
    _libc("unshare", CLONE_NEWNET)
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    assert_isolated()


def assert_isolated():
    interfaces = [name for _, name in socket.if_nameindex()]
    assert interfaces == ["lo"], f"refusing to run with the interfaces {interfaces}"


@functools.cache
def name_the_vault():
    resolve_to_loopback(f"emulator.{VAULT_DOMAIN}")


def resolve_to_loopback(*names):
    """For the programs that this thread starts. A later call adds names, for running ones too."""
    if Path("/etc/hosts").read_text().startswith(OWN_HOSTS):
        with open("/etc/hosts", "a") as hosts:
            return print("127.0.0.1", *names, file=hosts)
    _libc("unshare", CLONE_NEWNS)
    subprocess.run(["mount", "--make-rprivate", "/"], check=True)
    with tempfile.NamedTemporaryFile("w") as hosts:
        print(OWN_HOSTS + "127.0.0.1 localhost", *names, file=hosts, flush=True)
        os.chmod(hosts.name, 0o644)
        subprocess.run(["mount", "--bind", hosts.name, "/etc/hosts"], check=True)


class Namespace:
    """A further network namespace, which starts with loopback alone."""

    def __init__(self):
        def create():
            own_network()
            return os.open("/proc/thread-self/ns/net", os.O_RDONLY)

        self.descriptor = _in_a_thread(create)
        self.path = f"/proc/{os.getpid()}/fd/{self.descriptor}"

    def close(self):
        os.close(self.descriptor)

    def socket(self, kind=socket.SOCK_STREAM):
        """A socket stays in the namespace that it was made in, whichever thread uses it."""

        def create():
            _libc("setns", self.descriptor, CLONE_NEWNET)
            return socket.socket(type=kind)

        return _in_a_thread(create)

    def command(self, *arguments):
        return ["nsenter", f"--net={self.path}", *arguments]

    def ip(self, *commands):
        batch = "".join(f"{command}\n" for command in commands)
        subprocess.run(self.command("ip", "-batch", "-"), input=batch, text=True, check=True)


def wait_for(what, condition, seconds=60, pause=0.05):
    """Returns the condition's first true value."""
    end = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < end, f"gave up after {seconds} s waiting for {what}"
        time.sleep(pause)
    return value
