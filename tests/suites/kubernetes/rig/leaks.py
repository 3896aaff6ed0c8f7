"""Looks for secrets in all that the controller writes."""

import base64
import json

from rig.stubs import ticket


def in_base64(text):
    """The digits that show in any base64 that holds `text`, for each of its three alignments."""
    return [base64.b64encode(b"\0" * shift + text.encode())[4:-4].decode() for shift in range(3)]


def assert_no_leak(plane, namespace, stubs, secrets):
    texts = {log.name: log.read_text() for log in plane.folder.glob("*.log")}
    for kind in ["Event", "SealPolicy", "SealBinding", "Seal", "SealVault", "SealAuthority"]:
        texts[kind] = json.dumps(plane.api.list(kind, namespace))
    for replica in plane.replicas:
        assert "has started" in texts[replica.log.name]
        assert "panicked" not in texts[replica.log.name]
        assert "is forbidden: User" not in texts[replica.log.name]
        if replica.is_running():
            texts[f"metrics {replica.health}"] = replica.get("/metrics")
    words = [*secrets, "bootseal-ticket:", "PRIVATE KEY-----", "emulator-secret", "eyJhbGciOi"]
    words += [ticket(stub)["key"] for stub in list(stubs)[:10]]
    needles = words + [digits for word in words for digits in in_base64(word)]
    for source, text in texts.items():
        assert not [needle for needle in needles if needle in text], f"a leak in {source}"
