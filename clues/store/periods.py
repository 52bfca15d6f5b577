"""Adds up a period of the history, from its spans and from the totals of older ones."""

from __future__ import annotations

from collections import defaultdict
from sqlite3 import Connection
from typing import NamedTuple

from clues.model.prices import Prices
from clues.store.folded import FoldedReader, PricedJoules
from clues.store.ledger import OPEN_SPANS
from clues.store.usage import COLUMNS, ENERGIES, FIGURES, SPAN_COLUMNS, WATTS, UsageTotals

# Further figures of a period's usage: joules, times the price or the CO2 of a kWh at their time.
COSTS = ("used_money", "used_co2", "saved_money", "saved_co2")
DRY_RUN_COSTS = ("would_save_money", "would_save_co2")

_Usage = defaultdict[tuple[str, str], UsageTotals]
_Ends = dict[str, float]

_OVERLAPS = "finish > :start AND (start < :end OR finish = :end)"
_BY_TIME = set(FIGURES) - {*ENERGIES, "would_boots"}
_IS_WHOLE = "start >= :start AND finish <= :end"
_SPANS = f"(SELECT {SPAN_COLUMNS} FROM spans UNION ALL {OPEN_SPANS}) WHERE {_OVERLAPS}"


class Waits(NamedTuple):
    jobs: int = 0
    seconds: float = 0.0
    longest_seconds: float = 0.0

    def plus(self, other: Waits) -> Waits:
        longest = max(self.longest_seconds, other.longest_seconds)
        return Waits(self.jobs + other.jobs, self.seconds + other.seconds, longest)


class Period(NamedTuple):
    usage: dict[tuple[str, str], UsageTotals]  # by host and group, with COSTS
    waits: dict[tuple[str, str], Waits]  # likewise; a group has no host, and the cluster neither
    jobs_started: int
    prorated: bool  # an end of the period cuts through a daily or monthly total
    lacks_hours: bool  # it would have needed the hours of a total that has none


class Recorded(NamedTuple):
    """The time within a period for which there are accounts."""

    stretches: list[tuple[float, float]]
    imported: bool
    dry_runs: list[tuple[float, float]]  # those of the stretches that were part of one
    older_until: float | None  # the end of the last one from a version that counted no job starts

    @property
    def first(self) -> float | None:
        return min((start for start, _ in self.stretches), default=None)

    @property
    def last(self) -> float | None:
        return max((finish for _, finish in self.stretches), default=None)

    @property
    def seconds(self) -> float:
        return sum((finish - start for start, finish in self.stretches), 0.0)


def read_recorded(sql: Connection, start: float, end: float) -> Recorded:
    rows = sql.execute(
        """SELECT max(start, :start), min(finish, :end), imported, dry_run
        FROM runs WHERE finish > max(start, :start) AND start < :end""",
        {"start": start, "end": end},
    ).fetchall()
    return Recorded(
        [row[:2] for row in rows],
        imported=any(row[2] for row in rows),
        dry_runs=[row[:2] for row in rows if row[3]],
        older_until=max((row[1] for row in rows if row[3] is None), default=None),
    )


def read_period(sql: Connection, start: float, end: float, prices: Prices) -> Period:
    ends = {"start": start, "end": end}
    flat = prices.price.is_flat and prices.co2.is_flat
    usage: _Usage = defaultdict(UsageTotals)
    folded = FoldedReader(sql, start, end, prices)
    _add_spans(sql, ends, usage)
    _add_whole_totals(sql, ends, usage)
    if flat:
        for account in usage.values():
            add_costs(account, start, start, account["joules"], account["always_on_joules"], prices)
            add_dry_run_costs(account, start, start, account["would_save_joules"], prices)
    else:
        _price_spans(sql, ends, usage, prices)
        _price_whole_totals(sql, ends, usage, folded)
    prorated = _add_cut_totals(sql, ends, usage, folded)
    _add_dry_runs_of_totals(sql, ends, usage, folded, price_whole_ones=not flat)
    rows = sql.execute(
        """SELECT host, group_name, sum(jobs), total(seconds), max(longest), sum(started) FROM (
            SELECT time, host, group_name, seconds > 0 AS jobs, seconds, seconds AS longest, started
            FROM waits UNION ALL
            SELECT time, host, group_name, jobs, seconds, longest, started FROM wait_totals)
        WHERE time >= :start AND time < :end GROUP BY 1, 2""",
        ends,
    ).fetchall()
    waits = {(host, group): Waits(*figures) for host, group, *figures, _ in rows}
    started = sum(row[-1] for row in rows)
    return Period(dict(usage), waits, started, prorated, folded.met_one_without_hours)


def add_costs(
    usage: UsageTotals, start: float, finish: float, used: float, always_on: float, prices: Prices
) -> None:
    """Of joules that were spread evenly over this stretch."""
    price, co2 = prices.price.mean(start, finish), prices.co2.mean(start, finish)
    figures, saved = usage.figures, always_on - used
    figures["used_money"] += used * price
    figures["used_co2"] += used * co2
    figures["saved_money"] += saved * price
    figures["saved_co2"] += saved * co2


def add_dry_run_costs(
    usage: UsageTotals, start: float, finish: float, would_save: float, prices: Prices
) -> None:
    if would_save:
        for name, rate in zip(DRY_RUN_COSTS, (prices.price, prices.co2)):
            usage.figures[name] += would_save * rate.mean(start, finish)


