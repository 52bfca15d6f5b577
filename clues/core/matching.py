"""Which nodes pass a job's tests. Nodes with the same attributes are tested once."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Optional

from clues.core.masks import Mask
from clues.core.model import NodeTest, Shape, Spec
from clues.core.placement import Choices

if TYPE_CHECKING:
    from clues.core.hosts import Node

# Each cache is emptied when it reaches this size, so that odd jobs cannot fill the memory.
CACHE_LIMIT = 20_000

Values = tuple[Optional[str], ...]


class Matcher:
    def __init__(self, nodes: Sequence[Node]) -> None:
        self._nodes = nodes
        self.version = 0
        self._kinds: dict[tuple[str, ...], dict[Values, Mask]] = {}
        self._items: dict[str, dict[str, list[int]]] = {}
        self._tests: dict[NodeTest, Mask] = {}
        self._choices: dict[Shape, Choices] = {}

    def forget(self) -> None:
        """A node has come, or its attributes have changed."""
        self.version += 1
        for cache in (self._kinds, self._items, self._tests, self._choices):
            cache.clear()

    def reads(self) -> set[str]:
        """The attributes on which an answer has depended. Others can change unnoticed."""
        return {*self._items, *(name for names in self._kinds for name in names)}

    def choices(self, shape: Shape) -> Choices:
        found = self._choices.get(shape)
        if found is None:
            if len(self._choices) >= CACHE_LIMIT:
                self._choices.clear()
            found = Choices([self._allowed(spec) for _, spec in shape.parts], self._zones(shape))
            self._choices[shape] = found
        return found

    def passing(self, test: NodeTest) -> Mask:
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

    def having(self, attribute: str, items: Iterable[str]) -> Mask:
        """The nodes that have one of these items in a comma-separated attribute."""
        index = self._items.get(attribute)
        if index is None:
            index = self._items[attribute] = {}
            for node in self._nodes:
                default = node.name if attribute == "hostname" else ""
                for item in node.report.attributes.get(attribute, default).split(","):
                    index.setdefault(item, []).append(node.position)
        positions = {position for item in items for position in index.get(item, ())}
        return sum(1 << position for position in positions)

    def _allowed(self, spec: Spec) -> Mask:
        nodes = self.having("hostname", spec.hostnames) if spec.hostnames else -1
        if spec.avoided:
            nodes &= ~self.having("hostname", spec.avoided)
        for test in spec.tests:
            nodes &= self.passing(test)
        return nodes if nodes >= 0 else nodes & ((1 << len(self._nodes)) - 1)

    def _zones(self, shape: Shape) -> Sequence[Mask]:
        for _, spec in shape.parts:
            if spec.same:
                return [n for (value,), n in self._by_values((spec.same,)).items() if value]
            if spec.same_keyword:
                return [self.having("keywords", [keyword]) for keyword in spec.same_keyword]
        return (-1,)

    def _by_values(self, names: tuple[str, ...]) -> dict[Values, Mask]:
        kinds = self._kinds.get(names)
        if kinds is None:
            if sum(map(len, self._kinds.values())) >= CACHE_LIMIT:
                self.forget()
            kinds = self._kinds[names] = {}
            for node in self._nodes:
                values = tuple(map(node.report.attributes.get, names))
                kinds[values] = kinds.get(values, 0) | 1 << node.position
        return kinds
