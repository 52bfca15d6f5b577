"""Hosts that `clues maintain` holds. `Patching` fails any test in which a job meets a command."""

import math
import random

import pytest

from clues.base.nodelist import expand
from clues.core.hosts.maintenance import LEASE
from clues.model import events
from clues.model.settings import Mode
from tests.support.maintenance import Patching, reboot, row, step
from tests.support.sleeping import Sleeping
from tests.support.world import World


@pytest.fixture(params=[World, Sleeping])
def site(request):
    return lambda **options: request.param(**options).run(130)


def quick(machine):
    return 20, ""


def takes_jobs(world, name):
    """Whether a job that only this node suits gets to run."""
    world[name].extra = f"it={name}"
    task = world.submit(seconds=10, spec=f'it=="{name}"')
    world.run(400)
    world.tasks.pop(task.id, None)
    return task.started_at is not None


def test_busy_idle_and_sleeping_nodes_are_all_reached_and_handed_back(site):
    world = site(on="n[1-2]", off="n[3-4]")
    job = world.submit(slots=8, seconds=900)
    run = Patching(world, expand("n[1-4]"), quick).finish()
    assert run.done == expand("n[1-4]")
    assert world.when("command", "n1")[0] >= job.started_at + 900
    assert world.did("boot").count("n3") == 1
    wide = world.submit(4, 8, seconds=10)
    world.run(2000)
    assert wide.started_at and world.powered() == []


def test_jobs_use_other_nodes_meanwhile_and_do_not_wait_for_the_one_that_is_held(site):
    world = site(off="n[1-2]")
    Patching(world, ["n1"], lambda machine: (3000, ""))
    world.run(10)
    job = world.submit()
    world.run(120)
    assert job.id in world["n2"].jobs


def test_a_job_that_needs_every_node_waits_and_is_not_called_impossible():
    world = World(on="n[1-2]").run(10)
    run = Patching(world, ["n1"], lambda machine: (200, ""))
    job = world.run(20).submit(2)
    assert world.run(60).why(job.id)["code"] != "impossible"
    run.finish()
    assert world.run(5) and job.started_at


@pytest.mark.parametrize("delay", [0, 5, 62])
@pytest.mark.parametrize("read_back", [True, False])
def test_a_reboot_that_follows_the_command_meets_no_job(site, delay, read_back):
    """The manager shows the node as up all through that reboot."""
    world = site(on="n1", policy="boot_timeout=4m", notice_time=300, read_back=read_back)

    def command(machine):
        world.later(10 + delay, lambda: reboot(world, machine, 200))
        return 10, ""

    run = Patching(world, ["n1"], command)
    job = world.run(5).submit()
    assert run.finish().done == ["n1"]
    back_at = world.when("command", "n1")[0] + 210 + delay
    assert world.run(5) and back_at <= job.started_at < back_at + 10
    assert not any(decision.warning for decision in world.decisions)


def test_a_command_may_keep_a_node_down_for_long_even_where_hung_nodes_are_cycled(site):
    world = site(on="n1", policy="cycle_hung=on;force_off=on;idle_time=1h")

    def firmware(machine):
        reboot(world, machine, 2500)
        return 2510, ""

    assert Patching(world, ["n1"], firmware).finish().done == ["n1"]
    assert world.did("poweroff") + world.did("force") + world.did("boot") == []


def test_a_power_down_that_slurm_orders_waits_for_the_command():
    world = Sleeping(on="n1").run(10)
    run = Patching(world, ["n1"], lambda machine: (600, ""))
    world.run(20).power_down(world["n1"])
    world.run(500)
    assert run.working and world.did("poweroff") == []


def test_it_is_handed_back_when_its_ready_check_passes_and_no_sooner(site):
    world = site(on="n1", policy="ready_check=/bin/true")

    def command(machine):
        machine.ready = False
        world.later(300, lambda: setattr(machine, "ready", True))
        return 10, ""

    run = Patching(world, ["n1"], command)
    job = world.run(5).submit()
    run.finish()
    assert world.run(5) and 300 <= job.started_at - world.when("command", "n1")[0] < 370


@pytest.mark.parametrize("way", ["command", "no return"])
def test_a_node_that_fails_stays_closed_over_restarts_until_it_is_enabled(site, way):
    world = site(on="n[1-2]", policy="boot_timeout=1m")

    def command(machine):
        if way == "no return":
            reboot(world, machine, 300)
        return 10, "its command exited with status 1" if way == "command" else ""

    assert list(Patching(world, ["n1"], command).finish().failed) == ["n1"]
    world.restart()
    assert not takes_jobs(world.run(700), "n1")
    assert world.why("n1")["code"] == "maintenance_failed" and world.powered() == ["n1"]
    world.ask(events.Exclude, ["n1"], False)
    assert takes_jobs(world, "n1")


