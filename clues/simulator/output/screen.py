"""A what-if on one screen of a terminal. What has to be cut is whole on the page and in JSON."""

from __future__ import annotations

import textwrap
from collections import Counter
from collections.abc import Iterator, Sequence

from clues.base.durations import format_duration
from clues.base.text import counted, plain
from clues.report.tabular import aligned
from clues.simulator.advice import Advice
from clues.simulator.cluster import Origin
from clues.simulator.output import cautions, wording
from clues.simulator.output.answer import WhatIf
from clues.simulator.output.wording import number, percent, seconds

WIDTH, HEIGHT = 79, 24
_MARGIN = 9  # for the word that says what a remark is about
_MOST_ADVICE_LINES = 4
_LONGEST_ADVICE_LINE = 3 * WIDTH  # it is there to be copied, so the terminal may wrap it
_SEE_ALL = "see --html or --json"


def as_text(answer: WhatIf, with_table: bool = False) -> str:
    """Advice and the table of all settings come on top of the screen's height."""
    study = answer.study
    read = [*_wrapped(wording.what_was_read(answer)), _nodes(answer)]
    savings, remarks, settings = _savings(answer), list(_remarks(answer)), _settings(answer)
    blocks = [read, savings, remarks, settings]
    gaps = sum(map(bool, blocks)) - 1
    room = HEIGHT - sum(map(len, blocks))
    # A note may qualify every figure, so notes get two lines in any case, and a third before
    # the blank lines get theirs.
    remarks += _notes(answer, max(2, min(3, room), room - gaps))
    excess = sum(map(len, blocks)) + gaps - HEIGHT
    if with_table:
        reasons = [line for text in wording.reasons(study) for line in _wrapped(text)]
        blocks.insert(1, [*aligned(*wording.all_settings(study)), "", *reasons])
    elif 0 < excess <= gaps:
        blocks[: excess + 1] = [[line for block in blocks[: excess + 1] for line in block]]
    blocks += [_advice(answer, advice) for advice in study.advice]
    return "\n\n".join("\n".join(block) for block in blocks if block) + "\n"


def _wrapped(text: str, topic: str = "", most_lines: int | None = None) -> list[str]:
    margin = _MARGIN if topic else 0
    return textwrap.wrap(
        plain(text),
        WIDTH,
        initial_indent=topic.ljust(margin),
        subsequent_indent=" " * margin,
        break_on_hyphens=False,
        max_lines=most_lines,
        placeholder=f" ... ({_SEE_ALL})",
    )


def _cut(line: str, width: int = WIDTH) -> str:
    """Takes out the middle, since a line of slurm.conf has its point at the end."""
    line, half = plain(line), (width - len(" ... ")) // 2
    return line if len(line) <= width else f"{line[:half]} ... {line[-half:]}"


def _listed(start: str, items: Sequence[str], noun: str) -> str:
    """As many of the items as fit on one line."""
    for shown in range(min(len(items), WIDTH), 0, -1):
        rest = [counted(len(items) - shown, f"other {noun}")] if shown < len(items) else []
        line = plain(f"{start}{', '.join([*items[:shown], *rest])}.")
        if len(line) <= WIDTH:
            break
    return _cut(line)


def _nodes(answer: WhatIf) -> str:
    workload = answer.study.workload
    start = f"Nodes, {wording.cluster_source(answer)}: "
    if workload.cluster.origin is Origin.COUNTED:
        cores = f" of {workload.cores:,} cores" if workload.cores > 1 else ""
        return f"{start}{len(workload.cluster.nodes):,}{cores}, all alike."
    sizes: Counter[str] = Counter()
    for kind in answer.kinds:
        gpus = f" + {counted(kind.gpus, 'GPU')}" if kind.gpus else ""
        sizes[counted(kind.cpus, "CPU") + gpus] += kind.nodes
    return _listed(start, [f"{nodes:,} of {size}" for size, nodes in sizes.most_common()], "size")


