"""Our mark in a node's comment (OpenPBS) or note (Torque). The earlier text is kept inside it."""

from __future__ import annotations

import re
from collections.abc import Mapping

from clues.managers.plugin_io import MARK, run

_MARKED = re.compile(rf"{re.escape(MARK)}(?: \(was: (.*)\))?", re.DOTALL)


def with_mark(note: str) -> str:
    note = without_mark(note)
    return f"{MARK} (was: {note})" if note else MARK


def has_mark(note: str) -> bool:
    """Whether the note is exactly our mark. One that someone has edited no longer counts."""
    return bool(_MARKED.fullmatch(note))


def without_mark(note: str) -> str:
    found = _MARKED.fullmatch(note)
    return (found[1] or "") if found else note


def write_notes(flags: str, notes: Mapping[str, str]) -> None:
    """Run `pbsnodes FLAGS NOTE HOST...` once for each different note."""
    hosts: dict[str, list[str]] = {}
    for host, note in notes.items():
        hosts.setdefault(note, []).append(host)
    for note, names in hosts.items():
        run("pbsnodes", *flags.split(), note, *names)
