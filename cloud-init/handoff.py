"""Adds the fetched payload to the user data that cloud-init is walking, and keeps its residue.

bootseal-agent writes this file into the instance directory, and the stub's glue calls `begin`
and `end` from inside cloud-init. It ships with the agent, not the stub, because it depends on
cloud-init's internals, and the agent is in the same image as cloud-init.
"""

import json
import logging
import os
import re
import sys
from email.mime.multipart import MIMEMultipart
from email.mime.text import MIMEText
from typing import Any, Dict, List, Optional, Set

RUN = "/run/bootseal/"
GUARD = "bootseal-guard"

# What cloud-init reads again on later boots. An allow-list, since a deny-list would leak every
# key that it does not know. chef, zypper and reporting are read again too, but hold credentials.
RESIDUE_KEYS = """
    bootcmd hostname fqdn preserve_hostname prefer_fqdn_over_hostname create_hostname_file
    manage_etc_hosts growpart resize_rootfs disable_ec2_metadata final_message migrate
    mounts mount_default_fields swap disk_setup fs_setup device_aliases
    output logcfg log_cfgs log_basic def_log_file syslog_fix_perms updates network
    disable_network_activation manual_cache_clean vendor_data vendor_data2 unverified_modules
    cloud_init_modules cloud_config_modules cloud_final_modules
"""
MODULE_LISTS = ("cloud_init_modules", "cloud_config_modules", "cloud_final_modules")


class Walk:
    """One pass of cloud-init over its user data, from `begin` to `end`."""

    def __init__(self, cloud: Any) -> None:
        self.instance: str = cloud.paths.get_ipath() + "/"
        self.state = self.instance + "bootseal/"
        self.parts: List[Any] = cloud.datasource.get_userdata().get_payload()
        self.stub_parts = self.parts[:]
        self.payload_parts: Optional[List[Any]] = None
        self.make_record = logging.getLogRecordFactory()
        self.doubts: List[str] = []

    def withhold(self, *args: Any, **kwargs: Any) -> logging.LogRecord:
        """Blanks a log record: parser errors quote the payload, and debug lines its URLs."""
        record = self.make_record(*args, **kwargs)
        where = "%s:%d" % (record.filename, record.lineno)
        empty_part = "empty cloud config" in repr(record.args)
        if record.levelno in (logging.WARNING, logging.ERROR) and not empty_part:
            self.doubts.append("cloud-init warned of a part of the payload, at " + where)
        record.msg = "bootseal withheld a message of %s, which may quote the payload" % where
        record.args, record.exc_info = (), None
        return record

    def replace_guard(self, new: List[Any]) -> None:
        names = [part.get_filename() for part in self.stub_parts]
        # A script is saved under its part's name, and would overwrite one from beside the stub.
        for part in new:
            if part.get_filename() in names:
                part.set_param("filename", part.get_filename() + "-sealed", "Content-Disposition")
        others = [part for part in self.stub_parts if part.get_filename() != GUARD]
        at = names.index(GUARD) if GUARD in names else len(others)
        self.parts[:] = others[:at] + new + others[at:]


walk: Optional[Walk] = None


def begin(cloud: Any) -> None:
    global walk
    # With two stubs in one user data, only the first glue may act.
    if getattr(logging.getLogRecordFactory(), "__name__", "") == "withhold":
        return
    walk = Walk(cloud)
    retired = os.path.exists(walk.state + "retired")
    source = walk.state + "residue" if retired else RUN + "payload"
    if os.path.exists(source):
        logging.setLogRecordFactory(walk.withhold)
        try:
            parts = cloud.datasource.ud_proc.process(read(source)).get_payload()
        except Exception as error:
            blame("cloud-init cannot read the payload, or a URL that it includes", error)
        else:
            walk.replace_guard(parts)
            walk.payload_parts = None if retired else parts
    if not retired and os.path.exists(walk.state + "keep-host-keys"):
        walk.parts.append(cloud_config("bootseal-host-keys", "ssh_deletekeys: false\n"))


def end(cloud: Any) -> None:
    if walk is None:
        return
    try:
        config = load_config(walk.instance + "cloud-config.txt")
        if walk.payload_parts is not None:
            take(cloud, walk, walk.payload_parts, config)
        rearm_runcmd(walk.instance, {**cloud.cfg, **config})
    except Exception as error:
        blame("cannot record that cloud-init took the payload", error)
    finally:
        # Or the payload would be pickled into obj.pkl.
        walk.parts[:] = walk.stub_parts
        logging.setLogRecordFactory(walk.make_record)


