"""Keeps the file bounded: old spans and waits become daily totals, and old days monthly ones.

Each call does a slice of the work, so that the writer is never held up for long.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime, timedelta
from sqlite3 import Connection
from typing import NamedTuple

from clues.store.usage import ADD_ON_CONFLICT, COLUMNS, FIGURES, PLACEHOLDERS, Draw, Usage

_SLICE = 2000  # rows


class Caps(NamedTuple):
    """Rows kept at most, however long the retention."""

    spans: int = 1_000_000
    decisions: int = 500_000  # one about several hosts counts once for each
    waits: int = 200_000
    days: int = 500_000  # a row is one host's day


class _Total(Usage):
    start, finish = float("inf"), float("-inf")

    def cover(self, start: float, finish: float) -> None:
        self.start, self.finish = min(self.start, start), max(self.finish, finish)


_Totals = defaultdict[tuple[float, str, str], _Total]


def tidy(sql: Connection, cutoff: float, caps: Caps) -> bool:
    """Returns whether there may be more to do."""
    done = (
        _fold_spans(sql, cutoff, caps.spans),
        _fold_waits(sql, cutoff, caps.waits),
        _drop_decisions(sql, cutoff, caps.decisions),
        _fold_days(sql, caps.days),
    )
    return max(done) >= _SLICE


def _expired(sql: Connection, table: str, time: str, cutoff: float, cap: int) -> int:
    """The last row to go in this slice, or 0. Rows go in the order in which they came."""
    return int(
        sql.execute(
            f"""SELECT coalesce(max(number), 0)
            FROM (SELECT rowid AS number, {time} AS time FROM {table} ORDER BY rowid LIMIT ?)
            WHERE time < ? OR number <= (SELECT max(rowid) FROM {table}) - ?""",
            (_SLICE, cutoff, cap),
        ).fetchone()[0]
    )


def _fold_spans(sql: Connection, cutoff: float, cap: int) -> int:
    last = _expired(sql, "spans", "finish", cutoff, cap)
    totals: _Totals = defaultdict(_Total)
    rows = sql.execute("SELECT rowid, * FROM spans WHERE rowid <= ? ORDER BY rowid", (last,))
    for number, host, start, finish, *fields, ending, boot_seconds in rows.fetchall():
        draw = Draw(*fields)
        for day, begun, ended in _by_day(start, finish):
            total = totals[day, host, draw.group]
            total.cover(begun, ended)
            total.add_time(draw, ended - begun)
        if ending:
            total.add_ending(ending, boot_seconds)
        if len(totals) >= _SLICE:  # a few long spans make many days
            last = number
            break
    _write_totals(sql, totals, monthly=False)
    return max(len(totals), sql.execute("DELETE FROM spans WHERE rowid <= ?", (last,)).rowcount)


def _fold_days(sql: Connection, cap: int) -> int:
    days = sql.execute("SELECT count(*) FROM totals WHERE monthly = 0").fetchone()[0]
    rows = sql.execute(
        f"""SELECT rowid, period, host, group_name, start, finish, longest_boot, {COLUMNS}
        FROM totals WHERE monthly = 0 ORDER BY period LIMIT ?""",
        (max(0, min(days - cap, _SLICE)),),
    ).fetchall()
    totals: _Totals = defaultdict(_Total)
    for _, day, host, group, start, finish, longest_boot, *amounts in rows:
        total = totals[datetime.fromtimestamp(day).replace(day=1).timestamp(), host, group]
        total.cover(start, finish)
        total.add(dict(zip(FIGURES, amounts)), longest_boot=longest_boot)
    _write_totals(sql, totals, monthly=True)
    sql.executemany("DELETE FROM totals WHERE rowid = ?", [row[:1] for row in rows])
    return len(rows)


def _write_totals(sql: Connection, totals: _Totals, monthly: bool) -> None:
    sql.executemany(
        f"""INSERT INTO totals
        (monthly, period, host, group_name, start, finish, longest_boot, {COLUMNS})
        VALUES (?, ?, ?, ?, ?, ?, ?, {PLACEHOLDERS})
        ON CONFLICT (monthly, period, host, group_name) DO UPDATE SET {ADD_ON_CONFLICT},
        start = min(start, excluded.start), finish = max(finish, excluded.finish),
        longest_boot = max(longest_boot, excluded.longest_boot)""",
        [(monthly, *key, t.start, t.finish, t.longest_boot, *t.row()) for key, t in totals.items()],
    )


def _fold_waits(sql: Connection, cutoff: float, cap: int) -> int:
    last = _expired(sql, "waits", "time", cutoff, cap)
    rows = sql.execute("SELECT time, seconds FROM waits WHERE rowid <= ?", (last,)).fetchall()
    sql.executemany(
        """INSERT INTO wait_totals VALUES (?, ?, 1, ?, ?) ON CONFLICT (period) DO UPDATE SET
        jobs = jobs + 1, seconds = seconds + excluded.seconds,
        longest = max(longest, excluded.longest)""",
        [(_day(time)[0], time, seconds, seconds) for time, seconds in rows],
    )
    return sql.execute("DELETE FROM waits WHERE rowid <= ?", (last,)).rowcount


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


def _day(time: float) -> tuple[float, float]:
    midnight = datetime.fromtimestamp(time).replace(
        hour=0, minute=0, second=0, microsecond=0, fold=0
    )
    return midnight.timestamp(), (midnight + timedelta(days=1)).timestamp()