def _savings(answer: WhatIf) -> list[str]:
    rows = []
    for label, result in wording.contenders(answer):
        saved, figures = answer.saved_by(result), result.figures
        amounts = number(saved.kwh), number(saved.money), wording.co2(saved.co2_kg)
        waits = wording.boot_delay(result), seconds(figures.added_wait)
        rows.append([label, *amounts, percent(figures.saved_percent), *waits])
    count = answer.study.counted
    if count and answer.study.count_is_far_lower:  # the figure to plan on comes first
        saved = answer.worth(count.kwh_saved)
        amounts = number(saved.kwh), number(saved.money), wording.co2(saved.co2_kg)
        rows.insert(0, ["Counted, 10m", *amounts, percent(count.saved_percent), "-", "-"])
    title = f"Saved {wording.span(answer)}"
    heads = [title, "kWh", answer.pricing.currency, "CO2", "Bill", "Boot delay", "Added wait"]
    lines = aligned([], [heads, *rows])  # as a row, because units keep their letter case
    for text in (wording.against_baseline(answer.study), wording.short_period(answer)):
        lines += _wrapped(text)
    return lines


def _remarks(answer: WhatIf) -> Iterator[str]:
    study = answer.study
    if not study.compared:
        yield from _wrapped(_policy(answer), "Policy")
    waste = ", ".join(
        f"{place} {number(answer.worth(kwh).kwh)}"
        for place, kwh in wording.waste_left(study.featured)
    )
    yield from _wrapped(f"kWh {wording.span(answer)}: {waste}.", "Waste")
    if count := study.counted:
        yield from _wrapped(
            f"Nodes really stood empty for {number(count.empty_node_hours)} hours "
            f"({count.empty_percent:.0f}%). By that count a 10m timeout saves "
            f"{percent(count.saved_percent)} of the bill; by the replay, "
            f"{percent(study.baseline.figures.saved_percent)}. {cautions.explanation(study)}",
            "Check",
        )
    yield from _wrapped(" ".join(cautions.warnings(answer)), "Warning")
    if waits := study.waits:
        real = f"{format_duration(waits.log_mean)}, p95 {format_duration(waits.log_p95)}"
        ours = f"{format_duration(waits.replay_mean)}, p95 {format_duration(waits.replay_p95)}"
        yield from _wrapped(f"Log: mean {real}. Replay: mean {ours}.", "Waits")
    yield from _wrapped(wording.watts(answer), "Watts")
    yield from _wrapped(wording.prices(answer), "Price")


def _policy(answer: WhatIf) -> str:
    scenario, figures = answer.study.featured.scenario, answer.study.featured.figures
    if scenario.policy == "always-on":
        return "No node is switched off."
    return (
        f"{scenario.label}, with sleeping nodes {scenario.sleeping}. A node boots "
        f"{figures.boots_per_node_day:.2f} times a day; the added wait's p95 is "
        f"{seconds(figures.added_wait_p95)}."
    )


def _notes(answer: WhatIf, most_lines: int) -> list[str]:
    causes = wording.skipped(answer)
    skipped = [_listed("Rows skipped: ", causes, "cause")] if causes else []
    return _wrapped(" ".join([*skipped, *answer.notes]), "Notes", most_lines)


def _settings(answer: WhatIf) -> list[str]:
    if not answer.study.compared:
        return []
    lines = [line for line in answer.configuration if line]
    verdict = wording.recommendation(answer.study)
    return [*_wrapped(f"{verdict} Set in clues.conf:" if lines else verdict), *lines]


def _advice(answer: WhatIf, advice: Advice) -> list[str]:
    text = f"{advice.text} {wording.advice_saving(answer, advice)}"
    lines = [_cut(line, _LONGEST_ADVICE_LINE) for line in advice.lines[:_MOST_ADVICE_LINES]]
    if lines != list(advice.lines):
        lines.append(
            f"# Cut short. For the {counted(len(advice.lines), 'line')} in full, {_SEE_ALL}."
        )
    return [*_wrapped(text, "Advice"), *lines]
