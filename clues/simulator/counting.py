"""What the log itself says, with no model of the scheduler, to hold a replay against."""

from __future__ import annotations

from collections.abc import Sequence
from math import isnan
from statistics import fmean
from typing import NamedTuple, Optional

from clues.report.accounts import JOULES_PER_KWH
from clues.simulator.books import History
from clues.simulator.scenario import Scenario
from clues.simulator.workload import Workload

LONG_GAP = 7 * 86400
# Two percentages are far apart when they differ by both of these.
_FAR_FACTOR, _FAR_POINTS = 1.5, 2


class Counted(NamedTuple):
    """The names are JSON keys."""

    empty_node_hours: float
    empty_percent: float
    kwh_always_on: float
    kwh_empty_nodes: float
    kwh_unused_parts: float
    kwh_saved: float  # by a timeout, had every job stayed where and when it really ran
    saved_percent: float
    kwh_saved_in_long_gaps: float  # the part of that in which a node may have been down


class WaitCheck(NamedTuple):
    """The log's real waits, and those of the replay with all nodes on. The names are JSON keys."""

    log_mean: float
    log_median: float
    log_p95: float
    replay_mean: float
    replay_median: float
    replay_p95: float


def far_apart(one: float, other: float) -> bool:
    low, high = sorted((one, other))
    return high > _FAR_FACTOR * low and high - low > _FAR_POINTS


def count_empty_hours(workload: Workload, timeout: Scenario) -> Optional[Counted]:
    if workload.use is None:
        return None
    seconds = workload.end - workload.start
    empty = used = on_empty = on_parts = saved = in_long_gaps = 0.0
    for node, (gaps, loaded) in zip(workload.cluster.nodes, workload.use):
        idle, busy, off = node.watts.idle_watts, node.watts.busy_watts, node.watts.off_watts
        stood = sum(gaps)
        empty += stood
        used += seconds * idle + loaded * (busy - idle)
        on_empty += stood * (idle - off)
        on_parts += max(0.0, seconds - stood - loaded) * (idle - off)
        for gap in gaps:
            if gap > timeout.idle_time:
                asleep = gap - timeout.idle_time - timeout.shutdown_time
                gain = asleep * (idle - off) - timeout.boot_time * (busy - off)
                saved += gain
                if gap > LONG_GAP:
                    in_long_gaps += gain
    return Counted(
        empty_node_hours=empty / 3600,
        empty_percent=100 * empty / (seconds * len(workload.cluster.nodes)),
        kwh_always_on=used / JOULES_PER_KWH,
        kwh_empty_nodes=on_empty / JOULES_PER_KWH,
        kwh_unused_parts=on_parts / JOULES_PER_KWH,
        kwh_saved=saved / JOULES_PER_KWH,
        saved_percent=100 * saved / used,
        kwh_saved_in_long_gaps=in_long_gaps / JOULES_PER_KWH,
    )


def check_waits(workload: Workload, always_on: History) -> Optional[WaitCheck]:
    """A log in which no job ever waited has only copied its start times."""
    jobs = workload.jobs
    known = [job for job, start in enumerate(jobs.start) if not isnan(start)]
    logged = _summary(sorted(max(0.0, jobs.start[job] - jobs.submit[job]) for job in known))
    if not logged[0]:
        return None
    replayed = _summary(sorted(always_on.started_at[job] - jobs.submit[job] for job in known))
    return WaitCheck(*logged, *replayed)


def _summary(waits: Sequence[float]) -> tuple[float, float, float]:
    if not waits:
        return 0, 0, 0
    return fmean(waits), waits[len(waits) // 2], waits[int(0.95 * len(waits))]
