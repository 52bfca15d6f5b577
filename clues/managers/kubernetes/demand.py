"""For each pod that has no node: which nodes it could use, or what rules them all out."""

from __future__ import annotations

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from functools import reduce
from operator import and_

from clues.base import bitsets
from clues.base.bitsets import NodeSet
from clues.managers.kubernetes.amounts import Needs, copies_that_fit
from clues.managers.kubernetes.cluster import KubeCluster
from clues.managers.kubernetes.neighbours import Apart, Neighbours, PodTerm
from clues.managers.kubernetes.node import KubeNode
from clues.managers.kubernetes.pods import ODD, Pod
from clues.managers.kubernetes.spread import Spread, SpreadPlanner, spreads_of
from clues.managers.kubernetes.volumes import Volumes

_QUICK_END = 120  # seconds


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
    held_by: str = ""  # why it is not demand

    def narrow(self, rules: dict[str, NodeSet]) -> None:
        for rule, nodes in rules.items():
            if self.allowed and not self.allowed & nodes:
                self.unmet = rule
            self.allowed &= nodes


def waiting_pods(cluster: KubeCluster) -> list[WaitingPod]:
    """In the order in which the scheduler takes them."""
    volumes, neighbours = Volumes(cluster), Neighbours(cluster)
    flocks: defaultdict[tuple[PodTerm, ...], list[WaitingPod]] = defaultdict(list)
    spreading: defaultdict[tuple[int, Spread], list[WaitingPod]] = defaultdict(list)
    found = []
    for pod in sorted(cluster.waiting, key=lambda pod: (-pod.priority, pod.created)):
        try:
            waiting = _examine(pod, cluster, volumes, neighbours)
            if waiting.allowed and not (waiting.held_by or waiting.chosen):
                flocks[neighbours.new_flock(pod)].append(waiting)
                for number, spread in enumerate(spreads_of(pod, cluster)):
                    spreading[number, spread].append(waiting)
        except ODD:
            waiting = _odd(pod, cluster)
        found.append(waiting)
    for terms, group in flocks.items():
        for term in terms:
            _keep_together(term.topology_key, group, cluster)
    planner = SpreadPlanner(cluster, neighbours)
    for (_, spread), group in sorted(spreading.items(), key=lambda each: each[0][0]):
        _spread(spread, group, cluster, planner)
    return found


def _odd(pod: Pod, cluster: KubeCluster) -> WaitingPod:
    return WaitingPod(pod, pod.needs, cluster.index.every, held_by="clues cannot read its spec")


def _examine(
    pod: Pod, cluster: KubeCluster, volumes: Volumes, neighbours: Neighbours
) -> WaitingPod:
    if pod.odd:
        return _odd(pod, cluster)
    if pod.is_gated:
        return WaitingPod(pod, pod.needs, reach=0, held_by="it has a scheduling gate")
    index = cluster.index
    waiting = WaitingPod(pod, cluster.counted_needs(pod), reach=0, allowed=index.every)
    waiting.narrow({**index.chosen_by(pod.placement), "volumes": volumes.allowed(pod)})
    waiting.reach = waiting.allowed & cluster.large_enough(waiting.needs)
    nominated = cluster.nodes.get(pod.nominated)
    if node := cluster.nodes.get(volumes.selected_node(pod)):
        waiting.chosen, waiting.allowed = node.name, index.named(node.name)
        waiting.held_by = f"its volume is being made for {node.name}" if node.is_open else ""
    elif nominated and nominated.is_open and not _has_slow_victim(nominated, cluster.now):
        waiting.chosen = nominated.name
        waiting.held_by = f"the scheduler is making room for it on {nominated.name}"
    elif pod.unschedulable:
        waiting.narrow(neighbours.allowed(pod))
        waiting.apart = [*neighbours.apart(pod), *volumes.apart(pod)]
    else:
        waiting.held_by = f"{pod.scheduler} has not found it unschedulable"
    return waiting


def _has_slow_victim(node: KubeNode, now: float) -> bool:
    """A pod there has a long grace time, or has long outstayed it. A boot is then quicker."""
    return any(abs(pod.deleted - now) > _QUICK_END for pod in node.work if pod.terminating)


def _keep_together(key: str, flock: list[WaitingPod], cluster: KubeCluster) -> None:
    """The first of them to be bound fixes the domain for all, so it must have room for all."""
    needs = tuple(sum((Counter(dict(each.needs)) for each in flock), Counter[str]()).items())
    allowed, roomy = bitsets.union(each.allowed for each in flock), 0
    for nodes in cluster.index.domains(key).values():
        usable = (node for node in cluster.index.members(nodes & allowed) if not node.closed_by)
        if copies_that_fit(needs, sum((cluster.free[n.name] for n in usable), Counter[str]())):
            roomy |= nodes
    for each in flock:
        each.allowed = each.allowed & roomy or each.allowed


def _spread(
    spread: Spread, pods: list[WaitingPod], cluster: KubeCluster, planner: SpreadPlanner
) -> None:
    # One that no node is large enough for must not use up a place in the plan.
    group = [each for each in pods if each.allowed & each.reach]
    if not group:
        return
    least = reduce(and_, (Counter(dict(needs)) for needs in {each.needs for each in group}))
    alone = all(any(is_by_node(apart, cluster) for apart in each.apart) for each in group)
    allowed = bitsets.union(each.allowed for each in group)
    plan = planner.plan(spread, tuple(least.items()), allowed, len(group), alone)
    for waiting in group:
        nodes, apart = plan.take(waiting.allowed & waiting.reach)
        waiting.narrow({"topologySpreadConstraints": nodes})
        if apart:
            waiting.apart.append(apart)


def is_by_node(apart: Apart, cluster: KubeCluster) -> bool:
    """Whether each node is a domain of its own, as with `kubernetes.io/hostname`."""
    key = apart.topology_key
    return not key or len(cluster.index.domains(key)) == len(cluster.nodes)
