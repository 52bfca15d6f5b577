"""Under a cap, with drained nodes, a steady stream of work shuts no job out."""

import math

import pytest

from tests.support.audit import Audited
from tests.support.hidden_needs import HiddenNeeds

GPU = "keywords=gpu"


def busy_at_the_cap(**details):
    world = Audited(off="n[1-5]", policy="max_nodes=2", **details)
    world["n5"].extra, world["n5"].slots = GPU, 2
    stream = [world.run(15).submit(slots=4, seconds=100 + n % 7 * 9) for n in range(200)]
    return world, stream


def until_closed(world):
    for _ in range(60):
        if closed := [name for name in world.run(5).powered() if world.drain_of(name)]:
            return closed
    raise AssertionError("no busy node was closed")


@pytest.mark.parametrize("managers", [("pbs",), ("pbs", "sge")])
def test_a_busy_node_is_closed_and_makes_way_when_its_work_has_ended(managers):
    world, stream = busy_at_the_cap(managers=managers)
    task = world.submit(spec=GPU, manager=managers[-1])
    (closed,) = until_closed(world)
    assert world[closed].jobs and "closed to new jobs" in world.why(closed)["reason"]
    assert world.run(400) and task.started_at and stream[-1].state == "Q"
    assert not world.run(9000).tasks and len(world.did("boot")) == 4


@pytest.mark.parametrize("then", ["goes on", "restarts", "loses its state"])
def test_it_is_opened_again_if_the_job_is_cancelled(then):
    world, _ = busy_at_the_cap()
    task = world.submit(spec=GPU)
    (closed,) = until_closed(world)
    world.finish(task.id)
    if then != "goes on":
        world.restart(lose_state=then == "loses its state")
    assert not world.run(30).drain_of(closed) and not world.did("poweroff")


def test_no_node_is_closed_for_a_job_that_only_waits_for_room_on_those_that_are_on():
    world, _ = busy_at_the_cap()
    drains = len(world.did("drain"))
    world.submit(vnodes=2, slots=8)
    assert len(world.run(1000).did("drain")) == drains


def test_a_long_job_on_the_closed_node_does_not_hold_up_the_turn():
    world = Audited(off="n[1-5]", policy="max_nodes=3")
    world["n5"].extra, world["n5"].slots = GPU, 2
    world.submit(slots=4, seconds=86400)
    for number in range(300):
        world.run(5).submit(slots=4, seconds=100 + number % 7 * 9)
    task = world.submit(spec=GPU)
    assert until_closed(world) == ["n1"]
    assert world.run(600) and task.started_at and not world.drain_of("n1")


def test_turns_do_not_give_all_the_room_to_nodes_whose_boots_hang():
    world, stream = busy_at_the_cap()
    world["n4"].extra, world["n4"].slots = GPU, 2
    world["n4"].boot_time = world["n5"].boot_time = math.inf
    task = world.submit(spec=GPU)
    world.run(1500)
    started = sum(each.state != "Q" for each in stream)
    world.run(1000)
    assert sum(each.state != "Q" for each in stream) > started + 10
    assert sum(world[name].alive for name in world.powered()) == 1 and not task.started_at


def test_why_names_the_nodes_that_take_up_a_cap_for_good():
    world = Audited(on="n1", off="n[2-3]", policy="max_nodes=2")
    world.admin_drain("n1")
    task = world.run(30).submit(vnodes=2, slots=8)
    assert "allows beside n1, which cannot be" in world.run(30).why(task.id)["reason"]


class Secretive(HiddenNeeds, Audited):
    pass


def overtaken(stream_slots, **needs):
    """A job that comes while a stream of work keeps three nodes of eight busy, under a cap."""
    world = Secretive(off="n[1-8]", policy="max_nodes=3", more="[manager pbs]\npoll_interval=30s")
    world["n7"].extra, world["n8"].extra = "keywords=ib", GPU
    task = None
    for number in range(3 * 60):
        for _ in range(2 * 8 // stream_slots):
            world.submit(slots=stream_slots, seconds=100 + number % 7 * 9)
        if number == 20:
            task = world.submit(slots=4, **needs)
        if world.run(60) and task and task.started_at:
            break
    return world, task


@pytest.mark.parametrize("stream_slots", [4, 8], ids=["like", "unlike"])
@pytest.mark.parametrize("node", ["n7", "n8"])
def test_a_job_that_is_overtaken_for_long_gets_turns_on_other_kinds(stream_slots, node):
    _, task = overtaken(stream_slots, only=lambda machine: machine.name == node)
    assert task.started_at


def test_a_job_that_waits_its_turn_in_the_queue_gets_no_other_kind():
    world, task = overtaken(8)
    assert task.started_at and sorted(world.did("boot")) == ["n1", "n2", "n3"]
