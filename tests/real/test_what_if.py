"""The what-if against a real Slurm: its files, its accounting, and what its nodes really do."""

import json
import os
import shutil
import signal
import time
from pathlib import Path
from typing import NamedTuple

import pytest

from clues.simulator.replay import replay
from clues.simulator.scenario import Scenario
from clues.simulator.sites.cluster_file import read_cluster
from clues.simulator.workload import Ask, JobTable, LoggedJob, Workload
from tests.support.scripts import write_script
from tests.support.slurm import AVAILABLE, NEEDS, REPO, Rig
from tests.support.slurm_accounting import ACCOUNTING, FILES

pytestmark = pytest.mark.real

ODD_NODES = Path(__file__).parents[1] / "simulator/scontrol/odd/odd-rig.conf"
SYSTEM_PYTHON = Path("/usr/bin/python3")
IDLE_TIME = 8
# Slurm's usual pauses of seconds are nothing beside a real boot, but would be much in this stream.
BRISK = "SchedulerParameters=bf_interval=1,batch_sched_delay=0"


class Submission(NamedTuple):
    at: float
    run: float
    partition: str = "batch"
    nodes: int = 1
    cpus: int = 1  # this and the rest are of each node
    memory: int = 500
    gpus: int = 0


STREAM = [
    Submission(0, 12, cpus=2),
    Submission(1, 6),
    Submission(2, 10, "big", cpus=2, gpus=1),
    Submission(3, 8, cpus=3),
    Submission(8, 6, "big", cpus=2, gpus=1),
    Submission(10, 8, memory=40000),
    Submission(12, 4, memory=7800),
    Submission(14, 5, cpus=2, memory=20000),
    Submission(38, 8, nodes=3, cpus=2),
    Submission(40, 6, cpus=2),
    Submission(41, 7, "big", nodes=2, cpus=4, gpus=1),
    Submission(47, 9, cpus=6),
    Submission(48, 4, "big", gpus=1),
    Submission(50, 3, nodes=2),
    Submission(57, 5, cpus=4),
    Submission(58, 4, "big", gpus=2),
]
TRIAL = Submission(0, 2, "big", nodes=2)


class Powered(NamedTuple):
    node_seconds: float
    boots: int


@pytest.fixture(scope="module", autouse=True)
def _slurm(require):
    require(AVAILABLE, NEEDS)


def test_slurm_conf_and_scontrol_give_the_same_cluster():
    files = {"odd-rig.conf": ODD_NODES.read_text()}
    with Rig("GresTypes=gpu,mps", "Include odd-%c.conf", nodes=["n7"], files=files) as rig:
        ours, shown = read_cluster(rig.dir / "slurm.conf"), rig.dir / "shown.txt"
        assert len(ours.nodes) == 26
        for options in ("--all",), ("--all", "--oneliner"), ("--all", "--details"):
            shown.write_text(rig.run("scontrol", *options, "show", "nodes"))
            assert read_cluster(shown).nodes == ours.nodes
            with shown.open("a") as file:
                file.write(rig.run("scontrol", *options, "show", "partitions"))
                file.write(rig.run("scontrol", "show", "config"))
            assert read_cluster(shown)._replace(notes=()) == ours._replace(notes=())


@pytest.mark.full
def test_a_replay_agrees_with_slurm_under_the_daemon():
    with Rig(BRISK, sleeping="schedulable", boot_time=3, nodes=[]) as rig:
        rig.serve(policy=f"idle_time = {IDLE_TIME}s")
        rig.wait_all_asleep()
        scenario = measure_a_cycle(rig)
        start, submitted = run_stream(rig)
        real = Powered(powered_seconds(rig.power_history(), start), len(rig.switched("on")))
        end = time.time()
        cluster = read_cluster(rig.dir / "slurm.conf")
    jobs = [logged(each, cluster) for each in submitted]
    shared = in_a_replay(Workload(jobs, cluster, start, end), scenario)
    # To show that the stream can tell a wrong model from a right one.
    widened = [job._replace(ask=job.ask._replace(cpus=0)) for job in jobs]
    whole = in_a_replay(Workload(widened, cluster, start, end), scenario)
    print(f"Slurm: {real}\nreplay: {shared}\nwith whole nodes: {whole}\n{scenario}")
    assert real.boots >= 10
    assert tuple(shared) == pytest.approx(tuple(real), rel=0.15)
    assert tuple(whole) != pytest.approx(tuple(real), rel=0.15)


def in_a_replay(workload, scenario):
    """A replay begins with every node on, so an early job gives it time to switch them off."""
    jobs = JobTable([LoggedJob(workload.start - 600, Ask(1, 1), 1), *workload.jobs])
    history = replay(workload._replace(jobs=jobs), scenario)
    always_on = len(workload.cluster.nodes) * (workload.end - workload.start)
    return Powered(always_on - sum(period.off for period in history.usage), history.boots)


def submit(rig, job):
    """Its script leaves the times at which it began and ended, finer than Slurm keeps them."""
    sizes = f"-N{job.nodes}", f"--ntasks-per-node={job.cpus}", f"--mem={job.memory}"
    gpus = [f"--gres=gpu:{job.gpus}"] if job.gpus else []
    stamp = "date +%s.%N >>times-$SLURM_JOB_ID"
    script = f"{stamp}; sleep {job.run}; {stamp}"
    return rig.sbatch("-p", job.partition, "--time=1", *sizes, *gpus, script=script)


def measure_a_cycle(rig):
    """Before the stream, as a site would: how long one job's nodes take to come and to go."""
    job = submit(rig, TRIAL)
    rig.wait_done(job)
    rig.wait(lambda: not rig.power_history()[-1][1])
    rig.wait_all_asleep()
    began, ended = map(float, (rig.dir / f"work/times-{job}").read_text().split())
    _, (switched_on, _), *_, (switched_off, _) = rig.power_history()
    return Scenario(
        idle_time=IDLE_TIME,
        boot_time=began - switched_on,
        shutdown_time=switched_off - ended - IDLE_TIME,
    )


