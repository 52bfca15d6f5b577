"""The lines of jobinfo: one for each pod that is work, and reservations for upkeep."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache

from clues.base import bitsets
from clues.base.bitsets import NodeSet
from clues.base.nodelist import fold
from clues.managers.kubernetes import amounts
from clues.managers.kubernetes.amounts import ONE_POD, Needs
from clues.managers.kubernetes.cluster import KubeCluster
from clues.managers.kubernetes.demand import WaitingPod, is_by_node
from clues.managers.kubernetes.neighbours import Apart
from clues.managers.kubernetes.node import KubeNode
from clues.managers.kubernetes.pods import Pod
from clues.managers.kubernetes.upkeep import Upkeep
from clues.managers.plugin_io import clauses, job_line, joined
from clues.model.specs import MAX_APART

MANAGER = "kubernetes"
LONGEST_LIST = 50_000  # characters, of the 65,536 that a spec may have
# Once the node lists come to so many characters, further like pods share a line.
LISTS_IN_ALL = 8 * 2**20


def label_attribute(key: str) -> str:
    """The attribute in nodeinfo that has the value of a node's label."""
    return f"label.{amounts.line_name(key)}"


class JobLines:
    def __init__(self, cluster: KubeCluster) -> None:
        self._cluster, self._index = cluster, cluster.index
        self._lists: dict[NodeSet, str] = {}
        self.labels_used: set[str] = set()  # nodeinfo must show these

    def of_bound_pods(self) -> Iterator[str]:
        for node in self._cluster.nodes.values():
            where = joined(f"job_nodes={node.name}")
            for pod in node.work:
                if not pod.name:
                    continue
                if _waits_for_boot(pod, node):
                    bit = self._index.named(node.name)
                    fits = amounts.copies_that_fit(pod.needs, self._cluster.total[node.name])
                    yield _line(pod, "Q", pod.needs if fits else ONE_POD, self._among(bit))
                else:
                    yield _line(pod, "R", pod.needs, where)

    def of_waiting_pods(self, waiting: Sequence[WaitingPod]) -> Iterator[str]:
        room = LISTS_IN_ALL
        first: dict[tuple[Needs, str, str], Pod] = {}
        copies = Counter[tuple[Needs, str, str]]()
        for each in waiting:
            if each.held_by:
                if each.pod.name:
                    yield _line(each.pod, "H", each.needs, joined(f"job_held_by={each.held_by}"))
                continue
            where = self._among(each.allowed) if each.allowed else f"keywords=unmet.{each.unmet}"
            apart = ",".join(map(self._apart, each.apart[:MAX_APART]))
            apart = apart and f"job_apart={apart}"
            room -= len(where)
            if room > 0:
                yield _line(each.pod, "Q", each.needs, where, apart)
            else:
                first.setdefault((each.needs, where, apart), each.pod)
                copies[each.needs, where, apart] += 1
        for (needs, where, apart), pod in first.items():
            yield _line(pod, "Q", needs, where, apart, f"job_count={copies[needs, where, apart]}")

    def of_upkeep(self, wishes: Iterable[Upkeep]) -> Iterator[str]:
        now = int(self._cluster.now)  # under a cap, every pod comes before these
        for name, nodes, wanted in wishes:
            # Several are kept apart, not given whole nodes, so that pods can use them too.
            spec = {"slots": amounts.slots(ONE_POD), "job_reservation": True}
            several = {"job_count": wanted, "job_apart": "failover"} if wanted > 1 else {}
            where = self._among(nodes)
            yield job_line(MANAGER, name, "Q", 1, now, [*clauses({**spec, **several}), where])

    def _among(self, nodes: NodeSet) -> str:
        if nodes not in self._lists:
            self._lists[nodes] = joined(self._list(nodes))
        return self._lists[nodes]

    def _list(self, nodes: NodeSet) -> str:
        index = self._index
        others = index.every & ~nodes
        if not others:
            return ""
        key, listed = "hostname", index.members(nodes)
        if bitsets.size(others) < len(listed):
            key, listed = "job_avoid", index.members(others)
        text = f"{key}={fold(node.name for node in listed)}"
        if len(text) <= LONGEST_LIST:
            return text
        # Only empty nodes are switched. As those in the list fill, others take their place.
        names = [node.name for node in sorted(index.members(nodes), key=lambda n: bool(n.work))]
        return f"hostname={','.join(names)}"[:LONGEST_LIST].rpartition(",")[0]

    def _apart(self, apart: Apart) -> str:
        if is_by_node(apart, self._cluster):
            return apart.name
        self.labels_used.add(apart.topology_key)
        return f"{apart.name}@{label_attribute(apart.topology_key)}"


def _waits_for_boot(pod: Pod, node: KubeNode) -> bool:
    """No mark stops a pod that names its node, or tolerates every taint."""
    if node.marked:
        return not (pod.started and node.ready)
    return not (node.ready or pod.started or pod.terminating)


def _line(pod: Pod, state: str, needs: Needs, *more: str) -> str:
    time = pod.started if state == "R" and pod.started else pod.created
    head = job_line(MANAGER, pod.id, state, 1, time)
    return ";".join(filter(None, (head, _request(needs, pod.namespace, pod.deadline), *more)))


@lru_cache(maxsize=4096)
def _request(needs: Needs, namespace: str, deadline: int) -> str:
    sizes = {f"need_{name}": need for name, need in amounts.in_line(needs).items()}
    facts = {"job_user": namespace, "job_walltime": deadline or None}
    return joined(*clauses({"slots": amounts.slots(needs), **sizes, **facts}))
