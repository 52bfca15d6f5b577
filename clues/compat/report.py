"""`clues_report.py`: the reports of 0.89, from our accounts."""

from __future__ import annotations

import argparse
import math
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from datetime import datetime
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory

from clues import config
from clues.base.errors import InputError
from clues.base.text import plain
from clues.report.accounts import JOULES_PER_KWH, JsonObject, report
from clues.report.basis import basis
from clues.report.figures import amount, money, period
from clues.store import Database
from clues.store.database import FILE_NAME
from clues.store.legacy import import_history, old_rows

_REPLACED = {
    "report": "clues report --json, whose series has the nodes in each state over time",
    "host_graph": "clues report --html FILE, or the daemon's dashboard",
    "readlog": "clues import DIR, which reads the old database; old logs cannot be imported",
}
_SHARES = {
    "Off": ("off", "booting", "stopping"),
    "Idle": ("idle", "draining"),
    "Used": ("busy",),
    "Fail": ("failed", "down", "offline", "unknown"),
}
_LONG_WAIT = 5  # seconds


def main(parser: argparse.ArgumentParser) -> int:
    parser.add_argument("-i", "--initial-date", metavar="DD-MM-YYYY", type=_midnight, default=0)
    parser.add_argument("-e", "--end-date", metavar="DD-MM-YYYY", type=_midnight, default=0)
    parser.add_argument("-t", "--time-step", metavar="MINUTES", type=float, help="has no effect")
    parser.add_argument("-f", "--db-file", metavar="FILE", type=Path, help="ours, or one of 0.89")
    parser.add_argument("verb", choices=["nodeinfo", "power", "jobinfo", *_REPLACED])
    parser.add_argument("rest", nargs="*", help=argparse.SUPPRESS)
    args = parser.parse_intermixed_args()
    if args.verb in _REPLACED:
        raise InputError(f"{args.verb} is replaced by {_REPLACED[args.verb]}")
    if args.rest:
        parser.error(f"{args.verb} takes no arguments")
    file, span = args.db_file, (args.initial_date, args.end_date)
    if args.end_date and args.initial_date >= args.end_date:
        parser.error("the initial date must be before the end date")
    old = file and ("report_nodes",) in list(old_rows(file, "SELECT name FROM sqlite_master"))
    if old and args.verb == "jobinfo":
        lines = _old_jobs(file, span[0], span[1] or math.inf)
    else:
        site = config.load(None) if not file or config.find(None).exists() else config.parse("")
        if file and not old and file.name != FILE_NAME:
            raise InputError(f"{file} is neither a database of 0.89 nor a {FILE_NAME} of ours")
        with TemporaryDirectory() as scratch:
            if old:
                folder = scratch
            elif file:
                folder = file.parent
            else:
                folder = site.server.state_dir
            with Database(folder, create=bool(old)) as database:
                if old:
                    import_history(database, file, site.settings)
                figures = report(database, site.settings, site.report, *span)
        print(period(figures))
        verbs = {"nodeinfo": _nodes, "power": _power, "jobinfo": _waits}
        lines = verbs[args.verb](figures, site)
    for line in lines:
        print(plain(line))
    return 0


def _midnight(text: str) -> float:
    try:
        return max(1.0, datetime.strptime(text, "%d-%m-%Y").timestamp())
    except (ValueError, OverflowError):
        raise argparse.ArgumentTypeError(f"{text!r} is not a date such as 31-12-2024") from None


def _nodes(figures: JsonObject, site: config.Config) -> Iterator[str]:
    def row(name: str, account: JsonObject, power_ons: float) -> str:
        seconds = account["seconds"]
        whole = sum(seconds.values()) or 1
        shares = (sum(seconds[part] for part in parts) / whole for parts in _SHARES.values())
        return f"{name:15}{''.join(f'{share:9.2%}' for share in shares)}{power_ons:11g}"

    yield f"{'Node':15}{''.join(f'{name:>9}' for name in _SHARES)}  Power-ons"
    yield from (row(node["name"], node, node["boots"]) for node in figures["nodes"])
    cluster = figures["cluster"]
    yield row("Mean", cluster, round(cluster["boots"] / (cluster["nodes"] or 1), 2))


