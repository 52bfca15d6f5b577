"""What was used and saved in a period, as the plain JSON that every form of the report shows."""

from __future__ import annotations

import math
import re
import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from sqlite3 import Connection
from typing import Any

from clues.base.errors import InputError
from clues.model.actions import ShedRecord
from clues.model.prices import Prices, Steps
from clues.model.settings import Settings
from clues.report import notes
from clues.report.settings import ReportSettings
from clues.report.tariffs import prices_between
from clues.store.database import Database
from clues.store.periods import (
    COSTS,
    Waits,
    add_costs,
    add_dry_run_costs,
    read_period,
    read_recorded,
)
from clues.store.recorder import COMMIT_INTERVAL
from clues.store.series import all_time, hourly_energy, read_series
from clues.store.usage import ACTIVITIES, HOUR, JOULES_PER_KWH, UsageTotals

__all__ = [
    "JOULES_PER_KWH",
    "JsonObject",
    "account",
    "natural_order",
    "priced_all_time",
    "report",
    "timeline",
]

JsonObject = dict[str, Any]

_CHART_STEPS = 200


def report(
    database: Database,
    settings: Settings,
    site: ReportSettings,
    start: float | None = None,
    end: float | None = None,
) -> JsonObject:
    """With no `start` or `end`, or with 0, the period is open on that side."""
    if not (start or 0) < (end or math.inf):
        raise InputError("the period must start before it ends")
    # What a wrong clock has dated far ahead does not belong to "the last hour".
    now = time.time()
    tomorrow = now + 24 * HOUR
    open_end = tomorrow if start and start < tomorrow else math.inf
    with database.reading() as sql:
        recorded = read_recorded(sql, start or 0, end or open_end)
        first, last = recorded.first or 0, recorded.last or 0
        prices = prices_between(site, first, last) if recorded.stretches else _flat_prices(site)
        period = read_period(sql, start or 0, end or open_end, prices)
        step, steps, sheds = read_series(sql, first, last, _CHART_STEPS)
    cluster = UsageTotals()
    groups: defaultdict[str, UsageTotals] = defaultdict(UsageTotals)
    # For 10,000 nodes each form of their figures takes over 10 MiB, so one gives way to the next.
    nodes: dict[tuple[str, str], UsageTotals] = {}
    names: dict[str, str] = {}  # imported history may spell a host differently
    for (host, group), usage in period.usage.items():
        name = names.setdefault(settings.host_key(host), host)
        for total in (cluster, groups[group], nodes.setdefault((name, group), usage)):
            if total is not usage:
                total.add(usage.figures, longest_boot=usage.longest_boot)
    period.usage.clear()
    for begin, finish in recorded.stretches:
        base = site.base_watts * (finish - begin)
        cluster.add({"joules": base, "always_on_joules": base})
        add_costs(cluster, begin, finish, base, base, prices)
    dry_run_seconds = sum((finish - begin for begin, finish in recorded.dry_runs), 0.0)
    cluster.add({"dry_run_joules": site.base_watts * dry_run_seconds})
    sizes = Counter(group for _, group in nodes)
    waits: defaultdict[tuple[str, str], Waits] = defaultdict(Waits)
    for (host, group), waited in period.waits.items():
        scope = names.get(settings.host_key(host), host), group
        waits[scope] = waits[scope].plus(waited)

    no_waits = Waits()._asdict()

    def figures(usage: UsageTotals, host: str = "", group: str = "") -> JsonObject:
        waited = waits.get((host, group))
        return {**account(usage, site), "waits": waited._asdict() if waited else no_waits}

    start = start or recorded.first
    end = _end_of_period(start or 0, end, recorded.last, now) if end else recorded.last
    whole = figures(cluster)
    return {
        "start": start,
        "end": end,
        "recorded_seconds": recorded.seconds,
        "dry_run_seconds": dry_run_seconds,
        "currency": site.currency,
        "notes": [
            notes.on_watts(whole),
            notes.on_time(recorded, end - start if start and end else 0),
            *notes.on_dry_run(recorded),
            *notes.on_costs(site, prices),
            *notes.on_history(recorded, period),
        ],
        "cluster": {
            "nodes": len(names),
            **whole,
            "base_kwh": site.base_watts * recorded.seconds / JOULES_PER_KWH,
            "jobs_started": period.jobs_started if recorded.older_until is None else None,
        },
        "groups": [
            {"name": group, "nodes": sizes[group], **figures(groups[group], group=group)}
            for group in sorted(groups)
        ],
        "nodes": [
            {"name": name, "group": group, **figures(nodes.pop((name, group)), name, group)}
            for name, group in sorted(nodes, key=lambda node: natural_order(node[0]))
        ],
        "series": timeline(step, steps, sheds, first, last),
        "sheds": [_shed(shed) for shed in sheds],
    }


def _end_of_period(start: float, end: float, last_record: float | None, now: float) -> float:
    """A period that is not over ends now. A running daemon's accounts are a few seconds behind."""
    if last_record and now - last_record < 2 * COMMIT_INTERVAL and end > now:
        return last_record
    return min(end, max(now, start))


