"""The nodes and partitions on which a log is replayed. A node's number is its place in the list."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from enum import Enum
from typing import NamedTuple

from clues.base.bitsets import NodeSet
from clues.model.watts import Watts

MAX_NODES = 100_000
GPU_SHARE = 0.8  # of what a node with GPUs draws above idle; its CPUs draw the rest


class ClusterNode(NamedTuple):
    name: str
    cpus: int = 1  # as the log counts them
    memory: int = 0  # MiB
    gpus: int = 0
    features: frozenset[str] = frozenset()  # with "gpu:TYPE" for each type of GPU that it has
    weight: int = 1  # the scheduler takes lighter nodes first
    out_of_service: bool = False  # down or drained when the cluster was described
    watts: Watts = Watts()
    watts_are_guessed: bool = True

    def load(self, cpus: float, gpus: float) -> float:
        """The share of the way from idle to busy watts that so many CPUs and GPUs take it."""
        if not self.gpus:
            return cpus / self.cpus
        return (1 - GPU_SHARE) * cpus / self.cpus + GPU_SHARE * gpus / self.gpus


class Partition(NamedTuple):
    nodes: NodeSet
    is_default: bool = False
    whole_nodes: bool = False  # OverSubscribe=EXCLUSIVE, or select/linear
    spreads: bool = False  # LLN=YES


class Origin(str, Enum):
    """How the nodes are known. The values are those of the JSON key `cluster_from`."""

    COUNTED = "count"  # only their number and size: from options, or from SWF's header
    NODE_LIST = "NodeList"
    DESCRIBED = "description"  # slurm.conf or scontrol


class Cluster(NamedTuple):
    nodes: Sequence[ClusterNode]
    origin: Origin
    partitions: Mapping[str, Partition] = {}
    spreads: bool = False  # CR_LLN
    notes: Sequence[str] = ()  # sentences on what was left out or assumed in reading it
    knows_scheduler: bool = False  # otherwise it is a guess that jobs are packed, and by memory too

    @property
    def every_node(self) -> NodeSet:
        return (1 << len(self.nodes)) - 1

    def spreads_in(self, partition: str) -> bool:
        return self.spreads or (partition in self.partitions and self.partitions[partition].spreads)


def like_nodes(count: int, cpus: int = 1) -> Cluster:
    return Cluster([ClusterNode(f"n{number}", cpus) for number in range(count)], Origin.COUNTED)
