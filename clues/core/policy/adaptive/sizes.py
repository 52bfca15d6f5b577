"""What the next job will ask for, going by the last ones."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable
from math import ceil, inf
from typing import Any, NamedTuple

from clues.core.policy.adaptive.tallies import amount, band

USER_SAMPLES = 16
USER_DECAY = 0.85  # of a sample's weight, with each later one
SITE_SAMPLES = 500


class Sample(NamedTuple):
    depth: float  # the warm nodes that it took to start this job at once, in its burst
    nodes: float
    walltime: float  # roughly; 0 is unknown


# Depth, nodes, longest run and share of all jobs. Plain tuples, since they are read so often.
Mix = list[tuple[float, float, float, float]]


class Burst:
    """Nodes cannot be replaced faster than they boot, so jobs in quick succession add up."""

    def __init__(self) -> None:
        self._taken = 0.0
        self._lows: deque[tuple[float, float]] = deque()  # rising levels, and when each was left

    def take(self, nodes: float, now: float, window: float) -> float:
        """Returns the most that was taken, less what came back, since a moment in the window."""
        lows = self._lows
        while lows and lows[-1][1] >= self._taken:
            lows.pop()
        lows.append((now, self._taken))
        while not now - window < lows[0][0] <= now:
            lows.popleft()
        self._taken += nodes
        return round(self._taken - lows[0][1], 3)

    def give_back(self, nodes: float) -> None:
        self._taken -= nodes


class Samples:
    def __init__(self, limit: int, saved: Iterable[Any] = ()) -> None:
        self._samples = deque((Sample(*map(amount, each)) for each in saved), limit)
        self._unmixed = len(self._samples)
        self._mix: Mix = []

    def add(self, sample: Sample) -> None:
        self._samples.append(sample)
        self._unmixed += 1

    def latest(self) -> Mix:
        """For one user, whose next job is most like the last."""
        if self._unmixed:
            weights: dict[Sample, float] = {}
            for age, sample in enumerate(reversed(self._samples)):
                weights[sample] = weights.get(sample, 0) + USER_DECAY**age
            self._remix(weights)
        return self._mix

    def typical(self, step: float) -> Mix:
        """For everyone: like samples are merged into one that is large enough for most."""
        if self._unmixed * 16 > len(self._samples):
            alike: dict[tuple[int, int], list[Sample]] = {}
            for sample in self._samples:
                length = band(sample.walltime, step) // 2 if sample.walltime else -1
                key = (ceil(sample.depth) - 1).bit_length(), length
                alike.setdefault(key, []).append(sample)
            self._remix({sorted(each)[len(each) * 3 // 4]: len(each) for each in alike.values()})
        return self._mix

    def _remix(self, weights: dict[Sample, float]) -> None:
        total = sum(weights.values())
        self._mix = [
            (depth, nodes, walltime or inf, weight / total)
            for (depth, nodes, walltime), weight in weights.items()
        ]
        self._unmixed = 0

    def save(self) -> list[list[float]]:
        return [list(sample) for sample in self._samples]
