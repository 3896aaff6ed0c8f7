"""Where a container's files are kept: in memory, or on a disk that a power cut can damage."""

import base64
import fcntl
import mmap
import os
import struct
import subprocess

EXT4_IOC_SHUTDOWN = 0x8004587D
COMMIT_JOURNAL, DROP_JOURNAL = 1, 2


def mount(kind, source, target, options):
    subprocess.run(["mount", "-t", kind, "-o", options, source, target], check=True)


def unmount(target):
    subprocess.run(["umount", "--lazy", target], check=True)


class MemoryDisk:
    def __init__(self, folder):
        self.folder = folder
        mount("tmpfs", "tmpfs", folder, "mode=0755")


class Ext4Disk:
    def __init__(self, folder):
        self.folder, self.file = folder, folder.with_suffix(".ext4")
        options = ["-q", "-b4096", "-Elazy_itable_init=1,lazy_journal_init=1"]
        subprocess.run(["mkfs.ext4", *options, self.file, "512M"], check=True, capture_output=True)
        self._mount()

    def _mount(self):
        mount("ext4", self.file, self.folder, "loop,noinit_itable")

    def cut_power(self, keep_names):
        """From now on nothing more is written."""
        descriptor = os.open(self.folder, os.O_RDONLY)
        how = COMMIT_JOURNAL if keep_names else DROP_JOURNAL
        fcntl.ioctl(descriptor, EXT4_IOC_SHUTDOWN, struct.pack("I", how))
        os.close(descriptor)

    def restore_power(self):
        """Mounts a copy: the mount namespaces of other machines may keep the original in use."""
        copy = self.file.with_suffix(".copy")
        subprocess.run(["cp", "--sparse=always", self.file, copy], check=True)
        unmount(self.folder)
        copy.replace(self.file)
        self._mount()


def encodings(secret):
    """The secret as it is, and what base64 makes of it at each of the three alignments."""
    forms = [secret]
    for shift in range(3):
        encoded = base64.b64encode(bytes(shift) + secret)
        # The characters at each end depend on the neighbouring bytes too.
        forms.append(encoded[(shift * 8 + 5) // 6 : (shift + len(secret)) * 8 // 6])
    return forms


def offsets(file, secret):
    """Where a disk image has the secret, in any of its encodings and in free blocks too."""
    found = []
    with open(file, "rb") as image, mmap.mmap(image.fileno(), 0, prot=mmap.PROT_READ) as content:
        for start, end in _extents(image.fileno()):
            for form in encodings(secret):
                at = start - 1
                while (at := content.find(form, at + 1, end)) >= 0:
                    found.append(at)
    return sorted(found)


def _extents(descriptor):
    end = 0
    while True:
        try:
            start = os.lseek(descriptor, end, os.SEEK_DATA)
        except OSError:
            return
        end = os.lseek(descriptor, start, os.SEEK_HOLE)
        yield start, end
