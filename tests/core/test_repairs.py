"""`poweron` and `poweroff` for a node that an admin has drained."""

import math

import pytest

from clues.core.status.orders import power_progress
from clues.model import events
from tests.support.sleeping import Sleeping
from tests.support.world import World


@pytest.fixture(params=[World, Sleeping])
def drained(request):
    def site(**options):
        world = request.param(**options).run(130)
        world.admin_drain("n1")
        return world.run(30)

    return site


def order(world, on, name="n1"):
    return world.ask(events.Switch, [name], on, "ana")[0]


def wait(world, on, name="n1"):
    """As `--wait` does. Returns the result, and whether the machine was up or off by then."""
    for _ in range(2000):
        (row,) = power_progress(world.engine.snapshot(), [name], on)
        if row["result"] != "waiting":
            return row["result"], world[name].alive if on else not world[name].power
        world.run(1)
    raise AssertionError(row)


def test_it_is_switched_both_ways_and_the_drain_stays(drained):
    world = drained(off="n1")
    job = world.submit()
    for on in (True, False, True):
        assert order(world, on).done and wait(world, on) == ("done", True)
        assert world.run(3600).powered() == ["n1"] * on
        assert world.drain_of("n1") == "admin" and job.started_at is None
    world.admin_drain("n1", False)
    assert world.run(30) and job.started_at


def test_one_that_is_resumed_while_it_is_off_boots_for_the_next_job(drained):
    world = drained(on="n1", notice_time=10)
    order(world, False)
    world.run(100).admin_drain("n1", False)
    job = world.run(30).submit()
    assert world.run(400) and job.started_at


def test_a_job_on_it_forbids_the_power_off_even_if_the_last_read_did_not_show_it():
    world = World(on="n1").run(10)
    world.admin_drain("n1")
    world.run(30).admin_drain("n1", False)
    world.submit(seconds=600)
    world.admin_drain("n1")
    assert order(world, False).done and wait(world, False) == ("failed", False)
    assert order(world, False).reason.code == "has_work"
    assert world.run(3600).did("poweroff") == []


@pytest.mark.parametrize("fields", ["still_in_use=it is not drained", "total_slots=0;free_slots=0"])
def test_nor_is_one_whose_drain_cannot_be_relied_on(fields):
    world = World(on="n1").run(10)
    world["n1"].listings["pbs"].line = f"n1;offline;{fields}"
    assert order(world.run(30), False).reason.code == "cannot_power_off"


@pytest.mark.parametrize("kind", [World, Sleeping])
@pytest.mark.parametrize("on", [True, False])
def test_an_order_that_follows_the_drain_at_once_passes_it(kind, on):
    world = kind(**{"off" if on else "on": "n1"}).run(130)
    world.admin_drain("n1")
    assert order(world, on).done and wait(world, on) == ("done", True)


def test_an_order_from_before_the_drain_does_not_pass_it():
    world = World(on="n1", hook_time=30).run(10)
    order(world, False)
    world.run(20).admin_drain("n1")
    assert world.run(600).powered() == ["n1"]


def test_a_second_manager_has_it_drained_first_and_gets_it_back():
    world = World(on="n1", managers=("pbs", "sge")).run(10)
    world.admin_drain("n1")
    order(world.run(30), False)
    assert wait(world, False) == ("done", True)
    assert (world.drain_of("n1"), world.drain_of("n1", "sge")) == ("admin", "ours")
    job = world.submit(manager="sge")
    order(world.run(600), True)
    assert wait(world, True) == ("done", True) and world.run(30) and job.started_at


def test_one_that_is_on_already_gets_no_boot_command(drained):
    world = drained(on="n1")
    assert order(world, True).done and wait(world, True) == ("done", True)
    assert world.did("boot") == []


def test_one_that_its_admin_has_switched_off_by_hand_is_booted(drained):
    world = drained(on="n1")
    world.crash(world["n1"], power=False)
    assert world.run(120).why("n1")["power"] == "off"
    assert order(world, True).done and wait(world, True) == ("done", True)


@pytest.mark.parametrize("fault", [{"boot_time": math.inf}, {"boot_error": "no power supply"}])
def test_failed_boots_are_not_repeated_and_trip_nothing(drained, fault):
    world = drained(off="n[1-2]")
    vars(world["n1"]).update(fault)
    for _ in range(4):
        assert order(world, True).done and wait(world, True) == ("failed", False)
        world["n1"].cut_power()
        world.run(120)
    assert world.run(3600).did("boot") == ["n1"] * 4 and world.did("force") == []
    assert not world.why("n1")["quarantined"] and "breaker_open" not in world.codes()


def test_a_cap_binds_it(drained):
    world = drained(on="n2", off="n1", policy="max_nodes=1")
    world.submit(seconds=3000)
    assert not order(world.run(30), True).done


@pytest.mark.parametrize("on", [True, False])
@pytest.mark.parametrize("seconds", [0, 0.15, 0.25, 0.45, 0.65, 5])
def test_an_order_outlasts_a_restart(drained, on, seconds):
    world = drained(**{"off" if on else "on": "n1"})
    order(world, on)
    world.run(seconds).restart()
    assert world.run(900).powered() == ["n1"] * on and world.drain_of("n1") == "admin"


def test_waiting_for_a_power_off_is_not_misled_by_a_boot_that_follows_at_once():
    world = World(on="n1").run(10)
    order(world, False)
    world.run(3).submit()
    assert world.run(60).powered() == ["n1"] and wait(world, False)[0] == "done"


def test_nor_by_an_earlier_power_off():
    world = World(on="n1", policy="idle_time=100h").run(10)
    for on in (False, True):
        assert order(world, on).done and wait(world, on) == ("done", True)
    world.halt(world["n1"])
    order(world.run(1000), False)
    assert wait(world, False) == ("failed", False)


@pytest.mark.parametrize("has_a_drain", [True, False])
def test_nor_by_an_old_reading_of_a_node_that_was_just_switched_on_by_hand(has_a_drain):
    world = World(off="n1").run(10)
    world.admin_drain("n1", has_a_drain)
    world.run(3000).power_up(world["n1"])
    order(world.run(1), False)
    assert wait(world, False) == (("done", True) if has_a_drain else ("failed", False))


def test_a_boot_is_awaited_although_the_manager_has_not_missed_the_node_yet(drained):
    world = drained(on="n1", notice_time=300).run(3000)
    world.crash(world["n1"], power=False)
    assert order(world.run(1), True).done and wait(world, True) == ("done", True)
