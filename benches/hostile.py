"""`inspect` on inputs that are under the size limit, and built to cost as much as they can."""

import base64
import gzip
import json
import random
import subprocess
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from common import cloud_config, table
from support.emulator import PROGRAMS

LIMIT = 16 << 20
CONFIG, SCRIPT, ARCHIVE = b"#cloud-config\n", b"#!/bin/sh\n", b"#cloud-config-archive\n"
JINJA = b"## template: jinja\n"
MIME = b"MIME-Version: 1.0\nContent-Type: multipart/mixed; boundary=B\n\n"
TOKEN = b"# kubeadm join --token abcdef.0123456789abcdef\n"
b64 = base64.b64encode


def filled(head: bytes, unit: bytes | Callable[[int], bytes], tail: bytes = b"") -> bytes:
    room = LIMIT - len(head) - len(tail)
    if isinstance(unit, bytes):
        return head + unit * (room // len(unit)) + tail
    return head + b"".join(map(unit, range(room // len(unit(10**7))))) + tail


def gzip_parts(data: bytes, count: int = 50) -> bytes:
    headers = b"--B\nContent-Type: application/x-gzip\nContent-Transfer-Encoding: base64\n\n"
    part = headers + base64.encodebytes(gzip.compress(data, 1))
    return MIME + part * min(count, (LIMIT - len(MIME)) // len(part))


def key(number: int) -> bytes:
    return b"-----BEGIN PRIVATE KEY-----\n%032d\n-----END PRIVATE KEY-----\n" % number


def single() -> Iterator[tuple[str, bytes]]:
    """Each is also tried as many gzip parts."""
    noise = random.Random(0).randbytes
    oversized = b64(gzip.compress(bytes(LIMIT + 1)))
    entry = b"- &a {path: /ca.key, encoding: gz+b64, content: %s}\n" % oversized
    merges = b"a0: &a0 {a: b}\n" + b"".join(
        b"a%d: &a%d {<<: [*a%d, *a%d]}\n" % (n, n, n - 1, n - 1) for n in range(1, 17)
    )
    yield "ordinary files", cloud_config(LIMIT - 4096)
    yield "blanks", filled(b"", b" ")
    yield "aliases of an oversized gzip", CONFIG + b"write_files:\n" + entry + b"- *a\n" * 1000
    yield "aliases of a long text", filled(CONFIG + b"a: &a " + b"x" * 10**6 + b"\nb:\n", b"- *a\n")
    yield "aliased archive parts", filled(ARCHIVE + b'- &a "#!/bin/sh"\n', b"- *a\n")
    block = (merges + b"<<: *a16").replace(b"\n", b"\n  ")
    yield "aliased merges", filled(ARCHIVE + b"- &a |\n  %s\n" % block, b"- *a\n")
    yield "short scalars", filled(CONFIG + b"a: [", b"abcdefghijklmnop,", b"]")
    yield "long keys", filled(CONFIG + TOKEN, lambda n: b"key%024d: value%024d\n" % (n, n))
    yield "one quoted scalar", filled(CONFIG + b'a: "', b"ab \\n", b'"')
    yield "one plain scalar", filled(CONFIG + b"a: ", b"ab ")
    yield "one block scalar", filled(CONFIG + TOKEN + b"bootcmd:\n- |\n", b"  a\n")
    yield "comments", filled(CONFIG, b"#\n")
    yield "deep lists", filled(CONFIG + b"a:\n", b"- " + b"[" * 250 + b"]" * 250 + b"\n")
    yield "tags", filled(CONFIG + b"a: '", b"!,", b"'")
    yield "jinja tags", filled(JINJA + CONFIG, b"{{ a }}")
    yield "jinja after blanks", JINJA + SCRIPT + b" " * (LIMIT // 2) + b"{##}" * (LIMIT // 9)
    yield "jinja keys", filled(JINJA + CONFIG + TOKEN + b"{{ a }}\n", lambda n: b"k%d:\n" % n)
    yield "raw blocks", filled(JINJA + SCRIPT + b"{% raw %}", b"{%" + b" " * 30)
    yield (
        "a JSON patch",
        filled(b'#cloud-config-jsonp\n[{"op":"add","path":"/a","value":[', b"[],", b"0]}]"),
    )
    yield "private keys", filled(SCRIPT + b"# ca.key\n", key)
    yield "unfinished keys", filled(SCRIPT, b"-----BEGIN PRIVATE KEY-----\n" + b"A" * 27 + b" ")
    yield "key names", filled(SCRIPT + key(0), b"$A $B $C >ca.key\n")
    yield "tokens", filled(SCRIPT, lambda n: b"token abcdef.%016d\n" % n)
    yield "secrets", filled(SCRIPT, lambda n: b"client_secret=%d\n" % n)
    yield "one long login", filled(SCRIPT + b"az login --service-principal", b" -p abcd")
    yield "one long k3s", filled(SCRIPT + b"k3s server", b" -t abcd")
    yield (
        "a k3s config",
        filled(SCRIPT + b"cat >/etc/rancher/k3s/config.yaml <<E\n", b"token: abcd\n"),
    )
    yield "short base64", filled(SCRIPT, lambda _: b64(noise(21)) + b" ")
    yield "small gzips", filled(SCRIPT, b64(gzip.compress(b"a" * 30)) + b" ")
    yield (
        "gzipped tokens",
        filled(SCRIPT, b64(gzip.compress(filled(b"", b"abcdef 0123456789 "))) + b" "),
    )
    yield "base64 four deep", SCRIPT + b64(b64(b64(b64(noise(LIMIT * 3 // 10)))))
    yield (
        "base64 that unpacks to base64",
        filled(SCRIPT, b64(gzip.compress(b64(b64(b64(b"A" * (LIMIT // 3)))))) + b" "),
    )


def ignition() -> Iterator[tuple[str, bytes]]:
    def config(paths: list[str], data: bytes) -> bytes:
        source = "data:;base64," + b64(gzip.compress(data)).decode()
        contents = {"compression": "gzip", "source": source}
        storage = {"files": [{"path": path, "contents": contents} for path in paths]}
        return json.dumps({"ignition": {"version": "3.4.0"}, "storage": storage}).encode()

    start = b'{"ignition": {"version": "3.4.0"}, "storage": {"files": ['
    yield "Ignition's numbers", filled(start, b"0,", b"0]}}")
    yield (
        "Ignition's escapes",
        filled(start + b'{"path": "/a", "contents": {"source": "data:,', b"%41", b'"}}]}}'),
    )
    units = [f"/etc/systemd/system/{n}.service" for n in range(4)]
    yield "Ignition's unit settings", config(units, filled(b"[Install]\n", b"Also=a\n"))
    early = [f"/etc/udev/{n}.rules" for n in range(40)]
    yield "Ignition's early paths", config(early, b"".join(b"/%d " % n for n in range(120_000)))
    yield "Ignition's nested gzip", config(early, b64(gzip.compress(b"a " * (LIMIT // 2))))


def inputs() -> Iterator[tuple[str, bytes]]:
    yield from ignition()
    for name, data in single():
        yield name, data
        yield f"{name}, in gzip parts", gzip_parts(data)
    yield "empty gzip members", filled(b"", gzip.compress(b""))
    yield (
        "MIME parts",
        MIME + (b"--B\nContent-Type: text/cloud-config\n\n" + b"a: b\n" * 25) * 99_000,
    )
    yield "MIME headers", filled(MIME + b"--B\n", b"A: b\n", b"\n#!/bin/sh\n")
    yield (
        "MIME parameters",
        filled(MIME + b"--B\nContent-Type: text/plain", lambda n: b";a%d=b" % n),
    )
    nested = b"".join(
        b"--%d\nContent-Type: multipart/mixed; boundary=%d\n\n" % (n, n + 1) for n in range(7)
    )
    yield "nested MIME", filled(MIME.replace(b"=B", b"=0") + nested + b"--7\n\n#!/bin/sh\n", b"\n")


def hostile(folder: Path) -> None:
    rows = []
    for name, data in inputs():
        assert len(data) <= LIMIT, name
        (folder / "input").write_bytes(data)
        began = time.perf_counter()
        command = [PROGRAMS / "bootseal", "inspect", folder / "input"]
        code = subprocess.run(command, env={}, capture_output=True).returncode
        assert code in (0, 65), name
        rows.append([name, "refused" if code else "taken", (time.perf_counter() - began) * 1000])
    rows.sort(key=lambda row: -row[2])
    table(
        f"`inspect` on the slowest of {len(rows)} hostile inputs", ["Input", "Is", "ms"], rows[:5]
    )
