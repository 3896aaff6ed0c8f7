"""The residue: the part of a payload that cloud-init reads again on later boots."""

import base64
import os
import re
from email.mime.base import MIMEBase
from email.mime.multipart import MIMEMultipart
from typing import Any, Dict, List, Set

from . import files

# An allow-list, since a deny-list would leak every key that it does not know. chef, zypper and
# reporting are read again too, but hold credentials. `seal` names these keys from the same file.
KEYS = files.read(os.path.dirname(__file__) + "/residue-keys.txt").decode().split()
CONFIG_PART = "bootseal-residue"


def write(state: str, parts: List[Any], config: Dict[str, Any], always: Set[str]) -> None:
    keys = keys_of(always).union(KEYS)
    lasting = {key: value for key, value in config.items() if key in keys}
    if "write_files_deferred" in always and "write_files" not in keys:
        deferred = deferred_files(config)
        lasting.update({"write_files": deferred} if deferred else {})
    kept = dump({**no_default_user(config), **lasting})
    residue = MIMEMultipart(boundary="bootseal-residue")
    for part in parts:
        residue.attach(new_part(part.get_content_type(), part.get_filename(), body_of(part)))
    residue.attach(new_part("text/cloud-config", CONFIG_PART, kept.encode()))
    files.replace(state + "residue.yaml", kept)
    files.replace(state + "residue", str(residue))


def deferred_files(config: Dict[str, Any]) -> List[Any]:
    from cloudinit import util

    entries = [entry for entry in config.get("write_files") or [] if isinstance(entry, dict)]
    return [entry for entry in entries if util.get_cfg_option_bool(entry, "defer")]


def no_default_user(config: Dict[str, Any]) -> Dict[str, Any]:
    """A restored disk makes its accounts again, and must not gain one that the payload left out."""
    users = config.get("users", ["default"]) or []
    names = users.split(",") if isinstance(users, str) else users
    names = [user.get("name") if isinstance(user, dict) else str(user).strip() for user in names]
    return {} if "default" in names else {"users": []}


def keys_of(modules: Set[str]) -> Set[str]:
    if not modules:
        return set()
    from cloudinit.config.schema import get_schema

    definitions = get_schema()["$defs"]
    keys = {"runcmd"} if "scripts_user" in modules else set()
    for module in modules:
        keys.update(definitions.get("cc_" + module, {}).get("properties", [module]))
    return keys


def lasting_parts(
    instance: str, parts: List[Any], always: Set[str], handled: Set[str]
) -> List[Any]:
    """The parts that cloud-init runs on every boot. A handler that always runs takes `handled`."""
    types = {"text/cloud-boothook", "text/part-handler", *handled}
    folders = {b"#cloud-boothook": "boothooks/"}
    if "scripts_user" in always:
        types.add("text/x-shellscript")
        folders[b"#!"] = "scripts/"

    def lasts(part: Any) -> bool:
        if part.get_content_type() != "text/jinja2":
            return part.get_content_type() in types
        # Not every cloud-init runs a templated boothook, and two parts can have one name. So both
        # the template's header and the file that cloud-init made of it count.
        header = re.search(rb"#cloud-[a-z]+|#!", body_of(part).lower())
        folder = folders.get(header.group() if header else b"")
        return folder is not None and os.path.exists(instance + folder + saved_as(part))

    return [part for part in parts if lasts(part)]


def saved_as(part: Any) -> str:
    from cloudinit import util

    return str(util.clean_filename(part.get_filename()))


def body_of(part: Any) -> bytes:
    return bytes(part.get_payload(decode=True) or b"")


def new_part(kind: str, filename: str, body: bytes) -> Any:
    """In base64, since cloud-init garbles other MIME parts that are not ASCII."""
    part = MIMEBase(*kind.split("/", 1))
    part.set_payload(base64.encodebytes(body).decode())
    part["Content-Transfer-Encoding"] = "base64"
    part.add_header("Content-Disposition", "attachment", filename=filename)
    return part


def load(path: str) -> Dict[str, Any]:
    import yaml

    config = yaml.load(files.read(path), getattr(yaml, "CSafeLoader", yaml.SafeLoader))
    return config if isinstance(config, dict) else {}


def dump(config: Dict[str, Any]) -> str:
    import yaml

    dumper = getattr(yaml, "CSafeDumper", yaml.SafeDumper)
    return "#cloud-config\n" + str(yaml.dump(config, Dumper=dumper, default_flow_style=False))
