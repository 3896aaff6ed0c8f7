"""The hand-off's own logic, in a scratch folder. `tests/system boot` runs it inside cloud-init."""

import pytest
from handoff import files


@pytest.fixture(autouse=True)
def instance(tmp_path, monkeypatch):
    for name in ("RUN", "SCRIPTS", "instance/sem", "instance/scripts"):
        (tmp_path / name).mkdir(parents=True)
    for name in ("RUN", "SCRIPTS"):
        monkeypatch.setattr(files, name, f"{tmp_path}/{name}/")
    return f"{tmp_path}/instance/"
