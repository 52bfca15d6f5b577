"""The dashboard. Its script draws the grid, and refreshes each part that has an id."""

from __future__ import annotations

import json
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from clues.base.errors import InputError
from clues.base.nodelist import fold
from clues.base.text import attributed, counted, plain
from clues.core.status import views
from clues.daemon.interfaces import PageSource
from clues.model.settings import Mode
from clues.report import figures
from clues.report.accounts import JsonObject, account, natural_order, priced_all_time, timeline
from clues.report.basis import basis
from clues.report.document import power_chart
from clues.report.page import (
    Markup,
    card,
    columns,
    join,
    note,
    page,
    policy,
    style_sheet,
    tag,
    tiles,
)
from clues.report.shed_text import shed_sentence
from clues.store import Database, StoreError
from clues.store.decisions import history
from clues.store.series import all_time, first_step, read_series
from clues.store.usage import ACTIVITIES, UsageTotals, activity_of

_STYLE = style_sheet(Path(__file__).with_name("dashboard.css").read_text(encoding="utf-8"))
_SCRIPT = Path(__file__).with_name("dashboard.js").read_text(encoding="utf-8")
POLICY = policy(_STYLE, _SCRIPT)

_CHART_SECONDS = 86400
_CHART_STEPS = 150
_ROWS = 8  # in each list
_LONGEST_LIST = 40  # characters of folded names
_TROUBLE = ("failed", "down", "unknown")
_MARKS = {"excluded": "disabled", "quarantined": "quarantined"}
_SOURCES = {
    "meter": "by its meter",
    "measured": "as measured before",
    "configured": "as configured",
    "built-in": "built-in",
}
_MODES = {
    Mode.PAUSED: "Paused: nothing is switched by itself until clues resume.",
    Mode.ALL_ON: "All on: every node is kept on until clues resume.",
}


class _Past(NamedTuple):
    total: UsageTotals
    steps: list[JsonObject]
    decisions: list[JsonObject]
    error: str = ""
    prices_error: str = ""


def render(source: PageSource) -> str:
    status = source.view(views.status)
    past = _past(source, status["time"])
    nodes = sorted(status["nodes"], key=lambda node: (node["group"], natural_order(node["name"])))
    return page(
        "Cluster power",
        f"As of {figures.moment(status['time'])}",
        tag("p", id="lost", class_="alert trouble", role="alert", hidden=""),
        tag("div", *_alerts(status, past), id="alerts", data_live=""),
        tiles(_headlines(source, status, past), id="headlines", data_live=""),
        _grid(nodes, status["time"]),
        columns(
            card("Power", power_chart(past.steps)),
            card("Recent decisions", _decisions(past.decisions, status["time"])),
            card("Why nodes are as they are", _reasons(nodes)),
            card("Waiting demand", _demand(status), *map(_manager, status["managers"])),
            id="panels",
            data_live="",
        ),
        note("This page changes nothing."),
        style=_STYLE,
        script=_SCRIPT,
    )


def _past(source: PageSource, now: float) -> _Past:
    try:
        with Database(source.config.server.state_dir) as database:
            decisions = history(database, source.config.settings, limit=_ROWS)
            with database.reading() as sql:
                start = max(now - _CHART_SECONDS, first_step(sql))
                steps = timeline(*read_series(sql, start, now, _CHART_STEPS), start, now)
                try:
                    return _Past(priced_all_time(sql, source.config.report), steps, decisions)
                except InputError as error:
                    return _Past(all_time(sql), steps, decisions, prices_error=str(error))
    except StoreError as error:
        return _Past(UsageTotals(), [], [], str(error))


def _alerts(status: JsonObject, past: _Past) -> Iterator[Markup]:
    for manager in status["managers"]:
        if not manager["ok"]:
            yield _alert("trouble", f"Stale data from {manager['name']}: {manager['error']}")
    if past.error:
        yield _alert("trouble", f"No history: {past.error}")
    if past.prices_error:
        yield _alert("trouble", f"No prices: {past.prices_error}")
    if status["dry_run"]:
        yield _alert("change", "Dry run: decisions are logged, and no node is touched.")
    if status["mode"] in _MODES:
        yield _alert("change", _MODES[status["mode"]])
    for shed in status["sheds"][:_ROWS]:
        yield _alert("change", f"{shed_sentence(shed, status['time']).replace('`', '')}.")
    for text in status["warnings"][:_ROWS]:
        yield _alert("change", f"Warning: {text}")


def _alert(tone: str, text: str) -> Markup:
    return tag("p", text, class_=f"alert {tone}")


def _headlines(
    source: PageSource, status: JsonObject, past: _Past
) -> Iterator[tuple[str, str, str]]:
    prices, counts = source.config.report, status["counts"]
    total = account(past.total, prices)
    worth = f"{figures.money(total['saved_money'])} {prices.currency}"
    avoided = f"{figures.mass(total['saved_co2_kg'])} CO\N{SUBSCRIPT TWO}"
    worth = "no prices" if past.prices_error else f"{worth}, {avoided}"
    yield "Saved so far", figures.energy(total["saved_kwh"]), f"{worth}; {basis(total)}"
    always_on = f"{figures.power(status['always_on_watts'])} if always on; {basis(status)}"
    yield "Power now", figures.power(status["watts"]), always_on
    moving = f"{counts['booting']:,} booting, {counts['draining'] + counts['stopping']:,} going off"
    yield "Nodes off", f"{counts['off']:,} of {sum(counts.values()):,}", moving
    waiting = sum(each["queued_jobs"] + each["waiting_requests"] for each in status["managers"])
    boot = total["mean_boot_seconds"]
    usual = "no boot timed yet" if boot is None else f"a boot takes {figures.duration(boot)}"
    yield "Jobs waiting", f"{waiting:,}", usual


