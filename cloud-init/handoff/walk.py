"""Swaps the stub's guard for the ordered parts, in the list that cloud-init is walking."""

import json
import os
from types import ModuleType
from typing import Any, Callable, Dict, List, Optional, Set

from . import checks, evidence, files, hold, links, modules, residue, stages

GUARD = "bootseal-guard"
SCRIPT_TYPES = ("text/x-shellscript", "text/jinja2")
NO_AGENT = "bootseal-agent is not installed, or did not run"


class Refusal(Exception):
    """Its arguments are a cause and a message, which do not quote the payload."""


class Walk:
    """One pass of cloud-init over its user data, from `begin` to `end`."""

    def __init__(self, cloud: Any) -> None:
        self.cloud = cloud
        self.system: Dict[str, Any] = cloud.cfg
        self.instance: str = cloud.paths.get_ipath() + "/"
        self.state = files.STATE + os.path.basename(cloud.paths.get_ipath()) + "/"
        self.parts: List[Any] = cloud.datasource.get_userdata().get_payload()
        self.stub_parts = self.parts[:]
        # The lasting order is for a retired machine that boots without the agent.
        order = files.read(files.RUN + "order.json") or files.read(self.state + "order.json")
        self.order: Dict[str, Any] = json.loads(order.decode()) if order else {"give": "nothing"}
        # The late path is a second pass in one boot, and must not repeat what runs once a boot.
        self.repeats = any(earlier.get("residue") for earlier in evidence.noted("pass"))
        self.is_first = not modules.was_taken(self.instance)
        self.payload: List[Any] = []
        self.handled: Set[str] = set()
        # The content types that a part handler takes on every boot.
        self.lasting_types: Set[str] = set()
        self.config: Dict[str, Any] = {}
        self.last_steps: List[Callable[[], None]] = []

    def begin(self) -> None:
        links.remove_dangling(self.instance)
        if self.order["give"] == "residue":
            return self.give_residue()
        if os.path.exists(self.instance + links.MERGED):
            # cloud-init has merged the last pass's user data in, with a failed boot's short lists.
            self.system = {**self.system, **modules.lists_of_the_image(self.cloud.paths)}
        if checks.is_exposed(self.cloud.datasource, self.parts):
            evidence.note("exposed")
        stages.attend()
        os.makedirs(files.RUN, 0o700, exist_ok=True)
        stages.enter_later_stages(self.system)
        try:
            if len(checks.tickets(self.parts)) > 1 and not self.order.get("replaced"):
                raise Refusal("several-stubs", "the user data has several different stubs")
            if self.order["give"] == "payload":
                return self.give_payload()
            self.give_nothing(None, files.read(files.RUN + "cause").decode() or NO_AGENT)
        except Refusal as refusal:
            self.give_nothing(*refusal.args)

    def give_payload(self) -> None:
        stages.walking = True
        try:
            self.payload = self.read(files.RUN + "payload")
        except Exception as error:
            what = "cloud-init cannot read the payload, or a URL that it includes"
            raise Refusal("hand-off", "%s (%s)" % (what, evidence.describe(error))) from None
        if checks.tickets(self.payload):
            raise Refusal("several-stubs", "the payload includes another stub")
        try:
            self.rename_clashes()
            self.link()
            self.watch_handlers()
            # Before anything of the payload runs, and beside the semaphores that it will leave:
            # from here on, they stand for work that must never be done again.
            files.write(self.instance + "sem/consume_data", "", "a")
            files.write(self.instance + "sem/bootseal." + self.order["boot"], "", "a")
        except Exception as error:
            why = "cannot prepare for the payload (%s)" % evidence.describe(error)
            raise Refusal("hand-off", why) from None
        evidence.note("pass", given="payload")
        self.last_steps = [self.check, self.write_residue, self.amend]
        self.splice(self.payload)

    def give_residue(self) -> None:
        parts = self.read(self.state + "residue")
        evidence.note("pass", given="residue", residue=True)
        self.last_steps = [self.rearm_runcmd, self.amend]
        self.splice(parts)

    def give_nothing(self, cause: Optional[str], message: str) -> None:
        stages.walking = False
        parts = [] if self.is_first else self.read(self.state + "residue")
        kept = residue.load(self.state + "residue.yaml") if parts else {}
        stand_ins = hold.stand_ins(self.instance, bool(parts))
        names = stand_ins + (hold.ON_THE_RESIDUE if parts else [])
        lists = hold.module_lists({**self.system, **kept}, names)
        if self.is_first:
            hold.record_accounts(self.instance)
            files.remove(self.instance + "sem/consume_data")
        why = {"cause": cause, "message": message}
        evidence.note("pass", given="nothing", residue=bool(parts), stand_ins=stand_ins, **why)
        hold.announce(message)
        self.last_steps = [self.amend]
        # The glue keeps a part of this name last.
        self.splice([*parts, cloud_config(GUARD, lists)])

    def read(self, path: str) -> List[Any]:
        data = files.read(path)
        return list(self.cloud.datasource.ud_proc.process(data).get_payload()) if data else []

    def rename_clashes(self) -> None:
        """A script is saved under its part's name, and would overwrite one from beside the stub."""
        names = {part.get_filename() for part in self.stub_parts}
        for part in self.payload:
            if part.get_filename() in names:
                part.set_param("filename", part.get_filename() + "-sealed", "Content-Disposition")

    def link(self) -> None:
        parts = [part for part in self.payload if part.get_content_type() in SCRIPT_TYPES]
        names = {"runcmd", *map(residue.saved_as, parts)}
        if modules.has_run(self.instance, "scripts_user"):
            names -= set(self.order["on_disk"])
        links.make(self.instance, names)

    def watch_handlers(self) -> None:
        from cloudinit import handlers

        run_part = handlers.run_part

        def watched(handler: Any, data: Any, name: str, body: Any, due: str, *rest: Any) -> Any:
            if handler.frequency in ("always", due):
                self.handled.add(name)
            # cloud-init's own handlers are objects. The payload's and the image's are modules.
            if isinstance(handler, ModuleType) and handler.frequency == "always":
                self.lasting_types.update(handler.list_types())
            return run_part(handler, data, name, body, due, *rest)

        handlers.run_part = watched

    def splice(self, new: List[Any]) -> None:
        if self.repeats:
            ran = {
                part.get_filename(): part.get_content_type()
                for part in self.read(self.state + "residue")
                if part.get_content_type() not in ("text/cloud-config", "text/x-shellscript")
            }
            new = [part for part in new if part.get_filename() not in ran]
            self.lasting_types.update(ran.values())
        if hold.made_host_keys(self.instance):
            new = [*new, cloud_config("bootseal-host-keys", {"ssh_deletekeys": False})]
        names = [part.get_filename() for part in self.stub_parts]
        others = [part for part in self.stub_parts if part.get_filename() != GUARD]
        at = names.index(GUARD) if GUARD in names else len(others)
        self.parts[:] = others[:at] + new + others[at:]
        # The parts beside the stub are merged into it already, and must not append to it again.
        # But a template there must still have its say, since it can render to something new.
        if all(part.get_content_type() != "text/jinja2" for part in others[at:]):
            self.parts.sort(key=lambda part: part.get_filename() == residue.CONFIG_PART)

    def end(self) -> None:
        # Or the payload would be pickled into obj.pkl.
        self.parts[:] = self.stub_parts
        stages.walking = False
        for step in [self.load, *self.last_steps]:
            try:
                step()
            except Exception as error:
                why = "the hand-off failed in `%s` (%s)" % (step.__name__, evidence.describe(error))
                evidence.doubt("hand-off", why)

    def load(self) -> None:
        self.config = residue.load(self.instance + links.MERGED)

    def check(self) -> None:
        """Says what must still happen before the payload counts as applied."""
        merged = {**self.system, **self.config}
        scripts = links.settle(self.instance, "runcmd" in merged)
        if self.is_first:
            checks.check_handled(self.payload, self.handled)
        hold.check_accounts(self.cloud, self.instance, self.system, merged)
        evidence.note(
            "taken",
            modules=checks.file_modules(self.instance, self.config),
            scripts=[] if modules.has_run(self.instance, "scripts_user") else scripts,
            may_shut_down=checks.may_shut_down(self.payload, merged),
            output=checks.output_file(merged),
        )

    def write_residue(self) -> None:
        always = modules.always({**self.system, **self.config})
        parts = residue.lasting_parts(self.instance, self.payload, always, self.lasting_types)
        residue.write(self.state, parts, self.config, always)

    def rearm_runcmd(self) -> None:
        """Has runcmd's script written to the disk, if the residue runs it on every boot."""
        if "runcmd" in self.config and not os.path.exists(self.instance + "scripts/runcmd"):
            files.remove(modules.semaphore(self.instance, "runcmd"))

    def amend(self) -> None:
        amended = dict(self.config)
        if self.repeats:
            amended.pop("bootcmd", None)
        if self.order["give"] != "residue":
            stages.keep_entry_in(amended)
        if amended != self.config:
            files.write(self.instance + links.MERGED, residue.dump(amended))


def cloud_config(filename: str, config: Dict[str, Any]) -> Any:
    return residue.new_part("text/cloud-config", filename, residue.dump(config).encode())


walk: Optional[Walk] = None


def begin(cloud: Any) -> None:
    """If this raises, the guard is still there, and fails the boot."""
    global walk
    # With two stubs in one user data, only the first glue acts.
    if walk is None:
        walk = Walk(cloud)
        walk.begin()


def end(_cloud: Any) -> None:
    global walk
    if walk is not None:
        ended, walk = walk, None
        ended.end()
