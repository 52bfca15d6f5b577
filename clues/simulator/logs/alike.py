"""Fits a log to nodes that are all alike, of which only the number and the CPUs are known."""

from __future__ import annotations

from collections import defaultdict
from math import ceil
from typing import Optional

from clues.base.errors import InputError
from clues.base.text import counted
from clues.simulator.cluster import MAX_NODES, like_nodes
from clues.simulator.logs import sacct
from clues.simulator.logs.asks import Fit
from clues.simulator.logs.blind_spots import shares_nodes
from clues.simulator.logs.levels import in_use, lasting_peak
from clues.simulator.logs.records import LARGE_PART, MANY_JOBS, NEGLIGIBLE, Allocation, JobLog
from clues.simulator.workload import Ask

THREADS = "--cores is the CPUs of a node as Slurm counts them, with threads"
_GIVE = f"Give --cluster FILE, or export with NodeList: {sacct.COMMAND}"
_LITTLE_MEMORY, _MUCH_MEMORY = 1, 4  # GiB for each CPU; most nodes have an amount between these


def swf_on_like_nodes(log: JobLog, nodes: int, cores: int) -> Fit:
    """Jobs take whole nodes, unless the log shows that they cannot have."""
    knows_cores = bool(cores or log.header_processors)
    if not cores:
        cores = max(1, ceil(log.header_processors / log.header_nodes)) if log.header_nodes else 1
    nodes = nodes or log.header_nodes or ceil(log.header_processors / cores)
    if not nodes:
        raise InputError("the log does not show the cluster's size: give --nodes")
    check_count(nodes)
    sizes = [ceil(held.cpus / cores) for held in log.allocations]
    fitting = [size if size <= nodes else 0 for size in sizes]
    whole = sum(size * seconds for size, seconds in zip(fitting, log.seconds()))
    used = sum(work for size, work in zip(fitting, log.work()) if size) / cores
    if whole - used > LARGE_PART * whole and _overflow(log, fitting, nodes) > LARGE_PART * whole:
        note = f"On whole nodes its jobs would not have fitted, so they share {cores} CPUs a node."
        return _shared(log, nodes, cores, 0)._replace(notes=[note])
    if not knows_cores and log.has_waits() and _overflow(log, fitting, nodes) > LARGE_PART * whole:
        raise InputError(
            f"its jobs ran on more than {counted(nodes, 'processor')} at once: "
            "give --cores, the processors of one node, or --cluster FILE"
        )
    return Fit(like_nodes(nodes), [Ask(size) if size else None for size in fitting], (), cores)


def _overflow(log: JobLog, sizes: list[int], nodes: int) -> float:
    """The node-seconds that jobs of these sizes would have needed beyond the cluster's."""
    if log.has_starts():
        levels = in_use(log, sizes).items()
        return sum((level - nodes) * seconds for level, seconds in levels if level > nodes)
    span = max(map(sum, zip(log.submit, log.run))) - min(log.submit)
    return sum(size * seconds for size, seconds in zip(sizes, log.seconds())) - nodes * span


def sacct_on_like_nodes(log: JobLog, nodes: int, cores: int) -> Fit:
    check_count(nodes)
    work = log.work()
    gpu_share = sum(each for held, each in zip(log.allocations, work) if held.gpus) / sum(work)
    has_cpus = any(held.cpus for held in log.allocations)
    if nodes and cores and has_cpus:
        return _on_counted_cpus(log, nodes, cores, gpu_share)
    doubt = "its jobs use GPUs" if gpu_share > NEGLIGIBLE else _doubt_of_whole_nodes(log, nodes)
    if doubt:
        alike = (
            ", or --nodes N and --cores N (with threads) if all nodes are alike" if has_cpus else ""
        )
        has_names = any(log.rows_on.values())
        raise InputError(
            f"{doubt}, and the cluster is unknown"
            f"{' (NodeList is missing or cut short in many rows)' if has_names else ''}. "
            f"Give --cluster FILE (slurm.conf, or the output of `scontrol show nodes`){alike}. "
            f"Or export with NodeList: {sacct.COMMAND}"
        )
    asks = [Ask(held.nodes) if 0 < held.nodes <= nodes else None for held in log.allocations]
    note = "Jobs take whole nodes, as the log suggests. If they share nodes, give --cores too."
    return Fit(like_nodes(nodes), asks, [note])


