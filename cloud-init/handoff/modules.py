"""cloud-init's module lists and semaphores."""

import os
from typing import Any, Dict, Set

LISTS = ("cloud_init_modules", "cloud_config_modules", "cloud_final_modules")


def name_of(entry: Any) -> str:
    """One spelling for an entry of a module list, which is a name, a list or a mapping."""
    if isinstance(entry, dict):
        entry = entry.get("name")
    elif isinstance(entry, list) and entry:
        entry = entry[0]
    name = str(entry).strip().replace("-", "_")
    return name[3:] if name.startswith("cc_") else name


def lists_of_the_image(paths: Any) -> Dict[str, Any]:
    from cloudinit import settings, util

    variables = paths.get_runpath("instance_data_sensitive")
    config = util.read_conf_with_confd(settings.CLOUD_CONFIG, instance_data_file=variables)
    return {key: config[key] for key in LISTS if key in config}


def always(config: Dict[str, Any]) -> Set[str]:
    """The modules that a list sets to run on every boot."""

    def frequency(entry: Any) -> Any:
        if isinstance(entry, dict):
            return entry.get("frequency")
        return entry[1] if isinstance(entry, list) and len(entry) > 1 else None

    entries = [entry for key in LISTS for entry in config.get(key) or []]
    return {name_of(entry) for entry in entries if frequency(entry) == "always"}


def semaphore(instance: str, module: str) -> str:
    return instance + "sem/config_" + module


def has_run(instance: str, module: str) -> bool:
    return os.path.exists(semaphore(instance, module))


def was_taken(instance: str) -> bool:
    """Whether cloud-init remembers a boot with the payload."""
    folder = instance + "sem"
    return os.path.isdir(folder) and any(n.startswith("bootseal.") for n in os.listdir(folder))
