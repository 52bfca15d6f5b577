"""The prices file: what it gives for each stretch of time, read again when it changes."""

from __future__ import annotations

from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from datetime import tzinfo
from functools import lru_cache, partial
from pathlib import Path
from statistics import median
from typing import NamedTuple, Optional

from clues.base.errors import InputError
from clues.base.text import plain
from clues.power.file_cache import FileCache
from clues.report.price_table.cells import shown
from clues.report.price_table.columns import RateColumn, choose, values_in
from clues.report.price_table.numbers import is_gap, numeral
from clues.report.price_table.sheet import Sheet, SheetRow, read_sheet
from clues.report.price_table.time_columns import TimeColumns, time_columns, with_clock_times
from clues.report.price_table.timeline import stretches_of
from clues.report.price_table.units import PRICE, is_in
from clues.report.settings import RATES, ReportSettings
from clues.report.stretches import Stretch, joined

# In these currencies no market has kept up such a price for a kWh.
_DEAR, _STRONG_CURRENCIES = 3, ("EUR", "GBP", "CHF", "USD")


class FileRates(NamedTuple):
    """One column, in whole money or kg for a kWh."""

    source: str  # its heading, and the unit that it was read in
    starts: Sequence[float]
    values: Sequence[float]
    covered: list[Stretch]

    def changes(self, start: float, end: float) -> Iterator[tuple[float, float]]:
        """From `start` to `end`, which must lie within one covered stretch."""
        first, after = bisect_right(self.starts, start), bisect_left(self.starts, end)
        yield start, self.values[first - 1]
        yield from zip(self.starts[first:after], self.values[first:after])


class PricesFile(NamedTuple):
    rates: dict[str, FileRates]  # by the keys `price` and `co2_per_kwh`
    about_times: str  # a sentence on how they were read
    warnings: list[str]


class FileSummary(NamedTuple):
    """For `doctor`."""

    sentences: list[str]
    warnings: list[str]


def read_prices(settings: ReportSettings) -> PricesFile:
    path = Path(settings.prices_file)
    try:
        # Opening a pipe would wait for ever.
        if path.is_fifo():
            raise InputError(f"{path} is a pipe")
        return _cache(settings.currency, settings.prices_series, settings.prices_timezone).get(path)
    except OSError as error:
        raise InputError(f"prices_file: cannot read {path}: {error.strerror}") from None
    except InputError as error:
        raise InputError(f"prices_file: {error}") from None


def describe_prices(settings: ReportSettings, now: float) -> FileSummary:
    """What the file holds and how it was read. Raises InputError if it cannot be used."""
    file = read_prices(settings)
    sentences, warnings = [], list(file.warnings)
    for rate, rates in file.rates.items():
        noun, unit = ("Prices", settings.currency) if rate == PRICE else ("CO2 figures", "kg")
        first, last = rates.covered[0][0], rates.covered[-1][1]
        missing = last - first - sum(end - start for start, end in rates.covered)
        gaps = f", but for {missing / 3600:,.6g} h" if missing else ""
        sentences.append(
            f"{noun} ({rates.source}) run from {shown(first, None)} to {shown(last, None)}{gaps}, "
            f"and lie between {min(rates.values):g} and {max(rates.values):g} {unit} for a kWh."
        )
        if last < now:
            warnings.append(
                f"{noun} end at {shown(last, None)}; since then the tariffs and [report] apply."
            )
    return FileSummary([*sentences, file.about_times], warnings)


def parse_prices(
    text: str, currency: str = "EUR", series: Sequence[str] = (), zone: Optional[tzinfo] = None
) -> PricesFile:
    sheet = with_clock_times(read_sheet(text))
    times = time_columns(sheet, zone)
    sheet, columns = choose(sheet, times.taken, series, currency)
    values = values_in(sheet, columns, currency)
    has_value = [any(value is not None for value in row) for row in zip(*values.values())]
    stretches = stretches_of(sheet, times, has_value)
    rates = {
        rate: _rates(sheet, times, columns[rate], stretches, values[rate])
        for rate in RATES
        if rate in values
    }
    return PricesFile(rates, _about_times(times), list(_doubts(rates, currency)))


@lru_cache(maxsize=1)
def _cache(currency: str, series: Sequence[str], zone: Optional[tzinfo]) -> FileCache[PricesFile]:
    return FileCache(partial(parse_prices, currency=currency, series=series, zone=zone))


def _rates(
    sheet: Sheet,
    times: TimeColumns,
    column: RateColumn,
    stretches: Sequence[Optional[Stretch]],
    values: Sequence[Optional[float]],
) -> FileRates:
    """Rows may overlap, as they do where downloads were joined, but must then agree."""
    rows = sorted(
        (stretch, row, value)
        for stretch, row, value in zip(stretches, sheet.rows, values)
        if stretch and value is not None
    )
    starts, kept = array("d"), array("d")
    reached, reached_by = float("-inf"), sheet.rows[0]
    for (start, end), row, value in rows:
        if start >= reached:
            starts.append(start)
            kept.append(value)
        elif value != kept[-1]:
            raise _disagreement(sheet, times, *sorted([reached_by, row]))
        if end > reached:
            reached, reached_by = end, row
    heading = f"{plain(column.heading[:80])!r}, " if column.heading else ""
    covered = joined(stretch for stretch, _, _ in rows)
    return FileRates(f"{heading}read {column.unit}", starts, kept, covered)


def _disagreement(sheet: Sheet, times: TimeColumns, one: SheetRow, other: SheetRow) -> InputError:
    advice = (
        "Remove one. If the clocks were put back then, the file is in another time zone than "
        "its heading, [report] prices_timezone or this machine has"
    )
    for place, (first, second) in enumerate(zip(one.cells, other.cells)):
        is_label = place not in times.taken and not is_gap(first) and not numeral(first)
        if is_label and first != second:
            advice = (
                f"One is for {first[:60]!r} and one for {second[:60]!r}: "
                "set [report] prices_series to the one that you mean"
            )
            break
    return InputError(
        f"line {other.line}: line {one.line} has another value for the same time, "
        f"{one.cell(sheet.date_column)[:60]}. {advice}"
    )


def _about_times(times: TimeColumns) -> str:
    ends = " Each is the end of its row." if times.are_ends else ""
    if times.has_offsets:
        return f"The file's times carry their own zone.{ends}"
    if times.zone:
        return f"The file's times are read as those of {times.zone}.{ends}"
    return f"The file names no time zone, so its times are read as this machine's.{ends}"


def _doubts(rates: dict[str, FileRates], currency: str) -> Iterator[str]:
    if PRICE in rates and any(is_in(strong, currency) for strong in _STRONG_CURRENCIES):
        usual = median(rates[PRICE].values)
        if usual > _DEAR:
            yield (
                f"The file's usual price is {usual:g} {currency} for a kWh, which is unlikely. If "
                "it is for a MWh or in cents, say so in the heading, as in EUR/MWh or ct/kWh."
            )
