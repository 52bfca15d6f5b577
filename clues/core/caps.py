"""Counting hosts against the limits of the cluster and of each group."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from enum import IntEnum
from math import inf
from typing import Optional

from clues.model.actions import Reason
from clues.model.nodes import State
from clues.model.settings import Group, Limits


class Charge(IntEnum):
    """How firmly a host holds its share of `max_watts` and `max_nodes`."""

    NONE = 0  # off, or on its way
    LOOSE = 1  # idle, and can give way
    CLAIMED = 2  # wanted by a job, even if still off
    BUSY = 3  # until its work ends
    PINNED = 4  # powered, and not ours to switch off


class Tally:
    """One group's hosts."""

    def __init__(self, group: Group) -> None:
        self.group = group
        self.states = dict.fromkeys(State, 0)
        self.charges = [0] * len(Charge)
        self.powered = 0

    def add(self, host: tuple[State, Charge, bool], sign: int) -> None:
        state, charge, powered = host
        self.states[state] += sign
        self.charges[charge] += sign
        self.powered += sign * powered


class Scope:
    """The cluster, or one group."""

    def __init__(self, group: str, limits: Limits, tallies: Sequence[Tally]) -> None:
        self.group = group
        self.limits = limits
        self.tallies = tallies
        self.capped = bool(limits.max_nodes or limits.max_watts)
        self.label = f"group {group}" if group else "the cluster"

    def count(self, *states: State) -> int:
        return sum(tally.states[state] for tally in self.tallies for state in states)

    def left(self, least: Optional[Charge] = None) -> tuple[float, float]:
        """Nodes and watts under the caps, counting hosts charged at `least`, else the powered."""
        nodes, watts = self.limits.max_nodes or inf, self.limits.max_watts or inf
        for tally in self.tallies:
            count = tally.powered if least is None else sum(tally.charges[least:])
            nodes, watts = nodes - count, watts - count * tally.group.watts.busy_watts
        return nodes, watts + 1e-6  # a cap of exactly n nodes' watts must admit n

    def cap_reason(self, group: Group, least: Optional[Charge], more: int = 1) -> Optional[Reason]:
        """The cap that so many more hosts of this group would break."""
        if self.capped:
            nodes, watts = self.left(least)
            if nodes < more:
                return Reason("cap", f"{self.label} is held to max_nodes = {self.limits.max_nodes}")
            if watts < more * group.watts.busy_watts:
                return Reason(
                    "cap", f"{self.label} is held to max_watts = {self.limits.max_watts:g}"
                )
        return None


class Budget:
    """What placement may still claim under the caps. False where there are none."""

    def __init__(self, left: dict[str, tuple[float, float]], watts: Mapping[str, float]) -> None:
        self._left = left  # by group; "" is the cluster
        self._watts = watts

    @classmethod
    def of(cls, scopes: Iterable[Scope], least: Charge) -> Budget:
        capped = [scope for scope in scopes if scope.capped]
        watts = {t.group.name: t.group.watts.busy_watts for scope in capped for t in scope.tallies}
        return cls({scope.group: scope.left(least) for scope in capped}, watts)

    def __bool__(self) -> bool:
        return bool(self._left)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Budget) and self._left == other._left

    def copy(self) -> Budget:
        return Budget(self._left.copy(), self._watts) if self._left else self

    def become(self, other: Budget) -> None:
        self._left = other._left

    def affords(self, group: str, count: int) -> int:
        for scope in self._binding(group):
            nodes, watts = self._left[scope]
            count = int(min(count, max(0, nodes), max(0, watts) / (self._watts[group] or 1e-9)))
        return count

    def spend(self, group: str, count: int) -> None:
        for scope in self._binding(group):
            nodes, watts = self._left[scope]
            self._left[scope] = nodes - count, watts - count * self._watts[group]

    def _binding(self, group: str) -> Sequence[str]:
        return (
            [scope for scope in ("", group) if scope in self._left] if group and self._left else ()
        )
