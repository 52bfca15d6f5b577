"""Switches, as keywords of nodes.

`switch:NAME` is a node's leaf switch or block. Where the tree has several tops, no job can span two
of these islands. A job can name only one list of keywords that its nodes must share, so there each
keyword of a node is given once more as `KEYWORD@TOP`.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cached_property

from clues.base.nodelist import expand
from clues.managers.slurm.commands import given, show

_NO_ISLAND = "-"  # of a node that topology.conf leaves out


class Topology:
    def __init__(self, settings: Mapping[str, str]) -> None:
        plugin = settings.get("TopologyPlugin", "").rpartition("/")[2]
        records = [] if plugin in ("", "none", "default", "flat") else show("topology")
        named = ((each.get("SwitchName") or each.get("BlockName"), each) for each in records)
        switches = {name: each for name, each in named if name}
        self._nodes = {name: given(each.get("Nodes", "")) for name, each in switches.items()}
        below = {name: expand(given(each.get("Switches", ""))) for name, each in switches.items()}
        self._leaves = [name for name in switches if not below[name]]
        children = {child for names in below.values() for child in names}
        tops = [n for n, each in switches.items() if "SwitchName" in each and n not in children]
        optional = "topooptional" in settings.get("TopologyParam", "").lower()
        self._islands = tops if len(tops) > 1 and not optional else []

    @property
    def leaf_keywords(self) -> list[str]:
        return [f"switch:{name}" for name in self._leaves]

    def keywords_of(self, node: str, own: Sequence[str]) -> list[str]:
        """The node's own keywords, and those that its place adds."""
        above = self._switches_of.get(node, [])
        keywords = [*own, *(f"switch:{name}" for name, is_leaf, _ in above if is_leaf)]
        if self._islands:
            tops = [name for name, _, is_top in above if is_top] or [_NO_ISLAND]
            keywords += [f"{keyword}@{top}" for top in tops for keyword in own]
        return keywords

    def on_one_island(self, keywords: Sequence[str]) -> list[str]:
        """Nodes that share one of these share one of `keywords` and an island.

        There are none if a job can span the whole cluster.
        """
        tops = [*self._islands, _NO_ISLAND] if self._islands else []
        return [f"{keyword}@{top}" for keyword in keywords for top in tops]

    @cached_property
    def _switches_of(self) -> dict[str, list[tuple[str, bool, bool]]]:
        """For each node: a switch's name, whether it is a leaf, and whether it tops an island."""
        found = defaultdict(list)
        for name in dict.fromkeys([*self._leaves, *self._islands]):
            switch = name, name in self._leaves, name in self._islands
            for node in expand(self._nodes[name]):
                found[node].append(switch)
        return found
