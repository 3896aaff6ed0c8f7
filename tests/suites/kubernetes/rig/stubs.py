"""Reading a stub."""

import base64
import json


def ticket(stub):
    (line,) = (line for line in stub.split(b"\n") if line.startswith(b"bootseal-ticket:"))
    return json.loads(base64.urlsafe_b64decode(line.split(b":")[1] + b"==="))
