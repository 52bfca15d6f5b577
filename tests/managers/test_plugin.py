import os
import subprocess
import sys

import pytest

from clues.base.errors import InputError
from clues.managers.plugin import find_plugin, shipped_plugins
from clues.model.settings import Manager


def site(folder, name, *verbs):
    (folder / name).mkdir()
    for verb in verbs:
        (folder / name / f"{name}.{verb}").touch()
    return find_plugin(name, folder)


def test_a_shipped_plugin_runs_under_our_interpreter_and_finds_clues(tmp_path):
    plugin = find_plugin("openpbs", tmp_path / "absent")
    script = shipped_plugins() / "openpbs" / "openpbs.drain"
    assert plugin.command("drain") == [sys.executable, "-S", str(script)] and plugin.can_drain
    env = plugin.environment(Manager("openpbs"), tmp_path)
    subprocess.run([sys.executable, "-S", "-c", "import clues"], env=env, cwd="/", check=True)


def test_a_site_folder_replaces_the_shipped_one_whole(tmp_path):
    plugin = site(tmp_path, "openpbs", "nodeinfo", "drain")
    assert plugin.command("nodeinfo") == [str(tmp_path / "openpbs" / "openpbs.nodeinfo")]
    assert plugin.command("jobinfo") is None and not plugin.can_drain


def test_the_environment_of_a_site_plugin(tmp_path):
    plugin = site(tmp_path, "own", "nodeinfo")
    own = tmp_path / "state" / "plugins" / "own"
    env = plugin.environment(Manager("own", sleeping="schedulable"), tmp_path / "state")
    added = {"SLEEPING": "schedulable", "STATE_DIR": str(own), "POLL_INTERVAL": "10"}
    assert env == {**os.environ, **{f"CLUES_{name}": value for name, value in added.items()}}
    assert own.is_dir()


def test_a_state_folder_that_cannot_be_made_stops_no_script(tmp_path):
    plugin = site(tmp_path, "own", "nodeinfo")
    assert "CLUES_STATE_DIR" in plugin.environment(Manager("own"), plugin.command("nodeinfo")[0])


def test_a_missing_plugin_says_where_it_was_sought(tmp_path):
    with pytest.raises(InputError, match=r"pbs/pbs.nodeinfo does not exist.*openpbs"):
        find_plugin("pbs", tmp_path)
    with pytest.raises(InputError, match=r"torque.nodeinfo does not exist$"):
        site(tmp_path, "torque", "jobinfo")


@pytest.mark.parametrize("name", ["", "..", "../own", "/bin/sh", "a\x00", "a\n", "a" * 999])
def test_a_name_cannot_leave_the_plugin_folder(tmp_path, name):
    with pytest.raises(InputError, match="not a manager's name"):
        find_plugin(name, tmp_path)
