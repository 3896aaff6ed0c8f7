"""Has cloud-init write the payload's scripts and merged cloud-config to memory.

Each is a link to a single file. The folders stay the ordinary disk that a payload expects, and a
copy of them holds the links alone.
"""

import contextlib
import os
from typing import Iterable, List

from . import files, modules

MERGED = "cloud-config.txt"


def ours(path: str) -> bool:
    return os.path.islink(path) and os.readlink(path).startswith((files.RUN, files.SCRIPTS))


def linked_scripts(instance: str) -> List[str]:
    folder = instance + "scripts/"
    names = os.listdir(folder) if os.path.isdir(folder) else []
    return sorted(name for name in names if ours(folder + name))


def remove_dangling(instance: str) -> None:
    """A power cut leaves these, and cloud-init cannot write through them."""
    for name in [MERGED, *("scripts/" + name for name in linked_scripts(instance))]:
        if ours(instance + name) and not os.path.exists(instance + name):
            os.unlink(instance + name)
            if name == MERGED:
                # Without that file, the first stage has gone back to Azure's host name.
                files.remove(modules.semaphore(instance, "set_hostname"))


def make(instance: str, scripts: Iterable[str]) -> None:
    link(instance + MERGED, files.RUN + MERGED)
    os.makedirs(instance + "scripts", exist_ok=True)
    for name in scripts:
        # The agent tells these from what a script writes beside itself.
        files.write(files.RUN + "scripts", name + "\n", "a")
        link(instance + "scripts/" + name, files.SCRIPTS + name)


def link(path: str, target: str) -> None:
    files.remove(path)
    os.symlink(target, path)


def settle(instance: str, has_runcmd: bool) -> List[str]:
    """Removes the links that turned out needless, and returns the scripts behind the others."""
    for name in linked_scripts(instance):
        if name == "runcmd" and has_runcmd and not os.path.exists(files.SCRIPTS + name):
            # The module that writes it comes later, and may have run on an earlier boot.
            files.write(files.SCRIPTS + name, "")
            files.remove(modules.semaphore(instance, "runcmd"))
        if not os.path.exists(files.SCRIPTS + name):
            os.unlink(instance + "scripts/" + name)
    mirror(instance)
    return linked_scripts(instance)


def mirror(instance: str) -> None:
    """Lets a script that resolves its own path find the files beside it."""
    with contextlib.suppress(OSError):
        for name in set(os.listdir(instance + "scripts")) - set(os.listdir(files.SCRIPTS)):
            if not ours(instance + "scripts/" + name):
                os.symlink(instance + "scripts/" + name, files.SCRIPTS + name)
