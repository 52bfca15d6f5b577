"""Stops, clocks, hooks and lost wishes, under the stock timers."""

from dataclasses import replace

import pytest

from clues.core.status import views
from clues.model import events
from clues.model.settings import Mode
from tests.support.daemons import Daemons
from tests.support.sleeping import Sleeping
from tests.support.world import START, World

HOUR, DAY, YEAR = 3600, 86400, 365 * 86400


class SleepingDaemons(Daemons, Sleeping):
    pass


both_modes = pytest.mark.parametrize("kind", [Daemons, SleepingDaemons])


def status(world):
    return views.status(world.engine.snapshot())


def run_until(world, verb):
    while not world.did(verb):
        world.run(1)
    return world


@both_modes
@pytest.mark.parametrize("read_back", [True, False])
def test_boot_commands_that_a_stop_cut_short_are_sent_again_at_the_start(kind, read_back):
    world = kind(off="n[1-32]", command_time=6, read_back=read_back).run(200)
    task = world.submit(32, 8)
    run_until(world, "boot").run(2).stop()
    assert not world.run(2).powered()
    world.start_again()
    world.run(90)
    assert task.started_at and not status(world)["breaker_open"]


@both_modes
@pytest.mark.parametrize("read_back", [True, False])
def test_so_is_a_power_off(kind, read_back):
    world = kind(on="n1", command_time=6, read_back=read_back)
    run_until(world, "poweroff").stop()
    world.run(200).start_again()
    assert not world.run(60).powered()


@both_modes
@pytest.mark.parametrize(
    "meanwhile",
    [
        lambda world: world.ask(events.Exclude, ["n1"], True),
        lambda world: world.ask(events.SetMode, Mode.PAUSED),
        lambda world: world.admin_drain("n1"),
    ],
)
def test_what_an_admin_does_during_a_slow_hook_stops_the_power_off(kind, meanwhile):
    world = run_until(kind(on="n1", hook_time=50), "hook")
    meanwhile(world.run(45))
    assert not world.run(HOUR).did("poweroff")


def test_a_job_that_comes_during_a_slow_hook_gets_the_node_when_the_hook_has_ended():
    world = run_until(World(on="n1", hook_time=50), "hook")
    task = world.run(10).submit()
    world.run(60)
    assert task.started_at > world.when("hook", "n1")[0] + 50 and not world.did("poweroff")


def test_a_boot_whose_end_nobody_saw_is_not_timed():
    world = World(off="n1")
    world.submit()
    world.run(10).read_errors["pbs"] = "it is stopped"
    world.run(HOUR / 2).read_errors.clear()
    assert world.run(60).state("n1") == "on" and not world.values.get("boot_times")


def test_off_nodes_boot_after_a_start_with_the_clock_behind():
    world = Daemons(on="n1").run(700)
    world.stop()
    world.start_again(clock_error=-2 * HOUR)
    world.run(1).mend_clock()
    task = world.submit()
    assert world.run(100) and task.started_at


@pytest.mark.parametrize("error", [YEAR, 2 * HOUR, -2 * HOUR, -YEAR])
@pytest.mark.parametrize("mended", [True, False])
def test_a_wrong_clock_neither_ends_nor_prolongs_a_time_as_disabled(error, mended):
    world = Daemons(on="n1").run(1)
    world.ask(events.Exclude, ["n1"], True, "", "", HOUR)
    world.stop()
    world.start_again(clock_error=error)
    if mended:
        world.run(1).mend_clock()
    assert world.run(HOUR - 10).powered() and not world.run(100).powered()


def test_a_node_whose_clock_steps_back_is_still_believed_to_work():
    world = World(on="n1").run(1)
    world.send(events.Beat("n1", START, "boot", []))
    for beat in range(40):
        world.run(30).send(events.Beat("n1", START - 3600 + 30 * beat, "boot", ["ssh"]))
    assert not world.did("drain")


