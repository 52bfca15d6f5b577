"""Fitting jobs onto nodes.

Like nodes are taken as a class, and jobs of one shape are placed together, so the work depends on
how many kinds of node and job there are, not on how many of each.
This is a forecast of what the scheduler could do. It starts no job.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from operator import attrgetter
from typing import NamedTuple

from clues.base import bitsets
from clues.base.bitsets import ALL, NodeSet
from clues.core.placement.budget import Budget
from clues.core.placement.classes import NodeClass, NodeClasses, Resources, Tier, fits, left_after
from clues.core.placement.parts import Choices, Parts, divisible, simplest
from clues.model.jobs import Part, Shape, Spec
from clues.model.nodes import SLACK

_ANY = 1 << 60
# Jobs that must be placed one at a time: so many parts of one shape, and the rest once those start.
MOST_TRIALS = 1000
# A job that fits in the gaps on busy nodes takes the best of so many kinds of gap, not of all.
ENOUGH_GAPS = 16
_MISFITS_KEPT = 64
_IS_EMPTY = attrgetter("empty")


class Placed(NamedTuple):
    nodes: NodeSet = 0
    jobs: int = 0  # how many of the jobs fit in full
    ready: int = 0  # how many of those could start at once

    def plus(self, more: Placed) -> Placed:
        return Placed(self.nodes | more.nodes, self.jobs + more.jobs, self.ready + more.ready)


class FreeCapacity:
    """A scratch copy of a cluster's capacity, used up as jobs are placed."""

    def __init__(self, classes: NodeClasses, budget: Budget) -> None:
        self.classes = dict(classes)
        self.budget = budget
        # Vnodes that found no room, by the nodes that they did not try. Room only ever shrinks.
        self._misfits: dict[NodeSet, list[Spec]] = {}
        # The nodes closed to each name in `job_apart`. Copies share it, so it is replaced whole.
        self._closed: Mapping[str, NodeSet] = {}

    def copy(self) -> FreeCapacity:
        other = FreeCapacity(self.classes, self.budget.copy())
        other._closed = self._closed
        return other

    def _become(self, other: FreeCapacity) -> None:
        self.classes = other.classes
        self.budget.left = other.budget.left

    def _empty_classes(self) -> NodeClasses:
        return {kind: self.classes[kind] for kind in filter(_IS_EMPTY, self.classes)}

    def empty_nodes(self) -> NodeSet:
        return sum(self._empty_classes().values())

    def empty_part(self) -> FreeCapacity:
        """Only the empty nodes that the caps allow."""
        empty, affords = self._empty_classes().items(), self.budget.affords
        return FreeCapacity({kind: n for kind, n in empty if affords(kind.rating, 1)}, self.budget)

    def suits(self, shape: Shape, choices: Choices) -> bool:
        """Whether any one vnode of the job fits."""
        for index, allowed in enumerate(choices.parts):
            for kind, nodes in self.classes.items():
                if nodes & allowed and fits(kind.resources, shape.parts[index].spec):
                    return True
        return False

    def take_all(self, within: NodeSet) -> Placed:
        """As many of these as the caps allow. Their room is not used up, so others can run."""
        taken = 0
        for kind, nodes in sorted(
            self.classes.items(), key=lambda each: (each[0].tier, each[0].watts)
        ):
            count = self.budget.affords(kind.rating, bitsets.size(nodes & within))
            if count:
                chosen = bitsets.first(nodes & within, count)
                self._move(kind, chosen, count, kind.resources, kind.empty)
                taken |= chosen
        return Placed(taken, 1, 0)

    def place(self, shape: Shape, copies: int, choices: Choices, within: NodeSet = ALL) -> Placed:
        """Place as many of the jobs as fit in full."""
        if choices.apart:
            return self._place_apart(shape, copies, choices, within)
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
        if placed.jobs < copies and plain and sum(map(len, self._misfits.values())) < _MISFITS_KEPT:
            self._misfits.setdefault(~(allowed & within), []).append(spec)
        return placed

    def _place_apart(self, shape: Shape, copies: int, choices: Choices, within: NodeSet) -> Placed:
        """One at a time, since each job closes its nodes, or their whole zones, to the next."""
        placed, together, closed = Placed(), choices._replace(apart=()), dict(self._closed)
        for _ in range(min(copies, MOST_TRIALS)):
            taken = bitsets.union(closed.get(name, 0) for name, _ in choices.apart)
            one = self.place(shape, 1, together, within & ~taken)
            if not one.jobs:
                break
            placed = placed.plus(one)
            for name, zones in choices.apart:
                reached = (one.nodes,) if zones is None else (z for z in zones if z & one.nodes)
                closed[name] = closed.get(name, 0) | bitsets.union(reached)
        self._closed = closed
        return placed

    def _is_misfit(self, spec: Spec, allowed: NodeSet) -> bool:
        """Whether a vnode that needs no more than this one has failed on these nodes."""
        size = Resources(spec.slots, spec.needs)
        return any(
            not allowed & untried and any(fits(size, less) for less in specs)
            for untried, specs in self._misfits.items()
        )

    def hold(self, shape: Shape, choices: Choices, within: NodeSet = ALL) -> NodeSet:
        """The empty nodes that a job which does not fit yet could use. They are used up."""
        parts = simplest(shape, choices)
        with self._only_for(parts, self.empty_nodes() & within):
            usable = sum(self.classes.values())
            zones = (zone for zone in choices.zones if zone & usable)
            trials = (self._attempt(parts, 1, zone, partly=True) for zone in zones)
            trial = min(trials, key=_Trial.rank, default=None)
            if trial:
                self._become(trial.capacity)
        return trial.nodes if trial else 0

    @contextmanager
    def _only_for(self, parts: Parts, within: NodeSet) -> Iterator[None]:
        """Set aside the classes of no use to a job, so that they are looked at only once."""
        allowed = 0
        for _, nodes in parts:
            allowed |= nodes & within
        specs = [part.spec for part, _ in parts]
        least = specs[0] if len(specs) == 1 else Spec(min((s.slots for s in specs), default=1))
        too_few, lowest = least.slots - SLACK, bitsets.first(allowed, 1)
        candidates = self._empty_classes() if least.exclusive else self.classes
        useful = {
            kind: nodes
            for kind, members in candidates.items()
            if members >= lowest  # this is far cheaper than `&`, and like nodes are listed together
            and kind.resources.slots >= too_few
            and (nodes := members & allowed)
            and fits(kind.resources, least)
            and (not kind.rating or self.budget.affords(kind.rating, 1))
        }
        whole, self.classes = self.classes, useful.copy()
        yield
        left, self.classes = self.classes, whole
        for kind, nodes in useful.items():
            if left.get(kind) == nodes:
                del left[kind]
            else:
                self._remove(kind, nodes)
        for kind, nodes in left.items():
            whole[kind] = whole.get(kind, 0) | nodes

    def _fill_zones(self, parts: Parts, copies: int, zones: Sequence[NodeSet]) -> Placed:
        """Use what is ready in every zone before booting in any."""
        placed = Placed()
        fewest = max(part.vnodes if part.spec.scatter else 1 for part, _ in parts)
        for tier in sorted({kind.tier for kind in self.classes}):
            reach = sum(nodes for kind, nodes in self.classes.items() if kind.tier <= tier)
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
        for kind, nodes in self.classes.items():
            nodes_by_fit[1 if spec.exclusive else fits(kind.resources, spec)] += bitsets.size(nodes)
        low, high = 0, copies if nodes_by_fit else 0
        while low < high:
            jobs = (low + high + 1) // 2
            each = jobs if spec.scatter else _ANY
            room = sum(min(fit, each) * count for fit, count in nodes_by_fit.items())
            low, high = (jobs, high) if room >= jobs * vnodes else (low, jobs - 1)
        return low

    def _place_batch(self, parts: Parts, batch: int, zone: NodeSet) -> Placed:
        while batch and self.classes:
            trial = self._attempt(parts, batch, zone)
            if trial.jobs and not (trial.missing and trial.jobs * trial.job_size < trial.placed):
                self._become(trial.capacity)
                # Vnodes that must be apart do not add up to a job by sharing the ready nodes.
                apart = trial.job_size > 1 and parts[0][0].spec.scatter
                ready = 0 if apart and trial.worst else trial.ready // trial.job_size
                return Placed(trial.nodes, trial.jobs, ready)
            batch = trial.jobs  # the last job got only some of its vnodes: try without it
        return Placed()

    def _attempt(self, parts: Parts, batch: int, zone: NodeSet, partly: bool = False) -> _Trial:
        trial = _Trial(self.copy(), parts, batch, zone, roomiest=False, partly=partly)
        # Only a limit on nodes or watts can make the frugal choice fail where another works.
        limited = (
            trial.capacity.budget != self.budget or len(parts) > 1 or parts[0][0].spec.max_nodes
        )
        if trial.missing and trial.placed and limited and not partly:
            other = _Trial(self.copy(), parts, batch, zone, roomiest=True, partly=False)
            return min(trial, other, key=_Trial.rank)
        return trial

    def _remove(self, kind: NodeClass, nodes: NodeSet) -> None:
        rest = self.classes.pop(kind) ^ nodes
        if rest:
            self.classes[kind] = rest

    def _move(
        self, kind: NodeClass, nodes: NodeSet, count: int, resources: Resources, empty: bool = False
    ) -> None:
        if kind.rating:
            self.budget.spend(kind.rating, count)
        self._remove(kind, nodes)
        if resources.slots > SLACK / 2:
            tier = Tier.BOOTING if kind.tier in (Tier.OFF, Tier.RESTING) else kind.tier
            used = NodeClass(tier, resources, empty)
            self.classes[used] = self.classes.get(used, 0) | nodes


