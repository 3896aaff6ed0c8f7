"""A virtual machine with its own kernel, and the drives that Azure gives one.

Until the first start, `write` changes the image. From then on the OS disk is the machine's own.
"""

import contextlib
import re
import shutil
import signal
import stat
import subprocess
from pathlib import Path

from support.addresses import MAC
from support.disks import MemoryDisk, mount, unmount
from support.emulator import CACHE
from support.fabric import LINK
from support.guest import Guest
from support.isolation import wait_for
from support.provisioning import ASSET_TAG
from vm import drives, serial_shell

IMAGES = ["bookworm", "trixie"]
# The processor is emulated, and the host may be busy.
PATIENCE = 1200
SCSI_TARGETS = {"os": 0, "resource": 1, "data": 2}

# Azure's own rules need Hyper-V, and the order of sdb and sdc is not fixed.
UDEV_RULES = "".join(
    f'SUBSYSTEM=="block", KERNELS=="*:0:{SCSI_TARGETS[drive]}:0", ENV{{DEVTYPE}}=="{kind}", '
    f'SYMLINK+="disk/{name}{suffix}"\n'
    for drive, name in [("resource", "cloud/azure_resource"), ("data", "azure/scsi1/lun0")]
    for kind, suffix in [("disk", ""), ("partition", "-part%n")]
)

FILES = {
    "etc/fstab": "LABEL=root / ext4 defaults 0 1\n",
    "etc/udev/rules.d/66-test-disks.rules": UDEV_RULES,
    "etc/cloud/cloud.cfg.d/98-test.cfg": "ssh_genkeytypes: [ed25519]\nlocale: false\n",
    # Stands for the write-back that saves ovf-env.xml. Without that copy of the custom data, a
    # power cut ruins plain and sealed machines alike.
    "etc/systemd/system/cloud-init-local.service.d/sync.conf": "[Service]\nExecStartPost=sync\n",
}

# The timers would change files at random, and the rest only takes time.
MASKED_UNITS = [
    "apt-daily-upgrade.timer",
    "apt-daily.timer",
    "dpkg-db-backup.timer",
    "e2scrub_all.timer",
    "e2scrub_reap.service",
    "fstrim.timer",
    "getty.target",
    "ldconfig.service",
    "serial-getty@ttyS0.service",
    "sshd-keygen.service",
    "systemd-hwdb-update.service",
    "systemd-journal-catalog-update.service",
]

KERNEL_OPTIONS = [
    "root=LABEL=root console=ttyS0 net.ifnames=0 quiet panic=-1 mitigations=off",
    f"systemd.default_timeout_start_sec={PATIENCE} systemd.default_device_timeout_sec={PATIENCE}",
    # A slow boot would outlast the usual 30 s, and leave a power cut nothing to lose.
    "sysctl.vm.dirty_expire_centisecs=720000",
]


