"""What a policy is. To add one, implement this and list it in `planning.planner.POLICIES`."""

from collections.abc import Callable, Sequence
from math import inf
from typing import Any, NamedTuple, Protocol

from clues.base.bitsets import NodeSet
from clues.core.fleet.pools import Pool
from clues.core.fleet.view import FleetView
from clues.model.actions import Reason
from clues.model.jobs import JobChanges


class SpareTarget(NamedTuple):
    """What a policy wants of one pool's hosts that no job has or needs."""

    pool: Pool
    boot: int  # boot until so many are idle or booting
    keep: int  # keep so many idle; never less than `boot`
    idle_time: float  # after which the others go off
    # A target is worked out far more often than it is acted on, so it is worded only on demand.
    why_keep: Callable[[], Reason]
    why_stop: Callable[[], Reason]
    again_at: float = inf  # when to ask again, if nothing else happens
    also: NodeSet = 0  # hosts of other pools that are as good for spares, and count towards it

    @property
    def counted(self) -> NodeSet:
        return self.pool.hosts | self.also


class PowerPolicy(Protocol):
    """Times are epoch seconds."""

    def take_jobs(self, manager: str, changes: JobChanges, now: float) -> None:
        """Jobs have come, changed or gone."""

    def take_unseen_jobs(self, hosts: NodeSet, now: float) -> None:
        """In a dry run: each of these has run a job that would have waited for its boot."""

    def spare_targets(self, view: FleetView, free: NodeSet, now: float) -> Sequence[SpareTarget]:
        """One for each pool. It is asked in every step. `free` are the hosts that no job needs."""

    def save(self) -> Any:
        """What it has learned, as JSON, or None. Its constructor is given this after a restart."""
