"""A wrong guess corrects itself, within bounds. The jobs here need more than their plugin shows."""

from itertools import product

import pytest

from tests.support.hidden_needs import Secretive
from tests.support.world import START

HOUR, DAY = 3600, 86400
STALL = 180
TRY = 180 + 60  # a boot, and the poll and scripts around it
KINDS = {"a": "keywords=plain", "b": "keywords=ib", "c": "queues=long", "d": "keywords=switch:2"}


def mixed(each=20, **details):
    world = Secretive(off=",".join(f"{kind}[01-{each:02}]" for kind in KINDS), **details)
    for name, machine in world.machines.items():
        machine.extra, machine.boot_time = KINDS[name[0]], 180
    return world.run(20)


def like(count=200, **details):
    world = Secretive(off=f"n[001-{count:03}]", **details)
    for machine in world.machines.values():
        machine.boot_time = 180
    return world.run(20)


def of_kind(letter):
    return lambda machine: machine.name[0] == letter


def waited(task):
    return task.started_at - task.submitted_at


@pytest.mark.parametrize("kind", "bcd")
def test_a_job_that_needs_another_kind_gets_it_at_the_first_widening(kind):
    world = mixed()
    task = world.submit(vnodes=2, only=of_kind(kind))
    world.run(1800)
    assert waited(task) < TRY + STALL + TRY
    assert len(world.did("boot")) == 4 + 3 * 2


@pytest.mark.parametrize("times", [2, 3, 4, 8])
def test_a_job_that_needs_more_nodes_starts_within_half_an_hour(times):
    world = like()
    task = world.submit(vnodes=3, slots=8, times=times)
    world.run(1800)
    assert task.started_at and len(world.did("boot")) < 2 * 3 * times


def test_a_job_that_needs_more_nodes_of_another_kind_starts_within_half_an_hour():
    world = mixed()
    task = world.submit(slots=8, times=4, only=of_kind("c"))
    assert world.run(1800) and task.started_at


def test_nodes_that_are_all_unlike_are_doubled_all_the_same():
    world = like(60)
    for name, machine in world.machines.items():
        machine.extra = f"keywords=serial-{name}"
    task = world.submit(vnodes=12, slots=8, times=4)
    assert world.run(1800) and task.started_at


def test_a_job_that_does_not_start_beside_another_gets_an_empty_node():
    world = like(4)
    world.submit(seconds=DAY)
    task = world.run(600).submit(alone=True)
    world.run(600)
    assert waited(task) < 30 + STALL + TRY


def test_among_many_switches_a_rare_kind_of_node_is_tried_early():
    world = like(200)
    for number, machine in enumerate(world.machines.values()):
        machine.extra = f"keywords=switch:{number // 4}"
    world["n199"].gpus = 2
    task = world.run(20).submit(only=lambda machine: machine.gpus)
    assert world.run(700) and task.started_at


def test_a_job_that_only_one_of_many_like_nodes_will_take_starts_in_the_end():
    world = like(40, more="[manager pbs]\npoll_interval = 1m")
    task = world.submit(only=lambda machine: machine.name == "n037")
    assert world.run(12 * HOUR) and task.started_at
    assert world.most_on <= 8
    again = world.submit(only=task.only)
    assert world.run(300) and again.started_at


def test_a_job_is_widened_for_within_its_own_zone():
    world = like(24)
    for number, machine in enumerate(world.machines.values()):
        machine.extra = f"rack=r{number % 2}"
    task = world.run(20).submit(vnodes=2, spec="job_same=rack", blocked=True)
    racks = [world[name].extra for name in world.run(TRY + STALL + TRY).powered()]
    assert sorted(map(racks.count, set(racks))) == [2, 4] and not task.started_at


def test_only_nodes_that_the_job_may_use_are_tried():
    world = mixed()
    world.submit(spec="keywords=ib", blocked=True)
    assert {name[0] for name in world.run(2 * HOUR).did("boot")} == {"b"}


@pytest.mark.parametrize("kind", "bcd")
def test_a_cap_is_kept_and_the_job_still_starts(kind):
    world = mixed(policy="max_nodes=2", more="[manager pbs]\npoll_interval = 1m")
    task = world.submit(slots=8, times=2, only=of_kind(kind))
    assert world.run(DAY) and task.started_at
    assert world.most_on == 2


@pytest.mark.parametrize("slots", [7, 8], ids=["unlike", "like"])
def test_other_jobs_that_keep_taking_the_nodes_do_not_hold_up_the_widening(slots):
    world = mixed(each=40)
    task = world.submit(slots=8, only=of_kind("d"), times=4)
    for _ in range(45):
        world.run(60).submit(slots=slots, seconds=400)
    assert task.started_at


@pytest.mark.parametrize("apart", [30, 60, 100])
def test_a_stream_of_like_jobs_that_do_start_does_not_hide_one_that_does_not(apart):
    world = mixed(lazy=True)
    task = world.submit(slots=8, only=of_kind("d"))
    for second in range(0, 1800, 10):
        if second % apart == 0:
            world.submit(slots=8, seconds=100)
        if second % 30 == 20:
            world.schedule_now()
        world.run(10)
    assert task.started_at and waited(task) < 1200


