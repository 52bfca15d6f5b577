import json
import random
from itertools import count

import pytest

from clues.core.adaptive import Adaptive
from clues.core.adaptive.arrivals import MOST_USERS
from clues.core.pools import Pool
from clues.model.jobs import Job, JobFacts, JobState, Part, Shape, Spec
from clues.model.nodes import NodeReport, Seen
from clues.model.settings import Group, Manager

HOUR, DAY = 3600, 86400
Q, R = JobState.QUEUED, JobState.RUNNING


def make_pool(name="cpu", size=20, slots=1, total=(), boot_time=180, sleeping="schedulable"):
    sample = NodeReport("n", Seen.FREE, slots, slots, total, total)
    pool = Pool(name, Manager("m", sleeping=sleeping), Group(), sample)
    pool.size, pool.off = size, dict.fromkeys(range(size))
    pool.note_boot(boot_time)
    return pool


class Site:
    """Tells the policy of jobs, and asks it whenever it wants to be asked."""

    def __init__(self, *pools, weight=1, saved=None, now=1000 * DAY):
        self.pools = pools or (make_pool(),)
        self.policy, self.now, self.ids = Adaptive(weight, saved), now, count()
        self.ask()
        self.wait(1)

    def ask(self):
        self.warmths = [self.policy.warmth(pool, self.now) for pool in self.pools]
        assert all(each.again_at > self.now for each in self.warmths)
        return self.warmths[0]

    def wait(self, seconds):
        end = self.now + seconds
        while self.now < end:
            self.now = min(end, *(each.again_at for each in self.warmths))
            self.ask()
        return self.warmths[0]

    def submit(self, vnodes, state=R, user="ann", walltime=0, **spec):
        shape = Shape((Part(vnodes, Spec(**spec)),))
        job = Job(str(next(self.ids)), state, shape, self.now, JobFacts(user, walltime))
        self.policy.job_changed("m", None, job, self.now)
        self.ask()
        return job

    def end(self, job):
        self.policy.job_changed("m", job, None, self.now)
        self.ask()

    def work(self, jobs, every, vnodes=2, **options):
        for _ in range(jobs):
            self.wait(every * 0.9)
            job = self.submit(vnodes, **options)
            self.wait(every * 0.1)
            self.end(job)
        return self.warmths[0]

    def leave_free(self, nodes):
        self.pools[0].off = dict.fromkeys(range(nodes))
        return self.ask()


def test_it_holds_on_at_first_and_then_keeps_nothing_for_no_jobs():
    site = Site()
    assert site.ask()[:2] == (0, 20)
    assert site.wait(300)[:2] == (0, 0)


@pytest.mark.parametrize("boot_time", [2, 180, 900])
@pytest.mark.parametrize("user", ["ann", ""])
def test_it_boots_ahead_for_a_session_and_lets_go_afterwards(boot_time, user):
    site = Site(make_pool(boot_time=boot_time))
    warmth = site.work(30, every=1.8 * boot_time, user=user)
    assert (warmth.boot, warmth.keep) == (2, 2)
    assert "keeping 2 warm starts 100%" in warmth.reason.text
    assert ("from ann" in warmth.reason.text) == bool(user)
    assert site.wait(300 * boot_time)[:2] == (0, 0)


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
    site = Site(make_pool(sleeping=sleeping), weight=0)
    site.submit(8, walltime=10 * HOUR)
    site.leave_free(12)
    site.wait(HOUR)
    head = site.submit(15, Q)
    assert site.wait(9 * HOUR - 181).boot == 0
    assert site.wait(1).boot == due
    assert (f"job {head.id} " in site.ask().reason.text) == bool(due)


def test_a_queued_job_that_fits_or_never_could_boots_nothing():
    site = Site(weight=0)
    site.submit(8, walltime=HOUR)
    site.leave_free(12)
    site.submit(3, Q)
    site.submit(21, Q)
    assert site.wait(HOUR - 10).boot == 0


def test_small_jobs_need_no_warm_node_while_a_busy_one_has_room():
    site = Site(make_pool(slots=16))
    assert site.work(30, every=300, vnodes=1).boot == 1
    site.submit(4, user="bo")
    assert site.work(5, every=300, vnodes=1).keep == 0


def test_each_job_warms_one_pool_that_suits_it():
    gpus = make_pool("a-gpu", slots=16, total=(("gpus", 2),))
    site = Site(make_pool(slots=16), gpus)
    site.work(30, every=300, vnodes=32)
    assert [each.keep for each in site.warmths] == [2, 0]
    site.wait(DAY)
    site.work(30, every=300, vnodes=6, needs=(("gpus", 1),))
    assert site.warmths[1].boot == 3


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

    policy, pool = Adaptive(1, saved), make_pool()
    job = Job("1", Q, Shape((Part(9, Spec()),)), site.now - HOUR, JobFacts("bo"))
    policy.job_changed("m", None, job, site.now)
    for _ in range(2):
        policy.warmth(pool, site.now)
    assert policy.save() == saved


def test_memory_is_bounded():
    site, chance = Site(), random.Random(1)
    for number in range(2 * MOST_USERS):
        site.now += 5
        site.end(site.submit(chance.randint(1, 20), user=f"{number}" * 999))
    saved = site.policy.save()
    assert len(saved["pools"]["cpu"]["arrivals"]["users"]) == MOST_USERS
    assert len(json.dumps(saved)) < 100_000


@pytest.mark.parametrize("jump", [-400 * DAY, 400 * DAY])
def test_a_jump_of_the_clock_does_not_stop_it(jump):
    site = Site()
    site.work(30, every=300)
    site.now += jump
    site.ask()
    assert site.work(10, every=300).boot == 2
    assert site.wait(2 * DAY).keep == 0


def test_damaged_learning_is_never_fatal():
    site = Site()
    site.work(5, every=300, walltime=600)
    text = json.dumps(site.policy.save())
    for seed in range(300):
        chance, saved = random.Random(seed), json.loads(text)
        holder, key = {"all": saved}, "all"
        top = holder
        while isinstance(holder[key], (dict, list)) and holder[key] and chance.random() < 0.9:
            holder = holder[key]
            key = chance.choice(list(holder) if isinstance(holder, dict) else range(len(holder)))
        holder[key] = chance.choice([None, "x", -1, 0, 1e300, float("nan"), [], {}, [[]], 7])
        warmth = Site(saved=top["all"], now=site.now).work(2, every=300)
        assert 0 <= warmth.boot <= 20, seed
