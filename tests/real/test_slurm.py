"""The daemon over a real Slurm. Each scenario has a cluster of its own."""

import json
import os
import random
import signal
import sys
import time
from functools import partial
from pathlib import Path

import pytest

from clues.managers.plugin_io import MARK
from tests.support.scripts import write_script
from tests.support.side_by_side import case, side_by_side
from tests.support.slurm import (
    NODES,
    QUIET,
    REPO,
    UNFINISHED,
    Rig,
    hook_files,
    release,
)
from tests.support.slurm_accounting import ACCOUNTING, FILES

pytestmark = [pytest.mark.real, pytest.mark.usefixtures("with_slurm")]
outcome = side_by_side(workers=5)

SMALL, BIGMEM, GPU = {"n1", "n2", "n3", "n4"}, {"n5", "n6"}, {"n7", "n8"}
BATCH = SMALL | BIGMEM
BRISK = "SchedulerParameters=bf_interval=2,batch_sched_delay=1"
BUILD_TOOLS = Path("/usr/local/share/python-wheels")
LONG = "sleep 600"
cluster = partial(Rig, boot_time=1)

# Options, then the boots that they may cause: so many nodes out of each set.
SHAPES = [
    ("-N2-4", (2, BATCH)),
    ("-n8 -c2", (2, BIGMEM)),
    ("-n8 -C intel", (2, SMALL)),
    ("-N1 -n8", (1, BIGMEM)),
    ("-N3 -n6 -c2", (3, BATCH)),
    ("-n8 --ntasks-per-node=2", (4, BATCH)),
    ("--mem=10G", (1, BIGMEM)),
    ("-n2 --mem-per-cpu=40G", (2, BIGMEM)),
    ("--mem=0 --array=1-2", (2, BATCH)),
    ("--exclusive --array=1-2", (2, BATCH)),
    ("-p big -N2 --gres=gpu:a100:1", (2, GPU)),
    ("-p big --gpus=3", (2, GPU)),
    ("-p big -n2 --gpus-per-task=1 --mem-per-gpu=1G", (1, GPU)),
    ("-C amd&bigmem", (1, BIGMEM)),
    ("-p big -C (intel&rack1)|bigmem", (1, BIGMEM)),
    ("-N3 -C [rack1|rack2]", (3, SMALL)),
    ("-N3 -C [intel*2&bigmem*1]", (2, SMALL), (1, BIGMEM)),
    ("-N3 -w n[2,6]", (2, {"n2", "n6"}), (1, BATCH - {"n2", "n6"})),
    ("-x n[1-5]", (1, {"n6"})),
    ("-p batch,big -t 120", (1, BIGMEM | GPU)),
    ("-C intel --array=0-7", (2, SMALL)),
    ("-n1 -C intel : -n2 -p big --gres=gpu:1", (1, SMALL), (1, GPU)),
]

RANDOM_OPTIONS = [
    *("-n1", "-n1", "-c2", "-n3", "-n10", "-N2", "-N2-3", "-N4", "-N2 --ntasks-per-node=2"),
    *("--exclusive", "--mem=10G", "--mem=0", "-n2 --mem-per-cpu=3G", "-C amd", "-C intel|bigmem"),
    *("-p big --gres=gpu:1", "-p big --gpus=2", "-p batch,big", "-w n3", "-x n[1-2]"),
]


def expect_boots(rig, options, *expected):
    """From all off, the job boots just these nodes and runs, and they go off again."""
    rig.wait_done(rig.sbatch(*options.split(" "), script="sleep 1"))
    rig.wait(lambda: not rig.powered())
    booted = rig.switched("on")
    assert len(booted) == sum(count for count, _ in expected), (options, booted)
    for count, nodes in expected:
        assert len(nodes.intersection(booted)) == count, (options, booted)
    rig.forget_switches()


