"""Turns what a job held in all into what it asks of each node of a cluster."""

from __future__ import annotations

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from itertools import accumulate
from operator import or_
from typing import NamedTuple, Optional, TypeVar

from clues.base import bitsets
from clues.base.bitsets import ALL, NodeSet
from clues.base.text import counted, plain
from clues.simulator.cluster import Cluster
from clues.simulator.logs.constraints import allowed_by
from clues.simulator.logs.records import Allocation, JobLog
from clues.simulator.workload import Ask

Label = TypeVar("Label")


class Fit(NamedTuple):
    cluster: Cluster
    asks: Sequence[Optional[Ask]]  # for each of the log's allocations; None if it cannot run there
    notes: Sequence[str] = ()
    cores: int = 0  # by which processors were turned into nodes, if they were
    doubts: Sequence[str] = ()  # as in `Workload`


def nodes_by_label(labels_of_nodes: Iterable[Iterable[Label]]) -> dict[Label, NodeSet]:
    found = defaultdict(list)
    for position, labels in enumerate(labels_of_nodes):
        for label in labels:
            found[label].append(position)
    return {label: bitsets.of(positions) for label, positions in found.items()}


def some_of(names: Iterable[str]) -> str:
    """The first few, for a note."""
    listed = sorted(names)
    return ", ".join(plain(name[:40]) for name in listed[:3]) + " and more" * (len(listed) > 3)


class _Amounts:
    """How much of one resource the nodes have."""

    def __init__(self, amounts: Iterable[int]) -> None:
        self._nodes = nodes_by_label([amount] for amount in amounts)
        self._rising = sorted(self._nodes)
        falling = (self._nodes[amount] for amount in reversed(self._rising))
        self._at_least = [*accumulate(falling, or_, initial=0)][::-1]

    def at_least(self, amount: int) -> NodeSet:
        return self._at_least[bisect_left(self._rising, amount)]

    def fewest_for(self, total: int, among: NodeSet) -> int:
        """How many of the largest nodes hold the total. 0 if all together do not."""
        taken = 0
        for amount in reversed(self._rising):
            count = bitsets.size(self._nodes[amount] & among)
            if amount and count * amount >= total:
                return taken + -(-total // amount)
            taken, total = taken + count, total - count * amount
        return 0

    def share(self, total: int, count: int, among: NodeSet) -> Optional[int]:
        """What to ask of each of `count` nodes. None if no such nodes hold the total."""
        if total and not 0 < self.fewest_for(total, among) <= count:
            return None
        even = max(round(total / count), 1) if total else 0
        # A job on nodes of several sizes had less than an even share on the smallest.
        smaller = reversed(self._rising[: bisect_left(self._rising, even)])
        for amount in (even, *smaller):
            if bitsets.size(self.at_least(amount) & among) >= count:
                return amount
        return None


class _Asker:
    def __init__(self, cluster: Cluster, seen: Mapping[tuple[str, str], NodeSet]) -> None:
        self._cluster, self._seen = cluster, seen
        self._cpus = _Amounts(node.cpus for node in cluster.nodes)
        self._gpus = _Amounts(node.gpus for node in cluster.nodes)
        self._memory = _Amounts(node.memory for node in cluster.nodes)
        self._features = nodes_by_label(node.features for node in cluster.nodes)
        self._gpu_types = nodes_by_label(map(str.lower, node.features) for node in cluster.nodes)
        self.eligible = lru_cache(maxsize=None)(self._eligible)

    def _eligible(
        self, partition: str, constraints: str, gpu_type: str, count: int
    ) -> tuple[NodeSet, Sequence[tuple[str, str]]]:
        """The nodes, and what was not understood in finding them."""
        partitions, unknown = self._cluster.partitions, []
        nodes = self._cluster.every_node
        if names := self._partitions(partition):
            nodes = bitsets.union(partitions[name].nodes for name in names)
        elif partition and partitions:
            nodes = self._seen.get(("partition", partition), nodes)
            unknown.append(("a partition", partition))
        if ("constraints", constraints) in self._seen:
            nodes &= self._seen["constraints", constraints]
        elif constraints:
            allowed = allowed_by(constraints, self._features, count)
            nodes &= allowed.nodes
            if not allowed.is_understood:
                unknown.append(("a feature", constraints))
        if gpu_type:
            nodes &= self._gpu_types.get(f"gpu:{gpu_type}", ALL)
            if f"gpu:{gpu_type}" not in self._gpu_types:
                unknown.append(("a type of GPU", gpu_type))
        return nodes, unknown

    def _partitions(self, listed: str) -> list[str]:
        return [name for name in listed.split(",") if name in self._cluster.partitions]

    def ask(self, held: Allocation, eligible: NodeSet) -> Optional[Ask]:
        count = held.nodes or self._cpus.fewest_for(held.cpus, eligible)
        if not count:
            return None
        hands_out_memory = not eligible & ~self._memory.at_least(1)
        shares, among = [], eligible
        for amounts, total in (
            (self._gpus, held.gpus),
            (self._cpus, held.cpus),
            (self._memory, self._unrounded(held, count, eligible) if hands_out_memory else 0),
        ):
            share = amounts.share(total, count, among)
            if share is None:
                return None
            shares.append(share)
            among &= amounts.at_least(share)
        gpus, cpus, memory = shares
        partitions = self._cluster.partitions
        if names := self._partitions(held.partition):
            name, whole = names[0], partitions[names[0]].whole_nodes
        else:
            name = min(partitions, key=lambda name: not partitions[name].is_default, default="")
            whole = bool(partitions) and all(each.whole_nodes for each in partitions.values())
        everywhere = eligible == self._cluster.every_node
        return Ask(count, 0 if whole else cpus, memory, gpus, ALL if everywhere else eligible, name)

    def _unrounded(self, held: Allocation, count: int, eligible: NodeSet) -> int:
        """sacct rounds memory, so all of a node's may come out as a little more than it has."""
        if not held.memory or 0 < self._memory.fewest_for(held.memory, eligible) <= count:
            return held.memory
        return held.memory * 99 // 100


def fit_to(log: JobLog, cluster: Cluster, seen: Mapping[tuple[str, str], NodeSet]) -> Fit:
    """`seen` has the nodes on which jobs ran, by ("partition", name) or ("constraints", text).

    It is used for partitions that the cluster lacks, and in place of features.
    """
    asker, jobs = _Asker(cluster, seen), Counter(log.allocation)
    asks = []
    not_understood: dict[str, Counter[str]] = defaultdict(Counter)
    for place, held in enumerate(log.allocations):
        count = held.nodes or 1
        eligible, unknown = asker.eligible(held.partition, held.constraints, held.gpu_type, count)
        asks.append(asker.ask(held, eligible))
        for what, name in unknown:
            not_understood[what][name] += jobs[place]
    notes = [
        f"The replay passes over {what} that the cluster lacks, "
        f"in {counted(sum(names.values()), 'job')}: {some_of(names)}."
        for what, names in not_understood.items()
    ]
    return Fit(cluster, asks, notes)
