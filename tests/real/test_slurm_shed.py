"""`clues shed` to half of a real Slurm cluster, under a stream of jobs.

It is judged by the power scripts' log and by Slurm's records. `pytest -s` prints the figures.
"""

import json
import signal
import time
from collections import Counter
from contextlib import contextmanager

import pytest

from clues.base.nodelist import expand
from tests.support.side_by_side import case, side_by_side
from tests.support.slurm import NODES, Rig

pytestmark = [pytest.mark.real, pytest.mark.usefixtures("with_slurm")]
outcome = side_by_side(workers=4)

WATTS = "busy_watts = 100\nidle_watts = 60\noff_watts = 5"
HALF, TARGET = 4, "420W"  # four nodes that are busy, and four that are off
POLICY = "idle_time = 3s\npoweroff_timeout = 20s"
WHOLE_NODE = ("-p", "all", "--exclusive")
BACKLOG = 10  # of each kind of job; more than can start at once


@contextmanager
def cluster(sleeping):
    """Its nodes have all been off once, so the daemon knows how long a shutdown takes."""
    with Rig("SchedulerParameters=bf_interval=1,batch_sched_delay=0", sleeping=sleeping) as rig:
        rig.run("scontrol", "create", "partitionname=all", "nodes=ALL")
        rig.serve(policy=POLICY, more=WATTS)
        rig.wait_all_off()
        yield rig


class Stream:
    """Keeps jobs of each kind waiting. A kind has a time limit in minutes, and a script."""

    def __init__(self, rig):
        self._rig, self._kinds = rig, {}
        self.ran_dry = False

    def add(self, name, minutes, script):
        """The backlog is watched from here on."""
        self._kinds[name] = minutes, script
        self._top_up()
        self.ran_dry = False

    def until(self, condition, seconds=200):
        def step():
            self.ran_dry |= not self._top_up()
            time.sleep(0.5)
            return condition()

        return self._rig.wait(step, seconds)

    def until_time(self, at):
        self.until(lambda: time.time() >= at)

    def _top_up(self):
        """Returns how many jobs were waiting."""
        waiting = Counter(self._rig.run("squeue", "-h", "-t", "PENDING", "-o", "%j").split())
        for name, (minutes, script) in self._kinds.items():
            for _ in range(BACKLOG - waiting[name]):
                self._rig.sbatch(*WHOLE_NODE, "-J", name, "-t", str(minutes), script=script)
        return sum(waiting.values())


def sleep_until(at):
    return f"sleep 2; while [ $(date +%s) -lt {at} ]; do sleep 1; done"


def shed(rig, *arguments):
    return json.loads(rig.clues("shed", "--json", *arguments))["sheds"]


def nodes_given_jobs(rig, since, until=float("inf"), name=None):
    jobs = (job for job in rig.records().values() if since <= job.start < until)
    return {node for job in jobs if name in (None, job.name) for node in job.nodes}


def nodes_that_have_served(rig):
    done = [job for job, (state, _) in rig.jobs().items() if state == "COMPLETED"]
    records = rig.records()
    return {node for job in done for node in records[job].nodes}


def reserved_nodes(rig):
    return {node for each in rig.reservations().values() for node in expand(each["Nodes"])}


def held_since(rig, until):
    """From when, up to this time, no more than half the nodes were powered. None if they were."""
    since = None
    for at, powered in rig.power_history():
        if at < until:
            since = (since or at) if len(powered) <= HALF else None
    return since


def all_serve_again(rig, stream, ended):
    stream.until(lambda: nodes_given_jobs(rig, ended) == set(NODES), seconds=90)
    assert not stream.ran_dry and not rig.reservations()
    rig.wait_done()  # every job has completed, and none was requeued


def restart(rig):
    rig.stop_daemon(signal.SIGKILL)
    rig.serve()


