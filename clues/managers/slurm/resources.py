"""Slurm's sizes and generic resources, under the names that nodes and jobs share."""

from __future__ import annotations

import re
from collections import Counter

from clues.managers.slurm.commands import given

_AMOUNT = re.compile(r"(\d+(?:\.\d+)?)([KMGTP]?)", re.IGNORECASE)
_REMARK = re.compile(r"\([^()]*\)|:no_consume")  # (S:0-1), (IDX:0,4), and (null) for a type
_UNNAMEABLE = re.compile(r"[^A-Za-z0-9_.]")


def _amount(text: str, plain_unit: str = " ") -> float:
    found = _AMOUNT.fullmatch(text)
    if not found:
        raise ValueError(f"{text!r} is not an amount")
    return float(found[1]) * 1024.0 ** " KMGTP".index(found[2].upper() or plain_unit)


def mebibytes(text: str) -> float:
    return _amount(text, "M") / 2**20


def capped_cpus(partition: str) -> str:
    """The resource that stands for the CPUs which MaxCPUsPerNode leaves to a partition."""
    return "cpus." + _UNNAMEABLE.sub("_", partition)


def generic(text: str, prefixed: bool = False) -> Counter[str]:
    """Amounts by our names: `gpu:a100:2` is 2 `gpus` and 2 `gpus.a100`.

    A job's lists are `prefixed`, with `gres:` until 22.05 and `gres/` since, and may also
    hold things that are not generic resources, such as `cpu=2`.
    """
    amounts: Counter[str] = Counter()
    for item in _REMARK.sub("", given(text)).split(","):
        if prefixed:
            item = item[5:] if item.startswith(("gres:", "gres/")) else ""
        if not item:
            continue
        kind, *rest = filter(None, re.split("[:=]", item))
        if kind == "none":
            continue
        count = int(_amount(rest.pop())) if rest and _AMOUNT.fullmatch(rest[-1]) else 1
        name = "gpus" if kind == "gpu" else f"gres.{kind}"
        for each in (name, *(f"{name}.{model}" for model in rest[:1])):
            amounts[_UNNAMEABLE.sub("_", each).lower()] += count
    return +amounts
