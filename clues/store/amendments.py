"""What meters have shown, as rows of `spans` that have no activity and add to the others.

A host's amendments within one span and one local hour share a row, which holds their mean watts.
Each commit adds its news to that row. So nothing waits in memory for the hour to end, and no
energy moves to another hour, or to a time at which the host was doing something else.
"""

from __future__ import annotations

import math
import time
from array import array
from bisect import bisect_right
from collections import OrderedDict, deque
from collections.abc import Iterable, Iterator, Sequence
from sqlite3 import Connection
from typing import Any, NamedTuple

from clues.model.actions import Amendment
from clues.model.watts import Wattage
from clues.store.series import SeriesWriter
from clues.store.usage import HOUR, WATTS

_SPANS_REMEMBERED = 6  # for each host; most amendments are for its last minute
_GONE_REMEMBERED = 600  # seconds for which a host that has left can still be amended
_SHORTEST = 1e-5  # seconds; a shorter piece is a rounding error of the clock's offset

_JOINED_MEANS = ", ".join(
    f"""{name} = ({name} * (finish - start) + excluded.{name} * (excluded.finish - excluded.start))
    / (max(finish, excluded.finish) - min(start, excluded.start))"""
    for name in WATTS
)
_WRITE = f"""INSERT INTO spans
    (hour, since, host, group_name, start, finish, {", ".join(WATTS)}, activity)
    VALUES ({"?, " * (6 + len(WATTS))}'')
    ON CONFLICT (hour, since, host) WHERE hour IS NOT NULL DO UPDATE SET {_JOINED_MEANS},
    start = min(start, excluded.start), finish = max(finish, excluded.finish)"""


class _ClockRun(NamedTuple):
    """A stretch in which the system clock was not stepped, and no dry run began or ended."""

    since: float  # by the steady clock
    offset: float
    start: float  # by the system clock, as in the table `runs`
    dry_run: bool
    finish: float = math.inf


class _HostPast:
    """Where one host's spans begin, by the steady clock."""

    __slots__ = ("earlier_groups", "entered", "group", "starts")

    def __init__(self, now: float, group: str) -> None:
        self.entered = now
        self.starts = array("d", [now])
        self.group = group
        self.earlier_groups: tuple[tuple[float, str], ...] = ()  # each with the time of leaving it

    def group_at(self, moment: float) -> str:
        return next((group for left, group in self.earlier_groups if moment < left), self.group)


class Amendments:
    """Every `now` is the steady clock. Past `backlog` unwritten rows, the oldest are dropped."""

    def __init__(self, now: float, series: SeriesWriter, backlog: int, dry_run: bool) -> None:
        self._series = series
        self._backlog = backlog
        self._runs = [_ClockRun(now, 0.0, now, dry_run)]
        self._steps = [now]  # the `since` of each run
        self._pasts: dict[str, _HostPast] = {}
        self._gone: dict[str, float] = {}
        # By hour, start of the span, host and group: a start, a finish, and joules of each kind.
        self._gathered: OrderedDict[tuple[int, float, str, str], array[float]] = OrderedDict()
        self._single: deque[tuple[Any, ...]] = deque(maxlen=backlog)

    def note_span(self, host: str, group: str, now: float) -> None:
        past = self._pasts.get(host)
        if self._gone.pop(host, None) is not None or past is None:
            self._pasts[host] = _HostPast(now, group)
            return
        past.starts = array("d", [*past.starts, now][-_SPANS_REMEMBERED:])
        if group != past.group:
            past.earlier_groups += ((now, past.group),)
            past.group = group

    def note_gone(self, host: str, now: float) -> None:
        if host in self._pasts:
            self._gone.setdefault(host, now)

    def forget_gone(self, now: float) -> None:
        for host in [host for host, left in self._gone.items() if left < now - _GONE_REMEMBERED]:
            del self._gone[host], self._pasts[host]

    def note_run(
        self, now: float, offset: float, before: float, after: float, dry_run: bool
    ) -> None:
        """A run has begun, as the system clock went from `before` to `after`."""
        self._runs[-1] = self._runs[-1]._replace(finish=before)
        self._runs.append(_ClockRun(now, offset, after, dry_run))
        self._steps.append(now)

    def note_redating(self, moves: Iterable[tuple[float, float]]) -> None:
        """Each move is the start of a run, and how far its records were moved."""
        for start, shift in moves:
            self._runs = [
                run._replace(
                    offset=run.offset + shift, start=start + shift, finish=run.finish + shift
                )
                if run.start == start and run.finish < math.inf
                else run
                for run in self._runs
            ]

    def add(self, amendment: Amendment, now: float) -> None:
        """Only the part for which the host is in the accounts counts."""
        host, start, end, more = amendment
        past = self._pasts.get(host)
        if past is None or not any(more) or not math.isfinite(start + end + sum(more)):
            return
        start, end = max(start, past.entered), min(end, self._gone.get(host, now))
        changes = (*past.starts, *(left for left, _ in past.earlier_groups), *self._steps)
        cuts = sorted(moment for moment in changes if start < moment < end)
        for begin, finish in zip((start, *cuts), (*cuts, end)):
            if finish - begin > _SHORTEST:
                self._add_piece(host, past, begin, finish, more)

    def write(self, sql: Connection) -> None:
        """Call `written` once the transaction has succeeded."""
        sql.executemany(_WRITE, self._single)
        sql.executemany(
            _WRITE,
            (
                (*key, start, finish, *(each / (finish - start) for each in joules))
                for key, (start, finish, *joules) in self._gathered.items()
            ),
        )

    def written(self) -> None:
        self._single.clear()
        self._gathered.clear()

    def _add_piece(
        self, host: str, past: _HostPast, begin: float, end: float, wattage: Wattage
    ) -> None:
        run = self._runs[bisect_right(self._steps, begin) - 1]
        start, finish = max(begin + run.offset, run.start), min(end + run.offset, run.finish)
        if finish <= start:
            return
        more = *wattage, wattage.always_on_watts if run.dry_run else 0, 0  # as in WATTS
        self._series.amend(start, finish, more)
        group, span = past.group_at(begin), bisect_right(past.starts, begin) - 1
        if span < 0 or finish - start > HOUR:
            # Its span is no longer known, or it would touch many rows. Alone, it is exact anyway.
            self._single.append((None, None, host, group, start, finish, *more))
            return
        since = max(past.starts[span], run.since)
        for hour, first, last in _by_hour(start, finish):
            self._gather((hour, since, host, group), first, last, more)

    def _gather(
        self, key: tuple[int, float, str, str], start: float, finish: float, more: Sequence[float]
    ) -> None:
        row = self._gathered.get(key)
        if row is None:
            row = self._gathered[key] = array("d", (start, finish, *[0] * len(WATTS)))
            if len(self._gathered) > self._backlog:
                self._gathered.popitem(last=False)
        row[0], row[1] = min(row[0], start), max(row[1], finish)
        for index, watts in enumerate(more, 2):
            row[index] += watts * (finish - start)


def _by_hour(start: float, finish: float) -> Iterator[tuple[int, float, float]]:
    """Each local hour that the stretch touches, with the stretch's start and finish in it."""
    while start < finish:
        second = math.floor(start)
        hour = second - (second + time.localtime(second).tm_gmtoff) % HOUR
        yield hour, start, min(finish, hour + HOUR)
        start = hour + HOUR
