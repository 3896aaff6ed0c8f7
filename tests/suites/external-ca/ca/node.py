"""A machine with real systemd, cloud-init, containerd, kubelet and kubeadm, and no registry."""

import functools
import hashlib
import io
import json
import re
import subprocess
import tarfile
from pathlib import Path

from ca.company import private_keys
from ca.signing import ENDPOINT
from peers.workload import VERSION
from support.emulator import CACHE
from support.machine import Machine

ROOT = CACHE / "nodes/trixie"
BINARIES = CACHE / "kubernetes/bin"
REPOSITORY = "images.invalid"
ETCD_TAG = "3.5.16"
COMPONENTS = ["kube-apiserver", "kube-controller-manager", "kube-scheduler"]
GATEWAY, BALANCER = "10.0.0.1", "10.0.0.100"

# systemd keeps the unified hierarchy. These two programs get the controllers of cgroup v1, and see
# the host's global sysctls as the kubelet wants them, so that it changes none.
CONFINED = """#!/bin/sh -e
[ "$CONFINED" ] || CONFINED=1 exec unshare --mount "$0" "$@"
mount -t tmpfs none /sys/fs/cgroup
for controllers in $(grep -v ^0: /proc/self/cgroup | cut -d: -f2); do
    folder=/sys/fs/cgroup/${controllers#name=}
    mkdir "$folder"
    case $controllers in name=*) controllers=none,$controllers ;; esac
    mount -t cgroup -o "$controllers" cgroup "$folder"
done
for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \\
    kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
    file=$(mktemp)
    echo "${setting#*=}" >"$file"
    mount --bind "$file" "/proc/sys/${setting%=*}"
done
ln -sf /dev/null /dev/kmsg
exec "$@"
"""
CONTAINERD = f"""version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{REPOSITORY}/pause:1"
restrict_oom_score_adj = true
disable_apparmor = true
disable_hugetlb_controller = true
"""
CONTAINERD_UNIT = """[Service]
ExecStartPre=
ExecStart=
ExecStart=/usr/bin/confined /usr/bin/containerd
ExecStartPost=/usr/bin/ctr --namespace=k8s.io images import /srv/image.tar
OOMScoreAdjust=
LimitNOFILE=4096
"""
KUBELET_UNIT = """[Service]
EnvironmentFile=-/var/lib/kubelet/kubeadm-flags.env
ExecStart=/usr/bin/confined /usr/bin/kubelet --config=/var/lib/kubelet/config.yaml \\
  --bootstrap-kubeconfig=/etc/kubernetes/bootstrap-kubelet.conf \\
  --kubeconfig=/etc/kubernetes/kubelet.conf $KUBELET_KUBEADM_ARGS \\
  --cgroup-driver=cgroupfs --fail-swap-on=false --provider-id=azure://%s
Restart=always
RestartSec=2
StartLimitInterval=0
"""
# kubeadm takes the address of the default route. Nothing link-local may take that route.
NETWORK = f"""[Match]
Name=eth1
[Network]
Address=%s/24
Gateway={GATEWAY}
LinkLocalAddressing=no
IPv6AcceptRA=no
[Route]
Destination=169.254.0.0/16
Type=unreachable
[Route]
Destination=168.63.0.0/16
Type=unreachable
"""
CNI = {"cniVersion": "0.4.0", "name": "none", "plugins": [{"type": "loopback"}]}


def add_bytes(archive, name, data):
    entry = tarfile.TarInfo(name)
    entry.size = len(data)
    archive.addfile(entry, io.BytesIO(data))


@functools.cache
def image():
    """One image for all pods, under each of their names."""
    linked = subprocess.check_output(["chroot", ROOT, "ldd", "/usr/bin/etcd"], text=True)
    layer = io.BytesIO()
    with tarfile.open(fileobj=layer, mode="w", dereference=True) as files:
        for path in ["/usr/bin/etcd", "/usr/bin/busybox", *re.findall(r"/\S+", linked)]:
            files.add(ROOT / path[1:], path[1:])
        for name in COMPONENTS:
            files.add(BINARIES / name, f"usr/bin/{name}")
    digest = hashlib.sha256(layer.getbuffer()).hexdigest()
    config = {
        "architecture": "amd64",
        "os": "linux",
        "config": {"Env": ["PATH=/usr/bin"], "Cmd": ["busybox", "sleep", "1000000"]},
        "rootfs": {"type": "layers", "diff_ids": [f"sha256:{digest}"]},
    }
    tags = [f"{name}:{VERSION}" for name in COMPONENTS] + [f"etcd:{ETCD_TAG}", "pause:1"]
    manifest = {"Config": "config.json", "Layers": ["layer.tar"]}
    manifest["RepoTags"] = [f"{REPOSITORY}/{tag}" for tag in tags]
    with tarfile.open(ROOT.with_name("image.tar"), "w") as archive:
        add_bytes(archive, "layer.tar", layer.getbuffer())
        add_bytes(archive, "config.json", json.dumps(config).encode())
        add_bytes(archive, "manifest.json", json.dumps([manifest]).encode())
    return ROOT.with_name("image.tar")


