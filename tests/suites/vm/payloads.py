"""Control-plane payloads that use real disks. Each appends what it does to /trace."""

from support.payloads import CANARY

KEY = "/etc/kubernetes/pki/ca.key"
JOINED = "/root/joined"
ETCD = "/var/lib/etcddisk"

# It ends with the list of commands, so that a test can add to it.
NO_DISKS = f"""\
#cloud-config
hostname: control-plane-0
write_files:
  - path: {KEY}
    permissions: '0600'
    content: |
      {CANARY}
runcmd:
  - echo runcmd >>/trace
  - echo {CANARY} >{JOINED}
"""

# The mount has cloud-init's default options, which tie it to cloud-init's own units.
WITH_ETCD_DISK = f"""\
{NO_DISKS}\
  - echo {CANARY} >{ETCD}/member
disk_setup:
  /dev/disk/azure/scsi1/lun0: {{table_type: gpt, layout: true, overwrite: false}}
fs_setup:
  - {{label: etcd_disk, filesystem: ext4, device: /dev/disk/azure/scsi1/lun0, partition: auto}}
  - {{label: ephemeral0, filesystem: ext4, device: ephemeral0.1, replace_fs: ntfs}}
mounts:
  - [LABEL=etcd_disk, {ETCD}]
"""

# What holds the canary on each drive, after that payload.
ONLY_WHERE_THE_PAYLOAD_PUT_IT = {"os": {KEY, JOINED}, "resource": set(), "data": {"/member"}}
