"""`--constraint`, as expressions over a node's keywords."""

from __future__ import annotations

import re
from typing import NamedTuple

_TOKEN = re.compile(r"\*\d+|[\w.:=+@/-]+|.", re.DOTALL)
_NAME = re.compile(r"[\w.:=+@/-]+")
_MAX_TOKENS = 400


class Constraint(NamedTuple):
    everywhere: str = ""  # an expression that every node must pass
    counted: tuple[tuple[int, str], ...] = ()  # so many nodes must pass this expression
    one_of: tuple[str, ...] = ()  # all nodes must share one of these features


def parse_constraint(text: str) -> Constraint:
    """Raises ValueError for what Slurm would not have accepted."""
    if not text:
        return Constraint()
    parser = _ConstraintParser(text)
    everywhere = parser.sequence("")
    return Constraint(everywhere, tuple(parser.counted), parser.one_of)


class _ConstraintParser:
    def __init__(self, text: str) -> None:
        self._tokens = ["", *reversed(_TOKEN.findall(text))]
        if len(self._tokens) > _MAX_TOKENS:
            raise ValueError("the constraint is too long")
        self.counted: list[tuple[int, str]] = []
        self.one_of: tuple[str, ...] = ()

    def sequence(self, end: str) -> str:
        """Slurm reads from left to right: `a|b&c` is `(a|b)&c`."""
        expression, last = self._term(), ""
        while (operator := self._tokens.pop().replace(",", "&")) != end:
            if operator not in ("&", "|"):
                raise ValueError("expected & or |")
            term = self._term()
            if expression and term:
                left = f"({expression})" if last not in ("", operator) else expression
                expression, last = f"{left} {operator} {term}", operator
            else:
                expression = expression or term
        return expression

    def _term(self) -> str:
        """Its expression, or nothing if it binds only some of the nodes."""
        token = self._tokens.pop()
        if token == "[" and (names := self._alternatives()):
            self.one_of = names
        if token in ("(", "["):
            inner = self.sequence(")" if token == "(" else "]")
            term = f"({inner})" if inner else ""
        elif _NAME.fullmatch(token):
            term = f'has("{token}")'
        else:
            raise ValueError("expected a feature")
        if self._tokens[-1][1:].isdecimal() and self._tokens[-1][0] == "*":
            self.counted.append((int(self._tokens.pop()[1:]), term))
            return ""
        return term

    def _alternatives(self) -> tuple[str, ...]:
        """The names ahead, if they are of the form `a|b|c]`."""
        names = "".join(reversed(self._tokens)).partition("]")[0].split("|")
        return tuple(names) if len(names) > 1 and all(map(_NAME.fullmatch, names)) else ()
