"""Gives a machine that has no user data the stub that the agent made from its ticket.

The agent installs this in cloud-init's handlers directory. It does nothing on any other
instance, such as one made from an image of this machine.
"""

import os
from typing import Any

handler_version = 2
frequency = "always"


def list_types() -> Any:
    return ["text/x-bootseal-adopt"]


def handle_part(cloud: Any, ctype: str, _name: Any, _data: Any, _freq: str) -> None:
    path = "/etc/bootseal/state/%s/stub" % os.path.basename(cloud.paths.get_ipath())
    if ctype != "__begin__" or not os.path.exists(path):
        return
    parts = cloud.datasource.get_userdata().get_payload()
    if all(part.get_filename() != "bootseal-glue" for part in parts):
        with open(path, "rb") as stub:
            parts[:] = cloud.datasource.ud_proc.process(stub.read()).get_payload()