def _on_counted_cpus(log: JobLog, nodes: int, cores: int, gpu_share: float) -> Fit:
    """Nothing is known of the nodes' memory, or of which have GPUs."""
    peak = lasting_peak(in_use(log, [held.cpus for held in log.allocations]))
    if len(log) >= MANY_JOBS and log.has_waits() and peak > (1 + LARGE_PART) * nodes * cores:
        raise InputError(f"its jobs held {peak:,} CPUs at once, not {nodes * cores:,}. {THREADS}")
    gpus = _gpus_of_a_node(log, nodes, cores) if gpu_share > 0.5 else 0
    fit, notes, doubts = _shared(log, nodes, cores, gpus), [], []
    if gpus:
        notes.append(f"Each node is taken to have {counted(gpus, 'GPU')}. --cluster would tell.")
    elif gpu_share:
        held = list(zip(log.allocations, log.seconds()))
        on_gpus = sum(each.nodes * seconds for each, seconds in held if each.gpus)
        if on_gpus > LARGE_PART * sum(each.nodes * seconds for each, seconds in held):
            raise InputError(f"only some of its jobs use GPUs, so the nodes may differ. {_GIVE}")
        doubts.append("Nothing says which nodes have GPUs, so the saving may be far off.")
    if len(log) >= MANY_JOBS and not gpus and shares_nodes(log, fit):
        memory = sum(each.memory * time for each, time in zip(log.allocations, log.seconds()))
        for_each_cpu = memory / sum(log.work()) / 1024
        if for_each_cpu > _MUCH_MEMORY:
            raise InputError(
                f"its jobs hold {for_each_cpu:.1f} GiB for each CPU, so memory may be what fills "
                f"the nodes. {_GIVE}"
            )
        if for_each_cpu > _LITTLE_MEMORY or not log.shows_memory:
            doubts.append("If memory fills your nodes before CPUs do, the saving is too high.")
    return fit._replace(notes=notes, doubts=[*doubts, "Give --cluster."] if doubts else [])


def _doubt_of_whole_nodes(log: JobLog, nodes: int) -> str:
    """Why jobs cannot be taken to have had so many nodes to themselves. Empty if they can."""
    by_cpus: dict[float, float] = defaultdict(float)  # node-seconds, by the CPUs on each node
    for held, seconds in zip(log.allocations, log.seconds()):
        if held.nodes:
            by_cpus[held.cpus / held.nodes] += held.nodes * seconds
    if not by_cpus:
        return "it counts CPUs but not nodes"
    if max(by_cpus.values()) < (1 - NEGLIGIBLE) * sum(by_cpus.values()):
        return "its jobs have different numbers of CPUs on a node, so they may share nodes"
    if not nodes:
        return "it does not show how many nodes there are"
    if not log.has_starts():
        return "without Start it cannot show whether jobs share nodes"
    peak = lasting_peak(in_use(log, [held.nodes for held in log.allocations]))
    if peak > nodes:
        return f"its jobs share nodes (on whole ones they would need {peak:,}, not {nodes:,})"
    return ""


def _gpus_of_a_node(log: JobLog, nodes: int, cores: int) -> int:
    gpus = max(ceil(held.gpus / _width(held, cores)) for held in log.allocations)
    if not log.has_waits():
        return gpus
    peak = lasting_peak(in_use(log, [held.gpus for held in log.allocations]))
    return max(gpus, ceil(peak / nodes))


def _width(held: Allocation, cores: int) -> int:
    return max(held.nodes, ceil(held.cpus / cores))


def _shared(log: JobLog, nodes: int, cores: int, gpus: int) -> Fit:
    asks: list[Optional[Ask]] = []
    for held in log.allocations:
        width = _width(held, cores)
        cpus = max(1, round(held.cpus / width)) if held.cpus else cores
        ask = Ask(width, cpus % cores, gpus=min(gpus, ceil(held.gpus / width)))
        asks.append(ask if width <= nodes else None)
    cluster = like_nodes(nodes, cores)
    if gpus:
        cluster = cluster._replace(nodes=[node._replace(gpus=gpus) for node in cluster.nodes])
    return Fit(cluster, asks, (), cores)


def check_count(nodes: int) -> None:
    if nodes > MAX_NODES:
        raise InputError(f"{nodes:,} nodes are more than {MAX_NODES:,}: give --nodes")
