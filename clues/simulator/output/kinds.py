"""A cluster's nodes, sorted into kinds."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple, Optional

from clues.base.nodelist import fold
from clues.simulator.cluster import Cluster, ClusterNode, Origin


class LikeNodes(NamedTuple):
    """Nodes of one size that draw the same. The names are JSON keys."""

    nodes: int
    names: Optional[str]  # folded; None where only the number of nodes is known
    cpus: int
    memory: int  # MiB
    gpus: int
    busy_watts: float
    idle_watts: float
    off_watts: float
    watts_are_guessed: bool


def kinds_of(cluster: Cluster) -> list[LikeNodes]:
    """The commonest come first."""
    members: dict[LikeNodes, list[str]] = defaultdict(list)
    for node in cluster.nodes:
        members[_kind(node)].append(node.name)
    named = cluster.origin is not Origin.COUNTED
    kinds = [
        kind._replace(nodes=len(names), names=fold(names) if named else None)
        for kind, names in members.items()
    ]
    return sorted(kinds, key=lambda kind: -kind.nodes)


def _kind(node: ClusterNode) -> LikeNodes:
    watts = node.watts.busy_watts, node.watts.idle_watts, node.watts.off_watts
    return LikeNodes(0, None, node.cpus, node.memory, node.gpus, *watts, node.watts_are_guessed)


def mean_watts(kinds: Sequence[LikeNodes]) -> dict[str, float]:
    total = sum(kind.nodes for kind in kinds)
    return {
        key: sum(getattr(kind, key) * (kind.nodes / total) for kind in kinds)
        for key in ("busy_watts", "idle_watts", "off_watts")
    }
