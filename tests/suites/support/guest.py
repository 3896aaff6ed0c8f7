"""What containers and virtual machines have in common."""

import json
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

from support.addresses import METADATA
from support.emulator import CACHE, PROGRAMS, REPOSITORY
from support.fabric import Fabric
from support.provisioning import ADMIN, Instance, admin_key

AGENT = PROGRAMS / "bootseal-agent"
VAULT_ROOT = "usr/share/ca-certificates/test/vault.crt"
TRUST_BUNDLE = "etc/ssl/certs/ca-certificates.crt"


class Guest:
    """A subclass mounts `root`, and gives `run`, `start`, `shut_down` and `wait_until`."""

    def __init__(self, image, azure):
        self.image, self.process = image, None
        self.fabric = Fabric(azure)
        self.folder = Path(tempfile.mkdtemp(prefix="machine-", dir=CACHE))
        self.root = self.folder / "root"
        self.root.mkdir()
        self.key = Path(shutil.copy(admin_key(), self.folder))
        self.vault_root = (azure.ca_file if azure else image / VAULT_ROOT).read_text()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        # pytest shows this only for a test that failed.
        print(re.sub(r"(?m)^.*(ci-info|: [|+]).*\n", "", self.console())[-3000:])
        print("reported to the wire server:", self.fabric.reports)
        self.fabric.close()
        shutil.rmtree(self.folder)

    def path(self, path):
        return self.root / path.lstrip("/")

    def write(self, path, content, mode=0o644):
        self.path(path).parent.mkdir(parents=True, exist_ok=True)
        self.path(path).write_bytes(content.encode() if isinstance(content, str) else content)
        self.path(path).chmod(mode)

    def link(self, path, target):
        self.path(path).parent.mkdir(parents=True, exist_ok=True)
        self.path(path).unlink(missing_ok=True)
        self.path(path).symlink_to(target)

    def fittings(self):
        """The files that tie an image to this test's stand-ins."""
        placeholder = (self.image / VAULT_ROOT).read_text()
        bundle = (self.image / TRUST_BUNDLE).read_text()
        assert placeholder in bundle
        files = {
            VAULT_ROOT: self.vault_root,
            TRUST_BUNDLE: bundle.replace(placeholder, self.vault_root),
            # On every machine, agent or not, since the agent's default is Azure's address.
            "etc/bootseal/endpoint.toml": f'imds-endpoint = "http://{METADATA}"\n',
        }
        if azure := self.fabric.azure:
            suffix = azure.variables["BOOTSEAL_VAULT_SUFFIX"]
            files["etc/bootseal/test.toml"] = f'purge-delay = "0s"\nvault-suffix = "{suffix}"\n'
        return files

    def install_agent(self, agent=AGENT):
        self.write("/usr/bin/bootseal-agent", Path(agent).read_bytes(), 0o755)
        unit = "/usr/lib/systemd/system/bootseal-agent.service"
        # A released agent comes with the unit of its release.
        beside = Path(agent).with_suffix(".service")
        source = beside if beside.exists() else REPOSITORY / "systemd/bootseal-agent.service"
        self.write(unit, source.read_text())
        self.link("/etc/systemd/system/multi-user.target.wants/bootseal-agent.service", unit)

    def seed(self, user_data, instance="i-1", as_user_data=False, **fields):
        """Gives the next boot its identity, and its custom data or else its Azure user data."""
        data = user_data.encode() if isinstance(user_data, str) else user_data
        field = "user_data" if as_user_data else "custom_data"
        self.fabric.instance = Instance(instance, **{field: data}, **fields)

    def settle(self):
        """Waits until there are no jobs, cloud-init has ended, and no reboot is due."""

        def idle():
            state = self.run(
                "systemctl is-system-running --wait; pgrep -f cloud-ini[t]", check=False
            )
            return state.strip() in ("running", "degraded") and "No jobs" in self.run(
                "systemctl list-jobs", check=False
            )

        self.wait_until("the boot to end", idle)

    def boot(self):
        self.start()
        self.settle()

    def reboot(self):
        self.shut_down()
        self.boot()

    def ssh(self, script, user=ADMIN, stdin=""):
        options = ["BatchMode=yes", "StrictHostKeyChecking=accept-new", "IdentitiesOnly=yes"]
        options += [f"UserKnownHostsFile={self.folder}/known_hosts", "LogLevel=ERROR"]
        command = ["ssh", "-F", "none", "-i", self.key, *(f"-o{option}" for option in options)]
        command += [f"-p{self.fabric.ssh_port}", f"{user}@127.0.0.1", script]
        return subprocess.run(command, input=stdin, capture_output=True, text=True)

    def console(self):
        console = self.folder / "console"
        return console.read_text(errors="replace") if console.exists() else ""

    def cloud_init_status(self):
        return re.search(r"status: (.*)", self.run("cloud-init status", check=False))[1]

    def agent_status(self):
        return json.loads(self.run("bootseal-agent status --json"))
