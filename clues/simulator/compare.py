"""Replays several scenarios at once, and says which is best."""

from __future__ import annotations

import multiprocessing
import os
import signal
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from math import ceil
from typing import Any, Callable, Optional

from clues.report.accounts import JOULES_PER_KWH
from clues.simulator.replay import History, replay
from clues.simulator.results import Result, assess
from clues.simulator.scenario import Scenario
from clues.simulator.workload import Workload

Progress = Callable[[float], None]  # is told the share that is done

# Idle times, each with its spares as a share of the cluster.
_FIXED = (
    *((seconds, 0.0) for seconds in (60, 300, 900, 3600, 7200)),
    *((300, 0.02), (300, 0.1), (1800, 0.05), (1800, 0.25)),
)
_WEIGHTS = (0.3, 1, 3, 10)

_worker: dict[str, Any] = {}


def spread(chosen: Scenario, nodes: int) -> list[Scenario]:
    """The chosen scenario, and others that differ from it only in policy."""
    plain = replace(
        chosen, idle_time=Scenario.idle_time, spare_nodes=0, wait_weight=Scenario.wait_weight
    )
    others = [
        replace(plain, policy="always-on"),
        *(
            replace(plain, policy="fixed", idle_time=seconds, spare_nodes=ceil(share * nodes))
            for seconds, share in _FIXED
        ),
        *(replace(plain, policy="adaptive", wait_weight=weight) for weight in _WEIGHTS),
    ]
    return list({each.label: each for each in (*others, chosen)}.values())


def run(workload: Workload, scenarios: Sequence[Scenario], progress: Progress) -> list[Result]:
    always_on = replay(workload, replace(scenarios[0], policy="always-on"))
    if len(scenarios) > 1:
        histories = _on_all_cores(workload, scenarios, progress)
    else:
        jobs = len(workload.jobs)
        histories = [replay(workload, scenarios[0], lambda done: progress(done / jobs))]
    return [
        assess(scenario, workload.nodes, history, always_on)
        for scenario, history in zip(scenarios, histories)
    ]


def _on_all_cores(
    workload: Workload, scenarios: Sequence[Scenario], progress: Progress
) -> list[History]:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    done = multiprocessing.RawArray("q", len(scenarios))
    workers = min(cores or 1, len(scenarios))
    with multiprocessing.Pool(workers, _start_worker, (workload, done)) as pool:
        pending = pool.starmap_async(_work, enumerate(scenarios), chunksize=1)
        while not pending.ready():
            progress(sum(done) / (len(scenarios) * len(workload.jobs)))
            pending.wait(0.2)
        return pending.get()


def _start_worker(workload: Workload, done: Any) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle
    _worker.update(workload=workload, done=done)


def _work(index: int, scenario: Scenario) -> History:
    return replay(_worker["workload"], scenario, partial(_worker["done"].__setitem__, index))


def recommend(results: Sequence[Result], workload: Workload, wait_weight: float) -> Result:
    """The one that saves most, once waits are charged at the price that `wait_weight` sets."""

    def net_saving(result: Result) -> float:
        idling = workload.nodes * (result.scenario.idle_watts - result.scenario.off_watts)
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
