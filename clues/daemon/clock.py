"""The engine's time, which no step of the system clock disturbs."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import Optional

_LEAST_STEP = 1  # seconds


class SteadyClock:
    def __init__(self, wall: Callable[[], float] = time.time) -> None:
        self._wall = wall
        self._start = wall() - time.monotonic()
        self._offset = 0.0

    def now(self) -> float:
        return self._start + time.monotonic()

    def step(self) -> Optional[float]:
        """If the system clock has jumped, returns how far ahead of `now` it is."""
        before, wall, after = self.now(), self._wall(), self.now()
        # Our clock is read before and after, so a delay between readings is not taken for a jump.
        if before - _LEAST_STEP < wall - self._offset < after + _LEAST_STEP:
            return None
        self._offset = wall - after
        return self._offset
