"""What a daily or monthly total adds to a period, and what its hours cost."""

from __future__ import annotations

from collections.abc import Sequence
from operator import mul
from sqlite3 import Connection
from typing import NamedTuple

from clues.model.prices import Prices
from clues.store.shapes import HourlyShape, cluster_shape, hours, unpacked
from clues.store.usage import JOULES_PER_KWH

_WINDOWS_KEPT = 16  # the hosts of one day or month mostly share one
_ROUNDING = 1e-4  # the share by which a shape's sum may miss the total, and still be scaled to it


class PricedJoules(NamedTuple):
    """The joules that lie within the period, and those joules times their price and their CO2."""

    joules: float
    money: float
    co2: float


class _HourWeights:
    """How the hours of a total from `start` to `finish` count in a period."""

    def __init__(
        self, origin: float, start: float, finish: float, ends: tuple[float, float], prices: Prices
    ) -> None:
        self.extent = origin, start, finish
        # For each hour: the share of it that lies in the period, and that times its price and CO2.
        self._weights: tuple[list[float], ...] = [], [], []
        even: list[float] = []
        for index, begin, end in hours(origin, start, finish):
            for earlier in (*self._weights, even):
                earlier.extend([0.0] * (index - len(earlier)))
            first, last = max(begin, ends[0]), min(end, ends[1])
            share = (last - first) / (end - begin) if last > first else 0.0
            rates = 1, prices.price.mean(first, last), prices.co2.mean(first, last)
            for weights, rate in zip(self._weights, rates):
                weights.append(share * rate)
            even.append((end - begin) / (finish - start) if finish > start else 0.0)
        self._by_time = self._weighed(even)
        self.share = self._by_time.joules
        self.by_cluster: tuple[PricedJoules, PricedJoules] | None = None

    def part(self, kwh: Sequence[float], joules: float) -> PricedJoules:
        """Of a total of `joules`, whose hours had about these kWh."""
        weighed, whole = self._weighed(kwh), sum(kwh)
        missing = joules - whole * JOULES_PER_KWH
        if abs(missing) < _ROUNDING * abs(joules):
            return PricedJoules(*(each * joules / whole for each in weighed))
        # Hours of both signs nearly cancel out, and scaling them would magnify their errors.
        return PricedJoules(
            *(a * JOULES_PER_KWH + b * missing for a, b in zip(weighed, self._by_time))
        )

    def part_of_one_joule(self, stand_in: Sequence[float]) -> PricedJoules:
        """Shared out by time, and priced as if it had followed these hours."""
        weighed = self._weighed(stand_in)
        if not weighed.joules:
            return self._by_time
        return PricedJoules(*(each * self.share / weighed.joules for each in weighed))

    def _weighed(self, values: Sequence[float]) -> PricedJoules:
        return PricedJoules(*(sum(map(mul, values, weights)) for weights in self._weights))


class FoldedReader:
    """For one period. It is fastest if the totals of each day or month come together."""

    def __init__(self, sql: Connection, start: float, end: float, prices: Prices) -> None:
        self._sql, self._ends, self._prices = sql, (start, end), prices
        self._windows: dict[tuple[float, float, float], _HourWeights] = {}
        self.met_one_without_hours = False

    def parts(
        self, origin: float, start: float, finish: float, blob: object, used: float, saved: float
    ) -> tuple[PricedJoules, PricedJoules]:
        """Of the joules that a total has used and saved."""
        window = self._window(origin, start, finish)
        shape = unpacked(origin, blob)
        if shape:
            return window.part(shape.used, used), window.part(shape.saved, saved)
        self.met_one_without_hours = True
        if not window.by_cluster:
            shape = cluster_shape(self._sql, *window.extent)
            window.by_cluster = (
                window.part_of_one_joule(shape.used),
                window.part_of_one_joule(shape.saved),
            )
        one_used, one_saved = window.by_cluster
        return PricedJoules(*(used * n for n in one_used)), PricedJoules(
            *(saved * n for n in one_saved)
        )

    def dry_run_parts(
        self, origin: float, start: float, finish: float, blob: object, whole: float, saved: float
    ) -> tuple[PricedJoules, PricedJoules]:
        """Of a total's always-on joules in a dry run, and of those that would have been saved."""
        window = self._window(origin, start, finish)
        shape = unpacked(origin, blob) or HourlyShape(origin)  # one that is damaged goes by time
        return window.part(shape.used, whole), window.part(shape.saved, saved)

    def _window(self, origin: float, start: float, finish: float) -> _HourWeights:
        key = origin, start, finish
        window = self._windows.pop(key, None) or _HourWeights(*key, self._ends, self._prices)
        self._windows[key] = window  # now the last to be dropped
        if len(self._windows) > _WINDOWS_KEPT:
            del self._windows[next(iter(self._windows))]
        return window
