"""What Azure tells a machine about itself: ovf-env.xml, instance metadata and the goal state."""

import base64
import contextlib
import dataclasses
import subprocess
import tempfile
import uuid
from pathlib import Path

from support.addresses import GUEST, MAC, PREFIX
from support.emulator import CACHE

ASSET_TAG = "7783-7084-3265-9085-8269-3286-77"
ADMIN = "debian"
HOST_NAME = "node-1"

OVF_ENV = """\
<?xml version="1.0" encoding="utf-8"?>
<Environment xmlns="http://schemas.dmtf.org/ovf/environment/1"
    xmlns:wa="http://schemas.microsoft.com/windowsazure">
  <wa:ProvisioningSection>
    <wa:Version>1.0</wa:Version>
    <LinuxProvisioningConfigurationSet xmlns="http://schemas.microsoft.com/windowsazure">
      <ConfigurationSetType>LinuxProvisioningConfiguration</ConfigurationSetType>
      <HostName>{host_name}</HostName>
      <UserName>{admin}</UserName>
      <DisableSshPasswordAuthentication>true</DisableSshPasswordAuthentication>
      {custom_data}
    </LinuxProvisioningConfigurationSet>
  </wa:ProvisioningSection>
  <wa:PlatformSettingsSection>
    <wa:Version>1.0</wa:Version>
    <PlatformSettings xmlns="http://schemas.microsoft.com/windowsazure">
      <PreprovisionedVm>false</PreprovisionedVm>
    </PlatformSettings>
  </wa:PlatformSettingsSection>
</Environment>
"""

GOAL_STATE = """\
<?xml version="1.0" encoding="utf-8"?>
<GoalState>
  <Incarnation>1</Incarnation>
  <Container>
    <ContainerId>{uuid}</ContainerId>
    <RoleInstanceList>
      <RoleInstance><InstanceId>{uuid}.{host_name}</InstanceId></RoleInstance>
    </RoleInstanceList>
  </Container>
</GoalState>
"""


@dataclasses.dataclass(frozen=True)
class Instance:
    name: str = "i-1"
    custom_data: bytes = b""
    user_data: bytes = b""
    host_name: str = HOST_NAME

    @property
    def uuid(self):
        """The system UUID, which cloud-init takes for the instance ID."""
        return str(uuid.uuid5(uuid.NAMESPACE_DNS, self.name))

    def ovf_env(self):
        element = f"<CustomData>{base64.b64encode(self.custom_data).decode()}</CustomData>"
        return OVF_ENV.format(
            host_name=self.host_name, admin=ADMIN, custom_data=element if self.custom_data else ""
        )

    def goal_state(self):
        return GOAL_STATE.format(uuid=self.uuid, host_name=self.host_name)

    def metadata(self):
        subnet = {"address": GUEST.rsplit(".", 1)[0] + ".0", "prefix": str(PREFIX)}
        interface = {
            "macAddress": MAC.replace(":", "").upper(),
            "ipv4": {"ipAddress": [{"privateIpAddress": GUEST}], "subnet": [subnet]},
            "ipv6": {"ipAddress": []},
        }
        compute = {
            "location": "westeurope",
            "name": self.host_name,
            "osProfile": {
                "adminUsername": ADMIN,
                "computerName": self.host_name,
                "disablePasswordAuthentication": "true",
            },
            "publicKeys": [{"keyData": admin_key().with_suffix(".pub").read_text().strip()}],
            "userData": base64.b64encode(self.user_data).decode(),
            "vmId": self.uuid,
        }
        return {"compute": compute, "network": {"interface": [interface]}}


def admin_key():
    """The SSH key that every test machine gets from its metadata. It guards nothing."""
    folder = CACHE / "admin-key"
    if not folder.exists():
        new = Path(tempfile.mkdtemp(dir=CACHE))
        subprocess.run(
            ["ssh-keygen", "-qt", "ed25519", "-N", "", "-C", "admin", "-f", new / "id"], check=True
        )
        with contextlib.suppress(OSError):
            new.rename(folder)
    return folder / "id"
