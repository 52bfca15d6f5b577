import os
import socket
import subprocess
import sys

import pytest

from clues import __version__
from clues.cli.main import main
from clues.cli.program import guarded
from tests.support.cluster import ROOT

CLUES = [sys.executable, str(ROOT / "bin/clues")]
CALLING = [
    "status",
    "status --watch",
    "why n1",
    "enable n1",
    "disable n1",
    "poweron n1",
    "poweroff n1",
    "pause",
    "resume --all-on",
    "reload",
    "new-job slurm 1",
]


@pytest.fixture
def dead(tmp_path, monkeypatch):
    """A configuration whose port is held, but not listened on."""
    monkeypatch.delenv("CLUES_URL", raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        port = held.getsockname()[1]
        (tmp_path / "c").write_text(f"[server]\nport = {port}\nstate_dir = state")
        yield str(tmp_path / "c"), port


def test_it_runs_through_a_link_from_anywhere_and_as_a_module(tmp_path):
    (tmp_path / "clues").symlink_to(ROOT / "bin/clues")
    for command, folder in ([tmp_path / "clues"], tmp_path), (["-m", "clues"], ROOT):
        said = subprocess.check_output([sys.executable, *command, "--version"], cwd=folder)
        assert said.decode() == f"clues {__version__}\n"


def test_building_the_parser_imports_nothing_heavy():
    code = "import sys, clues.cli.main as m; m.build_parser(); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-S", "-c", code], cwd=ROOT, text=True)
    heavy = {"sqlite3", "ssl", "xmlrpc", "subprocess", "clues.core.engine", "clues.config"}
    assert heavy.intersection(loaded.split()) == set()


@pytest.mark.parametrize("verb", CALLING)
def test_with_no_daemon_a_verb_says_where_it_looked(verb, dead, capsys):
    path, port = dead
    for argv in (["-c", path, *verb.split()], [*verb.split(), "-c", path]):
        assert main(argv) == 1
        assert f"no daemon answers at http://127.0.0.1:{port}" in capsys.readouterr().err


def test_with_no_daemon_a_mistake_in_the_configuration_is_named(dead, capsys):
    with open(dead[0], "a") as file:
        file.write("\n[policy]\nidle_tme = 1")
    assert main(["status", "-c", dead[0]]) == 2
    said = capsys.readouterr().err
    assert "no daemon answers" in said and "[policy] idle_tme" in said


@pytest.mark.parametrize(
    ("argv", "message"),
    [
        ([], "usage: clues"),
        (["statsu"], "did you mean status?"),
        (["status", "--jsno\x1b"], "--jsno\\x1b"),
        (["enable"], "NODES"),
        (["enable", ""], "the node list is empty"),
        (["status", " "], "the node list is empty"),
        (["poweron", "n[1-"], "unmatched '['"),
        (["poweron", "n[1-999999999]"], "more than"),
        (["disable", "n1", "--for", "soon"], "--for: 'soon' is not a duration"),
        (["disable", "n1", "--for", "0"], "more than 0"),
        (["new-job", "slurm", "many"], "COUNT"),
        (["new-job", "slurm", "9" * 30], "COUNT"),
        (["new-job", "slurm", "1", "mem>"], "position"),
        (["status", "-c", "/absent"], "cannot read /absent"),
        (["start"], "systemctl start clues"),
        (["restart"], "systemctl restart clues"),
    ],
)
def test_wrong_usage_exits_2_and_names_the_cause(argv, message, dead, capsys):
    with pytest.raises(SystemExit) as caught:
        sys.exit(main(["-c", dead[0], *argv]))
    assert caught.value.code == 2
    assert message in capsys.readouterr().err


@pytest.mark.parametrize("argument", ["files", "--help"])
def test_a_closed_pipe_is_silent(argument):
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run([*CLUES, argument], stdout=writer, stderr=subprocess.PIPE, timeout=60)
    os.close(writer)
    assert done.stderr == b""


def test_a_full_disk_is_a_failure():
    with open("/dev/full", "w") as full:
        done = subprocess.run([*CLUES, "files"], stdout=full, stderr=subprocess.PIPE, timeout=60)
    assert (done.returncode, done.stderr) == (1, b"clues: No space left on device\n")


def test_ctrl_c_is_silent(capsys):
    def interrupted():
        raise KeyboardInterrupt

    assert guarded(interrupted) == 130
    assert capsys.readouterr().err == ""
