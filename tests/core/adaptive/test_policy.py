import json
import random
from itertools import count

import pytest

from clues.base.bitsets import size
from clues.core.clock import Clock
from clues.core.fleet.controls import Controls
from clues.core.fleet.pools import Pools
from clues.core.fleet.view import FleetView, HostSets, NodeView
from clues.core.managers.state import ManagerState
from clues.core.placement.classes import NodeClass, Resources, Tier
from clues.core.placement.matching import Matcher
from clues.core.policy.adaptive.arrivals import MOST_USERS
from clues.core.policy.adaptive.policy import Adaptive
from clues.model.jobs import Job, JobFacts, JobState, Part, Shape, Spec
from clues.model.nodes import NodeReport, Seen
from clues.model.settings import Group, Manager, Policy, Settings
from clues.model.specs import parse_spec

HOUR, DAY = 3600, 86400
Q, R = JobState.QUEUED, JobState.RUNNING


CPU, GPU = {"total_slots": 16}, {"total_slots": 16, "total": (("gpus", 2),)}


def fleet(kinds=({},), boot_time=180, sleeping="schedulable"):
    """Twenty nodes of each kind, all off."""
    settings, matcher = Settings(), Matcher()
    pools, manager = Pools(settings, {}), ManagerState(Manager("m", sleeping=sleeping))
    for number in range(20 * len(kinds)):
        report = NodeReport(f"n{number}", Seen.DOWN, **kinds[number // 20])
        pools.join(number, manager, Group(), report)
        pools.note_boot(number, boot_time)
        matcher.put(number, report)
    nodes, hosts = {"m": NodeView(matcher, {}, {}, 0)}, HostSets(off=matcher.listed())
    return FleetView(Controls(settings, Clock(0), {}), pools.layout(), nodes, hosts)


class Site:
    """Tells the policy of jobs, and asks it whenever it wants to be asked."""

    def __init__(self, weight=1, saved=None, now=1000 * DAY, **traits):
        self.view = fleet(**traits)
        self.free = self.view.hosts.off
        self.policy, self.now, self.ids = Adaptive(Policy(wait_weight=weight), saved), now, count()
        self.ask()
        self.wait(1)

    def ask(self):
        self.targets = self.policy.spare_targets(self.view, self.free, self.now)
        assert all(each.again_at > self.now for each in self.targets)
        assert all(each.boot <= each.keep <= size(each.pool.hosts) for each in self.targets)
        return self.targets[0]

    def wait(self, seconds):
        end = self.now + seconds
        while self.now < end:
            self.now = min(end, *(each.again_at for each in self.targets))
            self.ask()
        return self.targets[0]

    def submit(self, vnodes, state=R, user="ann", walltime=0, **spec):
        shape = Shape((Part(vnodes, Spec(**spec)),))
        job = Job(str(next(self.ids)), state, shape, self.now, JobFacts(user, walltime))
        self.policy.take_jobs("m", {job.id: job}, self.now)
        self.ask()
        return job

    def end(self, job):
        self.policy.take_jobs("m", {job.id: None}, self.now)
        self.ask()

    def work(self, jobs, every, vnodes=2, **options):
        for _ in range(jobs):
            self.wait(every * 0.9)
            job = self.submit(vnodes, **options)
            self.wait(every * 0.1)
            self.end(job)
        return self.targets[0]

    def leave_free(self, nodes):
        self.free = (1 << nodes) - 1
        return self.ask()


def test_it_holds_on_at_first_and_then_keeps_nothing_for_no_jobs():
    site = Site()
    assert site.ask()[1:3] == (0, 20)
    assert site.wait(300)[1:3] == (0, 0)


@pytest.mark.parametrize("boot_time", [2, 180, 900])
@pytest.mark.parametrize("user", ["ann", ""])
def test_it_boots_ahead_for_a_session_and_lets_go_afterwards(boot_time, user):
    site = Site(boot_time=boot_time)
    target = site.work(30, every=1.8 * boot_time, user=user)
    assert (target.boot, target.keep) == (2, 2)
    assert "keeping 2 warm starts 100%" in target.why_keep().text
    assert ("from ann" in target.why_keep().text) == bool(user)
    assert site.wait(300 * boot_time)[1:3] == (0, 0)


def test_the_weight_decides_whether_rare_jobs_are_waited_for():
    assert [Site(weight=w).work(20, every=5 * HOUR).boot for w in (0, 1, 100)] == [0, 0, 2]


def test_a_burst_needs_all_its_nodes_warm_at_once():
    site = Site(weight=10)
    for _ in range(20):
        jobs = [site.submit(2) for _ in range(3)]
        site.wait(30)
        for job in jobs:
            site.end(job)
        site.wait(300)
    assert site.ask().boot == 6


def test_it_follows_a_workload_that_changes():
    site = Site(weight=10)
    assert site.work(200, every=300, vnodes=8).boot == 8
    assert site.work(600, every=300, vnodes=1, user="bo").keep == 1


def test_it_learns_the_hour_of_the_day_and_forgets_it():
    site = Site(weight=20)
    for day in range(30):
        site.wait(DAY - site.now % DAY + 9.5 * HOUR)
        site.end(site.submit(1, user=f"user{day}"))
    assert site.wait(DAY - 10 * HOUR).boot == 0
    assert site.wait(10 * HOUR).boot == 1
    assert site.wait(200 * DAY).boot == 0


@pytest.mark.parametrize(("sleeping", "due"), [("schedulable", 7), ("drained", 0)])
def test_it_boots_for_a_blocked_job_one_boot_before_a_walltime_runs_out(sleeping, due):
    site = Site(sleeping=sleeping, weight=0)
    site.submit(8, walltime=10 * HOUR)
    site.leave_free(12)
    site.wait(HOUR)
    head = site.submit(15, Q)
    assert site.wait(9 * HOUR - 181).boot == 0
    assert site.wait(1).boot == due
    assert (f"job {head.id} " in site.ask().why_keep().text) == bool(due)


def test_a_queued_job_that_fits_or_never_could_boots_nothing():
    site = Site(weight=0)
    site.submit(8, walltime=HOUR)
    site.leave_free(12)
    site.submit(3, Q)
    site.submit(21, Q)
    assert site.wait(HOUR - 10).boot == 0


def busy_nodes(site, *left):
    """Each is the slots, GPUs and memory that running jobs leave of one more node."""
    classes = {
        NodeClass(Tier.READY, Resources(slots, (("gpus", gpus), ("mem", mem))), False): 1 << number
        for number, (slots, gpus, mem) in enumerate(left)
    }
    site.view = site.view._replace(nodes={"m": site.view.nodes["m"]._replace(classes=classes)})


@pytest.mark.parametrize(
    ("left", "keep"),
    [
        ([(4, 1, 8)], 0),
        ([(3, 2, 64)] * 9, 1),
        ([(15, 0, 64)] * 9, 1),
        ([(15, 2, 7)] * 9, 1),
        ([(15, 0, 64), (2, 2, 64), (8, 1, 32)], 0),
    ],
    ids=["room", "no CPUs", "no GPU", "no memory", "room on one"],
)
def test_a_small_job_needs_a_warm_node_only_if_no_busy_one_has_all_that_it_needs(left, keep):
    site = Site(kinds=({"total_slots": 16, "total": (("gpus", 2), ("mem", 64))},))
    job = {"vnodes": 1, "slots": 4, "needs": (("gpus", 1), ("mem", 8))}
    assert site.work(30, every=300, **job).boot == 1
    busy_nodes(site, *left)
    assert site.work(5, every=300, **job).keep == keep


def test_room_in_another_pool_counts_unless_the_job_may_not_go_there():
    site = Site(kinds=({"total_slots": 64}, {**CPU, "attributes": {"queues": "small"}}), weight=10)
    busy_nodes(site, (40, 0, 0))
    site.work(30, every=300, vnodes=1, slots=4)
    assert [each.keep for each in site.targets] == [0, 0]
    site.work(30, every=300, vnodes=1, slots=4, tests=parse_spec("queues=small")[0].tests)
    assert {each.pool.resources.slots: each.keep for each in site.targets} == {64: 0, 16: 1}


def test_it_learns_how_many_nodes_small_jobs_really_take():
    """By their size all would fit on one node, but the scheduler gives each a node of its own."""
    site = Site(kinds=(CPU,), weight=3)
    for _ in range(60):
        jobs = []
        for _ in range(3):
            site.now, site.free = site.now + 1, site.free >> 1
            jobs.append(site.submit(1))
        site.wait(100)
        site.free = site.view.hosts.off
        for job in jobs:
            site.end(job)
        site.wait(500)
    assert site.ask().boot == 3


def test_with_many_users_on_shared_nodes_one_more_job_is_heeded_within_a_minute():
    site = Site(kinds=(CPU,))
    for user in range(80):
        site.now += 1
        site.submit(1, user=f"user{user}")
    before = site.wait(100)
    site.now = before.again_at
    looked = site.ask()
    site.submit(200, user="bo")
    assert site.targets[0].why_keep is looked.why_keep
    assert site.wait(60).why_keep is not looked.why_keep


def test_a_huge_amount_is_no_trouble():
    site = Site(kinds=({"total_slots": 16, "total": (("mem", 1e18),)},))
    assert site.work(30, every=300, vnodes=1, needs=(("mem", 9e17),)).boot == 1


def test_each_job_warms_one_pool_that_suits_it():
    site = Site(kinds=(CPU, GPU))
    site.work(30, every=300, vnodes=32)
    assert [each.keep for each in site.targets] == [2, 0]
    site.wait(DAY)
    site.work(30, every=300, vnodes=6, needs=(("gpus", 1),))
    assert site.targets[1].boot == 3


def test_without_a_job_list_it_learns_from_the_nodes_that_are_taken():
    site = Site()
    for _ in range(30):
        site.leave_free(17)
        site.wait(30)
        site.leave_free(20)
        site.wait(270)
    assert site.ask().boot == 3


def test_what_was_learned_survives_a_restart_and_the_jobs_found_then_teach_nothing():
    site = Site()
    before = site.work(30, every=300)
    saved = json.loads(json.dumps(site.policy.save()))
    again = Site(saved=saved, now=site.now)
    assert again.ask().boot == before.boot == 2
    assert Site(now=site.now).ask().boot == 0

    policy, view = Adaptive(Policy(), saved), fleet()
    job = Job("1", Q, Shape((Part(9, Spec()),)), site.now - HOUR, JobFacts("bo"))
    policy.take_jobs("m", {job.id: job}, site.now)
    for free in (1, 3):
        policy.spare_targets(view, free, site.now)
    assert policy.save() == saved


def test_memory_is_bounded():
    site, chance = Site(), random.Random(1)
    for number in range(2 * MOST_USERS):
        site.now += 5
        site.end(site.submit(chance.randint(1, 20), user=f"{number}" * 999))
    saved = site.policy.save()
    assert len(saved["pools"]["m slots=1"]["arrivals"]["users"]) == MOST_USERS
    assert len(json.dumps(saved)) < 100_000


@pytest.mark.parametrize("jump", [-400 * DAY, 400 * DAY])
def test_a_jump_of_the_clock_does_not_stop_it(jump):
    site = Site()
    site.work(30, every=300)
    site.now += jump
    site.ask()
    assert site.work(10, every=300).boot == 2
    assert site.wait(2 * DAY).keep == 0


def test_what_the_last_release_saved_is_still_used():
    site = Site(kinds=(CPU,))
    site.work(30, every=300, vnodes=32)
    saved = json.loads(json.dumps(site.policy.save()))
    (pool,) = saved["pools"].values()
    saved = {"format": 1, "pools": {"m racks slots=16": pool, "m spare slots=16": {}}}
    del pool["uptake"], pool["sharing"]
    for samples in (pool["arrivals"]["samples"], pool["arrivals"]["users"][0][1]["samples"]):
        samples[:] = [sample[:3] for sample in samples]
    assert Site(kinds=(CPU,), saved=saved, now=site.now).ask().boot == 2


@pytest.mark.parametrize("kind", [{}, CPU])
def test_damaged_learning_is_never_fatal(kind):
    site = Site(kinds=(kind,))
    for free in (20, 19, 20, 17, 20):
        site.free = (1 << free) - 1
        site.work(1, every=100, walltime=600)
    text = json.dumps(site.policy.save())
    for seed in range(200):
        chance, saved = random.Random(seed), json.loads(text)
        holder, key = {"all": saved}, "all"
        top = holder
        while isinstance(holder[key], (dict, list)) and holder[key] and chance.random() < 0.9:
            holder = holder[key]
            key = chance.choice(list(holder) if isinstance(holder, dict) else range(len(holder)))
        holder[key] = chance.choice([None, "x", -1, 0, 1e300, float("nan"), [], {}, [[]], 7])
        target = Site(kinds=(kind,), saved=top["all"], now=site.now).work(2, every=300)
        assert 0 <= target.boot <= 20, seed
