"""Which columns hold the times, and in which zone."""

from __future__ import annotations

import re
from datetime import tzinfo
from typing import NamedTuple, Optional

from clues.base.errors import InputError
from clues.report.price_table.cells import Stamp, named_zone, stamps_in, zone_in
from clues.report.price_table.exports import customs_of
from clues.report.price_table.sheet import Sheet, SheetRow

# `Period to (UTC)` is an end, but not `Time, converted to UTC` or `Start to end`.
_END = re.compile(
    r"^(?!.*(?:start|begin|from))(?:.*[^a-z])?"
    r"((end|ending|ende|until|bis|fin|hasta)(?![a-z])|(to|till|tot)\W*([(\[].*)?$)|^to\b"
)
_ABOUT_THE_FILE = re.compile("updated|created|published|modified|retrieved")
_HOUR_HEADING = re.compile(r"(hours?|stunde|hora|heure|ora|uur)\b.*|time|zeit|uhrzeit")
_ZONE_HEADING = re.compile(r"time ?_?zone|tz|zeitzone|(utc[ _])?offset")
_SOME_ZONE = re.compile(r"[(\[]([A-Z]{1,4}T)(/[A-Z]{2,5})?[)\]]|\b[A-Z]{1,2}[SDP]T\b")
# `Exported at 10:30 UTC` says nothing of the rows, and `West` may be a region.
_MISLEADING = re.compile(r"(?<![-+0-9])[0-9]{1,2}:[0-9]{2}|[Ww]es?t\b")


class TimeColumns(NamedTuple):
    start: list[int]  # one column, or that of the date and that of the time of day
    end: list[int]
    are_ends: bool  # whether `start` holds the end of each row, for want of its start
    hour_number: Optional[int]  # a column that counts the hours of each day from 1
    zone: Optional[tzinfo]  # of times that name none; None is this machine's
    has_offsets: bool
    taken: set[int]  # all that hold times, read or not


def with_clock_times(sheet: Sheet) -> Sheet:
    """Rewrites a column of `0`, `1` or `8.15` under a heading such as Hour as times of day."""
    for place in range(sheet.width):
        if _HOUR_HEADING.fullmatch(sheet.headings.cell(place).lower()):
            cells = {row.cell(place) for row in sheet.rows}
            from_zero = cells & {"0", "00"} and all(map(str.isdigit, cells))
            if from_zero or all(re.fullmatch(r"[0-9]{1,2}\.[0-5][05]", cell) for cell in cells):
                return sheet._replace(rows=[_with_clock(row, place) for row in sheet.rows])
    return sheet


def _with_clock(row: SheetRow, place: int) -> SheetRow:
    hours, _, minutes = row.cell(place).partition(".")
    cells = list(row.cells)
    cells[place] = f"{hours}:{minutes or '00'}"
    return SheetRow(row.line, cells)


def time_columns(sheet: Sheet, usual_zone: Optional[tzinfo]) -> TimeColumns:
    first = sheet.rows[0]
    stamps = {place: found for place, cell in enumerate(first.cells) if (found := stamps_in(cell))}
    if sheet.date_column not in stamps:
        raise InputError(f"line {first.line}: the date is missing or mistyped")
    words = {place: _spaced(sheet.headings.cell(place)) for place in range(sheet.width)}
    usable = {p: found[0] for p, found in stamps.items() if not _ABOUT_THE_FILE.search(words[p])}
    ends = {p: each for p, each in usable.items() if len(stamps[p]) == 1 and _END.search(words[p])}
    starts = {place: stamp for place, stamp in usable.items() if place not in ends}
    start = _parts(sheet, starts)
    # With no headings, a second time in the same form as the first is the end.
    if not sheet.headings.cells:
        last = start[-1]
        if last + 1 in starts and _form(starts[last + 1]) == _form(starts[last]):
            ends = {last + 1: starts[last + 1]}
    end = _parts(sheet, ends)
    has_clock = any(usable[place].clock for place in start)
    are_ends = not has_clock and bool(end) and not (start and usable[end[0]].days)
    if are_ends:
        start, end = start + end, []
    if not start:
        raise InputError(f"line {sheet.headings.line}: no column says when each price holds")
    hours = [p for p in words if p not in stamps and _HOUR_HEADING.fullmatch(words[p])]
    hour_number = hours[0] if hours and not has_clock and not are_ends else None
    has_offsets = any(clock.zone for place in start if (clock := usable[place].clock))
    try:
        zone = _zone(sheet, start, usual_zone, has_offsets)
    except InputError as error:
        raise InputError(f"line {sheet.headings.line}: {error}") from None
    zones = {place for place in words if _ZONE_HEADING.fullmatch(words[place])}
    taken = {*stamps, *hours, *zones}
    return TimeColumns(start, end, are_ends, hour_number, zone, has_offsets, taken)


def _form(stamp: Stamp) -> tuple[bool, bool]:
    return bool(stamp.days), bool(stamp.clock)


def _spaced(heading: str) -> str:
    return re.sub("(?<=[a-z])(?=[A-Z])", " ", heading).lower()


def _parts(sheet: Sheet, stamps: dict[int, Stamp]) -> list[int]:
    """The columns that make up one time. Of a local time and one in UTC, the latter is surer."""
    whole = [place for place, stamp in stamps.items() if stamp.days and stamp.clock]
    dates = [place for place, stamp in stamps.items() if stamp.days]
    clocks = [place for place, stamp in stamps.items() if not stamp.days]
    for place in whole:
        clock = stamps[place].clock
        if (clock and clock.zone) or "utc" in sheet.headings.cell(place).lower():
            return [place]
    # A spreadsheet may save a date as its midnight, beside the column with the time of day.
    if whole and not (clocks and _is_always_midnight(sheet, whole[0])):
        return whole[:1]
    return dates[:1] + clocks[:1]


def _is_always_midnight(sheet: Sheet, place: int) -> bool:
    stamps = (stamp for row in sheet.sample for stamp in stamps_in(row.cell(place)))
    return not any(stamp.clock and stamp.clock.seconds for stamp in stamps)


def _zone(
    sheet: Sheet, start: list[int], usual: Optional[tzinfo], has_offsets: bool
) -> Optional[tzinfo]:
    heading = " ".join(sheet.headings.cell(place) for place in start)
    in_rows = {
        row.cell(place)
        for place in range(sheet.width)
        if _ZONE_HEADING.fullmatch(_spaced(sheet.headings.cell(place)))
        for row in sheet.rows
    }
    if named := zone_in(re.sub("(?<=[a-z])(?=UTC)", " ", heading)):
        return named
    in_column = {zone_in(cell) for cell in in_rows if cell}
    if len(in_column) == 1 and None not in in_column:
        return in_column.pop()
    if usual or has_offsets:
        return usual
    if in_column or _SOME_ZONE.search(heading):
        raise InputError(
            "the file names a time zone that clues does not know, or several; "
            "set [report] prices_timezone, as in America/New_York"
        )
    for row in sheet.remarks[:200]:
        text = " ".join(row.cells)
        if not _MISLEADING.search(text) and (named := zone_in(text)):
            return named
    custom = customs_of(sheet).zone
    return named_zone(custom) if custom else None
