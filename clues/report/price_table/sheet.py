"""Splits the text into cells, and tells the rows of data from the headings and the remarks."""

from __future__ import annotations

import csv
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice, zip_longest
from typing import NamedTuple

from clues.base.dates import DATE
from clues.base.errors import InputError
from clues.report.price_table.cells import has_date, stamps_in
from clues.report.price_table.numbers import numeral

MAX_LINES = 400_000  # eleven years of quarter hours
MAX_LINE = 4096
_SAMPLE = 100  # the rows that show how the file is laid out
_ALIGNED = "  "
_NESTED = '",'  # a spreadsheet that expects semicolons saves each line of commas as one cell
_SEPARATORS = (";", "\t", "|", ",", _NESTED, _ALIGNED, " ")
_INVISIBLE = dict.fromkeys(map(ord, "\ufeff\u200b\u200e\u200f\x1a"), "")
_SPACES = dict.fromkeys(map(ord, "\xa0\u2009\u202f"), " ")
_RULE = re.compile(r"[-=:+_ ]*")
_SUMMARY = re.compile(r"(sub)?total|sum|average|avg|mean|min|max|mittel|gesamt", re.IGNORECASE)
_UNDER_TIME_HEADING = re.compile(r"|units?|einheit|[(\[].*|utc.*|ce[s]?t.*", re.IGNORECASE)


