"""A replay's figures, each against the same jobs on a cluster that is always on."""

from __future__ import annotations

from typing import NamedTuple

from clues.report.accounts import JOULES_PER_KWH
from clues.simulator.replay import History, Usage
from clues.simulator.scenario import Scenario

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


class Result(NamedTuple):
    scenario: Scenario
    figures: Figures
    history: History

    @property
    def delay(self) -> float:
        """A scheduler that sees only nodes that are up never allocates one that must boot."""
        schedulable = self.scenario.sleeping == "schedulable"
        return self.figures.boot_delay if schedulable else self.figures.added_wait


def assess(scenario: Scenario, nodes: int, history: History, always_on: History) -> Result:
    node_seconds = nodes * (history.end - history.start)
    waste, most_waste = (_waste(scenario, node_seconds, each) for each in (history, always_on))
    busy = _total(always_on).busy
    energy = busy * scenario.busy_watts + (node_seconds - busy) * scenario.idle_watts
    added = sorted(ours - theirs for ours, theirs in zip(history.started_at, always_on.started_at))
    delays = [start - given for start, given in zip(history.started_at, history.allocated_at)]
    # A cluster that never has an idle node leaves nothing to save, whatever rounding says.
    any_idle = busy < node_seconds * (1 - 1e-9)
    figures = Figures(
        waste_percent=100 * waste / most_waste if any_idle else 100.0,
        saved_percent=100 * (most_waste - waste) / energy,
        kwh_saved=(most_waste - waste) / JOULES_PER_KWH,
        kwh_always_on=energy / JOULES_PER_KWH,
        boot_delay=sum(delays) / len(delays),
        added_wait=sum(added) / len(added),
        added_wait_p95=added[int(0.95 * len(added))],
        delayed_percent=100 * sum(wait > 0 for wait in added) / len(added),
        boots_per_node_day=history.boots * DAY / node_seconds,
        busy_percent=100 * busy / node_seconds,
    )
    return Result(scenario, figures, history)


def _total(history: History) -> Usage:
    return Usage(*map(sum, zip(*history.usage)))


def _waste(scenario: Scenario, node_seconds: float, history: History) -> float:
    """Joules above the off floor, spent by nodes that run no job. A boot draws busy watts."""
    used = _total(history)
    idle = node_seconds - used.busy - used.booting - used.off
    floor = scenario.off_watts
    return idle * (scenario.idle_watts - floor) + used.booting * (scenario.busy_watts - floor)
