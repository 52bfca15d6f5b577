"""What a shed needs of the plugin, on a real Slurm: `reserve`, and the ends of running jobs."""

import sys
import time
from functools import partial

import pytest

from clues.base.nodelist import expand
from tests.support.captures import jobs_of, nodes_of
from tests.support.side_by_side import case, side_by_side
from tests.support.slurm import REPO, UNTIL_GO, Rig
from tests.support.slurm_accounting import ACCOUNTING, FILES

pytestmark = [pytest.mark.real, pytest.mark.usefixtures("with_slurm")]
outcome = side_by_side(workers=4)

cluster = partial(Rig, "SchedulerParameters=bf_interval=1,batch_sched_delay=0")


def reserve(rig, start, end, nodes=""):
    rig.plugin("reserve", "shed", str(start), str(end), *expand(nodes))


def book(rig, name, *settings):
    rig.run("scontrol", "create", "reservation", f"reservationname={name}", "users=root", *settings)


def kept_on(rig):
    nodes = nodes_of(rig.plugin("nodeinfo"))
    return [name for name, node in nodes.items() if not node.off_when_idle]


def start(rig, *options):
    job = rig.sbatch(*options, script=UNTIL_GO)
    rig.wait(lambda: rig.state(job) == "RUNNING")
    return job


def it_is_made_moved_and_removed(*settings, files=()):
    with cluster(*settings, files=files) as rig:
        rig.env["TZ"] = "Asia/Kolkata"
        busy = start(rig, "-w", "n1", "-t", "60")
        rig.update("n2", "state=drain", "reason=repair")
        rig.power_off("n3")
        rig.update("n3", "state=down", "reason=dead")
        now = int(time.time())
        steps = [
            (now + 600, now + 900, "n[1-4]"),
            (now + 600, now + 900, "n[1-4]"),
            (now + 300, now + 1200, "n[1-3,5]"),
            (now - 5000, now + 1200, "n[1-3,5]"),
            (now - 5000, now + 1300, "n[1,6]"),
            (now + 86400, now + 86500, "n[1,7]"),  # Slurm cannot move a start that has passed
        ]
        for begins, ends, nodes in steps:
            reserve(rig, begins, ends, nodes)
            ((name, found),) = rig.reservations().items()
            assert (name, int(found["EndTime"]), found["Nodes"]) == ("clues-shed", ends, nodes)
            assert max(int(found["StartTime"]), at := time.time()) == max(begins, at)
            states = {key: job.state.value for key, job in jobs_of(rig.plugin("jobinfo")).items()}
            assert states == {busy: "R", "reservation:clues-shed": "H"}  # so it boots nothing
            assert not kept_on(rig)
        for _ in range(2):
            reserve(rig, 0, 0)
            assert not rig.reservations()
        reserve(rig, now - 5000, now + 900, "n1")
        reserve(rig, now - 5000, now - 1, "n1")
        assert not rig.reservations()
        assert rig.jobs() == {busy: ("RUNNING", 0)}
        script = REPO / "plugins/slurm/slurm.reserve"
        refused = rig.attempt(sys.executable, script, "shed", "0", str(now + 900), "absent")
        assert refused.returncode == 1 and "node name" in refused.stderr


def with_accounting():
    it_is_made_moved_and_removed(*ACCOUNTING, files=FILES)


def other_reservations_keep_their_nodes_and_jobs():
    with cluster() as rig:
        book(rig, "course", "nodes=n1", "starttime=now", "duration=20")
        book(rig, "repair", "nodes=n2", "starttime=now", "duration=600", "flags=maint")
        book(rig, "counted", "nodecnt=2", "features=bigmem", "starttime=now", "duration=600")
        before, now = rig.reservations(), int(time.time())
        reserve(rig, now + 1800, now + 1900, "n[1-6]")
        book(rig, "later", "nodes=n4", "starttime=now+25minutes", "duration=60")
        for name in before:  # each job's time limit reaches into our reservation
            start(rig, f"--reservation={name}", "-t", "60")
        assert rig.reservations()["clues-shed"]["Nodes"] == "n[2-4]"
        reserve(rig, now, now + 1900, "n[1-6]")
        reserve(rig, now, now + 2000, "n[1-6]")
        rig.wait(lambda: "reserved" in rig.node("n3")[0] and "maint" in rig.node("n2")[0])
        assert kept_on(rig) == ["n2"]
        reserve(rig, 0, 0)
        assert kept_on(rig) == ["n2"]  # although Slurm drops its mark for a few seconds
        assert before.items() <= rig.reservations().items()
        assert set(rig.jobs().values()) == {("RUNNING", 0)}


def only_long_jobs_are_kept_off(sleeping):
    with cluster(sleeping=sleeping) as rig:
        rig.serve()
        rig.wait_all_off() if sleeping == "drained" else rig.wait_all_asleep()
        now = int(time.time())
        reserve(rig, now + 600, now + 900, "n[1-5]")
        barred = [rig.sbatch("-t", "30", *where) for where in (("-C", "intel"), ("-w", "n5"))]
        rig.wait_done(rig.sbatch("-t", "30"))
        assert rig.switched("on") == ["n6"]
        rig.wait_done(rig.sbatch("-t", "1", "-w", "n2"))
        assert rig.switched("on") == ["n6", "n2"]
        assert {rig.state(job) for job in barred} == {"PENDING"}
        reserve(rig, 0, 0)
        rig.wait_done()


def running_jobs_say_where_and_until_when():
    def read(job):
        found = jobs_of(rig.plugin("jobinfo"))[job]
        shown = rig.records()[job]
        assert (found.state.value, found.time) == ("R", shown.start)
        assert list(found.facts.nodes) == shown.nodes
        return found.facts.walltime

    with cluster(sleeping="schedulable", boot_time=3) as rig:
        rig.serve()
        rig.wait_all_asleep()
        submitted = time.time()
        job, endless = start(rig, "-N2", "-t", "10"), start(rig, "-p", "big")
        assert (read(job), read(endless)) == (600, 0)
        assert rig.records()[job].start >= int(submitted) + 3
        rig.run("scontrol", "update", f"jobid={job}", "timelimit=20")
        assert read(job) == 1200
        rig.run("scontrol", "suspend", job)
        assert read(job) == 0
        time.sleep(3)
        rig.run("scontrol", "resume", job)
        assert 1203 <= read(job) == rig.records()[job].end - rig.records()[job].start


SCENARIOS = [  # the longest first
    case(only_long_jobs_are_kept_off, "schedulable"),
    case(only_long_jobs_are_kept_off, "drained"),
    case(running_jobs_say_where_and_until_when),
    case(with_accounting, full=True),
    case(other_reservations_keep_their_nodes_and_jobs),
    case(it_is_made_moved_and_removed),
]


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_on_a_real_slurm(outcome, scenario, require_accounting):
    if scenario.func is with_accounting:
        require_accounting()
    outcome(scenario)
