"""The [report] and [tariff] sections. Field names are the configuration's keys."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import tzinfo
from typing import Optional

from clues.base.errors import InputError
from clues.model.periods import Weekly
from clues.model.settings import Seconds

RATES = ("price", "co2_per_kwh")  # what a tariff, the prices file and [report] each give


@dataclass(frozen=True)
class Tariff(Weekly):
    """What a kWh costs in certain hours. What it leaves out falls to the next tariff."""

    price: Optional[float] = None
    co2_per_kwh: Optional[float] = None

    def __post_init__(self) -> None:
        if self.price is None and self.co2_per_kwh is None:
            raise InputError("needs a price, a co2_per_kwh or both")
        for key in RATES:
            if not abs(getattr(self, key) or 0) < 1e12:
                raise InputError(f"{key}: must be below 1e12")


@dataclass(frozen=True)
class ReportSettings:
    price: float = 0.091  # of a kWh
    currency: str = "EUR"
    co2_per_kwh: float = 0.25  # kg
    base_watts: float = 0  # what stays on with every node off: head node, switches, storage
    retention: Seconds = 90 * 86400  # of decisions and single intervals; totals are kept for good
    pue: float = 1  # what the building draws for each watt of the computers
    prices_file: str = ""
    prices_series: tuple[str, ...] = ()  # words of the headings or rows to read, among several
    prices_timezone: Optional[tzinfo] = None  # of a file that names none; otherwise the machine's
    tariffs: tuple[Tariff, ...] = ()  # not a key: the [tariff] sections

    def __post_init__(self) -> None:
        for key in ("price", "co2_per_kwh", "base_watts", "retention"):
            if not 0 <= getattr(self, key) < 1e12:
                raise InputError(f"{key} must be a number from 0 to below 1e12")
        if not self.retention:
            raise InputError("retention must be more than 0")
        if not 1 <= self.pue <= 10:
            raise InputError("pue: must be from 1 to 10; with 40% more for cooling, it is 1.4")
