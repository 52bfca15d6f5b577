"""What one node offers to jobs, as its line of nodeinfo."""

from __future__ import annotations

from collections.abc import Mapping

from clues.managers.plugin_io import node_line
from clues.managers.slurm.commands import given
from clues.managers.slurm.devices import free_devices
from clues.managers.slurm.node import SlurmNode
from clues.managers.slurm.resources import capped_cpus, generic
from clues.managers.slurm.site import SlurmSite

PARTITION_KEYWORD = "partition:"


def line_of(site: SlurmSite, node: SlurmNode, has_job: bool, more: Mapping[str, object]) -> str:
    total = _cpus(node)
    allocated = node.number("CPUAlloc")
    if has_job:
        allocated = max(allocated, 1)  # a suspended job has given its CPUs back
    free = max(0, total - allocated)
    if given(node.field("Owner")):  # held by a job with --exclusive=user
        free = 0
    per_core, sockets = _cpus_per_core(node), node.number("Sockets") or 1
    memory = _memory(node) - node.number("AllocMem")
    left = {"slots": free, "cores": -(-free // per_core), "mem": memory}
    left["mem_per_thread"] = memory // per_core
    if "SOCKET" in site.consumables and total:
        left["sockets"] = free * sockets // total
    # Slurm does not show which partitions' jobs have a node's CPUs, so all count against each.
    left.update({name: max(0, most - allocated) for name, most in _cpu_caps(site, node).items()})
    if devices := generic(node.field("Gres")):
        shares = site.gpu_shares.get(node.name, {})
        left.update(free_devices(devices, node.field("GresUsed"), shares))
    is_idle = node.state == "free" and not allocated
    fields = {
        **when_empty(site, node),
        **{f"free_{name}": amount for name, amount in left.items()},
        "boot_order": node.number("Weight") or None,
        "started": node.started,
        "last_busy": (node.number("LastBusyTime") or None) if is_idle else None,
        "drained": node.drained,
        **more,
    }
    state, full = node.state, not free and (total or has_job)
    return node_line(node.name, "busy" if state == "free" and full else state, fields)


def when_empty(site: SlurmSite, node: SlurmNode) -> dict[str, object]:
    """The fields that no job changes."""
    partitions, cpus, per_core = _partitions(node), _cpus(node), _cpus_per_core(node)
    keywords = [*node.features, *(PARTITION_KEYWORD + name for name in partitions)]
    totals = {
        "slots": cpus,
        "cores": max(1, cpus // per_core),
        "sockets": node.number("Sockets") or 1,
        "mem": _memory(node),
        # Memory by the CPU is charged for every thread of a job's cores, so it draws on this too.
        "mem_per_thread": _memory(node) // per_core,
        **_cpu_caps(site, node),
        **generic(node.field("Gres")),
    }
    return {
        "queues": partitions,
        "keywords": site.topology.keywords_of(node.name, keywords),
        "cpus": cpus,
        "cpus_per_core": per_core,
        "tmp_disk": node.number("TmpDisk") or None,
        **{f"total_{name}": amount for name, amount in totals.items()},
    }


def _partitions(node: SlurmNode) -> list[str]:
    return list(filter(None, node.field("Partitions").split(",")))


def _cpus(node: SlurmNode) -> int:
    return (node.number("CPUEfctv") or node.number("CPUTot")) if node.field("Partitions") else 0


def _cpus_per_core(node: SlurmNode) -> int:
    """Some sites count a core as one CPU, however many threads it has."""
    cores = node.number("Sockets") * node.number("CoresPerSocket")
    return 1 if node.number("CPUTot") <= cores else node.number("ThreadsPerCore") or 1


def _memory(node: SlurmNode) -> int:
    return node.number("RealMemory") - node.number("MemSpecLimit")


def _cpu_caps(site: SlurmSite, node: SlurmNode) -> dict[str, int]:
    caps = site.cpu_caps
    return {capped_cpus(name): caps[name] for name in _partitions(node) if name in caps}
