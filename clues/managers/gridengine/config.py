"""Reads Grid Engine's formats, and its configuration through `qconf`."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Iterable
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

from clues.managers import plugin_io

UNLIMITED = 1e12

_BATCH = 500  # objects named in one command
_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")
_UNITS: dict[str, int] = {unit: 1000 ** (n + 1) for n, unit in enumerate("kmgt")} | {
    unit: 1024 ** (n + 1) for n, unit in enumerate("KMGT")
}


class Complex(NamedTuple):
    """A line of `qconf -sc`: the definition of a resource."""

    name: str
    shortcut: str
    type: str
    relation: str
    requestable: str
    consumable: str
    default: str

    @property
    def counted(self) -> bool:
        """Whether it is an amount that jobs use up, other than slots."""
        return self.consumable != "NO" and self.relation != "EXCL" and self.name != "slots"

    def amount(self, text: str) -> float:
        """Memory is given in MiB."""
        return min(number(text) / (2**20 if self.type == "MEMORY" else 1), UNLIMITED)


def number(text: str) -> float:
    """A count, a size such as 1.5g, a time such as 1:30:00, or a truth value.

    A resource map, such as `2(gpu0 gpu1)`, stands for its count.
    """
    text = text.partition("(")[0].strip()
    if text.lower() in ("true", "false", "none"):
        return float(text.lower() == "true")
    if ":" in text:
        return sum(float(part or 0) * 60.0**n for n, part in enumerate(text.split(":")[::-1]))
    scale = _UNITS.get(text[-1:], 1)
    digits = text[:-1] if scale > 1 else text
    value = float.fromhex(digits) if digits.lower().startswith("0x") else float(digits)
    if math.isnan(value):
        raise ValueError(f"{text!r} is not a number")
    return value * scale


def resource(name: str) -> str:
    """A complex's or a queue's name, in the letters that a plugin line allows."""
    return re.sub(r"[^A-Za-z0-9_.]", "_", name)


def parse_xml(text: str) -> ElementTree.Element:
    """Control characters that a user typed are printed raw, which XML forbids."""
    try:
        return ElementTree.fromstring(_NOT_XML.sub("\ufffd", text))
    except ElementTree.ParseError as error:
        raise plugin_io.CommandError(f"Grid Engine's output is not XML: {error}") from None


def batches(names: Iterable[str]) -> list[list[str]]:
    every = list(names)
    return [every[start : start + _BATCH] for start in range(0, len(every), _BATCH)]


def complexes() -> dict[str, Complex]:
    rows = (line.split() for line in plugin_io.run("qconf", "-sc").splitlines() if line[:1] != "#")
    found = {row[0]: Complex(*row[:7]) for row in rows if len(row) >= 7}
    if "slots" not in found:
        raise plugin_io.CommandError("qconf -sc did not list the complexes")
    return found


def unwrapped(text: str) -> list[str]:
    return re.sub(r"\s*\\\n\s*", " ", text).splitlines()


def objects(text: str) -> list[dict[str, str]]:
    """The `key value` lines of some objects of one kind. A repeated key begins the next."""
    found: list[dict[str, str]] = []
    for line in unwrapped(text):
        key, _, value = line.partition(" ")
        if not found or key in found[-1]:
            found.append({})
        found[-1][key] = value.strip()
    return found


def show(option: str, names: Iterable[str]) -> list[dict[str, str]]:
    """The named objects, as in `show("-se", hosts)`."""
    commands = ([word for name in batch for word in (option, name)] for batch in batches(names))
    return [found for words in commands for found in objects(plugin_io.run("qconf", *words))]


def assignments(text: str) -> dict[str, str]:
    """`slots=8,gpu=2(0 1),h_vmem=32G`, or `NONE`. The ids of a resource map can hold commas."""
    pairs = re.findall(r"([^\s,=]+)=((?:\([^)]*\)|[^,])*)", text)
    return {name: value.strip() for name, value in pairs}


def listed(text: str) -> list[str]:
    """The items of a list, which may be `NONE`."""
    return [item for item in re.findall(r"[^\s,]+", text) if item.upper() != "NONE"]


def matches(expression: str, value: str) -> bool:
    """Whether a value fits patterns joined by `|`, `&` and `!`.

    Nested brackets are not followed: such an expression is taken to fit.
    """
    expression = re.sub(r"^\(([^()]*)\)$", r"\1", expression.replace(" ", ""))
    return "(" in expression or any(
        all(fnmatchcase(value, term.lstrip("!")) != term.startswith("!") for term in way.split("&"))
        for way in re.split(r"\|(?![^\[]*\])", expression)
    )


def scheduler() -> dict[str, str]:
    found = objects(plugin_io.run("qconf", "-ssconf"))
    return found[0] if found else {}


def common_folder() -> Path:
    # Debian's commands supply these defaults themselves, so its admins set neither variable.
    root = os.environ.get("SGE_ROOT") or "/var/lib/gridengine"
    return Path(root, os.environ.get("SGE_CELL") or "default", "common")