def test_a_failed_node_can_be_switched_and_no_job_boots_it(site):
    world = site(on="n1")
    Patching(world, ["n1"], lambda machine: (1, "it failed")).finish()
    assert world.ask(events.Switch, ["n1"], False)[0].done
    assert not takes_jobs(world.run(200), "n1") and world.powered() == []
    assert world.ask(events.Switch, ["n1"], True)[0].done
    assert not takes_jobs(world, "n1") and world.powered() == ["n1"]


def test_a_new_run_that_never_gets_to_a_failed_node_leaves_it_closed(site):
    world = site(on="n1")
    Patching(world, ["n1"], lambda machine: (1, "it failed")).finish()
    step(world, "take", ["n1"], run="second")
    step(world, "release", ["n1"], run="second")
    assert not takes_jobs(world, "n1")
    assert Patching(world, ["n1"], quick).finish().done == ["n1"] and takes_jobs(world, "n1")


def test_a_run_that_dies_frees_the_nodes_that_it_had_not_begun_and_no_other(site):
    world = site(on="n[1-2]")
    world.submit(slots=8, seconds=200)
    run = Patching(world, ["n1", "n2"], lambda machine: (5000, ""), batch=2)
    world.run(20)
    run.silent = True
    assert takes_jobs(world.run(LEASE), "n1") and not takes_jobs(world, "n2")
    assert "fell silent" in world.why("n2")["reason"]


def test_a_run_that_was_only_suspended_may_still_report_success(site):
    world = site(on="n1")
    run = Patching(world, ["n1"], lambda machine: (100, ""))
    world.run(20)
    run.silent = True
    world.run(600)
    run.silent = False
    assert run.finish().done == ["n1"] and takes_jobs(world, "n1")


def test_a_node_that_had_its_command_stays_closed_when_the_state_is_lost(site):
    world = site(on="n1")
    Patching(world, ["n1"], lambda machine: (1, "it failed")).finish()
    world.records, world.values = {}, {"lost_maintenance": ["n1"]}
    world.restart()
    assert not takes_jobs(world.run(2000), "n1")


def test_no_command_starts_on_a_node_that_is_busy_open_or_unreadable(site):
    world = site(on="n[1-2]")
    world.submit(seconds=100)
    step(world, "take", ["n1", "n2"])
    assert [each.done for each in step(world, "start", ["n1", "n2"])] == [False, False]
    world.run(5).read_errors[world.managers[0]] = "it broke"
    assert [each.done for each in step(world.run(30), "start", ["n1", "n2"])] == [False, False]
    world.read_errors.clear()
    assert [each.done for each in step(world.run(30), "start", ["n1", "n2"])] == [False, True]


def test_a_drain_that_the_reboot_erases_is_set_again_well_within_a_poll():
    world = World(on="n1", more="[manager pbs]\npoll_interval = 30s", notice_time=5).run(130)

    def command(machine):
        reboot(world, machine, 100)
        world.later(100, lambda: setattr(machine.listings["pbs"], "drain", None))
        return 300, ""

    Patching(world, ["n1"], command).finish()
    back_at = world.when("command", "n1")[0] + 100
    assert back_at < world.when("drain", "n1")[1] < back_at + 3


def test_a_host_of_two_managers_is_closed_and_emptied_in_both():
    world = Sleeping(on="n1", managers=("slurm", "pbs")).run(10)
    first = world.submit(seconds=300, manager="pbs")
    run = Patching(world, ["n1"], quick)
    jobs = [world.run(10).submit(manager=each) for each in world.managers]
    run.finish()
    began = world.run(5).when("command", "n1")[0]
    assert first.started_at + 300 <= began < min(job.started_at for job in jobs)


def test_a_second_run_and_power_orders_keep_off_a_node_that_is_held(site):
    world = site(on="n1")
    Patching(world, ["n1"], lambda machine: (100, ""))
    world.run(20)
    assert step(world, "take", ["n1"], run="other")[0].reason.code == "held"
    assert not step(world, "finish", ["n1"], run="other")[0].done
    assert not world.ask(events.Switch, ["n1"], False)[0].done
    world.ask(events.Exclude, ["n1"], False)
    assert row(world, "n1")["stage"] == "running"


def test_nodes_that_an_admin_wants_left_alone_are_skipped_and_not_booted(site):
    world = site(on="n[1-2]", off="n[3-4]")
    world.admin_drain("n1")
    world.admin_drain("n3")
    world.ask(events.Exclude, ["n2", "n4"], True)
    run = Patching(world.run(30), expand("n[1-4]"), quick).finish()
    assert (run.done, sorted(run.skipped), world.did("boot")) == (["n2"], ["n1", "n3", "n4"], [])


