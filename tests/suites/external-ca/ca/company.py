"""A company's root, and the search for private keys, both by OpenSSL."""

import base64
import contextlib
import re
import ssl
import subprocess
import textwrap

INTERMEDIATE = "basicConstraints=critical,CA:TRUE,pathlen:0\nkeyUsage=critical,keyCertSign\n"
PRIVATE_KEY = re.compile(rb"-----BEGIN ([A-Z ]*)PRIVATE KEY-----([^-]{40,})-----END \1PRIVATE KEY")
# How OpenSSH's files show a key on P-256, and what OpenSSL puts before the same 65 bytes.
SSH_POINT = re.compile(rb"(?s)nistp256\0\0\0\x41(.{65})")
POINT_INFO = bytes.fromhex("3059301306072a8648ce3d020106082a8648ce3d030107034200")


def openssl(*arguments, input=None):
    done = subprocess.run(["openssl", *arguments], input=input, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def pem(label, der):
    lines = textwrap.fill(base64.b64encode(der).decode(), 64)
    return f"-----BEGIN {label}-----\n{lines}\n-----END {label}-----\n"


def certificates(text):
    return re.findall(r"(?s)-----BEGIN CERTIFICATE-----.*?-----END CERTIFICATE-----\n", text)


def public_key(certificate):
    return openssl("x509", "-pubkey", "-noout", input=certificate)


def shown(certificate, *options):
    return openssl("x509", "-noout", *options, input=certificate)


def expiry(certificate):
    return ssl.cert_time_to_seconds(shown(certificate, "-enddate").strip().split("=")[1])


def verify(folder, certificate, trusted, *options):
    (folder / "trusted.crt").write_text(trusted)
    openssl(
        "verify", "-x509_strict", "-CAfile", folder / "trusted.crt", *options, input=certificate
    )


class Company:
    """Its names repeat `DC=`, as those of Active Directory do."""

    def __init__(self, folder):
        self.folder, self.key, self.file = folder, folder / "root.key", folder / "root.crt"
        options = "req -x509 -nodes -newkey rsa:2048 -days 7300 -subj /DC=com/DC=example/CN=Root"
        options += " -addext keyUsage=critical,keyCertSign"
        openssl(*options.split(), "-keyout", self.key, "-out", self.file)
        self.root = self.file.read_text()

    def sign(self, request, days=1825, extensions=INTERMEDIATE, name="Clusters"):
        (self.folder / "extensions").write_text(extensions)
        options = ["-CA", self.file, "-CAkey", self.key, "-extfile", self.folder / "extensions"]
        subject = f"/DC=com/DC=example/DC=corp/CN={name}"
        return openssl(
            "x509", "-req", "-days", str(days), "-subj", subject, *options, input=request
        )


def private_keys(data, depth=3):
    """The public halves of all keys in some bytes: indented, escaped, or under base64."""
    found = set()
    for kind, body in PRIVATE_KEY.findall(data):
        der = base64.b64decode(body.replace(b"\\n", b""))
        if kind == b"OPENSSH ":
            found |= {pem("PUBLIC KEY", POINT_INFO + point) for point in SSH_POINT.findall(der)}
        else:
            found.add(openssl("pkey", "-pubout", input=pem(f"{kind.decode()}PRIVATE KEY", der)))
    for run in re.findall(rb"[A-Za-z0-9+/]{200,}", data) if depth else []:
        with contextlib.suppress(ValueError):
            found |= private_keys(base64.b64decode(run + b"=="), depth - 1)
    return found
