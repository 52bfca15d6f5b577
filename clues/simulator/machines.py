"""The pretend nodes: their power, who has them, and what their manager would report."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Sequence
from itertools import islice
from math import inf

from clues.model.nodes import NodeReport, Seen
from clues.simulator.scenario import Scenario


class Machines:
    """Dictionaries serve as ordered sets. Those of free nodes hold only unallocated ones."""

    def __init__(self, count: int, scenario: Scenario) -> None:
        self._scenario = scenario
        self._schedulable = scenario.sleeping == "schedulable"
        names = [f"n{number}" for number in range(count)]
        self._idle = dict.fromkeys(names)  # longest idle first
        self._asleep: dict[str, None] = {}  # drained; in the order in which they will be off
        self._coming: dict[str, None] = {}  # soonest up first
        self._owner: dict[str, int] = {}  # of nodes that were allocated before they were up
        self._done_at: dict[str, float] = {}  # when the last boot or shutdown of each ends
        self._boots: deque[tuple[float, Sequence[str]]] = deque()
        self._shutdowns: deque[tuple[float, Sequence[str]]] = deque()
        self._started = dict.fromkeys(names, "first")
        self._news = dict.fromkeys(names, (Seen.FREE, False, False))  # state, drained, wanted
        self._told: dict[str, tuple[Seen, bool, bool]] = {}
        self.booting = self.stopping = self.off = self.boots = 0

    @property
    def free(self) -> int:
        """As the scheduler sees it."""
        sleeping = len(self._coming) + len(self._asleep) if self._schedulable else 0
        return len(self._idle) + sleeping

    @property
    def next_change(self) -> float:
        boot = self._boots[0][0] if self._boots else inf
        return min(boot, self._shutdowns[0][0]) if self._shutdowns else boot

    def reports(self) -> list[NodeReport]:
        """Of the nodes that differ from when this was last asked."""
        told, started, reports = self._told, self._started, []
        for name, view in self._news.items():
            if told.get(name) != view:
                state, drained, wanted = told[name] = view
                free = 0.0 if wanted or state is Seen.BUSY else 1.0
                reports.append(
                    NodeReport(
                        name, state, free_slots=free, drained=drained, started=started[name],
                        wanted=wanted,
                    )
                )  # fmt: skip
        self._news.clear()
        return reports

    # For the scheduler

    def allocate(self, job: int, count: int, now: float) -> tuple[list[str], int, float]:
        """Returns the nodes, how many of them are not up, and when all will be."""
        nodes = list(islice(reversed(self._idle), count))
        for name in nodes:
            del self._idle[name]
        self._show(nodes, Seen.BUSY)
        up, ready = len(nodes), now
        for source in (self._coming, self._asleep):
            taken = list(islice(source, count - len(nodes)))
            for name in taken:
                del source[name]
                self._owner[name] = job
            if taken:
                ready = max(now, self._done_at[taken[-1]])
                ready += self._scenario.boot_time if source is self._asleep else 0
                self._show(taken, Seen.DOWN, wanted=True)
                nodes += taken
        return nodes, count - up, ready

    def release(self, nodes: Sequence[str]) -> None:
        self._idle.update(dict.fromkeys(nodes))
        self._show(nodes, Seen.FREE)

    # For the engine

    def drain(self, nodes: Sequence[str]) -> None:
        """No job can slip in first, since no time has passed. A suspended node is down at once."""
        for name in nodes:
            self._idle.pop(name, None)
        self._show(nodes, Seen.DOWN if self._schedulable else Seen.FREE, drained=True)

    def resume(self, nodes: Sequence[str]) -> None:
        """A scheduler that sees sleeping nodes is told before their boot, and others after it."""
        if self._schedulable:
            self._show(nodes, Seen.DOWN)
        else:
            self.release(nodes)

    def power_off(self, nodes: Sequence[str], now: float) -> None:
        self._begin(self._shutdowns, nodes, now + self._scenario.shutdown_time)
        self._asleep.update(dict.fromkeys(nodes))
        self.stopping += len(nodes)

    def power_on(self, nodes: Sequence[str], now: float) -> None:
        self._begin(self._boots, nodes, now + self._scenario.boot_time)
        for name in nodes:
            if name not in self._owner:
                del self._asleep[name]
                self._coming[name] = None
        self.off -= len(nodes)
        self.booting += len(nodes)
        self.boots += len(nodes)

    # As time passes

    def finish_shutdowns(self, now: float) -> list[str]:
        nodes = _ended(self._shutdowns, now)
        self.stopping -= len(nodes)
        self.off += len(nodes)
        if not self._schedulable:
            self._show(nodes, Seen.DOWN, drained=True)
        return nodes

    def finish_boots(self, now: float) -> list[int]:
        """Returns the job of each allocated node that has come up."""
        nodes = _ended(self._boots, now)
        if not nodes:
            return []
        self.booting -= len(nodes)
        self._started.update(dict.fromkeys(nodes, repr(now)))
        spare = [name for name in nodes if name not in self._owner]
        owned = [name for name in nodes if name in self._owner]
        for name in spare:
            del self._coming[name]
            del self._told[name]  # `started` is new, whatever else is the same
        if self._schedulable:
            self.release(spare)
        else:
            self._show(spare, Seen.FREE, drained=True)
        self._show(owned, Seen.BUSY)
        return [self._owner.pop(name) for name in owned]

    def _begin(
        self, changes: deque[tuple[float, Sequence[str]]], nodes: Sequence[str], end: float
    ) -> None:
        changes.append((end, nodes))
        self._done_at.update(dict.fromkeys(nodes, end))

    def _show(
        self, nodes: Iterable[str], state: Seen, drained: bool = False, wanted: bool = False
    ) -> None:
        self._news.update(dict.fromkeys(nodes, (state, drained, wanted)))


def _ended(changes: deque[tuple[float, Sequence[str]]], now: float) -> list[str]:
    nodes: list[str] = []
    while changes and changes[0][0] <= now:
        nodes += changes.popleft()[1]
    return nodes
