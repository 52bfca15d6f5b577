"""Sheds: caps that hold for a time, by an admin's order or by a schedule.

Their times are by the system clock, since they are agreed with people outside.
"""

from collections.abc import Iterator, Mapping, Sequence
from math import inf
from typing import Any, NamedTuple, Optional

from clues.base.text import counted, watts_text
from clues.model.settings import Schedule

LOOK_AHEAD = 7 * 86400.0  # a shed is prepared for from so long before its start


class Cut(NamedTuple):
    """One shed, from its start to its end."""

    start: float
    end: float  # inf until an admin ends it
    max_watts: Optional[float]
    max_nodes: Optional[int] = None
    group: str = ""
    schedule: str = ""  # otherwise it is an order
    user: str = ""
    follows: float = -inf  # the end of its schedule's last period

    @property
    def key(self) -> str:
        """Plugins get it as a name, so it has only letters, digits and `_.-`."""
        return f"{f'schedule-{self.schedule}' if self.schedule else 'shed'}-{self.start:.0f}"

    @property
    def name(self) -> str:
        return f"schedule {self.schedule}" if self.schedule else "clues shed"

    @property
    def source(self) -> str:
        return self.name if self.schedule else f"`{self.name}`"

    @property
    def target(self) -> str:
        watts = "" if self.max_watts is None else watts_text(self.max_watts)
        nodes = counted(self.max_nodes, "node") if self.max_nodes else ""
        return " and ".join(filter(None, (watts, nodes)))


class Sheds:
    def __init__(self, saved: Mapping[str, Any]) -> None:
        self._orders = [
            Cut(start, inf if end is None else end, watts, user=user)
            for start, end, watts, user in saved.get("shed_orders", ())
        ]
        self._begun = set(saved.get("sheds_begun", ()))  # by key; each begins before its start
        self._lapsed: list[Cut] = []
        self._schedules: Sequence[Schedule] = ()
        self._listed_at = self.expires = -inf
        self.known: tuple[Cut, ...] = ()  # those under way or to come, by start
        self.in_force: tuple[Cut, ...] = ()

    def configure(self, schedules: Sequence[Schedule], time: float) -> None:
        self._schedules = [each for each in schedules if each.max_watts or each.max_nodes]
        self._list(time)

    def order(self, cut: Cut, time: float) -> list[Cut]:
        """Returns those that it replaces: one with the same start, or for now the one under way."""
        start = max(time, cut.start)
        replaced = [each for each in self._orders if abs(max(time, each.start) - start) < 1]
        self._orders = [each for each in self._orders if each not in replaced] + [cut]
        self._begun.discard(cut.key)
        self._list(time)
        return replaced

    def end_orders(self, time: float) -> list[Cut]:
        ended, self._orders = self._orders, []
        self._list(time)
        return ended

    def begin(self, cut: Cut, time: float) -> None:
        """Its cap comes into force now, so that it is met at its start."""
        self._begun.add(cut.key)
        self._list(time)

    def put_off(self, cut: Cut, time: float) -> None:
        self._begun.discard(cut.key)
        self._list(time)

    def take_lapsed(self) -> list[Cut]:
        """The orders that have run out since this was last asked."""
        lapsed, self._lapsed = self._lapsed, []
        return lapsed

    def keep_time(self, time: float) -> None:
        if time < self._listed_at:  # the clock was set back, which must not lift one under way
            self._orders = [
                each._replace(start=time) if time < each.start <= self._listed_at else each
                for each in self._orders
            ]
        if not self._listed_at <= time < self.expires:
            self._list(time)

    def _list(self, time: float) -> None:
        self._lapsed += (each for each in self._orders if each.end <= time)
        self._orders = [each for each in self._orders if each.end > time]
        scheduled = (cut for schedule in self._schedules for cut in _next_cuts(schedule, time))
        self.known = tuple(sorted((*self._orders, *scheduled), key=lambda each: each.start))
        self._begun &= {each.key for each in self.known}
        self.in_force = tuple(c for c in self.known if c.start <= time or c.key in self._begun)
        changes = (each for cut in self.known for each in (cut.start, cut.end) if each > time)
        self._listed_at = time
        self.expires = min([time + 3600 if self._schedules else inf, *changes])

    def save(self) -> dict[str, Any]:
        orders = [
            [each.start, None if each.end == inf else each.end, each.max_watts, each.user]
            for each in self._orders
        ]
        return {"shed_orders": orders, "sheds_begun": sorted(self._begun)}


def _next_cuts(schedule: Schedule, time: float) -> Iterator[Cut]:
    """The one under way, if any, and the next."""
    caps, follows = (schedule.max_watts or None, schedule.max_nodes or None), -inf
    for start, end in schedule.periods(time - LOOK_AHEAD, time + LOOK_AHEAD):
        if end > time:
            yield Cut(start, end, *caps, schedule.group, schedule.name, follows=follows)
            if start > time:
                return
        follows = end
