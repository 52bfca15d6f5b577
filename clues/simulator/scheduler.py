"""A batch scheduler: first come, first served, with EASY backfilling."""

from __future__ import annotations

import math
from bisect import bisect_left, insort
from collections.abc import Sequence
from typing import Callable

from clues.simulator.workload import LoggedJob


class Scheduler:
    """Knows jobs by their place in the log, and nodes only by their number."""

    def __init__(self, jobs: Sequence[LoggedJob]) -> None:
        self._sizes = [job.nodes for job in jobs]
        self._estimates = [job.estimate for job in jobs]
        self.queue: dict[int, None] = {}
        self._planned_ends: list[tuple[float, int]] = []  # sorted
        self._planned_end_of: dict[int, float] = {}
        self._allocated = 0

    def submit(self, job: int) -> None:
        self.queue[job] = None

    def finish(self, job: int) -> None:
        entry = self._planned_end_of.pop(job), job
        del self._planned_ends[bisect_left(self._planned_ends, entry)]
        self._allocated -= self._sizes[job]

    def run(self, free: int, now: float, allocate: Callable[[int], float]) -> None:
        """Gives out `free` nodes. `allocate` hands a job its own, and says when it will start.

        A job wider than all the nodes that the scheduler can see is passed over.
        """
        visible = free + self._allocated
        chosen: list[int] = []
        blocked, shadow, extra = False, math.inf, 0
        for job in self.queue:
            if not free:
                break
            size = self._sizes[job]
            if size > free:
                if not blocked and size <= visible:
                    blocked = True
                    shadow, extra = self._reserve(size - free, chosen, now)
                continue
            if now + self._estimates[job] > shadow:
                if size > extra:
                    continue
                extra -= size
            chosen.append(job)
            free -= size
        for job in chosen:
            del self.queue[job]
            end = self._planned_end_of[job] = allocate(job) + self._estimates[job]
            insort(self._planned_ends, (end, job))
            self._allocated += self._sizes[job]

    def _reserve(self, lacking: int, chosen: list[int], now: float) -> tuple[float, int]:
        """When the first blocked job will fit, and how many nodes it will then leave over."""
        ends = self._planned_ends
        if chosen:
            ends = sorted([*ends, *((now + self._estimates[job], job) for job in chosen)])
        shadow = math.inf
        for end, job in ends:
            if end > shadow:
                break
            lacking -= self._sizes[job]
            if lacking <= 0:
                shadow = end
        return shadow, -lacking
