"""Limits that callers share, so that no one of them can shut out the rest."""

from __future__ import annotations

import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from clues.client import BUSY, Refused

SHARE = 3 / 4  # one caller may hold this much of what the others leave


class Shares:
    """Places that are held for long, so nobody waits for one."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._lock = threading.Lock()
        self.held: Counter[str] = Counter()  # by caller
        self.total = 0

    def has_room_for(self, caller: str) -> bool:
        own = self.held[caller]
        return own < SHARE * (self._limit - self.total + own)

    def take(self, caller: str, past_share: bool = False) -> bool:
        with self._lock:
            if not (past_share or self.has_room_for(caller)):
                return False
            self.held[caller] += 1
            self.total += 1
            return True

    def give_back(self, caller: str) -> None:
        with self._lock:
            self.held[caller] -= 1
            self.total -= 1
            if not self.held[caller]:
                del self.held[caller]


class QueuedShares:
    """A few places that are soon free again. Each caller queues first for its own share of them."""

    def __init__(self, limit: int, what: str) -> None:
        self._what = what
        self._places = threading.Semaphore(limit)
        self._share = max(1, int(SHARE * limit))
        self._lock = threading.Lock()
        self._shares: dict[str, threading.Semaphore] = {}
        self._present: Counter[str] = Counter()

    @contextmanager
    def turn(self, caller: str, timeout: float) -> Iterator[None]:
        deadline = time.monotonic() + timeout
        with self._lock:
            self._present[caller] += 1
            share = self._shares.setdefault(caller, threading.Semaphore(self._share))
        try:
            with self._acquired(share, deadline), self._acquired(self._places, deadline):
                yield
        finally:
            with self._lock:
                self._present[caller] -= 1
                if not self._present[caller]:
                    del self._present[caller], self._shares[caller]

    @contextmanager
    def _acquired(self, places: threading.Semaphore, deadline: float) -> Iterator[None]:
        if not places.acquire(timeout=max(0, deadline - time.monotonic())):
            raise Refused(BUSY, f"too many {self._what} at once; try again")
        try:
            yield
        finally:
            places.release()
