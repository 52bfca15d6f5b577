"""What is left of each node, kept so that the nodes with room for a job are found as a set."""

from __future__ import annotations

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from clues.base import bitsets
from clues.base.bitsets import NodeSet
from clues.simulator.cluster import Cluster
from clues.simulator.workload import Ask

_MOST_LEVELS = 48
_EVEN_LEVELS = 16


class Stock:
    """One resource. For the amounts that jobs ask for most, it has the nodes with so much left."""

    def __init__(self, totals: Iterable[int], levels: Iterable[int]) -> None:
        self.left = list(totals)
        self._levels = sorted({0, *levels, max(self.left) + 1})
        alike = defaultdict(list)
        for node, total in enumerate(self.left):
            alike[bisect_right(self._levels, total) - 1].append(node)
        self.at_least = [0] * len(self._levels)
        more = 0
        for level in reversed(range(len(self._levels))):
            more = self.at_least[level] = more | bitsets.of(alike[level])

    def having(self, amount: int, among: NodeSet) -> NodeSet:
        level = bisect_right(self._levels, amount) - 1
        found = among & self.at_least[level]
        if found and self._levels[level] != amount:
            in_doubt = found & ~self.at_least[level + 1]
            while in_doubt:
                node = in_doubt.bit_length() - 1
                in_doubt ^= 1 << node
                if self.left[node] < amount:
                    found ^= 1 << node
        return found

    def most_on(self, nodes: NodeSet) -> int:
        """None of these has more left."""
        if not nodes & (nodes - 1):
            return self.left[nodes.bit_length() - 1]
        level = len(self._levels) - 1
        while not nodes & self.at_least[level - 1]:
            level -= 1
        return self._levels[level] - 1

    def add(self, node: int, amount: int) -> None:
        before = bisect_right(self._levels, self.left[node])
        self.left[node] += amount
        after = bisect_right(self._levels, self.left[node])
        at_least, bit = self.at_least, 1 << node
        for level in range(before, after) if amount > 0 else range(after, before):
            at_least[level] ^= bit


def _stock(totals: Sequence[int], asked: Iterable[int], evenly: bool) -> Stock:
    """Even levels keep few nodes in doubt, and tell fuller nodes from emptier ones."""
    counts = Counter(asked)
    levels = [amount for amount, _ in counts.most_common(_MOST_LEVELS)]
    if evenly or len(counts) > _MOST_LEVELS:
        levels += (max(totals) * step // _EVEN_LEVELS for step in range(_EVEN_LEVELS))
        levels += (total for total, _ in Counter(totals).most_common(_EVEN_LEVELS))
    return Stock(totals, levels)


class Room:
    """Asks are known by their place in the list. Nodes that are taken whole move as a set."""

    def __init__(self, cluster: Cluster, asks: Sequence[Ask]) -> None:
        nodes, self._asks = cluster.nodes, asks
        spreads = any(cluster.spreads_in(name) for name in {ask.partition for ask in asks})
        self.cpus = _stock([node.cpus for node in nodes], (ask.cpus for ask in asks), spreads)
        self.memory = _stock([node.memory for node in nodes], (ask.memory for ask in asks), False)
        self.gpus = _stock([node.gpus for node in nodes], (ask.gpus for ask in asks), False)
        self.jobs_on = [0] * len(nodes)  # that share it
        self.empty = self.open = cluster.every_node  # open: it has a CPU left
        self.shared: NodeSet = 0
        self.touched: NodeSet = 0  # shared nodes that have changed since the reader cleared this
        self.suitable = [self._with_room(ask, ask.eligible & self.empty) for ask in asks]
        self.takes_whole = [
            not (ask.cpus and self.cpus.having(ask.cpus + 1, suitable))
            for ask, suitable in zip(asks, self.suitable)
        ]

    def fitting(self, ask: int) -> NodeSet:
        if self.takes_whole[ask]:
            return self.suitable[ask] & self.empty
        return self._with_room(self._asks[ask], self.suitable[ask] & self.open)

    def _with_room(self, ask: Ask, among: NodeSet) -> NodeSet:
        found = self.cpus.having(ask.cpus, among)
        if found and ask.gpus:
            found = self.gpus.having(ask.gpus, found)
        if found and ask.memory:
            found = self.memory.having(ask.memory, found)
        return found

    def take(self, ask: int, nodes: NodeSet) -> None:
        self.empty &= ~nodes
        if self.takes_whole[ask]:
            self.open &= ~nodes
        else:
            self.shared |= nodes
            self._share(self._asks[ask], nodes, -1)

    def give_back(self, ask: int, nodes: NodeSet) -> NodeSet:
        """Returns the nodes that have fallen empty."""
        self.open |= nodes
        if not self.takes_whole[ask]:
            nodes = self._share(self._asks[ask], nodes, 1)
            self.shared ^= nodes
        self.empty |= nodes
        return nodes

    def _share(self, ask: Ask, nodes: NodeSet, sign: int) -> NodeSet:
        self.touched |= nodes
        emptied = 0
        for node in each_of(nodes):
            self.cpus.add(node, sign * ask.cpus)
            if ask.memory:
                self.memory.add(node, sign * ask.memory)
            if ask.gpus:
                self.gpus.add(node, sign * ask.gpus)
            self.jobs_on[node] -= sign
            if not self.jobs_on[node]:
                emptied |= 1 << node
            elif not self.cpus.left[node]:
                self.open ^= 1 << node
        return emptied


def each_of(nodes: NodeSet) -> Iterable[int]:
    """Most jobs have one node, which is found at once."""
    if nodes & (nodes - 1):
        return bitsets.members(nodes)
    return (nodes.bit_length() - 1,) if nodes else ()
