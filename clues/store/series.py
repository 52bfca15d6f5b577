"""The whole cluster over time, in a few step sizes, so that a chart never reads the spans."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from sqlite3 import Connection

from clues.model.actions import ShedRecord
from clues.store.retention import time_before
from clues.store.sheds import read_sheds
from clues.store.usage import (
    ADD_ON_CONFLICT,
    COLUMNS,
    ENERGIES,
    FIGURES,
    HOUR,
    PLACEHOLDERS,
    UsageTotals,
)

ALL_TIME = 0
# Seconds in a step, and for how long steps of that size are kept.
STEPS = {5: 2 * HOUR, 300: 14 * 24 * HOUR, HOUR: math.inf}

_NOTE_HIGHEST = f"""INSERT INTO highest SELECT step, joules FROM series WHERE step = {ALL_TIME}
    ON CONFLICT (step) DO UPDATE SET joules = max(joules, excluded.joules)"""


class SeriesWriter:
    """Gathers what is to be added to the stored steps."""

    def __init__(self, steps: Iterable[int]) -> None:
        self._steps = tuple(steps)
        self._amended = False
        self.unwritten: defaultdict[tuple[int, int], UsageTotals] = defaultdict(UsageTotals)

    def add_time(self, start: float, finish: float, per_second: UsageTotals) -> None:
        self.unwritten[ALL_TIME, 0].add(per_second.figures, finish - start)
        for step in self._steps:
            first = int(max(start, finish - STEPS[step]) // step) * step
            for edge in range(first, math.ceil(finish), step):
                seconds = min(finish, edge + step) - max(start, edge)
                self.unwritten[step, edge].add(per_second.figures, seconds)

    def amend(self, start: float, finish: float, more: Sequence[float]) -> None:
        """`more` has a figure for each of WATTS."""
        per_second = UsageTotals()
        per_second.add({name: watts for name, watts in zip(ENERGIES, more) if watts})
        self.add_time(start, finish, per_second)
        self._amended = True

    def add_ending(self, ending: str, boot_seconds: float | None) -> None:
        self.unwritten[ALL_TIME, 0].add_ending(ending, boot_seconds)

    def forget_expired(self, now: float) -> None:
        """Drops expired unwritten steps, so that a long disk failure cannot fill memory."""
        for step, edge in list(self.unwritten):
            if edge + step < now - STEPS.get(step, math.inf):
                del self.unwritten[step, edge]

    def written(self) -> None:
        self.unwritten.clear()
        self._amended = False

    def write(self, sql: Connection) -> None:
        if self._amended:
            sql.execute(_NOTE_HIGHEST)
        sql.executemany(
            f"""INSERT INTO series (step, start, seconds, {COLUMNS})
            VALUES (?, ?, ?, {PLACEHOLDERS}) ON CONFLICT (step, start)
            DO UPDATE SET seconds = seconds + excluded.seconds, {ADD_ON_CONFLICT}""",
            [(*key, usage["seconds"], *usage.row()) for key, usage in self.unwritten.items()],
        )


def trim_series(sql: Connection, now: float) -> None:
    sql.executemany(
        "DELETE FROM series WHERE step = ? AND start < ?",
        [(step, time_before(sql, now, kept) - step) for step, kept in STEPS.items()],
    )


def move_series(sql: Connection, runs: Sequence[tuple[float, float]], shift: float) -> None:
    """Moves what these runs added. A step that holds other time as well is shared out by time."""
    names = ("seconds", *FIGURES)
    first, last = min(run[0] for run in runs), max(run[1] for run in runs)
    changes = SeriesWriter(STEPS)
    for step in STEPS:
        for edge, usage in _sums(sql, step, step, first - step, last).items():
            seconds = sum(max(0, min(end, edge + step) - max(start, edge)) for start, end in runs)
            if seconds:
                share = seconds / max(seconds, usage["seconds"])
                moved = {name: usage[name] * share for name in names}
                changes.unwritten[step, edge].add(moved, -1)
                changes.unwritten[step, int((max(edge, first) + shift) // step) * step].add(moved)
    changes.write(sql)
    sql.execute("DELETE FROM series WHERE seconds < 1e-3 AND step != ?", (ALL_TIME,))


def all_time(sql: Connection) -> UsageTotals:
    return _sums(sql, ALL_TIME, 1, 0, 1).get(0, UsageTotals())


def most_used(sql: Connection) -> float:
    """Joules, for a counter: after an amendment has lowered it, it stands still for a while."""
    (highest,) = sql.execute("SELECT total(joules) FROM highest").fetchone()
    return max(all_time(sql)["joules"], float(highest))


def hourly_energy(sql: Connection) -> list[tuple[int, float, float, float]]:
    """The start of every hour on record, with the joules used, always-on and to be saved."""
    query = """SELECT start, joules, always_on_joules, would_save_joules FROM series
        WHERE step = ? ORDER BY start"""
    return sql.execute(query, (HOUR,)).fetchall()


def first_step(sql: Connection) -> float:
    """When the series begins, as exactly as is still known."""
    oldest = _oldest(sql)
    return max((first for first in oldest.values() if first < oldest[HOUR] + HOUR), default=0)


def read_series(
    sql: Connection, start: float, end: float, points: int
) -> tuple[int, dict[int, UsageTotals], list[ShedRecord]]:
    """A step size for about `points` steps at most, those that have data, and the sheds."""
    stored = next((step for step, first in _oldest(sql).items() if first <= start), HOUR)
    step = stored * max(1, math.ceil((end - start) / points / stored))
    return (
        step,
        _sums(sql, stored, step, start // stored * stored, end),
        read_sheds(sql, start, end),
    )


def _oldest(sql: Connection) -> dict[int, float]:
    query = "SELECT coalesce(min(start), ?) FROM series WHERE step = ?"
    return {step: sql.execute(query, (math.inf, step)).fetchone()[0] for step in STEPS}


def _sums(
    sql: Connection, stored: int, step: int, start: float, end: float
) -> dict[int, UsageTotals]:
    names = ("seconds", *FIGURES)
    rows = sql.execute(
        f"""SELECT start / ?1 * ?1, {", ".join(f"sum({name})" for name in names)} FROM series
        WHERE step = ?2 AND start >= ?3 AND start < ?4 GROUP BY 1 ORDER BY 1""",
        (step, stored, start, end),
    )
    steps: defaultdict[int, UsageTotals] = defaultdict(UsageTotals)
    for edge, *amounts in rows:
        steps[edge].add(dict(zip(names, amounts)))
    return dict(steps)
