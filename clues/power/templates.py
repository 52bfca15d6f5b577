"""Addresses made from a node's name, such as `{node}-bmc` or `10.1.0.{number}`."""

from __future__ import annotations

import re

from clues.base.errors import InputError

_FIELD = re.compile(r"\{(?:(node|short)|number(?::(0[1-9])?([dxX]))?)\}")
# Anything else could turn into an option, a user name or a path where the result is used.
_PLAIN_NAME = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.-]*")


def fill(template: str, node: str) -> str:
    if re.search("[{}]", _FIELD.sub("", template)):
        raise InputError(
            f"{template!r} may use only {{node}}, {{short}} and {{number}}, the last also "
            "with a format such as {number:03d} or {number:02x}"
        )
    short = node.partition(".")[0]

    def value(field: re.Match[str]) -> str:
        if not _PLAIN_NAME.fullmatch(node):
            raise InputError(f"{node!r} is not a host name, so it cannot fill {template!r}")
        if field[1]:
            return node if field[1] == "node" else short
        numbers = re.findall(r"\d+", short)
        if not numbers:
            raise InputError(f"{node} has no number for {template!r}")
        return format(int(numbers[-1]), (field[2] or "") + (field[3] or "d"))

    return _FIELD.sub(value, template)
