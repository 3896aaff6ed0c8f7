"""What the hand-off can tell from the user data, before any module runs."""

import base64
import email
import gzip
import re
from typing import Any, Dict, List, Optional, Set

from . import evidence, modules
from .residue import body_of

TICKET = re.compile(rb"(?m)^\s*(bootseal-ticket:\S+)")
SHUTDOWN = re.compile(
    rb"""\b(?:reboot|shutdown|poweroff|halt|kexec|init [06])(?:\.target)?(?![\w.=-]|["']?:)"""
)
# What stands before a command in its line: a script's or a YAML list's separator, or a program
# that runs the command; then any quotes, options and folders.
BEFORE_A_COMMAND = re.compile(
    rb"""(?:^[\s-]*|[;&|()`\[{},]|\\n|\bExec\w+=[-+@]*|\s-\w*c|\$\w+"""
    rb"""|cloud-init-per\s+\S+\s+\S+|\btimeout\s+\S+|\bsystemctl\b.*\b(?:start|isolate)"""
    rb"""|\b(?:then|else|do|exec|eval|trap|env|command|sudo|nohup|setsid|systemctl|systemd-run))"""
    rb"""[\s"',]*(?:--?[\w=][\w=-]*[\s"',]+)*(?:/[\w/]*/)?$"""
)


def tickets(parts: List[Any]) -> Set[bytes]:
    hooks = [part for part in parts if part.get_filename() == "bootseal-boothook"]
    return {ticket for hook in hooks for ticket in TICKET.findall(body_of(hook))}


def is_exposed(datasource: Any, parts: List[Any]) -> bool:
    """Whether the stub is in Azure's user data, which the metadata service gives any process."""
    compute = (datasource.metadata.get("imds") or {}).get("compute") or {}
    try:
        public = base64.b64decode(compute.get("userData") or "")
        if public and public == datasource.get_userdata_raw():
            return True
        public = gzip.decompress(public) if public.startswith(b"\x1f\x8b") else public
    except Exception:
        # Beside custom data, user data can be anything.
        return False
    bodies = [public, *map(body_of, email.message_from_bytes(public).walk())]
    return any(ticket in body for ticket in tickets(parts) for body in bodies)


def check_handled(parts: List[Any], handled: Set[str]) -> None:
    """cloud-init passes over some parts without a warning."""
    parts = [part for part in parts if body_of(part).strip()]
    if not parts:
        evidence.doubt("part-skipped", "cloud-init found no part in the payload")
    for number, part in enumerate(parts, 1):
        if part.get_content_type() != "text/part-handler" and part.get_filename() not in handled:
            message = "cloud-init did not handle part %d of the payload" % number
            evidence.doubt("part-skipped", message)


def file_modules(instance: str, config: Dict[str, Any]) -> List[str]:
    """The modules that are still to write the payload's files. An image's lists may lack them."""
    entries = config.get("write_files")
    if not isinstance(entries, list):
        return []
    from cloudinit import util
    from cloudinit.config import cc_write_files

    names = set()
    for number, entry in enumerate(entries, 1):
        if not isinstance(entry, dict):
            continue
        names.add("write_files" + "_deferred" * util.get_cfg_option_bool(entry, "defer"))
        needs_source = "source" in entry and "content" not in entry
        if needs_source and not hasattr(cc_write_files, "read_url_or_decode"):
            message = "this cloud-init ignores the source of write_files entry %d" % number
            evidence.doubt("file-skipped", message)
    return sorted(name for name in names if not modules.has_run(instance, name))


def has_shutdown_command(text: bytes) -> bool:
    """These words are also in comments, flags, paths and units, where they end no boot."""
    for word in SHUTDOWN.finditer(text):
        before = text[max(0, word.start() - 200) : word.start()].rpartition(b"\n")[2]
        if not before.lstrip().startswith(b"#") and BEFORE_A_COMMAND.search(before):
            return True
    return False


def may_shut_down(parts: List[Any], config: Dict[str, Any]) -> List[str]:
    """The modules in which the payload itself may end the boot. `*` is all of them.

    Nothing shows who asked for a shutdown, so one that cuts any other module short is a doubt.
    """
    if any(has_shutdown_command(body_of(part)) for part in parts):
        return ["*"]
    keys = ("package_reboot_if_required", "apt_reboot_if_required")
    return ["package_update_upgrade_install"] if any(map(config.get, keys)) else []


def output_file(config: Dict[str, Any]) -> Optional[str]:
    """Where the scripts' output goes, if not to the journal alone."""
    from cloudinit import util

    path = re.search(
        r"(?:>|\btee\s(?:.*\s)?)\s*(/\S+)", util.get_output_cfg(config, "final")[0] or ""
    )
    return path.group(1) if path else None
