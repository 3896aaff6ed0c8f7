"""Payloads of every kind that cloud-init accepts. Each appends what it does to /trace."""

import base64
import gzip
import json

# It must end up only where a payload puts it: in /etc/kubernetes and /root.
CANARY = "canary-7f3a9c0d41e2"

KUBEADM = f"""\
## template: jinja
#cloud-config
hostname: control-plane-0
write_files:
  - path: /etc/kubernetes/pki/ca.key
    permissions: '0600'
    content: |
      {CANARY}
  - path: /etc/kubernetes/kubeadm.yaml
    content: |
      name: '{{{{ ds.meta_data["local_hostname"] }}}}'
  - path: /trace
    append: true
    content: "write_files\\n"
users:
  - default
  - name: capi
    sudo: ALL=(ALL) NOPASSWD:ALL
    shell: /bin/bash
mounts:
  - [tmpfs, /var/lib/etcddisk, tmpfs, "defaults,size=1m"]
bootcmd:
  - echo bootcmd >>/trace
runcmd:
  - echo runcmd >>/trace
  - [sh, -c, 'echo {CANARY} >/root/joined']
"""

SCRIPT = f"#!/bin/sh\necho script >>/trace\necho {CANARY} >/root/joined\n"
SMALL = f"#cloud-config\nruncmd:\n  - echo runcmd >>/trace\n  - echo {CANARY} >/root/joined\n"

PART_HANDLER = """\
#part-handler
handler_version = 2
frequency = "%s"
def list_types():
    return ["text/x-%s"]
def handle_part(data, ctype, filename, payload, frequency):
    if not ctype.startswith("__"):
        with open("/trace", "a") as trace:
            trace.write("%%s got %%d characters\\n" %% (ctype, len(payload)))
"""


def mime(*parts):
    """As Terraform's cloudinit_config renders it: CRLF in the headers, and 7bit parts."""
    text = 'Content-Type: multipart/mixed; boundary="MIMEBOUNDARY"\nMIME-Version: 1.0\r\n\r\n'
    for kind, content in parts:
        encoding = "7bit" if content.isascii() else "base64"
        body = content if content.isascii() else base64.encodebytes(content.encode()).decode()
        text += f"--MIMEBOUNDARY\r\nContent-Transfer-Encoding: {encoding}\r\n"
        text += f"Content-Type: text/{kind}\r\nMime-Version: 1.0\r\n\r\n{body}\r\n"
    return text + "--MIMEBOUNDARY--\r\n"


def beside(*stubs):
    """Whole MIME messages as the parts of another."""
    return mime().replace(
        "--MIMEBOUNDARY--",
        "".join(f"--MIMEBOUNDARY\r\n{s}\r\n" for s in stubs) + "--MIMEBOUNDARY--",
    )


def behind_jinja(yaml):
    """Sealing cannot check what a statement renders to."""
    return "## template: jinja\n#cloud-config\n{% if true %}" + yaml + "{% endif %}\n"


APPENDING = "#cloud-config\nmerge_how: list(append)+dict(recurse_array)+str()\n"

PAYLOADS = {
    "script": SCRIPT,
    "terraform-gzip": gzip.compress(
        mime(
            ("cloud-config", SMALL),
            ("cloud-config", APPENDING + "runcmd:\n  - echo merged >>/trace\n"),
            ("x-shellscript", "#!/bin/sh\necho 'Zürich 東京' >>/trace\n"),
            ("x-shellscript-per-boot", "#!/bin/sh\necho per-boot >>/trace\n"),
            ("x-shellscript-per-instance", "#!/bin/sh\necho per-instance >>/trace\n"),
            ("x-shellscript-per-once", "#!/bin/sh\necho per-once >>/trace\n"),
        ).encode()
    ),
    "archive": "#cloud-config-archive\n"
    + json.dumps(
        [
            {"type": "text/cloud-config", "content": "bootcmd: ['echo bootcmd >>/trace']"},
            SCRIPT,
            "#cloud-boothook\n#!/bin/sh\necho boothook >>/trace\n",
        ]
    ),
    "include": "#include\nfile:///srv/included\n",
    "hooks-and-handlers": mime(
        ("cloud-boothook", "#!/bin/sh\necho 'boothook é' >>/trace\n"),
        ("jinja2", "## template: jinja\n#!/bin/sh\necho {{ v1.instance_id }} >>/trace\n"),
        ("part-handler", PART_HANDLER % ("once-per-instance", "once")),
        ("part-handler", PART_HANDLER % ("always", "always")),
        ("x-once", CANARY),
        ("x-always", "every boot"),
        ("cloud-config", SMALL),
    ),
    "reboots-in-runcmd": SMALL + "  - systemctl reboot\n  - sleep 30\n  - echo never >>/trace\n",
    "reboots-at-the-end": SMALL + "power_state: {mode: reboot, delay: now}\n",
    "disables-cloud-init": SMALL
    + "  - touch /etc/cloud/cloud-init.disabled\n  - systemctl reboot\n  - sleep 30\n",
    "scripts-on-every-boot": "#cloud-config\nruncmd: ['echo runcmd >>/trace']\n"
    "cloud_final_modules: [[scripts-user, always], final-message]\n",
}

# What the image holds besides cloud-init. Its own scripts must run neither early nor twice.
IMAGE_FILES = {
    "/srv/included": SMALL,
    "/var/lib/cloud/scripts/per-boot/image": "#!/bin/sh\necho image-per-boot >>/trace\n",
    "/var/lib/cloud/scripts/per-instance/image": "#!/bin/sh\necho image-per-instance >>/trace\n",
}
