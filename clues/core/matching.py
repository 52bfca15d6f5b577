"""Which nodes pass a job's tests. Nodes with the same attributes are tested once."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Optional

from clues.base import bitsets
from clues.base.bitsets import NodeSet
from clues.core.parts import Choices
from clues.model.jobs import NodeTest, Shape, Spec

if TYPE_CHECKING:
    from clues.core.hosts import Node

# Each cache is emptied when it reaches this size, so that odd jobs cannot fill the memory.
CACHE_LIMIT = 20_000

Values = tuple[Optional[str], ...]
_Wish = tuple[tuple[NodeTest, ...], frozenset[str], frozenset[str]]  # tests, hosts, and avoided


class Matcher:
    def __init__(self, nodes: Iterable[Node]) -> None:
        self._nodes = nodes
        self.version = 0
        self._reads: set[str] = set()
        self._kinds: dict[tuple[str, ...], dict[Values, NodeSet]] = {}
        self._items: dict[str, dict[str, list[int]]] = {}
        self._tests: dict[NodeTest, NodeSet] = {}
        self._wishes: dict[_Wish, NodeSet] = {}
        self._zones: dict[str, tuple[list[NodeSet], NodeSet]] = {}  # and their union

    def forget(self) -> None:
        """A node has come, or its attributes have changed."""
        self.version += 1
        for cache in (
            self._reads,
            self._kinds,
            self._items,
            self._tests,
            self._wishes,
            self._zones,
        ):
            cache.clear()

    def reads(self) -> set[str]:
        """The attributes on which an answer has depended. Others can change unnoticed."""
        return self._reads

    def choices(self, shape: Shape) -> Choices:
        allowed = [self._allowed(spec) for _, spec in shape.parts]
        for _, spec in shape.parts:
            if spec.same:
                return self._sharing(spec.same, shape, allowed)
            if spec.same_keyword:
                zones = [self.having("keywords", [keyword]) for keyword in spec.same_keyword]
                return Choices(allowed, zones)
        return Choices(allowed)

    def passing(self, test: NodeTest) -> NodeSet:
        found = self._tests.get(test)
        if found is None:
            if len(self._tests) >= CACHE_LIMIT:
                self._tests.clear()
            names = tuple(sorted(test.names))
            found = self._tests[test] = sum(
                nodes
                for values, nodes in self._by_values(names).items()
                if test.passes({n: v for n, v in zip(names, values) if v is not None})
            )
        return found

    def having(self, attribute: str, items: Iterable[str]) -> NodeSet:
        """The nodes that have one of these items in a comma-separated attribute."""
        index = self._items.get(attribute)
        if index is None:
            index = self._items[attribute] = {}
            self._reads.add(attribute)
            for node in self._nodes:
                default = node.name if attribute == "hostname" else ""
                for item in node.report.attributes.get(attribute, default).split(","):
                    index.setdefault(item, []).append(node.position)
        return bitsets.of(position for item in items for position in index.get(item, ()))

    def _allowed(self, spec: Spec) -> NodeSet:
        wish = spec.tests, spec.hostnames, spec.avoided
        nodes = self._wishes.get(wish)
        if nodes is None:
            nodes = bitsets.of(node.position for node in self._nodes)
            if spec.hostnames:
                nodes = self.having("hostname", spec.hostnames)
            if spec.avoided:
                nodes &= ~self.having("hostname", spec.avoided)
            for test in spec.tests:
                nodes &= self.passing(test)
            if len(self._wishes) >= CACHE_LIMIT:
                self._wishes.clear()
            self._wishes[wish] = nodes
        return nodes

    def _sharing(self, attribute: str, shape: Shape, allowed: list[NodeSet]) -> Choices:
        """For a job whose nodes must all have the same value of an attribute."""
        if attribute not in self._zones:
            zones = [nodes for (value,), nodes in self._by_values((attribute,)).items() if value]
            if sum(len(known) + 1 for known, _ in self._zones.values()) >= CACHE_LIMIT:
                self._zones.clear()
            self._zones[attribute] = zones, sum(zones)
        zones, anywhere = self._zones[attribute]
        if len(zones) < bitsets.size(anywhere):
            return Choices(allowed, zones)
        # No two nodes share a value, so there is no need to try each in turn.
        specs = [spec for _, spec in shape.parts]
        several = sum(vnodes for vnodes, _ in shape.parts) > 1
        apart = several and any(spec.scatter or spec.min_nodes > 1 for spec in specs)
        return Choices(allowed, [0 if apart else anywhere], one_node=True)

    def _by_values(self, names: tuple[str, ...]) -> dict[Values, NodeSet]:
        kinds = self._kinds.get(names)
        if kinds is None:
            if sum(map(len, self._kinds.values())) >= CACHE_LIMIT:
                self._kinds.clear()
            if len(self._reads) >= CACHE_LIMIT:
                self.forget()
            self._reads.update(names)
            kinds = self._kinds[names] = {}
            for node in self._nodes:
                values = tuple(map(node.report.attributes.get, names))
                kinds[values] = kinds.get(values, 0) | 1 << node.position
        return kinds
