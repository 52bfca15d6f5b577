"""What other pods mean for where a pod may go: affinity, anti-affinity and host ports."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple, Optional

from clues.base import bitsets
from clues.base.bitsets import NodeSet
from clues.managers.kubernetes.api import Json
from clues.managers.kubernetes.cluster import KubeCluster
from clues.managers.kubernetes.matching import Selector, label_selector, selects
from clues.managers.kubernetes.pods import ODD, HostPort, Pod, required, short_hash


class PodTerm(NamedTuple):
    """Some pods, and the node label by which nodes count as being in one place."""

    topology_key: str
    selector: Selector
    namespaces: Optional[tuple[str, ...]]  # None is all

    def matches(self, pod: Pod) -> bool:
        in_reach = self.namespaces is None or pod.namespace in self.namespaces
        return in_reach and selects(self.selector, pod.labels)


class Apart(NamedTuple):
    """Waiting pods with the same name must not share a node, or else a value of that label."""

    name: str
    topology_key: str = ""


class Neighbours:
    def __init__(self, cluster: KubeCluster) -> None:
        self._cluster, self._index = cluster, cluster.index
        self._matching: dict[PodTerm, list[Pod]] = {}
        self._near: dict[tuple[PodTerm, ...], Optional[NodeSet]] = {}

    def allowed(self, pod: Pod) -> dict[str, NodeSet]:
        """The nodes that each rule leaves it, by the rule's name."""
        shunned = self._shunning.get(pod, 0)
        for term in self._terms(pod, pod.anti_affinity):
            shunned |= self._beside((term,)) or 0
        return {
            "podAffinity": self._drawn_to(pod),
            "podAntiAffinity": ~shunned,
            "hostPort": ~bitsets.union(map(self._port_taken, pod.host_ports)),
        }

    def apart(self, pod: Pod) -> list[Apart]:
        own = (term for term in self._terms(pod, pod.anti_affinity) if term.matches(pod))
        names = [Apart(f"anti.{short_hash(term)}", term.topology_key) for term in own]
        return names + [Apart(f"port.{short_hash(port)}") for port in pod.host_ports]

    def matching(self, term: PodTerm) -> list[Pod]:
        """Unfinished pods, with a node or without."""
        if term not in self._matching:
            pods = self._every_pod
            for key, operator, values in term.selector:
                if operator == "In":
                    fewer = [pod for v in set(values) for pod in self._by_label.get((key, v), ())]
                    pods = min(pods, fewer, key=len)
            self._matching[term] = list(filter(term.matches, pods))
        return self._matching[term]

    def new_flock(self, pod: Pod) -> tuple[PodTerm, ...]:
        """Its affinity, if that is to pods like itself, of which none has a node yet."""
        terms = self._affinity(pod)
        return terms if terms and self._beside(terms) is None else ()

    def _affinity(self, pod: Pod) -> tuple[PodTerm, ...]:
        return tuple(self._terms(pod, required(pod.placement, "podAffinity") or ()))

    def _drawn_to(self, pod: Pod) -> NodeSet:
        if not (terms := self._affinity(pod)):
            return self._index.every
        nodes = self._beside(terms)
        if nodes is None:  # the first of pods that want each other may go anywhere
            nodes = self._index.every if all(term.matches(pod) for term in terms) else 0
        for term in terms:
            nodes &= self._index.labelled(term.topology_key)
        return nodes

    def _beside(self, terms: tuple[PodTerm, ...]) -> Optional[NodeSet]:
        """The nodes in the same place as a pod that matches all terms. None if there is no such."""
        if terms not in self._near:
            pods = (pod for pod in self.matching(terms[0]) if pod.node)
            hosts = {pod.node for pod in pods if all(term.matches(pod) for term in terms[1:])}
            nodes = self._index.every
            for term in terms:
                nodes &= self._same_place(hosts, term.topology_key)
            self._near[terms] = nodes if hosts else None
        return self._near[terms]

    def _same_place(self, hosts: Iterable[str], key: str) -> NodeSet:
        nodes, domains = self._cluster.nodes, self._index.domains(key)
        values = {nodes[name].labels.get(key) for name in hosts if name in nodes}
        return sum(domains[value] for value in values if value is not None)

    @cached_property
    def _shunning(self) -> dict[Pod, NodeSet]:
        """For each waiting pod, the nodes closed to it by the anti-affinity of those that run."""
        hosts = defaultdict(set)
        for pod in self._cluster.bound:
            if pod.anti_affinity:
                with suppress(*ODD):
                    for term in self._terms(pod, pod.anti_affinity):
                        hosts[term].add(pod.node)
        closed: defaultdict[Pod, NodeSet] = defaultdict(int)
        for term, names in hosts.items():
            if shunned := [pod for pod in self.matching(term) if not pod.node]:
                nodes = self._same_place(names, term.topology_key)
                for pod in shunned:
                    closed[pod] |= nodes
        return closed

    def _port_taken(self, wanted: HostPort) -> NodeSet:
        return bitsets.union(
            nodes
            for address, nodes in self._ports[wanted.protocol, wanted.number].items()
            if address == wanted.address or not (address and wanted.address)
        )

    @cached_property
    def _ports(self) -> defaultdict[tuple[str, int], dict[str, NodeSet]]:
        ports: defaultdict[tuple[str, int], dict[str, NodeSet]] = defaultdict(dict)
        for pod in self._cluster.bound:
            for protocol, number, address in pod.host_ports:
                taken = ports[protocol, number]
                taken[address] = taken.get(address, 0) | self._index.named(pod.node)
        return ports

    def _terms(self, pod: Pod, written: Iterable[Json]) -> Iterator[PodTerm]:
        for term in written:
            if term.get("labelSelector") is not None:  # without one it matches no pod
                selector = label_selector(term["labelSelector"])
                yield PodTerm(str(term["topologyKey"]), selector, self._namespaces(pod, term))

    def _namespaces(self, pod: Pod, term: Json) -> Optional[tuple[str, ...]]:
        names = set(term.get("namespaces") or ())
        if term.get("namespaceSelector") is None:
            return tuple(sorted(names)) or (pod.namespace,)
        if not (selector := label_selector(term["namespaceSelector"])):
            return None
        chosen = (name for name, labels in self._namespace_labels if selects(selector, labels))
        return tuple(sorted(names.union(chosen)))

    @cached_property
    def _namespace_labels(self) -> list[tuple[str, Json]]:
        metas = (item["metadata"] for item in self._cluster.listed("Namespace"))
        return [(meta["name"], meta.get("labels") or {}) for meta in metas]

    @cached_property
    def _every_pod(self) -> list[Pod]:
        return self._cluster.bound + self._cluster.waiting

    @cached_property
    def _by_label(self) -> dict[tuple[str, str], list[Pod]]:
        pods = defaultdict(list)
        for pod in self._every_pod:
            for key, value in pod.labels.items():
                pods[key, str(value)].append(pod)
        return pods
