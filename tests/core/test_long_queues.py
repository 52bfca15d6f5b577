"""What placement leaves undone on a very long queue must not change which nodes boot."""

import pytest

from clues.core.planning.job_demand import MOST_CLAIMS
from clues.model.actions import Code
from tests.support.world import World


class Listed(World):
    """Its queue is a text, and nothing more ever starts."""

    queue = ""

    def jobinfo(self, manager):
        return self.queue


def unlike(count, spec, first=0):
    """So many queued jobs, each of a shape of its own."""
    numbers = range(first, first + count)
    return "".join(f"pbs;{n};Q;1;False;{n};{spec};job_not_before={n + 1}\n" for n in numbers)


def test_a_job_behind_thousands_of_other_shapes_gets_its_node():
    count = 2 * MOST_CLAIMS
    queue = unlike(count, "slots=9") + unlike(1, "slots=8", first=count)
    world = Listed(queue=queue, off="n[1-2]").run(5)
    assert world.did("boot") == ["n1"]
    assert world.why(str(count - 1))["code"] == "impossible"


def test_shapes_past_the_limit_of_claims_boot_when_those_before_them_have_gone():
    small, last = unlike(MOST_CLAIMS, "slots=0.001"), unlike(1, "slots=8", first=9999)
    world = Listed(queue=small + last, off="n[1-2]").run(5)
    assert world.did("boot") == ["n1"] and "other shapes" in world.why("9999")["reason"]
    world.queue = unlike(50, "slots=0.001") + last
    assert world.run(20).did("boot") == ["n1", "n2"]


def test_a_change_between_reads_is_planned_for_after_a_rest():
    world = Listed(queue=unlike(600, "slots=9"), off="n1", policy="booking_time = 5s").run(5)
    world.announce(1, "slots=8")
    assert world.run(200).why("n1")["code"] == "idle"


def test_each_waiting_caller_is_answered_at_its_own_time():
    world = World(off="n[1-2]", policy="max_wait_job = 10s").run(1)
    first = world.announce(1, "slots=8")
    second = world.run(4).announce(1, "slots=8")
    world.run(7)
    assert world.answers[first][0] is Code.TIMED_OUT and second not in world.answers
    assert world.run(4).answers[second][0] is Code.TIMED_OUT


@pytest.mark.parametrize(
    ("vnodes", "spec", "boots"),
    [(2, "slots=4", 1), (3, "slots=4", 0), (2, "job_scatter=y", 0), (3, "job_count=5", 3)],
)
def test_a_job_whose_nodes_must_share_a_hostname_stays_on_one(vnodes, spec, boots):
    class Named(Listed):
        def nodeinfo(self, manager):
            lines = super().nodeinfo(manager).splitlines()
            return "\n".join(f"{line};hostname={line.partition(';')[0]}" for line in lines)

    world = Named(queue=f"pbs;1;Q;{vnodes};False;0;{spec};job_same=hostname", off="n[1-4]")
    assert len(world.run(5).did("boot")) == boots
