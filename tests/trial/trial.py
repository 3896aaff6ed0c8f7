"""Tries bootseal on real Azure, prints a table of what held, and removes what it made.

It needs Linux on x86-64, Rust, Python 3.15, ssh-keygen, an `az login`, and the Owner role on an
empty resource group. It exits with 0 if every check holds, 1 if not, and 2 if it made nothing.
"""

import argparse
import os
import re
import signal
import sys
import uuid
from datetime import date
from pathlib import Path

import vault
from cloud import Cloud, Failed, run
from machines import Machines
from report import Report, progress
from resources import Resources

BUILD = Path(__file__).resolve().parents[2] / "packaging/build-static"
ENDINGS = (signal.SIGINT, signal.SIGHUP, signal.SIGTERM)
COSTS = """\
This makes the following in the resource group {group}, and removes it at the end:
  three machines of size {size}, with their disks: a VM, and a scale set of each mode
  a network with a NAT gateway and one public address, which takes no connections
  a storage account, a vault, two identities, and roles on the vault
Azure bills you for them while they exist."""


def arguments() -> argparse.Namespace:
    def urn(text: str) -> str:
        if text.count(":") != 3:
            raise argparse.ArgumentTypeError("write it as PUBLISHER:OFFER:SKU:VERSION")
        return text

    def group(text: str) -> str:
        if not re.fullmatch(r"[-\w.()]+", text, re.ASCII):
            raise argparse.ArgumentTypeError("it takes ASCII letters, digits and -_.()")
        return text

    parser = argparse.ArgumentParser("tests/trial/run", description=__doc__)
    add = parser.add_argument
    add("subscription", type=uuid.UUID, help="its ID")
    add("group", type=group, help="an empty resource group, whose region is used")
    ubuntu = "Canonical:ubuntu-24_04-lts:server:latest"
    add("--image", type=urn, default=ubuntu, help="a stock x86-64 image [%(default)s]")
    add("--size", default="Standard_D2s_v5", help="of the three machines [%(default)s]")
    add("--programs", type=Path, help="a folder with bootseal and its agent [build them]")
    add("--yes", action="store_true", help="do not ask")
    add("--clean-up", action="store_true", help="only remove what a killed run left")
    return parser.parse_args()


def program(name: str, folder: Path | None) -> Path:
    if folder:
        return (folder / name).resolve(strict=True)
    progress(f"Building {name}")
    return Path(run(BUILD, name, "x86_64-unknown-linux-gnu").strip())


def confirm(options: argparse.Namespace) -> None:
    print(COSTS.format(group=options.group, size=options.size), file=sys.stderr)
    if options.yes:
        return
    if not sys.stdin.isatty():
        raise Failed("there is no terminal to ask on; pass --yes to agree")
    print(f"Type {options.group} to go on: ", end="", file=sys.stderr, flush=True)
    if sys.stdin.readline().strip() != options.group:
        raise Failed("that is not the group's name")


def check(
    cloud: Cloud, resources: Resources, agent: bytes, options: argparse.Namespace, report: Report
) -> None:
    with report.step("Making the network, the identities and the vault"):
        agent_url = resources.make_base(agent)
        url = resources.make_vault()
    if not report.is_good():
        return

    machines, plain = Machines(cloud, resources, report), vault.Vault(cloud, url)
    with report.step("Making the machines"):
        machines.make(agent_url, agent, options.image, options.size)
    # A scale set may have failed, and the VM still be there.
    if resources.exists(resources.vm):
        with report.step("Watching them boot"):
            machines.check_status()
        with report.step("Looking at their seals"):
            machines.check_vault(plain)
        with report.step("Looking inside the VM"):
            machines.check_inside("after the first boot")
        with report.step("Restarting the VM"):
            machines.restart()
            machines.check_inside("after a restart")
        with report.step("Reading the consoles"):
            machines.keep_consoles()
        with report.step("Checking boot diagnostics"):
            machines.check_diagnostics()

    with report.step("Checking a secret's life"):
        vault.a_secrets_life(plain, report)
    with report.step("Checking a listing"):
        vault.a_listing(resources, report)
    with report.step("Checking a key"):
        vault.a_key(plain, report)
    # Last, since it uses up the vault's limit.
    with report.step("Checking the vault's limit"):
        vault.throttling(plain, report)
    report.leave("A read-only vault refuses changes with 503, and signs", "only Azure can cause it")
    report.leave("A recovered vault has its tags", "the trial does not recover its vault")
    report.leave("A page lists 50 machines", "too costly; bootseal takes a page of any size")


def main() -> int:
    options, report = arguments(), Report()
    try:
        cloud = Cloud(str(options.subscription), options.group)
        group = cloud.arm("GET", cloud.group_id).expect_success("reading the resource group")
        # Or bootseal would log in to the tenant of the CLI's default subscription.
        os.environ["AZURE_TENANT_ID"] = cloud.claim("tid")
        bootseal = program("bootseal", options.programs)
        resources = Resources(cloud, bootseal)
        report.facts["Run"] = (
            f"{run(bootseal, '--version')} in {group.json['location']}, {date.today()}"
        )
        if not options.clean_up:
            if present := resources.in_the_group():
                raise Failed(f"the group has {present}; --clean-up removes an earlier trial's")
            if missing := cloud.unregistered_providers():
                commands = [f"`az provider register --wait --namespace {it}`" for it in missing]
                raise Failed(f"an owner of the subscription must run {' and '.join(commands)}")
            agent = program("bootseal-agent", options.programs).read_bytes()
            confirm(options)
    except (Failed, OSError, KeyboardInterrupt) as error:
        print(f"error: {str(error) or 'interrupted'}\nnothing was made", file=sys.stderr)
        return 2

    # A closed terminal must not leave machines running. Under nohup the run goes on.
    for number in ENDINGS:
        if (number, signal.getsignal(number)) != (signal.SIGHUP, signal.SIG_IGN):
            signal.signal(number, signal.default_int_handler)
    try:
        if not options.clean_up:
            report.facts["Image"] = f"{options.image} on {options.size}"
            check(cloud, resources, agent, options, report)
    except KeyboardInterrupt:
        report.fail("The remaining checks", "interrupted")
    finally:
        for number in ENDINGS:
            signal.signal(number, signal.SIG_IGN)
        progress("Cleaning up, which Ctrl-C does not stop")
        resources.remove(report)
        if not report.is_good():
            report.facts["Whole errors and consoles, not for pasting"] = str(report.save_evidence())
        print(report)
    return 0 if report.is_good() else 1


if __name__ == "__main__":
    sys.exit(main())
