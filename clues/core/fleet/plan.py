"""What planning asks of a fleet, and what admins and schedulers order."""

from collections.abc import Mapping, Sequence
from enum import Enum
from typing import NamedTuple

from clues.base.bitsets import NodeSet
from clues.model.actions import Reason


class Cause(str, Enum):
    """Why a host is switched. Rules go by this; the `Reason` beside it is only for people."""

    JOB = "job"  # a queued or announced job has claimed it
    SPARE = "spare"
    RETRY = "retry"
    PROBE = "probe"  # a boot, to learn whether a breaker may close
    TRIAL = "trial"  # a shutdown, for the same purpose
    ADMIN = "admin"
    CALLED = "called"  # by the scheduler. No limit may delay this, or its job would be requeued.
    IDLE = "idle"
    CAP = "cap"
    HUNG = "hung"
    SUSPENDED = "suspended"  # by its manager
    UNFINISHED = "unfinished"  # it has our drain, but we have no record of its shutdown


class Order(NamedTuple):
    """A power change that was asked for, not worked out."""

    on: bool
    cause: Cause
    reason: Reason
    user: str = ""
    despite_drain: bool = False  # until a later read shows that nobody else has drained the host


class Boot(NamedTuple):
    """For a host that is draining, this calls the shutdown off."""

    hosts: NodeSet
    cause: Cause
    reason: Reason


class Stop(NamedTuple):
    """For a host whose boot is being prepared, this calls the boot off."""

    hosts: NodeSet
    cause: Cause
    reason: Reason


class Plan(NamedTuple):
    boots: Sequence[Boot]
    stops: Sequence[Stop]
    claimed: NodeSet  # the hosts that jobs need
    again_at: float  # when the passing of time alone may change the plan
    over_cap: NodeSet = 0  # to be kept from a scheduler that would boot or use them past a cap
    callers: Mapping[str, NodeSet] = {}  # the hosts that boot for each one's announced jobs

    def caller_of(self, number: int) -> str:
        return next((name for name, hosts in self.callers.items() if hosts >> number & 1), "")
