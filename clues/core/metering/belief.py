"""Which of a meter's values are believed."""

from math import inf
from typing import Optional

from clues.core.metering.activity import Activity, Load

MOST_WATTS = 50_000


def implausible(watts: float, activity: Activity, has_run: bool) -> str:
    """Why a value cannot be true, whatever came before it.

    A switched socket does give 0 for a node that is off. So does a meter that measures nothing,
    which is why it must first have shown the node running.
    """
    if not 0 <= watts <= MOST_WATTS:
        return f"its meter reads {watts:,.0f} W, which no node draws"
    if watts == 0 and (activity.powered or not has_run):
        return "its meter reads 0 W" + (" while it runs" if activity.powered else "")
    return ""


class Movement:
    """Finds a meter that is stuck: one whose value outlasts a change of load or power."""

    __slots__ = ("_load", "_moved_at", "_repeats", "_was_running", "proved", "stuck_at", "value")

    def __init__(self, stuck_at: Optional[float], proved: bool) -> None:
        self.stuck_at = stuck_at  # this value is not believed until the meter moves under load
        self.proved = proved  # it has given two values for the running node, so it is no rating
        self.value: Optional[float] = None
        self._moved_at = -inf
        self._load: Optional[Load] = None  # under which it is known to have had this value
        self._repeats = 0  # under another load
        self._was_running = False

    def follow(self, watts: float, activity: Activity, now: float, seen_until: float) -> bool:
        """Returns whether the value can be believed.

        A meter shows a job before its manager does. So a value is tied to a load only once the
        manager has been read after the value came: `seen_until` says up to when that is so.
        """
        load, running = activity.load, activity.is_running
        if watts != self.value:
            if self.value is not None:
                self._moved_at = now
                self.proved |= running and self._was_running
            self.value, self._load, self._repeats, self._was_running = watts, None, 0, False
            if running and watts != self.stuck_at:
                self.stuck_at = None
        self._was_running |= running
        if self._load is None:
            self._load = load if self._moved_at <= seen_until else None
        elif load is not None and load is not self._load:
            # The first repeat may only be a BMC that has yet to refresh its value.
            self._repeats += 1
            if self._repeats > 1:
                self.stuck_at = watts
            return False
        return watts != self.stuck_at
