"""Fitting jobs onto nodes.

Nodes that are alike in everything that matters form a *lot*, and jobs of one shape are placed
together, so the work depends on how many kinds of node and job there are, not on how many of
each. This is a forecast of what the scheduler could do. It starts no job.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from enum import IntEnum
from typing import NamedTuple

from clues.base import bitsets
from clues.base.bitsets import NodeSet
from clues.core.caps import Budget
from clues.core.parts import Choices, Parts, divisible, simplest
from clues.model.jobs import Part, Shape, Spec
from clues.model.nodes import SLACK, Amounts

_ANY = 1 << 60
# Jobs that must be placed one at a time: so many parts of one shape, and the rest once those start.
MOST_TRIALS = 1000
# A job that fits in the gaps on busy nodes takes the best of so many kinds of gap, not of all.
ENOUGH_GAPS = 16
_MISFITS_KEPT = 64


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
    nodes: NodeSet = 0
    jobs: int = 0  # how many of the jobs fit in full
    ready: int = 0  # how many of those could start at once

    def plus(self, more: Placed) -> Placed:
        return Placed(self.nodes | more.nodes, self.jobs + more.jobs, self.ready + more.ready)


def fits(space: Space, spec: Spec) -> int:
    """How many vnodes a node with this much left can take."""
    slots, amounts = space
    count = (slots + (SLACK if spec.slots > 2 * SLACK else spec.slots / 2)) / spec.slots
    if count < 1:
        return 0
    if spec.needs or spec.node_needs:
        left = dict(amounts)
        for name, need in spec.node_needs:
            left[name] = left.get(name, 0) - need
            if left[name] < -SLACK:
                return 0
        for name, need in spec.needs:  # without `min`, this innermost loop is twice as quick
            has = left.get(name, 0) + (SLACK if need > 2 * SLACK else need / 2)
            if has < count * need:
                count = has / need if has > 0 else 0
    return int(count)


def _after(space: Space, spec: Spec, vnodes: int) -> Space:
    amounts = space.amounts
    if spec.needs or spec.node_needs:
        each, once = dict(spec.needs), dict(spec.node_needs)
        amounts = tuple(
            (name, left - vnodes * each.get(name, 0) - once.get(name, 0)) for name, left in amounts
        )
    return Space(space.slots - vnodes * spec.slots, amounts)


class Room:
    """A scratch copy of a cluster's capacity, used up as jobs are placed."""

    def __init__(self, lots: dict[Lot, NodeSet], budget: Budget) -> None:
        self.lots = lots.copy()
        self.budget = budget
        # Vnodes that found no room, each with the nodes that it did not try. Room only shrinks.
        self._misfits: list[tuple[Spec, NodeSet]] = []

    def copy(self) -> Room:
        return Room(self.lots, self.budget.copy())

    def _become(self, other: Room) -> None:
        self.lots = other.lots
        self.budget.become(other.budget)

    def empty_nodes(self) -> NodeSet:
        return sum(nodes for lot, nodes in self.lots.items() if lot.empty)

    def empty_part(self) -> Room:
        """Only the empty nodes that the caps allow."""
        lots = self.lots.items()
        affords = self.budget.affords
        return Room({lot: n for lot, n in lots if lot.empty and affords(lot.group, 1)}, self.budget)

    def suits(self, shape: Shape, choices: Choices) -> bool:
        """Whether any one vnode of the job fits."""
        return any(
            nodes & allowed and fits(lot.space, spec)
            for (_, spec), allowed in zip(shape.parts, choices.parts)
            for lot, nodes in self.lots.items()
        )

    def take_all(self, within: NodeSet) -> Placed:
        """For a job that wants the whole cluster. It uses up nothing: others run meanwhile."""
        taken = 0
        for lot, nodes in sorted(self.lots.items(), key=lambda each: (each[0].tier, each[0].watts)):
            count = self.budget.affords(lot.group, bitsets.size(nodes & within))
            if count:
                chosen = bitsets.first(nodes & within, count)
                self._move(lot, chosen, count, lot.space, lot.empty)
                taken |= chosen
        return Placed(taken, 1, 0)

    def place(self, shape: Shape, copies: int, choices: Choices, within: NodeSet = -1) -> Placed:
        """Place as many of the jobs as fit in full."""
        parts = simplest(shape, choices)
        if not parts:
            return Placed(0, copies, 0)
        (vnodes, spec), allowed = parts[0]
        if self._misfits and self._is_misfit(spec, allowed & within):
            return Placed()
        if len(choices.zones) != 1:
            with self._only_for(parts, within):
                return self._fill_zones(parts, copies, choices.zones)
        within &= choices.zones[0]
        placed = self._fill(parts, copies, within)
        plain = len(parts) == vnodes == 1 and not spec.exclusive
        if placed.jobs < copies and plain and len(self._misfits) < _MISFITS_KEPT:
            self._misfits.append((spec, ~(allowed & within)))
        return placed

    def _is_misfit(self, spec: Spec, allowed: NodeSet) -> bool:
        """Whether a vnode that needs no more than this one has failed on these nodes."""
        size = Space(spec.slots, spec.needs)
        return any(not allowed & untried and fits(size, less) for less, untried in self._misfits)

    def hold(self, shape: Shape, choices: Choices, within: NodeSet = -1) -> NodeSet:
        """The empty nodes that a job which does not fit yet could use. They are used up."""
        parts = simplest(shape, choices)
        with self._only_for(parts, self.empty_nodes() & within):
            usable = sum(self.lots.values())
            zones = (zone for zone in choices.zones if zone & usable)
            trials = (self._attempt(parts, 1, zone, partly=True) for zone in zones)
            trial = min(trials, key=_Trial.rank, default=None)
            if trial:
                self._become(trial.room)
        return trial.nodes if trial else 0

    @contextmanager
    def _only_for(self, parts: Parts, within: NodeSet) -> Iterator[None]:
        """Set aside the lots that are of no use to a job, so that they are looked at only once."""
        allowed = 0
        for _, nodes in parts:
            allowed |= nodes & within
        specs = [part.spec for part, _ in parts]
        least = specs[0] if len(specs) == 1 else Spec(min((s.slots for s in specs), default=1))
        too_few = least.slots - SLACK
        useful = {
            lot: nodes
            for lot, mask in self.lots.items()
            if lot.space.slots >= too_few
            and (lot.empty or not least.exclusive)
            and (nodes := mask & allowed)
            and fits(lot.space, least)
            and (not lot.group or self.budget.affords(lot.group, 1))
        }
        whole, self.lots = self.lots, useful.copy()
        yield
        left, self.lots = self.lots, whole
        if left != useful:
            for lot, nodes in useful.items():
                self._remove(lot, nodes)
            for lot, nodes in left.items():
                whole[lot] = whole.get(lot, 0) | nodes

    def _fill_zones(self, parts: Parts, copies: int, zones: Sequence[NodeSet]) -> Placed:
        """Use what is ready in every zone before booting in any."""
        placed = Placed()
        fewest = max(part.vnodes if part.spec.scatter else 1 for part, _ in parts)
        for tier in sorted({lot.tier for lot in self.lots}):
            reach = sum(nodes for lot, nodes in self.lots.items() if lot.tier <= tier)
            near = [nodes for zone in zones if bitsets.size(nodes := zone & reach) >= fewest]
            if tier > Tier.READY:
                near.sort(key=lambda zone: self._attempt(parts, 1, zone).rank())
            for zone in near:
                placed = placed.plus(self._fill(parts, copies - placed.jobs, zone))
                if placed.jobs == copies:
                    return placed
        return placed

    def _fill(self, parts: Parts, copies: int, zone: NodeSet) -> Placed:
        if copies * len(parts) <= 1:
            return self._place_batch(parts, copies, zone)
        with self._only_for(parts, zone):
            if divisible(parts):
                return self._place_batch(parts, self._most_jobs(parts[0][0], copies), zone)
            placed = Placed()
            for _ in range(min(copies, max(1, MOST_TRIALS // len(parts)))):
                one = self._place_batch(parts, 1, zone)
                if not one.jobs:
                    break
                placed = placed.plus(one)
            return placed

    def _most_jobs(self, part: Part, copies: int) -> int:
        """A bound by arithmetic, which saves trials that would fail."""
        vnodes, spec = part
        if vnodes == 1:
            return copies
        nodes_by_fit: Counter[int] = Counter()
        for lot, nodes in self.lots.items():
            nodes_by_fit[1 if spec.exclusive else fits(lot.space, spec)] += bitsets.size(nodes)
        low, high = 0, copies if nodes_by_fit else 0
        while low < high:
            jobs = (low + high + 1) // 2
            each = jobs if spec.scatter else _ANY
            room = sum(min(fit, each) * count for fit, count in nodes_by_fit.items())
            low, high = (jobs, high) if room >= jobs * vnodes else (low, jobs - 1)
        return low

    def _place_batch(self, parts: Parts, batch: int, zone: NodeSet) -> Placed:
        while batch and self.lots:
            trial = self._attempt(parts, batch, zone)
            if trial.jobs and not (trial.missing and trial.jobs * trial.job_size < trial.placed):
                self._become(trial.room)
                # Vnodes that must be apart do not add up to a job by sharing the ready nodes.
                apart = trial.job_size > 1 and parts[0][0].spec.scatter
                ready = 0 if apart and trial.worst else trial.ready // trial.job_size
                return Placed(trial.nodes, trial.jobs, ready)
            batch = trial.jobs  # the last job got only some of its vnodes: try without it
        return Placed()

    def _attempt(self, parts: Parts, batch: int, zone: NodeSet, partly: bool = False) -> _Trial:
        trial = _Trial(self.copy(), parts, batch, zone, roomiest=False, partly=partly)
        # Only a limit on nodes or watts can make the frugal choice fail where another works.
        limited = trial.room.budget != self.budget or len(parts) > 1 or parts[0][0].spec.max_nodes
        if trial.missing and trial.placed and limited and not partly:
            other = _Trial(self.copy(), parts, batch, zone, roomiest=True, partly=False)
            return min(trial, other, key=_Trial.rank)
        return trial

    def _remove(self, lot: Lot, nodes: NodeSet) -> None:
        rest = self.lots.pop(lot) ^ nodes
        if rest:
            self.lots[lot] = rest

    def _move(
        self, lot: Lot, nodes: NodeSet, count: int, space: Space, empty: bool = False
    ) -> None:
        if lot.group:
            self.budget.spend(lot.group, count)
        self._remove(lot, nodes)
        if space.slots > SLACK / 2:
            tier = Tier.BOOTING if lot.tier in (Tier.OFF, Tier.RESTING) else lot.tier
            used = Lot(tier, space, empty)
            self.lots[used] = self.lots.get(used, 0) | nodes


class _Trial:
    """One attempt to place `batch` jobs on a copy of the room."""

    def __init__(
        self,
        room: Room,
        parts: Parts,
        batch: int,
        zone: NodeSet,
        roomiest: bool,
        partly: bool,
    ) -> None:
        self.room = room
        self.nodes: NodeSet = 0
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

    def _pour(
        self, spec: Spec, vnodes: int, allowed: NodeSet, most_each: int, single: bool
    ) -> NodeSet:
        """Fill the best nodes first, and return those used."""
        to_spread = min(spec.min_nodes, vnodes) if single else 0
        nodes_left = (single and spec.max_nodes) or _ANY
        offers = self._offers(spec, vnodes, allowed, most_each, nodes_left)
        largest = max((fit for _, _, fit in offers), default=0)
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
            available = bitsets.size(nodes)
            count = min(available, vnodes // each, nodes_left)
            if each > 1 and to_spread > 1:  # leave a vnode for each node that is still owed
                count = min(count, (vnodes - to_spread) // (each - 1))
            if fit < largest and not self._roomiest:  # leave no more than the rest can take
                count = min(count, (nodes_left * largest - vnodes) // (largest - fit))
            if lot.group:
                count = self.room.budget.affords(lot.group, count)
            if count <= 0:
                continue
            chosen = nodes if count == available else bitsets.first(nodes, count)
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

    def _offers(
        self, spec: Spec, vnodes: int, allowed: NodeSet, most_each: int, most_nodes: int
    ) -> list[tuple[Lot, NodeSet, int]]:
        """Nodes, and how many vnodes each can take."""
        offers = []
        gaps_wanted, too_few = max(ENOUGH_GAPS, vnodes), spec.slots - SLACK
        for lot, mask in self.room.lots.items():
            space = lot.space
            if space.slots >= too_few and (nodes := mask & allowed) and (fit := fits(space, spec)):
                offers.append((lot, nodes, fit if fit < most_each else most_each))
                if not (lot.tier or lot.empty) and fit * most_nodes >= vnodes:
                    gaps_wanted -= 1
                    if not gaps_wanted:
                        break
        return offers

    def _cost(self, lot: Lot, vnodes: int) -> tuple[object, ...]:
        """Pack onto used nodes; boot the least watts per vnode; keep big and rare nodes back."""
        slots, amounts = lot.space
        frugal = (lot.tier, lot.empty, lot.watts / vnodes, len(amounts), slots, amounts, lot.cycles)
        if self._roomiest:
            return bool(lot.group), -vnodes, *frugal, lot.group
        return *frugal, lot.group
