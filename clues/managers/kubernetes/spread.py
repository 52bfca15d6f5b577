"""Hard topology spread: where waiting pods must go, so that as few nodes as possible are booted.

A pod may go to a domain, such as a zone, only while that stays within `maxSkew` pods of the
emptiest one. The scheduler counts sleeping nodes as empty domains. So to place many pods, all
domains must first be filled to some level, and only the pods beyond that have a choice.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator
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
    """One domain, or all that are alike and have none of the pods yet."""

    nodes: NodeSet
    room: int  # of each, for pods like those that wait
    counted: bool  # in finding the emptiest
    pods: int = 0
    number: int = 1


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


class SpreadPlanner:
    """The domains as waiting pods of one size find them. Thousands of plans may share them."""

    def __init__(self, cluster: KubeCluster, neighbours: Neighbours) -> None:
        self._cluster, self._neighbours = cluster, neighbours
        self._fits: dict[Needs, list[int]] = {}
        self._empty: dict[object, tuple[dict[str, _Domain], list[_Domain]]] = {}

    def plan(
        self, spread: Spread, needs: Needs, allowed: NodeSet, pods: int, one_to_a_node: bool
    ) -> SpreadPlan:
        cluster, key = self._cluster, spread.term.topology_key
        question = key, spread.eligible, spread.honours_taints, needs, allowed, one_to_a_node
        if question not in self._empty:
            each = self._when_empty(spread, needs, allowed, one_to_a_node)
            self._empty[question] = each, _merged(each.values())
        by_value, merged = self._empty[question]
        hosts = (pod.node for pod in self._neighbours.matching(spread.term) if not pod.terminating)
        eligible = (name for name in hosts if cluster.index.named(name) & spread.eligible)
        counts = Counter(cluster.nodes[name].labels[key] for name in eligible)
        used = [by_value[value]._replace(pods=count) for value, count in counts.items()]
        taken, less = sum(d.nodes for d in used), Counter((d.room, d.counted) for d in used)
        unused = (
            d._replace(nodes=d.nodes & ~taken, number=d.number - less[d.room, d.counted])
            for d in merged
        )
        domains = [*used, *(domain for domain in unused if domain.number)]
        return SpreadPlan(spread, domains, cluster.index.domains(key).values(), pods)

    def _when_empty(
        self, spread: Spread, needs: Needs, allowed: NodeSet, one_to_a_node: bool
    ) -> dict[str, _Domain]:
        cluster, key = self._cluster, spread.term.topology_key
        nodes, room, is_open = cluster.index.nodes, Counter[str](), set()
        if needs not in self._fits:
            self._fits[needs] = [
                0 if node.closed_by else copies_that_fit(needs, cluster.free[node.name])
                for node in nodes
            ]
        fits = self._fits[needs]
        for position in bitsets.members(spread.eligible & allowed):
            room[nodes[position].labels[key]] += (
                bool(fits[position]) if one_to_a_node else fits[position]
            )
        if spread.honours_taints:
            is_open = {n.labels[key] for n in cluster.index.members(spread.eligible) if n.is_open}
        return {
            value: _Domain(members, room[value], value in is_open or not spread.honours_taints)
            for value, labelled in cluster.index.domains(key).items()
            if (members := labelled & spread.eligible)
        }


def _merged(domains: Iterable[_Domain]) -> list[_Domain]:
    alike = defaultdict(list)
    for domain in domains:
        alike[domain.room, domain.counted].append(domain.nodes)
    return [_Domain(sum(sets), *kind, number=len(sets)) for kind, sets in alike.items()]


class SpreadPlan:
    """For so many pods. Each is then given its place by `take`."""

    def __init__(
        self, spread: Spread, domains: list[_Domain], each_domain: Collection[NodeSet], pods: int
    ) -> None:
        self._spread, self._domains, self._each_domain = spread, domains, each_domain
        counted = [domain for domain in domains if domain.counted]
        if sum(domain.number for domain in domains) < spread.min_domains:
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

    def _takes(self, domain: _Domain, level: int) -> int:
        """How many more pods it can have, once the emptiest domain has `level`."""
        return max(0, min(domain.room, level + self._spread.max_skew - domain.pods))

    def _plan(self, pods: int, level: int, highest: int) -> list[_Opening]:
        domains = self._domains
        while level < highest and sum(self._takes(d, level) * d.number for d in domains) < pods:
            level += 1
        openings, spare = [], []
        for domain in domains:
            owed = max(0, level - domain.pods) if domain.counted else 0
            if owed:
                parts = (each & domain.nodes for each in self._each_domain)
                apart = filter(None, parts) if domain.number > 1 else [domain.nodes]
                openings += [_Opening(nodes, owed) for nodes in apart]
            spare.append(domain._replace(room=self._takes(domain, level) - owed))
            pods -= owed * domain.number
        return openings + self._layers(spare, pods)

    def _layers(self, spare: list[_Domain], pods: int) -> list[_Opening]:
        """The pods that have a choice. A layer puts at most one in each domain.

        The layers are made equally wide, so that they can lie on top of each other in few domains.
        """
        depth = min(pods, max((domain.room for domain in spare), default=0))
        layers = [[domain for domain in spare if domain.room > below] for below in range(depth)]
        sizes = [sum(domain.number for domain in layer) for layer in layers]
        widest = max(sizes, default=0)
        width = next((w for w in range(1, widest) if sum(min(w, n) for n in sizes) >= pods), widest)
        name, key = f"spread.{short_hash(self._spread.term)}", self._spread.term.topology_key
        return [
            _Opening(
                sum(domain.nodes for domain in layer),
                min(width, sizes[number]),
                Apart(f"{name}.{number}", key) if width > 1 else None,
            )
            for number, layer in enumerate(layers)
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
