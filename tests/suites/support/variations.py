"""Seeded payloads, each with what its author wants to see on the machine."""

import base64
import gzip
import json
import quopri
import random

TYPES = {
    "script": "text/x-shellscript",
    "config": "text/cloud-config",
    "hook": "text/cloud-boothook",
}
HEADERS = {"script": "#!/bin/sh", "config": "#cloud-config", "hook": "#cloud-boothook"}
WORDS = ["plain"] * 6 + ["MIME-Version: 1.0", "mime-version:", "Zürich", "東京", "--B", "From a"]


class Variation:
    """`wanted` has a text for each part, which must reach a script or a written file unchanged."""

    def __init__(self, seed):
        self.random, self.wanted = random.Random(seed), []
        self.bytes = self.wrap(
            self.random.choice([self.bare, self.mime, self.mime, self.archive])()
        )

    def rarely(self, odds=12):
        return self.random.randrange(odds) == 0

    def part(self, may_be_legacy=True):
        kind = self.random.choice(["script", "script", "config", "config", "hook"])
        text = f"{self.random.choice(WORDS)} number{len(self.wanted)}"
        self.wanted.append(text)
        header = HEADERS[kind] + "\n"
        if self.rarely():
            header = self.random.choice(["", f"\n{header}", f"# mine\n{header}", header.upper()])
        elif self.rarely() and kind != "hook":
            header = f"## template: jinja\n{header}"
        if kind == "config":
            path = "" if self.rarely() else f"path: /tmp/written/{len(self.wanted)}"
            gap = "\t" if self.rarely(30) else " "
            body = f"write_files:\n- content: |\n    {text}\n {gap}{path}\n"
            body += "merge_how: list(append)+dict(recurse_array)\n"
        else:
            body = f"cat <<END\n{text}\nEND\n"
        is_old_editor = may_be_legacy and "Zürich" in text and self.rarely(3)
        return kind, (header + body).encode("cp1252" if is_old_editor else "utf-8")

    def bare(self):
        return self.part()[1]

    def archive(self):
        entries = []
        for _ in range(self.random.randint(1, 2)):
            kind, data = self.part(may_be_legacy=False)
            content = data.decode()
            typed = {"type": TYPES[kind], "content": content}
            entries.append(self.random.choice([content, {"content": content}, typed]))
        return f"#cloud-config-archive\n{json.dumps(entries, ensure_ascii=False)}\n".encode()

    def mime(self, boundary=b"B"):
        blank = b"" if self.rarely(4) else b"\n"
        text = b'Content-Type: multipart/mixed; boundary="%s"\n' % boundary
        text += (b"" if self.rarely(20) else b"MIME-Version: 1.0\n") + blank
        for _ in range(self.random.randint(1, 2)):
            is_nested = boundary == b"B" and self.rarely()
            text += b"--%s\n%s\n" % (
                boundary,
                self.mime(b"inner") if is_nested else self.leaf(blank),
            )
        return text + (b"" if self.rarely() else b"--%s--\n" % boundary)

    def leaf(self, blank):
        kind, data = self.part()
        kind = self.random.choice([TYPES[kind]] * 3 + ["text/plain", "application/x-gzip"])
        encoding = self.random.choice([None, "8bit", "base64", "base64", "quoted-printable"])
        if kind.endswith("gzip"):
            data, encoding = self.compress(data), "base64"
        encoders = {"base64": base64.encodebytes, "quoted-printable": quopri.encodestring}
        headers = f"Content-Type: {kind}\n"
        headers += f"Content-Transfer-Encoding: {encoding}\n" if encoding else ""
        return headers.encode() + blank + encoders.get(encoding, bytes)(data)

    def compress(self, data):
        cut = self.random.randrange(len(data)) if self.rarely(5) else len(data)
        members = [gzip.compress(piece, mtime=0) for piece in (data[:cut], data[cut:]) if piece]
        padding = bytes(self.random.choice([0, 0, 1, 512]))
        return padding.join(members) + padding + (b"junk" if self.rarely() else b"")

    def wrap(self, data):
        if self.rarely(8):
            data = data.replace(b"\n", b"\r\n")
        if self.rarely():
            data = "\ufeff".encode() + data
        if self.rarely(4):
            data = self.compress(data)
        return base64.b64encode(data) if self.rarely(30) else data
