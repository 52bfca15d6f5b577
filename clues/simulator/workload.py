"""A log's jobs, fitted to a cluster."""

from __future__ import annotations

from array import array
from collections.abc import Iterable, Iterator, Mapping, Sequence
from math import nan
from typing import NamedTuple, Optional

from clues.base.bitsets import ALL, NodeSet
from clues.simulator.cluster import Cluster, ClusterNode


class Ask(NamedTuple):
    """What a job needs: so many different nodes, and so much of each."""

    nodes: int
    cpus: int = 0  # 0 takes the nodes whole, if they have the memory and the GPUs
    memory: int = 0  # MiB
    gpus: int = 0
    eligible: NodeSet = ALL  # by its partition and its constraints, whatever their size
    partition: str = ""

    def fits_on(self, node: ClusterNode) -> bool:
        return self.cpus <= node.cpus and self.memory <= node.memory and self.gpus <= node.gpus


class LoggedJob(NamedTuple):
    submit: float
    ask: Ask
    run: float
    walltime: float = 0  # if none was asked for
    user: str = ""
    start: float = nan  # when it really did, if the log says


class JobTable:
    """Jobs in the order of submission, each known by its place. Every one fits the cluster.

    They are held in columns, which take a fifth of the memory that tuples do, and which worker
    processes share without a copy.
    """

    def __init__(self, jobs: Iterable[LoggedJob] = ()) -> None:
        self.submit, self.run, self.walltime, self.start = (array("d") for _ in range(4))
        self.user: list[str] = []
        self.ask = array("i")  # a place in `asks`
        self.asks: list[Ask] = []
        places: dict[Ask, int] = {}
        users: dict[str, str] = {}
        for submit, ask, run, walltime, user, start in jobs:
            place = places.setdefault(ask, len(places))
            if place == len(self.asks):
                self.asks.append(ask)
            self.submit.append(submit)
            self.ask.append(place)
            self.run.append(run)
            self.walltime.append(walltime)
            self.user.append(users.setdefault(user, user))
            self.start.append(start)

    def __len__(self) -> int:
        return len(self.submit)

    def __iter__(self) -> Iterator[LoggedJob]:
        asks = map(self.asks.__getitem__, self.ask)
        return map(LoggedJob, self.submit, asks, self.run, self.walltime, self.user, self.start)


class NodeUse(NamedTuple):
    """What one node really did from a workload's `start` to its `end`, by the log's NodeList."""

    gaps: Sequence[float]  # the seconds of each stretch in which it ran no job
    loaded: float  # the seconds of its jobs, each times its `ClusterNode.load`


class Workload(NamedTuple):
    jobs: JobTable
    cluster: Cluster
    # Energy is counted between these. Earlier jobs are replayed too, since they still hold nodes.
    start: float
    end: float
    skipped: Mapping[str, int] = {}  # rows, by cause
    use: Optional[Sequence[NodeUse]] = None  # of each node, if the log says where jobs ran
    notes: Sequence[str] = ()  # sentences on what was left out or assumed in reading it
    cores: int = 0  # by which processors were turned into nodes, if they were
    doubts: Sequence[str] = ()  # sentences on what may put every figure far off


def whole_period(jobs: JobTable) -> tuple[float, float]:
    """From the first submission to the last. One batch of jobs still deserves an answer."""
    start, end = jobs.submit[0], jobs.submit[-1]
    return start, end if end > start else start + max(jobs.run)
