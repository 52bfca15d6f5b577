"""Folded node lists, such as `n[01-16,20],gpu1`."""

import re
from collections.abc import Iterable
from itertools import product
from math import prod

from clues.base.errors import InputError

MAX_NAMES = 100_000
MAX_NAME_LENGTH = 255
MAX_LIST_LENGTH = 4_000_000

_ITEM = re.compile(r"(?:\[[^\[\]]*\]|[^\s,])+")
_BRACKETS = re.compile(r"\[([^\[\]]*)\]")
_RANGE = re.compile(r"([0-9]{1,18})(?:\s*-\s*([0-9]{1,18})(?:/([1-9][0-9]{0,17}))?)?")
_NUMBER = re.compile(r"([0-9]{1,18})")
_FORBIDDEN = re.compile(r"[\[\];\x00-\x1f\x7f]")


def expand(text: str) -> list[str]:
    """The names in the order written, each once. Commas or white space separate them."""
    if len(text) > MAX_LIST_LENGTH:
        raise InputError(f"the node list is longer than {MAX_LIST_LENGTH} characters")
    names: list[str] = []
    for item in _ITEM.finditer(text):
        try:
            names += _expand_item(item[0], MAX_NAMES - len(names))
        except InputError as error:
            where = f"{item[0][:60]!r} at position {item.start() + 1} of the node list"
            raise InputError(f"{where}: {error}") from None
    return list(dict.fromkeys(names))


def _expand_item(item: str, room: int) -> Iterable[str]:
    pieces = _BRACKETS.split(item)
    literal = "".join(pieces[::2])
    if bad := _FORBIDDEN.search(literal):
        raise InputError(f"{'unmatched' if bad[0] in '[]' else 'a name cannot hold'} {bad[0]!r}")
    too_long = f"a name is longer than {MAX_NAME_LENGTH} characters"
    too_many = f"the list names more than {MAX_NAMES} nodes"
    if len(literal) + len(pieces) // 2 > MAX_NAME_LENGTH:
        raise InputError(too_long)
    if any(piece.count(",") >= room for piece in pieces):
        raise InputError(too_many)
    # Sizes are checked before anything is unfolded.
    brackets = [[_range(text.strip()) for text in piece.split(",")] for piece in pieces[1::2]]
    if prod(sum(len(numbers) for numbers, _ in ranges) for ranges in brackets) > room:
        raise InputError(too_many)
    choices = [[piece] for piece in pieces]
    choices[1::2] = [
        [str(number).zfill(width) for numbers, width in ranges for number in numbers]
        for ranges in brackets
    ]
    if sum(max(map(len, choice)) for choice in choices) > MAX_NAME_LENGTH:
        raise InputError(too_long)
    return map("".join, product(*choices))


def _range(text: str) -> tuple[range, int]:
    """The numbers of `01-16` or `1-9/2`, and the width to which they are padded."""
    found = _RANGE.fullmatch(text)
    if not found:
        raise InputError(f"{text[:40]!r} is not a number or a range such as 01-16")
    first, last = int(found[1]), int(found[2] or found[1])
    if last < first:
        raise InputError(f"the range {text[:40]} runs backwards")
    return range(first, last + 1, int(found[3] or 1)), len(found[1])


def fold(names: Iterable[str]) -> str:
    """A short, sorted list that `expand` turns back into the same names."""
    families: dict[tuple[str, ...], list[list[str]]] = {}
    for name in set(names):
        pieces = _NUMBER.split(name)
        families.setdefault(tuple(pieces[::2]), []).append(pieces)
    return ",".join(item for key in sorted(families) for item in _fold_family(families[key]))


def _fold_family(family: list[list[str]]) -> Iterable[str]:
    """Fold names that differ only in their numbers, on the number that varies most."""
    if len(family) == 1:
        yield "".join(family[0])
        return
    places = range(len(family[0]) - 2, 0, -2)
    place = max(places, key=lambda place: len({pieces[place] for pieces in family}))
    numbers: dict[tuple[str, str], list[str]] = {}
    for pieces in sorted(family, key=lambda pieces: [(len(n), n) for n in pieces[1::2]]):
        around = "".join(pieces[:place]), "".join(pieces[place + 1 :])
        numbers.setdefault(around, []).append(pieces[place])
    for (before, after), found in numbers.items():
        yield before + (found[0] if len(found) == 1 else f"[{_runs(found)}]") + after


def _runs(numbers: list[str]) -> str:
    runs: list[list[str]] = []
    for number in numbers:
        if runs and number == str(int(runs[-1][1]) + 1).zfill(len(runs[-1][0])):
            runs[-1][1] = number
        else:
            runs.append([number, number])
    return ",".join(first if first == last else f"{first}-{last}" for first, last in runs)
