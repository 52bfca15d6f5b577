"""The figures, sentences and tables that the screen and the page share."""

from __future__ import annotations

from collections.abc import Iterator

from clues.base.durations import format_duration
from clues.base.text import counted
from clues.report.figures import TextTable, amount
from clues.simulator.advice import Advice
from clues.simulator.cluster import Origin
from clues.simulator.compare import frontier, waste_at
from clues.simulator.output.answer import WhatIf
from clues.simulator.output.kinds import mean_watts
from clues.simulator.output.yearly import DAY, Rate
from clues.simulator.results import Result
from clues.simulator.study import Study

BASELINE = "Slurm's own, 10m"


def seconds(value: float) -> str:
    return f"{round(value):,} s"


def percent(value: float) -> str:
    return f"{round(value, 1) or 0:.1f}%"  # never -0.0


def number(value: float) -> str:
    """Three significant digits or more, but no more than two decimals."""
    return amount(value) if abs(value) >= 1 else f"{round(value, 2) or 0:g}"


def co2(kg: float) -> str:
    return f"{number(kg / 1000)} t" if abs(kg) >= 1000 else f"{number(kg)} kg"


def boot_delay(result: Result) -> str:
    """A scheduler that sees only nodes that are up gives no job a node that must boot."""
    drained = result.scenario.sleeping == "drained"
    return "-" if drained else seconds(result.figures.boot_delay)


def length(answer: WhatIf) -> str:
    days = answer.pricing.days
    return f"{days:,.1f} days" if days >= 1 else format_duration(days * DAY)


def span(answer: WhatIf) -> str:
    """The time that amounts are for."""
    return "a year" if answer.pricing.has_year else f"in {length(answer)}"


def short_period(answer: WhatIf) -> str:
    if not answer.pricing.has_year:
        return "Less than a day was replayed, which is too little for yearly figures."
    if answer.pricing.is_rough:
        return f"The yearly figures are rough: they are scaled from only {length(answer)}."
    return ""


def what_was_read(answer: WhatIf) -> str:
    study = answer.study
    jobs, nodes = len(study.workload.jobs), len(study.workload.cluster.nodes)
    return (
        f"{study.log}: {counted(jobs, 'job')} over {length(answer)} kept "
        f"{counted(nodes, 'node')} {study.featured.figures.busy_percent:.0f}% busy."
    )


def cluster_source(answer: WhatIf) -> str:
    return {
        Origin.COUNTED: "known only by their number",
        Origin.NODE_LIST: "from the log's NodeList",
        Origin.DESCRIBED: f"from {answer.described_by}",
    }[answer.study.workload.cluster.origin]


def skipped(answer: WhatIf) -> list[str]:
    return [f"{cause} ({rows:,})" for cause, rows in answer.study.workload.skipped.items()]


def watts(answer: WhatIf) -> str:
    mean = mean_watts(answer.kinds)
    alike = len({(kind.idle_watts, kind.busy_watts) for kind in answer.kinds}) == 1
    boot_time = format_duration(answer.study.featured.scenario.boot_time)
    text = (
        f"{'A' if alike else 'The mean'} node draws {mean['idle_watts']:,.0f} W idle and "
        f"{mean['busy_watts']:,.0f} W busy, and boots in {boot_time}."
    )
    guessed = sum(kind.nodes for kind in answer.kinds if kind.watts_are_guessed)
    if not guessed:
        return text
    if guessed < len(answer.study.workload.cluster.nodes):
        return f"{text} Watts are guessed for {counted(guessed, 'node')}: add them to -c FILE."
    return f"{text} Watts are guessed: give --idle-watts and --busy-watts, or -c FILE."


def prices(answer: WhatIf) -> str:
    pricing = answer.pricing

    def rate(of: Rate, unit: str) -> str:
        return f"{of.mean:.4g} {unit}" if of.steps.is_flat else f"a mean {of.mean:.3g} {unit}"

    text = f"A kWh is {rate(pricing.price, pricing.currency)} and {rate(pricing.co2, 'kg CO2')}"
    flags = {"--price": pricing.price, "--co2-per-kwh": pricing.co2}
    if built_in := [flag for flag, each in flags.items() if each.source == "built in"]:
        text += f" (default {', '.join(built_in)})"
    if pricing.pue != 1:
        text += f". Cooling is included, at a PUE of {pricing.pue:g}"
    return f"{text}."


