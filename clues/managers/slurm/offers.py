"""What one node offers to jobs, as its line of nodeinfo."""

from __future__ import annotations

from collections.abc import Mapping

from clues.managers.plugin_io import node_line
from clues.managers.slurm.commands import given
from clues.managers.slurm.node import SlurmNode
from clues.managers.slurm.resources import generic
from clues.managers.slurm.site import SlurmSite

PARTITION_KEYWORD = "partition:"


def line_of(site: SlurmSite, node: SlurmNode, has_job: bool, more: Mapping[str, object]) -> str:
    partitions = list(filter(None, node.field("Partitions").split(",")))
    total = (node.number("CPUEfctv") or node.number("CPUTot")) if partitions else 0
    allocated = node.number("CPUAlloc")
    if has_job:
        allocated = max(allocated, 1)  # a suspended job has given its CPUs back
    free = max(0, total - allocated)
    if given(node.field("Owner")):  # held by a job with --exclusive=user
        free = 0
    threads = node.number("ThreadsPerCore") or 1
    memory = node.number("RealMemory") - node.number("MemSpecLimit")
    fields: dict[str, object] = {
        "total_slots": total,
        "free_slots": free,
        "queues": partitions,
        "keywords": [*node.features, *(PARTITION_KEYWORD + name for name in partitions)],
        "total_cores": max(1, total // threads),
        "free_cores": -(-free // threads),
        "total_mem": memory,
        "free_mem": memory - node.number("AllocMem"),
        "tmp_disk": node.number("TmpDisk") or None,
        "started": node.started,
        "drained": node.drained,
        **more,
    }
    used = generic(node.field("GresUsed"))
    for name, amount in generic(node.field("Gres")).items():
        fields[f"total_{name}"], fields[f"free_{name}"] = amount, amount - used[name]
    state, full = node.state, not free and (total or has_job)
    return node_line(node.name, "busy" if state == "free" and full else state, fields)
