"""Scripts and the merged cloud-config lead into memory, and nothing else in the folder changes."""

from pathlib import Path

from handoff import files, links


def test_what_cloud_init_writes_lands_in_memory_and_needless_links_go(instance):
    Path(instance, "scripts/runcmd").write_text("from a boot without the payload")
    Path(instance, "scripts/neighbour").write_text("beside the stub")
    Path(instance, "sem/config_runcmd").touch()
    links.make(instance, ["runcmd", "part-001", "rendered-to-a-cloud-config"])
    for name in ("scripts/part-001", links.MERGED):
        Path(instance, name).write_text("payload")

    assert links.settle(instance, has_runcmd=True) == ["part-001", "runcmd"]
    on_disk = [
        path for path in Path(instance).rglob("*") if path.is_file() and not path.is_symlink()
    ]
    assert on_disk == [Path(instance, "scripts/neighbour")]
    assert Path(files.SCRIPTS, "neighbour").read_text() == "beside the stub"


def test_after_a_power_cut_only_our_dangling_links_go_and_the_host_name_is_set_again(instance):
    links.make(instance, ["part-001"])
    Path(instance, "scripts/users-own").symlink_to("/no/such")
    Path(instance, "sem/config_set_hostname").touch()
    links.remove_dangling(instance)
    assert sorted(path.name for path in Path(instance).rglob("*")) == [
        "scripts",
        "sem",
        "users-own",
    ]
