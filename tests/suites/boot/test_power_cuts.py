"""After a power cut at any point, the next boot gets as far as it would with plain user data."""

import collections
import re

import pytest
from support.compare import canaries, describe
from support.judge import assert_kept, last_report, reports
from support.machine import IMAGES
from support.payloads import KUBEADM, mime

# Asks for the cut, the first time that it is called with the name in /cut-at.
CUT_HERE = """\
#!/bin/sh
[ "$(cat /cut-at 2>/dev/null)" = "$1" ] || exit 0
rm /cut-at
touch /cut-now
exec sleep 600
"""

STAGED = mime(
    ("cloud-boothook", "#!/bin/sh\n/cut-here boothook\n"),
    (
        "jinja2",
        KUBEADM.replace("bootcmd:\n", "bootcmd:\n  - /cut-here bootcmd\n")
        + "  - /cut-here runcmd\n",
    ),
)

# The agent's every change to the machine ends in one of these.
CHANGES = "rename,renameat,renameat2,mount,umount2,syncfs"

# Stands in for the agent. strace ends the real one just before its Nth call of one kind.
TRACED_AGENT = f"""\
#!/bin/sh
read -r command call number </cut-agent-at || exec /usr/bin/bootseal-agent.real "$@"
touch /run/hold-watcher
[ "$1" = "$command" ] || exec /usr/bin/bootseal-agent.real "$@"
rm /cut-agent-at
[ "$call" = none ] || kill="-e inject=$call:signal=KILL:when=$number"
strace -o /cut-calls -e trace={CHANGES} $kill /usr/bin/bootseal-agent.real "$@"
[ $? = 137 ] || exec rm /run/hold-watcher
touch /cut-now
exec sleep 600
"""

# The watcher would race `run` for the same steps, and so change which call is the Nth.
HELD_WATCHER = """\
[Service]
ExecStart=
ExecStart=/bin/sh -c 'while [ -e /run/hold-watcher ]; do sleep 0.1; done; \
exec /usr/bin/bootseal-agent.real watch'
"""


def cut_and_boot_again(machine):
    machine.wait_until("the cut", machine.path("/cut-now").exists)
    machine.cut_power()
    machine.boot()
    return describe(machine)


@pytest.mark.parametrize("stage", ["boothook", "bootcmd", "cloud-config", "cloud-final", "runcmd"])
def test_in_each_stage_of_cloud_init(new_machine, azure, stage):
    def cut(machine):
        machine.write("/cut-here", CUT_HERE, 0o755)
        machine.write("/cut-at", stage)
        for unit in ("cloud-config", "cloud-final"):
            hook = f"[Service]\nExecStartPre=/cut-here {unit}\n"
            machine.write(f"/etc/systemd/system/{unit}.service.d/cut.conf", hook)
        machine.start()
        return cut_and_boot_again(machine)

    plain = new_machine(STAGED)
    expected = cut(plain)
    plain.cut_power()
    assert expected["/trace"][-1].count("runcmd") == 1

    sealed = new_machine(azure.seal(STAGED), azure)
    assert cut(sealed) == expected
    assert_kept(sealed, azure, "unclean-end")


def assert_applied_once(machine, azure):
    trace = collections.Counter(machine.read("/trace").split())
    assert [trace[step] for step in ("write_files", "image-per-instance", "runcmd")] == [1, 1, 1]
    assert machine.cloud_init_status() == "done"
    assert machine.run("cat /proc/sys/kernel/hostname; findmnt -nlo TARGET | grep ^/var/") == (
        "control-plane-0\n/var/lib/etcddisk\n"
    )
    assert canaries(machine) == []
    if not azure.is_empty():
        assert_kept(machine, azure, "unclean-end")


@pytest.mark.images
@pytest.mark.parametrize("path", ["boot", "run", "late"])
def test_before_each_change_that_the_agent_makes(new_machine, azure, image, path):
    def start(call, number):
        machine = new_machine(azure.seal(KUBEADM, "--node-boot-deadline=0s"), azure)
        machine.path("/usr/bin/bootseal-agent").rename(machine.path("/usr/bin/bootseal-agent.real"))
        machine.write("/usr/bin/bootseal-agent", TRACED_AGENT, 0o755)
        machine.write("/etc/systemd/system/bootseal-watch.service.d/hold.conf", HELD_WATCHER)
        machine.write("/cut-agent-at", f"{'boot' if path == 'boot' else 'run'} {call} {number}\n")
        if path == "late":
            azure.configure(faults=[{"service": "vault", "times": 1, "action": "hang_up"}])
        machine.start()
        return machine

    rehearsal = start("none", 0)
    rehearsal.settle()
    rehearsal.cut_power()
    calls = re.findall(r"(?m)^(\w+)\(", rehearsal.read("/cut-calls"))
    assert len(calls) >= 4
    points = [(call, calls[: index + 1].count(call)) for index, call in enumerate(calls)]
    if path == "late":
        # From the first sync on, the late path is the normal one.
        points = points[: calls.index("syncfs") + 1]

    # The agent's steps are the same on all images, so these take turns.
    for call, number in points[IMAGES.index(image) :: len(IMAGES)]:
        print(f"cutting before {call} number {number}")
        machine = start(call, number)
        machine.wait_until("the cut", machine.path("/cut-now").exists)
        before = [line["state"] for line in reports(machine)]
        cut_and_boot_again(machine)
        assert_applied_once(machine, azure)
        # Before cloud-init has the payload, and once it is synced, a cut costs nothing.
        assert azure.is_empty() or ("applying" in before and "retired" not in before)
        machine.cut_power()
        azure.bootseal("sweep", "--older-than=0s")


@pytest.mark.parametrize("request_path", ["/secrets/", "/deletedsecrets/"])
def test_while_the_agent_waits_for_the_vault(new_machine, azure, request_path):
    machine = new_machine(azure.seal(KUBEADM), azure)
    azure.configure(faults=[{"path": request_path, "times": 1, "action": "stall"}])
    machine.start()
    machine.wait_until(
        "the request",
        lambda: any(r["path"].startswith(request_path) for r in azure.requests(status=None)),
    )
    machine.cut_power()
    machine.boot()
    assert_applied_once(machine, azure)
    assert azure.is_empty()


def test_a_machine_that_has_run_its_payload_retires_on_its_residue_if_the_secret_is_gone(
    new_machine, azure
):
    stub = azure.seal(STAGED, "--node-boot-deadline=0s")
    machine = new_machine(stub, azure)
    machine.write("/cut-here", CUT_HERE, 0o755)
    machine.write("/cut-at", "runcmd")
    machine.start()
    machine.wait_until("the cut", machine.path("/cut-now").exists)
    azure.bootseal("revoke", "-", stdin=stub)
    cut_and_boot_again(machine)
    assert_applied_once(machine, azure)
    assert machine.read("/trace").count("bootcmd") == 2
    assert last_report(machine) == ("incomplete", "kept", "unclean-end")
