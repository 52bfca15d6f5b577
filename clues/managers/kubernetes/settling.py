"""Whether a pod may still be on its way to a node that has our mark.

The scheduler chooses a node, and binds the pod later: behind other pods, a volume, or the rest of
its gang. Nothing shows that choice meanwhile. So a node has settled only once every pod that is
older than the mark, and could use the node, has gone elsewhere or has had its time.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

from clues.base.bitsets import NodeSet
from clues.managers.kubernetes.api import Json
from clues.managers.kubernetes.cluster import KubeCluster
from clues.managers.kubernetes.demand import WaitingPod
from clues.managers.kubernetes.node import KubeNode
from clues.managers.kubernetes.pods import DEFAULT_SCHEDULER

# All are in seconds.
SCHEDULER_LAG = 2.0  # for the scheduler to hear of the mark
LONGEST_BIND = 900.0  # the most that a Permit plugin may hold a pod; a volume gets less
# A pod that has failed before keeps that condition while it is bound, so only time can tell.
RETRIED_BIND = 30.0
RETRIED_GANG_BIND = 120.0  # for other schedulers, and for devices that must be prepared
EACH_BIND = 1 / 25  # the scheduler makes 50 calls a second, and not all of them are binds
FIRST_POD = 60.0  # for a scheduler that may not exist to show that it does


def note_mark(marks: Json, node: str, stamp: float, clock: float) -> None:
    """The mark with this stamp was in place by this time on the monotonic clock."""
    marks[node] = {"stamp": stamp, "since": clock}


class LateBinds:
    """`marks` is kept between reads. This read `began` at one time and had its nodes by `now`."""

    def __init__(
        self,
        cluster: KubeCluster,
        waiting: Sequence[WaitingPod],
        marks: Json,
        began: float,
        now: float,
    ) -> None:
        self._cluster, self._marks, self._began, self._now = cluster, marks, began, now
        self._waiting = [each for each in waiting if each.reach]
        marked = {name for name, node in cluster.nodes.items() if node.marked}
        for name in marks.keys() - marked:
            if not began <= marks[name]["since"] <= now:  # or it was set during this read
                del marks[name]

    def cause(self, node: KubeNode) -> str:
        if not (node.marked and node.ready):
            return ""
        mark = self._marks.get(node.name)
        if not mark or mark["stamp"] != node.note.at or mark["since"] > self._now:
            note_mark(self._marks, node.name, node.note.at, self._now)
            mark = self._marks[node.name]
        age = self._began - mark["since"]
        if age < SCHEDULER_LAG:
            return "the scheduler may not have seen our mark yet"
        # Pods are compared with each other, so that our clock need not agree with the server's.
        if "newest_pod" not in mark:
            mark["newest_pod"] = max((each.pod.created for each in self._waiting), default=-1)
        return "" if node.work else self._on_its_way(node, mark["newest_pod"], age)

    def _on_its_way(self, node: KubeNode, newest: int, age: float) -> str:
        bit = self._cluster.index.named(node.name)
        for patience, nodes, oldest in self._suspects:
            if age < patience and nodes & bit and oldest.pod.created <= newest:
                return f"pod {oldest.pod.id} may be about to be bound to it"
        return ""

    @cached_property
    def _suspects(self) -> list[tuple[float, NodeSet, WaitingPod]]:
        """The oldest pod of each sort."""
        oldest = {}
        for each in sorted(self._waiting, key=lambda each: -each.pod.created):
            oldest[self._patience(each), each.reach] = each
        return [(patience, nodes, each) for (patience, nodes), each in oldest.items()]

    def _patience(self, waiting: WaitingPod) -> float:
        """How long after a mark it could still be bound to the node."""
        pod = waiting.pod
        if waiting.chosen:
            return 0  # it counts as work on that node
        if not pod.tried:
            is_new = self._cluster.now - pod.created < FIRST_POD
            return LONGEST_BIND if is_new or pod.scheduler in self._schedulers else 0
        plain = pod.scheduler == DEFAULT_SCHEDULER and "resourceClaims" not in pod.placement
        patience = RETRIED_BIND if plain else RETRIED_GANG_BIND
        return min(LONGEST_BIND, patience + EACH_BIND * len(self._waiting))

    @cached_property
    def _schedulers(self) -> set[str]:
        """Those that have been seen at work."""
        cluster = self._cluster
        handled = [*cluster.bound, *cluster.finished, *(p for p in cluster.waiting if p.tried)]
        return {DEFAULT_SCHEDULER, "", *(pod.scheduler for pod in handled)}
