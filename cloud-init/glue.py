#part-handler
# Runs the hand-off that bootseal-agent left. Without one, the guard fails the boot.
import os
from typing import Any, Dict

handler_version = 2
frequency = "always"
handoff: Dict[str, Any] = {}


def list_types() -> Any:
    return ["text/x-bootseal-" + __name__]


def handle_part(cloud: Any, ctype: str, _name: Any, _data: Any, _freq: str) -> None:
    path = cloud.paths.get_ipath() + "/bootseal/handoff.py"
    if ctype == "__begin__":
        if os.path.exists(path):
            with open(path, "rb") as source:
                exec(compile(source.read(), path, "exec"), handoff)
            handoff["begin"](cloud)
        # A guard that is still there goes last, where no other part can override it.
        parts = cloud.datasource.get_userdata().get_payload()
        parts.sort(key=lambda part: part.get_filename() == "bootseal-guard")
    elif ctype == "__end__" and handoff:
        handoff["end"](cloud)