def priced_all_time(sql: Connection, site: ReportSettings) -> UsageTotals:
    """The nodes' usage for `account`. It is priced by the cluster's hours, which is quick.

    Raises InputError if the prices file cannot be used.
    """
    usage = all_time(sql)
    if hours := hourly_energy(sql):
        prices = prices_between(site, hours[0][0], hours[-1][0] + HOUR)
        for start, used, always_on, would_save in hours:
            add_costs(usage, start, start + HOUR, used, always_on, prices)
            add_dry_run_costs(usage, start, start + HOUR, would_save, prices)
    return usage


def account(usage: UsageTotals, site: ReportSettings) -> JsonObject:
    """Usage that has not been priced goes at the rates of [report]."""
    joules, always_on_joules = usage["joules"], usage["always_on_joules"]
    costs = usage
    if COSTS[0] not in usage.figures:
        costs = UsageTotals()
        add_costs(costs, 0, 0, joules, always_on_joules, _flat_prices(site))
        add_dry_run_costs(costs, 0, 0, usage["would_save_joules"], _flat_prices(site))

    def kwh(amount: float) -> float:
        return amount * site.pue / JOULES_PER_KWH

    used, always_on, timed = kwh(joules), kwh(always_on_joules), usage["timed_boots"]
    saved = always_on - used
    would_save, in_dry_run = kwh(usage["would_save_joules"]), kwh(usage["dry_run_joules"])
    return {
        "used_kwh": used,
        "always_on_kwh": always_on,
        "saved_kwh": saved,
        "saved_percent": 100 * saved / always_on if always_on else 0.0,
        "used_money": kwh(costs["used_money"]),
        "saved_money": kwh(costs["saved_money"]),
        "used_co2_kg": kwh(costs["used_co2"]),
        "saved_co2_kg": kwh(costs["saved_co2"]),
        "seconds": {activity: usage[activity] for activity in ACTIVITIES},
        **{name: round(usage[name]) for name in ("power_cycles", "boots", "failed_boots")},
        "mean_boot_seconds": usage["boot_seconds"] / timed if timed else None,
        "longest_boot_seconds": usage.longest_boot if timed else None,
        "cooling_kwh": used - used / site.pue,
        "metered_percent": _percent(usage["metered_joules"], joules),
        "always_on_metered_percent": _percent(usage["metered_always_on_joules"], always_on_joules),
        "built_in_percent": _percent(usage["built_in_joules"], joules + always_on_joules),
        "would_save_kwh": would_save,
        "would_save_percent": 100 * would_save / in_dry_run if in_dry_run > 0 else 0.0,
        "would_save_money": kwh(costs["would_save_money"]),
        "would_save_co2_kg": kwh(costs["would_save_co2"]),
        "would_boots": round(usage["would_boots"]),
    }


def timeline(
    step: int, steps: dict[int, UsageTotals], sheds: Sequence[ShedRecord], start: float, end: float
) -> list[JsonObject]:
    """The nodes' mean watts and numbers in each step, over the time that was recorded."""
    return [
        {
            "start": float(max(edge, start)),
            "end": float(min(edge + step, end)),
            "watts": usage["joules"] / usage["seconds"],
            "always_on_watts": usage["always_on_joules"] / usage["seconds"],
            "would_save_watts": _would_save_watts(usage),
            "nodes": {activity: usage[activity] / usage["seconds"] for activity in ACTIVITIES},
            "metered_percent": _percent(usage["metered_joules"], usage["joules"]),
            "target_watts": _target(sheds, (max(edge, start) + min(edge + step, end)) / 2),
        }
        for edge, usage in steps.items()
        if any(usage[activity] for activity in ACTIVITIES)
    ]


def natural_order(name: str) -> str:
    """A sort key that puts n2 before n10."""
    return re.sub("[0-9]+", lambda digits: digits[0].zfill(12), name)


def _flat_prices(site: ReportSettings) -> Prices:
    return Prices(Steps([(0, site.price)]), Steps([(0, site.co2_per_kwh)]))


def _would_save_watts(step: UsageTotals) -> float | None:
    return step["would_save_joules"] / step["seconds"] if step["dry_run_joules"] else None


def _percent(part: float, whole: float) -> float:
    """Rounded, since readings that replace an assumption leave a trace of it in a float."""
    return round(max(0.0, min(100 * part / whole, 100.0)), 6) if whole > 0 else 0.0


def _target(sheds: Sequence[ShedRecord], moment: float) -> float | None:
    """The lowest that was set for the whole cluster's watts."""
    targets = (
        shed.max_watts for shed in sheds if not shed.group and shed.start <= moment < shed.end
    )
    return min((watts for watts in targets if watts is not None), default=None)


def _shed(shed: ShedRecord) -> JsonObject:
    return {
        "name": shed.name,
        "group": shed.group or None,
        "start": shed.start,
        "end": shed.end,
        "recorded_seconds": shed.seconds,
        "max_watts": shed.max_watts,
        "max_nodes": shed.max_nodes,
        "mean_watts": shed.joules / shed.seconds if shed.seconds else None,
        "peak_watts": shed.peak_watts,
        "peak_nodes": shed.peak_nodes,
        "met_at": shed.met_at,
        "seconds_over": shed.seconds_over,
        "metered_percent": _percent(shed.metered_joules, shed.joules),
        "built_in_percent": _percent(shed.built_in_joules, shed.joules),
    }
