"""The sentences that say what a report's figures rest on."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from datetime import datetime
from typing import Any

from clues.base.durations import format_duration
from clues.model.prices import Prices, Steps
from clues.model.watts import Watts
from clues.report.basis import LEAST_PERCENT
from clues.report.settings import ReportSettings
from clues.store.periods import Period, Recorded


def on_watts(cluster: Mapping[str, Any]) -> str:
    metered, always_on = cluster["metered_percent"], cluster["always_on_metered_percent"]
    if max(metered, always_on) < LEAST_PERCENT:
        sources = "No energy was metered: watts are configured, or were measured at another time."
    else:
        sources = (
            f"Meter readings give {metered:.1f}% of the energy used. Readings and each node's own "
            f"measured idle draw give {always_on:.1f}% of always-on. Any other time is charged at "
            "the node's measured averages, or else at its configured watts."
        )
    if cluster["built_in_percent"] >= LEAST_PERCENT:
        sources += (
            f" {cluster['built_in_percent']:.1f}% of the energy rests on the built-in watts "
            f"({Watts.busy_watts:g} busy, {Watts.idle_watts:g} idle, {Watts.off_watts:g} off), "
            "which are not those of your nodes."
        )
    return (
        f"{sources} Always-on is the same work with every other node idle. Only a node that is off "
        "saves, and each boot is charged."
    )


def on_time(recorded: Recorded, length: float) -> str:
    missing = length - recorded.seconds
    gap = f": {format_duration(missing)} of this period" if missing >= 1 else ""
    return f"Time when the daemon was not running is left out{gap}."


def on_dry_run(recorded: Recorded) -> Iterator[str]:
    if recorded.dry_runs:
        yield (
            "What a dry run would have saved is an estimate, and is not part of what was saved. "
            "A node counts from when clues would have switched it off until it is given a job. "
            "Each boot is charged, for 3 minutes or half of boot_timeout, if that is less, unless "
            "clues has timed the boots of such nodes. The estimate is too high if boots take "
            "longer, and may be if many jobs start and end between two polls."
        )


def on_costs(settings: ReportSettings, prices: Prices) -> Iterator[str]:
    if not (prices.price.is_flat and prices.co2.is_flat):
        yield (
            "Energy is charged at the rates of the time of its use: "
            f"{_range(prices.price)} {settings.currency} and {_range(prices.co2)} kg of CO2 a kWh."
        )
    yield from prices.notes
    if settings.base_watts:
        yield f"The cluster's figures include a base load of {settings.base_watts:,g} W."
    if settings.pue != 1:
        yield (
            f"Energy, money and CO2 include cooling, at a PUE of {settings.pue:g}. "
            "Charts and sheds show the nodes' own draw."
        )


def on_history(recorded: Recorded, period: Period) -> Iterator[str]:
    if period.prorated:
        yield (
            "The period starts or ends within a day or month of which only totals remain. Its "
            "energy is shared out by the hour, and its other figures by time."
        )
    if period.lacks_hours:
        yield (
            "Some totals are from a version of clues that kept no hours with them. They are "
            "shared out by time, and priced as if each node had followed the whole cluster."
        )
    if recorded.older_until is not None:
        yield (
            "The jobs that started, and what a dry run would have saved, were not recorded until "
            f"{datetime.fromtimestamp(recorded.older_until):%Y-%m-%d %H:%M}."
        )
    if recorded.imported:
        yield "History imported from CLUES 0.89 has no boot times or waits."


def _range(rate: Steps) -> str:
    low, high = min(rate.values), max(rate.values)
    return f"{low:g}" if low == high else f"from {low:g} to {high:g}"
