"""Each trouble of a node is one alert, however often the node is tried again."""

import math

import pytest

from clues.model import events
from clues.model.nodes import Power
from tests.support.alerting import Alerting, AlertingSlurm
from tests.support.maintenance import Patching

HOUR = 3600
both_modes = pytest.mark.parametrize("kind", [Alerting, AlertingSlurm])


def failing(kind, *names, on="", off="n[1-4]"):
    world = kind(on=on, off=off, policy="boot_timeout=2m;idle_time=10d").run(20)
    for name in names:
        world[name].no_power = True
    world.ask(events.Switch, names, True)
    return world


def moves_to(world, state):
    return [time for time, *_, after in world.story if after == state]


@both_modes
def test_a_healthy_cluster_raises_no_alert(kind):
    world = kind(on="n[1-2]", off="n[3-6]")
    for size in (1, 6, 3, 3, 6, 1, 2):
        world.submit(size, 8, seconds=200)
        world.run(200)
    world.run(2400)
    assert world.did("boot") and not world.powered()
    assert world.alerts == world.tries == []


@both_modes
def test_nodes_that_fail_together_make_one_alert_within_ten_seconds(kind):
    world = failing(kind, "n1", "n2").run(150)
    assert world.told() == ["+boot_failed n1 n2"]
    time, alert = world.first("boot_failed")
    assert 0 < time - moves_to(world, "failed")[0] < 10
    assert alert.reason == "n[1-2] failed to boot: it did not come up within 2m"
    assert alert.reason in world.status()["warnings"]


def test_failures_a_moment_apart_are_one_alert_that_gives_each_cause():
    world = Alerting(off="n[1-2]").run(20)
    for name in ("n1", "n2"):
        world[name].boot_error = f"no cable to {name}"
        world.ask(events.Switch, [name], True)
        world.run(3)
    world.run(5)
    assert world.told() == ["+boot_failed n1 n2"]
    assert "n2: the boot command failed: no cable to n2" in world.first("boot_failed")[1].reason


@both_modes
def test_retries_are_one_alert_and_the_quarantine_another(kind):
    world = failing(kind, "n1").run(1200)
    assert len(world.when("boot", "n1")) == 3
    assert world.told() == ["+boot_failed n1", "+quarantined n1"]
    assert "clues enable" in world.first("quarantined")[1].reason
    world.enable("n1")
    assert sorted(world.run(10).told()[2:]) == ["-boot_failed n1", "-quarantined n1"]
    assert world.status()["warnings"] == world.open_codes() == []


def test_an_alert_ends_with_its_last_node_and_a_relapse_is_news():
    world = failing(Alerting, "n1", "n2").run(130)
    world["n1"].no_power = False
    world.run(120)
    (shown,) = world.status()["alerts"]
    assert shown["nodes"] == ["n2"] and shown["reason"].endswith("this still holds for n2")
    assert world.told() == ["+boot_failed n1 n2"]
    world.ask(events.Switch, ["n1"], False)
    world.run(200)["n1"].no_power = True
    world.ask(events.Switch, ["n1"], True)
    world.run(140).disable("n2")
    assert world.run(10).told("boot_failed")[1:] == ["+boot_failed n1", "-boot_failed n1 n2"]


def test_draining_a_failed_node_for_repair_ends_its_alert():
    world = failing(Alerting, "n1").run(140)
    world.admin_drain("n1")
    assert world.run(900).told() == ["+boot_failed n1", "-boot_failed n1"]


def test_a_breaker_is_one_alert_through_all_its_probes():
    world = failing(Alerting, "n1", "n2", "n3", off="n[1-3]").run(900)
    assert len(world.did("boot")) > 6
    assert sorted(world.told()) == ["+boot_failed n1 n2 n3", "+breaker_open n1 n2 n3"]
    assert len(world.status()["warnings"]) == 2
    for machine in world.machines.values():
        machine.no_power = False
    assert sorted(world.run(900).told()[2:]) == ["-boot_failed n1 n2 n3", "-breaker_open n1 n2 n3"]


