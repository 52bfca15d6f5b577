"""A node's generic resources: how many it has, and how many a new job could get."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from clues.base.nodelist import expand
from clues.managers.memory import remembered
from clues.managers.slurm.resources import generic

# Shares of a GPU. One that any job has a share of goes to no job whole, and the other way round.
_SHARES = ("gres.shard", "gres.mps")
_SHARES_USED = re.compile(r"(?:^|,)((?:shard|mps):(?:\(null\)|[^,()])*)\(([^()]*)\)")
_NOT_CONSUMED = re.compile(r"([\w-]+)(?::[\w.-]+)?:no_consume", re.IGNORECASE)
_INCLUDE = re.compile(r"^\s*include\s+(\S+)", re.IGNORECASE | re.MULTILINE)
_MOST_FILES = 100
_NOTES = "gpu-shares"


def free_devices(total: Counter[str], in_use: str, shares: Mapping[str, int]) -> dict[str, int]:
    """`in_use` is the node's GresUsed, and `shares` what `noted_shares` has for it."""
    used = generic(in_use)
    free = {name: amount - used[name] for name, amount in total.items()}
    for kind in _SHARES:
        if total[kind] and total["gpus"]:
            gone = used["gpus"] * total[kind] // total["gpus"] + max(
                used[kind], shares.get(kind, 0)
            )
            for name in total:
                if f"{name}.".startswith(f"{kind}."):
                    free[name] = min(free[name], total[kind] - gone)
    for item, cards in _SHARES_USED.findall(in_use):
        if not (amounts := generic(item)):
            continue
        kind, *typed = amounts
        # 22.05 counts the GPUs that are shared. Later releases list each one's shares: `3/4,0/4`.
        listed = sum(not card.startswith("0/") for card in cards.split(","))
        shared = listed if "/" in cards and "IDX" not in cards else amounts[kind]
        for name in ("gpus", *(name.replace(kind, "gpus", 1) for name in typed)):
            if name in free:
                free[name] -= shared
    return {name: max(0, amount) for name, amount in free.items()}


def note_shares(started: Iterable[tuple[str, str]]) -> None:
    """22.05 does not show a node's shares in use. Takes each job's nodes and `tres-per-node`."""
    held: dict[str, Counter[str]] = {}
    for nodes, asked in started:
        with suppress(ValueError):
            amounts = generic(asked, prefixed=True)
            for node in expand(nodes):
                held.setdefault(node, Counter()).update({kind: amounts[kind] for kind in _SHARES})
    with remembered(_NOTES) as notes:
        notes.clear()
        notes.update(held)


def noted_shares() -> dict[str, dict[str, int]]:
    with remembered(_NOTES) as notes:
        return notes


def not_consumed(text: str) -> set[str]:
    """Our names for the resources that this text flags `no_consume`."""
    return {name for kind in _NOT_CONSUMED.findall(text) for name in generic(kind)}


def not_consumed_in_file(slurm_conf: str) -> set[str]:
    """Older releases stop showing the flag once a node has registered."""
    names: set[str] = set()
    paths = [Path(slurm_conf)]
    for _ in range(_MOST_FILES):
        if not paths:
            break
        with suppress(OSError):
            text = re.sub("#.*", "", paths.pop().read_text(errors="replace"))
            names |= not_consumed(text)
            paths += [Path(slurm_conf).parent / name for name in _INCLUDE.findall(text)]
    return names