def _add_spans(sql: Connection, ends: _Ends, usage: _Usage) -> None:
    seconds = "(min(finish, :end) - max(start, :start))"
    rows = sql.execute(
        f"""SELECT host, group_name, activity, CASE WHEN finish <= :end THEN ending END AS ended,
            count(*), count(boot_seconds), total(boot_seconds), coalesce(max(boot_seconds), 0),
            total({seconds}), {", ".join(f"total({name} * {seconds})" for name in WATTS)}
        FROM {_SPANS} GROUP BY 1, 2, 3, 4""",
        ends,
    )
    for host, group, activity, ending, count, timed, boot_seconds, longest, spent, *joules in rows:
        account = usage[host, group]
        account.add({name: amount for name, amount in zip(ENERGIES, joules) if amount})
        if activity:  # amendments have none
            account.add({activity: spent})
        if ending:
            counts = {ending: count, "timed_boots": timed, "boot_seconds": boot_seconds}
            account.add(counts, longest_boot=longest)


def _price_spans(sql: Connection, ends: _Ends, usage: _Usage, prices: Prices) -> None:
    rows = sql.execute(
        f"""SELECT host, group_name, max(start, :start), min(finish, :end), watts, always_on_watts,
        would_save_watts FROM {_SPANS}""",
        ends,
    )
    for host, group, start, finish, watts, always_on_watts, would_save_watts in rows:
        seconds = finish - start
        joules = watts * seconds, always_on_watts * seconds
        add_costs(usage[host, group], start, finish, *joules, prices)
        add_dry_run_costs(usage[host, group], start, finish, would_save_watts * seconds, prices)


def _add_whole_totals(sql: Connection, ends: _Ends, usage: _Usage) -> None:
    rows = sql.execute(
        f"""SELECT host, group_name, max(longest_boot),
            {", ".join(f"total({name})" for name in FIGURES)}
        FROM totals WHERE {_OVERLAPS} AND {_IS_WHOLE} GROUP BY 1, 2""",
        ends,
    )
    for host, group, longest, *amounts in rows:
        figures = {name: amount for name, amount in zip(FIGURES, amounts) if amount}
        usage[host, group].add(figures, longest_boot=longest)


def _price_whole_totals(sql: Connection, ends: _Ends, usage: _Usage, folded: FoldedReader) -> None:
    rows = sql.execute(
        f"""SELECT host, group_name, period, start, finish, shape, joules, always_on_joules - joules
        FROM totals WHERE {_OVERLAPS} AND {_IS_WHOLE} ORDER BY monthly, period""",
        ends,
    )
    for host, group, *total in rows:
        usage[host, group].add(_costs(*folded.parts(*total)))


def _add_cut_totals(sql: Connection, ends: _Ends, usage: _Usage, folded: FoldedReader) -> bool:
    """Energy goes by the total's hours, and all else by time. Returns whether there were any."""
    rows = sql.execute(
        f"""SELECT host, group_name, period, start, finish, shape, longest_boot, {COLUMNS}
        FROM totals WHERE {_OVERLAPS} AND NOT ({_IS_WHOLE}) ORDER BY monthly, period""",
        ends,
    )
    found = False
    for host, group, period, start, finish, shape, longest, *amounts in rows:
        found, whole = True, dict(zip(FIGURES, amounts))
        joules, always_on = whole["joules"], whole["always_on_joules"]
        used, saved = folded.parts(period, start, finish, shape, joules, always_on - joules)
        by_time = (min(finish, ends["end"]) - max(start, ends["start"])) / (finish - start)
        account = usage[host, group]
        others = {name: amount for name, amount in whole.items() if amount and name in _BY_TIME}
        account.add(others, by_time, longest)
        account.add(_energies(whole, used.joules, used.joules + saved.joules))
        account.add(_costs(used, saved))
    return found


def _add_dry_runs_of_totals(
    sql: Connection, ends: _Ends, usage: _Usage, folded: FoldedReader, price_whole_ones: bool
) -> None:
    """A dry run has hours of its own, so none of it falls to a period in which clues was live."""
    rows = sql.execute(
        f"""SELECT host, group_name, {_IS_WHOLE}, would_boots,
            period, start, finish, dry_run_shape, dry_run_joules, would_save_joules
        FROM totals WHERE dry_run_shape IS NOT NULL AND {_OVERLAPS}
        AND (:all OR NOT ({_IS_WHOLE})) ORDER BY monthly, period""",
        {**ends, "all": price_whole_ones},
    )
    for host, group, is_whole, boots, *total in rows:
        account, all_joules = usage[host, group], total[-2]
        always_on, saved = folded.dry_run_parts(*total)
        account.add(dict(zip(DRY_RUN_COSTS, (saved.money, saved.co2))))
        if not is_whole:
            account.add({"dry_run_joules": always_on.joules, "would_save_joules": saved.joules})
            account.add({"would_boots": boots}, always_on.joules / all_joules if all_joules else 0)


def _energies(whole: dict[str, float], used: float, always_on: float) -> dict[str, float]:
    """Part of a total is taken to be as well metered as the whole."""

    def share(name: str, *of: str) -> float:
        joules = sum(whole[each] for each in of)
        return whole[name] / joules if joules else 0.0

    metered = used * share("metered_joules", "joules")
    metered_always_on = always_on * share("metered_always_on_joules", "always_on_joules")
    built_in = (used + always_on) * share("built_in_joules", "joules", "always_on_joules")
    return dict(zip(ENERGIES, (used, always_on, metered, metered_always_on, built_in)))


def _costs(used: PricedJoules, saved: PricedJoules) -> dict[str, float]:
    return dict(zip(COSTS, (used.money, used.co2, saved.money, saved.co2)))
