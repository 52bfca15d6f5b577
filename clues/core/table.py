"""One manager's nodes, and how far its last read can be trusted."""

from __future__ import annotations

from collections import deque
from math import inf
from typing import TYPE_CHECKING, Optional

from clues.base import bitsets
from clues.base.bitsets import NodeSet
from clues.core.matching import Matcher
from clues.core.placement import Lot
from clues.model.settings import Manager

if TYPE_CHECKING:
    from clues.core.hosts import Node

# A read is late once it has run this long, or for a whole poll interval if that is longer.
LATE = 5.0


class Table:
    def __init__(self, manager: Manager) -> None:
        self.name = manager.name
        self.configure(manager)
        self.nodes: dict[str, Node] = {}
        self.by_position: dict[int, Node] = {}
        self.matcher = Matcher(self.by_position.values())

        self.read_at: Optional[float] = None  # when the last good read ended
        self.error = ""  # of the last read
        self.asked_at: Optional[float] = None  # when the outstanding read was asked for
        self.asked_step = 0
        self.ended_at = -inf
        self.took = 0.0
        self.poked_at = -inf
        self.unsettled: dict[Node, int] = {}  # and the step from which a read settles each

        self.moved: dict[Node, None] = {}  # whose lots are out of date
        self.lots: dict[Lot, NodeSet] = {}
        self.whole_lots: dict[Lot, NodeSet] = {}
        self.whole_version = 0
        self.ready: NodeSet = 0
        self.claimed: NodeSet = 0
        self.booted: deque[Node] = deque(maxlen=256)  # the latest first
        self.worked: NodeSet = 0  # have had work since `requests` last looked

    def configure(self, manager: Manager) -> None:
        self.manager = manager
        self.can_drain = manager.can_drain
        self.schedulable = manager.sleeping == "schedulable"

    @property
    def no_drain_warning(self) -> str:
        return f"{self.name} has no drain script, so a job can start just before a power-off"

    def late_at(self) -> float:
        if self.asked_at is None:
            return inf
        return self.asked_at + max(LATE, self.manager.poll_interval)

    def failing(self, now: float) -> bool:
        return bool(self.error) or now >= self.late_at()

    def blind(self, now: float) -> bool:
        """Whether even the nodes could not be read."""
        return now >= self.late_at() or (bool(self.error) and self.read_at != self.ended_at)

    def doubt(self, now: float) -> str:
        """Why nothing of this manager's may be powered off. Not knowing is not idle."""
        if self.error:
            return f"{self.name} cannot be read"
        if self.read_at is None:
            return f"{self.name} has not been read yet"
        return f"a read of {self.name} is late" if now >= self.late_at() else ""

    def select(self, mask: NodeSet) -> list[Node]:
        return [self.by_position[position] for position in bitsets.members(mask)]