class Node(Machine):
    def __init__(self, azure, lan, vm, address):
        super().__init__("../nodes/trixie", azure)
        self.name, self.address, port = vm.name, address, f"node{address.rsplit('.')[-1]}"
        lan.ip(
            f"link add {port} type veth peer name eth1 netns {self.network.path}",
            f"link set {port} master lan up",
        )
        subprocess.run(
            self.network.command("sh", "-c", "echo 1 >/proc/sys/net/ipv4/ip_forward"), check=True
        )
        self.write("/usr/bin/confined", CONFINED, 0o755)
        self.write("/etc/containerd/config.toml", CONTAINERD)
        self.write("/etc/cni/net.d/10-none.conflist", json.dumps(CNI))
        self.write("/etc/systemd/system/containerd.service.d/test.conf", CONTAINERD_UNIT)
        self.write("/etc/systemd/system/kubelet.service", KUBELET_UNIT % vm.id)
        self.link("/etc/systemd/system/etcd.service", "/dev/null")
        self.write("/etc/systemd/network/06-lan.network", NETWORK % address)
        self.write("/etc/cloud/cloud.cfg.d/97-hosts.cfg", "manage_etc_hosts: false\n")
        self.write(
            "/etc/hosts", f"127.0.0.1 localhost\n{BALANCER} {ENDPOINT}\n{address} {vm.name}\n"
        )
        self.seed(vm.custom_data, vm.name, host_name=vm.name)

        hierarchies = re.findall(r"(?m)^\S+ (\S+) cgroup ", Path("/proc/mounts").read_text())
        assert hierarchies, "these nodes need a host with the controllers of cgroup v1"
        self.groups = [Path(hierarchy) / self.folder.name for hierarchy in hierarchies]
        for group in self.groups:
            group.mkdir()
            for name in {"cpuset.cpus", "cpuset.mems"} & {path.name for path in group.iterdir()}:
                (group / name).write_text((group.parent / name).read_text())

    def adapt_launch(self, nspawn):
        nspawn += [f"--bind-ro={BINARIES / n}:/usr/bin/{n}" for n in ["kubeadm", "kubelet"]]
        nspawn += [f"--bind-ro={image()}:/srv/image.tar", "--system-call-filter=@keyring"]
        # An overlay cannot lie on another.
        return nspawn + [f"--tmpfs=/var/lib/{n}:size=4G" for n in ["containerd", "kubelet"]]

    def start(self):
        """The thread that starts it joins its groups, and the container inherits them."""
        for group in self.groups:
            (group / "tasks").write_text("0")
        try:
            super().start()
        finally:
            for group in self.groups:
                (group.parent / "tasks").write_text("0")

    def __exit__(self, *details):
        if self.process:
            logs = "tail -n 30 /var/log/cloud-init-output.log"
            logs += "; journalctl -n 20 -u kubelet -u containerd"
            print(self.name, self.run(logs, check=False))
        super().__exit__(*details)
        for group in self.groups:
            for folder in sorted((p for p in group.rglob("*") if p.is_dir()), reverse=True):
                folder.rmdir()
            group.rmdir()

    def keys(self):
        """Those on its disk, in its memory-backed files, and in its journal."""
        written = [p for p in self.disk.rglob("*") if p.is_file() and not p.is_symlink()]
        data = [p.read_bytes() for p in written if p.name != "bootseal-agent"]
        others = "find /run /tmp /var/lib/kubelet -xdev -type f -size -1024k -exec cat {} +"
        data.append(self.run(f"{others}; journalctl --all", check=False).encode())
        return set().union(*map(private_keys, data))
