"""The part of the daemon's time that callers with no login may have between them."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from clues.daemon.shares import QueuedShares

PART = 1 / 4  # of the time
SAVED_UP = 8.0  # seconds of quiet that count towards later answers, so that a burst need not wait
LONGEST_REST = 3.0  # an answer may have been slow only because the engine was busy


class Ration:
    """Callers take turns, one at a time, and the next one waits for as long as the last has cost.

    An answer about a large cluster holds the engine's thread, and then the interpreter while it is
    encoded. Any local user can ask in a loop, which must not hold up boots or an admin.
    """

    def __init__(
        self,
        now: Callable[[], float] = time.monotonic,
        sleep: Callable[[float], object] = time.sleep,
    ) -> None:
        self._now, self._sleep = now, sleep
        self._turns = QueuedShares(1, "questions from users with no login")
        self._next_at = now() - SAVED_UP

    @contextmanager
    def turn(self, caller: str, timeout: float) -> Iterator[None]:
        with self._turns.turn(caller, timeout):
            if (rest := self._next_at - self._now()) > 0:
                self._sleep(rest)
            began = self._now()
            try:
                yield
            finally:
                ended = self._now()
                paid_at = max(self._next_at, began - SAVED_UP) + (ended - began) / PART
                self._next_at = min(paid_at, ended + LONGEST_REST)
