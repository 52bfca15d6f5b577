"""The hook gets each beginning and each end once and in order, whatever happens meanwhile."""

import pytest

from clues.model import events
from tests.support.alerting import HOOK, Alerting, AlertingChaos

HOUR = 3600


def with_a_failed_boot(**traits):
    world = Alerting(off="n[1-2]", policy="idle_time=10d", **traits).run(20)
    world["n1"].boot_error = "no cable"
    world.ask(events.Switch, ["n1"], True)
    return world


@pytest.mark.parametrize("seconds", [0.1, 3, 5.7, 7])
def test_a_crash_at_any_moment_neither_repeats_an_alert_nor_loses_its_end(seconds):
    world = with_a_failed_boot()
    world.run(seconds).restart()
    world.run(45).reload("idle_time=9d")
    world["n1"].boot_error = ""
    world.ask(events.Switch, ["n1"], True)
    assert any(world.run(1).state("n1") == "on" for _ in range(200))
    world.run(seconds).restart()
    assert world.run(60).told() == ["+boot_failed n1", "-boot_failed n1"]


@pytest.mark.parametrize(
    "seed", [1, *(pytest.param(seed, marks=pytest.mark.full) for seed in range(2, 40))]
)
def test_after_a_storm_of_faults_the_hook_has_had_no_repeat_and_nothing_stays_open(seed):
    world = AlertingChaos(seed).play()
    world.enable(*world.machines)  # a spare whose shutdown failed may never be tried again
    assert world.run(120).open_codes() == []


def test_what_ended_while_the_daemon_was_down_is_told():
    world = with_a_failed_boot()
    world.run(10).stop()
    world.power_up(world["n1"])
    world.run(HOUR).start_again()
    assert world.run(20).told() == ["+boot_failed n1", "-boot_failed n1"]


def test_an_alert_stays_open_while_its_node_cannot_be_seen_after_a_restart():
    world = with_a_failed_boot().run(10)
    world.read_errors["pbs"] = "timed out"
    world.restart()
    assert world.run(700).told("boot_failed") == ["+boot_failed n1"]


def test_a_hook_that_fails_is_run_again_and_is_an_alert_itself():
    world = with_a_failed_boot(hook_error="alert exited with 1")
    world.run(20).disable("n1")
    world.run(700).restart()
    assert world.run(60).open_codes() == ["hook_failing"]
    assert "exited with 1" in world.status()["warnings"][0]
    assert "alert_hook_failed" in world.codes()
    assert len(world.tries) < 12 and not any(notice.ended for _, notice in world.tries)
    world.hook_error = ""
    world.reload()
    assert world.run(10).told() == ["+boot_failed n1", "-boot_failed n1"]
    assert world.open_codes() == []


def test_a_hook_that_hangs_holds_up_only_alerts_of_that_code():
    world = with_a_failed_boot(hook_takes=60).run(10)
    world.hook_takes = 0.5
    world.disable("n1")
    world.send(events.DiskChanged("disk full"))
    assert world.run(10).told() == ["+disk_failing"]
    assert world.run(60).told()[1:] == ["+boot_failed n1", "-boot_failed n1"]


def test_only_so_many_notices_wait_and_none_is_told_by_halves():
    world = Alerting(on="n1", more="[manager pbs]\npoll_interval = 1h\n", hook_error="broken")
    for error in ("disk full", "") * 103:
        world.run(10).send(events.DiskChanged(error))
    world.hook_error = ""
    assert world.run(700).told() == ["+disk_failing", "-disk_failing"] * 100
    assert sum("it will miss" in each.reason.text for each in world.decisions) == 3


def test_a_new_hook_is_told_of_open_alerts_and_status_needs_none():
    world = with_a_failed_boot(hook_section="").run(10)
    assert world.open_codes() == ["boot_failed"] and world.tries == []
    world.hook_section = HOOK
    for _ in range(2):
        world.reload()
        assert world.run(2).told() == ["+boot_failed n1"]


def test_a_failing_hook_can_be_taken_away_while_it_runs():
    world = with_a_failed_boot(hook_error="killed", hook_takes=60).run(100)
    assert "hook_failing" in world.open_codes()
    world.hook_section, tries = "", len(world.tries)
    world.reload()
    assert "hook_failing" not in world.run(100).open_codes() and len(world.tries) == tries
