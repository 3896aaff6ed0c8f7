#part-handler
# Runs the boothook, then the hand-off that the agent left. Without one, the guard fails the boot.
import os
import subprocess
from typing import Any, Dict, List

handler_version = 2
frequency = "always"
HOOK = "text/cloud-boothook"
handoff: Dict[str, Any] = {}
hooks: List[Any] = []


def list_types() -> Any:
    return ["text/x-bootseal-" + __name__]


def handle_part(cloud: Any, ctype: str, _name: Any, _data: Any, _freq: str) -> None:
    if ctype == "__begin__":
        parts = cloud.datasource.get_userdata().get_payload()
        try:
            begin(cloud, parts, cloud.paths.get_ipath())
        finally:
            # A guard that is still there goes last, where no other part can override it.
            parts.sort(key=lambda part: part.get_filename() == "bootseal-guard")
    elif ctype == "__end__":
        for hook in hooks:
            hook.replace_header("Content-Type", HOOK)
        if handoff:
            handoff["end"](cloud)


def begin(cloud: Any, parts: List[Any], instance: str) -> None:
    named = [part for part in parts if part.get_filename() == "bootseal-boothook"]
    hooks[:] = [part for part in named if part.get_content_type() == HOOK]
    if not hooks:
        return
    path = instance + "/boothooks/bootseal-boothook"
    os.makedirs(os.path.dirname(path), exist_ok=True)
    with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o700), "wb") as file:
        file.write(hooks[0].get_payload(decode=True).replace(b"\r\n", b"\n"))
    # Through sh, since /var may be noexec. The agent closes its output once the hand-off is there.
    with subprocess.Popen(["sh", path], stdout=subprocess.PIPE) as agent:
        list(agent.stdout or [])
        path = instance + "/bootseal/handoff.py"
        if os.path.exists(path):
            with open(path, "rb") as source:
                exec(compile(source.read(), path, "exec"), handoff)
            handoff.get("meanwhile", id)(cloud)
    for hook in hooks:
        hook.replace_header("Content-Type", list_types()[0])
    if handoff:
        handoff["begin"](cloud)
