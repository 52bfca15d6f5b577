"""Hard topology spread: where waiting pods must go, so that as few nodes as possible are booted.

A pod may go to a domain, such as a zone, only while that stays within `maxSkew` pods of the
emptiest one. The scheduler counts sleeping nodes as empty domains. So to place many pods, all
domains must first be filled to some level, and only the pods beyond that have a choice.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, Optional

from clues.base import bitsets
from clues.base.bitsets import NodeSet
from clues.managers.kubernetes.amounts import Needs, copies_that_fit
from clues.managers.kubernetes.cluster import KubeCluster
from clues.managers.kubernetes.matching import Requirement, label_selector
from clues.managers.kubernetes.neighbours import Apart, Neighbours, PodTerm
from clues.managers.kubernetes.pods import Pod, short_hash


class Spread(NamedTuple):
    """One constraint. Pods for which it is equal are planned together."""

    term: PodTerm
    max_skew: int
    min_domains: int
    eligible: NodeSet  # the nodes whose domains, and pods, are counted
    honours_taints: bool  # our mark then hides a node from the count
    counts_itself: bool


class _Domain(NamedTuple):
    nodes: NodeSet
    pods: int
    room: int  # for pods like those that wait
    counted: bool  # in finding the emptiest


@dataclass
class _Opening:
    """So many pods may go to these nodes."""

    nodes: NodeSet
    pods: int
    apart: Optional[Apart] = None


def spreads_of(pod: Pod, cluster: KubeCluster) -> Iterator[Spread]:
    index, written = cluster.index, pod.placement.get("topologySpreadConstraints", ())
    hard = [each for each in written if each["whenUnsatisfiable"] == "DoNotSchedule"]
    if not hard:
        return
    chosen = index.chosen_by(pod.placement)
    labelled = index.meeting(Requirement(each["topologyKey"], "Exists", ()) for each in hard)
    for each in hard:
        keys = pod.labels.keys() & set(each.get("matchLabelKeys") or ())
        selector = label_selector(each.get("labelSelector") or {})
        selector += tuple(Requirement(key, "In", (pod.labels[key],)) for key in sorted(keys))
        # With no selector at all, it matches no pod.
        namespaces = (pod.namespace,) if selector else ()
        term = PodTerm(each["topologyKey"], selector, namespaces)
        honours_taints = each.get("nodeTaintsPolicy") == "Honor"
        eligible = labelled & chosen["tolerations"] if honours_taints else labelled
        if each.get("nodeAffinityPolicy") != "Ignore":
            eligible &= chosen["nodeSelector"] & chosen["nodeAffinity"]
        skew, fewest = int(each["maxSkew"]), int(each.get("minDomains") or 1)
        yield Spread(term, skew, fewest, eligible, honours_taints, term.matches(pod))


class SpreadPlan:
    """For like pods. Each is then given its place by `take`."""

    def __init__(
        self,
        spread: Spread,
        cluster: KubeCluster,
        neighbours: Neighbours,
        needs: Needs,
        allowed: NodeSet,
        pods: int,
        most_on_a_node: int,
    ) -> None:
        self._spread, self._cluster = spread, cluster
        nodes, key = cluster.nodes, spread.term.topology_key
        hosts = (pod.node for pod in neighbours.matching(spread.term) if not pod.terminating)
        counts = Counter(
            nodes[name].labels[key] for name in hosts if cluster.index.named(name) & spread.eligible
        )
        self._domains = [
            self._domain(members & spread.eligible, counts[value], needs, allowed, most_on_a_node)
            for value, members in cluster.index.domains(key).items()
            if members & spread.eligible
        ]
        counted = [domain for domain in self._domains if domain.counted]
        if len(self._domains) < spread.min_domains:
            lowest = highest = 0
        else:
            lowest = min((domain.pods for domain in counted), default=0)
            highest = min((domain.pods + domain.room for domain in counted), default=pods)
        most = lowest + spread.max_skew - spread.counts_itself
        self._open_now = sum(domain.nodes for domain in self._domains if domain.pods <= most)
        if spread.honours_taints:  # no node need boot to raise the level, so it is set high
            lowest = min(highest, lowest + pods)
        if spread.counts_itself:
            self._openings = self._plan(pods, lowest, highest)
        else:
            self._openings = [_Opening(self._open_now, pods)]

    def _domain(
        self, members: NodeSet, pods: int, needs: Needs, allowed: NodeSet, most_on_a_node: int
    ) -> _Domain:
        cluster, index = self._cluster, self._cluster.index
        usable = (node for node in index.members(members & allowed) if not node.closed_by)
        room = sum(
            min(most_on_a_node, copies_that_fit(needs, cluster.free[n.name])) for n in usable
        )
        hidden = self._spread.honours_taints and not any(n.is_open for n in index.members(members))
        return _Domain(members, pods, room, not hidden)

    def _takes(self, domain: _Domain, level: int) -> int:
        """How many more pods it can have, once the emptiest domain has `level`."""
        return max(0, min(domain.room, level + self._spread.max_skew - domain.pods))

    def _plan(self, pods: int, level: int, highest: int) -> list[_Opening]:
        while level < highest and sum(self._takes(each, level) for each in self._domains) < pods:
            level += 1
        openings, spare = [], []
        for domain in self._domains:
            owed = max(0, level - domain.pods) if domain.counted else 0
            if owed:
                openings.append(_Opening(domain.nodes, owed))
            spare.append((domain.nodes, self._takes(domain, level) - owed))
            pods -= owed
        return openings + self._layers(spare, pods)

    def _layers(self, spare: list[tuple[NodeSet, int]], pods: int) -> list[_Opening]:
        """The pods that have a choice. A layer puts at most one in each domain.

        The layers are made equally wide, so that they can lie on top of each other in few domains.
        """
        depth = min(pods, max((more for _, more in spare), default=0))
        layers = [[nodes for nodes, more in spare if more > below] for below in range(depth)]
        widest = len(layers[0]) if layers else 0
        enough = (w for w in range(1, widest) if sum(min(w, len(each)) for each in layers) >= pods)
        width = next(enough, widest)
        name, key = f"spread.{short_hash(self._spread.term)}", self._spread.term.topology_key
        return [
            _Opening(
                bitsets.union(domains),
                min(width, len(domains)),
                Apart(f"{name}.{number}", key) if width > 1 else None,
            )
            for number, domains in enumerate(layers)
        ]

    def take(self, allowed: NodeSet) -> tuple[NodeSet, Optional[Apart]]:
        """The nodes for the next pod, of those that its other rules allow."""
        for position, opening in enumerate(self._openings):
            if opening.nodes & allowed:
                opening.pods -= 1
                if not opening.pods:
                    del self._openings[position]
                return opening.nodes & allowed, opening.apart
        # The plan has room only where this pod cannot go, so it gets what the scheduler would give.
        return (allowed & self._open_now if self._openings else 0), None
