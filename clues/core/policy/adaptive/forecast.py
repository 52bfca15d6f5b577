"""What has been learned about one pool, and how many of its nodes to keep on."""

from collections import Counter, defaultdict, deque
from collections.abc import Callable, Mapping
from functools import partial
from math import inf
from typing import Any, Optional

from clues.base import bitsets
from clues.core.fleet.pools import Pool
from clues.core.policy.adaptive.arrivals import MOST_USERS, Arrivals, JobSource
from clues.core.policy.adaptive.backlog import UNBLOCKED, Backlog, QueueOutlook, Work
from clues.core.policy.adaptive.balance import Rates, balance
from clues.core.policy.adaptive.leftovers import Leftovers
from clues.core.policy.adaptive.sizes import Burst, Sample, empty_nodes
from clues.core.policy.adaptive.tallies import amount, band
from clues.core.policy.adaptive.uptake import Uptake
from clues.core.policy.interface import SpareTarget
from clues.model.actions import Reason
from clues.model.nodes import SLACK

DAY = 86400.0
KEPT_DAILY = 0.98  # of all that was counted, so that it halves in five weeks
BURST = 0.5  # boot times within which jobs compete for the same warm nodes
LINGER = 1.1  # boot times for which nodes stay once the forecast has fallen; it often returns
LONGEST_PAUSE = 1800.0  # between looks, or 10 boot times while nodes are kept
SHORTEST_STEP = 1.0
# The more of the jobs take less than a node, the more of the forecast comes from `Uptake`.
# For jobs of whole nodes, the forecast of users and sizes does better alone.
FROM_UPTAKE, MOST_FROM_UPTAKE = 0.8, 0.6
USERS_APART = 4  # where jobs share nodes, since each costs a search for room beside other jobs
# A look costs more with each active user, while one job changes less. So on shared nodes, where
# jobs are many, they alone bring on no new look for so many boot times.
REST_FOR_A_USER, LONGEST_REST = 0.005, 0.3
FEW_SHARE = 0.02  # with no more of its jobs on parts of nodes, a pool counts as one of whole nodes
RECENT_JOBS = 200  # over about so many it is judged how far jobs share nodes

_Why = Callable[[], Reason]
_STARTING = partial(Reason, "starting", "the forecast has only just begun")


