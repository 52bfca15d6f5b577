"""Which nodes a job's `--constraint` allows.

Slurm reads `&`, `,` and `|` from left to right, with no precedence. A replay gives a job one set
of nodes to choose from, so `[a|b]` and `[a*2&b*4]` allow any mixture of a and b.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import NamedTuple, Optional

from clues.base.bitsets import ALL, NodeSet, union

_TOKEN = re.compile(r"\*[0-9]{1,9}|[^&,|()\[\]*\s]+|\S")
_CLOSERS = {"(": ")", "[": "]"}


class Allowed(NamedTuple):
    nodes: NodeSet
    is_understood: bool  # False if it is malformed, or names a feature that no node has


def allowed_by(text: str, features: Mapping[str, NodeSet], job_nodes: int) -> Allowed:
    """A feature that no node has is passed over, and a malformed constraint allows every node."""
    malformed = Allowed(ALL, False)
    tokens = _TOKEN.findall(text)[::-1]
    outer: list[tuple[Optional[NodeSet], str, str]] = []  # value, operator and closer
    counted: list[tuple[Optional[NodeSet], int]] = []
    value: Optional[NodeSet] = None  # None says nothing about nodes
    operator, all_known = "&", True
    while tokens:
        token = tokens.pop()
        if operator and token in _CLOSERS:
            outer.append((value, operator, _CLOSERS[token]))
            value, operator = None, "&"
            continue
        if not operator and token in ("&", ",", "|"):
            operator = token
            continue
        if operator and token[0] not in "&,|)]*":
            term = features.get(token)
            all_known = all_known and term is not None
        elif not operator and outer and token == outer[-1][2]:
            term = value
            value, operator, _ = outer.pop()
        else:
            return malformed
        if tokens and tokens[-1][0] == "*" and tokens[-1] != "*":
            counted.append((term, int(tokens.pop()[1:])))
            term = None
        value, operator = _combined(value, operator, term), ""
    if outer or (operator and text.strip()):
        return malformed
    nodes = ALL if value is None else value
    # Counts bind only so many of the job's nodes. The rest may be any.
    if counted and sum(count for _, count in counted) >= job_nodes:
        nodes &= union(ALL if term is None else term for term, _ in counted)
    return Allowed(nodes, all_known)


def _combined(
    left: Optional[NodeSet], operator: str, right: Optional[NodeSet]
) -> Optional[NodeSet]:
    if left is None or right is None:
        return right if left is None else left
    return left | right if operator == "|" else left & right
