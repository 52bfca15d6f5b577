"""The [report] section. Field names are the configuration's keys."""

from __future__ import annotations

from dataclasses import dataclass

from clues.base.errors import InputError
from clues.model.settings import Seconds


@dataclass(frozen=True)
class ReportSettings:
    price: float = 0.091  # of a kWh
    currency: str = "EUR"
    co2_per_kwh: float = 0.25  # kg
    base_watts: float = 0  # what stays on with every node off: head node, switches, storage
    retention: Seconds = 90 * 86400  # of decisions and single intervals; totals are kept for good

    def __post_init__(self) -> None:
        for key in ("price", "co2_per_kwh", "base_watts", "retention"):
            if not 0 <= getattr(self, key) < 1e12:
                raise InputError(f"{key} must be a number from 0 to below 1e12")
        if not self.retention:
            raise InputError("retention must be more than 0")
