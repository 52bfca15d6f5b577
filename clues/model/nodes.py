"""A node as its manager reports it, and the states that a host can be in."""

from collections.abc import Mapping
from enum import Enum
from typing import NamedTuple, Optional

# Amounts of things that are used up, sorted by name: (("gpus", 2.0), ("mem", 4096.0)).
Amounts = tuple[tuple[str, float], ...]

# Plugins round slots, so a job that lacks no more than this is taken to fit.
SLACK = 0.01
# Half the least that a job can take. Less than this is left over from a plugin's arithmetic.
_RESIDUE = 5e-7


def slots_in_use(total: float, free: float) -> bool:
    """Any job is work, however small, so `SLACK` does not apply."""
    return free < total - _RESIDUE


class Seen(str, Enum):
    """A node's state as its manager reports it."""

    FREE = "free"
    BUSY = "busy"
    DOWN = "down"
    OFFLINE = "offline"
    UNKNOWN = "unknown"


class NodeReport(NamedTuple):
    """One line of nodeinfo."""

    name: str
    state: Seen
    total_slots: float = 1.0
    free_slots: float = 1.0
    total: Amounts = ()
    free: Amounts = ()  # the same names as `total`
    attributes: Mapping[str, str] = {}  # raw text, without the fields named here
    drained: bool = False
    started: str = ""
    off_when_idle: bool = True
    wanted: bool = False  # a manager that sees sleeping nodes has called for this one
    problem: str = ""  # why the state is UNKNOWN
    held_by: str = ""  # what lies behind `offline` or `off_when_idle=n`
    needed_on: str = ""  # the harm that a job would come to if this node were off, and the way out
    boot_order: float = 0  # the scheduler prefers nodes with a lower number
    open_at_boot: float = 0  # if it is to boot without our drain, the seconds between resumes
    drain_every: float = 0  # seconds between further drains, for as long as it boots
    settling: str = ""  # why a job may still reach it, although our drain stands
    not_ready: str = ""  # what it still lacks after a boot
    forgets_drain: str = ""  # why a job could land if its agent restarted, and the way out
    renewed: str = ""  # changes each time that its agent is heard from
    last_busy: str = ""  # takes a new value whenever a job has run on it
    # These two are given only with `offline`, which hides both.
    responding: Optional[bool] = None  # whether its manager hears from its agent
    still_in_use: str = ""  # why jobs may come to it or depend on it all the same
    # The rest are given only by a manager that sees sleeping nodes.
    hidden: bool = False  # by our `hide` script
    unoffered: bool = False  # asleep and not hidden, yet given no job until our `show` script runs
    unlaunched: bool = False  # a job has it that will never run until our `relaunch` script has
    preempts: bool = False  # for want of this node, a job could preempt another
    shutdown_time: float = 0  # that the manager allows before it takes a sleeping node to be off


class Private(str, Enum):
    """What a manager may hide from its ordinary users."""

    JOBS = "jobs"  # other people's
    OWN_JOBS = "own_jobs"  # its users are not this machine's, so no job is known to be theirs
    RESERVATIONS = "reservations"
    NODES = "nodes"


class Power(str, Enum):
    ON = "on"  # also while powering on or off
    OFF = "off"
    UNKNOWN = "unknown"  # asked, and no answer
    UNREADABLE = "unreadable"  # this host has no read-back at all


class State(str, Enum):
    """A host's place in the lifecycle."""

    OFF = "off"
    BOOTING = "booting"
    ON = "on"
    DRAINING = "draining"
    STOPPING = "stopping"
    FAILED = "failed"
    DOWN = "down"
    OFFLINE = "offline"
    UNKNOWN = "unknown"

    __hash__ = str.__hash__  # Enum's own is written in Python, and states are hashed all the time


SWITCHING = (State.BOOTING, State.DRAINING, State.STOPPING)
