"""Lays out `status`, merging rows until the cluster fits the screen."""

from __future__ import annotations

import textwrap
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from clues.base.nodelist import fold
from clues.base.text import counted, plain
from clues.cli.common import paint
from clues.cli.explain import View, span, start_text, state_label
from clues.model.nodes import State
from clues.model.settings import Mode
from clues.report.basis import basis
from clues.report.shed_text import shed_sentence

_ORDER = [
    State.FAILED,
    State.DOWN,
    State.UNKNOWN,
    State.OFFLINE,
    State.ON,
    State.BOOTING,
    State.DRAINING,
    State.STOPPING,
    State.OFF,
]
_COLOURS = {
    State.ON: "green",
    State.OFF: "blue",
    State.FAILED: "red",
    State.DOWN: "red",
    State.UNKNOWN: "red",
}
_MODES = {
    Mode.PAUSED: "PAUSED: clues switches nothing of its own accord until `clues resume`",
    Mode.ALL_ON: "ALL ON: every node is booted and kept on until `clues resume`",
}
_HIDDEN = {
    "jobs": "other people's jobs",
    "own_jobs": "your own jobs",
    "nodes": "nodes",
    "reservations": "reservations",
}


class _Detail(NamedTuple):
    # Nodes share a row if they have the same state and the same value under this key.
    rows_by: str
    notes: int | None  # most warnings, and most lines of demand
    lines: int | None  # most lines that one text is wrapped to


_FULL = _Detail("reason", None, None)
_SHORTER = (
    _Detail("reason", 20, 5),
    _Detail("reason", 3, 3),
    _Detail("code", 3, 2),
    _Detail("code", 2, 1),
    _Detail("state", 2, 1),
    _Detail("state", 1, 1),
)


def status_lines(view: View, width: int | None, height: int | None) -> list[str]:
    """With no width nothing is wrapped, and with no height nothing is left out."""
    lines: list[str] = []
    details = _SHORTER if height else (_FULL,)
    for detail in details:
        lines = [
            *_notes([*_summary(view), *_alerts(view, detail.notes)], width, detail.lines),
            *_table(view["nodes"], detail.rows_by, width, detail.lines),
            *_notes(_demand(view, detail.notes), width, detail.lines),
        ]
        if len(lines) <= (height or 0):
            break
    return lines


def _watts(watts: float) -> str:
    return f"{watts / 1000:,.1f} kW" if watts >= 10_000 else f"{watts:,.0f} W"


def _summary(view: View) -> Iterator[tuple[str, str]]:
    counts = view["counts"]
    states = ", ".join(f"{counts[s.value]:,} {s.value}" for s in _ORDER if counts.get(s.value))
    headline = counted(sum(counts.values()), "node")
    if states:
        headline += f": {states}"
    yield headline, "bold"
    draw = f"{_watts(view['watts'])} now, against {_watts(view['always_on_watts'])} always on"
    yield f"{draw} ({basis(view)})", ""
    for manager in view["managers"]:
        age = manager["read_age"]
        read = "never read" if age is None else f"read {span(age)} ago"
        if manager["ok"]:
            waiting = counted(manager["queued_jobs"], "job") + " queued"
            if manager["booting_jobs"]:
                waiting += f", {manager['booting_jobs']:,} waiting for boots"
            if manager["waiting_requests"]:
                waiting += f", {counted(manager['waiting_requests'], 'request')} waiting"
            yield f"{manager['name']}: {read}, {waiting}", ""
        elif age is None and not manager["failing"]:
            yield f"{manager['name']}: waiting for the first read", ""
        else:
            cause = f": {manager['error']}" if manager["error"] else ""
            yield f"{manager['name']}: STALE, {read}{cause}", "red"


