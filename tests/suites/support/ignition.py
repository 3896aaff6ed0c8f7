"""A container that boots as Flatcar or Fedora CoreOS does, as far as Debian can.

Debian's real Ignition writes the root, which then boots with a read-only /usr and no machine ID.
"""

import base64
import gzip
import hashlib
import json
import re
import stat
import subprocess
import tempfile
import urllib.parse
from pathlib import Path

from support.compare import files
from support.emulator import CACHE
from support.guest import AGENT
from support.isolation import assert_isolated
from support.machine import Machine
from support.payloads import CANARY
from support.provisioning import admin_key

IMAGE = CACHE / "ignition/trixie"
PEER = CACHE / "ignition-peer"
FLAG = "/boot/ignition.firstboot"

# The image stands in for the initramfs. It has no SELinux, which Debian's Ignition expects.
IN_INITRAMFS = """
cd "$1"
mount -t tmpfs none .
cd "$PWD"
mkdir upper work root
mount -t overlay overlay -o "lowerdir=$2,upperdir=upper,workdir=work" root
mkdir root/sysroot
mount --bind "$3" root/sysroot
mount --rbind /dev root/dev
ln -s true root/usr/bin/setfiles
mount -t proc proc root/proc
mount --bind /dev/null root/proc/cmdline
cat >root/config
for stage in fetch files; do
    IGNITION_CONFIG_FILE=/config chroot root /usr/lib/dracut/modules.d/30ignition/ignition \
        --platform=file --stage=$stage --root=/sysroot --log-to-stdout
done
"""


def service(command, *settings, unit=""):
    body = "\n".join(["Type=oneshot", f"ExecStart=/bin/sh -c '{command}'", *settings])
    return f"[Unit]\n{unit}\n[Service]\n{body}\n[Install]\nWantedBy=multi-user.target\n"


UNITS = {
    "containerd.service": service("echo containerd >>/var/ran", "RemainAfterExit=yes"),
    # It stands for the report to Azure.
    "checkin.service": service("touch /run/checked-in", unit="After=multi-user.target"),
    "firstboot-complete.service": service(f"rm -f {FLAG}; sync /boot"),
}
ENABLED = [*UNITS, "ssh.service", "systemd-networkd.service"]
FITTINGS = {
    "etc/cloud/cloud-init.disabled": "",
    "etc/selinux/config": "SELINUX=disabled\nSELINUXTYPE=default\n",
    "etc/machine-id": "uninitialized\n",
    "etc/motd": "The image's own.\n",
    "etc/ssh/sshd_config.d/keys.conf": (
        "AuthorizedKeysFile .ssh/authorized_keys .ssh/authorized_keys.d/ignition\n"
    ),
    "usr/lib/systemd/system-preset/50-image.preset": (
        "".join(f"enable {unit}\n" for unit in ENABLED) + "disable *\n"
    ),
    # As Podman's does, it makes a service of a file.
    "usr/lib/systemd/system-generators/app": (
        '#!/bin/sh\ntest -s /etc/app/generated.unit || exit 0\ncd "$1"\n'
        "cp /etc/app/generated.unit generated.service\nmkdir -p multi-user.target.wants\n"
        "ln -s ../generated.service multi-user.target.wants\n"
    ),
    "usr/bin/kubeadm": (
        '#!/bin/sh\ntest -s /etc/kubernetes/pki/ca.key && echo "kubeadm $1" >>/var/ran\n'
    ),
    **{f"usr/lib/systemd/system/{name}": text for name, text in UNITS.items()},
}


