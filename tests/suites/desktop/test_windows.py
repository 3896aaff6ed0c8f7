"""The command line as built for Windows, under Wine, with the Linux emulator and agent."""

import base64
import json
import os
import subprocess

import pytest
from support.emulator import TARGET

PROGRAM = TARGET / "x86_64-pc-windows-gnu/debug/bootseal.exe"
# Rust's standard library needs this function, which Debian 12's Wine does not have.
RANDOM = """
#include <windows.h>
#include <ntsecapi.h>
__declspec(dllexport) BOOL ProcessPrng(PBYTE data, SIZE_T size) { return RtlGenRandom(data, size); }
"""


@pytest.fixture(scope="module")
def wine(tmp_path_factory):
    folder = str(tmp_path_factory.mktemp("wine"))
    env = {"PATH": os.environ["PATH"], "HOME": folder, "WINEPREFIX": folder, "WINEDEBUG": "-all"}
    library = ["x86_64-w64-mingw32-gcc", "-shared", "-xc", "-", "-o", "bcryptprimitives.dll"]
    subprocess.run(library, input=RANDOM, text=True, cwd=folder, check=True)
    env["WINEPATH"] = f"Z:{folder}"
    yield env
    subprocess.run(["wineserver", "--kill"], env=env)


def test_a_seals_whole_life(azure, wine, tmp_path):
    def bootseal(*arguments, code=0):
        done = subprocess.run(
            ["wine", PROGRAM, *arguments],
            cwd=tmp_path,
            env=azure.env | wine,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
        assert done.returncode == code, done.stderr
        return done.stdout

    def apply(text):
        # As Windows PowerShell saves it.
        (tmp_path / "payload").write_text(text, encoding="utf-16", newline="\r\n")
        output = bootseal("apply", "payload", "--stub=stub", "--shared", "--base64", "--json")
        assert (
            azure.fetch(base64.b64decode((tmp_path / "stub").read_text())).stdout == text.encode()
        )
        return json.loads(output)["outcome"]

    first, second = "#!/bin/sh\necho one\n", "#!/bin/sh\necho two\n"
    assert [apply(text) for text in (first, first, second)] == ["sealed", "unchanged", "updated"]
    bootseal("seal", "payload", "--output=payload", "--force", code=2)
    bootseal("rekey", "stub", "--output=new")
    bootseal("revoke", "stub")
    bootseal("verify", "stub", code=66)
    bootseal("verify", "new", "payload")
    bootseal("revoke", "new")
    assert azure.is_empty()
