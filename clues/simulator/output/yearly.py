"""What the energy of a replay comes to in money and CO2, over its period and over a year."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Literal, NamedTuple, Optional

from clues.model.prices import Steps
from clues.report.settings import RATES, ReportSettings
from clues.report.tariffs import prices_between

DAY = 86400
DAYS_A_YEAR = 365
ROUGH_UNDER_DAYS = 28  # a few weeks say little about holidays and deadlines


class Amounts(NamedTuple):
    """With cooling, as in `clues report`. The names are JSON keys."""

    kwh: float
    money: float
    co2_kg: float


class Rate(NamedTuple):
    """The price of a kWh, or its CO2."""

    steps: Steps
    mean: float  # over the whole period
    source: Literal["given", "configured", "built in"]


class Pricing(NamedTuple):
    start: float
    end: float
    price: Rate
    co2: Rate
    currency: str
    pue: float
    notes: Sequence[str]  # sentences on where the rates come from

    @property
    def days(self) -> float:
        return (self.end - self.start) / DAY

    @property
    def has_year(self) -> bool:
        """Less than a day does not even hold a night."""
        return self.days >= 1

    @property
    def is_rough(self) -> bool:
        return self.days < ROUGH_UNDER_DAYS

    def in_period(self, kwh: Sequence[float]) -> Amounts:
        """`kwh` is the computers' energy in equal parts of the period, each at its mean rates."""
        length = (self.end - self.start) / len(kwh)
        starts = [self.start + index * length for index in range(len(kwh))]

        def charged(rate: Rate) -> float:
            return sum(part * rate.steps.mean(at, at + length) for at, part in zip(starts, kwh))

        totals = sum(kwh), charged(self.price), charged(self.co2)
        return Amounts(*(total * self.pue for total in totals))

    def in_year(self, kwh: Sequence[float]) -> Optional[Amounts]:
        if not self.has_year:
            return None
        return Amounts(*(total * DAYS_A_YEAR / self.days for total in self.in_period(kwh)))

    def shown(self, kwh: Sequence[float]) -> Amounts:
        """A year's, or the period's own where that is too short to scale."""
        return self.in_year(kwh) or self.in_period(kwh)


def pricing_of(
    site: ReportSettings, given: Mapping[str, float], start: float, end: float
) -> Pricing:
    """`given` has some of `RATES`. They win over [report], its tariffs and its prices file."""
    flat = prices_between(
        replace(site, tariffs=(), prices_file="", **given),  # type: ignore[arg-type]
        start,
        end,
    )
    own = flat if len(given) == len(RATES) else prices_between(site, start, end)
    rates, notes = [], []
    for index, key in enumerate(RATES):
        prices = flat if key in given else own
        steps = (prices.price, prices.co2)[index]
        rate = Rate(steps, steps.mean(start, end), "configured")
        if key in given:
            rate = rate._replace(source="given")
        elif steps.values == [getattr(ReportSettings, key)]:
            rate = rate._replace(source="built in")
        rates.append(rate)
        notes.append(prices.notes[index])
    notes += filter(None, own.notes[len(RATES) :])
    return Pricing(start, end, rates[0], rates[1], site.currency, site.pue, notes)
