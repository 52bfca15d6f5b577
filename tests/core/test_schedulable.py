"""`sleeping = schedulable`: Slurm sees sleeping nodes and calls for them itself."""

import math
import os

import pytest

from clues.model import events
from clues.model.nodes import Power
from clues.model.settings import Mode
from tests.support.sleeping import Phase, Restless, Sleeping, asleep
from tests.support.world import World


def until(world, verb):
    deadline = world.now + 1000
    while not world.did(verb):
        assert world.run(0.1).now < deadline
    return world


def served(world, task):
    return task.started_at is not None and not world.requeued


@pytest.mark.parametrize("read_back", [True, False])
def test_an_idle_node_sleeps_and_boots_when_slurm_calls_for_it(read_back):
    world = Sleeping(on="n[1-2]", read_back=read_back).run(800)
    assert not world.powered() and world.phase("n1") is Phase.POWERED_DOWN
    task, submitted = world.submit(seconds=3000), world.now
    assert world.run(30).why(task.id)["code"] == "booting"
    assert world.why("n1")["code"] == "called"
    assert world.run(100).did("boot") == ["n1"] and task.started_at < submitted + 61
    assert world.did("drain") == ["n1", "n2"] and not world.did("resume")
    assert world.waits[0].seconds == pytest.approx(60, abs=2)


def test_a_queued_job_claims_nothing():
    world = Sleeping(on="n1", off="n2")
    task = world.submit(vnodes=2, blocked=True)
    assert not world.run(800).powered() and not world.did("boot")
    assert world.why(task.id)["code"] == "scheduler"


@pytest.mark.parametrize("hook_works", [True, False])
@pytest.mark.parametrize("obstacle", ["pause", "max_booting=1", "min_off_time=1h"])
def test_calls_are_obeyed_whatever_would_delay_a_boot_of_our_own(obstacle, hook_works):
    limit = obstacle if "=" in obstacle else ""
    world = Sleeping(on="n[1-3]", policy=f"idle_time=1s;{limit}", hook_works=hook_works).run(200)
    assert not world.powered()
    if obstacle == "pause":
        world.ask(events.SetMode, Mode.PAUSED)
    task = world.submit(vnodes=3)
    assert world.run(11).did("boot") == ["n1", "n2", "n3"]
    assert served(world.run(61), task)


def test_a_job_that_got_a_node_just_before_it_was_disabled_keeps_it():
    world = asleep("n1")
    world.ask(events.Exclude, ["n1"], True)
    task = world.submit()
    assert served(world.run(70), task)


@pytest.mark.parametrize("readable", [True, False])
def test_only_a_call_that_slurm_shows_is_obeyed(readable):
    world = asleep("n[1-2]")
    world.read_errors["slurm"] = "" if readable else "it is cut off"
    world.send(events.Wake(-1, "slurm", ["n1", "n2", "stranger"]))
    codes = [(each.done, each.reason.code) for each in world.run(300).answers[-1]]
    assert codes == [(False, "not_called" if readable else "stale")] * 2 + [(False, "unknown_node")]
    assert not world.powered()


@pytest.mark.parametrize(("read_back", "sleeps_after"), [(True, 25), (False, 125)])
def test_a_node_can_be_given_jobs_again_as_soon_as_its_power_reads_off(read_back, sleeps_after):
    world = until(Sleeping(on="n1", read_back=read_back), "poweroff")
    assert world.run(sleeps_after - 10).phase("n1") is Phase.POWERING_DOWN
    assert world.run(10).phase("n1") is Phase.POWERED_DOWN


@pytest.mark.parametrize("read_back", [True, False])
def test_where_a_job_could_preempt_another_it_can_have_a_node_that_is_shutting_down(read_back):
    world = Sleeping(on="n1", preempts=True, read_back=read_back)
    world["n1"].stop_time = 100
    task = until(world, "poweroff").run(2).submit()
    assert task.state == "B" and served(world.run(220), task)


def test_a_job_that_waits_only_for_its_prolog_is_not_said_to_wait_for_a_boot():
    world = Sleeping(on="n1").run(5)
    world.held = {"n1"}
    task = world.submit()
    world.run(30).held.clear()
    world.schedule()
    assert served(world.run(30), task) and not world.waits


def test_a_reservations_nodes_are_up_for_its_start_and_sleep_again_if_unused():
    world = asleep("n[1-3]", "idle_time=1m")
    spec = f"job_count=2;job_exclusive=y;job_reservation=y;job_not_before={world.now + 1000}"
    world.jobinfo = lambda manager: f"slurm;reservation:r;Q;1;False;0;{spec}"
    assert not world.run(600).powered()
    assert world.run(400).powered() == ["n1", "n2"] and world.phase("n2") is Phase.AWAKE
    assert not world.run(200).powered() and len(world.run(9000).did("boot")) == 2


def test_a_dry_run_refuses_a_call_so_that_the_hook_boots_the_node():
    world = asleep("n1")
    world.reload("dry_run=on")
    task = world.submit()
    assert served(world.run(1500), task)
    assert {what for _, what, _ in world.log} == {"read"}


