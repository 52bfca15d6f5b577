"""Boot the right number, for queued jobs and for announced ones."""

from clues.model import events
from clues.model.actions import Code
from clues.model.settings import Mode
from tests.support.world import START, World


class Listed(World):
    """Its queue is a text, and nothing ever starts."""

    queue = ""

    def jobinfo(self, manager):
        return self.queue


def listed(queue, **details):
    return Listed(queue=queue, **details).run(5)


def test_free_room_beside_another_job_means_no_boot():
    world = World(on="n1", off="n2")
    world.submit(slots=4)
    world.submit(slots=2, blocked=True)
    assert not world.run(60).did("boot")


def test_an_array_boots_its_nodes_in_one_cycle():
    world = listed("pbs;1;Q;1;False;0;job_count=32", off="n[1-8]")
    assert len({time for time, what, _ in world.log if what == "boot"}) == 1
    assert len(world.did("boot")) == 4
    assert len(listed("pbs;1;Q;1;False;0;job_count=8", off="n[1-8]").did("boot")) == 1


def test_jobs_that_wait_for_something_else_boot_nothing():
    queue = "\n".join(f"pbs;{n};{'HL'[n % 2]};1;False;0" for n in range(20))
    world = listed(queue, off="n[1-8]")
    assert not world.did("boot") and world.why("3")["code"] == "blocked"


def test_booting_nodes_count_as_room():
    world = World(off="n[1-4]")
    for _ in range(4):
        world.submit(slots=2)
        world.run(12)
    assert world.did("boot") == ["n1"]


def test_least_watts_boot_first():
    world = World(off="n[1-3]", more="[group frugal]\nnodes = n3\nbusy_watts = 150")
    world.submit()
    assert world.run(5).did("boot") == ["n3"]


def test_an_impossible_job_boots_nothing_and_why_names_the_need():
    queue = (
        "pbs;1;Q;1;False;0;keywords=fpga\npbs;2;Q;3;False;0;slots=8\npbs;3;Q;1;False;0;need_gpus=1"
    )
    world = listed(queue, on="n1", off="n2").run(700)
    assert not world.did("boot") and world.did("poweroff") == ["n1"]
    assert "keywords=fpga" in world.why("1")["reason"]
    assert "only 2 nodes" in world.why("2")["reason"]
    assert "need_gpus=1" in world.why("3")["reason"]


def test_whether_a_job_is_possible_is_judged_afresh():
    world = World(off="n[1-2]").run(1)
    world.ask(events.Exclude, ["n2"], True)
    task = world.submit(vnodes=2)
    assert not world.run(600).did("boot")
    world.ask(events.Exclude, ["n2"], False)
    assert world.run(100) and task.state == "R"


def test_a_wide_job_holds_what_it_can_while_it_waits_for_busy_nodes():
    world = World(on="n[1-2]", off="n3")
    world.submit(slots=8, seconds=7200)
    wide = world.submit(vnodes=3, slots=8)
    world.run(7000)
    assert world.powered() == ["n1", "n2", "n3"] and not world.did("poweroff")
    assert world.why(wide.id)["code"] == "holding"
    assert wide.id in world.why("n3")["reason"]


def test_why_names_the_nodes_that_boot_for_each_job():
    world = World(off="n[1-4]")
    first, second = world.submit(slots=8), world.submit(slots=8)
    world.run(5)
    assert (world.why(first.id)["booting"], world.why(second.id)["booting"]) == (["n1"], ["n2"])
    world.run(100)
    assert sorted(round(each.seconds, -1) for each in world.waits) == [60, 60]
    assert all(len(each.hosts) == 1 for each in world.waits)


def test_the_claim_of_a_job_blocked_by_something_unseen_lapses_with_back_off():
    world = World(off="n[01-10]")
    tasks = [world.submit(slots=8, seconds=10**6, blocked=n >= 2) for n in range(50)]
    world.run(1200)
    assert len(world.powered()) == 2 and len(world.did("boot")) == 10
    assert world.why(tasks[5].id)["code"] == "claim_lapsed"
    assert len(world.run(6 * 3600).did("boot")) <= 10 + 3 * 8  # three more tries, each widened
    for task in tasks:
        task.blocked = False
    assert len(world.run(5 * 3600).powered()) == 10


def test_a_limit_that_hides_again_when_nodes_go_off_does_not_boot_them_again():
    class Hiding(World):
        def jobinfo(self, manager):
            state = "L" if self["n1"].listings["pbs"].up and not self.drain_of("n1") else "Q"
            return f"pbs;1;{state};1;False;0"

    world = Hiding(off="n1").run(2400)
    assert (world.did("boot"), world.powered()) == (["n1"], [])


def test_nodes_are_up_when_a_begin_time_comes_and_not_long_before():
    world = listed(f"pbs;1;Q;1;False;0;job_not_before={START + 7200:.0f}", off="n1")
    assert not world.run(6000).did("boot") and world.why("1")["code"] == "not_yet"
    assert world.run(1190).state("n1") == "on"


