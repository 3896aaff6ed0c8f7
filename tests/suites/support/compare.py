"""What it means for two machines to be the same, and for one to have nothing left."""

import collections
import re
import stat

from support.payloads import CANARY

# What differs between any two boots, and bootseal's own files.
VOLATILE = re.compile(
    r"/(var/(log|tmp|cache|lib/(cloud|systemd|dbus|private|sudo|waagent|dhcp|dhcpcd))"
    r"|tmp|run|etc/bootseal)(/|$)"
    r"|/etc/(machine-id|ssh/ssh_host_.*|\.updated|\.pwd\.lock|ld\.so\.cache|[a-z]+-)$|/var/\.updated"
    r"|.*(bootseal-agent|__pycache__|/cut-|\.service\.d)"
)
WHERE_THE_PAYLOAD_PUT_IT = re.compile(r"/(etc/kubernetes/|root/joined|srv/included)")


def files(machine):
    for path in machine.disk.rglob("*"):
        yield "/" + str(path.relative_to(machine.disk)), path, path.lstat()


def describe(machine):
    """Every file that the boots changed, with owner and mode; the host name, mounts and status."""
    found = {}
    for name, path, info in files(machine):
        if not VOLATILE.match(name) and not stat.S_ISDIR(info.st_mode):
            content = path.read_bytes() if stat.S_ISREG(info.st_mode) else b""
            # cloud-init stamps some files with the time.
            content = re.sub(rb"(?m)^#.*(Created|generated) by cloud-init.*$", b"", content)
            content = content.replace(machine.vault_root.encode(), b"the vault's root\n")
            found[name] = (
                oct(info.st_mode),
                info.st_uid,
                info.st_gid,
                content.decode(errors="replace"),
            )
    found["hostname"] = machine.run("cat /proc/sys/kernel/hostname")
    found["mounts"] = machine.run("findmnt -nlo TARGET | grep ^/var/ || true")
    # Its exit code tells "done" from "done, with warnings".
    found["cloud-init status"] = machine.run("cloud-init status; echo $?").split()[1:]
    return found


def but_for_account_order(description):
    """Leaves out what docs/machine.md lists for the late path: the failed boot has made the default
    user first, so IDs are given out in another order, and cloud-init 22.4 repeats its sudo rule."""

    def names(table):
        rows = [line.split(":") for line in description[table][-1].splitlines()]
        return {int(row[2]): row[0] for row in rows}

    users, groups, result = names("/etc/passwd"), names("/etc/group"), dict(description)
    for path, entry in description.items():
        if path.startswith("/"):
            mode, user, group, content = entry
            if re.match(r"/etc/(passwd|g?shadow|group|sub[ug]id|sudoers.d/.*)$", path):
                content = {re.sub(r":\d{4,}", ":ID", line) for line in content.splitlines()}
            result[path] = (mode, users[user], groups[group], content)
    return result


def modules_run(machine):
    log = machine.read("/var/log/cloud-init.log")
    return collections.Counter(
        re.findall(r"finish: \S+/config-(\S+): SUCCESS: \S+ ran successfully", log)
    )


def canaries(machine):
    """Where the canary is on the disk, in /run or in a log, and the payload did not put it."""
    found = [
        name
        for name, path, info in files(machine)
        if stat.S_ISREG(info.st_mode)
        and not WHERE_THE_PAYLOAD_PUT_IT.match(name)
        and CANARY.encode() in path.read_bytes()
    ]
    if machine.process:
        found += machine.run(f"grep -rlsD skip {CANARY} /run /dev/shm /tmp || true").split()
        found += ["the journal"] * (CANARY in machine.run("journalctl --all --output=export"))
    return found + ["the console"] * (CANARY in machine.console())
