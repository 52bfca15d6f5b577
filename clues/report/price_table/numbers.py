"""Numbers with a decimal point or a decimal comma."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import NamedTuple, Optional

from clues.base.errors import InputError

_MINUS = "-\u2212\u2013"
_MONEY = r"[$£€\ufffd]|[A-Z]{3}|kr\.?|zł|Kč"
_NUMBER = re.compile(
    rf"'?(?P<before>[+({_MINUS[1:]}-]?) ?(?P<money>{_MONEY})? ?(?P<sign>[{_MINUS}]?)"
    r"(?P<digits>[0-9][0-9.,' \u2019]{0,40}?|[.,][0-9]{1,30})(?P<power>[eE][-+]?[0-9]{1,2})?"
    rf" ?(?P<money_after>{_MONEY})?(?P<after>[)-]?)"
)
_GAP = re.compile(r"[-\u2013\u2014.?]{0,3}|#?n[/.]?[aev]\.?|nan|null|none|k\.a\.", re.IGNORECASE)
_DIGITS = {
    mark: re.compile(
        rf"([0-9]*|[1-9][0-9]{{0,2}}(?:[{other}' \u2019][0-9]{{3}})+)(?:[{mark}]([0-9]*))?"
    )
    for mark, other in (".,", ",.")
}


class Numeral(NamedTuple):
    """What a cell is worth with each decimal mark. None where it could not be written so."""

    with_point: Optional[float]
    with_comma: Optional[float]
    money: str  # a currency's sign, from a spreadsheet's formatting


def is_gap(cell: str) -> bool:
    return bool(_GAP.fullmatch(cell))


def numeral(cell: str) -> Optional[Numeral]:
    found = _NUMBER.fullmatch(cell)
    if not found or (found["before"] == "(") != (found["after"] == ")"):
        return None
    signs = found["before"].strip("+") + found["sign"] + found["after"].strip(")")
    if len(signs) > 1:
        return None
    values: list[Optional[float]] = []
    for pattern in _DIGITS.values():
        parts = pattern.fullmatch(found["digits"])
        if parts:
            whole = re.sub("[^0-9]", "", parts[1])
            value = float(f"{whole}.{parts[2] or 0}{found['power'] or ''}")
            values.append(-value if signs else value)
        else:
            values.append(None)
    if values == [None, None]:
        return None
    return Numeral(values[0], values[1], found["money"] or found["money_after"] or "")


def read_numerals(cells: Iterable[tuple[int, str]]) -> dict[str, tuple[int, Numeral]]:
    """Each different cell that is not a gap, with the first line that has it."""
    read: dict[str, tuple[int, Numeral]] = {}
    for line, cell in cells:
        if cell not in read and not is_gap(cell):
            found = numeral(cell)
            if not found:
                raise InputError(
                    f"line {line}: {cell[:60]!r} is not a number; "
                    "put a unit in the heading, and leave a missing value empty"
                )
            read[cell] = line, found
    return read


def marks_used(numerals: Iterable[Numeral]) -> set[str]:
    """The decimal marks of those that can be read in only one way."""
    return {
        "." if each.with_comma is None else ","
        for each in numerals
        if each.with_point is None or each.with_comma is None
    }


def value_of(cell: str, line: int, found: Numeral, marks: set[str]) -> float:
    """`1.234` is read as the file's other numbers are."""
    values = {found.with_point, found.with_comma} - {None}
    if len(values) > 1 and len(marks) == 1:
        values = {found.with_point if "." in marks else found.with_comma}
    value = values.pop()
    if values or value is None:
        raise InputError(
            f"line {line}: {cell!r} could be {found.with_point:g} or {found.with_comma:g}, and "
            "the other numbers do not show which; save them with two or four decimals"
        )
    if not abs(value) < 1e12:
        raise InputError(f"line {line}: {cell!r} is too large")
    return value
