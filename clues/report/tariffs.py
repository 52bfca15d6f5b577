"""What a kWh cost at each moment: by the prices file, else a tariff, else [report]."""

from __future__ import annotations

from clues.model.prices import Prices, Steps
from clues.report.precedence import in_order
from clues.report.settings import ReportSettings
from clues.report.stretches import divide, times_held


def prices_between(settings: ReportSettings, start: float, end: float) -> Prices:
    """Raises InputError if the prices file cannot be used."""
    end = max(end, start + 1)
    return Prices(
        _steps(settings, "price", start, end), _steps(settings, "co2_per_kwh", start, end)
    )


def _steps(settings: ReportSettings, rate: str, start: float, end: float) -> Steps:
    gaps = [(start, end)]
    changes = []
    for tariff in in_order(settings.tariffs, rate):
        if gaps:
            held, gaps = divide(gaps, times_held(tariff, gaps[0][0], gaps[-1][1]))
            changes += [(time, getattr(tariff, rate)) for time, _ in held]
    changes += [(time, getattr(settings, rate)) for time, _ in gaps]
    return Steps(sorted(changes))