def _activity(node: JsonObject) -> str:
    return activity_of(node["state"], node["busy"])


def _grid(nodes: Sequence[JsonObject], now: float) -> Markup:
    # Nodes share few reasons, so each is sent once.
    kinds: dict[tuple[object, ...], int] = {}
    rows = []
    for node in nodes:
        marks = ", ".join(word for key, word in _MARKS.items() if node[key])
        watts = f"{node['watts']:.0f} W {_SOURCES[node['watts_source']]}"
        kind = _activity(node), node["group"], marks, node["reason"], node["next"], watts
        age = round(now - node["since"])
        due = round(node["next_at"] - now) if node["next_at"] else None
        rows.append((plain(node["name"]), kinds.setdefault(kind, len(kinds)), age, due))
    shown = [[plain(part) if isinstance(part, str) else part for part in kind] for kind in kinds]
    data = json.dumps({"kinds": shown, "nodes": rows}, separators=(",", ":"))
    counts = Counter(map(_activity, nodes))
    keys = [
        tag("li", _cell(activity), f"{counts[activity]:,} {activity}")
        for activity in ACTIVITIES
        if counts[activity]
    ]
    if set_aside := sum(node["excluded"] or node["quarantined"] for node in nodes):
        keys.append(tag("li", _cell("marked"), f"{set_aside:,} disabled or quarantined"))
    hint = "Find by name, state or reason"
    return tag(
        "section",
        tag(
            "div",
            tag("h2", "Nodes"),
            tag("ul", *keys, id="legend", data_live=""),
            tag("input", id="find", type="search", placeholder=hint, aria_label=hint),
            class_="bar",
        ),
        tag("div", id="grid", tabindex=0, role="group", aria_label="Nodes; arrow keys move"),
        tag("p", id="detail", role="status"),
        tag("script", Markup(data.replace("<", "\\u003c")), id="data", type="application/json"),
    )


def _cell(activity: str) -> Markup:
    return tag("i", class_=f"cell {activity}", aria_hidden="true")


def _reasons(nodes: Sequence[JsonObject]) -> Markup:
    alike: defaultdict[tuple[str, str], list[JsonObject]] = defaultdict(list)
    for node in nodes:
        alike[_activity(node), node["code"]].append(node)
    rows = []
    for key in sorted(alike, key=lambda key: (key[0] not in _TROUBLE, -len(alike[key]), key)):
        members, reasons = alike[key], Counter(node["reason"] for node in alike[key])
        reason = reasons.most_common(1)[0][0]
        if len(reasons) > 1:
            reason = f"for example, {reason}"
        names = _names([node["name"] for node in members])
        rows.append((join([_cell(key[0]), f"{len(members):,} {key[0]}"]), names, reason))
    return _list(rows, "No node has been read yet.")


def _demand(status: JsonObject) -> Markup:
    rows = [
        (
            counted(need["jobs"], "job"),
            f"{need['manager']} {need['first_job']}{' and others' if need['jobs'] > 1 else ''}",
            need["reason"],
        )
        for need in status["demand"]
    ]
    return _list(rows, "No queued job is waiting for nodes.")


def _manager(manager: JsonObject) -> Markup:
    age = manager["read_age"]
    read = "never read" if age is None else f"read {figures.duration(age)} ago"
    waiting = f"{manager['queued_jobs']:,} queued, {manager['waiting_requests']:,} announced"
    return note(f"{manager['name']}: {waiting}; {read}.")


def _decisions(decisions: Sequence[JsonObject], now: float) -> Markup:
    rows = []
    for each in reversed(decisions):
        day, clock = figures.moment(each["time"]).split()
        move = figures.move(each).replace("->", "\N{RIGHTWARDS ARROW}")
        subject = " ".join(filter(None, (_names(each["nodes"]), move)))
        reason = attributed(each["reason"], each["user"])
        if each["warning"]:
            reason = f"warning: {reason}"
        rows.append((clock if now - each["time"] < 86400 else day, subject, reason))
    return _list(rows, "None yet.")


def _list(rows: Sequence[tuple[str, str, str]], if_empty: str) -> Markup:
    """Each row is a label, a subject and what is said of it."""
    items = (
        tag("li", tag("span", label), tag("div", tag("b", subject), " ", said))
        for label, subject, said in rows[:_ROWS]
    )
    rest = note(f"And {len(rows) - _ROWS:,} more: see clues status.") if rows[_ROWS:] else ""
    return join([tag("ul", *items, class_="rows"), rest]) if rows else tag("p", if_empty)


def _names(names: Sequence[str]) -> str:
    folded = fold(names)
    if len(folded) <= _LONGEST_LIST:
        return folded
    head = folded[:_LONGEST_LIST]
    return (head[: head.rfind(",") + 1] or head) + "\N{HORIZONTAL ELLIPSIS}"
