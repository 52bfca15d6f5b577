"""Sheds, judged by the machines' power. A World raises if any job is lost."""

import random

import pytest

from clues.model import events
from clues.model.nodes import Power
from clues.model.settings import Mode
from tests.support.daemons import Daemons
from tests.support.metering import Metering
from tests.support.shedding import ROUND_WATTS, Drained, Schedulable
from tests.support.world import START, World

HOUR = 3600
both_modes = pytest.mark.parametrize("kind", [Drained, Schedulable])


def seeds(quick, full):
    return [*range(quick), *(pytest.param(n, marks=pytest.mark.full) for n in range(quick, full))]


def busy(kind, ends, backlog=40, **details):
    """A node for each of these times, with a job that ends then, and more jobs waiting."""
    world = kind(on=f"n[1-{len(ends)}]", **details).run(1)
    for seconds in ends:
        world.job(seconds)
    for _ in range(backlog):
        world.job(HOUR)
    return world.run(15)


@both_modes
def test_idle_nodes_go_at_once_and_the_command_says_by_when(kind):
    world = kind(on="n[1-8]", policy="spare_nodes=6;idle_time=1d").run(1)
    world.job(HOUR, vnodes=2)
    (shed,) = world.run(15).shed(300)
    assert shed["code"] == "under_way" and "5 idle nodes" in shed["reason"]
    world.run(shed["expected_at"] - world.now)
    assert len(world.powered()) == 3 and {"n1", "n2"} <= set(world.powered())
    assert world.run(15).shed_status()[0]["met"] and not world.closed()


@both_modes
def test_as_few_busy_nodes_as_will_do_are_closed_and_the_soonest_empty_first(kind):
    world = busy(kind, [9000, 600, 7000, 1200, 8000, 900])
    (shed,) = world.shed(300)
    assert world.run(10).closed() == ["n2", "n4", "n6"]
    assert "closed to new jobs" in world.why("n2")["reason"]
    assert "`clues shed`" in world.why("n2")["reason"]
    assert START + 1200 < shed["expected_at"] < START + 1400
    assert world.run(shed["expected_at"] - world.now).powered() == ["n1", "n3", "n5"]
    assert world.run(9 * HOUR).most_powered_between(shed["expected_at"], world.now) == 3
    assert all(machine.jobs for machine in map(world.__getitem__, world.powered()))


@both_modes
def test_a_node_that_empties_early_goes_in_the_place_of_a_closed_one(kind):
    world = kind(on="n[1-3]").run(1)
    for seconds, limit in ((2000, 2000), (300, 9000), (8000, 8000)):
        world.job(seconds, limit)
    world.run(15).shed(200)
    assert world.run(10).closed() == ["n1"]
    assert world.run(400).powered() == ["n1", "n3"] and not world.closed()


def test_a_closed_node_is_not_opened_while_a_job_may_still_reach_the_one_in_its_place():
    world = Drained(on="n[1-2]", hook_time=60).run(1)
    world.job(2000)
    world.job(300, limit=9000)
    world.run(15).shed(100)
    assert (world.run(320).state("n2"), world.drain_of("n1")) == ("draining", "ours")
    assert not world.run(100).closed() and world.powered() == ["n1"]


def test_a_node_whose_job_is_ending_stays_the_one_to_go_unless_that_lasts():
    world = busy(Drained, [5000, 3000])
    world.shed(100)
    (ending,) = world["n2"].jobs.values()
    world.run(30)
    ending.state = "H"
    assert world.run(120).closed() == ["n2"]
    assert world.run(300).closed() == ["n1"]


def test_one_hungry_node_is_closed_in_the_place_of_several_frugal_ones():
    world = busy(Drained, [600, 700, 900, 9000], more="[group big]\nnodes=n3\nbusy_watts=1000\n")
    world.shed(400)
    assert world.run(10).closed() == ["n3"]


def test_nodes_that_are_off_count_towards_the_target():
    world = Metering(on="n[1-10]", policy="busy_watts=500;idle_watts=200;off_watts=10").run(1)
    for _ in range(30):
        world.submit(1, 8, 600)
    world.ask(events.Shed, 2000)
    assert len(world.run(1000).powered()) == 3 and world.draw() <= 2000


def test_the_target_holds_by_the_meters_where_the_configured_watts_are_too_low():
    world = Metering(on="n[1-10]", noise=0.01).run(1)
    for _ in range(200):
        world.submit(1, 8, 600)
    world.run(300).ask(events.Shed, 2200)
    world.run(500)
    assert all(2000 < world.run(60).draw() <= 2200 for _ in range(60))


