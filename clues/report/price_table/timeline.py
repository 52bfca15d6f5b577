"""When each row begins and ends."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from datetime import date, datetime, timedelta, tzinfo
from typing import NamedTuple, Optional

from clues.base.dates import DateReadings
from clues.base.errors import InputError
from clues.report.price_table import lengths
from clues.report.price_table.cells import ClockReading, Stamp, stamps_in
from clues.report.price_table.exports import customs_of
from clues.report.price_table.sheet import Sheet, SheetRow
from clues.report.price_table.time_columns import TimeColumns
from clues.report.stretches import Stretch

_HOUR, _DAY = timedelta(hours=1), timedelta(days=1)
_MIDNIGHT = ClockReading(0)


class _Written(NamedTuple):
    """A row's times, with the cells that hold their parts put together."""

    line: int
    days: DateReadings
    clock: Optional[ClockReading]
    end: Optional[Stamp]


def stretches_of(
    sheet: Sheet, columns: TimeColumns, has_value: Sequence[bool]
) -> list[Optional[Stretch]]:
    """One for each row, or None for an empty row in the hour that the clocks skip."""
    written = _written(sheet, columns)
    order = _order(sheet, written)
    walls = [_wall(row.days[order], row.clock, row, columns.zone) for row in written]
    if columns.hour_number is not None:
        return list(_numbered_hours(sheet, columns.hour_number, walls))
    starts = _starts(written, walls, has_value)
    if not any(row.end for row in written):
        return lengths.inferred(sheet, walls, starts, columns.are_ends)
    ends_at_start = _end_dates_are_exclusive(written, order)
    return [
        None if start is None else (start, _end(row, wall, start, order, ends_at_start))
        for row, wall, start in zip(written, walls, starts)
    ]


def _written(sheet: Sheet, columns: TimeColumns) -> list[_Written]:
    written: list[_Written] = []
    for row in sheet.rows:
        start, *end = _joined(row, columns.start)
        if columns.end:
            end = _joined(row, columns.end)
        days = start.days or (written[-1].days if written else None)
        if not days or not (start.days or start.clock):
            raise InputError(f"line {row.line}: the date is missing")
        if not start.clock and len(columns.start) > 1:
            raise InputError(f"line {row.line}: the time of day is missing")
        if start.clock and start.clock.seconds == 86400 and not columns.are_ends:
            raise InputError(
                f"line {row.line}: no row can begin at 24:00. If each time is the end of its row, "
                "put the word End in the heading"
            )
        last = end[0] if end and any(end[0]) else None
        written.append(_Written(row.line, days, start.clock, last))
    return written


def _joined(row: SheetRow, places: Sequence[int]) -> list[Stamp]:
    """The time in these cells, and the end too if they hold a range."""
    start = Stamp(None, None)
    end: list[Stamp] = []
    for place in places:
        cell = row.cell(place)
        stamps = stamps_in(cell)
        if cell and not stamps:
            raise InputError(
                f"line {row.line}: {cell[:60]!r} is not a time such as 2027-01-15 08:00"
            )
        if stamps:
            start = Stamp(start.days or stamps[0].days, stamps[0].clock or start.clock)
            end = list(stamps[1:]) or end
    return [start, *end]


def _order(sheet: Sheet, written: Sequence[_Written]) -> int:
    """0 if the day comes before the month, and otherwise 1."""
    lines = {row.days: row.line for row in reversed(written)}
    only = {}  # each order that some date needs, with its line
    for days, line in lines.items():
        if bool(days.day_first) != bool(days.month_first):
            only[0 if days.day_first else 1] = line
    if len(only) == 2:
        raise InputError(
            f"line {only[1]}: the month comes first, but on line {only[0]} the day does"
        )
    unclear = [days for days in lines if days.day_first != days.month_first]
    if only or not unclear or customs_of(sheet).day_first:
        return next(iter(only), 0)
    # Hours run on from one day to the next, and not to the same day of the next month.
    if len(written) >= 12 * len(lines) > 12:
        for order in (0, 1):
            ordinals = sorted(day.toordinal() for days in lines if (day := days[order]))
            if ordinals[-1] - ordinals[0] == len(ordinals) - 1:
                return order
    first = min(unclear, key=lines.__getitem__)
    raise InputError(
        f"line {lines[first]}: the date could be {first.day_first} or {first.month_first}, and no "
        "other row shows whether the day or the month comes first; write the year first"
    )


