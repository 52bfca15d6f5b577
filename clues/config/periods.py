"""The days, hours and dates of a schedule or a tariff."""

from __future__ import annotations

import re
from datetime import date

from clues.base.dates import DATE, parse_date
from clues.base.errors import InputError
from clues.config.node_names import without_quotes

_DAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_SETS_OF_DAYS = {
    r"\b(week|work) ?days?\b": "mon-fri",
    r"\bweek ?ends?\b": "sat-sun",
    r"\b(daily|every ?day|all)\b": "mon-sun",
}
_TO = re.compile(r"[-\u2013\u2014]|\bto\b")
_TIME = re.compile(r"([0-9]{1,2})(?:[:.]([0-5][0-9])(?::00)?)? ?(?:([ap])\.?m\.?)?")
_NAMED_TIMES = {"noon": "12pm", "midnight": "12am"}
_DAY = 24 * 60
_RANGE = re.compile(r" ?(?:\.{2,3}|--?|[/\u2013\u2014\u2026]|to|until|through) ?", re.IGNORECASE)
_BETWEEN_DATES = re.compile(r"[ ,;]*(?:and )?", re.IGNORECASE)
MAX_DATES = 1000


def parse_days(text: str) -> frozenset[int]:
    """Monday is 0."""
    words = text.lower()
    for pattern, span in _SETS_OF_DAYS.items():
        words = re.sub(pattern, span, words)
    days: set[int] = set()
    for item in "-".join(_ends(words)).replace(",", " ").split() or [""]:
        start, dash, end = item.partition("-")
        first, last = _day(start), _day(end if dash else start)
        days.update((first + step) % 7 for step in range((last - first) % 7 + 1))
    return frozenset(days)


def parse_hours(text: str) -> tuple[int, int]:
    """The start and the end, in minutes after midnight."""
    times = [_TIME.fullmatch(_NAMED_TIMES.get(end, end)) for end in _ends(text.lower())]
    not_a_period = InputError(f"{text[:60]!r} is not a period such as 08:00-18:00 or 8am-6pm")
    if len(times) != 2 or not times[0] or not times[1]:
        raise not_a_period
    first, last = times[0], times[1]
    start, end = _minutes(first), _minutes(last)
    if start is None or end is None or start == _DAY:
        raise not_a_period
    # `1-5pm` and `9-5` most likely mean an afternoon, which the 24-hour clock would not give.
    one_has_am_or_pm = (first[3] or last[3]) and (_either_half(first) or _either_half(last))
    if one_has_am_or_pm or (_either_half(last) and end < start < 13 * 60):
        raise InputError(
            f"{text[:60]!r} could mean morning or afternoon; write it as 09:00-17:00 or 9am-5pm"
        )
    return start, end


def parse_dates(text: str) -> tuple[tuple[date, date], ...]:
    """The first and the last day of each range. A single date is both."""
    # A date may hold commas, spaces and dashes itself, so the list cannot be split at those.
    text = " ".join(without_quotes(text).split())
    ranges: list[tuple[date, date]] = []
    place = 0
    while place < len(text) or not ranges:
        first, place = _date_at(text, place)
        last = first
        if dash := _RANGE.match(text, place):
            last, place = _date_at(text, dash.end())
        if last < first:
            raise InputError(f"the range from {first} to {last} ends before it begins")
        ranges.append((first, last))
        if len(ranges) > MAX_DATES:
            raise InputError(f"has more than {MAX_DATES} dates and ranges")
        if separator := _BETWEEN_DATES.match(text, place):
            place = separator.end()
    return tuple(sorted(ranges))


def _date_at(text: str, place: int) -> tuple[date, int]:
    found = DATE.match(text, place)
    if not found:
        raise InputError(
            f"expected a date with its year, not {text[place : place + 60]!r}; "
            "write them as 2027-01-15, 2027-08-01 to 2027-08-31"
        )
    return parse_date(found[0]), found.end()


def _ends(text: str) -> list[str]:
    return [end.strip() for end in _TO.split(text)]


def _day(word: str) -> int:
    for number, day in enumerate(_DAYS):
        if len(word) >= 3 and f"{day}s".startswith(word):
            return number
    raise InputError(f"{word[:60]!r} is not a day; write mon-fri, or sat,sun")


def _minutes(time: re.Match[str]) -> int | None:
    hour = int(time[1])
    if time[3]:
        if not 1 <= hour <= 12:
            return None
        hour = hour % 12 + (12 if time[3] == "p" else 0)
    minutes = hour * 60 + int(time[2] or 0)
    return minutes if minutes <= _DAY else None


def _either_half(time: re.Match[str]) -> bool:
    return not time[3] and not time[1].startswith("0") and int(time[1]) <= 12
