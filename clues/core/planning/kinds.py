"""Kinds of node: those that differ in nothing that a job is likely to need without saying so."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Optional

from clues.base.bitsets import NodeSet
from clues.core.fleet.pools import Pool
from clues.core.fleet.view import FleetView
from clues.model.jobs import Shape

# Plugins put features, partitions and switches in these. Other attributes are often a node's own.
_LISTS = ("queues", "keywords", "hostgroups")
_VIEWS_KEPT = 16


class NodeKind(NamedTuple):
    nodes: NodeSet
    pool: Pool
    traits: frozenset[tuple[str, str]]  # its pool, and each of its queues, keywords and the like


class NodeKinds:
    """One manager's kinds, worked out again only when its nodes change."""

    def __init__(self, manager: str) -> None:
        self._manager = manager
        self._basis: object = None
        self._known: dict[tuple[str, ...], list[NodeKind]] = {}

    def for_job(self, view: FleetView, shape: Shape) -> Sequence[NodeKind]:
        """A job that must keep to one rack, say, sees each rack as a kind."""
        nodes = view.nodes[self._manager]
        pools = [pool for pool in view.layout.pools if pool.manager.name == self._manager]
        basis = nodes.matcher.version, [pool.hosts for pool in pools]
        if basis != self._basis or len(self._known) > _VIEWS_KEPT:
            self._basis, self._known = basis, {}
        names: tuple[str, ...] = _LISTS
        if not nodes.matcher.choices(shape).one_node:
            names += tuple(spec.same for _, spec in shape.parts if spec.same)[:1]
        if names not in self._known:
            members = [(pool, nodes.nodes_on(pool.hosts)) for pool in pools]
            self._known[names] = [
                NodeKind(alike & in_pool, pool, _traits(pool, dict(zip(names, values))))
                for values, alike in nodes.matcher.by_values(names).items()
                for pool, in_pool in members
                if alike & in_pool
            ]
        return self._known[names]


def _traits(pool: Pool, attributes: Mapping[str, Optional[str]]) -> frozenset[tuple[str, str]]:
    items = {(name, item) for name, text in attributes.items() for item in (text or "").split(",")}
    return frozenset({("", pool.name), *items})
