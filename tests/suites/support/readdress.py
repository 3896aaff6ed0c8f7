"""Usage: readdress.py ROOT

Replaces Azure's two addresses with the stand-ins' in every file of an image, and fails if either
is left. cloud-init has them built in, and must never use them in a test.
"""

import ipaddress
import os
import subprocess
import sys
from pathlib import Path

from addresses import METADATA, WIRE_SERVER

AZURE = {"169.254.169.254": METADATA, "168.63.129.16": WIRE_SERVER}


def spellings(address):
    packed = ipaddress.IPv4Address(address).packed
    # /proc/net/route has the bytes in reverse.
    in_hex = [packed.hex(), packed.hex(":"), packed[::-1].hex()]
    return [text.encode() for text in (address, *in_hex, *map(str.upper, in_hex))]


REPLACEMENTS = {
    old: new
    for real, stand_in in AZURE.items()
    for old, new in zip(spellings(real), spellings(stand_in), strict=True)
}


def files_with_an_address(root):
    patterns = [b"--regexp=" + old for old in REPLACEMENTS]
    grep = ["grep", "-rlaiFZ", "--devices=skip", *patterns, root]
    done = subprocess.run(grep, stdout=subprocess.PIPE, env={**os.environ, "LC_ALL": "C"})
    assert done.returncode in (0, 1), "the image could not be searched"
    return [Path(os.fsdecode(name)) for name in done.stdout.split(b"\0") if name]


def main(root):
    assert all(len(old) == len(new) for old, new in REPLACEMENTS.items())
    for path in files_with_an_address(root):
        if path.suffix == ".pyc":
            path.unlink()
            continue
        content = path.read_bytes()
        for old, new in REPLACEMENTS.items():
            content = content.replace(old, new)
        path.write_bytes(content)
    compile_all = ["python3", "-m", "compileall", "-q", "/usr/lib/python3/dist-packages"]
    subprocess.run(["chroot", root, *compile_all], check=True, env={"PATH": "/usr/sbin:/usr/bin"})
    if left := files_with_an_address(root):
        sys.exit(f"error: an address of Azure's is still in {', '.join(map(str, left))}")


if __name__ == "__main__":
    main(sys.argv[1])
