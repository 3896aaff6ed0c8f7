"""An Ignition config, whose stub shows a part of it."""

import json

from support.ignition import readable
from support.payloads import CANARY


def config(token, path="/etc/token"):
    file = {"path": path, "contents": {"source": f"data:,{CANARY}-{token}"}}
    return json.dumps({"ignition": {"version": "3.4.0"}, "storage": {"files": [file]}})


def test_new_contents_keep_the_vm_and_a_new_clear_part_replaces_it(project):
    project.write("payload.yaml", config(1))
    assert "stays in the clear" in project.apply()
    stub, vm = project.stub(), project.vm()
    assert json.loads(stub)["ignition"]["version"] == "3.4.0"
    project.write("payload.yaml", json.dumps(json.loads(config(1)), indent=2))
    project.run("plan", "-detailed-exitcode")

    project.write("payload.yaml", config(2))
    project.apply()
    assert (project.stub(), project.vm()) == (stub, vm) and project.fetched().endswith(b"-2")
    project.write("payload.yaml", config(3, "/etc/moved"))
    assert "the clear part of the Ignition config" in project.apply()
    assert b"/etc/moved" in project.stub() and project.vm() != vm
    assert project.fetched(stub).endswith(b"-2") and CANARY.encode() not in project.stored()
    assert CANARY not in readable(project.stub())


def test_a_config_that_is_known_only_at_apply_keeps_its_stub_if_it_can(project):
    def apply(token, path):
        late = f'resource "terraform_data" "late" {{ input = ["{token}", "{path}"] }}\n'
        parts = [f"${{terraform_data.late.output[{n}]}}" for n in range(2)]
        project.configure(late, payload=json.dumps(config(*parts)))
        project.apply()
        assert project.fetched().endswith(token.encode()) and path.encode() in project.stub()
        return project.stub()

    assert apply("a", "/etc/one") == apply("b", "/etc/one") != apply("c", "/etc/two")
