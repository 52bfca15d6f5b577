"""What a check reports."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Literal, NamedTuple


class Finding(NamedTuple):
    level: Literal["ok", "warning", "error"]
    check: str
    text: str
    mend: str = ""
    nodes: tuple[str, ...] = ()  # if it concerns only these


def ok(check: str, text: str, nodes: Iterable[str] = ()) -> Finding:
    return Finding("ok", check, text, "", tuple(nodes))


def warning(check: str, text: str, mend: str, nodes: Iterable[str] = ()) -> Finding:
    return Finding("warning", check, text, mend, tuple(nodes))


def error(check: str, text: str, mend: str, nodes: Iterable[str] = ()) -> Finding:
    return Finding("error", check, text, mend, tuple(nodes))
