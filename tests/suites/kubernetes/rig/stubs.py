"""Reading a stub."""

import base64
import json
import re


def ticket(stub):
    (encoded,) = re.findall(rb"(?m)(?:^|data:,)bootseal-ticket:([\w-]+)", stub)
    return json.loads(base64.urlsafe_b64decode(encoded + b"==="))
