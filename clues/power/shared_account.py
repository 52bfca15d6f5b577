"""Many BMCs may check one account in a directory, which then counts the refusals of them all."""

from __future__ import annotations

import threading
from collections.abc import Hashable

MOST_REFUSALS = 3  # in a row, by different BMCs
PAUSE = 600.0  # seconds between tries after that


class SharedAccount:
    """One user and password. A rack with another password must not stop the others' readings, so
    BMCs that have accepted it go on being asked until they too begin to refuse."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._accepting: set[int] = set()
        self._refusals = self._turned = 0  # the latter by BMCs that had accepted it
        self._next_try = 0.0

    def admits_reading(self, bmc: Hashable, now: float) -> bool:
        with self._lock:
            is_known = hash(bmc) in self._accepting
            if (self._turned if is_known else self._refusals) < MOST_REFUSALS:
                return True
            if now < self._next_try:
                return False
            self._next_try = now + PAUSE
            return True

    def note_accepted(self, bmc: Hashable) -> None:
        with self._lock:
            self._accepting.add(hash(bmc))
            self._refusals = self._turned = 0

    def note_refused(self, bmc: Hashable, now: float) -> None:
        with self._lock:
            self._turned += hash(bmc) in self._accepting
            self._accepting.discard(hash(bmc))
            self._refusals, self._next_try = self._refusals + 1, now + PAUSE