@both_modes
def test_after_lost_state_boots_go_on_but_nothing_goes_off_until_an_admin_says_so(kind):
    world = kind(on="n[1-3]").run(1)
    world.ask(events.Exclude, ["n1"], True)
    world.run(1000).restart(lose_state=True)
    task = world.submit(2, 8)
    world.run(HOUR).restart()
    assert task.started_at and len(world.run(HOUR).powered()) == 2
    assert "clues resume" in status(world)["warnings"][0]
    world.ask(events.SetMode, Mode.RUNNING)
    assert not world.run(100).powered()


def test_an_emptied_database_stops_power_offs_although_no_node_has_our_mark():
    world = World(on="n1")
    world.values = {"state_lost": "clues.db was empty"}
    world.restart()
    del world.run(1).values["state_lost"]
    world.restart()
    assert world.run(HOUR).powered() and "clues.db was empty" in world.why("n1")["reason"]


@pytest.mark.parametrize("joins_at", [100, 599, 605, 2000])
def test_a_second_daemon_is_noticed_and_no_job_is_lost(joins_at):
    world = Daemons(on="n[1-4]", notice_time=300).run(joins_at)
    world.start_second()
    tasks = [world.run(97).submit(seconds=30) for _ in range(40)]
    world.run(HOUR)
    assert all(task.started_at for task in tasks)
    assert any("daemon" in each.reason.text for each in world.decisions if each.warning)


def test_two_daemons_that_drain_a_node_at_the_same_moment_lose_no_job():
    world = Daemons(on="n1", notice_time=300, command_time=6)
    world.start_second()
    while len(world.did("drain")) < 2:
        world.run(0.05)
    assert len(set(world.when("drain", "n1"))) == 1
    task = world.run(0.25).submit(seconds=30)
    world.run(HOUR)
    assert task.started_at and len(world.when("poweroff", "n1")) < 3
    assert any("another clues daemon" in each.reason.text for each in world.decisions)


HOSTS = ["", "[hosts]\nn1 = box1", "[hosts]\nn[1-2] = box1", "[hosts]\nn[1-2] = box[1-2]"]


def restarted_with(world, hosts):
    world.settings = world.parse("idle_time=1d", hosts)
    world.restart()
    return world.run(60)


@pytest.mark.parametrize("after", HOSTS)
@pytest.mark.parametrize("before", HOSTS)
@pytest.mark.parametrize("node", ["n1", "n2", "n9"])
def test_a_disable_follows_its_node_through_a_change_to_hosts(before, after, node):
    world = World(on="n[1-3]", policy="idle_time=1d", more=before).run(60)
    world.ask(events.Exclude, [node], True)
    world.add("n9", True)
    for _ in range(2):
        rows = status(restarted_with(world, after))["nodes"]
        assert world.why(node)["excluded"] and not world.why("n3")["excluded"]
        assert {row["state"] for row in rows} == {"on"} and not status(world)["warnings"]
        assert sorted(world.records) == sorted(row["name"] for row in rows)


def test_so_does_being_off():
    world = World(on="n1").run(HOUR)
    world.records = {"box1": world.records["n1"]._replace(name="box1")}  # as `n1 = box1` left it
    task = restarted_with(world, "").submit()
    world.run(HOUR)
    assert task.started_at and not status(world)["warnings"]


def test_exclusions_that_were_lost_with_the_state_keep_an_off_node_off():
    world = World(on="n[1-2]").run(HOUR)
    world.records, world.values = {}, {"lost_exclusions": ["n1"]}
    world.restart()
    world.submit()
    assert world.run(HOUR).did("boot") == ["n2"]


def test_a_restored_exclusion_of_a_name_that_no_manager_lists_is_saved():
    world = World(on="n1")
    world.values = {"lost_exclusions": ["n9"]}
    world.restart()
    del world.run(60).values["lost_exclusions"]
    world.restart()
    world.add("n9", True)
    assert world.run(HOUR).powered() == ["n9"]


def excluding(world, *names):
    world.settings = replace(world.settings, excluded=names)
    world.send(events.Reconfigured(world.settings))
    return world


