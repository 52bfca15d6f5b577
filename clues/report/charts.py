"""Inline SVG charts for `page`. They stretch to any width, while their text keeps its size."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from itertools import groupby
from typing import NamedTuple, Optional
from zlib import crc32

from clues.report.labels import LabelBox, Spot, place_labels
from clues.report.page import Markup, join, note, tag

# A point whose y is None leaves a gap in the line.
Point = tuple[float, Optional[float]]
_Ticks = list[tuple[float, str]]

_TONES = 6  # c0 to c5 in page.css, each with its own dashes
_MARKERS = (
    "M-4.5 0a4.5 4.5 0 1 0 9 0a4.5 4.5 0 1 0-9 0",
    "M-4-4h8v8h-8z",
    "M0-5.5L5.5 4.5h-11z",
    "M0-6l6 6-6 6-6-6z",
    "M0 5.5L5.5-4.5h-11z",
    "M-2-5h4v3h3v4h-3v3h-4v-3h-3v-4h3z",
)
# So that stacked areas differ by more than colour.
_HATCHES = ("", "M3 3h1.5", "M-1 7l8-8", "M0 0l6 6M0 6l6-6", "", "M3 0v6")
_TIME_STEPS = (1, 5, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10800, 21600, 43200)
_DAY = 86400
_MOST_TICKS = 6
# A scatter chart's plot in pixels. page.css gives it this height, and shows one set of labels.
_SCATTER_HEIGHT = 320
_SCATTER_WIDTHS = {"when-narrow": (210, 560), "when-medium": (560, 920), "when-wide": (920, 1300)}
_MARKER_RADIUS, _RING_RADIUS = 6, 11


class Series(NamedTuple):
    name: str
    points: Sequence[Point]
    tone: str = ""  # a class of page.css, such as busy, idle, off or saved; else the next colour
    filled: bool = False  # line_chart: fill down to zero
    joined: bool = False  # scatter_chart: draw a line through the points
    labels: Sequence[str] = ()  # scatter_chart: written beside each point that has room
    ringed: bool = False  # scatter_chart: its points stand out, as rings round those of others


def line_chart(series: Sequence[Series], y_label: str, x_label: str = "") -> Markup:
    """Without an `x_label`, x is epoch seconds. The same holds for the other charts."""
    frame = _Frame(series, y_label, x_label)
    fills = [
        tag("path", d=frame.path(each.points, closed=True), class_=f"fill {_tone(each, number)}")
        for number, each in enumerate(series)
        if each.filled
    ]
    lines = [frame.line(each, number) for number, each in enumerate(series)]
    keys = [
        tag("path", d="M0 6h22", class_=f"line {_tone(each, number)}")
        for number, each in enumerate(series)
    ]
    return frame.draw(keys, _stretched(*fills, *lines))


def scatter_chart(series: Sequence[Series], y_label: str, x_label: str = "") -> Markup:
    frame = _Frame(series, y_label, x_label, roomy=True)
    lines = [frame.line(each, number) for number, each in enumerate(series) if each.joined]
    marks, keys, spots = [], [], []
    for number, each in enumerate(series):
        marker = tag("path", d=_MARKERS[number % _TONES], class_=f"mark {_tone(each, number)}")
        key, radius = marker, _MARKER_RADIUS
        if each.ringed:
            key, marker = (tag("circle", r=r, class_="ring") for r in (5, _RING_RADIUS - 1))
            radius = _RING_RADIUS
        keys.append(tag("svg", key, x=11, y=6))
        for index, (x, y) in enumerate(each.points):
            if y is not None:
                label = each.labels[index] if each.labels else ""
                hint = tag("title", f"{each.name} {label}: {_number(x)}, {_number(y)}")
                marks.append(tag("svg", hint, marker, x=frame.left(x), y=frame.top(y)))
                spots.append(Spot(*frame.shares(x, y), radius, label, bold=each.ringed))
    labels = (
        tag("g", *map(_label, place_labels(spots, widths, _SCATTER_HEIGHT)), class_=name)
        for name, widths in _SCATTER_WIDTHS.items()
    )
    return frame.draw(keys, _stretched(*lines), *marks, *labels, class_="chart scatter")


def _label(box: LabelBox) -> Markup:
    """The text keeps to the side of its box that faces its point."""
    spot = box.spot
    x, y = min(max(0, box.left), box.right), min(max(0, box.top), box.bottom)
    anchor = "start" if x > 0 else "end" if x < 0 else "middle"
    place = {"x": round(x), "y": round(box.bottom - 3), "text_anchor": anchor}
    words = tag("text", spot.label, **place, class_="bold" if spot.bold else None)
    leader = tag("path", d=f"M0 0L{x:.0f} {y:.0f}", class_="leader") if box.is_far else ""
    return tag("svg", leader, words, x=f"{spot.across:.2%}", y=f"{spot.down:.2%}")


def stacked_area_chart(series: Sequence[Series], y_label: str, x_label: str = "") -> Markup:
    """Every series has the same x values and gaps. The first lies at the bottom."""
    tops: list[Series] = []
    for each in series:
        below = tops[-1].points if tops else [(x, 0.0) for x, _ in each.points]
        points = [
            (x, None if y is None else y + (base or 0))
            for (x, y), (_, base) in zip(each.points, below)
        ]
        tops.append(each._replace(points=points))
    frame = _Frame(tops, y_label, x_label)
    areas, keys = [], []
    for number, each in enumerate(tops):
        tone, hatch = _tone(each, number), f"hatch{number % _TONES}"
        outline = frame.path(each.points, closed=True)
        # A pattern would be stretched with the plot, so it is laid over it through a clip.
        clip = f"clip{crc32(outline.encode()):x}"
        shape = tag("path", d=outline, transform="scale(.001)")
        areas.append(
            join(
                [
                    tag("clipPath", shape, id=clip, clipPathUnits="objectBoundingBox"),
                    tag("g", _swatch(tone, hatch), clip_path=f"url(#{clip})"),
                ]
            )
        )
        keys.append(_swatch(tone, hatch))
    pixels = "userSpaceOnUse"
    hatches = [
        tag("pattern", tag("path", d=d), id=f"hatch{n}", width=6, height=6, patternUnits=pixels)
        for n, d in enumerate(_HATCHES)
    ]
    return frame.draw(keys, tag("defs", *hatches), *reversed(areas))


def _swatch(tone: str, hatch: str) -> Markup:
    colour = tag("rect", width="100%", height="100%", class_=f"area {tone}")
    return join([colour, tag("rect", width="100%", height="100%", fill=f"url(#{hatch})")])


def _stretched(*paths: Markup) -> Markup:
    return tag("svg", *paths, viewBox="0 0 1000 1000", preserveAspectRatio="none")


def _tone(series: Series, number: int) -> str:
    return series.tone or f"c{number % _TONES}"


class _Frame:
    """The scales, axes and legend."""

    def __init__(
        self, series: Sequence[Series], y_label: str, x_label: str, roomy: bool = False
    ) -> None:
        self._series, self._y_label, self._x_label = series, y_label, x_label
        points = [(x, y) for each in series for x, y in each.points if y is not None]
        self._empty = not points
        xs, ys = zip(*points or [(0.0, 0.0)])
        self._y_ticks = _round_ticks(min(0, *ys), max(0, *ys))
        self._y_range = self._y_ticks[0][0], self._y_ticks[-1][0]
        low, high = min(xs), max(xs) if max(xs) > min(xs) else min(xs) + 1
        if not x_label:
            ticks = _time_ticks(low, high)
        elif roomy:
            ticks = _round_ticks(min(0, low), high + (high - low) * 0.05)
            low, high = ticks[0][0], ticks[-1][0]
        else:
            ticks = _round_ticks(low, high)
        self._x_range = low, high
        self._x_ticks = [tick for tick in ticks if low <= tick[0] <= high]

    def shares(self, x: float, y: float) -> tuple[float, float]:
        """Of the plot's width and height, from its top left."""
        return _share(x, self._x_range), 1 - _share(y, self._y_range)

    def left(self, x: float) -> str:
        return f"{_share(x, self._x_range):.2%}"

    def top(self, y: float) -> str:
        return f"{1 - _share(y, self._y_range):.2%}"

    def line(self, series: Series, number: int) -> Markup:
        return tag("path", d=self.path(series.points), class_=f"line {_tone(series, number)}")

    def path(self, points: Sequence[Point], closed: bool = False) -> str:
        """In a square of 1000 by 1000."""
        pieces = []
        for gap, group in groupby(points, key=lambda point: point[1] is None):
            run = [(x, y or 0.0) for x, y in group]
            if not gap:
                corners = [(run[0][0], 0.0), *run, (run[-1][0], 0.0)] if closed else run
                pieces.append("M" + "L".join(self._place(x, y) for x, y in corners))
        return "".join(pieces)

    def draw(self, keys: Sequence[Markup], *plot: Markup, class_: str = "chart") -> Markup:
        if self._empty:
            return note("Nothing has been recorded yet.")
        legend = (
            tag("li", tag("svg", key, width=22, height=12, aria_hidden="true"), each.name)
            for key, each in zip(keys, self._series)
        )
        names = ", ".join(each.name for each in self._series)
        summary = f"{self._y_label} by {self._x_label or 'time'}: {names}"
        return tag(
            "figure",
            tag("figcaption", tag("span", self._y_label), tag("ul", *legend)),
            tag("div", tag("svg", *self._axes(), *plot, role="img", aria_label=summary)),
            tag("p", self._x_label) if self._x_label else "",
            class_=class_,
        )

    def _place(self, x: float, y: float) -> str:
        across, up = _share(x, self._x_range), _share(y, self._y_range)
        return f"{1000 * across:.1f} {1000 * (1 - up):.0f}"

    def _axes(self) -> Iterator[Markup]:
        for y, label in self._y_ticks:
            yield tag("line", x2="100%", y1=self.top(y), y2=self.top(y))
            yield tag("text", label, y=self.top(y), dx=-8, dy=4, text_anchor="end")
        for index, (x, label) in enumerate(self._x_ticks):
            minor = "minor" if index % 2 and len(self._x_ticks) > 3 else None
            at = self.left(x)
            yield tag("line", x1=at, x2=at, y1="100%", y2="102%")
            yield tag("text", label, x=at, y="100%", dy=19, text_anchor="middle", class_=minor)