@pytest.mark.parametrize("after_the_look", [False, True])
def test_a_job_that_races_the_power_down_runs_to_its_end(after_the_look):
    class Racing(Sleeping):
        def _drain(self, machine):
            if len(self.did("drain")) == 1:
                self.submit(seconds=2000)
            (self.power_down if after_the_look else super()._drain)(machine)

    world = Racing(on="n1").run(2590)
    assert world.tasks and not world.did("poweroff") and "job_arrived" in world.codes()
    assert world.run(60).powered() == ([] if after_the_look else ["n1"])
    assert not world.run(800).powered()


def test_a_power_down_is_not_taken_back_for_a_request_and_the_node_boots_again():
    world = until(Sleeping(on="n1"), "drain")
    ticket = world.announce(1)
    world.run(100)
    assert world.did("poweroff") == world.did("boot") == ["n1"]
    assert world.answers[ticket][0] == 0 and world.phase("n1") is Phase.AWAKE


@pytest.mark.parametrize("read_back", [True, False])
def test_a_call_during_a_shutdown_boots_the_node_once_it_is_off(read_back):
    world = Sleeping(on="n1", suspend_timeout=10, read_back=read_back)
    world["n1"].stop_time = 35
    task = until(world, "poweroff").submit()
    assert world.run(15).calls == ["n1"] and not world.did("boot")
    assert served(world.run(120), task) and world.did("boot") == ["n1"]


def test_a_call_for_a_node_that_ignored_its_power_off_forces_it_where_allowed():
    world = Sleeping(on="n1", policy="force_off=on")
    world["n1"].stop_time = math.inf
    task = until(world, "poweroff").submit()
    assert served(world.run(500), task) and world.did("force") == ["n1"]


def test_a_node_that_slurm_suspends_itself_is_powered_off_even_in_a_pause():
    world = Sleeping(on="n1").run(5)
    world.ask(events.SetMode, Mode.PAUSED)
    world.power_down(world["n1"])
    assert not world.run(60).powered() and "suspended" in world.codes()


def test_a_node_that_an_admin_drained_is_not_put_to_sleep():
    world = Sleeping(on="n1", off="n2")
    for name in world.machines:
        world.admin_drain(name)
    assert {what for _, what, _ in world.run(2000).log} == {"read"}


@pytest.mark.parametrize("lose_state", [False, True])
@pytest.mark.parametrize("moment", [0.15, 0.25, 0.45, 3, 15, 130])
def test_after_a_crash_during_a_shutdown_the_node_goes_off_and_can_be_called(moment, lose_state):
    world = until(Sleeping(on="n1", policy="idle_time=20s"), "drain")
    world.run(moment).restart(lose_state)
    world.run(5).ask(events.SetMode, Mode.RUNNING)
    assert world.run(400).state("n1") == "off" and not world.powered()
    task = world.submit()
    assert served(world.run(100), task)


@pytest.mark.parametrize("lose_state", [False, True])
@pytest.mark.parametrize("moment", [0.05, 0.15, 30, 60.3])
def test_a_crash_during_a_call_does_not_lose_it(moment, lose_state):
    world = asleep("n[1-2]")
    task = world.submit()
    world.run(moment).restart(lose_state)
    assert served(world.run(100), task) and world.powered() == ["n1"]
    assert world.state("n1") == "on" and not world.did("poweroff")


@pytest.mark.parametrize("read_back", [True, False])
def test_a_node_that_slurm_suspended_while_we_were_away_is_cycled_for_its_call(read_back):
    world = Sleeping(on="n1", read_back=read_back, hook_works=False).run(5)
    world.read_errors["slurm"] = "it is cut off"
    world.power_down(world["n1"])
    task = world.run(200).submit()
    world.read_errors.clear()
    assert served(world.run(500), task) and world.did("poweroff") == ["n1"]


def test_a_node_left_running_in_its_sleep_waits_for_an_admin_if_our_state_is_lost():
    world = Sleeping(on="n1").run(5)
    world.read_errors["slurm"] = "it is cut off"
    world.power_down(world["n1"])
    world.run(200).read_errors.clear()
    world.restart(lose_state=True)
    assert world.run(700).powered() and world.hidden()
    world.ask(events.SetMode, Mode.RUNNING)
    assert not world.run(200).powered()
    task = world.submit()
    assert served(world.run(100), task)


def test_a_node_that_never_boots_is_quarantined_and_its_job_runs_elsewhere():
    world = asleep("n[1-2]", "boot_timeout=100s", resume_timeout=200)
    world["n1"].boot_time = math.inf
    task = world.submit()
    world.run(1500)
    assert task.started_at and world.requeued == [task.id]
    assert world.why("n1")["quarantined"] and len(world.when("boot", "n1")) == 3


def test_a_call_for_a_node_whose_bmc_is_silent_is_tried_again_with_pauses():
    world = asleep("n1")
    world["n1"].bmc = Power.UNKNOWN
    task = world.submit(requeueable=False)
    assert 2 <= len(world.run(120).did("boot")) <= 6
    world["n1"].bmc = None
    assert served(world.run(400), task)


