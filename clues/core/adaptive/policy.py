"""How many nodes of a pool to keep warm."""

from __future__ import annotations

import math
from typing import Any, Optional

from clues.core.model import Job, Reason
from clues.core.pools import Pool, Warmth


class Adaptive:
    def __init__(self, wait_weight: float, saved: Optional[dict[str, Any]] = None) -> None:
        self.wait_weight = wait_weight
        self._last_job = float((saved or {}).get("last_job", 0))

    def job_changed(self, manager: str, old: Optional[Job], new: Optional[Job], now: float) -> None:
        self._last_job = now

    def warmth(self, pool: Pool, now: float) -> Warmth:
        until = self._last_job + 3 * pool.boot_time * self.wait_weight
        if now < until:
            return Warmth(0, pool.size, until, Reason("expected", "a job has just come or gone"))
        return Warmth(0, 0, math.inf, Reason("unexpected", "no job is expected soon"))

    def save(self) -> dict[str, Any]:
        return {"last_job": self._last_job}
