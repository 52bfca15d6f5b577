"""A job's parts in the simplest form that can be placed, each with the nodes that it may use."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple, Optional

from clues.base import bitsets
from clues.base.bitsets import NodeSet
from clues.model.cache import MIB, Cache
from clues.model.jobs import Part, Shape, Spec


class Choices(NamedTuple):
    """Where a shape may go."""

    parts: Sequence[NodeSet]  # the nodes that pass each part's tests
    zones: Sequence[NodeSet] = (bitsets.ALL,)  # a job must stay inside one of these
    one_node: bool = False  # and on a single node
    # Each name in `job_apart`, with the sets that may hold one such job each. None: each node may.
    apart: Sequence[tuple[str, Optional[Sequence[NodeSet]]]] = ()


Parts = Sequence[tuple[Part, NodeSet]]


_merged: Cache[tuple[Part, ...], Part] = Cache(4 * MIB)


def _as_one_vnode(parts: tuple[Part, ...]) -> Part:
    return _merged.get(parts) or _merged.keep(parts, _merge(parts), Shape(parts).footprint + 500)


def _merge(parts: tuple[Part, ...]) -> Part:
    needs: dict[str, float] = {}
    for vnodes, spec in parts:
        for name, need in (*((n, v * vnodes) for n, v in spec.needs), *spec.node_needs):
            needs[name] = needs.get(name, 0) + need
    slots = Shape(parts).slots
    exclusive = any(spec.exclusive for _, spec in parts)
    return Part(1, Spec(slots, tuple(sorted(needs.items())), exclusive=exclusive))


def simplest(shape: Shape, choices: Choices) -> Parts:
    """The parts to place. The choosiest comes first."""
    parts = [(part, nodes) for part, nodes in zip(shape.parts, choices.parts) if part.vnodes]
    if not parts:
        return []
    (vnodes, spec), common = parts[0]
    if len(parts) > 1:
        if not (choices.one_node or any(part.spec.pack for part, _ in parts)):
            return sorted(parts, key=lambda each: (bitsets.size(each[1]), -each[0].spec.slots))
        for _, nodes in parts:
            common &= nodes
    elif (vnodes == 1 and not spec.node_needs) or not (
        choices.one_node or spec.pack or spec.max_nodes == 1
    ):
        if spec.node_needs and (vnodes == 1 or spec.scatter):  # once a node is once a vnode
            each = _as_one_vnode((Part(1, spec),)).spec
            return [(Part(vnodes, replace(each, scatter=True)), common)]
        return parts
    return [(_as_one_vnode(shape.parts), common)]


def divisible(parts: Parts) -> bool:
    """Whether many such jobs can be placed as if they were one large one."""
    (vnodes, spec), _ = parts[0]
    tied = spec.node_needs or spec.min_nodes > 1 or spec.max_nodes or spec.exclusive
    return len(parts) == 1 and (vnodes == 1 or spec.scatter or not tied)
