"""The report as text for a terminal, and as CSV."""

from __future__ import annotations

import csv
import io
import textwrap
from collections.abc import Iterator, Sequence

from clues.base.text import plain, spreadsheet_cell
from clues.report import figures
from clues.report.accounts import JsonObject
from clues.report.basis import basis, built_in

# Of the accounts' columns, those that fit a terminal.
_NARROW = (0, 1, 2, 3, 4, 5, 6, 11, 12, 14, 15, 17)
# These follow the cluster's own columns, so that the older ones keep their places.
_LAST_COLUMNS = (
    *("cooling_kwh", "metered_percent", "always_on_metered_percent", "built_in_percent"),
    *("would_save_kwh", "would_save_percent", "would_save_money", "would_save_co2_kg"),
    *("would_boots", "jobs_started"),
)


def as_text(report: JsonObject, most_nodes: int | None = None) -> str:
    if not report["recorded_seconds"]:
        return figures.period(report) + ".\n"
    cluster, nodes = report["cluster"], report["nodes"]
    lists_nodes = most_nodes is None or len(nodes) <= most_nodes
    real = [
        aligned(*figures.balance_table(report)),
        aligned(*figures.states_table(cluster)),
        aligned([], figures.boot_facts(cluster)),
        _accounts("Group", report["groups"], text_columns=1),
    ]
    if lists_nodes:
        real.append(_accounts("Node", nodes, text_columns=2))
    else:
        real.append([f"For the {cluster['nodes']:,} nodes, name some or use --csv or --html."])
    if sheds := report["sheds"]:
        real.append(aligned(*figures.sheds_table(sheds), text_columns=3))
    estimate = list(_dry_run(report, lists_nodes))
    if figures.is_mostly_dry_run(report):
        headlines = [*_dry_run_headline(report), *_real_headline(report)]
        tables = [*estimate, ["What really happened, apart from that estimate:"], *real]
    else:
        headlines, tables = [*_real_headline(report), *_dry_run_headline(report)], real + estimate
    blocks = [[figures.period(report), *headlines], *tables]
    blocks.append([line for note in report["notes"] for line in textwrap.wrap(plain(note), 79)])
    return "\n\n".join("\n".join(block) for block in blocks) + "\n"


def _dry_run_headline(report: JsonObject) -> Iterator[str]:
    cluster = report["cluster"]
    if seconds := report["dry_run_seconds"]:
        yield from textwrap.wrap(
            f"In a dry run of {figures.duration(seconds)}, clues would have saved "
            f"{figures.energy(cluster['would_save_kwh'])} ({cluster['would_save_percent']:.1f}%), "
            f"{figures.money(cluster['would_save_money'])} {plain(report['currency'])} and "
            f"{figures.mass(cluster['would_save_co2_kg'])} of CO2"
            + (f" ({built_in(cluster)})." if built_in(cluster) else "."),
            79,
        )


def _real_headline(report: JsonObject) -> Iterator[str]:
    cluster = report["cluster"]
    if figures.has_real_saving(report):
        saved = f"{figures.energy(cluster['saved_kwh'])} ({cluster['saved_percent']:.1f}%)"
        yield f"The cluster saved {saved} against always-on: {basis(cluster)}."


def _dry_run(report: JsonObject, lists_nodes: bool) -> Iterator[list[str]]:
    if report["dry_run_seconds"]:
        yield aligned(*figures.dry_run_table("Group", report["groups"], report["currency"]))
        if lists_nodes:
            yield aligned(*figures.dry_run_table("Node", report["nodes"], report["currency"]))


def as_csv(report: JsonObject) -> str:
    """A row for the cluster, then for each group and node."""
    rows = [
        {"scope": scope, **dict(_flattened(account))}
        for scope, accounts in (
            ("cluster", [report["cluster"]]),
            ("group", report["groups"]),
            ("node", report["nodes"]),
        )
        for account in accounts
    ]
    text = io.StringIO()
    columns = {"scope": "", "name": "", "group": "", **rows[0]}
    writer = csv.DictWriter(text, sorted(columns, key=lambda name: name in _LAST_COLUMNS))
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()


def _flattened(account: JsonObject, prefix: str = "") -> Iterator[tuple[str, object]]:
    for key, value in account.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{key}_")
        elif isinstance(value, str):
            yield prefix + key, spreadsheet_cell(value)
        else:
            yield prefix + key, round(value, 6) if isinstance(value, float) else value


def _accounts(kind: str, accounts: Sequence[JsonObject], text_columns: int) -> list[str]:
    heads, rows = figures.accounts_table(kind, accounts, "")
    heads, *rows = ([row[column] for column in _NARROW] for row in (heads, *rows))
    return aligned(heads, rows, text_columns)


def aligned(heads: list[str], rows: list[list[str]], text_columns: int = 1) -> list[str]:
    lines = [
        [plain(cell) for cell in row] for row in ([head.upper() for head in heads], *rows) if row
    ]
    widths = [max(map(len, column)) for column in zip(*lines)]
    return [
        "  ".join(
            cell.ljust(width) if column < text_columns else cell.rjust(width)
            for column, (cell, width) in enumerate(zip(line, widths))
        ).rstrip()
        for line in lines
    ]