def _wall(
    day: Optional[date], clock: Optional[ClockReading], row: _Written, zone: Optional[tzinfo]
) -> datetime:
    """What the clock on the wall shows. With no zone, that is this machine's clock."""
    if not day:
        raise InputError(f"line {row.line}: there is no such date between 1970 and 2199")
    seconds, own_zone, _ = clock or _MIDNIGHT
    midnight = datetime(day.year, day.month, day.day, tzinfo=own_zone or zone)
    return midnight + timedelta(seconds=seconds)


def _starts(
    written: Sequence[_Written], walls: Sequence[datetime], has_value: Sequence[bool]
) -> list[Optional[float]]:
    """The hour that the clocks repeat is told apart by the order of its rows."""
    first_pass = [wall.timestamp() for wall in walls]
    starts: list[Optional[float]] = list(first_pass)
    steps = Counter(b > a for a, b in zip(first_pass, first_pass[1:]) if a != b)
    indexes = range(len(walls))
    seen: Counter[float] = Counter()
    previous, turned_back = 0.0, False
    for index in indexes if steps[True] >= steps[False] else reversed(indexes):
        row, first = written[index], first_pass[index]
        second = walls[index].replace(fold=1).timestamp()
        turned_back = second > first and (turned_back or 0 < previous - first < second - first)
        previous = first
        if second < first and row.clock and row.clock.seconds:
            if has_value[index]:
                raise InputError(
                    f"line {row.line}: the clocks skip {walls[index]:%Y-%m-%d %H:%M}, so the file "
                    "may be in another time zone; name it in the heading, as in Time (UTC+1)"
                )
            starts[index] = None
        elif second > first:
            fold = row.clock.fold if row.clock else 0
            if fold is None:
                if seen[first] and min(steps[True], steps[False]) > 2 + len(walls) / 10:
                    raise InputError(
                        f"line {row.line}: the clocks repeat this hour, and the rows are not in "
                        "an order that shows which pass this is; sort them by time"
                    )
                fold = turned_back or seen[first] % 2
            seen[first] += 1
            starts[index] = second if fold else first
    return starts


def _end_dates_are_exclusive(written: Sequence[_Written], order: int) -> bool:
    """January is written both as 1 to 31 January, and as 1 January to 1 February."""
    first_days = {row.days[order] for row in written}
    ends = [(row.days, row.end.days) for row in written if row.end and row.end.days]
    if any(first == last for first, last in ends):
        return False
    return any(last[order] in first_days for _, last in ends)


def _end(row: _Written, wall: datetime, start: float, order: int, exclusive: bool) -> float:
    if not row.end:
        raise InputError(f"line {row.line}: the end is missing, which the other rows have")
    days, clock = row.end
    end = _wall((days or row.days)[order], clock, row, wall.tzinfo)
    if not clock and not exclusive and not (row.clock and row.clock.seconds):
        end += _DAY
    elif end.minute % 5 == 4:  # as in 08:00-08:59
        end += timedelta(minutes=1)
    if not (clock and clock.zone):
        if not days and end <= wall and end.replace(fold=1).timestamp() <= start:
            end += _DAY
        # Both passes of a repeated hour may be written as 02:00-03:00.
        if timedelta(0) < end - wall <= _HOUR:
            return start + (end - wall).total_seconds()
    for fold in (0, 1) if not clock or clock.fold is None else (clock.fold,):
        if (time := end.replace(fold=fold).timestamp()) > start:
            return time
    raise InputError(f"line {row.line}: the end is not after the start")


def _numbered_hours(sheet: Sheet, place: int, midnights: Sequence[datetime]) -> list[Stretch]:
    """Hour 1 is the first of the day, which has 23 or 25 when the clocks change."""
    numbers = []
    for row in sheet.rows:
        found = re.fullmatch(r"[Hh]?([0-9]|[01][0-9]|2[0-5])", row.cell(place))
        if not found:
            raise InputError(f"line {row.line}: {row.cell(place)[:60]!r} is not an hour")
        numbers.append(int(found[1]))
    if min(numbers) != 1 or max(numbers) < 23:
        raise InputError(
            f"line {sheet.rows[0].line}: the hours could be counted from 0 or from 1; "
            "write them as 08:00"
        )
    stretches = []
    for row, number, midnight in zip(sheet.rows, numbers, midnights):
        end = midnight.timestamp() + number * 3600
        if end > (midnight + _DAY).timestamp():
            raise InputError(f"line {row.line}: that day has no hour {number} in this time zone")
        stretches.append((end - 3600, end))
    return stretches
