"""The rules of docs/architecture.md that hold a step together, as far as running it can show."""

import copy
import dataclasses

import pytest

from clues.core.planning.decide import decide
from clues.model import events
from tests.support.chaos import Chaos
from tests.support.world import World


class Unwatched(Chaos):
    def look_at_status(self):
        pass


class Watched(Chaos):
    def send(self, event):
        super().send(event)
        self.look_at_status()


@pytest.mark.parametrize("seed", range(6))
def test_asking_for_the_status_changes_nothing(seed):
    watched, unwatched = Watched(seed).play(), Unwatched(seed).play()
    assert (watched.log, watched.story) == (unwatched.log, unwatched.story)


def test_deciding_changes_nothing_and_gives_the_same_plan_each_time():
    world = World(on="n[1-3]", off="n[4-6]", policy="min_nodes=1").run(5)
    snapshot = world.engine.snapshot()
    view, demand = snapshot.view, snapshot.planner.demand
    before = copy.copy(view), dict(view.idle_since), dict(vars(view.controls))
    plans = [decide(view, demand, world.now + 600) for _ in range(2)]
    assert plans[0] == plans[1] and [stop.hosts for stop in plans[0].stops] == [0b011]
    assert (view, view.idle_since, vars(view.controls)) == before
    world.send(events.Tick())
    assert world.run(500).did("drain") == []


def test_a_host_cannot_be_assigned_to():
    host = World(on="n1").run(1).engine.snapshot().table.find("n1")
    for target, field in ((host, "busy"), (host.nodes[0], "drained_by_us")):
        with pytest.raises(dataclasses.FrozenInstanceError):
            setattr(target, field, True)
