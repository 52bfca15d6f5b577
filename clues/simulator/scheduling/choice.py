"""Which of the nodes that have room a job is given."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Protocol

from clues.base import bitsets
from clues.base.bitsets import NodeSet, first, size
from clues.simulator.cluster import Cluster, Origin
from clues.simulator.scheduling.room import Room


class PowerStates(Protocol):
    """All that the scheduler knows of the nodes' power."""

    @property
    def on(self) -> NodeSet: ...

    @property
    def visible(self) -> NodeSet:
        """The nodes that it may give out."""

    def last_used_first(self) -> Iterable[NodeSet]:
        """The idle nodes."""

    def soonest_first(self, now: float) -> Iterable[tuple[float, NodeSet]]:
        """The nodes that are not up, by when they could be."""


class Chooser:
    """As Slurm: nodes that are up, then by Weight, then in their order or the least loaded."""

    def __init__(self, cluster: Cluster, room: Room, power: PowerStates) -> None:
        self._room, self._power = room, power
        alike = defaultdict(list)
        for number, node in enumerate(cluster.nodes):
            alike[node.weight].append(number)
        self._lightest_first = [bitsets.of(alike[weight]) for weight in sorted(alike)]
        # Whole nodes that are only counted have no order. The one last used is taken, so that the
        # others can go off.
        self._by_last_use = cluster.origin is Origin.COUNTED and all(room.takes_whole)

    def choose(self, among: NodeSet, count: int, spread: bool, now: float) -> tuple[NodeSet, float]:
        """Returns so many, or all if there are fewer, and when the last of them will be up."""
        chosen, up_at = 0, now
        for time, nodes in self._in_order(among, spread, now):
            if nodes := nodes & ~chosen:
                found, up_at = size(nodes), max(up_at, time)
                if found >= count:
                    return chosen | (first(nodes, count) if found > count else nodes), up_at
                chosen, count = chosen | nodes, count - found
        return chosen, up_at

    def _in_order(self, among: NodeSet, spread: bool, now: float) -> Iterator[tuple[float, int]]:
        if self._by_last_use:
            for idle in self._power.last_used_first():
                yield now, idle & among
        elif up := among & self._power.on:
            for alike in self._lightest_first:
                if spread and up & alike:
                    for roomy in reversed(self._room.cpus.at_least):
                        yield now, up & alike & roomy
                else:
                    yield now, up & alike
        for time, nodes in self._power.soonest_first(now):
            if nodes & among:
                for alike in self._lightest_first:
                    yield time, nodes & among & alike
