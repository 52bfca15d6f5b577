"""Under a cap, with drained nodes, a steady stream of work shuts no job out."""

import pytest

from tests.support.audit import Audited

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