class VirtualMachine(Guest):
    def __init__(self, image, azure=None, extra_disks=True, selinux=False):
        super().__init__(CACHE / "vms" / image, azure)
        self.selinux, self.provisioned = selinux, False
        self.disk = self.folder / "changed"
        names = SCSI_TARGETS if extra_disks else ["os"]
        self.drives = {name: self.folder / f"{name}.raw" for name in names}
        if extra_disks:
            drives.make_blank(self.drives["data"])
            self.redeploy()

        self.layers = self.folder / "layers"
        self.layers.mkdir()
        MemoryDisk(self.layers)
        for name in ("upper", "work"):
            (self.layers / name).mkdir()
        layers = f"lowerdir={self.image},upperdir={self.layers}/upper,workdir={self.layers}/work"
        # Without xino the image's files seem to be on another device, and setfiles skips them.
        mount("overlay", "overlay", self.root, f"{layers},xino=on")
        for name, content in (self.fittings() | FILES).items():
            self.write(name, content)
        for unit in MASKED_UNITS:
            self.link(f"/etc/systemd/system/{unit}", "/dev/null")
        serial_shell.install(self)
        if azure:
            self.install_agent()

        self.fabric.namespace.ip(f"tuntap add {LINK} mode tap")
        self.fabric.serve()

    def __exit__(self, *_):
        self.cut_power()
        unmount(self.root)
        unmount(self.layers)
        super().__exit__()

    def redeploy(self):
        """Moves the machine, which must be off, to a new host with a fresh resource disk."""
        drives.make_resource_disk(self.drives["resource"])

    def _provision(self):
        """Packs the OS disk, and returns the options for the ISO, which only a first boot has."""
        if self.selinux:
            contexts = "/etc/selinux/default/contexts/files/file_contexts"
            subprocess.run(["chroot", self.root, "setfiles", "-Fm", contexts, "/"], check=True)
        drives.make_os_disk(self.drives["os"], self.root)
        iso = self.folder / "provisioning.iso"
        drives.make_iso(iso, self.fabric.instance.ovf_env())
        self.provisioned = True
        drive = f"file={iso},format=raw,if=none,id=iso,media=cdrom"
        return ["-drive", drive, "-device", "scsi-cd,drive=iso,scsi-id=3"]

    def _kernel(self):
        (kernel,), (initrd,) = self.image.glob("boot/vmlinuz-*"), self.image.glob("boot/initrd*")
        # On a busy host the kernel would misjudge the speed of its clock.
        megahertz = re.search(r"cpu MHz\s*: (\S+)", Path("/proc/cpuinfo").read_text())[1]
        options = [*KERNEL_OPTIONS, f"tsc_early_khz={float(megahertz) * 1000:.0f}"]
        if self.selinux:
            # The rate limit would drop denials from the log.
            options += ["security=selinux enforcing=1 sysctl.kernel.printk_ratelimit=0"]
        return ["-kernel", kernel, "-initrd", initrd, "-append", " ".join(options)]

    def start(self):
        assert self.process is None
        self.shell = serial_shell.SerialShell()
        qemu = ["qemu-system-x86_64", "-accel", "tcg", "-cpu", "Westmere", "-m", "1024"]
        qemu += ["-nodefaults", "-display", "none", "-no-reboot", *self._kernel()]
        qemu += ["-uuid", self.fabric.instance.uuid, "-smbios", f"type=3,asset={ASSET_TAG}"]
        qemu += ["-chardev", f"file,id=console,path={self.folder}/console,append=on"]
        qemu += ["-chardev", f"socket,id=shell,fd={self.shell.theirs.fileno()}"]
        qemu += ["-serial", "chardev:console", "-serial", "chardev:shell"]
        qemu += ["-netdev", f"tap,id=net,ifname={LINK},script=no,downscript=no"]
        qemu += ["-device", f"virtio-net-pci,netdev=net,mac={MAC},romfile="]
        qemu += ["-device", "virtio-rng-pci", "-device", "virtio-scsi-pci"]
        if not self.provisioned:
            qemu += self._provision()
        for name, file in self.drives.items():
            # The host does not lose power, so it need not pass the guest's flushes on.
            qemu += ["-drive", f"file={file},format=raw,if=none,id={name},cache=unsafe"]
            qemu += ["-device", f"scsi-hd,drive={name},scsi-id={SCSI_TARGETS[name]}"]
        with self.shell.theirs:
            self.process = subprocess.Popen(
                self.fabric.namespace.command(*qemu),
                stdin=subprocess.DEVNULL,
                pass_fds=[self.shell.theirs.fileno()],
            )

    def wait_for_exit(self):
        """Returns whether the machine asked for a reboot."""
        self.process.wait(PATIENCE)
        self.shell.close()
        self.process = None
        return "reboot: Restarting system" in self.console()[-200:]

    def cut_power(self):
        if self.process:
            self.process.kill()
            self.wait_for_exit()

    def shut_down(self):
        self.run("systemctl poweroff", check=False)
        self.wait_for_exit()

    def wait_until(self, what, condition):
        """Follows the machine through any reboot that it makes itself."""

        def met():
            if self.process.poll() is not None:
                assert self.wait_for_exit(), self.console()
                self.start()
            return condition()

        wait_for(what, met, PATIENCE)

    def run(self, script, check=True):
        code, output, errors = self.shell.run(script, PATIENCE)
        assert code == 0 or not check, f"{script}: {output}{errors}"
        return output

    def read(self, path):
        return self.run(f"cat {path}", check=False)

    def collect_changes(self):
        """Syncs, and fills `disk` with the files that the boots changed, for `support.compare`."""
        self.run("sync")
        shutil.rmtree(self.disk, ignore_errors=True)
        self.disk.mkdir()
        with self._paused(), drives.mounted(self.drives["os"]) as files:
            paths = (path.relative_to(files) for path in files.rglob("*"))
            changed = [p for p in paths if _stamp(files / p) not in (None, _stamp(self.root / p))]
            copy = ["cp", "--archive", "--parents", "--target-directory", self.disk, *changed]
            subprocess.run(copy, cwd=files, check=True)

    @contextlib.contextmanager
    def _paused(self):
        self.process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self.process.send_signal(signal.SIGCONT)

    def raw_disk_holders(self, secret):
        """For each drive of a machine that was shut down, what holds the secret."""
        assert self.process is None
        return {name: drives.holders(file, secret) for name, file in self.drives.items()}


def _stamp(path):
    """What changes when a file does; `None` for a folder or no file."""
    with contextlib.suppress(FileNotFoundError):
        info = path.lstat()
        if not stat.S_ISDIR(info.st_mode):
            return info.st_mode, info.st_uid, info.st_gid, info.st_size, int(info.st_mtime)
