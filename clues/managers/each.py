"""For drain and resume scripts that change nodes one at a time."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from clues.managers.plugin_io import CommandError


def for_each(names: Iterable[str], change: Callable[[str], None]) -> None:
    """Changes every node even if some fail, and then reports all the failures together."""
    failures = []
    for name in names:
        try:
            change(name)
        except CommandError as error:
            failures.append(f"{name}: {error}")
    if failures:
        raise CommandError("; ".join(failures))
