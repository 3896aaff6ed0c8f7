"""`seal` takes a payload if cloud-init applies all of it, and refuses it if not."""

import base64
import json
import os
import subprocess
from pathlib import Path

from support import variations
from support.emulator import CACHE
from support.isolation import assert_isolated
from support.machine import IMAGES

SEEDS = range(int(os.environ.get("BOOTSEAL_VARIATIONS", 600)))
ENTER = 'mount -t tmpfs none "$0/tmp" && exec chroot "$0" /usr/bin/python3 -B -c "$1"'


def applied_by(image, payloads):
    assert_isolated()
    oracle = Path(variations.__file__).with_name("oracle.py").read_text()
    command = ["unshare", "--mount", "sh", "-c", ENTER, CACHE / "containers" / image, oracle]
    given = json.dumps([base64.b64encode(payload).decode() for payload in payloads])
    lines = subprocess.check_output(command, input=given, text=True).splitlines()
    return [json.loads(line) for line in lines]


def seal(azure, payload):
    """What the machine would get, or else the payload itself; and what `seal` said."""
    command = ["bootseal", "seal", "-"]
    done = subprocess.run(command, input=payload, env=azure.env, capture_output=True)
    assert done.returncode in (0, 65), done.stderr
    given = azure.fetch(done.stdout).stdout if done.returncode == 0 else payload
    return done.returncode == 0, given, done.stderr.decode()


def test_seal_agrees_with_each_cloud_init(azure):
    azure.configure(throttling=False)
    cases = [variations.Variation(seed) for seed in SEEDS]
    sealed = [seal(azure, case.bytes) for case in cases]
    outcomes = zip(*(applied_by(image, [s[1] for s in sealed]) for image in IMAGES), strict=True)
    wrong = []
    for seed, case, (is_sealed, _, said), texts in zip(SEEDS, cases, sealed, outcomes, strict=True):
        wanted = case.wanted
        if is_sealed and r"\uXXXX" in said:
            wanted = [text.split()[-1] for text in wanted]
        if is_sealed != all(piece in text for piece in wanted for text in texts):
            wrong.append(f"seed {seed}: {said}{case.bytes}")
    assert not wrong, "\n\n".join(wrong[:8]) + f"\n{len(wrong)} in all"
    assert 0.3 < sum(is_sealed for is_sealed, _, _ in sealed) / len(SEEDS) < 0.9
