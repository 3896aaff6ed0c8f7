"""Azure's side of one machine's network: DHCP, DNS, the wire server and instance metadata.

It is a namespace of its own, whose only link leads to the machine, so all machines have the same
addresses. Nothing is routed: relays join the vault, tokens and SSH to the test's loopback.
"""

import contextlib
import http.client
import json
import re
import socket
import threading
import urllib.parse

from support.addresses import GATEWAY, GUEST, METADATA, PREFIX, VAULT, VAULT_DOMAIN, WIRE_SERVER
from support.isolation import Namespace, assert_isolated
from support.packets import dhcp_answer, dns_answer, dns_name
from support.provisioning import HOST_NAME, Instance
from support.servers import splice

LINK = "guest"


class Fabric:
    def __init__(self, azure=None):
        assert_isolated()
        self.azure, self.namespace, self.instance = azure, Namespace(), Instance()
        # The `State` of each health report, with its description if it has one.
        self.reports = []
        # While this is set, connections to the vault are closed at once.
        self.vault_away = False
        self._sockets = []

    def serve(self):
        """Starts the stand-ins, once the machine has made the link."""
        addresses = (GATEWAY, WIRE_SERVER, VAULT, METADATA)
        self.namespace.ip(
            f"link set {LINK} addrgenmode none",
            *(f"address add {address}/{PREFIX} dev {LINK}" for address in addresses),
            f"link set {LINK} up",
        )
        self._udp(("0.0.0.0", 67), lambda data, _: (dhcp_answer(data), ("255.255.255.255", 68)))
        self._udp((WIRE_SERVER, 53), lambda data, peer: (self._resolve(data), peer))
        self._tcp(self.namespace.socket(), (WIRE_SERVER, 80), self._wire_server)
        self._tcp(self.namespace.socket(), (METADATA, 80), self._metadata)
        self.ssh_port = self._tcp(socket.socket(), ("127.0.0.1", 0), self._ssh)
        if self.azure:
            self._tcp(self.namespace.socket(), (VAULT, self.azure.port), self._vault)

    def forward(self, port):
        """Lets the machine reach a loopback port of the test's, at the gateway's address."""
        self._tcp(self.namespace.socket(), (GATEWAY, port), lambda guest: _relay(guest, port))

    def close(self):
        for listener in self._sockets:
            # Closing alone would not wake the thread that waits on it.
            with contextlib.suppress(OSError):
                listener.shutdown(socket.SHUT_RDWR)
            listener.close()
        self.namespace.close()

    def _udp(self, address, answer):
        channel = self.namespace.socket(socket.SOCK_DGRAM)
        channel.setsockopt(socket.SOL_SOCKET, socket.SO_BROADCAST, 1)
        channel.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, LINK.encode())
        channel.bind(address)
        self._sockets.append(channel)

        def serve():
            while (received := channel.recvfrom(2048))[0]:
                data, peer = answer(*received)
                # The link is down for a moment on every boot.
                with contextlib.suppress(OSError):
                    if data:
                        channel.sendto(data, peer)

        _in_background(serve)

    def _tcp(self, listener, address, handle):
        listener.bind(address)
        listener.listen(128)
        self._sockets.append(listener)

        def serve_one(connection):
            with connection:
                handle(connection)

        def serve():
            while True:
                _in_background(serve_one, listener.accept()[0])

        _in_background(serve)
        return listener.getsockname()[1]

    def _resolve(self, query):
        name = dns_name(query)
        is_vault = name.endswith(f".{VAULT_DOMAIN}")
        return dns_answer(query, VAULT if is_vault else {HOST_NAME: GUEST}.get(name))

    def _vault(self, guest):
        if not self.vault_away:
            _relay(guest, self.azure.port)

    def _ssh(self, client):
        with self.namespace.socket() as guest:
            guest.connect((GUEST, 22))
            splice(client, guest)

    def _metadata(self, guest):
        """The whole document is cloud-init's request. Any other is the agent's, and its connection
        goes to the emulator untouched, so that the emulator's faults arrive as they are."""
        for_cloud_init = b"GET /metadata/instance?"
        start = guest.recv(len(for_cloud_init), socket.MSG_PEEK | socket.MSG_WAITALL)
        if start == for_cloud_init:
            _read_request(guest)
            _respond(guest, 200, json.dumps(self.instance.metadata()))
        elif self.azure:
            _relay(guest, urllib.parse.urlsplit(self.azure.imds).port)

    def _wire_server(self, guest):
        line, body = _read_request(guest)
        if line.startswith("GET /machine/?comp=goalstate "):
            _respond(guest, 200, self.instance.goal_state())
        elif line.startswith("POST /machine?comp=health "):
            self.reports.append(": ".join(re.findall(r"<(?:State|Description)>([^<]*)", body)))
            _respond(guest, 200, "")
        else:
            _respond(guest, 404, "")


def _in_background(function, *arguments):
    def run():
        # A machine may lose power in the middle of any exchange.
        with contextlib.suppress(OSError):
            function(*arguments)

    threading.Thread(target=run, daemon=True).start()


def _relay(guest, port):
    with socket.create_connection(("127.0.0.1", port)) as server:
        splice(guest, server)


def _read_request(connection):
    with connection.makefile("rb") as stream:
        line = stream.readline().decode()
        length = int(http.client.parse_headers(stream).get("Content-Length", 0))
        return line, stream.read(length).decode()


def _respond(connection, status, text):
    head = f"HTTP/1.1 {status} {http.client.responses[status]}\r\nConnection: close\r\n"
    connection.sendall(f"{head}Content-Length: {len(text.encode())}\r\n\r\n{text}".encode())
