"""Never kill work, and share the cluster with people and tools."""

import math

import pytest

from clues.model import events
from clues.model.nodes import Power
from clues.model.settings import Mode
from tests.support.world import START, World


def test_an_idle_node_is_drained_read_again_and_then_powered_off():
    world = World(on="n1").run(599)
    assert world.why("n1")["code"] == "idle"
    assert world.why("n1")["next_at"] == pytest.approx(START + 600, abs=1)
    world.run(60)
    steps = [what for time, what, _ in world.log if time >= world.when("drain", "n1")[0]]
    assert steps[:3] == ["drain", "read", "poweroff"]
    assert (world.state("n1"), world.drain_of("n1")) == ("off", "ours")


def test_a_partly_used_node_stays_on():
    world = World(on="n1")
    world.submit(slots=1, seconds=7200)
    world.run(7190)
    assert not world.did("drain")
    assert world.why("n1")["code"] == "busy"


class Racing(World):
    def _on_Drain(self, drain):
        self.submit(seconds=3000)
        super()._on_Drain(drain)


def test_a_job_that_lands_just_before_the_drain_is_seen_and_the_drain_lifted():
    world = Racing(on="n1").run(700)
    assert world.did("drain") == world.did("resume") == ["n1"]
    assert not world.did("poweroff")
    assert "job_arrived" in world.codes()


def test_a_read_that_began_before_the_drain_ended_does_not_count():
    class SlowDrain(Racing):
        def _script(self, *details):
            self.later(25, lambda: Racing._script(self, *details))

        def _on_Drain(self, drain):
            self.later(24, lambda: self.submit(seconds=3000))
            World._on_Drain(self, drain)

    assert not SlowDrain(on="n1").run(700).did("poweroff")


def test_new_demand_cancels_a_shutdown_until_the_command_goes_out():
    world = World(on="n1")
    while not world.did("drain"):
        world.run(0.05)
    ticket = world.announce(1)
    world.run(5)
    assert not world.did("poweroff")
    assert world.drain_of("n1") is None
    assert world.answers[ticket][0] == 0


@pytest.mark.parametrize("error", ["it is stopped", "hang"])
def test_nothing_is_powered_off_while_reads_fail(error):
    world = World(on="n1").run(500)
    world.read_errors["pbs"] = error
    world.run(3600)
    assert not world.did("drain")
    assert world.why("n1")["code"] == "stale"
    assert world.codes().count("read_failed") == 1
    world.read_errors.clear()
    assert world.run(200).state("n1") == "off"


def test_a_manager_never_read_stops_all_power_offs():
    world = World(on="n1", managers=("pbs", "sge"))
    del world["n1"].listings["sge"]
    world.read_errors["sge"] = "no such command"
    assert not world.run(3600).did("drain")


@pytest.mark.parametrize("line", ["n1;sideways", "n1;free;free_slots=abc", ""])
def test_a_bad_or_missing_line_leaves_that_node_alone(line):
    world = World(on="n[1-2]").run(10)
    world["n1"].listings["pbs"].line = line
    world.run(3600)
    assert world.did("poweroff") == ["n2"]
    assert world.state("n1") == "unknown"
    world["n1"].listings["pbs"].line = None
    assert world.run(700).state("n1") == "off"


def test_a_host_that_is_busy_in_either_manager_stays_on_and_an_idle_one_goes_off_once():
    world = World(on="n[1-2]", managers=("pbs", "sge"))
    world.submit(manager="sge", seconds=5000)
    world.run(1000)
    assert world.did("poweroff") == ["n2"]
    assert world.drain_of("n2", "pbs") == world.drain_of("n2", "sge") == "ours"


def test_names_that_agree_up_to_the_first_dot_are_one_host():
    world = World(on="n1", managers=("pbs", "sge"))
    world["n1"].listings["sge"].line = "N1.example.org;busy"
    assert not world.run(3600).did("drain")


def test_a_node_that_an_admin_drained_is_never_touched():
    world = World(on="n1")
    world.admin_drain("n1")
    world.run(3600).submit()
    world.run(3600)
    assert {what for _, what, _ in world.log} == {"read"}
    assert world.state("n1") == "offline"