def test_a_reboot_is_no_alert_but_a_hang_is():
    world = Alerting(on="n[1-2]", policy="idle_time=10d").run(20)
    for machine in world.machines.values():
        world.halt(machine)
    world.run(200).come_up(world["n1"])
    assert world.run(900).told() == ["+node_hung n2"]
    world.come_up(world["n2"])
    assert world.run(30).told() == ["+node_hung n2", "-node_hung n2"]


@both_modes
def test_a_long_reboot_for_maintenance_is_no_alert_but_a_failed_command_is(kind):
    world = kind(on="n[1-2]", policy="idle_time=10d;boot_timeout=1m").run(20)

    def command(machine):
        if machine.name == "n2":
            return 5, "the command exited with 1"
        world.halt(machine)
        world.later(300, lambda: world.come_up(machine))
        return 400, ""

    assert Patching(world, ["n1", "n2"], command).finish().done == ["n1"]
    world.run(20).restart()
    assert world.run(20).told() == ["+maintenance_failed n2"]
    assert "exited with 1" in world.first("maintenance_failed")[1].reason
    Patching(world, ["n2"], lambda machine: (5, "")).finish()
    assert world.run(20).told()[1:] == ["-maintenance_failed n2"]


def test_a_bmc_that_fails_a_boot_is_one_alert_until_it_answers():
    world = Alerting(off="n1").run(20)
    world["n1"].bmc = Power.UNKNOWN
    task = world.submit()
    assert world.run(25).told() == ["+bmc_lost n1"]
    assert world.run(1200).told() == ["+bmc_lost n1", "+job_waiting n1"]
    world["n1"].bmc = None
    assert sorted(world.run(900).told()[2:]) == ["-bmc_lost n1", "-job_waiting n1"]
    assert task.started_at


def test_a_node_that_will_not_shut_down():
    world = Alerting(on="n1")
    world["n1"].stop_time = math.inf
    assert world.run(1.5 * HOUR).told() == ["+shutdown_failed n1", "+quarantined n1"]


@pytest.mark.parametrize("code", ["shutdown_failed", "drain_failed"])
def test_a_failed_shutdown_lapses_if_the_node_is_then_kept_busy(code):
    world = Alerting(on="n1")
    if code == "drain_failed":
        world.script_error = lambda: "permission denied"
    else:
        world["n1"].stop_time = math.inf
    while not world.told():
        world.run(30)
    world.submit(seconds=10 * HOUR)
    assert world.run(HOUR).told() == [f"+{code} n1"]
    assert world.run(HOUR).told() == [f"+{code} n1", f"-{code} n1"]


def test_a_drain_script_that_keeps_failing():
    world = Alerting(on="n1")
    world.script_error = lambda: "permission denied"
    assert world.run(2400).told() == ["+drain_failed n1"]
    del world.script_error
    assert world.run(2400).told()[1:] == ["-drain_failed n1"]


def test_a_node_that_its_manager_does_not_take_back():
    world = Alerting(on="n1").run(900)
    world.submit(seconds=10 * HOUR)
    world.run(20).script_error = lambda: "permission denied"
    assert world.run(900).told() == ["+resume_failed n1"]
    del world.script_error
    assert world.run(900).told()[1:] == ["-resume_failed n1"]


def test_a_node_that_has_left_its_manager_until_it_is_forgotten():
    world = Alerting(on="n[1-2]", policy="idle_time=10d").run(20)
    del world.machines["n2"]
    assert world.run(700).told() == ["+node_unknown n2"]
    world.enable("n2")
    assert world.run(10).told()[1:] == ["-node_unknown n2"]


def test_a_missing_boot_script_matters_only_once_the_dry_run_is_over():
    world = Alerting(on="n1", policy="dry_run=on")
    world["n1"].way_back = "bootnode is missing"
    assert world.run(900).told() == []
    world.reload()
    assert world.run(10).told() == ["+cannot_boot n1"]
    assert len(world.status()["warnings"]) == 1
    world.restart()
    world.run(900)["n1"].way_back = ""
    assert world.run(900).told() == ["+cannot_boot n1", "-cannot_boot n1"]
