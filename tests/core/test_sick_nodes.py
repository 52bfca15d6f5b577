"""`sleeping = schedulable`: a node that fails its boot or its check takes no job."""

import math

import pytest

from clues.model import events
from clues.model.nodes import Power
from clues.model.settings import Mode
from tests.support.sleeping import Phase, Sleeping, asleep

CHECKED = "ready_check=/check;boot_timeout=5m"


def break_boot(machine, how):
    if how == "command":
        machine.boot_error = "no route"
    elif how == "bmc":
        machine.bmc = Power.UNKNOWN
    elif how == "hang":
        machine.boot_time = math.inf
    else:
        machine.ready = False


def runs_on(world, task):
    return [
        name for name, each in world.machines.items() if task.state == "R" and task.id in each.jobs
    ]


def test_a_job_waits_for_a_check_that_fails_at_first_and_is_not_requeued():
    world = asleep("n[1-2]", CHECKED)
    world["n1"].ready = False
    task = world.submit()
    assert world.run(100).phase("n1") is Phase.AWAKE and task.state == "B"
    assert "the fabric is down" in world.why(task.id)["reason"]
    world["n1"].ready = True
    assert runs_on(world.run(6), task) == ["n1"] and not world.requeued


def test_a_job_that_lands_on_a_spare_waits_for_its_check_too():
    world = asleep("n1", CHECKED)
    world["n1"].ready = False
    world.reload(f"{CHECKED};spare_nodes=1")
    task = world.run(70).submit()
    assert world.run(20).phase("n1") is Phase.AWAKE and task.state == "B"


@pytest.mark.parametrize(
    ("how", "within"), [("command", 65), ("bmc", 65), ("check", 190), ("hang", 365)]
)
def test_a_batch_job_moves_to_another_node_long_before_slurms_own_timeout(how, within):
    world = asleep("n[1-2]", CHECKED)
    break_boot(world["n1"], how)
    task = world.submit(seconds=9000)
    assert runs_on(world.run(within), task) == ["n2"] and world.requeued == [task.id]
    assert world.hidden() == ["n1"] and "node_failed" in world.codes()


@pytest.mark.parametrize("how", ["command", "check", "hang"])
def test_a_node_that_stays_sick_gets_no_job_until_it_is_mended_and_enabled(how):
    world = asleep("n1", CHECKED)
    break_boot(world["n1"], how)
    task = world.submit(seconds=9000)
    world.run(5000)
    assert world.why("n1")["quarantined"] and world.hidden() == ["n1"]
    assert (task.state, world.requeued) == ("Q", [task.id])
    assert "earlier, n1 failed it" in world.why(task.id)["reason"]
    machine = world["n1"]
    machine.boot_error, machine.boot_time, machine.ready = "", 60, True
    if how == "hang":
        machine.cut_power()
    world.run(100).ask(events.Exclude, ["n1"], False)
    assert runs_on(world.run(400), task) == ["n1"] and not world.hidden()


@pytest.mark.parametrize("how", ["command", "bmc", "check", "hang"])
def test_a_job_that_cannot_be_requeued_waits_until_boot_timeout_and_is_explained(how):
    world = asleep("n[1-2]", CHECKED)
    break_boot(world["n1"], how)
    task = world.submit(requeueable=False)
    assert world.run(295).why(task.id)["nodes"] == ["n1"] and not world.cancelled
    assert world.run(20).cancelled == [task.id] and task.started_at is None
    why = world.why(task.id)
    assert why["code"] == "node_failed" and "n1 failed it" in why["reason"]


@pytest.mark.parametrize("how", ["command", "bmc"])
def test_such_a_job_starts_if_a_later_try_works(how):
    world = asleep("n[1-2]", CHECKED)
    break_boot(world["n1"], how)
    task = world.submit(requeueable=False)
    world.run(50)["n1"].boot_error, world["n1"].bmc = "", None
    assert runs_on(world.run(200), task) == ["n1"] and not world.hidden()


def test_why_names_the_nodes_that_are_hidden_from_a_job():
    world = asleep("n1")
    world.ask(events.SetMode, Mode.PAUSED)
    break_boot(world["n1"], "command")
    task = world.submit()
    reason = world.run(100).why(task.id)["reason"]
    assert "keeps jobs off n1" in reason and "clues is paused" in reason


def test_a_job_that_its_user_cancels_is_not_blamed_on_its_node():
    world = asleep("n1")
    task = world.submit()
    world.run(20).finish(task.id)
    assert "node_failed" not in world.run(100).codes()


def test_a_node_that_outlasts_a_short_resume_timeout_is_put_in_service_all_the_same():
    world = asleep("n1", resume_timeout=40)
    lost, task = world.submit(requeueable=False), world.submit()
    assert runs_on(world.run(90), task) == ["n1"] and world.did("boot") == ["n1"]
    assert "slurm's own time limit" in world.why(lost.id)["reason"]


def test_a_node_that_booted_while_we_were_away_and_fails_its_check_stays_awake_and_hidden():
    world = asleep("n[1-2]", CHECKED)
    world["n1"].ready = False
    world._call(world["n1"])
    world.come_up(world["n1"])
    world.restart()
    world.run(2000)
    assert (world.powered(), world.phase("n1"), world.hidden()) == (["n1"], Phase.AWAKE, ["n1"])
    task = world.submit()
    assert runs_on(world.run(70), task) == ["n2"] and not world.requeued
    world["n1"].ready = True
    assert world.run(70).state("n1") == "on" and not world.hidden()


def test_a_disabled_node_is_hidden_only_while_it_is_off():
    world = Sleeping(on="n1", off="n2").run(130)
    world.ask(events.Exclude, ["n1", "n2"], True)
    task = world.run(5).submit(vnodes=2)
    assert world.run(300).hidden() == ["n2"] and not world.did("boot")
    assert "disabled" in world.why(task.id)["reason"]
    world.ask(events.Exclude, ["n2"], False)
    assert runs_on(world.run(70), task) == ["n1", "n2"]


def test_an_admin_can_boot_a_hidden_node():
    world = asleep("n1")
    world.ask(events.Exclude, ["n1"], True)
    world.run(5).ask(events.Switch, ["n1"], True)
    task = world.run(70).submit()
    assert runs_on(world, task) == ["n1"]


def test_a_node_that_hangs_on_its_way_down_gets_no_job():
    world = Sleeping(on="n[1-2]")
    world.power_off = lambda machine, force: (
        world.halt(machine) if machine.name == "n1" else Sleeping.power_off(world, machine)
    )
    task = world.run(1000).submit()
    assert runs_on(world.run(70), task) == ["n2"] and not world.requeued


def test_a_host_that_an_admin_drained_in_its_other_manager_gets_no_job():
    world = Sleeping(on="n[1-2]", managers=("slurm", "sge")).run(800)
    world.admin_drain("n1", manager="sge")
    task = world.run(20).submit()
    assert runs_on(world.run(70), task) == ["n2"] and not world.requeued
