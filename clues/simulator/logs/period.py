"""The time for which an export of sacct is complete. Outside it, the cluster only seems empty.

`sacct -S T` lists every job that had not ended by T, however long before T it was submitted.
"""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from datetime import datetime
from math import inf, isnan
from typing import Optional

from clues.base.errors import InputError
from clues.simulator.logs.records import JobLog

_HOUR = 3600
_DAY = 86400
_SLIGHT = 0.01  # of a log's span or of its rows
_LONG_SILENCE = 14 * _DAY
_FEWEST_ROWS = 20  # in fewer, no silence is unusual
_UNUSUAL = 50  # times the mean time between the ends of jobs

Stretch = tuple[float, float]


def main_part(log: JobLog) -> tuple[JobLog, list[str]]:
    """Leaves out stray rows, and all but the fullest of exports that have gaps between them."""
    ends = _ends(log)
    ordered = sorted(ends)

    def rows_in(stretch: Stretch) -> int:
        return bisect_right(ordered, stretch[1]) - bisect_left(ordered, stretch[0])

    first, last = max(_between_exports(log, ends), key=rows_in)
    inside = ordered[bisect_left(ordered, first) : bisect_right(ordered, last)]
    after, before = max(_between_silences(inside), key=rows_in)
    first, last = max(first, after), min(last, before)
    if ordered[0] >= first and max(log.submit) <= last:
        return log, []
    rows = [row for row, end in enumerate(ends) if end >= first and log.submit[row] <= last]
    if not rows:
        return log, []
    note = (
        "The log has a gap in which no job ended, so only its fullest part is replayed: "
        f"{len(rows):,} of {len(log):,} jobs."
    )
    return log.only(rows, "beyond a gap in the log"), [note]


def _ends(log: JobLog) -> list[float]:
    """When each job ended, or else the earliest that it can have."""
    times = zip(log.end, log.submit, log.run)
    return [submit + run if isnan(end) else end for end, submit, run in times]


def _between_exports(log: JobLog, ends: Sequence[float]) -> list[Stretch]:
    """Each export is complete from its first End to its last Submit."""
    covered = sorted(
        sorted((min(ends[first:last]), max(log.submit[first:last])))
        for first, last in zip(log.exports, log.exports[1:])
        if last - first >= _FEWEST_ROWS
    )
    stretches, began, reach = [], -inf, covered[0][1] if covered else inf
    for first, last in covered:
        # A weekend without jobs may lie between exports that follow each other.
        if first - reach > max(_DAY, 5 * _SLIGHT * (covered[-1][1] - covered[0][0])):
            stretches.append((began, reach))
            began = first
        reach = max(reach, last)
    return [*stretches, (began, inf)]


def _between_silences(ends: Sequence[float]) -> list[Stretch]:
    """Splits where no job ended for weeks, or for a day with only a few rows beyond."""
    if len(ends) < _FEWEST_ROWS:
        return [(-inf, inf)]
    quiet = [at for at in range(1, len(ends)) if ends[at] - ends[at - 1] > _DAY]
    few = max(1, int(_SLIGHT * len(ends)))
    span = ends[-1 - few] - ends[few]
    stretches, began = [], -inf
    for at in quiet:
        silence = ends[at] - ends[at - 1]
        is_at_edge = min(at, len(ends) - at) <= few
        usual = (span if is_at_edge else span - silence) / len(ends)
        is_long = is_at_edge or silence > _LONG_SILENCE
        if is_long and silence > max(_UNUSUAL * usual, 10 * _SLIGHT * span):
            stretches.append((began, ends[at - 1]))
            began = ends[at]
    return [*stretches, (began, inf)]


def complete_from(
    log: JobLog, start: float, end: float, since: Optional[float]
) -> tuple[float, list[str]]:
    """When counting should begin, of jobs submitted from `start` to `end`."""
    complete = min(_ends(log)) if since is None else since
    lead_in = min(complete, end) - start
    if lead_in <= max(_HOUR, _SLIGHT * (end - start)):
        return start, []
    when = f"{datetime.fromtimestamp(min(complete, 1e10)):%Y-%m-%d %H:%M}"
    if end - complete < _HOUR:
        raise InputError(
            f"it is complete only from {when}, which leaves less than an hour of submissions. "
            "Export a longer period, or replay more of its jobs"
        )
    return complete, [
        f"Energy is counted from {when}, since the log lacks jobs that ended before then."
    ]