def _power(figures: JsonObject, site: config.Config) -> Iterator[str]:
    settings, cluster = site.settings, figures["cluster"]
    watts = {group.name: group.watts for group in settings.groups}
    joules = {"busy": 0.0, "off": 0.0}
    for group in figures["groups"]:
        each = watts.get(group["name"], settings.default_group.watts)
        joules["busy"] += group["seconds"]["busy"] * each.busy_watts
        joules["off"] += group["seconds"]["off"] * each.off_watts
    # The accounts do not divide energy by state. So busy and off are at the configured watts,
    # as far as the true total allows, and idle is the rest.
    pue = site.report.pue
    busy, off = (value * pue / JOULES_PER_KWH for value in joules.values())
    base = cluster["base_kwh"] * pue
    room = max(0.0, cluster["used_kwh"] - base)
    off = min(off, room)
    busy = min(busy, room - off, max(0.0, cluster["always_on_kwh"] - base))
    yield f"{'kWh':14}" + "".join(
        f"{head:>12}" for head in ("Base", "Idle", "Busy", "Off", "Total")
    )
    spent = cluster["used_money"]
    for label, total, slept, price in (
        ("With CLUES", cluster["used_kwh"], off, spent),
        ("Without CLUES", cluster["always_on_kwh"], 0.0, spent + cluster["saved_money"]),
    ):
        parts = (base, total - base - busy - slept, busy, slept, total)
        cost = f"{money(price)} {figures['currency']}"
        yield f"{label:14}{''.join(f'{amount(part):>12}' for part in parts)}  {cost}"
    yield (
        f"Saving: {amount(cluster['saved_kwh'])} kWh, {money(cluster['saved_money'])} "
        f"{figures['currency']}, {cluster['saved_percent']:.2f}%"
    )
    yield f"These figures are {basis(cluster)}."


def _waits(figures: JsonObject, site: config.Config) -> Iterator[str]:
    waits = figures["cluster"]["waits"]
    mean = waits["seconds"] / (waits["jobs"] or 1)
    yield f"Jobs and requests that waited for a boot: {waits['jobs']} (mean wait {mean:.1f} s)"
    yield "clues keeps no record of single jobs. For those that 0.89 saw, add -f OLD_DATABASE."


def _mean(numbers: Sequence[float]) -> str:
    return f"{fmean(numbers):.1f}" if numbers else "-"


def _old_jobs(file: Path, start: float, end: float) -> Iterator[str]:
    sizes: defaultdict[str, list[float]] = defaultdict(list)
    waits: defaultdict[str, list[float]] = defaultdict(list)
    queues: defaultdict[str, deque[float]] = defaultdict(deque)
    query = "SELECT date + 0, Manager || '', NewJob + 0 FROM report_jobs ORDER BY date, rowid"
    for date, manager, count in old_rows(file, query):
        if count < 0:  # the daemon started, and its waiting requests were gone
            queues.clear()
        elif count:
            queues[manager].append(date)
            in_period = sizes[manager]  # a manager is listed even if it has none in the period
            if start <= date < end:
                in_period.append(count)
        elif queues[manager]:  # 0.89 releases in the order of arrival
            arrived = queues[manager].popleft()
            if start <= arrived < end and date - arrived > _LONG_WAIT:
                waits[manager].append(date - arrived)
    jobs: defaultdict[str, list[tuple[float, bool]]] = defaultdict(list)
    query = """SELECT Manager || '', QueuedTime + 0, WholeCluster IN (1, 'True'),
        CASE WHEN StartTime + 0 > 0 AND EndTime + 0 > 0 THEN EndTime - StartTime END
        FROM lrms_jobs"""
    for manager, queued, whole, seconds in old_rows(file, query):
        queued_in_period = jobs[manager]
        if start <= queued < end:
            queued_in_period.append((seconds, whole))
    for manager in sorted({*sizes, *jobs}):
        several = [size for size in sizes[manager] if size > 1]
        ran = [seconds for seconds, _ in jobs[manager] if seconds is not None]
        yield f"Manager {manager}"
        yield f"  Requests: {len(sizes[manager])}"
        yield f"  For one vnode: {len(sizes[manager]) - len(several)}"
        yield f"  For several: {len(several)} (mean size {_mean(several)})"
        long = waits[manager]
        yield f"  Waited over {_LONG_WAIT} s: {len(long)} (mean wait {_mean(long)} s)"
        yield f"  Jobs: {len(jobs[manager])} (mean run time {_mean(ran)} s)"
        yield f"  Whole-cluster jobs: {sum(whole for _, whole in jobs[manager])}"
