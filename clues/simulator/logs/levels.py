"""How much of something was in use at once, among jobs that overlap in time."""

from __future__ import annotations

from array import array
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate, islice
from math import isnan
from operator import neg, sub

from clues.simulator.logs.records import JobLog

# Jobs seem to overlap for moments while one is cleaned up, and for an hour when clocks go back.
_BRIEF_SECONDS = 3600
_BRIEF_SHARE = 0.01
_SUSPENDED = 60  # seconds by which End less Start must pass Elapsed


class Overlaps:
    """The starts and ends of some of a log's rows, in the order of time.

    Jobs that were suspended are left out, since others had their CPUs meanwhile.
    """

    def __init__(self, log: JobLog, rows: Iterable[int]) -> None:
        start, end, run = log.start, log.end, log.run
        timed = [row for row in rows if not isnan(start[row])]
        timed = [row for row in timed if end[row] - start[row] <= run[row] + _SUSPENDED]
        self._allocations = [log.allocation[row] for row in timed]
        # Ends come first, so that a job may start in the second in which another ends.
        times = [end[row] for row in timed] + [start[row] for row in timed]
        self._order = array("i", sorted(range(len(times)), key=times.__getitem__))
        times.sort()
        self._seconds = array("d", map(sub, islice(times, 1, None), times))

    def levels(self, amounts: Sequence[int]) -> list[int]:
        """What was in use after each start or end, given the amount of each allocation."""
        taken = list(map(amounts.__getitem__, self._allocations))
        steps = [*map(neg, taken), *taken]
        return list(accumulate(map(steps.__getitem__, self._order)))

    def seconds_at(self, levels: Sequence[int]) -> dict[int, float]:
        """For how long each level above nothing was held."""
        seconds: dict[int, float] = defaultdict(float)
        for level, held in zip(levels, self._seconds):
            seconds[level] += held
        return {level: held for level, held in seconds.items() if level > 0 and held}


def lasting_peak(seconds_at: Mapping[int, float]) -> int:
    """The highest level that was reached for more than a brief while."""
    brief = min(_BRIEF_SECONDS, _BRIEF_SHARE * sum(seconds_at.values()))
    for level in sorted(seconds_at, reverse=True):
        brief -= seconds_at[level]
        if brief < 0:
            return level
    return 0


def in_use(log: JobLog, amounts: Sequence[int]) -> dict[int, float]:
    """The seconds for which each total was in use in the whole cluster."""
    overlaps = Overlaps(log, range(len(log)))
    return overlaps.seconds_at(overlaps.levels(amounts))
