"""A reader that follows docs/format.md and shares no code with bootseal."""

import base64
import hashlib
import json
import re
import struct
import zlib

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM


class Refused(Exception):
    pass


def need(condition, otherwise):
    if not condition:
        raise Refused(otherwise)


def parse_ticket(text):
    encoded = re.search(r"(?m)^\s*bootseal-ticket:(\S+)", text)[1]
    ticket = json.loads(base64.urlsafe_b64decode(encoded + "=="))
    need(ticket["version"] == 1, f"unknown ticket version {ticket['version']}")
    for requirement in ticket.get("requires", []):
        raise Refused(f"unknown requirement {requirement}")
    need(("pin" in ticket) == (ticket["mode"] == "one-machine"), "damaged ticket")
    return ticket


def parse_head(value):
    data = base64.b64decode(value, validate=True)
    need(data[:8] == b"bootseal" and len(data) >= 12, "malformed")
    version, mode, length = struct.unpack(">HBB", data[8:12])
    need(version == 1, f"unknown envelope version {version}")
    end = 12 + length + 26
    need(len(data) >= end, "malformed")
    generation, chunks, size, ciphertext_size = struct.unpack(">16sHII", data[12 + length : end])
    digests_end = end + 12 + 32 * chunks
    need(1 <= chunks <= 256 and size <= 16 << 20 and len(data) >= digests_end, "malformed")
    digests = [data[at : at + 32] for at in range(end + 12, digests_end, 32)]
    return {
        "header": data[:end],
        "mode": ["one-machine", "shared"][mode],
        "name": data[12 : 12 + length].decode(),
        "pin": {"generation": generation.hex(), "chunks": chunks, "digest": digests[0].hex()},
        "sizes": (size, ciphertext_size),
        "nonce": data[end : end + 12],
        "digests": digests,
        "ciphertext": data[digests_end:],
    }


def secret_names(ticket, head):
    pin = parse_head(head)["pin"]
    return [ticket["name"]] + [
        f"{ticket['name']}-{pin['generation']}-{n}" for n in range(1, pin["chunks"])
    ]


def open_envelope(ticket, chunks):
    need(chunks, "missing 0")
    head = parse_head(chunks[0])
    need(all(head[key] == ticket.get(key, head[key]) for key in ("name", "mode", "pin")), "foreign")
    need(len(chunks) <= len(head["digests"]), "surplus")
    ciphertext = head["ciphertext"]
    for index, digest in enumerate(head["digests"][1:], 1):
        need(index < len(chunks), f"missing {index}")
        chunk = base64.b64decode(chunks[index], validate=True)
        need(hashlib.sha256(chunk).digest() == digest, f"changed {index}")
        ciphertext += chunk
    size, ciphertext_size = head["sizes"]
    whole = hashlib.sha256(head["header"] + head["nonce"] + ciphertext).digest()
    need(len(ciphertext) == ciphertext_size and whole == head["digests"][0], "changed 0")
    try:
        compressed = AESGCM(bytes.fromhex(ticket["key"])).decrypt(
            head["nonce"], ciphertext, head["header"]
        )
    except InvalidTag:
        raise Refused("unauthentic") from None
    gzip = zlib.decompressobj(wbits=31)
    payload = gzip.decompress(compressed, size + 1)
    need(len(payload) == size and gzip.eof and not gzip.unused_data, "decompression")
    return payload
