"""Weekly periods in a named time zone, and what they change."""

from collections.abc import Callable, Iterator
from functools import partial
from math import ceil, inf
from typing import NamedTuple, Optional

from clues.model.actions import Reason
from clues.model.settings import Group, Limits, Pace, Schedule, Settings

LOOK_AHEAD = 16 * 86400.0


class Floor(NamedTuple):
    """`min_nodes` or `spare_nodes`, as it stands now."""

    scope: str  # a group, or "" for the cluster
    nodes: int
    spares_only: bool
    why: Callable[[], Reason]


def _time_to_boot(nodes: int, pace: Pace, lead: float) -> float:
    if not 0 < pace.most < nodes:
        return lead
    return (
        lead + 60 * (nodes / pace.most - 1) if pace.per_minute else lead * ceil(nodes / pace.most)
    )


class Calendar:
    """The schedules at one moment of the system clock. It holds until `expires`."""

    def __init__(self, settings: Settings, time: float, lead: float) -> None:
        # A schedule with dates may be further off than we look.
        self.expires = time + LOOK_AHEAD / 2 if settings.schedules else inf
        self._active: dict[str, Schedule] = {}
        self._near: list[Schedule] = []  # active, or so close that boots must start
        self._starts: dict[str, float] = {}
        for schedule in settings.schedules:
            wanted = max(schedule.min_nodes or 0, schedule.spare_nodes or 0)
            group = next((g for g in settings.groups if g.name == schedule.group), None)
            paces = (settings.limits.max_booting, group.limits.max_booting if group else Pace())
            ahead = max(_time_to_boot(wanted, pace, lead) for pace in paces)
            for start, end in schedule.periods(time, time + LOOK_AHEAD):
                boots = start - ahead
                if start <= time < end:
                    self._active[schedule.name] = schedule
                if boots <= time < end:
                    self._near.append(schedule)
                if start > time:
                    self._starts.setdefault(schedule.name, start)
                self.expires = min([self.expires, *(t for t in (boots, start, end) if t > time)])
        scopes = [*((group.name, group.limits) for group in settings.groups), ("", settings.limits)]
        self.floors = [floor for scope in scopes for floor in self._floors(*scope)]

    def idle_time(self, group: Group) -> float:
        """A group's own schedule wins over the cluster's; of several, the longest."""
        for scope in (group.name, ""):
            schedules = (each for each in self._active.values() if each.group == scope)
            times = [each.idle_time for each in schedules if each.idle_time is not None]
            if times:
                return max(times)
        return group.rules.idle_time

    def _floors(self, scope: str, limits: Limits) -> Iterator[Floor]:
        label = f"group {scope}" if scope else "the cluster"
        nodes, source = self._value(scope, "min_nodes", limits.min_nodes)
        if nodes:
            text = f"{label} keeps at least {nodes} on{source}"
            yield Floor(scope, nodes, False, partial(Reason, "min_nodes", text))
        nodes, source = self._value(scope, "spare_nodes", limits.spare_nodes)
        if nodes:
            text = f"a spare: {label} keeps {nodes} idle{source}"
            yield Floor(scope, nodes, True, partial(Reason, "spare", text))

    def _value(self, scope: str, key: str, usual: int) -> tuple[int, str]:
        """A rise counts early, so that the nodes are ready when the schedule begins."""
        near = [s for s in self._near if s.group == scope and getattr(s, key) is not None]
        values = [(getattr(each, key), f", by schedule {each.name}") for each in near]
        if not any(each.name in self._active for each in near):
            values.append((usual, ""))
        return max(values)

    def window_opens(self, group: Group) -> Optional[float]:
        """When this group may next be powered off, if not now."""
        names = group.rules.power_off_during
        if not names or any(name in self._active for name in names):
            return None
        return min(self._starts.get(name, inf) for name in names)