def test_an_admin_who_replaces_our_mark_owns_the_node_even_between_polls():
    world = World(on="n1").run(1000)
    world.admin_drain("n1")
    world.announce(1)
    world.submit()
    world.run(3600)
    assert not world.did("boot") and not world.did("resume")


def test_a_drain_during_boot_stands_and_another_node_is_booted():
    world = World(off="n[1-2]")
    world.submit(slots=8, seconds=5000)
    world.run(30).admin_drain("n1")
    world.run(200)
    assert world.did("boot") == ["n1", "n2"]
    assert world.drain_of("n1") == "admin"
    world.admin_drain("n1", drained=False)
    assert world.submit(slots=8).state == "R"
    assert world.run(20).state("n1") == "on"


def test_a_node_that_stays_on_is_not_a_saving_and_is_flagged_and_resumed():
    world = World(on="n1")
    world["n1"].stop_time = math.inf
    world.run(1550)  # it may have halted with the power on, and its manager may be slow
    assert world.state("n1") == "stopping" and world.records["n1"].powered
    world.run(30)
    assert (world.state("n1"), world.drain_of("n1")) == ("on", None)
    assert world.why("n1")["code"] == "poweroff_failed"
    assert not world.did("force")
    assert world.run(86400).why("n1")["code"] == "quarantined"
    assert len(world.did("poweroff")) == 3


def test_the_power_is_cut_after_the_timeout_where_the_admin_allows_it():
    world = World(on="n1", policy="force_off=on")
    world["n1"].stop_time = math.inf
    world.run(1000)
    assert world.when("force", "n1")[0] >= world.when("poweroff", "n1")[0] + 300
    assert world.state("n1") == "off"


def test_without_read_back_a_slow_manager_is_no_proof_of_life():
    world = World(on="n1", policy="poweroff_timeout=30s", read_back=False, notice_time=400)
    world.run(700).submit()
    assert world.run(200).why("n1")["code"] == "poweroff_unconfirmed"
    assert not world.did("resume") and not world.did("boot")
    world.run(600)
    assert world.did("boot") == ["n1"] and not world.tasks


def test_without_read_back_a_node_that_is_long_reported_up_is_alive():
    world = World(on="n1", read_back=False)
    world["n1"].stop_time = math.inf
    assert not world.run(1500).did("resume")
    assert world.run(100).drain_of("n1") is None


@pytest.mark.parametrize("lose_state", [False, True])
@pytest.mark.parametrize("moment", [600.25, 600.45, 600.65, 601, 610, 625])
def test_a_crash_during_a_shutdown_strands_nothing(moment, lose_state):
    world = World(on="n1").run(moment)
    world.restart(lose_state)
    world.run(1500)
    assert (world.state("n1"), world.drain_of("n1")) in (("off", "ours"), ("on", None))
    world.ask(events.SetMode, Mode.RUNNING)
    assert (world.run(100).state("n1"), world.powered()) == ("off", [])
    task = world.submit()
    assert world.run(100) and task.state == "R"


def test_on_a_full_disk_nothing_is_powered_off_and_boots_go_on():
    world = World(on="n1", off="n2").run(10)
    world.disk_error = "no space left"
    world.send(events.DiskChanged(world.disk_error))
    task = world.submit(vnodes=2, seconds=10)
    world.run(3600)
    assert task.started_at and not world.did("poweroff")
    assert "no space left" in world.why("n1")["reason"]


def test_a_node_that_goes_down_by_itself_gets_a_grace_period():
    world = World(on="n1", notice_time=1).run(10)
    world.crash(world["n1"], power=False)
    world.run(20).submit()
    assert world.run(500).state("n1") == "down" and not world.did("boot")
    assert world.run(200).did("boot") == ["n1"]


@pytest.mark.parametrize(("policy", "cycles"), [("", 0), ("cycle_hung=on", 1)])
def test_a_hung_node_is_cycled_once_and_only_where_the_admin_opts_in(policy, cycles):
    world = World(on="n1", policy=policy, notice_time=1).run(10)
    world["n1"].boot_time = math.inf
    world.crash(world["n1"], power=True)
    assert len(world.run(86400).did("force")) == cycles
    assert bool(world.did("boot")) == bool(cycles)


