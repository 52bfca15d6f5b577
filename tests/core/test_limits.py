"""Spares, limits, schedules and what admins ask for."""

from datetime import datetime
from zoneinfo import ZoneInfo

import pytest

from clues.core.status import views
from clues.model import events
from clues.model.settings import Mode
from tests.support.sleeping import Sleeping
from tests.support.world import World

MADRID = ZoneInfo("Europe/Madrid")
OFFICE = "[schedule office]\ndays = mon-fri\nhours = 08:00-18:00\ntimezone = Europe/Madrid\n"
SLOW_POLLS = "[manager pbs]\npoll_interval = 2m\n"


def local(*when):
    return datetime(*when, tzinfo=MADRID).timestamp()


def until(world, *when):
    return world.run(local(*when) - world.now)


def test_spares_are_wholly_idle_and_status_names_the_rule():
    world = World(on="n[1-3]", policy="spare_nodes=1").run(3600)
    (spare,) = world.powered()
    assert world.why(spare)["code"] == "spare"
    world.submit(slots=1, seconds=5000)
    assert len(world.run(3600).powered()) == 2


def test_a_group_has_its_own_idle_time_and_spares():
    more = "[group gpu]\nnodes = g[1-2]\nidle_time = 1m\nspare_nodes = 1"
    world = World(on="n1,g[1-2]", more=more).run(100)
    assert world.did("poweroff") == ["g1"]
    assert world.run(3600).powered() == ["g2"]


def test_least_nodes_on_counts_busy_ones():
    world = World(off="n[1-4]", policy="min_nodes=2").run(100)
    world.submit(slots=8, seconds=9000)
    assert len(world.run(3600).powered()) == 2


def test_the_early_nodes_of_a_wide_job_wait_for_the_last():
    world = World(off="n[1-6]", policy="max_booting=1;idle_time=1s")
    task = world.submit(vnodes=6)
    world.run(400)
    boots = [time for time, what, _ in world.log if what == "boot"]
    assert min(b - a for a, b in zip(boots, boots[1:])) >= 60
    assert task.state == "R" and not world.did("poweroff")


def test_most_stopping_at_once():
    world = World(on="n[1-5]", policy="max_powering_off=2").run(610)
    assert len(world.did("poweroff")) == 2 and world.why("n5")["code"] == "max_powering_off"
    assert not world.run(100).powered()


@pytest.mark.parametrize("cap", ["max_nodes=2", "max_watts=410.8"])
def test_under_a_cap_idle_nodes_give_way_and_a_wider_job_boots_nothing(cap):
    world = World(on="n[1-2]", off="g[1-2]", policy=f"{cap};spare_nodes=2")
    world["g1"].extra = world["g2"].extra = "keywords=gpu"
    too_wide, task = world.submit(vnodes=3), world.submit(vnodes=2, spec="keywords=gpu")
    for _ in range(150):
        assert len(world.run(1).powered()) <= 2
    assert task.state == "R"
    assert "max_watts or max_nodes" in world.why(too_wide.id)["reason"]


def test_two_jobs_do_not_each_hold_half_of_a_cap():
    world = World(on="a1,b1", off="a2,b2", policy="max_nodes=2")
    for name, machine in world.machines.items():
        machine.extra = f"keywords={name[0]}"
    world.submit(vnodes=2, spec="keywords=a")
    world.submit(vnodes=2, spec="keywords=b")
    assert not world.run(1500).tasks


def test_boots_come_in_blocks():
    world = World(off="n[1-8]", policy="boot_block=3")
    world.submit(vnodes=4)
    assert len(world.run(100).did("boot")) == 6


def test_least_time_on_and_off():
    world = World(on="n1", policy="idle_time=10s;min_on_time=30m;min_off_time=20m").run(60)
    world.submit(seconds=5)
    assert world.run(20).why("n1")["code"] == "resting"
    world.run(7200)
    (first, second), (boot,) = world.when("poweroff", "n1"), world.when("boot", "n1")
    assert boot - first >= 1200 and second - boot >= 1800


def test_power_cycles_are_spread_over_equal_nodes():
    world = World(off="n[1-3]", policy="idle_time=10s")
    for _ in range(6):
        world.submit(seconds=5)
        world.run(300)
    assert sorted(world.did("boot")) == ["n1", "n1", "n2", "n2", "n3", "n3"]


