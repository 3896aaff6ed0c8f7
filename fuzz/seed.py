"""Starts each corpus from the frozen vectors and the boot tests' payloads."""

import base64
import json
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT / "tests/suites"))
from support.payloads import KUBEADM, PAYLOADS  # noqa: E402

vectors = json.loads((ROOT / "tests/vectors/envelopes-1.json").read_text())
stub = (ROOT / "tests/vectors/stub-1.txt").read_text()
tickets = [vector["ticket"] for vector in vectors]
tickets += [line for line in stub.splitlines() if line.startswith("bootseal-ticket:")]
yaml = "#cloud-config\na: &a {b: [1, '2', \"\\u0033\"], ? c : !!binary aGk=}\n<<: *a\nd: >-\n  e\n"
ignition = (ROOT / "tests/vectors/ignition-1.json").read_text()
fill = (ROOT / "tests/vectors/fill-1.txt").read_bytes()
console = (
    f"bootseal: v1 seal=s-{'0' * 32} generation={'0' * 32} state=incomplete secrets=kept "
    'cause=script-failed,user-data detail="a \\u001b \\"b\\""\r\n'
)
# {"a": [true, null, unknown], "b": "text"} in MessagePack.
terraform = b"\x82\xa1a\x93\xc3\xc0\xd4\x00\x00\xa1b\xa4text"


def certificate(name):
    key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-noenc", "-keyout", "/dev/null"]
    command = ["openssl", "req", "-x509", *key, "-subj", f"/CN={name}"]
    return subprocess.check_output(command, stderr=subprocess.DEVNULL)


def control_plane():
    begin = "      -----BEGIN CERTIFICATE-----\n"
    files = dict.fromkeys(["ca.key", "etcd/ca.key", "front-proxy-ca.key"], "      key\n")
    files["etcd/ca.crt"] = f"{begin}      gate\n{begin}      etcd\n"
    entry = "-   path: /etc/kubernetes/pki/{}\n    content: |\n{}"
    entries = "".join(entry.format(*file) for file in files.items())
    return f"#cloud-config\nwrite_files:\n{entries}runcmd:\n  - kubeadm init\n"


for target, seeds in {
    "chain": [certificate("cluster") + certificate("root")],
    "console": [console],
    "fill": [fill],
    "ignition": [ignition, json.dumps(json.loads(ignition), separators=(",", ":"))],
    "kubeadm": [control_plane()],
    "terraform": [terraform],
    "head": [base64.b64decode(v["chunks"][0]) for v in vectors if v["chunks"]],
    "payload": [KUBEADM, yaml, *PAYLOADS.values()],
    "stub": [stub, tickets[0], tickets[0].encode("utf-16")],
    "ticket": [base64.urlsafe_b64decode(line.split(":")[1] + "==") for line in tickets],
}.items():
    (ROOT / "fuzz/corpus" / target).mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(seeds):
        data = seed.encode() if isinstance(seed, str) else seed
        (ROOT / "fuzz/corpus" / target / f"seed-{number}").write_bytes(data)
