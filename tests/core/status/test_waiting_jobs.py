"""What `why` and `status` say of jobs, checked against what then happens."""

import math

import pytest

from clues.cli.screen import status_lines
from clues.core.engine import Engine
from clues.core.managers.queue import Queue
from clues.core.status import views
from clues.core.status.job_names import find_jobs
from clues.managers.lines import Reader
from clues.model.events import Tick
from clues.model.jobs import Job, JobFacts, JobState, Shape
from clues.model.settings import Manager, Settings
from tests.support.sleeping import asleep
from tests.support.world import World


class Listed(World):
    lines = ()  # of jobinfo, for jobs that never start

    def jobinfo(self, manager):
        return "\n".join([super().jobinfo(manager), *self.lines])


def timed(world, boot_time=100):
    """Every node has booted once, and is off again."""
    for machine in world.machines.values():
        machine.boot_time = boot_time
    world.submit(len(world.machines), 8, seconds=10)
    world.run(1200)
    assert not world.powered()
    return world


def rows(world):
    status = views.status(world.engine.snapshot())
    listed = [row for row in status["demand"] if row["kind"] != "reservation"]
    assert sum(row["jobs"] for row in listed) == status["managers"][0]["waiting_jobs"]
    return status["demand"]


def forecasts(world, job):
    """Each start time that was given, a few seconds apart, until the job started."""
    given = []
    while job.started_at is None:
        answers = views.why(world.run(3).engine.snapshot(), job.id)
        given += [each["start_at"] for each in answers if each["state"] != "R"]
    return given


@pytest.mark.parametrize("boot_time", [40, 100, 400])
@pytest.mark.parametrize("mode", ["drained", "schedulable"])
def test_a_job_starts_when_it_was_said_to(mode, boot_time):
    world = World(off="n[1-3]") if mode == "drained" else asleep("n[1-3]")
    job = timed(world, boot_time).submit(2, 8)
    given = forecasts(world, job)
    assert len(given) > 5 and None not in given
    assert max(abs(at - job.started_at) for at in given) < 5


def test_a_job_whose_node_is_still_shutting_down_is_told_of_that_wait_too():
    world = timed(World(off="n1", policy="min_off_time=2m"))
    world.submit(seconds=10)
    while world.state("n1") != "stopping":
        world.run(1)
    job = world.submit()
    given = forecasts(world, job)
    assert max(abs(at - job.started_at) for at in given) < 20


def test_no_time_is_made_up():
    world = World(off="n1").run(5)
    first, second = world.submit(slots=8), world.submit(slots=8)
    too_large = world.submit(slots=9)
    world.run(20)
    told = [world.why(job.id) for job in (first, second, too_large)]
    assert [each["start_at"] for each in told] == [None] * 3
    assert "no boot of such a node has been timed" in told[0]["start"]
    assert "depends on other jobs" in told[1]["start"]
    assert "cannot run" in told[2]["start"]


def test_a_boot_that_is_overdue_is_owned_up_to():
    world = timed(World(off="n1"))
    world["n1"].boot_time = math.inf
    job = world.submit()
    assert world.run(60).why(job.id)["start_at"] > world.now
    assert (
        world.run(150).why(job.id)["start"] == "not known, since a boot is taking longer than usual"
    )


def test_the_managers_estimate_serves_for_a_job_that_waits_for_busy_nodes():
    world = World(on="n1").run(5)
    world.submit(slots=8, seconds=900)
    job = world.submit(slots=8, spec=f"job_expected_start={world.now + 900:.0f}")
    expected = world.now + 900
    assert world.run(20).why(job.id)["start_at"] == pytest.approx(expected, abs=1)
    assert world.why(job.id)["start"] == "by pbs's own estimate"


