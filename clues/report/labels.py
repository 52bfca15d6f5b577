"""Finds room for the labels of a scatter chart, so that none covers another or a point.

The page has no script, and a chart stretches with the window while its text keeps its size. So a
label is placed for a whole range of widths at once. Distances change evenly with the width, and
what is on the same side of a box at both ends of the range is clear of it in between.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

_LINE = 14  # pixels, as are all lengths here
_GAPS = (0, 12, 26)  # between a point and its label, the nearest first


class Spot(NamedTuple):
    """A point, at shares of the plot's width and height from its top left."""

    across: float
    down: float
    radius: float
    label: str
    bold: bool = False


class LabelBox(NamedTuple):
    """In pixels from a spot."""

    spot: Spot
    left: float
    top: float
    right: float
    bottom: float
    is_far: bool = False  # so it needs a line to its point


def place_labels(spots: Sequence[Spot], widths: Sequence[int], height: int) -> list[LabelBox]:
    """A label that finds no room is left out. A bold one comes first, and may cover points."""
    taken = [LabelBox(s, -s.radius, -s.radius, s.radius, s.radius) for s in spots]
    placed = []
    for spot in sorted((each for each in spots if each.label), key=lambda each: not each.bold):
        inside = [box for box in _candidates(spot) if _is_inside(box, min(widths), height)]
        free = (b for b in inside if all(_are_apart(b, other, widths, height) for other in taken))
        if box := next(free, inside[0] if spot.bold and inside else None):
            taken.append(box)
            placed.append(box)
    return placed


def _text_width(spot: Spot) -> float:
    """At least that of 11px text in DejaVu Sans, the widest of the usual fonts."""
    width = 2 + sum(11 if letter in "mwMW+" else 7.2 for letter in spot.label)
    return width * 1.12 if spot.bold else width


def _candidates(spot: Spot) -> Iterator[LabelBox]:
    width = _text_width(spot)
    for gap in _GAPS:
        reach = spot.radius + 1 + gap
        right_of, left_of, centred = reach, -reach - width, -width / 2
        above, below, level = -reach - _LINE, reach, -_LINE / 2
        for left, top in (
            *((right_of, level), (centred, above), (centred, below), (left_of, level)),
            *((right_of, above), (right_of, below), (left_of, above), (left_of, below)),
        ):
            yield LabelBox(spot, left, top, left + width, top + _LINE, is_far=gap > 0)


def _is_inside(box: LabelBox, width: int, height: int) -> bool:
    x, y = box.spot.across * width, box.spot.down * height
    return x + box.left >= 0 and x + box.right <= width and -y <= box.top <= height - y - _LINE


def _are_apart(one: LabelBox, other: LabelBox, widths: Sequence[int], height: int) -> bool:
    down = (other.spot.down - one.spot.down) * height
    across = [(other.spot.across - one.spot.across) * width for width in widths]
    return (
        one.bottom <= down + other.top
        or down + other.bottom <= one.top
        or one.right <= min(across) + other.left
        or max(across) + other.right <= one.left
    )
