"""Keeps the file bounded: old spans and waits become daily totals, and old days monthly ones.

Each call does a slice of the work, so that the writer is never held up for long.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from datetime import datetime, timedelta
from sqlite3 import Connection
from typing import Any, NamedTuple

from clues.store.shapes import HourlyShape, cluster_shape, scaled, unpacked
from clues.store.usage import (
    ADD_ON_CONFLICT,
    COLUMNS,
    FIGURES,
    PLACEHOLDERS,
    SPAN_COLUMNS,
    Draw,
    UsageTotals,
)

_SLICE = 2000  # rows
_TOTALS_SLICE = 500  # each has a shape to unpack and pack
_END_OF_TIME = 2**35  # a row dated later, or before 1970, is damaged and has no day to go to
_ADD_WAITS = """INSERT INTO wait_totals VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)
    ON CONFLICT (monthly, period, host, group_name) DO UPDATE SET jobs = jobs + excluded.jobs,
    seconds = seconds + excluded.seconds, longest = max(longest, excluded.longest),
    started = started + excluded.started"""


class Caps(NamedTuple):
    """Rows kept at most, however long the retention."""

    spans: int = 1_000_000  # with the rows of their amendments
    decisions: int = 500_000  # one about several hosts counts once for each
    waits: int = 500_000  # one counts for the cluster, and for each of its groups and hosts
    days: int = 500_000  # a row is one host's day


class _Total(UsageTotals):
    def __init__(self, period: float) -> None:
        super().__init__()
        self.start, self.finish = math.inf, -math.inf
        self.shape = HourlyShape(period)
        self.dry_run_shape = HourlyShape(period)  # always-on as `used`, and what would be `saved`

    def cover(self, start: float, finish: float) -> None:
        self.start, self.finish = min(self.start, start), max(self.finish, finish)


class _Totals(dict[tuple[float, str, str], _Total]):
    """By period, host and group."""

    def __missing__(self, key: tuple[float, str, str]) -> _Total:
        total = self[key] = _Total(key[0])
        return total


def time_before(sql: Connection, now: float, age: float) -> float:
    """What is dated before this is surely `age` seconds old.

    The clock may be ahead, so the daemon must also have run for that long since.
    """
    left = age
    for start, finish in sql.execute("SELECT start, finish FROM runs ORDER BY imported, -rowid"):
        if finish - start >= left:
            return float(min(now - age, finish - left))
        left -= finish - start
    return -math.inf


def tidy(sql: Connection, cutoff: float, caps: Caps) -> bool:
    """Returns whether there may be more to do."""
    more = (
        _fold_spans(sql, cutoff, caps.spans),
        _fold_waits(sql, cutoff, caps.waits) >= _SLICE,
        _drop_decisions(sql, cutoff, caps.decisions) >= _SLICE,
        _fold_days(sql, caps.days) >= _TOTALS_SLICE,
        _fold_days_of_waits(sql, caps.days) >= _SLICE,
    )
    return any(more)


def _expired(sql: Connection, table: str, time: str, cutoff: float, cap: int) -> int:
    """The id of the last row to remove in this slice, or 0.

    Rows go in the order in which they were written, so one that a wrong clock dated long ago waits
    for those before it.
    """
    newest = sql.execute(f"SELECT max(rowid) FROM {table}").fetchone()[0]
    last = 0
    rows = sql.execute(
        f"SELECT rowid, {time} < ? FROM {table} ORDER BY 1 LIMIT ?", (cutoff, _SLICE)
    )
    for number, old in rows:
        if not old and number > newest - cap:
            break
        last = number
    return last


def _fold_spans(sql: Connection, cutoff: float, cap: int) -> bool:
    """Returns whether there may be more to do."""
    last = _expired(sql, "spans", "finish", cutoff, cap)
    totals = _Totals()
    rows = sql.execute(
        f"""SELECT rowid, {SPAN_COLUMNS} FROM spans WHERE rowid <= ?
        AND start BETWEEN 0 AND finish AND finish < {_END_OF_TIME} ORDER BY rowid""",
        (last,),
    )
    for number, host, start, finish, *fields, ending, boot_seconds in rows.fetchall():
        draw = Draw(*fields)
        for day, begun, ended in _by_day(start, finish):
            total = totals[day, host, draw.group]
            total.cover(begun, ended)
            total.add_time(draw, ended - begun)
            total.shape.add_watts(begun, ended, draw.watts, draw.always_on_watts - draw.watts)
            if draw.dry_run_watts or draw.would_save_watts:
                total.dry_run_shape.add_watts(
                    begun, ended, draw.dry_run_watts, draw.would_save_watts
                )
        if ending:
            total.add_ending(ending, boot_seconds)
        if len(totals) >= _TOTALS_SLICE:  # a few long spans make many days
            last = number
            break
    _write_totals(sql, totals, monthly=False)
    folded = sql.execute("DELETE FROM spans WHERE rowid <= ?", (last,)).rowcount
    return folded >= _SLICE or len(totals) >= _TOTALS_SLICE


def _fold_days(sql: Connection, cap: int) -> int:
    columns = f"start, finish, shape, dry_run_shape, longest_boot, {COLUMNS}"
    rows = _surplus_days(sql, "totals", columns, cap, _TOTALS_SLICE)
    totals = _Totals()
    for day, host, group, start, finish, blob, dry_run_blob, longest_boot, *amounts in rows:
        figures = dict(zip(FIGURES, amounts))
        total = totals[_month(day), host, group]
        total.cover(start, finish)
        total.add(figures, longest_boot=longest_boot)
        energy = figures["joules"], figures["always_on_joules"]
        total.shape.add(_shape(sql, day, start, finish, blob, *energy))
        if dry_run_shape := unpacked(day, dry_run_blob):
            total.dry_run_shape.add(dry_run_shape)
    _write_totals(sql, totals, monthly=True)
    return len(rows)


def _surplus_days(
    sql: Connection, table: str, columns: str, cap: int, most: int
) -> list[tuple[Any, ...]]:
    """Deletes the oldest daily rows beyond the cap. Returns day, host, group and `columns`."""
    days = sql.execute(f"SELECT count(*) FROM {table} WHERE monthly = 0").fetchone()[0]
    rows = sql.execute(
        f"""SELECT rowid, period, host, group_name, {columns}
        FROM {table} WHERE monthly = 0 ORDER BY period LIMIT ?""",
        (max(0, min(days - cap, most)),),
    ).fetchall()
    sql.executemany(f"DELETE FROM {table} WHERE rowid = ?", [row[:1] for row in rows])
    return [row[1:] for row in rows]


def _shape(
    sql: Connection,
    period: float,
    start: float,
    finish: float,
    blob: object,
    joules: float,
    always_on_joules: float,
) -> HourlyShape:
    """Of a stored total. One that has none is taken to have followed the cluster."""
    if shape := unpacked(period, blob):
        return shape
    return scaled(cluster_shape(sql, period, start, finish), joules, always_on_joules - joules)


def _write_totals(sql: Connection, totals: _Totals, monthly: bool) -> None:
    for key, total in totals.items():
        stored = sql.execute(
            """SELECT period, start, finish, shape, joules, always_on_joules, dry_run_shape
            FROM totals WHERE monthly = ? AND period = ? AND host = ? AND group_name = ?""",
            (monthly, *key),
        ).fetchone()
        if stored:
            total.shape.add(_shape(sql, *stored[:-1]))
            if dry_run_shape := unpacked(stored[0], stored[-1]):
                total.dry_run_shape.add(dry_run_shape)
        _write_total(sql, (monthly, *key), total)


def _write_total(sql: Connection, key: tuple[Any, ...], total: _Total) -> None:
    """The figures are added to those stored, and the shapes replace the stored ones."""
    shapes = (
        total.shape.packed(),
        total.dry_run_shape.packed() if total.dry_run_shape.used else None,
    )
    sql.execute(
        f"""INSERT INTO totals
        (monthly, period, host, group_name, start, finish, shape, dry_run_shape, longest_boot,
        {COLUMNS}) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, {PLACEHOLDERS})
        ON CONFLICT (monthly, period, host, group_name) DO UPDATE SET {ADD_ON_CONFLICT},
        start = min(start, excluded.start), finish = max(finish, excluded.finish),
        longest_boot = max(longest_boot, excluded.longest_boot), shape = excluded.shape,
        dry_run_shape = excluded.dry_run_shape""",
        (*key, total.start, total.finish, *shapes, total.longest_boot, *total.row()),
    )


def _fold_waits(sql: Connection, cutoff: float, cap: int) -> int:
    last = _expired(sql, "waits", "time", cutoff, cap)
    rows = sql.execute(
        f"""SELECT host, group_name, time, seconds > 0, seconds, seconds, started FROM waits
        WHERE rowid <= ? AND time BETWEEN 0 AND {_END_OF_TIME}""",
        (last,),
    ).fetchall()
    sql.executemany(_ADD_WAITS, [(False, _day(row[2])[0], *row) for row in rows])
    return sql.execute("DELETE FROM waits WHERE rowid <= ?", (last,)).rowcount


def _fold_days_of_waits(sql: Connection, cap: int) -> int:
    rows = _surplus_days(sql, "wait_totals", "time, jobs, seconds, longest, started", cap, _SLICE)
    sql.executemany(_ADD_WAITS, [(True, _month(day), *rest) for day, *rest in rows])
    return len(rows)


def _drop_decisions(sql: Connection, cutoff: float, cap: int) -> int:
    last = _expired(sql, "decisions", "time", cutoff, cap)
    sql.execute("DELETE FROM mentions WHERE decision <= ?", (last,))
    return sql.execute("DELETE FROM decisions WHERE id <= ?", (last,)).rowcount


def _by_day(start: float, finish: float) -> Iterator[tuple[float, float, float]]:
    """Each local day that the span touches, with the span's start and finish on that day."""
    while True:
        day, next_day = _day(start)
        yield day, start, min(finish, next_day)
        if finish <= next_day:
            return
        start = next_day


def _month(day: float) -> float:
    return datetime.fromtimestamp(day).replace(day=1).timestamp()


def _day(time: float) -> tuple[float, float]:
    midnight = datetime.fromtimestamp(time).replace(
        hour=0, minute=0, second=0, microsecond=0, fold=0
    )
    return midnight.timestamp(), (midnight + timedelta(days=1)).timestamp()