def main_job():
    with cluster() as rig:
        rig.serve()
        rig.wait_all_off()
        assert {rig.node(name)[1] for name in NODES} == {MARK}
        for name in (
            "a\n999|PD|x",
            "a|b;c",
            os.fsdecode(b"caf\xe9 \x1f"),
            "\n   NumNodes=6-6 NumCPUs=",
        ):
            rig.sbatch("-H", "-n2", "-J", name, f"--comment={name}")
        time.sleep(QUIET)
        assert not rig.switched("on")
        expect_boots(rig, "-p big --gres=gpu:1", (1, GPU))
        expect_boots(rig, "-N2 -J two\nlines|" + os.fsdecode(b"\xe9"), (2, BATCH))
        assert rig.run("srun", "-w", "n3", "printenv", "SLURMD_NODENAME") == "n3\n"
        rig.wait_all_off()
        assert rig.run("salloc", "-w", "n5", "srun", "printenv", "SLURMD_NODENAME") == "n5\n"
        assert rig.switched("on") == ["n5"]
        rig.wait_all_off()
        parent = rig.sbatch("-w", "n6", script="sleep 3")
        rig.wait_done(rig.sbatch("-d", f"afterok:{parent}", "-w", "n1"))
        assert rig.switched("on") == ["n6", "n1"]


def return_to_service(value):
    with cluster(f"ReturnToService={value}") as rig:
        rig.update("n1", "comment=rack 3")
        rig.serve()
        rig.wait_all_off()
        for _ in range(2):
            expect_boots(rig, "-w n1", (1, {"n1"}))
        assert "Comment=rack 3" in rig.run("scontrol", "show", "node", "n1")


def shapes(chosen):
    # Heterogeneous jobs are started only by the backfill scheduler.
    with cluster(BRISK) as rig:
        rig.serve()
        rig.wait_all_off()
        for shape in chosen:
            expect_boots(rig, *shape)


def blocked_jobs():
    with cluster("Licenses=lic:2") as rig:
        holder = rig.sbatch("-w", "n1", "-L", "lic:2", script=LONG)
        rig.wait(lambda: rig.state(holder) == "RUNNING")
        rig.serve()
        rig.wait(lambda: rig.powered() == {"n1"})
        licensed = rig.sbatch("-L", "lic", "--array=1-20", "-x", "n1", "--exclusive", script=LONG)
        for options in (f"-d afterok:{holder}", "-b now+2hours", "-t 120", "-H"):
            rig.sbatch("--exclusive", *options.split())
        for too_large in ("-N7", "-c64"):  # some releases refuse these, and others queue them
            rig.attempt("sbatch", too_large, "--wrap=true")
        time.sleep(QUIET)
        assert not rig.switched("on")
        assert rig.powered() == {"n1"}
        rig.run("scancel", holder)
        rig.wait(lambda: rig.state(f"{licensed}_2") != "PENDING")
        assert len(rig.switched("on")) == 2
        throttled = rig.sbatch("--array=1-32%8", "-p", "big", "-x", "n[5-6]", script=LONG)
        rig.wait(lambda: rig.state(f"{throttled}_8") == "RUNNING")
        assert len(rig.switched("on")) == 3


def blocked_before_slurm_says_so():
    # A new job shows what blocks it only after a pass of the scheduler, and here none comes.
    slow = "SchedulerParameters=batch_sched_delay=600,sched_interval=600,bf_interval=600"
    with cluster(slow) as rig:
        rig.run("scontrol", "create", "partitionname=closed", "nodes=n[1-6]", "state=down")
        rig.serve()
        rig.wait_all_off()
        held = rig.sbatch("-H")
        after = f"-d afterok:{held}"
        for options in ("-b now+2hours", "-t 120", "-p closed", after):
            rig.sbatch(*options.split())
        rig.sbatch(*after.split(), "--array=1-3", "-p", "batch,big")
        rig.sbatch("-p", "big", "-w", "n8")
        rig.wait(lambda: "n8" in rig.powered())
        assert rig.switched("on") == ["n8"]


def suspended_job(sleeping):
    with cluster(sleeping=sleeping) as rig:
        job = rig.sbatch("-w", "n2", script="while [ ! -e go ]; do sleep 1; done")
        rig.wait(lambda: rig.state(job) == "RUNNING")
        rig.run("scontrol", "suspend", job)
        rig.serve()
        rig.wait(lambda: len(rig.powered()) <= 1)
        time.sleep(QUIET)
        assert rig.powered() == {"n2"}
        rig.run("scontrol", "resume", job)
        rig.run("touch", "go")
        rig.wait_done(job)