class Forecast:
    """All ages and lengths are counted in steps of about one boot time."""

    def __init__(self, pool: Pool, now: float, saved: Mapping[str, Any]) -> None:
        self.show(pool, 0, 0)
        self.target = SpareTarget(pool, 0, self.size, 0, _STARTING, _STARTING, now + 1)
        self.basis: object = None  # for which that target was worked out
        self.job_changes = 0  # of all pools, by then
        self._has_news = False  # some of those since were of its own jobs
        self._step = max(SHORTEST_STEP, amount(saved.get("step", pool.boot_time)))
        self._arrivals = Arrivals(self._step, now, saved.get("arrivals", {}))
        self._backlog = Backlog(saved.get("early_ends", ()))
        self._faded_at = min(now, amount(saved.get("faded_at", now)))
        self._burst = Burst()
        self._looked_at = self._rests_until = now
        self._uptake = Uptake(self._step, saved.get("uptake", ()))
        # Of recent jobs: the share that took less than a node, and how much of one each took.
        self._sharing, self._part = map(amount, saved.get("sharing", (0, 1)))
        self._jobs_of: Counter[str] = Counter()
        self._jobs: dict[str, Work] = {}
        self._free_before: Optional[int] = None
        # The highest of the recent choices, falling; when each was made; whether it is the first.
        self._kept: deque[tuple[int, float, bool]] = deque([(self.size, now, True)])

    def show(self, pool: Pool, free: int, have: int) -> None:
        """So many of the pool's hosts are free, and of those `have` are idle or booting."""
        self.pool, self.size, self.free, self._have = pool, bitsets.size(pool.hosts), free, have

    @property
    def _is_shared(self) -> bool:
        return self._sharing > FEW_SHARE

    def target_for(self, pool: Pool) -> SpareTarget:
        """The last target, for the pool's present hosts."""
        return self.target if self.target.pool is pool else self.target._replace(pool=pool)

    def puts_off_news(self, now: float) -> bool:
        """Whether jobs that have come or gone can wait for a later look, which it then asks for.

        Those of other pools matter only by the room that they leave on shared nodes.
        """
        if not (self._has_news or self._is_shared):
            return True
        until = self._rests_until if self._has_news else self._looked_at + self._step
        if not self._looked_at <= now < until:
            return False
        if until < self.target.again_at:
            self.target = self.target._replace(again_at=until)
        return True

    def note(self, work: Work, start: Optional[float], now: float, learn: bool) -> None:
        """A job is queued, or has nodes from `start`."""
        self._has_news = True
        if work.id not in self._jobs:
            self._jobs[work.id] = work
            self._jobs_of[work.user] += 1
            if learn:
                self._submitted(work, now)
        if start is None:
            self._backlog.queue(work)
        else:
            if learn and not self._backlog.has_nodes(work.id):
                self._uptake.started()
            self._backlog.start(work, start)

    def drop(self, job: str, now: float) -> None:
        work, self._has_news = self._jobs.pop(job), True
        self._jobs_of[work.user] -= 1
        if not self._jobs_of[work.user]:
            del self._jobs_of[work.user]
        self._burst.give_back(work.nodes)
        ran = self._backlog.learn_end(job, now, self._step)
        self._backlog.remove(job)
        if ran >= 0:
            self._arrivals.ended(work.user, ran, work.user in self._jobs_of, now)

    def infer_jobs(self, now: float) -> None:
        """Where no jobs are listed, nodes that are taken together stand for one."""
        taken = 0 if self._free_before is None else self._free_before - self.free
        self._free_before = self.free
        if taken > 0:
            self._submitted(Work("", "", taken, 1, 0), now)
        elif taken:
            self._burst.give_back(-taken)
            self._arrivals.ended("", 0, self.free < self.size, now)

    def note_unseen(self, jobs: int, now: float) -> None:
        """So many jobs of one node each have come and gone since the last read."""
        self._has_news = True
        for _ in range(jobs):
            self._submitted(Work("", "", 1, 1, 0), now)
        self._burst.give_back(jobs)
        self._arrivals.ended("", 0, False, now)

    def _submitted(self, work: Work, now: float) -> None:
        step = self._step
        self._uptake.submitted(work.copies, now)
        self._sharing += ((work.nodes < 1) - self._sharing) / RECENT_JOBS
        self._part += (min(1, work.nodes) - self._part) / RECENT_JOBS
        nodes = min(work.nodes * work.copies, self.size)
        depth = self._burst.take(nodes, now, BURST * step)
        # The middle of its band, so that like jobs make one sample.
        walltime = work.walltime and round(0.7 * step * 2 ** band(work.walltime, step), 1)
        self._arrivals.submitted(work.user, Sample(depth, work.nodes, walltime, work.piece), now)

    def work_out_target(self, wait_cost: float, leftovers: Leftovers, now: float) -> None:
        self._keep_up(now)
        pool, step = self.pool, self._step
        # The queue is followed in whole nodes, with what running jobs would leave of one if packed.
        beside = -self._backlog.used % 1 if self._backlog.used % 1 > SLACK else 0.0
        sources, changes_at = self._arrivals.sources(
            now, USERS_APART if self._is_shared else MOST_USERS
        )
        free = self.free
        outlook = UNBLOCKED
        if pool.manager.sleeping.picks_nodes and free:  # elsewhere queued jobs claim their nodes
            outlook = self._backlog.outlook(free + beside, self.size, pool.boot_time, now, step)
        demand = _demand(sources, outlook, free, beside, leftovers) if free else Rates({}, {})
        falls_at = self._uptake.look(free, now) if self._is_shared else inf
        if self._is_shared and free:
            share = min(MOST_FROM_UPTAKE, FROM_UPTAKE * self._sharing)
            demand = _blend(demand, self._uptake.rates(), share, free)
            changes_at = min(changes_at, falls_at)
        boot, keep = balance(demand, pool, self._have, wait_cost, self._part)
        why: _Why = partial(_explain, max(boot, keep), demand, sources, outlook)
        boot = max(boot, outlook.due)
        keep, until, why = self._linger(max(boot, keep), why, now)
        pause = min(LONGEST_PAUSE, 10 * step) if keep else LONGEST_PAUSE
        rest = min(LONGEST_REST, REST_FOR_A_USER * (self._arrivals.active - USERS_APART))
        self._looked_at, self._has_news = now, False
        self._rests_until = now + rest * step if self._is_shared else now
        changes_at = max(changes_at, self._rests_until)
        again_at = min(changes_at, outlook.changes_at, until, now + pause)
        self.target = SpareTarget(pool, boot, keep, 0, why, partial(_not_needed, why), again_at)

    def _linger(self, keep: int, why: _Why, now: float) -> tuple[int, float, _Why]:
        kept, seconds = self._kept, LINGER * self._step
        while kept and not kept[0][1] <= now < kept[0][1] + seconds:
            kept.popleft()
        while kept and kept[-1][0] <= keep:
            kept.pop()
        kept.append((keep, now, False))
        most, since, starting = kept[0]
        if most == keep:
            return keep, now + LONGEST_PAUSE, why
        return most, since + seconds, _STARTING if starting else partial(_lingering, most, keep)

    def _keep_up(self, now: float) -> None:
        """With a workload that changes, and with a boot time that is far from what it was."""
        days = (now - self._faded_at) // DAY
        if days:
            self._faded_at = now
            kept = KEPT_DAILY ** max(0, days)
            self._arrivals.fade(kept)
            self._backlog.early_ends.fade(kept)
            self._uptake.tallies.fade(kept)
        step = max(SHORTEST_STEP, self.pool.boot_time)
        if self.pool.measured and not 0.5 <= step / self._step <= 2:
            self._step = step
            self._arrivals, self._uptake = Arrivals(step, now, {}), Uptake(step)
            self._backlog.forget_ends()

    def save(self) -> dict[str, Any]:
        return {
            "step": self._step,
            "faded_at": self._faded_at,
            "arrivals": self._arrivals.save(),
            "early_ends": self._backlog.early_ends.save(),
            "uptake": self._uptake.tallies.save(),
            "sharing": [self._sharing, self._part],
        }