def run_stream(rig):
    """Its start, and its jobs with the times at which Slurm took them."""
    start, submitted = time.time(), []
    for job in STREAM:
        time.sleep(max(0, start + job.at - time.time()))  # the stream's own pace
        submit(rig, job)
        submitted.append(job._replace(at=time.time()))
    rig.wait_done()
    rig.wait(lambda: not rig.power_history()[-1][1])
    return start, submitted


def powered_seconds(history, start):
    steps = zip(history, history[1:])
    return sum(len(nodes) * (until - at) for (at, nodes), (until, _) in steps if at >= start)


def logged(job, cluster):
    eligible = cluster.partitions[job.partition].nodes
    ask = Ask(job.nodes, job.cpus, job.memory, job.gpus, eligible, job.partition)
    return LoggedJob(job.at, ask, job.run, walltime=60)


@pytest.mark.full
def test_an_ordinary_user_asks_slurm_itself(require):
    require(all(map(shutil.which, ("slurmdbd", "mariadbd"))), "slurmdbd and MariaDB")
    require(SYSTEM_PYTHON.exists(), "a Python that any user can run")
    limited = {**FILES, "slurmdbd.conf": FILES["slurmdbd.conf"] + "MaxQueryTimeRange=2-0\n"}
    settings = [line for line in ACCOUNTING if "Enforce" not in line]
    with Rig(*settings, "AccountingStorageTRES=gres/gpu", files=limited) as rig:
        for part in ("bin", "clues"):
            ignored = shutil.ignore_patterns("__pycache__")
            shutil.copytree(REPO / part, rig.dir / "clone" / part, ignore=ignored)
        make_six_days_of_jobs(rig)
        rig.sbatch("-n2", script="sleep 600")  # slurmdbd hears of it only after scontrol shows it

        done = what_if_as(rig, "nobody")
        assert done.returncode == 0, done.stderr
        answer = json.loads(done.stdout)
        assert (answer["nodes"], answer["cluster_from"]) == (8, "description")
        assert answer["jobs"] in (6, 7)  # the last may not have run for a second yet
        assert "listed twice" not in answer["skipped"]
        assert answer["days"] == pytest.approx(6, abs=0.02)
        assert "sacct lists no job that ended earlier" in " ".join(answer["notes"])
        assert list((rig.dir / "work").iterdir()) == []

        restart_slurmdbd(rig, "PrivateData=jobs")
        done = what_if_as(rig, "nobody")
        assert done.returncode and not done.stdout
        assert "PrivateData=jobs in slurmdbd.conf hides other users' jobs" in done.stderr
        rig.run("sacctmgr", "-i", "add", "user", "daemon", "account=root", "adminlevel=operator")
        assert json.loads(what_if_as(rig, "daemon").stdout)["jobs"] >= 6

        # The guard that needs no setting: here sacctmgr tells nothing.
        write_script(rig.dir / "stand-ins/sacctmgr", "exit 1")
        done = what_if_as(rig, "nobody", PATH=f"{rig.dir}/stand-ins:{rig.env['PATH']}")
        assert "that sacct does not list" in done.stderr

        rig.reconfigure("PrivateData=nodes")
        restart_slurmdbd(rig, "PrivateData=events")
        assert "PrivateData=nodes hides the nodes" in what_if_as(rig, "nobody").stderr
        done = what_if_as(rig, "nobody", "--cluster", rig.dir / "slurm.conf")
        assert json.loads(done.stdout)["jobs"] == 7


def make_six_days_of_jobs(rig):
    """Real jobs, moved in the database to one a day. The fourth runs for two days."""
    rig.wait_done(*(rig.sbatch("-pbig", "--gres=gpu:1", script="sleep 1") for _ in range(6)))
    rig.wait(lambda: rig.run("sacct", "-nX", "-o", "State").count("COMPLETED") == 6)
    shift = "(7 - id_job) * 86400"
    moves = [f"time_{each} = time_{each} - {shift}" for each in ("submit", "eligible", "start")]
    moves.append(f"time_end = time_end - {shift} + (id_job = 4) * 2 * 86400")
    database = "--no-defaults", f"--socket={rig.dir}/run/db.sock", "slurm_acct_db"
    rig.run("mariadb", *database, "-e", f"UPDATE rig_job_table SET {', '.join(moves)}")


def what_if_as(rig, user, *options, **env):
    """From a clone that the user cannot write to, with variables that would mislead sacct."""
    own = {"TZ": "XXX-13", "SLURM_TIME_FORMAT": "relative", "SLURM_CLUSTERS": "other"}
    return rig.attempt(
        *("setpriv", f"--reuid={user}", "--regid=nogroup", "--clear-groups"),
        *("env", "-u", "CLUES_CONFIG"),
        *(SYSTEM_PYTHON, rig.dir / "clone/bin/clues", "simulate", "--from-slurm", "--json"),
        *options,
        **own,
        **env,
    )


def restart_slurmdbd(rig, line):
    conf, pid = rig.dir / "slurmdbd.conf", int((rig.dir / "run/slurmdbd.pid").read_text())
    conf.write_text(conf.read_text().partition("PrivateData")[0] + f"{line}\n")
    os.kill(pid, signal.SIGTERM)
    rig.wait(lambda: not os.path.exists(f"/proc/{pid}/ns/net"))
    rig.run("sh", "-c", "slurmdbd </dev/null >/dev/null 2>&1")
    rig.wait(lambda: rig.attempt("sacct").returncode == 0)
