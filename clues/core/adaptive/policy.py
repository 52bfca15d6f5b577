"""Hands each job to the pool that is likely to run it, and keeps what the pools have learned."""

from __future__ import annotations

from collections import defaultdict
from math import ceil
from typing import Any, Optional

from clues.core.adaptive.backlog import Work
from clues.core.adaptive.forecast import STARTING, Forecast
from clues.core.pools import Pool, Warmth
from clues.model.jobs import Job, JobState, Shape
from clues.model.nodes import SLACK

FORMAT = 1
MOST_ABSENT_POOLS = 16  # whose learning is kept in case they come back
_SHAPES_CACHED = 4096
_LONGEST_NAME = 64
_LONGEST_WALLTIME = 1e9
_LIVE = (JobState.QUEUED, JobState.BOOTING, JobState.RUNNING)

_Choice = tuple[Forecast, float]  # and the nodes that the job would take there


class Adaptive:
    """Times are epoch seconds."""

    def __init__(self, wait_weight: float, saved: Optional[dict[str, Any]] = None) -> None:
        self._wait_weight = wait_weight
        pools = (
            saved.get("pools") if isinstance(saved, dict) and saved.get("format") == FORMAT else 0
        )
        self._absent: dict[str, Any] = dict(pools) if isinstance(pools, dict) else {}
        self._forecasts: dict[str, Forecast] = {}  # the most frugal pool first
        self._homes: defaultdict[str, dict[str, _Choice]] = defaultdict(dict)  # by manager and job
        self._choices: dict[tuple[str, Shape], list[_Choice]] = {}
        self._listing: set[str] = set()  # managers that are known to list jobs
        # A manager's first jobs wait here until all its pools have been shown. They are not news.
        self._found: dict[str, dict[str, Job]] = {}
        self._settled: set[str] = set()

    def job_changed(self, manager: str, old: Optional[Job], new: Optional[Job], now: float) -> None:
        job = new or old
        if job is None:
            return
        self._listing.add(manager)
        if manager not in self._settled:
            found = self._found.setdefault(manager, {})
            found[job.id] = job
            if new is None:
                del found[job.id]
        elif new and _is_live(new, now):
            self._note(manager, new, now, learn=True)
        elif home := self._homes[manager].pop(job.id, None):
            home[0].drop(job.id, now)

    def warmth(self, pool: Pool, now: float) -> Warmth:
        forecast = self._forecasts.get(pool.name)
        if forecast is None:
            forecasts = sorted(
                [*self._forecasts.values(), self._restore(pool, now)], key=_frugality
            )
            self._forecasts = {each.pool.name: each for each in forecasts}
            self._choices.clear()
            return Warmth(0, pool.size, now + 1, STARTING)
        forecast.pool = pool
        if pool.manager not in self._settled:
            self._settled.add(pool.manager)
            for job in sorted(self._found.pop(pool.manager, {}).values(), key=lambda job: job.time):
                if _is_live(job, now):
                    self._note(pool.manager, job, now, learn=False)
        if pool.manager not in self._listing:
            forecast.infer_jobs(now)
        return forecast.warmth(self._wait_weight, now)

    def save(self) -> dict[str, Any]:
        absent = dict(list(self._absent.items())[-MOST_ABSENT_POOLS:])
        present = {name: forecast.save() for name, forecast in self._forecasts.items()}
        return {"format": FORMAT, "pools": {**absent, **present}}

    def _restore(self, pool: Pool, now: float) -> Forecast:
        try:
            return Forecast(pool, now, self._absent.pop(pool.name, {}))
        except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError):
            return Forecast(pool, now, {})  # damaged; it can all be learned again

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
                if forecast.pool.manager == manager and forecast.pool.suits(job.shape)
            ]
        if len(choices) > 1:
            placed = job.state is not JobState.QUEUED  # and so has left `free` already
            for choice in choices:
                forecast, nodes = choice
                if forecast.pool.free >= (1 if placed else nodes) and forecast.pool.size >= nodes:
                    return choice
        return max(choices, key=lambda choice: choice[0].pool.size >= choice[1], default=None)


def _is_live(job: Job, now: float) -> bool:
    """The engine itself boots ahead for reservations and begin times."""
    if job.state is JobState.QUEUED:
        return not any(spec.reservation or spec.not_before > now for _, spec in job.shape.parts)
    return job.state in _LIVE


def _frugality(forecast: Forecast) -> tuple[float, int, str]:
    pool = forecast.pool
    return pool.group.watts.idle_watts / max(pool.slots, SLACK), len(pool.space.amounts), pool.name


def _nodes(shape: Shape, pool: Pool) -> float:
    """By whichever resource the job takes the largest share of."""
    if shape.whole_cluster:
        return pool.size
    totals, nodes = dict(pool.space.amounts), 0.0
    for vnodes, spec in shape.parts:
        share = spec.slots / max(pool.slots, SLACK)
        for name, need in spec.needs:
            share = max(share, need / totals[name] if totals.get(name) else 0)
        # What is left of a node when no further vnode fits is of no use to this job.
        needed = vnodes / max(1, int(1 / share + SLACK)) if vnodes > 1 and share else vnodes * share
        spread = vnodes if spec.scatter else spec.min_nodes
        if spec.exclusive or spread > 1:
            needed = max(ceil(needed - SLACK / 10), spread, 1)
        nodes += needed
    return ceil(nodes * 1024 - SLACK) / 1024  # sums of these are exact
