"""Stretches of time, and those in which a tariff holds."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from datetime import date, datetime, time, tzinfo

from clues.model.periods import Weekly

Stretch = tuple[float, float]

_WEEK_MINUTES = 7 * 1440
WHOLE_WEEK = (1 << _WEEK_MINUTES) - 1
# A clock can be wrong by any amount, but the calendar is not followed beyond these.
FIRST_DAY, LAST_DAY = date(1969, 12, 31), date(2199, 12, 31)


def joined(stretches: Iterable[Stretch]) -> list[Stretch]:
    """In order, with those that touch or overlap made one."""
    whole: list[Stretch] = []
    for start, end in sorted(stretches):
        if whole and start <= whole[-1][1]:
            whole[-1] = (whole[-1][0], max(end, whole[-1][1]))
        elif start < end:
            whole.append((start, end))
    return whole


def divide(
    stretches: Sequence[Stretch], cover: Sequence[Stretch]
) -> tuple[list[Stretch], list[Stretch]]:
    """The parts of `stretches` inside `cover`, and those outside it. All are in order."""
    inside, outside = [], []
    index = 0
    for start, end in stretches:
        while index < len(cover) and cover[index][0] < end:
            opens, closes = cover[index]
            if closes > start:
                if opens > start:
                    outside.append((start, opens))
                inside.append((max(start, opens), min(end, closes)))
                start = closes
            if closes >= end:
                break
            index += 1
        if start < end:
            outside.append((start, end))
    return inside, outside


def minutes_of_week(tariff: Weekly) -> int:
    """Its days and hours, as one bit for each minute from Monday's midnight."""
    opens, closes = tariff.hours
    length = closes - opens + (1440 if closes <= opens else 0)
    bits = 0
    for day in tariff.days:
        bits |= ((1 << length) - 1) << (day * 1440 + opens)
    return (bits | bits >> _WEEK_MINUTES) & WHOLE_WEEK


def days_in_force(tariff: Weekly) -> list[Stretch]:
    """What its `from`, `until` and `dates` allow, in ordinals of days and without the end."""
    first, last = tariff.from_ or FIRST_DAY, tariff.until or LAST_DAY
    return joined(
        (max(first, start).toordinal(), min(last, end).toordinal() + 1)
        for start, end in tariff.dates or [(first, last)]
    )


def times_held(tariff: Weekly, start: float, end: float) -> list[Stretch]:
    """When it holds, between these times.

    A bill changes at midnight, so a tariff's dates cut through a night. A schedule's do not.
    """
    return joined(_times_held(tariff, start, end))


def midnight(ordinal: float, zone: tzinfo) -> float:
    return datetime.combine(date.fromordinal(int(ordinal)), time(), zone).timestamp()


def _times_held(tariff: Weekly, start: float, end: float) -> Iterator[Stretch]:
    every_week = replace(tariff, from_=None, until=None, dates=())
    at_all_hours = minutes_of_week(tariff) == WHOLE_WEEK
    for first, after in days_in_force(tariff):
        opens = max(start, midnight(first, tariff.timezone))
        closes = min(end, midnight(after, tariff.timezone))
        if at_all_hours:
            yield opens, closes
        elif opens < closes:
            for begins, ends in every_week.periods(opens, closes):
                yield max(opens, begins), min(closes, ends)
