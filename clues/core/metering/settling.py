"""Turns believed readings into amendments to the accounts.

The accounts charge a host at the watts that are assumed for what it does. A reading settles the
time since the last try: an amendment gives the difference. A counter then settles the time since
it last moved in the same way, on top of that.
"""

from typing import NamedTuple, Optional

from clues.core.metering.activity import Activity
from clues.core.metering.belief import MOST_WATTS, is_surprise
from clues.model.watts import Profile, Wattage

_KEPT_STRETCHES = 32
_COUNTER_TOLERANCE = 3  # a counter that is this many times off the readings has been reset unseen
_NOTHING = Wattage()

Difference = tuple[float, float, Wattage]  # an amendment without its host


class _Stretch(NamedTuple):
    start: float
    end: float
    activity: Activity
    charged: Wattage  # times seconds


class Settling:
    __slots__ = ("_charged", "_counted_at", "_counter", "_last_mean", "_revocable", "until")

    def __init__(self, start: float) -> None:
        self.until = start  # up to which the accounts are settled
        self._counter: Optional[float] = None
        self._counted_at: Optional[float] = None  # when the counter was last seen to move
        self._last_mean: Optional[float] = None
        self._charged = _NOTHING  # since then, times seconds
        self._revocable: list[_Stretch] = []  # what rests on the meter's present value

    def settle(
        self, end: float, watts: Optional[float], activity: Activity, figures: Profile
    ) -> Optional[Difference]:
        """With no `watts`, the accounts are left as they are."""
        start, self.until = self.until, max(self.until, end)
        if end <= start:
            return None
        assumed = figures.assumed(*activity)
        charged = assumed if watts is None else figures.read(watts, *activity)
        if not activity.is_running:  # a counter may stop or start afresh with the power
            self._counter = self._counted_at = None
        elif self._counted_at is not None:
            self._charged = self._charged.plus(charged, end - start)
        self._remember(start, end, activity, charged)
        return None if watts is None else (start, end, charged.plus(assumed, -1))

    def _remember(self, start: float, end: float, activity: Activity, charged: Wattage) -> None:
        kept = self._revocable
        joins = kept and kept[-1].activity == activity
        before = kept.pop() if joins else _Stretch(start, end, activity, _NOTHING)
        kept.append(
            _Stretch(before.start, end, activity, before.charged.plus(charged, end - start))
        )
        del kept[:-_KEPT_STRETCHES]

    def confirm(self) -> None:
        """The meter has moved, so what it said until now stands."""
        self._revocable.clear()

    def revoke(self, figures: Profile) -> list[Difference]:
        """The meter was stuck. The time that rests on its value is charged as if it had none."""
        revoked, self._revocable, self._counted_at = self._revocable, [], None
        return [
            (start, end, figures.assumed(*activity).plus(charged, -1 / (end - start)))
            for start, end, activity, charged in revoked
        ]

    def count(self, joules: float, usual_most: float) -> Optional[tuple[float, Difference]]:
        """Takes the counter as of `until`. Returns the mean watts that it shows, if any.

        Some counters go in whole kWh. So one is used only from one move to the next, where the
        part that it has yet to show is least.
        """
        before, start, end, charged = self._counter, self._counted_at, self.until, self._charged
        if joules == before or start == end:
            return None
        self._counter, self._charged = joules, _NOTHING
        self._counted_at = None if before is None or joules < before else end
        if before is None or start is None:
            return None
        watts = (joules - before) / (end - start)
        last, self._last_mean = self._last_mean, watts
        if not 0 < watts <= MOST_WATTS or is_surprise(watts, last, usual_most):
            return None
        if _contradicts(joules - before, charged):
            return None
        self.confirm()
        counted = Wattage(watts, watts, watts, watts)
        return watts, (start, end, counted.plus(charged, -1 / (end - start)))


def _contradicts(joules: float, charged: Wattage) -> bool:
    if charged.metered_watts < charged.watts / 2:
        return False
    return not charged.watts / _COUNTER_TOLERANCE < joules < charged.watts * _COUNTER_TOLERANCE
