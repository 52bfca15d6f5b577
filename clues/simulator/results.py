"""A replay's figures, each against the same jobs on a cluster that is always on."""

from __future__ import annotations

from operator import sub
from typing import NamedTuple

from clues.report.accounts import JOULES_PER_KWH
from clues.simulator.books import History, Overhead, Usage, seconds_within
from clues.simulator.scenario import Scenario
from clues.simulator.workload import Workload

DAY = 86400


class Figures(NamedTuple):
    """The names are JSON keys. Times are seconds."""

    waste_percent: float
    saved_percent: float
    kwh_saved: float
    kwh_always_on: float
    boot_delay: float
    added_wait: float
    added_wait_p95: float
    delayed_percent: float
    boots_per_node_day: float
    busy_percent: float
    kwh_empty_nodes: float
    kwh_transitions: float
    kwh_unused_parts: float
    boots: int
    powered_node_seconds: float


class Result(NamedTuple):
    scenario: Scenario
    figures: Figures
    usage: list[Usage]  # of each period
    kwh_saved_by_period: list[float]

    @property
    def delay(self) -> float:
        """A scheduler that sees only nodes that are up never allocates one that must boot."""
        schedulable = self.scenario.sleeping == "schedulable"
        return self.figures.boot_delay if schedulable else self.figures.added_wait


def assess(scenario: Scenario, workload: Workload, history: History, always_on: History) -> Result:
    nodes, seconds = workload.cluster.nodes, history.end - history.start
    node_seconds = len(nodes) * seconds
    ours, theirs = (Overhead(*map(sum, zip(*each.overhead))) for each in (history, always_on))
    waste, most_waste = ours.powered - ours.busy, theirs.powered - theirs.busy
    floor = seconds * sum(node.watts.off_watts for node in nodes)
    energy = (
        floor + theirs.powered - always_on.idling_shares + _work(workload, always_on, always_on)
    )
    # Work that a delay pushes past the end is no saving, so both sides are charged the same work:
    # ours. It draws less on the side that gave it the more efficient nodes.
    saved = (theirs.powered - always_on.idling_shares) - (ours.powered - history.idling_shares)
    saved += _work(workload, history, always_on) - _work(workload, history, history)
    added = sorted(map(sub, history.started_at, always_on.started_at))
    # A cluster that never has an idle node leaves nothing to save, whatever rounding says.
    any_idle = sum(used.busy for used in always_on.usage) < node_seconds * (1 - 1e-9)
    figures = Figures(
        waste_percent=100 * waste / most_waste if any_idle else 100.0,
        saved_percent=100 * saved / energy,
        kwh_saved=saved / JOULES_PER_KWH,
        kwh_always_on=energy / JOULES_PER_KWH,
        boot_delay=sum(map(sub, history.started_at, history.allocated_at)) / len(added),
        added_wait=sum(added) / len(added),
        added_wait_p95=added[int(0.95 * len(added))],
        delayed_percent=100 * sum(wait > 0 for wait in added) / len(added),
        boots_per_node_day=history.boots * DAY / node_seconds,
        busy_percent=100 * always_on.loaded / node_seconds,
        kwh_empty_nodes=max(0.0, waste - ours.switching) / JOULES_PER_KWH,
        kwh_transitions=ours.switching / JOULES_PER_KWH,
        kwh_unused_parts=max(0.0, ours.busy - history.idling_shares) / JOULES_PER_KWH,
        boots=history.boots,
        powered_node_seconds=node_seconds - sum(used.off for used in history.usage),
    )
    timed = [a.powered - b.powered for a, b in zip(always_on.overhead, history.overhead)]
    rest = (saved - sum(timed)) / len(timed)
    by_period = [(joules + rest) / JOULES_PER_KWH for joules in timed]
    return Result(scenario, figures, history.usage, by_period)


def _work(workload: Workload, when: History, where: History) -> float:
    """The joules of the jobs, at the times of one replay and on the nodes of another."""
    return sum(
        watts * seconds_within(began, run, when.start, when.end)
        for watts, began, run in zip(where.watts, when.started_at, workload.jobs.run)
    )
