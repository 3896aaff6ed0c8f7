"""The manual's links, and its commands that belong to no longer example."""

import re
import subprocess

from support.emulator import REPOSITORY

PAGES = [*REPOSITORY.glob("*.md"), *REPOSITORY.glob("docs/*.md")]


def anchors(page):
    prose = re.sub(r"(?ms)^ *```.*?^ *```", "", page.read_text())
    headings = re.findall(r"(?m)^#+ (.*)", prose)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_link_leads_somewhere():
    links = [
        (page, file, anchor)
        for page in PAGES
        for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text())
    ]
    assert len(links) > 100

    def is_broken(page, file, anchor):
        target = page.parent / file if file else page
        return not target.exists() or anchor and anchor not in anchors(target)

    assert [link for link in links if is_broken(*link)] == []


def first_block(page, folder, env):
    script = re.search(r"(?ms)^```sh\n(.*?)^```", (REPOSITORY / "docs" / page).read_text())[1]
    return subprocess.check_output(["bash", "-euc", script], cwd=folder, env=env, text=True)


def test_the_emulators_example_seals_and_fetches(azure, tmp_path):
    # If the example's own emulator were late, the programs would fail here and go nowhere else.
    env = {"PATH": azure.env["PATH"], "BOOTSEAL_IMDS_ENDPOINT": "http://127.0.0.1:9"}
    assert first_block("emulator.md", tmp_path, env) == "#!/bin/sh\necho hello\n"


def test_the_fleets_first_command_shows_a_machine(azure, tmp_path):
    group = f"/subscriptions/{azure.variables['AZURE_SUBSCRIPTION_ID']}/resourceGroups/example-rg"
    line = "bootseal: v1 seal=- generation=- state=retired secrets=purged cause=-\n"
    azure.arm("PUT", f"{group}/providers/Microsoft.Compute/virtualMachines/web", {"console": line})
    env = azure.env | {"GROUP": "example-rg", "VAULT": "emulator"}
    assert "1 machine: 1 booted" in first_block("fleet.md", tmp_path, env)
