"""A manager that lacks what `sleeping = schedulable` needs. Its plugin then shows plain drains."""

import pytest

from clues.core.status import views
from clues.managers.plugin_io import NOT_SET_UP
from clues.model import events
from tests.support.world import World

SCHEDULABLE = "[manager pbs]\nsleeping = schedulable\n"


class Upgraded(World):
    lacking = ""

    def upgrade(self, policy="", lose_state=False):
        self.lacking, self.settings = "add a line", self.parse(policy, SCHEDULABLE)
        self.log.clear()
        self.restart(lose_state)
        return self

    def nodeinfo(self, manager):
        return (f"{NOT_SET_UP}{self.lacking}\n" if self.lacking else "") + super().nodeinfo(manager)

    def in_service(self):
        return [
            name for name, each in self.machines.items() if each.alive and not self.drain_of(name)
        ]


def test_nothing_is_powered_off_and_status_says_what_to_add():
    world = Upgraded(on="n[1-2]").upgrade().run(5000)
    assert not world.ask(events.Switch, ["n1"], False)[0].done
    assert {what for _, what, _ in world.run(100).log} == {"read"}
    assert "add a line" in views.status(world.engine.snapshot())["warnings"][0]
    assert world.why("n1")["code"] == "not_set_up"


@pytest.mark.parametrize("lose_state", [False, True])
@pytest.mark.parametrize("moment", [600.35, 600.5, 900])
def test_nodes_that_we_drained_are_brought_back(moment, lose_state):
    world = Upgraded(on="n[1-2]", off="n3").run(moment)
    world.upgrade(lose_state=lose_state).run(1200)
    assert world.in_service() == ["n1", "n2"] and not world.did("poweroff")


def test_a_disabled_node_stays_off_and_a_job_still_boots_what_it_needs():
    world = Upgraded(on="n1", off="n2").run(900)
    world.ask(events.Exclude, ["n1"], True)
    task = world.upgrade().submit()
    assert world.run(200).did("boot") == ["n2"] and task.started_at


def test_the_dry_run_shows_what_will_happen_once_it_is_set_up():
    world = Upgraded(on="n1").upgrade("dry_run=on").run(700)
    assert any("would power off" in each.reason.text for each in world.decisions)
    assert {what for _, what, _ in world.log} == {"read"}
