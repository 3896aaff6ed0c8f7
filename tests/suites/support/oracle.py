"""Runs inside an image: gives payloads to cloud-init's own parser, part handlers and `write_files`.

It reads a JSON list of payloads in base64, and prints for each the text of all that would be run or
was written. No datasource is loaded, and no script is run.
"""

import base64
import contextlib
import json
import logging
import shutil
import sys
from pathlib import Path

from cloudinit import helpers, stages, subp, user_data, util
from cloudinit.config import cc_write_files


def apply(payload):
    for folder in ["/tmp/cloud", "/tmp/written"]:
        shutil.rmtree(folder, ignore_errors=True)
    Path("/tmp/cloud/instances/i").mkdir(parents=True)
    Path("/tmp/cloud/instance").symlink_to("instances/i")
    for name in ["instance-data.json", "instance-data-sensitive.json"]:
        Path("/tmp/cloud", name).write_text("{}")
    source = type("Source", (), {"get_instance_id": lambda _: "i"})()
    paths = helpers.Paths({"cloud_dir": "/tmp/cloud", "run_dir": "/tmp/cloud"}, source)
    init = stages.Init()
    init._paths, init.datasource, init._cfg = paths, source, {}
    init.cloudify = lambda: None

    message = user_data.UserDataProcessor(paths).process(payload)
    init._do_handlers(message, init._default_handlers(), "once-per-instance")
    instance = Path(paths.get_ipath())
    config = util.read_conf(str(instance / "cloud-config.txt"))
    cc_write_files.write_files("write_files", config.get("write_files") or [], "root:root")


def results():
    folders = ["cloud/instances/i/scripts", "cloud/instances/i/boothooks", "written"]
    files = [file for folder in folders for file in Path("/tmp", folder).glob("*")]
    return "".join(file.read_text(errors="replace") for file in files)


logging.disable()
subp.subp = lambda *_, **__: None
for encoded in json.load(sys.stdin):
    with contextlib.suppress(Exception):
        apply(base64.b64decode(encoded))
    print(json.dumps(results()))
