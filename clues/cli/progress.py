"""A line on a terminal that shows how far a long task has come."""

from __future__ import annotations

import sys

_BAR_WIDTH = 40


class ProgressLine:
    """Writes to standard error, if that is a terminal, and clears the line on leaving."""

    def __init__(self) -> None:
        self._wanted = sys.stderr.isatty()
        self._shown = ""

    def __enter__(self) -> ProgressLine:
        return self

    def __exit__(self, *_: object) -> None:
        if self._shown:
            print(f"\r{' ' * len(self._shown)}\r", end="", file=sys.stderr, flush=True)

    def bar(self, task: str, done: float) -> None:
        self._show(f"[{'#' * round(done * _BAR_WIDTH):.<{_BAR_WIDTH}}] {done:4.0%} {task}")

    def rows(self, count: int) -> None:
        """For a pipe, whose length is not known."""
        self._show(f"{count:,} rows read")

    def _show(self, text: str) -> None:
        text = text.ljust(len(self._shown))
        if self._wanted and text != self._shown:
            self._shown = text
            print(f"\r{text}", end="", file=sys.stderr, flush=True)