def _demand(
    sources: list[JobSource], outlook: QueueOutlook, free: int, beside: float, leftovers: Leftovers
) -> Rates:
    """Only a job that would be given nodes at once gains from finding them on."""
    present: defaultdict[int, float] = defaultdict(float)
    future: defaultdict[int, float] = defaultdict(float)
    for _, rate, later, mix in sources:
        for size, share in mix.startable(free, leftovers, outlook.left, outlook.extra).items():
            present[size] += rate * share
            future[size] += later * share
    for depth, rate in outlook.chances:
        if depth > beside and (size := min(empty_nodes(depth, beside), free)):
            present[size] += rate
            future[size] += rate
    return Rates(present, future)


def _blend(demand: Rates, uptake: Mapping[int, float], share: float, free: int) -> Rates:
    present = {size: rate * (1 - share) for size, rate in demand.present.items()}
    later = {size: rate * (1 - share) for size, rate in demand.later.items()}
    for size, rate in uptake.items():
        if size <= free:  # otherwise the job would be queued, warm nodes or not
            present[size] = present.get(size, 0) + rate * share
            later[size] = later.get(size, 0) + rate * share
    return Rates(present, later)


def _explain(keep: int, demand: Rates, sources: list[JobSource], outlook: QueueOutlook) -> Reason:
    if outlook.due and outlook.due >= keep:
        text = f"job {outlook.head} or the next should get nodes soon, as a walltime runs out"
        return Reason("due", text)
    pairs = zip(demand.present.items(), demand.later.values())
    highest = {size: rate if rate > later else later for (size, rate), later in pairs}
    total = sum(highest.values())
    hourly = 3600 * total
    figure = f"{hourly:,.0f}" if hourly >= 10 else f"{hourly:.2f}"
    if not (keep and total):
        text = f"too few jobs are expected to need a node ({figure} an hour) to repay its idling"
        return Reason("unexpected", text)
    served = sum(rate for size, rate in highest.items() if size <= keep) / total
    likeliest, *_ = max(sources, key=lambda each: each[1] if each[1] > each[2] else each[2])
    whose = f", most likely from {likeliest}" if likeliest else ""
    if 2 * sum(rate for nodes, rate in outlook.chances if nodes > 0) > total:
        whose = f", most likely job {outlook.head} or those behind it, when another ends early"
    text = f"keeping {keep} warm starts {served:.0%} of them at once"
    return Reason("expected", f"{figure} jobs an hour are expected{whose}; {text}")


def _lingering(most: int, keep: int) -> Reason:
    text = f"the forecast has just fallen from {most} warm to {keep}, and may rise again"
    return Reason("lingering", text)


def _not_needed(why: _Why) -> Reason:
    return Reason("idle", f"idle, and not needed: {why().text}")