@pytest.mark.parametrize(("month", "friday"), [(3, 26), (10, 29)])
def test_scheduled_nodes_are_ready_at_eight_on_both_sides_of_a_clock_change(month, friday):
    more = f"{SLOW_POLLS}{OFFICE}min_nodes = 4"
    world = World(off="n[1-6]", more=more, start=local(2027, month, friday, 6))
    monday = (3, 29) if month == 3 else (11, 1)
    for day in ((month, friday), monday):
        assert not until(world, 2027, *day, 7, 45).powered()
        until(world, 2027, *day, 8)
        assert [world.state(name) for name in world.powered()] == ["on"] * 4
        assert (
            "schedule office" in until(world, 2027, *day, 17, 59).why(world.powered()[0])["reason"]
        )
        assert not until(world, 2027, *day, 18, 5).powered()
    assert len(world.did("boot")) == 8


def test_a_schedule_changes_the_idle_time():
    world = World(on="n1", more=f"{OFFICE}idle_time = 5h", start=local(2027, 1, 15, 16))
    assert until(world, 2027, 1, 15, 17, 59).powered()
    assert not world.run(120).powered()


def test_nothing_is_powered_off_outside_the_window():
    more = "[schedule night]\nhours = 22:00-06:00\ntimezone = Europe/Madrid"
    world = World(on="n1", policy="power_off_during=night", more=more, start=local(2027, 1, 15, 20))
    assert until(world, 2027, 1, 15, 21, 59).why("n1")["next_at"] == local(2027, 1, 15, 22)
    assert not world.run(120).powered()


@pytest.mark.parametrize("step", [86400, -86400])
def test_a_step_of_the_system_clock_fires_no_timer(step):
    world = World(on="n1", off="n2").run(1)
    world.ask(events.Switch, ["n2"], True)
    world.run(10).send(events.ClockSet(step))
    assert not world.run(580).did("drain")[1:] and "boot_failed" not in world.codes()
    assert world.run(20).did("poweroff") == ["n1"]


def test_a_pause_stops_everything_but_lifting_our_drain_and_survives_a_restart():
    world = World(on="n1", off="n[2-3]")
    world.submit(vnodes=2, seconds=10)
    world.run(10).ask(events.SetMode, Mode.PAUSED, "root")
    world.restart()
    world.run(1).submit(vnodes=3)
    world.run(3600)
    assert world.did("boot") == world.did("resume") == ["n2"] and not world.did("poweroff")
    assert "paused by root" in world.why("n3")["reason"]
    world.ask(events.SetMode, Mode.RUNNING)
    assert not world.run(1500).powered() and not world.tasks


def test_all_on_hands_back_the_cluster_and_names_what_it_leaves():
    world = World(on="n[1-4]", policy="max_booting=1").run(1000)
    world.ask(events.Exclude, ["n4"], True)
    outcomes = world.ask(events.SetMode, Mode.ALL_ON)
    assert [outcome.node for outcome in outcomes if not outcome.done] == ["n4"]
    assert world.run(7200).powered() == ["n1", "n2", "n3"]
    assert not any(world.drain_of(name) for name in world.powered())


def test_disable_for_a_time_with_a_reason_survives_a_restart():
    world = World(on="n1").run(1)
    world.ask(events.Exclude, ["n1", "later"], True, "root", "new disk", 7200)
    world.add("later", up=True)
    world.restart()
    assert world.run(7100).why("n1")["reason"] == "disabled by root: new disk"
    assert not world.did("drain")
    assert not world.run(200).powered()


def test_poweroff_refuses_a_node_with_a_job_and_poweron_ignores_exclusion():
    world = World(on="n[1-2]", off="n3")
    world.submit()
    world.run(1).ask(events.Exclude, ["n2", "n3"], True)
    outcomes = world.ask(events.Switch, ["n1", "n2", "n3", "n9"], False, "root")
    assert [o.reason.code for o in outcomes] == [
        "has_work",
        "accepted",
        "wrong_state",
        "unknown_node",
    ]
    assert world.ask(events.Switch, ["n3"], True, "root")[0].done
    assert world.run(100).powered() == ["n1", "n3"]
    assert {d.user for d in world.decisions if d.reason.code == "admin"} == {"root"}


