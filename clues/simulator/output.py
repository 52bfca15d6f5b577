"""A replay's results as JSON, as text and as a page."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import Any, NamedTuple

from clues.base.durations import format_duration
from clues.base.text import plain
from clues.model.watts import BUILT_IN, profile
from clues.report import charts, page
from clues.report.figures import TextTable, energy
from clues.report.tabular import aligned
from clues.simulator.compare import frontier, waste_at
from clues.simulator.results import DAY, Result
from clues.simulator.workload import Workload, list_skipped

_UNSAID = re.compile("fixed |adaptive weight | spare")  # the legend has these words
_LAYERS = (("Busy", "busy"), ("Idle", "idle"), ("Switching", "change"), ("Off", "off"))
_WASTE = "Waste is the energy of nodes that run no job, above off, as a share of always-on's."
_BOOT_DELAY = "Boot delay is the mean wait of a job for the nodes that it was given to boot."
_ADDED = (
    "Added wait is how much later jobs start than on a cluster that is always on. "
    "Where jobs queue, small changes reorder them, so it is a rough figure."
)


class Study(NamedTuple):
    log: str
    workload: Workload
    results: Sequence[Result]
    featured: Result  # the only one, or the one that is recommended
    wait_weight: float  # by which it was chosen

    @property
    def compared(self) -> bool:
        return len(self.results) > 1

    @property
    def days(self) -> float:
        return (self.featured.history.end - self.featured.history.start) / DAY

    @property
    def schedulable(self) -> bool:
        return self.featured.scenario.sleeping == "schedulable"


def as_json(study: Study) -> dict[str, Any]:
    def entry(result: Result) -> dict[str, Any]:
        settings = {**asdict(result.scenario), "max_booting": str(result.scenario.max_booting)}
        return {**settings, **result.figures._asdict()}

    workload = study.workload
    facts = {
        "jobs": len(workload.jobs),
        "skipped": workload.skipped,
        "nodes": workload.nodes,
        "cores": workload.cores or None,
        "days": study.days,
    }
    if not study.compared:
        return {**facts, **entry(study.featured)}
    recommended = {**entry(study.featured), "configuration": _configuration(study)}
    return {**facts, "results": list(map(entry, study.results)), "recommended": recommended}


def as_text(study: Study) -> str:
    blocks = [_wrapped(_assumptions(study))]
    if study.compared:
        blocks += [aligned(*_table(study)), _wrapped(_verdict(study)), _configuration(study)]
    else:
        facts = [[label, f"{value} ({remark})"] for label, value, remark in _headlines(study)]
        blocks.append(aligned([], [["Policy", study.featured.scenario.label], *facts], 2))
    blocks.append(_wrapped(_terms(study)))
    return "\n\n".join("\n".join(map(str.rstrip, block)) for block in blocks if block) + "\n"


def as_html(study: Study) -> str:
    label = study.featured.scenario.label
    cards = [
        page.tiles(_headlines(study)),
        page.card("Waste against delay", _trade_off(study)),
        page.card(f"Nodes over time, with {label}", _nodes_over_time(study)),
    ]
    if study.compared:
        lines = (page.tag("div", page.tag("code", line)) for line in _configuration(study) if line)
        advice = page.card("Recommended", *map(page.note, _verdict(study)), *lines)
        cards += [advice, page.card("All settings", page.table(*_table(study)))]
    notes = map(page.note, [*_assumptions(study), *_terms(study)])
    subtitle = f"{study.log}: {'recommended is ' if study.compared else ''}{label}"
    return page.page("Replay", subtitle, *cards, page.card("How this is counted", *notes))


def _wrapped(paragraphs: Iterator[str]) -> list[str]:
    return [
        line
        for text in paragraphs
        for line in textwrap.wrap(plain(text), 79, break_on_hyphens=False)
    ]


def _seconds(value: float) -> str:
    return f"{round(value):,} s"


def _assumptions(study: Study) -> Iterator[str]:
    workload, scenario = study.workload, study.featured.scenario
    cores = f" of {workload.cores} cores" if workload.cores > 1 else ""
    yield (
        f"{study.log}: {len(workload.jobs):,} jobs over {study.days:,.1f} days keep "
        f"{workload.nodes:,} nodes{cores} {study.featured.figures.busy_percent:.0f}% busy."
    )
    if workload.skipped:
        yield f"Rows skipped: {list_skipped(workload)}."
    yield (
        f"A node draws {scenario.busy_watts:g} W busy, {scenario.idle_watts:g} W idle and "
        f"{scenario.off_watts:g} W off, and boots in {format_duration(scenario.boot_time)}. "
        f"Sleeping nodes are {scenario.sleeping}. The limits are max_booting = "
        f"{scenario.max_booting} and max_powering_off = {scenario.max_powering_off}."
    )


def _built_in(study: Study) -> str:
    figures = profile(study.featured.scenario.settings().default_group.watts)
    return (
        ", at the built-in watts" if BUILT_IN in (figures.busy.source, figures.idle.source) else ""
    )


def _terms(study: Study) -> Iterator[str]:
    yield " ".join((_WASTE, _BOOT_DELAY, _ADDED) if study.schedulable else (_WASTE, _ADDED))


def _headlines(study: Study) -> Iterator[tuple[str, str, str]]:
    figures = study.featured.figures
    share = f"{figures.saved_percent:.1f}% of always-on{_built_in(study)}"
    yield "Energy saved", energy(figures.kwh_saved), share
    yield "Waste", f"{figures.waste_percent:.1f}%", "of always-on's"
    if study.schedulable:
        yield "Boot delay", _seconds(figures.boot_delay), "mean of all jobs"
    tail = f"mean; p95 {_seconds(figures.added_wait_p95)}"
    yield "Added wait", _seconds(figures.added_wait), tail
    yield "Boots", f"{figures.boots_per_node_day:.2f}", "per node and day"


def _table(study: Study) -> TextTable:
    heads = ["Policy", "Saved", "Waste", "Boot delay", "Added wait", "p95", "Boots/day"]
    rows = [
        [
            f"{result.scenario.label}{' *' if result is study.featured else ''}",
            f"{figures.saved_percent:.1f}%",
            f"{figures.waste_percent:.1f}%",
            _seconds(figures.boot_delay) if study.schedulable else "-",
            _seconds(figures.added_wait),
            _seconds(figures.added_wait_p95),
            f"{figures.boots_per_node_day:.2f}",
        ]
        for result in study.results
        for figures in [result.figures]
    ]
    return heads, rows


def _fixed_frontier(study: Study) -> list[tuple[float, float]]:
    fixed = (result for result in study.results if result.scenario.policy != "adaptive")
    return frontier((result.delay, result.figures.waste_percent) for result in fixed)


def _verdict(study: Study) -> Iterator[str]:
    best = study.featured
    if best.scenario.policy == "always-on":
        yield "No setting saves enough to pay for the waits that it causes: leave the nodes on."
    else:
        saved = f"{energy(best.figures.kwh_saved)}{_built_in(study)}"
        yield f"Recommended (*): {best.scenario.label} saves {saved}."
    rival = waste_at(_fixed_frontier(study), best.delay)
    if best.scenario.policy == "adaptive" and rival and rival > best.figures.waste_percent:
        gain = 1 - best.figures.waste_percent / rival
        yield f"It wastes {gain:.0%} less than the fixed settings tried would at the same delay."
    yield (
        f"A second of a job's wait was counted as {study.wait_weight:g} s of the whole cluster's "
        "idling. If waits matter more to you, raise --wait-weight."
    )


def _configuration(study: Study) -> list[str]:
    scenario = study.featured.scenario
    if scenario.policy == "always-on":
        return []
    lines = ["[policy]", *(f"{key} = {value}" for key, value in scenario.keys.items())]
    if study.schedulable:
        return [*lines, "", "[manager slurm]", "sleeping = schedulable"]
    return [*lines, "; With Slurm, also put sleeping = drained in [manager slurm]."]


def _trade_off(study: Study) -> page.Markup:
    def series(name: str, policy: str, joined: bool = False) -> charts.Series:
        results = [result for result in study.results if result.scenario.policy == policy]
        results.sort(key=lambda result: result.delay)
        points = [(result.delay, result.figures.waste_percent) for result in results]
        labels = [_UNSAID.sub("", result.scenario.label) for result in results]
        return charts.Series(name, points, joined=joined, labels=labels)

    drawn = [
        series("Adaptive, by weight", "adaptive", joined=True),
        series("Fixed, by idle time + spares", "fixed"),
    ]
    if not study.compared:  # among many it would squeeze the rest into the bottom of the chart
        drawn.append(charts.Series("Always on", [(0, 100)]))
    across = "Mean boot delay, s" if study.schedulable else "Mean added wait, s"
    return charts.scatter_chart([each for each in drawn if each.points], "Waste, %", across)


def _nodes_over_time(study: Study) -> page.Markup:
    history = study.featured.history
    seconds = (history.end - history.start) / len(history.usage)
    heights = [
        (
            used.busy,
            study.workload.nodes * seconds - sum(used),
            used.booting + used.stopping,
            used.off,
        )
        for used in history.usage
    ]
    times = [history.start + (index + 0.5) * seconds for index in range(len(heights))]
    return charts.stacked_area_chart(
        [
            charts.Series(name, [(x, max(0, y) / seconds) for x, y in zip(times, ys)], tone)
            for (name, tone), ys in zip(_LAYERS, zip(*heights))
        ],
        "Nodes",
    )
