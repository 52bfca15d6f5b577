"""One read of the cluster: its nodes, the pods on each, and the room that they leave."""

from __future__ import annotations

import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cached_property

from clues.base.bitsets import NodeSet
from clues.managers.kubernetes import api
from clues.managers.kubernetes.amounts import Needs, copies_that_fit, is_extended
from clues.managers.kubernetes.api import Json
from clues.managers.kubernetes.daemon_sets import DaemonSet, read_daemon_sets
from clues.managers.kubernetes.matching import KubeIndex
from clues.managers.kubernetes.node import KubeNode
from clues.managers.kubernetes.pods import DEFAULT_SCHEDULER, ODD, Pod

Lister = Callable[[str], Iterable[Json]]


class KubeCluster:
    """Other kinds of object are listed only by a rule that turns out to need them."""

    def __init__(self, listed: Lister = api.listed, now: Callable[[], float] = time.time) -> None:
        self.listed, self.now = listed, now()
        self.nodes: dict[str, KubeNode] = {}
        self.odd_nodes: list[str] = []
        self.waiting: list[Pod] = []  # work that has no node yet
        self.bound: list[Pod] = []  # agents too
        self.finished: list[Pod] = []
        # The nodes come first, so that the pods are newer than any mark that we see.
        for item in listed("Node"):
            self._add_node(item)
        for item in listed("Pod"):
            self._add_pod(Pod(item))
        self.index = KubeIndex(list(self.nodes.values()))
        self.daemon_sets = read_daemon_sets(list(listed("DaemonSet")), self.index)
        self._holding: dict[Needs, NodeSet] = {}

    def _add_node(self, item: Json) -> None:
        try:
            node = KubeNode(item, self.now)
            self.nodes[node.name] = node
        except ODD:
            with suppress(*ODD):
                self.odd_nodes.append(str(item["metadata"]["name"]))

    def _add_pod(self, pod: Pod) -> None:
        if pod.finished:
            self.finished.append(pod)
        elif pod.node:
            self.bound.append(pod)
            if node := self.nodes.get(pod.node):
                (node.agents if pod.is_agent else node.work).append(pod)
        elif not (pod.is_agent or pod.terminating):
            self.waiting.append(pod)

    @cached_property
    def _left_by_agents(self) -> dict[str, Counter[str]]:
        nodes = self.nodes.items()
        return {name: _less(n.offers, [pod.needs for pod in n.agents]) for name, n in nodes}

    @cached_property
    def absent_agents(self) -> dict[str, list[DaemonSet]]:
        """By node, the DaemonSets that have no pod there now, and will find room for one."""
        absent: dict[str, list[DaemonSet]] = {}
        for name, node in self.nodes.items():
            room, bit = self._left_by_agents[name], self.index.named(name)
            present, absent[name] = {pod.daemon_set for pod in node.agents}, []
            for each in self.daemon_sets:
                if (
                    each.nodes & bit
                    and each.name not in present
                    and copies_that_fit(each.needs, room)
                ):
                    absent[name].append(each)
                    room = _less(room, [each.needs])
        return absent

    @cached_property
    def total(self) -> dict[str, Counter[str]]:
        """By node, what its agents leave for work."""
        return {
            name: _less(room, [each.needs for each in self.absent_agents[name]])
            for name, room in self._left_by_agents.items()
        }

    @cached_property
    def free(self) -> dict[str, Counter[str]]:
        return {
            name: _less(self.total[name], [pod.needs for pod in node.work])
            for name, node in self.nodes.items()
        }

    @cached_property
    def _by_size(self) -> list[tuple[Counter[str], NodeSet]]:
        alike: defaultdict[Needs, NodeSet] = defaultdict(int)
        for name, room in self._left_by_agents.items():
            alike[tuple(room.items())] |= self.index.named(name)
        return [(Counter(dict(room)), nodes) for room, nodes in alike.items()]

    def large_enough(self, needs: Needs) -> NodeSet:
        """The nodes that the scheduler would find room on, if they had no other work."""
        if needs not in self._holding:
            fitting = (nodes for room, nodes in self._by_size if copies_that_fit(needs, room))
            self._holding[needs] = sum(fitting)
        return self._holding[needs]

    def counted_needs(self, pod: Pod) -> Needs:
        """Its needs, without those that an extender or another scheduler meets in its own way.

        Such a need, as for a share of a GPU's memory, is of a resource that no node lists.
        """
        unlisted = {name for name, _ in pod.needs if is_extended(name)} - self._listed_resources
        if unlisted and pod.scheduler == DEFAULT_SCHEDULER:
            unlisted &= self._resources_in_use
        return tuple(need for need in pod.needs if need[0] not in unlisted)

    @cached_property
    def _listed_resources(self) -> set[str]:
        return {resource for node in self.nodes.values() for resource in node.offers}

    @cached_property
    def _resources_in_use(self) -> set[str]:
        return {resource for needs in {pod.needs for pod in self.bound} for resource, _ in needs}


def _less(room: Counter[str], taken: Iterable[Needs]) -> Counter[str]:
    left = room.copy()
    for needs in taken:
        for resource, need in needs:
            left[resource] -= need
    return +left