def test_work_in_a_heartbeat_keeps_a_node_on_and_an_older_beat_changes_nothing():
    world = World(on="n1").run(1)
    world.send(events.Beat("n1", 20, "boot", ["4711"]))
    world.send(events.Beat("n1", 10, "boot"))
    world.restart()
    assert not world.run(7200).did("drain")
    for sent in range(30, 100):
        world.run(10).send(events.Beat("n1", sent, "boot"))
    assert world.did("poweroff") == ["n1"]


def test_silence_after_heartbeats_is_not_idle_and_strangers_are_logged_once():
    world = World(on="n1").run(1)
    for name in ("n1", "who", "who"):
        world.send(events.Beat(name, 1, "boot"))
    world.restart()
    assert world.run(7200).why("n1")["code"] == "silent"
    assert world.codes().count("unknown_sender") == 1


def test_the_first_beat_after_a_boot_triggers_a_read_but_proves_nothing():
    world = World(off="n1", more=SLOW_POLLS).run(5)
    world.send(events.Beat("n1", 1, "boot"))
    assert len(world.run(0.1).did("read")) == 2
    assert world.run(5).state("n1") == "off"


def test_the_log_is_silent_when_nothing_changes():
    world = World(on="n[1-3]", policy="spare_nodes=1").run(1000)
    said = len(world.decisions)
    assert len(world.run(86400).decisions) == said
    status = views.status(world.engine.snapshot())
    assert (status["watts"], status["always_on_watts"]) == (136.88, 392.64)


def test_a_node_without_slots_is_no_spare():
    world = World(on="n[1-2]", policy="spare_nodes=1")
    world.add("login", True)
    world["login"].listings["pbs"].line = "login;free;total_slots=0;free_slots=0;off_when_idle=n"
    assert world.run(3600).powered() == ["n2", "login"]


def test_a_boot_is_called_off_if_another_node_takes_its_place_under_the_cap():
    world = World(on="n1", off="n[2-3]", policy="max_nodes=2;min_nodes=1").run(100)
    world["n2"].extra = "keywords=gpu"
    world.run(20).submit(slots=8, seconds=3000)
    world.announce(1, "keywords=gpu")
    world.come_up(world["n3"])
    world.submit(slots=8, seconds=3000)
    assert world.run(1000).powered() == ["n1", "n3"] and "dropped" in world.codes()


def test_by_default_a_wide_job_waits_no_longer_than_under_slurms_resume_rate():
    """Slurm boots 300 nodes at once and then 50 every ten seconds: the 512th after 50 s."""
    world = World(off="n[1-512]").run(30)
    submitted, task = world.now, world.submit(vnodes=512, seconds=1000)
    world.send(events.Poke("pbs"))
    world.run(120)
    times = sorted(time for time, verb, _ in world.log if verb == "boot")
    assert len(times) == 512 and times[-1] - times[0] <= 50
    assert all(count <= 300 + 5 * (time - times[0]) for count, time in enumerate(times, 1))
    assert task.started_at - submitted < 50 + 60 + 5


def test_a_rate_holds_for_a_group_and_why_names_it():
    world = World(off="n[1-6]", more="[group slow]\nnodes = n[1-4]\nmax_booting = 2/min").run(5)
    world.submit(vnodes=6)
    assert world.run(20).did("boot") == ["n1", "n2", "n5", "n6"]
    assert "group slow is held to max_booting = 2/min" in world.why("n3")["reason"]
    world.run(70)
    gaps = [world.when("boot", name)[0] - world.when("boot", "n1")[0] for name in ("n3", "n4")]
    assert gaps == pytest.approx([31, 61], abs=2)


def test_calls_that_passed_the_rate_hold_other_boots_up_for_a_minute_at_most():
    world = Sleeping(off="n[1-31]", policy="max_booting=1/min").run(300)
    world.submit(vnodes=30, seconds=3000)
    world.run(30).ask(events.Switch, ["n31"], True)
    assert "n31" not in world.run(20).powered() and "n31" in world.run(20).powered()


def test_a_node_without_slots_stays_on_and_why_says_so():
    world = World(on="n1")
    world["n1"].listings["pbs"].line = "n1;free;total_slots=0;free_slots=0"
    assert world.run(3600).powered() == ["n1"] and "no slots" in world.why("n1")["reason"]
