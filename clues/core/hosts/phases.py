"""Where a host stands. Each phase is a record of what matters in it, and shows as one state.

The usual round is off -> booting -> on -> draining -> stopping -> off. The other phases are for
what we did not intend. Disabled, quarantined and paused are wishes, and are kept apart.

To add a phase:
1. Define it here, with the state that it shows as. A new state also needs its `MOVES`.
2. Give it a step in `advance.STEPS`, and enter it from the phase before, with `HostTable.move`.
3. In `records`, tell it from the other phases of its state, and list the fields that it keeps.
4. Search for the phase beside it. `index` (what jobs may expect of the host), `plans`, `orders`
   and `status.hosts` treat some phases specially.
"""

from dataclasses import dataclass
from typing import Optional

from clues.core.fleet.plan import Cause
from clues.model.nodes import State


@dataclass(frozen=True)
class Phase:
    state = State.UNKNOWN


class Off(Phase):
    state = State.OFF


@dataclass(frozen=True)
class PreparingBoot(Phase):
    """It has been chosen. Its managers are read again and told before the command goes out."""

    state = State.BOOTING
    cause: Cause = Cause.SPARE
    hooks_begun: bool = False


@dataclass(frozen=True)
class Booting(Phase):
    state = State.BOOTING
    sent_at: float
    lost: bool = False  # the daemon stopped before the command had ended
    was_powered: bool = False  # it was not known to be off when the command went out


class On(Phase):
    state = State.ON


@dataclass(frozen=True)
class Draining(Phase):
    """It is closed to new jobs, and its managers are read again."""

    state = State.DRAINING
    cause: Cause = Cause.IDLE
    cancellable: bool = True
    hooks_begun: bool = False


@dataclass(frozen=True)
class Stopping(Phase):
    """The power-off has gone out, and we wait for proof one way or the other."""

    state = State.STOPPING
    sent_at: float
    cancellable: bool = True
    forced: bool = False
    lost: bool = False  # the daemon stopped before the command had ended
    failed: bool = False  # it has been counted as a failure
    command_error: str = ""
    unconfirmed: bool = False  # the time is up, and there is still no proof
    down_at: Optional[float] = None  # since when every manager has shown it down


class Failed(Phase):
    """A boot that we started did not end."""

    state = State.FAILED


@dataclass(frozen=True)
class Down(Phase):
    """It went away by itself, or hangs with the power on."""

    state = State.DOWN
    sent_at: Optional[float] = None  # of a power command that has not had its effect
    to_cycle: bool = False  # it hangs, and `recovery` allows a power cycle
    expected: bool = False  # it went under a foreign mark, so nobody is rebooting it


@dataclass(frozen=True)
class Unclear(Phase):
    """A manager gives no usable answer about it, or none has listed it yet."""

    sent_at: Optional[float] = None
    never_seen: bool = False  # we have not yet learned whether it is up


class Offline(Unclear):
    """Someone else has drained it, which hides whether it is up."""

    state = State.OFFLINE


class BmcLost(Phase):
    """Its BMC does not answer, so its power is unknown."""


# Every move between states that a host can make. A test holds the docs to this.
MOVES = {
    "off": {"booting", "on", "down", "offline", "unknown"},
    "booting": {"on", "failed", "off", "offline", "unknown"},
    "on": {"draining", "down", "offline", "unknown"},
    "draining": {"stopping", "on", "down", "offline", "unknown"},
    "stopping": {"off", "on", "down", "offline", "unknown"},
    "failed": {"on", "off", "down", "booting", "draining", "offline"},
    "down": {"on", "off", "booting", "draining", "offline", "unknown"},
    "offline": {"on", "off", "down", "booting", "draining", "unknown"},
    "unknown": {"on", "off", "down", "booting", "draining", "offline"},
}