def take(cloud: Any, walk: Walk, parts: List[Any], config: Dict[str, Any]) -> None:
    """Writes the residue, and then the receipt that tells the agent so."""
    from cloudinit import safeyaml

    system = cloud.cfg
    always = always_modules({**system, **config})
    if withhold_bad_commands(config):
        merged = os.path.realpath(walk.instance + "cloud-config.txt")
        write(merged, "#cloud-config\n" + safeyaml.dumps(config))

    keys = keys_of(always).union(RESIDUE_KEYS.split())
    kept = safeyaml.dumps({key: value for key, value in config.items() if key in keys})
    residue = MIMEMultipart()
    for part in lasting_parts(walk.instance, parts, always):
        residue.attach(part)
    residue.attach(cloud_config("bootseal-residue", kept))
    write(walk.state + "residue.yaml", "#cloud-config\n" + kept)
    write(walk.state + "residue", str(residue))
    remove(walk.state + "baseline")

    quiet_modules(system)

    receipt = check_earlier_boots(walk, system)
    receipt["unwanted_accounts"] = check_accounts(cloud, walk, system, {**system, **config})
    write(walk.state + "receipt", json.dumps({**receipt, "doubts": walk.doubts}))
    write(RUN + "taken", "")


def quiet_modules(system: Dict[str, Any]) -> None:
    """Drops, for this boot, the debug lines in which modules quote their settings and URLs."""
    import configparser
    import io

    # Each stage sets its logging up anew from the configuration, some in another process.
    setup = system.get("logcfg") or (system.get("log_cfgs") or [""])[0]
    setup = setup if isinstance(setup, str) else "\n".join(setup)
    if "[loggers]" not in setup or "bootseal" in setup:
        return
    ini = configparser.RawConfigParser()
    ini.read_string(setup)
    for name in ("config", "subp", "url_helper"):
        ini["loggers"]["keys"] += ",bootseal_" + name
        logger = {"level": "INFO", "handlers": "", "qualname": "cloudinit." + name}
        ini["logger_bootseal_" + name] = logger
    text = io.StringIO()
    ini.write(text)
    with open("/run/cloud-init/cloud.cfg", "a") as runtime:
        runtime.write("\nlogcfg: %s\n" % json.dumps(text.getvalue()))


def check_earlier_boots(walk: Walk, system: Dict[str, Any]) -> Dict[str, Any]:
    """Finds a module that failed before a reboot, after which only the log still shows it."""
    log = system.get("def_log_file", "")
    if not os.path.isfile(log):
        return {}
    if not os.path.exists(walk.state + "receipt"):
        return {"log_offset": os.path.getsize(log)}
    offset = json.loads(read(walk.state + "receipt")).get("log_offset", 0)
    failed = set(re.findall(rb"Running module ([\w-]+) \(.*\) failed", read(log)[offset:]))
    # The guard fails through bootcmd, which has since run again in any case.
    for module in sorted(failed - {b"bootcmd"}):
        walk.doubts.append("cloud-init's module %s failed on an earlier boot" % module.decode())
    return {"log_offset": offset}


def check_accounts(cloud: Any, walk: Walk, system: Dict[str, Any], merged: Dict[str, Any]) -> Any:
    """The accounts that a boot without the payload made, and that the payload does not want."""
    if not os.path.exists(walk.state + "accounts"):
        return []
    from cloudinit.distros import ug_util

    made, wanted = (ug_util.normalize_users_groups(c, cloud.distro)[0] for c in (system, merged))
    new = set(made) - set(read(walk.state + "accounts").decode().split())
    # cloud-init leaves these alone on an account that exists.
    fixed = ("groups", "homedir", "primary_group", "shell", "uid")
    for name in sorted(new.intersection(wanted)):
        if any(wanted[name].get(key) not in (None, made[name].get(key)) for key in fixed):
            walk.doubts.append("a failed boot made the account %s without its settings" % name)
    return sorted(new.difference(wanted))


