"""Chooses the column of prices and that of CO2, and reads their values."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple, Optional

from clues.base.errors import InputError
from clues.report.price_table.exports import customs_of
from clues.report.price_table.numbers import marks_used, numeral, read_numerals, value_of
from clues.report.price_table.sheet import Sheet
from clues.report.price_table.units import (
    CO2,
    PRICE,
    Unit,
    currencies,
    is_in,
    names_a_ratio,
    unit_in,
)

_NOUNS = {PRICE: "prices", CO2: "CO2"}
_ABOUT_UNITS = re.compile(r"units?|einheit|currency|w.hrung", re.IGNORECASE)
_MOST_CO2 = 5  # kg for a kWh; lignite gives about 1.2


class RateColumn(NamedTuple):
    place: int
    heading: str
    unit: Unit


def choose(
    sheet: Sheet, taken: Collection[int], wanted: Sequence[str], currency: str
) -> tuple[Sheet, dict[str, RateColumn]]:
    """The rows to read, and each rate's column. `wanted` has words of headings or of rows."""
    columns = [each for each in _candidates(sheet, taken) if not each.unit.is_other]
    named: list[RateColumn] = []
    for words in wanted:
        matches = [each for each in columns if each.heading.lower() == words.lower()]
        matches = matches or [each for each in columns if _mention(words).search(each.heading)]
        named += matches
        if not matches:
            sheet = _only_rows_of(sheet, words, columns)
    filled = [each for each in columns if _has_numbers(sheet, each.place)]
    chosen: dict[str, RateColumn] = {}
    for rate in (CO2, PRICE):
        rivals = [each for each in named if (each.unit.rate or PRICE) == rate]
        # Several words narrow the choice, as `SE3, EUR` does.
        rivals = [each for each in rivals if named.count(each) == max(map(named.count, rivals))]
        rivals = _likeliest(rivals or [each for each in filled if each.unit.rate == rate], currency)
        if rate == PRICE and not rivals and not chosen:
            rivals = filled
        if rivals:
            column = _the_one(sheet, list(dict.fromkeys(rivals)), rate)
            _check_not_split(sheet, column, columns)
            chosen[rate] = column._replace(unit=_whole_unit(sheet, column, rate, taken, currency))
    if not chosen:
        raise InputError(
            f"line {sheet.headings.line}: no column has prices or CO2 in it; "
            "expected numbers under a heading such as Price (EUR/MWh) or gCO2/kWh"
        )
    return sheet, chosen


def values_in(
    sheet: Sheet, columns: dict[str, RateColumn], currency: str
) -> dict[str, list[Optional[float]]]:
    """For each row, in whole money or kg for a kWh. None is a gap."""
    numerals = {
        rate: read_numerals((row.line, row.cell(column.place)) for row in sheet.rows)
        for rate, column in columns.items()
    }
    marks = {rate: marks_used(each for _, each in read.values()) for rate, read in numerals.items()}
    # Where commas separate the cells, a point is a decimal point unless the file shows otherwise.
    elsewhere = set().union(*marks.values())
    values = {}
    for rate, column in columns.items():
        known = {}
        for cell, (line, found) in numerals[rate].items():
            usual = {"."} if sheet.separator == "," and "," not in cell else set()
            value = value_of(cell, line, found, marks[rate] or elsewhere or usual)
            known[cell] = value * column.unit.factor
            _check_currency(found.money, currency, line)
            if rate == CO2 and not 0 <= known[cell] <= _MOST_CO2:
                raise InputError(
                    f"line {line}: {cell} {column.unit} is no likely amount of CO2; "
                    "give the unit in the heading, as in gCO2/kWh"
                )
        if not known:
            raise InputError(f"line {sheet.headings.line}: {column.heading[:80]!r} has no numbers")
        values[rate] = [known.get(row.cell(column.place)) for row in sheet.rows]
    return values


def _candidates(sheet: Sheet, taken: Collection[int]) -> Iterator[RateColumn]:
    for place in range(sheet.width):
        heading = sheet.headings.cell(place)
        # A column with no heading among those that have one is a spreadsheet's row numbers.
        is_row_numbers = sheet.headings.cells and not heading and place < sheet.date_column
        if place not in taken and not is_row_numbers:
            yield RateColumn(place, heading, unit_in(heading))


def _has_numbers(sheet: Sheet, place: int) -> bool:
    if any(numeral(row.cell(place)) for row in sheet.sample):
        return True
    return any(map(numeral, {row.cell(place) for row in sheet.rows}))


