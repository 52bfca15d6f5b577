"""How long a row holds, in a file that gives only one time for each.

A missing row must stay a gap, so a row does not simply last until the next one. And markets
have moved from hours to quarter hours, so one file may have both.
"""

from __future__ import annotations

from collections.abc import Sequence
from datetime import datetime, timedelta
from itertools import groupby
from typing import Optional

from clues.base.errors import InputError
from clues.report.price_table.sheet import Sheet
from clues.report.stretches import Stretch

_HOUR = 3600
_STEPS = (900, 1800, _HOUR)
_PROOF = 3 * _HOUR  # of even spacing, to show that rows are longer here and not just missing


def inferred(
    sheet: Sheet, walls: Sequence[datetime], starts: Sequence[Optional[float]], are_ends: bool
) -> list[Optional[Stretch]]:
    sign = -1 if are_ends else 1
    wall_at = {time: wall for time, wall in zip(starts, walls) if time is not None}
    times = sorted(wall_at, reverse=are_ends)
    spaces = [abs(later - time) for time, later in zip(times, times[1:])]
    in_order = [wall_at[time] for time in times]
    if not times:
        return [None] * len(starts)
    first = in_order[0]
    is_one_hour = not spaces and (first.hour or first.minute or ":" in "".join(sheet.rows[0].cells))
    if is_one_hour or min(spaces, default=2 * _HOUR) <= _HOUR:
        lengths = _within_hours(spaces)
    else:
        lengths = _by_calendar(in_order, spaces, sign, sheet.rows[0].line)
    stretches = {
        time: (time - length, time) if are_ends else (time, time + length)
        for time, length in zip(times, lengths)
    }
    return [None if time is None else stretches[time] for time in starts]


def _within_hours(spaces: Sequence[float]) -> list[float]:
    finest = min(spaces, default=_HOUR)
    proved: list[Optional[float]] = []
    for space, run in groupby(spaces):
        count = len(list(run))
        is_step = space == finest or (space in _STEPS and space * count >= _PROOF)
        proved += [space if is_step else None] * count
    proved.append(None)
    # A row before a gap is as long as the shorter of the rows on either side.
    before, after = _carried(proved), _carried(proved[::-1])[::-1]
    return list(map(min, before, after, [*spaces, _HOUR]))


def _carried(steps: Sequence[Optional[float]]) -> list[float]:
    carried, last = [], float(_HOUR)
    for step in steps:
        last = step or last
        carried.append(last)
    return carried


def _by_calendar(
    walls: Sequence[datetime], spaces: Sequence[float], sign: int, line: int
) -> list[float]:
    """Days, months, years, or even blocks of hours. The clocks may change within any of them."""
    plain = [wall.replace(tzinfo=None) for wall in walls]
    steps = {abs(later - wall) for wall, later in zip(plain, plain[1:])}
    at_midnight = not any(wall.hour or wall.minute for wall in walls)
    if at_midnight and steps and all(wall.day == 1 for wall in walls):
        months = 12 if all(wall.month == 1 for wall in walls) else 1
        ends = [_months_on(wall, sign * months) for wall in walls]
    elif at_midnight or abs(min(spaces) - 24 * _HOUR) <= _HOUR:
        ends = [wall + timedelta(days=sign) for wall in walls]
    elif len(steps) == 1 and len(walls) > 3 and min(spaces) <= 12 * _HOUR:
        ends = [wall + sign * min(steps) for wall in walls]
    else:
        raise InputError(
            f"line {line}: the rows are hours apart, so each could hold for an hour or until the "
            "next; add a column headed End"
        )
    lengths = [abs(end.timestamp() - wall.timestamp()) for wall, end in zip(walls, ends)]
    # With offsets, only the next row shows that a day had 23 or 25 hours.
    return [
        space if space - length <= _HOUR else length for length, space in zip(lengths, spaces)
    ] + lengths[-1:]


def _months_on(wall: datetime, months: int) -> datetime:
    year, month = divmod(wall.year * 12 + wall.month - 1 + months, 12)
    return wall.replace(year=year, month=month + 1)
