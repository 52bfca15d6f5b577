"""Which waits need a person."""

import pytest

from clues.model import events
from clues.model.settings import Mode
from tests.support.alerting import Alerting, AlertingSlurm

HOUR = 3600
both_modes = pytest.mark.parametrize("kind", [Alerting, AlertingSlurm])


def asleep(kind, names="n[1-2]", policy=""):
    world = kind(on=names, policy=f"idle_time=1m;{policy}").run(600)
    assert not world.powered()
    return world


def test_a_job_that_waits_in_a_pause():
    world = asleep(Alerting)
    world.set_mode(Mode.PAUSED)
    task = world.submit()
    assert world.run(175).told() == []
    assert world.run(600).told() == ["+job_waiting n1 n2"]
    alert = world.first("job_waiting")[1]
    assert "paused" in alert.reason and task.id not in alert.reason
    assert (alert.jobs, alert.manager) == ([task.id], "pbs")
    assert alert.reason_with_jobs in world.status()["warnings"]
    world.set_mode(Mode.RUNNING)
    assert world.run(20).told()[1:] == ["-job_waiting n1 n2"]


def test_a_pause_holds_up_no_job_whose_scheduler_calls_for_nodes():
    world = asleep(AlertingSlurm)
    world.set_mode(Mode.PAUSED)
    task = world.submit()
    assert world.run(700).told() == [] and task.started_at


def test_a_queue_that_creeps_through_one_node_in_a_pause_is_one_alert():
    world = Alerting(on="n1", off="n[2-4]").run(20)
    world.set_mode(Mode.PAUSED)
    for _ in range(10):
        world.submit(slots=8, seconds=45)
    assert world.run(700).told() == ["+job_waiting n2 n3 n4", "-job_waiting n2 n3 n4"]


def test_a_dry_run_that_has_left_nodes_asleep():
    world = asleep(Alerting)
    world.reload("dry_run=on")
    world.submit()
    assert world.run(1200).told() == ["+job_waiting n1 n2"]
    assert "dry run" in world.first("job_waiting")[1].reason


@both_modes
@pytest.mark.parametrize("size", [1, 2])
def test_a_job_that_needs_a_disabled_node(kind, size):
    world = asleep(kind, f"n[1-{size}]")
    world.disable("n1", note="a secret")
    task = world.run(30).submit(size, 8)
    assert world.run(600).told() == ["+job_waiting n1"]
    reason = world.first("job_waiting")[1].reason
    assert "disabled" in reason and "secret" not in reason
    world.enable("n1")
    assert world.run(600).told()[1:] == ["-job_waiting n1"] and task.started_at


@both_modes
def test_a_job_whose_only_node_fails_and_is_quarantined(kind):
    world = asleep(kind, "n1", "boot_timeout=4m")
    world["n1"].no_power = True
    world.submit()
    assert sorted(world.run(1200).told()) == [
        *("+boot_failed n1", "+job_waiting n1", "+quarantined n1")
    ]
    (shown,) = (each for each in world.status()["alerts"] if each["code"] == "job_waiting")
    assert "quarantined" in shown["reason"]


def test_a_job_behind_a_breaker_is_one_alert_through_all_its_probes():
    world = asleep(Alerting, "n[1-5]", "boot_timeout=2m")
    for machine in world.machines.values():
        machine.no_power = True
    world.submit(3, 8)
    assert len(world.run(900).told("job_waiting")) == 1


def test_a_wide_job_that_small_ones_keep_from_the_nodes_that_are_left():
    world = Alerting(on="n1", off="n2").run(20)
    world.disable("n2")
    world.submit(seconds=10 * HOUR)
    world.submit(2, 8)
    assert world.run(600).told() == ["+job_waiting n2"]


def test_a_lapsed_guess_is_one_alert_that_lasts_a_day_at_most():
    world = asleep(Alerting, "n[1-4]")
    world.reload("idle_time=1m", "[manager pbs]\npoll_interval = 5m\n")
    tasks = [world.submit(blocked=True) for _ in range(3)]
    world.run(4 * HOUR)
    assert world.codes().count("claim_lapsed") > 2
    assert world.first("job_stalled")[1].jobs == [tasks[0].id]
    world.restart()
    assert [each[:12] for each in world.run(19 * HOUR).told()] == ["+job_stalled"]
    world.run(3 * HOUR).restart()
    assert [each[:12] for each in world.run(2 * HOUR).told()] == ["+job_stalled", "-job_stalled"]


