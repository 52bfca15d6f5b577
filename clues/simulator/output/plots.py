"""The charts of a what-if's page."""

from __future__ import annotations

import re

from clues.report import charts
from clues.report.page import Markup, tag
from clues.simulator.study import Study

_UNSAID = re.compile("fixed |adaptive | spare")  # the legend has these words
_LAYERS = (("Busy", "busy"), ("Idle", "idle"), ("Switching", "change"), ("Off", "off"))


def bar(share: float, tone: str) -> Markup:
    """For a cell of a table. `tone` is a class of page.css."""
    filled = tag("rect", width=f"{max(0, share):.1%}", height="100%", class_=f"area {tone}")
    return tag("svg", filled, class_="bar", aria_hidden="true")


def trade_off(study: Study) -> Markup:
    def series(name: str, policy: str, joined: bool = False) -> charts.Series:
        results = [result for result in study.results if result.scenario.policy == policy]
        results.sort(key=lambda result: result.delay)
        points = [(result.delay, result.figures.waste_percent) for result in results]
        labels = [_UNSAID.sub("", result.scenario.label) for result in results]
        return charts.Series(name, points, joined=joined, labels=labels)

    slurms = study.baseline.figures
    delay = slurms.boot_delay if study.schedulable else slurms.added_wait
    drawn = [
        series("Adaptive", "adaptive", joined=True),
        series("Fixed, by idle time + spares", "fixed"),
        charts.Series("Slurm's own", [(delay, slurms.waste_percent)]),
    ]
    best = study.featured
    # Among many others, this point would squeeze the rest into the bottom of the chart.
    if not study.compared or best.scenario.policy == "always-on":
        drawn.append(charts.Series("Always on", [(0, 100)]))
    if study.compared:
        point, label = (best.delay, best.figures.waste_percent), "Recommended"
        drawn.append(charts.Series(label, [point], labels=[label], ringed=True))
    across = "Mean boot delay, s" if study.schedulable else "Mean added wait, s"
    return charts.scatter_chart([each for each in drawn if each.points], "Waste, %", across)


def nodes_over_time(study: Study) -> Markup:
    workload, usage = study.workload, study.featured.usage
    seconds = (workload.end - workload.start) / len(usage)
    node_seconds = len(workload.cluster.nodes) * seconds
    heights = [
        (used.busy, node_seconds - sum(used), used.booting + used.stopping, used.off)
        for used in usage
    ]
    times = [workload.start + (index + 0.5) * seconds for index in range(len(heights))]
    return charts.stacked_area_chart(
        [
            charts.Series(name, [(x, max(0, y) / seconds) for x, y in zip(times, ys)], tone)
            for (name, tone), ys in zip(_LAYERS, zip(*heights))
        ],
        "Nodes",
    )
