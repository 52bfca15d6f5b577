"""`mode = fixed`: a host goes off once it has been idle for `idle_time`."""

from functools import partial
from typing import Any

from clues.base.bitsets import NodeSet
from clues.base.durations import format_duration
from clues.core.fleet.view import FleetView
from clues.core.policy.interface import SpareTarget
from clues.model.actions import Reason
from clues.model.jobs import JobChanges
from clues.model.settings import Policy


class Fixed:
    def __init__(self, settings: Policy, saved: Any) -> None:
        self._targets: list[SpareTarget] = []
        self._basis: object = None

    def take_jobs(self, manager: str, changes: JobChanges, now: float) -> None:
        pass

    def take_unseen_jobs(self, hosts: NodeSet, now: float) -> None:
        pass

    def spare_targets(self, view: FleetView, free: NodeSet, now: float) -> list[SpareTarget]:
        calendar = view.controls.calendar
        if (view.layout, calendar) != self._basis:
            self._targets, self._basis = [], (view.layout, calendar)
            for pool in view.layout.pools:
                idle_time = calendar.idle_time(pool.group)
                why = partial(Reason, "idle", f"idle for {format_duration(idle_time)}")
                self._targets.append(SpareTarget(pool, 0, 0, idle_time, why, why))
        return self._targets

    def save(self) -> None:
        return None