def reservations_and_begin_times(sleeping):
    with cluster(sleeping=sleeping) as rig:
        rig.serve()
        rig.wait_all_off()
        create = ("scontrol", "create", "reservation", "duration=60", "users=root")
        rig.run(*create, "reservationname=later", "start=now+1day", "nodes=n[7-8]")
        rig.run(*create, "reservationname=repair", "start=now", "nodes=n3", "flags=maint")
        rig.run(*create, "reservationname=soon", "start=now+20", "nodes=n[1-2]")
        rig.wait(lambda: rig.powered() == {"n1", "n2"})
        outsider = rig.sbatch("-C", "intel", "-t", "5")
        timed = rig.sbatch("-w", "n5", "-b", "now+15")
        rig.wait_done(outsider, timed, rig.sbatch("--reservation=soon", "-N2"))
        assert set(rig.switched("on")) == {"n1", "n2", "n4", "n5"}
        if sleeping == "drained":
            rig.wait(lambda: rig.powered() == {"n1", "n2"})
            assert not {"n1", "n2"} & set(rig.switched("off"))
        else:  # Slurm calls for them when the reservation's jobs come
            rig.wait_all_off()
            rig.wait_done(rig.sbatch("--reservation=soon"))
            assert len(rig.switched("on")) == 1


def admin_drains(sleeping):
    with cluster(sleeping=sleeping) as rig:
        rig.update("n1", "state=drain", "reason=drained before")
        rig.serve()
        rig.wait(lambda: rig.powered() == {"n1"})
        rig.update("n2", "state=drain", "reason=drained after")
        waiting = [rig.sbatch("-w", name) for name in ("n1", "n2")]
        rig.wait_done(rig.sbatch("-N2", "-C", "intel"))
        rig.wait(lambda: rig.powered() == {"n1"})
        assert sorted(rig.switched("on")) == ["n3", "n4"]
        assert "n1" not in rig.switched("off")
        assert [rig.node(name)[1] for name in ("n1", "n2")] == ["drained before", "drained after"]
        assert {rig.state(job) for job in waiting} == {"PENDING"}


def controller_restart():
    with cluster("MessageTimeout=4") as rig:
        rig.serve(policy="idle_time = 1s", more="[group late]\nnodes = n8\nidle_time = 20s")
        rig.wait(lambda: len(rig.powered()) <= 1)
        rig.stop_controller()
        before = rig.switched("off")
        time.sleep(25)
        assert rig.switched("off") == before
        rig.start_controller()
        assert {rig.node(name)[1] for name in before} == {MARK}
        rig.wait_all_off()
        expect_boots(rig, "-N2", (2, BATCH))


def off_before_the_first_install(sleeping):
    # With a short SlurmdTimeout, Slurm itself has given n1 up. It has never heard from n2.
    with cluster("SlurmdTimeout=10", nodes=["n1"], sleeping=sleeping) as rig:
        rig.power_off("n1")
        rig.wait(lambda: "down" in rig.node("n1")[0] and "not_responding" in rig.node("n2")[0])
        rig.serve()
        rig.wait_done(rig.sbatch("-w", "n[1-2]"))
        assert sorted(rig.switched("on")) == ["n1", "n2"]


def change_of_mode():
    with cluster("SlurmdTimeout=10", sleeping="schedulable") as rig:
        for rig.sleeping in ("drained", "schedulable", "drained"):
            rig.serve(policy="idle_time = 1s")
            rig.wait_all_off()
            rig.wait_done(rig.sbatch("-w", "n1"))
            assert set(rig.switched("on")) == {"n1"}
            rig.wait(lambda: rig.status()["counts"].get("off") == len(NODES))
            rig.stop_daemon()


def hidden_limit():
    """Slurm shows that a QOS lets only two of the jobs run once their nodes are up."""
    with cluster(*ACCOUNTING, files=FILES) as rig:
        rig.run("sacctmgr", "-i", "modify", "qos", "normal", "set", "GrpTRES=cpu=8")
        rig.serve()
        rig.wait_all_off()
        jobs = [rig.sbatch("-c4", "-C", "intel", script=LONG) for _ in range(6)]
        rig.wait(lambda: rig.state(jobs[1]) == "RUNNING")
        rig.wait(lambda: len(rig.powered()) == 2)
        rig.forget_switches()
        time.sleep(70)  # past a full pass of the scheduler, which rewrites the reasons
        assert not rig.switched("on")
        rig.run("scancel", jobs[0])
        rig.wait(lambda: rig.state(jobs[2]) == "RUNNING")


