"""Which settings to try, and which of them is best."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from math import ceil
from typing import Optional

from clues.report.accounts import JOULES_PER_KWH
from clues.simulator.results import Result
from clues.simulator.scenario import SLURMS_IDLE_TIME, Scenario
from clues.simulator.workload import Workload

# Idle times, each with its spares as a share of the cluster.
_FIXED = (
    *((seconds, 0.0) for seconds in (60, 300, 900, 3600, 7200)),
    *((300, 0.02), (300, 0.1), (1800, 0.05), (1800, 0.25)),
)
_WEIGHTS = (0.3, 1, 3, 10)


def spread(chosen: Scenario, nodes: int) -> list[Scenario]:
    """The chosen scenario, and others that differ from it only in policy."""
    fixed = [(seconds, ceil(share * nodes)) for seconds, share in _FIXED]
    return _around(chosen, fixed, _WEIGHTS)


def shortlist(chosen: Scenario) -> list[Scenario]:
    """The few that are likely to win."""
    return _around(chosen, [(SLURMS_IDLE_TIME, 0), (3600, 0)], [chosen.wait_weight])


def _around(
    chosen: Scenario, fixed: Iterable[tuple[float, int]], weights: Iterable[float]
) -> list[Scenario]:
    plain = replace(
        chosen, idle_time=Scenario.idle_time, spare_nodes=0, wait_weight=Scenario.wait_weight
    )
    others = [
        replace(plain, policy="always-on"),
        *(replace(plain, policy="fixed", idle_time=time, spare_nodes=n) for time, n in fixed),
        *(replace(plain, policy="adaptive", wait_weight=weight) for weight in weights),
    ]
    return list({each.label: each for each in (*others, chosen)}.values())


def recommend(results: Sequence[Result], workload: Workload, wait_weight: float) -> Result:
    """The one that saves most, once waits are charged at the price that `wait_weight` sets."""
    idling = sum(node.watts.idle_watts - node.watts.off_watts for node in workload.cluster.nodes)

    def net_saving(result: Result) -> float:
        waited = max(0.0, result.delay) * len(workload.jobs)
        return result.figures.kwh_saved * JOULES_PER_KWH - wait_weight * idling * waited

    return max(results, key=net_saving)


def frontier(points: Iterable[tuple[float, float]]) -> list[tuple[float, float]]:
    """Of (delay, waste) pairs, those that no other, and no mix of two others, improves on."""
    hull: list[tuple[float, float]] = []
    for x, y in sorted(points):
        if hull and y >= hull[-1][1]:
            continue
        while len(hull) > 1:
            (x0, y0), (x1, y1) = hull[-2:]
            if (y1 - y0) * (x - x0) < (y - y0) * (x1 - x0):
                break
            hull.pop()
        hull.append((x, y))
    return hull


def waste_at(hull: Sequence[tuple[float, float]], delay: float) -> Optional[float]:
    """The least waste along a frontier at no more than this delay, if it reaches so low."""
    if not hull or delay < hull[0][0]:
        return None
    for (x0, y0), (x1, y1) in zip(hull, hull[1:]):
        if delay <= x1:
            return y0 + (y1 - y0) * (delay - x0) / (x1 - x0)
    return hull[-1][1]
