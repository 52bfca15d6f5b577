"""From an install to a report, as a new admin goes, and `init` and `doctor` on other managers."""

import json
import shutil
import subprocess
import sys

import pytest

from tests.support import gridengine, htcondor, slurm
from tests.support.network import Daemon, Network, can_isolate

pytestmark = pytest.mark.real


@pytest.fixture
def installed(tmp_path, require):
    """`clues` in a new virtual environment, whose sources are then deleted."""
    require(slurm.AVAILABLE, slurm.NEEDS)
    source, venv = tmp_path / "source", tmp_path / "venv"
    unwanted = shutil.ignore_patterns(".*", "tests", "__pycache__", "build", "*.egg-info")
    shutil.copytree(slurm.REPO, source, ignore=unwanted)
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
    pip = [sys.executable, "-m", "pip", "--python", venv / "bin/python"]
    subprocess.run([*pip, "install", "-q", source], check=True)
    shutil.rmtree(source)
    return venv / "bin/clues"


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def test_install_init_doctor_dry_run_live_why_report(installed):
    with slurm.Rig() as rig:

        def clues(*arguments, status=0):
            done = rig.attempt(installed, *arguments, PYTHONPATH="")
            assert done.returncode == status, done.stdout + done.stderr
            assert "Traceback" not in done.stderr
            print("$ clues", *arguments, "\n" + done.stdout + done.stderr)
            return done.stdout + done.stderr

        scripts = (rig.dir / "bin").rename(rig.dir / "site")
        assert "clues init" in clues("doctor", status=2)
        assert "Found slurm with 8 nodes: n[1-8]" in clues("init")
        assert "no daemon answers at http://127.0.0.1:8000" in clues("status", status=1)

        said = clues("doctor", status=1)
        assert f"{rig.dir}/bin/bootnode is missing" in said
        shutil.copytree(scripts, rig.dir / "bin", dirs_exist_ok=True)
        assert "no node is powered off until Slurm is set up" in said
        assert "SuspendTime=31536000" in said

        # The adaptive policy would begin by waiting for a boot time, which it takes to be minutes.
        edit(rig.config, "mode = adaptive", "mode = fixed")
        edit(rig.config, "idle_time = 15m", "idle_time = 3s")
        rig.serve(program=[installed])
        rig.wait(lambda: "would power off" in rig.log())
        assert "dry run" in clues("status").lower()
        assert "dry run" in clues("why", "n1").lower()
        assert (rig.switched("off"), rig.node("n1")[0]) == ([], "idle")
        rig.stop_daemon()

        rig.paste()
        said = clues("doctor", "--cycle", "n2")
        assert "0 errors, 0 warnings" in said
        assert "n2: booted in" in said
        assert (rig.switched("off"), rig.switched("on")) == (["n2"], ["n2"])
        rig.forget_switches()

        rig.serve(program=[installed])
        edit(rig.config, "dry_run = on", "dry_run = off")
        clues("reload")
        rig.wait(lambda: rig.status()["counts"]["off"] == 8)
        rig.run("mkfifo", "gate")
        job = rig.sbatch("-p", "big", "--gres=gpu:1", script=f"cat {rig.dir}/work/gate")
        rig.wait(rig.powered)
        (node,) = rig.switched("on")
        assert node in ("n7", "n8")
        rig.wait(lambda: rig.state(job) == "RUNNING")
        rig.wait(lambda: "busy" in clues("why", node))
        assert "the scheduler has called for it" in clues("history", node)
        assert "no job needs it" in clues("why", "n1")
        assert job in clues("heartbeat", "--once", "--node", node).split()[6:]
        rig.run("sh", "-c", "echo >gate")
        rig.wait_done(job)

        assert "kWh" in clues("report")
        totals = json.loads(rig.run(installed, "report", "--json"))["cluster"]
        assert (totals["boots"], totals["failed_boots"], totals["saved_kwh"] > 0) == (1, 0, True)
        clues("report", "--html", "report.html")
        assert "<svg" in (rig.dir / "work/report.html").read_text()
        assert "Traceback" not in rig.log()


def findings(daemon, *options):
    command = [*daemon.network.visit, sys.executable, "-m", "clues", "doctor", "--json", *options]
    answer = json.loads(daemon.network.run(*command, env=daemon.env, check=False))
    print(answer)
    return {(finding["level"], finding["check"]) for finding in answer["findings"]}


@pytest.mark.full
def test_doctor_on_grid_engine(tmp_path, require):
    require(gridengine.installed() and can_isolate(), "root and Grid Engine")
    with Network(["n1"]) as network:
        grid = gridengine.GridEngine(network, {"n1": gridengine.HOST})
        grid.boot("n1")
        daemon = Daemon(tmp_path, network, "gridengine")
        assert "gridengine with 1 node: n1" in daemon.cli(
            "init", "--manager", "gridengine", "-c", tmp_path / "new/clues.conf"
        )
        found = findings(daemon, "--cycle", "n1")
        assert {("ok", "drain"), ("ok", "cycle")} <= found
        assert {finding for finding in found if finding[0] != "ok"} == {("warning", "hook")}


@pytest.mark.full
def test_doctor_on_htcondor(tmp_path, require):
    require(can_isolate() and htcondor.installed(), "root, and debootstrap for HTCondor")
    with Network(["n1"], qualified=True) as network:
        htcondor.HTCondor(network, {"n1": htcondor.NODE}).boot("n1")
        status = (network.folder / "clients/condor_status").read_text()
        network.script("clients/condor_ping", status.replace("condor_status", "condor_ping"))
        found = findings(Daemon(tmp_path, network, "htcondor"), "--cycle", "n1")
        assert {("ok", "drain"), ("ok", "cycle")} <= found
        assert {level for level, _ in found} == {"ok"}