def test_a_node_that_will_not_boot_or_close_is_given_up(site):
    world = site(on="n1", off="n2")
    world["n2"].boot_time = math.inf
    assert "boot failed" in Patching(world, ["n2"], quick).finish().skipped["n2"]
    world.ask(events.Exclude, ["n1"], True)
    world.ask(events.Switch, ["n1"], True)
    world.run(300).script_error = lambda: "it broke"
    assert "it broke" in Patching(world, ["n1"], quick).finish().skipped["n1"]


def test_a_node_that_someone_drains_as_it_is_opened_is_not_done(site):
    world = site(on="n1")
    run = Patching(world, ["n1"], quick)
    while row(world.run(0.05), "n1")["stage"] != "opening":
        pass
    world.admin_drain("n1")
    assert list(run.finish().failed) == ["n1"]


def test_a_node_keeps_its_place_under_a_cap_while_its_command_has_cut_the_power(site):
    world = site(on="n1", off="n2", policy="max_nodes=1")
    step(world, "take", ["n1"])
    assert step(world.run(5), "start", ["n1"])[0].done
    world.crash(world["n1"], power=False)
    world.submit()
    for _ in range(30):
        step(world.run(30), "watch", [])
    assert world.powered() == []


def test_a_node_is_given_up_if_failed_ones_fill_the_cap(site):
    world = site(off="n[1-3]", policy="max_nodes=2")
    run = Patching(world, expand("n[1-3]"), lambda machine: (5, "it failed")).finish()
    assert "n[1-2] cannot be switched off" in run.skipped["n3"]


def test_no_command_runs_where_a_restart_of_the_agent_would_let_a_job_in():
    world = World(on="n1")
    world["n1"].listings["pbs"].line = "n1;free;forgets_drain=set GUARD = 1 first"
    assert "set GUARD = 1" in Patching(world.run(30), ["n1"], quick).finish().skipped["n1"]
    assert not world.did("command") and not world.did("drain")


def test_it_works_during_a_pause_and_not_in_a_dry_run(site):
    world = site(off="n1")
    world.ask(events.SetMode, Mode.PAUSED)
    assert Patching(world, ["n1"], quick).finish().done == ["n1"]
    world = site(on="n1", policy="dry_run=on")
    assert "dry run" in Patching(world, ["n1"], quick).finish().skipped["n1"]


@pytest.mark.parametrize("kind", [World, Sleeping])
@pytest.mark.parametrize("seed", range(3))
def test_any_run_under_jobs_caps_and_restarts_reaches_every_node(kind, seed):
    play(kind, seed)


@pytest.mark.full
@pytest.mark.parametrize("kind", [World, Sleeping])
def test_many_more_such_runs(kind):
    for seed in range(3, 200):
        play(kind, seed)


def play(kind, seed):
    chance = random.Random(seed)
    cap = chance.choice((0, 0, 2, 3))
    policy = f"idle_time={chance.choice(('1s', '2m'))};mode={chance.choice(('fixed', 'adaptive'))}"
    world = kind(
        on="n[1-2]",
        off="n[3-6]",
        policy=policy + f";max_nodes={cap}" * bool(cap),
        more="poll_interval = 20s\n" if kind is Sleeping else "",
        read_back=chance.random() < 0.7,
        notice_time=chance.choice((15, 300)),
    ).run(130)
    world.delay = lambda: chance.uniform(0.1, 1.5)
    jobs, most_powered = [], []

    def command(machine):
        seconds = chance.uniform(1, 100)
        if chance.random() < 0.6:
            world.later(chance.uniform(0, seconds + 60), lambda: reboot(world, machine))
        return seconds, ""

    def strike():
        most_powered.append(len(world.powered()))
        if run.over:
            return
        if chance.random() < 0.05:
            world.restart()
        elif len(world.tasks) < 8:
            size = chance.choice((1, 1, 2)), chance.choice((2, 8))
            jobs.append(world.submit(*size, seconds=chance.uniform(10, 400)))
        world.later(chance.expovariate(1 / 20), strike)

    run = Patching(world, list(world.machines), command, batch=chance.choice((1, 2, 6)))
    strike()
    run.finish(20000)
    assert sorted(run.done) == sorted(world.did("command")) == list(world.machines), seed
    assert not cap or max(most_powered) <= cap, seed
    for _ in range(30):
        world.run(300 * bool(world.tasks))
    assert all(job.started_at for job in jobs) and not getattr(world, "requeued", ()), seed
