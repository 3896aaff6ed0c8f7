"""The test network. The stand-ins' addresses are as long as Azure's, so that they can replace
those inside binary files too."""

PREFIX = 24
GATEWAY = "192.168.200.1"
WIRE_SERVER = "192.168.200.2"
VAULT = "192.168.200.3"
GUEST = "192.168.200.4"
METADATA = "192.168.200.254"
MAC = "00:0d:3a:00:00:04"
VAULT_DOMAIN = "vault.test"
