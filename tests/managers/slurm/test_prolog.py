"""The shipped PrologSlurmctld, over stand-ins for Slurm's commands."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from clues.managers.plugin import shipped_plugins
from clues.managers.slurm.waiting import PLACES
from clues.quick_config import PROLOG_FILE
from tests.support.network import can_isolate
from tests.support.scripts import eventually, write_script

PROLOG = [sys.executable, "-I", "-S", shipped_plugins() / "slurm/PrologSlurmctld"]


class Site:
    def __init__(self, folder):
        self.folder = folder
        self.held = folder / "state" / PROLOG_FILE
        self.held.parent.mkdir()
        self.set(node="MIXED", job="CONFIGURING", config="", asked="")
        self.configure("")
        nodes = f'echo >>{folder}/asked; echo "NodeName=n1 State=$(cat {folder}/node) Owner=N/A"'
        write_script(
            folder / "scontrol", f'if [ "$2" = config ]; then cat {folder}/config; else {nodes}; fi'
        )
        row = f'printf "7\\037%s%s\\n" "$(cat {folder}/job)" "${{5##*:}}"'
        write_script(folder / "squeue", row)

    def set(self, **files):
        for name, text in files.items():
            (self.folder / f"{name}.new").write_text(text)
            (self.folder / f"{name}.new").rename(self.folder / name)

    def configure(self, policy):
        self.set(conf=f"[server]\nport = 0\nstate_dir = state\n[policy]\n{policy}")

    def start(self, *before):
        env = {"PATH": f"{self.folder}:/usr/bin:/bin", "CLUES_CONFIG": str(self.folder / "conf")}
        env.update(SLURM_JOB_ID="7", SLURM_JOB_NODELIST="n1")
        return subprocess.Popen([*before, *PROLOG], env=env, stdout=subprocess.PIPE, text=True)

    def waiting(self):
        prolog = self.start()
        eventually(lambda: len((self.folder / "asked").read_text()) > 3)
        assert prolog.poll() is None
        return prolog


def ends(prolog, said=""):
    return (prolog.communicate(timeout=60)[0], prolog.returncode) == (said, 0)


@pytest.fixture
def site(tmp_path):
    return Site(tmp_path)


def test_a_job_whose_nodes_are_up_costs_one_question_at_most_and_no_slow_import(site):
    assert ends(site.start()) and (site.folder / "asked").read_text() == "\n"
    site.held.write_text("n10\nn11\n")
    assert ends(site.start()) and (site.folder / "asked").read_text() == "\n"
    code = "import clues.managers.slurm.prolog, sys; print(*sys.modules)"
    command = [sys.executable, "-S", "-c", code]
    loaded = subprocess.check_output(command, cwd=shipped_plugins().parent, text=True).split()
    assert not {"socket", "subprocess", "pathlib", "typing"} & set(loaded)


def test_it_waits_for_the_boot_and_then_for_the_check(site):
    site.set(node="MIXED+POWERING_UP")
    site.held.write_text("\nn1\n")
    prolog = site.waiting()
    site.set(node="MIXED", asked="")
    eventually(lambda: site.held.touch() or len((site.folder / "asked").read_text()) > 3)
    assert prolog.poll() is None
    site.set(**{f"state/{PROLOG_FILE}": "n2\nn3\n"})
    assert ends(prolog)


@pytest.mark.parametrize("age", [20, -20])
def test_a_list_that_the_daemon_has_stopped_renewing_holds_no_job(site, age):
    site.held.write_text("\nn1\n")
    prolog, stale = site.waiting(), site.held.stat().st_mtime - age * 10
    os.utime(site.held, (stale, stale))
    assert ends(prolog)


def test_it_ends_when_its_job_is_requeued(site):
    site.set(node="MIXED+POWERING_UP")
    prolog = site.waiting()
    site.set(job="PENDING")
    assert ends(prolog, "gone\n")


@pytest.mark.parametrize("limit", ["ours", "slurms"])
def test_it_has_a_time_limit(site, limit):
    site.set(node="MIXED+POWERED_DOWN")
    if limit == "ours":
        site.configure("boot_timeout = 1s")
    else:
        site.set(config="PrologEpilogTimeout = 2\n")
    assert ends(site.start())


def test_nothing_that_is_broken_fails_the_job(site):
    site.set(conf="\0[[")
    assert ends(site.start())
    write_script(site.folder / "scontrol", "exit 1")
    assert ends(site.start())


def test_in_a_crowd_it_leaves_a_boot_to_slurms_tick_and_waits_for_a_check_as_a_shell(site, require):
    require(can_isolate(), "root")
    crowd = (
        "import os, socket, sys\n"
        f"held = [socket.socket(socket.AF_UNIX) for _ in range({PLACES})]\n"
        "for place, each in enumerate(held):\n"
        "    each.bind(f'\\0clues-prolog-{place}')\n"
        "    each.set_inheritable(True)\n"
        "os.execv(sys.argv[1], sys.argv[1:])\n"
    )
    in_a_crowd = (shutil.which("unshare"), "-n", sys.executable, "-c", crowd)
    site.set(node="MIXED+POWERING_UP")
    assert ends(site.start(*in_a_crowd))
    site.held.write_text("\nn1\n")
    prolog = site.start(*in_a_crowd)
    eventually(lambda: site.held.touch() or Path(f"/proc/{prolog.pid}/comm").read_text() == "sh\n")
    site.held.unlink()
    assert ends(prolog)
