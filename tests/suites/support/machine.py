"""A container that boots real systemd, and cloud-init on its Azure datasource.

Its root is an overlay: the image, then this test's fittings, then "the disk", which holds all that
was written since.
"""

import contextlib
import os
import re
import signal
import subprocess
from pathlib import Path

from support import container_files
from support.addresses import MAC
from support.disks import Ext4Disk, MemoryDisk, mount, offsets, unmount
from support.emulator import CACHE
from support.fabric import LINK
from support.guest import AGENT, Guest
from support.isolation import Namespace, wait_for
from support.provisioning import ASSET_TAG

IMAGES = ["bookworm", "trixie", "forky"]
POWERED_OFF, REBOOTED = 0, 133

# systemd-nspawn needs a cgroup of its own, on a unified hierarchy, also on a host without systemd.
LAUNCH = """
echo $$ >"$1/cgroup.procs"
shift
exec unshare --mount sh -c '
    umount --recursive /sys/fs/cgroup
    mount -t cgroup2 none /sys/fs/cgroup && mount -t tmpfs none /run && exec "$@"' launch "$@"
"""

TAR = ["tar", "--numeric-owner", "--xattrs", "--xattrs-include=trusted.overlay.opaque"]


class Machine(Guest):
    def __init__(self, image, azure=None, agent=AGENT, on_disk=False, noexec_var=False):
        super().__init__(CACHE / "containers" / image, azure)
        self.leader, self.on_disk, self.noexec_var = None, on_disk, noexec_var
        for name in ("storage", "dmi"):
            (self.folder / name).mkdir()
        self.storage = (Ext4Disk if on_disk else MemoryDisk)(self.folder / "storage")
        self.disk = self.storage.folder / "disk"
        self._lay_fittings()
        self._mount_root()

        self.network = Namespace()
        self.fabric.namespace.ip(
            f"link add {LINK} type veth peer name eth0 address {MAC} netns {self.network.path}"
        )
        self.fabric.serve()
        if azure and agent:
            self.install_agent(agent)

    def __exit__(self, *_):
        self._kill()
        unmount(self.root)
        unmount(self.storage.folder)
        self.network.close()
        super().__exit__()

    def _lay_fittings(self):
        layer, dmi = self.folder / "fittings", container_files.DMI_MODULE
        files = self.fittings() | container_files.FILES
        files[dmi] = (self.image / dmi).read_text() + container_files.READ_DMI
        for name, content in files.items():
            (layer / name).parent.mkdir(parents=True, exist_ok=True)
            (layer / name).write_text(content)
            (layer / name).chmod(0o755 if content.startswith("#!") else 0o644)
        (layer / "etc/systemd/system").mkdir()
        for unit in container_files.MASKED_UNITS:
            (layer / "etc/systemd/system" / unit).symlink_to("/dev/null")

    def _mount_root(self):
        work = self.storage.folder / "work"
        for path in (self.disk, work):
            path.mkdir(exist_ok=True)
        lower = f"{self.folder / 'fittings'}:{self.image}"
        layers = f"lowerdir={lower},upperdir={self.disk},workdir={work}"
        mount("overlay", "overlay", self.root, f"{layers},index=off,metacopy=off")

    def read(self, path):
        return self.path(path).read_text(errors="replace") if self.path(path).exists() else ""

    def seed(self, user_data, instance="i-1", as_user_data=False, **fields):
        """A container has no drive, so ovf-env.xml starts where cloud-init keeps its copy."""
        super().seed(user_data, instance, as_user_data, **fields)
        self.write("/var/lib/waagent/ovf-env.xml", self.fabric.instance.ovf_env(), 0o600)
        self.path("/var/lib/waagent").chmod(0o700)

    def sync(self):
        """Writes this machine's disk back, and no other."""
        subprocess.run(["sync", "--file-system", self.disk], check=True)

    def raw_disk_has(self, secret):
        """Whether any block, used or free, has these bytes, as they are or in base64."""
        self.sync()
        return bool(offsets(self.storage.file, secret))

    def export_disk(self, archive, exclude=()):
        """Packs what was written, but for the agent and the paths that match `exclude`."""
        assert self.process is None
        patterns = [
            "/usr/bin/bootseal-agent",
            "*/bootseal-agent.service",
            "*/__pycache__",
            *exclude,
        ]
        options = [f"--exclude=.{pattern}" for pattern in patterns]
        options += ["--sort=name", "--auto-compress", f"--file={archive}"]
        subprocess.run([*TAR, "--create", *options, "-C", self.disk, "."], check=True)

    def import_disk(self, archive):
        """Unpacks another machine's disk over this one's, which keeps its own agent."""
        assert self.process is None
        unmount(self.root)
        subprocess.run([*TAR, "--extract", f"--file={archive}", "-C", self.disk], check=True)
        self._mount_root()

    def start(self):
        assert self.process is None
        if self.on_disk:
            self.sync()
        (self.folder / "dmi/chassis-asset-tag").write_text(ASSET_TAG)
        (self.folder / "dmi/system-uuid").write_text(self.fabric.instance.uuid)
        self.network.ip("address flush dev eth0", "link set eth0 up")
        mounts = Path("/proc/mounts").read_text()
        self.cgroup = Path(re.search(r"\S+ (\S+) cgroup2", mounts)[1]) / self.folder.name
        self.cgroup.mkdir()

        nspawn = ["systemd-nspawn", "--boot", "--quiet", f"--directory={self.root}"]
        nspawn += ["--machine=test", "--register=no", "--keep-unit", "--link-journal=no"]
        nspawn += ["--console=read-only", "--resolv-conf=off", "--timezone=off"]
        nspawn += [f"--network-namespace-path={self.network.path}", "--capability=CAP_NET_ADMIN"]
        nspawn += [f"--bind-ro={self.folder / 'dmi'}:{container_files.DMI}"]
        if self.noexec_var:
            noexec = 'mount --bind -o noexec "$0" "$0" && exec "$@"'
            nspawn = ["sh", "-c", noexec, self.root / "var", *nspawn]
        nspawn = self.adapt_launch(nspawn)
        variables = {
            "PATH": os.environ["PATH"],
            "SYSTEMD_NSPAWN_UNIFIED_HIERARCHY": "1",
            # dhcpcd sets options in /proc/sys/net.
            "SYSTEMD_NSPAWN_API_VFS_WRITABLE": "network",
        }
        with open(self.folder / "console", "ab") as console:
            self.process = subprocess.Popen(
                ["sh", "-c", LAUNCH, "launch", self.cgroup, *nspawn, "systemd.show_status=false"],
                env=variables,
                stdin=subprocess.DEVNULL,
                stdout=console,
                stderr=console,
            )
        self.leader = wait_for("systemd", self._find_leader)

    def adapt_launch(self, nspawn):
        return nspawn

    def _find_leader(self):
        assert self.process.poll() is None, self.console()
        children = Path(f"/proc/{self.process.pid}/task/{self.process.pid}/children").read_text()
        for child in children.split():
            with contextlib.suppress(OSError):
                if Path(f"/proc/{child}/root/run/systemd/private").exists():
                    return int(child)

    def _cgroup_is(self, state):
        return state in (self.cgroup / "cgroup.events").read_text()

    def _ended(self, seconds=60):
        code = self.process.wait(seconds)
        wait_for("its processes", lambda: self._cgroup_is("populated 0"))
        for group in sorted((p for p in self.cgroup.rglob("*") if p.is_dir()), reverse=True):
            group.rmdir()
        self.cgroup.rmdir()
        self.process, self.leader = None, None
        return code

    def _kill(self):
        if self.process:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.leader or self.process.pid, signal.SIGKILL)
            self._ended()

    def cut_power(self, keep_names=True):
        """With `on_disk`, data that was not synced is lost. `keep_names` is the worst case: ext4
        has just committed its journal, so new files are there, and empty."""
        if not (self.process and self.on_disk):
            return self._kill()
        # Otherwise the machine would see its disk fail, and could act on that.
        (self.cgroup / "cgroup.freeze").write_text("1")
        wait_for("the freeze", lambda: self._cgroup_is("frozen 1"))
        self.storage.cut_power(keep_names)
        (self.cgroup / "cgroup.kill").write_text("1")
        self._ended()
        unmount(self.root)
        self.storage.restore_power()
        self._mount_root()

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

    def wait_for_poweroff(self):
        """Follows the machine through any reboot, until it turns itself off."""
        while (code := self._ended(120)) == REBOOTED:
            self.start()
        assert code == POWERED_OFF, self.console()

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
