"""Hands each job to the pool that is likely to run it, and keeps what the pools have learned."""

from __future__ import annotations

from collections import defaultdict
from math import ceil
from typing import Any, Optional

from clues.base.bitsets import NodeSet, size
from clues.core.fleet.pools import Pool
from clues.core.fleet.view import FleetView
from clues.core.placement.capacity import fits
from clues.core.policy.adaptive.backlog import Work
from clues.core.policy.adaptive.forecast import Forecast
from clues.core.policy.interface import SpareTarget
from clues.model.jobs import Job, JobState, Shape
from clues.model.nodes import SLACK
from clues.model.settings import Policy

FORMAT = 1
MOST_ABSENT_POOLS = 16  # whose learning is kept in case they come back
_SHAPES_CACHED = 4096
_LONGEST_NAME = 64
_LONGEST_WALLTIME = 1e9
_LIVE = (JobState.QUEUED, JobState.BOOTING, JobState.RUNNING)

_Choice = tuple[Forecast, float]  # and the nodes that the job would take there


class Adaptive:
    def __init__(self, settings: Policy, saved: Any) -> None:
        self._wait_weight = settings.wait_weight
        self._job_changes = 0
        self._absent: dict[str, Any] = {}  # what was learned of pools that have not been seen yet
        readable = isinstance(saved, dict) and saved.get("format") == FORMAT
        if readable and isinstance(saved.get("pools"), dict):
            self._absent.update(saved["pools"])
        self._forecasts: dict[str, Forecast] = {}  # the most frugal pool first
        self._homes: defaultdict[str, dict[str, _Choice]] = defaultdict(dict)  # by manager and job
        self._choices: dict[tuple[str, Shape], list[_Choice]] = {}
        self._listing: set[str] = set()  # managers that are known to list jobs
        # A manager's first jobs wait here until all its pools have been shown. They are not news.
        self._found: dict[str, dict[str, Job]] = {}
        self._started: set[str] = set()

    def job_changed(self, manager: str, old: Optional[Job], new: Optional[Job], now: float) -> None:
        self._job_changes += 1
        job = new or old
        if job is None:
            return
        self._listing.add(manager)
        if manager not in self._started:
            found = self._found.setdefault(manager, {})
            found[job.id] = job
            if new is None:
                del found[job.id]
        elif new and _is_live(new, now):
            self._note(manager, new, now, learn=True)
        elif home := self._homes[manager].pop(job.id, None):
            home[0].drop(job.id, now)

    def spare_targets(self, view: FleetView, free: NodeSet, now: float) -> list[SpareTarget]:
        targets, warm = [], free & (view.hosts.on | view.hosts.booting)
        for pool in view.layout.pools:
            forecast = self._forecasts.get(pool.name)
            if forecast:
                forecast.pool, forecast.size = pool, size(pool.hosts)
                forecast.free = size(free & pool.hosts)
        for pool in view.layout.pools:
            if not pool.hosts:
                continue
            basis = self._job_changes, size(free & pool.hosts), view.controls.clock.offset
            forecast = self._forecasts.get(pool.name)
            if forecast is None:
                forecast = self._add(pool, now)
            elif basis != forecast.basis or now >= forecast.target.again_at:
                self._start(pool.manager.name, now)
                if pool.manager.name not in self._listing:
                    forecast.infer_jobs(now)
                have = size(warm & pool.hosts)
                forecast.target = forecast.spare_target(have, self._wait_weight, now)
            elif forecast.target.pool is not pool:
                forecast.target = forecast.target._replace(pool=pool)
            forecast.basis, forecast.free = basis, basis[1]
            targets.append(forecast.target)
        return targets

    def _add(self, pool: Pool, now: float) -> Forecast:
        try:
            forecast = Forecast(pool, now, self._absent.pop(pool.name, {}))
        except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError):
            forecast = Forecast(pool, now, {})  # damaged; it can all be learned again
        forecasts = sorted([*self._forecasts.values(), forecast], key=_frugality)
        self._forecasts = {each.pool.name: each for each in forecasts}
        self._choices.clear()
        return forecast

    def _start(self, manager: str, now: float) -> None:
        if manager not in self._started:
            self._started.add(manager)
            for job in sorted(self._found.pop(manager, {}).values(), key=lambda job: job.time):
                if _is_live(job, now):
                    self._note(manager, job, now, learn=False)

    def save(self) -> dict[str, Any]:
        absent = dict(list(self._absent.items())[-MOST_ABSENT_POOLS:])
        present = {name: forecast.save() for name, forecast in self._forecasts.items()}
        return {"format": FORMAT, "pools": {**absent, **present}}

    def _note(self, manager: str, job: Job, now: float, learn: bool) -> None:
        home = self._homes[manager].get(job.id) or self._home_for(manager, job)
        if home is None:
            return
        forecast, nodes = self._homes[manager][job.id] = home
        user, walltime, copies = job.facts
        start = None
        if job.state is JobState.BOOTING:
            start = now + forecast.pool.boot_time
        elif job.state is JobState.RUNNING:
            start = min(now, job.time or now)
        work = Work(job.id, user[:_LONGEST_NAME], nodes, copies, min(walltime, _LONGEST_WALLTIME))
        forecast.note(work, start, now, learn)

    def _home_for(self, manager: str, job: Job) -> Optional[_Choice]:
        """Warm nodes in one pool are enough for a job: the most frugal pool that has room."""
        choices = self._choices.get((manager, job.shape))
        if choices is None:
            if len(self._choices) >= _SHAPES_CACHED:
                self._choices.clear()
            choices = self._choices[manager, job.shape] = [
                (forecast, _nodes(job.shape, forecast.pool))
                for forecast in self._forecasts.values()
                if forecast.pool.manager.name == manager and _suits(forecast.pool, job.shape)
            ]
        if len(choices) > 1:
            placed = job.state is not JobState.QUEUED  # and so has left `free` already
            for choice in choices:
                forecast, nodes = choice
                if forecast.free >= (1 if placed else nodes) and forecast.size >= nodes:
                    return choice
        return max(choices, key=lambda choice: choice[0].size >= choice[1], default=None)


def _is_live(job: Job, now: float) -> bool:
    """The engine itself boots ahead for reservations and begin times."""
    if job.state is JobState.QUEUED:
        return not any(spec.reservation or spec.not_before > now for _, spec in job.shape.parts)
    return job.state in _LIVE


def _suits(pool: Pool, shape: Shape) -> bool:
    """Whether some part of such a job could run on a typical host of this pool."""
    return any(
        fits(pool.resources, spec) and all(test.passes(pool.attributes) for test in spec.tests)
        for _, spec in shape.parts
    )


def _frugality(forecast: Forecast) -> tuple[float, int, str]:
    pool = forecast.pool
    return (
        pool.group.watts.idle_watts / max(pool.resources.slots, SLACK),
        len(pool.resources.amounts),
        pool.name,
    )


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
