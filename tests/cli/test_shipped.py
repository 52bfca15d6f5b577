"""The units, the man page and the completion, each tried on the program that reads it."""

import re
import shlex
import shutil
import subprocess

import pytest

from clues.cli import manual
from clues.cli.main import build_parser, main
from tests.support.cluster import ROOT

UNITS = ["clues.service", "clues-heartbeat.service"]


def run(*command, **options):
    return subprocess.run(command, capture_output=True, text=True, timeout=120, **options)


@pytest.mark.parametrize("name", manual.MADE)
def test_made_files_are_current(name):
    assert (ROOT / "conf" / name).read_text() == manual.MADE[name](), (
        "run python3 -m clues.cli.manual"
    )


def test_the_commands_page_names_every_verb():
    page = (ROOT / "docs/reference/commands.md").read_text()
    verbs = {name.split()[1] for name, _, _ in list(manual.commands(build_parser()))[1:]}
    assert {verb for verb in verbs if not re.search(rf"`{verb}[ `]", page)} == set()


def test_groff_has_no_complaint_about_the_man_page(require):
    require(shutil.which("groff"), "groff")
    done = run("groff", "-man", "-ww", "-Tascii", "-P-cbou", str(ROOT / "conf/clues.1"))
    assert (done.returncode, done.stderr) == (0, "")
    assert "clues disable NODES" in done.stdout
    assert "--for DURATION" in done.stdout


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("pow", ["poweron", "poweroff"]),
        ("-c status sta", ["status"]),
        ("disable n1 --f", ["--for"]),
        ("disable --reason ''", []),
        ("user a", ["add"]),
        ("user add --pass", ["--password-stdin"]),
        ("status -c conf/clues.c", ["conf/clues.conf"]),
        ("simulate --policy ad", ["adaptive"]),
    ],
)
def test_bash_completes(typed, offered):
    script = f"""source conf/clues.bash; COMP_WORDS=(clues {typed})
    COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1)); _clues; echo "${{COMPREPLY[@]}}" """
    done = run("bash", "-c", script, cwd=ROOT)
    assert (done.stdout.split(), done.stderr) == (offered, "")


@pytest.mark.parametrize("name", UNITS)
def test_systemd_accepts_the_unit_as_shipped_and_as_printed(name, tmp_path, capsys, require):
    require(shutil.which("systemd-analyze"), "systemd-analyze")
    assert main(["files", name]) == 0
    (tmp_path / name).write_text(capsys.readouterr().out)
    for path in (ROOT / "conf" / name, tmp_path / name):
        done = run("systemd-analyze", "verify", "--man=no", str(path))
        # It exits 0 on an unknown key, and may also complain of this machine's own units.
        assert (done.returncode, name in done.stderr) == (0, False), done.stderr


@pytest.mark.parametrize("name", UNITS)
def test_a_printed_unit_starts_this_copy_from_anywhere(name, capsys):
    main(["files", name])
    command = shlex.split(re.search("ExecStart=(.*)", capsys.readouterr().out)[1])
    done = run(*command, "--help", cwd="/", env={})
    assert done.stdout.startswith(f"usage: clues {command[-1]}")


def test_files_lists_what_it_can_print(capsys):
    assert main(["files"]) == 0
    assert str(ROOT / "conf/clues.1") in capsys.readouterr().out.split("\n")
    assert main(["files", "clues.servce"]) == 2
    assert "did you mean clues.service?" in capsys.readouterr().err