@both_modes
@pytest.mark.parametrize("how", ["by itself", "by --end"])
def test_it_ends_and_every_node_works_again(kind, how):
    world = busy(kind, [600, 600, 5000, 5000, 5000])
    world.shed(200, seconds=2000 if how == "by itself" else 0)
    assert len(world.run(1990).powered()) == 3 and len(world.closed()) == 1
    if how == "by --end":
        world.ask(events.Shed, None)
    assert not world.run(300).closed() and not world.shed_status()
    assert all(machine.jobs for machine in world.machines.values())


@both_modes
def test_a_restart_opens_no_node_and_the_record_goes_on(kind):
    world = busy(kind, [300, 2000, 9000, 9000])
    world.shed(200, seconds=HOUR)
    world.run(900).log.clear()
    world.restart()
    assert world.run(900).closed() == ["n2"]
    assert not (world.did("resume") or world.did("show") or world.did("boot"))
    world.run(2000)
    (record,) = world.sheds.values()
    assert record.seconds == pytest.approx(HOUR, abs=6) and record.peak_watts == 400
    assert record.met_at == pytest.approx(START + 2040, abs=30)
    assert record.seconds_over == pytest.approx(2020, abs=80)


@pytest.mark.parametrize("watched", [0, 100])
def test_a_shed_that_runs_out_while_the_daemon_is_down_is_on_record(watched):
    world = Daemons(on="n1").run(1)
    world.ask(events.Shed, 9000, world.now + 60, 600)
    world.run(59 + watched).stop()
    world.run(HOUR).start_again()
    (record,) = world.run(20).sheds.values()
    assert (record.end - record.start, record.seconds) == (600, pytest.approx(watched, abs=6))
    assert record.built_in_joules == pytest.approx(record.joules) and "shed_unseen" in world.codes()


def stream(world, hours, longest=2 * HOUR, seed=0):
    """More work than the cluster can do, of which most jobs end before their limit."""
    chance = random.Random(seed)
    for _ in range(int(hours * 12)):
        while sum(task.state == "Q" for task in world.tasks.values()) < 30:
            limit = chance.choice((300, 600, 1800, longest))
            world.job(round(limit * chance.uniform(0.5, 1)), limit, chance.choice((1, 1, 2)))
        world.run(300)
    return world


@pytest.mark.parametrize(
    ("kind", "reserves"), [(Schedulable, True), (Drained, True), (Drained, False)]
)
@pytest.mark.parametrize("seed", seeds(1, 30))
def test_a_shed_known_ahead_is_met_on_time_and_held(kind, reserves, seed):
    world = stream(kind(on="n[1-12]", reserves=reserves), 1, seed=seed)
    start = world.now + 3 * HOUR
    (shed,) = world.shed(600, at=3 * HOUR, seconds=HOUR)
    assert (shed["code"], shed["expected_at"]) == ("on_time", start)
    stream(world, 1.5, seed=seed).restart()
    stream(world, 3.5, seed=seed)
    assert world.most_powered_between(start, start + HOUR) == 6
    assert len(world.powered()) == 12 and not world.reservations
    assert not getattr(world, "requeued", ())
    if reserves:
        lately = (t for t in world.finished if start - 2400 < t.started_at < start)
        reserved = set(world.did("reserve")[0])
        assert any(reserved.intersection(task.hosts) for task in lately)


def test_with_many_nodes_the_cap_begins_early_enough_for_their_shutdowns():
    world = Schedulable(on="n[1-40]", policy="max_powering_off=2;idle_time=1d").run(1)
    start = world.now + HOUR
    world.shed(400, at=HOUR)
    assert len(world.run(1000).powered()) == 40
    assert world.run(HOUR).most_powered_between(start, world.now) == 4


def test_a_reservation_leaves_nodes_of_each_kind_and_is_removed_with_its_shed():
    world = Schedulable(on="g[1-2],n[1-6]", more="[group gpu]\nnodes=g[1-2]\nbusy_watts=101\n")
    world.run(1).shed(402, at=HOUR)
    ((_, _, nodes),) = world.run(600).reservations.values()
    assert len(nodes) == 4 and not {"g1", "g2"} <= set(nodes) and len(world.did("reserve")) == 1
    world.ask(events.Shed, None)
    world.restart()
    assert not world.run(60).reservations and not world.values["reservations"]


def test_the_nodes_of_someone_elses_reservation_are_reserved_last():
    world = Schedulable(on="n[1-4]")
    booking = f"job_reservation=y;job_not_before={START + 3000};hostname=n1,n2"
    world.submit(2, spec=booking, blocked=True)
    world.run(20).shed(200, at=HOUR)
    assert [nodes for _, _, nodes in world.run(20).reservations.values()] == [("n3", "n4")]


