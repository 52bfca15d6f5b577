import contextlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from clues.model.nodes import Power
from clues.power import PowerError
from clues.power.script import ScriptDriver, is_system_poweroff
from tests.support.bmcs import driver
from tests.support.cluster import ROOT
from tests.support.scripts import write_script

IPMI = {"power": "ipmi", "bmc": "{node}.invalid"}


def test_scripts_get_one_argument_and_force_comes_in_the_environment(tmp_path):
    for name in ("bootnode", "poweroff"):
        write_script(
            tmp_path / "bin" / name, f'echo {name} $# "$1" $CLUES_FORCE_OFF >>{tmp_path}/log'
        )
    power = driver(tmp_path)
    power.on("n1")
    power.off("$(n1)")
    power.off("n1", force=True)
    assert (tmp_path / "log").read_text() == "bootnode 1 n1\npoweroff 1 $(n1)\npoweroff 1 n1 1\n"


def test_read_back(tmp_path):
    power = driver(tmp_path)
    assert power.read("n1") is Power.UNREADABLE
    write_script(tmp_path / "bin/powerstatus", 'printf " %s\\r\\n" "$1"; [ "$1" != off ]')
    assert [power.read(word) for word in ("on", "OFF")] == [Power.ON, Power.OFF]
    for word, message in (("off", "exited with 1"), ("unknown", "neither on nor off")):
        with pytest.raises(PowerError, match=message):
            power.read(word)


def test_a_missing_script_is_not_looked_for_in_path(tmp_path, fake_program, monkeypatch):
    log = fake_program("poweroff")
    monkeypatch.chdir(tmp_path)
    with pytest.raises(PowerError, match="is missing"):
        ScriptDriver(Path(), 30).off("n1")
    assert log.read_text() == ""


def test_a_link_to_the_init_system_is_refused(tmp_path):
    init = write_script(tmp_path / "bin/systemctl", f"touch {tmp_path}/ran")
    (tmp_path / "bin/poweroff").symlink_to(init)
    with pytest.raises(PowerError, match="would switch off this machine"):
        driver(tmp_path).off("n1")
    assert not (tmp_path / "ran").exists()
    assert is_system_poweroff(Path("/usr/sbin/poweroff"))  # only the name is looked at


@pytest.mark.parametrize("works", [True, False])
def test_power_d_runs_around_a_built_in_driver(tmp_path, fake_program, works):
    log = fake_program("ipmitool", f"exit {int(not works)}")
    for name in [
        "2.prepoweron",
        "1.prepoweron",
        "a.poweron",
        "a.prepoweroff",
        "a.poweroff",
        "a.txt",
    ]:
        write_script(tmp_path / "bin/power.d" / name, f'echo "$*" {name} >>{log}; exit 1')
    write_script(tmp_path / "bin/power.d/b.poweroff", f"echo no >>{log}").chmod(0o644)
    power = driver(tmp_path, **IPMI)
    for switch in (power.on, power.off):
        with contextlib.nullcontext() if works else pytest.raises(PowerError):
            switch("n1")
    lines = [line for line in log.read_text().splitlines() if not line.endswith("status")]
    assert [line.split()[-1] for line in lines] == [
        *("1.prepoweron", "2.prepoweron", "on"),
        *["a.poweron"] * works,
        *("a.prepoweroff", "soft", "a.poweroff"),
    ]
    assert lines[0] == "n1 1.prepoweron"


def test_power_d_is_left_to_a_sites_own_scripts(tmp_path):
    write_script(tmp_path / "bin/bootnode", "true")
    write_script(tmp_path / "bin/power.d/a.poweron", f"touch {tmp_path}/ran")
    driver(tmp_path).on("n1")
    assert not (tmp_path / "ran").exists()


@pytest.fixture
def command(tmp_path):
    def run(name, *arguments, policy=""):
        config = tmp_path / "clues.conf"
        config.write_text(f"[server]\nbin_dir = bin\n[manager slurm]\n[policy]\n{policy}\n")
        env = {**os.environ, "CLUES_CONFIG": str(config), "PYTHONPATH": str(ROOT)}
        argv = [sys.executable, ROOT / "bin" / name, *arguments]
        done = subprocess.run(argv, env=env, capture_output=True, text=True, timeout=120)
        return done.returncode, done.stdout, done.stderr

    return run


def test_the_commands_need_no_daemon(command, fake_program):
    log = fake_program("ipmitool", 'case "$*" in *n3*) exit 1;; esac; echo Chassis Power is off')
    policy = "power = ipmi\nbmc = {node}.invalid"
    assert command("bootnode", "n1", policy=policy) == (0, "", "")
    assert command("poweroff", "--force", "n2", policy=policy) == (0, "", "")
    assert [line.split()[-1] for line in log.read_text().splitlines()] == ["on", "off"]
    assert command("powerstatus", "n1", policy=policy) == (0, "off\n", "")
    status, out, err = command("powerstatus", "n[1-3]", policy=policy)
    assert (status, out) == (1, "n1: off\nn2: off\n")
    assert err.startswith("powerstatus: n3: BMC n3.invalid:623 gave no power state")


@pytest.mark.parametrize("arguments", [(), ("",), ("n[1",)])
def test_with_no_node_nothing_is_switched(command, tmp_path, arguments):
    write_script(tmp_path / "bin/poweroff", f"touch {tmp_path}/ran")
    status, _, err = command("poweroff", *arguments)
    assert (status, "Traceback" in err, (tmp_path / "ran").exists()) == (2, False, False)


@pytest.mark.parametrize("name", ["bootnode", "poweroff", "powerstatus"])
def test_a_copy_in_bin_dir_does_not_call_itself_for_ever(command, tmp_path, name):
    (tmp_path / "bin").mkdir()
    shutil.copy(ROOT / "bin" / name, tmp_path / "bin")
    status, _, err = command(name, "n1")
    assert status == 1
    assert f"leads back to clues's own {name}" in err


def test_a_power_d_script_may_call_our_command(command, tmp_path, fake_program):
    log = fake_program("ipmitool")
    ours = f"{sys.executable} {ROOT}/bin/bootnode"
    write_script(tmp_path / "bin/power.d/a.prepoweron", f"{ours} storage")
    assert command("bootnode", "n1", policy="power = ipmi\nbmc = {node}.invalid")[0] == 0
    assert log.read_text().splitlines()[-1].startswith("-I lanplus -H n1.invalid")