def submit_hook(hook, setting):
    with cluster(f"{setting}=lua", files=hook_files(hook)) as rig:
        # It never ends by itself, so a submission that waited for it would time out.
        stall = f"while [ -e {rig.dir}/stall ]; do sleep 0.5; done"
        write_script(rig.dir / "prologue", f'{sys.executable} {REPO}/bin/prologue "$@"; {stall}')
        rig.serve(manager="poll_interval = 1h")
        rig.wait_all_off()
        rig.wait(lambda: rig.status()["counts"].get("off") == len(NODES))
        time.sleep(QUIET)  # from here on, only the hook can make the daemon read
        rig.wait_done(rig.sbatch())
        (rig.dir / "stall").touch()
        rig.daemon.send_signal(signal.SIGSTOP)
        hung = rig.sbatch("-H")
        rig.stop_daemon(signal.SIGKILL)
        time.sleep(1)
        stopped = rig.sbatch("-H")
        assert rig.state(hung) == rig.state(stopped) == "PENDING"


def node_in_no_partition(sleeping):
    with cluster(sleeping=sleeping) as rig:
        rig.run("scontrol", "update", "partitionname=big", "nodes=n[5-7]")
        rig.serve(policy="idle_time = 1s\nspare_nodes = 1")
        rig.wait(lambda: len(rig.switched("off")) == 6)
        rig.wait_done(rig.sbatch("-N2"))
        rig.wait(lambda: len(rig.powered()) == 2)
        assert "n8" in rig.powered() and "n8" not in rig.switched("off")


def slurms_exclusions(sleeping):
    with cluster("SuspendExcNodes=n[3-4]:1,n2", "SuspendExcParts=big", sleeping=sleeping) as rig:
        rig.serve()
        rig.wait(lambda: len(rig.switched("off")) == 2)
        time.sleep(QUIET)
        assert sorted(rig.switched("off")) == ["n1", "n4"]
        assert "SuspendExcParts" in rig.clues("why", "n7")
        if release() < "23.02":
            return
        create = ("scontrol", "create", "reservation", "duration=60", "users=root", "start=now")
        rig.run(*create, "nodes=n5")
        rig.wait(lambda: "reserved" in rig.node("n5")[0])
        rig.reconfigure(
            *("NodeSet=gpus Nodes=n[7-8]", "SuspendExcNodes=gpus", "SuspendExcParts"),
            "SuspendExcStates=reserved",
        )
        rig.wait(lambda: len(rig.powered()) <= 3)
        time.sleep(QUIET + 30)  # past the time for which a new reservation's nodes are kept anyway
        assert rig.powered() == {"n5", "n7", "n8"}


def started_at_the_bmc_under_an_admins_drain(sleeping):
    def watts():
        return json.loads(rig.clues("why", "--json", "n1"))[0]["watts"]

    with cluster(sleeping=sleeping) as rig:
        rig.serve()
        rig.wait(lambda: rig.status()["counts"]["off"] == len(NODES))
        rig.update("n1", "state=drain", "reason=repair")
        rig.wait(lambda: rig.status()["counts"]["offline"] == 1)
        time.sleep(QUIET)
        assert watts() == 3
        rig.run(rig.dir / "bin/bootnode", "n1")
        rig.wait(lambda: watts() > 100)
        time.sleep(QUIET)
        assert "drain" in rig.node("n1")[0] and rig.powered() == {"n1"}


def installed(source):
    with cluster(sleeping="schedulable" if source == "git" else "drained") as rig:
        offline = {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(BUILD_TOOLS)}
        rig.run(sys.executable, "-m", "venv", rig.dir / "venv")
        programs, package = rig.dir / "venv/bin", f"git+file://{REPO}"
        if source == "wheel":
            rig.run(programs / "pip", "wheel", package, **offline)
            (package,) = (rig.dir / "work").glob("clues-*.whl")
        rig.run(programs / "pip", "install", package, **offline)
        if source == "git":  # the installed copy writes Slurm's programs anew
            rig.configure()
            (rig.dir / "slurm-lines.conf").unlink()
            rig.run(programs / "clues", "init")
            assert str(REPO) not in "".join(path.read_text() for path in rig.dir.glob("slurm/*"))
        rig.serve(program=[programs / "clues"])
        rig.wait_all_off()
        expect_boots(rig, "-p big --gres=gpu:1", (1, GPU))


