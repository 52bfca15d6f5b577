"""Which nodes pass a job's tests. Nodes with the same attributes are tested once."""

from collections.abc import Collection, Iterable, Set
from typing import Optional

from clues.base import bitsets
from clues.base.bitsets import NodeSet
from clues.core.placement.parts import Choices
from clues.model.cache import MIB, Cache
from clues.model.jobs import NodeTest, Shape, Spec
from clues.model.nodes import NodeReport

_LONGEST_READS = 2**16  # characters in the names of all attributes that jobs have asked about

Values = tuple[Optional[str], ...]
_Wish = tuple[tuple[NodeTest, ...], Set[str], Set[str]]  # tests, hosts, and avoided


def _footprint(sets: Collection[NodeSet]) -> int:
    return 40 * len(sets) + sum(nodes.bit_length() for nodes in sets) // 7


class Matcher:
    def __init__(self) -> None:
        self.reports: dict[int, NodeReport] = {}  # by position
        self.version = 0  # rises whenever an answer may have changed
        self._clear()

    def _clear(self) -> None:
        self._listed: Optional[NodeSet] = None
        self._reads: set[str] = set()  # the attributes on which an answer has depended
        self._reads_length = 0
        self._items: dict[str, dict[str, list[int]]] = {}
        # A set for each of 10,000 nodes, as for a test of `hostname`, comes to 9 MiB.
        self._kinds: Cache[tuple[str, ...], dict[Values, NodeSet]] = Cache(12 * MIB)
        self._zones: Cache[str, tuple[list[NodeSet], NodeSet]] = Cache(8 * MIB)  # and their union
        self._tests: Cache[NodeTest, NodeSet] = Cache(4 * MIB)
        self._wishes: Cache[_Wish, NodeSet] = Cache(8 * MIB)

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
        self.version += 1
        self._clear()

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
        shape = shape.outline
        choices = self._choices(shape)
        names = {name: None for _, spec in shape.parts for name in spec.apart}
        if not names:
            return choices
        attributes = ((name, name.partition("@")[2]) for name in names)
        apart = [(name, self._zones_by(each)[0] if each else None) for name, each in attributes]
        return choices._replace(apart=apart)

    def _choices(self, shape: Shape) -> Choices:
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
            names = tuple(sorted(test.names))
            found = sum(
                nodes
                for values, nodes in self.by_values(names).items()
                if test.passes({n: v for n, v in zip(names, values) if v is not None})
            )
            self._tests.keep(test, found, test.footprint + _footprint([found]))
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
            self._wishes.keep(wish, nodes, spec.footprint + _footprint([nodes]))
        return nodes

    def _zones_by(self, attribute: str) -> tuple[list[NodeSet], NodeSet]:
        """The nodes with each value of an attribute, and those with any."""
        known = self._zones.get(attribute)
        if known is None:
            zones = [nodes for (value,), nodes in self.by_values((attribute,)).items() if value]
            known = zones, sum(zones)
            self._zones.keep(attribute, known, 200 + len(attribute) + _footprint(zones))
        return known

    def _sharing(self, attribute: str, shape: Shape, allowed: list[NodeSet]) -> Choices:
        """For a job whose nodes must all have the same value of an attribute."""
        zones, anywhere = self._zones_by(attribute)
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
            if self._reads_length > _LONGEST_READS:
                self._forget()
            self._reads_length += sum(map(len, set(names) - self._reads))
            self._reads.update(names)
            kinds = {}
            for position, report in sorted(self.reports.items()):
                values = tuple(map(report.attributes.get, names))
                kinds[values] = kinds.get(values, 0) | 1 << position
            size = (100 + 8 * len(names)) * len(kinds) + sum(60 + len(name) for name in names)
            self._kinds.keep(names, kinds, size + _footprint(kinds.values()))
        return kinds
