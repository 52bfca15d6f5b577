"""Troubles of the daemon, of a manager, or of the whole cluster."""

import pytest

from clues.managers.plugin_io import NOT_SET_UP
from clues.model import events
from clues.model.settings import Mode
from tests.support.alerting import Alerting, AlertingSlurm

HOUR, DAY = 3600, 86400
SLOW = "[manager pbs]\npoll_interval = 6h\n"


def test_one_failed_read_is_no_alert():
    world = Alerting(on="n1").run(25)
    world.read_errors["pbs"] = "timed out"
    world.run(10).read_errors.clear()
    assert "read_failed" in world.codes() and world.run(600).told() == []


@pytest.mark.parametrize("error", ["timed out", "hang"])
@pytest.mark.parametrize("policy", ["", "dry_run=on"])
def test_stale_data_is_one_alert_although_a_read_works_now_and_then(error, policy):
    world = Alerting(on="n1", policy=policy).run(25)
    for _ in range(4):
        world.read_errors["pbs"] = error
        world.run(130).read_errors.clear()
        assert any(world.run(1).status()["managers"][0]["ok"] for _ in range(100))
    assert world.told() == ["+stale_data"]
    assert world.run(120).told() == ["+stale_data", "-stale_data"]


def test_an_alert_ends_when_its_manager_leaves_the_configuration():
    world = Alerting(on="n1", managers=("pbs", "sge"), read_errors={})
    world.read_errors["sge"] = "no such cell"
    world.run(60).managers = ("pbs",)
    world.reload()
    assert world.run(60).told() == ["+stale_data", "-stale_data"]


def test_the_week_of_a_dry_run_outlasts_restarts_and_reloads():
    world = Alerting(on="n1", policy="dry_run=on", more=SLOW)
    for _ in range(6):
        world.run(DAY - HOUR).stop()
        world.run(HOUR).start_again()
        world.reload("dry_run=on;idle_time=5m", SLOW)
    assert world.run(DAY - 10).told() == []
    assert world.run(20).told() == ["+dry_run"]
    world.restart()
    world.run(DAY).reload("", SLOW)
    world.run(60).reload("dry_run=on", SLOW)
    assert world.run(6 * DAY).told() == ["+dry_run", "-dry_run"]


def test_setting_the_clock_does_not_make_a_dry_run_older():
    world = Alerting(on="n1", policy="dry_run=on", more=SLOW, clock_error=-400 * DAY)
    world.run(60).mend_clock()
    world.run(60).stop()
    world.start_again()
    assert world.run(6 * DAY).told() == []
    assert world.run(DAY).told() == ["+dry_run"]


@pytest.mark.parametrize("mode", [Mode.PAUSED, Mode.ALL_ON])
def test_a_pause_that_is_left_on_for_a_day(mode):
    world = Alerting(on="n1", more=SLOW).run(20)
    world.set_mode(mode)
    assert world.run(DAY - 10).told() == []
    world.run(60).set_mode(Mode.RUNNING)
    assert world.run(10).told() == ["+paused", "-paused"]


def test_a_failing_disk_does_not_keep_its_own_alert_from_the_hook():
    world = Alerting(on="n1").run(20)
    for error, told in (("disk full", ["+disk_failing"]), ("", ["+disk_failing", "-disk_failing"])):
        world.disk_error = error
        world.send(events.DiskChanged(error))
        assert world.run(10).told() == told
        assert len(world.status()["warnings"]) == bool(error)


def test_lost_state_until_an_admin_resumes():
    world = Alerting(on="n1").run(20)
    world.records, world.values = {}, {"state_lost": "the database has gone"}
    world.restart()
    del world.values["state_lost"]
    world.run(20).restart()
    world.run(20).set_mode(Mode.RUNNING)
    assert world.run(10).told() == ["+state_lost", "-state_lost"]


def test_a_mistyped_name():
    world = Alerting(on="n[01-02]", more="[group big]\nnodes = n1\n").run(20)
    world.restart()
    world.run(20).reload()
    assert world.run(10).told() == ["+mistyped_name", "-mistyped_name"]


def test_a_manager_that_is_not_set_up():
    world = AlertingSlurm(on="n1", policy="dry_run=on")
    nodeinfo = world.nodeinfo
    world.nodeinfo = lambda manager: f"{NOT_SET_UP} no ResumeProgram\n" + nodeinfo(manager)
    assert world.run(600).told() == []
    world.reload()
    world.run(20).restart()
    assert world.run(20).told() == ["+not_set_up"]
    del world.nodeinfo
    assert world.run(20).told() == ["+not_set_up", "-not_set_up"]


def test_a_shed_needs_a_person_only_while_it_is_missed():
    world = Alerting(on="n[1-4]", policy="idle_time=10d").run(20)
    world.submit(2, 8, seconds=1500)
    world.ask(events.Shed, 450)
    assert world.run(600).told() == []
    world.ask(events.Shed, 250)
    assert world.run(600).told() == ["+shed_missed"]
    assert "250 W" in world.first("shed_missed")[1].reason
    world.restart()
    assert world.run(600).told() == ["+shed_missed", "-shed_missed"]
