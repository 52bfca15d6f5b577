"""What a kWh costs, in money and in CO2, as a function of time."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple


class Steps:
    """A value that changes at given times. The first holds before them all, the last for ever."""

    def __init__(self, changes: Sequence[tuple[float, float]]) -> None:
        """`changes` has each time, in order, with the value from then on."""
        kept = [each for i, each in enumerate(changes) if not i or each[1] != changes[i - 1][1]]
        self._times, self.values = [time for time, _ in kept], [value for _, value in kept]
        lengths = (later - time for time, later in zip(self._times, self._times[1:]))
        areas = (length * value for length, value in zip(lengths, self.values))
        self._areas = list(accumulate(areas, initial=0.0))

    @property
    def is_flat(self) -> bool:
        return len(self.values) == 1

    def mean(self, start: float, end: float) -> float:
        first, last = self._index(start), self._index(end)
        if first == last:
            return self.values[first]
        return (self._area(last, end) - self._area(first, start)) / (end - start)

    def _index(self, time: float) -> int:
        return max(0, bisect_right(self._times, time) - 1)

    def _area(self, index: int, time: float) -> float:
        return self._areas[index] + (time - self._times[index]) * self.values[index]


class Prices(NamedTuple):
    price: Steps
    co2: Steps  # in kg
    notes: Sequence[str] = ()  # sentences for the report, on where these come from
