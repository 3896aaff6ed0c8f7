"""Attends each of cloud-init's stages: censors its log, and notes what its modules do.

Later stages may be processes of their own, in which no part handler runs. But each sets its
logging up from a list of configurations, and Python evaluates a handler's arguments. So the first
configuration calls `attend` and then fails, and cloud-init goes on to its own.
"""

import json
import logging
import os
import re
from typing import Any, Dict, List

from . import ahead, evidence, files, links, logs, modules

ENTRY = files.RUN + "logging.ini"
ENTRY_TEXT = """\
[formatters]
keys=
[handlers]
keys=bootseal
[handler_bootseal]
class=FileHandler
args=(exec(open("%sload.py").read() + "attend()", {}) or "%sno/such/log",)
"""
RUNTIME_CONFIG = "/run/cloud-init/cloud.cfg"


class BootstrapFailed(Exception):
    """Ends a boot without the payload in error, with the cause in `cloud-init status --long`."""


# Whether cloud-init is walking the payload's parts, when any warning is about one of them.
walking = False
wrapped = False
# What the latest walk gave cloud-init, as of the start of the present stage.
latest: Dict[str, Any] = {}
running = ""
# Its folder, once the payload's scripts have started under a semaphore in this process.
scripts_instance = ""


def enter_later_stages(system: Dict[str, Any]) -> None:
    if ENTRY in (system.get("log_cfgs") or []) and os.path.exists(ENTRY):
        return
    files.write(ENTRY, ENTRY_TEXT % (files.STATE, files.RUN))
    # As files, since each stage parses the runtime configuration several times, and slowly.
    paths = [ENTRY]
    for number, text in enumerate(logging_setups(system)):
        paths.append(text if os.path.isfile(text[:4000]) else "%s.%d" % (ENTRY, number))
        if paths[-1] != text:
            files.write(paths[-1], text)
    with open(RUNTIME_CONFIG, "a") as runtime:
        runtime.write("\nlogcfg: ''\nlog_cfgs: %s\n" % json.dumps(paths))


def keep_entry_in(config: Dict[str, Any]) -> None:
    """Mends user data whose own logging settings would replace the system's."""
    if logging_setups(config):
        config["log_cfgs"] = [ENTRY, *logging_setups(config)]
        config.pop("logcfg", None)


def logging_setups(config: Dict[str, Any]) -> List[str]:
    if config.get("logcfg") and isinstance(config["logcfg"], str):
        return [config["logcfg"]]
    setups = config.get("log_cfgs") or []
    return ["\n".join(map(str, s)) if isinstance(s, list) else str(s) for s in setups if s != ENTRY]


def attend() -> None:
    """Does nothing the second time in a process."""
    global wrapped
    from cloudinit import sources, subp
    from cloudinit.cloud import Cloud
    from cloudinit.config.modules import Modules

    if not wrapped:
        Cloud.run, Modules.run_section = (
            noting_modules(Cloud.run),
            noting_stages(Modules.run_section),
        )
        subp.subp = watching_programs(subp.subp)
        ahead.skip_manuals()
        wrapped = True
        # In a process that starts now, the datasource would be cached with the merged config.
        if os.path.exists(files.RUN + links.MERGED):
            if not hasattr(sources, "pkl_store"):
                evidence.doubt("hand-off", "this cloud-init may cache the payload on the disk")
            sources.pkl_store = lambda *_: True
    is_censored = isinstance(logging.getLogRecordFactory(), logs.Censor)
    if os.path.exists(files.RUN + "payload") and not is_censored:
        logging.setLogRecordFactory(logs.Censor(warned))


def warned(record: logging.LogRecord) -> None:
    where = logs.place(record.pathname, record.lineno)
    if walking or record.name == "cloudinit.handlers":
        if "empty cloud config" not in repr(record.args):
            evidence.doubt(
                "part-skipped", "cloud-init warned of a part of the payload, at " + where
            )
    elif record.filename == "cc_write_files.py":
        evidence.doubt("file-skipped", "cloud-init warned of a write_files entry, at " + where)
    # This module only warns when it cannot make a partition or a file system.
    elif running == "disk_setup":
        evidence.doubt("module-failed", "cloud-init's module disk_setup warned, at " + where)


