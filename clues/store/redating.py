"""Moves what was recorded under a wrong clock to its true place, once the clock has been mended.

One jump does not tell which side of it is right. Two do: if the runs before and after a short
stretch agree with each other, and the stretch lies days away from both, then it is the wrong one.
"""

from __future__ import annotations

from collections.abc import Sequence
from sqlite3 import Connection
from typing import NamedTuple

from clues.store.series import move_series
from clues.store.usage import HOUR

_LEAST_ERROR = 24 * HOUR  # a smaller one leaves records near enough to their place
_LONGEST_STRETCH = 7 * 24 * HOUR  # a clock that was left alone for longer may have been right
_OVERLAP = HOUR  # by which a clock that is set by hand may miss


class _Run(NamedTuple):
    number: int
    start: float
    finish: float


def redate(sql: Connection, new_runs: int) -> list[tuple[float, float]]:
    """Looks at the jump before each of the newest runs.

    Returns the old start of each run that it has moved, and by how much.
    """
    moves = []
    query = "SELECT rowid, start, finish FROM runs WHERE NOT imported ORDER BY rowid"
    for later in reversed(range(new_runs)):
        runs = [_Run(*row) for row in sql.execute(query)]
        if len(runs) > later + 2:
            *earlier, after = runs[: len(runs) - later]
            moves += _redate_before(sql, earlier, after)
    return moves


def _redate_before(sql: Connection, runs: Sequence[_Run], after: _Run) -> list[tuple[float, float]]:
    shift = after.start - runs[-1].finish
    if abs(shift) < _LEAST_ERROR:
        return []
    first, last = runs[-1].start, runs[-1].finish
    for index in reversed(range(1, len(runs))):
        before = runs[index - 1]
        first, last = min(first, runs[index].start), max(last, runs[index].finish)
        if last - first > _LONGEST_STRETCH:
            return []
        was_ahead = first > after.finish
        was_behind = last < before.finish and first < before.finish - _LEAST_ERROR
        if (was_ahead or was_behind) and first + shift > before.finish - _OVERLAP:
            _move_rows(sql, first, last, shift, min(before.finish, after.start - 1e-3))
            _move_runs(sql, runs[index:], shift)
            return [(run.start, shift) for run in runs[index:]]
    return []


def _move_rows(sql: Connection, first: float, last: float, shift: float, good: float) -> None:
    """True records may bear the same dates. They come before the last one that is dated `good`
    or earlier and lies outside the stretch."""
    # Amendments are written late, so their place says nothing. A moved one is added to no more.
    for table, times, in_order, also in (
        ("spans", ("finish", "start"), "activity != ''", ", hour = NULL"),
        ("decisions", ("time",), "1", ""),
        ("waits", ("time",), "1", ""),
    ):
        within = f"{times[0]} BETWEEN :first AND :last"
        sql.execute(
            f"""UPDATE {table} SET {", ".join(f"{time} = {time} + :shift" for time in times)}{also}
            WHERE {within} AND rowid > coalesce((
                SELECT rowid FROM {table} WHERE NOT {within} AND {times[0]} <= :good AND {in_order}
                ORDER BY rowid DESC LIMIT 1), 0)""",
            {"first": first, "last": last, "shift": shift, "good": good},
        )


def _move_runs(sql: Connection, runs: Sequence[_Run], shift: float) -> None:
    move_series(sql, [(run.start, run.finish) for run in runs], shift)
    for number, start, finish in runs:
        if finish > start:
            statement = "UPDATE OR REPLACE runs SET start = ?, finish = ? WHERE rowid = ?"
            sql.execute(statement, (start + shift, finish + shift, number))
        else:
            sql.execute("DELETE FROM runs WHERE rowid = ?", (number,))
