"""Our mark in a node's comment (OpenPBS) or note (Torque), which keeps what stood there."""

from __future__ import annotations

import re
from collections.abc import Mapping

from clues.managers.kit import MARK, run

_MARKED = re.compile(rf"{re.escape(MARK)}(?: \(was: (.*)\))?", re.DOTALL)


def marked(note: str) -> str:
    note = unmarked(note)
    return f"{MARK} (was: {note})" if note else MARK


def is_marked(note: str) -> bool:
    """A note that someone has replaced or added to is theirs."""
    return bool(_MARKED.fullmatch(note))


def unmarked(note: str) -> str:
    found = _MARKED.fullmatch(note)
    return (found[1] or "") if found else note


def write_notes(flags: str, notes: Mapping[str, str]) -> None:
    """Run `pbsnodes FLAGS NOTE HOST...` once for each different note."""
    hosts: dict[str, list[str]] = {}
    for host, note in notes.items():
        hosts.setdefault(note, []).append(host)
    for note, names in hosts.items():
        run("pbsnodes", *flags.split(), note, *names)
