"""The dashboard's tiles. Each is a label, a figure and a remark."""

from __future__ import annotations

from collections.abc import Mapping

from clues.daemon.web.dashboard.jobs import count_waiting, hides_jobs
from clues.daemon.web.dashboard.past import Past
from clues.report import figures
from clues.report.accounts import JsonObject, account
from clues.report.basis import basis
from clues.report.page import Markup, join, tag
from clues.report.settings import ReportSettings

Tile = tuple[str, str, str]


def headlines(status: JsonObject, past: Past, prices: ReportSettings) -> list[Tile]:
    total = account(past.total, prices)
    label, key = (
        ("Would have saved", "would_save") if status["dry_run"] else ("Saved so far", "saved")
    )
    worth = f"{figures.money(total[f'{key}_money'])} {prices.currency}"
    avoided = f"{figures.mass(total[f'{key}_co2_kg'])} CO\N{SUBSCRIPT TWO}"
    worth = "no prices" if past.prices_error else f"{worth}, {avoided}"
    always_on = f"{figures.power(status['always_on_watts'])} if always on"
    return [
        (label, figures.energy(total[f"{key}_kwh"]), _lines(worth, basis(total))),
        ("Power now", figures.power(status["watts"]), _lines(always_on, basis(status))),
        _on(status),
        _off(status["counts"]),
        _failed(status),
        _waiting(status, total),
    ]


def _lines(*lines: str) -> Markup:
    return join(tag("span", line) for line in lines)


def _on(status: JsonObject) -> Tile:
    counts = status["counts"]
    busy = sum(node["busy"] and node["state"] == "on" for node in status["nodes"])
    remark = f"{busy:,} busy, {counts['on'] - busy:,} idle" if status["nodes"] else ""
    whole = tag("small", f"of {sum(counts.values()):,}")
    return "Nodes on", join([f"{counts['on']:,} ", whole]), remark


def _off(counts: Mapping[str, int]) -> Tile:
    moving = f"{counts['booting']:,} booting, {counts['draining'] + counts['stopping']:,} going off"
    return "Nodes off", f"{counts['off']:,}", moving


def _failed(status: JsonObject) -> Tile:
    counts = status["counts"]
    others = {state: counts[state] for state in ("down", "unknown", "offline")}
    others["quarantined"] = sum(node["quarantined"] for node in status["nodes"])
    others["failed maintenance"] = sum(node["maintenance"] == "failed" for node in status["nodes"])
    remark = ", ".join(f"{count:,} {word}" for word, count in others.items() if count)
    figure = tag("em", f"{counts['failed']:,}") if counts["failed"] else "0"
    return "Nodes failed", figure, tag("em", remark) if remark else "none down"


def _waiting(status: JsonObject, total: JsonObject) -> Tile:
    waiting = count_waiting(status)
    boot = total["mean_boot_seconds"]
    usual = "no boot timed yet" if boot is None else f"a boot takes {figures.duration(boot)}"
    if hides_jobs(status):
        usual = _lines("that you may see", usual)
    return "Jobs waiting", f"{waiting:,}", usual
