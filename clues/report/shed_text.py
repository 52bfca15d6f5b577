"""A shed that is under way or to come, in words, for the command line and the dashboard."""

from __future__ import annotations

import time
from collections.abc import Mapping
from typing import Any

from clues.base.durations import format_duration
from clues.base.text import counted, watts_text
from clues.report.basis import basis


def shed_sentence(shed: Mapping[str, Any], now: float) -> str:
    """`shed` is one of the `sheds` of a status."""
    scope = f" in group {shed['group']}" if shed["group"] else ""
    source = f" by {shed['name']}" if shed["name"].startswith("schedule") else ""
    start = "" if shed["active"] else f" from {_clock(shed['start'], now)}"
    end = "`clues shed --end`" if shed["end"] is None else _clock(shed["end"], now)
    watts = watts_text(round(shed["watts"], -2 if shed["watts"] >= 10_000 else 0))
    text = f"Shed to {shed['target']}{scope}{source}{start} until {end}"
    text += f", now {watts} ({basis(shed)}) on {counted(shed['nodes'], 'node')}: "
    at = shed["expected_at"]
    if at is not None and not shed["met"] and shed["code"] != "on_time":
        text += f"expected by {_clock(at, now)}, in {format_duration(max(1, round(at - now)))}; "
    text += str(shed["reason"])
    if shed["built_in_nodes"]:
        guessed = counted(shed["built_in_nodes"], "node")
        text += f". The busy watts of {guessed} are a built-in guess: set busy_watts"
    return text


def _clock(moment: float, now: float) -> str:
    local = time.localtime(moment)
    is_today = local[:3] == time.localtime(now)[:3]
    return time.strftime("%H:%M:%S" if is_today else "%Y-%m-%d %H:%M", local)
