"""What the pages need of the daemon."""

from __future__ import annotations

from collections.abc import Callable
from typing import Protocol, TypeVar

from clues.config import Config
from clues.core.engine import Engine

T = TypeVar("T")


class Source(Protocol):
    @property
    def config(self) -> Config: ...

    @property
    def queue_lag(self) -> float:
        """How long the last event waited for the engine."""

    def lag(self) -> float:
        """How long the engine has been behind by now. Never blocks."""

    def view(self, look: Callable[[Engine], T], /) -> T:
        """Runs `look` on the engine's thread."""
