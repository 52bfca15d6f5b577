"""`clues maintain`, and repairs, on real Slurm. Judged by Slurm's records and the commands' log."""

import json
import os
import signal
import subprocess
import time

import pytest

from tests.real.test_slurm_drained_sites import HEALTH_CHECKS
from tests.support.scripts import write_script
from tests.support.side_by_side import case, side_by_side
from tests.support.slurm import NODES, SCRIPT, Rig

pytestmark = [pytest.mark.real, pytest.mark.usefixtures("with_slurm")]
outcome = side_by_side(workers=4)

MODES = ("drained", "schedulable")
POLICY = "idle_time = 3s\nboot_timeout = 60s\npoweroff_timeout = 20s"
QUICK = "SchedulerParameters=bf_interval=1,batch_sched_delay=0"


def reboot(rig, away=3):
    """As shell lines. Slurm's stock timers take minutes to miss the node, and it kills any job."""
    return f"{SCRIPT} off {rig.dir} $1; sleep {away}; {rig.dir}/bin/bootnode $1"


def patch_script(rig, body=""):
    """It logs when it began and ended, and any job that Slurm then had on the node."""
    note = f"$1 $(date +%s.%N) $(squeue -h -w $1 -o %i) >>{rig.dir}/patch.log"
    return write_script(rig.dir / "patch", f"echo begin {note}\n{body}\necho end {note}")


def patch_log(rig):
    return [line.split() for line in (rig.dir / "patch.log").read_text().splitlines()]


def start(rig, *argv):
    command = rig.command(*rig.cli, "maintain", *argv)
    env = {**rig.env, "HOME": str(rig.dir)}
    with open(rig.dir / "log/maintain.log", "ab") as log:
        return subprocess.Popen(command, env=env, stdout=log, stderr=log, stdin=subprocess.DEVNULL)


def maintain(rig, *argv):
    return rig.attempt(*rig.cli, "maintain", *argv, HOME=str(rig.dir))


def every_node_runs_a_job(rig):
    rig.wait_done(rig.sbatch("-N6"), rig.sbatch("-p", "big", "-N4"))


def under_a_stream_of_jobs(sleeping):
    with Rig(QUICK, sleeping=sleeping) as rig:
        rig.serve(policy=POLICY)
        rig.wait_all_off()

        def top_up():
            waiting = len(rig.run("squeue", "-h", "-t", "PENDING", "-o", "%i").split())
            for _ in range(8 - waiting):
                rig.sbatch("-C", "rack1", "-c2", "-t", "1", script="sleep 7")
            time.sleep(0.5)

        rig.wait(lambda: top_up() or len(rig.run("squeue", "-h", "-t", "R").splitlines()) == 8)
        assert rig.powered() == {"n1", "n2", "n3", "n4"}
        # Odd nodes reboot after the command has returned, and are still away when they have
        # settled. n2 and n6 reboot within it, and the other two not at all.
        body = (
            f"case $1 in *[1357]) (sleep 2; {reboot(rig, 6)}) </dev/null >/dev/null 2>&1 & ;;\n"
            f"*[26]) {reboot(rig)} ;; esac"
        )
        script = patch_script(rig, body)
        run = start(rig, "n[1-8]", "--batch", "3", "--settle", "4s", "--", script)
        try:
            rig.wait(lambda: top_up() or run.poll() is not None, 300)
        finally:
            run.kill()
        said = rig.log("maintain")
        assert run.returncode == 0 and "Done: n[1-8]" in said, said
        lines = patch_log(rig)
        assert sorted(node for what, node, *_ in lines if what == "end") == NODES
        assert [line for line in lines if len(line) > 3] == [], "a job was on the node"
        began, ended = float(lines[0][2]), float(lines[-1][2])
        rig.run("scancel", "-t", "PENDING")
        every_node_runs_a_job(rig)
        rig.wait(lambda: not rig.run("squeue", "-h").strip())
        ran = rig.records()
        assert {rig_job for job, rig_job in rig.jobs().items() if job in ran} == {("COMPLETED", 0)}
        meanwhile = sum(began < job.start < ended for job in ran.values())
        assert meanwhile >= 8
        print(f"{sleeping}: {ended - began:.0f} s, with {meanwhile} of {len(ran)} jobs meanwhile")