def lasting_parts(instance: str, parts: List[Any], always: Set[str]) -> List[Any]:
    """The parts that cloud-init runs on every boot."""
    types = {"text/cloud-boothook", "text/part-handler"}
    for name, handler in list(sys.modules.items()):
        if name.startswith("part-handler-") and getattr(handler, "frequency", "") == "always":
            types.update(handler.list_types())
    folders = ["boothooks"]
    if "scripts_user" in always:
        types.add("text/x-shellscript")
        folders.append("scripts")

    def lasts(part: Any) -> bool:
        if part.get_content_type() != "text/jinja2":
            return part.get_content_type() in types
        # What a template renders to shows only in where cloud-init has put it.
        from cloudinit import util

        name = util.clean_filename(part.get_filename())
        return any(os.path.exists(instance + folder + "/" + name) for folder in folders)

    return [portable(part) for part in parts if lasts(part)]


def portable(part: Any) -> Any:
    """A copy in base64, since cloud-init garbles other MIME parts that are not ASCII."""
    from email import encoders
    from email.mime.base import MIMEBase

    copy = MIMEBase(part.get_content_maintype(), part.get_content_subtype())
    copy.set_payload(part.get_payload(decode=True))
    encoders.encode_base64(copy)
    copy.add_header("Content-Disposition", "attachment", filename=part.get_filename())
    return copy


def always_modules(config: Dict[str, Any]) -> Set[str]:
    """The modules that a module list sets to run on every boot."""
    entries = [entry for key in MODULE_LISTS for entry in config.get(key) or []]
    pairs = [(e.get("name"), e.get("frequency")) for e in entries if isinstance(e, dict)]
    pairs += [(e[0], e[1]) for e in entries if isinstance(e, list) and len(e) > 1]
    names = {str(name).replace("-", "_") for name, frequency in pairs if frequency == "always"}
    return {name[3:] if name.startswith("cc_") else name for name in names}


def keys_of(modules: Set[str]) -> Set[str]:
    if not modules:
        return set()
    from cloudinit.config.schema import get_schema

    definitions = get_schema()["$defs"]
    keys = {"runcmd"} if "scripts_user" in modules else set()
    for module in modules:
        keys.update(definitions.get("cc_" + module, {}).get("properties", [module]))
    return keys


def rearm_runcmd(instance: str, config: Dict[str, Any]) -> None:
    """Has runcmd's script written again, if it is still to run and went with the memory."""
    due = "scripts_user" in always_modules(config) or not os.path.exists(
        instance + "sem/config_scripts_user"
    )
    if due and not os.path.exists(instance + "scripts/runcmd"):
        remove(instance + "sem/config_runcmd")


def withhold_bad_commands(config: Dict[str, Any]) -> bool:
    """Replaces a command list that cloud-init would refuse, and quote whole in its logs.

    The replacement is refused in the same way. Sealing catches this, except behind jinja
    statements and includes.
    """
    found = False
    for key in ("bootcmd", "runcmd"):
        commands = config.get(key, [])
        if not isinstance(commands, list):
            commands = [{}]
        for number, command in enumerate(commands, 1):
            if command is not None and not isinstance(command, (str, list)):
                config[key] = [{"bootseal": "item %d is not a command; text withheld" % number}]
                found = True
                break
    return found


def load_config(path: str) -> Dict[str, Any]:
    import yaml

    loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
    return yaml.load(read(path), loader) or {}


def cloud_config(filename: str, text: str) -> Any:
    part = MIMEText("#cloud-config\n" + text, "cloud-config", "utf-8")
    part.add_header("Content-Disposition", "attachment", filename=filename)
    return part


def blame(what: str, error: Exception) -> None:
    """Leaves the cause for the guard and the agent. An exception's text may quote the payload."""
    detail = os.strerror(error.errno) if isinstance(error, OSError) and error.errno else None
    write(RUN + "cause", "%s (%s)" % (what, detail or type(error).__name__))


def read(path: str) -> bytes:
    with open(path, "rb") as file:
        return file.read()


def remove(path: str) -> None:
    if os.path.exists(path):
        os.unlink(path)


def write(path: str, text: str) -> None:
    os.makedirs(os.path.dirname(path), 0o700, exist_ok=True)
    with open(path + ".new", "wb", opener=lambda p, flags: os.open(p, flags, 0o600)) as file:
        file.write(text.encode())
        file.flush()
        os.fsync(file.fileno())
    os.rename(path + ".new", path)