def announced(sleeping, restarts=False, notice=88, length=8):
    """Slurm's shortest time limit is a minute, so the notice must be longer."""
    with cluster(sleeping) as rig:
        stream = Stream(rig)
        stream.add("short", 1, "sleep 2")
        # Until it has timed a boot, the daemon allows minutes for one, and caps at once.
        stream.until(lambda: nodes_that_have_served(rig) == set(NODES))
        start = int(time.time()) + notice
        end = start + length
        (order,) = shed(rig, TARGET, "--at", str(start), "--for", str(length))
        assert order["code"] == "on_time", order
        reserved = stream.until(lambda: reserved_nodes(rig), seconds=10)
        reserved_at = int(time.time())  # Slurm records whole seconds
        # Without the reservation, long jobs would take every node and keep it into the shed.
        stream.add("long", 10, sleep_until(start + 3))
        ahead_of_the_rest = ("-t", "1", "--nice=-1000", "-w", min(reserved))
        rig.sbatch(*WHOLE_NODE, "-J", "short", *ahead_of_the_rest, script="sleep 50")
        for at in (start - 40, start + length / 3) if restarts else ():
            stream.until_time(at)
            restart(rig)
        stream.until_time(end)
        met_at, jobs = held_since(rig, end), rig.records().values()
        assert met_at and met_at <= start, (start, rig.power_history())
        assert len(reserved) == HALF
        assert nodes_given_jobs(rig, reserved_at, start, "short") >= reserved
        assert nodes_given_jobs(rig, reserved_at, start, "long") == set(NODES) - reserved
        assert sum(job.start < start < job.end for job in jobs) == HALF
        assert len(nodes_given_jobs(rig, start, end)) >= HALF
        all_serve_again(rig, stream, end)
        used = sum(reserved_at <= job.start < start and job.nodes[0] in reserved for job in jobs)
        print(
            f"\n{sleeping}: met {start - met_at:.1f} s early and held for {length} s; "
            f"{len(rig.jobs())} jobs, {used} of them on reserved nodes before the cut"
        )


def announced_across_restarts(sleeping):
    announced(sleeping, restarts=True, notice=100, length=40)


def unannounced(sleeping):
    """Every node is busy. Those whose jobs have the nearest limits take no more, and go."""
    with cluster(sleeping) as rig:
        soonest = {"n2", "n3", "n5", "n8"}
        for node in NODES:
            limit, gate = ("5", "first") if node in soonest else ("50", "second")
            script = f"while [ ! -e {gate} ]; do sleep 1; done"
            rig.sbatch(*WHOLE_NODE, "-w", node, "-t", limit, script=script)
        rig.wait(lambda: {state for state, _ in rig.jobs().values()} == {"RUNNING"})
        due = max(job.end for job in rig.records().values() if job.nodes[0] in soonest)
        stream = Stream(rig)
        stream.add("short", 1, "sleep 2")
        stream.until_time(time.time() + 3)
        (order,) = shed(rig, TARGET)
        assert due <= order["expected_at"] < due + 60, order
        stream.until(lambda: rig.hidden() == soonest, seconds=30)
        assert rig.powered() == set(NODES)
        (rig.dir / "work/first").touch()
        emptied = time.time()
        stream.until(lambda: rig.powered() == set(NODES) - soonest, seconds=60)
        met_by = time.time()
        assert not nodes_given_jobs(rig, emptied - 1)
        (rig.dir / "work/second").touch()
        stream.until_time(met_by + 20)
        met_at, ended = held_since(rig, time.time()), time.time()
        assert met_at and met_at <= met_by + 1, rig.power_history()
        assert len(nodes_given_jobs(rig, met_by)) >= HALF
        assert not shed(rig, "--end")
        all_serve_again(rig, stream, int(ended))
        print(f"\n{sleeping}: met {met_at - emptied:.1f} s after the jobs were told to end")


def called_off(sleeping):
    with cluster(sleeping) as rig:
        shed(rig, TARGET, "--at", "+20m", "--for", "1h")
        assert len(rig.wait(lambda: reserved_nodes(rig))) == HALF
        job = rig.sbatch("-p", "all", "-N8", "-t", "60")
        time.sleep(8)
        assert (rig.state(job), rig.switched("on")) == ("PENDING", [])
        shed(rig, "--end")
        rig.wait(lambda: not rig.reservations(), seconds=15)
        rig.wait_done(job)


SCENARIOS = [  # the longest first
    case(announced_across_restarts, "schedulable", full=True),
    case(announced_across_restarts, "drained", full=True),
    case(announced, "schedulable"),
    case(announced, "drained", full=True),
    case(unannounced, "schedulable", full=True),
    case(unannounced, "drained", full=True),
    case(called_off, "schedulable", full=True),
    case(called_off, "drained", full=True),
]


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_on_a_real_slurm(outcome, scenario):
    outcome(scenario)
