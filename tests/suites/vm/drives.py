"""A virtual machine's drives, as files that the host makes and examines."""

import contextlib
import json
import subprocess
import tempfile
from pathlib import Path

from support.disks import mount, offsets, unmount

MIB = 1 << 20
BLOCK = 4096


def _run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, f"{command}: {done.stdout}{done.stderr}"
    return done.stdout


def make_blank(file, size=64 * MIB):
    with open(file, "wb") as drive:
        drive.truncate(size)


def make_os_disk(file, root):
    _run("mkfs.ext4", "-q", f"-b{BLOCK}", "-Lroot", "-d", root, file, "1500M")


def make_resource_disk(file):
    """As Azure hands it out, on each new host: one partition of empty NTFS."""
    partition = file.with_suffix(".ntfs")
    make_blank(partition, 63 * MIB)
    _run("mkntfs", "--quick", "--force", "--label=Temporary Storage", partition)
    file.write_bytes(bytes(MIB) + partition.read_bytes())
    partition.unlink()
    _run("sfdisk", "--quiet", file, input="start=2048, type=7\n")


def make_iso(file, ovf_env):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "ovf-env.xml").write_text(ovf_env)
        _run("genisoimage", "-quiet", "-udf", "-o", file, folder)


def _start_of_file_system(file):
    table = subprocess.run(["sfdisk", "--json", file], capture_output=True)
    if table.returncode != 0:
        return 0
    return json.loads(table.stdout)["partitiontable"]["partitions"][0]["start"] * 512


@contextlib.contextmanager
def mounted(file):
    """The files that a machine would find. A copy is mounted, since that replays the journal."""
    with tempfile.TemporaryDirectory(dir=file.parent) as scratch:
        copy, folder = Path(scratch, "copy"), Path(scratch, "files")
        _run("cp", "--sparse=always", file, copy)
        folder.mkdir()
        mount("ext4", copy, folder, f"loop,offset={_start_of_file_system(copy)}")
        try:
            yield folder
        finally:
            unmount(folder)


def holders(file, secret):
    """Names each file whose blocks hold the secret, and each such block that no file owns.

    The file system must have been unmounted, or its tables may still be in the journal."""
    found, start = set(), _start_of_file_system(file)

    def debugfs(request):
        table = _run("debugfs", "-R", request, f"{file}?offset={start}")
        return [line.split("\t")[1] for line in table.splitlines()[1:]]

    for offset in offsets(file, secret):
        with open(file, "rb") as drive:
            drive.seek(start + 1024 + 24)
            block_size = 1024 << int.from_bytes(drive.read(4), "little")
        block = (offset - start) // block_size
        (inode,) = debugfs(f"icheck {block}")
        names = debugfs(f"ncheck {inode}") if inode.isdigit() else []
        found |= {"/" + name.lstrip("/") for name in names} or {f"block {block}"}
    return found
