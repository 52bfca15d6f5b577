"""Fitting jobs onto nodes.

Nodes that are alike in everything that matters form a *lot*, and jobs of one shape are placed
together, so the work depends on how many kinds of node and job there are, not on how many of
each. This is a forecast of what the scheduler could do. It starts no job.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from enum import IntEnum
from functools import lru_cache
from typing import NamedTuple

from clues.core import masks
from clues.core.caps import Budget
from clues.core.masks import Mask
from clues.core.model import SLACK, Amounts, Part, Shape, Spec

_ANY = 1 << 60


class Tier(IntEnum):
    """Jobs are placed on lower tiers first."""

    READY = 0
    RETURNING = 1  # up, behind a drain of ours that can be lifted
    BOOTING = 2  # or already chosen for an earlier job
    OFF = 3
    RESTING = 4  # must finish its shutdown, or its least time off, before it boots
    SUSPECT = 5  # its last boot failed


class Space(NamedTuple):
    """What is left on one node."""

    slots: float
    amounts: Amounts


class Lot(NamedTuple):
    tier: Tier
    space: Space
    empty: bool  # no job runs or has been placed on it
    group: str = ""  # the group whose caps its use would count against; none if it already does
    watts: float = 0  # these two matter only in choosing what to boot
    cycles: int = 0


class Placed(NamedTuple):
    nodes: Mask = 0
    jobs: int = 0  # how many of the jobs fit in full
    ready: int = 0  # how many of those could start at once


class Choices(NamedTuple):
    """Where a shape may go."""

    parts: Sequence[Mask]  # the nodes that pass each part's tests
    zones: Sequence[Mask] = (-1,)  # a job must stay inside one of these


def fits(space: Space, spec: Spec) -> int:
    """How many vnodes a node with this much left can take."""
    count = (space.slots + min(SLACK, spec.slots / 2)) / spec.slots
    if count >= 1 and (spec.needs or spec.node_needs):
        left = dict(space.amounts)
        for name, need in spec.node_needs:
            left[name] = left.get(name, 0) - need
            if left[name] < -SLACK:
                return 0
        for name, need in spec.needs:
            if need:
                count = min(count, (left.get(name, 0) + min(SLACK, need / 2)) / need)
    return max(0, int(count))


def _after(space: Space, spec: Spec, vnodes: int) -> Space:
    amounts = space.amounts
    if spec.needs or spec.node_needs:
        each, once = dict(spec.needs), dict(spec.node_needs)
        amounts = tuple(
            (name, left - vnodes * each.get(name, 0) - once.get(name, 0)) for name, left in amounts
        )
    return Space(space.slots - vnodes * spec.slots, amounts)


@lru_cache(maxsize=4096)
def _as_one_vnode(parts: tuple[Part, ...]) -> Part:
    needs: dict[str, float] = {}
    for vnodes, spec in parts:
        for name, need in (*((n, v * vnodes) for n, v in spec.needs), *spec.node_needs):
            needs[name] = needs.get(name, 0) + need
    slots = Shape(parts).slots
    exclusive = any(spec.exclusive for _, spec in parts)
    return Part(1, Spec(slots, tuple(sorted(needs.items())), exclusive=exclusive))


def _simplest(shape: Shape, allowed: Sequence[Mask]) -> list[tuple[Part, Mask]]:
    """The parts to place, each with its nodes. The choosiest comes first."""
    parts = [(part, nodes) for part, nodes in zip(shape.parts, allowed) if part.vnodes]
    if not parts:
        return []
    (vnodes, spec), common = parts[0]
    if len(parts) > 1:
        if not any(part.spec.pack for part, _ in parts):
            return sorted(parts, key=lambda each: (masks.size(each[1]), -each[0].spec.slots))
        for _, nodes in parts:
            common &= nodes
    elif (vnodes == 1 and not spec.node_needs) or not (spec.pack or spec.max_nodes == 1):
        if spec.node_needs and (vnodes == 1 or spec.scatter):  # once a node is once a vnode
            each = _as_one_vnode((Part(1, spec),)).spec
            return [(Part(vnodes, replace(each, scatter=True)), common)]
        return parts
    return [(_as_one_vnode(shape.parts), common)]


def _divisible(parts: Sequence[tuple[Part, Mask]]) -> bool:
    """Whether many such jobs can be placed as if they were one large one."""
    (vnodes, spec), _ = parts[0]
    tied = spec.node_needs or spec.min_nodes > 1 or spec.max_nodes or spec.exclusive
    return len(parts) == 1 and (vnodes == 1 or spec.scatter or not tied)


class Room:
    """A scratch copy of a cluster's capacity, used up as jobs are placed."""

    def __init__(self, lots: dict[Lot, Mask], budget: Budget) -> None:
        self.lots = lots.copy()
        self.budget = budget

    def copy(self) -> Room:
        return Room(self.lots, self.budget.copy())

    def _become(self, other: Room) -> None:
        self.lots = other.lots
        self.budget.become(other.budget)

    def empty_nodes(self) -> Mask:
        return sum(nodes for lot, nodes in self.lots.items() if lot.empty)

    def could_hold(self, shape: Shape) -> bool:
        """Whether a job that does not fit could still use something."""
        several = len(shape.parts) > 1 or shape.parts[0].vnodes > 1
        return several and any(lot.empty for lot in self.lots)

    def take_all(self, within: Mask) -> Placed:
        """For a job that wants the whole cluster. It uses up nothing: others run meanwhile."""
        taken = 0
        for lot, nodes in sorted(self.lots.items(), key=lambda each: (each[0].tier, each[0].watts)):
            count = self.budget.affords(lot.group, masks.size(nodes & within))
            if count:
                chosen = masks.first(nodes & within, count)
                self._move(lot, chosen, count, lot.space, lot.empty)
                taken |= chosen
        return Placed(taken, 1, 0)

    def place(self, shape: Shape, copies: int, choices: Choices, within: Mask = -1) -> Placed:
        """Place as many of the jobs as fit in full."""
        parts = _simplest(shape, choices.parts)
        if not parts:
            return Placed(0, copies, 0)
        zones = [zone & within for zone in choices.zones]
        batch = copies if _divisible(parts) and (len(zones) == 1 or parts[0][0].vnodes == 1) else 1
        nodes = jobs = ready = 0
        while batch and zones and jobs < copies:
            batch = min(batch, copies - jobs)
            trial = min((self._attempt(parts, batch, zone) for zone in zones), key=_Trial.rank)
            if trial.missing and trial.jobs * trial.job_size < trial.placed:
                batch = trial.jobs  # the last job got only some of its vnodes: try without it
                continue
            if not trial.jobs:
                break
            self._become(trial.room)
            nodes, jobs = nodes | trial.nodes, jobs + trial.jobs
            ready += trial.ready // trial.job_size
            if trial.missing and len(zones) == 1:
                break
        return Placed(nodes, jobs, ready)

    def hold(self, shape: Shape, choices: Choices, within: Mask = -1) -> Mask:
        """The empty nodes that a job which does not fit yet could use. They are used up."""
        parts, empty = _simplest(shape, choices.parts), self.empty_nodes() & within
        trials = [self._attempt(parts, 1, zone & empty, partly=True) for zone in choices.zones]
        if not trials:
            return 0
        trial = min(trials, key=_Trial.rank)
        self._become(trial.room)
        return trial.nodes

    def _attempt(
        self, parts: Sequence[tuple[Part, Mask]], batch: int, zone: Mask, partly: bool = False
    ) -> _Trial:
        trial = _Trial(self.copy(), parts, batch, zone, roomiest=False, partly=partly)
        # Only a limit on nodes or watts can make the frugal choice fail where another works.
        limited = self.budget or len(parts) > 1 or parts[0][0].spec.max_nodes
        if trial.missing and trial.placed and limited and not partly:
            other = _Trial(self.copy(), parts, batch, zone, roomiest=True, partly=False)
            return min(trial, other, key=_Trial.rank)
        return trial

    def _move(self, lot: Lot, nodes: Mask, count: int, space: Space, empty: bool = False) -> None:
        self.budget.spend(lot.group, count)
        self.lots[lot] &= ~nodes
        if not self.lots[lot]:
            del self.lots[lot]
        if space.slots > SLACK / 2:
            tier = Tier.BOOTING if lot.tier in (Tier.OFF, Tier.RESTING) else lot.tier
            used = Lot(tier, space, empty)
            self.lots[used] = self.lots.get(used, 0) | nodes