def _mention(words: str) -> re.Pattern[str]:
    return re.compile(rf"(?<![^\W_]){re.escape(words)}(?![^\W_])", re.IGNORECASE)


def _only_rows_of(sheet: Sheet, words: str, columns: Sequence[RateColumn]) -> Sheet:
    """For a file with a row for each time and country, or each time and auction."""
    mention = _mention(words)
    for column in columns:
        cells = {row.cell(column.place) for row in sheet.rows}
        same = {cell for cell in cells if cell.lower() == words.lower()}
        same = same or {cell for cell in cells if mention.search(cell) and not numeral(cell)}
        if same:
            return sheet._replace(rows=[r for r in sheet.rows if r.cell(column.place) in same])
    raise InputError(
        f"line {sheet.headings.line}: no heading and no row has {words[:60]!r}, which [report] "
        f"prices_series asks for; the headings are {_listed(columns)}"
    )


def _likeliest(rivals: list[RateColumn], currency: str) -> list[RateColumn]:
    """Leaves out those that nobody would mean while there is another."""
    rivals = [each for each in rivals if each.unit.kwh] or rivals
    rivals = [each for each in rivals if is_in(each.unit.money, currency)] or rivals
    return [each for each in rivals if not _mention("export").search(each.heading)] or rivals


def _the_one(sheet: Sheet, rivals: Sequence[RateColumn], rate: str) -> RateColumn:
    if len(rivals) == 1:
        return rivals[0]
    place = f"line {sheet.headings.line}"
    if not any(each.heading for each in rivals):
        raise InputError(
            f"{place}: there are several numbers in a row, and no headings; "
            "add a first line such as time,price,co2"
        )
    raise InputError(
        f"{place}: several columns could have the {_NOUNS[rate]}: {_listed(rivals)}. "
        "Set [report] prices_series to words that only one of these headings has"
    )


def _check_not_split(sheet: Sheet, column: RateColumn, columns: Sequence[RateColumn]) -> None:
    """The half of `0,25` after its comma may have slipped under a heading such as Remark."""
    after = column.place + 1
    if sheet.separator == "," and any(
        each.place == after and not each.unit.rate for each in columns
    ):
        pairs = [(row.cell(column.place).lstrip("-"), row.cell(after)) for row in sheet.sample]
        if all(whole.isdigit() and rest.isdigit() for whole, rest in pairs):
            raise InputError(
                f"line {sheet.rows[0].line}: the numbers may have been split at a decimal comma; "
                "write them with a decimal point, or separate the cells with semicolons"
            )


def _listed(columns: Sequence[RateColumn]) -> str:
    return ", ".join(repr(each.heading[:80]) for each in columns[:20])


def _whole_unit(
    sheet: Sheet, column: RateColumn, rate: str, taken: Collection[int], currency: str
) -> Unit:
    """What the heading leaves open may be in a column of units, a title or a footer."""
    unit = column.unit._replace(rate=rate)
    _check_currency(unit.money, currency, sheet.headings.line)
    in_rows = {
        re.sub("(?i)^[kmg]wh", r"per \g<0>", row.cell(place)): row.line
        for place in range(sheet.width)
        if _ABOUT_UNITS.fullmatch(sheet.headings.cell(place))
        for row in reversed(sheet.rows)
    }
    around = {" ".join(row.cells): row.line for row in sheet.remarks[:200]}
    around.update({sheet.headings.cell(place): sheet.headings.line for place in taken})
    around = {text: line for text, line in around.items() if names_a_ratio(text)}
    for texts in (in_rows, around, {customs_of(sheet).unit: sheet.headings.line}):
        if texts is not in_rows and unit.kwh and unit.amount:
            break
        found = [
            (line, each) for text, line in texts.items() if (each := unit_in(text)).rate == rate
        ]
        for line, each in found:
            _check_currency(each.money, currency, line)
            if unit.over(each).factor != unit.over(found[0][1]).over(each).factor:
                raise InputError(f"line {line}: the unit is not the same as on line {found[0][0]}")
        for _, each in found:
            unit = unit.over(each)
    return unit


def _check_currency(money: str, currency: str, line: int) -> None:
    if not is_in(money, currency):
        code, *others = currencies(money[:20])
        raise InputError(
            f"line {line}: the prices are in {repr(money) if others else code}, but [report] "
            f"has currency = {currency}; clues does not convert money"
        )
