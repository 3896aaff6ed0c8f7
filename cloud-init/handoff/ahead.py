"""Wins back the wait for the vault: does cloud-init's next work in it, and spares it some."""

import contextlib
import copy
import importlib
import os
import sys
from typing import Any, Dict

from . import files, modules

SYSTEM_CONFIG = "/etc/cloud/cloud.cfg"
# How cloud-init calls its parser for a configuration file.
AS_READ_CONF: Dict[str, Any] = {"default": {}}


def meanwhile(cloud: Any) -> None:
    if os.path.exists(files.RUN + "order.json") or modules.was_taken(cloud.paths.get_ipath() + "/"):
        return
    # Whatever fails here, cloud-init meets and reports in its own time.
    with contextlib.suppress(Exception):
        parse_once()
    skip_manuals()
    # Before 24.3 each stage is a process of its own.
    lists, config = modules.LISTS if "--all-stages" in sys.argv else modules.LISTS[:1], cloud.cfg
    names = [modules.name_of(entry) for key in lists for entry in config.get(key) or []]
    for name in ["jsonschema", *("cloudinit.config.cc_" + name for name in names)]:
        with contextlib.suppress(Exception):
            importlib.import_module(name)


def parse_once() -> None:
    """cloud-init parses each configuration file anew, several times in each stage."""
    from cloudinit import util

    util.load_yaml = remembering(util.load_yaml)
    util.read_conf(SYSTEM_CONFIG)


def skip_manuals() -> None:
    """In an old cloud-init each module reads the whole schema as it loads, to write its docstring.

    Only `cloud-init schema --docs` shows those, in a process of its own.
    """
    with contextlib.suppress(ImportError):
        schema = importlib.import_module("cloudinit.config.schema")
        if hasattr(schema, "SCHEMA_DOC_TMPL"):
            vars(schema)["get_meta_doc"] = lambda *_, **__: ""


def remembering(load: Any) -> Any:
    """Goes by a file's text, so one that changes is parsed again."""
    parsed: Dict[str, Any] = {}

    def load_yaml(text: Any, *rest: Any, **options: Any) -> Any:
        if rest or options != AS_READ_CONF:
            return load(text, *rest, **options)
        # An empty result may stand for an error, which is then logged each time, as ever.
        parsed[text] = parsed.get(text) or load(text, **options)
        return copy.deepcopy(parsed[text])

    return load_yaml
