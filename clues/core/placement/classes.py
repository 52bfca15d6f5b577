"""Nodes that are alike in all that matters to placement form a class."""

from collections.abc import Mapping, Sequence
from enum import IntEnum
from typing import NamedTuple

from clues.base.bitsets import NodeSet
from clues.model.jobs import Spec
from clues.model.nodes import SLACK, Amounts


class Tier(IntEnum):
    """Jobs are placed on lower tiers first."""

    READY = 0
    RETURNING = 1  # up, behind a drain of ours that can be lifted
    BOOTING = 2  # or already chosen for an earlier job
    OFF = 3
    RESTING = 4  # must finish its shutdown, or its least time off, before it boots
    SUSPECT = 5  # its last boot failed


class Resources(NamedTuple):
    """What is left on one node."""

    slots: float
    amounts: Amounts


class NodeClass(NamedTuple):
    tier: Tier
    resources: Resources
    empty: bool  # no job runs or has been placed on it
    rating: str = ""  # by which its use would count against the caps; none if it already does
    watts: float = 0  # these three matter only in choosing what to boot
    cycles: int = 0
    boot_order: float = 0


NodeClasses = Mapping[NodeClass, NodeSet]


def in_order_of(classes: NodeClasses, sets: Sequence[NodeSet], paid_for: NodeSet) -> NodeClasses:
    """The classes with the sets for tiers, so that a job takes from each set before the next."""
    ranked: dict[NodeClass, NodeSet] = {}
    for kind, nodes in classes.items():
        for tier, preferred in zip(Tier, sets):
            for rating, part in (("", paid_for), (kind.rating, ~paid_for)):
                if members := nodes & preferred & part:
                    new = kind._replace(tier=tier, rating=rating)
                    ranked[new] = ranked.get(new, 0) | members
            nodes &= ~preferred
    return ranked


def fits(resources: Resources, spec: Spec) -> int:
    """How many vnodes a node with this much left can take."""
    slots, amounts = resources
    count = (slots + (SLACK if spec.slots > 2 * SLACK else spec.slots / 2)) / spec.slots
    if count < 1:
        return 0
    if spec.node_needs:
        remaining = dict(amounts)
        for name, need in spec.node_needs:
            remaining[name] = remaining.get(name, 0) - need
            if remaining[name] < -SLACK:
                return 0
        amounts = tuple(remaining.items())
    for name, need in spec.needs:  # this innermost loop is much quicker with no `dict` or `min`
        has = SLACK if need > 2 * SLACK else need / 2
        for kind, left in amounts:
            if kind == name:
                has += left
                break
        if has < count * need:
            count = has / need if has > 0 else 0
    return int(count)


def left_after(resources: Resources, spec: Spec, vnodes: int) -> Resources:
    amounts = resources.amounts
    if spec.needs or spec.node_needs:
        each, once = dict(spec.needs), dict(spec.node_needs)
        amounts = tuple(
            (name, left - vnodes * each.get(name, 0) - once.get(name, 0)) for name, left in amounts
        )
    return Resources(resources.slots - vnodes * spec.slots, amounts)
