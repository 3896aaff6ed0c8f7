#part-handler
# Installs bootseal-agent if the image has none, from the URL and digest in the ticket.
import base64
import hashlib
import json
import os
import re
import shutil
import ssl
import time
import urllib.request
from typing import Any

handler_version = 2
frequency = "always"
LIMIT = 64 << 20


def list_types() -> Any:
    return ["text/x-bootseal-" + __name__]


def handle_part(cloud: Any, ctype: str, _name: Any, _data: Any, _freq: str) -> None:
    search = os.environ.get("PATH", "") + ":/usr/bin:/usr/local/bin:/opt/bin"
    if ctype != "__begin__" or shutil.which("bootseal-agent", path=search):
        return
    if os.path.exists(cloud.paths.get_ipath() + "/bootseal/retired"):
        return
    line = re.findall(r"(?m)^bootseal-ticket:(\S+)", str(cloud.datasource.get_userdata()))[0]
    node = json.loads(base64.urlsafe_b64decode(line + "=="))["node"]
    try:
        install(download(node), node["agent"]["sha256"])
    except Exception as error:
        os.makedirs("/run/bootseal", 0o700, exist_ok=True)
        with open("/run/bootseal/cause", "w") as cause:
            url = node["agent"]["url"].split("?")[0]
            cause.write("cannot install the agent from %s: %s" % (url, ascii(str(error))[1:-1]))


def download(node: Any) -> bytes:
    tls = ssl.create_default_context()
    for root in node.get("roots", []):
        tls.load_verify_locations(cadata=base64.b64decode(root))
    proxies = {scheme: node["proxy"] for scheme in ("http", "https") if "proxy" in node}
    web = urllib.request.build_opener(
        urllib.request.ProxyHandler(proxies), urllib.request.HTTPSHandler(context=tls)
    )
    end, pause = time.monotonic() + node.get("boot_deadline", 180), 0.5
    while True:
        try:
            with web.open(node["agent"]["url"], timeout=15) as response:
                binary = bytearray()
                for block in iter(lambda: response.read1(1 << 16), b""):
                    binary += block
                    if len(binary) > LIMIT or time.monotonic() > end + 60:
                        raise OSError("the download does not end")
                if response.length:
                    raise OSError("the download was cut short")
                return bytes(binary)
        except Exception:
            if time.monotonic() + pause > end:
                raise
            time.sleep(pause)
            pause = min(pause * 2, 10)


def install(binary: bytes, expected: str) -> None:
    digest = hashlib.sha256(binary).hexdigest()
    if digest != expected:
        raise ValueError("its SHA-256 is %s, and the stub demands %s" % (digest, expected))
    folder = "/usr/local/bin" if os.access("/usr/local/bin", os.W_OK) else "/opt/bin"
    os.makedirs(folder, exist_ok=True)
    with open(folder + "/.bootseal-agent", "wb") as file:
        file.write(binary)
        file.flush()
        os.fchmod(file.fileno(), 0o755)
        os.fsync(file.fileno())
    os.rename(file.name, folder + "/bootseal-agent")
