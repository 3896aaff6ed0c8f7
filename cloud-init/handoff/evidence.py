"""What cloud-init did in this boot, one JSON object a line, for the agent to judge.

It is kept in /run, because the payload may remove or hide cloud-init's own records. It holds no
text of the payload's but the names of scripts and accounts.
"""

import contextlib
import json
import os
import time
from typing import Any, Dict, List

from . import files


def note(event: str, **fields: Any) -> None:
    # A line that is lost leaves the payload unproven, which keeps its secrets.
    with contextlib.suppress(OSError):
        os.makedirs(files.RUN, 0o700, exist_ok=True)
        line = json.dumps({"event": event, "at": time.monotonic(), **fields})
        files.write(files.RUN + "evidence", line + "\n", "a")


def doubt(cause: str, message: str) -> None:
    """A sign that the payload was not applied whole."""
    note("doubt", cause=cause, message=message)


def noted(event: str) -> List[Dict[str, Any]]:
    # What follows the last line end is a line that is still being written.
    lines = files.read(files.RUN + "evidence").decode().split("\n")[:-1]
    return [json.loads(line) for line in lines if line.startswith('{"event": "%s"' % event)]


def describe(error: BaseException) -> str:
    """An exception without its text, which may quote the payload."""
    if isinstance(getattr(error, "exit_code", None), int):
        return "a program exited with %d" % error.exit_code  # type: ignore[attr-defined]
    if isinstance(error, OSError) and isinstance(error.errno, int):
        return os.strerror(error.errno)
    return type(error).__name__
