"""What a job asks for, as the parts of a job line."""

from __future__ import annotations

import math
from collections import Counter
from typing import NamedTuple

from clues.base.nodelist import expand, fold
from clues.managers.plugin_io import clauses
from clues.managers.slurm.commands import given, integer
from clues.managers.slurm.constraints import parse_constraint
from clues.managers.slurm.details import JobDetails
from clues.managers.slurm.partitions import Terms
from clues.managers.slurm.request import SlurmRequest, count
from clues.managers.slurm.resources import generic, mebibytes

_MOST_SHARES = 100_000  # into which a job is split so that its tasks and GPUs come out even


class SlurmPart(NamedTuple):
    vnodes: int
    spec: list[str]


class Allocating(NamedTuple):
    """How the site gives out the nodes that a job may use."""

    consumables: str  # as `SlurmSite` has them
    terms: Terms = Terms()
    cpus_per_core: int = 1  # the most on any of those nodes
    not_consumed: frozenset[str] = frozenset()


class _Memory(NamedTuple):
    """In MiB. All are 0 for `--mem=0`."""

    per_node: float = 0
    per_cpu: float = 0
    per_gpu: float = 0


class Size:
    """A request's amounts, split into vnodes: tasks, cores, GPUs, or whole shares of a node.

    The components of a heterogeneous job are `apart`: Slurm plans each on nodes of its own.
    """

    def __init__(
        self, request: SlurmRequest, details: JobDetails, site: Allocating, apart: bool
    ) -> None:
        self._request, self._details, self._site, self._apart = request, details, site, apart
        self.constraint = parse_constraint(given(request.Feature))
        self._sockets, self._cores_per_socket, self._threads = map(integer, request.SCT.split(":"))
        self._node_needs = generic(request.tres_per_node, prefixed=True)
        for name, amount in generic(request.tres_per_socket, prefixed=True).items():
            self._node_needs[name] = max(self._node_needs[name], amount * (self._sockets or 1))
        self._count_nodes()
        self._count_cpus_and_gpus()
        self._memory = self._read_memory()
        self.vnodes = self._split()

    def _count_nodes(self) -> None:
        request, terms = self._request, self._site.terms
        tasks, estimate = count(request.NumTasks) or 1, count(request.NumNodes)
        self._tasks_per_node = integer(request.NTPerNode) or (
            self._details.tasks_per_gpu * self._node_needs["gpus"]
        )
        self._named = expand(given(request.ReqNodes))
        most = estimate if self._details.most_nodes is None else self._details.most_nodes
        # From 23.02, a job that names more nodes than it may have takes any of them.
        self._any_named = 0 < most < len(self._named)
        self.nodes = max(
            request.least_nodes or 1,
            terms.min_nodes,
            0 if self._any_named else len(self._named),
            sum(number for number, _ in self.constraint.counted),
            estimate if self._apart else 0,
            math.ceil(tasks / self._tasks_per_node) if self._tasks_per_node else 0,
        )
        self._tasks = max(tasks, self.nodes)
        self._most_nodes = min(filter(None, (most, terms.max_nodes)), default=0)

    def _count_cpus_and_gpus(self) -> None:
        request, per_gpu = self._request, self._details.tasks_per_gpu
        per_task = generic(request.tres_per_task, prefixed=True)
        per_job = generic(request.tres_per_job, prefixed=True)
        if per_gpu and not (per_job["gpus"] or per_task["gpus"] or self._node_needs["gpus"]):
            per_job["gpus"] = self._tasks // per_gpu  # so fewer tasks than that need none
        self._job_gpus = per_job["gpus"]
        self._pooled = per_job | Counter({name: n * self._tasks for name, n in per_task.items()})
        self._gpus = self._pooled["gpus"] or self._node_needs["gpus"] * self.nodes
        if self._job_gpus:  # each node has one at least
            self._most_nodes = min(self._most_nodes or self._job_gpus, self._job_gpus)
        asked = generic(request.cpus_per_tres, prefixed=True)["gpus"]
        cpus_per_gpu = asked or self._site.terms.cpus_per_gpu
        self._node_cpus = max(1, count(request.MinCpus), cpus_per_gpu * self._node_needs["gpus"])
        self._cpus = max(
            count(request.NumCPUs), self.nodes * self._node_cpus, self._gpus * cpus_per_gpu
        )

    def _read_memory(self) -> _Memory:
        request, totals = self._request, self._request.totals
        if self._gpus and (asked := generic(request.mem_per_tres, prefixed=True)["gpus"]):
            return _Memory(per_gpu=asked)
        # Slurm gives a job no GPU without the default for it, whatever else the job asks for.
        per_gpu = self._site.terms.memory_per_gpu if self._gpus else 0
        each, total = mebibytes(request.MinMemory), mebibytes(totals.get("mem", "0"))
        cpus, nodes = (count(totals.get(key, "")) or 1 for key in ("cpu", "node"))
        kind = self._details.memory_per
        if kind == "TRES":  # the default for a GPU hides the job's own amount
            return _Memory(per_cpu=total / self._cpus, per_gpu=per_gpu)
        if kind == "CPU" or (not kind and abs(total - each * cpus) < abs(total - each * nodes)):
            return _Memory(per_cpu=each, per_gpu=per_gpu)
        return _Memory(per_node=each, per_gpu=per_gpu)

    def _split(self) -> int:
        tasks, gpus, per_core = self._tasks, self._job_gpus, self._usable_cpus_per_core
        if self._tasks_per_node or self._apart:
            return self.nodes
        if gpus:
            # Slurm deals out tasks and GPUs to nodes each by itself, unless told how they pair.
            shares = math.lcm(tasks, gpus)
            paired = gpus == 1 or self._details.tasks_per_gpu or shares > _MOST_SHARES
            return max(self.nodes, gpus if paired else shares)
        if self._cpus <= self.nodes * self._node_cpus and not self._pooled:
            return self.nodes
        if self._cpus == tasks and not self._pooled and not count(self._request.NTPerSocket):
            return max(self.nodes, math.ceil(tasks / per_core))
        return tasks

    @property
    def _one_task_per_core(self) -> bool:
        asked = integer(self._request.NTPerCore)
        return asked == 1 or (not asked and "ONE_TASK_PER_CORE" in self._site.consumables)

    @property
    def _usable_cpus_per_core(self) -> int:
        most = self._site.cpus_per_core
        per_task = math.ceil(self._cpus / self._tasks)
        return min(most, self._threads or most, per_task if self._one_task_per_core else most)

    def loosen(self, nodes: int) -> None:
        """Ask for so many whole nodes, and of each only the least that Slurm insists on."""
        self._node_needs |= Counter(dict.fromkeys(self._pooled, 1))
        self._pooled, self._gpus = Counter(), self._node_needs["gpus"] * nodes
        self._node_cpus = max(1, count(self._request.MinCpus))
        self.nodes = self.vnodes = self._tasks = self._most_nodes = nodes
        self._cpus = nodes * self._node_cpus
        self._site = Allocating("WHOLE", not_consumed=self._site.not_consumed)
        self._memory = _Memory(per_node=self._memory.per_node or self._memory.per_cpu)

    def parts(self) -> list[SlurmPart]:
        # Each group is so many of the job's nodes, and what only those must pass.
        groups = [(number, [test]) for number, test in self.constraint.counted]
        named = [f"hostname={fold(self._named)}"] if self._named else []
        if named and not self._any_named and (not groups or len(self._named) == self.nodes):
            groups = [(len(self._named), named)]
        pinned = sum(number for number, _ in groups)
        most_nodes = self._most_nodes and max(self._most_nodes, self.nodes)
        confined = most_nodes == self.nodes or self.vnodes == self.nodes
        alike = not groups or (len(groups) == 1 and pinned == self.nodes and confined)
        # Where nodes differ and their number is fixed, each takes an equal share.
        vnodes = self.nodes if confined and not alike else self.vnodes
        common = [*self._needs(vnodes), *self._tests(vnodes), *(named if self._any_named else [])]

        if alike:
            if vnodes > self.nodes:
                least = self.nodes if self.nodes > 1 else None
                most = most_nodes if 0 < most_nodes < vnodes else None
                common += clauses({"job_min_nodes": least, "job_max_nodes": most})
            else:
                common += clauses({"job_scatter": vnodes > 1 or self._apart})
            return [SlurmPart(vnodes, common + (groups[0][1] if groups else []))]
        common += clauses({"job_scatter": confined})
        parts = [SlurmPart(n, [*common, *tests, f"job_min_nodes={n}"]) for n, tests in groups]
        if vnodes > pinned:
            spread = clauses({"job_min_nodes": self.nodes - pinned or None})
            parts.append(SlurmPart(vnodes - pinned, common + spread))
        return parts

    @property
    def _takes_whole_nodes(self) -> bool:
        asked = self._request.exclusivity in ("NODE", "TOPO")
        return asked or self._site.terms.whole_nodes or "WHOLE" in self._site.consumables

    def _cores(self, vnodes: int) -> float:
        """For the whole job. No two jobs share a core, so those partly used count in full."""
        per_core = self._usable_cpus_per_core
        if vnodes == self.nodes or self._cpus <= self._tasks or self._one_task_per_core:
            units = min(vnodes, self._tasks, self._cpus)
            return units * math.ceil(self._cpus / units / per_core)
        return self._cpus / per_core

    def _needs(self, vnodes: int) -> list[str]:
        site, memory, cores = self._site, self._memory, self._cores(vnodes)
        pooled: dict[str, float] = dict(self._pooled)
        each_node: dict[str, float] = dict(self._node_needs)
        if site.cpus_per_core > 1 or ("CORE" in site.consumables and self._cpus == 1):
            pooled["cores"] = cores
        if site.terms.cpu_cap:
            pooled[site.terms.cpu_cap] = self._cpus
        if per_socket := count(self._request.NTPerSocket):
            pooled["sockets"] = self._tasks / per_socket
        elif "SOCKET" in site.consumables:
            each_node["sockets"] = self._sockets or 1
        shared_out = "MEMORY" in site.consumables
        if shared_out:
            in_all = max(memory.per_cpu * self._cpus, memory.per_gpu * self._pooled["gpus"])
            per_node = max(memory.per_node, memory.per_gpu * self._node_needs["gpus"])
            # The job takes the greater of the two, not their sum.
            if in_all > per_node * self.nodes:
                pooled["mem"] = in_all
            else:
                each_node["mem"] = per_node
            if site.cpus_per_core > 1 and self._pays_for_idle_threads:
                pooled["mem_per_thread"] = memory.per_cpu * cores
        fields: dict[str, object] = {"slots": self._cpus / vnodes}
        fields.update({f"need_{n}": a / vnodes for n, a in pooled.items() if a and self._uses(n)})
        fields.update({f"node_need_{n}": a for n, a in each_node.items() if a and self._uses(n)})
        fields["job_exclusive"] = self._takes_whole_nodes or (shared_out and not any(memory))
        return clauses(fields)

    def _uses(self, name: str) -> bool:
        return not any(f"{name}.".startswith(f"{kind}.") for kind in self._site.not_consumed)

    @property
    def _pays_for_idle_threads(self) -> bool:
        """Whether memory by the CPU is charged for all CPUs of the job's cores."""
        by_core = "CORE" in self._site.consumables or "SOCKET" in self._site.consumables
        return by_core and not self._threads and self._details.memory_per != "TRES"

    def _tests(self, vnodes: int) -> list[str]:
        """What a node must be like, however little of it the job uses."""
        site, memory = self._site, self._memory
        least: dict[str, float] = {
            f"total_{name}": self._node_needs[name] or 1
            for name in (*self._node_needs, *self._pooled)
            if not self._uses(name)
        }
        least["tmp_disk"] = mebibytes(given(self._request.MinTmpDisk) or "0")
        if "MEMORY" not in site.consumables:
            least["total_mem"] = memory.per_node or memory.per_cpu * self._node_cpus
        if self._node_cpus > max(1, self._cpus / vnodes):
            least["total_cores" if self._threads == 1 else "cpus"] = self._node_cpus
        for name, asked in (
            ("total_sockets", self._sockets),
            ("total_cores/total_sockets", self._cores_per_socket),
            ("cpus_per_core", self._threads),
        ):
            least[name] = asked if asked > 1 else 0
        tests = [f"{name}>={amount:.0f}" for name, amount in least.items() if amount]
        if "MEMORY" in site.consumables and memory.per_cpu and self._details.memory_per != "TRES":
            cpus = "total_cores" if self._threads == 1 else "cpus"
            if self._takes_whole_nodes:  # it is charged for all CPUs of the node
                tests.append(f"total_mem>={memory.per_cpu:.0f}*{cpus}")
            elif "SOCKET" in site.consumables:
                tests.append(f"total_mem>={memory.per_cpu:.0f}*{cpus}/total_sockets")
        if self._takes_whole_nodes and site.terms.cpu_cap:
            tests.append(f"cpus<=total_{site.terms.cpu_cap}")
        return [*tests, *filter(None, [self.constraint.everywhere])]
