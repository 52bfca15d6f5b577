"""`doctor` and the systemd service agree on their variables. `systemctl` is a stand-in."""

import os
import shlex
import subprocess
from pathlib import Path

import pytest

from clues.cli.main import main
from clues.config import DEFAULT_PATH
from clues.setup.environment_file import ENVIRONMENT_FILE, compose_environment, parse_environment
from clues.setup.service_checks import enter_service_environment
from tests.support.cluster import ROOT
from tests.support.scripts import write_script

# It reads files with the parser that systemd uses for an EnvironmentFile, and then expands `$`.
SYSTEMDS_PARSER = Path(
    "/usr/lib/systemd/user-environment-generators/30-systemd-environment-d-generator"
)


class Site:
    """A manager whose command works only with the PATH and the SGE_ROOT of the admin's shell."""

    def __init__(self, folder, capsys):
        self.folder, self.capsys = folder, capsys
        self.config, self.variables = folder / "clues.conf", folder / ENVIRONMENT_FILE
        self.config.write_text("[server]\nport = 0\nstate_dir = s\nplugin_dir = .\nbin_dir = .\n")
        self.config.write_text(f"{self.config.read_text()}[manager batch]\n")
        write_script(folder / "opt/qhost", 'test "$SGE_ROOT" = "/opt/my ge" && echo "n1;free"')
        write_script(folder / "batch/batch.nodeinfo", "qhost")
        for name in ("bootnode", "poweroff"):
            write_script(folder / name, "true")
        answer = f'[ "$1" = show ] && exec cat {folder}/unit; echo PATH=/usr/bin:/bin'
        write_script(folder / "opt/systemctl", answer)
        self.shell = {"PATH": f"{folder}/opt:/usr/bin:/bin", "SGE_ROOT": "/opt/my ge"}

    def install(self, *lines, command=None):
        command = command or f"/opt/bin/clues serve -c {self.config}"
        start = f"ExecStart={{ path={command.split()[0]} ; argv[]={command} ; ignore_errors=no }}"
        user = f"User={os.geteuid()}"
        (self.folder / "unit").write_text("\n".join(["LoadState=loaded", user, start, *lines]))

    def log_in(self):
        os.environ.clear()
        os.environ.update(self.shell)

    def clues(self, verb):
        self.log_in()
        return main([verb, "-c", str(self.config)]), "".join(self.capsys.readouterr())


@pytest.fixture
def site(tmp_path, capsys):
    before = dict(os.environ)
    yield Site(tmp_path, capsys)
    os.environ.clear()
    os.environ.update(before)


def test_doctor_fails_where_the_service_would_until_init_has_run(site):
    site.install(f"EnvironmentFiles={site.variables} (ignore_errors=yes)")
    status, said = site.clues("doctor")
    assert (status, "the nodes cannot be read" in said) == (1, True)
    assert "lacks SGE_ROOT" in said and "run `clues init`" in said
    assert site.clues("init")[0] == 0
    status, said = site.clues("doctor")
    assert (status, "unlike this shell" in said) == (0, False), said
    site.variables.write_text(site.variables.read_text().replace("SGE_ROOT", "export SGE_ROOT"))
    status, said = site.clues("doctor")
    assert (status, f"correct {site.variables}" in said) == (1, True)


def test_a_unit_that_does_not_read_the_file_is_told_to(site):
    site.install()
    site.clues("init")
    status, said = site.clues("doctor")
    assert (status, f"add EnvironmentFile=-{site.variables}" in said) == (1, True)


def test_variables_that_were_added_to_the_unit_count(site):
    own = f'PATH={site.shell["PATH"]} "SGE_ROOT=/opt/my ge" CLUES_CONFIG={site.config}'
    site.install(f"Environment={own}", command="/opt/bin/clues serve")
    status, said = site.clues("doctor")
    assert (status, "with the systemd service's variables" in said) == (0, True), said
    assert "`systemctl enable --now clues` starts one" in said


@pytest.mark.parametrize(
    "lines, command, expected",
    [
        ((), "/opt/bin/clues -c /absent/clues.conf serve", "reads /absent/clues.conf, which does"),
        (["EnvironmentFiles=/absent (ignore_errors=no)"], None, "cannot start without /absent"),
        (["Environment=PATH=/absent"], "/usr/bin/env clues serve -c {}", "`clues` is not in its"),
        (["User=somebody"], None, "run `clues doctor` as somebody"),
    ],
)
def test_other_faults_of_the_unit_are_named(site, lines, command, expected):
    site.install(*lines, command=command and command.format(site.config))
    status, said = site.clues("doctor")
    assert (status, expected in said) == (1, True), said


def test_before_the_unit_is_installed_the_shipped_one_is_assumed(site):
    shipped = (ROOT / "conf/clues.service").read_text()
    assert f"\nEnvironmentFile=-{DEFAULT_PATH.with_name(ENVIRONMENT_FILE)}\n" in shipped
    (site.folder / "unit").write_text("LoadState=not-found\n")
    assert site.clues("doctor")[0] == 0  # that unit would not read this configuration
    list(enter_service_environment(DEFAULT_PATH))
    assert os.environ.get("SGE_ROOT") != site.shell["SGE_ROOT"]


def test_without_systemd_the_shell_counts(site):
    write_script(site.folder / "opt/systemctl", "exit 1")
    status, said = site.clues("doctor")
    assert (status, "service" in said.split()) == (0, False)


def test_no_secret_and_no_open_folder_is_saved(tmp_path):
    (tmp_path / "open").mkdir()
    (tmp_path / "open").chmod(0o777)
    shell = {"PATH": f".:{tmp_path}/open::{tmp_path}", "SLURM_JWT": "x", "SGE_CELL": '$a "b\\`'}
    saved = parse_environment(compose_environment(shell))
    assert saved.pop("PATH").startswith(f"{tmp_path}:/usr/local/sbin:")
    assert saved == {"SGE_CELL": shell["SGE_CELL"]}


def test_a_file_is_read_as_systemd_reads_it(tmp_path, require):
    require(SYSTEMDS_PARSER.exists(), "systemd")
    text = compose_environment({"SGE_ROOT": "/a b/\"c\"/'d'/%e", "SGE_CELL": "f#g"}) + (
        'A = one two  \n#B=1\n ;C=1\nexport D=1\nE=\'x y\' "z"\nF=a\\\nb\nG=a # b\nH=a"b"\n'
        'I="two\nJ=lines"\nA2=1\nA2=2\n'
    )
    (tmp_path / "environment.d").mkdir()
    (tmp_path / "environment.d/zz.conf").write_text(text)
    shown = subprocess.check_output([SYSTEMDS_PARSER], env={"XDG_CONFIG_HOME": str(tmp_path)})
    theirs = dict(word.split("=", 1) for word in shlex.split(shown.decode()))
    ours = parse_environment(text)
    ours["I"] = ours["I"].replace("\n", "\\n")  # as it is printed
    assert ours == {name: theirs.get(name) for name in ours}
    assert not {"B", "C", "D", "J"} & {*theirs, *ours} and len(ours) == 10
