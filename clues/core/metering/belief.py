"""Which of a meter's values are believed."""

from math import inf
from typing import NamedTuple, Optional

from clues.core.metering.activity import Activity, Load
from clues.model.watts import Measured

MOST_WATTS = 50_000
LEAST_WATTS = 1  # of a node that runs
_NEVER_A_SURPRISE, _SURPRISE = 2000, 5  # watts, and times what is usual
_REFRESH = 30.0  # seconds in which any BMC shows a change
# A meter that has never moved is taken to give a rating after so many readings and seconds.
_STILL_READINGS, _STILL_TIME = 8, 600.0


class ReadingTimes(NamedTuple):
    now: float
    changed_at: float  # when the host began to do what it does
    seen_until: float  # its managers have shown every job that began before this


def implausible(watts: float, activity: Activity, has_run: bool) -> str:
    """Why a value cannot be true, whatever came before it.

    A switched socket does give 0 for a node that is off. So does a meter that measures nothing,
    which is why it must first have shown the node running.
    """
    if not 0 <= watts <= MOST_WATTS:
        return f"its meter reads {watts:,.0f} W, which no node draws"
    if 0 < watts < LEAST_WATTS and activity.powered:
        return f"its meter reads {watts:.2g} W while it runs, which may be kW"
    if watts == 0 and (activity.powered or not has_run):
        return "its meter reads 0 W" + (" while it runs" if activity.powered else "")
    return ""


def is_surprise(watts: float, before: Optional[float], usual_most: float) -> bool:
    """Far more than the host is known to draw, and not borne out by the value before it."""
    if watts <= max(_NEVER_A_SURPRISE, _SURPRISE * usual_most):
        return False
    return before is None or before < watts / 2


class _Value:
    """A value that the meter has given, and the load under which it is known to have had it."""

    __slots__ = ("first_at", "load", "moved_at", "readings", "repeats", "watts")

    def __init__(self, watts: Optional[float], moved_at: float, load: Optional[Load]) -> None:
        self.watts, self.moved_at, self.load = watts, moved_at, load
        self.repeats = 0  # under another load
        self.readings, self.first_at = 0, inf


class Movement:
    """Finds a meter that is stuck: one whose value outlasts a change of load or power.

    Some give a rating while the node runs, and the truth while it is off. So the last value of
    the running node is remembered through its time off.
    """

    __slots__ = ("_off", "_running", "moves", "proved", "stuck_at")

    def __init__(self, stuck_at: Optional[float], known: Measured) -> None:
        self.stuck_at = stuck_at  # this value is not believed until the meter moves under load
        # It has given two values for the running node, so it is no rating.
        self.proved = None not in (known.idle, known.busy) and known.idle != known.busy
        self.moves = 0
        self._off = self._running = _Value(None, -inf, None)
        if not self.proved and known.idle is not None:
            self._running = _Value(known.idle, -inf, Load.IDLE)
        elif not self.proved and known.busy is not None:
            self._running = _Value(known.busy, -inf, Load.BUSY)

    def follow(self, watts: float, load: Optional[Load], times: ReadingTimes) -> bool:
        """Returns whether the value can be believed."""
        if load is None:
            return watts != self.stuck_at
        for earlier in (self._running, self._off):
            if watts == earlier.watts and earlier.load not in (None, load):
                # A repeat just after the change may be a BMC that has yet to refresh its value.
                earlier.repeats += 1
                if earlier.repeats > 1 or times.now - times.changed_at > _REFRESH:
                    self.stuck_at = watts
                return False
        own = self._off if load is Load.OFF else self._running
        if watts != own.watts:
            own = self._move(watts, load, own, times.now)
        # A meter shows a job before its manager does.
        if own.moved_at <= times.seen_until:
            own.load = load
        own.readings, own.first_at = own.readings + 1, min(own.first_at, times.now)
        # The load may not change for weeks, and what a restart has made final cannot be taken back.
        is_still = own.readings >= _STILL_READINGS and times.now - own.first_at > _STILL_TIME
        if is_still and own is self._running and not self.proved:
            self.stuck_at = watts
        return watts != self.stuck_at

    def _move(self, watts: float, load: Load, before: _Value, now: float) -> _Value:
        is_first = before.watts is None
        value = _Value(watts, -inf if is_first else now, None)
        self.moves += 1
        if load is Load.OFF:
            self._off = value
        else:
            self._running, self.proved = value, self.proved or not is_first
            self.stuck_at = self.stuck_at if watts == self.stuck_at else None
        return value