class _Trial:
    """One attempt to place `batch` jobs on a copy of the capacity."""

    def __init__(
        self,
        capacity: FreeCapacity,
        parts: Parts,
        batch: int,
        zone: NodeSet,
        roomiest: bool,
        partly: bool,
    ) -> None:
        self.capacity = capacity
        self.nodes: NodeSet = 0
        self.placed = self.ready = 0  # vnodes
        self.worst, self.watts = Tier.READY, 0.0
        self._roomiest, self._partly = roomiest, partly
        scatter = any(part.spec.scatter for part, _ in parts)
        empty = capacity.empty_nodes() if any(part.spec.exclusive for part, _ in parts) else ALL
        owned = 0
        for (vnodes, spec), allowed in parts:
            allowed &= zone & (empty if spec.exclusive else ALL) & (~self.nodes if scatter else ALL)
            each = 1 if spec.exclusive else batch
            alone = scatter or (spec.exclusive and vnodes == 1)
            taken = self._fill_part(
                spec, vnodes * batch, allowed, each if alone else _ANY, batch == 1
            )
            if spec.exclusive:
                owned |= taken
        if owned:
            capacity.classes = {
                kind: rest for kind, nodes in capacity.classes.items() if (rest := nodes & ~owned)
            }
        self.job_size = sum(part.vnodes for part, _ in parts)
        self.missing = self.job_size * batch - self.placed
        self.jobs = self.placed // self.job_size
        if self.missing and scatter and self.job_size > 1:
            # A node may have been counted for more jobs than were placed, so this is a bound.
            if self.placed:
                self.placed += 1
            self.jobs = min(self.jobs, batch - 1)

    def rank(self) -> tuple[float, ...]:
        return self.missing, self.worst, self.watts

    def _fill_part(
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
            kind, nodes, fit = offers.pop()
            each = min(fit, wanted)
            available = bitsets.size(nodes)
            count = min(available, vnodes // each, nodes_left)
            if each > 1 and to_spread > 1:  # leave a vnode for each node that is still owed
                count = min(count, (vnodes - to_spread) // (each - 1))
            if fit < largest and not self._roomiest:  # leave no more than the rest can take
                count = min(count, (nodes_left * largest - vnodes) // (largest - fit))
            if kind.rating:
                count = self.capacity.budget.affords(kind.rating, count)
            if count <= 0:
                continue
            chosen = nodes if count == available else bitsets.first(nodes, count)
            self.capacity._move(kind, chosen, count, left_after(kind.resources, spec, each))
            if chosen != nodes:
                offers.append((kind, nodes ^ chosen, fit))
            taken |= chosen
            vnodes -= count * each
            to_spread -= count
            nodes_left -= count
            self.placed += count * each
            if kind.tier is Tier.READY:
                self.ready += count * each
            self.worst, self.watts = max(self.worst, kind.tier), self.watts + count * kind.watts
        self.nodes |= taken
        return taken

    def _offers(
        self, spec: Spec, vnodes: int, allowed: NodeSet, most_each: int, most_nodes: int
    ) -> list[tuple[NodeClass, NodeSet, int]]:
        """Nodes, and how many vnodes each can take."""
        offers = []
        gaps_wanted, too_few = max(ENOUGH_GAPS, vnodes), spec.slots - SLACK
        lowest = bitsets.first(allowed, 1)
        for kind, members in self.capacity.classes.items():
            if members < lowest or kind.resources.slots < too_few:
                continue
            if (nodes := members & allowed) and (fit := fits(kind.resources, spec)):
                offers.append((kind, nodes, fit if fit < most_each else most_each))
                if not (kind.tier or kind.empty) and fit * most_nodes >= vnodes:
                    gaps_wanted -= 1
                    if not gaps_wanted:
                        break
        return offers

    def _cost(self, kind: NodeClass, vnodes: int) -> tuple[object, ...]:
        """Pack onto used nodes. Boot what the scheduler prefers, then the least watts per vnode.

        Big and rare nodes are kept back.
        """
        tier, (slots, amounts), empty, rating, watts, cycles, order = kind
        frugal = (tier, empty, order, watts / vnodes, len(amounts), slots, amounts, cycles, rating)
        return (bool(rating), -vnodes, *frugal) if self._roomiest else frugal