class SheetRow(NamedTuple):
    line: int
    cells: Sequence[str]

    def cell(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""


class Sheet(NamedTuple):
    headings: SheetRow  # with no cells if the file has none
    rows: list[SheetRow]
    remarks: list[SheetRow]  # titles and footers, which may name the unit or the zone
    date_column: int
    separator: str

    @property
    def sample(self) -> list[SheetRow]:
        """Rows from all over the file."""
        return self.rows[:_SAMPLE] + self.rows[_SAMPLE :: len(self.rows) // _SAMPLE + 1]

    @property
    def width(self) -> int:
        return max(len(row.cells) for row in (self.headings, *self.sample))


def read_sheet(text: str) -> Sheet:
    if text.count("\n") > MAX_LINES:
        raise InputError(f"line {MAX_LINES + 1}: the limit is {MAX_LINES:,} lines; drop old years")
    lines = text.translate({**_INVISIBLE, **_SPACES}).split("\n")
    for number, line in enumerate(lines, 1):
        if len(line) > MAX_LINE:
            raise InputError(f"line {number}: this has over {MAX_LINE} characters; is it a CSV?")
    separator = max(_SEPARATORS, key=lambda each: _fit(lines, each))
    rows = list(_rows(lines, separator))
    first, column = _first_data(rows[:_SAMPLE])
    above, below = rows[:first], rows[first:]
    data, remarks = _data(below, column, above)
    headings, titles = _headings(above, column, data[0])
    if separator in (_ALIGNED, " "):
        headings = _lined_up(headings, data)
    elif separator in (",", _NESTED) and headings.cells:
        _check_commas(headings, data)
    return Sheet(headings, data, titles + remarks, column, separator)


def _fit(lines: Sequence[str], separator: str) -> tuple[int, int]:
    """How many of the first rows have a date and a number, and how many a date and any cell."""
    rows = []
    with suppress(InputError):  # it comes up again if this is the right separator
        for row in islice(_rows(lines[: 10 * _SAMPLE], separator), _SAMPLE):
            rows.append(row)
    dated = [row for row in rows if len(row.cells) > 1 and any(map(has_date, row.cells[:12]))]
    return sum(map(_has_number, dated)), len(dated)


def _has_number(row: SheetRow) -> bool:
    return any(numeral(cell) and not has_date(cell) for cell in row.cells)


def _rows(lines: Sequence[str], separator: str) -> Iterator[SheetRow]:
    if separator == _ALIGNED:
        lines = [re.sub(" {2,}", "\t", line.strip()) for line in lines]
    elif separator == " ":
        lines = [line.strip() for line in lines]
    delimiter = {_ALIGNED: "\t", _NESTED: ";"}.get(separator, separator)
    reader = csv.reader((f"{line}\n" for line in lines), delimiter=delimiter, skipinitialspace=True)
    number = 1
    try:
        for cells in reader:
            # A heading may have a line break in it, but no cell holds the rows below it.
            if any(DATE.search(line) for line in lines[number : reader.line_num]):
                raise InputError(f"line {number}: a quotation mark is not closed")
            if separator == _NESTED and cells:
                cells = next(csv.reader([cells[0].replace("\n", " ")]))
            cells = [" ".join(cell.split()) for cell in cells]
            if not _RULE.fullmatch("".join(cells)):
                yield SheetRow(number, cells)
            number = reader.line_num + 1
    except csv.Error:
        raise InputError(f"line {number}: a quotation mark is not closed") from None


def _first_data(rows: Sequence[SheetRow]) -> tuple[int, int]:
    """The first row of data, and its column of dates. A title may have a date in it too."""
    dated = [[i for i, cell in enumerate(row.cells[:12]) if has_date(cell)][:1] for row in rows]
    votes: Counter[int] = Counter()
    for row, found in zip(rows, dated):
        votes.update(found * (3 if _has_number(row) else 1))
    for column, _ in votes.most_common(1):
        for index, row in enumerate(rows):
            next_is_dated = dated[index + 1 : index + 2] == [[column]]
            if dated[index] == [column] and (_has_number(row) or next_is_dated):
                return index, column
    if not rows:
        raise InputError("line 1: the file is empty")
    row = next((each for each in rows if each.cell(0)[:1].isdigit()), rows[0])
    raise InputError(
        f"line {row.line}: expected rows with a time and a price, such as 2027-01-15 08:00,0.25, "
        f"not {' '.join(row.cells)[:60]!r}; a spreadsheet must show the dates with their year"
    )


def _data(
    rows: Sequence[SheetRow], column: int, above: Sequence[SheetRow]
) -> tuple[list[SheetRow], list[SheetRow]]:
    """The rows of data, and the remarks among and below them."""
    data, remarks = [], []
    repeated = {tuple(row.cells) for row in above}  # where downloads have been joined
    stray = None
    for row in rows:
        cell = row.cell(column)
        if _may_be_data(row, cell):
            if stray:
                raise InputError(
                    f"line {stray.line}: {' '.join(stray.cells).strip()[:60]!r} is among the rows, "
                    "but has no date and is not the same heading as above"
                )
            data.append(row)
        elif tuple(row.cells) not in repeated:
            remarks.append(row)
            filled = [each for each in row.cells if each]
            if len(filled) > 1 and not _SUMMARY.match(filled[0]) and filled[0][0] != "#":
                stray = stray or row
    return data, remarks


def _may_be_data(row: SheetRow, date_cell: str) -> bool:
    """A row with a mistyped date counts, so that it is refused and not passed over."""
    if not date_cell:  # a day may be named only in its first row
        return any(map(stamps_in, row.cells[:12]))
    if DATE.match(date_cell):
        return any(row.cells[1:]) or has_date(date_cell)
    looks_dated = date_cell[0].isdigit() or DATE.search(date_cell)
    return has_date(date_cell) or bool(looks_dated and _has_number(row))


def _headings(
    above: list[SheetRow], column: int, first: SheetRow
) -> tuple[SheetRow, list[SheetRow]]:
    """The headings, with the row of units that some have below them, and the titles."""
    if not above or not any(above[-1].cells[1:]):
        return SheetRow(first.line, ()), above
    *titles, last = above
    if last.cell(column)[:1].isdigit() and _has_number(last):
        raise InputError(f"line {last.line}: {last.cell(column)[:60]!r} is not a date and time")
    if titles and any(titles[-1].cells[1:]) and _UNDER_TIME_HEADING.fullmatch(last.cell(column)):
        upper = titles.pop()
        pairs = zip_longest(upper.cells, last.cells, fillvalue="")
        last = SheetRow(upper.line, [" ".join(pair).strip() for pair in pairs])
    return last, titles


def _lined_up(headings: SheetRow, data: Sequence[SheetRow]) -> SheetRow:
    """Between spaces an empty cell cannot be seen, and a heading may be several words."""
    width = max(len(row.cells) for row in data)
    for row in data:
        if len(row.cells) < width and _has_number(row):
            raise InputError(
                f"line {row.line}: a cell is missing, and with spaces between the cells it is not "
                "clear which; separate them with commas or semicolons"
            )
    cells: list[str] = []
    for cell in headings.cells:
        if cells and cell.startswith(("(", "[")):
            cells[-1] += f" {cell}"
        else:
            cells.append(cell)
    if len(cells) > width:
        raise InputError(
            f"line {headings.line}: there are more headings than cells; "
            "separate them with commas or semicolons"
        )
    # One heading may stand over both the date and the time of day.
    return SheetRow(headings.line, cells[:1] * (width - len(cells)) + cells)


def _check_commas(headings: SheetRow, data: Sequence[SheetRow]) -> None:
    width = max(i for i, cell in enumerate(headings.cells, 1) if cell)
    for row in data:
        if any(map(numeral, row.cells[width:])):
            raise InputError(
                f"line {row.line}: there are more cells than headings. If a number has a comma in "
                "it, put it in quotes, or separate the cells with semicolons"
            )
