"""What a container needs in order to pass for an Azure VM, and to boot quickly."""

from support.addresses import GUEST, PREFIX, WIRE_SERVER

DMI = "/run/dmi"

# cloud-init reads no DMI in a container.
DMI_MODULE = "usr/lib/python3/dist-packages/cloudinit/dmi.py"
READ_DMI = f"""

def read_dmi_data(key):
    path = os.path.join("{DMI}", key)
    if not os.path.exists(path):
        return None
    with open(path) as file:
        return file.read()
"""

# Network configuration stays on: applying it is what makes the datasource crawl on every boot.
CLOUD_CFG = """\
system_info: {network: {renderers: [networkd], activators: [networkd]}}
ssh_genkeytypes: [ed25519]
locale: false
"""

# It sorts before cloud-init's file, and saves a second DHCP exchange and all of IPv6's waits.
NETWORK = f"""\
[Match]
Name=eth0

[Network]
Address={GUEST}/{PREFIX}
LinkLocalAddressing=no
IPv6AcceptRA=no
"""

FILES = {
    "etc/cloud/cloud.cfg.d/98-test.cfg": CLOUD_CFG,
    "etc/systemd/network/05-test.network": NETWORK,
    "etc/resolv.conf": f"nameserver {WIRE_SERVER}\n",
    "etc/dhcpcd.conf": "nodelay\nnoipv4ll\noption classless_static_routes\n",
    # The datasource warns when it cannot read the kernel's log.
    "usr/bin/dmesg": "#!/bin/sh\n",
}

MASKED_UNITS = [
    "apt-daily-upgrade.timer",
    "apt-daily.timer",
    "console-getty.service",
    "dpkg-db-backup.timer",
    "e2scrub_all.timer",
    "e2scrub_reap.service",
    "fstrim.timer",
    "getty-static.service",
    "ldconfig.service",
    "sshd-keygen.service",
    "systemd-journal-catalog-update.service",
    "systemd-network-generator.service",
    "systemd-networkd-persistent-storage.service",
]