def noting_modules(run: Any) -> Any:
    """Wraps the call that runs a module unless its semaphore exists."""

    def wrapper(cloud: Any, name: str, functor: Any, *args: Any, **kwargs: Any) -> Any:
        module = modules.name_of(name[len("config-") :]) if name.startswith("config-") else ""
        if module in latest.get("stand_ins", []):
            name = "config-held_" + module
        if not module or latest.get("given") != "payload":
            return run(cloud, name, functor, *args, **kwargs)

        def handle(*args: Any, **kwargs: Any) -> Any:
            global running
            if module == "scripts_user":
                attend_scripts(cloud.paths.get_ipath() + "/")
            evidence.note("started", module=module)
            running = module
            try:
                result = functor(*args, **kwargs)
            finally:
                running = ""
            evidence.note("ended", module=module)
            return result

        try:
            return run(cloud, name, handle, *args, **kwargs)
        except Exception as error:
            why = failure(error)
            evidence.note("failed", module=module, why=why)
            # cloud-init stores the exception's arguments in status.json, for all to read.
            if not str(error).startswith("Runparts: "):
                error.args = (why + "; bootseal withheld the rest, which may quote the payload",)
            raise

    return wrapper


def watching_programs(start: Any) -> Any:
    """Wraps the call that runs a program."""

    def wrapper(args: Any, *rest: Any, **kwargs: Any) -> Any:
        if running == "scripts_user":
            evidence.note("script", name=os.path.basename(args[-1]))
        elif running and args[0] == "useradd" and "--password" in args:
            return add_user(start, args, *rest, **kwargs)
        return start(args, *rest, **kwargs)

    return wrapper


def add_user(start: Any, args: List[str], *rest: Any, **kwargs: Any) -> Any:
    """Gives the password through a pipe: useradd logs, and the journal records its arguments."""
    at = args.index("--password")
    name, password = args[1], args[at + 1]
    result = start([*args[:at], *args[at + 2 :]], *rest, **kwargs)
    try:
        start(["chpasswd", "--encrypted"], data="%s:%s\n" % (name, password))
    except OSError:
        # A newer chpasswd refuses what is not a hash, and useradd does not.
        name, password = (re.sub(r"([\\&/])", r"\\\1", text) for text in (name, password))
        edit = "s/^%s:[^:]*:/%s:%s:/" % (name, name, password)
        start(["sed", "--in-place", "--file=-", "/etc/shadow"], data=edit)
    return result


def attend_scripts(instance: str) -> None:
    global scripts_instance
    links.mirror(instance)
    scripts_instance = instance if modules.has_run(instance, "scripts_user") else ""


def check_rearmed(instance: str) -> None:
    """Removing that semaphore is a known way to have scripts run on the next boot too."""
    if instance and modules.was_taken(instance) and not modules.has_run(instance, "scripts_user"):
        evidence.doubt("runs-again", "the payload has its scripts run again on the next boot")


def failure(error: Exception) -> str:
    scripts = re.match(r"Runparts: \d+ failures \((.*)\) in", str(error))
    return "the script %s failed" % scripts.group(1) if scripts else evidence.describe(error)


def noting_stages(run_section: Any) -> Any:
    """Wraps the call that runs a stage's modules. A shutdown that cuts it short raises."""

    def wrapper(self: Any, section: str) -> Any:
        global latest
        latest = (evidence.noted("pass") or [{}])[-1]
        ran, failures = run_section(self, section)
        if latest.get("given") == "payload":
            check_rearmed(scripts_instance)
            evidence.note("stage", stage=section.split("_")[1])
        # In the last stage, since mounts and other units may require the first.
        elif latest.get("given") == "nothing" and section == "cloud_final_modules":
            failures.append(("bootseal", BootstrapFailed(latest["message"])))
        return ran, failures

    return wrapper
