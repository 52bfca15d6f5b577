"""What a job asks for, as the parts of a job line."""

from __future__ import annotations

import math
from collections import Counter
from typing import NamedTuple

from clues.base.nodelist import expand, fold
from clues.managers.plugin_io import clauses
from clues.managers.slurm.commands import given, integer
from clues.managers.slurm.constraints import parse_constraint
from clues.managers.slurm.resources import generic, mebibytes


class SlurmRequest(NamedTuple):
    """Cells of squeue that many jobs share. Each field is named as its column is."""

    StateCompact: str
    Reason: str
    UserName: str
    TimeLimit: str
    Partition: str
    Reservation: str
    Licenses: str
    NumNodes: str  # once evaluated, the most of a range or else Slurm's estimate
    NumCPUs: str
    NumTasks: str
    NTPerNode: str
    MinCpus: str
    MinMemory: str  # for each node or for each CPU: only the total tells which
    MinTmpDisk: str
    OverSubscribe: str
    Exclusive: str  # empty in releases that lack the column
    ExcNodes: str  # likewise
    tres_alloc: str  # what is asked for, while the job is pending
    tres_per_node: str
    tres_per_socket: str
    tres_per_job: str
    tres_per_task: str
    mem_per_tres: str
    cpus_per_tres: str
    ReqNodes: str
    Feature: str

    @property
    def exclusivity(self) -> str:
        """NODE, USER, MCS, TOPO, or any other word for none."""
        return self.Exclusive or ("NODE" if self.OverSubscribe == "NO" else self.OverSubscribe)


class SlurmPart(NamedTuple):
    vnodes: int
    spec: list[str]


class Size:
    """A request's amounts, split into vnodes: tasks, GPUs, or whole shares of a node.

    The components of a heterogeneous job are `apart`: Slurm plans each on nodes of its own.
    """

    def __init__(self, request: SlurmRequest, apart: bool) -> None:
        self.apart = apart
        self._request = request
        self._totals = dict(item.partition("=")[::2] for item in request.tres_alloc.split(","))
        self.constraint = parse_constraint(given(request.Feature))
        self.required = expand(given(request.ReqNodes))
        counted = sum(count for count, _ in self.constraint.counted)
        tasks, tasks_per_node = integer(request.NumTasks) or 1, integer(request.NTPerNode)
        self.nodes = max(
            integer(self._totals.get("node", request.NumNodes)) or 1,
            len(self.required),
            counted,
            integer(request.NumNodes) if apart else 0,
            math.ceil(tasks / tasks_per_node) if tasks_per_node else 0,
        )
        per_job = generic(request.tres_per_job, prefixed=True)
        units = max(per_job.values(), default=0) or tasks
        self.vnodes = self.nodes if tasks_per_node or apart else max(self.nodes, units)

        self.node_needs = generic(request.tres_per_node, prefixed=True)
        self.node_needs |= generic(request.tres_per_socket, prefixed=True)
        per_task = generic(request.tres_per_task, prefixed=True)
        self._pooled = Counter({name: n * max(tasks, self.nodes) for name, n in per_task.items()})
        self._pooled |= per_job
        self.gpus = self._pooled["gpus"] or self.node_needs["gpus"] * self.nodes
        self.cpus = max(
            integer(request.NumCPUs),
            self.nodes * (integer(request.MinCpus) or 1),
            self.gpus * generic(request.cpus_per_tres, prefixed=True)["gpus"],
        )

    @property
    def stretches(self) -> bool:
        """Whether the job could be spread over more nodes than it must have."""
        return self.vnodes > self.nodes

    def memory(self) -> tuple[float, float]:
        """MiB for the whole job, and for each node. Both are 0 for `--mem=0`."""
        if per_gpu := generic(self._request.mem_per_tres, prefixed=True)["gpus"] * self.gpus:
            return per_gpu, 0
        each = mebibytes(self._request.MinMemory)
        total = mebibytes(self._totals.get("mem", "0"))
        cpus, nodes = (integer(self._totals.get(key, "1")) for key in ("cpu", "node"))
        by_cpu = abs(total - each * cpus) < abs(total - each * nodes)
        return (each * self.cpus, 0) if by_cpu else (0, each)

    def needs(self, vnodes: int, memory_is_shared_out: bool) -> list[str]:
        fields: dict[str, object] = {"slots": self.cpus / vnodes}
        pooled: dict[str, float] = dict(self._pooled)
        each_node: dict[str, float] = dict(self.node_needs)
        in_all, per_node = self.memory()
        if memory_is_shared_out:
            pooled["mem"], each_node["mem"] = in_all, per_node
        fields.update({f"need_{name}": n / vnodes for name, n in pooled.items() if n})
        fields.update({f"node_need_{name}": n for name, n in each_node.items() if n})
        spec = clauses(fields)
        if per_node and not memory_is_shared_out:
            spec.append(f"total_mem>={per_node:.0f}")
        if disk := mebibytes(given(self._request.MinTmpDisk) or "0"):
            spec.append(f"tmp_disk>={disk:.0f}")
        return spec


def parts_of(
    request: SlurmRequest, size: Size, most_nodes: int, consumables: str
) -> list[SlurmPart]:
    """`most_nodes` is 0 for no limit; `consumables` is the site's SelectTypeParameters."""
    constraint = size.constraint
    # Each group is so many of the job's nodes, and what only those must pass.
    groups = [(count, [test]) for count, test in constraint.counted]
    if size.required and (not groups or len(size.required) == size.nodes):
        groups = [(len(size.required), [f"hostname={fold(size.required)}"])]
    pinned = sum(count for count, _ in groups)
    confined = most_nodes == size.nodes or not size.stretches
    alike = not groups or (len(groups) == 1 and pinned == size.nodes and confined)
    # Where nodes differ and their number is fixed, each takes an equal share.
    vnodes = size.nodes if confined and not alike else size.vnodes

    shared_out = "MEMORY" in consumables
    common = size.needs(vnodes, shared_out)
    if vnodes == 1 and "CORE" in consumables and size.cpus == 1:
        common.append("need_cores=1")  # with its idle sibling threads
    whole_memory = shared_out and not any(size.memory())
    whole = request.exclusivity in ("NODE", "TOPO") or whole_memory or "WHOLE" in consumables
    common += clauses({"job_exclusive": whole, "job_same_keyword": constraint.one_of})
    if constraint.everywhere:
        common.append(constraint.everywhere)

    if alike:
        if vnodes > size.nodes:
            least = size.nodes if size.nodes > 1 else None
            common += clauses({"job_min_nodes": least, "job_max_nodes": most_nodes or None})
        else:
            common += clauses({"job_scatter": vnodes > 1 or size.apart})
        return [SlurmPart(vnodes, common + (groups[0][1] if groups else []))]
    common += clauses({"job_scatter": confined})
    parts = [SlurmPart(n, [*common, *tests, f"job_min_nodes={n}"]) for n, tests in groups]
    if vnodes > pinned:
        spread = clauses({"job_min_nodes": size.nodes - pinned or None})
        parts.append(SlurmPart(vnodes - pinned, common + spread))
    return parts