def test_seven_like_jobs_on_four_nodes_have_their_own_reasons():
    world = World(on="n1", off="n[2-5]").run(5)
    ids = [world.submit(slots=8, seconds=900).id for _ in range(8)][1:]
    booting, full = rows(world.run(20))
    assert (booting["code"], booting["ids"], booting["jobs"]) == ("booting", ids[:4], 4)
    assert (full["code"], full["ids"], full["jobs"]) == ("full", ids[4:], 3)
    assert [world.why(each)["code"] for each in ids] == ["booting"] * 4 + ["full"] * 3


def test_jobs_whose_boots_are_held_back_are_told_apart_from_those_whose_boots_have_begun():
    world = World(off="n[1-4]", policy="max_booting=1").run(5)
    for _ in range(30):
        world.submit(slots=8)
    shown = [(row["code"], row["jobs"]) for row in rows(world.run(20))]
    assert shown == [("booting", 1), ("max_booting", 3), ("full", 26)]


def test_the_tasks_of_an_array_have_their_own_reasons():
    line = "pbs;60;Q;1;False;0;slots=8;job_count=7;job_known_as=60_[1-9%7]"
    world = Listed(off="n[1-4]", lines=[line]).run(20)
    assert [(row["name"], row["jobs"]) for row in rows(world)] == [
        ("60_[1-9%7]", n) for n in (4, 3)
    ]
    codes = [world.why(f"60_{task}")["code"] for task in range(1, 10)]
    assert codes == ["booting"] * 4 + ["full"] * 3 + ["blocked"] * 2
    assert "that is for 4 tasks, and the other 3" in world.why("60")["reason"]


def test_announced_jobs_are_among_the_rows_and_count_once():
    world = World(off="n[1-3]").run(5)
    world.announce(1, "slots=8", caller="ana")
    world.announce(2, "slots=8", caller="bo")
    job = world.run(1).submit(2, 8)
    shown = [(row["kind"], row["name"], row["announced_by"]) for row in rows(world.run(20))]
    assert shown == [("job", job.id, ""), ("request", "", "ana")]


def test_jobs_that_were_given_sleeping_nodes_are_among_the_rows():
    world = asleep("n[1-2]")
    job = world.submit(2, 8)
    assert [(row["code"], row["ids"]) for row in rows(world.run(20))] == [("booting", [job.id])]


def test_a_reservation_is_spoken_of_as_one():
    world = timed(Listed(off="n[1-3]"))
    begins = int(world.now + 1000)
    spec = f"hostname=n[1-3];job_count=3;job_exclusive=y;job_reservation=y;job_not_before={begins}"
    world.lines = [f"pbs;reservation:course;Q;1;False;{begins};{spec}"]
    said = []
    for seconds in (20, 820, 150):
        answer, (row,) = world.run(seconds).why("course"), rows(world)
        assert (answer["kind"], answer["start_at"]) == ("reservation", begins)
        assert (row["kind"], row["name"], row["reason"]) == (
            "reservation",
            "course",
            answer["reason"],
        )
        said.append(answer["reason"])
    assert said == [
        "it has not begun; its nodes are booted shortly before it does",
        "clues is booting 3 nodes for it",
        "its nodes are on, ready for the jobs that will use it",
    ]
    assert world.why("n2")["reason"] == "claimed: reservation course needs it"
    assert views.status(world.engine.snapshot())["managers"][0]["queued_jobs"] == 0


def test_a_drained_node_has_its_latest_reason_and_its_power():
    world = World(on="n1", off="n2").run(200)
    for name in world.machines:
        world.admin_drain(name)
    for reason in ("bad fan", "new DIMM"):
        world["n1"].extra = world["n2"].extra = f"held_by={reason}"
        assert world.run(60).why("n1")["reason"] == f"pbs holds it: {reason}"
    assert [world.why(name)["power"] for name in world.machines] == ["on", "off"]


QUEUE = """\
m;6;Q;1;False;0
m;61;R;1;False;0;job_known_as=60_1
m;60;Q;1;False;0;job_known_as=60_[2-3,10-20:5%2]
m;70;Q;1;False;0;job_known_as=70 70+0 70
m;70;Q;1;False;0;job_known_as=70 70+1 71
m;8[].head.example;Q;1;False;0
m;9[2].head;Q;1;False;0
m;12.0;R;1;False;0
m;12.1;Q;1;False;0
m;13.4;R;1;False;0
m;13;Q;1;False;0
m;default/web-1;Q;1;False;0
"""


