"""Pools of like hosts, and how many of a pool's hosts a policy wants warm."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple, Optional

from clues.core.placement import Space, fits
from clues.model.actions import Reason
from clues.model.jobs import Shape
from clues.model.nodes import NodeReport
from clues.model.settings import Group, Manager

if TYPE_CHECKING:
    from clues.core.hosts import Host

# Dictionaries serve as sets throughout the core, because a replay needs a fixed order.
Hosts = dict["Host", None]


class Warmth(NamedTuple):
    """Boot until `boot` unclaimed hosts are idle or booting; keep at most `keep` idle."""

    boot: int
    keep: int
    again_at: float  # epoch seconds
    reason: Reason


class Pool:
    """The hosts of one group that have the same size and queues in one manager.

    The four sets hold only hosts that have no work and that nothing has claimed.
    """

    def __init__(self, name: str, manager: Manager, group: Group, sample: NodeReport) -> None:
        self.name = name  # stable across restarts
        self.manager = manager.name
        self.schedulable = manager.sleeping == "schedulable"
        self.group = group
        self.slots = sample.total_slots  # of each node
        self.size = 0
        self.idle: Hosts = {}
        self.coming: Hosts = {}
        self.leaving: Hosts = {}
        self.off: Hosts = {}
        self.boot_time = min(180.0, group.rules.boot_timeout / 2)  # a guess until measured
        self.measured = False
        self.in_order = True  # whether `idle` is sorted, longest idle first
        self.warmth: Optional[Warmth] = None
        self.warmth_basis = (-1, -1)  # the job changes and free hosts that it was worked out for
        self.held: Optional[Reason] = None  # why hosts past their idle time stay on
        self.space = Space(sample.total_slots, sample.total)
        self._attributes: Mapping[str, str] = sample.attributes

    @property
    def free(self) -> int:
        """Hosts that a new job could be given, whatever their power."""
        return len(self.idle) + len(self.coming) + len(self.leaving) + len(self.off)

    def suits(self, shape: Shape) -> bool:
        """Whether some part of such a job could run on a typical host of this pool."""
        return any(
            fits(self.space, spec) and all(test.passes(self._attributes) for test in spec.tests)
            for _, spec in shape.parts
        )

    def note_boot(self, seconds: float) -> None:
        self.boot_time += (seconds - self.boot_time) * (0.2 if self.measured else 1)
        self.measured = True

    def longest_idle_first(self) -> Hosts:
        if not self.in_order:
            ordered = sorted(self.idle, key=lambda host: (host.idle_since, host.number))
            self.idle.clear()
            self.idle.update(dict.fromkeys(ordered))
            self.in_order = True
        return self.idle
