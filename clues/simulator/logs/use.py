"""What each node really did, by the log's NodeList and with no model of a scheduler."""

from __future__ import annotations

from array import array
from collections.abc import Sequence
from typing import Optional

from clues.simulator.cluster import Cluster, ClusterNode
from clues.simulator.logs.asks import some_of
from clues.simulator.logs.records import LARGE_PART, NEGLIGIBLE, JobLog
from clues.simulator.workload import NodeUse


def is_placed(log: JobLog) -> bool:
    """Whether the log says where and when practically all of its work ran."""
    if not log.rows_on:
        return False
    placed = sum(_node_seconds(log, name) for name in log.rows_on)
    widths = (held.nodes or 1 for held in log.allocations)
    total = sum(width * seconds for width, seconds in zip(widths, log.seconds()))
    return placed >= (1 - NEGLIGIBLE) * total


def _node_seconds(log: JobLog, name: str) -> float:
    return sum(map(log.run.__getitem__, log.rows_on[name]))


def real_use(
    log: JobLog, cluster: Cluster, start: float, end: float
) -> tuple[Optional[Sequence[NodeUse]], list[str]]:
    """The use of each node, if the log is of this cluster, and notes on where it is not."""
    seconds = {name: _node_seconds(log, name) for name, rows in log.rows_on.items() if rows}
    total = sum(seconds.values())
    strangers = seconds.keys() - {node.name for node in cluster.nodes}
    elsewhere = sum(seconds[name] for name in strangers) / total
    notes = []
    if strangers:
        notes.append(
            f"{elsewhere:.0%} of the log's work ran on nodes that the cluster lacks: "
            f"{some_of(strangers)}."
        )
    if elsewhere > LARGE_PART:
        return None, notes
    too_small = [node.name for node in cluster.nodes if _is_too_small(log, node)]
    if too_small:
        notes.append(
            "The log's NodeList contradicts the cluster: jobs had more CPUs or GPUs than there are "
            f"on {some_of(too_small)}."
        )
    return [_use_of(log, node, start, end) for node in cluster.nodes], notes


def _is_too_small(log: JobLog, node: ClusterNode) -> bool:
    places = set(map(log.allocation.__getitem__, log.rows_on.get(node.name, ())))
    return any(
        held.nodes == 1 and (held.cpus > node.cpus or held.gpus > node.gpus)
        for held in map(log.allocations.__getitem__, places)
    )


def _use_of(log: JobLog, node: ClusterNode, start: float, end: float) -> NodeUse:
    rows = sorted(log.rows_on.get(node.name, ()), key=log.start.__getitem__)
    loads = {}
    for place in set(map(log.allocation.__getitem__, rows)):
        held = log.allocations[place]
        cpus, gpus = held.cpus / held.nodes or node.cpus, held.gpus / held.nodes
        loads[place] = node.load(min(cpus, node.cpus), min(gpus, node.gpus))
    gaps, loaded, busy_until = array("d"), 0.0, start
    starts, ends, runs, allocations = log.start, log.end, log.run, log.allocation
    for row in rows:
        began, ended = starts[row], ends[row]
        if began >= end:
            break
        if ended <= start:
            continue
        if began > busy_until:
            gaps.append(began - busy_until)
        if ended > busy_until:
            busy_until = ended
        # A suspended job keeps its node from going off, but loads it only while it runs.
        run = runs[row]
        if began < start or ended > end:
            run *= (min(ended, end) - max(began, start)) / (ended - began)
        loaded += loads[allocations[row]] * run
    if busy_until < end:
        gaps.append(end - busy_until)
    return NodeUse(gaps, max(0.0, min(loaded, end - start - sum(gaps))))