def test_a_reservation_that_fails_is_made_up_for_by_an_earlier_cap():
    world = stream(Schedulable(on="n[1-12]", reserve_error="access denied"), 1)
    start = world.now + 3 * HOUR
    world.shed(600, at=3 * HOUR, seconds=HOUR)
    assert "access denied" in world.run(300).shed_status()[0]["reason"]
    assert stream(world, 4).most_powered_between(start, start + HOUR) == 6


@both_modes
def test_a_schedule_sheds_on_its_dates_and_for_its_group(kind):
    more = """poll_interval=1m\n[group a]\nnodes=n[1-4]
[schedule peak]\nhours=12:00-14:00\ntimezone=UTC\ndates=2027-01-15\ngroup=a\nmax_nodes=1
"""
    world = kind(on="n[1-6]", more=more if kind is Schedulable else f"[manager pbs]\n{more}")
    stream(stream(world, 7, longest=HOUR).run(18 * HOUR), 5, longest=HOUR)
    noons = START + 4 * HOUR, START + 28 * HOUR
    assert [world.most_powered_between(noon, noon + 2 * HOUR) for noon in noons] == [3, 6]
    assert [record.seconds_over for record in world.sheds.values()] == [0]


def test_without_reservations_a_daily_shed_leaves_the_nodes_half_of_the_day():
    more = "[schedule peak]\nhours=09:00-10:00\ntimezone=UTC\nmax_nodes=1\n"
    world = Drained(on="n[1-2]", more=more).run(3 * HOUR)
    task = world.job(100, limit=48 * HOUR, vnodes=2)
    assert world.run(300) and task.started_at


def test_an_order_replaces_only_the_one_that_begins_when_it_does():
    world = Drained(on="n[1-6]", policy="min_nodes=6").run(1)
    world.shed(100, at=2 * HOUR, seconds=HOUR)
    world.shed(200)
    (outcome,) = world.run(300).ask(events.Shed, 400)
    assert "in the place of that to 200 W" in outcome.reason.text
    assert [len(world.run(HOUR).powered()) for _ in range(3)] == [4, 1, 4]


def test_setting_the_clock_back_does_not_lift_a_shed():
    world = Drained(on="n[1-4]", policy="min_nodes=4").run(1)
    world.shed(200)
    world.run(600).send(events.ClockSet(-2 * HOUR))
    assert len(world.run(600).powered()) == 2


@both_modes
def test_a_node_that_could_not_be_booted_again_is_passed_over(kind):
    world = kind(on="n[1-3]")
    world["n1"].way_back = "its BMC is not in the table"
    for seconds in (600, 1200, 9000, *[HOUR] * 9):
        world.run(1).job(seconds)
    world.run(15).shed(200)
    assert world.run(1500).powered() == ["n1", "n3"] and world["n1"].jobs


@both_modes
def test_a_node_whose_bmc_has_died_goes_on_counting(kind):
    world = busy(kind, [600, 1200, 1800, 2400])
    world["n1"].bmc = Power.UNKNOWN
    world.shed(300)
    since = world.run(HOUR).now
    assert world.run(3 * HOUR).most_powered_between(since, world.now) == 3


@both_modes
@pytest.mark.parametrize("policy", ["min_on_time=40m", "boot_timeout=20m"])
def test_a_boot_at_the_last_moment_does_not_make_it_late(kind, policy):
    world = kind(on="n[1-4]", policy=f"idle_time=1m;{policy}", reserves=True)
    for machine in world.machines.values():
        machine.boot_time = 400
    start = world.run(1).now + 3 * HOUR
    world.shed(100, at=3 * HOUR)
    while world.now < start + 600:
        world.job(20, vnodes=4)
        world.run(970)
    assert world.most_powered_between(start, world.now) <= 1


def test_only_a_job_that_can_run_brings_the_cap_forward_and_only_while_it_is_there():
    world = Drained(on="n[1-4]", policy="min_nodes=4").run(1)
    world.job(60, limit=240 * HOUR, vnodes=99)
    world.run(15).shed(200, at=48 * HOUR)
    assert len(world.run(600).powered()) == 4
    world.job(900, limit=240 * HOUR)
    assert [len(world.run(seconds).powered()) for seconds in (600, 900)] == [2, 4]


def test_a_window_that_is_shut_at_the_start_is_named():
    more = "[schedule night]\nhours=00:00-09:00\ntimezone=UTC\n"
    world = Schedulable(on="n[1-2]", policy="power_off_during=night;min_nodes=2", more=more).run(1)
    assert "only during schedule night" in world.shed(100, at=5 * HOUR, seconds=60)[0]["reason"]
    assert world.run(2 * HOUR).shed(100, at=17 * HOUR)[1]["code"] == "on_time"


