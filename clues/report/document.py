"""The report as one self-contained page."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Callable

from clues.report import figures
from clues.report.accounts import JsonObject
from clues.report.basis import basis, built_in
from clues.report.charts import Point, Series, line_chart, stacked_area_chart
from clues.report.page import Markup, card, columns, join, note, page, table, tag, tiles

_LAYERS = (
    ("Busy", "busy", ("busy",)),
    ("Idle", "idle", ("idle",)),
    ("Switching", "change", ("booting", "draining", "stopping")),
    ("Out of service", "trouble", ("failed", "down", "offline", "unknown")),
    ("Off", "off", ("off",)),
)


def as_html(report: JsonObject) -> str:
    cluster, currency = report["cluster"], report["currency"]
    nodes = table(*figures.accounts_table("Node", report["nodes"], currency), text_columns=2)
    groups = table(*figures.accounts_table("Group", report["groups"], currency))
    estimate = tiles(_dry_run_headlines(report)) if report["dry_run_seconds"] else ""
    real = tiles(_headlines(cluster, currency)) if figures.has_real_saving(report) else ""
    return page(
        "Energy report",
        figures.period(report),
        *((estimate, real) if figures.is_mostly_dry_run(report) else (real, estimate)),
        card("Power drawn by the nodes", power_chart(report["series"])),
        card("What the nodes were doing", activity_chart(report["series"])),
        *_sheds(report["sheds"]),
        columns(
            card(
                "Against always-on",
                table(*figures.balance_table(report)),
                note(" ".join(report["notes"])),
            ),
            tag(
                "div",
                card("Time in each state", table(*figures.states_table(cluster))),
                card("Boots and waits", table(["", "Cluster"], figures.boot_facts(cluster))),
                class_="columns three",
            ),
        ),
        *_dry_run_tables(report),
        card("Groups", groups, class_="long wide"),
        card("Nodes", nodes, class_="long wide"),
    )


def power_chart(steps: Sequence[JsonObject]) -> Markup:
    large = any(step["always_on_watts"] >= 10_000 for step in steps)
    unit, size = ("kW", 1000) if large else ("W", 1)
    always_on = list(_points(steps, lambda step: step["always_on_watts"] / size))
    used = list(_points(steps, lambda step: step["watts"] / size))
    dry_run = [step for step in steps if step["would_save_watts"] is not None]
    lines = [
        Series("If always on", always_on, "saved", filled=True),
        Series("As drawn" if dry_run else "With clues", used, "busy", filled=True),
    ]
    if dry_run:
        live = _points(dry_run, lambda step: (step["watts"] - step["would_save_watts"]) / size)
        lines.append(Series("If clues had been live", list(live), "c2"))
    if target := list(_target_points(steps, size)):
        lines.append(Series("Shed target", target, "c4"))
    return line_chart(lines, unit)


def activity_chart(steps: Sequence[JsonObject]) -> Markup:
    def layer(activities: Sequence[str]) -> list[Point]:
        return list(_points(steps, lambda step: sum(step["nodes"][name] for name in activities)))

    return stacked_area_chart(
        [Series(name, layer(activities), tone) for name, tone, activities in _LAYERS], "Nodes"
    )


def _points(steps: Sequence[JsonObject], height: Callable[[JsonObject], float]) -> Iterator[Point]:
    """A line through the middle of each step, broken where the daemon was not running."""
    for index, step in enumerate(steps):
        start, end, y = step["start"], step["end"], height(step)
        if index == 0 or steps[index - 1]["end"] < start:
            yield from ((start, None), (start, y))
        yield (start + end) / 2, y
        if index + 1 == len(steps) or steps[index + 1]["start"] > end:
            yield end, y


def _target_points(steps: Sequence[JsonObject], size: float) -> Iterator[Point]:
    """A level line over each shed."""
    reached = None
    for step in steps:
        if step["target_watts"] is not None:
            start, end, y = step["start"], step["end"], step["target_watts"] / size
            if start != reached:
                yield start, None
            yield from ((start, y), (end, y))
            reached = end


def _sheds(sheds: Sequence[JsonObject]) -> Iterator[Markup]:
    if sheds:
        yield card("Sheds", table(*figures.sheds_table(sheds), text_columns=3), class_="long wide")


def _headlines(cluster: JsonObject, currency: str) -> Iterator[tuple[str, str, str]]:
    def remark(text: str) -> Markup:
        return join([tag("em", basis(cluster)), " ", text])

    share = remark(f"{cluster['saved_percent']:.1f}% of always-on")
    yield "Energy saved", figures.energy(cluster["saved_kwh"]), share
    saved, spent = (figures.money(cluster[key]) for key in ("saved_money", "used_money"))
    yield "Money saved", f"{saved} {currency}", remark(f"{spent} {currency} spent")
    emitted = remark(f"{figures.mass(cluster['used_co2_kg'])} emitted")
    yield "CO\N{SUBSCRIPT TWO} avoided", figures.mass(cluster["saved_co2_kg"]), emitted
    waits = cluster["waits"]
    longest = figures.duration(waits["longest_seconds"])
    how_long = f"for a boot: {figures.mean_wait(waits)} on average, {longest} at most"
    remark_on_waits = how_long if waits["jobs"] else "no wait was recorded"
    yield "Jobs that waited", figures.jobs_that_waited(cluster), remark_on_waits


def _dry_run_headlines(report: JsonObject) -> Iterator[tuple[str, str, str]]:
    cluster, span = (
        report["cluster"],
        f"in a dry run of {figures.duration(report['dry_run_seconds'])}",
    )

    def remark(text: str) -> Markup:
        return join(
            [tag("em", ", ".join(filter(None, ("estimate", built_in(cluster))))), " ", text]
        )

    share = remark(f"{cluster['would_save_percent']:.1f}% of always-on")
    yield "Energy it would have saved", figures.energy(cluster["would_save_kwh"]), share
    money = f"{figures.money(cluster['would_save_money'])} {report['currency']}"
    yield "Money it would have saved", money, remark(span)
    co2 = figures.mass(cluster["would_save_co2_kg"])
    yield "CO\N{SUBSCRIPT TWO} it would have avoided", co2, remark(span)
    yield "Boots it would have made", f"{cluster['would_boots']:,}", "their energy is deducted"


def _dry_run_tables(report: JsonObject) -> Iterator[Markup]:
    if report["dry_run_seconds"]:
        for kind, accounts in (("Group", report["groups"]), ("Node", report["nodes"])):
            rows = table(*figures.dry_run_table(kind, accounts, report["currency"]))
            yield card(f"The dry run, by {kind.lower()}", rows, class_="long")
