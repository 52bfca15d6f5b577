"""Faults that hit many nodes at once, under the stock timers."""

import math

import pytest

from clues.core.status import views
from clues.model import events
from clues.model.settings import Mode
from tests.support.sleeping import Sleeping
from tests.support.world import START, World

HOUR = 3600
RARE_POLLS = "[manager pbs]\npoll_interval = 2m\n"
both_modes = pytest.mark.parametrize("kind", [World, Sleeping])


def spoil(world, names, **traits):
    for name in names:
        vars(world[name]).update(traits)


def warnings(world):
    return " ".join(views.status(world.engine.snapshot())["warnings"])


@both_modes
@pytest.mark.parametrize("first_dead", [1, 7])
def test_a_dead_rack_is_quarantined_and_the_saving_goes_on(kind, first_dead):
    world = kind(off="n[1-24]").run(200)
    dead = [f"n{number}" for number in range(first_dead, first_dead + 12)]
    spoil(world, dead, no_power=True)
    task = world.submit(10, 8)
    world.run(1.5 * HOUR)
    # Slurm chooses the first substitutes itself, so there it may take two timeouts.
    assert task.started_at < START + 200 + (22 if kind is Sleeping else 13) * 60
    assert not world.powered() and "boots failed on" not in warnings(world)
    quarantined = {name for name in world.machines if world.why(name)["quarantined"]}
    assert quarantined == set(world.did("boot")) & set(dead)


@both_modes
def test_when_nothing_can_boot_nobody_is_quarantined_and_boots_go_on_once_it_is_mended(kind):
    world = kind(off="n[1-12]").run(200)
    spoil(world, world.machines, no_power=True)
    task = world.submit(4, 8)
    world.run(HOUR)
    assert "boots failed on" in warnings(world)
    assert not any(world.why(name)["quarantined"] for name in world.machines)
    spoil(world, world.machines, no_power=False)
    world.run(HOUR / 3)
    assert task.started_at and "boots failed on" not in warnings(world)


@both_modes
def test_a_new_site_whose_nodes_halt_with_the_power_on_risks_three_and_gets_them_back(kind):
    world = kind(on="n[1-40]")
    spoil(world, world.machines, halts_only=True)
    world.run(HOUR / 2)
    assert len(world.did("poweroff")) == 3 and world.did("force") == world.did("poweroff")
    assert "shutdowns failed on n[1-3]" in warnings(world)
    task = world.submit(40, 8)
    assert world.run(HOUR / 4) and task.started_at


def test_shutdowns_that_begin_to_fail_stop_and_go_on_by_themselves_once_mended():
    world = World(on="n[1-40]", policy="max_powering_off=4").run(650)
    spoil(world, world.machines, halts_only=True)
    world.run(HOUR)
    assert len(world.did("force")) <= 9 < len(world.powered())
    spoil(world, world.machines, halts_only=False)
    assert not world.run(4 * HOUR).powered()


def test_once_a_first_shutdown_has_ended_the_rest_follow_at_once():
    world = World(on="n[1-20]").run(610)
    assert len(world.did("poweroff")) == 3
    assert world.why("n20")["code"] == "first_shutdowns"
    assert not world.run(60).powered()


@pytest.mark.parametrize("policy", ["force_off=off", "cycle_hung=off"])
def test_no_power_is_cut_where_the_admin_has_written_off(policy):
    world = World(on="n[1-20]", off="m1", policy=policy, more=RARE_POLLS)
    spoil(world, world.machines, halts_only=True, boot_time=math.inf)
    world.submit(spec="hostname=m1")
    world.run(14 * HOUR)
    assert not world.did("force")
    assert sum(machine.alive for machine in world.machines.values()) == 20 - 6


def test_a_boot_that_hangs_is_power_cycled_once():
    world = World(off="n1")
    world["n1"].boot_time = math.inf
    world.submit()
    world.run(2 * HOUR)
    assert world.did("force") == ["n1"] and world.why("n1")["quarantined"]


def test_the_power_cycle_brings_back_a_node_that_hung_only_once():
    world = World(off="n1")
    world["n1"].boot_time = math.inf
    task = world.submit()
    world.run(60)["n1"].boot_time = 60
    assert world.run(HOUR) and task.started_at


@pytest.mark.parametrize(
    "maintenance",
    [
        lambda world: world.ask(events.Exclude, ["n1"], True),
        lambda world: world.ask(events.SetMode, Mode.PAUSED),
        lambda world: world.admin_drain("n1"),
    ],
)
def test_a_hung_node_is_left_alone_under_maintenance(maintenance):
    world = World(on="n1")
    world["n1"].halts_only = True
    maintenance(world.run(650))
    assert world.did("poweroff") and not world.run(2 * HOUR).did("force")


def test_a_node_that_hangs_without_our_doing_is_left_alone():
    world = World(on="n1").run(60)
    world.crash(world["n1"], power=True)
    world.submit()
    assert not world.run(2 * HOUR).did("force")


@both_modes
def test_no_node_goes_off_until_it_has_a_way_back(kind):
    world = kind(on="n[1-2]").run(60)
    world["n1"].way_back = "bootnode is not executable"
    assert world.run(HOUR).powered() == ["n1"]
    assert "bootnode is not executable" in world.why("n1")["reason"]
    assert "n1 could not be booted" in warnings(world)
    world["n1"].way_back = ""
    assert not world.run(300).powered()


@both_modes
def test_a_node_that_an_admin_has_switched_on_by_hand_is_not_cut_when_its_boots_fail(kind):
    world = kind(on="n1").run(1000)
    world["n1"].power = True
    world.submit()
    assert world.run(HOUR).did("boot") and not world.did("force")


def test_nor_is_one_whose_batch_daemon_was_stopped():
    world = World(on="n1", read_back=False).run(60)
    world.crash(world["n1"], power=True)
    world.run(200).submit()
    assert world.run(HOUR).did("boot") and not world.did("force")


def test_a_node_that_slurm_has_asleep_is_not_cut_if_it_has_refused_to_go():
    class Refusing(Sleeping):
        def _press_off(self, machine, force):
            return lambda: events.Switched([machine.name], False, "a user is logged in")

    world = Refusing(on="n1").run(HOUR)
    assert world.did("poweroff") and not world.did("force")
    assert "a user is logged in" in world.why("n1")["reason"]


def test_a_node_is_not_quarantined_while_its_power_cycle_has_to_wait():
    world = World(off="n1")
    world["n1"].boot_time, world["n1"].way_back = math.inf, "bootnode is missing"
    world.restart()
    task = world.submit()
    assert not world.run(HOUR).did("force") and not world.why("n1")["quarantined"]
    world["n1"].boot_time, world["n1"].way_back = 60, ""
    assert world.run(HOUR / 2) and task.started_at