@pytest.mark.parametrize(
    ("subject", "ids"),
    [
        *[("6", "6"), ("60", "61 60"), ("61", "61"), ("60_1", "61"), ("60_15", "60")],
        *[("60_[1-3]", "61 60"), ("60_[2-3,10-20:5%2]", "60"), ("60_11", ""), ("6_1", "")],
        *[("70", "70"), ("70+1", "70"), ("71", "70"), ("70+2", ""), ("70_1", "")],
        *[
            ("8", "8[].head.example"),
            ("8[]", "8[].head.example"),
            ("8[3].head", "8[].head.example"),
        ],
        *[("9", "9[2].head"), ("9[2]", "9[2].head"), ("9[3]", ""), ("9.other", "")],
        *[("12", "12.0 12.1"), ("12.1", "12.1"), ("13.4", "13.4"), ("13.5", "13")],
        *[("default/web-1", "default/web-1"), ("default/web", ""), ("", ""), ("60_[9-1:0]", "")],
    ],
)
def test_jobs_are_found_by_the_ids_that_their_managers_print(subject, ids):
    jobs, _, complaints = Reader("m").jobs(QUEUE)
    assert not complaints
    queue = Queue()
    for job in jobs:
        queue.update(job.id, job, 0, 180)
    found = find_jobs(queue.named_like(subject), subject)
    assert sorted(each.job.id for each in found) == sorted(ids.split())


def test_only_the_jobs_that_now_have_a_name_are_looked_at():
    def put(number, *names):
        job = Job(number, JobState.OTHER, Shape(()), facts=JobFacts(names=names))
        queue.update(number, job, 0, 180)

    def named_like(name):
        return [job.id for job in queue.named_like(name)]

    queue = Queue()
    for number in range(1, 700):
        put(str(number))
    for task in range(3):
        put(str(700 + task), f"6_{task}")
    assert named_like("6_1") == ["6", "700", "701", "702"]
    put("700", "course")
    for gone in ("6", "701"):
        queue.update(gone, None, 0, 180)
    assert (named_like("6"), named_like("course")) == (["702"], ["700"])
    put("702")
    put("701")
    assert named_like("6") == []


def test_the_time_of_an_answer_runs_on_between_steps():
    world = World(on="n1").run(25)
    wake = world.engine.next_wake()
    early, late = (views.status(world.engine.snapshot(wake - ago)) for ago in (0.5, 0.25))
    assert late["time"] - early["time"] == pytest.approx(0.25)
    ages = [each["managers"][0]["read_age"] for each in (early, late)]
    assert ages[1] - ages[0] == pytest.approx(0.25)


def test_a_job_that_has_been_given_sleeping_nodes_is_counted_for_its_manager():
    world = timed(asleep("n1"))
    world.submit()
    status = views.status(world.run(30).engine.snapshot())
    assert any(
        line.endswith("0 jobs queued, 1 waiting for boots") for line in status_lines(status, 80, 24)
    )


def test_a_job_behind_others_on_nodes_that_are_on_hears_nothing_of_sleeping_ones():
    world = asleep("n1")
    world.submit(1, 8, seconds=9000)
    job = world.run(300).submit(1, 8)
    assert world.run(30).why(job.id)["reason"].endswith("and not for a boot")


def test_a_first_read_that_is_on_time_is_not_called_stale():
    engine = Engine(Settings((Manager("slurm"),)), 0)
    engine.handle(Tick(), 0)
    assert "slurm: waiting for the first read" in status_lines(
        views.status(engine.snapshot()), 80, 24
    )
    engine.handle(Tick(), 60)
    assert "STALE" in "".join(status_lines(views.status(engine.snapshot()), 80, 24))