def a_failed_command_and_a_restart(sleeping):
    with Rig(QUICK, sleeping=sleeping) as rig:
        rig.serve(policy=POLICY)
        rig.wait_all_off()
        script = patch_script(rig, "[ $1 != n2 ] || exit 7; sleep 6")
        run = start(rig, "n[1-2]", "--batch", "2", "--settle", "0", "--", script)
        rig.wait(lambda: "n2: failed" in rig.log("maintain"))
        rig.stop_daemon(signal.SIGKILL)
        rig.serve()
        assert run.wait(120) == 1
        assert "still closed: n2: its command exited with status 7" in rig.log("maintain")
        rig.wait_done(rig.sbatch("-w", "n1"))
        job = rig.sbatch("-w", "n2")
        rig.wait(lambda: rig.powered() == {"n2"})
        assert rig.state(job) == "PENDING"
        rig.clues("enable", "n2")
        rig.wait_done(job)


def slurms_own_reboot_as_the_command(sleeping):
    # It leaves slurmd's own processes, which the power cut ends.
    cycle = f"sleep 1; {SCRIPT} off {{dir}} n1; sleep 3; {{dir}}/bin/bootnode n1"
    program = (
        f"export PATH={os.environ['PATH']}; setsid -f sh -c '{cycle}' </dev/null >/dev/null 2>&1"
    )
    files = {"reboot": f"#!/bin/sh\n{program}\n"}
    with Rig(QUICK, "RebootProgram={dir}/reboot", sleeping=sleeping, files=files) as rig:
        rig.serve(policy=POLICY)
        rig.wait_all_off()
        # Slurm takes a boot in the very second of the request for the reboot that it asked for.
        reboot = ("sh", "-c", 'sleep 2; scontrol reboot "$0"')
        done = maintain(rig, "n1", "--settle", "2s", "--", *reboot)
        assert done.returncode == 0, done.stdout
        assert rig.switched("on") == ["n1", "n1"]
        rig.wait_done(rig.sbatch("-w", "n1", script="sleep 5"))


def a_patch_that_fails_the_health_check(sleeping):
    settings = "HealthCheckProgram={dir}/health", "HealthCheckInterval=3600"
    files = {"health": HEALTH_CHECKS["nhc"]}
    with Rig(QUICK, *settings, sleeping=sleeping, nodes=["n7"], files=files) as rig:
        rig.serve(policy="idle_time = 1h")
        for body, status in (("", 0), (f"touch {rig.dir}/broken; ", 1)):
            script = patch_script(rig, f"{body}{reboot(rig, 1)}")
            done = maintain(rig, "n7", "--settle", "2s", "--", script)
            assert done.returncode == status, done.stdout
        assert rig.node("n7")[1].startswith("NHC: ") and "still closed: n7" in done.stdout


def a_repair(sleeping):
    with Rig(QUICK, sleeping=sleeping) as rig:
        rig.serve(policy=POLICY)
        rig.wait_all_off()
        reason = "new DIMM in slot 'B2'"
        rig.update("n1", "state=drain", f"reason={reason}")
        waiting = rig.sbatch("-w", "n1")
        rig.wait(lambda: json.loads(rig.clues("why", "n1", "--json"))[0]["state"] == "offline")
        for verb, on in (("poweron", True), ("poweroff", False), ("poweron", True)):
            assert "its drain stays" in rig.clues(verb, "n1", "--wait")
            assert ("n1" in rig.powered()) == on
            assert "drain" in rig.node("n1")[0] and rig.node("n1")[1].startswith(reason)
        assert rig.state(waiting) == "PENDING"
        rig.update("n1", "state=resume")
        rig.wait_done(waiting)

        job = rig.sbatch("-w", "n2", script="sleep 600")
        rig.wait(lambda: rig.state(job) == "RUNNING")
        rig.update("n2", "state=drain", "reason=fan")
        rig.run("scontrol", "suspend", job)
        refused = rig.attempt(*rig.cli, "poweroff", "n2", "--wait")
        assert refused.returncode == 1 and "job" in refused.stderr
        assert "n2" in rig.powered()


SCENARIOS = [
    *(case(under_a_stream_of_jobs, mode) for mode in MODES),
    case(a_repair, "schedulable"),
    case(a_repair, "drained", full=True),
    *(case(a_patch_that_fails_the_health_check, mode, full=True) for mode in MODES),
    *(case(a_failed_command_and_a_restart, mode, full=True) for mode in MODES),
    *(case(slurms_own_reboot_as_the_command, mode, full=True) for mode in MODES),
]


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_on_a_real_slurm(outcome, scenario):
    outcome(scenario)
