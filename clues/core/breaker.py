"""When boot after boot fails, the cause is a boot server or the like, and not the nodes."""

from __future__ import annotations

from math import inf

from clues.model.actions import Reason

TRIPS_AT = 10  # failed boots in a row, on different hosts
PROBE_INTERVAL = 300.0  # or boot_timeout, if that is shorter

OPEN = Reason(
    "breaker_open",
    f"boots failed on {TRIPS_AT} nodes in a row, so nothing is powered off "
    "and one boot is tried now and then; a good boot or `clues resume` ends this",
)
CLOSED = Reason("breaker_closed", "the breaker is closed, so boots and power-offs go on")


class Breaker:
    def __init__(self, failed: list[str]) -> None:
        self.failed = failed  # hosts, since the last good boot
        self.probe_at = -inf

    @property
    def open(self) -> bool:
        return len(self.failed) >= TRIPS_AT

    def note_failure(self, host: str, now: float, boot_timeout: float) -> None:
        if host not in self.failed and not self.open:
            self.failed.append(host)
        self.probe_at = now + min(PROBE_INTERVAL, boot_timeout)
