"""Nodes whose absence would get a job killed or crowded stay on, and `status` says why."""

from clues.core.status import views
from clues.model import events
from tests.support.world import World

CAUSE = "jobs of high may preempt others: set PreemptMode=OFF"


def site(**details):
    world = World(on="n[1-2]", off="n[3-4]", **details)
    for name in ("n2", "n3"):
        world[name].extra = f"needed_on={CAUSE}"
    return world


def warnings(world):
    return views.status(world.engine.snapshot())["warnings"]


def test_they_are_booted_and_kept_on_until_the_cause_has_gone():
    world = site().run(3600)
    assert world.powered() == ["n2", "n3"]
    assert warnings(world) == [f"n[2-3] must stay on, since {CAUSE}"]
    assert CAUSE in world.why("n3")["reason"]
    world["n2"].extra = world["n3"].extra = ""
    assert not world.run(700).powered() and not warnings(world)


def test_no_cap_keeps_them_off_and_status_says_that_it_is_missed():
    world = site(policy="max_nodes=1").run(3600)
    assert world.powered() == ["n2", "n3"] and world.did("boot") == ["n3"]
    assert "max_nodes = 1, but that target is missed" in warnings(world)[-1]


def test_one_that_an_admin_has_disabled_stays_off():
    world = World(off="n1").run(1)
    world.ask(events.Exclude, ["n1"], True)
    world["n1"].extra = f"needed_on={CAUSE}"
    assert not world.run(600).powered()