def contenders(answer: WhatIf) -> Iterator[tuple[str, Result]]:
    """The rows of the main table."""
    featured = answer.study.featured
    yield "Always on" if featured.scenario.policy == "always-on" else "With clues", featured
    if answer.given and answer.given is not featured:
        yield "As you set it", answer.given
    yield BASELINE, answer.study.baseline


def waste_left(result: Result) -> list[tuple[str, float]]:
    figures = result.figures
    return [
        ("empty nodes", figures.kwh_empty_nodes),
        ("transitions", figures.kwh_transitions),
        ("unused parts", figures.kwh_unused_parts),
    ]


def against_baseline(study: Study) -> str:
    """Said only where the site would gain nothing over what Slurm can do alone."""
    ours, slurms = study.featured, study.baseline
    if ours.scenario.policy == "always-on":
        return ""
    more_saved = round(slurms.figures.saved_percent, 1) - round(ours.figures.saved_percent, 1)
    waits = [
        each.delay if study.schedulable else each.figures.added_wait for each in (ours, slurms)
    ]
    less_wait = round(waits[0]) - round(waits[1])
    if more_saved < 0 or less_wait < 0:
        return ""
    how = "better than" if more_saved or less_wait else "as well as"
    return f"Slurm's own power saving does {how} this setting here."


def advice_saving(answer: WhatIf, advice: Advice) -> str:
    saved = answer.worth(advice.kwh_saved)
    further = (
        f"saves a further {number(saved.kwh)} kWh and {number(saved.money)} "
        f"{answer.pricing.currency} {span(answer)}, {percent(advice.saved_percent)} of the "
        "remaining bill."
    )
    featured = answer.study.featured
    if advice.result.scenario == featured.scenario:
        return f"That {further}"
    return (
        f"With a 10m timeout that {further} Both together save "
        f"{percent(advice.result.figures.saved_percent)} of the bill, and "
        f"{featured.scenario.label} alone {percent(featured.figures.saved_percent)}."
    )


def recommendation(study: Study) -> str:
    if study.featured.scenario.policy == "always-on":
        return "No setting saves enough to pay for the waits that it causes: leave the nodes on."
    return f"Recommended, of {len(study.results)} settings tried: {study.featured.scenario.label}."


def reasons(study: Study, marker: str = " (*)") -> Iterator[str]:
    best = study.featured
    fixed = [result for result in study.results if result.scenario.policy != "adaptive"]
    # Only spare nodes bring a fixed setting's delay far down. Without them the contest is unfair.
    is_fair = sum(bool(result.scenario.spare_nodes) for result in fixed) > 1
    hull = frontier((result.delay, result.figures.waste_percent) for result in fixed)
    rival = waste_at(hull, best.delay)
    if best.scenario.policy == "adaptive" and is_fair and rival:
        gain = 1 - best.figures.waste_percent / rival
        if gain >= 0.01:
            yield (
                f"The recommended setting{marker} wastes {gain:.0%} less than the fixed settings "
                "tried would at the same delay."
            )
    yield (
        f"A second of a job's wait was counted as {study.wait_weight:g} s of the whole cluster's "
        "idling. If waits matter more to you, raise --wait-weight."
    )


def all_settings(study: Study, marker: str = " *") -> TextTable:
    heads = ["Policy", "Saved", "Waste", "Boot delay", "Added wait", "p95", "Boots/day"]
    return heads, [
        [
            f"{result.scenario.label}{marker if result is study.featured else ''}",
            percent(result.figures.saved_percent),
            percent(result.figures.waste_percent),
            boot_delay(result),
            seconds(result.figures.added_wait),
            seconds(result.figures.added_wait_p95),
            f"{result.figures.boots_per_node_day:.2f}",
        ]
        for result in study.results
    ]
