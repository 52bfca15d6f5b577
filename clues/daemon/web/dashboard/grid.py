"""The frame of the grid of nodes, and the data from which the script draws it."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Sequence
from operator import itemgetter

from clues.base.text import plain
from clues.daemon.web.dashboard.panels import activity, symbol
from clues.report.accounts import JsonObject
from clues.report.page import Markup, tag
from clues.store.usage import ACTIVITIES

# The keys of a node's status that set it aside whatever its state, and the word for each.
_MARKS = {"excluded": "disabled", "quarantined": "quarantined", "maintenance": "maintenance"}
_SOURCES = {
    "meter": "by its meter",
    "measured": "as measured before",
    "configured": "as configured",
    "built-in": "built-in",
}
# Many nodes agree in all of these, which are therefore sent once for each kind of node.
_SHARED = itemgetter("state", "busy", "power", "group", "reason", "next", "watts_source", *_MARKS)

DETAIL = tag(
    "div", tag("p", role="status"), tag("button", "Close", id="unpin", type="button"), id="detail"
)


def section(nodes: Sequence[JsonObject], now: float, if_empty: str, hidden_jobs: str) -> Markup:
    """`hidden_jobs` is added when a search finds nothing."""
    hint = "Find a node, a state or a job id"
    find = tag(
        "input",
        id="find",
        type="search",
        placeholder=hint,
        aria_label=hint,
        autocapitalize="none",
        spellcheck="false",
        data_states=" ".join(("on", *ACTIVITIES, *_MARKS.values())),
    )
    return tag(
        "section",
        tag("div", tag("h2", "Nodes"), _legend(nodes), find, class_="bar"),
        tag("div", id="found", role="status"),
        tag("p", id="tally", class_="note", role="status"),
        tag("div", id="grid", tabindex=0, role="group", aria_label="Nodes; arrow keys move"),
        tag("script", _data(nodes, now, if_empty, hidden_jobs), id="data", type="application/json"),
    )


def _legend(nodes: Sequence[JsonObject]) -> Markup:
    counts = Counter(map(activity, nodes))
    keys = [(word, word, counts[word]) for word in ACTIVITIES]
    for key, word in _MARKS.items():
        keys.append(("marked", word, sum(bool(node[key]) for node in nodes)))
    buttons = (
        tag("button", symbol(shape), f"{count:,} {word}", type="button", value=word)
        for shape, word, count in keys
        if count
    )
    return tag("div", *buttons, id="legend", data_live="")


def _data(nodes: Sequence[JsonObject], now: float, if_empty: str, hidden_jobs: str) -> Markup:
    numbers: dict[tuple[object, ...], int] = {}
    kinds: list[JsonObject] = []
    rows = []
    for node in nodes:
        number = numbers.setdefault((_SHARED(node), round(node["watts"])), len(kinds))
        if number == len(kinds):
            kinds.append(_kind(node))
        due = round(node["next_at"] - now) if node["next_at"] else None
        rows.append((plain(node["name"]), number, round(now - node["since"]), due))
    remarks = {"ifEmpty": if_empty, "hiddenJobs": hidden_jobs}
    data = json.dumps({"kinds": kinds, "nodes": rows, "remarks": remarks}, separators=(",", ":"))
    return Markup(data.replace("<", "\\u003c"))


def _kind(node: JsonObject) -> JsonObject:
    marks = [word for key, word in _MARKS.items() if node[key]]
    facts = [f"{word}: {node[word]}" if word == "maintenance" else word for word in marks]
    if node["state"] not in ("on", "off"):
        facts.append(f"power {node['power']}")
    facts.append(f"{node['watts']:.0f} W {_SOURCES[node['watts_source']]}")
    texts = {key: plain(node[key]) for key in ("state", "group", "reason", "next")}
    return {**texts, "activity": activity(node), "marks": marks, "facts": facts}
