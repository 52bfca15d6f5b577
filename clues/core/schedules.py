"""Weekly periods in a named time zone, and what they change."""

from __future__ import annotations

from collections.abc import Iterator
from datetime import datetime, timedelta
from math import inf
from typing import NamedTuple, Optional

from clues.core.caps import Scope
from clues.model.settings import Group, Schedule, Settings


class Floor(NamedTuple):
    nodes: int
    schedule: str = ""  # that set it


def _periods(schedule: Schedule, time: float) -> Iterator[tuple[float, float]]:
    """Starts and ends from yesterday to next week, by the local clock and its changes."""
    today = datetime.fromtimestamp(time, schedule.timezone)
    today = today.replace(hour=0, minute=0, second=0, microsecond=0, fold=0)
    start, end = schedule.hours
    for offset in range(-1, 9):
        day = today + timedelta(days=offset)
        if day.weekday() in schedule.days:
            closes = day + timedelta(days=end <= start, minutes=end)
            yield (day + timedelta(minutes=start)).timestamp(), closes.timestamp()


class Calendar:
    """The schedules at one moment of the system clock. It holds until `expires`."""

    def __init__(self, settings: Settings, time: float, lead: float) -> None:
        self.expires = inf
        self._active: dict[str, Schedule] = {}
        self._near: list[Schedule] = []  # active, or so close that boots must start
        self._starts: dict[str, float] = {}
        for schedule in settings.schedules:
            wanted = max(schedule.min_nodes or 0, schedule.spare_nodes or 0)
            group = next((g for g in settings.groups if g.name == schedule.group), None)
            limits = (settings.limits.max_booting, group.limits.max_booting if group else 0)
            waves = max([1, *(-(-wanted // limit) for limit in limits if limit)])
            for start, end in _periods(schedule, time):
                boots = start - lead * waves
                if start <= time < end:
                    self._active[schedule.name] = schedule
                if boots <= time < end:
                    self._near.append(schedule)
                if start > time:
                    self._starts.setdefault(schedule.name, start)
                self.expires = min([self.expires, *(t for t in (boots, start, end) if t > time)])

    def idle_time(self, group: Group) -> float:
        """A group's own schedule wins over the cluster's; of several, the longest."""
        for scope in (group.name, "") if self._active else ():
            schedules = (each for each in self._active.values() if each.group == scope)
            times = [each.idle_time for each in schedules if each.idle_time is not None]
            if times:
                return max(times)
        return group.rules.idle_time

    def floor(self, scope: Scope, key: str) -> Floor:
        """`spare_nodes` or `min_nodes`. A rise counts early, so that the nodes are ready."""
        usual = Floor(getattr(scope.limits, key))
        if not self._near:
            return usual
        floors = [
            Floor(getattr(each, key), each.name)
            for each in self._near
            if each.group == scope.group and getattr(each, key) is not None
        ]
        if not any(floor.schedule in self._active for floor in floors):
            floors.append(usual)
        return max(floors)

    def window_opens(self, group: Group) -> Optional[float]:
        """When this group may next be powered off, if not now."""
        names = group.rules.power_off_during
        if not names or any(name in self._active for name in names):
            return None
        return min(self._starts.get(name, inf) for name in names)
