"""How the report's figures are worded, in text and on pages alike."""

from __future__ import annotations

import math
from collections.abc import Sequence
from datetime import datetime

from clues.base.durations import format_duration
from clues.report.accounts import JsonObject
from clues.report.basis import built_in, percent

TextTable = tuple[list[str], list[list[str]]]  # heads and rows


def amount(value: float) -> str:
    """Formats with at least three significant digits, so small and large totals both read well."""
    if abs(value) < 5e-7:
        return "0"
    return f"{value:,.{min(6, max(0, 2 - math.floor(math.log10(abs(value)))))}f}"


def energy(kwh: float) -> str:
    return f"{amount(kwh * 1000)} Wh" if 0 < abs(kwh) < 1 else f"{amount(kwh)} kWh"


def power(watts: float) -> str:
    return f"{amount(watts / 1000)} kW" if watts >= 1000 else f"{watts:.0f} W"


def mass(kg: float) -> str:
    return f"{amount(kg * 1000)} g" if 0 < abs(kg) < 1 else f"{amount(kg)} kg"


def money(value: float) -> str:
    return f"{value:,.{4 if 0 < abs(value) < 0.01 else 2}f}"


def moment(time: float) -> str:
    return f"{datetime.fromtimestamp(time):%Y-%m-%d %H:%M:%S}"


def duration(seconds: float | None) -> str:
    return "-" if seconds is None else format_duration(seconds)


def period(report: JsonObject) -> str:
    start, end = report["start"], report["end"]
    if not report["recorded_seconds"]:
        return "Nothing was recorded in this period"
    zone = datetime.fromtimestamp(end).astimezone().tzname()
    return f"{moment(start)} to {moment(end)} {zone}"


def balance_table(report: JsonObject) -> TextTable:
    cluster = report["cluster"]
    rows = []
    for label, unit, show in (
        ("Energy, kWh", "kwh", amount),
        (f"Cost, {report['currency']}", "money", money),
        ("CO2, kg", "co2_kg", amount),
    ):
        used, saved = cluster[f"used_{unit}"], cluster[f"saved_{unit}"]
        rows.append([label, show(used + saved), show(used), show(saved)])
    heads = ["", "Always on", "Used", "Saved"]
    metered = (percent(cluster[key]) for key in ("always_on_metered_percent", "metered_percent"))
    shares = ["Metered", *metered, ""]
    if remark := built_in(cluster):
        return [*heads, "Rests on"], [*([*row, remark] for row in rows), [*shares, ""]]
    return heads, [*rows, shares]


def boot_facts(cluster: JsonObject) -> list[list[str]]:
    waits = cluster["waits"]
    return [
        ["Power cycles", f"{cluster['power_cycles']:,}"],
        ["Boots", f"{cluster['boots']:,}"],
        ["Failed boots", f"{cluster['failed_boots']:,}"],
        ["Mean boot", duration(cluster["mean_boot_seconds"])],
        ["Longest boot", duration(cluster["longest_boot_seconds"])],
        ["Jobs that waited for a boot", jobs_that_waited(cluster)],
        ["Their mean wait", mean_wait(waits)],
        ["Their longest wait", duration(waits["longest_seconds"] or None)],
    ]


def jobs_that_waited(cluster: JsonObject) -> str:
    """`47 of 312`. A caller of `new_job` can wait and start no job, which leaves no true share."""
    waited, started = cluster["waits"]["jobs"], cluster["jobs_started"]
    return f"{waited:,} of {started:,}" if started and waited <= started else f"{waited:,}"


def has_real_saving(report: JsonObject) -> bool:
    """A period that was all dry run has none to speak of, unless some nodes were off anyway."""
    dry_run, whole = report["dry_run_seconds"], report["recorded_seconds"]
    return not dry_run or whole - dry_run >= 1 or amount(report["cluster"]["saved_kwh"]) != "0"


def is_mostly_dry_run(report: JsonObject) -> bool:
    """The estimate then comes before what really happened, and otherwise after it."""
    return bool(2 * report["dry_run_seconds"] > report["recorded_seconds"])