def test_nodes_not_yet_seen_at_work_count_as_their_like_and_a_guess_is_named():
    world = Metering(on="n[1-10]", policy="idle_time=1d", noise=0.01).run(300)
    world.ask(events.Shed, 2200, world.now + HOUR)
    assert world.status()["sheds"][0]["built_in_nodes"] == 10
    world.submit(1, 8, 300)
    assert world.run(HOUR).status()["sheds"][0]["built_in_nodes"] == 0
    for _ in range(20):
        world.submit(1, 8, HOUR)
    world.restart()
    assert 2000 < world.run(300).draw() <= 2200 and not world.did("boot")


def test_it_says_why_it_cannot_tell():
    world = Drained(on="n[1-3]").run(1)
    for limit in (900, 0, 0):
        world.job(900, limit)
    (shed,) = world.run(15).shed(100)
    assert shed["expected_at"] is None and "n2 have no time limit" in shed["reason"]
    world.ask(events.Exclude, ["n2", "n3"], True)
    assert "may not switch off n[2-3]" in world.shed_status()[0]["reason"]
    world.ask(events.SetMode, Mode.PAUSED)
    assert "paused" in world.warnings()[0] and not world.run(2000).closed()
    assert len(world.powered()) == 3


def test_a_shed_that_jobs_will_make_late_says_so():
    world = busy(Schedulable, [5000, 6000])
    (shed,) = world.shed(100, at=HOUR)
    assert shed["code"] == "late" and "late" in world.warnings()[0]
    assert world.run(shed["expected_at"] - world.now).powered() == ["n2"]


def test_nodes_on_which_jobs_preempt_are_neither_closed_nor_reserved():
    world = busy(Schedulable, [600, 600], preempts=True)
    (shed,) = world.shed(100, at=HOUR)
    assert shed["code"] == "out_of_reach" and not world.run(2 * HOUR).did("reserve")
    assert not world.did("hide")


def test_a_dry_run_reserves_and_closes_nothing():
    world = busy(Schedulable, [600, 600], policy="dry_run=on")
    assert world.shed(100, at=HOUR)[0]["code"] == "dry_run"
    assert {verb for _, verb, _ in world.run(2 * HOUR).log} == {"read"}


def test_a_shed_that_is_over_already_is_refused():
    world = Drained(on="n1", policy=ROUND_WATTS).run(1)
    for times in ((world.now - 700, 600), (world.now - 365 * 24 * HOUR, 0)):
        (outcome,) = world.ask(events.Shed, 0, *times)
        assert not outcome.done and not world.shed_status()


@both_modes
@pytest.mark.parametrize("seed", seeds(3, 200))
def test_no_run_of_orders_and_restarts_loses_a_job_or_strands_a_node(kind, seed):
    chance = random.Random(seed)
    policy = chance.choice(("idle_time=1m", "spare_nodes=2", "max_nodes=5", "mode=adaptive"))
    world = kind(on="n[1-4]", off="n[5-8]", policy=policy, reserves=chance.random() < 0.6).run(200)
    for _ in range(60):
        name, delay = f"n{chance.randint(1, 8)}", chance.choice((0, 0, 200, 3000))
        order = chance.randrange(9) * 100, delay, chance.choice((0, 300, 2000))
        what = chance.choice(("job",) * 6 + ("shed", "shed", "end", "restart", "disable", "mode"))
        if what == "job":
            world.job(chance.randint(20, 900), chance.choice((0, 900)), chance.choice((1, 1, 3)))
        elif what == "shed":
            world.shed(*order)
        elif what == "end":
            world.ask(events.Shed, None)
        elif what == "restart":
            world.restart()
        elif what == "disable":
            world.ask(events.Exclude, [name], chance.random() < 0.5)
        else:
            world.ask(events.SetMode, chance.choice([*Mode, Mode.RUNNING]))
        world.run(chance.expovariate(1 / 100)).shed_status()
    world.ask(events.SetMode, Mode.RUNNING)
    world.ask(events.Exclude, list(world.machines), False)
    world.shed(300)
    since = world.run(HOUR).now
    assert world.run(HOUR).most_powered_between(since, world.now) <= 3
    world.ask(events.Shed, None)
    last = world.job(60, vnodes=5)
    assert not world.run(2 * HOUR).tasks and last.started_at
    assert not (world.closed() or world.reservations or getattr(world, "requeued", ()))


def test_a_shed_overrules_an_earlier_poweron():
    world = World(off="n[1-4]", policy="idle_time=1h", more="idle_watts = 100\noff_watts = 0\n")
    world.run(10).ask(events.Switch, list(world.machines), True)
    assert len(world.run(120).powered()) == 4
    world.ask(events.Shed, 0.0)
    assert world.run(300).powered() == []
