"""What a check reports."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import Literal, NamedTuple


class Finding(NamedTuple):
    level: Literal["ok", "warning", "error"]
    check: str
    text: str
    mend: str = ""
    nodes: tuple[str, ...] = ()  # if it concerns only these


def ok(check: str, text: str, nodes: Iterable[str] = ()) -> Finding:
    return Finding("ok", check, text, "", tuple(nodes))


def warning(check: str, text: str, mend: str, nodes: Iterable[str] = ()) -> Finding:
    return Finding("warning", check, text, mend, tuple(nodes))


def error(check: str, text: str, mend: str, nodes: Iterable[str] = ()) -> Finding:
    return Finding("error", check, text, mend, tuple(nodes))


def for_any_node(text: str, node: str) -> str:
    """The text without the node's name and its BMC's address, so that equal findings can merge."""
    text = re.sub(r"^BMC \S+", "the BMC", text)
    if node not in text:  # a pattern for each of thousands of nodes is slow to compile
        return text
    return re.sub(rf"(?<![\w./-]){re.escape(node)}(?![\w.-])", "NODE", text)
