"""Boots that work, boots that fail, and the breaker."""

import math

import pytest

from clues.model import events
from clues.model.nodes import Power
from clues.model.settings import Mode
from tests.support.world import START, World


@pytest.mark.parametrize("gives_started", [True, False])
@pytest.mark.parametrize("read_back", [True, False])
def test_a_node_first_seen_down_is_marked_booted_and_resumed(gives_started, read_back):
    world = World(off="n1", gives_started=gives_started, read_back=read_back)
    task = world.submit()
    world.run(100)
    assert [what for _, what, _ in world.log if what != "read"] == ["drain", "boot", "resume"]
    assert task.started_at < START + 63


def test_a_node_that_its_manager_still_shows_up_is_back_only_with_a_new_start():
    world = World(on="n1", notice_time=500).run(630)
    task = world.submit()
    world.run(100)
    assert world.when("resume", "n1")[0] >= world.when("boot", "n1")[0] + 60
    assert task.state == "R"


def test_a_manager_that_forgets_the_start_time_has_not_seen_a_boot():
    world = World(on="n1", notice_time=math.inf).run(700)
    world["n1"].listings["pbs"].started = ""
    assert world.run(3600).state("n1") == "off"


@pytest.mark.parametrize("moment", [0.45, 0.65, 0.75, 5, 59, 61, 61.5])
def test_a_crash_during_a_boot_boots_nothing_twice(moment):
    world = World(off="n[1-2]")
    task = world.submit()
    world.run(moment).restart()
    world.run(100)
    assert world.did("boot") == ["n1"] and task.state == "R"


def test_a_boot_that_overruns_is_failed_and_another_node_is_booted():
    world = World(off="n[1-2]")
    world["n1"].boot_time = math.inf
    task = world.submit()
    world.run(605)
    assert world.state("n1") == "failed"
    assert world.did("boot") == ["n1", "n2"]
    assert world.run(100) and task.state == "R"


def test_failed_boots_back_off_and_end_in_a_quarantine_that_only_an_admin_clears():
    world = World(off="n1")
    world["n1"].boot_error = "no route"
    task = world.submit()
    world.run(86400).restart()
    first, second, third = world.run(3600).when("boot", "n1")
    assert (round(second - first, -1), round(third - second, -1)) == (30, 60)
    assert "no route" in world.why("n1")["reason"] and world.why("n1")["quarantined"]
    assert "quarantined" in world.why(task.id)["reason"]
    world["n1"].boot_error = ""
    world.ask(events.Exclude, ["n1"], False)
    assert world.run(100) and task.state == "R"


def test_a_node_that_turns_up_late_is_taken_back():
    world = World(off="n1")
    world["n1"].boot_time = 610
    task = world.submit()
    world.run(640)
    assert task.state == "R" and "late" in world.codes()


def test_our_drain_is_lifted_only_once_the_ready_check_passes():
    world = World(off="n1", policy="ready_check=/bin/true")
    world["n1"].boot_time, world["n1"].ready = 120, False
    world.submit()
    assert "the fabric is down" in world.run(180).why("n1")["reason"]
    assert not world.did("resume")
    world["n1"].ready = True
    assert world.run(6).did("resume") == ["n1"]


def test_power_that_lags_the_command_is_no_failure():
    world = World(off="n1")
    world["n1"].bmc = Power.OFF
    world.later(50, lambda: setattr(world["n1"], "bmc", None))
    world.submit()
    assert world.run(200).did("boot") == ["n1"] and "boot_failed" not in world.codes()


def test_power_that_falls_back_to_off_fails_the_boot_early():
    world = World(off="n[1-2]")
    world["n1"].boot_time = math.inf
    world.submit()
    world.run(10)["n1"].power = False
    assert world.run(10).did("boot") == ["n1", "n2"]
    assert "fell back" in world.why("n1")["reason"]


def test_unreachable_bmcs_are_unknown_and_another_node_boots():
    world = World(off="n[1-5]")
    for name in ("n1", "n2", "n3", "n4"):
        world[name].bmc = Power.UNKNOWN
    task = world.submit()
    world.run(100)
    assert [world.state(f"n{i}") for i in range(1, 6)] == ["unknown"] * 4 + ["on"]
    assert task.state == "R"


def test_ten_failures_open_the_breaker_and_one_success_closes_it():
    world = World(on="up", off="n[01-20]")
    world["up"].slots = 1
    for machine in world.machines.values():
        machine.boot_error = "no boot server"
    task = world.submit(vnodes=2, slots=8)
    world.run(100)
    tried = len(world.did("boot"))
    assert "breaker_open" in world.codes()
    world.run(3600).restart()
    assert 10 <= len(world.run(20).did("boot")) - tried <= 13
    assert world.why("up")["code"] == "breaker_open" and not world.did("poweroff")
    for machine in world.machines.values():
        machine.boot_error = ""
    world.run(600)
    assert task.started_at and world.did("poweroff")[0] == "up"
    assert "quarantined" not in world.codes()


