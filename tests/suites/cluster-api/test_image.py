"""The controller's image, run as the chart runs it: read-only, and without root."""

import json
import os
import shutil

from rig.plane import SYSTEM
from rig.server import run

IMAGE = os.environ["BOOTSEAL_TEST_IMAGE"]
# $0 is the root, $1 the folder of the pod's files, and $2 the user.
ENTER = """\
mount --rbind "$1" "$0$1" && mount -t proc proc "$0/proc" && mount --rbind /dev "$0/dev" &&
    mount --rbind -o ro "$0" "$0" && user=$2 && shift 2 && exec chroot --userspec="$user" "$0" "$@"
"""


def test_it_holds_only_the_program_and_the_roots_and_protects_a_cluster(
    new_cluster, plane, azure, tmp_path
):
    config = json.loads(run("skopeo", "inspect", "--config", IMAGE))["config"]
    root = tmp_path / "root"
    run("umoci", "raw", "unpack", "--image", IMAGE.removeprefix("oci:"), root)
    files = {str(file.relative_to(root)): file.stat() for file in root.rglob("*") if file.is_file()}
    assert {*files} == {"bootseal-controller", "etc/ssl/certs/ca-certificates.crt"}
    assert {file.st_uid for file in files.values()} == {0}
    assert (root / "etc/ssl/certs/ca-certificates.crt").read_text().count("BEGIN CERT") > 100
    pod = plane.api.get("Deployment", SYSTEM, "bootseal")["spec"]["template"]["spec"]
    assert config["User"] == "{runAsUser}:{runAsGroup}".format(**pod["securityContext"])

    # What a kubelet would mount.
    for folder in [root / "proc", root / "dev", root / plane.folder.relative_to("/")]:
        folder.mkdir(parents=True)
    authority = root / azure.ca_file.relative_to("/")
    authority.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(azure.ca_file, authority)
    run("chmod", "-R", "a+rX", root, plane.folder)
    enter = ["unshare", "--mount", "sh", "-c", ENTER, root, plane.folder, config["User"]]
    before, plane.program = plane.program, [*enter, *config["Entrypoint"]]
    plane.controller.kill()
    try:
        plane.serve(plane.replica())
    finally:
        plane.program = before

    cluster = new_cluster(plane)
    cluster.create()
    cluster.await_nodes(2)
    cluster.await_status("Protecting", sealed=2, awaitingCleanup=0)
    assert run("ps", "-o", "uid=", str(plane.controller.process.pid)).strip() == "65532"
    assert cluster.plaintexts() == []
    plane.controller.kill()
