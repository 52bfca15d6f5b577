"""Hands each job to the pool that is likely to run it, and keeps what the pools have learned."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from math import ceil
from typing import Any, NamedTuple, Optional

from clues.base.bitsets import NodeSet, size
from clues.base.errors import InputError
from clues.core.fleet.pools import Pool
from clues.core.fleet.view import FleetView, NodeView
from clues.core.placement.classes import fits
from clues.core.policy.adaptive.backlog import Work
from clues.core.policy.adaptive.families import Family, families
from clues.core.policy.adaptive.forecast import Forecast
from clues.core.policy.adaptive.leftovers import EMPTY_NODES, Leftovers, Piece
from clues.core.policy.interface import SpareTarget
from clues.model.cache import MIB, Cache
from clues.model.jobs import Job, JobChanges, JobState, NodeTest, Shape
from clues.model.nodes import SLACK
from clues.model.settings import Policy
from clues.model.specs import parse_spec

FORMAT = 2
MOST_ABSENT_POOLS = 16  # whose learning is kept in case they come back
MOST_NARROW_POOLS = 32
_OPTIONS_BUDGET = 8 * MIB
_LONGEST_NAME = 64
_LONGEST_WALLTIME = 1e9
# What a damaged save raises. It can all be learned again.
_DAMAGED = (ArithmeticError, AttributeError, InputError, LookupError, TypeError, ValueError)
_LIVE = (JobState.QUEUED, JobState.BOOTING, JobState.RUNNING)

# A pool, and tests that only some of its nodes pass. Those nodes form a narrow pool inside it.
_Narrowing = tuple[str, tuple[NodeTest, ...]]
_Home = tuple[Forecast, float, Piece]  # where a job is counted, and as how much


class _Option(NamedTuple):
    """Where a job could run, and how many nodes it would take there."""

    pool: Pool
    nodes: float
    piece: Piece
    narrowing: _Narrowing


class Adaptive:
    def __init__(self, settings: Policy, saved: Any) -> None:
        self._wait_weight = settings.wait_weight
        self._absent: dict[str, Any] = {}  # what was learned of pools that have not been seen yet
        self._forecasts: dict[str, Forecast] = {}
        self._narrow: dict[str, _Narrowing] = {}  # by name; the one last used comes last
        with suppress(*_DAMAGED):
            if saved["format"] == 1:
                saved = _without_groups(saved)
            if saved["format"] == FORMAT:
                self._absent = {name: saved["pools"][name] for name in saved["pools"]}
                for name, pool, spec in saved.get("narrow", ()):
                    self._narrow[str(name)] = str(pool), parse_spec(spec)[0].tests
        self._homes: defaultdict[str, dict[str, _Home]] = defaultdict(dict)
        self._job_changes = 0
        self._listing: set[str] = set()  # managers that are known to list jobs
        # A manager's first jobs wait here until all its pools have been shown. They are not news.
        self._found: defaultdict[str, dict[str, Job]] = defaultdict(dict)
        self._started: set[str] = set()
        # As the fleet was last shown.
        self._families: dict[str, Family] = {}  # the most frugal first
        self._pools: dict[str, Pool] = {}  # each of those as one
        self._leftovers: defaultdict[str, Leftovers] = defaultdict(Leftovers)  # by manager
        self._nodes: Mapping[str, NodeView] = {}
        self._options: Cache[tuple[str, Shape], list[_Option]] = Cache(_OPTIONS_BUDGET)
        self._free: NodeSet = 0
        self._basis: object = None

    def take_jobs(self, manager: str, changes: JobChanges, now: float) -> None:
        self._job_changes += len(changes)
        for job_id, job in changes.items():
            self._listing.add(manager)
            if manager not in self._started:
                if job:
                    self._found[manager][job_id] = job
                else:
                    self._found[manager].pop(job_id, None)
            elif job and _is_live(job, now):
                self._note(manager, job, now, learn=True)
            elif home := self._homes[manager].pop(job_id, None):
                home[0].drop(job_id, now)

    def take_unseen_jobs(self, hosts: NodeSet, now: float) -> None:
        self._job_changes += 1
        for name, pool in self._pools.items():
            if name in self._forecasts and (jobs := size(hosts & pool.hosts)):
                self._forecasts[name].note_unseen(jobs, now)

    def spare_targets(self, view: FleetView, free: NodeSet, now: float) -> list[SpareTarget]:
        self._follow(view)
        self._free, warm = free, free & (view.hosts.on | view.hosts.booting)
        for manager, nodes in view.nodes.items():
            self._leftovers[manager].show(nodes)
        # Narrow pools come first, since the spares booted for them count for the wide ones too.
        pools = [
            (self._narrowed(self._pools[name], tests), self._families[name])
            for name, tests in self._narrow.values()
            if name in self._pools
        ]
        pools += zip(self._pools.values(), self._families.values())
        targets: list[SpareTarget] = []
        for pool, family in pools:
            basis = size(free & pool.hosts), view.controls.clock.offset
            forecast = self._forecasts.get(pool.name)
            if forecast is None:
                forecast = self._add(pool, now)
                forecast.basis, forecast.job_changes = basis, self._job_changes
            elif (
                basis != forecast.basis
                or now >= forecast.target.again_at
                or self._has_news_for(forecast, now)
            ):
                self._start(pool.manager.name, now)
                forecast.show(pool, basis[0], size(warm & pool.hosts))
                if pool.manager.name not in self._listing:
                    forecast.infer_jobs(now)
                wait_cost = self._wait_weight * family.worth_of_a_wait
                forecast.work_out_target(wait_cost, self._leftovers[pool.manager.name], now)
                forecast.basis, forecast.job_changes = basis, self._job_changes
            targets += family.for_each_member(forecast.target_for(pool))
        return targets

    def _has_news_for(self, forecast: Forecast, now: float) -> bool:
        if forecast.job_changes == self._job_changes:
            return False
        return forecast.pool.manager.name not in self._started or not forecast.puts_off_news(now)

    def _follow(self, view: FleetView) -> None:
        basis = view.layout, [nodes.matcher.version for nodes in view.nodes.values()]
        if basis != self._basis:
            self._families = {each.whole.name: each for each in families(view.layout.pools)}
            self._pools = {name: each.whole for name, each in self._families.items()}
            self._nodes, self._basis, self._options = view.nodes, basis, Cache(_OPTIONS_BUDGET)
            wide = (name for name in self._forecasts if name not in self._narrow)
            for name in [name for name in wide if name not in self._pools][:-MOST_ABSENT_POOLS]:
                del self._forecasts[name]

    def _passing(self, pool: Pool, test: NodeTest) -> NodeSet:
        nodes = self._nodes[pool.manager.name]
        return pool.hosts & nodes.hosts_of(nodes.matcher.passing(test))

    def _narrowed(self, pool: Pool, tests: tuple[NodeTest, ...]) -> Pool:
        for test in tests:
            pool = pool._replace(name=f"{pool.name};{test.text}", hosts=self._passing(pool, test))
        return pool

    def _add(self, pool: Pool, now: float) -> Forecast:
        try:
            forecast = Forecast(pool, now, self._absent.pop(pool.name, {}))
        except _DAMAGED:
            forecast = Forecast(pool, now, {})
        self._forecasts[pool.name] = forecast
        return forecast

    def _start(self, manager: str, now: float) -> None:
        if manager not in self._started:
            self._started.add(manager)
            found = self._found.pop(manager, {}).values()
            for job in sorted(found, key=lambda job: job.time):
                if _is_live(job, now):
                    self._note(manager, job, now, learn=False)

    def save(self) -> dict[str, Any]:
        absent = dict(list(self._absent.items())[-MOST_ABSENT_POOLS:])
        present = {name: forecast.save() for name, forecast in self._forecasts.items()}
        narrow = [
            [name, pool, ";".join(test.text for test in tests)]
            for name, (pool, tests) in self._narrow.items()
        ]
        return {"format": FORMAT, "pools": {**absent, **present}, "narrow": narrow}

    def _note(self, manager: str, job: Job, now: float, learn: bool) -> None:
        home = self._homes[manager].get(job.id) or self._home_for(manager, job, now)
        if home is None:
            return
        forecast, nodes, piece = self._homes[manager][job.id] = home
        user, walltime, copies = job.facts.user, job.facts.walltime, job.facts.copies
        start = None
        if job.state is JobState.BOOTING:
            start = now + forecast.pool.boot_time
        elif job.state is JobState.RUNNING:
            start = min(now, job.time or now)
        walltime = min(walltime, _LONGEST_WALLTIME)
        work = Work(job.id, user[:_LONGEST_NAME], nodes, copies, walltime, piece)
        forecast.note(work, start, now, learn)

    def _home_for(self, manager: str, job: Job, now: float) -> Optional[_Home]:
        """Spares in one pool are enough for a job: the most frugal pool that has room."""
        options = self._options.get((manager, job.shape))
        if options is None:
            options = list(self._options_for(manager, job.shape))
            own = sum(400 + len(e.pool.name) + e.pool.hosts.bit_length() // 7 for e in options)
            self._options.keep((manager, job.shape), options, job.shape.footprint + own)
        large = [each for each in options if size(each.pool.hosts) >= each.nodes]
        placed = job.state is not JobState.QUEUED  # and so has left the free hosts already
        roomy = [e for e in large if size(self._free & e.pool.hosts) >= (1 if placed else e.nodes)]
        if not options:
            return None
        pool, nodes, piece, narrowing = (roomy or large or options)[0]
        if pool.name not in self._pools:
            self._narrow.pop(pool.name, None)
            self._narrow[pool.name] = narrowing
            if len(self._narrow) > MOST_NARROW_POOLS:
                least_used = next(iter(self._narrow))
                del self._narrow[least_used]
                self._forecasts.pop(least_used, None)
        return self._forecasts.get(pool.name) or self._add(pool, now), nodes, piece

    def _options_for(self, manager: str, shape: Shape) -> Iterator[_Option]:
        """In each pool, the nodes that placement would allow for some part of the job."""
        pools = [pool for pool in self._pools.values() if pool.manager.name == manager]
        for pool in pools:
            for _, spec in shape.parts:
                tests = tuple(
                    test for test in spec.tests if self._passing(pool, test) != pool.hosts
                )
                allowed = self._narrowed(pool, tests)
                if allowed.hosts and fits(pool.resources, spec):
                    nodes = _nodes(shape, allowed)
                    piece = _piece(
                        shape, nodes, any(each.resources.slots > spec.slots for each in pools)
                    )
                    yield _Option(allowed, nodes, piece, (pool.name, tests))
                    break


def _without_groups(saved: Mapping[str, Any]) -> dict[str, Any]:
    """Format 1 had a forecast for each group. Of like ones, that which has learned most is kept."""

    def renamed(name: str) -> str:
        return re.sub(r" .*? slots=", " slots=", name, count=1)

    by_size = sorted(saved["pools"].items(), key=lambda each: len(str(each[1])))
    narrow = [[renamed(name), renamed(pool), spec] for name, pool, spec in saved.get("narrow", ())]
    pools = {renamed(name): learned for name, learned in by_size}
    return {"format": FORMAT, "pools": pools, "narrow": narrow}


def _piece(shape: Shape, nodes: float, may_share: bool) -> Piece:
    if len(shape.parts) > 1 or shape.whole_cluster or not may_share:
        return EMPTY_NODES
    vnodes, spec = shape.parts[0]
    return Piece.of(spec, nodes / max(1, spec.min_nodes if spec.min_nodes > 1 else vnodes))


def _is_live(job: Job, now: float) -> bool:
    """The engine itself boots ahead for reservations and begin times."""
    if job.state is JobState.QUEUED:
        return not any(spec.reservation or spec.not_before > now for _, spec in job.shape.parts)
    return job.state in _LIVE


def _nodes(shape: Shape, pool: Pool) -> float:
    """By whichever resource the job takes the largest share of."""
    if shape.whole_cluster:
        return size(pool.hosts)
    totals, nodes = dict(pool.resources.amounts), 0.0
    for vnodes, spec in shape.parts:
        share = spec.slots / max(pool.resources.slots, SLACK)
        for name, need in spec.needs:
            share = max(share, need / totals[name] if totals.get(name) else 0)
        # What is left of a node when no further vnode fits is of no use to this job.
        needed = vnodes / max(1, int(1 / share + SLACK)) if vnodes > 1 and share else vnodes * share
        spread = vnodes if spec.scatter else spec.min_nodes
        if spec.exclusive or spread > 1:
            needed = max(ceil(needed - SLACK / 10), spread, 1)
        nodes += needed
    return ceil(nodes * 1024 - SLACK) / 1024  # sums of these are exact
