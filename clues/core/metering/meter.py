"""Follows one host's meter."""

from math import inf
from typing import NamedTuple, Optional

from clues.core.metering.activity import Activity, Load
from clues.core.metering.belief import Movement, ReadingTimes, implausible, is_surprise
from clues.core.metering.learning import Learning, differs
from clues.core.metering.settling import Difference, Settling
from clues.model.events import MeterReading
from clues.model.nodes import State
from clues.model.watts import Measured, Profile, Watts, profile

LONE_READING = 120.0  # seconds: so far back reaches a reading that follows no other try
LONGEST_GAP = 7200.0  # between two tries, across which a reading still counts

# New figures cost a save, and may change what is planned. So small changes wait for a review.
_REVIEW_EVERY = 10  # readings
_SMALL, _LARGE = 0.01, 0.2


class HostFacts(NamedTuple):
    """What the rest of the engine knows of the host at a reading."""

    seen_until: float  # its managers have shown every job that began before this
    read_off: bool  # its power was read as off


class Meter:
    __slots__ = (
        *("_basis", "_changed_at", "_count", "_last_watts", "_learning", "_settling"),
        *("activity", "gap", "measured", "movement", "problem", "tried_at", "watts"),
    )

    def __init__(
        self,
        activity: Activity,
        configured: Watts,
        measured: Measured,
        stuck_at: Optional[float],
        since: float,
    ) -> None:
        self.activity, self._changed_at = activity, since
        self._basis = configured, measured  # of what the accounts assume
        self.measured = measured  # as they are to be from now on
        self.watts: Optional[float] = None  # the last try's, if it is believed and still holds
        self.problem = ""
        self.tried_at, self.gap = -inf, inf
        self.movement = Movement(stuck_at, measured)
        self._learning, self._settling = Learning(measured), Settling(since)
        self._count = 0  # of believed readings in this activity
        self._last_watts: Optional[float] = None  # believed or not

    @property
    def _figures(self) -> Profile:
        return profile(*self._basis)

    @property
    def _usual_most(self) -> float:
        return max(self._basis[0].busy_watts, self.measured.peak or 0, self.measured.idle or 0)

    def follow(
        self, activity: Activity, configured: Watts, measured: Measured, now: float
    ) -> list[Difference]:
        """The accounts assume this from now on. The last reading settles the time until now."""
        if (activity, (configured, measured)) == (self.activity, self._basis):
            return []
        found = self._settle(now, self.watts)
        self._basis = configured, measured
        if activity != self.activity:
            self._learning.end_activity(job_follows=activity.busy)
            self.activity, self._changed_at, self.watts, self._count = activity, now, None, 0
        return found

    def lapse(self) -> None:
        """No try has come for too long."""
        self.watts, self.problem = None, "its meter is no longer read"

    def take(self, reading: MeterReading, facts: HostFacts, now: float) -> list[Difference]:
        if reading.began < self._changed_at:
            return []  # it may be of either activity
        stuck_before, moves_before = self.movement.stuck_at, self.movement.moves
        before, gap = self.watts, now - self.tried_at
        self.problem = self._judge(reading, facts, now)
        self.watts = None if self.problem else reading.watts
        found = self._settle_reading(before, gap, now)
        self.tried_at, self.gap = now, gap
        if self.movement.stuck_at not in (None, stuck_before):
            found += self._revoke()
        elif self.movement.moves != moves_before and self.movement.proved:
            self._settling.confirm()
        if reading.joules is not None and self.activity.is_running:
            found += self._take_counter(reading.joules)
        if self.watts is not None:
            self._learn(self.watts, facts, now)
        return found

    def _judge(self, reading: MeterReading, facts: HostFacts, now: float) -> str:
        watts, activity = reading.watts, self.activity
        if watts is None:
            return reading.problem or "its meter gives no watts"
        has_run = self.measured.idle is not None or self.measured.busy is not None
        if problem := implausible(watts, activity, has_run):
            return problem
        before, self._last_watts = self._last_watts, watts
        if is_surprise(watts, before, self._usual_most):
            return f"its meter reads {watts:,.0f} W, which a second reading has yet to bear out"
        times = ReadingTimes(now, self._changed_at, facts.seen_until)
        if not self.movement.follow(watts, activity.load, times):
            return f"its meter stays at {watts:g} W, whatever the node does"
        if facts.read_off and self._is_too_high_for_off(watts):
            return f"its meter reads {watts:g} W while it is off"
        return ""

    def _is_too_high_for_off(self, watts: float) -> bool:
        return self.activity.load is Load.OFF and watts > self._figures.idle.watts / 2

    def _settle_reading(self, before: Optional[float], gap: float, now: float) -> list[Difference]:
        if self.watts is None:
            return self._settle(now, None)
        if before is not None and gap <= LONGEST_GAP:
            return self._settle(now, (before + self.watts) / 2)
        reach = max(LONE_READING, 1.5 * self.gap if self.gap < LONGEST_GAP else 0)
        return self._settle(now - reach, None) + self._settle(now, self.watts)

    def _settle(self, end: float, watts: Optional[float]) -> list[Difference]:
        difference = self._settling.settle(end, watts, self.activity, self._figures)
        return [difference] if difference else []

    def _take_counter(self, joules: float) -> list[Difference]:
        if not (counted := self._settling.count(joules, self._usual_most)):
            return []
        watts, difference = counted
        if self.watts is None and difference[0] >= self._changed_at:
            self.watts, self.problem = watts, ""
        return [difference]

    def _revoke(self) -> list[Difference]:
        """A meter that has never moved under load may have given a rating all along."""
        if not self.movement.proved:
            self.measured = Measured()
            self._learning = Learning(self.measured)
        return self._settling.revoke(profile(self._basis[0], self.measured))

    def _learn(self, watts: float, facts: HostFacts, now: float) -> None:
        # With no read-back it may have been left on. That is charged, but is not its off draw.
        if not self._is_too_high_for_off(watts):
            self._learning.add(watts, self.activity, now, facts.seen_until)
        figures, old = self._learning.figures(), self.measured
        review = self._count % _REVIEW_EVERY == 0 and self.activity.state is not State.BOOTING
        rises = (figures.peak or 0) > (old.peak or 0) * 1.02
        self._count += 1
        if rises or differs(figures, old, _SMALL if review else _LARGE):
            self.measured = figures
