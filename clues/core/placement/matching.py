"""Which nodes pass a job's tests. Nodes with the same attributes are tested once."""

from collections.abc import Iterable
from typing import Optional

from clues.base import bitsets
from clues.base.bitsets import NodeSet
from clues.core.placement.parts import Choices
from clues.model.jobs import NodeTest, Shape, Spec
from clues.model.nodes import NodeReport

# Each cache is emptied when it reaches this size, so that odd jobs cannot fill the memory.
CACHE_LIMIT = 20_000

Values = tuple[Optional[str], ...]
_Wish = tuple[tuple[NodeTest, ...], frozenset[str], frozenset[str]]  # tests, hosts, and avoided


class Matcher:
    def __init__(self) -> None:
        self.reports: dict[int, NodeReport] = {}  # by position
        self.version = 0  # rises whenever an answer may have changed
        self._listed: Optional[NodeSet] = None
        self._reads: set[str] = set()  # the attributes on which an answer has depended
        self._kinds: dict[tuple[str, ...], dict[Values, NodeSet]] = {}
        self._items: dict[str, dict[str, list[int]]] = {}
        self._tests: dict[NodeTest, NodeSet] = {}
        self._wishes: dict[_Wish, NodeSet] = {}
        self._zones: dict[str, tuple[list[NodeSet], NodeSet]] = {}  # and their union

    def put(self, position: int, report: Optional[NodeReport]) -> None:
        """A node has come, changed or gone."""
        old = self.reports.pop(position, None)
        if report:
            self.reports[position] = report
        if old and report and report.attributes is old.attributes:
            return
        if not (old and report) or any(
            report.attributes.get(name) != old.attributes.get(name) for name in self._reads
        ):
            self._forget()

    def _forget(self) -> None:
        self.version, self._listed = self.version + 1, None
        self._reads, self._kinds, self._items = set(), {}, {}
        self._tests, self._wishes, self._zones = {}, {}, {}

    def listed(self) -> NodeSet:
        if self._listed is None:
            self._listed = bitsets.of(self.reports)
        return self._listed

    def names(self, nodes: NodeSet) -> list[str]:
        return [self.reports[position].name for position in bitsets.members(nodes & self.listed())]

    def hostnames(self, nodes: NodeSet) -> list[str]:
        """A name for each node by which `having` finds it."""
        reports = (self.reports[position] for position in bitsets.members(nodes & self.listed()))
        return [each.attributes.get("hostname", each.name).partition(",")[0] for each in reports]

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
                for values, nodes in self.by_values(names).items()
                if test.passes({n: v for n, v in zip(names, values) if v is not None})
            )
        return found

    def having(self, attribute: str, items: Iterable[str]) -> NodeSet:
        """The nodes that have one of these items in a comma-separated attribute."""
        index = self._items.get(attribute)
        if index is None:
            index = self._items[attribute] = {}
            self._reads.add(attribute)
            for position, report in self.reports.items():
                default = report.name if attribute == "hostname" else ""
                for item in report.attributes.get(attribute, default).split(","):
                    index.setdefault(item, []).append(position)
        return bitsets.of(position for item in items for position in index.get(item, ()))

    def _allowed(self, spec: Spec) -> NodeSet:
        wish = spec.tests, spec.hostnames, spec.avoided
        nodes = self._wishes.get(wish)
        if nodes is None:
            nodes = self.listed()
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
            zones = [nodes for (value,), nodes in self.by_values((attribute,)).items() if value]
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

    def by_values(self, names: tuple[str, ...]) -> dict[Values, NodeSet]:
        kinds = self._kinds.get(names)
        if kinds is None:
            if sum(map(len, self._kinds.values())) >= CACHE_LIMIT:
                self._kinds.clear()
            if len(self._reads) >= CACHE_LIMIT:
                self._forget()
            self._reads.update(names)
            kinds = self._kinds[names] = {}
            for position, report in sorted(self.reports.items()):
                values = tuple(map(report.attributes.get, names))
                kinds[values] = kinds.get(values, 0) | 1 << position
        return kinds
