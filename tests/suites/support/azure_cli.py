"""The real Azure CLI, logged in to an emulator and to nothing else."""

import json
import os
import subprocess
from pathlib import Path

from support.emulator import CACHE
from support.isolation import assert_isolated

BICEP = {
    "AZURE_BICEP_USE_BINARY_FROM_PATH": "true",
    "AZURE_BICEP_CHECK_VERSION": "false",
    "CONDA_PREFIX": str(CACHE / "bicep"),
    "DOTNET_ROOT": str(CACHE / "bicep/lib/dotnet"),
    "DOTNET_ROLL_FORWARD": "Major",
    "DOTNET_LTTNG": "0",
}


def environment(azure, folder, principal, arm=None, roots=None):
    """Returns the variables under which `az` is on the PATH and logged in as `principal`.

    `arm` is a stand-in before the emulator's Resource Manager, and `roots` trusts both.
    """
    assert_isolated()
    folder = Path(folder)
    (folder / "bin").mkdir(parents=True)
    (folder / "bin/az").symlink_to(os.environ["BOOTSEAL_TEST_AZ"])
    arm = arm or azure.variables["BOOTSEAL_ARM_ENDPOINT"]
    (folder / "config").write_text(
        "[cloud]\nname = emulator\n[core]\ncollect_telemetry = no\nsurvey_message = no\n"
        "login_experience_v2 = off\n"
    )
    (folder / "clouds.config").write_text(
        f"[emulator]\nendpoint_resource_manager = {arm}\nendpoint_management = {arm}\n"
        f"endpoint_active_directory = {arm}\nendpoint_active_directory_resource_id = {arm}\n"
        f"suffix_keyvault_dns = .{azure.variables['BOOTSEAL_VAULT_SUFFIX']}\nprofile = latest\n"
    )
    # Without this the CLI looks for a newer version of itself.
    versions = {
        "versions": {"core": {"local": "2.91.0"}},
        "update_time": "2999-01-01 00:00:00.000000",
    }
    (folder / "versionCheck.json").write_text(json.dumps(versions))
    variables = {
        "PATH": f"{folder}/bin:{azure.env['PATH']}",
        "HOME": str(folder),
        "AZURE_CONFIG_DIR": str(folder),
        "AZURE_POD_IDENTITY_AUTHORITY_HOST": azure.imds,
        # It is installed without bytecode, and some of its docstrings have bad escapes.
        "PYTHONWARNINGS": "ignore::SyntaxWarning",
        "REQUESTS_CA_BUNDLE": str(roots or azure.ca_file),
    }
    azure.set_principal(principal, attached=True)
    identity = (
        f"/subscriptions/{azure.variables['AZURE_SUBSCRIPTION_ID']}/resourceGroups/example-rg"
        f"/providers/Microsoft.ManagedIdentity/userAssignedIdentities/{principal}"
    )
    login = ["az", "login", "--identity", "--resource-id", identity, "--output", "none"]
    subprocess.run(login, env=variables, check=True)
    return variables