def random_jobs(count, sleeping="drained", policy="idle_time = 1s", seed=1, settings=()):
    chance = random.Random(seed)
    with cluster(*settings, sleeping=sleeping) as rig:
        rig.serve(policy=policy)
        rig.wait(lambda: rig.switched("off"))
        for number in range(count):
            # Lulls about as long as a shutdown takes make jobs race with drains.
            time.sleep(chance.expovariate(8) + chance.uniform(1, 6) * (number % 15 == 0))
            options = chance.choice(RANDOM_OPTIONS).split()
            rig.sbatch("-t", "5", *options, script=f"sleep {chance.uniform(0, 0.5):.2f}")
        rig.wait_done(seconds=600)
        assert len(rig.jobs()) == count
        assert rig.switched("on")
        if "adaptive" not in policy:
            rig.wait_all_off()


def wide_job_among_small_ones(sleeping):
    with cluster(BRISK, sleeping=sleeping) as rig:
        rig.serve()
        rig.wait_all_off()
        small = partial(rig.sbatch, "-t", "1", "-c", "2", script="sleep 4")
        first = small()
        rig.wait(lambda: rig.state(first) != "PENDING")
        small()
        wide = rig.sbatch("-N6", "--exclusive", "-t", "1")

        def keep_submitting():
            small()
            time.sleep(1.5)
            return rig.state(wide) not in UNFINISHED

        rig.wait(keep_submitting, 180)
        rig.wait_done()


ADAPTIVE = "mode = adaptive\nboot_timeout = 40s"  # the first guess at a boot's length follows it
SCENARIOS = [  # the longest first
    case(random_jobs, 200, "schedulable", settings=[BRISK]),
    case(random_jobs, 200, "drained"),
    *(case(shapes, SHAPES[start::3]) for start in range(3)),
    case(random_jobs, 60, policy=ADAPTIVE),
    case(main_job),
    case(installed, "git"),
    case(installed, "wheel"),
    case(controller_restart),
    case(wide_job_among_small_ones, "drained"),
    case(wide_job_among_small_ones, "schedulable", full=True),
    case(off_before_the_first_install, "drained"),
    case(off_before_the_first_install, "schedulable"),
    case(reservations_and_begin_times, "drained"),
    case(reservations_and_begin_times, "schedulable"),
    case(admin_drains, "drained"),
    case(admin_drains, "schedulable", full=True),
    case(node_in_no_partition, "drained"),
    case(node_in_no_partition, "schedulable", full=True),
    case(slurms_exclusions, "drained"),
    case(slurms_exclusions, "schedulable"),
    case(started_at_the_bmc_under_an_admins_drain, "drained", full=True),
    case(started_at_the_bmc_under_an_admins_drain, "schedulable"),
    case(blocked_jobs),
    case(blocked_before_slurm_says_so),
    case(suspended_job, "drained"),
    case(suspended_job, "schedulable"),
    case(submit_hook, "job_submit", "JobSubmitPlugins"),
    case(submit_hook, "cli_filter", "CliFilterPlugins"),
    case(return_to_service, 1, full=True),
    case(return_to_service, 2),
    case(change_of_mode, full=True),
    case(hidden_limit, full=True),
    case(random_jobs, 1000, "drained", seed=2, full=True),
    case(random_jobs, 300, "schedulable", policy=ADAPTIVE, seed=3, full=True),
]


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_on_a_real_slurm(outcome, scenario, require, require_accounting):
    if scenario.func is hidden_limit:
        require_accounting()
    if scenario.func is installed:
        tools = any(BUILD_TOOLS.glob("wheel-*.whl"))
        require(tools and (REPO / ".git").exists(), "a git checkout, and .ci/install.d/slurm.sh")
    outcome(scenario)