def dry_run_table(kind: str, accounts: Sequence[JsonObject], currency: str) -> TextTable:
    """`kind` is Group or Node."""
    heads = [kind, "Would save kWh", "Of always-on", currency, "kg CO2", "Would boot"]
    return heads, [
        [
            each["name"],
            amount(each["would_save_kwh"]),
            f"{each['would_save_percent']:.1f}%",
            money(each["would_save_money"]),
            amount(each["would_save_co2_kg"]),
            f"{each['would_boots']:,}",
        ]
        for each in accounts
    ]


def states_table(cluster: JsonObject) -> TextTable:
    return ["State", "Node-hours", "Share"], [
        [activity, amount(seconds / 3600), _share(cluster, activity)]
        for activity, seconds in cluster["seconds"].items()
        if seconds
    ]


def accounts_table(kind: str, accounts: Sequence[JsonObject], currency: str) -> TextTable:
    """`kind` is Group or Node."""
    heads = [kind, "Nodes" if kind == "Group" else "Group", "Used kWh", "Saved kWh", "Saved"]
    heads += ["Metered", "Built-in watts"]
    heads += [f"Saved {currency}", "Saved kg CO2", "Busy", "Idle", "Off"]
    return [*heads, "Cycles", "Boots", "Failed", "Mean boot", "Waits", "Mean wait"], [
        [
            each["name"],
            f"{each['nodes']:,}" if kind == "Group" else each["group"],
            amount(each["used_kwh"]),
            amount(each["saved_kwh"]),
            f"{each['saved_percent']:.1f}%",
            percent(each["metered_percent"]),
            percent(each["built_in_percent"]),
            money(each["saved_money"]),
            amount(each["saved_co2_kg"]),
            *(_share(each, activity) for activity in ("busy", "idle", "off")),
            *(f"{each[count]:,}" for count in ("power_cycles", "boots", "failed_boots")),
            duration(each["mean_boot_seconds"]),
            f"{each['waits']['jobs']:,}",
            mean_wait(each["waits"]),
        ]
        for each in accounts
    ]


def sheds_table(sheds: Sequence[JsonObject]) -> TextTable:
    heads = ["Shed", "Group", "Start", "Length", "Target", "Mean", "Peak", "Metered", "Peak nodes"]
    return [*heads, "Target met", "Over it"], [
        [
            shed["name"],
            shed["group"] or "-",
            moment(shed["start"]),
            _length(shed),
            _targets(shed),
            "-" if shed["mean_watts"] is None else power(shed["mean_watts"]),
            power(shed["peak_watts"]) if shed["peak_watts"] else "-",
            ", ".join(filter(None, (percent(shed["metered_percent"]), built_in(shed)))),
            f"{shed['peak_nodes']:,}",
            _met(shed),
            duration(shed["seconds_over"] or None),
        ]
        for shed in sheds
    ]


def _length(shed: JsonObject) -> str:
    """The other figures hold only for the time in which the daemon ran."""
    length, watched = shed["end"] - shed["start"], shed["recorded_seconds"]
    return duration(length) + (f" ({duration(watched)} watched)" if length - watched > 2 else "")


def _targets(shed: JsonObject) -> str:
    targets = []
    if shed["max_watts"] is not None:
        targets.append(power(shed["max_watts"]))
    if (nodes := shed["max_nodes"]) is not None:
        targets.append("1 node" if nodes == 1 else f"{nodes:,} nodes")
    return ", ".join(targets)


def _met(shed: JsonObject) -> str:
    if shed["met_at"] is None:
        return "no" if shed["recorded_seconds"] else "unknown"
    late = shed["met_at"] - shed["start"]
    return f"after {duration(late)}" if late >= 1 else "on time"


def mean_wait(waits: JsonObject) -> str:
    return duration(waits["seconds"] / waits["jobs"] if waits["jobs"] else None)


def _share(account: JsonObject, activity: str) -> str:
    return f"{account['seconds'][activity] / (sum(account['seconds'].values()) or 1):.1%}"


def move(decision: JsonObject) -> str:
    """`off -> booting`, or nothing where a decision moved no node."""
    return " -> ".join(filter(None, (decision["before"], decision["after"])))
