"""A cell that holds a date, a time of day, both, or a range of them."""

from __future__ import annotations

import re
from datetime import date, datetime, timedelta, timezone, tzinfo
from functools import lru_cache
from typing import NamedTuple, Optional
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from clues.base.dates import DATE, DateReadings, readings
from clues.base.errors import InputError

# Markets write CET all year and mean the clocks of Central Europe. So the name gives the zone,
# and matters beyond that only in the hour that is repeated: 0 is its first pass, 1 its second.
_ZONE_NAMES = {
    "CET": ("Europe/Berlin", 1),
    "CEST": ("Europe/Berlin", 0),
    "MEZ": ("Europe/Berlin", 1),
    "MESZ": ("Europe/Berlin", 0),
    "EET": ("Europe/Helsinki", 1),
    "EEST": ("Europe/Helsinki", 0),
    "WET": ("Europe/Lisbon", 1),
    "WEST": ("Europe/Lisbon", 0),
    "BST": ("Europe/London", 0),
}
_OFFSET = r"([-+\u2212])([01]?[0-9])(?::?([0-5][0-9]))?"
_AREAS = "Africa|America|Asia|Atlantic|Australia|Europe|Indian|Pacific"
_ZONE = re.compile(
    rf"(?<![a-z])(?:(?P<place>(?-i:(?:{_AREAS})(?:/[A-Z][\w-]{{1,30}}){{1,2}}))"
    rf"|(?P<name>(?:GMT/)?(?:{'|'.join(_ZONE_NAMES)})(?P<both>/[a-z]{{3,4}})?)"
    rf"|(?:UTC|GMT)(?: ?{_OFFSET})?)(?![a-z])",
    re.IGNORECASE,
)
_CLOCK = re.compile(
    r"([0-9]{1,2})(?:[:.h]([0-5][0-9])(?:[:.]([0-5][0-9])(?:[.,][0-9]{1,9})?)?)?"
    r"(?: ?([ap])\.?m\.?| ?(?:h|uhr))?",
    re.IGNORECASE,
)
_COMPACT_CLOCK = re.compile(r"([0-9]{2})([0-5][0-9])([0-5][0-9])?()")
_BEFORE_CLOCK = re.compile(r"T|,? (?:at |- )?|[,_]", re.IGNORECASE)
_TO = re.compile(r" (?:[-/\u2013\u2014]|to|bis) |[\u2013\u2014]|(?<=Z)/|/(?=[0-9]{4}-)")
_HOUR_TO_HOUR = re.compile(r"(.*[ T]|)([0-9:.]{1,8})-([0-9:.]{1,8})")
_EPOCH = re.compile(r"([1-3][0-9]{9})(?:[0-9]{3}|\.0+)?")
_LONGEST = 100


class ClockReading(NamedTuple):
    seconds: int  # after midnight
    zone: Optional[tzinfo] = None
    fold: Optional[int] = None  # which pass of a repeated hour, if the cell says


class Stamp(NamedTuple):
    days: Optional[DateReadings]
    clock: Optional[ClockReading]


def stamps_in(cell: str) -> tuple[Stamp, ...]:
    """One for a time, two for a range, and none for anything else."""
    if len(cell) > _LONGEST or not cell:
        return ()
    if "-" in cell[-9:] and (hours := _HOUR_TO_HOUR.fullmatch(cell)) and _is_range(hours):
        parts = [hours[1] + hours[2], hours[3]]
    elif stamp := _stamp(cell, bare_hour=False):
        return (stamp,)
    else:
        parts = _TO.split(cell)
    if len(parts) != 2:
        return ()
    first, last = _stamp(parts[0].strip(), True), _stamp(parts[1].strip(), True)
    return (first, last) if first and last else ()


def has_date(cell: str) -> bool:
    return any(stamp.days for stamp in stamps_in(cell)[:1])


def zone_in(text: str) -> Optional[tzinfo]:
    """The zone that a heading names."""
    found = _ZONE.search(text)
    return _zone(found)[0] if found else None


def named_zone(name: str) -> tzinfo:
    try:
        return ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise InputError(f"the time zone {name} is unknown; is tzdata installed?") from None


def _is_range(hours: re.Match[str]) -> bool:
    """`08:00-09:00` is a range, but in `2027-01-15T08:00-05:00` the end is an offset."""
    if not hours[1]:
        return True
    first, last = _clock(hours[2], True), _clock(hours[3], True)
    if not first or not last or hours[1].endswith("T") or hours[2].count(":") == 2:
        return False
    return 0 < (last.seconds - first.seconds) % 86400 <= 3600


def _stamp(text: str, bare_hour: bool) -> Optional[Stamp]:
    if found := DATE.match(text):
        rest = text[found.end() :]
        if not rest:
            return Stamp(_days(found[1]), None)
        gap = _BEFORE_CLOCK.match(rest)
        clock = _clock(rest[gap.end() :], True) if gap else None
        return Stamp(_days(found[1]), clock) if clock else None
    if found := _EPOCH.fullmatch(text):
        days, seconds = divmod(int(found[1]), 86400)
        day = date(1970, 1, 1) + timedelta(days=days)
        return Stamp(DateReadings(day, day), ClockReading(seconds, timezone.utc))
    clock = _clock(text, bare_hour)
    return Stamp(None, clock) if clock else None


_days = lru_cache(maxsize=256)(readings)


@lru_cache(maxsize=2048)
def _clock(text: str, bare_hour: bool) -> Optional[ClockReading]:
    """Unless `bare_hour`, `8` and `8.15` are numbers and not times."""
    found = _COMPACT_CLOCK.match(text) or _CLOCK.match(text)
    if not found or not (bare_hour or re.search("[:hmHM]", found[0])):
        return None
    hour = int(found[1])
    if found[4]:
        if not 1 <= hour <= 12:
            return None
        hour = hour % 12 + (12 if found[4].lower() == "p" else 0)
    # A spreadsheet that adds up hours as fractions of a day ends at 00:59:59.
    seconds = hour * 3600 + int(found[2] or 0) * 60 + (60 if int(found[3] or 0) >= 30 else 0)
    if seconds > 86400:
        return None
    label = text[found.end() :].strip(" ()[]")
    if not label:
        return ClockReading(seconds)
    named = _ZONE.fullmatch("UTC" if label in "Zz" else label) or _ZONE.fullmatch(f"UTC{label}")
    return ClockReading(seconds, *_zone(named)) if named else None


def _zone(found: re.Match[str]) -> tuple[tzinfo, Optional[int]]:
    if found["place"]:
        return named_zone(found["place"]), None
    if found["name"]:
        names = found["name"].upper().split("/")
        place, fold = next(_ZONE_NAMES[name] for name in names if name in _ZONE_NAMES)
        return named_zone(place), fold if len(names) == 1 else None
    sign, hours, minutes = found.groups()[-3:]
    offset = timedelta(hours=int(hours or 0), minutes=int(minutes or 0))
    return timezone(offset if sign == "+" else -offset), None


def shown(time: float, zone: Optional[tzinfo]) -> str:
    return f"{datetime.fromtimestamp(time, zone):%Y-%m-%d %H:%M}"