def _share(value: float, ends: tuple[float, float]) -> float:
    return (value - ends[0]) / (ends[1] - ends[0])


def _round_ticks(low: float, high: float) -> _Ticks:
    """Round values from `low` or below to `high` or above."""
    if high <= low:
        high = low + 1
    rough = (high - low) / _MOST_TICKS
    power = 10.0 ** math.floor(math.log10(rough))
    step = next(power * times for times in (1, 2, 5, 10) if power * times >= rough)
    steps = range(math.floor(low / step + 1e-6), math.ceil(high / step - 1e-6) + 1)
    return [(index * step, _number(index * step, max(-low, high))) for index in steps]


def _number(value: float, largest: float = 0) -> str:
    """Formats a number briefly. For ticks, `largest` is the axis's maximum, which sets the unit."""
    for size, letter in ((1e9, "G"), (1e6, "M"), (1e3, "k")):
        if value and (largest or abs(value)) >= max(size, 1e4):
            return f"{value / size:.4g}{letter}"
    return f"{float(f'{value:.4g}'):,g}"


def _time_ticks(low: float, high: float) -> _Ticks:
    """Round local times."""
    rough = (high - low) / _MOST_TICKS
    midnight = datetime.fromtimestamp(low).replace(hour=0, minute=0, second=0, microsecond=0)
    if rough > 20 * _DAY:
        months = math.ceil(rough / (30 * _DAY))
        counts = (midnight.month - 1 + index * months for index in range(_MOST_TICKS + 2))
        firsts = [datetime(midnight.year + count // 12, count % 12 + 1, 1) for count in counts]
        return [(first.timestamp(), f"{first:%b %Y}") for first in firsts]
    step = next((step for step in _TIME_STEPS if step >= rough), math.ceil(rough / _DAY) * _DAY)
    first = int((datetime.fromtimestamp(low) - midnight).total_seconds() // step)
    times = [midnight + timedelta(seconds=(first + n) * step) for n in range(_MOST_TICKS + 3)]
    clock = "%H:%M:%S" if step < 60 else "%H:%M"
    return [
        (time.timestamp(), f"{time:{clock}}" if any(time.timetuple()[3:6]) else f"{time:%d %b}")
        for time in times
    ]
