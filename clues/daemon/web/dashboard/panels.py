"""The dashboard's lists of nodes and of decisions, and the parts that all its lists share."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence

from clues.base.nodelist import fold
from clues.base.text import attributed
from clues.report import figures
from clues.report.accounts import JsonObject
from clues.report.page import Markup, join, note, tag
from clues.store.usage import activity_of

ROWS = 8  # in each list
_LONGEST_LIST = 40  # characters of folded names
_TROUBLE = ("failed", "down", "unknown")


def activity(node: JsonObject) -> str:
    return activity_of(node["state"], node["busy"])


def symbol(shape: str) -> Markup:
    return tag("i", class_=f"cell {shape}", aria_hidden="true")


def reasons(nodes: Sequence[JsonObject], if_empty: str) -> Markup:
    alike: defaultdict[tuple[str, str], list[JsonObject]] = defaultdict(list)
    for node in nodes:
        alike[activity(node), node["code"]].append(node)
    rows = []
    for key in sorted(alike, key=lambda key: (key[0] not in _TROUBLE, -len(alike[key]), key)):
        members, texts = alike[key], Counter(node["reason"] for node in alike[key])
        reason = texts.most_common(1)[0][0]
        if len(texts) > 1:
            reason = f"for example, {reason}"
        names = short_list([node["name"] for node in members])
        rows.append((join([symbol(key[0]), f"{len(members):,} {key[0]}"]), names, reason))
    if not rows:
        return tag("p", if_empty)
    rest = note(f"And {len(rows) - ROWS:,} more: see clues status.") if rows[ROWS:] else ""
    return join([listing(rows[:ROWS]), rest])


def decisions(recent: Sequence[JsonObject], now: float) -> Markup:
    rows = []
    for each in reversed(recent):
        day, clock = figures.moment(each["time"]).split()
        move = figures.move(each).replace("->", "\N{RIGHTWARDS ARROW}")
        subject = " ".join(filter(None, (short_list(each["nodes"]), move)))
        reason = attributed(each["reason"], each["user"])
        if each["warning"]:
            reason = f"warning: {reason}"
        rows.append((clock if now - each["time"] < 86400 else day, subject, reason))
    return listing(rows) if rows else tag("p", "None yet.")


def listing(rows: Sequence[tuple[str, str, str]]) -> Markup:
    """Each row is a label, a subject and what is said of it."""
    items = (
        tag("li", tag("span", label), tag("div", tag("b", subject), " ", said))
        for label, subject, said in rows
    )
    return tag("ul", *items, class_="rows")


def short_list(names: Sequence[str]) -> str:
    folded = fold(names)
    if len(folded) <= _LONGEST_LIST:
        return folded
    head = folded[:_LONGEST_LIST]
    return (head[: head.rfind(",") + 1] or head) + "\N{HORIZONTAL ELLIPSIS}"
