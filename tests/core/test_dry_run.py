"""A dry run hands each plan to the ideal fleet, and logs what that does."""

from dataclasses import replace

import pytest

from clues.model import events
from clues.model.settings import Mode
from tests.support.chaos import STORM, Chaos
from tests.support.sleeping import Phase, Sleeping
from tests.support.world import World


def would(world):
    """Each host's name, and "boot" or "power"."""
    return [(e[1], e[3].split()[3].rstrip(":")) for e in world.story if "dry run: would" in e[3]]


def test_a_dry_run_says_each_action_once_and_touches_nothing():
    world = World(on="n[1-2]", off="n3", policy="dry_run=on;spare_nodes=1").run(3600)
    world.submit(vnodes=3)
    world.run(3600)
    assert {what for _, what, _ in world.log} == {"read"}
    said = [(list(d.hosts), d.reason.text) for d in world.decisions if d.reason.code == "dry_run"]
    assert said[0] == (["n1"], "dry run: would power off: idle for 10m")
    assert sorted(name for hosts, text in said if "would boot" in text for name in hosts) == [
        "n1",
        "n3",
    ]
    assert not world.ask(events.Switch, ["n3"], True)[0].done
    world.reload("spare_nodes=1")
    assert not world.run(500).tasks


def test_nodes_that_would_be_off_are_booted_again_for_all_on():
    world = World(on="n[1-2]", policy="dry_run=on;idle_time=1m").run(100)
    assert world.why("n1")["reason"] == "dry run: it would be off by now"
    world.ask(events.SetMode, Mode.ALL_ON)
    assert would(world.run(3600))[2:] == [("n1", "boot"), ("n2", "boot")]


@pytest.mark.parametrize("policy", ["idle_time=0;max_booting=32", "mode=adaptive"])
def test_a_failed_node_is_said_to_be_tried_once(policy):
    world = World(off="n1")
    world["n1"].boot_error = "it broke"
    world.run(5).ask(events.Switch, ["n1"], True)
    world.run(5).reload(f"dry_run=on;{policy}")
    assert would(world.run(3600)) == [("n1", "boot"), ("n1", "power")]


def test_a_node_that_must_stay_on_is_not_said_to_go_off():
    world = World(off="n1", policy="dry_run=on;idle_time=1m")
    world["n1"].extra = "off_when_idle=n"
    world.run(5).announce(1)
    assert would(world.run(3600)) == [("n1", "boot")]


def test_a_call_that_the_scheduler_has_withdrawn_is_not_obeyed_when_the_dry_run_ends():
    world = Sleeping(off="n1", policy="dry_run=on")
    world["n1"].listings["slurm"].phase = Phase.POWERING_UP
    world.run(30)["n1"].listings["slurm"].phase = Phase.POWERED_DOWN
    assert would(world.run(3600)) == [("n1", "boot"), ("n1", "power")]
    world.reload()
    assert world.run(600).did("boot") == []


@pytest.mark.parametrize("seed", range(20))
def test_amid_any_faults_it_gives_no_command(seed):
    world = Chaos(seed).run(STORM / 2)
    policy = replace(world.settings.policy, dry_run=True)
    world.settings = replace(world.settings, policy=policy)
    world.send(events.Reconfigured(world.settings))
    world.log.clear()
    world.run(STORM)
    commands = {"drain", "resume", "boot", "poweroff", "force"}
    assert commands.isdisjoint(verb for _, verb, _ in world.log) and world.did("read")