def test_a_scheduler_that_never_calls():
    world = asleep(AlertingSlurm)
    world.schedules = False
    world.submit()
    assert world.run(600).told() == ["+job_stalled n1 n2"]
    assert "slurm does not ask" in world.first("job_stalled")[1].reason
    world.schedules = True
    world.schedule()
    assert world.run(200).told()[1:] == ["-job_stalled n1 n2"]


def test_nodes_that_a_scheduler_keeps_for_a_wide_job_are_no_alert():
    world = AlertingSlurm(on="n[1-3]", policy="idle_time=1m")
    world.submit(1, 8, seconds=10 * HOUR)
    world.run(600).schedules = False
    world.submit(3, 8)
    world.submit(1, 8)
    assert world.run(600).told() == [] and world.powered() == ["n1"]


@both_modes
def test_a_full_cluster_is_no_alert(kind):
    world = kind(on="n[1-2]").run(20)
    tasks = [world.submit(1, 8, seconds=HOUR) for _ in range(6)]
    assert world.run(600).told() == [] and not tasks[-1].started_at


@both_modes
@pytest.mark.parametrize("job", [(3, 8), (1, 1, 300, "keywords=gpu")])
def test_a_job_that_could_never_run_is_no_alert(kind, job):
    world = asleep(kind)
    world.disable("n1")
    world.set_mode(Mode.PAUSED)
    world.submit(*job)
    assert world.run(600).told() == []


def test_jobs_that_wait_for_something_else_are_no_alert():
    world = asleep(Alerting)
    world.set_mode(Mode.PAUSED)
    world.submit(spec=f"job_not_before={world.now + 5 * HOUR:.0f}", blocked=True)
    held = world.submit(blocked=True)
    jobinfo = world.jobinfo
    world.jobinfo = lambda manager: "\n".join(
        line.replace(";Q;", ";H;") if held.id in line else line
        for line in jobinfo(manager).splitlines()
    )
    assert world.run(600).why(held.id)["state"] == "H"
    assert world.told() == []


@both_modes
@pytest.mark.parametrize("limit", ["max_nodes=1", "max_watts=220"])
def test_a_wait_under_a_cap_is_no_alert(kind, limit):
    world = asleep(kind, policy=limit)
    tasks = [world.submit(1, 8, seconds=2 * HOUR) for _ in range(2)]
    assert world.run(600).told() == [] and not tasks[1].started_at


@pytest.mark.parametrize("limit", ["min_off_time=1h", "max_booting=1"])
def test_a_wait_for_a_limit_on_boots_is_no_alert(limit):
    world = asleep(Alerting, policy=limit)
    world["n1"].boot_time = 500
    tasks = [world.submit(1, 8, spec=f"hostname={name}", blocked=True) for name in ("n1", "n2")]
    assert world.run(450).told() == [] and not tasks[1].started_at


@both_modes
def test_a_slow_boot_is_no_alert(kind):
    world = asleep(kind)
    for machine in world.machines.values():
        machine.boot_time = 500
    task = world.submit()
    assert world.run(700).told() == [] and task.started_at


def test_a_stuck_job_is_found_at_the_end_of_a_long_queue():
    world = Alerting(on="n1", off="gpu1").run(20)
    world["gpu1"].extra = "keywords=gpu"
    world.disable("gpu1")
    for number in range(520):
        world.submit(1, 8, 10 * HOUR, f"hostname=n1,other{number}")
    task = world.submit(spec="keywords=gpu")
    assert world.run(280).told() == ["+job_waiting gpu1"]
    assert world.first("job_waiting")[1].jobs == [task.id]


def test_a_queue_that_cannot_be_read_neither_ends_nor_repeats_the_alert():
    world = asleep(Alerting)
    world.ask(events.SetMode, Mode.PAUSED)
    world.submit()
    world.run(300).read_errors["pbs"] = "timed out"
    world.run(300).restart()
    world.run(300).read_errors.clear()
    assert world.run(600).told() == ["+job_waiting n1 n2", "+stale_data", "-stale_data"]
