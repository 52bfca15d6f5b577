"""Takes ClassAd expressions apart. Only HTCondor evaluates them."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping

_TEXT = r'"(?:[^"\\]|\\.)*"'
_OPERATORS = re.compile(rf"{_TEXT}|=\?=|&&|\|\||[?()\[\]{{}}]")
_NAMES = re.compile(rf"{_TEXT}|(?<![\w.])([a-z_][\w.]*)(\s*\()?")
_KEYWORDS = frozenset(("true", "false", "undefined", "error", "is", "isnt", "currenttime"))
_DEEPEST = 20  # users write these, and an attribute may name itself


def terms(expression: str, depth: int = 0) -> list[str]:
    """The parts that must all be true: `a && (b && c)` has three, and `a && b || c` has one."""
    expression = expression.strip()
    level, start, parts, first_group_end = 0, 0, [], 0
    for token in _OPERATORS.finditer(expression):
        if token[0] in ("(", "[", "{"):
            level += 1
        elif token[0] in (")", "]", "}"):
            level -= 1
            if not (level or first_group_end):
                first_group_end = token.end()
        elif not level and token[0] in ("||", "?"):
            return [expression]
        elif not level and token[0] == "&&":
            parts.append(expression[start : token.start()])
            start = token.end()
    if parts:
        parts.append(expression[start:])
    elif expression.startswith("(") and first_group_end == len(expression):
        parts = [expression[1:-1]]
    if not parts or depth == _DEEPEST:
        return [expression]
    return [term for part in parts for term in terms(part, depth + 1)]


def requirements(ad: Mapping[str, str]) -> list[str]:
    """The terms of an ad's Requirements, with those of the attributes that it names, like START."""
    found, pending, seen = [], terms(ad.get("requirements", "true")), {"requirements"}
    while pending:
        term = pending.pop()
        name = term.lower().removeprefix("my.")
        if name in ad and name not in seen and _is_formula(ad[name]):
            seen.add(name)
            pending += terms(ad[name])
        else:
            found.append(term)
    return found


def inputs(expression: str, ad: Mapping[str, str]) -> set[str]:
    """The plain values that an expression of this ad reads, directly or through other attributes.

    Names are in lower case. Those that are asked of the other ad begin with `target.`.
    """
    found, pending = set(), [expression]
    seen: set[str] = set()
    while pending:
        for name in set(_names(pending.pop())) - seen:
            seen.add(name)
            if _is_formula(ad.get(name, "")):
                pending.append(ad[name])
            else:
                found.add(name)
    return found


def _is_formula(expression: str) -> bool:
    return any(_names(expression))


def _names(expression: str) -> Iterator[str]:
    for name, call in _NAMES.findall(expression.lower()):
        if name and not call and name not in _KEYWORDS:
            yield name.removeprefix("my.")