@pytest.mark.parametrize("slip", ["n1-n2", "n01", "m1"])
def test_a_name_that_looks_mistyped_stops_power_offs_until_it_is_mended(slip):
    world = excluding(World(on="n[1-3]"), slip).run(HOUR)
    assert not world.did("drain") and slip in status(world)["warnings"][0]
    assert excluding(world, "n1").run(100).powered() == ["n1"]


def test_a_retired_node_among_the_exclusions_does_not_stop_the_saving():
    assert not excluding(World(on="n[1-3]"), "n4").run(HOUR).powered()


def test_a_node_that_has_left_for_good_is_forgotten():
    world = World(on="n[1-2]", policy="min_nodes=2").run(60)
    del world.machines["n2"]
    assert world.run(HOUR).state("n2") == "unknown"
    found = status(world.run(DAY))
    assert [each["name"] for each in found["nodes"]] == ["n1"] == list(world.records)
    assert found["watts"] == world.why("n1")["watts"]


def test_a_node_that_a_stray_line_made_up_costs_nothing_and_goes_with_the_line():
    world = World(on="n1").run(1)
    world["n1"].listings["pbs"].line = world.node_line(world["n1"], "pbs") + "\nWarning;odd"
    assert status(world.run(60))["watts"] == world.why("n1")["watts"]
    world["n1"].listings["pbs"].line = None
    assert sum(status(world.run(60))["counts"].values()) == 1 == len(world.records)


def test_a_node_whose_hook_has_stopped_its_services_is_recovered_if_the_shutdown_is_called_off():
    world = run_until(World(on="n1", hook_time=50), "hook")
    world.crash(world["n1"], power=True)
    world.ask(events.SetMode, Mode.PAUSED)
    world.run(300).ask(events.SetMode, Mode.RUNNING)
    task = world.submit()
    assert world.run(HOUR) and task.started_at


def test_a_shutdown_that_nobody_watched_is_not_forced_days_later():
    world = run_until(Daemons(on="n1"), "poweroff").run(2)
    world.stop()
    world.run(2 * DAY)["n1"].power = True
    world.start_again()
    assert not world.run(HOUR).did("force")


def test_nodes_that_came_up_while_the_daemon_was_away_take_jobs_at_once():
    world = Daemons(on="n[1-3]").run(1000)
    world.stop()
    for machine in world.machines.values():
        world.power_up(machine)
    world.run(HOUR).start_again()
    task = world.submit(3, 8)
    world.run(10).stop()
    world.start_again()
    assert task.started_at and not world.run(HOUR).powered()


def test_a_retired_name_that_is_like_another_does_not_stop_the_saving():
    world = excluding(World(on="node01,gnode01"), "gnode01").run(60)
    del world.machines["gnode01"]
    world.run(DAY + HOUR).restart()
    task = world.submit()
    assert not world.run(HOUR).powered() and task.started_at


@pytest.mark.parametrize("read_back", [True, False])
def test_a_power_off_is_not_sent_again_to_a_node_that_slurm_is_booting(read_back):
    world = run_until(SleepingDaemons(on="n1", read_back=read_back), "poweroff").run(1)
    world.records["n1"].memory["lost"] = True  # it had its effect, but its end was not seen
    world.stop()
    task = world.run(200).submit()
    world.run(62).start_again()
    assert world.run(400).did("poweroff") == ["n1"] and task.started_at


@both_modes
def test_a_boot_that_a_stop_held_up_is_still_ours_to_recover_if_it_hangs(kind):
    world = kind(on="n1").run(HOUR)
    world["n1"].boot_time = float("inf")
    world.submit()
    while world.state("n1") != "booting":
        world.run(0.01)
    world.stop()
    world.run(20).start_again()
    assert world.run(HOUR).did("force") == ["n1"]


def test_heartbeats_count_before_the_first_read():
    world = World(on="n1").run(10)
    world.read_errors["pbs"] = "it is stopped"
    world.restart()
    world.run(HOUR).send(events.Beat("n1", world.now, "boot", ["ssh"]))
    world.read_errors.clear()
    assert not world.run(200).did("drain")
