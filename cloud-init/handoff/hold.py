"""A boot that must go on without its payload: what runs, so that someone can log in."""

import contextlib
import os
import syslog
from typing import Any, Dict, List

from . import evidence, files, modules

# These run under semaphores of their own, `config_held_NAME`. So nothing has to be undone when the
# payload comes, even after a power cut.
FOR_A_LOGIN = ["seed_random", "set_hostname", "ca_certs", "users_groups", "ssh", "set_passwords"]
FOR_A_LOGIN += ["keys_to_console"]
# All that these read is in the residue, so they do what they would with the payload.
ON_THE_RESIDUE = ["bootcmd", "growpart", "resizefs", "disk_setup", "mounts"]
ON_THE_RESIDUE += ["set_hostname", "update_hostname", "update_etc_hosts"]


def stand_ins(instance: str, has_residue: bool) -> List[str]:
    """The modules that a login needs, and that have not run with the payload."""
    names = set(FOR_A_LOGIN) - set(ON_THE_RESIDUE if has_residue else [])
    return sorted(name for name in names if not modules.has_run(instance, name))


def module_lists(config: Dict[str, Any], names: List[str]) -> Dict[str, Any]:
    return {
        key: [entry for entry in config.get(key) or [] if modules.name_of(entry) in names]
        for key in modules.LISTS
    }


def announce(message: str) -> None:
    line = "bootseal: bootstrap failed: " + message
    syslog.openlog("bootseal-agent")
    syslog.syslog(syslog.LOG_ERR, line)
    syslog.closelog()
    # A stuck serial line must not stop the boot.
    with contextlib.suppress(OSError):
        console = os.open("/dev/console", os.O_WRONLY | os.O_NOCTTY | os.O_NONBLOCK)
        with open(console, "wb", buffering=0) as file:
            file.write(line.encode() + b"\n")


def made_host_keys(instance: str) -> bool:
    return modules.has_run(instance, "held_ssh") and not modules.has_run(instance, "ssh")


def record_accounts(instance: str) -> None:
    """The stub's guard keeps the same list, when there is no agent."""
    path = instance + "bootseal/accounts"
    if not os.path.exists(path):
        names = [line.split(":")[0] for line in files.read("/etc/passwd").decode().splitlines()]
        files.write(path, "\n".join(names))


def check_accounts(cloud: Any, instance: str, system: Dict[str, Any], merged: Any) -> None:
    """Compares the accounts that a boot without the payload made with those that it wants."""
    path = instance + "bootseal/accounts"
    if not os.path.exists(path):
        return
    from cloudinit.distros import ug_util

    made, wanted = (ug_util.normalize_users_groups(c, cloud.distro)[0] for c in (system, merged))
    new = set(made) - set(files.read(path).decode().split())
    # cloud-init leaves these alone on an account that exists.
    fixed = ("groups", "homedir", "primary_group", "shell", "uid")
    for name in sorted(new.intersection(wanted)):
        if any(wanted[name].get(key) not in (None, made[name].get(key)) for key in fixed):
            message = "a failed boot made the account %s without its settings" % name
            evidence.doubt("account", message)
    for name in sorted(new.difference(wanted)):
        evidence.note("unwanted", account=name)