def test_a_node_started_by_hand_gets_its_full_idle_time():
    world = World(on="n1").run(5000)
    world.power_up(world["n1"])
    assert world.run(600).state("n1") == "on" and world.drain_of("n1") is None
    assert world.run(200).state("n1") == "off"


def test_a_failed_resume_is_tried_again_and_a_substitute_boots():
    class Refusing(World):
        def _on_Resume(self, resume):
            if "n1" in resume.nodes:
                self.log.append((self.now, "resume", "n1"))
                self._work(lambda: lambda: events.ScriptDone("pbs", resume.nodes, "invalid"))
            else:
                super()._on_Resume(resume)

    world = Refusing(off="n[1-2]")
    task = world.submit()
    world.run(200)
    assert task.state == "R" and len(world.when("resume", "n1")) > 4
    assert world.why("n1")["code"] == "resume_failed"


def test_a_boot_is_called_off_if_its_job_goes_before_the_command():
    world = World(off="n1")
    task = world.submit()
    world.run(0.3).finish(task.id)
    assert not world.run(100).did("boot") and world.state("n1") == "off"


def test_claims_do_not_wander_between_nodes_that_have_failed_before():
    world = World(off="n[1-2]")
    for machine in world.machines.values():
        machine.boot_error = "no route"
    task = world.submit()
    world.run(10).finish(task.id)
    for drained in (True, False):
        for name, machine in world.machines.items():
            world.admin_drain(name, drained)
            machine.boot_error = ""
        world.run(15)
    world.submit()
    assert len(world.run(100).did("boot")) == 2 + 1


def test_a_manager_that_refuses_our_mark_for_a_while_does_not_get_every_node_booted():
    world = World(off="n[01-12]", script_error=lambda: "it is busy")
    task = world.submit()
    world.run(300).script_error = lambda: ""
    assert len(world.run(500).did("boot")) == 1 and task.started_at


def test_a_boot_does_not_fail_while_its_manager_cannot_be_read():
    world = World(off="n[1-4]")
    world.submit(seconds=9000)
    world.run(30).read_errors["pbs"] = "it is stopped"
    world.run(1500).read_errors.clear()
    assert world.run(30).did("boot") == ["n1"] and world.state("n1") == "on"


def test_a_resume_that_ended_well_is_not_repeated_while_reads_fail():
    world = World(off="n[1-2]")
    world.submit()
    while not world.did("resume"):
        world.run(0.05)
    world.read_errors["pbs"] = "it is stopped"
    assert world.run(60).did("resume") == world.did("boot") == ["n1"]


def test_tries_at_an_unreachable_bmc_back_off():
    world = World(off="n1")
    world["n1"].bmc = Power.UNKNOWN
    world.submit()
    assert 3 <= len(world.run(3600).did("boot")) <= 8


def test_resume_closes_the_breaker():
    world = World(on="up", off="n[01-10]")
    for machine in world.machines.values():
        machine.boot_error = "no boot server"
    world.submit(vnodes=11)
    assert "breaker_open" in world.run(20).codes()
    world.ask(events.SetMode, Mode.RUNNING)
    assert "breaker_closed" in world.codes()


def test_a_node_that_is_up_with_a_failing_ready_check_is_no_saving():
    world = World(on="n1", policy="ready_check=/bin/true", read_back=False).run(900)
    world["n1"].ready = False
    world.power_up(world["n1"])
    assert world.run(2000).why("n1")["code"] == "not_ready" and world.records["n1"].powered


def test_anothers_drain_holds_over_a_restart_while_that_manager_cannot_be_read():
    world = World(on="n1", managers=("pbs", "sge")).run(800)
    world.admin_drain("n1", manager="sge")
    world.run(30).read_errors["sge"] = "it is stopped"
    world.restart()
    world.submit()
    assert not world.run(100).did("boot")


def test_an_old_reading_of_off_is_not_believed_of_a_node_that_has_come_up_since():
    world = World(off="n1").run(30)
    world.come_up(world["n1"])
    world.run(30)["n1"].bmc = Power.UNKNOWN  # so no new reading puts the old one right
    world.admin_drain("n1")
    assert world.run(60).why("n1")["watts"] > 100


@pytest.mark.parametrize("policy", ["", "ready_check=/bin/true"])
def test_a_node_boots_without_our_drain_if_its_plugin_asks_and_no_ready_check_needs_it(policy):
    world = World(off="n1", policy=policy)
    world["n1"].extra, world["n1"].boot_time = "open_at_boot=50", 180
    task = world.run(20).submit()
    drains = {world.run(30).drain_of("n1") for _ in range(5)}
    assert drains == ({"ours"} if policy else {None})
    assert len(world.did("resume")) == (0 if policy else 3)
    assert world.run(60) and task.started_at
