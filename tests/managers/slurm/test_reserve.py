"""What `reserve` tells Slurm, and how the other scripts read its reservation."""

import re
import time

import pytest

from clues.base.errors import InputError
from clues.base.nodelist import expand
from clues.managers.slurm.reserve import reserve
from tests.support import slurm_queue, slurm_records
from tests.support.slurm_records import cluster, record

OURS = "OVERLAP,IGNORE_JOBS,SPEC_NODES"


@pytest.fixture
def now():
    return int(time.time())


def booked(name, start, end, nodes="n[1-2]", flags=OURS):
    return f"ReservationName={name} StartTime={start} EndTime={end} Nodes={nodes} Flags={flags}\n"


def told(replay, start, end, nodes="n[1-2]", *present, **shown):
    updates = replay({"reservation": "".join(present), **shown})
    reserve(["s", str(start), str(end), *expand(nodes)])
    return updates()


def steps(commands):
    verbs = (re.match("create|delete|", command)[0] or "update" for command in commands)
    names = (re.search(r"reservationname=(\S+)", command)[1] for command in commands)
    return [f"{verb} {name}" for verb, name in zip(verbs, names)]


def test_a_repeat_changes_nothing(replay, now):
    assert not told(replay, now + 60, now + 99, "n[1-2]", booked("clues-s", now + 60, now + 99))
    assert not told(replay, now - 60, now + 99, "n[1-2]", booked("clues-s", now - 9, now + 99))


def test_the_nodes_stay_reserved_while_a_start_that_has_passed_is_moved(replay, now):
    commands = told(replay, now + 600, now + 900, "n[1-2]", booked("clues-s", now - 9, now + 99))
    assert steps(commands) == [
        "create clues-s+next",
        "delete clues-s",
        "create clues-s",
        "delete clues-s+next",
    ]


def test_removal_takes_its_helpers_and_nothing_else(replay, now):
    names = ("clues-s", "clues-s+next", "clues-s+2", "clues-s2", "s")
    commands = told(replay, 0, 0, "", *(booked(name, now, now + 99) for name in names))
    assert steps(commands) == [f"delete {name}" for name in names[:3]]


def test_a_list_too_long_for_one_argument_is_split(replay, now):
    names = {f"compute-{number:x}-{number * 7919:x}z" for number in range(10_000)}
    commands = told(replay, now + 60, now + 99, ",".join(names))
    assert steps(commands)[:2] == ["create clues-s", "create clues-s+2"]
    lists = [command.partition(" nodes=")[2] for command in commands]
    assert sorted(name for each in lists for name in expand(each)) == sorted(names)


@pytest.mark.parametrize(
    ("start", "end", "flags", "nodes"),
    [
        (-60, 3000, "", "n2"),
        (-60, 600, "", "n[1-2]"),  # it could end before the next call
        (7300, 9000, "", "n2"),
        (7500, 9000, "", "n[1-2]"),
        (-60, 9000, "MAINT", "n[1-2]"),
    ],
)
def test_nodes_that_are_left_to_another_reservation(replay, now, start, end, flags, nodes):
    theirs = booked("course", now + start, now + end, "n1", flags)
    (command,) = told(replay, now + 7200, now + 7400, "n[1-2]", theirs)
    assert command.endswith(f" nodes={nodes}")


def test_it_begins_earlier_where_jobs_may_overrun(replay):
    partitions = (
        "PartitionName=a Nodes=n2 OverTimeLimit=5\nPartitionName=b Nodes=n9 OverTimeLimit=9\n"
    )
    (command,) = told(replay, 4102444800, 4102444860, partition=partitions)
    assert "starttime=2099-12-31T23:55:00 endtime=2100-01-01T00:01:00" in command


@pytest.mark.parametrize("arguments", ["", "s 1", "a+b 1 2 n1", "s now 2 n1", "s 1 -2"])
def test_bad_arguments_change_nothing(replay, arguments):
    updates = replay({})
    with pytest.raises(InputError, match="expected NAME START END"):
        reserve(arguments.split())
    assert not updates()


def test_ours_boots_nothing_and_keeps_only_long_jobs_off(replay, now):
    shown = booked("clues-s", now + 600, now + 900)
    shown += booked("clues-course", now + 9000, now + 9900, "n3", "SPEC_NODES")  # an admin's
    replay(slurm_queue.queue({"TimeLimit": "5:00"}, {"TimeLimit": "15:00"}, reservation=shown))
    jobs = slurm_queue.read()
    wanting = {name for name, job in jobs.items() if job.state.value == "Q"}
    assert wanting == {"1", "2", "reservation:clues-course"}
    assert [set(slurm_queue.spec_of(jobs[n]).avoided or ()) for n in "12"] == [set(), {"n1", "n2"}]


def test_only_other_peoples_reservations_keep_nodes_on(replay, now):
    nodes = [record("n1", "IDLE+RESERVED"), record("n2", "IDLE+RESERVED"), record("n3", "IDLE")]
    shown = booked("clues-s", now - 9, now + 99) + booked("course", now - 9, now + 99, "n[2-3]", "")
    replay({**cluster(*nodes, SuspendExcStates="RESERVED"), "reservation": shown})
    assert [node.off_when_idle for node in slurm_records.read().values()] == [True, False, False]
