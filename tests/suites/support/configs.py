"""Ignition configs, with the canary in all that must be sealed."""

import base64
import gzip
import hashlib
import json
import urllib.parse

from support.ignition import public_key, service
from support.payloads import CANARY

HASH = f"$6$salt${CANARY}"


def inline(text):
    return {"source": "data:," + urllib.parse.quote(text)}


def packed(data):
    source = "data:;base64," + base64.b64encode(gzip.compress(data)).decode()
    verification = {"hash": "sha512-" + hashlib.sha512(data).hexdigest()}
    return {"source": source, "compression": "gzip", "verification": verification}


def file(path, text, **fields):
    return {"path": path, "overwrite": True, "contents": inline(text), **fields}


def unit(name, contents=None, enabled=True, **fields):
    return {"name": name, "enabled": enabled, "contents": contents, **fields}


def notes(name, *settings, **options):
    """A service that records its run, if it has the secret that only its body holds."""
    command = f'test -n "$SECRET" && test -s /etc/app/key && echo {name} >>/var/ran'
    return service(command.replace("$", "$$"), f"Environment=SECRET={CANARY}", *settings, **options)


def config(files=(), units=(), version="3.3.0", **sections):
    core = {"name": "core", "sshAuthorizedKeys": [public_key()], "passwordHash": HASH}
    sudo = file("/etc/sudoers.d/core", "core ALL=(ALL) NOPASSWD: ALL\n", mode=0o440)
    whole = {"ignition": {"version": version}, "passwd": {"users": [core]}, **sections}
    whole["storage"] = {"files": [sudo, *files], **sections.get("storage", {})}
    return json.dumps({**whole, "systemd": {"units": list(units)}}, ensure_ascii=False).encode()


KEY = file("/etc/app/key", f"{CANARY}\n", mode=0o600)


def small(*files, units=()):
    return config([KEY, *files], [unit("kubeadm.service", notes("kubeadm")), *units])


def rich():
    users = [
        {"name": "core", "sshAuthorizedKeys": [public_key()], "passwordHash": HASH},
        {
            "name": "app",
            "gecos": "Zoë 東京 🦀",
            "uid": 1500,
            "groups": ["ops"],
            "passwordHash": "*",
        },
    ]
    groups = [{"name": "ops", "gid": 1600, "passwordHash": HASH + "2"}]
    owner = {"user": {"name": "app"}, "group": {"name": "ops"}}
    files = [
        KEY,
        file("/home/app/née 'x' $y", f"{CANARY}\r\n\0", mode=0o640, **owner),
        {"path": "/opt/app/blob", "contents": packed(bytes(range(256)) * 999 + CANARY.encode())},
        {"path": "/etc/motd", "append": [inline(f"{CANARY} 1\n"), inline(f"{CANARY} 2\n")]},
        file("/etc/app/both", f"{CANARY}\n", append=[inline("more\n")]),
        {"path": "/etc/app/empty"},
        file("/etc/app/generated.unit", notes("generated")),
        file("/etc/sysctl.d/90-app.conf", "# Nothing that a container could set.\n"),
        file("/opt/early.sh", "echo early >>/var/ran\n"),
        file("/etc/systemd/system/from-file.service", notes("from-file")),
    ]
    early = service("sh /opt/early.sh", unit="DefaultDependencies=no\nBefore=sysinit.target")
    override = f"[Service]\nExecStartPost=/bin/sh -c 'echo drop-in >>/var/ran'\n# {CANARY}\n"
    timer = "[Timer]\nOnActiveSec=1ms\nAccuracySec=1ms\n[Install]\nWantedBy=timers.target\n"
    watch = "[Path]\nPathChanged=/etc/app/key\n[Install]\nWantedBy=paths.target\n"
    after = "Wants=wanted.service\nAfter=wanted.service"
    units = [
        unit("app.service", notes("app", "ExecStartPre=grep -q wanted /var/ran", unit=after)),
        unit("wanted.service", notes("wanted", "ExecStartPre=sleep 0.5"), None),
        unit("from-file.service"),
        unit("once.service", notes("once", unit="ConditionFirstBoot=yes")),
        unit("broken.service", notes("broken", unit="Requires=missing.service")),
        unit("many@.service", notes("many-%i"), None),
        unit("masked.service", notes("masked"), None, mask=True),
        unit(
            "containerd.service", enabled=None, dropins=[{"name": "a.conf", "contents": override}]
        ),
        unit("early.service", early.replace("multi-user", "sysinit")),
        unit("timed.timer", timer),
        unit("timed.service", notes("timed"), None),
        unit("changed.path", watch),
        unit("changed.service", notes("changed"), None),
    ]
    links = [{"path": "/opt/app/hard", "target": "/opt/app/blob", "hard": True}]
    # To enable an instance, Ignition would ask a running systemd for its version.
    wanted = "/etc/systemd/system/multi-user.target.wants/many@a.service"
    links.append({"path": wanted, "target": "../many@.service"})
    directories = [{"path": "/srv/app", "mode": 0o750, **owner}]
    storage = {"links": links, "directories": directories}
    return config(files, units, passwd={"users": users, "groups": groups}, storage=storage)
