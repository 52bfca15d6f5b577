"""The verdict that `clues resume --all-on --wait` goes by, judged by the pretend machines."""

import math
import random

import pytest

from clues.base.nodelist import expand
from clues.core.status.hand_back import hand_back
from clues.model import events
from clues.model.events import MaintenanceStep
from clues.model.settings import Mode
from tests.support.shedding import Drained, Schedulable

both_modes = pytest.mark.parametrize("kind", [Drained, Schedulable])


def progress(world):
    return hand_back(world.engine.snapshot())


def all_on(world):
    """Waits as the command does. Returns the row of each node that is left."""
    world.ask(events.SetMode, Mode.ALL_ON)
    most, risen_at = 0, world.now
    while (now := progress(world))["waiting"]:
        if now["in_service"] > most:
            most, risen_at = now["in_service"], world.now
        assert world.now < risen_at + now["patience"], now
        world.run(1 if world.now < risen_at + 120 else 30)
    return {name: row for row in now["left"] for name in expand(row["nodes"])}


def maintain(world, step, *nodes):
    ticket = world.serial()
    world.send(events.Maintain(ticket=ticket, run="a run", step=step, nodes=nodes))
    return world.answers[ticket]


def codes(left):
    return {name: row["code"] for name, row in left.items()}


def assert_is_back(world):
    assert not any(map(world.drain_of, world.machines))
    assert not (world.closed() or world.reservations)
    assert all(machine.alive for machine in world.machines.values())
    before = world.did("poweroff")
    assert world.run(300).did("poweroff") == before
    job = world.job(60, vnodes=len(world.machines))
    world.run(10)
    assert sorted(job.hosts) == sorted(world.machines)


@both_modes
def test_whenever_it_says_so_the_cluster_is_back(kind, full):
    for seed in range(200 if full else 4):
        print("seed", seed)
        order_at_any_moment(kind, seed)


def order_at_any_moment(kind, seed):
    """The order comes at any point of a shutdown, perhaps after a crash or a loss of the state."""
    chance = random.Random(seed)
    world = kind(on="n[1-6]", policy="idle_time=60s;max_powering_off=2;poweroff_timeout=60s")
    world.suspend_timeout = 30
    world.job(chance.uniform(10, 200))
    world.run(60 + chance.choice([0.3, 0.7, 1.2, 5, 20, 100, 300]))
    if seed % 2:
        world.restart(lose_state=seed % 4 == 3)
    if left := all_on(world):
        assert seed % 4 == 3 and set(codes(left).values()) == {"wishes_lost"}
        world.ask(events.SetMode, Mode.RUNNING)  # what --force does
    assert all_on(world) == {}
    assert_is_back(world)


@both_modes
def test_a_node_that_needs_a_person_is_named_and_the_rest_come_back(kind):
    world = kind(on="n[1-6]", policy="idle_time=10s;boot_timeout=90s").run(200)
    world.ask(events.Exclude, ["n1"], True, "root", "bad DIMM")
    world.admin_drain("n2")
    world["n3"].boot_error = "no route"
    world["n4"].boot_time = math.inf
    left = all_on(world)
    assert codes(left) == {
        "n1": "excluded",
        "n2": "drained_asleep",
        "n3": "quarantined",
        "n4": "quarantined",
    }
    assert "bad DIMM" in left["n1"]["reason"] and "no route" in left["n3"]["reason"]
    assert [name for name in world.machines if world[name].alive] == ["n5", "n6"]


@both_modes
def test_an_admins_drain_is_no_obstacle_where_clues_has_done_nothing_to_the_node(kind):
    world = kind(on="n[1-2]", policy="idle_time=10s")
    world.admin_drain("n2")
    assert all_on(world.run(200)) == {}
    assert [row["nodes"] for row in progress(world)["drained"]] == ["n2"]
    assert world.did("poweroff") == world.did("boot") == ["n1"]


def test_a_host_that_an_admin_drained_in_one_manager_is_named_for_our_drain_in_the_other():
    world = Drained(on="n1", policy="idle_time=10s", managers=("pbs", "sge")).run(200)
    world.admin_drain("n1", manager="pbs")
    assert codes(all_on(world.run(30))) == {"n1": "drained_twice"}
    assert world["n1"].listings["sge"].drain
    world.admin_drain("n1", drained=False, manager="pbs")
    assert all_on(world.run(30)) == {}
    assert not world["n1"].listings["sge"].drain and world["n1"].alive


@both_modes
def test_an_abandoned_maintenance_leaves_only_the_node_whose_command_had_begun(kind):
    world = kind(on="n[1-2]").run(10)
    maintain(world, MaintenanceStep.TAKE, "n1", "n2")
    assert maintain(world.run(20), MaintenanceStep.START, "n1")[0].done
    assert codes(all_on(world)) == {"n1": "maintenance_failed"}
    world.ask(events.Exclude, ["n1"], False)
    assert all_on(world) == {}
    assert_is_back(world)


@both_modes
def test_a_disabled_node_that_is_in_service_is_no_obstacle(kind):
    world = kind(on="n[1-2]").run(1)
    world.ask(events.Exclude, ["n1"], True)
    assert all_on(world.run(800)) == {}
    assert_is_back(world)


@both_modes
def test_caps_and_sheds_hold_until_they_are_lifted(kind):
    world = kind(on="n[1-6]", policy="max_nodes=4;idle_time=10s").run(200)
    world.shed(200)
    assert list(codes(all_on(world)).values()) == ["shed"] * 4 and len(world.powered()) == 2
    world.ask(events.Shed, None)
    assert list(codes(all_on(world)).values()) == ["cap"] * 2 and len(world.powered()) == 4
    world.reload()
    assert all_on(world) == {}
    assert_is_back(world)


def test_it_waits_for_the_reservation_of_a_coming_shed_to_go():
    world = Schedulable(on="n[1-4]", policy="idle_time=1d").run(10)
    world.shed(200, at=2 * 3600, seconds=600)
    assert world.run(60).reservations
    world.reserve_error = "denied"
    world.ask(events.SetMode, Mode.ALL_ON)
    assert "denied" in progress(world.run(30))["waiting"][0]["reason"]
    world.reserve_error = ""
    assert all_on(world) == {}
    assert_is_back(world)


@both_modes
def test_a_manager_that_cannot_be_read_is_never_taken_at_its_last_word(kind):
    world = kind(on="n1").run(10)
    world.read_errors[world.managers[0]] = "connection refused"
    world.ask(events.SetMode, Mode.ALL_ON)
    assert "connection refused" in progress(world.run(30))["waiting"][0]["reason"]


def test_a_dry_run_tells_our_sleeping_nodes_from_those_that_are_just_down():
    world = Drained(on="n1", off="n2").run(800)
    world.reload("dry_run=on")
    world.ask(events.SetMode, Mode.ALL_ON)
    now = progress(world.run(800))
    assert (now["asleep"], now["in_service"], now["left"][0]["nodes"]) == ("n1", 0, "n2")
