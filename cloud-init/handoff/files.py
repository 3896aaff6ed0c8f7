"""Where things are, and plain file operations."""

import contextlib
import os

STATE = "/etc/bootseal/state/"
RUN = "/run/bootseal/"
# A tmpfs that the agent has mounted, since /run may be noexec.
SCRIPTS = "/run/bootseal-scripts/"


def read(path: str) -> bytes:
    """Nothing, if the file is not there."""
    try:
        with open(path, "rb") as file:
            return file.read()
    except FileNotFoundError:
        return b""


def remove(path: str) -> None:
    with contextlib.suppress(FileNotFoundError):
        os.unlink(path)


def write(path: str, text: str, mode: str = "w") -> None:
    """For root alone. Nothing here waits for the disk: the agent syncs before it relies on it."""
    with open(path, mode + "b", opener=lambda p, flags: os.open(p, flags, 0o600)) as file:
        file.write(text.encode())


def replace(path: str, text: str) -> None:
    write(path + ".new", text)
    os.rename(path + ".new", path)
