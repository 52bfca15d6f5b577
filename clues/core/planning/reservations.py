"""Keeps the managers' reservations for sheds in line with what is wanted."""

from collections.abc import Mapping
from math import inf
from typing import Any, NamedTuple

from clues.base.nodelist import expand, fold
from clues.core.clock import Clock
from clues.core.managers.state import ManagerState
from clues.core.outbox import Outbox
from clues.model.actions import Reason, Reserve
from clues.model.events import Reserved

REPEAT = 600.0  # seconds; someone may have deleted it
RETRY = 10.0
REFUSED_AT = 3  # failures in a row
_SLACK = 10.0  # seconds by which its start may be out before it is worth a change

Name = tuple[str, str]  # a manager, and the key of a shed


class Wish(NamedTuple):
    start: float
    end: float
    nodes: tuple[str, ...]

    def is_met_by(self, made: "Wish") -> bool:
        same = made.end == self.end and set(made.nodes) == set(self.nodes)
        return same and abs(made.start - self.start) <= _SLACK


class Reservations:
    def __init__(self, clock: Clock, outbox: Outbox, saved: Mapping[str, Any]) -> None:
        self._clock, self._outbox = clock, outbox
        # Those that may exist. Each is saved before it is made, so that none is left behind.
        self.standing: dict[Name, Wish] = {
            (manager, key): Wish(start, end, tuple(expand(nodes)))
            for manager, key, start, end, nodes in saved.get("reservations", ())
        }
        self._saved: list[list[Any]] = saved.get("reservations", [])
        self._running: dict[Name, bool] = {}  # and whether the script removes it
        self._again_at: dict[Name, float] = {}
        self._failures: dict[Name, int] = {}
        self.errors: dict[Name, str] = {}

    def is_refused(self, manager: str, key: str) -> bool:
        return self._failures.get((manager, key), 0) >= REFUSED_AT

    def next_wake(self) -> float:
        due = (at for name, at in self._again_at.items() if name not in self._running)
        return min((at for at in due if at > self._clock.now), default=inf)

    def bring_about(
        self, wishes: Mapping[Name, Wish], managers: Mapping[str, ManagerState]
    ) -> None:
        for name in sorted({*wishes, *self.standing}):
            wish, made, manager = wishes.get(name), self.standing.get(name), managers.get(name[0])
            over = wish is None and made is not None and made.end <= self._clock.wall
            if not (manager and manager.can_reserve) or (over and name in self._failures):
                self._forget(name)  # it ends by itself
            elif name not in self._running:
                is_met = wish and made and (wish is made or wish.is_met_by(made))
                due = self._clock.now >= self._again_at.get(name, -inf)
                if due or not (is_met or name in self._failures):
                    self._send(name, wish or self.standing[name]._replace(nodes=()))

    def _send(self, name: Name, wish: Wish) -> None:
        self._running[name] = not wish.nodes
        self._outbox.add(Reserve(*name, wish.start, wish.end, wish.nodes))
        if wish.nodes and wish != self.standing.get(name):
            self.standing[name] = wish
            self._note_change()

    def script_done(self, event: Reserved) -> None:
        name = event.manager, event.name
        if name not in self._running:
            return
        removes = self._running.pop(name)
        if event.error:
            failures = self._failures[name] = self._failures.get(name, 0) + 1
            self._again_at[name] = self._clock.now + min(REPEAT, RETRY * 2 ** min(failures - 1, 9))
            self.errors[name] = event.error
            if failures == 1:
                text = f"{event.manager}.reserve has failed for {event.name}: {event.error}"
                self._outbox.log(Reason("reserve_failed", text), warning=True)
        elif removes:
            self._forget(name)
        else:
            self._failures.pop(name, None)
            self.errors.pop(name, None)
            self._again_at[name] = self._clock.now + REPEAT

    def _forget(self, name: Name) -> None:
        for each in (self._running, self._again_at, self._failures, self.errors):
            each.pop(name, None)
        if self.standing.pop(name, None):
            self._note_change()

    def _note_change(self) -> None:
        made = sorted(self.standing.items())
        self._saved = [[*name, start, end, fold(nodes)] for name, (start, end, nodes) in made]

    def save(self) -> dict[str, Any]:
        return {"reservations": self._saved}
