"""A job's request, as Slurm shows it."""

from __future__ import annotations

from typing import NamedTuple

from clues.managers.slurm.commands import duration, integer

_UNSET = 2**32 - 2  # 22.05 shows such counts for a job that its first partition refuses


def count(value: str) -> int:
    """0 for a count that is not set."""
    return number if (number := integer(value)) < _UNSET else 0


class SlurmRequest(NamedTuple):
    """Cells of squeue that many jobs share. Each field is named as its column is."""

    StateCompact: str
    Reason: str
    UserName: str
    Account: str
    QOS: str
    AllocNodes: str  # the host from which it was submitted
    TimeLimit: str
    MinTime: str
    Partition: str
    Reservation: str
    Licenses: str
    NumNodes: str  # once evaluated, the most of a range or else Slurm's estimate
    NumCPUs: str
    NumTasks: str
    NTPerNode: str
    NTPerSocket: str
    NTPerCore: str
    SCT: str  # sockets, cores to a socket and threads to a core, as in `2:*:1`
    MinCpus: str
    MinMemory: str  # for each node, CPU or GPU, with nothing to say which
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

    @property
    def totals(self) -> dict[str, str]:
        return dict(item.partition("=")[::2] for item in self.tres_alloc.split(","))

    @property
    def least_nodes(self) -> int:
        """0 for a job with no valid count, which Slurm never starts."""
        return count(str(integer(self.totals.get("node", self.NumNodes)) or 1))

    @property
    def least_time(self) -> int:
        """In seconds; 0 for no limit."""
        return duration(self.MinTime) or duration(self.TimeLimit)
