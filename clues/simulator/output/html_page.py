"""A what-if as one self-contained page: the recommendation, its worth, and then the checks."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from clues.base.durations import format_duration
from clues.report import page
from clues.report.page import Markup, card, note, tag
from clues.simulator.output import cautions, plots, wording
from clues.simulator.output.answer import WhatIf
from clues.simulator.output.wording import co2, number, percent, seconds
from clues.simulator.output.yearly import DAYS_A_YEAR
from clues.simulator.study import Study

_STYLE = """
section > p:not(.note) { margin: 0 0 8px; }
pre { margin: 8px 0; padding: 10px 12px; border-radius: 6px; background: var(--ground); }
pre { white-space: pre-wrap; overflow-wrap: anywhere; }
.warning { border-left: 4px solid var(--change); }
.recommended { border-left: 4px solid var(--saved); }
.recommended p:first-child { margin-top: 0; }
.bar { width: clamp(40px, 11vw, 170px); height: 11px; }
td.text:first-child { min-width: 9em; white-space: normal; overflow-wrap: anywhere; }
"""
_READING_THE_CHART = (
    "Lower and further left is better. Where points crowd, some have no label: rest the pointer on "
    "one to see its name."
)
_TERMS = (
    "The jobs of the log were replayed on a model of the cluster and its scheduler, once with "
    "every node always on and once for each setting. The bill is the nodes' energy with all of "
    "them always on. Slurm's own power saving switches a node off after ten idle minutes, and "
    "boots it once a job has been given it.",
    "Boot delay is the mean wait of a job for the nodes that it was given to boot. Added wait is "
    "how much later jobs start than with every node on. Where jobs queue, small changes reorder "
    "them, so the added wait is rough and can be negative; the boot delay is stable.",
    "Waste is energy above what a node draws when it is off: in empty nodes, in transitions "
    "(boots and shutdowns), and in the unused parts of nodes that run a job. As a percentage in "
    "the chart and among the settings, it is the first two as a share of always-on's.",
)


def as_html(answer: WhatIf) -> str:
    study = answer.study
    label = study.featured.scenario.label
    cards = [
        _settings(answer),
        *_warnings(answer),
        page.tiles(_headlines(answer)),
        _comparison(answer),
        *_advice(answer),
        page.columns(_waste(answer), *_cross_check(answer)),
        card(f"Nodes over time, with {label}", plots.nodes_over_time(study)),
        card("Waste against delay", plots.trade_off(study), note(_READING_THE_CHART)),
    ]
    if study.compared:
        cards.append(_all_settings(study))
    cards += [_what_was_read(answer), card("How this is counted", *map(note, _method(answer)))]
    title = "What switching idle nodes off would save"
    return page.page(title, wording.what_was_read(answer), *cards, style=page.style_sheet(_STYLE))


def _code(lines: Sequence[str]) -> Markup:
    """Line ends are markup, since text has them spelled out."""
    return tag("pre", *(part for line in lines for part in (line, Markup("\n"))))


def _headlines(answer: WhatIf) -> Iterator[tuple[str, str, str]]:
    featured, pricing, span = answer.study.featured, answer.pricing, wording.span(answer)
    saved, figures = answer.saved_by(featured), featured.figures
    guessed = ", at guessed watts" if any(kind.watts_are_guessed for kind in answer.kinds) else ""
    share = f"{percent(figures.saved_percent)} of the nodes' bill{guessed}"
    if (count := answer.study.counted) and answer.study.count_is_far_lower:
        saved = answer.worth(count.kwh_saved)
        share = f"{percent(count.saved_percent)} of the nodes' bill by the count{guessed}"
    yield f"Energy saved {span}", f"{number(saved.kwh)} kWh", share
    for name, value, rate, unit in (
        ("Money", f"{number(saved.money)} {pricing.currency}", pricing.price, pricing.currency),
        ("CO2", co2(saved.co2_kg), pricing.co2, "kg"),
    ):
        which = "the default " if rate.source == "built in" else ""
        which = which if rate.steps.is_flat else "a mean "
        yield f"{name} saved {span}", value, f"at {which}{rate.mean:.4g} {unit} a kWh"
    if answer.study.schedulable:
        added = f"mean of all jobs; added wait {seconds(figures.added_wait)}"
        yield "Wait for nodes to boot", seconds(figures.boot_delay), added
    else:
        tail = f"mean of all jobs; p95 {seconds(figures.added_wait_p95)}"
        yield "Added wait", seconds(figures.added_wait), tail


def _warnings(answer: WhatIf) -> Iterator[Markup]:
    if texts := list(filter(None, (*cautions.warnings(answer), wording.short_period(answer)))):
        yield card("Read with care", *(tag("p", text) for text in texts), class_="warning")


def _comparison(answer: WhatIf) -> Markup:
    study, currency = answer.study, answer.pricing.currency
    bill = answer.worth(study.featured.figures.kwh_always_on).kwh
    rows = [["Always on", number(bill), "0", "0", "0 kg", "0.0%", "0 s", "0 s"]]
    for label, result in wording.contenders(answer):
        if result.scenario.policy == "always-on":
            continue
        saved, figures = answer.saved_by(result), result.figures
        name = label if label == wording.BASELINE else f"{label}: {result.scenario.label}"
        amounts = *map(number, (bill - saved.kwh, saved.kwh, saved.money)), co2(saved.co2_kg)
        waits = wording.boot_delay(result), seconds(figures.added_wait)
        rows.append([name, *amounts, percent(figures.saved_percent), *waits])
    heads = ["", "Used, kWh", "Saved, kWh", f"Saved, {currency}", "Saved CO2", "Of the bill"]
    verdict = wording.against_baseline(study)
    return card(
        f"Beside Slurm's own power saving, {wording.span(answer)}",
        page.table([*heads, "Boot delay", "Added wait"], rows),
        note(verdict) if verdict else "",
    )


def _advice(answer: WhatIf) -> Iterator[Markup]:
    for advice in answer.study.advice:
        yield card(
            "Advice",
            tag("p", advice.text, " ", tag("b", wording.advice_saving(answer, advice))),
            note("To be merged into slurm.conf:"),
            _code(advice.lines),
        )


def _waste(answer: WhatIf) -> Markup:
    featured = answer.study.featured
    bill = featured.figures.kwh_always_on
    parts = [
        ("Saved", featured.figures.kwh_saved, "saved"),
        *((f"Left in {place}", kwh, "change") for place, kwh in wording.waste_left(featured)),
    ]
    most = max(abs(kwh) for _, kwh, _ in parts) or 1
    rows = [
        [
            name,
            plots.bar(kwh / most, tone),
            number(answer.worth(kwh).kwh),
            percent(100 * kwh / bill),
        ]
        for name, kwh, tone in parts
    ]
    heads = ["", "", f"kWh {wording.span(answer)}", "Of the bill"]
    return card(
        "Where the rest of the waste is",
        page.table(heads, rows, 2),
        note("Switching off cannot reach the unused parts of a node that runs a job."),
    )


def _cross_check(answer: WhatIf) -> Iterator[Markup]:
    study, rows, remarks = answer.study, [], []
    if count := study.counted:
        replay = study.baseline
        node_hours = len(study.workload.cluster.nodes) * study.days * 24
        replayed_hours = node_hours * study.empty_percent_in_replay / 100
        kwh = answer.worth(count.kwh_saved).kwh, answer.saved_by(replay).kwh
        empty = count.empty_percent, study.empty_percent_in_replay
        shares = count.saved_percent, replay.figures.saved_percent
        rows += [
            [
                f"Empty node-hours in {wording.length(answer)}",
                *map(number, (count.empty_node_hours, replayed_hours)),
            ],
            ["Share of their time", *map(percent, empty)],
            [f"A ten-minute timeout saves, kWh {wording.span(answer)}", *map(number, kwh)],
            ["Share of the bill", *map(percent, shares)],
        ]
        remarks.append("The count leaves every job where and when it really ran.")
        remarks.append(cautions.explanation(study))
    else:
        remarks.append("The log does not say where jobs ran, so empty nodes cannot be counted.")
    if waits := study.waits:
        rows += [
            ["Mean wait", *map(format_duration, (waits.log_mean, waits.replay_mean))],
            ["Median wait", *map(format_duration, (waits.log_median, waits.replay_median))],
            ["95th percentile", *map(format_duration, (waits.log_p95, waits.replay_p95))],
        ]
        remarks.append("The replay's waits are those with every node on.")
    if rows:
        table = page.table(["", "Counted in the log", "In the replay"], rows)
        yield card("The replay against what really happened", table, note(" ".join(remarks)))


def _settings(answer: WhatIf) -> Markup:
    study, lines = answer.study, answer.configuration
    code = [note("In clues.conf:"), _code(lines)] if lines else []
    if not study.compared:
        return card("Settings", tag("p", f"Replayed: {study.featured.scenario.label}."), *code)
    verdict = tag("p", tag("b", wording.recommendation(study)))
    words = tag("div", verdict, *map(note, wording.reasons(study, marker="")))
    return card("Recommendation", page.columns(words, tag("div", *code)), class_="recommended")


def _all_settings(study: Study) -> Markup:
    heads, rows = wording.all_settings(study, marker=" (recommended)")
    rows.insert(0, rows.pop(study.results.index(study.featured)))
    return card("All settings", page.table(heads, rows))


def _what_was_read(answer: WhatIf) -> Markup:
    heads = ["Names", "Nodes", "CPUs", "Memory, GiB", "GPUs", "Off, W", "Idle, W", "Busy, W"]
    rows = [
        [
            kind.names or "-",
            f"{kind.nodes:,}",
            f"{kind.cpus if kind.names else answer.study.workload.cores or '-'}",
            number(kind.memory / 1024) if kind.memory else "-",
            f"{kind.gpus or '-'}",
            *(f"{watts:,.0f}" for watts in (kind.off_watts, kind.idle_watts, kind.busy_watts)),
            "guessed" if kind.watts_are_guessed else "given",
        ]
        for kind in answer.kinds
    ]
    causes = wording.skipped(answer)
    skipped = [f"Rows skipped: {', '.join(causes)}."] if causes else []
    return card(
        f"The nodes, {wording.cluster_source(answer)}",
        page.table([*heads, "Watts"], rows),
        *map(note, [*skipped, *answer.notes]),
    )


def _method(answer: WhatIf) -> Iterator[str]:
    pricing, scenario = answer.pricing, answer.study.featured.scenario
    yield from _TERMS
    if pricing.has_year:
        yield f"Yearly figures are those of {wording.length(answer)}, scaled to {DAYS_A_YEAR} days."
    yield wording.watts(answer)
    if any(kind.watts_are_guessed for kind in answer.kinds):
        yield "The guess is a small server's watts, with more for each CPU over 16 and each GPU."
    yield (
        f"A shutdown takes {format_duration(scenario.shutdown_time)}. Sleeping nodes are "
        f"{scenario.sleeping}. The limits are max_booting = {scenario.max_booting} and "
        f"max_powering_off = {scenario.max_powering_off}."
    )
    yield wording.prices(answer)
    if not (pricing.price.steps.is_flat and pricing.co2.steps.is_flat):
        periods = len(answer.study.featured.kwh_saved_by_period)
        yield f"The saving is priced in {periods} equal periods, each at its mean price and CO2."
    if "configured" in (pricing.price.source, pricing.co2.source) or len(pricing.notes) > 2:
        yield " ".join(pricing.notes)
