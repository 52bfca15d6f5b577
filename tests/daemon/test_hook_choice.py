"""No hook runs twice for one thing that happened."""

from clues.daemon.hook_choice import HookChoice
from clues.model import events
from clues.model.nodes import Power
from tests.support.maintenance import Patching
from tests.support.world import World


class Hooked(World):
    def __init__(self, *details, **more):
        self.hooks_run = []
        super().__init__(*details, **more)

    def restart(self, lose_state=False):
        super().restart(lose_state)
        self.choice = HookChoice(self.records.values())

    def _on_Decision(self, decision):
        super()._on_Decision(decision)
        name, hosts = self.choice.follow(decision)
        self.hooks_run += [f"{name} {host}" for host in hosts if name]

    def until(self, name, state):
        assert any(self.run(0.1).state(name) == state for _ in range(3000))
        return self


def test_disabling_a_node_that_is_draining():
    world = Hooked(on="n1", policy="idle_time=5s", hook_time=5).run(1).until("n1", "draining")
    world.ask(events.Exclude, ["n1"], True)
    assert world.run(60).state("n1") == "on"
    assert world.hooks_run == ["DISABLED n1"]


def test_an_order_that_names_two_nodes_of_one_host():
    world = Hooked(on="n1").run(1)
    for excluded in (True, False):
        world.ask(events.Exclude, ["n1", "n1.lab"], excluded)
    assert world.hooks_run == ["DISABLED n1", "ENABLED n1"]


def test_a_hung_node_whose_power_cycle_is_called_off():
    world = Hooked(on="n1", policy="cycle_hung=on;boot_timeout=1m", hook_time=5).run(1)
    world.halt(world["n1"])
    world.until("n1", "draining").ask(events.Exclude, ["n1"], True)
    assert world.run(60).state("n1") == "down"
    assert world.hooks_run == ["POWEREDOFF_UNEXPECTED n1", "DISABLED n1"]


def test_a_reboot_for_maintenance_is_not_unexpected():
    world = Hooked(on="n1").run(1)

    def reboot_slowly(machine):
        world.halt(machine)
        world.later(200, lambda: world.come_up(machine))
        return 300, ""

    assert Patching(world, ["n1"], reboot_slowly).finish().done == ["n1"]
    assert "down" in [decision.after for decision in world.decisions]
    assert world.hooks_run == []


def test_retries_of_a_boot_are_one_failure_over_a_restart_and_until_enable():
    world = Hooked(off="n1").run(1)
    world["n1"].boot_error = "no cable"
    world.submit()
    world.run(20).restart()
    assert len(world.run(600).did("boot")) == 3 and world.hooks_run == ["FAIL n1"]
    world.ask(events.Exclude, ["n1"], False)
    assert world.run(20).hooks_run == ["FAIL n1", "ENABLED n1", "FAIL n1"]


def test_a_boot_that_its_bmc_does_not_take_has_failed_too():
    world = Hooked(off="n1").run(20)
    world["n1"].bmc = Power.UNKNOWN
    world.submit()
    assert len(world.run(600).did("boot")) > 1 and world.hooks_run == ["FAIL n1"]