def peer(*arguments, stdin=b""):
    done = subprocess.run([PEER, *arguments], input=stdin, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    return done.stdout


def download_from(url):
    """The options of `seal` that name this build's agent."""
    return ["--agent-url", url, "--agent-sha256", hashlib.sha256(AGENT.read_bytes()).hexdigest()]


def run_ignition(config, root):
    """Gives its log."""
    assert_isolated()
    if json.loads(config)["ignition"]["version"] == "2.3.0":
        config = peer("translate", stdin=config)
    with tempfile.TemporaryDirectory() as folder:
        command = ["unshare", "--mount", "sh", "-ec", IN_INITRAMFS, "-", folder, IMAGE, root]
        env = {"PATH": "/usr/sbin:/usr/bin"}
        done = subprocess.run(command, input=config, env=env, capture_output=True)
    log = (done.stdout + done.stderr).decode(errors="replace")
    assert done.returncode == 0, log.split("Full config")[0][-3000:]
    return log


class IgnitionMachine(Machine):
    def __init__(self, config, azure=None, coreos=False, **options):
        self.config, self.coreos, self.log = config, coreos, ""
        super().__init__(IMAGE, azure, **options)
        self.write(FLAG, "")
        self.link("/etc/systemd/system/systemd-firstboot.service", "/dev/null")
        key = self.path("/etc/ssh/ssh_host_ed25519_key")
        subprocess.run(["ssh-keygen", "-qted25519", "-N", "", "-f", key], check=True)

    def fittings(self):
        ostree = {"usr/lib/tmpfiles.d/ostree.conf": "f /run/ostree-booted\n"} if self.coreos else {}
        return super().fittings() | FITTINGS | ostree

    def ignite(self):
        self.log += run_ignition(self.config, self.root)

    def start(self):
        if self.path(FLAG).exists():
            self.ignite()
            # Flatcar clears the flag in its initramfs, and Fedora CoreOS in the boot.
            if not self.coreos:
                self.path(FLAG).unlink()
        super().start()

    def adapt_launch(self, nspawn):
        read_only = 'mount --bind -o ro "$0" "$0" && exec "$@"'
        if self.coreos:
            read_only = f'mount --bind "$0/local" "$0/local" && {read_only}'.replace(
                "bind -o", "rbind -o"
            )
        return ["sh", "-c", read_only, self.root / "usr", *nspawn]

    def ran(self):
        return sorted(self.read("/var/ran").splitlines())

    def agent(self, command, check=True):
        return self.run(f"PATH=$PATH:/opt/bin bootseal-agent {command}", check)

    def agent_status(self):
        return json.loads(self.agent("status --json"))

    def leaks(self):
        """The logs that have the canary, or the ticket with its key."""
        logs = {"Ignition's log": self.log, "the console": self.console()}
        logs["the journal"] = self.run("journalctl --all --output=export")
        logs["/run"] = self.run(
            f"grep -rhsD skip -e {CANARY} -e bootseal-ticket: /run --exclude-dir=generator", False
        )
        return [name for name, log in logs.items() if CANARY in log or "bootseal-ticket:" in log]


# What differs between any two machines, and bootseal's own files.
NOT_COMPARED = re.compile(
    r"/(var/(log|tmp|cache|lib/(systemd|dbus|private))|run|etc/bootseal)(/|$)|/var/(ran|\.updated)$"
    r"|/tmp/(\.|systemd-)|/etc/(machine-id|ssh/ssh_host_.*|\.updated|\.ignition-result\.json|\w+-)$"
    r"|.*bootseal|.*/20-ignition\.preset$"
)


def describe(machine):
    """Every file and folder that Ignition or a boot changed, and what has run."""
    found = {}
    for name, path, info in files(machine):
        content = path.read_bytes() if stat.S_ISREG(info.st_mode) else b""
        content = str(path.readlink()) if path.is_symlink() else content
        # bootseal's own files make some folders, and a changed file makes the overlay copy its own.
        is_ordinary = (info.st_mode, info.st_uid, info.st_gid) == (0o40755, 0, 0)
        if not NOT_COMPARED.match(name) and not is_ordinary:
            found[name] = (oct(info.st_mode), info.st_uid, info.st_gid, content)
    found["ran"] = machine.ran()
    failed = machine.run("systemctl list-units --failed --plain --no-legend")
    found["failed units"] = [line.split()[0] for line in failed.splitlines()]
    return found


def readable(stub):
    """All that anyone can read in a stub."""

    def strings(value):
        if isinstance(value, dict | list):
            for inner in value.values() if isinstance(value, dict) else value:
                yield from strings(inner)
        elif isinstance(value, str) and value.startswith("data:"):
            kind, data = value.split(",", 1)
            is_base64 = kind.endswith("base64")
            data = base64.b64decode(data) if is_base64 else urllib.parse.unquote_to_bytes(data)
            yield gzip.decompress(data) if data.startswith(b"\x1f\x8b") else data

    return b"\n".join([stub, *strings(json.loads(stub))]).decode(errors="replace")


def public_key():
    return Path(f"{admin_key()}.pub").read_text().strip()
