"""Managers whose word comes late: a drain that settles, a slow start, and a node that slept."""

import pytest

from clues.model.nodes import Power
from tests.support.world import World


@pytest.mark.parametrize("slots", [0.009, 0.001, 0.000001])
def test_the_smallest_job_is_work(slots):
    world = World(on="n1")
    world["n1"].listings["pbs"].line = f"n1;free;total_slots=512;free_slots={512 - slots:.6f}"
    assert not world.run(3600).did("drain") and world.why("n1")["code"] == "busy"


def test_what_floating_point_leaves_over_is_not():
    world = World(on="n1")
    world["n1"].listings["pbs"].line = f"n1;free;total_slots=1;free_slots={sum([0.1] * 9) + 0.1}"
    assert world.run(3600).did("drain")


@pytest.fixture
def settling():
    world = World(on="n1")
    world["n1"].extra = "settling=job 7 may be on its way"
    return world.run(601)


def test_a_node_goes_off_as_soon_as_its_drain_has_settled(settling):
    assert settling.run(2).state("n1") == "draining" and not settling.did("poweroff")
    assert settling.why("n1")["reason"].endswith("it waits, since job 7 may be on its way")
    settling["n1"].extra = ""
    assert settling.run(1.5).did("poweroff")


def test_a_job_that_comes_late_keeps_it_and_a_long_wait_costs_few_reads(settling):
    reads = len(settling.did("read"))
    settling.run(600)
    assert len(settling.did("read")) < reads + 100
    settling.start(settling.submit(seconds=3600, blocked=True), [settling["n1"]])
    settling["n1"].extra = ""
    assert not settling.run(600).did("poweroff") and settling.drain_of("n1") is None


@pytest.mark.parametrize("managers", [("pbs",), ("pbs", "other")])
def test_our_drain_stays_until_the_manager_finds_the_node_ready(managers):
    class Slow(World):
        lacks = "it offers 0 of its 2 GPUs"

        def node_line(self, machine, manager):
            lacks = f";not_ready={self.lacks}" if manager == "pbs" else ""
            return super().node_line(machine, manager) + lacks

    world = Slow(on="n1", managers=managers).run(900)
    job = world.submit()
    assert world.run(300).drain_of("n1") == "ours" and job.state == "Q"
    if len(managers) == 1:
        assert world.why("n1")["reason"] == "it is up, but it offers 0 of its 2 GPUs"
    world.lacks = ""
    assert world.run(15).drain_of("n1") is None and job.state == "R"


def test_a_node_that_is_never_ready_fails_its_boot_and_another_takes_the_job():
    world = World(on="n[1-2]").run(900)
    world["n1"].extra = "not_ready=it offers 0 of its 2 GPUs"
    world.submit(seconds=3600)
    assert world.run(800)["n2"].jobs and not world.did("force")
    assert any("not ready within 10m: it offers 0" in text for _, _, _, text, *_ in world.story)


class Suspending(World):
    """A node keeps its start over a sleep, and its agent reports every ten seconds."""

    heard = 0

    def come_up(self, machine):
        super().come_up(machine)
        machine.listings["pbs"].started = "first"

    def node_line(self, machine, manager):
        if machine.alive:
            self.heard = self.now // 10
        return f"{super().node_line(machine, manager)};renewed={self.heard}"


@pytest.mark.parametrize("delay", [0, 3, 7, 30])
def test_a_node_is_back_from_a_suspend_that_its_manager_never_noticed(delay):
    world = Suspending(on="n1")
    world["n1"].boot_time = 8
    job = world.run(601 + delay).submit()
    world.run(50)
    assert world.did("boot") == ["n1"] and job.state == "R"


def test_an_agent_that_is_heard_while_its_node_goes_down_is_no_proof():
    world = Suspending(on="n1")
    world["n1"].stop_time = 200
    world.run(601)["n1"].bmc = Power.OFF
    assert not world.run(400).did("resume")


def test_a_drain_is_repeated_only_while_the_node_boots():
    world = World(on="n1")
    world["n1"].extra, world["n1"].boot_time = "drain_every=20", 400
    job = world.run(3600).submit(seconds=7200)
    world.run(3600)
    (boot,), (_, *repeats) = world.when("boot", "n1"), world.when("drain", "n1")
    assert len(repeats) in (20, 21) and boot <= repeats[0] < repeats[-1] < boot + 420
    assert job.started_at < boot + 420


def test_a_slow_boot_does_not_fail_while_its_manager_waits_for_it_to_be_ready():
    world = World(on="n1").run(900)
    world["n1"].extra, world["n1"].boot_time = "not_ready=an agent is starting", 500
    job = world.submit()
    world.run(820)["n1"].extra = ""
    assert world.run(20).did("boot") == ["n1"] and job.state == "R"
    assert "boot_failed" not in world.codes()
