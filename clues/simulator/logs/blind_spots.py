"""What a described cluster goes by and its log does not show, which could put a figure far off.

A replay that lacks a job's GPUs, memory or partition packs it where it could not have gone.
"""

from __future__ import annotations

from collections.abc import Iterator

from clues.base import bitsets
from clues.base.errors import InputError
from clues.simulator.cluster import Cluster
from clues.simulator.logs import sacct
from clues.simulator.logs.asks import Fit
from clues.simulator.logs.records import LARGE_PART, MANY_JOBS, JobLog

_GPUS_ON_RECORD = "Slurm records them in AllocTRES if AccountingStorageTRES has gres/gpu"


def without_unrecorded_gpus(log: JobLog, cluster: Cluster) -> tuple[JobLog, list[str]]:
    """Leaves out the jobs of shared GPU partitions, and with them their nodes."""
    if not _lacks_gpus(log, cluster):
        return log, []
    cpu_nodes = bitsets.of(at for at, node in enumerate(cluster.nodes) if not node.gpus)
    blind = {
        name
        for name, partition in cluster.partitions.items()
        if not (partition.whole_nodes or partition.nodes & cpu_nodes)
    }
    if not cpu_nodes and (blind or not cluster.partitions):
        blind.add("")
    is_blind = [held.partition in blind for held in log.allocations]
    if not any(is_blind):
        return log, []
    if all(is_blind):
        raise InputError(f"its jobs share GPU nodes, and it shows no GPU. {_GPUS_ON_RECORD}")
    rows = [row for row, place in enumerate(log.allocation) if not is_blind[place]]
    note = f"GPU partitions are left out, since the log shows no GPU. {_GPUS_ON_RECORD}."
    return log.only(rows, "its GPUs are not on record"), [note]


def doubts(log: JobLog, fit: Fit, is_placed: bool) -> Iterator[str]:
    """It stops instead where the lack is sure to matter, and no NodeList gives a second answer."""
    cluster = fit.cluster
    if len(log) < MANY_JOBS:
        return
    may_stop = not (is_placed or log.is_swf)
    partitions = {each.nodes for each in cluster.partitions.values()}
    if len(partitions) > 1 and not any(held.partition for held in log.allocations):
        if may_stop:
            raise InputError(f"it does not show jobs' partitions. Export with: {sacct.COMMAND}")
        yield "The log has no partitions, so jobs may go anywhere, and the saving may be far off."
    if not shares_nodes(log, fit):
        return
    if _lacks_gpus(log, cluster):
        yield f"The log shows no GPU, so the saving may be far too high. {_GPUS_ON_RECORD}."
    if any(node.memory for node in cluster.nodes) and not log.shows_memory:
        if may_stop and cluster.knows_scheduler:
            raise InputError(
                f"its jobs share memory, and it does not show theirs. Export with: {sacct.COMMAND}"
            )
        yield "The log has no memory. If that fills your nodes, the saving is far too high."


def shares_nodes(log: JobLog, fit: Fit) -> bool:
    """Whether many jobs leave room for another like them."""
    half, small, total = max(node.cpus for node in fit.cluster.nodes) / 2, 0.0, 0.0
    for ask, seconds in zip(fit.asks, log.seconds()):
        if ask:
            total += ask.nodes * seconds
            small += ask.nodes * seconds * (0 < ask.cpus <= half)
    return small > LARGE_PART * total


def _lacks_gpus(log: JobLog, cluster: Cluster) -> bool:
    if len(log) < MANY_JOBS or any(held.gpus for held in log.allocations):
        return False
    return any(node.gpus for node in cluster.nodes)
