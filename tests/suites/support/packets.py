"""Answers to DHCP and DNS requests."""

from socket import inet_aton

from support.addresses import GATEWAY, GUEST, METADATA, WIRE_SERVER

DHCP_COOKIE = b"\x63\x82\x53\x63"
# Discover is answered with offer, and request with acknowledge.
DHCP_REPLIES = {1: 2, 3: 5}


def dhcp_answer(request):
    """Azure's lease, but with no default route: a guest cannot even send to another network."""
    at = 240
    while request[at] != 53:
        at += 2 + request[at + 1] if request[at] else 1
    if not (reply := DHCP_REPLIES.get(request[at + 2])):
        return None
    routes = [b"\x20" + inet_aton(host) + inet_aton(GATEWAY) for host in (METADATA, WIRE_SERVER)]
    options = {
        53: bytes([reply]),
        54: inet_aton(WIRE_SERVER),
        51: b"\xff\xff\xff\xff",  # The lease never ends.
        1: inet_aton("255.255.255.0"),
        6: inet_aton(WIRE_SERVER),  # DNS
        121: b"".join(routes),
        245: inet_aton(WIRE_SERVER),
    }
    addresses = bytes(4) + inet_aton(GUEST) + bytes(8)
    header = b"\2" + request[1:12] + addresses + request[28:44] + bytes(192) + DHCP_COOKIE
    body = b"".join(bytes([code, len(value)]) + value for code, value in options.items())
    return (header + body + b"\xff").ljust(300, b"\0")


def dns_name(query):
    labels, at = [], 12
    while length := query[at]:
        labels.append(query[at + 1 : at + 1 + length].decode().lower())
        at += 1 + length
    return ".".join(labels)


def dns_answer(query, address):
    """Gives the name one IPv4 address, or with `None` says that it does not exist."""
    question = query[12 : query.index(b"\0", 12) + 5]
    records = []
    if address and question[-4:-2] == b"\0\1":
        records.append(b"\xc0\x0c\0\1\0\1\0\0\0\0\0\4" + inet_aton(address))
    flags = b"\x81\x80" if address else b"\x81\x83"
    counts = b"\0\1\0" + bytes([len(records)]) + bytes(4)
    return query[:2] + flags + counts + question + b"".join(records)
