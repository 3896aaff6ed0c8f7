"""The emulator and the format, as seen by code that was not written with them."""

import base64
import json
import os
import random
import subprocess
from pathlib import Path

import pytest
from support.emulator import REPOSITORY


def sdk(azure, *arguments, stdin=b""):
    variables = {
        **azure.env,
        "VAULT": f"https://localhost:{azure.port}",
        "AZURE_POD_IDENTITY_AUTHORITY_HOST": azure.imds,
        "REQUESTS_CA_BUNDLE": str(azure.ca_file),
    }
    command = [
        os.environ["BOOTSEAL_TEST_SDK_PYTHON"],
        "-B",
        Path(__file__).with_name("client.py"),
        *arguments,
    ]
    done = subprocess.run(command, env=variables, input=stdin, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    return done.stdout


def test_the_life_of_a_secret(azure):
    azure.configure(transition_ms=300)
    azure.set_principal("operator", attached=True)
    sdk(azure, "lifecycle")
    assert azure.requests(status=401), "the SDK starts with the challenge"


def test_a_key_signs_with_the_version_that_is_named(azure):
    azure.set_principal("operator", attached=True)
    sdk(azure, "keys")
    assert [r["status"] for r in azure.requests() if r["path"].endswith("/sign")] == [200, 403]


@pytest.mark.parametrize("mode", [[], ["--shared"]])
def test_a_second_reader_opens_what_bootseal_seals(azure, mode):
    payload = random.Random(1).randbytes(60_000)
    assert sdk(azure, "fetch", stdin=azure.seal(payload, "--raw", *mode)) == payload


def test_a_second_reader_gives_each_frozen_vector_its_outcome(azure):
    path = REPOSITORY / "tests/vectors/envelopes-1.json"
    vectors = json.loads(path.read_text())
    expected = [
        base64.b64decode(v["payload"]).hex() if "payload" in v else v["expect"] for v in vectors
    ]
    assert json.loads(sdk(azure, "vectors", path)) == expected
