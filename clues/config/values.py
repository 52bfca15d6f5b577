"""Turns the text of a key into the value that its dataclass field declares."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from datetime import timezone, tzinfo
from functools import cache
from pathlib import Path
from typing import Any, Callable, Literal, Union, get_args, get_origin, get_type_hints

from clues.base.dates import parse_date
from clues.base.durations import parse_duration
from clues.base.errors import InputError
from clues.config.ini import suggestion
from clues.config.node_names import read_names, without_quotes
from clues.config.periods import parse_dates, parse_days, parse_hours
from clues.model.settings import Pace
from clues.report.settings import Tariff

_ON, _OFF = ("on", "yes", "true", "y", "1"), ("off", "no", "false", "n", "0")
_PATH_KEYS = ("_dir", "_file", "_table", "ready_check", "tls_cert", "tls_key", "tls_ca")
_NEVER_ZERO = ("poll_interval", "command_timeout", "boot_timeout", "poweroff_timeout")
_NUMBER = re.compile(r"\+?(?:[0-9]{1,12}(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9])?")
_WATTS = re.compile(rf"({_NUMBER.pattern})\s*(?:(|k|kilo|m|mega)w(?:atts?)?)?")
_ZONE = re.compile(r"[A-Za-z][\w+-]{0,39}(/[A-Za-z][\w+-]{0,39}){0,3}", re.ASCII)
_MULTIPLES = {"k": 1e3, "kilo": 1e3, "m": 1e6, "mega": 1e6}


class _Duration:
    """Stands for `Seconds`, which at run time is just `float`."""


def convert(owner: type, key: str, text: str, folder: Path) -> Any:
    if key in _BY_KEY:
        return _BY_KEY[key](text)
    if owner is Tariff and key == "price":
        return _signed_number(text)
    kind = _field_types(owner)[key]
    if get_origin(kind) is Union:
        kind = get_args(kind)[0]
    if key.endswith(_PATH_KEYS):
        if not text and key.endswith("_dir"):
            raise InputError("needs a folder")
        return kind(path_from(folder, text)) if text else ""
    if get_origin(kind) is Literal:
        return _choice(text, get_args(kind))
    if get_origin(kind) is tuple:
        return tuple(without_quotes(text).replace(",", " ").split())
    if key.endswith("_watts"):
        return parse_watts(text)
    value = _BY_TYPE[kind](text)
    if key in _NEVER_ZERO and not value:
        raise InputError("must be more than 0")
    return value


def path_from(folder: Path, text: str) -> str:
    """Resolves a path from the configuration's folder, so that the daemon and clients agree."""
    return str(folder / os.path.expanduser(text))


def machine_zone() -> tzinfo:
    from zoneinfo import ZoneInfo

    local = os.environ.get("TZ", "").lstrip(":") or "/etc/localtime"
    try:
        if not os.path.isabs(local):
            return _named_zone(local)
        _, in_database, name = os.path.realpath(local).partition("/zoneinfo/")
        if in_database:
            return ZoneInfo(name)
        if not os.path.exists(local):
            return timezone.utc
        with open(local, "rb") as file:
            return ZoneInfo.from_file(file)
    except (KeyError, ValueError, OSError):
        raise InputError(f"this machine's zone, {local}, is unknown; name one") from None


def _named_zone(name: str) -> tzinfo:
    """`zoneinfo` imports each part of a name that it lacks, so only a likely name may reach it."""
    from zoneinfo import ZoneInfo

    if not _ZONE.fullmatch(name):
        raise ValueError(name)
    return ZoneInfo(name)


@cache
def _field_types(owner: type) -> dict[str, Any]:
    return get_type_hints(owner, localns={"Seconds": _Duration})


def _choice(text: str, choices: Sequence[str]) -> str:
    for choice in choices:
        if choice.lower() == text.lower():
            return choice
    raise InputError(
        f"{text[:60]!r} is not one of {', '.join(choices)}{suggestion(text.lower(), choices)}"
    )


def _flag(text: str) -> bool:
    if text.lower() not in _ON + _OFF:
        raise InputError(f"{text[:60]!r} is neither on nor off")
    return text.lower() in _ON


def _count(text: str) -> int:
    if not re.fullmatch(r"\+?[0-9]{1,9}", text):
        raise InputError(f"{text[:60]!r} is not a whole number from 0 to 999999999")
    return int(text)


def parse_pace(text: str) -> Pace:
    found = re.fullmatch(r"\+?([0-9]{1,9})(\s*(?:/|per\s)\s*m(?:in|inute)?)?", text.strip().lower())
    if not found:
        raise InputError(f"{text[:60]!r} is neither a whole number nor a rate such as 300/min")
    return Pace(int(found[1]), bool(found[2])) if int(found[1]) else Pace()


def _number(text: str) -> float:
    if not _NUMBER.fullmatch(text):
        raise InputError(
            f"{text[:60]!r} is not a number of 0 or more; write it as 1234.5, with no comma or unit"
        )
    return float(text)


def _signed_number(text: str) -> float:
    negative = text.startswith(("-", "\u2212", "\u2013"))
    digits = text[1:] if negative else text
    if not _NUMBER.fullmatch(digits):
        raise InputError(
            f"{text[:60]!r} is not a number; write it as 0.25 or -0.01, with no comma or unit"
        )
    return -float(digits) if negative else float(digits)


def parse_watts(text: str) -> float:
    found = _WATTS.fullmatch(text.strip().lower())
    if not found:
        raise InputError(
            f"{text[:60]!r} is not a number of watts; write it as 350, 350W or 1.2kW, with no comma"
        )
    # Rounded, since 1.001 * 1000 falls just short of 1001.
    return round(float(found[1]) * _MULTIPLES.get(found[2], 1), 6)


def _zone(text: str) -> tzinfo:
    from zoneinfo import ZoneInfo, available_timezones

    if text.upper() == "UTC":
        return timezone.utc
    try:
        return _named_zone(text)
    except (KeyError, ValueError, OSError):
        known = {name.lower(): name for name in available_timezones()}
    if text.lower() in known:
        return ZoneInfo(known[text.lower()])
    hint = suggestion(text, known.values()) if known else "; install the tzdata package"
    raise InputError(f"{text[:60]!r} is not a time zone such as Europe/Madrid{hint}")


_BY_KEY: dict[str, Callable[[str], Any]] = {
    "nodes": lambda text: tuple(read_names(text)),
    "days": parse_days,
    "hours": parse_hours,
    "timezone": _zone,
    "from": parse_date,
    "until": parse_date,
    "dates": parse_dates,
    "prices_timezone": _zone,
    "prices_series": lambda text: tuple(filter(None, map(str.strip, text.split(",")))),
}
_BY_TYPE: dict[type, Callable[[str], Any]] = {
    str: str,
    bool: _flag,
    int: _count,
    Pace: parse_pace,
    float: _number,
    _Duration: parse_duration,
}
