"""A root shell on the second serial port, which works when the network or SSH does not."""

import base64
import socket

# Each request is a line of base64. Each answer is a line: "=", the exit code, and the two outputs.
SERVER = """\
#!/bin/sh
exec </dev/ttyS1 >/dev/ttyS1
stty raw -echo
echo ready
while read -r request; do
    script=$(echo "$request" | base64 -d)
    sh -c "$script" </dev/null >/dev/.shell-out 2>/dev/.shell-err
    echo "=,$?,$(base64 -w0 /dev/.shell-out),$(base64 -w0 /dev/.shell-err)"
done
"""

UNIT = """\
[Unit]
DefaultDependencies=no
Conflicts=shutdown.target
Before=shutdown.target

[Service]
ExecStart=/usr/local/sbin/serial-shell
"""


def install(machine):
    unit = "/etc/systemd/system/serial-shell.service"
    machine.write("/usr/local/sbin/serial-shell", SERVER, 0o755)
    machine.write(unit, UNIT)
    machine.link("/etc/systemd/system/sysinit.target.wants/serial-shell.service", unit)


class SerialShell:
    def __init__(self):
        self.ours, self.theirs = socket.socketpair()
        self.lines, self.ready = self.ours.makefile("rb"), False

    def close(self):
        self.lines.close()
        self.ours.close()

    def run(self, script, seconds):
        """Returns the exit code, output and errors; the code is `None` if the machine went down."""
        self.ours.settimeout(seconds)
        try:
            # What is sent before the port is open would be lost.
            self.ready = self.ready or any(b"ready" in line for line in self.lines)
            self.ours.sendall(base64.b64encode(script.encode()) + b"\n")
            answer = self.lines.readline()
        except ConnectionError:
            answer = b""
        if not (answer.startswith(b"=,") and answer.endswith(b"\n")):
            return None, "", "the machine went down"
        _, code, *outputs = answer.split(b",")
        return int(code), *(base64.b64decode(text).decode(errors="replace") for text in outputs)