class _Trial:
    """One attempt to place `batch` jobs on a copy of the room."""

    def __init__(
        self,
        room: Room,
        parts: Sequence[tuple[Part, Mask]],
        batch: int,
        zone: Mask,
        roomiest: bool,
        partly: bool,
    ) -> None:
        self.room = room
        self.nodes: Mask = 0
        self.placed = self.ready = 0  # vnodes
        self.worst, self.watts = Tier.READY, 0.0
        self._roomiest, self._partly = roomiest, partly
        scatter = any(part.spec.scatter for part, _ in parts)
        empty = room.empty_nodes() if any(part.spec.exclusive for part, _ in parts) else -1
        owned = 0
        for (vnodes, spec), allowed in parts:
            allowed &= zone & (empty if spec.exclusive else -1) & (~self.nodes if scatter else -1)
            each = 1 if spec.exclusive else batch
            alone = scatter or (spec.exclusive and vnodes == 1)
            taken = self._pour(spec, vnodes * batch, allowed, each if alone else _ANY, batch == 1)
            owned |= taken if spec.exclusive else 0
        if owned:
            room.lots = {lot: rest for lot, nodes in room.lots.items() if (rest := nodes & ~owned)}
        self.job_size = sum(part.vnodes for part, _ in parts)
        self.missing = self.job_size * batch - self.placed
        self.jobs = self.placed // self.job_size
        if self.missing and scatter and self.job_size > 1:
            # A node may have been counted for more jobs than were placed, so this is a bound.
            self.placed += bool(self.placed)
            self.jobs = min(self.jobs, batch - 1)

    def rank(self) -> tuple[float, ...]:
        return self.missing, self.worst, self.watts

    def _pour(self, spec: Spec, vnodes: int, allowed: Mask, most_each: int, single: bool) -> Mask:
        """Fill the best nodes first, and return those used."""
        offers = [
            (lot, nodes, min(fit, most_each))
            for lot, mask in self.room.lots.items()
            if (nodes := mask & allowed) and (fit := fits(lot.space, spec))
        ]
        largest = max((fit for _, _, fit in offers), default=0)
        to_spread = min(spec.min_nodes, vnodes) if single else 0
        nodes_left = (single and spec.max_nodes) or _ANY
        if self._partly and nodes_left < _ANY:
            largest = max(largest, vnodes)  # the nodes that are busy now may be larger
        taken, sorted_for = 0, 0
        while vnodes and offers and nodes_left:
            wanted = min(largest, vnodes - max(0, to_spread - 1))
            if wanted != sorted_for:
                offers.sort(key=lambda offer: self._cost(offer[0], min(offer[2], wanted)))
                offers.reverse()
                sorted_for = wanted
            lot, nodes, fit = offers.pop()
            each = min(fit, wanted)
            available = masks.size(nodes)
            count = min(available, vnodes // each, nodes_left)
            if each > 1 and to_spread > 1:  # leave a vnode for each node that is still owed
                count = min(count, (vnodes - to_spread) // (each - 1))
            if fit < largest and not self._roomiest:  # leave no more than the rest can take
                count = min(count, (nodes_left * largest - vnodes) // (largest - fit))
            count = self.room.budget.affords(lot.group, count)
            if count <= 0:
                continue
            chosen = nodes if count == available else masks.first(nodes, count)
            self.room._move(lot, chosen, count, _after(lot.space, spec, each))
            if chosen != nodes:
                offers.append((lot, nodes ^ chosen, fit))
            taken |= chosen
            vnodes -= count * each
            to_spread -= count
            nodes_left -= count
            self.placed += count * each
            self.ready += count * each if lot.tier is Tier.READY else 0
            self.worst, self.watts = max(self.worst, lot.tier), self.watts + count * lot.watts
        self.nodes |= taken
        return taken

    def _cost(self, lot: Lot, vnodes: int) -> tuple[object, ...]:
        """Pack onto used nodes; boot the least watts per vnode; keep big and rare nodes back."""
        slots, amounts = lot.space
        frugal = (lot.tier, lot.empty, lot.watts / vnodes, len(amounts), slots, amounts, lot.cycles)
        return (bool(lot.group), -vnodes, *frugal) if self._roomiest else frugal
