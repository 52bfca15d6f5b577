"""Works a cluster out from the nodes that jobs ran on, and fits the log to it."""

from __future__ import annotations

import re
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from math import ceil, inf
from statistics import median_high
from typing import NamedTuple, Union

from clues.base.errors import InputError
from clues.base.text import counted
from clues.simulator.cluster import Cluster, ClusterNode, Origin, Partition
from clues.simulator.logs import sacct
from clues.simulator.logs.alike import THREADS, check_count
from clues.simulator.logs.asks import Fit, fit_to, nodes_by_label
from clues.simulator.logs.levels import Overlaps, lasting_peak
from clues.simulator.logs.records import JobLog

# A peak looks like a node's size if it was reached so many times, and for such a share of its use.
_OFTEN = 5
_LONG = 0.2
_MANY_JOBS = 50
_RIVAL = 0.25  # of the time at the commonest level, which a higher one needs to be believed
_OVERSHOOT = 1.5  # how far even shares of uneven jobs may seem to pass a node's size


class _Peak(NamedTuple):
    amount: int
    least: int  # that the node may have
    most: float
    looks_full: bool


class _Resource:
    """One resource of each of a log's allocations.

    The log gives only a job's total, which need not be spread evenly over its nodes. So there are
    two readings of what it had on each: the least that is sure, and an even share.
    """

    def __init__(self, log: JobLog, totals: Sequence[int]) -> None:
        self.totals = totals
        self.widths = [held.nodes or 1 for held in log.allocations]
        self.even = [total // width for total, width in zip(totals, self.widths)]
        self.sure = [even if n == 1 else min(even, 1) for even, n in zip(self.even, self.widths)]
        self._has_uneven_jobs = any(total % width for total, width in zip(totals, self.widths))

    def peak(self, overlaps: Overlaps, places: Collection[int], jobs: int) -> _Peak:
        if not any(self.even[place] for place in places):
            return _Peak(0, 0, inf, jobs >= _OFTEN)
        levels = overlaps.levels(self.sure)
        seconds = overlaps.seconds_at(levels)
        amount = sure = max(lasting_peak(seconds), *(self.sure[place] for place in places))
        if any(self.even[place] != self.sure[place] for place in places):
            levels = overlaps.levels(self.even)
            seconds = overlaps.seconds_at(levels)
            if self._has_uneven_jobs or any(self.even[place] > sure for place in places):
                # Even shares overshoot now and then. The real size is a level that keeps returning.
                above = {level: held for level, held in seconds.items() if level >= sure}
                enough = _RIVAL * max(above.values(), default=0)
                amount = max((level for level in above if above[level] >= enough), default=sure)
            else:
                amount = max(sure, lasting_peak(seconds))
        is_long = seconds.get(amount, 0) >= _LONG * sum(seconds.values())
        least = max(sure, ceil(amount / _OVERSHOOT))
        is_often = levels.count(amount) >= _OFTEN
        # A node that ran many jobs is unlikely to have stayed more than half empty throughout.
        most = 2 * amount if jobs >= _MANY_JOBS else inf
        return _Peak(amount, least, most, is_long and is_often)

    def make_room(self, amounts: list[int], ran_on: Sequence[Sequence[int]]) -> None:
        """Enlarges nodes until every job fits on the ones that jobs of its shape ran on."""
        for total, width, nodes in zip(self.totals, self.widths, ran_on):
            if total and sum(sorted(map(amounts.__getitem__, nodes))[-width:]) < total:
                for node in nodes:
                    amounts[node] = max(amounts[node], ceil(total / width))


def on_listed_nodes(log: JobLog, count: int, cores: int) -> Fit:
    """`count` may add nodes that ran no job, and `cores` replaces the CPUs of all."""
    check_count(count)
    names = sorted((name for name, rows in log.rows_on.items() if rows), key=_natural)
    places = [set(map(log.allocation.__getitem__, log.rows_on[name])) for name in names]
    nodes = _sized(log, names, places)
    if not any(held.cpus for held in log.allocations) and any(node.cpus > 1 for node in nodes):
        raise InputError(
            f"its jobs share nodes, and it has no column NCPUS. Export with: {sacct.COMMAND}"
        )
    if 0 < cores < (usual := median_high(node.cpus for node in nodes)):
        raise InputError(f"most of its nodes had {usual:,} CPUs in use, not {cores:,}. {THREADS}")
    labels = [_labels(log, each) for each in places]
    for at, node in enumerate(nodes):
        features = frozenset(f"gpu:{name}" for kind, name in labels[at] if kind == "gpu")
        nodes[at] = node._replace(cpus=cores or node.cpus, features=features)
    notes = [
        f"The {counted(len(nodes), 'node')} and their sizes are worked out from NodeList. "
        "Nodes that ran no job are unseen: --cluster would count them."
    ]
    if count > len(nodes):
        notes = [
            f"{counted(len(nodes), 'node')} and their sizes are worked out from NodeList, "
            f"and {count - len(nodes):,} more are taken to be like the commonest."
        ]
        sizes = [(node.cpus, node.memory, node.gpus) for node in nodes]
        model = sizes.index(Counter(sizes).most_common(1)[0][0])
        for number in range(1, count - len(nodes) + 1):
            nodes.append(nodes[model]._replace(name=f"unseen{number}"))
            labels.append(labels[model])
    elif 0 < count < len(nodes):
        notes.append(f"--nodes {count} is passed over, since the log names more.")
    seen = nodes_by_label(labels)
    partitions = {
        name: Partition(seen[kind, name]) for kind, name in sorted(seen) if kind == "partition"
    }
    fit = fit_to(log, Cluster(nodes, Origin.NODE_LIST, partitions), seen)
    return fit._replace(notes=[*notes, *fit.notes])


def _natural(name: str) -> tuple[list[Union[str, int]], str]:
    pieces = re.split("([0-9]+)", name)
    return [int(piece) if at % 2 else piece for at, piece in enumerate(pieces)], name


def _labels(log: JobLog, places: Iterable[int]) -> set[tuple[str, str]]:
    labels = set()
    for held in map(log.allocations.__getitem__, places):
        labels |= {("constraints", held.constraints), ("gpu", held.gpu_type)}
        labels |= {("partition", name) for name in held.partition.split(",")}
    return {(kind, name) for kind, name in labels if name}


def _sized(log: JobLog, names: Sequence[str], places: Sequence[set[int]]) -> list[ClusterNode]:
    cpus = _Resource(log, [max(held.cpus, held.nodes) for held in log.allocations])
    gpus = _Resource(log, [held.gpus for held in log.allocations])
    memory = _Resource(log, [held.memory for held in log.allocations])
    cpu_peaks, gpu_peaks, memories = [], [], []
    ran_on: list[list[int]] = [[] for _ in log.allocations]
    stems = [re.sub("[0-9]+", "", name) for name in names]
    families = defaultdict(list)  # nodes whose names differ only in their numbers
    for node, (name, held) in enumerate(zip(names, places)):
        overlaps, jobs = Overlaps(log, log.rows_on[name]), len(log.rows_on[name])
        cpu_peaks.append(cpus.peak(overlaps, held, jobs))
        gpu_peaks.append(gpus.peak(overlaps, held, jobs))
        most = max(memory.even[place] for place in held)
        at_once = lasting_peak(overlaps.seconds_at(overlaps.levels(memory.even))) if most else 0
        memories.append(max(most, at_once))
        families[stems[node]].append(node)
        for place in held:
            ran_on[place].append(node)
    sizes = []
    for resource, peaks in ((cpus, cpu_peaks), (gpus, gpu_peaks)):
        amounts = [peak.amount for peak in peaks]
        for family in families.values():
            _take_size_of_like(amounts, peaks, family)
        resource.make_room(amounts, ran_on)
        sizes.append(amounts)
    memory.make_room(memories, ran_on)
    _level_memory(memories, zip(stems, *sizes))
    return list(map(ClusterNode, names, sizes[0], memories, sizes[1]))


def _take_size_of_like(amounts: list[int], peaks: Sequence[_Peak], family: Sequence[int]) -> None:
    """Gives a node that may never have been full the size of the nearest that seems to have been.

    A size is believed if several nodes were often at it, and never above.
    """
    with_size = defaultdict(list)
    for node in family:
        if peaks[node].looks_full:
            with_size[amounts[node]].append(node)
    believed = {size: nodes for size, nodes in with_size.items() if len(nodes) > 1}
    largest = max(amounts[node] for node in family)
    reached = [node for node in family if amounts[node] == largest]
    if len(reached) > 1 or not believed:
        believed[largest] = reached
    for node in family:
        if amounts[node] in believed and peaks[node].looks_full:
            continue
        near = [
            (abs(other - node), size)
            for size, nodes in believed.items()
            if peaks[node].least <= size <= peaks[node].most
            for other in nodes[max(0, bisect_left(nodes, node) - 1) :][:2]
        ]
        amounts[node] = min(near)[1] if near else amounts[node]


def _level_memory(memories: list[int], kinds: Iterable[object]) -> None:
    """Memory is seldom full, so a node gets at least what the middle one of its kind showed."""
    alike = defaultdict(list)
    for node, kind in enumerate(kinds):
        alike[kind].append(node)
    for nodes in alike.values():
        usual = median_high(memories[node] for node in nodes)
        for node in nodes:
            memories[node] = max(memories[node], usual)
