"""What a kWh cost at each moment: by the prices file, else a tariff, else [report]."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, Optional

from clues.model.prices import Prices, Steps
from clues.report.precedence import in_order
from clues.report.settings import RATES, ReportSettings, Tariff
from clues.report.stretches import Stretch, divide, times_held

if TYPE_CHECKING:
    from clues.report.prices_file import FileRates

_MOST_NAMED = 6  # tariffs in one note


class _Sources(NamedTuple):
    """One rate over a period, and the seconds for which each source gave it."""

    steps: Steps
    by_file: float
    by_tariff: list[tuple[Tariff, float]]
    by_default: float


def prices_between(settings: ReportSettings, start: float, end: float) -> Prices:
    """Raises InputError if the prices file cannot be used. `pue` is left to the caller."""
    end = max(end, start + 1)
    in_file: dict[str, FileRates] = {}
    about_file = []
    if settings.prices_file:
        # Most sites have no such file, and should not wait for its parser to be imported.
        from clues.report.prices_file import read_prices

        file = read_prices(settings)
        in_file, about_file = file.rates, [file.about_times, *file.warnings]
    steps, notes = [], []
    for rate in RATES:
        sources = _sources(settings, rate, in_file.get(rate), start, end)
        steps.append(sources.steps)
        notes.append(" ".join(_notes(settings, rate, in_file.get(rate), sources)))
    return Prices(steps[0], steps[1], notes + about_file)


def _sources(
    settings: ReportSettings, rate: str, in_file: Optional[FileRates], start: float, end: float
) -> _Sources:
    """Each source in turn fills what the stronger ones have left."""
    changes: list[tuple[float, float]] = []
    from_file, gaps = divide([(start, end)], in_file.covered if in_file else [])
    if in_file:
        for stretch in from_file:
            changes += in_file.changes(*stretch)
    by_tariff = []
    for tariff in in_order(settings.tariffs, rate):
        if not gaps:
            break
        held, gaps = divide(gaps, times_held(tariff, gaps[0][0], gaps[-1][1]))
        changes += [(time, getattr(tariff, rate)) for time, _ in held]
        if held:
            by_tariff.append((tariff, _seconds(held)))
    changes += [(time, getattr(settings, rate)) for time, _ in gaps]
    return _Sources(Steps(sorted(changes)), _seconds(from_file), by_tariff, _seconds(gaps))


def _seconds(stretches: Iterable[Stretch]) -> float:
    return sum(end - start for start, end in stretches)


def _notes(
    settings: ReportSettings, rate: str, in_file: Optional[FileRates], sources: _Sources
) -> Iterator[str]:
    noun, unit = ("price", settings.currency) if rate == "price" else ("CO2", "kg")
    flat = f"{getattr(settings, rate):g} {unit}"
    others = [
        f"{getattr(tariff, rate):g} {unit} for {_hours(seconds)} (tariff {tariff.name})"
        for tariff, seconds in sources.by_tariff
    ]
    if len(others) > _MOST_NAMED:
        total = sum(seconds for _, seconds in sources.by_tariff)
        others = [f"that of {len(others)} tariffs for {_hours(total)}"]
    if not others and not in_file:
        yield f"The {noun} of a kWh is a flat {flat}."
        return
    if sources.by_default:
        others.append(f"the flat {flat} for {_hours(sources.by_default)}")
    listed = ", ".join([*others[:-2], " and ".join(others[-2:])])
    if not in_file:
        yield f"The {noun} of a kWh is {listed}."
        return
    yield f"The {noun} of a kWh comes from {Path(settings.prices_file).name} ({in_file.source})."
    lacking = sources.by_default + sum(seconds for _, seconds in sources.by_tariff)
    if lacking:
        period = _hours(lacking + sources.by_file)
        yield f"The file lacks {_hours(lacking)} of the period's {period}, where it is {listed}."


def _hours(seconds: float) -> str:
    if seconds < 36:
        return "under a minute"
    return f"{seconds / 3600:,.2f}".rstrip("0").rstrip(".") + " h"
