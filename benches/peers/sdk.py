"""Usage: sdk.py OUTPUT SHA256 NAME..."""

import base64
import gzip
import hashlib
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from azure.identity import ManagedIdentityCredential
from azure.keyvault.secrets import SecretClient

assert os.environ["AZURE_POD_IDENTITY_AUTHORITY_HOST"].startswith("http://127.0.0.1:")
output, digest, *names = sys.argv[1:]
login = ManagedIdentityCredential(client_id=os.environ["BOOTSEAL_IDENTITY"])
vault = SecretClient(os.environ["BOOTSEAL_VAULT"], login)
with ThreadPoolExecutor(8) as threads:
    values = "".join(secret.value or "" for secret in threads.map(vault.get_secret, names))
payload = gzip.decompress(base64.b64decode(values))
assert hashlib.sha256(payload).hexdigest() == digest
Path(output).write_bytes(payload)
