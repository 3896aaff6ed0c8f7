"""Keeps the payload out of cloud-init's logs, by allowing only what cannot quote it.

A message's wording is shown if it stands in cloud-init's source. The values that fill it in are
shown if they are numbers, or if the code that logs them never handles user data. Everything else
is withheld, whichever logger it comes from.
"""

import logging
import os
import re
import sys
import traceback
from types import FrameType
from typing import Any, Callable, Optional

from . import evidence

# These log the names of stages, modules, semaphores and disks, and text that is in the residue.
HARMLESS_CODE = re.compile(
    r".*/cloudinit/(cmd/main|config/modules|config/cc_final_message|helpers|signal_handler"
    r"|sources/.*)\.py$"
)
# The start and end of each stage and module, which `cloud-init analyze` reads.
EVENTS = ("cloudinit.reporting.start.", "cloudinit.reporting.finish.")
# From the record's making to the code that worded it, through logging and cloud-init's wrappers.
CALLS = 8


class Withheld:
    def __repr__(self) -> str:
        return "[withheld]"


class Censor:
    """A log record factory."""

    def __init__(self, on_warning: Callable[[logging.LogRecord], None]) -> None:
        self.make_record = logging.getLogRecordFactory()
        self.on_warning = on_warning

    def __call__(self, *args: Any, **kwargs: Any) -> logging.LogRecord:
        record = self.make_record(*args, **kwargs)
        if record.levelno in (logging.WARNING, logging.ERROR):
            self.on_warning(record)
        censor(record, sys._getframe(1))
        return record


def censor(record: logging.LogRecord, frame: Optional[FrameType]) -> None:
    author = author_of(record.msg, frame)
    is_harmless = HARMLESS_CODE.match(author or sender_of(record, frame))
    if not is_harmless and not record.name.startswith(EVENTS):
        record.msg, record.args = filled_in(record) if author else withheld(record), ()
    # A traceback ends in the exception's text.
    _, error, trace = record.exc_info or (None, None, None)
    if error is not None:
        places = [place(at.f_code.co_filename, line) for at, line in traceback.walk_tb(trace)]
        raised = " [%s, at %s]" % (evidence.describe(error), ", ".join(places[-3:]))
        record.msg, record.args = record.getMessage() + raised, ()
    record.exc_info = None


def author_of(text: Any, frame: Optional[FrameType]) -> Optional[str]:
    """The file of cloud-init's that has this very string as a constant, among the callers."""
    for _ in range(CALLS):
        if frame is None:
            break
        code = frame.f_code
        if isinstance(text, str) and text in code.co_consts:
            # A part handler's constants are the payload's.
            return code.co_filename if "/cloudinit/" in code.co_filename else None
        frame = frame.f_back
    return None


def sender_of(record: logging.LogRecord, frame: Optional[FrameType]) -> str:
    """The file that logged a message. `multi_log` only passes on what its caller wrote."""
    while record.funcName == "multi_log" and frame is not None and frame.f_back is not None:
        if frame.f_code.co_name == "multi_log":
            return frame.f_back.f_code.co_filename
        frame = frame.f_back
    return record.pathname


def filled_in(record: logging.LogRecord) -> str:
    values = record.args if isinstance(record.args, tuple) else (record.args,)
    if not values:
        return str(record.msg)
    shown = (v if v is None or isinstance(v, (int, float)) else Withheld() for v in values)
    try:
        return str(record.msg) % tuple(shown)
    except (TypeError, ValueError):
        return str(record.msg)


def withheld(record: logging.LogRecord) -> str:
    where = place(record.pathname, record.lineno)
    return "bootseal withheld a message of %s, which may quote the payload" % where


def place(path: str, line: int) -> str:
    return "%s:%d" % (os.path.basename(path), line)
