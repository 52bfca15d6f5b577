"""What the readers of job logs have in common."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple, Optional, Union

from clues.base.errors import InputError

Lines = Iterator[tuple[int, str]]  # numbered from 1

# No count, duration or epoch time in a log comes near this.
LARGEST = 1e10


class JobRow(NamedTuple):
    """A job that ran. Zero stands for what the log does not say."""

    submit: float
    run: float
    walltime: float
    processors: float
    user: str
    nodes: float = 0
    start: Optional[float] = None


class LoggedCluster(NamedTuple):
    """The cluster that a log's header describes. Zero is unknown."""

    nodes: int = 0
    processors: int = 0


# A string is the cause for which a row is skipped.
LogEntry = Union[JobRow, LoggedCluster, str]


def number(text: str, line: int, field: str) -> float:
    try:
        value = float(text)
    except ValueError:
        raise bad_value(line, field, text, "a number") from None
    if not abs(value) < LARGEST:
        raise bad_value(line, field, text, f"a number below {LARGEST:.0e}")
    return value


def bad_value(line: int, field: str, text: str, expected: str) -> InputError:
    return InputError(f"line {line}: {field} is {text[:40]!r}, not {expected}")
