"""A container that boots real systemd and cloud-init. Its overlay's upper folder is "the disk"."""

import contextlib
import json
import os
import re
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

from support.emulator import CACHE, PROGRAMS, REPOSITORY
from support.isolation import assert_isolated, wait_for

IMAGES = ["bookworm", "trixie"]
REBOOTED = 133

# systemd-nspawn needs a cgroup of its own, on a unified hierarchy, also on a host without systemd.
LAUNCH = """
echo $$ >"$1/cgroup.procs"
shift
exec unshare --mount sh -c '
    umount --recursive /sys/fs/cgroup
    mount -t cgroup2 none /sys/fs/cgroup && mount -t tmpfs none /run && exec "$@"' launch "$@"
"""

# Azure's datasource reads its data again on every boot, and NoCloud's does so with this.
CLOUD_CFG = """\
updates: {network: {when: [boot]}}
network: {config: disabled}
ssh_genkeytypes: [ed25519]
locale: false
"""


class Machine:
    def __init__(self, image, azure=None, agent=PROGRAMS / "bootseal-agent", on_disk=False):
        assert_isolated()
        self.folder = Path(tempfile.mkdtemp(prefix="machine-", dir=CACHE))
        self.mounts, self.process, self.leader = [], None, None
        if not on_disk:
            self._mount("tmpfs", self.folder, "mode=0755")
        self.disk, self.root, work = (self.folder / name for name in ("disk", "root", "work"))
        for path in (self.disk, self.root, work):
            path.mkdir()
        layers = f"lowerdir={CACHE / 'images' / image},upperdir={self.disk},workdir={work}"
        self._mount("overlay", self.root, layers)

        self.write("/etc/cloud/cloud.cfg.d/98-test.cfg", CLOUD_CFG)
        for unit in ("systemd-networkd-wait-online", "console-getty"):
            self.path(f"/etc/systemd/system/{unit}.service").symlink_to("/dev/null")
        # As in a cloud image, host keys and the machine ID are made on the first boot.
        for key in (self.root / "etc/ssh").glob("ssh_host_*"):
            key.unlink()
        self.key = self.folder / "id"
        shutil.copy(admin_key(), self.key)
        if azure:
            self.point_at(azure)
        if azure and agent:
            self.install_agent(agent)

    def _mount(self, kind, target, options):
        subprocess.run(["mount", "-t", kind, "-o", options, kind, target], check=True)
        self.mounts.append(target)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        # pytest shows this only for a test that failed.
        print(re.sub(r"(?m)^.*(ci-info|: [|+]).*\n", "", self.console())[-3000:])
        self.cut_power()
        for target in reversed(self.mounts):
            subprocess.run(["umount", "--lazy", target], check=True)
        shutil.rmtree(self.folder)

    def path(self, path):
        return self.root / path.lstrip("/")

    def write(self, path, content, mode=0o644):
        self.path(path).parent.mkdir(parents=True, exist_ok=True)
        self.path(path).write_bytes(content.encode() if isinstance(content, str) else content)
        self.path(path).chmod(mode)

    def read(self, path):
        return self.path(path).read_text(errors="replace") if self.path(path).exists() else ""

    def point_at(self, azure):
        self.write("/etc/bootseal/ca.pem", azure.ca_file.read_text())
        self.write(
            "/etc/bootseal/test.toml",
            f'imds-endpoint = "{azure.imds}"\nca-file = "ca.pem"\npurge-delay = "0s"\n'
            f'vault-suffix = "{azure.variables["BOOTSEAL_VAULT_SUFFIX"]}"\n',
        )

    def install_agent(self, agent=PROGRAMS / "bootseal-agent"):
        self.write("/usr/bin/bootseal-agent", Path(agent).read_bytes(), 0o755)
        unit = "/usr/lib/systemd/system/bootseal-agent.service"
        self.write(unit, (REPOSITORY / "systemd/bootseal-agent.service").read_text())
        self.path("/etc/systemd/system/multi-user.target.wants/bootseal-agent.service").symlink_to(
            unit
        )

    def seed(self, user_data, instance="i-1"):
        """Gives the machine its custom data. As on Azure, that stays on the disk."""
        metadata = {
            "instance-id": instance,
            "local-hostname": "node-1",
            "public-keys": [admin_key().with_suffix(".pub").read_text()],
        }
        self.write("/var/lib/cloud/seed/nocloud/meta-data", json.dumps(metadata))
        self.write("/var/lib/cloud/seed/nocloud/user-data", user_data, 0o600)

    def start(self):
        assert self.process is None
        mounts = Path("/proc/mounts").read_text()
        self.cgroup = Path(re.search(r"\S+ (\S+) cgroup2", mounts)[1]) / self.folder.name
        self.cgroup.mkdir()
        nspawn = [
            "systemd-nspawn",
            "--boot",
            "--quiet",
            f"--directory={self.root}",
            "--machine=test",
        ]
        nspawn += ["--register=no", "--keep-unit", "--link-journal=no", "--console=read-only"]
        nspawn += ["--resolv-conf=off", "--timezone=off", "systemd.show_status=false"]
        with open(self.folder / "console", "ab") as console:
            self.process = subprocess.Popen(
                ["sh", "-c", LAUNCH, "launch", self.cgroup, *nspawn],
                env={"PATH": os.environ["PATH"], "SYSTEMD_NSPAWN_UNIFIED_HIERARCHY": "1"},
                stdin=subprocess.DEVNULL,
                stdout=console,
                stderr=console,
            )
        self.leader = wait_for("systemd", self._find_leader)

    def _find_leader(self):
        assert self.process.poll() is None, self.console()
        children = Path(f"/proc/{self.process.pid}/task/{self.process.pid}/children").read_text()
        for child in children.split():
            with contextlib.suppress(OSError):
                if Path(f"/proc/{child}/root/run/systemd/private").exists():
                    return int(child)

    def _ended(self):
        code = self.process.wait(60)
        for group in sorted((p for p in self.cgroup.rglob("*") if p.is_dir()), reverse=True):
            group.rmdir()
        self.cgroup.rmdir()
        self.process = None
        return code

    def cut_power(self):
        if self.process:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.leader or self.process.pid, signal.SIGKILL)
            self._ended()

    def shut_down(self):
        os.kill(self.leader, signal.SIGRTMIN + 4)
        self._ended()

    def wait_until(self, what, condition):
        """Follows the machine through any reboot that it makes itself."""

        def met():
            if self.process.poll() is not None:
                assert self._ended() == REBOOTED, self.console()
                self.start()
            return condition()

        wait_for(what, met, 90)

    def settle(self):
        """Waits until cloud-init and the agent's unit have ended, and no reboot is due."""

        def idle():
            state = self.run(
                "systemctl is-system-running --wait; pgrep -f cloud-ini[t]", check=False
            )
            return state.strip() in ("running", "degraded") and "No jobs" in self.run(
                "systemctl list-jobs", check=False
            )

        self.wait_until("the boot to end", idle)

    def boot(self):
        self.start()
        self.settle()

    def reboot(self):
        self.shut_down()
        self.boot()

    def command(self, script):
        path = "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin"
        # Its own fork would make nsenter stop for good when a shutdown stops the script.
        enter = ["nsenter", "--all", "--no-fork", f"--target={self.leader}", "timeout", "300"]
        return [*enter, "env", "-i", path, "sh", "-c", script]

    def run(self, script, check=True):
        done = subprocess.run(
            self.command(script), capture_output=True, text=True, errors="replace"
        )
        assert done.returncode == 0 or not check, f"{script}: {done.stdout}{done.stderr}"
        return done.stdout

    def offline(self, script):
        """Runs a script in the image without booting it, as an image builder does."""
        setup = (
            'mount -t proc proc "$0/proc" && mount --rbind /dev "$0/dev" && exec chroot "$0" "$@"'
        )
        path = {"PATH": "/usr/sbin:/usr/bin:/sbin:/bin"}
        command = ["unshare", "--mount", "sh", "-c", setup, self.root, "sh", "-ec", script]
        done = subprocess.run(command, env=path, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def ssh(self, script, user="debian", stdin=""):
        options = ["BatchMode=yes", "StrictHostKeyChecking=accept-new", "IdentitiesOnly=yes"]
        options += [f"UserKnownHostsFile={self.folder}/known_hosts", "LogLevel=ERROR"]
        command = ["ssh", "-F", "none", "-i", self.key, *(f"-o{option}" for option in options)]
        command += [f"{user}@127.0.0.1", script]
        return subprocess.run(command, input=stdin, capture_output=True, text=True)

    def console(self):
        console = self.folder / "console"
        return console.read_text(errors="replace") if console.exists() else ""

    def cloud_init_status(self):
        return re.search(r"status: (.*)", self.run("cloud-init status", check=False))[1]

    def agent_status(self):
        return json.loads(self.run("bootseal-agent status --json"))


def admin_key():
    """The SSH key that every test machine gets from its metadata. It guards nothing."""
    folder = CACHE / "admin-key"
    if not folder.exists():
        new = Path(tempfile.mkdtemp(dir=CACHE))
        subprocess.run(
            ["ssh-keygen", "-qt", "ed25519", "-N", "", "-C", "admin", "-f", new / "id"], check=True
        )
        with contextlib.suppress(OSError):
            new.rename(folder)
    return folder / "id"