def test_an_unreachable_bmc_after_a_power_off_is_unknown_and_not_off():
    world = World(on="n1").run(602)
    world["n1"].bmc = Power.UNKNOWN
    assert world.run(600).state("n1") == "unknown"
    world["n1"].bmc = None
    assert world.run(100).state("n1") == "off"


def test_a_node_that_one_manager_has_dropped_is_left_alone_over_a_restart_until_enabled():
    world = World(on="n[1-2]", managers=("pbs", "sge")).run(5)
    del world["n1"].listings["sge"]
    world.run(20).restart()
    assert world.run(3600).did("poweroff") == ["n2"]
    world.ask(events.Exclude, ["n1"], False)
    assert world.run(700).did("poweroff") == ["n2", "n1"]


def test_a_hung_node_that_recovers_is_not_forced_off_later():
    world = World(on="n1", policy="cycle_hung=on").run(1)
    world.crash(world["n1"], power=True)
    while not world.did("drain"):
        world.run(0.05)
    world.come_up(world["n1"])
    assert world.run(1000).did("poweroff") == ["n1"] and not world.did("force")


def test_a_node_that_is_cut_off_with_a_job_is_not_taken_for_off():
    world = World(on="n1", read_back=False)
    world.submit(seconds=9000)
    world.run(20)["n1"].listings["pbs"].up = False
    world.submit()
    assert world.run(3600).state("n1") == "down" and not world.did("boot")


def stopping_world():
    world = World(on="n1", policy="idle_time=1m")
    while not world.did("poweroff"):
        world.run(0.05)
    return world


@pytest.mark.parametrize("meanwhile", ["nothing", "restart", "outage"])
def test_a_start_just_before_the_power_off_lands_is_no_return(meanwhile):
    world = stopping_world()
    world.come_up(world["n1"])
    if meanwhile == "restart":
        world.restart()
    elif meanwhile == "outage":
        world.read_errors["pbs"] = "it is stopped"
        world.later(40, world.read_errors.clear)
    world.send(events.Poke("pbs"))
    world.run(600)
    assert (world.state("n1"), world.did("resume")) == ("off", [])
    task = world.submit()
    world.run(120)
    assert task.state == "R"


def test_a_node_that_reboots_instead_of_going_off_is_taken_back_at_once():
    world = stopping_world().run(2)
    world.come_up(world["n1"])
    world.send(events.Poke("pbs"))
    world.run(5)
    assert world.drain_of("n1") is None
    assert "poweroff_failed" in world.codes()


@pytest.mark.parametrize("taken_in", ["pbs", "sge"])
def test_with_the_state_lost_an_admins_drain_does_not_free_an_off_node_elsewhere(taken_in):
    world = World(on="n1", managers=("pbs", "sge")).run(630)
    assert world.powered() == []
    world.admin_drain("n1", manager=taken_in)
    world.restart(lose_state=True)
    assert (world.run(600).state("n1"), world.did("resume")) == ("offline", [])
    world.admin_drain("n1", False, taken_in)
    task = world.submit()
    assert world.run(600) and task.started_at


@pytest.mark.parametrize("read_back", [True, False])
def test_a_start_time_that_is_first_given_during_the_shutdown_proves_no_return(read_back):
    world = World(on="n1", policy="idle_time=1m", gives_started=False, read_back=read_back)
    while not world.did("poweroff"):
        world.run(1)
    world.gives_started = True
    job = world.run(30).submit()
    world.run(600)
    assert world.did("boot") == ["n1"] and job.started_at > world.when("boot", "n1")[0]


def test_a_false_off_during_the_shutdown_proves_no_return():
    world = World(on="n1", policy="idle_time=1m", gives_started=False)
    while not world.did("poweroff"):
        world.run(0.1)
    world["n1"].bmc = Power.OFF
    world.run(3)["n1"].bmc = None
    job = world.run(10).submit()
    world.run(1800)
    assert world.did("boot") == ["n1"] and job.started_at > world.when("boot", "n1")[0]
