"""The adaptive policy keeps on the nodes that the jobs can really use."""

import json

import pytest

from clues.core.policy.adaptive.policy import MOST_ABSENT_POOLS, MOST_NARROW_POOLS
from tests.support.world import World


def waits(world, jobs=30, **job):
    """Of a user who submits a short job every two minutes, once the policy has had time."""
    tasks = []
    for _ in range(jobs):
        tasks.append((world.now, world.submit(slots=8, seconds=30, **job)))
        world.run(120)
    return [task.started_at - submitted for submitted, task in tasks[-10:]]


@pytest.mark.parametrize("with_keyword", [("n1", "n2"), ("n7", "n8")])
def test_it_keeps_on_the_nodes_with_the_keyword_that_jobs_ask_for(with_keyword):
    world = World(on="n[1-8]", policy="mode=adaptive")
    for name in with_keyword:
        world[name].extra = "keywords=ib"
    assert waits(world.run(3600), spec="keywords=ib") == [0] * 10
    assert len(world.powered()) == 1


@pytest.mark.parametrize("manager", ["pbs", "sge"])
def test_it_learns_from_every_manager_of_a_host(manager):
    world = World(on="n[1-8]", policy="mode=adaptive", managers=("pbs", "sge"))
    for each in world.managers:
        world.run(5).submit(manager=each, seconds=20)
    assert waits(world.run(3600), vnodes=2, manager=manager) == [0] * 10
    assert len(world.powered()) == 2
    assert world.run(86400).powered() == []


def test_a_test_that_some_jobs_put_does_not_split_the_pool_for_the_others():
    world = World(on="n[1-8]", policy="mode=adaptive;wait_weight=10")
    for name in ("n1", "n2", "n3", "n4"):
        world[name].extra = "keywords=ib"
    world.run(5).submit(spec="keywords=ib", seconds=20)
    assert waits(world.run(3600), vnodes=7) == [0] * 10


def test_what_was_learned_of_such_nodes_is_used_again_after_a_restart():
    world = World(on="n[1-8]", policy="mode=adaptive")
    world["n8"].extra = "keywords=ib"
    waits(world.run(3600), spec="keywords=ib")
    world.submit(slots=8, seconds=30, spec="keywords=ib")
    world.run(12).values.update(json.loads(json.dumps(world.engine.checkpoint().values)))
    world.restart()
    world.run(108)
    assert waits(world, jobs=4, spec="keywords=ib") == [0] * 4


def test_jobs_with_ever_new_tests_do_not_fill_the_memory():
    world = World(on="n[1-2]", policy="mode=adaptive")
    world["n1"].extra = "speed=1000"
    for number in range(4 * MOST_NARROW_POOLS):
        world.run(30).submit(spec=f"speed>{number}", seconds=15)
    kept = world.engine.checkpoint().values["adaptive"]["pools"]
    assert len(kept) < 2 * MOST_NARROW_POOLS
    assert any(name.endswith(f"speed>{number - 1}") for name in kept)


def test_pools_that_have_gone_are_forgotten():
    world = World(on="n1", policy="mode=adaptive")
    for number in range(3 * MOST_ABSENT_POOLS):
        world["n1"].extra = f"queues=q{number}"
        world.run(30).submit(seconds=10)
    kept = world.engine.checkpoint().values["adaptive"]["pools"]
    assert len(kept) == MOST_ABSENT_POOLS + 1
    assert any(name.endswith(f"q{number}") for name in kept)


def test_a_keyword_on_the_second_node_of_a_host_counts_too():
    world = World(on="n[1-4],n4b", policy="mode=adaptive", more="[hosts]\nn4b = n4")
    world["n4b"].extra = "keywords=ib"
    world.run(5).submit(spec="keywords=ib", seconds=30)
    pools = world.run(60).engine.checkpoint().values["adaptive"]["pools"]
    assert any(name.endswith("keywords=ib") for name in pools)


TWO_GROUPS = """
[group old]
nodes = n[1-4]
idle_watts = 200
busy_watts = 310
[group new]
nodes = n[5-8]
idle_watts = 199
busy_watts = 300
"""


def test_like_nodes_of_two_groups_serve_a_job_together():
    world = World(on="n[1-8]", policy="mode=adaptive;wait_weight=10", more=TWO_GROUPS)
    assert waits(world.run(3600), vnodes=6) == [0] * 10
    assert len(world.powered()) == 6


def test_what_was_learned_is_kept_when_a_node_gets_a_group_of_its_own():
    world = World(on="n[1-8]", policy="mode=adaptive")
    waits(world.run(3600))
    learned = world.engine.checkpoint().values["adaptive"]["pools"]
    grouped = World(on="n[1-8]", policy="mode=adaptive", more="[group a]\nnodes = n1").run(60)
    assert grouped.engine.checkpoint().values["adaptive"]["pools"].keys() == learned.keys()
