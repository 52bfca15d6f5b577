"""The meter of a driver that is an object of the caller's own, as in the demo and the tests."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from clues.power.meters.meter import Errand, MeterValue, NoReading, amount


class GivenMeter:
    """Calls `driver.read_meter(node)`, which returns the watts, or a pair of watts and joules."""

    def __init__(self, drivers: Callable[[str], Any]) -> None:
        self._drivers = drivers

    def exists(self, node: str) -> bool:
        return hasattr(self._drivers(node), "read_meter")

    def read(self, node: str, errand: Errand) -> MeterValue:
        given = self._drivers(node).read_meter(node)
        watts, joules = map(amount, given[:2] if isinstance(given, tuple) else (given, None))
        if watts is None and joules is None:
            raise NoReading(f"the meter gave {given!r}")
        return MeterValue(watts, joules)

    def shared_bmc(self, node: str) -> str:
        return ""
