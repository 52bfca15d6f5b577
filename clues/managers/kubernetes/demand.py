"""For each pod that has no node: which nodes it could use, or what rules them all out."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field

from clues.base import bitsets
from clues.base.bitsets import NodeSet
from clues.managers.kubernetes.amounts import Needs
from clues.managers.kubernetes.cluster import KubeCluster
from clues.managers.kubernetes.neighbours import Apart, Neighbours
from clues.managers.kubernetes.pods import ODD, Pod
from clues.managers.kubernetes.spread import Spread, SpreadPlan, spreads_of
from clues.managers.kubernetes.volumes import Volumes


@dataclass
class WaitingPod:
    pod: Pod
    needs: Needs
    # The scheduler may have chosen any of these. Other pods are not considered, as they may have
    # come or gone since then.
    reach: NodeSet
    allowed: NodeSet = 0  # whatever their size, which the daemon looks at
    unmet: str = ""  # the rule that leaves it no node
    apart: list[Apart] = field(default_factory=list)
    chosen: str = ""  # the node that the scheduler is getting ready for it
    is_demand: bool = False

    def narrow(self, rules: dict[str, NodeSet]) -> None:
        for rule, nodes in rules.items():
            if self.allowed and not self.allowed & nodes:
                self.unmet = rule
            self.allowed &= nodes


def waiting_pods(cluster: KubeCluster) -> list[WaitingPod]:
    """In the order in which the scheduler takes them."""
    volumes, neighbours = Volumes(cluster), Neighbours(cluster)
    spreading: defaultdict[tuple[int, Spread, Needs], list[WaitingPod]] = defaultdict(list)
    found = []
    for pod in sorted(cluster.waiting, key=lambda pod: (-pod.priority, pod.created)):
        try:
            waiting = _examine(pod, cluster, volumes, neighbours)
            if waiting.is_demand and not waiting.chosen:
                for number, spread in enumerate(spreads_of(pod, cluster)):
                    spreading[number, spread, waiting.needs].append(waiting)
        except ODD:
            waiting = _odd(pod, cluster)
        found.append(waiting)
    for (_, spread, needs), group in sorted(spreading.items(), key=lambda each: each[0][0]):
        _spread(spread, needs, [each for each in group if each.allowed], cluster, neighbours)
    return found


def _odd(pod: Pod, cluster: KubeCluster) -> WaitingPod:
    return WaitingPod(pod, pod.needs, reach=cluster.index.every)


def _examine(
    pod: Pod, cluster: KubeCluster, volumes: Volumes, neighbours: Neighbours
) -> WaitingPod:
    if pod.odd:
        return _odd(pod, cluster)
    index = cluster.index
    waiting = WaitingPod(pod, cluster.counted_needs(pod), reach=0, allowed=index.every)
    if pod.is_gated:
        return waiting
    waiting.narrow({**index.chosen_by(pod.placement), "volumes": volumes.allowed(pod)})
    waiting.reach = waiting.allowed & cluster.large_enough(waiting.needs)
    node = cluster.nodes.get(volumes.selected_node(pod) or pod.nominated)
    if node and (node.is_open or not pod.nominated):
        # It waits for a volume to be made there, or for its victims to end.
        waiting.chosen, waiting.allowed = node.name, index.named(node.name)
        waiting.is_demand = not node.is_open
    elif pod.unschedulable:
        waiting.narrow(neighbours.allowed(pod))
        waiting.apart, waiting.is_demand = neighbours.apart(pod), True
    return waiting


def _spread(
    spread: Spread,
    needs: Needs,
    group: list[WaitingPod],
    cluster: KubeCluster,
    neighbours: Neighbours,
) -> None:
    if not group:
        return
    alone = any(is_by_node(apart, cluster) for apart in group[0].apart)
    allowed = bitsets.union(each.allowed for each in group)
    pods = len(group)
    plan = SpreadPlan(spread, cluster, neighbours, needs, allowed, pods, 1 if alone else pods)
    for waiting in group:
        nodes, apart = plan.take(waiting.allowed)
        waiting.narrow({"topologySpreadConstraints": nodes})
        if apart:
            waiting.apart.append(apart)


def is_by_node(apart: Apart, cluster: KubeCluster) -> bool:
    """Whether each node is a domain of its own, as with `kubernetes.io/hostname`."""
    key = apart.topology_key
    return not key or len(cluster.index.domains(key)) == len(cluster.nodes)