def test_the_end_of_the_users_other_jobs_does_not_hide_that_a_widening_worked():
    world = mixed()
    for number in range(30):
        world.submit(spec="keywords=plain", seconds=30 * number + 30)
    world.submit(only=of_kind("c"), seconds=HOUR)
    assert "learned" in world.run(1200).codes()


# What it may cost


def test_a_job_that_nothing_starts_has_at_most_eight_times_its_size_of_any_kind():
    world = mixed(each=30, more="[manager pbs]\npoll_interval = 1m")
    world.submit(vnodes=2, blocked=True)
    most = dict.fromkeys(KINDS, 0)
    for _ in range(DAY // 60):
        on = [name[0] for name in world.run(60).powered()]
        most = {kind: max(most[kind], on.count(kind)) for kind in KINDS}
    assert most == dict.fromkeys(KINDS, 16)
    assert world.node_hours < 0.1 * 120 * 24


@pytest.mark.parametrize(
    ("sizes", "apart", "idle_time"),
    [
        (range(1, 9), 0, "10m"),
        ([8] * 8, 200, "1m"),
        *(
            pytest.param(*case, marks=pytest.mark.full)
            for case in product(([1] * 8, [8] * 8, range(1, 9)), (0, 1000, 2500), ("1m", "2h"))
        ),
    ],
)
def test_eight_small_jobs_that_never_start_keep_at_most_twelve_of_200_on(sizes, apart, idle_time):
    world = like(policy=f"idle_time={idle_time}", more="[manager pbs]\npoll_interval = 2m")
    for slots in sizes:
        world.submit(slots=slots, blocked=True)
        world.run(apart)
    assert world.run(5 * HOUR).most_on <= 12
    assert len(set(world.did("boot"))) > 12


@pytest.mark.parametrize("policy", ["min_on_time=3h", "power_off_during=night"])
def test_nodes_that_may_not_go_off_count_against_the_bound(policy):
    more = (
        "[manager pbs]\npoll_interval = 2m\n[schedule night]\nhours = 22:00-23:00\ntimezone = UTC"
    )
    world = like(policy=policy, more=more)
    world.submit(blocked=True)
    assert world.run(6 * HOUR).most_on == 8


def test_a_thousand_jobs_behind_a_hidden_limit_cost_a_few_boots_a_try():
    world = like(100, most_running=0, more="[manager pbs]\npoll_interval = 1m")
    for number in range(1000):
        world.submit(slots=8, seconds=100 + number % 7 * 30)
    world.most_running = 4
    world.run(HOUR / 2).most_on = 0
    assert world.run(4 * HOUR).most_on <= 4 + 8


def test_when_the_limit_is_lifted_the_queue_gets_the_cluster_again():
    world = like(64, most_running=2)
    for _ in range(70):
        world.submit(slots=8, seconds=DAY)
    assert len(world.run(1500).powered()) == 2
    world.most_running = 1000
    assert len(world.run(HOUR).powered()) == 64
    assert "learned" not in world.codes()


def test_a_stream_of_blocked_jobs_does_not_keep_a_widening_going():
    world = like(policy="idle_time=1m")
    for _ in range(36):
        world.submit(blocked=True)
        world.run(600)
    assert world.node_hours < 6 * 2.5


def test_a_newcomer_does_not_wait_out_the_back_off_of_older_jobs_of_its_shape():
    world = mixed(more="[manager pbs]\npoll_interval = 1m")
    world.submit(blocked=True)
    task = world.run(7 * HOUR).submit(only=of_kind("d"))
    assert world.run(1800) and task.started_at


def test_another_users_job_gets_its_lap_at_once():
    world = mixed()
    world.submit(spec="job_user=ann", blocked=True)
    task = world.run(1800).submit(spec="job_user=bob", only=of_kind("d"))
    assert world.run(900) and task.started_at


# The scheduler's pass


def test_the_scheduler_is_asked_for_a_pass_before_a_job_is_blamed():
    world = like(8, lazy=True)
    task = world.submit()
    world.run(HOUR)
    assert waited(task) < TRY + STALL / 2
    assert world.did("boot") == ["n001"] and world.did("pass") == ["pbs"]


def test_no_pass_is_asked_for_while_jobs_start_nor_in_a_dry_run():
    world = like(8)
    world.submit()
    assert not world.run(HOUR).did("pass")
    world = Secretive(on="n1", policy="dry_run=on")
    world.submit(blocked=True)
    assert not world.run(HOUR).did("pass")


# Lessons


def boots_for_the_next(world, **needs):
    world.run(2 * HOUR)
    assert not world.powered()
    before = len(world.did("boot"))
    task = world.submit(**needs)
    world.run(1800)
    return world.did("boot")[before:], waited(task)


@pytest.mark.parametrize(
    ("needs", "boots"),
    [
        ({"only": of_kind("c")}, 1),
        ({"vnodes": 2, "times": 2}, 4),
        ({"slots": 8, "times": 3, "only": of_kind("b")}, 3),
    ],
)
def test_what_started_a_job_is_guessed_first_next_time_and_after_a_restart(needs, boots):
    world = mixed()
    world.submit(**needs)
    world.run(HOUR).restart()
    booted, wait = boots_for_the_next(world, **needs)
    assert len(booted) == boots and wait < TRY


def test_jobs_that_each_need_a_node_to_themselves_all_start_soon():
    world = like(40)
    tasks = [world.submit(alone=True, seconds=DAY) for _ in range(30)]
    world.run(1800)
    assert all(task.started_at for task in tasks) and len(world.did("boot")) == 30


def test_a_lesson_is_one_users_and_lasts_a_week():
    world = mixed(more="[manager pbs]\npoll_interval = 30m")
    world.submit(spec="job_user=ann", only=of_kind("c"))
    world.run(2 * HOUR)
    assert boots_for_the_next(world, spec="job_user=bob")[0][0][0] == "a"
    assert boots_for_the_next(world, spec="job_user=ann")[0][0][0] == "c"
    assert boots_for_the_next(world.run(7 * DAY), spec="job_user=ann")[0][0][0] == "a"


def test_a_lesson_that_does_not_help_is_dropped():
    world = mixed(lazy=True)
    world.submit(only=of_kind("c"))
    world.run(HOUR).submit(spec="keywords=plain", seconds=DAY)
    boots = []
    for _ in range(5):
        before = len(world.run(HOUR).did("boot"))
        world.submit()
        world.run(60).schedule_now()
        boots.append(len(world.run(600).did("boot")) - before)
    assert boots == [1, 1, 1, 0, 0]


def test_a_lesson_from_a_coincidence_serves_only_eight_jobs():
    world = mixed(each=30)
    world.submit(slots=8, only=of_kind("c"))
    for of_the_lesson in (8, 0):
        before = len(world.run(2 * HOUR).did("boot"))
        tasks = [world.submit(slots=8) for _ in range(20)]
        booted = world.run(HOUR).did("boot")[before:]
        assert sum(name[0] == "c" for name in booted) == of_the_lesson and len(booted) <= 20
        assert all(waited(task) < TRY + STALL / 2 for task in tasks)


def test_a_lesson_that_is_learned_twice_serves_every_job():
    world = mixed(each=30)
    world.submit(slots=8, only=of_kind("c"))
    world.run(2 * HOUR)
    for patience in (1800, TRY + STALL / 2, TRY + STALL / 2):
        tasks = [world.submit(slots=8, only=of_kind("c"), seconds=HOUR) for _ in range(20)]
        world.run(3 * HOUR)
        assert all(waited(task) < patience for task in tasks)


def test_a_wrong_lesson_is_replaced():
    world = mixed()
    world.submit(only=of_kind("c"))
    boots_for_the_next(world, only=of_kind("b"))
    assert [name[0] for name in boots_for_the_next(world, only=of_kind("b"))[0]] == ["b"]


# The story


def test_why_tells_the_story():
    world = mixed(start=START)
    first, second = (world.submit(only=of_kind("c"), seconds=HOUR) for _ in range(2))
    said = world.run(TRY + STALL + 60).why(first.id)
    assert said["code"] == "widened" and said["booting"] == ["a02", "b01", "c01", "d01"]
    assert "did not start on a01, so it is offered a02,b01,c01,d01 as well" in said["reason"]
    assert "widening 1 of 3" in said["reason"]
    assert f"tried for job {first.id} first" in world.why(second.id)["reason"]
    assert f"job {first.id} did not start on other nodes" in world.why("c01")["reason"]
    assert f"job {first.id} started only on c01" in world.run(300).why(first.id)["reason"]
    third = world.run(2 * HOUR).submit(only=of_kind("c"))
    assert f"since job {first.id} started only on c01" in world.run(60).why(third.id)["reason"]


def test_why_names_what_was_tried_in_vain():
    world = like(20)
    task = world.submit(blocked=True)
    said = world.run(1800).why(task.id)
    assert said["code"] == "claim_lapsed" and "did not start on n[001-008]" in said["reason"]
    assert world.codes().count("widened") == 3


def test_why_does_not_say_that_a_newcomer_was_tried_on_nodes_that_were_off():
    world = like(20)
    world.submit(blocked=True)
    task = world.run(1800).submit(blocked=True)
    said = world.run(TRY + STALL).why(task.id)["reason"]
    assert "n[001-008] were tried in vain for a job like it; next try in" in said


def test_a_widening_from_beside_another_job_is_logged():
    world = like(4)
    world.submit(seconds=DAY)
    world.run(600).submit(alone=True)
    assert world.run(600).codes().count("widened") == 1


def test_the_whole_delay_of_a_wrong_guess_is_reported_as_a_wait():
    world = mixed()
    task = world.submit(only=of_kind("c"))
    (wait,) = world.run(900).waits
    assert wait.seconds == pytest.approx(waited(task), abs=20)
