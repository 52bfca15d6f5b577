"""Which nodes a pod's selectors, affinity and tolerations allow. Sets of nodes are bits."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple, Optional

from clues.base import bitsets
from clues.base.bitsets import NodeSet
from clues.managers.kubernetes.api import Json
from clues.managers.kubernetes.node import KubeNode, Taint
from clues.managers.kubernetes.pods import required

_NAME = "metadata.name"  # the one field that a node selector can ask for


class Requirement(NamedTuple):
    key: str
    operator: str
    values: tuple[str, ...]

    @classmethod
    def of(cls, written: Json) -> Requirement:
        return cls(written["key"], written["operator"], tuple(written.get("values") or ()))

    def accepts(self, value: Optional[str]) -> bool:
        """None stands for a label that is absent."""
        if self.operator in ("In", "NotIn"):
            return (value in self.values) == (self.operator == "In")
        if self.operator in ("Exists", "DoesNotExist"):
            return (value is not None) == (self.operator == "Exists")
        if self.operator not in ("Gt", "Lt"):
            return True  # what we do not know must not strand the pod
        try:
            excess = int(value or "") - int(self.values[0])
        except (ValueError, IndexError):
            return False
        return excess > 0 if self.operator == "Gt" else excess < 0


Selector = tuple[Requirement, ...]


def label_selector(written: Json) -> Selector:
    labels = (written.get("matchLabels") or {}).items()
    expressions = map(Requirement.of, written.get("matchExpressions") or ())
    return tuple(sorted({*(Requirement(k, "In", (v,)) for k, v in labels), *expressions}))


def selects(selector: Selector, labels: Mapping[str, str]) -> bool:
    return all(each.accepts(labels.get(each.key)) for each in selector)


def tolerates(tolerations: Iterable[Json], taint: Taint) -> bool:
    return any(
        (each.get("key") or taint.key) == taint.key
        and (each.get("effect") or taint.effect) == taint.effect
        and ((each.get("operator") or "Equal") != "Equal" or each.get("value", "") == taint.value)
        for each in tolerations
    )


class KubeIndex:
    """Each answer is worked out once, since pods come in thousands that are alike."""

    def __init__(self, nodes: Sequence[KubeNode]) -> None:
        self.nodes = nodes
        self.every: NodeSet = (1 << len(nodes)) - 1
        self._by_label = {_NAME: {node.name: 1 << n for n, node in enumerate(nodes)}}
        self._meeting: dict[Requirement, NodeSet] = {}
        self._by_taints: defaultdict[tuple[Taint, ...], NodeSet] = defaultdict(int)
        for position, node in enumerate(nodes):
            self._by_taints[node.taints] |= 1 << position

    def named(self, name: str) -> NodeSet:
        return self._by_label[_NAME].get(name, 0)

    def members(self, nodes: NodeSet) -> list[KubeNode]:
        return [self.nodes[position] for position in bitsets.members(nodes)]

    def set_of(self, nodes: Iterable[KubeNode]) -> NodeSet:
        return bitsets.union(self.named(node.name) for node in nodes)

    def domains(self, key: str) -> Mapping[str, NodeSet]:
        """The nodes that have each value of a label."""
        if key not in self._by_label:
            found = self._by_label[key] = {}
            for position, node in enumerate(self.nodes):
                if (value := node.labels.get(key)) is not None:
                    found[value] = found.get(value, 0) | 1 << position
        return self._by_label[key]

    def labelled(self, key: str) -> NodeSet:
        return self.meeting([Requirement(key, "Exists", ())])

    def meeting(self, requirements: Iterable[Requirement]) -> NodeSet:
        nodes = self.every
        for each in requirements:
            if each not in self._meeting:
                self._meeting[each] = self._find(each)
            nodes &= self._meeting[each]
        return nodes

    def _find(self, requirement: Requirement) -> NodeSet:
        domains = self.domains(requirement.key)
        if requirement.operator == "In":
            return bitsets.union(domains.get(value, 0) for value in requirement.values)
        unlabelled = self.every & ~sum(domains.values()) if requirement.accepts(None) else 0
        return unlabelled + sum(nodes for v, nodes in domains.items() if requirement.accepts(v))

    def matching(self, node_selector: Optional[Json]) -> NodeSet:
        """Those that meet any of its terms. An empty term meets none."""
        if node_selector is None:
            return self.every
        terms = (
            [*(term.get("matchExpressions") or ()), *(term.get("matchFields") or ())]
            for term in node_selector.get("nodeSelectorTerms") or ()
        )
        return bitsets.union(self.meeting(map(Requirement.of, term)) for term in terms if term)

    def tolerated_by(self, spec: Json) -> NodeSet:
        tolerations = spec.get("tolerations") or ()
        return sum(
            nodes
            for taints, nodes in self._by_taints.items()
            if all(tolerates(tolerations, taint) for taint in taints)
        )

    def chosen_by(self, spec: Json) -> dict[str, NodeSet]:
        """The nodes that each of a pod's fields allows, by the field's name."""
        return {
            "nodeSelector": self.meeting(label_selector({"matchLabels": spec.get("nodeSelector")})),
            "nodeAffinity": self.matching(required(spec, "nodeAffinity")),
            "tolerations": self.tolerated_by(spec),
        }