def test_slurm_is_told_of_a_spare_before_it_boots():
    world = asleep("n[1-3]")
    world.reload("spare_nodes=1")
    assert [what for _, what, _ in world.run(100).log if what != "read"] == ["resume", "boot"]
    task = world.submit(seconds=5000)
    assert task.state == "R"
    assert world.run(2000).powered() == ["n1", "n2"] and world.why("n2")["code"] == "spare"


def test_a_pause_and_a_cap_bind_the_boots_that_we_start():
    world = asleep("n[1-3]")
    world.ask(events.SetMode, Mode.PAUSED)
    world.reload("spare_nodes=2;max_nodes=2")
    world.submit(seconds=5000)
    assert world.run(300).powered() == ["n1"]
    world.ask(events.SetMode, Mode.RUNNING)
    assert world.run(300).powered() == ["n1", "n2"]


def test_the_answer_to_a_pause_says_that_slurm_still_gets_its_boots():
    for world, still_boots in (asleep("n1"), True), (World(off="n1").run(5), False):
        (answer,) = world.ask(events.SetMode, Mode.PAUSED)
        world.submit()
        assert bool(world.run(300).did("boot")) == still_boots
        assert ("can still have nodes booted" in answer.reason.text) == still_boots


def shared():
    return Sleeping(on="n1", managers=("slurm", "sge"))


def test_a_shared_host_is_not_cycled_because_slurmd_starts_last():
    world = shared().run(800)
    register = world.register
    world.register = lambda machine: world.later(5, lambda: register(machine))
    task = world.submit()
    assert served(world.run(200), task) and world.did("poweroff") == ["n1"]


def test_a_shared_host_that_slurm_calls_for_waits_quietly_for_the_other_managers_job():
    world = shared().run(5)
    world.submit(seconds=400, manager="sge")
    world.run(15).power_down(world["n1"])
    task = world.run(130).submit()
    assert len(world.run(200).decisions) < 10
    assert served(world.run(300), task)


def running_in_its_sleep_with_no_read_back():
    world = Sleeping(on="n1", policy="boot_timeout=3m", read_back=False).run(5)
    world.read_errors["slurm"] = "it is cut off"
    world.power_down(world["n1"])
    return world.run(200)


def lose_the_state(world):
    world.read_errors.clear()
    world.restart(lose_state=True)
    world.run(30).ask(events.SetMode, Mode.RUNNING)


def test_a_node_that_still_ran_when_the_state_was_lost_is_recovered_with_no_read_back():
    world = running_in_its_sleep_with_no_read_back()
    lose_the_state(world)
    task = world.submit()
    assert world.run(1800).did("force") == ["n1"] and task.started_at


def test_such_a_node_is_left_to_an_admin_if_slurms_call_has_erased_our_mark():
    world = running_in_its_sleep_with_no_read_back()
    world.submit()
    lose_the_state(world.run(10))
    assert not world.run(1800).did("force") and world.why("n1")["quarantined"]
    assert world.hidden() == ["n1"]


def test_no_job_is_lost_or_requeued_and_everything_settles(full):
    first, _, last = os.environ.get("CLUES_SEEDS", "0-599" if full else "0-49").partition("-")
    for seed in range(int(first), int(last or first) + 1):
        try:
            Restless(seed).play()
        except Exception as error:
            raise AssertionError(f"replay with CLUES_SEEDS={seed}: {error}") from error


def test_slurm_gives_a_shared_host_up_only_once_the_other_manager_cannot_call_that_off():
    class Late(Sleeping):
        def node_line(self, machine, manager):
            return super().node_line(machine, manager) + ";settling=a job" * (manager == "sge")

    world = Late(on="n1", managers=("slurm", "sge")).run(700)
    assert world.drain_of("n1", "sge") == "ours"
    world.start(world.submit(seconds=9000, manager="sge", blocked=True), [world["n1"]])
    task = world.run(20).submit()
    assert served(world.run(5), task) and not world.did("poweroff")


def test_a_shared_host_that_gets_work_after_slurm_gave_it_up_is_hidden_until_it_has_been_off():
    world = Sleeping(on="n[1-2]", managers=("slurm", "sge"), hook_time=30).run(615)
    world.start(world.submit(seconds=3000, manager="sge", blocked=True), [world["n1"]])
    task = world.run(300).submit()
    assert served(world.run(100), task) and world.did("boot") == ["n2"]
    wide = world.run(3000).submit(vnodes=2)
    assert served(world.run(400), wide)


def test_a_node_stays_on_until_a_relaunched_job_has_had_its_chance():
    class Unlaunching(Sleeping):
        def _on_SetVisibility(self, action):
            self["n1"].extra = ""
            self._answer(0.1, events.ScriptDone(action.manager, action.nodes))

    world = Unlaunching(on="n1", policy="idle_time=10s")
    world["n1"].extra = "unlaunched=y"
    assert not world.run(140).did("drain") and world.why("n1")["code"] == "relaunched"
    assert world.run(20).did("poweroff")
