"""Starts each corpus from the frozen vectors and the boot tests' payloads."""

import base64
import json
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

for target, seeds in {
    "head": [base64.b64decode(v["chunks"][0]) for v in vectors if v["chunks"]],
    "payload": [KUBEADM, yaml, ignition, *PAYLOADS.values()],
    "stub": [stub, tickets[0], tickets[0].encode("utf-16")],
    "ticket": [base64.urlsafe_b64decode(line.split(":")[1] + "==") for line in tickets],
}.items():
    (ROOT / "fuzz/corpus" / target).mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(seeds):
        data = seed.encode() if isinstance(seed, str) else seed
        (ROOT / "fuzz/corpus" / target / f"seed-{number}").write_bytes(data)
