"""The nodes that slurm.conf keeps from power saving. `scontrol update` ignores these settings."""

from __future__ import annotations

import glob
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from clues.base.errors import InputError
from clues.base.nodelist import expand
from clues.files import read_text
from clues.managers.slurm.commands import given, pairs
from clues.managers.slurm.node import SlurmNode
from clues.managers.slurm.site import SlurmSite

_ITEM = re.compile(r"((?:\[[^\]]*\]|[^,:])+)(?::(\d+))?")
_DEEPEST_INCLUDE = 10


def kept_on(site: SlurmSite, nodes: Sequence[SlurmNode]) -> dict[str, str]:
    """Each excluded node, with the setting that excludes it."""
    found = dict.fromkeys(_by_state(site, nodes), "SuspendExcStates")
    try:
        found.update(dict.fromkeys(_by_name(site, nodes), "SuspendExcNodes"))
    except InputError as error:  # any node may be meant
        return {node.name: f"SuspendExcNodes is not understood: {error}" for node in nodes}
    for name in filter(None, site.settings.get("SuspendExcParts", "").split(",")):
        found.update(dict.fromkeys(site.nodes_of(name), "SuspendExcParts"))
    for name, partition in site.partitions.items():
        if partition.get("SuspendTime") == "INFINITE":
            found.update(dict.fromkeys(site.nodes_of(name), f"partition {name} never suspends"))
    return found


def _by_state(site: SlurmSite, nodes: Sequence[SlurmNode]) -> Iterator[str]:
    """Slurm takes the first letters of a state for the whole."""
    states = tuple(filter(None, site.settings.get("SuspendExcStates", "").upper().split(",")))
    if not states:
        return
    if "RESERVED".startswith(states):
        yield from site.held_now()
    shed = {name for each in site.reservations if each.is_ours for name in each.nodes}
    for node in nodes:
        # These may be of our own making, and must not call off the shutdown that led to them.
        own = {"DRAIN", "DOWN", "NOT_RESPONDING"} if node.closed_by_us or node.asleep else set()
        if node.name in shed:
            own.add("RESERVED")
        if any(flag.startswith(states) for flag in node.flags - own):
            yield node.name


def _by_name(site: SlurmSite, nodes: Sequence[SlurmNode]) -> Iterator[str]:
    """`n[1-8]:2` keeps two of those on. Before 24.05 busy ones do not count towards that."""
    busy_ones_count = site.release >= "24.05"
    for listed, count in _ITEM.findall(site.settings.get("SuspendExcNodes", "")):
        names = _resolve(site, listed, nodes)
        if not int(count or 0) or int(count) >= len(names):
            yield from names
            continue
        usable = [n for n in nodes if n.name in names and n.state == "free" and not n.leaving]
        idle = [node.name for node in usable if not node.occupied]
        counted = len(usable) - len(idle) if busy_ones_count else 0
        yield from idle[: max(0, int(count) - counted)]


def _resolve(site: SlurmSite, listed: str, nodes: Sequence[SlurmNode]) -> set[str]:
    """A name may be that of a NodeSet, which only slurm.conf itself shows."""
    every, names = {node.name for node in nodes}, set(expand(listed))
    if listed.upper() == "ALL":
        return every
    for line in _lines(Path(site.settings.get("SLURM_CONF", ""))) if names - every else ():
        keys = {key.lower(): value.strip('"') for key, value in pairs(line).items()}
        if keys.get("nodeset") in names:
            members = keys.get("nodes", "")
            names.update(every if members.upper() == "ALL" else expand(given(members)))
            names.update(node.name for node in nodes if keys.get("feature") in node.features)
    return names & every


def _lines(path: Path, depth: int = 0) -> Iterator[str]:
    for line in read_text(path).replace("\\\n", "").splitlines():
        line = line.partition("#")[0].strip()
        word, _, included = line.replace("\t", " ").partition(" ")
        if word.lower() != "include":
            yield line
        elif depth < _DEEPEST_INCLUDE:
            pattern = str(path.parent / included.strip().replace("%c", "*"))
            for file in glob.glob(pattern) or [pattern]:
                yield from _lines(Path(file), depth + 1)