def test_a_request_with_room_free_is_answered_at_once_and_holds_it():
    world = World(on="n1").run(590)
    assert world.answers[world.announce(1)] == (Code.GO, world.now)
    assert not world.run(29).did("drain")
    assert world.run(5).did("drain") == ["n1"]


def test_a_request_waits_for_its_own_nodes_and_behind_no_other():
    world = World(on="n1", off="n2")
    world["n2"].extra = "keywords=gpu"
    slow = world.run(1).announce(1, "keywords=gpu")
    quick = world.announce(1)
    assert quick in world.answers and slow not in world.answers
    code, time = world.run(100).answers[slow]
    assert code == Code.GO and 0 < time - world.when("resume", "n2")[0] < 1


def test_requests_use_up_room():
    world = World(on="n1", off="n[2-3]").run(1)
    tickets = [world.announce(1, "slots=6") for _ in range(2)]
    assert [ticket in world.answers for ticket in tickets] == [True, False]
    assert world.run(5).did("boot") == ["n2"]


def test_a_job_that_is_both_announced_and_queued_counts_once():
    for wait in (True, False):
        world = World(off="n[1-3]").run(1)
        ticket = world.announce(1, "slots=8", wait)
        task = world.run(2).submit(slots=8)
        world.run(200)
        assert world.did("boot") == ["n1"] and task.state == "R"
        assert world.answers[ticket][0] == Code.GO


def test_request_codes():
    world = World(off="n1").run(1)
    world["n1"].boot_time = 400
    assert world.answers[world.announce(1, manager="none")][0] == Code.NO_MANAGER
    assert world.answers[world.announce(9, "slots=8")][0] == Code.GO
    assert not world.run(5).did("boot")
    ticket = world.announce(1)
    assert world.run(301).answers[ticket] == (Code.TIMED_OUT, world.now - 1)


def test_one_caller_cannot_hold_the_cluster_on_for_ever():
    world = World(off="n[1-2]").run(1)
    for _ in range(360):
        world.announce(2, "slots=8", wait=False, caller="10.0.0.9")
        world.run(20)
    assert not world.powered()
    world.announce(1, caller="10.0.0.7")
    assert len(world.run(5).powered()) == 1


def test_a_burst_of_pokes_is_two_reads():
    world = World(on="n1").run(2)
    for _ in range(100):
        world.send(events.Poke("pbs"))
    assert len(world.run(5).did("read")) == 1 + 2


def test_nodes_that_are_booting_keep_their_jobs():
    world = World(off="a1,b1", more="[group a]\nnodes = a1\nbusy_watts = 500")
    world["a1"].extra = "keywords=a"
    world.submit(slots=8, blocked=True)
    world.submit(slots=8, spec="keywords=a")
    assert sorted(world.run(30).did("boot")) == ["a1", "b1"]


def test_like_wide_jobs_keep_their_claim_through_slow_boots():
    world = World(off="n[1-6]", policy="max_booting=1")
    for machine in world.machines.values():
        machine.boot_time = 120
    first, _ = world.submit(vnodes=6), world.submit(vnodes=6)
    assert "claim_lapsed" not in world.run(800).codes() and first.state == "R"


def test_no_claim_lapses_while_the_queue_cannot_be_read():
    world = World(on="n1")
    world.submit(blocked=True)
    world.run(15).read_errors["pbs"] = "it is stopped"
    assert "claim_lapsed" not in world.run(400).codes()


def test_a_blocked_whole_cluster_job_does_not_hold_it_for_ever():
    world = listed("pbs;1;Q;1;True;0", off="n[1-3]")
    assert len(world.powered()) == 3 and not world.run(1500).powered()


def test_a_booking_whose_job_is_never_listed_boots_nothing_more():
    world = listed("", off="n[1-4]")
    ticket = world.announce(2, "slots=8")
    while ticket not in world.answers:
        world.run(0.5)
    world.submit(vnodes=2, slots=8)
    assert world.run(100).did("boot") == ["n1", "n2"]


def test_a_caller_whose_jobs_run_is_never_barred():
    world = World(on="n1", off="n2", policy="idle_time=2h").run(5)
    for _ in range(5):
        world.announce(1, caller="10.0.0.9")
        world.submit(seconds=600)
        world.run(2400)
    assert not world.did("boot")


def test_why_does_not_say_that_nodes_boot_during_a_pause():
    world = World(off="n1").run(1)
    world.ask(events.SetMode, Mode.PAUSED)
    task = world.submit()
    assert world.run(20).why(task.id)["code"] == "paused"


def test_the_nodes_that_the_scheduler_prefers_boot_first():
    world = World(off="n[1-3]", more="[group frugal]\nnodes = n1\nbusy_watts = 150")
    for name, order in (("n1", 100), ("n2", 100), ("n3", 1)):
        world[name].extra = f"boot_order={order}"
    world.submit()
    assert world.run(5).did("boot") == ["n3"]
