"""Dates as people type them, and as spreadsheets save them."""

from __future__ import annotations

import re
from datetime import date
from typing import NamedTuple, Optional

from clues.base.errors import InputError

# Each month's names in English, German, Spanish and French.
_MONTHS = (
    "january januar enero janvier",
    "february februar febrero février",
    "march märz mrz marzo mars",
    "april abril avril",
    "may mai mayo",
    "june juni junio juin",
    "july juli julio juillet",
    "august agosto août",
    "september septiembre septembre",
    "october oktober octubre octobre",
    "november noviembre novembre",
    "december dezember diciembre décembre",
)
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]{0,6}\.?,? )?"
_ORDINAL = r"[0-9]{1,2}(?:st|nd|rd|th)?"
_MONTH = r"[^\W\d_]{3,10}"
_YEAR = r"(?:[0-9]{4}|[0-9]{2})"
_SPELLINGS = (
    r"[0-9]{4}[-/.][0-9]{1,2}[-/.][0-9]{1,2}",
    r"(?:19|20)[0-9]{6}",
    rf"[0-9]{{1,2}}(?:\. ?[0-9]{{1,2}}\. ?|/[0-9]{{1,2}}/){_YEAR}",
    r"[0-9]{1,2}-[0-9]{1,2}-[0-9]{4}",
    rf"{_ORDINAL}\.?[-/ ]?(?:of )?{_MONTH}\.?,?[-/ ]?{_YEAR}",
    rf"{_MONTH}\.?[- ]{_ORDINAL}(?:, ?|[- ])[0-9]{{4}}",
    rf"[0-9]{{4}}[- ]{_MONTH}[- ][0-9]{{1,2}}",
)
# The digits of a time of day must not be taken for a short year, as in `15 Jan 08:00`.
DATE = re.compile(rf"{_WEEKDAY}({'|'.join(_SPELLINGS)})(?![0-9:])", re.IGNORECASE)


class DateReadings(NamedTuple):
    """The same date twice, unless it is written like 03/04/2027. None is no such day."""

    day_first: Optional[date]
    month_first: Optional[date]


def parse_date(text: str) -> date:
    found = DATE.fullmatch(" ".join(text.split()))
    if not found:
        raise InputError(f"{text[:60]!r} is not a date such as 2027-01-15 or 15 Jan 2027")
    days = [day for day in readings(found[1]) if day]
    if not days:
        raise InputError(f"{text[:60]!r} is not a day of the calendar, from 1970 to 2199")
    if days[0] != days[-1]:
        raise InputError(
            f"{text[:60]!r} could have the day or the month first; "
            f"write it as {days[0]} or {days[-1]}"
        )
    return days[0]


def readings(text: str) -> DateReadings:
    """What the first group of a match of `DATE` may mean."""
    numbers = re.findall("[0-9]+", text)
    if len(numbers) == 1:
        day = _day(text[:4], int(text[4:6]), text[6:])
    elif len(numbers) == 2:
        year, number = numbers if len(numbers[0]) == 4 else reversed(numbers)
        day = _day(year, _month(re.findall(_MONTH, text)[0]), number)
    elif len(numbers[0]) == 4:
        day = _day(numbers[0], int(numbers[1]), numbers[2])
    else:
        first, second, year = numbers
        day = _day(year, int(second), first)
        if "." not in text:  # with dots, the day comes first everywhere
            return DateReadings(day, _day(year, int(first), second))
    return DateReadings(day, day)


def _month(word: str) -> int:
    """0 if it is none, or could be either of two."""
    fitting = [n for n, names in enumerate(_MONTHS, 1) if f" {word.lower()}" in f" {names}"]
    return fitting[0] if len(fitting) == 1 else 0


def _day(year: str, month: int, day: str) -> Optional[date]:
    whole_year = int(year) + (2000 if len(year) == 2 else 0)
    try:
        return date(whole_year, month, int(day)) if 1970 <= whole_year < 2200 else None
    except ValueError:
        return None