def _alerts(view: View, most: int | None) -> Iterator[tuple[str, str]]:
    if view["hidden"]:
        hidden = ", ".join(_HIDDEN[kind] for kind in view["hidden"] if kind in _HIDDEN)
        yield f"Not shown without a login: {hidden}", ""
    if view["dry_run"]:
        yield "DRY RUN: decisions are logged, and no node is touched", "yellow"
    if view["mode"] in _MODES:
        yield _MODES[view["mode"]], "yellow"
    if view["breaker_open"]:
        yield "BREAKER OPEN: boots or shutdowns keep failing, so nodes stay on", "red"
    sheds = [shed_sentence(each, view["time"]) for each in view["sheds"]]
    for line in _first(sheds, most):
        yield line, "yellow"
    for warning in _first([f"warning: {text}" for text in view["warnings"]], most):
        yield warning, "yellow"


def _demand(view: View, most: int | None) -> Iterator[tuple[str, str]]:
    lines = []
    for need in view["demand"]:
        start = f"; start: {start_text(need, view['time'])}" if need["start_at"] else ""
        lines.append(f"{need['manager']}, {_who(need)}: {need['reason']}{start}")
    if lines:
        yield "", ""
        yield "WAITING", "bold"
    for line in _first(lines, most):
        yield line, ""


def _who(need: View) -> str:
    if need["kind"] == "request":
        by = f" by {need['announced_by']}" if need["announced_by"] else ""
        return f"{counted(need['jobs'], 'job')} announced{by}"
    who = f"{need['kind']} {need['name']}"
    if need["jobs"] == 1:
        return who
    if len(need["ids"]) == 1:
        return f"{counted(need['jobs'], 'task')} of {who}"
    return f"{who} and {need['jobs'] - 1:,} like it"


def _first(lines: list[str], most: int | None) -> list[str]:
    if most is None or len(lines) <= most + 1:
        return lines
    return [*lines[:most], f"and {len(lines) - most:,} more; --json has them all"]


def _notes(notes: Iterable[tuple[str, str]], width: int | None, most: int | None) -> Iterator[str]:
    for text, colour in notes:
        for line in _wrap(plain(text), width, most, indent="  "):
            yield paint(line, colour)


def _wrap(text: str, width: int | None, most: int | None, indent: str = "") -> list[str]:
    if width is None or not text:
        return [text]
    return textwrap.wrap(
        text,
        max(width, 20),
        max_lines=most,
        placeholder=" ...",
        subsequent_indent=indent,
        break_on_hyphens=False,
    ) or [""]


def _table(
    nodes: Sequence[View], merged_by: str, width: int | None, reason_lines: int | None
) -> list[str]:
    if not nodes:
        return []
    rows: dict[tuple[int, str, str], list[View]] = {}
    for node in nodes:
        label = node["state"] if merged_by == "state" else state_label(node)
        rows.setdefault((_ORDER.index(node["state"]), label, node[merged_by]), []).append(node)
    cells = [("STATE", "COUNT", "NODES", "REASON", "bold")]
    for (rank, label, _), members in sorted(rows.items()):
        names = plain(fold([node["name"] for node in members]))
        if reason_lines:
            names = _shorten(names, (width or 120) // 4 + 2)
        colour = _COLOURS.get(_ORDER[rank], "yellow")
        cells.append((label, f"{len(members):,}", names, plain(_reason(members)), colour))
    state_width, count_width = (max(len(cell[column]) for cell in cells) for column in (0, 1))
    names_width = max(len(cell[2]) for cell in cells if len(cell[2]) <= max(width or 120, 60) // 3)
    margin = state_width + count_width + names_width + 6
    lines = [""]
    for label, count, names, reason, colour in cells:
        start = f"{paint(label.ljust(state_width), colour)}  {count:>{count_width}}  "
        reason_width = width - margin if width else width
        first, *rest = _wrap(reason, reason_width, reason_lines)
        if len(names) > names_width:
            lines.append(start + names)
            rest.insert(0, first)
        else:
            lines.append(f"{start}{names:{names_width}}  {first}")
        lines += [" " * margin + line for line in rest]
    return lines


def _reason(members: Sequence[View]) -> str:
    reasons = Counter(node["reason"] for node in members)
    commonest = str(reasons.most_common(1)[0][0])
    return f"({len(reasons):,} reasons) {commonest}" if len(reasons) > 1 else commonest


def _shorten(names: str, width: int) -> str:
    if len(names) <= width:
        return names
    head, comma, _ = names[: width - 3].rpartition(",")
    return f"{head},..." if comma else names
