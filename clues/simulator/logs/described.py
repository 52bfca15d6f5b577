"""Fits a log to a cluster that slurm.conf or scontrol describes."""

from __future__ import annotations

from collections.abc import Sequence

from clues.base import bitsets, nodelist
from clues.base.bitsets import NodeSet
from clues.base.errors import InputError
from clues.base.text import counted, plain
from clues.simulator.cluster import Cluster
from clues.simulator.logs import sacct
from clues.simulator.logs.asks import Fit, fit_to, nodes_by_label
from clues.simulator.logs.blind_spots import doubts
from clues.simulator.logs.levels import in_use, lasting_peak
from clues.simulator.logs.records import LARGE_PART, JobLog


def on_described(log: JobLog, cluster: Cluster, is_placed: bool) -> Fit:
    ran = bitsets.of(at for at, node in enumerate(cluster.nodes) if log.rows_on.get(node.name))
    broken = bitsets.of(at for at, node in enumerate(cluster.nodes) if node.out_of_service) & ~ran
    if not is_placed:  # they may have run jobs until today
        broken = 0
    unused = cluster.every_node & ~_in_used_partitions(log, cluster) & ~ran & ~broken
    notes = [
        f"The replay leaves out {counted(bitsets.size(nodes), 'node')} {why}: "
        f"{_names(cluster, nodes)}."
        for nodes, why in (
            (unused, "in no partition that has a job in the log"),
            (broken, "out of service, with no job in the log"),
        )
        if nodes
    ]
    kept = list(bitsets.members(cluster.every_node & ~broken & ~unused))
    if not kept:
        raise InputError("every node that its jobs could use is out of service")
    if broken or unused:
        cluster = _only(cluster, kept)
    if not any(held.cpus for held in log.allocations):
        _check_whole_nodes(log, cluster)
    seen = nodes_by_label(
        {("partition", log.allocations[place].partition) for place in places}
        for places in (
            set(map(log.allocation.__getitem__, log.rows_on.get(node.name, ())))
            for node in cluster.nodes
        )
    )
    fit = fit_to(log, cluster, seen)
    unsure = list(doubts(log, fit, is_placed))
    down = bitsets.of(at for at, node in enumerate(cluster.nodes) if node.out_of_service)
    if down and not is_placed:
        unsure.append(
            f"Time that {_names(cluster, down)} spent out of service counts as a saving, since "
            "the log has no NodeList."
        )
    return fit._replace(notes=[*notes, *fit.notes], doubts=unsure)


def _in_used_partitions(log: JobLog, cluster: Cluster) -> NodeSet:
    """An export of one partition says nothing of the others, whose nodes would seem empty."""
    if not cluster.partitions:
        return cluster.every_node
    used: set[str] = set()
    unknown, work = 0.0, log.work()
    for held, cpu_time in zip(log.allocations, work):
        names = cluster.partitions.keys() & held.partition.split(",")
        used |= names
        unknown += 0 if names else cpu_time
    # Those jobs ran somewhere, and only a NodeList could say where.
    is_placed = bool(used) and any(log.rows_on.get(node.name) for node in cluster.nodes)
    if unknown > LARGE_PART * sum(work) and not is_placed:
        used = set(cluster.partitions)
    return bitsets.union(cluster.partitions[name].nodes for name in used)


def _only(cluster: Cluster, kept: Sequence[int]) -> Cluster:
    new = {old: position for position, old in enumerate(kept)}
    partitions = {}
    for name, partition in cluster.partitions.items():
        nodes = bitsets.of(new[old] for old in bitsets.members(partition.nodes) if old in new)
        if nodes:
            partitions[name] = partition._replace(nodes=nodes)
    return cluster._replace(nodes=[cluster.nodes[old] for old in kept], partitions=partitions)


def _check_whole_nodes(log: JobLog, cluster: Cluster) -> None:
    partitions = cluster.partitions.values()
    if partitions and all(partition.whole_nodes for partition in partitions):
        return
    peak = lasting_peak(in_use(log, [held.nodes for held in log.allocations]))
    if not log.has_starts() or peak > len(cluster.nodes):
        raise InputError(
            f"its jobs may share nodes, and it has no column NCPUS. Export with: {sacct.COMMAND}"
        )


def _names(cluster: Cluster, nodes: NodeSet) -> str:
    folded = plain(nodelist.fold(cluster.nodes[at].name for at in bitsets.members(nodes)))
    return folded if len(folded) <= 80 else f"{folded[:76]} ..."
